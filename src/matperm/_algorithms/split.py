"""The blocks that algorithms work on, with huge logs taken out.

Logs like -1e30 often stand for "forbidden". Where an assignment cannot avoid them all, the block's
scaling is so large that it rounds away every ordinary log. So the large part is subtracted first,
in whole multiples of a power of two, which is exact.
"""

import math

import numpy as np

from matperm._algorithms.assignment.best import Scaling, find_assignment
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, kernel
from matperm._kernels.interrupts import watching_flag
from matperm._kernels.lanes import WIDTH, broadcast, load, magnitude, total, where_less
from matperm._problem.blocks import (
    FEWEST_SLOTS_FOR_LONG_STEPS,
    MEMBER,
    SPAN,
    Block,
    Blocks,
    block_at,
)
from matperm._problem.dulmage_mendelsohn import decompose, new_room
from matperm._problem.problem import MAX_LOG, Problem
from matperm._problem.split import find_blocks
from matperm._runtime.work import SERIAL, Runner

# Logs up to this size keep about six digits after the point.
_HUGE_LOG = 1e10
# Each pass takes out this many of the scaling's leading bits. The rest cover its rounding.
_BITS_PER_PASS = 28


def split(problem: Problem, keep_diagonal: bool = False, runner: Runner = SERIAL) -> Blocks:
    """With ``keep_diagonal``, blocks are merged until row i and column i share one."""
    is_huge = has_huge_logs(problem)  # Later, the blocks would have pushed them out of the cache.
    blocks = find_blocks(problem, keep_diagonal, runner)
    if is_huge:
        watching_flag(blocks.logs.size >= FEWEST_SLOTS_FOR_LONG_STEPS, _take_out_huge_logs, blocks)
    return blocks


def has_huge_logs(problem: Problem) -> bool:
    return problem.log and (_has_huge(problem.values) or _has_huge(problem.unmatched))


def split_block(block: Block, logs: Floats) -> Blocks:
    """The blocks that one falls into with other logs in its slots, which become their positions."""
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    kept = np.flatnonzero(logs[: block.logs.size] > -np.inf)
    slots = np.append(kept, np.arange(block.logs.size, logs.size)).astype(np.int32)
    spans, members = np.zeros(min(n_rows, n_cols), SPAN), np.array([(True, 0, 0, 0.0)], MEMBER)
    spans[0]["n_entries"], spans[0]["n_rows"], spans[0]["n_cols"] = kept.size, n_rows, n_cols
    row_start, cols = np.empty(n_rows + spans.size, np.int32), np.empty_like(slots)
    row_start[: n_rows + 1] = kept.searchsorted(block.row_start)
    cols[: kept.size] = block.cols[kept]
    blocks = Blocks(spans, members, row_start, cols, logs[slots], slots)
    is_long = slots.size >= FEWEST_SLOTS_FOR_LONG_STEPS
    count = watching_flag(
        is_long, decompose, blocks, 0, False, new_room(slots.size, n_rows + n_cols)
    )
    blocks = blocks._replace(spans=spans[:count])
    if _has_huge(logs[None]):
        watching_flag(is_long, _take_out_huge_logs, blocks)
    return blocks


@hot_kernel
def _has_huge(logs: Floats) -> bool:
    found = broadcast(0.0)
    for start in range(0, logs.size, WIDTH):
        size = magnitude(load(logs, start, logs.size))
        found += where_less(size, _HUGE_LOG, 0.0, where_less(size, MAX_LOG, 1.0, 0.0))
    return bool(total(found) > 0)


@kernel
def _take_out_huge_logs(blocks: Blocks, abandoned: Indices) -> None:
    """Move the huge part of each block's scaling to its member's offset. No probability changes."""
    for index in range(blocks.spans.size):
        block, member = block_at(blocks, index), blocks.members[blocks.spans[index]["member"]]
        while True:
            scaling = find_assignment(block, abandoned).scaling
            size = max(_largest_size(scaling.rows), _largest_size(scaling.cols))
            if abandoned[0] or size < _HUGE_LOG:
                break
            member["offset"] += _subtract(
                block, scaling, 2.0 ** (int(math.log2(size)) - _BITS_PER_PASS)
            )


@hot
def _largest_size(logs: Floats) -> float:
    size = 0.0
    for log in logs:
        size = max(size, abs(log))
    return size


@hot
def _subtract(block: Block, scaling: Scaling, unit: float) -> float:
    """Scale by the nearest multiples of ``unit``, and return their sum."""
    taken = 0.0
    for scales, unmatched in (
        (scaling.rows, block.row_unmatched),
        (scaling.cols, block.col_unmatched),
    ):
        for line in range(scales.size):
            scales[line] = unit * round(scales[line] / unit)
            unmatched[line] -= scales[line]
            taken += scales[line]
    for row in range(scaling.rows.size):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            block.logs[entry] -= scaling.rows[row] + scaling.cols[block.cols[entry]]
    return taken
