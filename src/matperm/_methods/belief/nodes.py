"""Which row shares a node with which column. This is all that tells the two methods apart."""

from typing import NamedTuple

import numpy as np

from matperm._problem.blocks import Block
from matperm._problem.structure import FREE
from matperm._runtime.arrays import Floats, Indices
from matperm._runtime.compile import inlined, kernel

# Plain integers, since Numba takes microseconds to recognise an enum argument.
NO_JOINING, ALONG_DIAGONAL, BY_BEST_ASSIGNMENT = range(3)


class Nodes(NamedTuple):
    """Row i is in node i. Columns that share no row's node have the nodes after those."""

    of_col: Indices
    size: int


@kernel
def join(block: Block, joining: int, col_of_row: Indices, weights: Floats, of_col: Indices) -> int:
    """Write each column's node, and return the number of nodes.

    ``col_of_row`` is the best assignment, and ``weights`` the slots as it scales them.
    """
    n_rows = block.row_unmatched.size
    for col in range(of_col.size):
        of_col[col] = FREE
    for row in range(n_rows):
        if joining == ALONG_DIAGONAL:
            of_col[row] = row
        elif joining == BY_BEST_ASSIGNMENT and col_of_row[row] != FREE:
            of_col[col_of_row[row]] = row
    if joining == BY_BEST_ASSIGNMENT:
        _join_leftovers(block, col_of_row, weights, of_col)
    size = n_rows
    for col in range(of_col.size):
        if of_col[col] == FREE:
            of_col[col] = size
            size += 1
    return size


@inlined
def _join_leftovers(block: Block, col_of_row: Indices, weights: Floats, of_col: Indices) -> None:
    """Join unassigned lines that share an entry, heaviest first, whatever their order.

    Each row proposes to its best column, and moves on if a heavier row displaces it.
    """
    offer = np.empty(of_col.size, np.float64)
    for col in range(of_col.size):
        offer[col] = -1.0 if of_col[col] == FREE else np.inf
    for first in range(col_of_row.size):
        row = first if col_of_row[first] == FREE else FREE
        while row != FREE:
            best, best_weight = FREE, -1.0
            for entry in range(block.row_start[row], block.row_start[row + 1]):
                if weights[entry] > best_weight and weights[entry] > offer[block.cols[entry]]:
                    best, best_weight = block.cols[entry], weights[entry]
            if best == FREE:
                break
            offer[best] = best_weight
            row, of_col[best] = of_col[best], row
