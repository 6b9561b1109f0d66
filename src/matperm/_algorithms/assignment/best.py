"""A best assignment, by shortest augmenting paths, with an auction or phases where those are slow.

Its duals scale a block so that no weight is above 1, and so weights of any size fit in floats.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.assignment.auction import run_auction
from matperm._algorithms.assignment.duals import (
    TIE,
    PrimalDual,
    assign_greedily,
    has_optional_cols,
    list_rows,
    new_state,
    reduce_columns,
)
from matperm._algorithms.assignment.paths import Search, augment, new_search
from matperm._algorithms.assignment.phases import augment_in_phases
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.interrupts import watching_flag
from matperm._problem.blocks import (
    FEWEST_SLOTS_FOR_LONG_STEPS,
    FREE,
    Block,
    slot_count,
    square_up,
    transposed,
)
from matperm._runtime.parts import row_parts
from matperm._runtime.work import SERIAL, Runner

# Once shortest paths have read this many shortlists, and one more for each row, an auction is the
# cheaper way on. Paths whose lengths tie are counted apart, since they call for phases instead.
_PATIENCE = 2000
_READS_PER_SQUARED_ROW = 64
# The forms in which a block is solved. Only the last suits every block, and an auction.
_AS_GIVEN, _TRANSPOSED, _SQUARE = range(3)
# In the first two, duals start at the unmatched logs. Lower ones than this would round away ties.
_LOWEST_START = -64.0


class Scaling(NamedTuple):
    """Logs to subtract from each row and column; the log permanent falls by their sum."""

    rows: Floats
    cols: Floats


class Assignment(NamedTuple):
    """A best assignment, and the scaling that puts its weights at 1 and no others above 1."""

    col_of_row: Indices  # FREE for an unassigned row
    scaling: Scaling


def best_assignment(block: Block, runner: Runner = SERIAL) -> Assignment:
    """Among tied assignments it favours the diagonal. Kernels call ``find_assignment``.

    A large block is solved from here, where threads can share the passes over its entries, and
    NumPy puts the arrays on huge pages.
    """
    if slot_count(block) < FEWEST_SLOTS_FOR_LONG_STEPS:
        return watching_flag(False, find_assignment, block)
    best = _new_assignment(block)
    for form in (_first_form(block), _SQUARE):
        posed = _posed(block, form)
        state = _started(posed, runner)
        if watching_flag(True, _solve, posed, state):
            break
    _read_off(state, form, best)
    return best


def _started(block: Block, runner: Runner) -> PrimalDual:
    state = new_state(block)
    parts = row_parts(block.row_unmatched.size, block.logs.size, runner, state.col_dual.size)
    duals = np.empty((len(parts), state.col_dual.size))
    runner.together(lambda k: reduce_columns(block, duals[k], *parts[k]), range(len(parts)))
    duals.max(axis=0, out=state.col_dual)
    runner.together(lambda part: list_rows(block, state, *part), parts)
    return state


@jitable
def find_assignment(block: Block, abandoned: Indices) -> Assignment:
    """The result means nothing if the flag ``abandoned`` was set meanwhile."""
    best = _new_assignment(block)
    assign(block, best, abandoned)
    return best


@kernel
def assign(block: Block, best: Assignment, abandoned: Indices) -> None:
    """As ``find_assignment``, into arrays that the caller has."""
    for form in (_first_form(block), _SQUARE):
        posed = _posed(block, form)
        if _assign_posed(posed, new_state(posed), form, best, abandoned):
            return


@hot
def _assign_posed(
    posed: Block, state: PrimalDual, form: int, best: Assignment, abandoned: Indices
) -> bool:
    reduce_columns(posed, state.col_dual, 0, posed.row_unmatched.size)
    list_rows(posed, state, 0, posed.row_unmatched.size)
    is_solved = _solve(posed, state, abandoned)
    if is_solved:
        _read_off(state, form, best)
    return is_solved


@jitable
def _new_assignment(block: Block) -> Assignment:
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    scaling = Scaling(np.empty(n_rows, np.float64), np.empty(n_cols, np.float64))
    return Assignment(np.empty(n_rows, np.int32), scaling)


@hot_kernel
def _first_form(block: Block) -> int:
    """If all the longer side's lines are optional, paths from the other side are enough."""
    is_tall, lowest = block.row_unmatched.size > block.col_unmatched.size, 0.0
    for log in block.row_unmatched if is_tall else block.col_unmatched:
        lowest = min(lowest, log)
    return _SQUARE if lowest < _LOWEST_START else _TRANSPOSED if is_tall else _AS_GIVEN


