"""The factor graph. Each edge is stored once, with the lower of its two nodes."""

from typing import NamedTuple

import numpy as np

from matperm._methods.belief.nodes import NO_JOINING, Nodes, join
from matperm._problem.blocks import Block, slot_count
from matperm._problem.scaling import best_assignment, scale
from matperm._problem.square import filled
from matperm._runtime.arrays import Floats, Indices
from matperm._runtime.compile import hot, inlined, jitable, kernel

# Rows of the weights, and of the beliefs: for an edge, the lower node's row takes the upper node's
# column, or the reverse; for a node, its row or its column stays unassigned, or they take each other.
UP, DOWN = 0, 1
ROW_ALONE, COL_ALONE, STAY = 0, 1, 2


class Graph(NamedTuple):
    edge_start: Indices
    upper: Indices  # Each edge's upper node
    is_banded: bool  # Whether each node's upper neighbours are just the last few nodes
    place: Indices  # Each slot's place in the flat array of edge rows, then node rows
    weights: Floats


@jitable
def graph_of(block: Block, joining: int) -> tuple[Graph, float]:
    """A block's scaled factor graph, and the log of the factor that scaling took out."""
    best, scaled = best_assignment(block), np.empty(slot_count(block), np.float64)
    log_scale = scale(block, best.scaling, scaled)
    of_col = np.empty(block.col_unmatched.size, np.int32)
    nodes = Nodes(of_col, join(block, joining, best.col_of_row, scaled, of_col))
    n_rows = block.row_unmatched.size
    if joining == NO_JOINING:
        full_size = n_rows * of_col.size
    else:
        full_size = n_rows * nodes.size - n_rows * (n_rows + 1) // 2
    # Padding a nearly full graph with weightless edges spares every sweep its gathers.
    is_banded = 2 * block.logs.size >= full_size
    most_edges = full_size if is_banded else block.logs.size
    graph = Graph(
        np.empty(nodes.size + 1, np.int32),
        np.empty(most_edges, np.int32),
        is_banded,
        np.empty(scaled.size, np.int32),
        np.empty(2 * most_edges + 3 * nodes.size, np.float64),
    )
    n_edges = _build(block, nodes, scaled, graph)
    weights = graph.weights[: 2 * n_edges + 3 * nodes.size]
    return Graph(
        graph.edge_start, graph.upper[:n_edges], is_banded, graph.place, weights
    ), log_scale


@kernel
def by_slot(graph: Graph, believed: Floats, marginals: Floats) -> None:
    """Reorder beliefs from the graph's places to the block's slots."""
    place = graph.place
    for slot in range(marginals.size):
        marginals[slot] = min(believed[place[slot]], 1.0)


@kernel
def _build(block: Block, nodes: Nodes, scaled: Floats, graph: Graph) -> int:
    """Fill in a graph that has room to spare; return the number of edges."""
    if graph.is_banded:
        _lay_out_full(block, nodes, graph.edge_start, graph.upper, graph.place)
    else:
        _lay_out_sparse(block, nodes, graph.edge_start, graph.upper, graph.place)
    n_edges = int(graph.edge_start[nodes.size])
    _place_weights(block, nodes, scaled, graph, 2 * n_edges)
    return n_edges


@hot
def _place_weights(
    block: Block, nodes: Nodes, scaled: Floats, graph: Graph, node_part: int
) -> None:
    n_entries, n_rows, place = block.logs.size, block.row_unmatched.size, graph.place
    for index in range(node_part + 3 * nodes.size):
        graph.weights[index] = 0.0
    for index in range(node_part, node_part + STAY * nodes.size):
        # A node's missing half is always unassigned, at no cost.
        graph.weights[index] = 1.0
    for row in range(n_rows):
        place[n_entries + row] = node_part + ROW_ALONE * nodes.size + row
    for col in range(nodes.of_col.size):
        place[n_entries + n_rows + col] = node_part + COL_ALONE * nodes.size + nodes.of_col[col]
    for slot in range(place.size):
        graph.weights[place[slot]] = scaled[slot]


@hot
def _place_of(row: int, other: int, edge: int, n_edges: int, n_nodes: int) -> int:
    """The place of the entry from node ``row`` to node ``other``."""
    if row == other:
        return 2 * n_edges + STAY * n_nodes + row
    return edge + (UP if row < other else DOWN) * n_edges


@hot
def _lay_out_full(
    block: Block, nodes: Nodes, edge_start: Indices, upper: Indices, place: Indices
) -> None:
    """Link each row's node to every higher node that could hold a column."""
    n_rows = block.row_unmatched.size
    first_col_node = n_rows if nodes.size == n_rows + nodes.of_col.size else 0
    edge_start[0] = 0
    for node in range(nodes.size):
        degree = nodes.size - max(node + 1, first_col_node) if node < n_rows else 0
        edge_start[node + 1] = edge_start[node] + degree
    for row in range(n_rows):
        for edge in range(edge_start[row], edge_start[row + 1]):
            upper[edge] = nodes.size - (edge_start[row + 1] - edge)
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            other = nodes.of_col[block.cols[entry]]
            edge = edge_start[min(row, other) + 1] - (nodes.size - max(row, other))
            place[entry] = _place_of(row, other, edge, upper.size, nodes.size)


@inlined
def _lay_out_sparse(
    block: Block, nodes: Nodes, edge_start: Indices, upper: Indices, place: Indices
) -> None:
    """Sort the entries by their lower node, and give the two directions of a pair one edge."""
    n_entries, n_rows = block.logs.size, block.row_unmatched.size
    cursor = filled(nodes.size + 2, 0)
    for row in range(n_rows):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            cursor[min(row, nodes.of_col[block.cols[entry]]) + 2] += 1
    for node in range(nodes.size):
        cursor[node + 2] += cursor[node + 1]
    entries = np.empty(n_entries, np.int32)
    for row in range(n_rows):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            other = nodes.of_col[block.cols[entry]]
            lower = min(row, other)
            entries[cursor[lower + 1]], upper[cursor[lower + 1]] = entry, max(row, other)
            cursor[lower + 1] += 1
    last_edge_to, n_edges = filled(nodes.size, -1), 0
    for node in range(nodes.size):
        edge_start[node] = n_edges
        for index in range(cursor[node], cursor[node + 1]):
            other = upper[index]
            if other != node and last_edge_to[other] < edge_start[node]:
                last_edge_to[other], upper[n_edges] = n_edges, other
                n_edges += 1
            place[entries[index]] = last_edge_to[other]
    edge_start[nodes.size] = n_edges
    for row in range(n_rows):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            other = nodes.of_col[block.cols[entry]]
            place[entry] = _place_of(row, other, place[entry], n_edges, nodes.size)


def lower_nodes(graph: Graph) -> Indices:
    return np.repeat(
        np.arange(graph.edge_start.size - 1, dtype=np.int32), np.diff(graph.edge_start)
    )
