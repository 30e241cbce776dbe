"""The whole model: its blocks' time, scaled up, plus the measured time of all that surrounds them."""

import math

import torch

from gpuprofile_agent.measurements.bench import Bench
from gpuprofile_api.result import Block, Estimate, EstimatedDecode, EstimatedPrefill
from gpuprofile_api.spec import BlockSettings

# The rest is for activations, the allocator and the driver.
USABLE_MEMORY_SHARE = 0.9


def estimate_memory(bench: Bench, settings: BlockSettings) -> Estimate:
    model = bench.anatomy.model
    per_sequence = bench.stack.cache_bytes(bench.anatomy.clamp(settings.context_tokens, spare=1))
    cache_bytes = settings.batch_sizes[0] * sum(kind.count * size for kind, size in per_sequence.items())
    weight_bytes = model.parameters * bench.dtype.itemsize
    in_blocks = sum(kind.count * kind.parameters for kind in per_sequence) * bench.dtype.itemsize + cache_bytes
    usable = USABLE_MEMORY_SHARE * bench.hardware.identity.memory_bytes
    return Estimate(
        weight_bytes=weight_bytes,
        cache_bytes=cache_bytes,
        fits=weight_bytes + cache_bytes <= usable,
        min_devices=math.ceil((weight_bytes + cache_bytes) / usable),
        blocks_that_fit=min(model.layers, int(usable * model.layers / in_blocks)),
    )


@torch.no_grad()
def estimate_rates(bench: Bench, block: Block) -> tuple[list[EstimatedDecode], EstimatedPrefill | None]:
    """The head is timed rather than scaled: with the embedding it takes up to a third of a decode step."""
    largest_batch = max((decode.batch_size for decode in block.decode), default=1)
    logits_bytes = 3 * 4 * largest_batch * bench.stack.skeleton.embedding.num_embeddings
    bench.require_memory(bench.stack.head_bytes + logits_bytes, "The output head", "Choose a smaller model.")

    with bench.stack.without_blocks(bench.pulse) as make_step:

        def rate(batch_size: int, tokens: int, block_rate: float) -> float:
            around = bench.timer.time(make_step(batch_size, tokens)).seconds
            return 1 / (bench.anatomy.model.layers / block_rate + around / (batch_size * tokens))

        decode = [
            EstimatedDecode(batch_size=d.batch_size, tokens_per_second=rate(d.batch_size, 1, d.tokens_per_second))
            for d in block.decode
        ]
        if not block.prefill:
            return decode, None
        return decode, EstimatedPrefill(
            tokens_per_second=rate(1, block.prefill.tokens, block.prefill.tokens_per_second)
        )
