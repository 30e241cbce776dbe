"""The peak that MFU is taken against: the override, else the table, else the device's own matmul rate."""

from functools import partial

import torch

from gpuprofile_agent.devices.peaks import datasheet_flops
from gpuprofile_agent.measurements.bench import Bench
from gpuprofile_agent.timer import Step, halvings
from gpuprofile_api.result import Peak

_SMALLEST_SIDE = 256
_LARGEST_SIDE = 8192
_STEP_SECONDS = 0.4


def find_peak(bench: Bench, override_tflops: float | None) -> Peak:
    if override_tflops:
        return Peak(flops=override_tflops * 1e12, source="override")
    if flops := datasheet_flops(bench.hardware.identity.name, str(bench.dtype).removeprefix("torch.")):
        return Peak(flops=flops, source="datasheet")
    return Peak(flops=_matmul_flops(bench), source="measured")


def _matmul_flops(bench: Bench) -> float:
    """Of the largest product that is quick enough, laid out as in a linear layer."""
    room = bench.hardware.free_bytes() / 2

    def product(rows: int, depth: int, columns: int) -> Step:
        left, right, out = (
            torch.randn(size, dtype=bench.dtype, device=bench.hardware.torch_device)
            for size in ((rows, depth), (columns, depth), (rows, columns))
        )
        return partial(torch.mm, left, right.T, out=out)

    sides = [n for n in halvings(_LARGEST_SIDE, _SMALLEST_SIDE) if 3 * n * n * bench.dtype.itemsize < room]
    # Doubling one side at a time doubles the work.
    shapes = [(_SMALLEST_SIDE,) * 3]
    shapes += [shape for n in sides[1:] for shape in ((n, n // 2, n // 2), (n, n, n // 2), (n, n, n))]
    rows, depth, columns = shapes[bench.timer.climb([partial(product, *shape) for shape in shapes], _STEP_SECONDS)]
    return 2 * rows * depth * columns / bench.timer.time(product(rows, depth, columns)).seconds
