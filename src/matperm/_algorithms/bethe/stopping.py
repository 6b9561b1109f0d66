"""When a run has converged. A small step alone proves nothing.

A sweep's *gap* is its largest disagreement, made negative while some belief is still growing.
"""

import math
from typing import NamedTuple

from matperm._algorithms.bethe.messages import LEAK
from matperm._kernels.compile import jitable

# A disagreement below this is rounding.
_ROUNDING = 8 * LEAK
# Drift slower than this share of the tolerance each sweep is a tie between fixed points.
_SLOWEST_RATE = 1e-4
# A change can hide between two visits for one sweep, so a fall steeper than this needs confirming.
_STEEPEST_FALL = 0.01
# A run falls by about e^20 in all, so one of s sweeps has a time constant near s / 20.
_FALL_IN_ALL = 20
# Far more than any sound tolerance leaves, and far less than a false fixed point lacks.
_SHORTFALL = 0.01
# Plain sweeps go on while they promise to finish within this many more.
PATIENCE = 100
# Sweeps over which the rate of convergence is judged.
_WINDOW = 6
_SWEEPS_PER_NEWTON_STEP = 4
# Sweeps that shrink the gap this fast are cheaper than another Newton step.
_QUICK_RATE = 0.3


class Stopping(NamedTuple):
    tol: float
    max_sweeps: int


class Trend(NamedTuple):
    """The course of a run of plain sweeps."""

    sweeps: int = 0
    gap: float = 1.0
    envelope: float = 0.0  # The gap without its dips, which a slow oscillation has
    remaining: float = 1.0  # An estimate of how far the beliefs have still to go
    marked: float = 1.0  # The size of the gap at the end of the last window
    rate: float = 0.0  # The factor on the gap in each of its sweeps


@jitable
def follow(trend: Trend, gap: float) -> Trend:
    sweeps, size, last = trend.sweeps + 1, abs(gap), abs(trend.gap)
    envelope = max(size, trend.envelope * math.exp(-2 * _FALL_IN_ALL / sweeps))
    sweeps_left = max(size / (last - size), sweeps / _FALL_IN_ALL) if last > size else math.inf
    level = max(envelope, _STEEPEST_FALL * last)
    remaining = level * min(max(sweeps_left, 1), 1 / _SLOWEST_RATE)
    if sweeps % _WINDOW:
        return Trend(sweeps, gap, envelope, remaining, trend.marked, trend.rate)
    rate = (size / trend.marked) ** (1 / _WINDOW) if size < trend.marked else 1.0
    return Trend(sweeps, gap, envelope, remaining, size, rate)


@jitable
def is_crawling(trend: Trend, patience: int, tol: float) -> bool:
    """Whether plain sweeps do not promise to finish within ``patience`` more."""
    if trend.sweeps < 2 * _WINDOW or trend.sweeps % _WINDOW:
        return False
    remaining = abs(trend.gap) / max(1 - trend.rate, _SLOWEST_RATE)
    return trend.sweeps >= 3 * patience or not remaining * trend.rate**patience <= tol


@jitable
def needs_a_sweep(since_step: int, gap: float, last_gap: float) -> bool:
    """Between two Newton steps."""
    return since_step < _SWEEPS_PER_NEWTON_STEP or abs(gap) < _QUICK_RATE * abs(last_gap)


@jitable
def has_converged(gap: float, remaining: float, tol: float) -> bool:
    return math.copysign(1, gap) > 0 and max(gap, remaining) <= max(tol, _ROUNDING)


@jitable
def is_plausible(scaled_log_value: float) -> bool:
    """No optimum is worse than the best assignment alone, whose scaled log is 0."""
    return scaled_log_value > -_SHORTFALL


@jitable
def has_settled(gap: float, last_gap: float, moved: float, tol: float) -> bool:
    """After an accelerated step that ``moved`` the beliefs so far, and the sweeps that followed."""
    level = max(abs(gap), abs(last_gap))
    is_tied = level <= max(_ROUNDING, _SLOWEST_RATE * tol)
    return has_converged(gap, level if is_tied else max(level, moved), tol)
