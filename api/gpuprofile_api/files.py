"""Reading users' JSON and YAML within limits, however their editor saved it."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

MAX_FILE_BYTES = 4 * 2**20
MAX_DEPTH = 32
MAX_YAML_VALUES = 20_000

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


class Unreadable(ValueError):
    """Says what is wrong with a file. The caller says which file it is."""


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(max_bytes + 1), max_bytes)
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None


def decode(data: bytes, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Return the text of `data`, which may be UTF-8, -16 or -32, with or without a byte order mark."""
    if len(data) > max_bytes:
        raise Unreadable(f"it is larger than {max_bytes // 2**20} MiB")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise Unreadable(f"it is not UTF-8 text (byte {error.start})") from None


def parse_json(text: str) -> Any:
    try:
        value = json.loads(text.lstrip("\ufeff"), object_pairs_hook=unique_keys)
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None
    except Unreadable:
        raise
    except ValueError as error:
        raise Unreadable(f"it is not valid JSON ({error})") from None
    check_depth(value)
    return value


def unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise Unreadable(f"{key} is given twice, with different values")
        found[key] = value
    return found


def check_depth(value: object) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
    if level:
        raise Unreadable(_TOO_DEEP)


def parse_yaml(text: str) -> list[Any]:
    """Every document that is not empty."""
    try:
        _check_yaml_size(text)
        return [document for document in yaml.load_all(text, _Loader) if document is not None]
    except Unreadable:
        raise
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        raise Unreadable(f"it is not valid YAML ({error})".replace('in "<unicode string>", ', "at ")) from None


def _check_yaml_size(text: str) -> None:
    """Count values with their aliases written out, before anything is built."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = MAX_YAML_VALUES  # what an alias from within itself would add
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_DEPTH:
            raise Unreadable(_TOO_DEEP)
        if total > MAX_YAML_VALUES:
            raise Unreadable(f"it holds more than {MAX_YAML_VALUES:,} values")


class _Loader(yaml.SafeLoader):
    """Reads YAML as kubectl does: `1e-05` is a number, a date is text, and a key is given once."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise Unreadable(f"{key.value} is given twice (line {key.start_mark.line + 1})")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)
