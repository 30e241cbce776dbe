"""What only a real GPU can show. Needs no cluster and no internet."""

import shutil
import subprocess

import pytest

from gpuprofile_agent import runner
from gpuprofile_api import configs
from gpuprofile_api.problems import Problem
from gpuprofile_api.spec import MeasurementSpec, ModelSource


@pytest.fixture(scope="module")
def gpus():
    try:
        return runner.find_devices(MeasurementSpec())
    except Problem as problem:
        pytest.skip(problem.cause.message.partition(". ")[0])


def measure(gpus, preset):
    return runner.measure_devices(
        configs.from_source(ModelSource(preset=preset)), MeasurementSpec(), gpus, lambda *_: None
    )


@pytest.mark.parametrize("preset", ["llama-3.1-8b", "qwen3-30b-a3b", "gpt-oss-20b"])
def test_every_gpu_gives_every_figure_and_none_beats_its_peak(gpus, preset):
    result = measure(gpus, preset)
    assert result.skipped == []
    assert result.environment.dtype in ("bfloat16", "float16")
    assert len({device.uuid for device in result.devices}) == len(gpus)
    for device in result.devices:
        assert device.estimate.decode and device.estimate.prefill
        assert max(device.block.prefill.mfu, device.training.mfu) < 1.2  # GeForce cards boost past their datasheet


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="no nvidia-smi")
def test_devices_are_named_as_nvidia_smi_names_them(gpus):
    query = ["nvidia-smi", "--query-gpu=uuid,pci.bus_id,name,driver_version", "--format=csv,noheader"]
    known = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    result = measure(gpus, "gpt2")
    for device in result.devices:
        assert f"{device.uuid}, {device.pci_bus_id}, {device.name}, {result.environment.driver_version}" in known
