"""Which stored figures are still true, and a node's and a fleet's headline figures."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from gpuprofile_api.base import MAX_NAME_LENGTH
from gpuprofile_api.result import Device, PeakSource, Result
from gpuprofile_api.spec import ProfileSpec
from gpuprofile_api.status import MAX_DEVICE_MODELS, DeviceModel, Headline, Range, ReportStatus
from gpuprofile_operator.state import Node, Profile

PERIODS_UNTIL_EXPIRY = 3

T = TypeVar("T")


@dataclass(frozen=True)
class Published:
    profile: Profile
    node: Node
    result: Result
    """The part of the stored result that is still true."""


def expires_at(measured_at: datetime, spec: ProfileSpec) -> datetime | None:
    period = spec.schedule.period
    return measured_at + PERIODS_UNTIL_EXPIRY * period if period else None


def has_expired(measured_at: datetime, spec: ProfileSpec, now: datetime) -> bool:
    expiry = expires_at(measured_at, spec)
    return expiry is not None and now >= expiry


def valid_result(profile: Profile, node: Node, status: ReportStatus, now: datetime) -> Result | None:
    """The stored result without its expired parts, if it is for these settings and this very node."""
    result = status.result
    if not result or result.settings_hash != profile.settings_hash or status.result_node_uid != node.uid:
        return None

    fresh = [device for device in result.devices if not has_expired(device.measured_at, profile.spec, now)]
    if len(fresh) < len(result.devices):
        expired = {device.uuid for device in result.devices} - {device.uuid for device in fresh}
        skipped = [entry for entry in result.skipped if entry.device not in expired]
        result = result.replace(devices=fresh, skipped=skipped, pipeline=None)
    if result.network and has_expired(result.network.measured_at, profile.spec, now):
        result = result.replace(network=None, pipeline=None)
    return result if result.devices or result.network else None


def headline(result: Result, spec: ProfileSpec) -> Headline:
    """A scheduler cannot choose the GPU, so each figure is the slowest device's.

    A device that lacks a figure may be the slowest of all. The node then has none.
    """
    devices = result.devices
    complete = result.lists_every_device

    def of_each(figure: Callable[[Device], T | None]) -> list[T]:
        values = [value for value in map(figure, devices) if value is not None]
        return values if complete and len(values) == len(devices) else []

    times = [device.measured_at for device in devices] + ([result.network.measured_at] if result.network else [])
    timings = [decode.timing for device in devices if device.block for decode in device.block.decode[:1]]
    estimates = of_each(lambda device: device.estimate)
    mfu = min(of_each(_training_mfu), default=None)
    return Headline(
        device_name=", ".join(sorted({device.name for device in devices}))[:MAX_NAME_LENGTH] or None,
        devices_measured=sum(device.has_figures for device in devices) or None,
        decode_tokens_per_second=min(of_each(lambda device: _decode(device, spec)), default=None),
        prefill_tokens_per_second=min(of_each(_prefill), default=None),
        timing=min(timings, default=None),
        pipeline_tokens_per_second=result.pipeline.tokens_per_second if result.pipeline else None,
        training_mfu=mfu,
        peak_source=_peak_source(devices) if mfu else None,
        network_bytes_per_second=result.network.bytes_per_second if result.network else None,
        fits=all(estimate.fits for estimate in estimates) if estimates else None,
        min_devices=max((estimate.min_devices for estimate in estimates), default=None),
        measured_at=min(times, default=None),
    )


def device_models(results: Iterable[Result], spec: ProfileSpec) -> list[DeviceModel]:
    by_name: defaultdict[str, list[Device]] = defaultdict(list)
    for result in results:
        for device in result.devices:
            if device.has_figures:
                by_name[device.name].append(device)
    common = sorted(by_name.items(), key=lambda item: (-len(item[1]), item[0]))[:MAX_DEVICE_MODELS]
    return [_device_model(name, devices, spec) for name, devices in common]


def _device_model(name: str, devices: list[Device], spec: ProfileSpec) -> DeviceModel:
    fits = [device.estimate.fits for device in devices if device.estimate]
    mfu = _range(map(_training_mfu, devices))
    return DeviceModel(
        name=name,
        devices=len(devices),
        fits=all(fits) if fits else None,
        decode_tokens_per_second=_range(_decode(device, spec) for device in devices),
        prefill_tokens_per_second=_range(map(_prefill, devices)),
        training_mfu=mfu,
        peak_source=_peak_source(devices) if mfu else None,
    )


def _range(figures: Iterable[float | None]) -> Range | None:
    values = [figure for figure in figures if figure is not None]
    return Range(min=min(values), median=statistics.median(values), max=max(values)) if values else None


def _decode(device: Device, spec: ProfileSpec) -> float | None:
    first = spec.measurements.block.batch_sizes[0]
    entries = device.estimate.decode if device.estimate else []
    return next((entry.tokens_per_second for entry in entries if entry.batch_size == first), None)


def _prefill(device: Device) -> float | None:
    return device.estimate.prefill.tokens_per_second if device.estimate and device.estimate.prefill else None


def _training_mfu(device: Device) -> float | None:
    return device.training.mfu if device.training and device.peak else None


def _peak_source(devices: list[Device]) -> PeakSource:
    """Where they differ, the least trusted."""
    sources = {device.peak.source for device in devices if device.peak}
    return "measured" if "measured" in sources else min(sources)
