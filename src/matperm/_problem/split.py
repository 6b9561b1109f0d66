"""Check the entries, take logs, and pack each member's independent blocks."""

import numpy as np

from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, kernel
from matperm._kernels.elementary import log
from matperm._kernels.interrupts import watching_flag
from matperm._kernels.lanes import WIDTH, broadcast, load, store, total, where_less
from matperm._problem.blocks import (
    FEWEST_SLOTS_FOR_LONG_STEPS,
    MEMBER,
    SPAN,
    Block,
    Blocks,
    block_at,
    count_finite,
)
from matperm._problem.dulmage_mendelsohn import decompose
from matperm._problem.problem import MAX_LOG, Problem

# Reading this many dense entries takes far longer than starting a thread. A sparse matrix is
# slower for its size, since its matching reads memory at random.
_LONG_DENSE_SPLIT = 4_000_000
# The search for blocks takes seconds to compile, and a matrix with no zeros needs none. So a kernel
# without it goes first, wherever a second call would cost under a hundredth of the reading.
_FEWEST_SLOTS_TO_READ_FIRST = 20_000


class BadEntry(Exception):
    """Some entry is not a valid weight. ``bad_entry_error`` finds which."""


def find_blocks(problem: Problem, keep_diagonal: bool = False) -> Blocks:
    """With ``keep_diagonal``, blocks are merged until row i and column i share one.

    Algorithms get their blocks from ``split``, which also takes out huge logs.
    """
    members, stored = problem.values.shape
    slots = members * (stored + problem.n_rows + problem.n_cols)
    most_blocks = members * max(1, min(problem.n_rows, problem.n_cols))
    blocks = Blocks(
        np.empty(most_blocks, SPAN),
        np.empty(members, MEMBER),
        np.empty(members * problem.n_rows + most_blocks, np.int32),
        np.empty(slots, np.int32),
        np.empty(slots, np.float64),
        np.empty(slots, np.int32),
    )
    is_long = slots >= (FEWEST_SLOTS_FOR_LONG_STEPS if problem.cols.size else _LONG_DENSE_SPLIT)
    count = n_read = 0
    if slots >= _FEWEST_SLOTS_TO_READ_FIRST:
        count = watching_flag(is_long, _read_plain_members, problem, blocks)
        n_read = count + 1
    if 0 <= count < members:
        count = watching_flag(is_long, _split, problem, keep_diagonal, blocks, n_read)
    if count < 0:
        raise BadEntry
    if count < most_blocks:
        blocks = Blocks(blocks.spans[:count], *blocks[1:])
    return blocks


@hot_kernel
def _read_plain_members(problem: Problem, blocks: Blocks, abandoned: Indices) -> int:
    """Read up to the first member that needs a search. Return its number, or -1 at a bad entry."""
    slot = 0
    for member in range(problem.values.shape[0]):
        if not _start_span(problem, member, blocks, (member, slot, member * (problem.n_rows + 1))):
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
    for member in range(problem.values.shape[0]):
        if member >= n_read and not _start_span(problem, member, blocks, (count, slot, row)):
            return -1
        slot += blocks.spans[count]["n_entries"] + problem.n_rows + problem.n_cols
        first = count
        if member < n_read - 1 or _is_plainly_one_block(block_at(blocks, count)):
            count += 1
        else:
            count += decompose(blocks, count, keep_diagonal, abandoned)
        row += problem.n_rows + count - first
    return count


@hot
def _start_span(problem: Problem, member: int, blocks: Blocks, at: tuple[int, int, int]) -> bool:
    """Read a member into this span, slot and row. Return whether its entries are valid."""
    index, slot, row = at
    span, record = blocks.spans[index], blocks.members[member]
    span["member"], span["slot"], span["row"] = member, slot, row
    span["n_rows"], span["n_cols"] = problem.n_rows, problem.n_cols
    span["n_entries"] = _read_member(problem, member, blocks, slot, row)
    record["feasible"], record["forced_start"], record["forced_stop"] = True, slot, slot
    record["offset"] = 0.0
    return bool(span["n_entries"] >= 0)


@hot
def _copy_logs(values: Floats, are_logs: bool, logs: Floats, slot: int) -> bool:
    """Write the values' logs from ``slot`` on, and return whether all are valid weights."""
    invalid = broadcast(0.0)
    for start in range(0, values.size, WIDTH):
        lanes = load(values, start, values.size)
        if not are_logs:
            lanes = log(lanes)
        invalid += where_less(lanes, MAX_LOG, 0.0, 1.0)
        store(where_less(lanes, -MAX_LOG, -np.inf, lanes), logs, slot + start, slot + values.size)
    return bool(total(invalid) == 0)


@hot
def _read_member(problem: Problem, member: int, blocks: Blocks, slot: int, first_row: int) -> int:
    """Write a member as one block, less its zeros. Return its entry count, or -1 at a bad one."""
    n_rows, n_cols, stored = problem.n_rows, problem.n_cols, problem.values.shape[1]
    cols, logs, positions = blocks.cols[slot:], blocks.logs[slot:], blocks.positions[slot:]
    row_start = blocks.row_start[first_row : first_row + n_rows + 1]
    valid = _copy_logs(problem.values[member], problem.log, logs, 0)
    for position in range(stored):
        positions[position] = position
    for position in range(problem.cols.size):
        cols[position] = problem.cols[position]
    for row in range(n_rows + 1):
        row_start[row] = problem.row_start[row] if problem.row_start.size else row * n_cols
    for row in range(0 if problem.row_start.size else n_rows):
        row_cols = cols[row * n_cols :]
        for col in range(n_cols):
            row_cols[col] = col
    kept = count_finite(logs[:stored])
    if kept < stored:
        _drop_zeros(row_start, cols, logs, positions)
    for line in range(n_rows + n_cols):
        is_on_longer_side = n_rows > n_cols if line < n_rows else n_cols > n_rows
        logs[kept + line] = 0.0 if is_on_longer_side else -np.inf
        positions[kept + line] = stored + line
    if problem.unmatched.size:
        valid &= _copy_logs(problem.unmatched[member], problem.log, logs, kept)
    return kept if valid else -1


@hot
def _drop_zeros(row_start: Indices, cols: Indices, logs: Floats, positions: Indices) -> None:
    kept = start = 0
    for row in range(1, row_start.size):
        for position in range(start, row_start[row]):
            if logs[position] > -np.inf:
                cols[kept], logs[kept], positions[kept] = cols[position], logs[position], position
                kept += 1
        start, row_start[row] = row_start[row], kept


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
