"""Which rows the modified method joins to which columns, and the numbering of the nodes."""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.assignment.best import find_assignment
from matperm._algorithms.bethe.graph import ALONG_DIAGONAL, BY_BEST_ASSIGNMENT, NO_JOINING
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, kernel
from matperm._kernels.containers import filled
from matperm._problem.blocks import FREE, Block, Blocks, block_at, entries_of

# Fewer nodes than this fit in the cache, so their order does not matter.
_FEWEST_TO_RENUMBER = 2000


class Nodes(NamedTuple):
    """The first nodes hold a row each. Columns joined to no row have the nodes after those."""

    rows: Indices  # Each of those nodes' row
    of_col: Indices  # Each column's node


@kernel
def number_nodes(block: Block, joining: int, col_of_row: Indices, nodes: Nodes) -> int:
    """Fill in ``nodes`` from the best assignment, and return how many there are."""
    (rows, of_col), n_rows, n_cols = nodes, nodes.rows.size, nodes.of_col.size
    owner, partner = filled(n_cols, FREE), filled(n_rows, FREE)
    for row in range(n_rows):
        rows[row] = row
        if joining == ALONG_DIAGONAL or col_of_row[row] != FREE:
            owner[row if joining == ALONG_DIAGONAL else col_of_row[row]] = row
    if joining == BY_BEST_ASSIGNMENT:
        _join_leftovers(block, col_of_row, owner, np.empty(n_cols, np.float64))
    if n_rows >= _FEWEST_TO_RENUMBER:
        _order_breadth_first(block, owner, rows, filled(n_rows, 0))
    for col in range(n_cols):
        of_col[col] = FREE
        if owner[col] != FREE:
            partner[owner[col]] = col
    size = n_rows
    for node in range(n_rows):
        if partner[rows[node]] != FREE:
            of_col[partner[rows[node]]] = size if joining == NO_JOINING else node
            size += joining == NO_JOINING
    for col in range(n_cols):
        if of_col[col] == FREE:
            of_col[col] = size
            size += 1
    return size


@hot
def _join_leftovers(block: Block, col_of_row: Indices, owner: Indices, held: Floats) -> None:
    """Join unassigned lines that share an entry, heaviest first, whatever their order.

    Each row proposes to its best column, and moves on if a heavier row displaces it.
    """
    for col in range(owner.size):
        held[col] = -np.inf if owner[col] == FREE else np.inf
    for first in range(col_of_row.size):
        row = first if col_of_row[first] == FREE else FREE
        while row != FREE:
            best, best_weight = FREE, -np.inf
            for entry in range(block.row_start[row], block.row_start[row + 1]):
                col = block.cols[entry]
                weight = block.logs[entry] - (block.row_unmatched[row] + block.col_unmatched[col])
                if weight > best_weight and weight > held[col]:
                    best, best_weight = col, weight
            if best == FREE:
                break
            held[best] = best_weight
            row, owner[best] = owner[best], row


@hot
def _order_breadth_first(block: Block, owner: Indices, rows: Indices, is_placed: Indices) -> None:
    """Put neighbours near each other in memory."""
    placed = visited = 0
    for root in range(rows.size):
        if not is_placed[root]:
            rows[placed], is_placed[root] = root, True
            placed += 1
        while visited < placed < rows.size:
            for entry in entries_of(block.row_start, rows[visited]):
                row = owner[np.uint32(block.cols[entry])]
                if row != FREE and not is_placed[row]:
                    rows[placed], is_placed[row] = row, True
                    placed += 1
            visited += 1


@kernel
def find_joined(blocks: Blocks, joined: Indices, abandoned: Indices) -> None:
    """Write each row's column, or FREE, in the places of ``blocks.row_start``.

    Later runs can then hold the graph fixed while the weights change.
    """
    for index in range(blocks.spans.size):
        block, first = block_at(blocks, index), blocks.spans[index]["row"]
        n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
        nodes = Nodes(np.empty(n_rows, np.int32), np.empty(n_cols, np.int32))
        col_of_row = find_assignment(block, abandoned).col_of_row
        if abandoned[0]:
            return
        number_nodes(block, BY_BEST_ASSIGNMENT, col_of_row, nodes)
        for row in range(n_rows):
            joined[first + row] = FREE
        for col in range(n_cols):
            if nodes.of_col[col] < n_rows:
                joined[first + nodes.rows[nodes.of_col[col]]] = col
