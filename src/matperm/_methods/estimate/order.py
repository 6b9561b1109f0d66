"""The order of the rows: greedily, whichever leaves the least doubt about which columns are used.

A column that is used with probability c adds c (1 - c) to the doubt. Taking a row next adds
``sum(belief * (1 - 2 c - belief))`` over its columns. Where no order leaves much less
doubt than another, the choosiest rows go first, while their columns are still sure to be free.
"""

import numpy as np

from matperm._methods.bounds.padded import Padded
from matperm._problem.heap import new_heap, pop, push
from matperm._runtime.arrays import Floats, Indices, Integers
from matperm._runtime.compile import kernel

Lines = tuple[Integers, Indices, Floats]  # Compressed: starts, partners, beliefs

# Smaller beliefs hardly move the doubt.
_LEAST_BELIEF = 1e-3
# Each pair of entries in a column costs one update. Past this many for each entry of the block,
# an even sample of the columns stands for them all.
_UPDATES_PER_ENTRY = 16
_UPDATES_ALWAYS_ALLOWED = 100_000
# The choosiest go first if rows' squared beliefs sum to little, and the doubt hardly grows.
_FLAT = 0.15
_TOLERATED_DOUBT = 1.15


def row_order(padded: Padded, beliefs: Floats) -> Indices:
    greedy = _greedy_order(padded, beliefs)
    choosiness = np.add.reduceat(beliefs[: padded.pool_start] ** 2, padded.row_start[:-2])
    if choosiness.mean() > _FLAT:
        return greedy
    choosiest = np.argsort(-choosiness, kind="stable").astype(np.int32)
    least, other = (
        _total_doubt(padded.row_start, padded.cols, beliefs, order, np.zeros(padded.n_cols))
        for order in (greedy, choosiest)
    )
    return choosiest if other <= _TOLERATED_DOUBT * least else greedy


@kernel
def _total_doubt(
    row_start: Indices, cols: Indices, beliefs: Floats, order: Indices, used: Floats
) -> float:
    doubt = total = 0.0
    for row in order:
        for entry in range(row_start[row], row_start[row + 1]):
            doubt += beliefs[entry] * (1 - 2 * used[cols[entry]] - beliefs[entry])
            used[cols[entry]] += beliefs[entry]
        total += doubt
    return total


def _greedy_order(padded: Padded, beliefs: Floats) -> Indices:
    entries = np.flatnonzero(beliefs[: padded.pool_start] > _LEAST_BELIEF)
    degrees = np.bincount(padded.cols[entries], minlength=padded.n_cols)
    allowed = _UPDATES_ALWAYS_ALLOWED + _UPDATES_PER_ENTRY * beliefs.size
    stride = 1 + int(degrees @ degrees) // allowed
    if stride > 1:
        entries = entries[padded.cols[entries] % stride == 0]
    row_start = np.searchsorted(padded.rows[entries], np.arange(padded.n_rows + 1))
    by_row = row_start, padded.cols[entries], beliefs[entries]
    order = np.empty(padded.n_rows, np.int32)
    _order_greedily(by_row, by_column(padded, entries, beliefs), order)
    return order


def by_column(padded: Padded, entries: Integers, beliefs: Floats) -> Lines:
    entries = entries[np.argsort(padded.cols[entries], kind="stable")]
    col_start = np.searchsorted(padded.cols[entries], np.arange(padded.n_cols + 1))
    return col_start, padded.rows[entries], beliefs[entries]


@kernel
def _order_greedily(by_row: Lines, by_col: Lines, order: Indices) -> None:
    row_start, cols, row_beliefs = by_row
    col_start, rows, col_beliefs = by_col
    heap, n_waiting = new_heap(order.size), 0
    for row in range(order.size):
        added = 0.0
        for entry in range(row_start[row], row_start[row + 1]):
            added += row_beliefs[entry] * (1 - row_beliefs[entry])
        n_waiting = push(heap, n_waiting, row, added)
    for step in range(order.size):
        row = order[step] = pop(heap, order.size - step)
        heap.key[row] = -np.inf
        for entry in range(row_start[row], row_start[row + 1]):
            for rival in range(col_start[cols[entry]], col_start[cols[entry] + 1]):
                added = heap.key[rows[rival]] - 2 * row_beliefs[entry] * col_beliefs[rival]
                if added > -np.inf:
                    push(heap, n_waiting, rows[rival], added)
