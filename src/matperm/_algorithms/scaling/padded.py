"""Any block as a square matrix whose assignments are the block's own.

The rows are the block's shorter side. A row that may stay unassigned gets a spare column, at its
unmatched weight. Identical dummy rows then make the matrix square. They are stored as one row, the
*pool*, which takes unassigned columns at their unmatched weights, and unused spare
columns at weight 1. docs/bounds.md shows why this keeps the permanent.

A large sparse block's lines are then renumbered, so only the slots lead back to the block.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.assignment.best import Assignment, Scaling
from matperm._kernels.arrays import EPSILON, Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.containers import counts_to_cursors, filled
from matperm._kernels.elementary import add_exactly, exp
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import (
    WIDTH,
    broadcast,
    largest,
    load,
    maximum,
    pad,
    store,
    total,
    where_less,
)
from matperm._problem.blocks import FREE, Block, at_cols, count_finite, rows_of_entries
from matperm._runtime.parts import count_parts, first_at_least, rows_of_part, sum_parts
from matperm._runtime.work import Runner

# The slot of the pool's entries in spare columns, which the block does not have.
NO_SLOT = -1
SMALLEST = 1e-300
# Clipping logs to this range only raises weights, which keeps an upper bound valid. A weight that
# is too large becomes infinite.
SAFE_FROM_ABOVE = math.log(SMALLEST), 710.0
# A batch of rows has fewer entries than this, besides those of its last row.
BATCH = 512


class Padded(NamedTuple):
    """Log weights in CSR form, scaled so that a best assignment is at 0 and nothing is above it."""

    row_start: Indices  # The pool is the last row, and is empty for a square block
    rows: Indices
    cols: Indices
    logs: Floats
    slots: Indices  # Each entry's slot in the block
    best: Indices  # Each column's entry in the best assignment
    log_scale: float  # What scaling took out of the log permanent
    rounding: float  # The most by which rounding in that scaling can have moved it
    n_rows: int  # The pool is not counted
    n_cols: int
    pool_size: int  # The number of dummy rows
    pool_start: int  # The pool's first entry
    n_parts: int  # Passes over the entries take the rows in this many parts

    def by_slot(self, by_entry: NDArray[Any], n_slots: int) -> Floats:
        values = np.zeros(n_slots + 1)
        values[self.slots] = by_entry
        return values[:NO_SLOT]

    def columns(self, block: Block, entries: Indices) -> Indices:
        """``[draw, row]``: a column of the block, or FREE, from each draw's entries."""
        n_rows, n_pairs = block.row_unmatched.size, block.logs.size
        # The other slots all go to one more row, which is cut off.
        rows = np.append(rows_of_entries(block), np.int32(n_rows))
        slots = np.where(self.slots == NO_SLOT, n_pairs, self.slots.clip(max=n_pairs))
        row_of, col_of = rows[slots], np.append(block.cols, np.int32(FREE))[slots]
        columns = np.full((len(entries), n_rows + 1), FREE, np.int32)
        np.put_along_axis(columns, row_of[entries], col_of[entries], axis=1)
        return columns[:, :n_rows]


class _Entries(NamedTuple):
    """The arrays of a Padded. While they are filled, ``row_start[row + 1]`` is the row's cursor."""

    row_start: Indices
    rows: Indices
    cols: Indices
    logs: Floats
    slots: Indices
    best: Indices


class _Source(NamedTuple):
    row_start: Indices
    n_parts: int
    block: Block
    assignment: Assignment


class _Side(NamedTuple):
    """The block's rows, or its columns."""

    unmatched: Floats
    scales: Floats
    first_slot: int


class _Place(NamedTuple):
    row: int
    col: int
    slot: int


