"""Fitted rules for how far the Bethe marginals err, with the loop correction and without it."""

import math

import numpy as np

from matperm._algorithms.answers import Answer
from matperm._kernels.arrays import Floats
from matperm._problem.blocks import Block

# With these, the rules for errors hold about 95% of the entries on the benchmark families.
_ERROR_FACTOR, _LEAST_SPREAD = 2.0, 1e-3
_PER_MOVE, _PER_GAIN, _PER_SHORT_LOOP, _MOST_FACTOR = 1.3, 60.0, 26.0, 2.9
_MOVE_POWER, _PAIRED_POWER = 0.14, 1.65
# Two runs of belief propagation can differ by this much.
_LEAST_MOVE = 1e-8
_TINY = 1e-100


def _concentrations(block: Block, marginals: Floats) -> Floats:
    """By slot, the larger sum of squares of its row and its column. Flat lines have little."""
    squares, degrees = np.square(marginals[: block.logs.size]), np.diff(block.row_start)
    by_row, by_col = (
        np.add.reduceat(squares, block.row_start[:-1]),
        np.bincount(block.cols, squares),
    )
    of_entries = np.maximum(np.repeat(by_row, degrees), by_col[block.cols])
    return np.concatenate((of_entries, by_row, by_col))


def usual_error(block: Block, marginals: Floats) -> Floats:
    """Half-widths for a Bethe method's marginals, which err by loops of likely entries.

    A line's errors add up in its unmatched weight. And the mode that scales all rows leaves up to a
    quarter too many of them unassigned, however flat the block is.
    """
    variances, cut = (marginals * (1 - marginals)).clip(0), block.logs.size
    concentrations = _concentrations(block, marginals)
    error = concentrations**2 * np.sqrt(variances + _LEAST_SPREAD)
    np.maximum(error[cut:], concentrations[cut:] * variances[cut:] / 2, out=error[cut:])
    if all(part.any() for part in np.split(variances[cut:], [block.row_unmatched.size])):
        paired = marginals[:cut].sum() / min(block.row_unmatched.size, block.col_unmatched.size)
        for slots in slice(cut), slice(cut, None):
            error[slots] += paired**2 * variances[slots] / (2 * variances[slots].sum() + 1)
    return np.asarray(_ERROR_FACTOR * error)


def corrected_error(block: Block, modified: Answer, corrected: Answer) -> Floats:
    """Half-widths for loop-corrected marginals.

    The correction moves none where it has no gradient, and misses the loops that thinning cuts.
    """
    assert modified.marginals is not None
    assert corrected.marginals is not None
    marginals, moves = corrected.marginals, corrected.marginals - modified.marginals
    error = _error_left(block, marginals, moves, corrected.log_value - modified.log_value)
    missed = corrected.dropped if abs(moves).max() > _LEAST_MOVE else 1.0
    if missed:
        np.maximum(error, missed * usual_error(block, marginals), out=error)
    return error


def _error_left(block: Block, marginals: Floats, moves: Floats, log_gain: float) -> Floats:
    """For marginals that the loop correction has moved, as it raised the log value.

    What is left is in proportion to what was moved. Its share is small where the correction is, or
    where unassigned lines cut loops short. It is large on a small block, and where short loops of
    likely entries add more to the value than long ones could, as on a lattice.
    """
    spread, squares, cut = (marginals * (1 - marginals)).clip(0), np.square(moves), block.logs.size
    n_free, pairs = max(float(spread.sum()), _TINY), marginals[:cut]
    # An unmatched weight's move is the sum of its line's, and would overstate theirs.
    overall, n_paired = squares[:cut].sum() / (spread[:cut].sum() + _TINY), pairs.sum() + _TINY
    paired = n_paired / min(block.row_unmatched.size, block.col_unmatched.size)
    concentration = min(np.square(pairs).sum() / n_paired, 1.0)
    of_long_loops = _PER_MOVE * overall**_MOVE_POWER * math.sqrt(1 - concentration)
    of_long_loops += _PER_GAIN * abs(log_gain) / n_free**3
    # On a flat block, Stirling's formula gives the whole gain.
    excess = max(log_gain - math.log1p(2 * math.pi * n_free / math.e) / 2, 0.0)
    of_short_loops = excess * concentration**2 / math.sqrt(n_free)
    factor = of_long_loops * paired**_PAIRED_POWER + _PER_SHORT_LOOP * of_short_loops
    return np.asarray(min(factor, _MOST_FACTOR) * np.sqrt((squares + overall * spread) / 2))
