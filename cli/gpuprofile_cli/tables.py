"""Results for people to read."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from gpuprofile_api.base import one_line
from gpuprofile_api.inspection import Inspection
from gpuprofile_api.result import Device, Model, Result
from gpuprofile_api.units import format_bytes, format_number, format_scaled

_PEAK_WORDS = {
    "datasheet": "its datasheet peak",
    "override": "the peak that you gave",
    "measured": "its measured matmul rate, not a datasheet peak",
}


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)  # names are users' text


def _table(first: str, *others: str) -> Table:
    columns = (Column(heading, justify="right", overflow="fold") for heading in others)
    return Table(Column(first, overflow="fold"), *columns, box=box.SIMPLE_HEAD, pad_edge=False)


def print_result(result: Result) -> None:
    console = _console()
    if result.model and result.environment:
        environment = result.environment
        console.print(_describe(result.model), style="bold")
        console.print(
            f"{environment.dtype}, {environment.attention_kernel} attention, torch {environment.torch_version}, "
            f"transformers {environment.transformers_version}"
        )
    for device in result.devices:
        console.print(f"\n{device.name} ({device.uuid}, {format_bytes(device.memory_bytes)})", style="bold")
        if device.has_figures:
            console.print(_rates(device))
        for note in _notes(device):
            console.print(note)
    if result.skipped:
        console.print("\nNot measured", style="bold")
    for entry in result.skipped:
        where = f" on {entry.device}" if entry.device and len(result.devices) > 1 else ""
        console.print(f"{entry.measurement}{where}: {entry.reason}: {entry.message}")


def _rates(device: Device) -> Table:
    table = _table("Step", "Block tokens/s", "Spread", "Model tokens/s", "MFU")
    block, estimate = device.block, device.estimate

    def add(step: str, rate: float, spread: float, whole: float | None, mfu: float | None) -> None:
        whole_text = format_number(whole) if whole else ""
        table.add_row(step, format_number(rate), f"{spread:.1%}", whole_text, f"{mfu:.1%}" if mfu else "")

    estimated = {entry.batch_size: entry.tokens_per_second for entry in estimate.decode} if estimate else {}
    for decode in block.decode if block else ():
        step = f"decode, batch {decode.batch_size}, context {decode.context_tokens}"
        add(step, decode.tokens_per_second, decode.spread, estimated.get(decode.batch_size), None)
    if block and (prefill := block.prefill):
        whole = estimate.prefill.tokens_per_second if estimate and estimate.prefill else None
        add(f"prefill, {prefill.tokens} tokens", prefill.tokens_per_second, prefill.spread, whole, prefill.mfu)
    if training := device.training:
        step = f"training, {training.batch_size} x {training.sequence_length} tokens"
        add(step, training.tokens_per_second, training.spread, None, training.mfu)
    return table


def _notes(device: Device) -> list[str]:
    notes = []
    if estimate := device.estimate:
        size = f"{format_bytes(estimate.weight_bytes)} of weights and {format_bytes(estimate.cache_bytes)} of cache"
        verdict = "fit this device" if estimate.fits else f"do NOT fit: they need {estimate.min_devices} such devices"
        notes += [
            "Model tokens/s are estimates for plain transformers, not for a serving engine.",
            f"{size} {verdict}.",
        ]
    if device.peak:
        notes.append(f"MFU is against {format_scaled(device.peak.flops, 'FLOP/s')}: {_PEAK_WORDS[device.peak.source]}.")
    if device.backend != "cpu" and device.block and any(entry.timing == "eager" for entry in device.block.decode):
        notes.append("Decode was timed eagerly, so it includes the host's time to launch each kernel.")
    return notes


def print_inspection(model: Inspection) -> None:
    console = _console()
    console.print(_describe(model), style="bold")
    facts = Table.grid(Column(), Column(justify="right"), padding=(0, 3))
    facts.add_row("Parameters", f"{model.parameters:,}")
    facts.add_row("Active parameters", f"{model.active_parameters:,}")
    facts.add_row("  without embedding look-ups", f"{model.active_parameters_without_embedding:,}")
    facts.add_row(f"Weights in {model.dtype}", format_bytes(model.weight_bytes))
    for step, flops in (
        ("Forward", model.forward_flops_per_token),
        ("Training", model.training_flops_per_token),
    ):
        facts.add_row(f"{step} per token, at {model.sequence_length} tokens", format_scaled(flops, "FLOP"))
    console.print(facts)
    kinds = _table("Kind of block", "Count", "Window", "Parameters", "Active", "Weights")
    for kind in model.blocks:
        counts = (f"{kind.parameters:,}", f"{kind.active_parameters:,}")
        kinds.add_row(kind.type, str(kind.count), str(kind.window or ""), *counts, format_bytes(kind.weight_bytes))
    console.print(kinds)


def _describe(model: Model) -> str:
    billions = f"{model.parameters / 1e9:.3g}B" if model.parameters >= 1e9 else f"{model.parameters / 1e6:.3g}M"
    return f"{one_line(model.name)} ({model.type}, {model.layers} blocks, {billions} parameters)"
