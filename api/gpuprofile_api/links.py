"""Figures that follow from a result's network figure."""

from gpuprofile_api.problems import Reason
from gpuprofile_api.result import Network, Pipeline, Result, Skipped
from gpuprofile_api.spec import PipelineSettings

BITS_PER_ACTIVATION = 16


def with_network(result: Result, network: Network | None, settings: PipelineSettings) -> Result:
    """`result` with this network figure, and the tokens/s and pipeline figures derived from it."""
    skipped = [entry for entry in result.skipped if entry.measurement != "pipeline"]
    pipeline = None
    if network and result.model:
        tokens_per_second = network.bytes_per_second * 8 / (result.model.hidden_size * BITS_PER_ACTIVATION)
        network = network.replace_checked(tokens_per_second=tokens_per_second)
        pipeline = _pipeline(result, result.model.layers, tokens_per_second, settings)
    if network and not pipeline:
        message = "It needs a prefill figure from every device, and room there for a block."
        skipped.append(Skipped(measurement="pipeline", reason=Reason.MISSING_INPUT, message=message))
    return result.replace(network=network, pipeline=pipeline, skipped=skipped)


def _pipeline(result: Result, layers: int, network_rate: float, settings: PipelineSettings) -> Pipeline | None:
    prefill = [d.block.prefill.tokens_per_second for d in result.devices if d.block and d.block.prefill]
    fitting = min((d.estimate.blocks_that_fit if d.estimate else 0 for d in result.devices), default=0)
    blocks = min(settings.blocks or fitting, layers)
    if not blocks or not prefill or len(prefill) < len(result.devices) or not result.lists_every_device:
        return None
    # A request enters at any of the server's blocks, so it passes through (n + 1) / 2 of them on average.
    compute_rate = min(prefill) / ((blocks + 1) / 2)
    if settings.via_relay:
        network_rate *= settings.relay_penalty
    return Pipeline(
        blocks=blocks,
        tokens_per_second=min(compute_rate, network_rate),
        limited_by="compute" if compute_rate <= network_rate else "network",
    )
