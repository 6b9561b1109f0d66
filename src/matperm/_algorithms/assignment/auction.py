"""Bertsekas's auction, which brings the columns' duals, its *prices*, near their final values.

Shortest paths move duals one row at a time, which is slow when whole regions must move together.
Bidding in coarse and then finer steps does that quickly, and leaves few rows for the paths.
"""

from typing import Any, NamedTuple

import numpy as np

from matperm._algorithms.assignment.duals import TIE, PrimalDual, renew_shortlist, shortlist_of
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, jitable, kernel
from matperm._kernels.containers import filled, group_by
from matperm._kernels.lanes import prefetch
from matperm._problem.blocks import FREE, Block

# Each round divides the step (Bertsekas's ε) by this, down to this share of the first.
_REFINEMENT = 4
_FINEST = 2e-3
# A round that needs more bids than this has too fine a step, which then doubles.
_BIDS_PER_ROW = 64
_MOST_ROUNDS = 40
# A row whose second choice is masked by -1e30 must not bid that much: it would swamp all prices.
_LARGEST_BID = 16
# A row guesses that the prices off its shortlist have risen by the mean. It reads them again once
# its best choice is some steps below that: one for this many of its entries, within these limits.
_ENTRIES_PER_STEP, _LEAST_DRIFT, _MOST_DRIFT = 64, 2, 16
# Past this many steps in a round, the mean is rising because some columns are on no shortlist.
_MOST_MEAN_RISE = 16
# These first rounds raise prices so far that every shortlist would have to be chosen again.
_COARSE_ROUNDS = 2
# A shortlist is asked for this many turns before it is needed.
_AHEAD = 6
# The last rows of a round would cross the whole block, so one in this many may stay waiting.
_ROWS_PER_STRAGGLER = 1 << 15


class _Market(NamedTuple):
    """The shortlists again, with rows and columns numbered so that neighbours share the cache."""

    row_at: Indices  # Each bidder's row in the block
    col_at: Indices  # Each lot's column
    bidder_of: Indices
    lot_of: Indices
    lots: Indices  # Laid out as the shortlists are
    logs: Floats
    guess: Floats  # The best that is off each shortlist, as of the start of the round
    price: Floats
    holder: Indices
    waiting: Indices  # The bidders that hold nothing


@kernel
def run_auction(block: Block, state: PrimalDual, step: float, abandoned: Indices) -> None:
    """``step`` is a guess at how far the duals must move. No line of the block is optional."""
    market, step = _new_market(state), max(step, TIE)
    finest = _FINEST * step
    for done in range(_MOST_ROUNDS + 1):
        is_over = step < finest or done == _MOST_ROUNDS or abandoned[0] != 0
        _release(block, state, market, TIE if is_over else step, is_over or done >= _COARSE_ROUNDS)
        if is_over:
            return
        is_settled = _bid(block, state, market, step, abandoned)
        step = step / _REFINEMENT if is_settled else 2 * step


@jitable
def _new_market(state: PrimalDual) -> _Market:
    size = state.col_dual.size
    col_at, lot_of, near = filled(size + 1, 0), filled(size, FREE), filled(size, 0)
    _number_lots(state, col_at, lot_of, near)
    market = _Market(
        group_by(near, size)[1],
        col_at,
        near,
        lot_of,
        np.empty(state.listed_cols.size, np.int32),
        np.empty(state.listed_cols.size, np.float64),
        np.empty(size, np.float64),
        np.empty(size, np.float64),
        np.empty(size, np.int32),
        np.empty(size, np.int32),
    )
    _open(state, market)
    return market


@hot
def _number_lots(state: PrimalDual, col_at: Indices, lot_of: Indices, near: Indices) -> None:
    """Go breadth first from a column to its holder's shortlist. Note a lot near each row."""
    count = visited = 0
    for root in range(lot_of.size):
        if lot_of[root] == FREE:
            col_at[count], lot_of[root] = root, count
            count += 1
        while visited < count < lot_of.size:
            row = state.row_of_col[np.uint32(col_at[visited])]
            visited += 1
            if row != FREE:
                for place in shortlist_of(state, row):
                    col = np.uint32(state.listed_cols[place])
                    is_new, col_at[np.uint32(count)] = lot_of[col] == FREE, col
                    lot_of[col] = count if is_new else lot_of[col]
                    count += is_new
    for row in range(near.size):
        near[row] = lot_of[state.listed_cols[row * state.width]]


@hot
def _open(state: PrimalDual, market: _Market) -> None:
    for line in range(market.price.size):
        market.bidder_of[market.row_at[line]] = line
        market.price[line] = state.col_dual[market.col_at[line]]
    for row in range(market.price.size):
        _copy_shortlist(state, market, row)