@jitable
def _posed(block: Block, form: int) -> Block:
    if form == _AS_GIVEN:
        return block
    return transposed(block) if form == _TRANSPOSED else square_up(block)


@hot_kernel
def _read_off(state: PrimalDual, form: int, best: Assignment) -> None:
    """A block that was solved beside its mirror image takes the mean of the two duals."""
    n_rows, n_cols = best.scaling.rows.size, best.scaling.cols.size
    partner, of_rows, of_cols = state.col_of_row, state.row_dual, state.col_dual
    if form == _TRANSPOSED:
        partner, of_rows, of_cols = state.row_of_col, of_cols, of_rows
    is_doubled = of_rows.size > n_rows
    for row in range(n_rows):
        best.col_of_row[row] = partner[row] if partner[row] < n_cols else FREE
        mirrored = of_cols[n_cols + row] if is_doubled else of_rows[row]
        best.scaling.rows[row] = (of_rows[row] + mirrored) / 2
    for col in range(n_cols):
        mirrored = of_rows[n_rows + col] if is_doubled else of_cols[col]
        best.scaling.cols[col] = (of_cols[col] + mirrored) / 2


@kernel
def _solve(block: Block, state: PrimalDual, abandoned: Indices) -> bool:
    """Return False if it gives up, which it does only where some columns are optional."""
    return _solve_with(block, state, new_search(block), abandoned)


@hot
def _solve_with(block: Block, state: PrimalDual, search: Search, abandoned: Indices) -> bool:
    size, is_full = state.row_dual.size, not has_optional_cols(block)
    patience = float(_PATIENCE + size)
    if not is_full:
        # Giving up means starting again on the square form, which costs about this many reads.
        patience += _READS_PER_SQUARED_ROW * size + (block.logs.size >> 1)
    assign_greedily(block, state)
    row = work = tied_work = n_paths = 0
    last_length = total_length = 0.0
    while row < size and not abandoned[0]:
        if state.col_of_row[row] == FREE:
            reads, length = augment(block, state, search, row)
            n_paths, total_length = n_paths + 1, total_length + length
            is_tie = is_full and (length <= TIE or abs(length - last_length) <= TIE)
            work, tied_work = work + reads * (not is_tie), tied_work + reads * is_tie
            last_length = length if length > TIE else last_length
        row += 1
        if tied_work > _PATIENCE + (block.logs.size >> 3):
            augment_in_phases(block, state, search.heap, abandoned)
            tied_work = 0
        elif work > patience and row < size:
            if not is_full:
                return False
            run_auction(block, state, 2 * total_length / n_paths, abandoned)
            row, patience = 0, np.inf
    if not is_full and size == state.col_dual.size:
        _centre(block, state)
    return True


@hot
def _centre(block: Block, state: PrimalDual) -> None:
    """Share between the sides what the rows have to spare over their unmatched logs.

    Otherwise the scaling would favour free columns, and iterations would start far from balance.
    """
    spare = np.inf
    for row in range(state.row_dual.size):
        spare = min(spare, state.row_dual[row] - block.row_unmatched[row])
    shift = min(spare / 2, -_LOWEST_START) if spare > TIE else 0.0
    for line in range(state.row_dual.size):
        state.row_dual[line] -= shift
        state.col_dual[line] += shift
