"""The order of the rows: greedily, whichever leaves it most certain which columns are used.

A column that is used with probability c has variance c (1 - c). Taking a row next adds
``sum(belief * (1 - 2 c - belief))`` over its columns to the total variance. Where no order gives a
much smaller total than another, the rows with the most concentrated beliefs go first, while their
columns are still sure to be free.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.scaling.padded import Padded
from matperm._kernels.arrays import Floats, Indices, Integers
from matperm._kernels.compile import hot_kernel, kernel
from matperm._kernels.containers import group_by, new_heap, pop, push

# Smaller beliefs hardly move the variance.
_LEAST_BELIEF = 1e-3
# Each pair of entries in a column costs one update. Past this many for each entry of the block,
# an even sample of the columns stands for them all.
_UPDATES_PER_ENTRY = 16
_UPDATES_ALWAYS_ALLOWED = 100_000
# Concentrated rows may go first at this share more variance, for each nat by which their
# concentration varies.
_TOLERATED_VARIANCE = 0.6


class Lines(NamedTuple):
    """Some of the entries, by row or by column."""

    start: Indices
    partners: Indices
    beliefs: Floats


def row_order(padded: Padded, beliefs: Floats) -> Indices:
    greedy = _greedy_order(padded, beliefs)
    concentration = np.add.reduceat(beliefs[: padded.pool_start] ** 2, padded.row_start[:-2])
    concentrated_first = np.argsort(-concentration, kind="stable").astype(np.int32)
    least, other = (
        _total_variance(padded, beliefs, order, np.zeros(padded.n_cols))
        for order in (greedy, concentrated_first)
    )
    tolerated = 1 + _TOLERATED_VARIANCE * np.log(concentration).std()
    return concentrated_first if other <= tolerated * least else greedy


@hot_kernel
def _total_variance(padded: Padded, beliefs: Floats, order: Indices, used: Floats) -> float:
    variance = total = 0.0
    for row in order:
        for entry in range(np.uint64(padded.row_start[row]), np.uint64(padded.row_start[row + 1])):
            col = np.uint32(padded.cols[entry])
            variance += beliefs[entry] * (1 - 2 * used[col] - beliefs[entry])
            used[col] += beliefs[entry]
        total += variance
    return total


def _greedy_order(padded: Padded, beliefs: Floats) -> Indices:
    entries = np.flatnonzero(beliefs[: padded.pool_start] > _LEAST_BELIEF)
    degrees = np.bincount(padded.cols[entries], minlength=padded.n_cols)
    allowed = _UPDATES_ALWAYS_ALLOWED + _UPDATES_PER_ENTRY * beliefs.size
    stride = 1 + int(degrees @ degrees) // allowed
    if stride > 1:
        entries = entries[padded.cols[entries] % stride == 0]
    order = np.empty(padded.n_rows, np.int32)
    by_row = _grouped(padded.rows, padded.cols, beliefs, entries, padded.n_rows)
    _order_greedily(by_row, by_column(padded, entries, beliefs), order)
    return order


def by_column(padded: Padded, entries: Integers, beliefs: Floats) -> Lines:
    return _grouped(padded.cols, padded.rows, beliefs, entries, padded.n_cols)


def _grouped(
    lines: Indices, partners: Indices, beliefs: Floats, entries: Integers, n_lines: int
) -> Lines:
    start, places = group_by(lines[entries], n_lines)
    return Lines(start, partners[entries[places]], beliefs[entries[places]])


@kernel
def _order_greedily(by_row: Lines, by_col: Lines, order: Indices) -> None:
    heap, n_rows = new_heap(order.size), order.size
    # A step's changes are gathered first, since one row can meet it in many columns.
    drops, rivals = np.empty(n_rows, np.float64), np.empty(n_rows + 1, np.int32)
    for row in range(n_rows):
        added = drops[row] = 0.0
        for belief in by_row.beliefs[by_row.start[row] : by_row.start[row + 1]]:
            added += belief * (1 - belief)
        push(heap, row, row, added)
    for step in range(n_rows):
        row = order[step] = pop(heap, n_rows - step)
        heap.key[row], n_rivals = -np.inf, 0
        for entry in range(by_row.start[row], by_row.start[row + 1]):
            col, belief = by_row.partners[entry], by_row.beliefs[entry]
            for other in range(np.uint64(by_col.start[col]), np.uint64(by_col.start[col + 1])):
                rival = rivals[np.uint64(n_rivals)] = np.uint32(by_col.partners[other])
                n_rivals += drops[rival] == 0
                drops[rival] += 2 * belief * by_col.beliefs[other]
        for rival in rivals[:n_rivals]:
            if heap.key[rival] > -np.inf:
                push(heap, n_rows, rival, heap.key[rival] - drops[rival])
            drops[rival] = 0.0
