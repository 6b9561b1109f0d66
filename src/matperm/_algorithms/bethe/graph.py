"""The factor graph of a block.

A node holds a row, a column, or one of each. Which rows are joined to which columns is all that
tells the two methods apart: plain Bethe joins none. Each edge is stored once, with the lower
numbered of its two nodes.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.assignment.best import Assignment, scale
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.containers import counts_to_cursors, filled
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import FREE, Block, is_partial, slot_count

# The ways to join rows to columns. They are plain integers, since
# Numba takes microseconds to recognise an enum argument.
NO_JOINING, ALONG_DIAGONAL, BY_BEST_ASSIGNMENT = range(3)
# Fewer nodes than this fit in the cache, so their order does not matter.
_FEWEST_TO_RENUMBER = 2000
_HUB_DEGREE = 100
# A graph's weights, and its beliefs, are one flat array: two runs with a value for each edge, and
# then three with a value for each node. In UP, the lower node's row takes the upper node's column,
# and DOWN is the reverse. In ROW_ALONE and COL_ALONE, a node's row or column is unassigned, and in
# STAY they take each other.
UP, DOWN = 0, 1
ROW_ALONE, COL_ALONE, STAY = 0, 1, 2


class Nodes(NamedTuple):
    """The first nodes hold a row each. Columns joined to no row have the nodes after those."""

    rows: Indices  # Each of those nodes' row
    of_col: Indices  # Each column's node


@kernel
def number_nodes(block: Block, joining: int, col_of_row: Indices, nodes: Nodes) -> int:
    """Fill in ``nodes`` from the best assignment, and return how many there are."""
    (rows, of_col), n_rows, n_cols = nodes, nodes.rows.size, nodes.of_col.size
    owner, partner = filled(n_cols, FREE), filled(n_rows, FREE)
    for row in range(n_rows):
        rows[row] = row
        if joining == ALONG_DIAGONAL or col_of_row[row] != FREE:
            owner[row if joining == ALONG_DIAGONAL else col_of_row[row]] = row
    if joining == BY_BEST_ASSIGNMENT:
        _join_leftovers(block, col_of_row, owner, np.empty(n_cols, np.float64))
    if n_rows >= _FEWEST_TO_RENUMBER:
        _order_breadth_first(block, owner, rows, filled(n_rows, 0))
    for col in range(n_cols):
        of_col[col] = FREE
        if owner[col] != FREE:
            partner[owner[col]] = col
    size = n_rows
    for node in range(n_rows):
        if partner[rows[node]] != FREE:
            of_col[partner[rows[node]]] = size if joining == NO_JOINING else node
            size += joining == NO_JOINING
    for col in range(n_cols):
        if of_col[col] == FREE:
            of_col[col] = size
            size += 1
    return size


@hot
def _join_leftovers(block: Block, col_of_row: Indices, owner: Indices, held: Floats) -> None:
    """Join unassigned lines that share an entry, heaviest first, whatever their order.

    Each row proposes to its best column, and moves on if a heavier row displaces it.
    """
    for col in range(owner.size):
        held[col] = -np.inf if owner[col] == FREE else np.inf
    for first in range(col_of_row.size):
        row = first if col_of_row[first] == FREE else FREE
        while row != FREE:
            best, best_weight = FREE, -np.inf
            for entry in range(block.row_start[row], block.row_start[row + 1]):
                col = block.cols[entry]
                weight = block.logs[entry] - (block.row_unmatched[row] + block.col_unmatched[col])
                if weight > best_weight and weight > held[col]:
                    best, best_weight = col, weight
            if best == FREE:
                break
            held[best] = best_weight
            row, owner[best] = owner[best], row


@hot
def _order_breadth_first(block: Block, owner: Indices, rows: Indices, is_placed: Indices) -> None:
    """Put neighbours near each other in memory."""
    placed = visited = 0
    for root in range(rows.size):
        if not is_placed[root]:
            rows[placed], is_placed[root] = root, True
            placed += 1
        while visited < placed < rows.size:
            for entry in range(block.row_start[rows[visited]], block.row_start[rows[visited] + 1]):
                row = owner[block.cols[entry]]
                if row != FREE and not is_placed[row]:
                    rows[placed], is_placed[row] = row, True
                    placed += 1
            visited += 1


class Graph(NamedTuple):
    edge_start: Indices
    upper: Indices  # Each edge's upper node
    is_banded: bool  # Whether each node's upper neighbours are just the last few nodes
    # Each slot's index in ``weights``, or FREE if its weight underflowed.
    place: Indices
    weights: Floats  # Scaled by the best assignment's duals, and laid out as UP and ROW_ALONE say
    log_scale: float  # What that scaling took out of the log permanent
    is_partial: bool  # Whether any line may stay unassigned


class _Source(NamedTuple):
    block: Block
    nodes: Nodes
    scaled: Floats  # The linear weight of each slot


@jitable
def graph_of(block: Block, best: Assignment, joining: int) -> Graph:
    """``joining`` says which rows share a node with a column."""
    scaled = np.empty(slot_count(block), np.float64)
    log_scale = scale(block, best.scaling, scaled)
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    source = _Source(block, Nodes(np.empty(n_rows, np.int32), np.empty(n_cols, np.int32)), scaled)
    n_nodes = number_nodes(block, joining, best.col_of_row, source.nodes)
    n_edges = n_rows * n_nodes - (
        n_rows * n_rows if n_nodes == n_rows + n_cols else n_rows * (n_rows + 1) // 2
    )
    # Padding a nearly full graph with weightless edges spares every sweep its gathers.
    n_entries = _count_positive(scaled[: block.logs.size])
    is_banded = 2 * n_entries >= n_edges
    edge_start, place = np.empty(n_nodes + 1, np.int32), np.empty(scaled.size, np.int32)
    upper = np.empty(n_edges if is_banded else n_entries, np.int32)
    scratch = np.empty(0 if is_banded else n_entries, np.int32)
    stop_if_abandoned()
    n_edges = _lay_out(
        source, Graph(edge_start, upper, is_banded, place, scaled[:0], log_scale, False), scratch
    )
    weights = np.zeros(2 * n_edges + 3 * n_nodes, np.float64)
    graph = Graph(
        edge_start, upper[:n_edges], is_banded, place, weights, log_scale, is_partial(block)
    )
    stop_if_abandoned()
    _fill(source, graph)
    return graph


def lower_nodes(graph: Graph) -> Indices:
    nodes = np.arange(graph.edge_start.size - 1, dtype=np.int32)
    return np.repeat(nodes, np.diff(graph.edge_start))


def marginals_of(graph: Graph, believed: Floats) -> Floats:
    marginals = np.empty(graph.place.size)
    by_slot(graph, believed, marginals)
    return marginals


@hot_kernel
def by_slot(graph: Graph, believed: Floats, marginals: Floats) -> None:
    """Reorder beliefs from the graph's places to the block's slots."""
    for slot in range(marginals.size):
        place = graph.place[slot]
        marginals[slot] = 0.0 if place == FREE else min(believed[np.uint32(place)], 1.0)


@hot_kernel
def _count_positive(weights: Floats) -> int:
    count = 0
    for index in range(weights.size):
        count += weights[index] > 0
    return count


@kernel
def _lay_out(source: _Source, graph: Graph, scratch: Indices) -> int:
    """Choose the edges, and return their number."""
    if graph.is_banded:
        _lay_out_full(source.nodes, graph)
    else:
        size = graph.edge_start.size
        _lay_out_sparse(source, graph, filled(size + 1, 0), filled(size, FREE), scratch)
    return int(graph.edge_start[-1])


@hot
def _entries(source: _Source, node: int) -> range:
    row = source.nodes.rows[node]
    return range(source.block.row_start[row], source.block.row_start[row + 1])


@hot
def _col_node(source: _Source, entry: int) -> int:
    return int(source.nodes.of_col[np.uint32(source.block.cols[np.uint32(entry)])])


@hot
def _lay_out_full(nodes: Nodes, graph: Graph) -> None:
    """Link each row's node to every higher node that could hold a column."""
    edge_start, n_rows, n_nodes = graph.edge_start, nodes.rows.size, graph.edge_start.size - 1
    first_col_node = n_rows if n_nodes == n_rows + nodes.of_col.size else 0
    edge_start[0] = 0
    for node in range(n_nodes):
        first = max(node + 1, first_col_node) if node < n_rows else n_nodes
        edge_start[node + 1] = edge_start[node] + n_nodes - first
        upper = graph.upper[edge_start[node] :]
        for step in range(n_nodes - first):
            upper[step] = first + step


