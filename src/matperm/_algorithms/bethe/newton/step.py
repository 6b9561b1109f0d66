"""A Newton step, and its linear system.

Once the edges are eliminated, the unknowns are the changes in the logs of the nodes' sums alone.
"""

import math
from collections.abc import Callable

import numpy as np

from matperm._algorithms.bethe.graph import Graph, is_unjoined
from matperm._algorithms.bethe.messages import Messages
from matperm._algorithms.bethe.newton.active import EDGES_PER_CALL, Active, part_from
from matperm._algorithms.bethe.newton.blocks import BlockMatrix
from matperm._algorithms.bethe.newton.edges import (
    CONSTANT,
    SUMS,
    EdgeEquations,
    cell,
    eliminate_edges,
    finite,
    new_edge_equations,
)
from matperm._algorithms.bethe.newton.layout import Layout, layout_of
from matperm._algorithms.bethe.newton.linear import System, solve
from matperm._algorithms.bethe.newton.moves import move
from matperm._algorithms.small import Vector, add_triple, added
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import WIDTH, load, store
from matperm._problem.blocks import FREE


@jitable
def take_step(
    graph: Graph,
    messages: Messages,
    active: Active,
    limits: tuple[float, int],
    solver: Callable[[System], Floats] | None,
) -> tuple[float, int]:
    """Return the longest step in the log odds of a flow, or NaN if none was found, and its work.

    Only a solve without ``solver`` counts work. Its samples and most work are the ``limits``.
    """
    layout = layout_of(graph, messages, active)
    change, is_solved, work = np.empty(3 * layout.size, np.float64), True, 0
    if solver is not None:
        change = solver(system_of(graph, messages, active, layout))
    else:
        is_solved, work = solve(system_of(graph, messages, active, layout), *limits, change)
    return move(graph, messages, active, layout, change) if is_solved else math.nan, work


@jitable
def system_of(graph: Graph, messages: Messages, active: Active, layout: Layout) -> System:
    """Say of each sum that its change is its messages' changes, weighted by their shares."""
    row_of, movable, half_of, rows, size = layout
    side = 2 if is_unjoined(graph) else 3
    halves = np.zeros(side * side * rows.size, np.float64)
    matrix = BlockMatrix(np.zeros(9 * size, np.float64), rows, halves, side)
    system = System(matrix, np.zeros(3 * size, np.float64), np.zeros(3 * size, np.float64))
    local = new_edge_equations()
    for first in range(0, active.edges.size, EDGES_PER_CALL):
        stop_if_abandoned()
        part = Layout(row_of, movable, half_of[first:], rows, size)
        _assemble(graph, messages, part_from(active, first), (part, local), system)
    _complete(graph, messages, active, layout, system)
    return system


@hot_kernel
def _assemble(
    graph: Graph,
    messages: Messages,
    active: Active,
    where: tuple[Layout, EdgeEquations],
    system: System,
) -> None:
    layout, local = where
    for first in range(0, active.edges.size, WIDTH):
        eliminate_edges(graph, messages, active, first, local)
        _add_edges(
            layout, local, layout.half_of[first : min(first + WIDTH, active.edges.size)], system
        )


@hot
def _add_edges(layout: Layout, local: EdgeEquations, half_of: Indices, system: System) -> None:
    equations, (row_sums, _, halves, side) = local.equations, system.matrix
    for index in range(6):
        share = 0.0 - load(local.share, index * WIDTH)
        for place in range(cell(index, SUMS), cell(index, CONSTANT + 1), WIDTH):
            store(finite(share * load(equations, place)), equations, place)
    for lane, half in enumerate(half_of):
        for end in range(2):
            node, other = np.uint32(local.nodes[end, lane]), np.uint32(local.nodes[1 - end, lane])
            for part in range(3):
                if layout.movable[node] >> part & 1:
                    row, place = 3 * layout.row_of[node] + part, cell(3 * end + part, 0) + lane
                    near = _terms(equations, place + (SUMS + 3 * end) * WIDTH, layout.movable[node])
                    place += (SUMS + 3 - 3 * end) * WIDTH
                    far = _terms(equations, place, layout.movable[other])
                    system.rhs[np.uint32(row)] -= equations[
                        np.uint32(cell(3 * end + part, CONSTANT) + lane)
                    ]
                    add_triple(added(near, 1.0, far), row_sums, row)
                    if half != FREE:
                        first = np.uint64(side) * np.uint64(side * (half ^ end) + part)
                        halves[first] += far[0]
                        halves[first + np.uint64(1)] += far[1]
                        if side == 3:
                            halves[first + np.uint64(2)] += far[2]


@hot
def _terms(equations: Floats, place: int, movable: int) -> Vector:
    """The coefficients of a node's three sums, or 0 for those that cannot move."""
    first = np.uint32(place)
    return (
        equations[first] * (movable & 1),
        equations[first + WIDTH] * (movable >> 1 & 1),
        equations[first + 2 * WIDTH] * (movable >> 2),
    )


@kernel
def _complete(
    graph: Graph, messages: Messages, active: Active, layout: Layout, system: System
) -> None:
    """Add each sum's own change, less that of its bypassed messages."""
    n_nodes, n_edges = layout.row_of.size, graph.upper.size
    row_sums, variances, bypassed = system.matrix.row_sums, system.variances, np.zeros(2 * n_nodes)
    for edge in active.bypassed:
        lower, upper = edge["lower"], np.uint32(graph.upper[edge["edge"]])
        bypassed[2 * lower] += edge["reply_out"]
        bypassed[2 * lower + 1] += edge["reply_into"]
        bypassed[2 * upper] += messages.upward[edge["edge"]]
        bypassed[2 * upper + 1] += messages.upward[n_edges + edge["edge"]]
    for node in range(n_nodes):
        for part in range(3):
            if layout.movable[node] >> part & 1:
                row = 3 * layout.row_of[node] + part
                variances[row] = active.variance[node]
                if part < 2:
                    row_sums[3 * row + part] -= (
                        bypassed[2 * node + part] / active.sums[part * n_nodes + node]
                    )
    for row in range(variances.size):
        row_sums[3 * row + row % 3] += 1
        # An ``out`` that cannot move mirrors ``into``, and the reverse, as under a change of scale.
        if not variances[row] and row % 3 < 2:
            row_sums[3 * row + 1 - row % 3] += variances[row + 1 - 2 * (row % 3)] > 0
