"""A block as a graph, in which equal rows, and equal columns, are one *line* with several copies.

Lines are numbered rows first, and a line's *twin* is the first one that equals it. Slots are
compared by their *labels*, which are equal where the weights are.

Each *leaf* is an entry or an unmatched weight w. Taking it t times weighs wᵗ/t! and uses t copies
of the lines at its ends. The permanent is the total over all ways to use every copy, times the
factorials of the numbers of copies.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from matperm._algorithms.interface import Work
from matperm._kernels.arrays import Indices, Integers
from matperm._kernels.compile import hot, hot_kernel, kernel
from matperm._kernels.containers import filled, group_by
from matperm._problem.blocks import Block, entries_of, slot_count, unmatched_log

NONE = -1
# A first hash of a dense block covers only this many entries of each line.
_FEW = 8
# This odd multiplier spreads keys over the high bits.
SCRAMBLE = 0x1E3779B97F4A7C15


def scan_work(block: Block) -> Work:
    """The work of a few passes over a block, as in finding its equal lines."""
    return {"block setup": 1, "scanned slot": slot_count(block)}


def twins_of(block: Block, labels: Integers) -> Indices:
    twin = np.empty(block.row_unmatched.size + block.col_unmatched.size, np.int32)
    # Where the first few rows have all the columns, a few entries of each line may tell all apart.
    is_dense = block.row_start[: _FEW + 1][-1] > 2 * block.col_unmatched.size
    if is_dense and not _match_hashes(block, labels, twin, _FEW):
        return twin
    if _match_hashes(block, labels, twin, twin.size):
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
def _match_hashes(block: Block, labels: Integers, twin: Indices, depth: int) -> bool:
    """Give each line the first with the same hash. Return whether any has another.

    The hash covers a row's first ``depth`` entries, and a column's in as many first rows.
    """
    n_rows, codes = block.row_unmatched.size, np.empty(twin.size, np.int64)
    for line in range(twin.size):
        codes[line] = _mix(labels[block.logs.size + line], -1 - (line < n_rows))
    for row in range(n_rows):
        code, start = codes[row], block.row_start[row]
        for entry in range(
            np.uint64(start), np.uint64(min(start + depth, block.row_start[row + 1]))
        ):
            code += _mix(labels[entry], n_rows + block.cols[entry])
        codes[row] = code
    for row in range(min(depth, n_rows)):
        for entry in entries_of(block.row_start, row):
            codes[np.uint32(n_rows + block.cols[entry])] += _mix(labels[entry], row)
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
    """How many entries are left once each line is merged with its twin."""
    n_rows, count = block.row_unmatched.size, 0
    for row in range(n_rows):
        if twin[row] == row:
            for entry in entries_of(block.row_start, row):
                count += twin[np.uint32(n_rows + block.cols[entry])] == n_rows + block.cols[entry]
    return count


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
    """How often a leaf must be taken. A line's only leaf has to use all its copies."""
    for side in range(2):
        if graph.ends[leaf, side] != NONE and not is_open_end(graph, leaf, side):
            return int(graph.most[leaf])
    return 0


def graphs_of(block: Block, twin: Indices, widest: int) -> Iterator[Graph]:
    """The ways to merge lines that are worth trying."""
    n_rows, alone = block.row_unmatched.size, np.arange(twin.size, dtype=np.int32)
    is_row, is_copy = alone < n_rows, twin != alone
    ways = [twin]
    if is_copy[:n_rows].any() and is_copy[n_rows:].any():
        ways += [np.where(is_row, twin, alone), np.where(is_row, alone, twin)]
    for way in ways:
        # Some table has about as many open lines as there are entries for each line.
        if entries_left(block, way) <= widest / 2 * np.count_nonzero(way == alone):
            yield merged(block, way)


def merged(block: Block, twin: Indices) -> Graph:
    is_first = twin == np.arange(twin.size)
    is_optional = np.concatenate([block.row_unmatched, block.col_unmatched]) > -np.inf
    n_lines = int(np.count_nonzero(is_first))
    n_leaves = entries_left(block, twin) + int(np.count_nonzero(is_first & is_optional))
    graph = Graph(
        n_rows=int(np.count_nonzero(is_first[: block.row_unmatched.size])),
        copies=np.zeros(n_lines, np.int32),
        room=np.zeros(n_lines, np.int32),
        leaf_start=np.empty(0, np.int32),  # ``with_ends`` fills in these two.
        leaves=np.empty(0, np.int32),
        ends=np.empty((n_leaves, 2), np.int32),
        most=np.empty(n_leaves, np.int32),
        slot=np.empty(n_leaves, np.int32),
        line_of=np.empty_like(twin),
        leaf_of=np.empty(block.logs.size + twin.size, np.int32),
    )
    _merge(block, twin, graph)
    return with_ends(graph, graph.ends)


def with_ends(graph: Graph, ends: Indices) -> Graph:
    """List each line's leaves."""
    leaf_start, places = group_by(ends.ravel(), graph.copies.size)
    places >>= 1
    return graph._replace(ends=ends, leaf_start=leaf_start, leaves=places)


@kernel
def _merge(block: Block, twin: Indices, graph: Graph) -> None:
    """Each slot stands for the one in the same place of its row's twin, or else of its column's."""
    n_rows, line_of, leaf_of = block.row_unmatched.size, graph.line_of, graph.leaf_of
    n_lines = n_leaves = 0
    for line in range(twin.size):
        line_of[line] = n_lines if twin[line] == line else line_of[twin[line]]
        n_lines += twin[line] == line
        graph.copies[line_of[line]] += 1
    leaf_at = filled(twin.size, NONE)
    for row in range(n_rows):
        gap = block.row_start[row] - block.row_start[twin[row]]
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            col = n_rows + block.cols[entry]
            if not gap and twin[col] == col:
                _add_leaf(graph, n_leaves, entry, line_of[row], line_of[col])
                leaf_at[col], n_leaves = n_leaves, n_leaves + 1
            leaf_of[entry] = leaf_of[entry - gap] if gap else leaf_at[twin[col]]
    for line in range(twin.size):
        slot, is_row = block.logs.size + line, line < n_rows
        leaf_of[slot] = NONE if twin[line] == line else leaf_of[block.logs.size + twin[line]]
        if twin[line] == line and unmatched_log(block, line) > -np.inf:
            own = line_of[line]
            _add_leaf(graph, n_leaves, slot, own if is_row else NONE, NONE if is_row else own)
            leaf_of[slot], n_leaves = n_leaves, n_leaves + 1


@hot
def _add_leaf(graph: Graph, leaf: int, slot: int, row: int, col: int) -> None:
    most = min(graph.copies[col if row == NONE else row], graph.copies[row if col == NONE else col])
    graph.slot[leaf], graph.most[leaf] = slot, most
    graph.ends[leaf, 0], graph.ends[leaf, 1] = row, col
    for line in (row, col):
        if line != NONE:
            graph.room[line] += most
