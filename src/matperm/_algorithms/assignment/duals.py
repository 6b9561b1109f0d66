"""The dual variables of the assignment problem, and two quick ways to a good start.

An entry's *reduced* weight is its log weight less its column's dual. Each row keeps a shortlist of
the columns with the largest reduced weights, and a bound on the others. Column duals only rise, so
the bound stays true, and a search reads a whole row only when it gets as far as that bound.
"""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, jitable
from matperm._kernels.containers import filled
from matperm._kernels.lanes import (
    WIDTH,
    broadcast,
    largest,
    load,
    maximum,
    pad,
    scatter,
    store,
    where_less,
)
from matperm._problem.blocks import FREE, Square, are_adjacent, at_cols

# A long row's entries are dealt into this many buckets. The best two of each make its shortlist.
_BUCKETS = 8
_BUCKET_NUMBERS = np.arange(float(_BUCKETS))
SHORTLIST = 2 * _BUCKETS
# Gaps in log weight below this are rounding, and count as ties.
TIE = 1e-13


class PrimalDual(NamedTuple):
    """A partial assignment, and duals with ``row_dual[i] + col_dual[j] >= logs[i, j]``."""

    col_of_row: Indices
    row_of_col: Indices
    row_dual: Floats
    col_dual: Floats
    listed_cols: Indices  # Each row has room for SHORTLIST of these
    listed_logs: Floats
    unlisted_bound: Floats  # No column off a row's shortlist has a larger reduced weight
    picked: Floats  # Scratch: the entries chosen for one shortlist, as floats


class Shortlists(NamedTuple):
    cols: Indices
    logs: Floats


@jitable
def new_shortlists(n_rows: int) -> Shortlists:
    """The caller makes these, since NumPy puts large arrays on huge pages, and Numba does not."""
    return Shortlists(
        np.empty(n_rows * SHORTLIST, np.int32), np.empty(n_rows * SHORTLIST, np.float64)
    )


@jitable
def new_state(square: Square, shortlists: Shortlists) -> PrimalDual:
    """Nothing is assigned yet, and only the columns' duals are set."""
    size = square.row_start.size - 1
    state = PrimalDual(
        filled(size, FREE),
        filled(size, FREE),
        np.empty(size, np.float64),
        np.empty(size, np.float64),
        shortlists.cols,
        shortlists.logs,
        np.empty(size, np.float64),
        np.empty(SHORTLIST, np.float64),
    )
    _reduce_columns(square, state.col_dual)
    return state


@hot
def _reduce_columns(square: Square, col_dual: Floats) -> None:
    """Make each column's dual its largest log, once each row's maximum is subtracted."""
    for col in range(col_dual.size):
        col_dual[col] = -np.inf
    for row in range(col_dual.size):
        start, stop = square.row_start[row], square.row_start[row + 1]
        best = broadcast(-np.inf)
        for entry in range(start, stop, WIDTH):
            best = maximum(best, pad(load(square.logs, entry, stop), -np.inf, entry, stop))
        row_best = largest(best)
        for entry in range(start, stop, WIDTH):
            reduced = load(square.logs, entry, stop) - row_best
            raised = maximum(reduced, at_cols(col_dual, square.cols, entry, stop))
            if are_adjacent(square.cols, entry, stop):
                store(raised, col_dual, square.cols[entry], square.cols[entry] + stop - entry)
            else:
                scatter(col_dual, square.cols, entry, stop, raised)


@hot
def shortlist_of(square: Square, row: int) -> range:
    """The places of a row's shortlist in ``listed_cols`` and ``listed_logs``."""
    degree = square.row_start[row + 1] - square.row_start[row]
    return range(row * SHORTLIST, row * SHORTLIST + min(degree, SHORTLIST))


