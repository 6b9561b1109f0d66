"""Which rows the modified method joins to which columns, for later runs to hold fixed."""

import numpy as np

from matperm._algorithms.assignment.best import find_assignment
from matperm._algorithms.bethe.graph import BY_BEST_ASSIGNMENT, Nodes, number_nodes
from matperm._kernels.arrays import Indices
from matperm._kernels.compile import kernel
from matperm._problem.blocks import FREE, Blocks, block_at


@kernel
def find_joined(blocks: Blocks, joined: Indices, abandoned: Indices) -> None:
    """Write each row's column, or FREE, in the places of ``blocks.row_start``."""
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
