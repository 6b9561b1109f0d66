"""The lower bound: the Bethe objective at any doubly stochastic matrix (Gurvits)."""

import math

import numpy as np

from matperm._methods.bounds.padded import EPSILON, Padded
from matperm._runtime.arrays import Floats, Indices, Integers
from matperm._runtime.compile import hot, kernel
from matperm._runtime.work import stop_if_abandoned

# A repair falls short only where it would make a belief negative, and the next goes round there.
_MOST_REPAIRS = 24
_NEGLIGIBLE_PER_ROW = 1e-7
_SMALLEST = float(np.finfo(np.float64).tiny)


def x_log_x(values: Floats) -> Floats:
    return values * np.log(np.maximum(values, _SMALLEST))


def lower_bound(padded: Padded, beliefs: Floats) -> float:
    """For the scaled weights, from any nonnegative beliefs. The best assignment alone gives 0."""
    beliefs, pool = np.minimum(beliefs, 1), padded.n_rows
    ends = padded.rows, padded.cols + np.int32(pool + 1)
    wanted = np.ones(pool + 1 + padded.n_cols)
    wanted[pool] = padded.pool_size
    for repairs in range(_MOST_REPAIRS + 1):
        stop_if_abandoned()
        lacking = wanted - sum(np.bincount(end, beliefs, wanted.size) for end in ends)
        # The pool's long sum is inexact, but it lacks what the other lines leave over.
        lacking[pool] = lacking[pool + 1 :].sum() - lacking[:pool].sum() if wanted[pool] else 0
        violation = float(np.abs(lacking).sum())
        is_settled = violation < 8 * EPSILON * beliefs.size or (
            _allowance(padded, violation) < _NEGLIGIBLE_PER_ROW * pool
        )
        if is_settled or repairs == _MOST_REPAIRS:
            break
        _repair(ends, np.argsort(-beliefs), beliefs, lacking)
    objective = (beliefs * padded.logs - x_log_x(beliefs)).sum()
    objective += x_log_x(1 - beliefs[: padded.pool_start]).sum()
    bound = float(objective) - _allowance(padded, violation + 4 * EPSILON * beliefs.size)
    return bound if bound > 0 else 0.0


def _allowance(padded: Padded, violation: float) -> float:
    """How much lower the objective can be at some matrix whose line sums are exactly right."""
    moved = violation * (padded.n_rows + 1) + _SMALLEST
    return 2 * moved * (1 + math.log1p(padded.logs.size / moved)) if violation < 0.5 else math.inf


@hot
def _root(parent: Integers, line: int) -> int:
    while parent[line] != line:
        parent[line] = parent[parent[line]]
        line = parent[line]
    return line


@kernel
def _repair(
    ends: tuple[Indices, Indices], heaviest_first: Integers, beliefs: Floats, lacking: Floats
) -> None:
    """Make up what each line lacks along a spanning tree of the largest beliefs, leaves first."""
    rows, cols = ends
    parent = np.empty(lacking.size, np.int64)
    # A line's tree entries are kept as their XOR, which is the entry itself once one is left.
    degree, entries = np.empty_like(parent), np.empty_like(parent)
    for line in range(lacking.size):
        parent[line], degree[line], entries[line] = line, 0, 0
    for entry in heaviest_first:
        first, second = _root(parent, rows[entry]), _root(parent, cols[entry])
        if first != second:
            parent[first] = second
            for end in (rows[entry], cols[entry]):
                degree[end] += 1
                entries[end] ^= entry
    for leaf in range(lacking.size):
        while degree[leaf] == 1:
            entry = entries[leaf]
            other = rows[entry] + cols[entry] - leaf
            repaired = min(max(beliefs[entry] + lacking[leaf], 0.0), 1.0)
            lacking[other] -= repaired - beliefs[entry]
            beliefs[entry], degree[leaf] = repaired, 0
            degree[other] -= 1
            entries[other] ^= entry
            leaf = other
