"""Bounds for many small blocks in one compiled loop, which compiles only if there are many."""

import numpy as np

from matperm._algorithms.assignment.best import find_assignment
from matperm._algorithms.bounds.proven import Ends, bracket
from matperm._algorithms.scaling.beliefs import WORK_PER_CALL
from matperm._algorithms.scaling.padded import pad_block
from matperm._kernels.arrays import Floats, Integers
from matperm._kernels.compile import kernel
from matperm._kernels.containers import filled
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import Blocks, block_at, slot_range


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
        lower, upper, spent = bracket(padded, work[first], marginals[start:stop], None)
        ends[first, 0], ends[first, 1] = lower, upper
        first, in_all = first + 1, in_all + spent
    return first
