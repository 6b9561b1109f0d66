"""A best assignment, by shortest augmenting paths (Jonker and Volgenant).

Its duals scale a block so that no weight is above 1, and so weights of any size fit in floats.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.assignment.duals import (
    TIE,
    PrimalDual,
    Shortlists,
    assign_greedily,
    new_shortlists,
    new_state,
    renew_shortlist,
    run_auction,
    shortlist_of,
)
from matperm._algorithms.assignment.phases import augment_in_phases
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.containers import Heap, filled, new_heap, pop, push
from matperm._kernels.elementary import exp
from matperm._kernels.interrupts import watching_flag
from matperm._kernels.lanes import WIDTH, load, store
from matperm._problem.blocks import (
    FEWEST_SLOTS_FOR_LONG_STEPS,
    FREE,
    Block,
    Square,
    at_cols,
    slot_count,
    square_up,
)

# Once shortest paths have read this many shortlists, and this many more for each row, an auction
# is the cheaper way on. Paths of length 0 are counted apart, since they call for phases instead.
_PATIENCE, _PATIENCE_PER_ROW = 40_000, 8


class Scaling(NamedTuple):
    """Logs to subtract from each row and column; the log permanent falls by their sum."""

    rows: Floats
    cols: Floats


class Assignment(NamedTuple):
    """A best assignment, and the scaling that puts its weights at 1 and no others above 1."""

    col_of_row: Indices  # FREE for an unassigned row
    scaling: Scaling


class _Search(NamedTuple):
    """Dijkstra's state. Its items are the columns, and then each row's unlisted columns as one."""

    heap: Heap
    came_from: Indices
    touched: Indices


def best_assignment(block: Block) -> Assignment:
    """Among tied assignments it favours the diagonal. Kernels call ``find_assignment``."""
    return watching_flag(slot_count(block) >= FEWEST_SLOTS_FOR_LONG_STEPS, find_assignment, block)


@jitable
def find_assignment(block: Block, abandoned: Indices) -> Assignment:
    """The result means nothing if the flag ``abandoned`` was set meanwhile."""
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    scaling = Scaling(np.empty(n_rows, np.float64), np.empty(n_cols, np.float64))
    assignment = Assignment(np.empty(n_rows, np.int32), scaling)
    _assign(square_up(block), assignment, new_shortlists(n_rows + n_cols), abandoned)
    return assignment


@kernel
def _assign(
    square: Square, assignment: Assignment, shortlists: Shortlists, abandoned: Indices
) -> None:
    n_rows, n_cols = assignment.scaling.rows.size, assignment.scaling.cols.size
    state, size = new_state(square, shortlists), square.row_start.size - 1
    search = _Search(new_heap(2 * size), filled(size, FREE), filled(2 * size, FREE))
    _solve(square, state, search, abandoned)
    # A partial block was solved beside its mirror image, and takes the mean of the two duals.
    is_doubled = state.col_dual.size > n_rows
    for row in range(n_rows):
        col = state.col_of_row[row]
        assignment.col_of_row[row] = col if col < n_cols else FREE
        mirrored = state.col_dual[n_cols + row] if is_doubled else state.row_dual[row]
        assignment.scaling.rows[row] = (state.row_dual[row] + mirrored) / 2
    for col in range(n_cols):
        mirrored = state.row_dual[n_rows + col] if is_doubled else state.col_dual[col]
        assignment.scaling.cols[col] = (state.col_dual[col] + mirrored) / 2


@jitable
def _solve(square: Square, state: PrimalDual, search: _Search, abandoned: Indices) -> None:
    size = state.col_dual.size
    for patience in (float(_PATIENCE + _PATIENCE_PER_ROW * size), np.inf):
        assign_greedily(square, state)
        work, tied_work, n_paths, length = 0, 0, 0, 0.0
        for row in range(size):
            if abandoned[0]:
                return
            if state.col_of_row[row] != FREE or work > patience:
                continue
            reads, distance = _augment(square, state, search, row)
            n_paths, length = n_paths + 1, length + distance
            if distance > TIE:
                work += reads
            elif (tied_work := tied_work + reads) > _PATIENCE + (square.row_start[size] >> 3):
                augment_in_phases(square, state, search.heap, abandoned)
                tied_work = 0
        if work <= patience:
            return
        run_auction(square, state, length / n_paths, abandoned)


@hot
def _augment(square: Square, state: PrimalDual, search: _Search, root: int) -> tuple[int, float]:
    """Give ``root`` a column along the shortest augmenting path, and update the duals.

    Return the work, in shortlists read, and the path's cost.
    """
    size, heap = state.col_dual.size, search.heap
    col_dual, row_dual, row_of_col, distance = (
        state.col_dual,
        state.row_dual,
        state.row_of_col,
        heap.key,
    )
    n_touched = n_queued = work = 0
    end, end_distance = FREE, np.inf
    row, reached, is_whole_row = root, 0.0, False
    while True:
        base = row_dual[row] + (0.0 if row == root else distance[state.col_of_row[row]])
        if is_whole_row:
            cols, logs = square.cols, square.logs
            places = range(np.int64(square.row_start[row]), np.int64(square.row_start[row + 1]))
            renew_shortlist(square, state, row)
            work += len(places) >> 3
        else:
            cols, logs, places = state.listed_cols, state.listed_logs, shortlist_of(square, row)
            work += 1
            unlisted = max(reached, base - state.unlisted_bound[row])
            if unlisted < end_distance:
                search.touched[n_touched] = size + row
                n_touched += 1
                n_queued = push(heap, n_queued, size + row, unlisted)
        for place in places:
            col = cols[place]
            through = max(reached, base + col_dual[col] - logs[place])
            if through < min(end_distance, distance[col]):
                search.came_from[col] = row
                if row_of_col[col] == FREE:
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
        row = item - size if is_whole_row else row_of_col[item]

    row_dual[root] -= end_distance
    for item in search.touched[:n_touched]:
        if item < size and distance[item] < end_distance - TIE:
            col_dual[item] += end_distance - distance[item]
            row_dual[row_of_col[item]] -= end_distance - distance[item]
        distance[item] = np.inf
    while end != FREE:
        row = search.came_from[end]
        row_of_col[end] = row
        end, state.col_of_row[row] = state.col_of_row[row], end
    return work, end_distance


@hot_kernel
def scale(block: Block, scaling: Scaling, weights: Floats) -> float:
    """Write the scaled linear weight of each slot; return the log of the factor taken out."""
    n_entries, n_rows = block.logs.size, block.row_unmatched.size
    taken_out = 0.0
    for row in range(n_rows):
        start, stop = block.row_start[row], block.row_start[row + 1]
        for entry in range(start, stop, WIDTH):
            col_scale = at_cols(scaling.cols, block.cols, entry, stop)
            logs = load(block.logs, entry, stop) - col_scale - scaling.rows[row]
            store(exp(logs), weights, entry, stop)
    slot = n_entries
    for unmatched, scales in (
        (block.row_unmatched, scaling.rows),
        (block.col_unmatched, scaling.cols),
    ):
        for line in range(0, scales.size, WIDTH):
            logs = load(unmatched, line, scales.size) - load(scales, line, scales.size)
            store(exp(logs), weights, slot + line, slot + scales.size)
        slot += scales.size
        for log in scales:
            taken_out += log
    return taken_out
