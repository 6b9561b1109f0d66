"""The heaviest assignments of each member of a stack, from those of its blocks."""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.assignment.best import Assignment, Scaling, assign
from matperm._algorithms.assignment.murty import Murty, Ranked, new_murty, rank_block
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.containers import Heap, filled, new_heap, pop, push
from matperm._kernels.elementary import add_exactly
from matperm._problem.blocks import FREE, Block, Blocks, block_at, count_finite, slot_range

# This is the most that one row of one assignment takes, with the tables of its search.
BYTES_PER_CHOICE = 40


class Ranking(NamedTuple):
    log_weights: Floats  # [member, rank]; -inf past a member's last assignment
    local: Indices  # [rank, row of the blocks]: a column of the block, or FREE
    duals: Floats  # Each block's rows and then its columns, end to end


class _Merges(NamedTuple):
    """Each block's list is merged with the list for all the blocks before it in its member."""

    cols: Indices  # The blocks' ``Ranked.cols``, end to end
    row_at: Indices
    counts: Indices  # The length of each block's own list
    own: Indices  # [block, rank]: the rank in the block's own list
    earlier: Indices  # [block, rank]: the rank in the list for the blocks before it


def new_ranking(blocks: Blocks, size: int, n_lines: int) -> Ranking:
    return Ranking(
        np.empty((blocks.members.size, size)),
        np.empty((size, blocks.row_start.size), np.int32),
        np.empty(blocks.members.size * n_lines),
    )


@hot
def _line_count(blocks: Blocks, index: int) -> int:
    return int(blocks.spans[index]["n_rows"] + blocks.spans[index]["n_cols"])


@jitable
def _best_of(blocks: Blocks, ranking: Ranking, index: int, line: int) -> Assignment:
    """``line`` counts the lines of the blocks before this one."""
    span = blocks.spans[index]
    duals = ranking.duals[line : line + _line_count(blocks, index)]
    scaling = Scaling(duals[: span["n_rows"]], duals[span["n_rows"] :])
    return Assignment(ranking.local[0, span["row"] : span["row"] + span["n_rows"]], scaling)


@hot_kernel
def find_first(blocks: Blocks, ranking: Ranking, abandoned: Indices) -> None:
    """Write each member's best assignment, its log weight and its duals."""
    index = line = 0
    for member in range(blocks.members.size):
        record = blocks.members[member]
        total, lost = record["offset"], 0.0
        for slot in range(record["forced_start"], record["forced_stop"]):
            total, lost = add_exactly(total, lost, blocks.logs[slot])
        while index < blocks.spans.size and blocks.spans[index]["member"] == member:
            first, past = slot_range(blocks, index)
            block, best = block_at(blocks, index), _best_of(blocks, ranking, index, line)
            _solve(block, blocks.logs[first:past], best, abandoned)
            total, lost = add_exactly(total, lost, log_weight(block, best.col_of_row))
            index, line = index + 1, line + _line_count(blocks, index)
        ranking.log_weights[member, 0] = total + lost


@hot
def _solve(block: Block, logs: Floats, best: Assignment, abandoned: Indices) -> None:
    """The solver's ties have a fixed width, so tiny logs are magnified for it, which is exact."""
    size = 1e-300
    for log in logs:
        size = max(size, abs(log) if log > -np.inf else 0.0)
        if size > 0.5:
            break
    factor = 2.0 ** max(0, -int(math.log2(size)))
    magnified = logs if factor > 1 else logs[:0]
    _multiply(magnified, factor)
    assign(block, best, abandoned)
    _multiply(magnified, 1 / factor)
    _multiply(best.scaling.rows, 1 / factor)
    _multiply(best.scaling.cols, 1 / factor)


@hot
def _multiply(values: Floats, factor: float) -> None:
    for index in range(values.size):
        values[index] *= factor


@hot_kernel
def log_weight(block: Block, col_of_row: Indices) -> float:
    total = lost = 0.0
    if count_finite(block.col_unmatched):
        total = _of_free_cols(block, col_of_row)
    for row in range(col_of_row.size):
        log, col = block.row_unmatched[row], col_of_row[row]
        if col != FREE:
            # Columns ascend, so in a dense row this starts at the entry itself.
            entry = min(block.row_start[row] + col, block.row_start[row + 1] - 1)
            while block.cols[entry] != col:
                entry -= 1
            log = block.logs[entry]
        total, lost = add_exactly(total, lost, log)
    return total + lost


@kernel
def _of_free_cols(block: Block, col_of_row: Indices) -> float:
    is_free, total, lost = filled(block.col_unmatched.size, True), 0.0, 0.0
    for col in col_of_row:
        if col != FREE:
            is_free[col] = False
    for col in range(is_free.size):
        if is_free[col]:
            total, lost = add_exactly(total, lost, block.col_unmatched[col])
    return total + lost


