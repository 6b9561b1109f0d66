"""The tightest of the known bounds for one block."""

import math

from matperm._methods.bounds.beliefs import BETHE, HALF_BETHE, SINKHORN, settle, starting_beliefs
from matperm._methods.bounds.lower import lower_bound, x_log_x
from matperm._methods.bounds.padded import EPSILON, Padded
from matperm._methods.bounds.upper import fractional_bound, soules_bound
from matperm._runtime.arrays import Floats

# Soules' bound is not least at Sinkhorn's scaling in any case.
_SINKHORN_TOLERANCE = 1e-4
_TOLERANCE = 5e-8
# Each costs a sort, and gains about 1% of the gap.
_DESCENTS = 4
_HURRIED_SECONDS = 0.01
_MOST_ENTRIES_TO_DESCEND = 50_000


def proven_bounds(
    padded: Padded, seconds: float, marginals: Floats | None = None
) -> tuple[float, float]:
    """Logs below and above the block's permanent, after at most about ``seconds`` of sweeps.

    Another method's ``marginals``, by slot, keep the lower bound tight if the sweeps run out.
    """
    is_cheap = seconds > _HURRIED_SECONDS and padded.logs.size < _MOST_ENTRIES_TO_DESCEND
    beliefs, descents = starting_beliefs(padded), _DESCENTS if is_cheap else 0
    # On zeros and ones, this is Bregman's own bound, which scaling can make worse.
    upper = math.inf if padded.logs.any() else soules_bound(padded, beliefs)
    seconds -= settle(padded, beliefs, SINKHORN, _SINKHORN_TOLERANCE, seconds / 3)
    upper = min(upper, soules_bound(padded, beliefs, descents))
    spent = settle(padded, beliefs, BETHE, _TOLERANCE, seconds * 2 / 3)
    lower = lower_bound(padded, beliefs.of_rows)
    if marginals is not None and spent > seconds / 2:
        lower = max(lower, lower_bound(padded, padded.by_entry(marginals)))
    upper = min(upper, fractional_bound(padded, beliefs, 1.0) + padded.n_rows * math.log(2) / 2)
    # The half-Bethe optimum is at least its objective at these beliefs, which often rules it out.
    if lower - x_log_x(1 - beliefs.of_rows[: padded.pool_start]).sum() / 2 < upper:
        settle(padded, beliefs, HALF_BETHE, _TOLERANCE, seconds - spent)
        upper = min(upper, fractional_bound(padded, beliefs, 0.5))
    rounding = padded.rounding + 64 * EPSILON * (upper + padded.n_cols)
    return padded.log_scale + (lower - rounding), padded.log_scale + (upper + rounding)
