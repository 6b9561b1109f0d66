"""A block as a graph, in which equal rows, and equal columns, are one *line* with several copies.

Each *leaf* is an entry or an unmatched weight w. Taking it t times weighs wᵗ/t! and uses t copies
of the lines at its ends. The permanent is the total over all ways to use every copy, times the
factorials of the numbers of copies.
"""

from typing import NamedTuple

import numpy as np

from matperm._problem.blocks import Block
from matperm._runtime.arrays import Indices, Integers
from matperm._runtime.compile import hot, kernel

NONE = -1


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


@kernel
def _find_twins(
    start: Indices, others: Indices, labels: Integers, unmatched: Integers, twin: Indices
) -> None:
    """Give each line of one side the first line that equals it."""
    bits = 1
    while 1 << bits < 2 * twin.size:
        bits += 1
    table = np.zeros(1 << bits, np.int32)
    for line in range(twin.size):
        first, size = start[line], start[line + 1] - start[line]
        code = unmatched[line]
        for entry in range(first, first + size):
            code = ((code ^ code >> 29) + labels[entry]) * 0x1E3779B97F4A7C15 + others[entry]
        place = ((code ^ code >> 29) * 0x1E3779B97F4A7C15 >> (64 - bits)) & (table.size - 1)
        twin[line] = line
        while table[place] and twin[line] == line:
            rival = table[place] - 1
            same = start[rival + 1] - start[rival] == size and unmatched[rival] == unmatched[line]
            for step in range(size if same else 0):
                mine, theirs = first + step, start[rival] + step
                same &= others[mine] == others[theirs] and labels[mine] == labels[theirs]
            twin[line] = rival if same else line
            place = (place + 1) & (table.size - 1)
        if twin[line] == line:
            table[place] = line + 1


def graphs_of(block: Block, labels: Integers) -> list[Graph]:
    """The ways to merge lines that are worth trying. Slots with equal labels have equal weights."""
    n_entries, n_rows, n_cols = block.logs.size, block.row_unmatched.size, block.col_unmatched.size
    rows = np.repeat(np.arange(n_rows, dtype=np.int32), np.diff(block.row_start))
    col_start, by_col = group_by(block.cols, n_cols)
    alone = np.arange(n_rows, dtype=np.int32), np.arange(n_cols, dtype=np.int32)
    twins, lines = (alone[0].copy(), alone[1].copy()), labels[n_entries:]
    _find_twins(block.row_start, block.cols, labels, lines, twins[0])
    _find_twins(col_start, rows[by_col], labels[by_col], lines[n_rows:], twins[1])
    ways = [twins]
    if (twins[0] != alone[0]).any() and (twins[1] != alone[1]).any():
        ways += [(twins[0], alone[1]), (alone[0], twins[1])]
    return [_merged(block, rows, np.concatenate([way[0], way[1] + n_rows])) for way in ways]


def _merged(block: Block, rows: Indices, twin: Indices) -> Graph:
    n_entries, n_rows = rows.size, block.row_unmatched.size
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
