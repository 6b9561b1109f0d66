"""A block as a graph, in which equal rows, and equal columns, are one *line* with several copies.

Each *leaf* is an entry or an unmatched weight w. Taking it t times weighs wᵗ/t! and uses t copies
of the lines at its ends. The permanent is the total over all ways to use every copy, times the
factorials of the numbers of copies.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from matperm._problem.blocks import Block
from matperm._problem.square import filled
from matperm._runtime.arrays import Indices, Integers
from matperm._runtime.compile import hot, hot_kernel, kernel

NONE = -1
# An odd multiplier that spreads keys over the high bits.
SCRAMBLE = 0x1E3779B97F4A7C15


class Graph(NamedTuple):
    n_rows: int  # Lines before this are rows
    copies: Indices  # By line, like the next two
    room: Indices  # How often its leaves could be taken, all together
    leaf_start: Indices
    leaves: Indices  # Those of each line, end to end
    ends: Indices  # [leaf, 2]: its row and its column, either of which may be NONE
    most: Indices  # How often a leaf can be taken
    slot: Indices  # Where a leaf's weight lies in the block
    line_of: Indices  # For the block's rows, then its columns
    leaf_of: Indices  # For the block's slots; NONE for a forbidden one


@hot
def is_open_end(graph: Graph, leaf: int, side: int) -> bool:
    """Whether a line lies at this end of the leaf, and has other leaves."""
    line = graph.ends[leaf, side]
    return bool(line != NONE and graph.room[line] > graph.most[leaf])


@hot
def fewest(graph: Graph, leaf: int) -> int:
    """A line's only leaf must use it up."""
    for side in range(2):
        if graph.ends[leaf, side] != NONE and not is_open_end(graph, leaf, side):
            return int(graph.most[leaf])
    return 0


@kernel
def _bucket(keys: Indices, start: Indices, items: Indices) -> None:
    """Counting sort. ``start`` arrives as zeros, with two to spare; NONE keys are left out."""
    for key in keys:
        start[key + 2] += key != NONE
    for key in range(2, start.size):
        start[key] += start[key - 1]
    for item in range(keys.size):
        if keys[item] != NONE:
            items[start[keys[item] + 1]] = item
            start[keys[item] + 1] += 1


def group_by(keys: Indices, count: int) -> tuple[Indices, Indices]:
    """Where each key's items start, and the items in order of key."""
    start, items = np.zeros(count + 2, np.int32), np.empty(keys.size, np.int32)
    _bucket(np.ascontiguousarray(keys), start, items)
    return start[:-1], items[: start[count]]


@hot
def _mix(label: int, line: int) -> int:
    code = (label ^ label >> 31 & 0x1FFFFFFFF) * SCRAMBLE + line
    for _ in range(3):
        code *= SCRAMBLE
        code ^= code >> 32 & 0xFFFFFFFF
    return code


@kernel
def _find_twins(block: Block, labels: Integers, twin: Indices) -> None:
    """Give each row, then each column, the first of its side with the same hash."""
    n_rows, codes = block.row_unmatched.size, np.empty(twin.size, np.int64)
    for line in range(twin.size):
        codes[line] = _mix(labels[block.logs.size + line], -1 - (line < n_rows))
    for row in range(n_rows):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            codes[row] += _mix(labels[entry], n_rows + block.cols[entry])
            codes[n_rows + block.cols[entry]] += _mix(labels[entry], row)
    table = filled(2 * twin.size, NONE)
    for line in range(twin.size):
        place = (codes[line] >> 16) % table.size
        while table[place] != NONE and codes[table[place]] != codes[line]:
            place = (place + 1) % table.size
        table[place] = line if table[place] == NONE else table[place]
        twin[line] = table[place]


@hot_kernel
def _entries_left(block: Block, twin: Indices) -> int:
    n_rows, count = block.row_unmatched.size, 0
    for row in range(n_rows):
        for entry in range(block.row_start[row], block.row_start[row + 1] * (twin[row] == row)):
            count += twin[n_rows + block.cols[entry]] == n_rows + block.cols[entry]
    return count


