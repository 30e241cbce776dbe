"""Well-known models that need neither the Hub nor a token."""

from importlib.resources import files
from typing import Any

import yaml

PRESETS: dict[str, dict[str, Any]] = yaml.safe_load(files(__package__).joinpath("presets.yaml").read_bytes())
DEFAULT_PRESET = "llama-3.1-8b"
