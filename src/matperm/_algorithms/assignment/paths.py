"""One shortest augmenting path, by Dijkstra's search (Jonker and Volgenant)."""

from typing import Any, NamedTuple

import numpy as np

from matperm._algorithms.assignment.duals import TIE, PrimalDual, renew_shortlist, shortlist_of
from matperm._kernels.arrays import Indices
from matperm._kernels.compile import hot, jitable
from matperm._kernels.containers import Heap, new_heap, pop, push
from matperm._problem.blocks import FREE, Block, entries_of


class Search(NamedTuple):
    """Its items are the columns, and then each row's unlisted columns as one."""

    heap: Heap
    came_from: Indices
    touched: Indices
    ready: Indices  # Columns that are reached at no further cost, and so need no heap


@jitable
def new_search(block: Block) -> Search:
    n_cols = block.col_unmatched.size
    size = block.row_unmatched.size + n_cols
    room = np.empty(size + 2 * n_cols, np.int32)
    return Search(new_heap(size), room[:n_cols], room[2 * n_cols :], room[n_cols : 2 * n_cols])


@hot
def augment(block: Block, state: PrimalDual, search: Search, root: int) -> tuple[int, float]:
    """Give ``root`` a column along the shortest augmenting path, and update the duals.

    The path ends at a free column, or at a row that goes without one. Return the work, in
    shortlists read, and the path's cost.
    """
    n_cols, heap, distance = state.col_dual.size, search.heap, search.heap.key
    n_touched = n_queued = n_ready = n_taken = work = 0
    row: Any = root
    end: Any = FREE
    last_row, length = root, np.inf
    reached, is_whole_row = 0.0, False
    while True:
        base = state.row_dual[np.uint32(row)]
        if is_whole_row:
            base += 0.0 if row == root else distance[state.col_of_row[row]]
            cols, logs, places = block.cols, block.logs, entries_of(block.row_start, row)
            renew_shortlist(block, state, row)
            work += int(np.int64(len(places))) >> 3
        else:
            cols, logs, places = state.listed_cols, state.listed_logs, shortlist_of(state, row)
            base, work = base + reached, work + 1
            alone = max(reached, base - block.row_unmatched[np.uint32(row)])
            unlisted = max(reached, base - state.unlisted_bound[np.uint32(row)])
            if alone < length:
                last_row, end, length = row, FREE, alone
            if unlisted < length:
                search.touched[n_touched] = n_cols + row
                n_touched += 1
                n_queued = push(heap, n_queued, n_cols + row, unlisted)
        for place in places:
            col: Any = np.uint32(cols[place])
            through = base + state.col_dual[col] - logs[place]
            through = through if through > reached + TIE else reached
            if through >= min(length, distance[col]):
                continue
            if state.row_of_col[col] == FREE:
                last_row, end, length = row, np.int64(col), through
                continue
            search.came_from[col] = row
            if distance[col] == np.inf:
                search.touched[np.uint32(n_touched)] = col
                n_touched += 1
                if through == reached:
                    search.ready[np.uint32(n_ready)], distance[col] = col, through
                    n_ready += 1
                    continue
            n_queued = push(heap, n_queued, int(np.int64(col)), through)
        if n_taken < n_ready and reached < length:
            item: Any = np.int64(search.ready[np.uint32(n_taken)])
            n_taken += 1
        elif n_queued and distance[heap.items[0]] < length - TIE:
            item = pop(heap, n_queued)
            n_queued -= 1
            reached = distance[np.uint32(item)]
        else:
            break
        is_whole_row = item >= n_cols
        row = item - n_cols if is_whole_row else np.int64(state.row_of_col[np.uint32(item)])
    state.row_dual[root] -= length
    _move_duals(state, search, n_touched, length)
    while True:
        if end != FREE:
            state.row_of_col[end] = last_row
        end, state.col_of_row[last_row] = state.col_of_row[last_row], end
        if last_row == root:
            return work, length
        last_row = search.came_from[end]


@hot
def _move_duals(state: PrimalDual, search: Search, n_touched: int, length: float) -> None:
    """Make the paths to all the columns nearer than ``length`` tight, and forget the search."""
    for index in range(n_touched):
        item = np.uint32(search.touched[index])
        rise, search.heap.key[item] = length - search.heap.key[item], np.inf
        if item < state.col_dual.size and rise > TIE:
            state.col_dual[item] += rise
            state.row_dual[np.uint32(state.row_of_col[item])] -= rise
