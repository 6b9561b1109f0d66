"""Independent blocks: the only form in which an algorithm sees the weights."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._kernels.arrays import Floats, Indices, Records
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.containers import counts_to_cursors
from matperm._kernels.lanes import WIDTH, Lanes, gather, load

# The partner of a line that is not assigned.
FREE = -1
# On a block this large, one assignment or one factorisation can keep Ctrl-C waiting for a second.
FEWEST_SLOTS_FOR_LONG_STEPS = 100_000
# The cache holds a line from each of this many rows of a dense matrix.
_ROWS_PER_TILE = 64


class Block(NamedTuple):
    """Log weights in CSR form, each row's columns in ascending order.

    Every entry, and every finite unmatched weight, lies in some assignment. There are at least two
    assignments, and the entries connect all the lines. A block with ``rows * cols`` entries is a
    row-major dense matrix.

    A block's *slots* number its entries, then its rows, then its columns. Marginals, and anything
    else that has a value for each choice, are flat arrays in that order.
    """

    row_start: Indices
    cols: Indices
    logs: Floats
    row_unmatched: Floats  # -inf for a line that must be assigned
    col_unmatched: Floats


# Where one block lies in the arrays of Blocks, and its size.
SPAN = np.dtype(
    [(name, np.int64) for name in ("member", "slot", "row", "n_entries", "n_rows", "n_cols")]
)
# One member of the stack: whether it has an assignment, the range of the slots that every
# assignment uses, and a log weight that was subtracted from its blocks and is due to its value.
MEMBER = np.dtype(
    [(name, np.int64) for name in ("feasible", "forced_start", "forced_stop")] + [("offset", float)]
)


class Blocks(NamedTuple):
    """All the blocks of a stack, packed end to end in the order of their members."""

    spans: Records
    members: Records
    row_start: Indices
    cols: Indices  # Indexed by slot, as are ``logs`` and ``positions``
    logs: Floats
    positions: Indices  # Where the slot came from, among its member's positions


@jitable
def slot_count(block: Block) -> int:
    return block.logs.size + block.row_unmatched.size + block.col_unmatched.size


def slot_counts(blocks: Blocks) -> Floats:
    spans = blocks.spans
    return np.asarray(spans["n_entries"] + spans["n_rows"] + spans["n_cols"], np.float64)


@jitable
def slot_range(blocks: Blocks, index: int) -> tuple[int, int]:
    span = blocks.spans[index]
    return span["slot"], span["slot"] + span["n_entries"] + span["n_rows"] + span["n_cols"]


@jitable
def block_at(blocks: Blocks, index: int) -> Block:
    span = blocks.spans[index]
    rows_slot = span["slot"] + span["n_entries"]
    cols_slot = rows_slot + span["n_rows"]
    return Block(
        blocks.row_start[span["row"] : span["row"] + span["n_rows"] + 1],
        blocks.cols[span["slot"] : rows_slot],
        blocks.logs[span["slot"] : rows_slot],
        blocks.logs[rows_slot:cols_slot],
        blocks.logs[cols_slot : cols_slot + span["n_cols"]],
    )


@hot_kernel
def count_finite(logs: Floats) -> int:
    count = 0
    for index in range(logs.size):
        count += logs[index] > -np.inf
    return count


@jitable
def is_partial(block: Block) -> bool:
    """Whether any line may stay unassigned, as in every rectangular block."""
    optional = count_finite(block.row_unmatched) + count_finite(block.col_unmatched)
    return optional > 0 or block.row_unmatched.size != block.col_unmatched.size


@hot
def entries_of(row_start: Indices, row: Any) -> range:
    """A row's entries. They are unsigned, which spares every use a test for a negative index."""
    return range(np.uint64(row_start[np.uint32(row)]), np.uint64(row_start[np.uint32(row + 1)]))


@hot
def are_adjacent(cols: Indices, entry: int, stop: int) -> bool:
    """Whether a row's next WIDTH entries lie side by side, and so need no gather or scatter."""
    last = min(entry + WIDTH, stop) - 1
    return bool(cols[np.uint32(last)] - cols[np.uint32(entry)] == last - entry)


@hot
def at_cols(by_col: Floats, cols: Indices, entry: int, stop: int) -> Lanes:
    """Load ``by_col`` at the columns of a row's entries, from ``entry`` on."""
    if are_adjacent(cols, entry, stop):
        return load(by_col, cols[entry], cols[entry] + stop - entry)
    return gather(by_col, cols, entry, stop)


@jitable
def transposed(block: Block) -> Block:
    n_cols, size = block.col_unmatched.size, block.logs.size
    row_start, lines = np.empty(n_cols + 2, np.int32), (block.col_unmatched, block.row_unmatched)
    turned = Block(row_start, np.empty(size, np.int32), np.empty(size, np.float64), *lines)
    _transpose(block, turned)
    return Block(row_start[: n_cols + 1], turned.cols, turned.logs, *lines)


