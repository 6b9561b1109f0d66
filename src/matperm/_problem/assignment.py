"""The maximum-weight assignment, by shortest augmenting paths over short lists.

Columns have prices, and a row's profit is its best log weight less price. Each row remembers its
few best columns and a bound on the rest. Prices only rise, so the bound stays true, and a search
reads a whole row only on reaching that bound. The result is exact, and ties cannot make it cycle.
"""

from typing import NamedTuple

import numpy as np

from matperm._problem.heap import Heap, new_heap, pop, push
from matperm._problem.square import Square, filled
from matperm._problem.structure import FREE
from matperm._runtime.arrays import Floats, Indices
from matperm._runtime.compile import helper, hot
from matperm._runtime.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    gather,
    largest,
    load,
    maximum,
    pad,
    scatter,
    store,
)

_SHORTLIST = 12
# Gaps in log weight below this are rounding, and count as ties.
_TIE = 1e-13


class Market(NamedTuple):
    """An assignment with its dual variables: ``profit[i] + price[j] >= logs[i, j]`` throughout."""

    col_of_row: Indices
    owner: Indices
    profit: Floats
    price: Floats
    listed_cols: Indices  # _SHORTLIST to a row
    listed_logs: Floats
    unlisted_bound: Floats  # No column off a row's list offers it more


@hot
def at_cols(by_col: Floats, cols: Indices, start: int, entry: int, stop: int) -> Lanes:
    """``by_col`` at the columns of a row's entries from ``entry`` on. A full row needs no gather."""
    if stop - start == by_col.size:
        return load(by_col, entry - start, by_col.size)
    return gather(by_col, cols, entry, stop)


@hot
def _listed(square: Square, row: int) -> range:
    degree = square.row_start[row + 1] - square.row_start[row]
    return range(row * _SHORTLIST, row * _SHORTLIST + min(degree, _SHORTLIST))


@helper
def best_market(square: Square) -> Market:
    """Solve a square problem that has an assignment. Ties go to the diagonal where they can."""
    size = square.row_start.size - 1
    market = Market(
        filled(size, FREE),
        filled(size, FREE),
        np.empty(size, np.float64),
        np.empty(size, np.float64),
        np.empty(size * _SHORTLIST, np.int32),
        np.empty(size * _SHORTLIST, np.float64),
        np.empty(size, np.float64),
    )
    _set_opening_prices(square, market.price)
    for row in range(size):
        market.profit[row] = _relist(square, market, row)
    _assign_greedily(square, market)
    search = _Search(new_heap(2 * size), filled(size, FREE), filled(2 * size, FREE))
    for row in range(size):
        if market.col_of_row[row] == FREE:
            _augment(square, market, search, row)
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
def _relist(square: Square, market: Market, row: int) -> float:
    """Choose a row's short list afresh at today's prices, and return its best offer."""
    start, stop = square.row_start[row], square.row_start[row + 1]
    first, price = row * _SHORTLIST, market.price
    cols, logs = market.listed_cols, market.listed_logs
    best, worst, worst_place = -np.inf, np.inf, first
    for place in _listed(square, row):
        cols[place], logs[place] = (
            square.cols[start + place - first],
            square.logs[start + place - first],
        )
        offer = logs[place] - price[cols[place]]
        best = max(best, offer)
        if offer < worst:
            worst, worst_place = offer, place
    for lane_start in range(start + _SHORTLIST, stop, WIDTH):
        offers = load(square.logs, lane_start, stop) - at_cols(
            price, square.cols, start, lane_start, stop
        )
        if largest(pad(offers, -np.inf, lane_start, stop)) <= worst:
            continue
        for entry in range(lane_start, min(lane_start + WIDTH, stop)):
            offer = square.logs[entry] - price[square.cols[entry]]
            if offer > worst:
                cols[worst_place], logs[worst_place] = square.cols[entry], square.logs[entry]
                best, worst = max(best, offer), np.inf
                for place in range(first, first + _SHORTLIST):
                    offer = logs[place] - price[cols[place]]
                    worst_place = place if offer < worst else worst_place
                    worst = offer if offer < worst else worst
    market.unlisted_bound[row] = worst if stop - start > _SHORTLIST else -np.inf
    return best


@hot
def _assign_greedily(square: Square, market: Market) -> None:
    for row in range(market.price.size):
        entry, past = square.row_start[row], square.row_start[row + 1]
        while past - entry > 1:
            middle = (entry + past) // 2
            entry, past = (middle, past) if square.cols[middle] <= row else (entry, middle)
        is_best = square.logs[entry] - market.price[row] >= market.profit[row] - _TIE
        if square.cols[entry] == row and is_best:
            market.col_of_row[row], market.owner[row] = row, row
    for row in range(market.price.size):
        for place in _listed(square, row):
            col = market.listed_cols[place]
            is_best = market.listed_logs[place] - market.price[col] >= market.profit[row]
            if is_best and market.owner[col] == FREE and market.col_of_row[row] == FREE:
                market.col_of_row[row], market.owner[col] = col, row


class _Search(NamedTuple):
    """Dijkstra's state. Its items are the columns, and then each row's unlisted columns as one."""

    heap: Heap
    came_from: Indices
    touched: Indices


@hot
def _augment(square: Square, market: Market, search: _Search, root: int) -> None:
    """Give ``root`` a column along the cheapest path, and raise prices to match."""
    size, heap = market.price.size, search.heap
    price, profit, owner = market.price, market.profit, market.owner
    distance = heap.key
    n_touched = n_queued = 0
    end, end_distance = FREE, np.inf
    row, reached, whole_row = root, 0.0, False
    while True:
        base = (
            reached + profit[row]
            if not whole_row
            else _row_distance(market, distance, row) + profit[row]
        )
        if whole_row:
            cols, logs = square.cols, square.logs
            places = range(square.row_start[row], square.row_start[row + 1])
            _relist(square, market, row)
        else:
            cols, logs, places = market.listed_cols, market.listed_logs, _listed(square, row)
            unlisted = max(reached, base - market.unlisted_bound[row])
            if unlisted < end_distance:
                search.touched[n_touched] = size + row
                n_touched += 1
                n_queued = push(heap, n_queued, size + row, unlisted)
        for place in places:
            col = cols[place]
            through = max(reached, base + price[col] - logs[place])
            if through < end_distance and through < distance[col]:
                search.came_from[col] = row
                if owner[col] == FREE:
                    end, end_distance = col, through
                    continue
                if distance[col] == np.inf:
                    search.touched[n_touched] = col
                    n_touched += 1
                n_queued = push(heap, n_queued, col, through)
        if n_queued == 0 or distance[heap.items[0]] >= end_distance - _TIE:
            break
        item = pop(heap, n_queued)
        n_queued -= 1
        reached, whole_row = distance[item], item >= size
        row = item - size if whole_row else owner[item]

    profit[root] -= end_distance
    for item in search.touched[:n_touched]:
        if item < size and distance[item] < end_distance - _TIE:
            price[item] += end_distance - distance[item]
            profit[owner[item]] -= end_distance - distance[item]
        distance[item] = np.inf
    while end != FREE:
        row = search.came_from[end]
        owner[end] = row
        end, market.col_of_row[row] = market.col_of_row[row], end


@hot
def _row_distance(market: Market, distance: Floats, row: int) -> float:
    col = market.col_of_row[row]
    return 0.0 if col == FREE else float(distance[col])
