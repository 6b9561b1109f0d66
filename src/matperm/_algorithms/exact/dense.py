"""A block as a dense matrix whose rows are its longer side, and the way back.

The matrix starts as logs, and is scaled into linear weights whose lines each sum to about 1.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.answers import Answer, Kind
from matperm._algorithms.interface import OpenBlock
from matperm._kernels.arrays import EPSILON, Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.elementary import add_exactly, exp, log
from matperm._kernels.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    fma,
    largest,
    load,
    magnitude,
    maximum,
    pad,
    store,
    total,
)
from matperm._problem.blocks import Block, count_finite, slot_count

# The log that scaling takes out is kept as a large and a small term. The third part is the sum of
# the magnitudes that went into them, which bounds their rounding.
_LARGE, _SMALL, _MAGNITUDE = range(3)
NO_SLOT = -1
_MEMBERS_AHEAD = 32
_TOLERANCE = 2e-3
# Sinkhorn's scaling gives up after this many updates of an entry, or this many rounds.
_MOST_UPDATES, _MOST_ROUNDS = 300_000_000, 20_000


class Shape(NamedTuple):
    """How a block lies in a Dense. Its shorter side gives the columns.

    Columns past the block's own take the rows that stay unassigned, which makes the matrix square.
    """

    n_rows: int
    n_cols: int
    stride: int


class Dense(NamedTuple):
    """Room for a matrix. Its rows are ``stride`` apart, and padded with zeros."""

    entries: Floats  # One more row holds the columns' unmatched weights
    row_unmatched: Floats
    row_scale: Floats
    col_scale: Floats
    taken_out: Floats  # The log of the factor that scaling removed, in the three parts named above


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
    """An array that starts on a vector's boundary, since a load across cache lines is slow."""
    room = np.empty(size + WIDTH, np.float64)
    return room[(WIDTH - int(room.ctypes.data) // 8 % WIDTH) % WIDTH :]


def aligned_rows(count: int, length: int) -> Floats:
    return aligned(count * length)[: count * length].reshape(count, length)


@hot
def stream_members(stack: Floats, member: int, unused: Floats) -> None:
    """Now and then, stream the next members into the cache. Read singly, each waits for memory."""
    if member % _MEMBERS_AHEAD == 1:
        ahead, seen = stack[member : member + _MEMBERS_AHEAD], broadcast(0.0)
        for start in range(0, ahead.size - WIDTH, WIDTH):
            seen = maximum(seen, load(ahead, start))
        store(seen, unused, 0)  # The compiler would otherwise drop the loads.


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
def spread(block: Block, shape: Shape, dense: Dense, absent: float) -> None:
    """Lay out the block's logs, or its linear weights if ``absent`` is 0 and not -inf."""
    entries, (n_rows, n_cols, stride) = dense.entries, shape
    longer, shorter = _sides(block)
    for start in range(0, (n_rows + 1) * stride, WIDTH):
        store(broadcast(absent), entries, start)
    row_step, col_step = _steps(block, shape)
    for row in range(block.row_unmatched.size):
        start, stop = block.row_start[row], block.row_start[row + 1]
        if col_step == 1 and stop - start == shorter.size:
            for entry in range(start, stop, WIDTH):
                logs = pad(load(block.logs, entry, stop), absent, entry, stop)
                store(logs, entries, row * row_step + entry - start)
        else:
            for entry in range(start, stop):
                entries[row * row_step + block.cols[entry] * col_step] = block.logs[entry]
    for col in range(shorter.size):
        entries[n_rows * stride + col] = shorter[col]
    for row in range(n_rows):
        dense.row_unmatched[row] = absent if n_cols > shorter.size else longer[row]
        for col in range(shorter.size, n_cols):
            entries[row * stride + col] = longer[row]
    dense.taken_out[_LARGE] = dense.taken_out[_MAGNITUDE] = 0.0
    # The added columns can be taken in any order.
    dense.taken_out[_SMALL] = (
        -math.lgamma(n_cols - shorter.size + 1.0) if n_cols > shorter.size else 0
    )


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


@jitable
def slot_matrix(block: Block, shape: Shape) -> Indices:
    """The slot that ``spread`` puts at each ``[row, column]``, or NO_SLOT where it puts a zero.

    One more row has the columns' unmatched weights, and one more column has the rows'.
    """
    slots = np.empty((shape.n_rows + 1, shape.n_cols + 1), np.int32)
    _list_slots(block, slots)
    return slots


@hot_kernel
def _list_slots(block: Block, slots: Indices) -> None:
    n_rows, n_cols = slots.shape[0] - 1, slots.shape[1] - 1
    (longer, shorter), is_wide = _sides(block), block.row_unmatched.size < n_rows
    for row in range(n_rows + 1):
        for col in range(n_cols + 1):
            slots[row, col] = NO_SLOT
    for row in range(block.row_unmatched.size):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            col = block.cols[entry]
            slots[col if is_wide else row, row if is_wide else col] = entry
    for col in range(shorter.size):
        if shorter[col] > -np.inf:
            slots[n_rows, col] = block.logs.size + (0 if is_wide else n_rows) + col
    for row in range(n_rows):
        if longer[row] > -np.inf:
            for col in range(shorter.size, max(n_cols, shorter.size + 1)):
                slots[row, col] = block.logs.size + (shorter.size if is_wide else 0) + row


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


@hot_kernel
def shift_by_maxima(shape: Shape, dense: Dense) -> None:
    """Set the scales to logs that bring each line's largest weight to 1."""
    entries, (n_rows, n_cols, stride) = dense.entries, shape
    for row in range(n_rows):
        best = broadcast(dense.row_unmatched[row])
        for col in range(0, stride, WIDTH):
            best = maximum(best, load(entries, row * stride + col))
        dense.row_scale[row] = largest(best)
    for col in range(0, stride, WIDTH):
        best = load(entries, n_rows * stride + col)
        for row in range(n_rows):
            best = maximum(best, load(entries, row * stride + col) - dense.row_scale[row])
        store(pad(best, 0.0, col, n_cols), dense.col_scale, col)


@hot
def _shifted(logs: Lanes, row_shift: Lanes, col_shift: Lanes) -> Lanes:
    """Subtract both shifts. If they are huge and cancel, the result still keeps its digits."""
    rough, lost = add_exactly(maximum(logs, broadcast(-1e300)), broadcast(0.0), 0.0 - row_shift)
    return (rough - col_shift) + lost


@hot_kernel
def exponentiate(shape: Shape, dense: Dense) -> bool:
    """Turn logs, less the scales, into weights. Return False if a weight is well above 1."""
    entries, (n_rows, n_cols, stride) = dense.entries, shape
    highest = broadcast(0.0)
    for row in range(n_rows + 1):
        row_shift = broadcast(dense.row_scale[row] if row < n_rows else 0.0)
        for col in range(0, stride, WIDTH):
            logs = _shifted(
                load(entries, row * stride + col), row_shift, load(dense.col_scale, col)
            )
            highest = maximum(highest, logs)
            store(exp(logs), entries, row * stride + col)
    for row in range(0, n_rows, WIDTH):
        logs = load(dense.row_unmatched, row, n_rows) - load(dense.row_scale, row, n_rows)
        highest = maximum(highest, logs)
        store(exp(logs), dense.row_unmatched, row, n_rows)
    taken_out = lost = size = 0.0
    for line in range(n_rows + n_cols):
        shift = dense.row_scale[line] if line < n_rows else dense.col_scale[line - n_rows]
        taken_out, lost = add_exactly(taken_out, lost, shift)
        size += abs(shift)
    dense.taken_out[_LARGE], dense.taken_out[_MAGNITUDE] = taken_out, size
    dense.taken_out[_SMALL] += lost
    return bool(largest(highest) < 1)


@hot
def _row_sum(dense: Dense, start: int, stride: int, width: int) -> float:
    """A scaled row's sum, rounded as it is on a machine with vectors of this width."""
    low = high = broadcast(0.0)
    if width == WIDTH:
        for col in range(0, stride, WIDTH):
            low += load(dense.entries, start + col) * load(dense.col_scale, col)
        return float(total(low))
    # A wider vector is two of ours, and a narrower one is the first half of ours.
    step = min(width, WIDTH)
    for col in range(0, stride, step):
        entries = load(dense.entries, start + col, start + col + step)
        low = fma(entries, load(dense.col_scale, col, col + step), low)
        if width > WIDTH:
            low, high = high, low
    return float(total(low + high))


@hot_kernel
def balance(shape: Shape, dense: Dense, tolerance: float, rounds: int, width: int) -> bool:
    """Sinkhorn's scaling: columns sum to 1, and rows to within ``tolerance`` of it.

    Return False if ``rounds`` were too few, or the weights too far apart. The matrix has the same
    bits as on a machine with vectors of this ``width``, since a checkpoint knows it by them.
    """
    entries, (n_rows, n_cols, stride) = dense.entries, shape
    row_scale, col_scale = dense.row_scale, dense.col_scale
    for col in range(0, stride, WIDTH):
        store(broadcast(1.0), col_scale, col)
    for _ in range(rounds):
        for row in range(n_rows):
            row_sum = _row_sum(dense, row * stride, stride, width)
            row_scale[row] = 1 / (row_sum + dense.row_unmatched[row])
        change = broadcast(0.0)
        for col in range(0, stride, WIDTH):
            sums = load(entries, n_rows * stride + col)
            for row in range(n_rows):
                sums += load(entries, row * stride + col) * row_scale[row]
            sums = pad(sums, 1.0, col, n_cols)
            change = maximum(change, magnitude(sums * load(col_scale, col) - 1.0))
            store(1.0 / sums, col_scale, col)
        if largest(change) < tolerance:
            break
    else:
        return False
    logs = size = highest = broadcast(0.0)
    for col in range(0, stride, WIDTH):
        scales = load(col_scale, col)
        for row in range(n_rows + 1):
            factor = scales * (row_scale[row] if row < n_rows else 1.0)
            store(load(entries, row * stride + col) * factor, entries, row * stride + col)
    for row in range(0, n_rows, WIDTH):
        scales = pad(load(row_scale, row, n_rows), 1.0, row, n_rows)
        store(load(dense.row_unmatched, row, n_rows) * scales, dense.row_unmatched, row, n_rows)
        # One log serves a row and a column, since there are at least as many rows.
        others = load(col_scale, row) if row < stride else broadcast(1.0)
        both, highest = log(scales * others), maximum(highest, maximum(scales, others))
        logs, size = logs + both, size + magnitude(both)
    dense.taken_out[_SMALL] -= total(logs)
    dense.taken_out[_MAGNITUDE] += total(size)
    # Larger scales could have raised a weight that had underflowed.
    return bool(largest(highest) < 1e130 and total(size) < np.inf)


@jitable
def unscaled(shape: Shape, dense: Dense, value: float, error: float) -> tuple[float, float]:
    """The block's log permanent and its error, from the balanced matrix's value and error."""
    log_value = dense.taken_out[_LARGE] + (dense.taken_out[_SMALL] + math.log(value))
    return log_value, error + EPSILON * (
        4 * dense.taken_out[_MAGNITUDE] + 32 * (shape.n_rows + shape.n_cols)
    )


def balance_closely(shape: Shape, dense: Dense, width: int = WIDTH) -> bool:
    rounds = min(_MOST_ROUNDS, 10 + _MOST_UPDATES // dense.entries.size)
    return balance(shape, dense, _TOLERANCE, rounds, width)


def balanced(opened: OpenBlock, shape: Shape, width: int = WIDTH) -> Dense | None:
    """Scale by each line's maximum or, failing that, by the best assignment. None if both fail."""
    block, dense = opened.block, new_dense(shape.n_rows, shape.stride)
    spread(block, shape, dense, -np.inf)
    shift_by_maxima(shape, dense)
    if exponentiate(shape, dense) and balance_closely(shape, dense, width):
        return dense
    spread(block, shape, dense, -np.inf)
    longer, shorter = sorted(opened.assignment.scaling, key=len, reverse=True)
    dense.row_scale[: longer.size], dense.col_scale[: shape.stride] = longer, 0.0
    dense.col_scale[: shorter.size] = shorter
    return dense if exponentiate(shape, dense) and balance_closely(shape, dense, width) else None


def answer_of(
    block: Block, shape: Shape, dense: Dense, result: tuple[float, float], marginals: bool
) -> Answer:
    """From the balanced matrix's value and error. For marginals, ``dense`` holds probabilities."""
    log_value, error = map(float, unscaled(shape, dense, *result))
    by_slot = np.empty(slot_count(block)) if marginals else None
    if by_slot is not None:
        collect(block, shape, dense, by_slot)
    return Answer(log_value, Kind.EXACT, error, error, marginals=by_slot)
