"""How many runs to make, without biasing their mean.

There are two streams of runs, and each decides how many of the *other's* count: as many as it
needed itself to be precise enough, or to spend its half of the budget. So no run has a say in its
own weight.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.smc.costs import FEWEST_RUNS
from matperm._algorithms.smc.interval import (
    UNSEEN,
    Mean,
    running_spreads,
    student_quantile,
    tail_spread,
)
from matperm._algorithms.smc.pilot import Design
from matperm._algorithms.smc.runs import Runs
from matperm._kernels.arrays import Floats

_RUNS_TO_STOP_EARLY = 24
# Stopping as soon as the variance looks small catches it a little below the truth. Runs that
# are coarse enough for a wide interval are skewed as well.
_EARLY_STOP_MARGIN = 1.05
# Past this variance of the mean over its square, the runs say nothing of how large it may be.
_WILD_SPREAD = 0.5


class _Verdict(NamedTuple):
    needed: int  # Runs from each stream; a guess if it is more than there are
    half_width: float  # Of the mean of that many from both; infinite if the budget ends first


def mean_of_runs(runs: Runs, design: Design) -> Mean:
    half_width, allowed = runs.effort.half_width, runs.seconds_left / 2
    trials = int(design.population.sizes.min())  # That a run makes at every step
    logs = seconds = np.empty(0)  # The streams' runs alternate.
    more = max(1, int(min(_RUNS_TO_STOP_EARLY / 2, allowed / design.seconds)))
    while more > 0:
        new = runs.make(design.population, 2 * more, design.seconds)
        logs, seconds = np.append(logs, new.logs), np.append(seconds, new.seconds)
        verdicts = [
            _judge(logs[stream::2], seconds[stream::2], trials, half_width, allowed)
            for stream in (0, 1)
        ]
        more = max(verdict.needed for verdict in verdicts) - logs.size // 2
    kept = [logs[stream::2][: verdicts[1 - stream].needed] for stream in (0, 1)]
    log_means = [np.logaddexp.reduce(stream) - math.log(2 * stream.size) for stream in kept]
    if all(verdict.half_width <= half_width for verdict in verdicts):
        reached = math.sqrt(sum(verdict.half_width**2 for verdict in verdicts) / 2)
    else:
        reached = _cautious_half_width(kept, trials)
    return Mean(float(np.logaddexp(*log_means)), reached)


def _judge(logs: Floats, seconds: Floats, trials: int, goal: float, allowed: float) -> _Verdict:
    spent, counts = np.cumsum(seconds), np.arange(1, logs.size + 1)
    widths = student_quantile(np.maximum(counts - 1.0, 1)) * np.sqrt(
        running_spreads(logs) / (2 * counts)
    )
    widths = np.maximum((_EARLY_STOP_MARGIN + widths / 2) * widths, UNSEEN / (2 * counts * trials))
    is_precise = (widths <= goal) & (2 * counts >= _RUNS_TO_STOP_EARLY)
    stops = np.flatnonzero(is_precise | (spent + spent / counts > allowed))
    if stops.size:
        return _Verdict(int(stops[0]) + 1, widths[stops[0]] if is_precise[stops[0]] else math.inf)
    growth = min((widths[-1] / goal) ** 2, allowed / spent[-1], 2)
    return _Verdict(max(logs.size + 1, int(growth * logs.size)), math.inf)


def _cautious_half_width(streams: list[Floats], trials: int) -> float:
    logs = np.concatenate(streams)
    if logs.size < FEWEST_RUNS - 2:
        return math.inf
    spread = max(running_spreads(logs)[-1], tail_spread(logs))
    spread *= sum(1 / (4 * stream.size) for stream in streams)
    if spread > _WILD_SPREAD:
        return math.inf
    quantile = student_quantile(np.array([logs.size - 1.0])).item()
    return max(quantile * math.sqrt(spread), UNSEEN / (logs.size * trials))