@hot_kernel
def _transpose(block: Block, turned: Block) -> None:
    n_rows, n_cols, cursor = block.row_unmatched.size, block.col_unmatched.size, turned.row_start
    if block.logs.size == n_rows * n_cols:
        for col in range(n_cols + 1):
            cursor[col] = col * n_rows
        for first in range(0, n_rows, _ROWS_PER_TILE):
            for col in range(n_cols):
                for row in range(first, min(first + _ROWS_PER_TILE, n_rows)):
                    to = np.uint32(col * n_rows + row)
                    turned.cols[to], turned.logs[to] = (
                        row,
                        block.logs[np.uint32(row * n_cols + col)],
                    )
        return
    for col in range(cursor.size):
        cursor[col] = 0
    for col in block.cols:
        cursor[np.uint32(col + 2)] += 1
    counts_to_cursors(cursor)
    for row in range(n_rows):
        for entry in entries_of(block.row_start, row):
            to = np.uint32(cursor[np.uint32(block.cols[entry] + 1)])
            cursor[np.uint32(block.cols[entry] + 1)] += 1
            turned.cols[to], turned.logs[to] = row, block.logs[entry]


@jitable
def square_up(block: Block) -> Block:
    """Any block as a square one in which every line must be assigned.

    A partial block A with unmatched weights u and v becomes ``[[A, diag(u²)], [diag(v²), Aᵀ]]``.
    An assignment of that is two partial assignments of A that cover the same lines. So an entry is
    usable in one exactly when it is in the other, and the best assignments agree.
    """
    if not is_partial(block):
        return block
    size = block.row_unmatched.size + block.col_unmatched.size
    room, never = 2 * block.logs.size + size, np.empty(size, np.float64)
    square = Block(
        np.empty(size + 1, np.int32), np.empty(room, np.int32), np.empty(room), never, never
    )
    _mirror(block, transposed(block), square)
    stop = square.row_start[size]
    return Block(square.row_start, square.cols[:stop], square.logs[:stop], never, never)


@hot_kernel
def _mirror(block: Block, turned: Block, square: Block) -> None:
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    square.row_start[0] = to = 0
    for line in range(n_rows + n_cols):
        is_row = line < n_rows
        half, row, shift = (block, line, 0) if is_row else (turned, line - n_rows, n_cols)
        start, stop, alone = half.row_start[row], half.row_start[row + 1], half.row_unmatched[row]
        is_optional = alone > -np.inf
        if is_optional:
            at = to + (stop - start) * is_row
            square.cols[at], square.logs[at] = row + n_cols - shift, 2 * alone
        first = to + (is_optional and not is_row)
        cols, logs = half.cols[start:stop], half.logs[start:stop]
        to_cols, to_logs = square.cols[first:], square.logs[first:]
        for step in range(cols.size):
            to_cols[step], to_logs[step] = cols[step] + shift, logs[step]
        to += cols.size + is_optional
        square.row_start[line + 1], square.row_unmatched[line] = to, -np.inf


def rows_of_entries(block: Block) -> Indices:
    return np.arange(block.row_unmatched.size, dtype=np.int32).repeat(np.diff(block.row_start))


def slot_logs(block: Block) -> Floats:
    return np.concatenate([block.logs, block.row_unmatched, block.col_unmatched])


@hot
def unmatched_log(block: Block, line: int) -> float:
    """Lines are numbered rows first."""
    n_rows = block.row_unmatched.size
    return float(block.row_unmatched[line] if line < n_rows else block.col_unmatched[line - n_rows])


def concatenated(parts: Iterable[Sequence[NDArray[Any]]]) -> list[NDArray[Any]]:
    """Join tuples of arrays, field by field."""
    # Unless it is given the type, NumPy compares each part's record fields in Python.
    return [np.concatenate(arrays, dtype=arrays[0].dtype) for arrays in zip(*parts, strict=True)]


def joined(parts: Sequence[Blocks]) -> Blocks:
    """The blocks of several stacks as those of one."""
    whole = Blocks(*concatenated(parts))
    sizes = np.array([(part.members.size, part.logs.size, part.row_start.size) for part in parts])
    starts = np.cumsum(sizes, axis=0) - sizes
    by_span = np.repeat(starts, [part.spans.size for part in parts], axis=0)
    for name, start in zip(("member", "slot", "row"), by_span.T, strict=True):
        whole.spans[name] += start
    for name in ("forced_start", "forced_stop"):
        whole.members[name] += np.repeat(starts[:, 1], sizes[:, 0])
    return whole


def selected(blocks: Blocks, indices: Sequence[int]) -> Blocks:
    """Some blocks, in ascending order, as views of only the range that holds them."""
    spans = blocks.spans[list(indices)]
    slots = slice(spans[0]["slot"], slot_range(blocks, indices[-1])[1])
    rows = slice(spans[0]["row"], spans[-1]["row"] + spans[-1]["n_rows"] + 1)
    spans["slot"] -= slots.start
    spans["row"] -= rows.start
    by_slot = blocks.cols[slots], blocks.logs[slots], blocks.positions[slots]
    return Blocks(spans, blocks.members[:0], blocks.row_start[rows], *by_slot)
