"""Check the entries, take logs, and pack each member's independent blocks."""

import numpy as np

from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, kernel
from matperm._kernels.elementary import log
from matperm._kernels.interrupts import watching_flag
from matperm._kernels.lanes import WIDTH, broadcast, load, pad, store, total, where_less
from matperm._problem.blocks import (
    FEWEST_SLOTS_FOR_LONG_STEPS,
    MEMBER,
    SPAN,
    Block,
    Blocks,
    block_at,
    count_finite,
)
from matperm._problem.dulmage_mendelsohn import decompose, new_room
from matperm._problem.problem import MAX_LOG, Problem
from matperm._runtime.parts import row_parts
from matperm._runtime.work import SERIAL, Runner

# Reading this many dense entries takes far longer than starting a thread. A sparse matrix is
# slower for its size, since its matching reads memory at random.
_LONG_DENSE_SPLIT = 4_000_000
# The search for blocks takes seconds to compile, and a matrix with no zeros needs none. So a kernel
# without it goes first, wherever a second call would cost under a hundredth of the reading.
_FEWEST_SLOTS_TO_READ_FIRST = 20_000
# In place of a count of nonzero weights: one of them is not valid, or they are still to be read.
_INVALID, _UNREAD = -1, -2


class BadEntry(Exception):
    """Some entry is not a valid weight. ``bad_entry_error`` finds which."""


def find_blocks(problem: Problem, keep_diagonal: bool = False, runner: Runner = SERIAL) -> Blocks:
    """With ``keep_diagonal``, blocks are merged until row i and column i share one.

    Algorithms get their blocks from ``split``, which also takes out huge logs.
    """
    members, stored = problem.values.shape
    slots = members * (stored + problem.n_rows + problem.n_cols)
    most_blocks = members * max(1, min(problem.n_rows, problem.n_cols))
    # One allocation reaches the size for huge pages sooner, and so takes fewer page faults.
    logs = np.empty(2 * slots)
    indices = logs[slots:].view(np.int32)
    blocks = Blocks(
        np.empty(most_blocks, SPAN),
        np.empty(members, MEMBER),
        np.empty(members * problem.n_rows + most_blocks, np.int32),
        indices[:slots],
        logs[:slots],
        indices[slots:],
    )
    is_long = slots >= (FEWEST_SLOTS_FOR_LONG_STEPS if problem.cols.size else _LONG_DENSE_SPLIT)
    count = n_read = 0
    if slots >= _FEWEST_SLOTS_TO_READ_FIRST:
        nonzero = _read_together(problem, blocks, runner) if members == 1 else _UNREAD
        count = watching_flag(is_long, _read_plain_members, problem, blocks, nonzero)
        n_read = count + 1
    if 0 <= count < members:
        count = watching_flag(is_long, _split, problem, keep_diagonal, blocks, n_read)
    if count < 0:
        raise BadEntry
    if count < most_blocks:
        blocks = Blocks(blocks.spans[:count], *blocks[1:])
    return blocks


def _read_together(problem: Problem, blocks: Blocks, runner: Runner) -> int:
    """Share the rows of a single matrix among the threads."""
    parts = row_parts(problem.n_rows, problem.values.size, runner)
    if len(parts) == 1:
        return _UNREAD
    counts = runner.together(lambda rows: _read_part(problem, blocks, *rows), parts)
    return _INVALID if _INVALID in counts else sum(counts)


@hot_kernel
def _read_plain_members(problem: Problem, blocks: Blocks, nonzero: int, abandoned: Indices) -> int:
    """Read up to the first member that needs a search. Return its number, or -1 at a bad entry."""
    slot = 0
    for member in range(problem.values.shape[0]):
        at = member, slot, member * (problem.n_rows + 1)
        if not _start_span(problem, member, blocks, at, nonzero):
            return -1
        if abandoned[0] or not _is_plainly_one_block(block_at(blocks, member)):
            return member
        slot += blocks.spans[member]["n_entries"] + problem.n_rows + problem.n_cols
    return len(problem.values)


@kernel
def _split(
    problem: Problem, keep_diagonal: bool, blocks: Blocks, n_read: int, abandoned: Indices
) -> int:
    """Return the number of blocks, or -1 at a bad entry. The first members may be read already."""
    count = slot = row = 0
    n_lines = problem.n_rows + problem.n_cols
    room = new_room(problem.values.shape[1] + n_lines, n_lines)
    for member in range(problem.values.shape[0]):
        at = count, slot, row
        if member >= n_read and not _start_span(problem, member, blocks, at, _UNREAD):
            return -1
        slot += blocks.spans[count]["n_entries"] + n_lines
        first = count
        if member < n_read - 1 or _is_plainly_one_block(block_at(blocks, count)):
            count += 1
        else:
            count += decompose(blocks, count, keep_diagonal, room, abandoned)
        row += problem.n_rows + count - first
    return count


