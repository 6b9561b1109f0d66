"""The dual variables of the assignment problem, and a first assignment that agrees with them.

An entry's *reduced* weight is its log weight less its column's dual. Each row keeps a shortlist of
the columns with the largest reduced weights, and a bound on the others. Column duals only rise, so
the bound stays true, and a search reads a whole row only when it gets as far as that bound.

In the blocks that are solved here, either no line may stay unassigned, or every column may.
"""

from typing import Any, NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.lanes import (
    WIDTH,
    broadcast,
    gather,
    largest,
    load,
    maximum,
    pad,
    store,
    where_less,
)
from matperm._problem.blocks import FREE, Block, entries_of

# A long row's entries are dealt into this many buckets. The best two of each make its shortlist.
_BUCKETS = 8
_BUCKET_NUMBERS = np.arange(float(_BUCKETS))
SHORTLIST = 2 * _BUCKETS
_GOLDEN = 40503  # 2^16 over the golden ratio
# Gaps in log weight below this are rounding, and count as ties.
TIE = 1e-13


class PrimalDual(NamedTuple):
    """A partial assignment, and duals with ``row_dual[i] + col_dual[j] >= logs[i, j]``."""

    col_of_row: Indices
    row_of_col: Indices
    row_dual: Floats
    col_dual: Floats
    listed_cols: Indices  # [row, place], flat; a short row is filled up with logs of -inf
    listed_logs: Floats
    unlisted_bound: Floats  # No column off a row's shortlist has a larger reduced weight
    width: int  # The places in a shortlist


@jitable
def new_state(block: Block) -> PrimalDual:
    """``reduce_columns`` and then ``list_rows`` fill it in."""
    n_rows, n_cols, width = block.row_unmatched.size, block.col_unmatched.size, _width_for(block)
    # A tiny block would spend a third of its time on more allocations.
    lines, listed = n_rows + n_cols, n_rows * width
    ints, floats = np.empty(listed + lines, np.int32), np.empty(listed + lines + n_rows)
    partners, duals = ints[listed:], floats[listed:]
    return PrimalDual(
        partners[:n_rows], partners[n_rows:], duals[:n_rows], duals[n_rows:lines],
        ints[:listed], floats[:listed], duals[lines:], width,
    )  # fmt: skip


@hot_kernel
def _width_for(block: Block) -> int:
    longest = 0
    for row in range(block.row_unmatched.size):
        longest = max(longest, block.row_start[row + 1] - block.row_start[row])
    return min(longest, SHORTLIST)


@hot
def has_optional_cols(block: Block) -> bool:
    return bool(block.col_unmatched[0] > -np.inf)


@hot
def is_run(block: Block, start: int, stop: int) -> bool:
    """Whether a row's columns lie side by side, and so need no gather."""
    return bool(block.cols[stop - 1] - block.cols[start] == stop - 1 - start)


@hot_kernel
def reduce_columns(block: Block, col_dual: Floats, first: int, past: int) -> None:
    """Make each column's dual its largest log in these rows, less that row's maximum.

    A column that may stay free starts at its unmatched weight instead, and rises only once taken.
    """
    for col in range(col_dual.size):
        col_dual[col] = block.col_unmatched[col]
    for row in range(first, first if has_optional_cols(block) else past):
        start, stop = block.row_start[row], block.row_start[row + 1]
        best = broadcast(-np.inf)
        for lane in range(start, stop, WIDTH):
            best = maximum(best, pad(load(block.logs, lane, stop), -np.inf, lane, stop))
        row_best, shift = largest(best), block.cols[start] - start
        if is_run(block, start, stop):
            for lane in range(start, stop, WIDTH):
                held = load(col_dual, lane + shift, stop + shift)
                raised = maximum(load(block.logs, lane, stop) - row_best, held)
                store(raised, col_dual, lane + shift, stop + shift)
        else:
            for entry in entries_of(block.row_start, row):
                at = np.uint32(block.cols[entry])
                col_dual[at] = max(col_dual[at], block.logs[entry] - row_best)


@hot_kernel
def list_rows(block: Block, state: PrimalDual, first: int, past: int) -> None:
    """Choose these rows' shortlists under the present duals of the columns, and set their own."""
    for row in range(first, past):
        state.row_dual[row] = renew_shortlist(block, state, row)


