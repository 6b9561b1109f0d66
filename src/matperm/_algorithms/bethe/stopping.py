"""The rules for when a run has converged, and when it is crawling.

A small step does not prove convergence, so the rules estimate the distance that is left.

A sweep's *gap* is its largest disagreement, made negative while some belief is still growing.
"""

import math
from typing import NamedTuple

from matperm._algorithms.bethe.messages import LEAK
from matperm._kernels.compile import jitable

# A disagreement below this is rounding.
_ROUNDING = 8 * LEAK
# Beliefs that move by less than this share of the tolerance in a sweep are taken to be drifting
# between tied fixed points.
_SLOWEST_RATE = 1e-4
# A change can hide between two visits for one sweep, so a fall steeper than this needs confirming.
_STEEPEST_FALL = 0.01
# The gap falls by about e^20 in a whole run, so after s sweeps its time constant is at least s/20.
_FALL_IN_ALL = 20
# A fixed point is rejected if its value is more than this many nats below the best assignment.
_SHORTFALL = 0.01
# Plain sweeps go on while they promise to finish within this many more.
PATIENCE = 100
# The rate of convergence is measured over this many sweeps.
_WINDOW = 6
_SWEEPS_PER_NEWTON_STEP = 4
# Sweeps that shrink the gap this fast are cheaper than another Newton step.
_QUICK_RATE = 0.3


class Trend(NamedTuple):
    """The course of a run of plain sweeps."""

    sweeps: int
    gap: float
    envelope: float  # The gap, smoothed over the dips of a slow oscillation
    remaining: float  # An estimate of how far the beliefs have still to go
    window_gap: float  # The size of the gap at the end of the last window
    rate: float  # The factor by which each sweep of that window multiplied the gap


@jitable
def follow(trend: Trend, gap: float) -> Trend:
    sweeps, size, last = trend.sweeps + 1, abs(gap), abs(trend.gap)
    envelope = max(size, trend.envelope * math.exp(-2 * _FALL_IN_ALL / sweeps))
    sweeps_left = max(size / (last - size), sweeps / _FALL_IN_ALL) if last > size else math.inf
    level = max(envelope, _STEEPEST_FALL * last)
    remaining = level * min(max(sweeps_left, 1), 1 / _SLOWEST_RATE)
    if sweeps % _WINDOW:
        return Trend(sweeps, gap, envelope, remaining, trend.window_gap, trend.rate)
    rate = (size / trend.window_gap) ** (1 / _WINDOW) if size < trend.window_gap else 1.0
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
    """Whether to sweep once more before the next Newton step."""
    return since_step < _SWEEPS_PER_NEWTON_STEP or abs(gap) < _QUICK_RATE * abs(last_gap)


@jitable
def has_converged(gap: float, remaining: float, tol: float) -> bool:
    return math.copysign(1, gap) > 0 and max(gap, remaining) <= max(tol, _ROUNDING)


@jitable
def is_plausible(scaled_log_value: float) -> bool:
    """No optimum is worse than the best assignment alone, whose scaled log is 0."""
    return scaled_log_value > -_SHORTFALL


@jitable
def could_be_last(gap: float, tol: float) -> bool:
    """A step that closes a gap moves some belief about as far."""
    return abs(gap) < 10 * max(tol, _ROUNDING)


@jitable
def has_converged_after_step(gap: float, last_gap: float, moved: float, tol: float) -> bool:
    """Judge a multigrid or Newton step that ``moved`` the beliefs this far, and the next sweeps."""
    level = max(abs(gap), abs(last_gap))
    is_tied = level <= max(_ROUNDING, _SLOWEST_RATE * tol)
    return has_converged(gap, level if is_tied else max(level, moved), tol)
