"""The tightest of the known bounds for one block. Python runs this code, and so can a kernel."""

import math

import numpy as np

from matperm._methods.bounds.beliefs import (
    BETHE,
    HALF_BETHE,
    SINKHORN,
    Pause,
    settle,
    starting_beliefs,
    sweep_seconds,
)
from matperm._methods.bounds.lower import complement_terms, lower_bound
from matperm._methods.bounds.padded import EPSILON, Padded, by_entry, size_of
from matperm._methods.bounds.upper import fractional_bound, soules_bound
from matperm._runtime.arrays import Floats
from matperm._runtime.compile import jitable
from matperm._runtime.work import stop_if_abandoned

# Soules' bound is not least at Sinkhorn's scaling in any case.
_SINKHORN_TOLERANCE = 1e-4
_TOLERANCE = 5e-8
# Each costs a sort, and gains about 1% of the gap.
_DESCENTS = 4
_HURRIED_SECONDS = 0.01
_FEW_SWEEPS = 12
_MOST_ENTRIES_TO_DESCEND = 50_000


def proven_bounds(
    padded: Padded, seconds: float, marginals: Floats | None = None
) -> tuple[float, float]:
    """Logs below and above the block's permanent, after at most about ``seconds`` of sweeps.

    Another method's ``marginals``, by slot, keep the lower bound tight if the sweeps run out.
    """
    given = np.empty(0) if marginals is None else marginals
    return bracket(padded, seconds, given, stop_if_abandoned)[:2]


@jitable
def bracket(
    padded: Padded, seconds: float, marginals: Floats, pause: Pause
) -> tuple[float, float, float]:
    """The two bounds, and the seconds that their sweeps took. ``marginals`` may be empty."""
    is_hurried = seconds <= _HURRIED_SECONDS
    descents = 0 if is_hurried or padded.logs.size >= _MOST_ENTRIES_TO_DESCEND else _DESCENTS
    beliefs = starting_beliefs(padded)
    # On zeros and ones, this is Bregman's own bound, which scaling can make worse.
    upper = math.inf if size_of(padded.logs) else soules_bound(padded, beliefs, 0)
    left = seconds - settle(padded, beliefs, SINKHORN, _SINKHORN_TOLERANCE, seconds / 3, pause)
    upper = min(upper, soules_bound(padded, beliefs, descents))
    spent = settle(padded, beliefs, BETHE, _TOLERANCE, left * 2 / 3, pause)
    lower, is_unsettled = 0.0, marginals.size > 0 and spent > left / 2
    if is_unsettled:
        lower = lower_bound(padded, by_entry(padded, marginals), pause)
    # Beliefs that have had only a few sweeps take many repairs, and seldom win.
    if not is_unsettled or spent > _FEW_SWEEPS * sweep_seconds(padded):
        lower = max(lower, lower_bound(padded, beliefs.of_rows, pause))
    left -= spent
    upper = min(upper, fractional_bound(padded, beliefs, 1.0) + padded.n_rows * math.log(2) / 2)
    # The half-Bethe optimum is at least its objective at these beliefs, which often rules it out.
    if lower - complement_terms(padded, beliefs.of_rows) / 2 < upper:
        left -= settle(padded, beliefs, HALF_BETHE, _TOLERANCE, left, pause)
        upper = min(upper, fractional_bound(padded, beliefs, 0.5))
    rounding = padded.rounding + 64 * EPSILON * (upper + padded.n_cols)
    log_scale = padded.log_scale
    return log_scale + (lower - rounding), log_scale + (upper + rounding), seconds - left
