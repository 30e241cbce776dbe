"""Dense peak FLOP/s by the name that a device reports."""

import tomllib
from importlib.resources import files


def datasheet_flops(device_name: str, dtype: str) -> float | None:
    """The name must match whole: an L4 is not an L40S, and a MIG slice is not its card."""
    table = tomllib.loads(files(__package__).joinpath("peaks.toml").read_text())
    for card in table["card"]:
        if device_name in card["names"] and dtype in card:
            return float(card[dtype]) * 1e12
    return None
