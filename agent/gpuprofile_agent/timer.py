"""The one timer that every measurement uses."""

import gc
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

Step = Callable[[], object]


@dataclass(frozen=True)
class Budget:
    rounds: int = 5
    round_seconds: float = 0.25
    warm_up_seconds: float = 0.3
    gap_seconds: float = 0.2
    """Between rounds, so that one passing disturbance does not touch them all."""
    step_seconds: float = 3.0
    """Lengths are halved until one step takes no longer than this."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    """For one step: the median of the rounds."""
    spread: float
    """The rounds' standard deviation over their median."""


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Timer:
    synchronise: Callable[[], None] = _nothing
    barrier: Callable[[], None] = _nothing
    """Returns when the machine's other devices are ready for a round too."""
    budget: Budget = field(default_factory=Budget)
    clock: Callable[[], float] = time.perf_counter
    sleep: Callable[[float], None] = time.sleep

    def time(self, step: Step) -> Timing:
        return self.time_mixture([(1, step)])

    def time_mixture(self, steps: Sequence[tuple[int, Step]]) -> Timing:
        """The mean time of `steps`, each weighted by its count. Every round runs each of them."""
        repeats = [self._warm_up(step, self.budget.round_seconds / len(steps)) for _, step in steps]
        rounds = []
        for _ in range(self.budget.rounds):
            self.sleep(self.budget.gap_seconds)
            self.barrier()
            seconds = []
            for (_, step), count in zip(steps, repeats, strict=True):
                self.run(step, count // 4)  # clocks fall during the gap
                seconds.append(self.run(step, count) / count)
            rounds.append(statistics.fmean(seconds, weights=[weight for weight, _ in steps]))
        median = statistics.median(rounds)
        return Timing(median, statistics.stdev(rounds) / median)

    def run(self, step: Step, count: int = 1) -> float:
        """Seconds for `count` steps, from an idle device to an idle device."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            self.synchronise()
            start = self.clock()
            for _ in range(count):
                step()
            self.synchronise()
            return self.clock() - start
        finally:
            if collecting:
                gc.enable()

    def climb(self, ladder: Sequence[Callable[[], Step]], step_seconds: float | None = None) -> int:
        """The index of the highest rung whose step fits the budget. Each rung is twice the work of the last.

        A rung is tried only after one that fits, so no step takes much more than twice the budget.
        """
        limit, before = step_seconds or self.budget.step_seconds, math.inf
        for index, make_step in enumerate(ladder[:-1]):
            step = make_step()
            seconds = self.run(step)
            if _doubled(before, seconds) > limit:  # a first call may load or compile kernels
                seconds = min(seconds, self.run(step))
            if _doubled(before, seconds) > limit:
                return index
            before = seconds
            del step  # before the next rung allocates
        return len(ladder) - 1

    def _warm_up(self, step: Step, round_seconds: float) -> int:
        """Run until the device is warm, and say how many steps fill a round."""
        self.run(step)
        count, spent = 1, 0.0
        while True:
            seconds = self.run(step, count)
            spent += seconds
            if spent >= self.budget.warm_up_seconds:
                return math.ceil(round_seconds * count / seconds)
            count *= 2


def _doubled(before: float, seconds: float) -> float:
    """What the next rung should take. Part of a step, such as reading the weights, does not grow with it."""
    return seconds + min(seconds, 2 * max(0.0, seconds - before))


def halvings(size: int, floor: int = 1) -> list[int]:
    """`size` and its halves down to `floor`, smallest first."""
    return [size >> shift for shift in reversed(range(size.bit_length())) if size >> shift >= min(floor, size)]
