"""Assignments as users get them: each row's column, masked where it has none."""

from typing import Any

import numpy as np

from matperm._kernels.arrays import Indices
from matperm._kernels.compile import hot_kernel
from matperm._problem.blocks import FREE, Blocks
from matperm._problem.problem import Problem
from matperm._problem.weights import Weights

_OUT_OF_RANGE = np.iinfo(np.int32).max


def placed_columns(problem: Problem, blocks: Blocks, local: Indices) -> Indices:
    """``[member, assignment, row]``, from the blocks' own columns by ``[assignment, row]``."""
    placed = np.full((len(problem.values), len(local), problem.n_rows), FREE, np.int32)
    _place(problem, blocks, local, placed)
    return placed


def shaped_columns(weights: Weights, placed: Indices, has_gaps: bool = False) -> Any:
    """Indexing ignores a mask, and would read -1 as a column, so that index is replaced."""
    *stack, n_rows, n_cols = weights.matrix.shape
    columns = placed.reshape(*stack, *placed.shape[1:])
    if not (has_gaps or weights.unmatched_rows is not None or n_rows > n_cols):
        return columns
    is_unassigned = columns == FREE
    np.minimum(columns.view(np.uint32), _OUT_OF_RANGE, out=columns.view(np.uint32))
    return np.ma.MaskedArray(columns, is_unassigned, fill_value=FREE)


@hot_kernel
def _place(problem: Problem, blocks: Blocks, local: Indices, placed: Indices) -> None:
    """Write the blocks' draws, and the forced pairs, under the input's own rows and columns."""
    stored, positions = problem.values.shape[1], blocks.positions
    first_col = stored + problem.n_rows
    for index in range(blocks.spans.size):
        span = blocks.spans[index]
        member, first_row = span["member"], span["row"]
        rows_slot = span["slot"] + span["n_entries"]
        cols_slot = rows_slot + span["n_rows"]
        for draw in range(len(local)):
            for line in range(span["n_rows"]):
                chosen, row = local[draw, first_row + line], positions[rows_slot + line] - stored
                if chosen != FREE:
                    placed[member, draw, row] = positions[cols_slot + chosen] - first_col
    for member in range(blocks.members.size):
        record, row = blocks.members[member], 0
        # Forced slots are in the order of their rows.
        for position in positions[record["forced_start"] : record["forced_stop"]]:
            if position >= stored:
                continue
            if problem.row_start.size:
                while problem.row_start[row + 1] <= position:
                    row += 1
                col = problem.cols[position]
            else:
                row, col = position // problem.n_cols, position % problem.n_cols
            for draw in range(len(local)):
                placed[member, draw, row] = col
