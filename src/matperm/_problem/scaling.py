"""Scaling in the log domain, so that weights of any size fit in floats."""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot_kernel, jitable, kernel
from matperm._kernels.elementary import exp
from matperm._kernels.lanes import WIDTH, load, store
from matperm._problem.assignment import best_market
from matperm._problem.blocks import Block
from matperm._problem.market import Shortlists, new_shortlists
from matperm._problem.square import Square, at_cols, square_up
from matperm._problem.structure import FREE


class Scaling(NamedTuple):
    """Logs to subtract from each row and column; the log permanent falls by their sum."""

    rows: Floats
    cols: Floats


class Assignment(NamedTuple):
    """A best assignment, and the scaling that puts its weights at 1 and no others above 1."""

    col_of_row: Indices  # FREE for an unassigned row
    scaling: Scaling


@jitable
def best_assignment(block: Block) -> Assignment:
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    scaling = Scaling(np.empty(n_rows, np.float64), np.empty(n_cols, np.float64))
    assignment = Assignment(np.empty(n_rows, np.int32), scaling)
    _assign(square_up(block), assignment, new_shortlists(n_rows + n_cols))
    return assignment


@kernel
def _assign(square: Square, assignment: Assignment, shortlists: Shortlists) -> None:
    n_rows, n_cols = assignment.scaling.rows.size, assignment.scaling.cols.size
    market = best_market(square, shortlists)
    # A partial block was solved beside its mirror image, and takes the mean of the two duals.
    is_doubled = market.price.size > n_rows
    for row in range(n_rows):
        col = market.col_of_row[row]
        assignment.col_of_row[row] = col if col < n_cols else FREE
        mirrored = market.price[n_cols + row] if is_doubled else market.profit[row]
        assignment.scaling.rows[row] = (market.profit[row] + mirrored) / 2
    for col in range(n_cols):
        mirrored = market.profit[n_rows + col] if is_doubled else market.price[col]
        assignment.scaling.cols[col] = (market.price[col] + mirrored) / 2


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
