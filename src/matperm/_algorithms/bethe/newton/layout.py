"""Where each sum and each edge lies in a Newton step's matrix of 3 x 3 blocks.

A node's three sums make one row of blocks. A node with only a row has one sum that can move, and so
has one with only a column. Two such nodes share a row of blocks if a likely edge joins them, since
their pivots would be nearly 0 one at a time.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.graph import Graph
from matperm._algorithms.bethe.messages import Messages
from matperm._algorithms.bethe.newton.active import Active
from matperm._kernels.arrays import Indices
from matperm._kernels.compile import hot, jitable, kernel
from matperm._kernels.containers import filled, group_by
from matperm._problem.blocks import FREE

# Nodes pair up along the edges whose beliefs pass each of these in turn.
_LIKELY = (0.5, 0.25, 0.05)
# The bits that say which of a node's sums can move.
OUT, INTO = 1, 2


class Layout(NamedTuple):
    row_of: Indices  # By node; FREE if it has no active edge
    movable: Indices  # By node: a bit for each sum
    half_of: Indices  # By active edge: its half in its lower node's row, or FREE if it has no link
    rows: Indices  # By half
    size: int  # The number of rows


@jitable
def layout_of(graph: Graph, messages: Messages, active: Active) -> Layout:
    n_nodes, n_edges = graph.edge_start.size - 1, active.edges.size
    row_of, movable = np.empty(n_nodes, np.int32), np.zeros(n_nodes, np.int32)
    half_of, rows = np.empty(n_edges, np.int32), np.empty(2 * n_edges, np.int32)
    size = _number_rows(graph, messages, active, Layout(row_of, movable, half_of, rows, 0))
    n_halves = _number_links(graph, active, Layout(row_of, movable, half_of, rows, size))
    return Layout(row_of, movable, half_of, rows[:n_halves], size)


@kernel
def _number_rows(graph: Graph, messages: Messages, active: Active, layout: Layout) -> int:
    n_nodes, own, movable = (
        layout.movable.size,
        graph.weights[2 * graph.upper.size :],
        layout.movable,
    )
    partner, size, n_lone = filled(n_nodes, FREE), 0, 0
    for index in range(active.edges.size):
        movable[active.lower[index]] = movable[graph.upper[active.edges[index]]] = 7
    for node in range(n_nodes):
        for part in range(3):
            if not active.sums[part * n_nodes + node] > own[part * n_nodes + node]:
                movable[node] &= ~(1 << part)
        n_lone += movable[node] == OUT
    for least in _LIKELY:
        if n_lone:
            _pair_up(graph, messages, active, (movable, partner), least)
    for node in range(n_nodes):
        if FREE < partner[node] < node:
            layout.row_of[node] = layout.row_of[partner[node]]
        else:
            layout.row_of[node] = size if movable[node] else FREE
            size += movable[node] > 0
    return size


@hot
def _pair_up(
    graph: Graph, messages: Messages, active: Active, nodes: tuple[Indices, Indices], least: float
) -> None:
    """Rows' nodes come before columns', so a lone row is the lower node of such an edge."""
    movable, partner = nodes
    for index in range(active.edges.size):
        lower, edge = active.lower[index], active.edges[index]
        if movable[lower] == OUT and partner[lower] == FREE:
            upper = graph.upper[edge]
            sent, whole = (
                messages.upward[graph.upper.size + edge],
                active.sums[movable.size + upper],
            )
            if sent > least * whole and movable[upper] == INTO and partner[upper] == FREE:
                partner[lower], partner[upper] = upper, lower


@kernel
def _number_links(graph: Graph, active: Active, layout: Layout) -> int:
    """All the edges between two rows share a link. Return the number of halves."""
    row_of, half_of, n_halves = layout.row_of, layout.half_of, 0
    for index in range(half_of.size):
        one, other = row_of[active.lower[index]], row_of[graph.upper[active.edges[index]]]
        half_of[index] = FREE if one == other else min(one, other)
    last_half_to = filled(layout.size, FREE)
    for index in group_by(half_of, layout.size)[1]:
        one, other = row_of[active.lower[index]], row_of[graph.upper[active.edges[index]]]
        earlier, later = min(one, other), max(one, other)
        if last_half_to[later] == FREE or layout.rows[last_half_to[later]] != earlier:
            last_half_to[later], layout.rows[n_halves], layout.rows[n_halves + 1] = (
                n_halves,
                earlier,
                later,
            )
            n_halves += 2
        half_of[index] = last_half_to[later] + (one > other)
    return n_halves
