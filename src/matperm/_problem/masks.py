"""Blocks in which logs like -1e30 stand for "forbidden", and yet cannot all be avoided.

Their scaling is then so large that it rounds away every ordinary log. So the large part is taken
out first, in whole multiples of a power of two, which subtract exactly.
"""

import math

from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot, kernel
from matperm._problem.blocks import Block, Blocks, block_at
from matperm._problem.scaling import Scaling, best_assignment

# Logs up to this size keep about six digits after the point.
HUGE_LOG = 1e10
# Each pass takes out this many of the scaling's leading bits. The rest cover its rounding.
_BITS_PER_PASS = 28


@kernel
def take_out_huge_logs(blocks: Blocks) -> None:
    """Move them to the members' offsets. No probability changes."""
    for index in range(blocks.spans.size):
        block, member = block_at(blocks, index), blocks.members[blocks.spans[index]["member"]]
        while True:
            scaling = best_assignment(block).scaling
            size = max(_largest_size(scaling.rows), _largest_size(scaling.cols))
            if size < HUGE_LOG:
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
