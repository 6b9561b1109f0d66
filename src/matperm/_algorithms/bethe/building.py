"""From a block and its best assignment to the factor graph."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from matperm._algorithms.assignment.best import Assignment, Scaling
from matperm._algorithms.bethe.graph import COL_ALONE, DOWN, ROW_ALONE, STAY, UP, Graph, Span
from matperm._algorithms.bethe.joining import Nodes, number_nodes
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.containers import counts_to_cursors, filled
from matperm._kernels.elementary import exp
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import WIDTH, load, scatter, store
from matperm._problem.blocks import FREE, Block, at_cols, entries_of, is_partial, slot_count
from matperm._runtime.parts import row_parts
from matperm._runtime.work import Runner

# While a sparse graph is laid out, this is the place of an entry within one node.
_STAYING = -2


class _Source(NamedTuple):
    block: Block
    scaling: Scaling
    nodes: Nodes
    scaled: Floats  # By entry: its linear weight under that scaling


@jitable
def graph_of(block: Block, best: Assignment, joining: int, runner: Runner | None) -> Graph:
    """``joining`` says which rows share a node with a column. Compiled code gives no runner."""
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    n_lines = n_rows + n_cols
    nodes = Nodes(np.empty(n_rows, np.int32), np.empty(n_cols, np.int32))
    source = _Source(block, best.scaling, nodes, np.empty(block.logs.size, np.float64))
    n_nodes = number_nodes(block, joining, best.col_of_row, nodes)
    edge_start, place = np.empty(n_nodes + 1, np.int32), np.empty(slot_count(block), np.int32)
    graph = Graph(edge_start, place[:0], False, place, n_lines, source.scaled[:0], 0.0, False)
    n_entries = _over_rows(_scale_rows, source, graph, runner)
    n_edges = n_rows * n_nodes - (
        n_rows * n_rows if n_nodes == n_lines else n_rows * (n_rows + 1) // 2
    )
    # Padding a nearly full graph with weightless edges spares every sweep its gathers.
    is_banded = 2 * n_entries >= n_edges
    upper = np.empty(n_edges if is_banded else n_entries, np.int32)
    graph = Graph(edge_start, upper, is_banded, place, n_lines, source.scaled[:0], 0.0, False)
    stop_if_abandoned()
    n_edges = _lay_out(source, graph, np.empty(0 if is_banded else n_entries, np.int32))
    weights = np.zeros(2 * n_edges + 3 * n_nodes, np.float64)
    graph = Graph(edge_start, upper[:n_edges], is_banded, place, n_lines, weights, 0.0, False)
    _over_rows(_fill_rows, source, graph, runner)
    log_scale = _fill_lines(source, graph)
    return Graph(
        edge_start, graph.upper, is_banded, place, n_lines, weights, log_scale, is_partial(block)
    )


@jitable
def _over_rows(
    task: Callable[[_Source, Graph, Span], int],
    source: _Source,
    graph: Graph,
    runner: Runner | None,
) -> int:
    n_rows = source.nodes.rows.size
    if runner is None:
        return task(source, graph, (0, n_rows))
    parts = row_parts(n_rows, source.scaled.size, runner)
    return sum(runner.together(functools.partial(task, source, graph), parts))


@hot_kernel
def _scale_rows(source: _Source, graph: Graph, rows: Span) -> int:
    """Write each entry's weight, and as its place its column's node. Count those that are not 0."""
    (block, scaling, nodes, scaled), count = source, 0
    for row in range(*rows):
        start, stop = block.row_start[row], block.row_start[row + 1]
        for entry in range(start, stop, WIDTH):
            col_scale = at_cols(scaling.cols, block.cols, entry, stop)
            logs = load(block.logs, entry, stop) - col_scale - scaling.rows[row]
            store(exp(logs), scaled, entry, stop)
    for slot in range(np.uint64(block.row_start[rows[0]]), np.uint64(block.row_start[rows[1]])):
        node = nodes.of_col[np.uint32(block.cols[slot])]
        graph.place[slot] = node if scaled[slot] > 0 else FREE
        count += scaled[slot] > 0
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

    An entry's place becomes twice its edge, plus 1 if it goes DOWN.
    """
    edge_start, upper, place = graph.edge_start, graph.upper, graph.place
    n_nodes, row_start, rows = edge_start.size - 1, source.block.row_start, source.nodes.rows
    for node in range(rows.size):
        for entry in entries_of(row_start, rows[node]):
            if place[entry] != FREE:
                cursor[np.uint32(min(node, place[entry]) + 2)] += 1
    counts_to_cursors(cursor)
    for node in range(rows.size):
        for entry in entries_of(row_start, rows[node]):
            other = place[entry]
            if other != FREE:
                index = np.uint32(cursor[np.uint32(min(node, other) + 1)])
                entries[index], upper[index] = entry, max(node, other)
                cursor[np.uint32(min(node, other) + 1)] += 1
    n_edges = 0
    for node in range(n_nodes):
        edge_start[node] = n_edges
        for at in entries_of(cursor, node):
            end, own = np.uint32(upper[at]), np.uint32(entries[at])
            if end != node and last_edge_to[end] < edge_start[node]:
                last_edge_to[end], upper[np.uint32(n_edges)] = n_edges, end
                n_edges += 1
            is_down = place[own] == node
            place[own] = _STAYING if end == node else 2 * last_edge_to[end] + is_down
    edge_start[n_nodes] = n_edges


@hot_kernel
def _fill_rows(source: _Source, graph: Graph, nodes: Span) -> int:
    """Find the places of these nodes' entries, and put their weights there."""
    n_edges, n_nodes, place = graph.upper.size, graph.edge_start.size - 1, graph.place
    past_edges, row_start = graph.edge_start[1:], source.block.row_start
    for node in range(*nodes):
        staying = 2 * n_edges + STAY * n_nodes + node
        for entry in entries_of(row_start, source.nodes.rows[node]):
            found = place[entry]
            if found == FREE:
                continue
            if graph.is_banded:
                edge = past_edges[np.uint32(min(node, found))] - (n_nodes - max(node, found))
                at = staying if found == node else edge + (UP if node < found else DOWN) * n_edges
            else:
                at = staying if found == _STAYING else (found >> 1) + (found & 1) * DOWN * n_edges
            place[entry], graph.weights[np.uint32(at)] = at, source.scaled[entry]
    return 0


@hot_kernel
def _fill_lines(source: _Source, graph: Graph) -> float:
    """Do the same for the unmatched weights. Return the log of what the scaling took out."""
    (block, scaling, nodes, _), n_nodes = source, graph.edge_start.size - 1
    own, places = 2 * graph.upper.size, graph.place[block.logs.size :]
    for index in range(own, own + STAY * n_nodes):
        graph.weights[index] = 1.0  # A node's missing half is always unassigned, at no cost.
    for node in range(nodes.rows.size):
        places[nodes.rows[node]] = own + ROW_ALONE * n_nodes + node
    for col in range(nodes.of_col.size):
        places[nodes.rows.size + col] = own + COL_ALONE * n_nodes + nodes.of_col[col]
    taken_out, first = 0.0, 0
    for unmatched, scales in (
        (block.row_unmatched, scaling.rows),
        (block.col_unmatched, scaling.cols),
    ):
        for line in range(0, scales.size, WIDTH):
            logs = load(unmatched, line, scales.size) - load(scales, line, scales.size)
            scatter(graph.weights, places, first + line, first + scales.size, exp(logs))
        for log in scales:
            taken_out += log
        first += scales.size
    return taken_out
