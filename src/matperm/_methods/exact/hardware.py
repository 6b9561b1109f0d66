"""From the cost model's seconds to those of the hardware in use. They decide only refusal."""

import functools
import timeit
from concurrent.futures import Executor

import numpy as np

from matperm._methods.exact import glynn, gpu
from matperm._methods.exact.balance import padded
from matperm._methods.exact.forecast import Forecast
from matperm._methods.exact.sums import GlynnSum, GpuSum
from matperm._runtime.work import Runner


def predicted_seconds(chosen: Forecast, runner: Runner, slots: int, allowed: float) -> float:
    """The forecast's time, given the hardware at work and, where it may matter, its speed."""
    if chosen.algorithm == "tree":
        return chosen.seconds
    if chosen.algorithm == "subsets":
        slots = runner.local.slots
    elif chosen.goal.takes_gpu(chosen.block):
        if isinstance(runner.workers, Executor):
            return chosen.seconds / slots
        # Cards for games have a sixty-fourth of the model's double precision, or less.
        return chosen.seconds * (_gpu_slowness() if chosen.seconds > allowed / 200 else 1)
    seconds = chosen.seconds / slots
    return seconds * _slowness() if seconds > allowed / 20 else seconds


def _time_of(whole: GlynnSum, repeats: int) -> float:
    return min(timeit.repeat(lambda: whole.share(0), number=1, repeat=repeats)) * len(whole.chunks)


@functools.cache
def _slowness(n: int = 22) -> float:
    """The time of a short Glynn sum here, over the model's."""
    return _time_of(GlynnSum(np.zeros(n * padded(n)), n, False), 8) / glynn.seconds(n, False)


@functools.cache
def _gpu_slowness(n: int = 31) -> float:
    return _time_of(GpuSum(np.zeros(n * n), n, False), 2) / gpu.seconds(n)
