"""A block's weights by slot: its entries, then its rows, then its columns."""

import numpy as np

from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot
from matperm._problem.blocks import Block


def slot_logs(block: Block) -> Floats:
    return np.concatenate([block.logs, block.row_unmatched, block.col_unmatched])


def with_slots(block: Block, by_slot: Floats) -> Block:
    """The same pattern, with these in place of its logs."""
    cuts = block.logs.size, block.logs.size + block.row_unmatched.size
    return Block(block.row_start, block.cols, *np.split(by_slot, cuts))


@hot
def unmatched_log(block: Block, line: int) -> float:
    """Lines are numbered rows first."""
    n_rows = block.row_unmatched.size
    return float(block.row_unmatched[line] if line < n_rows else block.col_unmatched[line - n_rows])
