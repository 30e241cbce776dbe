"""Well-known models that need neither the Hub nor a token."""

from importlib.resources import files
from typing import Any

import yaml

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # every command reads this file, so its speed shows

PRESETS: dict[str, dict[str, Any]] = yaml.load(files(__package__).joinpath("presets.yaml").read_bytes(), _LOADER)
DEFAULT_PRESET = "llama-3.1-8b"
