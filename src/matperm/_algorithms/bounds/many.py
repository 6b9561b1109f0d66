"""Bounds for many small blocks in one compiled loop, which compiles only if there are many."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from matperm._algorithms.assignment.best import find_assignment
from matperm._algorithms.bounds.proven import Ends, bracket
from matperm._algorithms.scaling.beliefs import WORK_PER_CALL
from matperm._algorithms.scaling.padded import pad_block
from matperm._kernels.arrays import Floats, Integers
from matperm._kernels.compile import kernel
from matperm._kernels.containers import filled
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import MEMBER, SPAN, Block, Blocks, block_at, slot_count, slot_range
from matperm._runtime.batches import cut_batches

# Larger blocks hide Python's overhead, and fewer are not worth the compiling.
_MOST_SLOTS = 30_000
_FEWEST_BLOCKS = 8
_SLOTS_PER_BATCH = 50_000


def batches_of(blocks: Mapping[int, Block]) -> list[list[int]]:
    """The places of those blocks that the loop should take."""
    small = {k: slots for k, block in blocks.items() if (slots := slot_count(block)) <= _MOST_SLOTS}
    return cut_batches(small, _SLOTS_PER_BATCH) if len(small) >= _FEWEST_BLOCKS else []


def packed(blocks: Sequence[Block]) -> Blocks:
    """End to end, for kernels. The blocks lose their members and positions."""
    spans = np.zeros(len(blocks), SPAN)
    sizes = np.array([(b.logs.size, b.row_unmatched.size, b.col_unmatched.size) for b in blocks])
    spans["n_entries"], spans["n_rows"], spans["n_cols"] = sizes.T
    spans["slot"][1:] = np.cumsum(sizes.sum(axis=1))[:-1]
    spans["row"][1:] = np.cumsum(spans["n_rows"] + 1)[:-1]
    logs = np.concatenate(list(itertools.chain.from_iterable(block[2:] for block in blocks)))
    cols = np.zeros(logs.size, np.int32)
    for slot, block in zip(spans["slot"].tolist(), blocks, strict=True):
        cols[slot : slot + block.cols.size] = block.cols
    row_start = np.concatenate([block.row_start for block in blocks])
    return Blocks(spans, np.zeros(0, MEMBER), row_start, cols, logs, np.zeros(0, np.int32))


def bound_each(blocks: Blocks, work: Integers, marginals: Floats) -> list[Ends]:
    """``proven_bounds`` for each block. ``marginals`` may be empty."""
    ends, first = np.empty((work.size, 2)), 0
    while first < work.size:
        stop_if_abandoned()
        first = _bound_some(blocks, work, marginals, ends, first)
    return list(map(Ends._make, ends.tolist()))


@kernel
def _bound_some(blocks: Blocks, work: Integers, marginals: Floats, ends: Floats, first: int) -> int:
    """Return the first block that is left, once it is time to listen for Ctrl-C."""
    in_all = 0
    while first < work.size and in_all < WORK_PER_CALL:
        start, stop = slot_range(blocks, first)
        block = block_at(blocks, first)
        padded = pad_block(block, find_assignment(block, filled(1, False)))
        lower, upper, spent = bracket(padded, work[first], marginals[start:stop])
        ends[first, 0], ends[first, 1] = lower, upper
        first, in_all = first + 1, in_all + spent
    return first
