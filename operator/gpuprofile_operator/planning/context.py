"""The inputs of one profile's planning, gathered once."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from gpuprofile_operator.config import OperatorConfig
from gpuprofile_operator.state import Fleet, Profile

_LONGEST_BACKOFF = timedelta(minutes=10)


@dataclass(frozen=True)
class Context:
    fleet: Fleet
    profile: Profile
    config: OperatorConfig
    now: datetime

    def backoff(self, times: int, first: timedelta | None = None) -> timedelta:
        """How long to wait after something went wrong for the `times`th time."""
        first = first or timedelta(seconds=self.config.retries.first_delay_seconds)
        return max(first, min(first * (1 << min(times - 1, 16)), _LONGEST_BACKOFF))