@hot
def _lay_out_sparse(
    source: _Source, graph: Graph, cursor: Indices, last_edge_to: Indices, entries: Indices
) -> None:
    """Sort the entries by their lower node, and give the two directions of a pair one edge.

    Each entry's edge is written to ``graph.place``, where ``_fill`` turns it into a place.
    """
    edge_start, upper, n_nodes = graph.edge_start, graph.upper, graph.edge_start.size - 1
    for node in range(source.nodes.rows.size):
        for entry in _entries(source, node):
            if source.scaled[entry] > 0:
                cursor[min(node, _col_node(source, entry)) + 2] += 1
    counts_to_cursors(cursor)
    for node in range(source.nodes.rows.size):
        for entry in _entries(source, node):
            if source.scaled[entry] > 0:
                other = _col_node(source, entry)
                index = cursor[min(node, other) + 1]
                entries[index], upper[index] = entry, max(node, other)
                cursor[min(node, other) + 1] = index + 1
    n_edges = 0
    for node in range(n_nodes):
        edge_start[node] = n_edges
        for index in range(cursor[node], cursor[node + 1]):
            other = upper[index]
            if other != node and last_edge_to[other] < edge_start[node]:
                last_edge_to[other], upper[n_edges] = n_edges, other
                n_edges += 1
            graph.place[entries[index]] = last_edge_to[other]
    edge_start[n_nodes] = n_edges