@hot
def renew_shortlist(square: Square, state: PrimalDual, row: int) -> float:
    """Choose a row's shortlist under the present duals, and return its largest reduced weight."""
    start, stop = square.row_start[row], square.row_start[row + 1]
    first, col_dual, bound = row * SHORTLIST, state.col_dual, -np.inf
    is_long = stop - start > SHORTLIST
    for bucket in range(0, _BUCKETS * is_long, WIDTH):
        best = second = third = broadcast(-np.inf)
        best_at = second_at = load(_BUCKET_NUMBERS, bucket) + (start + 0.0)
        for lane in range(start + bucket, stop, _BUCKETS):
            reduced = load(square.logs, lane, stop) - at_cols(col_dual, square.cols, lane, stop)
            reduced, at = pad(reduced, -np.inf, lane, stop), load(_BUCKET_NUMBERS, 0) + (lane + 0.0)
            third = maximum(third, where_less(second, reduced, second, reduced))
            second_at = where_less(
                best, reduced, best_at, where_less(second, reduced, at, second_at)
            )
            second = where_less(best, reduced, best, maximum(second, reduced))
            best_at, best = where_less(best, reduced, at, best_at), maximum(best, reduced)
        store(best_at, state.picked, bucket)
        store(second_at, state.picked, _BUCKETS + bucket)
        bound = max(bound, largest(third))
    state.unlisted_bound[row], best_reduced = bound, -np.inf
    for place in shortlist_of(square, row):
        entry = np.int64(state.picked[place - first]) if is_long else start + place - first
        state.listed_cols[place], state.listed_logs[place] = (
            square.cols[entry],
            square.logs[entry],
        )
        best_reduced = max(best_reduced, square.logs[entry] - col_dual[square.cols[entry]])
    return best_reduced


@hot
def assign_greedily(square: Square, state: PrimalDual) -> None:
    """Clear the assignment, and give each row a free column among its best, the diagonal first."""
    for row in range(state.col_dual.size):
        state.row_dual[row] = renew_shortlist(square, state, row)
        entry, past = int(square.row_start[row]), int(square.row_start[row + 1])
        while past - entry > 1:
            middle = (entry + past) >> 1
            entry, past = (middle, past) if square.cols[middle] <= row else (entry, middle)
        is_best = square.logs[entry] - state.col_dual[row] >= state.row_dual[row] - TIE
        state.row_of_col[row] = row if is_best and square.cols[entry] == row else FREE
        state.col_of_row[row] = state.row_of_col[row]
    for row in range(state.col_dual.size):
        for place in shortlist_of(square, row):
            col = state.listed_cols[place]
            is_best = state.listed_logs[place] - state.col_dual[col] >= state.row_dual[row] - TIE
            if is_best and state.row_of_col[col] == FREE and state.col_of_row[row] == FREE:
                state.col_of_row[row], state.row_of_col[col] = col, row


# Each round of the auction divides its step (Bertsekas's ε) by this.
_REFINEMENT = 4
# The rounds stop at this share of the first step. Shortest paths then need a few reads a row.
_FINEST = 1e-2
# A round that needs more bids than this has too fine a step, which then doubles.
_BIDS_PER_ROW = 64
_MOST_ROUNDS = 40
# A row whose second choice is masked by -1e30 must not bid that much: it would swamp all prices.
_LARGEST_BID = 16


@hot
def _bid_round(
    square: Square, state: PrimalDual, step: float, bids: int, abandoned: Indices
) -> int:
    """Let free rows outbid owners; return the bids left, which is 0 if some rows are still free."""
    col_dual, row_of_col = state.col_dual, state.row_of_col
    for first in range(col_dual.size):
        row = first if state.col_of_row[first] == FREE else FREE
        while row != FREE and bids and not abandoned[0]:
            best, second, best_col = -np.inf, -np.inf, FREE
            for place in shortlist_of(square, row):
                reduced = state.listed_logs[place] - col_dual[state.listed_cols[place]]
                best_col = state.listed_cols[place] if reduced > best else best_col
                best, second = max(best, reduced), max(second, min(best, reduced))
            if best < state.unlisted_bound[row] - step:
                renew_shortlist(square, state, row)
                continue
            lead = max(0.0, best - max(second, state.unlisted_bound[row]))
            col_dual[best_col] += min(lead, _LARGEST_BID * step) + step
            state.col_of_row[row] = best_col
            row, row_of_col[best_col] = row_of_col[best_col], row
            if row != FREE:
                state.col_of_row[row] = FREE
            bids -= 1
    return bids


@hot
def run_auction(square: Square, state: PrimalDual, step: float, abandoned: Indices) -> None:
    """Bring the columns' duals, the auction's prices, near their final values (Bertsekas).

    Shortest paths move duals one row at a time, which is slow when whole regions must move
    together, as in geometric weights. Bidding in coarse and then finer steps does that quickly.
    ``step`` is a guess at how far they must move. The assignment must be cleared afterwards.
    """
    step = max(step, TIE)
    finest = _FINEST * step
    for _ in range(_MOST_ROUNDS):
        if _bid_round(square, state, step, _BIDS_PER_ROW * state.col_dual.size, abandoned):
            step /= _REFINEMENT
            if step < finest:
                return
            for row in range(state.col_dual.size):
                state.col_of_row[row], state.row_of_col[row] = FREE, FREE
        else:
            step *= 2
