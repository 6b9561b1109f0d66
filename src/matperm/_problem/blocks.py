"""Independent blocks: the only form in which a method sees the weights."""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices, Records
from matperm._kernels.compile import hot_kernel, jitable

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
# One member of the stack: whether it has an assignment, the slots that every assignment uses, and a
# log that was taken out of its blocks.
MEMBER = np.dtype(
    [(name, np.int64) for name in ("feasible", "forced_start", "forced_stop")] + [("offset", float)]
)


class Blocks(NamedTuple):
    """All the blocks of a stack, packed end to end in the order of their members."""

    spans: Records
    members: Records
    row_start: Indices
    cols: Indices  # By slot, like the next two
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
