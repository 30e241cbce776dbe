"""The one loop: take a snapshot, plan, act, and wait for a change."""

import asyncio
import logging
import time
from contextlib import suppress

from gpuprofile_api.base import utc_now
from gpuprofile_operator import actions, telemetry
from gpuprofile_operator.config import OperatorConfig
from gpuprofile_operator.kube import Api, ApiError, Resource
from gpuprofile_operator.lookups import Lookups
from gpuprofile_operator.planning.planner import plan
from gpuprofile_operator.store import Store
from gpuprofile_operator.writes import Writer, target

STUCK_SECONDS = 300
_LIST_EVERY_SECONDS = 600
_TICK_SECONDS = 2.0
_LEAST_PAUSE_SECONDS = 0.05
_WRITES_AT_ONCE = 16
_LONGEST_HOLD_SECONDS = 60

log = logging.getLogger(__name__)


class Loop:
    def __init__(self, api: Api, store: Store, config: OperatorConfig) -> None:
        self._api, self._store, self._config = api, store, config
        self._writer = Writer(api, store, config.namespace)
        self._lookups = Lookups(api, store, config)
        self._turns = asyncio.Semaphore(_WRITES_AT_ONCE)
        self._list_at = 0.0
        self._held: dict[tuple[Resource, str], tuple[float, float]] = {}
        """For each object whose last write failed: until when, and for how long, it is left alone."""
        self._alive_at = time.monotonic()

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() - self._alive_at > STUCK_SECONDS

    async def run(self) -> None:
        while True:
            await self.list_if_due()
            planning_seconds = await self._pass()
            # Planning a large fleet takes a while, so it may have at most half of the time.
            await asyncio.sleep(max(_LEAST_PAUSE_SECONDS, planning_seconds))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._store.changed.wait(), max(_TICK_SECONDS, 20 * planning_seconds))

    async def list_if_due(self) -> None:
        """Waits for as long as the API server, or a CRD, is away."""
        while time.monotonic() >= self._list_at:
            try:
                await self._store.list_all(self._api)
                self._list_at = time.monotonic() + _LIST_EVERY_SECONDS
            except ApiError as error:
                log.warning("Could not list the cluster, and will try again: %s", error)
                await asyncio.sleep(_TICK_SECONDS)
            self._alive_at = time.monotonic()

    async def _pass(self) -> float:
        self._store.changed.clear()
        self._store.drop_unused()
        start = time.monotonic()
        planned = await asyncio.to_thread(plan, self._store.snapshot(), self._config, utc_now())
        seconds = time.monotonic() - start
        writes = [action for action in planned if isinstance(action, actions.Write)]
        for action in planned:
            if not isinstance(action, actions.Write):
                self._lookups.start(action)
        self._held = {key: self._held[key] for key in map(target, writes) if key in self._held}
        await asyncio.gather(*map(self._write, writes))
        self._alive_at = time.monotonic()
        telemetry.PLAN_SECONDS.observe(seconds)
        telemetry.LAST_PASS.set_to_current_time()
        return seconds

    async def _write(self, action: actions.Write) -> None:
        key = target(action)
        until, held_for = self._held.get(key, (0.0, 0.0))
        if time.monotonic() < until:
            return
        outcome = "ok"
        async with self._turns:
            try:
                await self._writer.write(action)
                self._held.pop(key, None)
            except ApiError as error:
                outcome = "conflict" if error.status in (404, 409) else "error"
                if outcome == "error":
                    log.warning("%s %s failed: %s", type(action).__name__, key[1], error)
                    held_for = min(max(1.0, 2 * held_for), _LONGEST_HOLD_SECONDS)
                    self._held[key] = (time.monotonic() + held_for, held_for)
                if error.may_have_happened and isinstance(action, actions.WriteReport | actions.CreatePod):
                    self._list_at = 0.0  # it may have taken a node, so plan nothing until that is known
            self._alive_at = time.monotonic()
        telemetry.WRITES.labels(type(action).__name__, outcome).inc()
