"""A sparse matrix of 3 x 3 blocks, with a symmetric pattern."""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.small import Matrix, nth_block, plus, put_block
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot


class BlockMatrix(NamedTuple):
    """A link joins two rows. Its halves, numbered 2k and 2k + 1, are its blocks in those rows."""

    row_sums: Floats  # A block for each row
    rows: Indices  # By half. The other half's row is its column.
    halves: Floats
    # A half's last row and column are 0 where no node can stay. It is then stored as 2 x 2.
    side: int = 3


@hot
def half_at(matrix: BlockMatrix, half: int) -> Matrix:
    if matrix.side == 3:
        return nth_block(matrix.halves, half)
    flat, first = matrix.halves, 4 * np.int64(np.uint32(half))
    return (
        (flat[first], flat[first + 1], 0.0),
        (flat[first + 2], flat[first + 3], 0.0),
        (0.0, 0.0, 0.0),
    )


@hot
def put_half(value: Matrix, matrix: BlockMatrix, half: int) -> None:
    if matrix.side == 3:
        put_block(value, matrix.halves, half)
    else:
        flat, first = matrix.halves, 4 * np.int64(np.uint32(half))
        flat[first], flat[first + 1] = value[0][0], value[0][1]
        flat[first + 2], flat[first + 3] = value[1][0], value[1][1]


@hot
def add_half(value: Matrix, matrix: BlockMatrix, half: int) -> None:
    put_half(plus(half_at(matrix, half), 1.0, value), matrix, half)
