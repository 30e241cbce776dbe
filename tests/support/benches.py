import torch

from gpuprofile_agent.devices.backends import Cpu
from gpuprofile_agent.stages import set_up
from gpuprofile_agent.timer import Budget, Timer

QUICK = Budget(rounds=2, round_seconds=0.002, warm_up_seconds=0.001, gap_seconds=0, step_seconds=60)


def a_bench(model, hardware=None, timer=None, dtype="float32"):
    torch.manual_seed(0)
    return set_up(model, hardware or Cpu(), dtype, timer or Timer(budget=QUICK), lambda: None)
