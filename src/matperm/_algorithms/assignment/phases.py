"""Phases of the Hungarian method, which take all the shortest augmenting paths at once.

Among many ties, as in a 0/1 matrix, a search for a single path can read most of the block.
"""

import numpy as np

from matperm._algorithms.assignment.duals import TIE, PrimalDual
from matperm._kernels.arrays import Indices
from matperm._kernels.compile import hot, kernel
from matperm._kernels.containers import Heap, pop, push
from matperm._problem.blocks import FREE, Block
from matperm._problem.matching import match_rows


@kernel
def augment_in_phases(square: Block, state: PrimalDual, heap: Heap, abandoned: Indices) -> None:
    """Go on while each phase assigns half of the free rows, so that there are few phases."""
    size = state.col_dual.size
    row_start, cols = np.empty(size + 1, np.int32), np.empty(square.row_start[size], np.int32)
    before = 2 * size
    while True:
        _list_tight_entries(square, state, row_start, cols)
        n_free = match_rows(row_start, cols, state.row_of_col, abandoned)
        for col in range(size):
            if state.row_of_col[col] != FREE:
                state.col_of_row[state.row_of_col[col]] = col
        if abandoned[0] or not 0 < 2 * n_free <= before:
            return
        _tighten_shortest_paths(square, state, heap, n_free, abandoned)
        before = n_free


@hot
def _list_tight_entries(
    square: Block, state: PrimalDual, row_start: Indices, cols: Indices
) -> None:
    row_start[0] = count = 0
    for row in range(state.row_dual.size):
        for entry in range(square.row_start[row], square.row_start[row + 1]):
            cols[count] = col = square.cols[entry]
            count += square.logs[entry] - state.col_dual[col] >= state.row_dual[row] - TIE
        row_start[row + 1] = count


@hot
def _tighten_shortest_paths(
    square: Block, state: PrimalDual, heap: Heap, n_free: int, abandoned: Indices
) -> None:
    """Search from all free rows at once, and move the duals until each free column is reached."""
    size, distance = state.col_dual.size, heap.key
    n_queued = next_root = 0
    reached = 0.0
    while n_free and not abandoned[0]:
        if next_root < size:
            row, next_root = next_root, next_root + 1
            if state.col_of_row[row] != FREE:
                continue
        else:
            col = pop(heap, n_queued)
            n_queued -= 1
            row, reached = state.row_of_col[col], distance[col]
            if row == FREE:
                n_free -= 1
                continue
        for entry in range(square.row_start[row], square.row_start[row + 1]):
            col = square.cols[entry]
            slack = state.row_dual[row] + state.col_dual[col] - square.logs[entry]
            through = reached + (slack if slack > TIE else 0.0)
            if through < distance[col]:
                n_queued = push(heap, n_queued, col, through)
    for line in range(size):
        if state.col_of_row[line] == FREE:
            state.row_dual[line] -= reached
        if distance[line] < reached:
            state.col_dual[line] += reached - distance[line]
            if state.row_of_col[line] != FREE:
                state.row_dual[state.row_of_col[line]] -= reached - distance[line]
        distance[line] = np.inf
