"""Plain JSON calls to the API server, through the official client's login and transport."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import aiohttp
from kubernetes.aio import client, config

from gpuprofile_api import keys

_TIMEOUT_SECONDS = 30
_PAGE_SIZE = 500
_THROTTLED_TRIES = 4
_FIELD_MANAGER = "gpuprofile"

Body = dict[str, Any]


class Resource(NamedTuple):
    group: str
    version: str
    plural: str

    def path(self, *rest: str, namespace: str | None = None) -> str:
        root = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        return "/".join([root, *(["namespaces", namespace] if namespace else []), self.plural, *rest])


PROFILES = Resource(keys.GROUP, keys.VERSION, keys.PROFILE_PLURAL)
REPORTS = Resource(keys.GROUP, keys.VERSION, keys.REPORT_PLURAL)
NODES = Resource("", "v1", "nodes")
PODS = Resource("", "v1", "pods")
EVENTS = Resource("", "v1", "events")
SECRETS = Resource("", "v1", "secrets")


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        """Status 0 means that no answer came."""
        super().__init__(f"{message} (HTTP {status})" if status else message)
        self.status, self.message = status, message

    @property
    def may_have_happened(self) -> bool:
        return self.status == 0 or self.status >= 500


class Api:
    def __init__(self, transport: client.ApiClient) -> None:
        self._transport = transport

    @classmethod
    async def connect(cls) -> "Api":
        """In a pod, as its ServiceAccount. Elsewhere, by the kubeconfig."""
        settings = client.Configuration()
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(client_configuration=settings)
        else:
            try:
                await config.load_kube_config(client_configuration=settings, persist_config=False)
            except config.ConfigException as error:
                raise ApiError(0, f"This is no pod, and there is no usable kubeconfig: {error}") from None
        # A proxy in the environment is there for the Hub.
        settings.proxy, settings.client_session_kwargs = None, {"trust_env": False}
        return cls(client.ApiClient(settings))

    async def close(self) -> None:
        await self._transport.close()

    async def call(self, method: str, path: str, body: Body | None = None, **query: str | int) -> Body:
        """PATCH is a JSON merge patch."""
        answer: Body = json.loads(await self.raw(method, path, body, **query))
        return answer

    async def pages(self, path: str, **query: str | int) -> AsyncIterator[Body]:
        query["limit"] = _PAGE_SIZE
        while True:
            page = await self.call("GET", path, None, **query)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def raw(self, method: str, path: str, body: Body | None = None, **query: str | int) -> bytes:
        if method in ("POST", "PUT", "PATCH"):
            query["fieldManager"] = _FIELD_MANAGER
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        for tries_left in reversed(range(_THROTTLED_TRIES)):
            _, url, headers, *_ = await self._transport.param_serialize(
                method,
                path,
                query_params=list(query.items()),
                header_params={"Content-Type": content_type},
                auth_settings=["BearerToken"],
            )
            try:
                response = await self._transport.call_api(method, url, headers, body, None, _TIMEOUT_SECONDS)
                data: bytes = await response.read()
            except (aiohttp.ClientError, OSError) as error:
                raise ApiError(0, f"{type(error).__name__}: {error}") from None
            if response.status != 429 or not tries_left:
                break
            delay = response.headers.get("Retry-After", "")
            await asyncio.sleep(min(int(delay), 10) if delay.isdigit() else 1)
        if response.status >= 300:
            raise ApiError(response.status, _message(data))
        return data


def _message(data: bytes) -> str:
    try:
        return str(json.loads(data)["message"])
    except (ValueError, KeyError, TypeError):
        return data[:200].decode(errors="replace")
