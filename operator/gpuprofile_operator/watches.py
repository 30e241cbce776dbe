"""kopf's part: keep the store fresh. Its handlers decide nothing and write nothing."""

import asyncio
from typing import Any

import kopf

from gpuprofile_operator.cache import Cache
from gpuprofile_operator.kube import Resource
from gpuprofile_operator.store import Store


async def watch(store: Store, stop: asyncio.Event) -> None:
    """Returns on SIGTERM or SIGINT, or once `stop` is set."""
    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(kopf.login_via_client)
    for resource, cache in store.caches.items():
        _feed(registry, resource, cache)

    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # needs no rights on CRDs or namespaces
    settings.queueing.worker_limit = 50
    settings.queueing.idle_timeout = 0.1
    settings.watching.chunk_size = 500
    # Some load balancers drop an idle connection without a word.
    settings.watching.server_timeout = 240
    settings.watching.client_timeout = 270
    await kopf.operator(
        registry=registry,
        settings=settings,
        standalone=True,
        clusterwide=True,
        identity="gpuprofile",  # type: ignore[arg-type]  # kopf's own needs the user to be in /etc/passwd
        stop_flag=stop,
    )


def _feed(registry: kopf.OperatorRegistry, resource: Resource, cache: Cache[Any]) -> None:
    # It must return None: kopf would patch anything else into the object.
    @kopf.on.event(*resource, registry=registry, id=resource.plural)
    async def on_event(event: Any, **_: Any) -> None:
        cache.put(event["object"], deleted=event["type"] == "DELETED")
