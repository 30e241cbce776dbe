"""/metrics, and the probes."""

import asyncio

from aiohttp import web
from prometheus_client import generate_latest

from gpuprofile_api.base import utc_now
from gpuprofile_operator import telemetry
from gpuprofile_operator.loop import Loop
from gpuprofile_operator.planning.planner import published
from gpuprofile_operator.publishing.metrics import render
from gpuprofile_operator.store import Store


def make_app(store: Store, loop: Loop) -> web.Application:
    async def ready(_: web.Request) -> web.Response:
        if not store.listed:
            raise web.HTTPServiceUnavailable(text="The cluster has not been listed yet.\n")
        return web.Response(text="ok\n")

    async def alive(_: web.Request) -> web.Response:
        if loop.is_stuck:
            raise web.HTTPServiceUnavailable(text="The loop is stuck.\n")
        return web.Response(text="ok\n")

    async def metrics(request: web.Request) -> web.Response:
        await ready(request)  # half a fleet would read as nodes that lost their figures
        fleet = store.snapshot()
        text = await asyncio.to_thread(lambda: render(fleet, published(fleet, utc_now())))
        body = text.encode() + generate_latest(telemetry.REGISTRY)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", alive), web.get("/readyz", ready)])
    return app
