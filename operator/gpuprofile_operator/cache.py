"""The projections of one kind of object, fed by watches, lists and the answers to the operator's own writes."""

from collections.abc import Callable
from typing import Generic, TypeVar

from gpuprofile_operator.projections import Body

T = TypeVar("T")


def key_of(body: Body) -> str:
    meta = body["metadata"]
    return f"{meta['namespace']}/{meta['name']}" if "namespace" in meta else str(meta["name"])


class Cache(Generic[T]):
    """The three sources arrive in any order. Resource versions say which is newest."""

    def __init__(self, project: Callable[[Body], T | None], on_change: Callable[[T | None, T | None], None]) -> None:
        self.items: dict[str, T] = {}
        self._project = project
        self._on_change = on_change
        self._versions: dict[str, int] = {}
        """Also of deleted objects, so that a late event cannot bring one back."""
        self._listed_at = 0

    def put(self, body: Body, *, deleted: bool = False) -> None:
        key, version = key_of(body), int(body["metadata"]["resourceVersion"])
        known = self._versions.get(key, self._listed_at)
        if version > known or (deleted and version == known):
            self._versions[key] = version
            self._set(key, None if deleted else self._project(body))

    def forget(self, key: str) -> None:
        """The API server says that it is gone."""
        self._set(key, None)

    def start_list(self, version: int) -> None:
        if version < self._listed_at:  # etcd was restored from a backup, so known versions mean nothing
            self._versions, self._listed_at = dict.fromkeys(self._versions, 0), 0

    def put_listed(self, body: Body) -> str:
        """As `put`, but a list is the truth even about an object that no watch has spoken of."""
        key = key_of(body)
        self._versions.setdefault(key, 0)
        self.put(body)
        return key

    def finish_list(self, listed: set[str], version: int) -> None:
        """Drop what vanished unseen, as it can while a watch is being restarted."""
        for key in [key for key, known in self._versions.items() if key not in listed and known <= version]:
            del self._versions[key]
            self._set(key, None)
        self._listed_at = version

    def _set(self, key: str, item: T | None) -> None:
        old = self.items.get(key)
        if item is None:
            self.items.pop(key, None)
        else:
            self.items[key] = item
        if item != old:
            self._on_change(old, item)
