"""Other approximations, and each proven bound, also where ``bounds`` would be exact."""

import math
import numbers
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from matperm._algorithms.bounds.lower import lower_bound
from matperm._algorithms.bounds.upper import fractional_bound, lowered_soules_bound, soules_bound
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.scaling.beliefs import BETHE, HALF_BETHE, SINKHORN, starting_beliefs
from matperm._algorithms.scaling.padded import taken_out
from matperm._algorithms.split import split
from matperm._api.permanent import permanent
from matperm._errors import ConvergenceError, WeightsError
from matperm._kernels.arrays import EPSILON
from matperm._problem.blocks import is_partial
from matperm._problem.infeasible import check_feasible
from matperm._problem.problem import problem_of
from matperm._problem.weights import WeightsLike, as_weights

# Scalings run until a row and its columns disagree by this much, or for this much work.
_TOLERANCE, _WORK = 1e-9, 10**9
# Other powers take at most this many sweeps, to a disagreement of this much a row.
_MOST_SWEEPS, _SETTLED = 20_000, 1e-6


class NamedBounds(NamedTuple):
    """Bounds on the log permanent, by name.

    Attributes:
        lower: "best assignment", and "bethe" (Gurvits).
        upper: "sinkhorn"; "bethe", which adds ``n log(2) / 2`` (Anari and Rezaei); "half bethe";
            "bregman", in Soules' form under the best assignment's scaling, which on zeros and ones
            is Bregman's own; and "soules", the same under the best scaling that was found.
    """

    lower: dict[str, float]
    upper: dict[str, float]


def _blocks_of(weights: WeightsLike) -> tuple[float, list[OpenBlock]]:
    """The log weight of what every assignment shares, and the blocks."""
    weights = as_weights(weights)
    if len(weights.shape) != 2:
        raise WeightsError(f"this needs one matrix, not a stack of shape {weights.shape}")
    blocks = split(problem_of(weights))
    check_feasible(weights, blocks)
    member = blocks.members[0]
    forced = blocks.logs[member["forced_start"] : member["forced_stop"]].sum() + member["offset"]
    return float(forced), [OpenBlock(blocks, index) for index in range(blocks.spans.size)]


def named_bounds(weights: WeightsLike) -> NamedBounds:
    """Each of the bounds that ``matperm.bounds`` takes the best of, summed over the blocks.

    Raises:
        InfeasibleError: The permanent is 0.
    """
    forced, blocks = _blocks_of(weights)
    lower = dict.fromkeys(("best assignment", "bethe"), forced)
    upper = dict.fromkeys(("sinkhorn", "bethe", "half bethe", "bregman", "soules"), forced)
    for opened in blocks:
        padded = opened.padded
        bregman = soules_bound(padded, starting_beliefs(padded).scaling)
        beliefs, _ = opened.scale(SINKHORN, _TOLERANCE, _WORK)
        above = {"sinkhorn": fractional_bound(padded, beliefs, 0.0), "bregman": bregman}
        balanced = soules_bound(padded, beliefs.scaling)
        moved = beliefs.scaling._replace(cols=beliefs.scaling.cols.copy())
        above["soules"] = min(bregman, balanced, lowered_soules_bound(padded, moved))
        opened.scale(HALF_BETHE, _TOLERANCE, _WORK)
        above["half bethe"] = fractional_bound(padded, beliefs, 0.5)
        opened.scale(BETHE, _TOLERANCE, _WORK)
        above["bethe"] = fractional_bound(padded, beliefs, 1.0) + padded.n_rows * math.log(2) / 2
        below = {"best assignment": 0.0, "bethe": lower_bound(padded, beliefs.of_rows)}
        for totals, found, sign in ((lower, below, -1), (upper, above, 1)):
            for name, bound in found.items():
                totals[name] += float(padded.log_scale + bound + sign * padded.rounding)
    return NamedBounds(lower, upper)


def log_sinkhorn(weights: WeightsLike) -> float:
    """The log Sinkhorn permanent of a square matrix: the most of ``Σ b log(θ / b)``.

    Here b is doubly stochastic. It lies above the log permanent, by at most n. Subtract n for the
    scaled Sinkhorn permanent.
    """
    return log_fractional_bethe(weights, 0.0)


def log_fractional_bethe(weights: WeightsLike, power: float) -> float:
    """The most of ``Σ b log(θ / b) + power (1 - b) log(1 - b)`` over doubly stochastic b.

    It falls as ``power`` goes from 0, the Sinkhorn permanent, to 1, the Bethe permanent, and it
    meets the log permanent between 1/2 and 1.

    Raises:
        InfeasibleError: The permanent is 0.
        ConvergenceError: The beliefs did not settle, as on a large matrix with weak links.
    """
    if not (isinstance(power, numbers.Real) and 0 <= power <= 1):
        raise ValueError(f"power must lie between 0 and 1, not {power!r}")
    forced, blocks = _blocks_of(weights)
    if any(is_partial(opened.block) for opened in blocks):
        raise WeightsError("this needs a square matrix with no unmatched weights")
    if power == 1:  # Only here can the optimum lie on the boundary, which needs Newton steps.
        return float(permanent(weights, "bethe").log_value)
    return forced + math.fsum(_fractional(opened, float(power)) for opened in blocks)


def _fractional(opened: OpenBlock, power: float) -> float:
    """The library's scaling has the powers 0 and 1/2. Any other goes on from the nearer one."""
    padded = opened.padded
    beliefs, _ = opened.scale(HALF_BETHE if power > 0.25 else SINKHORN, _TOLERANCE, _WORK)
    if power in (0, 0.5):
        return float(padded.log_scale + fractional_bound(padded, beliefs, power))
    shares, scaling = beliefs.of_rows, beliefs.scaling
    scaled = np.exp(padded.logs - scaling.rows[padded.rows] - scaling.cols[padded.cols])
    log_scale = padded.log_scale + taken_out(padded, scaling)
    for _ in range(_MOST_SWEEPS):
        before = shares
        for lines in (padded.cols, padded.rows):
            shares = scaled / np.maximum(1 - shares, EPSILON) ** power
            sums = np.bincount(lines, shares)
            scaled, shares = scaled / sums[lines], shares / sums[lines]
            log_scale += np.log(sums).sum()
        lack = abs(np.bincount(padded.cols, shares) - 1).sum() + abs(shares - before).sum()
        if lack < _SETTLED * padded.n_rows:
            # With the scales as multipliers, this errs by the square of what the sums lack.
            rest = np.maximum(1 - shares, 0)
            terms = xlogy(shares, scaled) - xlogy(shares, shares) + power * xlogy(rest, rest)
            return float(log_scale + terms.sum())
    raise ConvergenceError(f"the fractional beliefs had not settled after {_MOST_SWEEPS} sweeps")