@hot
def _copy_shortlist(state: PrimalDual, market: _Market, row: int) -> None:
    to = np.uint64(market.bidder_of[row] * state.width)
    market.guess[market.bidder_of[row]] = state.unlisted_bound[row]
    for place in shortlist_of(state, row):
        market.lots[to] = market.lot_of[np.uint32(state.listed_cols[place])]
        market.logs[to] = state.listed_logs[place]
        to += np.uint64(1)


@hot
def _fetch_shortlist(market: _Market, bidder: int, width: int) -> None:
    first = bidder * width
    prefetch(market.lots, first)
    prefetch(market.lots, first + width - 1)
    for offset in (0, width >> 1, width - 1):
        prefetch(market.logs, first + offset)


@hot
def _release(block: Block, state: PrimalDual, market: _Market, slack: float, renews: bool) -> None:
    """Set the rows' duals, and free each row that holds less than that by more than ``slack``.

    The duals are sure to be right only if it ``renews`` the shortlists that may be stale.
    """
    for row in range(state.row_dual.size):
        best = own = -np.inf
        held = state.col_of_row[row]
        for place in shortlist_of(state, row):
            col = state.listed_cols[place]
            reduced = state.listed_logs[place] - state.col_dual[np.uint32(col)]
            best, own = max(best, reduced), max(own, reduced if col == held else -np.inf)
        if renews and best < state.unlisted_bound[row]:
            _fetch_shortlist(market, market.bidder_of[row], state.width)
            best = renew_shortlist(block, state, row)
            _copy_shortlist(state, market, row)
        state.row_dual[row] = best
        if own < best - slack and held != FREE:
            state.col_of_row[row] = state.row_of_col[held] = FREE


@hot
def _bid(block: Block, state: PrimalDual, market: _Market, step: float, abandoned: Indices) -> bool:
    """Let the free rows outbid the holders. Return whether that ended within the limit.

    The rows take turns, so that the processor can work on several bids at once.
    """
    n_waiting, price, width = _enter(state, market), market.price, state.width
    bids, mean_rise, share = _BIDS_PER_ROW * price.size, 0.0, 1 / price.size
    drift = step * min(max(share * block.logs.size / _ENTRIES_PER_STEP, _LEAST_DRIFT), _MOST_DRIFT)
    while n_waiting > price.size // _ROWS_PER_STRAGGLER and bids > 0 and not abandoned[0]:
        turns, bids, n_waiting = n_waiting, bids - n_waiting, 0
        for turn in range(turns):
            later = market.waiting[turn + _AHEAD if turn + _AHEAD < turns else 0]
            _fetch_shortlist(market, later, width)
            bidder: Any = market.waiting[turn]
            chosen: Any = np.uint64(0)
            best = second = -np.inf
            for place in shortlist_of(state, bidder):
                reduced = market.logs[place] - price[np.uint32(market.lots[place])]
                chosen = place if reduced > best else chosen
                best, second = max(best, reduced), max(second, min(best, reduced))
            unlisted = market.guess[np.uint32(bidder)] - mean_rise - drift
            if best < unlisted:
                renew_shortlist(block, state, market.row_at[bidder])
                _copy_shortlist(state, market, market.row_at[bidder])
                market.guess[bidder] += mean_rise
            else:
                # A bid of just the lead leaves the row's choice tight, and so spares it a path.
                lot, lead = np.uint32(market.lots[chosen]), best - max(second, unlisted)
                rise = max(step, min(lead, _LARGEST_BID * step))
                price[lot] += rise
                mean_rise = min(mean_rise + share * rise, _MOST_MEAN_RISE * step)
                state.col_dual[np.uint32(market.col_at[lot])] = price[lot]
                bidder, market.holder[lot] = market.holder[lot], bidder
            market.waiting[np.uint32(n_waiting)] = bidder
            n_waiting += bidder != FREE
    for line in range(price.size):
        market.guess[line] -= mean_rise
    _leave(state, market)
    return bool(bids > 0)


@hot
def _enter(state: PrimalDual, market: _Market) -> int:
    """Take over the assignment, and return how many rows are free."""
    n_waiting = 0
    for line in range(market.holder.size):
        row = state.row_of_col[market.col_at[line]]
        market.holder[line] = FREE if row == FREE else market.bidder_of[row]
        market.waiting[n_waiting] = line
        n_waiting += state.col_of_row[market.row_at[line]] == FREE
    return n_waiting


@hot
def _leave(state: PrimalDual, market: _Market) -> None:
    for line in range(market.holder.size):
        state.col_of_row[line] = state.row_of_col[line] = FREE
    for lot in range(market.holder.size):
        if market.holder[lot] != FREE:
            row, col = market.row_at[market.holder[lot]], market.col_at[lot]
            state.col_of_row[row], state.row_of_col[col] = col, row
