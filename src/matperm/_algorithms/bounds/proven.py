"""The tightest of the known bounds for one block. Python runs this code, and so can a kernel."""

import functools
import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.answers import Answer
from matperm._algorithms.assignment.best import Scaling
from matperm._algorithms.bounds.lower import bethe_terms, lower_bound
from matperm._algorithms.bounds.upper import fractional_bound, lowered_soules_bound, soules_bound
from matperm._algorithms.scaling.beliefs import (
    BETHE,
    HALF_BETHE,
    SINKHORN,
    Beliefs,
    iterate_scaling,
    starting_beliefs,
    sweep_work,
)
from matperm._algorithms.scaling.padded import Padded, by_entry, size_of
from matperm._kernels.arrays import EPSILON, Floats
from matperm._kernels.compile import jitable
from matperm._runtime.parts import threads_for
from matperm._runtime.work import SERIAL, Runner

# A loose tolerance will do, since Sinkhorn's scaling is not the best for Soules' bound anyway.
_SINKHORN_TOLERANCE = 1e-4
# The lower bound errs by the square of the disagreement, and the upper ones by its first power.
_LOWER_TOLERANCE, _UPPER_TOLERANCE = 4e-7, 5e-8
_HALF_TOLERANCE = 2e-6
# Past this many columns, most sweeps would go to the gap's last fraction of a percent. So the
# tolerances are looser there, by up to this factor, or its root for Sinkhorn's.
_PRECISE_COLUMNS, _LOOSEST = 1000, 100.0
_FEW_SWEEPS = 16
# Lowering Soules' bound costs about this many sweeps, and narrows its gap by this factor at most.
_LOWERING_SWEEPS, _LOWERING_GAIN = 40, 1.1


class Ends(NamedTuple):
    """A lower and an upper bound on a block's log permanent."""

    lower: float
    upper: float

    def around(self, log_value: float, kind: int, sweeps: int = 0) -> Answer:
        """Make an answer with this interval, moving the value inside it if need be."""
        inside = min(max(self.lower, log_value), self.upper)
        return Answer(inside, kind, inside - self.lower, self.upper - inside, sweeps)


class _SoFar(NamedTuple):
    """What is known after the Bethe sweeps. The first two are objectives at their beliefs."""

    bethe: float
    half_bethe: float
    upper: float
    soules: float
    balanced: Scaling  # Sinkhorn's
    looser: float  # The factor on the tolerances
    work_left: int


def proven_bounds(
    padded: Padded, work: int, marginals: Floats | None = None, runner: Runner = SERIAL
) -> Ends:
    """Bound the permanent within about this much ``work``, in the units of ``sweep_work``.

    Another method's ``marginals``, by slot, keep the lower bound tight if the sweeps run out.
    """
    given = np.empty(0) if marginals is None else marginals
    return Ends(*bracket(padded, work, given, threads_for(padded, runner))[:2])


@jitable
def bracket(
    padded: Padded, work: int, marginals: Floats, threads: Runner | None
) -> tuple[float, float, int]:
    """Return the two bounds, and the work that their sweeps took. ``marginals`` may be empty."""
    beliefs, sweep = starting_beliefs(padded, threads), sweep_work(padded)
    looser = min(max(padded.n_cols / _PRECISE_COLUMNS, 1.0) ** 2, _LOOSEST)
    # On zeros and ones, this is Bregman's own bound, which scaling can make worse.
    soules = math.inf if size_of(padded.logs) else soules_bound(padded, beliefs.scaling, threads)
    left = work - iterate_scaling(
        padded, beliefs, SINKHORN, (math.sqrt(looser) * _SINKHORN_TOLERANCE, work // 3), threads
    )
    balanced = Scaling(beliefs.scaling.rows.copy(), beliefs.scaling.cols.copy())
    soules = min(soules, soules_bound(padded, balanced, threads))

    # Beliefs that have had only a few sweeps take many repairs, and lose to given marginals.
    lower, is_unconverged, is_swept = 0.0, True, not marginals.size or left > _FEW_SWEEPS * sweep
    if is_swept:
        spent = iterate_scaling(
            padded, beliefs, BETHE, (looser * _LOWER_TOLERANCE, left * 2 // 3), threads
        )
        left, is_unconverged = left - spent, spent > left / 2
    if marginals.size and is_unconverged:
        lower = lower_bound(padded, by_entry(padded, marginals), threads)

    # Repairs change the objective little, so it tells beforehand which upper bounds can help.
    mean_field, complements = bethe_terms(padded, beliefs.of_rows, threads)
    likely = max(lower, mean_field + complements if is_swept else 0.0)
    upper, slack = soules, padded.n_rows * math.log(2) / 2
    if likely + slack < upper:
        left -= iterate_scaling(padded, beliefs, BETHE, (_UPPER_TOLERANCE, left // 2), threads)
        upper = min(upper, fractional_bound(padded, beliefs, 1.0, threads) + slack)
    so_far = _SoFar(likely, likely - complements / 2, upper, soules, balanced, looser, left)
    if not is_swept:
        (upper, left), repaired = _lowered(padded, beliefs, so_far, threads), 0.0
    elif threads is None:
        upper, left = _lowered(padded, beliefs, so_far, threads)
        repaired = lower_bound(padded, beliefs.of_rows, threads)
    else:
        # Repairs keep to one thread, so they run beside the upper bound's passes.
        (upper, left), repaired = threads.both(
            functools.partial(_lowered, padded, beliefs, so_far, threads),
            functools.partial(lower_bound, padded, beliefs.of_rows, threads),
        )
    lower = max(lower, repaired)
    rounding = padded.rounding + 64 * EPSILON * (upper + padded.n_cols)
    log_scale = padded.log_scale
    return log_scale + (lower - rounding), log_scale + (upper + rounding), work - left


@jitable
def _lowered(
    padded: Padded, beliefs: Beliefs, so_far: _SoFar, threads: Runner | None
) -> tuple[float, int]:
    """Return the least upper bound, and the work left. The rows' beliefs are not touched."""
    bethe, half_bethe, upper, soules, balanced, looser, left = so_far
    # The half-Bethe optimum is at least its objective at any beliefs, which often rules it out.
    if half_bethe < upper:
        own = Beliefs(np.empty(padded.logs.size), beliefs.offers, beliefs.scaling)
        left -= iterate_scaling(padded, own, HALF_BETHE, (looser * _HALF_TOLERANCE, left), threads)
        upper = min(upper, fractional_bound(padded, own, 0.5, threads))
    has_time = left > _LOWERING_SWEEPS * sweep_work(padded)
    if has_time and soules - bethe < _LOWERING_GAIN * (upper - bethe):
        upper = min(upper, lowered_soules_bound(padded, balanced, threads))
    return upper, left
