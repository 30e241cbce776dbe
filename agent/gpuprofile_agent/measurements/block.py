"""Decode and prefill through one block of each kind."""

import copy
import math
from collections.abc import Callable
from itertools import cycle

import torch
from torch import nn

from gpuprofile_agent.measurements.bench import Bench, Steps
from gpuprofile_agent.model import caches
from gpuprofile_agent.model.stack import Call
from gpuprofile_agent.timer import Step
from gpuprofile_api.result import Decode, Peak, Prefill

# One reused input would route to the same few experts, whose weights would then stay in the device's cache.
# A prime, so that every copy of a block meets every input.
_DISTINCT_TOKENS = 127
_CACHES_TO_OVERFLOW = 4


@torch.no_grad()
def measure_decode(bench: Bench, batch_size: int, context_tokens: int) -> Decode:
    """Tokens per second through one block, with the cache held at a fixed length."""
    context_tokens = bench.anatomy.clamp(context_tokens, spare=1)
    cache_bytes = bench.stack.cache_bytes(context_tokens)
    advice = "Lower measurements.block.batchSizes or contextTokens."
    # A step copies the cache, and attention may widen it to one key and value for each head.
    widened = max(2 * k.attention_width * min(context_tokens, k.window or context_tokens) for k in cache_bytes)
    bench.require_memory(
        batch_size * (3 * sum(cache_bytes.values()) + widened * bench.dtype.itemsize)
        + bench.activation_bytes(batch_size, 4, context_tokens),
        f"Decode at batch size {batch_size}",
        advice,
    )

    def make_steps(batch_size: int, _: int) -> Steps:
        cache = bench.stack.filled_cache(batch_size, context_tokens, bench.pulse)
        return [
            (call.kind, _replay(bench, call, caches.rewinder(cache.layers[call.kind.indices[0]])))
            for call in bench.stack.record_decode(batch_size, cache)
        ]

    timing = bench.time(make_steps(*bench.fit(make_steps, (batch_size, 1), "A decode step", advice)))
    return Decode(
        batch_size=batch_size,
        context_tokens=context_tokens,
        tokens_per_second=batch_size / timing.seconds,
        spread=timing.spread,
        timing="eager",
    )


@torch.no_grad()
def measure_prefill(bench: Bench, tokens: int, peak: Peak | None) -> Prefill:
    """Tokens per second through one block, with no cache."""

    def make_steps(batch_size: int, tokens: int) -> Steps:
        needed = bench.activation_bytes(batch_size, tokens, tokens)
        bench.require_memory(needed, f"A prefill of {tokens} tokens", "Lower measurements.block.prefillTokens.")
        return [(call.kind, _replay(bench, call, lambda: None)) for call in bench.stack.record(batch_size, tokens)]

    _, tokens = bench.fit(make_steps, (1, bench.anatomy.clamp(tokens)), "A prefill", "Choose a smaller model.")
    timing = bench.time(make_steps(1, tokens))
    rate = tokens / timing.seconds
    return Prefill(
        tokens=tokens,
        tokens_per_second=rate,
        spread=timing.spread,
        timing="eager",
        mfu=bench.mfu(rate, tokens, peak),
    )


def _replay(bench: Bench, call: Call, rewind: Callable[[], None]) -> Step:
    tokens = call.hidden.numel() // bench.anatomy.model.hidden_size
    inputs = cycle([torch.randn_like(call.hidden) for _ in range(math.ceil(_DISTINCT_TOKENS / tokens))])
    layers = cycle(_copies(bench, call))

    def step() -> None:
        call(next(inputs), next(layers))
        rewind()

    return step


def _copies(bench: Bench, call: Call) -> list[nn.Module]:
    """A block that fits the device's cache would look faster alone than among the model's other blocks."""
    block_bytes = call.kind.parameters * bench.dtype.itemsize
    wanted = math.ceil(_CACHES_TO_OVERFLOW * bench.hardware.cache_bytes / block_bytes)
    count = min(wanted, bench.anatomy.model.layers)
    if count > 1:
        bench.require_memory((count - 1) * block_bytes, "Rotating copies of a block", "Free some memory.")
    config = bench.stack.skeleton.config
    return [call.layer, *(copy.deepcopy(call.layer, {id(config): config}) for _ in range(count - 1))]
