"""Exact draws row by row, each row's column from the minors of what is left."""

import functools
import math

import numpy as np

from matperm._algorithms.exact.balance import balance_closely, balanced
from matperm._algorithms.exact.dense import Shape, by_row, new_dense, padded, rows_of, shape_of
from matperm._algorithms.exact.glynn import signs, square
from matperm._algorithms.exact.glynn.sums import SquareSum, add_up
from matperm._kernels.arrays import Floats, Indices
from matperm._problem.blocks import Block
from matperm._runtime.work import SERIAL, Runner

_PYTHON_SECONDS_PER_MINOR = 1e-4


def seconds(n: int, size: int) -> float:
    """Draws that have used the same columns share their minors."""
    return sum(
        min(size, math.comb(n, left))
        * (square.seconds(max(left, signs.SMALLEST), True) + _PYTHON_SECONDS_PER_MINOR)
        for left in range(1, n + 1)
    )


def _next_row_chances(weights: Floats, runner: Runner, used: int) -> Floats | None:
    """Each column's chance for the first row that is left, once these columns are used."""
    free = [col for col in range(len(weights)) if not used >> col & 1]
    n = max(len(free), signs.SMALLEST)
    shape, dense = Shape(n, n, padded(n)), new_dense(n, padded(n))
    dense.entries[:], matrix = 0.0, rows_of(shape, dense)
    matrix[:n], matrix[: len(free), : len(free)] = np.eye(n), weights[-len(free) :, free]
    if not balance_closely(shape, dense):
        return None
    whole = SquareSum(np.empty(n * shape.stride), n, True)
    square.snap(shape, dense.entries, whole.snapped)
    sums = add_up(whole, runner)
    if signs.error_bound(shape, sums[0], sums[1]) == math.inf:
        return None
    square.weigh_minors(shape, dense, sums)
    chances = np.zeros(len(weights))
    chances[free] = matrix[0, : len(free)]
    return chances


def through_minors(
    block: Block, size: int, seed: np.random.SeedSequence, runner: Runner
) -> Indices | None:
    """None if some minor resists scaling, or cancels."""
    shape = shape_of(block, True)
    if (dense := balanced(block, shape)) is None:
        return None
    n, rng = shape.n_rows, np.random.default_rng(seed)
    weights = rows_of(shape, dense)[:n]
    chosen, used = np.empty((size, n), np.int32), np.zeros(size, np.uint64)
    for row in range(n):
        sets, which = np.unique(used, return_inverse=True)
        is_long = square.seconds(max(n - row, signs.SMALLEST), True) > 2e-3
        task = functools.partial(_next_row_chances, weights, runner if is_long else SERIAL)
        chances = list(SERIAL.map(task, sets.tolist(), "minors"))
        if any(row_chances is None for row_chances in chances):
            return None
        thresholds = np.array(chances).cumsum(axis=1)[which]
        chosen[:, row] = (thresholds <= rng.random((size, 1)) * thresholds[:, -1:]).sum(axis=1)
        used |= np.uint64(1) << chosen[:, row].astype(np.uint64)
    chosen[chosen >= min(block.row_unmatched.size, block.col_unmatched.size)] = -1
    return by_row(block, chosen)
