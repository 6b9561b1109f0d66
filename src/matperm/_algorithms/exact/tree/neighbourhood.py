"""A connected part of a large sparse block, which has a narrow tree if the block has."""

import numpy as np

from matperm._problem.blocks import Block

_FEWEST_ROWS, _MOST_ENTRIES_PER_ROW = 20_000, 200
# In a random sparse block, a smaller share of the rows would hold hardly any cycles. Where
# rows are long, it takes only as many entries as there are rows.
_SHARE = 1 / 8


def neighbourhood(block: Block) -> Block | None:
    """The rows nearest to the first, with weights of 1. None if the block is small or dense."""
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    if n_rows < _FEWEST_ROWS or block.logs.size > _MOST_ENTRIES_PER_ROW * n_rows:
        return None
    from scipy import sparse
    from scipy.sparse.csgraph import breadth_first_order

    n_lines, starts = n_rows + n_cols, np.pad(block.row_start, (0, n_cols), "edge")
    graph = sparse.csr_array((block.logs, block.cols + n_rows, starts), (n_lines, n_lines))
    order = breadth_first_order(graph, 0, directed=False, return_predecessors=False)
    is_near = np.zeros(n_rows, bool)
    is_near[order[order < n_rows][: int(n_rows * min(_SHARE, n_rows / block.logs.size))]] = True
    degrees = np.diff(block.row_start)
    used, cols = np.unique(block.cols[is_near.repeat(degrees)], return_inverse=True)
    # The other rows may take the columns that they share with the part.
    is_shared = np.bincount(cols) < np.bincount(block.cols)[used]
    return Block(
        np.concatenate(([0], np.cumsum(degrees[is_near])), dtype=np.int32),
        cols.astype(np.int32),
        np.zeros(cols.size),
        block.row_unmatched[is_near],
        np.where(is_shared, 0.0, block.col_unmatched[used]),
    )
