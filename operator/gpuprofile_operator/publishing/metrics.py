"""The fleet's metrics, in Prometheus' text format. Written by hand: a client library takes five times as long."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar, get_args

from gpuprofile_api.result import Decode, Device, Prefill, Training
from gpuprofile_api.status import Phase
from gpuprofile_operator.publishing.figures import Published
from gpuprofile_operator.state import Fleet, Profile, Report

T = TypeVar("T")
Labels = dict[str, object]
Samples = Iterable[tuple[Labels, float | None]]
"""A sample whose value is None is left out."""


class Metric(NamedTuple, Generic[T]):
    name: str
    labels: str
    """Beyond those that all of its table share. For the reference page."""
    help: str
    samples: Callable[[T], Samples]


def _rates(device: Device) -> Iterator[tuple[Labels, Decode | Prefill | Training]]:
    for decode in device.block.decode if device.block else ():
        yield {"phase": "decode", "batch_size": decode.batch_size, "timing": decode.timing}, decode
    if device.block and (prefill := device.block.prefill):
        yield {"phase": "prefill", "batch_size": 1, "timing": prefill.timing}, prefill
    if device.training:
        yield (
            {"phase": "training", "batch_size": device.training.batch_size, "timing": "eager"},
            device.training,
        )


def _length(rate: Decode | Prefill | Training) -> int:
    if isinstance(rate, Decode):
        return rate.context_tokens
    return rate.tokens if isinstance(rate, Prefill) else rate.sequence_length


def _model_rates(device: Device) -> Samples:
    for decode in device.estimate.decode if device.estimate else ():
        yield {"phase": "decode", "batch_size": decode.batch_size}, decode.tokens_per_second
    if device.estimate and device.estimate.prefill:
        yield {"phase": "prefill", "batch_size": 1}, device.estimate.prefill.tokens_per_second


def _mfu(device: Device) -> Samples:
    for labels, rate in _rates(device):
        if device.peak and not isinstance(rate, Decode):
            yield {"phase": labels["phase"], "peak_source": device.peak.source}, rate.mfu


def _bandwidth(entry: Published) -> Samples:
    if network := entry.result.network:
        yield {"direction": "send", "backend": network.backend}, network.send_bytes_per_second
        yield {"direction": "receive", "backend": network.backend}, network.receive_bytes_per_second


def _info(entry: Published) -> Samples:
    if (model := entry.result.model) and (environment := entry.result.environment):
        versions = {"torch": environment.torch_version, "driver": environment.driver_version or ""}
        yield {"model": model.name, "dtype": environment.dtype or "", **versions}, 1


def _skipped(entry: Published) -> Samples:
    pairs = [(skipped.measurement, skipped.reason) for skipped in entry.result.skipped]
    return [({"measurement": pair[0], "reason": pair[1]}, pairs.count(pair)) for pair in dict.fromkeys(pairs)]


def _node_counts(profile: Profile) -> Samples:
    counts = profile.status.node_counts
    return [({"phase": phase}, getattr(counts, phase.lower())) for phase in get_args(Phase)] if counts else []


_RATE_LABELS = "phase, batch_size, timing"

DEVICE_METRICS: Sequence[Metric[Device]] = (
    Metric(
        "gpuprofile_block_tokens_per_second",
        _RATE_LABELS,
        "Tokens per second through one block, for decode, prefill and training.",
        lambda d: [(labels, rate.tokens_per_second) for labels, rate in _rates(d)],
    ),
    Metric(
        "gpuprofile_block_spread_ratio",
        _RATE_LABELS,
        "Standard deviation of the rounds over their median.",
        lambda d: [(labels, rate.spread) for labels, rate in _rates(d)],
    ),
    Metric(
        "gpuprofile_block_length_tokens",
        _RATE_LABELS,
        "The context, prompt or sequence length that was used, after clamping.",
        lambda d: [(labels, _length(rate)) for labels, rate in _rates(d)],
    ),
    Metric(
        "gpuprofile_model_tokens_per_second",
        "phase, batch_size",
        "Estimated tokens per second through the whole model, whether or not it fits.",
        _model_rates,
    ),
    Metric(
        "gpuprofile_model_min_devices",
        "",
        "The fewest such devices that hold the model. 1 means that it fits.",
        lambda d: [({}, d.estimate.min_devices)] if d.estimate else [],
    ),
    Metric("gpuprofile_mfu_ratio", "phase, peak_source", "Model FLOPs utilisation of one block.", _mfu),
    Metric(
        "gpuprofile_peak_flops",
        "peak_source",
        "The FLOP/s that MFU is taken against.",
        lambda d: [({"peak_source": d.peak.source}, d.peak.flops)] if d.peak else [],
    ),
    Metric("gpuprofile_device_memory_bytes", "", "The device's total memory.", lambda d: [({}, d.memory_bytes)]),
)

NODE_METRICS: Sequence[Metric[Published]] = (
    Metric(
        "gpuprofile_result_info",
        "model, dtype, torch, driver",
        "What the node's figures hold for. Always 1.",
        _info,
    ),
    Metric(
        "gpuprofile_network_bytes_per_second",
        "direction, backend",
        "Bandwidth to and from a peer.",
        _bandwidth,
    ),
    Metric(
        "gpuprofile_network_round_trip_seconds",
        "backend",
        "A small tensor's way to the peer and back.",
        lambda e: [({"backend": n.backend}, n.round_trip_seconds)] if (n := e.result.network) else [],
    ),
    Metric(
        "gpuprofile_network_tokens_per_second",
        "backend",
        "Hidden states that the slower direction carries.",
        lambda e: [({"backend": n.backend}, n.tokens_per_second)] if (n := e.result.network) else [],
    ),
    Metric(
        "gpuprofile_pipeline_tokens_per_second",
        "limited_by",
        "The node as one server of a pipeline.",
        lambda e: [({"limited_by": p.limited_by}, p.tokens_per_second)] if (p := e.result.pipeline) else [],
    ),
    Metric(
        "gpuprofile_skipped_measurements",
        "measurement, reason",
        "Figures that are absent, by cause.",
        _skipped,
    ),
)

REPORT_METRICS: Sequence[Metric[Report]] = (
    Metric(
        "gpuprofile_last_success_timestamp_seconds",
        "",
        "When the node's last successful run ended. It stays after the figures expire.",
        lambda r: [({}, r.status.last_success.time.timestamp())] if r.status.last_success else [],
    ),
    Metric(
        "gpuprofile_report_phase",
        "phase, reason",
        "The phase that the node's report is in. Always 1.",
        lambda r: [({"phase": r.status.phase, "reason": r.status.reason}, 1)] if r.status.phase else [],
    ),
)

PROFILE_METRICS: Sequence[Metric[Profile]] = (
    Metric("gpuprofile_profile_nodes", "phase", "Selected nodes by the phase of their report.", _node_counts),
    Metric(
        "gpuprofile_profile_ready",
        "",
        "1 when every selected node has a current result, else 0.",
        lambda p: [({}, int(entry.status == "True")) for entry in p.status.conditions if entry.type == "Ready"],
    ),
)


def render(fleet: Fleet, published: Sequence[Published]) -> str:
    nodes = [(_labels({"profile": entry.profile.name, "node": entry.node.name}), entry) for entry in published]
    devices = [
        (f"{shared},{_labels({'UUID': device.uuid, 'device_name': device.name})}", device)
        for shared, entry in nodes
        for device in entry.result.devices
    ]
    owners = {profile.uid for profile in fleet.profiles.values()}
    reports = [
        (_labels({"profile": report.profile, "node": report.node_name}), report)
        for report in fleet.reports.values()
        if report.profile_uid in owners
    ]
    profiles = [(_labels({"profile": name}), profile) for name, profile in fleet.profiles.items()]
    tables = (
        _lines(DEVICE_METRICS, devices),
        _lines(NODE_METRICS, nodes),
        _lines(REPORT_METRICS, reports),
        _lines(PROFILE_METRICS, profiles),
    )
    return "".join(line for table in tables for line in table)


def _lines(metrics: Sequence[Metric[T]], subjects: Sequence[tuple[str, T]]) -> Iterator[str]:
    for metric in metrics:
        yield f"# HELP {metric.name} {metric.help}\n# TYPE {metric.name} gauge\n"
        for shared, subject in subjects:
            for labels, value in metric.samples(subject):
                if value is not None:
                    yield f"{metric.name}{{{shared}{',' if labels else ''}{_labels(labels)}}} {value}\n"


_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def _labels(labels: Labels) -> str:
    return ",".join(f'{name}="{str(value).translate(_ESCAPES)}"' for name, value in labels.items())
