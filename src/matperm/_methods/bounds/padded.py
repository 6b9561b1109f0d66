"""Any block as a square matrix whose assignments are the block's own.

The rows are the block's shorter side. A row that may stay unassigned gets a spare column, at its
unmatched weight. One more row, the *pool*, stands for as many identical rows as make the matrix
square: it takes unassigned columns at their unmatched weights, and idle spare columns at weight 1.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._problem.blocks import Block
from matperm._problem.scaling import best_assignment
from matperm._problem.structure import FREE
from matperm._runtime.arrays import Floats, Indices, Integers

EPSILON = float(np.finfo(np.float64).eps)
# The slot of the pool's entries in spare columns, which the block does not have.
NO_SLOT = -1


class Padded(NamedTuple):
    """Log weights in CSR form, scaled so that a best assignment is at 0 and nothing is above it."""

    row_start: Indices  # The pool is the last row, and is empty for a square block
    rows: Indices
    cols: Indices
    logs: Floats
    slots: Indices  # Each entry's slot in the block
    best: Indices  # Each column's entry in the best assignment
    log_scale: float  # What scaling took out of the log permanent
    rounding: float  # The most by which scaling can have moved it

    @property
    def n_rows(self) -> int:
        """Without the pool."""
        return self.row_start.size - 2

    @property
    def n_cols(self) -> int:
        return self.best.size

    @property
    def pool_size(self) -> int:
        return self.n_cols - self.n_rows

    @property
    def pool_start(self) -> int:
        return int(self.row_start[-2])

    def by_slot(self, by_entry: Floats, n_slots: int) -> Floats:
        values = np.zeros(n_slots + 1)
        values[self.slots] = by_entry
        return values[:NO_SLOT]

    def by_entry(self, marginals: Floats) -> Floats:
        values, is_idle = marginals[self.slots], self.slots == NO_SLOT
        values[is_idle] = 0
        values[is_idle] = 1 - np.bincount(self.cols, values)[self.cols[is_idle]]
        return np.clip(values, 0, 1)


class _Side(NamedTuple):
    """The rows of a block, or its columns."""

    of_entry: Indices
    unmatched: Floats  # Scaled
    first_slot: int


def pad_block(block: Block) -> Padded:
    col_of_row, scaling = best_assignment(block)
    n_entries, n_rows = block.logs.size, block.row_unmatched.size
    rows = entry_rows(block.row_start)
    logs = block.logs - scaling.rows[rows] - scaling.cols[block.cols]
    chosen = block.cols == col_of_row[rows]
    sides = [
        _Side(rows, block.row_unmatched - scaling.rows, n_entries),
        _Side(block.cols, block.col_unmatched - scaling.cols, n_entries + n_rows),
    ]
    short, long = sorted(sides, key=lambda side: side.unmatched.size)
    spare, pooled = (np.flatnonzero(side.unmatched > -np.inf) for side in (short, long))
    rows, cols, slots = short.of_entry, long.of_entry, np.arange(n_entries, dtype=np.int32)
    pool, n_cols = short.unmatched.size, long.unmatched.size + spare.size
    best = np.full(n_cols, FREE, np.int32)
    if n_cols > pool:
        is_left = np.bincount(rows[chosen], minlength=pool)[spare] == 0
        is_free = np.bincount(cols[chosen], minlength=n_cols)[pooled] == 0
        spare_cols = np.arange(long.unmatched.size, n_cols)
        rows = _joined(rows, spare, np.full(pooled.size + spare.size, pool))
        order = np.argsort(rows, kind="stable")
        rows, cols = rows[order], _joined(cols, spare_cols, pooled, spare_cols)[order]
        slots = _joined(
            slots, short.first_slot + spare, long.first_slot + pooled, np.full(spare.size, NO_SLOT)
        )[order]
        logs = _joined(logs, short.unmatched[spare], long.unmatched[pooled], 0 * spare)[order]
        chosen = _joined(chosen, is_left, is_free, ~is_left)[order]
    best[cols[chosen]] = np.flatnonzero(chosen)
    # The duals are exact only to rounding. Make them so, and own up to the change.
    forced = max(logs.max(), -logs[best].min())
    np.minimum(logs, 0, out=logs)
    logs[best] = 0
    duals = np.concatenate(scaling)
    return Padded(
        np.searchsorted(rows, np.arange(pool + 2, dtype=np.int32)).astype(np.int32),
        *(rows, cols, logs, slots, best),
        log_scale=math.fsum(duals.tolist()),
        rounding=float(n_cols * forced + 8 * EPSILON * (np.abs(duals).sum() + n_cols)),
    )


def _joined(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    return np.concatenate((first, *others), dtype=first.dtype, casting="same_kind")


def entry_rows(row_start: Indices) -> Indices:
    return np.repeat(np.arange(row_start.size - 1, dtype=np.int32), np.diff(row_start))


def largest_first(lines: Indices, values: Floats) -> Integers:
    """The order that sorts nonnegative values by line, then downward.

    One integer key holds both, so values within ``sorting_error`` of each other count as equal.
    """
    bits = int(lines.max()).bit_length()
    return np.argsort((lines.astype(np.int64) << (63 - bits)) - (values.view(np.int64) >> bits))


def sorting_error(n_lines: int) -> float:
    return 4 * n_lines * EPSILON