@hot
def _start_span(
    problem: Problem, member: int, blocks: Blocks, at: tuple[int, int, int], nonzero: int
) -> bool:
    """Write a member as one block, less its zeros, at this span, slot and row.

    Return whether its entries are valid.
    """
    (index, slot, first_row), n_rows, n_cols = at, problem.n_rows, problem.n_cols
    if nonzero == _UNREAD:
        nonzero = _read_rows(problem, member, blocks, slot, (0, n_rows))
    if nonzero == _INVALID:
        return False
    span, record = blocks.spans[index], blocks.members[member]
    span["member"], span["slot"], span["row"] = member, slot, first_row
    span["n_entries"], span["n_rows"], span["n_cols"] = nonzero, n_rows, n_cols
    record["feasible"], record["forced_start"], record["forced_stop"] = True, slot, slot
    record["offset"] = 0.0
    stored, logs, positions = problem.values.shape[1], blocks.logs[slot:], blocks.positions[slot:]
    row_start = blocks.row_start[first_row : first_row + n_rows + 1]
    for row in range(n_rows + 1):
        row_start[row] = _first_stored(problem, row)
    if nonzero < stored:
        _drop_zeros(row_start, blocks.cols[slot:], logs, positions)
    for line in range(n_rows + n_cols):
        is_on_longer_side = n_rows > n_cols if line < n_rows else n_cols > n_rows
        logs[nonzero + line] = 0.0 if is_on_longer_side else -np.inf
        positions[nonzero + line] = stored + line
    if problem.unmatched.size:
        return _copy_logs(problem.unmatched[member], problem.log, logs[nonzero:]) != _INVALID
    return True


@hot
def _first_stored(problem: Problem, row: int) -> int:
    return int(problem.row_start[row] if problem.row_start.size else row * problem.n_cols)


@hot
def _read_rows(
    problem: Problem, member: int, blocks: Blocks, slot: int, rows: tuple[int, int]
) -> int:
    """Fill the slots of a range of rows, zeros included. Return how many are not zero."""
    start, stop = _first_stored(problem, rows[0]), _first_stored(problem, rows[1])
    cols, positions = blocks.cols[slot + start :], blocks.positions[slot + start :]
    for step in range(stop - start):
        positions[step] = start + step
    given = problem.cols[start:stop]
    for step in range(given.size):
        cols[step] = given[step]
    for row in range(0 if problem.row_start.size else rows[1] - rows[0]):
        row_cols = cols[row * problem.n_cols :]
        for col in range(problem.n_cols):
            row_cols[col] = col
    return _copy_logs(problem.values[member][start:stop], problem.log, blocks.logs[slot + start :])


@hot_kernel
def _read_part(problem: Problem, blocks: Blocks, first: int, past: int) -> int:
    return _read_rows(problem, 0, blocks, 0, (first, past))


@hot_kernel
def _copy_logs(values: Floats, are_logs: bool, logs: Floats) -> int:
    """Write the values' logs, and return how many are of weights that are not zero."""
    invalid = nonzero = broadcast(0.0)
    for start in range(0, values.size, WIDTH):
        lanes = load(values, start, values.size)
        if not are_logs:
            lanes = log(lanes)
        invalid += where_less(lanes, MAX_LOG, 0.0, 1.0)
        nonzero += pad(where_less(lanes, -MAX_LOG, 0.0, 1.0), 0.0, start, values.size)
        store(where_less(lanes, -MAX_LOG, -np.inf, lanes), logs, start, values.size)
    return _INVALID if total(invalid) else int(total(nonzero))


@hot
def _drop_zeros(row_start: Indices, cols: Indices, logs: Floats, positions: Indices) -> None:
    kept, start = np.uint64(0), np.uint64(0)
    for row in range(1, row_start.size):
        stop = np.uint64(row_start[row])
        for position in range(start, stop):
            entry_log = logs[position]
            cols[kept], logs[kept], positions[kept] = cols[position], entry_log, position
            kept += np.uint64(entry_log > -np.inf)
        start, row_start[row] = stop, kept


@hot
def _is_plainly_one_block(block: Block) -> bool:
    """A matrix with no zeros needs no search, if each side's lines are all optional or none are."""
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    if block.logs.size != n_rows * n_cols or block.logs.size < 2:
        return False
    optional = count_finite(block.row_unmatched), count_finite(block.col_unmatched)
    return (optional[0] == n_rows and optional[1] == n_cols) or (
        optional[0] == (n_rows if n_rows > n_cols else 0)
        and optional[1] == (n_cols if n_cols > n_rows else 0)
    )
