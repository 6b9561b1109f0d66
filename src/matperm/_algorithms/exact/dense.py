"""A block as a dense matrix whose rows are its longer side, and the way back."""

import math
from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.lanes import WIDTH, broadcast, load, pad, store
from matperm._problem.blocks import Block, count_finite


class Shape(NamedTuple):
    """How a block lies in a Dense. Its shorter side gives the columns.

    Columns past the block's own take the rows that stay unassigned, which makes the matrix square.
    """

    n_rows: int
    n_cols: int
    stride: int


class Dense(NamedTuple):
    """Room for a matrix. Its rows are ``stride`` apart, and padded with zeros."""

    entries: Floats  # One more row holds the columns' unmatched weights; then come the others
    row_unmatched: Floats
    row_scale: Floats
    col_scale: Floats
    taken_out: Floats  # The log of the factor removed, as a large and a small part; its parts' size


@jitable
def padded(count: int) -> int:
    return (count + WIDTH - 1) // WIDTH * WIDTH


@jitable
def shape_of(block: Block, square: bool) -> Shape:
    sides = block.row_unmatched.size, block.col_unmatched.size
    n_rows = max(sides[0], sides[1])
    n_cols = n_rows if square else min(sides[0], sides[1])
    return Shape(n_rows, n_cols, padded(n_cols))


@jitable
def aligned(size: int) -> Floats:
    """Lanes that straddle two cache lines load at half speed."""
    room = np.empty(size + WIDTH, np.float64)
    return room[(WIDTH - int(room.ctypes.data) // 8 % WIDTH) % WIDTH :]


@jitable
def new_dense(n_rows: int, stride: int) -> Dense:
    lines = (n_rows + 1) * stride, padded(n_rows), stride
    room = aligned(lines[0] + 2 * lines[1] + lines[2] + 3)
    rest = room[lines[0] + 2 * lines[1] :]
    return Dense(room, room[lines[0] :], room[lines[0] + lines[1] :], rest, rest[stride:])


def rows_of(shape: Shape, dense: Dense) -> Floats:
    """The entries as a matrix. Its last row holds the columns' unmatched weights."""
    return dense.entries[: (shape.n_rows + 1) * shape.stride].reshape(-1, shape.stride)[
        :, : shape.n_cols
    ]


@hot
def _steps(block: Block, shape: Shape) -> tuple[int, int]:
    """How far apart the block's rows, and its columns, lie in the entries."""
    is_wide = block.row_unmatched.size < block.col_unmatched.size
    return (1, shape.stride) if is_wide else (shape.stride, 1)


@jitable
def _sides(block: Block) -> tuple[Floats, Floats]:
    """The unmatched logs of the longer side, and of the shorter."""
    rows, cols = block.row_unmatched, block.col_unmatched
    return (cols, rows) if rows.size < cols.size else (rows, cols)


@hot_kernel
def optional_cols(block: Block) -> int:
    """How many lines of the shorter side may stay unassigned. With none, it pads to a square."""
    return count_finite(_sides(block)[1])


@hot_kernel
def spread(block: Block, shape: Shape, dense: Dense) -> None:
    """Lay out the block's logs."""
    entries, (n_rows, n_cols, stride) = dense.entries, shape
    longer, shorter = _sides(block)
    for start in range(0, (n_rows + 1) * stride, WIDTH):
        store(broadcast(-np.inf), entries, start)
    row_step, col_step = _steps(block, shape)
    for row in range(block.row_unmatched.size):
        start, stop = block.row_start[row], block.row_start[row + 1]
        if col_step == 1 and stop - start == shorter.size:
            for entry in range(start, stop, WIDTH):
                logs = pad(load(block.logs, entry, stop), -np.inf, entry, stop)
                store(logs, entries, row * row_step + entry - start)
        else:
            for entry in range(start, stop):
                entries[row * row_step + block.cols[entry] * col_step] = block.logs[entry]
    for col in range(shorter.size):
        entries[n_rows * stride + col] = shorter[col]
    for row in range(n_rows):
        dense.row_unmatched[row] = -np.inf if n_cols > shorter.size else longer[row]
        for col in range(shorter.size, n_cols):
            entries[row * stride + col] = longer[row]
    # The added columns can be taken in any order.
    dense.taken_out[1] = -math.lgamma(n_cols - shorter.size + 1.0) if n_cols > shorter.size else 0


@hot_kernel
def collect(block: Block, shape: Shape, shares: Dense, marginals: Floats) -> None:
    """The reverse of ``spread``, for probabilities."""
    entries, (n_rows, n_cols, stride) = shares.entries, shape
    row_step, col_step = _steps(block, shape)
    for row in range(block.row_unmatched.size):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            marginals[entry] = min(entries[row * row_step + block.cols[entry] * col_step], 1.0)
    n_shorter, first = _sides(block)[1].size, block.logs.size
    is_wide = block.row_unmatched.size < n_rows
    for col in range(n_shorter):
        marginals[first + (0 if is_wide else n_rows) + col] = min(entries[n_rows * stride + col], 1)
    for row in range(n_rows):
        share = shares.row_unmatched[row]
        for col in range(n_shorter, n_cols):
            share += entries[row * stride + col]
        marginals[first + (n_shorter if is_wide else 0) + row] = min(share, 1.0)


@hot_kernel
def orient(block: Block, chosen: Indices, columns: Indices, first: int) -> None:
    """Turn the choices of the block's longer side into ``columns[draw, first + row]``."""
    is_wide = block.row_unmatched.size < block.col_unmatched.size
    for index in range(chosen.shape[0]):
        for row in range(block.row_unmatched.size):
            columns[index, first + row] = -1 if is_wide else chosen[index, row]
        for col in range(block.col_unmatched.size if is_wide else 0):
            if chosen[index, col] >= 0:
                columns[index, first + chosen[index, col]] = col


def by_row(block: Block, chosen: Indices) -> Indices:
    """Draws as ``[draw, row]``, from the choices of the block's longer side."""
    columns = np.empty((len(chosen), block.row_unmatched.size), np.int32)
    orient(block, chosen, columns, 0)
    return columns
