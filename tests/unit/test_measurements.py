"""The measurements of one device, on real blocks."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from gpuprofile_agent import stages
from gpuprofile_agent.devices import backends, host
from gpuprofile_agent.jobs import MeasureDevice
from gpuprofile_agent.measurements.block import measure_decode, measure_prefill
from gpuprofile_agent.measurements.estimate import estimate_memory, estimate_rates
from gpuprofile_agent.measurements.peak import find_peak
from gpuprofile_agent.measurements.training import measure_training
from gpuprofile_agent.timer import Timer
from gpuprofile_api import configs
from gpuprofile_api.problems import Problem
from gpuprofile_api.result import Block, Peak, Result
from gpuprofile_api.spec import BlockSettings, MeasurementSpec, ModelSource, TrainingSettings
from tests.support.benches import QUICK, a_bench
from tests.support.models import ARCHITECTURES, a_model

FLOPS = 1e9
PEAK = Peak(flops=FLOPS, source="override")


@pytest.fixture
def perfect_bench():
    """On a device that does FLOPS of matrix products a second, and all else in no time."""
    with FlopCounterMode(display=False) as counter:

        def make(model, **budget):
            timer = Timer(budget=replace(QUICK, **budget), clock=lambda: counter.get_total_flops() / FLOPS)
            bench = a_bench(model, timer=timer)
            config = bench.stack.skeleton.config
            config._attn_implementation = config._experts_implementation = "eager"  # it misses fused kernels
            return bench

        counter.mod_tracker.__exit__()  # its hooks cannot follow torch.autograd.grad
        yield make
        counter.mod_tracker.__enter__()


@pytest.mark.parametrize("architecture", ["llama", "deepseek_v3"])
def test_a_device_that_always_runs_at_its_peak_has_an_mfu_of_one(perfect_bench, architecture):
    bench = perfect_bench(a_model(architecture))
    assert measure_prefill(bench, 64, PEAK).mfu == pytest.approx(1, abs=0.01)
    training = measure_training(bench, TrainingSettings(sequence_length=64, batch_size=2), PEAK)
    assert training.mfu == pytest.approx(1, abs=0.01)


def test_rates_on_that_device_are_what_the_shapes_give(perfect_bench):
    bench = perfect_bench(a_model(), round_seconds=1e-4, warm_up_seconds=1e-4)
    weights = 2 * 64 * 64 + 2 * 64 * 32 + 3 * 64 * 96
    decode_flops, prefill_flops, head_flops = 2 * weights + 4 * 64 * 101, 2 * weights + 4 * 64 * 50, 2 * 64 * 300

    block = Block(decode=[measure_decode(bench, 3, 100)], prefill=measure_prefill(bench, 50, None))
    assert block.decode[0].tokens_per_second == pytest.approx(FLOPS / decode_flops, rel=1e-4)
    assert (block.prefill.tokens_per_second, block.prefill.mfu) == (
        pytest.approx(FLOPS / prefill_flops, rel=1e-4),
        None,
    )

    (decode,), prefill = estimate_rates(bench, block)
    assert decode.tokens_per_second == pytest.approx(FLOPS / (4 * decode_flops + head_flops), rel=1e-3)
    assert prefill.tokens_per_second == pytest.approx(FLOPS / (4 * prefill_flops + head_flops / 50), rel=1e-3)


def test_the_measured_peak_of_that_device_is_its_rate_and_says_so(perfect_bench):
    bench = perfect_bench(a_model())
    assert find_peak(bench, None) == Peak(flops=FLOPS, source="measured")
    assert find_peak(bench, 2) == Peak(flops=2e12, source="override")


def test_a_slow_device_gets_shorter_lengths_and_a_very_slow_one_a_reason(perfect_bench):
    assert measure_prefill(perfect_bench(a_model(), step_seconds=0.003), 128, None).tokens == 32
    too_slow = perfect_bench(a_model(), step_seconds=0.001)
    with pytest.raises(Problem, match=r"TooSlow: A training step of 1 x 16 tokens"):
        measure_training(too_slow, TrainingSettings(), None)
    with pytest.raises(Problem, match=r"TooSlow.*batchSizes"):
        measure_decode(too_slow, 64, 16)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_gives_every_figure_at_lengths_clamped_to_its_positions(architecture):
    bench = a_bench(a_model(architecture, max_position_embeddings=128))
    block = Block(decode=[measure_decode(bench, 2, 200)], prefill=measure_prefill(bench, 16, PEAK))
    decode, prefill = estimate_rates(bench, block)
    training = measure_training(bench, TrainingSettings(sequence_length=16), PEAK)
    assert (block.decode[0].context_tokens, block.prefill.tokens, training.sequence_length) == (127, 16, 16)
    assert decode[0].tokens_per_second < block.decode[0].tokens_per_second / 4
    assert prefill.tokens_per_second < block.prefill.tokens_per_second / 4


def test_decode_meets_every_expert_and_more_than_one_copy_of_a_small_block():
    bench = a_bench(a_model("mixtral"), timer=Timer(budget=replace(QUICK, round_seconds=0.2)))
    seen_experts, seen_copies = set(), set()

    def note(module, args):
        seen_copies.add(module)
        seen_experts.update(args[1].flatten().tolist())

    next(iter(bench.stack.blocks.values())).mlp.experts.register_forward_pre_hook(note)
    measure_decode(bench, 1, 8)
    assert (len(seen_experts), len(seen_copies)) == (8, 4)


class Sized(backends.Cpu):
    def __init__(self, free_bytes):
        super().__init__()
        self.identity = self.identity.replace(memory_bytes=free_bytes)

    def free_bytes(self):
        return self.identity.memory_bytes


class Allocations(TorchDispatchMode):
    total_bytes = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        out = operation(*args, **kwargs or {})
        if isinstance(out, torch.Tensor) and not out.is_meta:
            self.total_bytes += out.nbytes
        return out


def test_a_block_that_is_too_large_is_found_before_anything_is_allocated():
    model = configs.from_source(ModelSource(preset="llama-3.1-405b"))
    with Allocations() as allocations, pytest.raises(Problem, match=r"BlockTooLarge.* about 13 GB, and 8 GB is free"):
        a_bench(model, Sized(8 * 10**9))
    assert allocations.total_bytes < 10**6


@pytest.mark.parametrize(("memory", "fits", "devices", "blocks"), [(1_200_000, True, 1, 4), (400_000, False, 3, 2)])
def test_what_fits_counts_weights_and_cache_in_nine_tenths_of_the_memory(memory, fits, devices, blocks):
    bench = replace(a_bench(a_model()), hardware=Sized(memory))
    estimate = estimate_memory(bench, BlockSettings(context_tokens=100, batch_sizes=[2, 64]))
    assert (estimate.weight_bytes, estimate.cache_bytes) == (4 * 161_856, 4 * 2 * 25_600)
    assert (estimate.fits, estimate.min_devices, estimate.blocks_that_fit) == (fits, devices, blocks)


def test_a_device_without_bfloat16_refuses_it_and_takes_float16_for_auto():
    class OldCard(backends.Cpu):
        fallback_dtype, _runs = "float16", backends.Hardware._runs

    card = OldCard()
    card.has_native_bfloat16 = False
    assert card.choose_dtype("auto") == "float16"
    with pytest.raises(Problem, match=r"UnsupportedDtype.*cannot run bfloat16. Set dtype to auto or float16"):
        card.choose_dtype("bfloat16")


@pytest.mark.parametrize(
    ("torchs_words", "fault"),
    [
        ("The NVIDIA driver on your system is too old (found version 12040).", r"UnsupportedDevice.*TORCH=cu126"),
        ("Found no NVIDIA driver on your system.", r"NoGPU.*Found no NVIDIA driver.*runtimeClassName"),
    ],
)
def test_a_cuda_build_that_cannot_start_says_what_to_change(monkeypatch, torchs_words, fault):
    def refuse():
        raise RuntimeError(torchs_words)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", refuse)
    with pytest.raises(Problem, match=fault):
        backends.find_gpus("cuda")


def test_a_block_that_overflows_gives_no_figure():
    with pytest.raises(Problem, match="NonFiniteOutput"):
        a_bench(a_model("gpt2", initializer_range=1000), dtype="float16")


def test_a_model_that_keeps_no_cache_gives_no_decode_figure():
    model = configs.clean({"model_type": "openai-gpt", "n_embd": 32, "n_head": 2, "n_layer": 2}, "it")
    with pytest.raises(Problem, match=r"UnsupportedModel.*does not keep its past"):
        measure_decode(a_bench(model), 1, 16)


def test_a_model_that_loops_over_its_blocks_is_refused():
    with pytest.raises(Problem, match=r"UnsupportedModel.*does not call each of its blocks once"):
        a_bench(a_model(model_type="dory", head_dim=16, n_input_layers=1, n_recurrent_layers=2, n_output_layers=1))


def test_one_measurement_failing_costs_no_other(monkeypatch):
    class Parent:
        pulse = barrier = staticmethod(lambda: None)

        def tell(self, note):
            self.result = note.result

    def broken(*_):
        raise RuntimeError("a kernel failed")

    monkeypatch.setattr(stages, "Timer", lambda **_: Timer(budget=QUICK))
    monkeypatch.setattr(stages, "open_device", lambda *_: Sized(400 * 10**6))
    monkeypatch.setattr(stages, "measure_prefill", broken)
    spec = MeasurementSpec(device={"peakTflops": 1}, measurements={"block": {"batchSizes": [4096, 2]}})
    job = MeasureDevice(model=a_model(), spec=spec, backend="cpu", index=0, so_far=Result(settings_hash=""))
    stages.measure_device(job, parent := Parent())

    skipped = [(entry.measurement, entry.reason) for entry in parent.result.skipped]
    assert skipped == [("block.decode", "InsufficientMemory"), ("block.prefill", "MeasurementFailed")]
    (device,) = parent.result.devices
    assert [entry.batch_size for entry in (*device.block.decode, *device.estimate.decode)] == [2, 2]
    assert (device.block.prefill, device.estimate.prefill, device.training.sequence_length) == (None, None, 128)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/agent\n",
            "sys/fs/cgroup/pod/agent/memory.max": "max\n",
            "sys/fs/cgroup/pod/agent/cpu.max": "max 100000\n",
            "sys/fs/cgroup/pod/memory.max": "5000\n",
            "sys/fs/cgroup/pod/memory.stat": "anon 1000\nfile 3000\n",
            "sys/fs/cgroup/pod/cpu.max": "150000 100000\n",
        },
        {
            "proc/self/cgroup": "4:memory:/not/mounted\n1:cpu,cpuacct:/\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n",
            "sys/fs/cgroup/memory/memory.stat": "total_rss 1000\ntotal_cache 3000\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000\n",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_a_containers_limits_are_read_from_its_cgroups(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (host.available_memory_bytes(tmp_path), host.cpu_quota(tmp_path)) == (4000, 2)
