"""Any block as a square one, so that matching algorithms need no partial case.

A partial block A with unmatched weights u and v becomes ``[[A, diag(u²)], [diag(v²), Aᵀ]]``. An
assignment of that is two partial assignments of A that cover the same lines. So an entry is usable
in one exactly when it is in the other, and the best assignments agree.
"""

from typing import NamedTuple

import numpy as np

from matperm._problem.blocks import Block, is_partial
from matperm._runtime.arrays import Floats, Indices
from matperm._runtime.compile import helper, hot, inlined
from matperm._runtime.lanes import Lanes, gather, load


class Square(NamedTuple):
    """Log weights in CSR form. The block's rows and columns come first and keep their numbers."""

    row_start: Indices
    cols: Indices
    logs: Floats


@inlined
def filled(size: int, value: int) -> Indices:
    array = np.empty(size, np.int32)
    for index in range(size):
        array[index] = value
    return array


@hot
def at_cols(by_col: Floats, cols: Indices, start: int, entry: int, stop: int) -> Lanes:
    """``by_col`` at the columns of a row's entries, from ``entry`` on."""
    if stop - start == by_col.size:  # A full row needs no gather.
        return load(by_col, entry - start, by_col.size)
    return gather(by_col, cols, entry, stop)


@helper
def square_up(block: Block) -> Square:
    if not is_partial(block):
        return Square(block.row_start, block.cols, block.logs)
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    size = n_rows + n_cols
    # Shifted by one, so that each row's write cursor ends as the next row's start.
    cursor = filled(size + 2, 0)
    for row in range(n_rows):
        stored = block.row_start[row + 1] - block.row_start[row]
        cursor[row + 2] = stored + (block.row_unmatched[row] > -np.inf)
    for col in range(n_cols):
        cursor[n_rows + col + 2] = block.col_unmatched[col] > -np.inf
    for col in block.cols:
        cursor[n_rows + col + 2] += 1
    for row in range(size):
        cursor[row + 2] += cursor[row + 1]
    stored = int(cursor[size + 1])
    square = Square(cursor, np.empty(stored, np.int32), np.empty(stored, np.float64))
    for col in range(n_cols):
        _append(square, n_rows + col, col, 2 * block.col_unmatched[col])
    for row in range(n_rows):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            col = block.cols[entry]
            _append(square, row, col, block.logs[entry])
            _append(square, n_rows + col, n_cols + row, block.logs[entry])
        _append(square, row, n_cols + row, 2 * block.row_unmatched[row])
    return Square(cursor[: size + 1], square.cols, square.logs)


@hot
def _append(square: Square, row: int, col: int, log: float) -> None:
    if log > -np.inf:
        entry = square.row_start[row + 1]
        square.cols[entry], square.logs[entry] = col, log
        square.row_start[row + 1] = entry + 1