def graphs_of(block: Block, labels: Integers, widest: int) -> Iterator[Graph]:
    """The ways to merge lines that are worth trying. Slots with equal labels have equal weights."""
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    alone, twin = np.arange(n_rows + n_cols, dtype=np.int32), np.empty(n_rows + n_cols, np.int32)
    _find_twins(block, labels, twin)
    is_row, is_copy = alone < n_rows, twin != alone
    ways = [twin]
    if is_copy[:n_rows].any() and is_copy[n_rows:].any():
        ways += [np.where(is_row, twin, alone), np.where(is_row, alone, twin)]
    for way in ways:
        # Some table has about as many open lines as there are entries for each line.
        if _entries_left(block, way) <= widest / 2 * np.count_nonzero(way == alone):
            graph = _merged(block, way)
            yield graph if _is_faithful(block, labels, graph) else _merged(block, alone)


def has_twins(block: Block, labels: Integers) -> bool:
    twin = np.empty(block.row_unmatched.size + block.col_unmatched.size, np.int32)
    _find_twins(block, labels, twin)
    return _entries_left(block, twin) < block.logs.size


@hot_kernel
def _is_faithful(block: Block, labels: Integers, graph: Graph) -> bool:
    """Whether the lines that hashed alike are equal."""
    n_rows, n_entries = block.row_unmatched.size, block.logs.size
    same, slots = True, 0
    for row in range(n_rows):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            leaf = graph.leaf_of[entry]
            same &= leaf != NONE and graph.ends[leaf, 0] == graph.line_of[row]
            same &= graph.ends[leaf, 1] == graph.line_of[n_rows + block.cols[entry]]
    for slot in range(labels.size):
        if graph.leaf_of[slot] != NONE:
            same &= labels[slot] == labels[graph.slot[graph.leaf_of[slot]]]
        elif slot >= n_entries:
            line, lines = slot - n_entries, (block.row_unmatched, block.col_unmatched)
            same &= (lines[0][line] if line < n_rows else lines[1][line - n_rows]) == -np.inf
    for leaf in range(graph.slot.size):
        if graph.slot[leaf] < n_entries:
            slots += np.int64(graph.copies[graph.ends[leaf, 0]]) * graph.copies[graph.ends[leaf, 1]]
    return bool(same and slots == n_entries)


def _merged(block: Block, twin: Indices) -> Graph:
    n_entries, n_rows = block.logs.size, block.row_unmatched.size
    rows = np.repeat(np.arange(n_rows, dtype=np.int32), np.diff(block.row_start))
    is_first = twin == np.arange(twin.size)
    line_of = (np.cumsum(is_first, dtype=np.int32) - 1)[twin]
    copies = np.bincount(line_of).astype(np.int32)
    cols = block.cols + n_rows
    optional = np.concatenate([block.row_unmatched, block.col_unmatched]) > -np.inf
    is_leaf = np.concatenate([is_first[rows] & is_first[cols], is_first & optional])
    slot = np.flatnonzero(is_leaf).astype(np.int32)
    ends = np.full((is_leaf.size, 2), NONE, np.int32)
    ends[:n_entries, 0], ends[:n_entries, 1] = line_of[rows], line_of[cols]
    ends[n_entries : n_entries + n_rows, 0] = line_of[:n_rows]
    ends[n_entries + n_rows :, 1] = line_of[n_rows:]
    # Each slot stands for the one in the same place of its row's twin, and that for its column's.
    chief = np.arange(is_leaf.size, dtype=np.int32)
    if copies.size < twin.size:
        pairs = rows.astype(np.int64) * twin.size + cols
        chief[:n_entries] = pairs.searchsorted(twin[rows].astype(np.int64) * twin.size + twin[cols])
        chief[n_entries:] = n_entries + twin
    leaf_of = np.where(is_leaf, np.cumsum(is_leaf, dtype=np.int32) - 1, np.int32(NONE))[chief]
    ends = ends.take(slot, axis=0)
    limits = np.append(copies, np.int32(twin.size))
    most = np.minimum(limits[ends[:, 0]], limits[ends[:, 1]])
    leaf_start, leaves = group_by(ends.ravel(), copies.size)
    leaves >>= 1
    room = np.add.reduceat(most[leaves], leaf_start[:-1], dtype=np.int32)
    return Graph(
        int(line_of[n_rows]), copies, room, leaf_start, leaves, ends, most, slot, line_of, leaf_of
    )
