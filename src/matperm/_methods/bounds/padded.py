"""Any block as a square matrix whose assignments are the block's own.

The rows are the block's shorter side. A row that may stay unassigned gets a spare column, at its
unmatched weight. One more row, the *pool*, stands for as many identical rows as make the matrix
square: it takes unassigned columns at their unmatched weights, and idle spare columns at weight 1.
"""

from typing import NamedTuple

import numpy as np

from matperm._problem.blocks import Block
from matperm._problem.scaling import Assignment, best_assignment
from matperm._problem.square import filled
from matperm._problem.structure import FREE
from matperm._runtime.arrays import Floats, Indices, Integers
from matperm._runtime.compile import hot, hot_kernel, jitable, kernel
from matperm._runtime.elementary import add_exactly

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
    n_rows: int  # Without the pool
    n_cols: int
    pool_size: int
    pool_start: int

    def by_slot(self, by_entry: Floats, n_slots: int) -> Floats:
        values = np.zeros(n_slots + 1)
        values[self.slots] = by_entry
        return values[:NO_SLOT]


class _Entries(NamedTuple):
    """The arrays of a Padded. While they are filled, ``row_start[row + 1]`` is the row's cursor."""

    row_start: Indices
    rows: Indices
    cols: Indices
    logs: Floats
    slots: Indices
    best: Indices


@jitable
def pad_block(block: Block) -> Padded:
    short, long = block.row_unmatched, block.col_unmatched
    if long.size < short.size:
        short, long = long, short
    n_rows, n_spare = short.size, _count_finite(short)
    n_cols = long.size + n_spare
    pool_start = block.logs.size + n_spare
    size = pool_start + (n_spare + _count_finite(long) if n_cols > n_rows else 0)
    row_start, best = np.empty(n_rows + 2, np.int32), np.empty(n_cols, np.int32)
    rows, cols, slots = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, np.int32)
    logs, assignment = np.empty(size, np.float64), best_assignment(block)
    forced = _lay_out(block, assignment, _Entries(row_start, rows, cols, logs, slots, best))
    of_rows, of_cols = assignment.scaling
    log_scale = exact_sum(of_rows) + exact_sum(of_cols)
    rounding = n_cols * forced + 8 * EPSILON * (size_of(of_rows) + size_of(of_cols) + n_cols)
    pool_size = n_cols - n_rows
    return Padded(
        row_start, rows, cols, logs, slots, best,
        log_scale, rounding, n_rows, n_cols, pool_size, pool_start,
    )  # fmt: skip


@hot_kernel
def _count_finite(logs: Floats) -> int:
    count = 0
    for log in logs:
        count += log > -np.inf
    return count


@hot_kernel
def exact_sum(terms: Floats) -> float:
    total = lost = 0.0
    for term in terms:
        total, lost = add_exactly(total, lost, term)
    return total + lost


@hot_kernel
def size_of(terms: Floats) -> float:
    size = 0.0
    for term in terms:
        size += abs(term)
    return size


@hot
def _put(entries: _Entries, row: int, col: int, log: float, slot: int, is_best: bool) -> float:
    """The duals are exact only to rounding. Make them so, and return the change."""
    entry = np.uint32(entries.row_start[row + 1])
    entries.row_start[row + 1] += 1
    entries.rows[entry], entries.cols[entry], entries.slots[entry] = row, col, slot
    entries.logs[entry] = 0.0 if is_best else min(log, 0.0)
    if is_best:
        entries.best[col] = entry
    return float(abs(log - entries.logs[entry]))


@kernel
def _lay_out(block: Block, assignment: Assignment, entries: _Entries) -> float:
    """Fill in the entries, and return the most that any log had to be changed."""
    col_of_row, scaling = assignment
    n_entries, n_rows, n_cols = block.logs.size, col_of_row.size, scaling.cols.size
    short = block.row_unmatched, scaling.rows, n_entries
    long = block.col_unmatched, scaling.cols, n_entries + n_rows
    is_turned = n_cols < n_rows
    if is_turned:
        short, long = long, short
    pool, cursor = min(n_rows, n_cols), entries.row_start
    degrees, partner = filled(pool, 0), filled(pool, FREE)
    for row in range(n_rows):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            degrees[block.cols[entry] if is_turned else row] += 1
    cursor[0] = cursor[1] = 0
    for row in range(pool):
        cursor[row + 2] = cursor[row + 1] + degrees[row] + (short[0][row] > -np.inf)
    for col in range(entries.best.size):
        entries.best[col] = FREE
    forced = 0.0
    for row in range(n_rows):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            col = block.cols[entry]
            log = block.logs[entry] - scaling.rows[row] - scaling.cols[col]
            line, other = col if is_turned else row, row if is_turned else col
            if col == col_of_row[row]:
                partner[line] = other
            forced = max(forced, _put(entries, line, other, log, entry, col == col_of_row[row]))
    unmatched, scales, first_slot = long
    for col in range(unmatched.size if entries.best.size > pool else 0):
        if unmatched[col] > -np.inf:
            log, is_free = unmatched[col] - scales[col], entries.best[col] == FREE
            forced = max(forced, _put(entries, pool, col, log, first_slot + col, is_free))
    spare = unmatched.size
    unmatched, scales, first_slot = short
    for row in range(pool):
        if unmatched[row] > -np.inf:
            log, is_free = unmatched[row] - scales[row], partner[row] == FREE
            forced = max(forced, _put(entries, row, spare, log, first_slot + row, is_free))
            _put(entries, pool, spare, 0.0, NO_SLOT, not is_free)
            spare += 1
    return forced


@jitable
def by_entry(padded: Padded, marginals: Floats) -> Floats:
    values = np.empty(padded.logs.size, np.float64)
    _from_slots(padded, marginals, values, np.empty(padded.n_cols, np.float64))
    return values


@hot_kernel
def _from_slots(padded: Padded, marginals: Floats, values: Floats, last_in_col: Floats) -> None:
    for entry in range(values.size):
        slot, col = padded.slots[entry], padded.cols[entry]
        # A spare column has one real entry, and the pool takes the rest.
        value = 1 - last_in_col[col] if slot == NO_SLOT else marginals[slot]
        values[entry] = last_in_col[col] = min(max(value, 0.0), 1.0)


def entry_rows(row_start: Indices) -> Indices:
    return np.repeat(np.arange(row_start.size - 1, dtype=np.int32), np.diff(row_start))


def largest_first(lines: Indices, values: Floats) -> Integers:
    """The order that sorts nonnegative values by line, then downward.

    One integer key holds both, so values that differ only in their last bits count as equal.
    """
    bits = int(lines.max()).bit_length()
    return np.argsort((lines.astype(np.int64) << (63 - bits)) - (values.view(np.int64) >> bits))