@hot
def shortlist_of(state: PrimalDual, row: Any) -> range:
    """The places of a row's shortlist in ``listed_cols`` and ``listed_logs``."""
    return range(np.uint64(row * state.width), np.uint64((row + 1) * state.width))


@hot_kernel
def renew_shortlist(block: Block, state: PrimalDual, row: int) -> float:
    """Choose a row's shortlist, and return the largest reduced weight of its choices."""
    start, stop = block.row_start[row], block.row_start[row + 1]
    first, col_dual, bound = row * state.width, state.col_dual, -np.inf
    is_long, n_steps = stop - start > SHORTLIST, (stop - start + _BUCKETS - 1) // _BUCKETS
    is_side_by_side, shift = is_long and is_run(block, start, stop), block.cols[start] - start
    for bucket in range(0, _BUCKETS * is_long, WIDTH):
        best = second = third = broadcast(-np.inf)
        best_at = second_at = broadcast(start + 0.0)
        # Rows start at scattered places, so that among ties they list different columns.
        lane = start + bucket + _BUCKETS * ((row * _GOLDEN & 0xFFFF) * n_steps >> 16)
        for _ in range(n_steps):
            at = load(_BUCKET_NUMBERS, 0) + (lane + 0.0)
            if is_side_by_side:
                duals = load(col_dual, lane + shift, stop + shift)
            else:
                duals = gather(col_dual, block.cols, lane, stop)
            reduced = pad(load(block.logs, lane, stop) - duals, -np.inf, lane, stop)
            lesser = where_less(best, reduced, best, reduced)
            lesser_at = where_less(best, reduced, best_at, at)
            best_at, best = where_less(best, reduced, at, best_at), maximum(best, reduced)
            third = maximum(third, where_less(second, lesser, second, lesser))
            second_at = where_less(second, lesser, lesser_at, second_at)
            second = maximum(second, lesser)
            lane = lane + _BUCKETS if lane - bucket + _BUCKETS < stop else start + bucket
        # The chosen entries' numbers wait in the places of their logs.
        store(best_at, state.listed_logs, first + bucket)
        store(second_at, state.listed_logs, first + _BUCKETS + bucket)
        bound = max(bound, largest(third))
    state.unlisted_bound[row], best_reduced = bound, block.row_unmatched[row]
    for step in range(state.width):
        place = np.uint64(first + step)
        entry = np.uint32(state.listed_logs[place] if is_long else min(start + step, stop - 1))
        col = np.uint32(block.cols[entry] if not is_side_by_side else entry + shift)
        log = block.logs[entry] if start + step < stop else -np.inf
        state.listed_cols[place], state.listed_logs[place] = col, log
        best_reduced = max(best_reduced, log - col_dual[col])
    return float(best_reduced)


@hot
def assign_greedily(block: Block, state: PrimalDual) -> None:
    """Clear the assignment, and give each row a free column among its best, the diagonal first."""
    for col in range(state.col_dual.size):
        state.row_of_col[col] = FREE
    for row in range(state.row_dual.size):
        entry, count = np.int64(block.row_start[row]), len(entries_of(block.row_start, row))
        while count > 1:
            entry += (count >> 1) * (block.cols[np.uint32(entry + (count >> 1))] <= row)
            count -= count >> 1
        state.col_of_row[row] = FREE
        if block.cols[entry] == row and is_tight(state, row, row, block.logs[entry]):
            state.col_of_row[row] = state.row_of_col[row] = row
    for row in range(state.row_dual.size):
        chosen = state.col_of_row[row]
        for place in shortlist_of(state, row):
            col = state.listed_cols[place]
            is_open = (state.row_of_col[np.uint32(col)] == FREE) & (chosen == FREE)
            chosen = (
                col if is_open & is_tight(state, row, col, state.listed_logs[place]) else chosen
            )
        if chosen != FREE:
            state.col_of_row[row], state.row_of_col[chosen] = chosen, row


@hot
def is_tight(state: PrimalDual, row: int, col: Any, log: float) -> bool:
    return bool(log - state.col_dual[np.uint32(col)] >= state.row_dual[np.uint32(row)] - TIE)
