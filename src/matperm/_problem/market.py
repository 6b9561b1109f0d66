"""The assignment problem as a market: columns have prices, and each row wants its best offer.

An offer is a log weight less the column's price. Each row remembers its few best columns and a
bound on the rest. While prices only rise the bound stays true, so a search reads a whole row only
on reaching it.
"""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, inlined, jitable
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
from matperm._problem.square import Square, are_adjacent, at_cols, filled
from matperm._problem.structure import FREE

# A long row is dealt into this many piles, and the best two of each make its short list.
_PILES = 8
_PILE_NUMBERS = np.arange(float(_PILES))
SHORTLIST = 2 * _PILES
# Gaps in log weight below this are rounding, and count as ties.
TIE = 1e-13


class Market(NamedTuple):
    """An assignment with its dual variables: ``profit[i] + price[j] >= logs[i, j]`` throughout."""

    col_of_row: Indices
    owner: Indices
    profit: Floats
    price: Floats
    listed_cols: Indices  # SHORTLIST to a row
    listed_logs: Floats
    unlisted_bound: Floats  # No column off a row's list offers it more


class Shortlists(NamedTuple):
    cols: Indices
    logs: Floats


@jitable
def new_shortlists(n_rows: int) -> Shortlists:
    """Made by the caller, since NumPy gives large arrays the huge pages that random reads need."""
    return Shortlists(
        np.empty(n_rows * SHORTLIST, np.int32), np.empty(n_rows * SHORTLIST, np.float64)
    )


@inlined
def open_market(square: Square, shortlists: Shortlists) -> Market:
    """A market in which nothing is yet assigned, and no profit is set."""
    size = square.row_start.size - 1
    market = Market(
        filled(size, FREE),
        filled(size, FREE),
        np.empty(size, np.float64),
        np.empty(size, np.float64),
        shortlists.cols,
        shortlists.logs,
        np.empty(size, np.float64),
    )
    _set_opening_prices(square, market.price)
    return market


@hot
def _set_opening_prices(square: Square, price: Floats) -> None:
    """Subtract each row's maximum, and price each column at its own."""
    for col in range(price.size):
        price[col] = -np.inf
    for row in range(price.size):
        start, stop = square.row_start[row], square.row_start[row + 1]
        best = broadcast(-np.inf)
        for entry in range(start, stop, WIDTH):
            best = maximum(best, pad(load(square.logs, entry, stop), -np.inf, entry, stop))
        row_best = largest(best)
        for entry in range(start, stop, WIDTH):
            offer = load(square.logs, entry, stop) - row_best
            raised = maximum(offer, at_cols(price, square.cols, entry, stop))
            if are_adjacent(square.cols, entry, stop):
                store(raised, price, square.cols[entry], square.cols[entry] + stop - entry)
            else:
                scatter(price, square.cols, entry, stop, raised)


@hot
def listed(square: Square, row: int) -> range:
    """Where a row's short list lies."""
    degree = square.row_start[row + 1] - square.row_start[row]
    return range(row * SHORTLIST, row * SHORTLIST + min(degree, SHORTLIST))


@hot
def relist(square: Square, market: Market, row: int) -> float:
    """Choose a row's short list afresh at today's prices, and return its best offer."""
    start, stop = square.row_start[row], square.row_start[row + 1]
    first, price, bound = row * SHORTLIST, market.price, -np.inf
    is_long = stop - start > SHORTLIST
    for pile in range(0, _PILES * is_long, WIDTH):
        best = second = third = broadcast(-np.inf)
        best_at = second_at = load(_PILE_NUMBERS, pile) + (start + 0.0)
        for lane in range(start + pile, stop, _PILES):
            offer = load(square.logs, lane, stop) - at_cols(price, square.cols, lane, stop)
            offer, at = pad(offer, -np.inf, lane, stop), load(_PILE_NUMBERS, 0) + (lane + 0.0)
            third = maximum(third, where_less(second, offer, second, offer))
            second_at = where_less(best, offer, best_at, where_less(second, offer, at, second_at))
            second = where_less(best, offer, best, maximum(second, offer))
            best_at, best = where_less(best, offer, at, best_at), maximum(best, offer)
        # The list's logs hold its entries for a moment.
        store(best_at, market.listed_logs, first + pile)
        store(second_at, market.listed_logs, first + _PILES + pile)
        bound = max(bound, largest(third))
    market.unlisted_bound[row], best_offer = bound, -np.inf
    for place in listed(square, row):
        entry = np.int64(market.listed_logs[place]) if is_long else start + place - first
        market.listed_cols[place], market.listed_logs[place] = (
            square.cols[entry],
            square.logs[entry],
        )
        best_offer = max(best_offer, square.logs[entry] - price[square.cols[entry]])
    return best_offer


@hot
def assign_greedily(square: Square, market: Market) -> None:
    """Start afresh from today's prices: give rows their best offers, the diagonal first."""
    for row in range(market.price.size):
        market.profit[row] = relist(square, market, row)
        entry, past = int(square.row_start[row]), int(square.row_start[row + 1])
        while past - entry > 1:
            middle = (entry + past) >> 1
            entry, past = (middle, past) if square.cols[middle] <= row else (entry, middle)
        is_best = square.logs[entry] - market.price[row] >= market.profit[row] - TIE
        market.owner[row] = row if is_best and square.cols[entry] == row else FREE
        market.col_of_row[row] = market.owner[row]
    for row in range(market.price.size):
        for place in listed(square, row):
            col = market.listed_cols[place]
            is_best = market.listed_logs[place] - market.price[col] >= market.profit[row] - TIE
            if is_best and market.owner[col] == FREE and market.col_of_row[row] == FREE:
                market.col_of_row[row], market.owner[col] = col, row
