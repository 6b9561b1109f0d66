"""95% intervals from independent runs, and for products of independent estimates."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from matperm._algorithms.answers import Answer, Kind
from matperm._algorithms.bounds.proven import Ends
from matperm._kernels.arrays import Floats

_NORMAL_QUANTILE = 1.959964
# With no surprise in n trials, its chance is below 3 / n, at 95%.
UNSEEN = 3.0
# A run that lies this many nats below the median says nothing of the spread of the others.
_DEAD = 10.0
# By Markov's inequality, an unbiased estimate is 40 times too large at most 2.5% of the time.
_LOG_MARKOV = math.log(40)


class Mean(NamedTuple):
    log_value: float
    half_width: float  # In the log; infinite if the runs are too few or too wild to tell
    unseen: float = 0.0  # The most, in the log, that a mode which every run dropped may add


def student_quantile(freedom: Floats) -> Floats:
    """The 97.5% point of Student's t by Fisher's expansion; within 1% from 3 degrees on."""
    return _NORMAL_QUANTILE + (2.37227 + (2.82250 + 2.55585 / freedom) / freedom) / freedom


def half_width_for(rtol: float) -> float:
    """The sampling error in the log that, with its drift, keeps both ends within ``rtol``."""
    allowed = 0.999 * math.log1p(rtol)
    return allowed / (1 + 2 * _drift(allowed) / allowed)


def _drift(half_width: float) -> float:
    """The log of an unbiased estimate lies low, by half its variance."""
    return half_width**2 / 8


def running_spreads(logs: Floats) -> Floats:
    """For the first 1, 2, ... runs, the variance of one run over its squared mean."""
    counts = np.arange(1, logs.size + 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        squares = np.logaddexp.accumulate(2 * logs) - 2 * np.logaddexp.accumulate(logs)
        spreads = np.maximum(np.expm1(squares + np.log(counts)), 0) * counts / (counts - 1)
    return np.where(np.isnan(spreads), np.inf, spreads)


def tail_spread(logs: Floats) -> float:
    """The same if the runs are log-normal. This allows for large runs that have not come up yet."""
    ordered = np.sort(logs)
    middle = ordered[(logs.size - 1) // 2]
    if middle == -np.inf:
        return math.inf
    upper_half = np.mean((ordered[logs.size // 2 :] - middle) ** 2)
    # The lower half has a long tail of its own, from runs that all but died out.
    living = ordered[ordered >= middle - _DEAD]
    return math.expm1(min(max(upper_half, living.var(ddof=1)), 700))


def with_interval(mean: Mean, rounding: float, ends: Ends) -> Answer:
    """Cut to proven bounds. An end that misses them altogether is wrong, and gives way too."""
    below = _LOG_MARKOV if mean.half_width == math.inf else mean.half_width
    low = mean.log_value - below - rounding
    high = mean.log_value + mean.half_width + _drift(mean.half_width) + mean.unseen + rounding
    lower, upper = ends
    inside = Ends(low if lower < low < upper else lower, high if lower < high < upper else upper)
    return inside.around(mean.log_value, Kind.ESTIMATE)


def share_intervals(members: Sequence[int], answers: Sequence[Answer]) -> list[Answer]:
    """Narrow independent estimates' intervals, so that each member's add up to its own 95% one."""
    belows, aboves = defaultdict[int, float](float), defaultdict[int, float](float)
    for member, answer in zip(members, answers, strict=True):
        belows[member] = math.hypot(belows[member], answer.below)
        aboves[member] = math.hypot(aboves[member], answer.above)
    shared = []
    for member, answer in zip(members, answers, strict=True):
        below = answer.below**2 / (belows[member] or 1)
        # The drifts add in full, but no block needs more than it would alone.
        above = answer.above**2 / (aboves[member] or 1) + _drift(answer.below)
        shared.append(answer._replace(below=below, above=min(above, answer.above)))
    return shared
