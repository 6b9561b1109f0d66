"""The assignment problem as a market: columns have prices, and each row wants its best offer.

An offer is a log weight less the column's price. Each row remembers its few best columns and a
bound on the rest. While prices only rise the bound stays true, so a search reads a whole row only
on reaching it.
"""

from typing import NamedTuple

import numpy as np

from matperm._problem.square import Square, at_cols, filled
from matperm._problem.structure import FREE
from matperm._runtime.arrays import Floats, Indices
from matperm._runtime.compile import hot, inlined
from matperm._runtime.lanes import WIDTH, broadcast, largest, load, maximum, pad, scatter, store

SHORTLIST = 12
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


@inlined
def open_market(square: Square) -> Market:
    """A market in which nothing is yet assigned, and no profit is set."""
    size = square.row_start.size - 1
    market = Market(
        filled(size, FREE),
        filled(size, FREE),
        np.empty(size, np.float64),
        np.empty(size, np.float64),
        np.empty(size * SHORTLIST, np.int32),
        np.empty(size * SHORTLIST, np.float64),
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
            raised = maximum(offer, at_cols(price, square.cols, start, entry, stop))
            if stop - start == price.size:
                store(raised, price, entry - start, price.size)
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
    first, price = row * SHORTLIST, market.price
    cols, logs = market.listed_cols, market.listed_logs
    best, worst, worst_place = -np.inf, np.inf, first
    for place in listed(square, row):
        entry = start + place - first
        cols[place], logs[place] = square.cols[entry], square.logs[entry]
        offer = logs[place] - price[cols[place]]
        best = max(best, offer)
        worst_place = place if offer < worst else worst_place
        worst = min(worst, offer)
    for lane in range(start + SHORTLIST, stop, WIDTH):
        offers = load(square.logs, lane, stop) - at_cols(price, square.cols, start, lane, stop)
        if largest(pad(offers, -np.inf, lane, stop)) <= worst:
            continue
        for entry in range(lane, min(lane + WIDTH, stop)):
            offer = square.logs[entry] - price[square.cols[entry]]
            if offer > worst:
                cols[worst_place], logs[worst_place] = square.cols[entry], square.logs[entry]
                best, worst = max(best, offer), np.inf
                for place in range(first, first + SHORTLIST):
                    offer = logs[place] - price[cols[place]]
                    worst_place = place if offer < worst else worst_place
                    worst = offer if offer < worst else worst
    market.unlisted_bound[row] = worst if stop - start > SHORTLIST else -np.inf
    return best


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
