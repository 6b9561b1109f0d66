"""The maximum-weight assignment, by shortest augmenting paths. Exact, and ties cannot trap it."""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Indices
from matperm._kernels.compile import hot, inlined
from matperm._kernels.heap import Heap, new_heap, pop, push
from matperm._problem.auction import improve_prices
from matperm._problem.market import (
    TIE,
    Market,
    Shortlists,
    assign_greedily,
    listed,
    open_market,
    relist,
)
from matperm._problem.square import Square, filled
from matperm._problem.structure import FREE

# After reading this many short lists, and this many more for each row, an auction is cheaper.
_PATIENCE, _PATIENCE_PER_ROW = 40_000, 8


class _Search(NamedTuple):
    """Dijkstra's state. Its items are the columns, and then each row's unlisted columns as one."""

    heap: Heap
    came_from: Indices
    touched: Indices


@inlined
def best_market(square: Square, shortlists: Shortlists) -> Market:
    """Solve a square problem that has an assignment. Ties go to the diagonal where they can."""
    market = open_market(square, shortlists)
    size = market.price.size
    _solve(square, market, _Search(new_heap(2 * size), filled(size, FREE), filled(2 * size, FREE)))
    return market


@hot
def _solve(square: Square, market: Market, search: _Search) -> None:
    size = market.price.size
    for patience in (float(_PATIENCE + _PATIENCE_PER_ROW * size), np.inf):
        assign_greedily(square, market)
        work, n_paths, length = 0, 0, 0.0
        for row in range(size):
            if market.col_of_row[row] == FREE and work <= patience:
                reads, distance = _augment(square, market, search, row)
                work, n_paths, length = work + reads, n_paths + 1, length + distance
        if work <= patience:
            return
        improve_prices(square, market, length / n_paths)


@hot
def _augment(square: Square, market: Market, search: _Search, root: int) -> tuple[int, float]:
    """Give ``root`` a column along the cheapest path, and raise prices to match.

    Return the work, in short lists read, and the path's cost.
    """
    size, heap = market.price.size, search.heap
    price, profit, owner, distance = market.price, market.profit, market.owner, heap.key
    n_touched = n_queued = work = 0
    end, end_distance = FREE, np.inf
    row, reached, is_whole_row = root, 0.0, False
    while True:
        base = profit[row] + (0.0 if row == root else distance[market.col_of_row[row]])
        if is_whole_row:
            cols, logs = square.cols, square.logs
            places = range(np.int64(square.row_start[row]), np.int64(square.row_start[row + 1]))
            relist(square, market, row)
            work += len(places) >> 3
        else:
            cols, logs, places = market.listed_cols, market.listed_logs, listed(square, row)
            work += 1
            unlisted = max(reached, base - market.unlisted_bound[row])
            if unlisted < end_distance:
                search.touched[n_touched] = size + row
                n_touched += 1
                n_queued = push(heap, n_queued, size + row, unlisted)
        for place in places:
            col = cols[place]
            through = max(reached, base + price[col] - logs[place])
            if through < min(end_distance, distance[col]):
                search.came_from[col] = row
                if owner[col] == FREE:
                    end, end_distance = col, through
                    continue
                if distance[col] == np.inf:
                    search.touched[n_touched] = col
                    n_touched += 1
                n_queued = push(heap, n_queued, col, through)
        if n_queued == 0 or distance[heap.items[0]] >= end_distance - TIE:
            break
        item = pop(heap, n_queued)
        n_queued -= 1
        reached, is_whole_row = distance[item], item >= size
        row = item - size if is_whole_row else owner[item]

    profit[root] -= end_distance
    for item in search.touched[:n_touched]:
        if item < size and distance[item] < end_distance - TIE:
            price[item] += end_distance - distance[item]
            profit[owner[item]] -= end_distance - distance[item]
        distance[item] = np.inf
    while end != FREE:
        row = search.came_from[end]
        owner[end] = row
        end, market.col_of_row[row] = market.col_of_row[row], end
    return work, end_distance
