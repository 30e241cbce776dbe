"""Random weights for parts of a skeleton."""

from collections.abc import Callable, Sequence

import torch
from torch import nn

from gpuprofile_agent.model.skeleton import Skeleton, unsupported

_WEIGHT_STD = 0.02


def tensor_bytes(modules: Sequence[nn.Module]) -> int:
    return sum(tensor.nbytes for module in modules for tensor in _own_tensors(module))


@torch.no_grad()
def materialise(
    skeleton: Skeleton, modules: Sequence[nn.Module], device: torch.device, pulse: Callable[[], None]
) -> None:
    """Give memory and values to `modules`, which are listed parents first."""
    for module in modules:
        module.to_empty(device=device, recurse=False)
        for tensor in _own_tensors(module):
            tensor.fill_(torch.nan if tensor.is_floating_point() else 0)  # shows what the model's code misses
    for module in reversed(modules):
        skeleton.model._init_weights(module)
        pulse()
    if device.type != "meta":
        for module in modules:
            _mend(skeleton, module)


def _mend(skeleton: Skeleton, module: nn.Module) -> None:
    for parameter in module.parameters(recurse=False):
        sample = parameter.flatten()[:: max(1, parameter.numel() // 4096)]
        # A router of zeros would send every token to the same experts, whose weights would then stay in cache.
        if sample.isnan().any() or (parameter.dim() > 1 and not sample.any()):
            parameter.normal_(std=_WEIGHT_STD)
    for name, buffer in module.named_buffers(recurse=False):
        if buffer.is_floating_point() and buffer.isnan().any():
            raise unsupported(skeleton.config.model_type, f"transformers gives no value to its buffer {name}")


def _own_tensors(module: nn.Module) -> list[torch.Tensor]:
    return [*module.parameters(recurse=False), *module.buffers(recurse=False)]