@hot_kernel
def _fill(source: _Source, graph: Graph) -> None:
    """Find every slot's place, and put its weight there."""
    n_edges, n_nodes, place = graph.upper.size, graph.edge_start.size - 1, graph.place
    (block, nodes, scaled), past_edges = source, graph.edge_start[1:]
    rows_slot, cols_slot = block.logs.size, block.logs.size + nodes.rows.size
    for index in range(2 * n_edges, 2 * n_edges + STAY * n_nodes):
        graph.weights[index] = 1.0  # A node's missing half is always unassigned, at no cost.
    for node in range(nodes.rows.size):
        for signed_entry in _entries(source, node):
            entry = np.uint32(signed_entry)
            if not scaled[entry] > 0:
                place[entry] = FREE
                continue
            other = _col_node(source, signed_entry)
            if graph.is_banded:
                edge = past_edges[np.uint32(min(node, other))] - (n_nodes - max(node, other))
            else:
                edge = place[entry]
            on_edge = edge + (UP if node < other else DOWN) * n_edges
            at = 2 * n_edges + STAY * n_nodes + node if node == other else on_edge
            place[entry], graph.weights[np.uint32(at)] = at, scaled[entry]
        place[rows_slot + nodes.rows[node]] = 2 * n_edges + ROW_ALONE * n_nodes + node
    for col in range(nodes.of_col.size):
        place[cols_slot + col] = 2 * n_edges + COL_ALONE * n_nodes + nodes.of_col[col]
    for slot in range(rows_slot, place.size):
        graph.weights[place[slot]] = scaled[slot]


def bandwidth(ends: Indices, n_nodes: int) -> int:
    """Estimate the bandwidth of the graph with these edges, which predicts a factorisation's fill.

    A node of very high degree is eliminated last, and so adds only one.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    is_hub = np.bincount(ends.ravel()) > _HUB_DEGREE
    lower, upper = ends.compress(~(is_hub[ends[0]] | is_hub[ends[1]]), axis=1)
    links = csr_array((np.ones(lower.size, bool), (lower, upper)), shape=(n_nodes, n_nodes))
    rank = np.empty(n_nodes, np.int32)
    rank[reverse_cuthill_mckee(links)] = np.arange(n_nodes)
    return int(abs(rank[lower] - rank[upper]).max(initial=0) + is_hub.sum())
