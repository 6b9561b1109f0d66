"""Equal rows and equal columns. Slots with equal *labels* have equal weights.

Lines are numbered rows first, and a line's *twin* is the first one that equals it.
"""

import numpy as np

from matperm._kernels.arrays import Indices, Integers
from matperm._kernels.compile import hot, hot_kernel, kernel
from matperm._kernels.containers import filled
from matperm._problem.blocks import Block

NONE = -1
# An odd multiplier that spreads keys over the high bits.
SCRAMBLE = 0x1E3779B97F4A7C15


def twins_of(block: Block, labels: Integers) -> Indices:
    twin = np.empty(block.row_unmatched.size + block.col_unmatched.size, np.int32)
    if _match_hashes(block, labels, twin):
        _confirm(block, labels, twin)
    return twin


@hot
def _mix(label: int, line: int) -> int:
    code = (label ^ label >> 31 & 0x1FFFFFFFF) * SCRAMBLE + line
    for _ in range(3):
        code *= SCRAMBLE
        code ^= code >> 32 & 0xFFFFFFFF
    return code


@kernel
def _match_hashes(block: Block, labels: Integers, twin: Indices) -> bool:
    """Give each line the first with the same hash. Return whether any has another."""
    n_rows, codes = block.row_unmatched.size, np.empty(twin.size, np.int64)
    for line in range(twin.size):
        codes[line] = _mix(labels[block.logs.size + line], -1 - (line < n_rows))
    for row in range(n_rows):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            codes[row] += _mix(labels[entry], n_rows + block.cols[entry])
            codes[n_rows + block.cols[entry]] += _mix(labels[entry], row)
    table, is_any = filled(2 * twin.size, NONE), False
    for line in range(twin.size):
        place = (codes[line] >> 16 & 0xFFFFFFFF) * table.size >> 32
        while table[place] != NONE and codes[table[place]] != codes[line]:
            place = place + 1 if place + 1 < table.size else 0
        table[place] = line if table[place] == NONE else table[place]
        twin[line] = table[place]
        is_any |= twin[line] != line
    return is_any


@kernel
def _confirm(block: Block, labels: Integers, twin: Indices) -> None:
    """Make a line its own twin again if it only hashed like the other."""
    row_start, cols, n_rows = block.row_start, block.cols, block.row_unmatched.size
    degree, entry_at = filled(twin.size, 0), filled(twin.size, NONE)
    for row in range(n_rows):
        degree[row] = row_start[row + 1] - row_start[row]
    for col in cols:
        degree[n_rows + col] += 1
    for line in range(twin.size):
        other = twin[line]
        is_same = (line < n_rows) == (other < n_rows) and degree[line] == degree[other]
        if not (is_same and labels[cols.size + line] == labels[cols.size + other]):
            twin[line] = line
    for row in range(n_rows):
        gap = row_start[row] - row_start[twin[row]]
        for entry in range(row_start[row], row_start[row + 1]):
            if cols[entry] != cols[entry - gap] or labels[entry] != labels[entry - gap]:
                twin[row] = row
            line = n_rows + cols[entry]
            entry_at[line] = entry
            beside = entry_at[twin[line]]
            if beside < row_start[row] or labels[entry] != labels[beside]:
                twin[line] = line


@hot_kernel
def entries_left(block: Block, twin: Indices) -> int:
    """Once each line is merged with its twin."""
    n_rows, count = block.row_unmatched.size, 0
    for row in range(n_rows):
        for entry in range(block.row_start[row], block.row_start[row + 1] * (twin[row] == row)):
            count += twin[n_rows + block.cols[entry]] == n_rows + block.cols[entry]
    return count
