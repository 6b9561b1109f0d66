"""The linear system of a Newton step, and the step in the messages that follows from its solution.

Once the edges are eliminated, the unknowns are the changes in the logs of the nodes' sums alone.
"""

from collections.abc import Callable

import numpy as np

from matperm._algorithms.bethe.graph import Graph
from matperm._algorithms.bethe.messages import Messages
from matperm._algorithms.bethe.newton.active import Active
from matperm._algorithms.bethe.newton.edges import (
    CONSTANT,
    STEP_IN_LOG_ODDS,
    SUMS,
    EdgeEquations,
    cell,
    eliminate_edges,
    finite,
    new_edge_equations,
)
from matperm._algorithms.bethe.newton.factors import BlockMatrix
from matperm._algorithms.bethe.newton.layout import Layout, layout_of
from matperm._algorithms.bethe.newton.linear import System, solve
from matperm._algorithms.bethe.sweep import add_up
from matperm._algorithms.small import Vector, add_triple, added
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, jitable, kernel
from matperm._kernels.elementary import clamped, exp
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import WIDTH, Lanes, load, store
from matperm._problem.blocks import FREE

_LONGEST_STEP = 3 * STEP_IN_LOG_ODDS
# Kernels return to hear Ctrl-C after this many edges, which is a multiple of WIDTH.
_EDGES_PER_CALL = 2**18


@jitable
def take_step(
    graph: Graph,
    messages: Messages,
    active: Active,
    solver: Callable[[System], Floats] | None,
) -> bool:
    """Without ``solver`` the factors are sampled. Return whether a step was found."""
    layout = layout_of(graph, messages, active)
    change = np.empty(3 * layout.size, np.float64)
    if solver is not None:
        change = solver(system_of(graph, messages, active, layout))
    elif not solve(system_of(graph, messages, active, layout), change):
        return False
    for first in range(0, active.edges.size, _EDGES_PER_CALL):
        stop_if_abandoned()
        _move_messages(graph, messages, _part_from(active, first), layout, change)
    _move_bypassed(graph, messages, active, layout, change)
    add_up(graph, messages)
    return True


@jitable
def system_of(graph: Graph, messages: Messages, active: Active, layout: Layout) -> System:
    """Say of each sum that its change is its messages' changes, weighted by their shares."""
    row_of, movable, half_of, rows, size = layout
    matrix = BlockMatrix(np.zeros(9 * size, np.float64), rows, np.zeros(9 * rows.size, np.float64))
    system = System(matrix, np.zeros(3 * size, np.float64), np.zeros(3 * size, np.float64))
    for first in range(0, active.edges.size, _EDGES_PER_CALL):
        stop_if_abandoned()
        part = Layout(row_of, movable, half_of[first:], rows, size)
        _assemble(graph, messages, _part_from(active, first), part, system)
    _complete(graph, messages, active, layout, system)
    return system


@jitable
def _part_from(active: Active, first: int) -> Active:
    edges, lower, bypassed, sums, variance, least_rest = active
    last = first + _EDGES_PER_CALL
    return Active(edges[first:last], lower[first:last], bypassed, sums, variance, least_rest)


@kernel
def _assemble(
    graph: Graph, messages: Messages, active: Active, layout: Layout, system: System
) -> None:
    local = new_edge_equations()
    for first in range(0, active.edges.size, WIDTH):
        eliminate_edges(graph, messages, active, first, local)
        _add_edges(
            layout, local, layout.half_of[first : min(first + WIDTH, active.edges.size)], system
        )


@hot
def _add_edges(layout: Layout, local: EdgeEquations, half_of: Indices, system: System) -> None:
    equations, (row_sums, _, halves) = local.equations, system.matrix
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
                        add_triple(far, halves, 3 * (half ^ end) + part)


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


@kernel
def _move_bypassed(
    graph: Graph, messages: Messages, active: Active, layout: Layout, change: Floats
) -> None:
    n_nodes, n_edges = layout.row_of.size, graph.upper.size
    factor = np.zeros(2 * n_nodes + WIDTH, np.float64)
    for node in range(n_nodes):
        for part in range(2):
            if layout.movable[node] >> part & 1:
                factor[2 * node + part] = change[3 * layout.row_of[node] + part]
    for place in range(0, 2 * n_nodes, WIDTH):
        store(_factor_of(load(factor, place)), factor, place)
    for edge in active.bypassed:
        lower, upper = edge["lower"], np.uint32(graph.upper[edge["edge"]])
        messages.above[lower] += edge["reply_out"] * (factor[2 * lower] - 1)
        messages.above[n_nodes + lower] += edge["reply_into"] * (factor[2 * lower + 1] - 1)
        messages.upward[edge["edge"]] *= factor[2 * upper]
        messages.upward[n_edges + edge["edge"]] *= factor[2 * upper + 1]


@hot
def _factor_of(step: Lanes) -> Lanes:
    return exp(clamped(finite(step), _LONGEST_STEP))


@kernel
def _move_messages(
    graph: Graph, messages: Messages, active: Active, layout: Layout, change: Floats
) -> None:
    local = new_edge_equations()
    for first in range(0, active.edges.size, WIDTH):
        eliminate_edges(graph, messages, active, first, local)
        edges = active.edges[first : first + WIDTH]
        _find_factors(layout, change, edges.size, local)
        _multiply(messages, edges, local)


@hot
def _find_factors(layout: Layout, change: Floats, n_lanes: int, local: EdgeEquations) -> None:
    """Substitute the sums' changes back into the edges' equations. ``share`` takes the result."""
    of_sums, equations = local.change, local.equations
    for lane in range(n_lanes):
        for end in range(2):
            node = local.nodes[end, lane]
            for part in range(3):
                is_moved = layout.movable[node] >> part & 1
                of_sums[3 * end + part, lane] = (
                    change[3 * layout.row_of[node] + part] if is_moved else 0.0
                )
    for index in range(6):
        step = load(equations, cell(index, CONSTANT))
        for col in range(6):
            step += load(equations, cell(index, SUMS + col)) * load(of_sums, col * WIDTH)
        store(_factor_of(step), local.share, index * WIDTH)


@hot
def _multiply(messages: Messages, edges: Indices, local: EdgeEquations) -> None:
    n_nodes, n_edges, factor = messages.above.size // 3, messages.upward.size // 3, local.share
    for lane in range(edges.size):
        for part in range(3):
            gain = local.arriving[part, lane] * (factor[part, lane] - 1)
            messages.above[part * n_nodes + local.nodes[0, lane]] += gain
            messages.upward[part * n_edges + edges[lane]] *= factor[3 + part, lane]
