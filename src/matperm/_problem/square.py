"""Any block as a square one, so that matching algorithms need no partial case.

A partial block A with unmatched weights u and v becomes ``[[A, diag(u²)], [diag(v²), Aᵀ]]``. An
assignment of that is two partial assignments of A that cover the same lines. So an entry is usable
in one exactly when it is in the other, and the best assignments agree.
"""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, inlined, jitable
from matperm._kernels.lanes import WIDTH, Lanes, gather, load
from matperm._problem.blocks import Block, is_partial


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
def are_adjacent(cols: Indices, entry: int, stop: int) -> bool:
    """Whether a row's next WIDTH entries lie side by side, and so need no gather or scatter."""
    last = min(entry + WIDTH, stop) - 1
    return bool(cols[np.uint32(last)] - cols[np.uint32(entry)] == last - entry)


@hot
def at_cols(by_col: Floats, cols: Indices, entry: int, stop: int) -> Lanes:
    """``by_col`` at the columns of a row's entries, from ``entry`` on."""
    if are_adjacent(cols, entry, stop):
        return load(by_col, cols[entry], cols[entry] + stop - entry)
    return gather(by_col, cols, entry, stop)


@jitable
def square_up(block: Block) -> Square:
    if not is_partial(block):
        return Square(block.row_start, block.cols, block.logs)
    size = block.row_unmatched.size + block.col_unmatched.size
    room = 2 * block.logs.size + size
    square = Square(
        np.empty(size + 2, np.int32), np.empty(room, np.int32), np.empty(room, np.float64)
    )
    _mirror(block, square)
    return Square(square.row_start[: size + 1], square.cols, square.logs)


@hot_kernel
def _mirror(block: Block, square: Square) -> None:
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    # Shifted by one, so that each row's write cursor ends as the next row's start.
    cursor = square.row_start
    cursor[0] = cursor[1] = 0
    for row in range(n_rows):
        stored = block.row_start[row + 1] - block.row_start[row]
        cursor[row + 2] = stored + (block.row_unmatched[row] > -np.inf)
    for col in range(n_cols):
        cursor[n_rows + col + 2] = block.col_unmatched[col] > -np.inf
    for col in block.cols:
        cursor[n_rows + col + 2] += 1
    for row in range(n_rows + n_cols):
        cursor[row + 2] += cursor[row + 1]
    for col in range(n_cols):
        _append(square, n_rows + col, col, 2 * block.col_unmatched[col])
    for row in range(n_rows):
        start, stop, first = block.row_start[row], block.row_start[row + 1], cursor[row + 1]
        cols, logs = block.cols[start:stop], block.logs[start:stop]
        to_cols, to_logs = square.cols[first:], square.logs[first:]
        for step in range(cols.size):
            to_cols[step], to_logs[step] = cols[step], logs[step]
        cursor[row + 1] += cols.size
        _append(square, row, n_cols + row, 2 * block.row_unmatched[row])
        for step in range(cols.size):
            _append(square, n_rows + cols[step], n_cols + row, logs[step])


@hot
def _append(square: Square, row: int, col: int, log: float) -> None:
    if log > -np.inf:
        entry = square.row_start[row + 1]
        square.cols[entry], square.logs[entry] = col, log
        square.row_start[row + 1] = entry + 1
