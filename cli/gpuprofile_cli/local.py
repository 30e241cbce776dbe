"""A run on this machine, with no cluster."""

from gpuprofile_agent import runner
from gpuprofile_api.configs import ModelConfig
from gpuprofile_api.problems import Problem, Reason
from gpuprofile_api.result import Backend, Result, Skipped
from gpuprofile_api.spec import MeasurementSpec
from gpuprofile_cli.progress import show_progress

_GPU_BACKENDS: dict[str | None, Backend] = {"cuda": "cuda", "mps": "mps"}
_NO_PEER = Skipped(
    measurement="network",
    reason=Reason.NO_PEER,
    message="It takes two nodes. Apply a GPUProfile to a cluster.",
)


def measure_here(model: ModelConfig, spec: MeasurementSpec, device: str | None) -> Result:
    if not spec.measurements.needs_compute:
        raise Problem(
            Reason.INVALID_SPEC,
            "spec.measurements: enable block or training. The network takes two nodes to measure.",
        )
    devices = runner.find_devices(spec, _GPU_BACKENDS.get(device))
    with show_progress() as progress:
        result = runner.measure_devices(model, spec, devices, progress)
    return result.replace(skipped=[*result.skipped, _NO_PEER]) if spec.measurements.network.enabled else result
