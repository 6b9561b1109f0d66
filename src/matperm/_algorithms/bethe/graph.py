"""The factor graph. Each edge is stored once, with the lower of its two nodes."""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.nodes import Nodes, number_nodes
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._problem.blocks import Block, slot_count
from matperm._problem.scaling import best_assignment, scale
from matperm._problem.square import filled
from matperm._problem.structure import FREE

# Rows of the weights and of the beliefs. For an edge: the lower node's row takes the upper node's
# column, or the reverse. For a node: its row or its column is unassigned, or they take each other.
UP, DOWN = 0, 1
ROW_ALONE, COL_ALONE, STAY = 0, 1, 2


class Graph(NamedTuple):
    edge_start: Indices
    upper: Indices  # Each edge's upper node
    is_banded: bool  # Whether each node's upper neighbours are just the last few nodes
    # Each slot's place in the flat array of edge rows, then node rows. FREE if it underflowed.
    place: Indices
    weights: Floats


class _Source(NamedTuple):
    block: Block
    nodes: Nodes
    scaled: Floats  # The linear weight of each slot


@jitable
def graph_of(block: Block, joining: int) -> tuple[Graph, float]:
    """A block's scaled factor graph, and the log of the factor that scaling took out."""
    best, scaled = best_assignment(block), np.empty(slot_count(block), np.float64)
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
    n_edges = _lay_out(source, Graph(edge_start, upper, is_banded, place, scaled), scratch)
    weights = np.zeros(2 * n_edges + 3 * n_nodes, np.float64)
    graph = Graph(edge_start, upper[:n_edges], is_banded, place, weights)
    _fill(source, graph)
    return graph, log_scale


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

    An entry's edge is left as its place.
    """
    edge_start, upper, n_nodes = graph.edge_start, graph.upper, graph.edge_start.size - 1
    for node in range(source.nodes.rows.size):
        for entry in _entries(source, node):
            if source.scaled[entry] > 0:
                cursor[min(node, _col_node(source, entry)) + 2] += 1
    for node in range(n_nodes):
        cursor[node + 2] += cursor[node + 1]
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
