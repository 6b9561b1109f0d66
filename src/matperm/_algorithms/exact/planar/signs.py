"""Signs for a planar block's entries, under which every assignment adds to the determinant.

Fix one assignment, and let each other entry lead from its row to the row that holds its column.
Any other assignment differs along cycles of these steps, so all terms agree if every cycle has an
odd number of positive steps. Kasteleyn showed that a planar block has such signs. They are then
forced, once those of a spanning tree are chosen, since each further step closes a cycle (Vazirani
and Yannakakis). So no embedding is needed, only the knowledge that one exists.
"""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel
from matperm._problem.blocks import Block

_UNSEEN = -1


class _Search(NamedTuple):
    """A depth-first search. Each finished row keeps a path to a row that is still on the stack."""

    depth: Indices
    cursor: Indices  # Each row's next entry
    stack: Indices
    exit: Indices  # The end of the path that leads nearest to the root
    parity: Floats  # Of that path: -1 if it has an odd number of positive steps
    is_finished: Indices


def kasteleyn_signs(block: Block, col_of_row: Indices) -> Floats:
    """By entry, given any assignment. Its own entries are positive."""
    n, signs = col_of_row.size, np.zeros(block.logs.size)
    rows, zeros = np.arange(n, dtype=np.int32), np.zeros(n, np.int32)
    search = _Search(zeros + _UNSEEN, block.row_start.copy(), zeros.copy(), rows, np.ones(n), zeros)
    _sign_steps(block.row_start, np.argsort(col_of_row).astype(np.int32)[block.cols], search, signs)
    return signs


@hot
def _path_to_stack(search: _Search, row: int) -> tuple[int, float]:
    """Its end and its parity. Paths are halved on the way, as in a union-find."""
    parity = 1.0
    while search.is_finished[row]:
        onward = search.exit[row]
        if search.is_finished[onward]:
            search.exit[row] = search.exit[onward]
            search.parity[row] *= search.parity[onward]
        parity *= search.parity[row]
        row = search.exit[row]
    return row, parity


@hot_kernel
def _sign_steps(row_start: Indices, heads: Indices, search: _Search, signs: Floats) -> None:
    depth, cursor, stack = search.depth, search.cursor, search.stack
    top = depth[0] = 0
    while top >= 0:
        row = stack[top]
        entry = cursor[row]
        if entry == row_start[row + 1]:
            search.is_finished[row] = True
            top -= 1
        elif depth[heads[entry]] == _UNSEEN:
            top += 1
            stack[top], depth[heads[entry]], signs[entry] = heads[entry], top, -1.0
        else:
            end, parity = _path_to_stack(search, heads[entry])
            # The step, that path and the stack's negative steps make a cycle.
            signs[entry] = parity if signs[entry] == 0 else signs[entry]
            if depth[end] < depth[search.exit[row]]:
                search.exit[row], search.parity[row] = end, -signs[entry] * parity
            cursor[row] += 1