@jitable
def pad_block(block: Block, assignment: Assignment, threads: Runner | None = None) -> Padded:
    short, long = block.row_unmatched, block.col_unmatched
    if long.size < short.size:
        short, long = long, short
    n_rows, n_spare = short.size, count_finite(short)
    n_cols = long.size + n_spare
    n_pooled = n_spare + count_finite(long) if n_cols > n_rows else 0
    size = block.logs.size + n_spare + n_pooled
    row_start, best = np.empty(n_rows + 2, np.int32), np.empty(n_cols, np.int32)
    rows, cols, slots = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, np.int32)
    logs = np.empty(size, np.float64)
    entries = _Entries(row_start, rows, cols, logs, slots, best)
    stop_if_abandoned()
    _start_rows(block, entries)
    # The rows of a block that is turned all write to the same rows here, and so take turns.
    is_turned = block.col_unmatched.size < block.row_unmatched.size
    source = _Source(block.row_start, 1 if is_turned else count_parts(size, 0), block, assignment)
    correction = sum_parts(_lay_out, source, entries, threads)
    if n_cols > n_rows:
        correction += _lay_out_pool(source, entries)
    size = _drop_negligible(entries, block.logs.size)
    (of_rows, of_cols), pool_start = assignment.scaling, size - n_pooled
    log_scale = exact_sum(of_rows) + exact_sum(of_cols)
    rounding = n_cols * correction + 8 * EPSILON * (size_of(of_rows) + size_of(of_cols) + n_cols)
    return Padded(
        row_start, rows[:size], cols[:size], logs[:size], slots[:size], best,
        log_scale, rounding, n_rows, n_cols, n_cols - n_rows, pool_start, count_parts(size, n_cols),
    )  # fmt: skip


@hot_kernel
def exact_sum(terms: Floats) -> float:
    rough = lost = 0.0
    for term in terms:
        rough, lost = add_exactly(rough, lost, term)
    return rough + lost


@hot_kernel
def size_of(terms: Floats) -> float:
    """Return the sum of their magnitudes."""
    size = 0.0
    for term in terms:
        size += abs(term)
    return size


@hot
def _put(entries: _Entries, place: _Place, log: float, is_best: bool) -> float:
    """Append an entry, forcing its log to be at most 0, and exactly 0 in the best assignment.

    The duals give that only to rounding. Return the size of the correction.
    """
    entry = np.uint32(entries.row_start[place.row + 1])
    entries.row_start[place.row + 1] += 1
    entries.rows[entry], entries.cols[entry], entries.slots[entry] = place
    entries.logs[entry] = 0.0 if is_best else min(log, 0.0)
    if is_best:
        entries.best[place.col] = entry
    return float(abs(log - entries.logs[entry]))


@hot_kernel
def _start_rows(block: Block, entries: _Entries) -> None:
    cursor, is_turned = entries.row_start, block.col_unmatched.size < block.row_unmatched.size
    unmatched = block.col_unmatched if is_turned else block.row_unmatched
    cursor[0] = cursor[1] = 0
    for row in range(unmatched.size):
        degree = 0 if is_turned else block.row_start[row + 1] - block.row_start[row]
        cursor[row + 2] = degree + (unmatched[row] > -np.inf)
    for col in block.cols[: block.cols.size * is_turned]:
        cursor[col + 2] += 1
    counts_to_cursors(cursor)
    for col in range(entries.best.size):
        entries.best[col] = FREE


@hot_kernel
def _lay_out(source: _Source, entries: _Entries, part: int) -> float:
    """Fill in a part's pairs, and return the most that any log had to be changed."""
    (_, _, block, (col_of_row, scaling)), (first, last) = source, rows_of_part(source, part)
    is_turned, correction = scaling.cols.size < scaling.rows.size, 0.0
    for row in range(first, last):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            col = int(np.int64(block.cols[entry]))
            place = _Place(col, row, entry) if is_turned else _Place(row, col, entry)
            log = block.logs[entry] - scaling.rows[row] - scaling.cols[col]
            correction = max(correction, _put(entries, place, log, col == col_of_row[row]))
    return correction


@kernel
def _lay_out_pool(source: _Source, entries: _Entries) -> float:
    """Append the pool's row and the spare columns, and return the largest correction to a log."""
    block, scaling = source.block, source.assignment.scaling
    short = _Side(block.row_unmatched, scaling.rows, block.logs.size)
    long = _Side(block.col_unmatched, scaling.cols, block.logs.size + scaling.rows.size)
    if scaling.cols.size < scaling.rows.size:
        short, long = long, short
    pool, spare, correction = short.unmatched.size, long.unmatched.size, 0.0
    is_paired = filled(pool, False)
    for entry in entries.best:
        if entry != FREE:
            is_paired[entries.rows[entry]] = True
    for col in range(long.unmatched.size):
        if long.unmatched[col] > -np.inf:
            place, log = _Place(pool, col, long.first_slot + col), long.unmatched[col]
            is_free = entries.best[col] == FREE
            correction = max(correction, _put(entries, place, log - long.scales[col], is_free))
    for row in range(pool):
        if short.unmatched[row] > -np.inf:
            place, log = _Place(row, spare, short.first_slot + row), short.unmatched[row]
            is_free = not is_paired[row]
            correction = max(correction, _put(entries, place, log - short.scales[row], is_free))
            _put(entries, _Place(pool, spare, NO_SLOT), 0.0, not is_free)
            spare += 1
    return correction


