"""The matching and the strong components of a small square pattern, with each row as one word.

On such a pattern, the general searches would spend their time in set-up and mispredicted branches.
"""

import numpy as np

from matperm._kernels.arrays import Indices, Integers
from matperm._kernels.compile import hot
from matperm._kernels.lanes import trailing_zeros
from matperm._problem.blocks import FREE, Block, entries_of

# The sign bit is not used.
MOST_ROWS = 63


@hot
def label_by_bits(square: Block, owner: Indices, label: Indices, words: Integers) -> bool:
    """As ``match_rows`` and then Tarjan's method. Return False if there is no assignment.

    ``words`` is room for three for each row.
    """
    size = owner.size
    masks, reach = words[:size], words[size : 2 * size]
    for row in range(size):
        mask = 0
        for entry in entries_of(square.row_start, row):
            mask |= 1 << int(np.int64(square.cols[entry]))
        masks[row] = mask
    if not _match(masks, owner, reach, words[2 * size :]):
        return False
    for col in range(size):
        reach[col] = masks[np.uint32(owner[col])]
    # After Warshall's closure, two columns are in one component if they reach the same ones.
    for via in range(size):
        onward = reach[via]
        for col in range(size):
            reach[col] |= onward & -(reach[col] >> via & 1)
    for other in range(size):
        for col in range(size):
            label[col] = other if reach[col] == reach[other] else label[col]
    return True


@hot
def _match(masks: Integers, owner: Indices, col_of_row: Integers, came_from: Integers) -> bool:
    vacant = -1
    for root in range(masks.size):
        row, seen, pending, col_of_row[root] = np.int64(root), 0, 0, FREE
        while not masks[row] & vacant:
            fresh = masks[row] & ~seen
            seen, pending = seen | fresh, pending | fresh
            if not pending:
                return False
            while fresh:
                came_from[trailing_zeros(fresh)], fresh = row, fresh & (fresh - 1)
            row, pending = np.int64(owner[trailing_zeros(pending)]), pending & (pending - 1)
        col = trailing_zeros(masks[row] & vacant)
        vacant &= ~(1 << col)
        while col != FREE:
            owner[col], col_of_row[row], col = row, col, col_of_row[row]
            row = came_from[col]
    return True
