"""What a profile asks of a node's health, and what its report says of it."""

from typing import Annotated, Literal

from pydantic import Field

from gpuprofile_api.base import Count, Document, Name, PositiveCount, Rule, Settings, Spread, Time
from gpuprofile_api.problems import Cause

MAX_SAMPLES = 5
MAX_USUAL = 3
MAX_SUBJECTS = 160

INTERCONNECT, NETWORK, NODE, COUNT = NOT_DEVICES = "interconnect", "network", "node", "count"
"""The subjects of a finding that are no device."""
MOST_RUNS_FAIL, MOST_NODES_SLOWED = HALTS = "MostRunsFail", "MostNodesSlowed"
"""The reasons of a profile's Healthy condition while it has stopped judging."""

HealthState = Literal["healthy", "degraded", "unknown"]
LikelyCause = Literal[
    "compute", "memory", "hostLink", "interconnect", "network", "throttling", "arithmetic", "faults", "missing"
]

# Copied from figures that are rounded already. Rounding them again would slow the reading of a fleet.
_Value = Annotated[float, Field(gt=0, le=1e18)]
_Least = Annotated[float, Field(le=1e18, strict=True), Rule("must be above 0", "self > 0.0", lambda value: value > 0)]


class Minimum(Settings):
    """Floors that hold even where there is nothing to compare with. Each is for one device alone, or for one link."""

    decode_tokens_per_second: _Least | None = None
    """Of the whole-model estimate, at the first batch size."""
    prefill_tokens_per_second: _Least | None = None
    """Of the whole-model estimate."""
    training_mfu: _Least | None = None
    """As a ratio."""
    matmul_flops: _Least | None = None
    """Of the matmul ceiling."""
    memory_bytes_per_second: _Least | None = None
    """Of the memory ceiling."""
    host_to_device_bytes_per_second: _Least | None = None
    """Of copies from the host."""
    device_to_host_bytes_per_second: _Least | None = None
    """Of copies to the host."""
    interconnect_bytes_per_second: _Least | None = None
    """Of the all-reduce bus bandwidth."""
    network_bytes_per_second: _Least | None = None
    """Of the slower direction."""


class HealthSettings(Settings):
    """When to call a node degraded. Changing it measures nothing again."""

    enabled: bool = True
    """Whether to judge nodes, and to measure suspects again."""
    slower_than_percent: Annotated[
        float, Field(le=90, strict=True), Rule("must be at least 0.5", "self >= 0.5", lambda value: value >= 0.5)
    ] = 5.0
    """How far under like devices is too far. It widens where the fleet or the measurement is noisy."""
    expected_devices: Annotated[int, Field(ge=1, le=1024, strict=True)] | None = None
    """How many GPUs each node must offer. By default, the most that it has had."""
    minimum: Minimum = Minimum()
    taint: bool = False
    """Whether to taint degraded nodes, up to the chart's health.maxTaintedPercent of the fleet."""


class Series(Document):
    """One figure of one device or link."""

    figure: Name
    """Named as in health.minimum."""
    like: Name | None = None
    """A hash of all that must match for figures to be compared. With none, only a minimum applies."""
    samples: Annotated[list[_Value], Field(min_length=1, max_length=MAX_SAMPLES)]
    """From the last ordinary run, and from the runs that checked it."""
    spread: Annotated[float, Field(ge=0, le=1e9)]
    """The lowest of the samples' noise: the scatter of their rounds, or their spread where that is unknown."""
    peers: Annotated[list[Name], Field(max_length=MAX_SAMPLES)] | None = None
    """For the network, the other node of each sample."""
    usual: Annotated[list[_Value], Field(max_length=MAX_USUAL)] | None = None
    """Its first few passing values. They then stay, so that a slow decline cannot drag them along."""


class History(Document):
    """What is kept of a series while the latest result lacks its figure."""

    figure: Name
    """As in the series."""
    like: Name
    """As in the series."""
    usual: Annotated[list[_Value], Field(max_length=MAX_USUAL)]
    """As in the series."""


class Track(Document):
    """The evidence on one device or link."""

    subject: Name
    """A device's uuid, or interconnect, network or node."""
    measured_at: Time
    """Of the latest evidence."""
    series: Annotated[list[Series], Field(max_length=16)] = []
    """One for each figure."""
    settings_hash: Name | None = None
    """What they were measured under."""
    dormant: Annotated[list[History], Field(max_length=16)] | None = None
    faults: PositiveCount | None = None
    """Measurements in a row in which it crashed, hung or gave NaN."""
    wrong_arithmetic: bool | None = None
    """Whether it failed the last check of its arithmetic."""
    shared: bool | None = None
    """Whether another process was using it."""
    throttled: Annotated[list[Name], Field(max_length=16)] | None = None
    """What held its clocks down, apart from its power limit."""


class Finding(Cause):
    """Why a device or link does not count as healthy."""

    subject: Name
    """A device's uuid, or interconnect, network, node or count."""
    state: Literal["degraded", "suspect", "unknown"]
    """A suspect is measured again."""
    since: Time
    """When it came into this state."""
    measured_at: Time | None = None
    """Of the evidence."""
    likely_cause: LikelyCause | None = None
    """Where to look."""
    figure: Name | None = None
    """The one that is furthest under."""
    slower_percent: Spread | None = None
    """How far under it is."""
    allowed_percent: Spread | None = None
    """How far under it may be."""


class Health(Cause):
    """The verdict on the node, with the reason of its worst finding."""

    state: HealthState
    """unknown where there is nothing to compare with, too much noise, a shared GPU, a suspect or a failed run."""
    node_uid: Name
    """The node that this is about."""
    most_devices: Count | None = None
    """The most GPUs that the node has had."""
    surveyed_at: Time | None = None
    """When its latest ordinary run started."""
    findings: Annotated[list[Finding], Field(max_length=MAX_SUBJECTS)] = []
    """Worst first."""
    tracks: Annotated[list[Track], Field(max_length=MAX_SUBJECTS)] = []
    """What the verdict rests on."""

    def finding(self, subject: str) -> Finding | None:
        return next((finding for finding in self.findings if finding.subject == subject), None)