@hot_kernel
def _drop_negligible(entries: _Entries, n_pairs: int) -> int:
    """Drop the pairs that together cannot move the permanent by an ulp; return the entries left.

    The permanent is at least 1, and no pair's cofactor passes the product of the rows' sums.
    """
    row_start, rows, cols, logs, slots, best = entries
    floor, deepest = math.log(EPSILON / logs.size), broadcast(0.0)
    for entry in range(0, logs.size, WIDTH):
        deepest = maximum(deepest, 0.0 - load(logs, entry, logs.size))
    if -largest(deepest) >= floor:
        return logs.size
    for row in range(row_start.size - 2):
        sums, stop = broadcast(0.0), row_start[row + 1]
        for entry in range(row_start[row], stop, WIDTH):
            sums += pad(exp(load(logs, entry, stop)), 0.0, entry, stop)
        floor -= math.log(total(sums))
    kept = 0
    for entry in range(logs.size):
        row, col, slot = rows[entry], cols[entry], slots[entry]
        if logs[entry] >= floor or not 0 <= slot < n_pairs:
            rows[kept], cols[kept], logs[kept], slots[kept] = row, col, logs[entry], slot
            best[col] = kept if best[col] == entry else best[col]
            kept = row_start[row + 1] = kept + 1
    row_start[-1] = kept
    return kept


@jitable
def by_entry(padded: Padded, marginals: Floats) -> Floats:
    """Reorder marginals from the block's slots to the padded entries."""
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


def log_factor(padded: Padded, scaling: Scaling) -> float:
    """What padding and this further scaling take out of the block's log permanent."""
    of_rows = scaling.rows[:-1].sum() + padded.pool_size * scaling.rows[-1]
    return float(padded.log_scale + (of_rows + scaling.cols.sum()))


def scaled_logs(padded: Padded, scaling: Scaling) -> Floats:
    logs = np.empty(padded.logs.size, np.float64)
    scale_rows(padded, scaling, (0, padded.n_rows + 1), logs)
    return logs


@hot
def end_of_batch(padded: Padded, first: int, last: int) -> int:
    """The rows from ``first`` up to this one stay in the fastest cache from loop to loop."""
    goal = int(np.int64(padded.row_start[first])) + BATCH
    return first_at_least(padded.row_start, goal, first + 1, min(last, first + BATCH))


@hot_kernel
def scale_rows(padded: Padded, scaling: Scaling, rows: tuple[int, int], logs: Floats) -> None:
    """Write the scaled logs of this range of rows, from the start of ``logs`` on."""
    offset = padded.row_start[rows[0]]
    for row in range(rows[0], rows[1]):
        start, stop = padded.row_start[row], padded.row_start[row + 1]
        for entry in range(start, stop, WIDTH):
            by_row = load(padded.logs, entry, stop) - scaling.rows[row]
            scaled = by_row - at_cols(scaling.cols, padded.cols, entry, stop)
            store(scaled, logs, entry - offset, stop - offset)


@hot_kernel
def exponentiate(values: Floats, log_range: tuple[float, float]) -> None:
    """Work in place, with the logs clipped to this range. A NaN counts as too large."""
    lowest, highest = log_range
    ceiling = math.exp(highest)
    for entry in range(0, values.size, WIDTH):
        logs = load(values, entry, values.size)
        weights = where_less(logs, highest, exp(maximum(logs, lowest)), ceiling)
        store(weights, values, entry, values.size)


@hot_kernel
def taken_out(padded: Padded, scaling: Scaling) -> float:
    """Bound from above what these scales take out of the log permanent."""
    rows, pool = scaling.rows[: padded.n_rows], scaling.rows[padded.n_rows :]
    of_pool = padded.pool_size * rounded_up(pool) if padded.pool_size else 0.0
    return rounded_up(rows) + rounded_up(scaling.cols) + of_pool


@hot
def rounded_up(terms: Floats) -> float:
    bound = exact_sum(terms) + 64 * EPSILON * size_of(terms)
    return bound if math.isfinite(bound) else math.inf
