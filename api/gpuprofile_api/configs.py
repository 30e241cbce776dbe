"""A model's config.json, made safe to hand to an agent."""

import json
import re
from typing import Any

from gpuprofile_api.base import Document, Name
from gpuprofile_api.files import Unreadable, check_depth, parse_json, unique_keys
from gpuprofile_api.presets import DEFAULT_PRESET, PRESETS
from gpuprofile_api.problems import Problem, Reason
from gpuprofile_api.spec import ModelSource

# A config reaches its pod in one environment variable. Linux caps that at 128 KiB, and escaping can double it.
MAX_CONFIG_BYTES = 60_000

# These would run code from the Hub or change what is timed, or are large and say nothing of a decoder's shape.
_DROPPED = re.compile(
    r"auto_map|quantization_config|.*_implementation(_internal)?|return_dict"
    r"|output_(attentions|hidden_states|router_logits)"
    r"|id2label|label2id|num_labels|(torch_)?dtype|_name_or_path|transformers_version"
)

# The library builds an object for each of these, so a huge count would hang it before any memory check.
_COUNT_LIMITS = (
    (re.compile(r"(n|num|decoder|encoder)_(\w+_)?(layers?|blocks)"), 1024),
    (re.compile(r"(n|num|moe_num)_(\w+_)?(experts|heads?)"), 16_384),
)


class ModelConfig(Document):
    """A model, ready to be measured."""

    name: Name
    """What to call it: the preset, the Hub name, or else its type."""
    text: str
    """Its config, as canonical JSON."""


def from_source(source: ModelSource) -> ModelConfig:
    """The config of a model that is not on the Hub."""
    if source.config is not None:
        return clean(source.config, "model.config")
    if source.config_json is not None:
        return clean(source.config_json, "model.configJson")
    preset = source.preset or DEFAULT_PRESET
    return clean(PRESETS[preset], "model.preset", preset)


def clean(config: object, origin: str, name: str | None = None) -> ModelConfig:
    """Check a config, parsed or as JSON text, and drop what must not reach the library."""
    try:
        parsed = parse_json(config) if isinstance(config, str) else config
        check_depth(parsed)
        if not isinstance(parsed, dict):
            raise Unreadable("it must be a JSON object")
        cleaned = _clean(parsed, "")
        if not isinstance(cleaned.get("model_type"), str) or not cleaned["model_type"]:
            raise Unreadable("model_type is missing")
        text = json.dumps(cleaned, sort_keys=True, separators=(",", ":"))
        if len(text) > MAX_CONFIG_BYTES:
            raise Unreadable(f"its settings take more than {MAX_CONFIG_BYTES:,} bytes")
    except (Unreadable, TypeError) as error:
        raise invalid_config(origin, str(error)) from None
    return ModelConfig(name=(name or cleaned["model_type"])[:200], text=text)


def invalid_config(origin: str, fault: str) -> Problem:
    return Problem(Reason.INVALID_CONFIG, f"{origin} cannot be used: {fault}. Compare it with the model's config.json.")


def _clean(value: Any, path: str) -> Any:
    if isinstance(value, list):
        return [_clean(item, path) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)  # as Kubernetes stores it, so that a config hashes the same everywhere
    if not isinstance(value, dict):
        return value
    cleaned = {}
    for key, item in unique_keys((_spelled(str(key)), item) for key, item in value.items()).items():
        if _DROPPED.fullmatch(key):
            continue
        for pattern, limit in _COUNT_LIMITS:
            if isinstance(item, int | float) and item > limit and pattern.fullmatch(key):
                raise Unreadable(f"{path}{key} is {item}, and the limit is {limit}")
        is_type = key == "model_type" and isinstance(item, str)
        cleaned[key] = item.strip().lower() if is_type else _clean(item, f"{path}{key}.")
    return cleaned


def _spelled(key: str) -> str:
    """The library would ignore `Hidden_Size` and measure its default size. `conv_L_cache` is a real key."""
    return key if re.search(r"(^|_)[A-Z]_[a-z]", key) else key.strip().lower()
