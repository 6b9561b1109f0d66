"""The lower bound: the Bethe objective at any doubly stochastic matrix (Gurvits)."""

import math

import numpy as np

from matperm._algorithms.scaling.padded import Padded, exact_sum, size_of
from matperm._kernels.arrays import EPSILON, Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.containers import NO_PARENT, filled, group_by, root_of
from matperm._kernels.elementary import add_exactly, log
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import WIDTH, Lanes, broadcast, load, maximum, total
from matperm._runtime.parts import rows_of_part, sum_parts
from matperm._runtime.work import Runner

# A repair fails only where it would make a belief negative. The next one avoids that entry.
_MOST_REPAIRS = 24
_NEGLIGIBLE_PER_ROW = 1e-7
# A belief that a repair would take no further below 0 than this still joins the tree.
_ROUNDING = 64 * EPSILON
_SMALLEST = float(np.finfo(np.float64).tiny)
# Beliefs are ranked by their leading bits: four ranks to a halving, down from 1.
_BITS_OF_ONE, _RANK_SHIFT, _RANKS = 0x3FF0000000000000, 50, 256


@jitable
def lower_bound(padded: Padded, beliefs: Floats, threads: Runner | None = None) -> float:
    """Bound the scaled log permanent from any nonnegative beliefs, which are repaired in place.

    The result is at least 0.
    """
    lacking = np.empty(padded.n_rows + 1 + padded.n_cols, np.float64)
    violation = _violation(padded, beliefs, lacking)
    for _ in range(_MOST_REPAIRS):
        if violation < 8 * EPSILON * beliefs.size or (
            _allowance(padded, violation) < _NEGLIGIBLE_PER_ROW * padded.n_rows
        ):
            break
        stop_if_abandoned()
        _repair(padded, beliefs, lacking)
        violation = _violation(padded, beliefs, lacking)
    mean_field, complements = bethe_terms(padded, beliefs, threads)
    bound = mean_field + complements - _allowance(padded, violation + 4 * EPSILON * beliefs.size)
    return bound if bound > 0 else 0.0


@jitable
def bethe_terms(padded: Padded, beliefs: Floats, threads: Runner | None) -> tuple[float, float]:
    """The two sums that make up the Bethe objective."""
    mean_field = sum_parts(_mean_field, padded, beliefs, threads)
    return mean_field, sum_parts(_complements, padded, beliefs, threads)


@hot
def _x_log_x(values: Lanes) -> Lanes:
    return values * log(maximum(values, _SMALLEST))


@hot_kernel
def _mean_field(padded: Padded, beliefs: Floats, part: int) -> float:
    """Return ``Σ b log(w / b)``."""
    first, last = rows_of_part(padded, part)
    sums = lost = broadcast(0.0)
    stop = padded.row_start[last]
    for entry in range(padded.row_start[first], stop, WIDTH):
        shares, logs = load(beliefs, entry, stop), load(padded.logs, entry, stop)
        sums, lost = add_exactly(sums, lost, shares * logs - _x_log_x(shares))
    return float(total(sums + lost))


@hot_kernel
def _complements(padded: Padded, beliefs: Floats, part: int) -> float:
    """Return ``Σ (1 - b) log(1 - b)`` over the real rows."""
    first, last = rows_of_part(padded, part)
    sums = lost = broadcast(0.0)
    stop = min(padded.row_start[last], padded.pool_start)
    for entry in range(padded.row_start[first], stop, WIDTH):
        sums, lost = add_exactly(sums, lost, _x_log_x(1.0 - load(beliefs, entry, stop)))
    return float(total(sums + lost))


@hot_kernel
def _violation(padded: Padded, beliefs: Floats, lacking: Floats) -> float:
    """Cap the beliefs at 1, write what each line's sum lacks, and return the total violation."""
    pool = padded.n_rows
    of_cols = lacking[pool + 1 :]
    for col in range(padded.n_cols):
        of_cols[col] = 1.0
    for row in range(pool + 1):
        left = 1.0
        for entry in range(np.uint64(padded.row_start[row]), np.uint64(padded.row_start[row + 1])):
            beliefs[entry] = belief = min(beliefs[entry], 1.0)
            of_cols[np.uint32(padded.cols[entry])] -= belief
            left -= belief
        lacking[row] = left
    # The pool's long sum is inexact, but it lacks what the other lines leave over.
    lacking[pool] = exact_sum(of_cols) - exact_sum(lacking[:pool]) if padded.pool_size else 0.0
    return size_of(lacking)


@jitable
def _allowance(padded: Padded, violation: float) -> float:
    """Bound how much the objective could fall if the line sums were made exactly right."""
    moved = violation * (padded.n_rows + 1) + _SMALLEST
    return 2 * moved * (1 + math.log1p(padded.logs.size / moved)) if violation < 0.5 else math.inf


@jitable
def _roughly_heaviest_first(beliefs: Floats) -> Indices:
    bits, ranks = beliefs.view(np.int64), np.empty(beliefs.size, np.int32)
    for entry in range(bits.size):
        ranks[entry] = min(max((_BITS_OF_ONE - bits[entry]) >> _RANK_SHIFT, 0), _RANKS - 1)
    return group_by(ranks, _RANKS)[1]


@kernel
def _repair(padded: Padded, beliefs: Floats, lacking: Floats) -> None:
    """Make up what each line lacks along a spanning tree of the largest beliefs, leaves first.

    An entry that joins two trees will carry about what the smaller one lacks. One that this would
    make negative gives all that it has, and leaves the joining to another.
    """
    rows, cols, first_col = padded.rows, padded.cols, padded.n_rows + 1
    parent, degree = filled(lacking.size, NO_PARENT), filled(lacking.size, 0)
    # A line's tree entries are kept as their XOR, which is the entry itself once one is left.
    entries, size = filled(lacking.size, 0), filled(lacking.size, 1)
    net = lacking.copy()  # By root: what the tree's rows lack, less what its columns do
    for line in range(first_col, net.size):
        net[line] = -net[line]
    n_trees = lacking.size - (padded.pool_size == 0)
    for entry in _roughly_heaviest_first(beliefs):
        ends = np.int64(rows[entry]), first_col + cols[entry]
        first, second = root_of(parent, rows[entry]), root_of(parent, ends[1])
        if first == second:
            continue
        small, large = (first, second) if size[first] < size[second] else (second, first)
        belief, carried = beliefs[entry], net[first] if small == first else -net[second]
        if belief + carried < -_ROUNDING:
            beliefs[entry], net[first], net[second] = 0.0, net[first] + belief, net[second] - belief
            for end in ends:
                lacking[end] += belief
            continue
        parent[small], size[large] = large, size[large] + size[small]
        net[large] += net[small]
        for end in ends:
            degree[end] += 1
            entries[end] ^= entry
        n_trees -= 1
        if n_trees == 1:
            break
    for leaf in range(lacking.size):
        while degree[leaf] == 1:
            entry = entries[leaf]
            other = rows[entry] + first_col + cols[entry] - leaf
            repaired = min(max(beliefs[entry] + lacking[leaf], 0.0), 1.0)
            lacking[other] -= repaired - beliefs[entry]
            beliefs[entry], degree[leaf] = repaired, 0
            degree[other] -= 1
            entries[other] ^= entry
            leaf = other
