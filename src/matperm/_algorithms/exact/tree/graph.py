"""A block as a graph, in which equal rows, and equal columns, are one *line* with several copies.

Each *leaf* is an entry or an unmatched weight w. Taking it t times weighs wᵗ/t! and uses t copies
of the lines at its ends. The permanent is the total over all ways to use every copy, times the
factorials of the numbers of copies.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.slots import unmatched_log
from matperm._algorithms.exact.tree.twins import NONE, entries_left
from matperm._kernels.arrays import Indices
from matperm._kernels.compile import hot, kernel
from matperm._kernels.containers import filled, group_by
from matperm._problem.blocks import Block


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
        leaf_start=twin,
        leaves=twin,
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
