"""The value and marginals from a sparse LU of Kasteleyn's matrix K, with the digits that it lost.

The marginals are ``K * inv(K).T``. If the factors are those of K + E, the marginals that they give
row i fall short of 1 by ``(E @ inv(K + E))[i, i]``. The sum of these is the error of the log
determinant, to first order, so they measure it.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from matperm._algorithms.assignment.best import Scaling
from matperm._algorithms.exact.planar.signs import kasteleyn_signs
from matperm._algorithms.interface import Allowance, AllowanceSpent, OpenBlock
from matperm._algorithms.scaling.beliefs import NEAR_BETHE, sweep_work
from matperm._algorithms.scaling.padded import scaled_logs
from matperm._algorithms.selected_inversion import selected_inverse
from matperm._kernels.arrays import EPSILON, Floats, Indices
from matperm._problem.blocks import FEWEST_SLOTS_FOR_LONG_STEPS
from matperm._runtime.detached import detached

if TYPE_CHECKING:
    from scipy.sparse.linalg import SuperLU

Outcome = TypeVar("Outcome")

_SCALING_TOLERANCE = 1e-4
# Scaling needs about as many sweeps as the graph's diameter, which is usually near √n.
# Each attempt adds this many times √n.
_SWEEPS_PER_ROOT = 1, 4, 16
# Minimum degree takes quadratic time on a line that is much longer than this.
_LONGEST_FOR_MINIMUM_DEGREE = 100
# A result is dropped if its lines' sums are off by more than the first in all, and by more than
# the second on average. Rounding alone leaves a few times 1e-16 in each.
_MOST_IN_ALL, _MOST_PER_LINE = 1e-10, 5e-15
# The sums are rounded too, so they may understate the loss.
_MARGIN = 4


class Triplets(NamedTuple):
    """A square sparse matrix, in the order of its rows."""

    size: int
    rows: Indices
    cols: Indices
    terms: Floats


class Solution(NamedTuple):
    terms: Floats  # Signed and scaled; like the marginals, by entry of the block's ``padded``
    log_determinant: float  # Of those terms
    marginals: Floats
    log_value: float  # Of the block
    error: float


def with_factors(
    matrix: Triplets, use: "Callable[[SuperLU[np.float64]], Outcome]"
) -> Outcome | None:
    """Use its LU, with partial pivoting. None if rounding has made it singular."""
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import splu

    size, rows, cols, terms = matrix
    has_hub = np.bincount(rows).max() > _LONGEST_FOR_MINIMUM_DEGREE

    # SciPy frees the factors' memory only on the thread that made them.
    def task() -> Outcome | None:
        stored = csc_array((terms, (rows, cols)), (size, size))
        try:
            factors = splu(stored, "COLAMD" if has_hub else "MMD_ATA")
        except RuntimeError:
            return None
        return use(factors)

    return detached(task) if terms.size >= FEWEST_SLOTS_FOR_LONG_STEPS else task()


def solve(opened: OpenBlock, allowance: Allowance) -> Solution | None:
    """None if too many digits are lost.

    Any scaling has the same marginals, but under most the inverse grows exponentially with the
    distance between its lines. Near the Bethe optimum it seldom does.
    """
    padded, left = opened.padded, allowance("scaling update")
    signs = kasteleyn_signs(opened.block, opened.assignment.col_of_row)[padded.slots]
    for attempt, sweeps in enumerate(_SWEEPS_PER_ROOT):
        work = int(sweeps * math.sqrt(padded.n_rows)) * sweep_work(padded)
        if attempt and work > left:
            raise AllowanceSpent
        beliefs, done = opened.scale(NEAR_BETHE, _SCALING_TOLERANCE / sweeps, work)
        if solution := _solve_scaled(opened, signs, beliefs.scaling):
            return solution
        left -= done
    return None


def _solve_scaled(opened: OpenBlock, signs: Floats, scaling: Scaling) -> Solution | None:
    padded = opened.padded
    n, rows, cols = padded.n_rows, padded.rows, padded.cols
    matrix = Triplets(n, rows, cols, signs * np.exp(scaled_logs(padded, scaling)))
    found = with_factors(matrix, lambda lu: (selected_inverse(lu, rows, cols), lu.U.diagonal()))
    if found is None:
        return None
    with np.errstate(all="ignore"):
        marginals, pivots = matrix.terms * found[0], np.log(np.abs(found[1]))
        lost = sum(np.abs(np.bincount(lines, marginals) - 1).sum() for lines in (rows, cols))
        lost -= marginals.sum(where=marginals < 0)
    if not lost <= max(_MOST_IN_ALL, _MOST_PER_LINE * 2 * n):
        return None
    marginals, scales = marginals.clip(0, 1), np.append(scaling.rows[:n], scaling.cols)
    log_determinant = math.fsum(pivots)
    log_value = math.fsum([padded.log_scale, math.fsum(scales), log_determinant])
    # Each log may be an ulp off, and an entry's counts in proportion to its marginal.
    entry_sizes = np.abs(opened.block.logs[padded.slots]) + 2 * np.abs(padded.logs) + 4
    sizes = marginals @ entry_sizes + 3 * np.abs(scales).sum() + 2 * np.abs(pivots).sum()
    error = _MARGIN * lost + padded.rounding + EPSILON * (sizes + abs(log_value))
    return Solution(matrix.terms, log_determinant, marginals, log_value, float(error))
