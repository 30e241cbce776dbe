"""Bandwidth each way and the round trip between two agents, over torch.distributed.

The two exchange tensors only, never pickles. Each in turn drives the other, which answers every tensor with a byte.
"""

import socket
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

import torch
from torch.distributed import PrefixStore, ProcessGroupGloo, Store, TCPStore  # type: ignore[attr-defined]

from gpuprofile_agent.jobs import MeasureNetwork
from gpuprofile_agent.timer import Budget, Timer, Timing, halvings
from gpuprofile_api import __version__
from gpuprofile_api.base import utc_now
from gpuprofile_api.problems import Problem, Reason
from gpuprofile_api.result import Environment, Network, Result

SILENCE_LIMIT = timedelta(seconds=20)
_MAX_PAYLOAD_BYTES = 2**27
_MIN_PAYLOAD_BYTES = 2**16
_PAYLOAD_SECONDS = 0.5
# In a gap TCP would slow down again, and a rate limiter would save up a burst.
_BUDGET = Budget(gap_seconds=0)


def measure_network(job: MeasureNetwork, pulse: Callable[[], None]) -> Result:
    """Both ends get the figures, each from its own side."""
    try:
        link = _Link(job, pulse)
        if job.listener_address:
            round_trip, sent = _drive(link, pulse)
            link.serve(pulse)
        else:
            link.serve(pulse)
            round_trip, sent = _drive(link, pulse)
        received = link.swap(sent)
    except (RuntimeError, OSError) as error:
        raise Problem(
            Reason.PEER_UNREACHABLE,
            f"No working connection to the agent on {job.peer} ({str(error).splitlines()[0][:200]}). "
            "Check that the pod network and its policies let agent pods reach each other on any TCP port.",
        ) from None
    network = Network(
        peer=job.peer,
        backend="gloo",
        transport="tcp",
        measured_at=utc_now(),
        send_bytes_per_second=sent[0],
        send_spread=sent[1],
        receive_bytes_per_second=received[0],
        receive_spread=received[1],
        round_trip_seconds=round_trip.seconds,
    )
    environment = Environment(agent_version=__version__, torch_version=torch.__version__)
    return Result(settings_hash=job.settings_hash, environment=environment, network=network)


def _drive(link: "_Link", pulse: Callable[[], None]) -> tuple[Timing, tuple[float, float]]:
    """The round trip, and this end's sending rate with its spread."""
    timer = Timer(barrier=pulse, budget=_BUDGET)
    round_trip = timer.time(link.step(1))
    sizes = halvings(_MAX_PAYLOAD_BYTES, _MIN_PAYLOAD_BYTES)
    size = sizes[timer.climb([partial(link.step, size) for size in sizes], _PAYLOAD_SECONDS)]
    transfer = timer.time(link.step(size))
    link.finish()
    # A step includes the answer's way back, which is no part of the bandwidth.
    seconds = transfer.seconds - min(round_trip.seconds, transfer.seconds / 2)
    return round_trip, (size / seconds, transfer.spread)


class _Link:
    """A payload's first byte says whether more of its size follow. If not, a new size does, where 0 ends the turn."""

    def __init__(self, job: MeasureNetwork, pulse: Callable[[], None]) -> None:
        if job.listener_address:
            self._rank, store = 1, _call(job.listener_address, job.port, job.session)
        else:
            self._rank, store = 0, _listen(job.address, job.port, job.session, pulse)
        gloo: Any = ProcessGroupGloo
        options = gloo._Options()
        options._timeout = SILENCE_LIMIT
        options._devices = [gloo.create_device(hostname=job.address)]  # a pod's host name need not resolve
        self._group = gloo(PrefixStore(job.session, store), self._rank, 2, options)
        # Random, so that nothing on the way can compress it.
        self._payload = torch.randint(256, (_MAX_PAYLOAD_BYTES,), dtype=torch.uint8)
        self._answer = torch.zeros(1, dtype=torch.uint8)
        self._size = 0

    def step(self, size: int) -> Callable[[], None]:
        self._announce(size)
        return partial(self._exchange, self._payload[:size])

    def finish(self) -> None:
        self._announce(0)

    def serve(self, pulse: Callable[[], None]) -> None:
        size = torch.zeros(1, dtype=torch.int64)
        while True:
            self._receive(size)
            if not 0 < size <= _MAX_PAYLOAD_BYTES:
                return
            payload = self._payload[: int(size)]
            more = payload.numpy()[:1]
            while True:
                self._receive(payload)
                self._send(self._answer)
                if not more[0]:
                    break
            pulse()

    def swap(self, figures: tuple[float, float]) -> tuple[float, float]:
        both = [torch.zeros(2, dtype=torch.float64) for _ in range(2)]
        self._group.allgather([both], [torch.tensor(figures, dtype=torch.float64)]).wait()
        rate, spread = both[1 - self._rank].tolist()
        self._group.barrier().wait()
        return rate, spread

    def _announce(self, size: int) -> None:
        if self._size:
            self._payload[0] = 0
            self._exchange(self._payload[: self._size])
        self._send(torch.tensor([size]))
        self._payload[0] = 1
        self._size = size

    def _exchange(self, payload: torch.Tensor) -> None:
        answered = self._group.recv([self._answer], 1 - self._rank, 0)
        self._send(payload)
        answered.wait()

    def _send(self, tensor: torch.Tensor) -> None:
        self._group.send([tensor], 1 - self._rank, 0).wait()

    def _receive(self, tensor: torch.Tensor) -> None:
        self._group.recv([tensor], 1 - self._rank, 0).wait()


def _listen(address: str, port: int, session: str, pulse: Callable[[], None]) -> Store:
    """Waits for as long as the caller's image takes to pull. The step's timeout is the limit."""
    server = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    store = TCPStore(
        address,
        port,
        is_master=True,
        wait_for_workers=False,
        timeout=SILENCE_LIMIT,
        master_listen_fd=server.detach(),
    )
    while not store.check([session]):
        pulse()
        time.sleep(0.2)
    return store


def _call(listener_address: str, port: int, session: str) -> Store:
    store = TCPStore(listener_address, port, timeout=SILENCE_LIMIT)
    store.set(session, "here")
    return store
