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


class Square(NamedTuple):
    """Any block as a square matrix in CSR form, so that matching algorithms need no partial case.

    A partial block A with unmatched weights u and v becomes ``[[A, diag(u²)], [diag(v²), Aᵀ]]``.
    An assignment of that is two partial assignments of A that cover the same lines. So an entry is
    usable in one exactly when it is in the other, and the best assignments agree.
    """

    row_start: Indices
    cols: Indices
    logs: Floats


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
    cursor = square.row_start
    cursor[0] = cursor[1] = 0
    for row in range(n_rows):
        stored = block.row_start[row + 1] - block.row_start[row]
        cursor[row + 2] = stored + (block.row_unmatched[row] > -np.inf)
    for col in range(n_cols):
        cursor[n_rows + col + 2] = block.col_unmatched[col] > -np.inf
    for col in block.cols:
        cursor[n_rows + col + 2] += 1
    counts_to_cursors(cursor)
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
