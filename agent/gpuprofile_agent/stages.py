"""All measurements of one device, in order. One that fails costs no other."""

import gc
from collections.abc import Callable, Iterator
from functools import partial

import torch
import transformers

from gpuprofile_agent.devices.backends import Hardware, open_device
from gpuprofile_agent.jobs import MeasureDevice, Note, Stage
from gpuprofile_agent.measurements.bench import Bench
from gpuprofile_agent.measurements.block import measure_decode, measure_prefill
from gpuprofile_agent.measurements.estimate import estimate_memory, estimate_rates
from gpuprofile_agent.measurements.peak import find_peak
from gpuprofile_agent.measurements.training import measure_training
from gpuprofile_agent.model.anatomy import dissect
from gpuprofile_agent.model.skeleton import build_skeleton, unsupported
from gpuprofile_agent.model.stack import Stack
from gpuprofile_agent.timer import Timer
from gpuprofile_agent.worker import Parent, cause_of
from gpuprofile_api import __version__
from gpuprofile_api.configs import ModelConfig
from gpuprofile_api.problems import Problem, Reason
from gpuprofile_api.result import Block, Device, Environment, Skipped
from gpuprofile_api.spec import Dtype, MeasurementSpec

Measure = Callable[[Device], Device]


def measure_device(job: MeasureDevice, parent: Parent) -> None:
    torch.manual_seed(0)  # every device gets the same weights, and so routes to the same experts
    hardware = open_device(job.backend, job.index)
    result = job.so_far.replace(devices=job.so_far.devices or [hardware.identity])
    parent.tell(Note(result=result, stage=Stage(measurement="device", title="building blocks")))

    dtype = hardware.choose_dtype(job.spec.dtype)
    timer = Timer(synchronise=hardware.synchronise, barrier=parent.barrier)
    bench = set_up(job.model, hardware, dtype, timer, parent.pulse)
    result = result.replace(model=bench.anatomy.model, environment=_environment(bench, dtype))

    stages = list(_stages(bench, job.spec))
    for number, (measurement, title, measure) in enumerate(stages[job.done :], job.done + 1):
        stage = Stage(measurement=measurement, title=title, number=number, of=len(stages))
        parent.tell(Note(result=result, stage=stage))
        try:
            result = result.replace(devices=[measure(result.devices[0])])
        except Exception as error:
            skipped = Skipped(measurement=measurement, device=hardware.identity.uuid, **dict(cause_of(error)))
            result = result.replace(skipped=[*result.skipped, skipped])
        gc.collect()
    parent.tell(Note(result=result))


def set_up(source: ModelConfig, hardware: Hardware, dtype: Dtype, timer: Timer, pulse: Callable[[], None]) -> Bench:
    """Build one block of each kind on the device, if they fit."""
    torch_dtype: torch.dtype = getattr(torch, dtype)
    skeleton = build_skeleton(source, torch_dtype)
    stack = Stack(skeleton, dissect(skeleton, source.name), hardware.torch_device)
    bench = Bench(hardware, stack, torch_dtype, timer, pulse)
    advice = f"Choose a smaller model{', or a 16-bit dtype' if dtype == 'float32' else ''}."
    what = f"One block of each kind of {source.name} in {dtype}"
    bench.require_memory(stack.weight_bytes, what, advice, Reason.BLOCK_TOO_LARGE)
    stack.materialise(pulse)
    try:
        stack.check()
    except Exception as error:
        if isinstance(error, Problem) or hardware.identity.backend != "cpu":
            raise  # on a GPU the fault may be the card's, and worth another try
        raise unsupported(source.name, f"its first step raised {type(error).__name__}: {str(error)[:300]}") from None
    return bench


def _stages(bench: Bench, spec: MeasurementSpec) -> Iterator[tuple[str, str, Measure]]:
    block, training = spec.measurements.block, spec.measurements.training

    def peak(device: Device) -> Device:
        return device.replace(peak=find_peak(bench, spec.device.peak_tflops))

    def decode(batch_size: int, device: Device) -> Device:
        so_far = device.block or Block()
        rate = measure_decode(bench, batch_size, block.context_tokens)
        return device.replace(block=so_far.replace(decode=[*so_far.decode, rate]))

    def prefill(device: Device) -> Device:
        rate = measure_prefill(bench, block.prefill_tokens, device.peak)
        return device.replace(block=(device.block or Block()).replace(prefill=rate))

    def memory(device: Device) -> Device:
        return device.replace(estimate=estimate_memory(bench, block))

    def rates(device: Device) -> Device:
        if not device.block or not device.estimate:
            raise Problem(Reason.MISSING_INPUT, "It needs a block's decode or prefill figure.")
        decode, prefill = estimate_rates(bench, device.block)
        return device.replace(estimate=device.estimate.replace(decode=decode, prefill=prefill))

    def train(device: Device) -> Device:
        return device.replace(training=measure_training(bench, training, device.peak))

    yield "peak", "peak FLOP/s", peak
    if block.enabled:
        for batch_size in block.batch_sizes:
            yield "block.decode", f"decode, batch size {batch_size}", partial(decode, batch_size)
        yield "block.prefill", "prefill", prefill
        yield "estimate", "memory", memory
        yield "estimate", "embedding and head", rates
    if training.enabled:
        yield "training", "training step", train


def _environment(bench: Bench, dtype: Dtype) -> Environment:
    config, model = bench.stack.skeleton.config, bench.anatomy.model
    has_experts = model.active_parameters < model.parameters
    environment = Environment(
        agent_version=__version__,
        torch_version=torch.__version__,
        transformers_version=transformers.__version__,
        dtype=dtype,
        attention_kernel=config._attn_implementation,
        experts_implementation=config._experts_implementation if has_experts else None,
    )
    return bench.hardware.complete(environment)