@kernel
def find_others(blocks: Blocks, ranking: Ranking, abandoned: Indices) -> int:
    """Go on from ``find_first``. Return the most assignments that any member got."""
    size, n_rows = ranking.local.shape
    merges = _Merges(
        np.empty(size * n_rows, np.int32),
        np.empty(n_rows, np.int32),
        filled(blocks.spans.size, 1),
        np.empty((blocks.spans.size, size), np.int32),
        np.empty((blocks.spans.size, size), np.int32),
    )
    gaps, ranks, heap = np.empty((3, size), np.float64), filled(size, 0), new_heap(size)
    n_entries = most_rows = most_cols = 0
    for span in blocks.spans:
        n_entries = max(n_entries, span["n_entries"])
        most_rows, most_cols = max(most_rows, span["n_rows"]), max(most_cols, span["n_cols"])
    murty = new_murty(n_entries, most_rows, most_cols, size, abandoned)
    return _rank_members(blocks, ranking, murty, merges, (gaps, ranks, heap))


@hot
def _rank_members(
    blocks: Blocks,
    ranking: Ranking,
    murty: Murty,
    merges: _Merges,
    scratch: tuple[Floats, Indices, Heap],
) -> int:
    (gaps, ranks, heap), size = scratch, len(ranking.local)
    index = line = most = 0
    for member in range(blocks.members.size):
        first, count, gaps[0, 0] = index, 1, 0.0
        while index < blocks.spans.size and blocks.spans[index]["member"] == member:
            cutoff = gaps[0, size - 1] if count == size else np.inf
            if cutoff > 0 and not murty.abandoned[0]:
                block, best = block_at(blocks, index), _best_of(blocks, ranking, index, line)
                ranked = _ranked_of(blocks, merges, index, gaps[1])
                merges.counts[index] = rank_block(murty, block, best, cutoff, ranked)
            if merges.counts[index] > 1:
                count = _merge(gaps, count, merges, index, (heap, ranks))
            index, line = index + 1, line + _line_count(blocks, index)
        for rank in range(1, size):
            gap = gaps[0, rank] if rank < count else np.inf
            ranking.log_weights[member, rank] = ranking.log_weights[member, 0] - gap
            ranks[rank] = rank if rank < count else 0
        for later in range(index - 1, first - 1, -1):
            _write_block(blocks, merges, later, ranks, ranking.local)
        most = max(most, count)
    return most


@jitable
def _ranked_of(blocks: Blocks, merges: _Merges, index: int, gaps: Floats) -> Ranked:
    span, size = blocks.spans[index], merges.own.shape[1]
    first, past = span["row"], span["row"] + span["n_rows"] + 1
    return Ranked(gaps, merges.cols[size * first : size * past], merges.row_at[first:past])


@hot
def _merge(
    gaps: Floats, count: int, merges: _Merges, index: int, scratch: tuple[Heap, Indices]
) -> int:
    """Replace the ``count`` gaps in ``gaps[0]`` by their least sums with those in ``gaps[1]``."""
    (heap, partner), n_own = scratch, merges.counts[index]
    if count == 1:
        for rank in range(n_own):
            gaps[0, rank] = gaps[1, rank]
            merges.own[index, rank], merges.earlier[index, rank] = rank, 0
        return int(n_own)
    n_sums, n_queued, partner[0] = min(gaps.shape[1], count * n_own), push(heap, 0, 0, 0.0), 0
    for rank in range(n_sums):
        own = pop(heap, n_queued)
        n_queued -= 1
        gaps[2, rank], heap.key[own] = heap.key[own], np.inf
        merges.own[index, rank], merges.earlier[index, rank] = own, partner[own]
        if partner[own] == 0 and own + 1 < n_own:
            partner[own + 1] = 0
            n_queued = push(heap, n_queued, own + 1, gaps[1, own + 1])
        partner[own] += 1
        if partner[own] < count:
            n_queued = push(heap, n_queued, own, gaps[1, own] + gaps[0, partner[own]])
    for place in range(n_queued):
        heap.key[heap.items[place]] = np.inf
    for rank in range(n_sums):
        gaps[0, rank] = gaps[2, rank]
    return int(n_sums)


@hot
def _write_block(
    blocks: Blocks, merges: _Merges, index: int, ranks: Indices, local: Indices
) -> None:
    """``ranks`` points into this block's merged list, and is left pointing into the one before."""
    span = blocks.spans[index]
    first, places, n_cols = span["row"], span["n_rows"] + 1, span["n_cols"]
    best, row_at = local[0, first : first + span["n_rows"]], merges.row_at[first:]
    for rank in range(1, ranks.size):
        cols = local[rank, first:]
        for row in range(best.size):
            cols[row] = best[row]
        if merges.counts[index] > 1:
            stored = merges.cols[ranks.size * first + merges.own[index, ranks[rank]] * places :]
            for place in range(1, stored[0] + 1):
                cols[np.uint32(row_at[place])] = stored[place] if stored[place] < n_cols else FREE
            ranks[rank] = merges.earlier[index, ranks[rank]]
