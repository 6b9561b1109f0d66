"""From the changes in the nodes' sums to a step in the messages."""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.gauge import rescale, safe_share
from matperm._algorithms.bethe.graph import Graph
from matperm._algorithms.bethe.messages import Messages, load_messages, weight
from matperm._algorithms.bethe.newton.active import EDGES_PER_CALL, Active, part_from
from matperm._algorithms.bethe.newton.course import LONGEST_STEP, STEP_IN_LOG_ODDS
from matperm._algorithms.bethe.newton.drift import extend, find_drift
from matperm._algorithms.bethe.newton.edges import (
    CONSTANT,
    SUMS,
    EdgeEquations,
    cell,
    eliminate_edges,
    finite,
    new_edge_equations,
)
from matperm._algorithms.bethe.newton.layout import Layout
from matperm._algorithms.bethe.sweep import add_up
from matperm._algorithms.small import put_vector, triple_at
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.elementary import clamped, exp, log
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    largest,
    load,
    magnitude,
    maximum,
    pad,
    store,
)

# This keeps the log of an absent flow finite.
_FAINTEST = 1e-300


class _Step(NamedTuple):
    change: Floats  # By node: the changes in the logs of its three sums
    drift: Floats  # By node: the part of them that goes into the weights
    share: float  # How much of the step is taken


@jitable
def move(
    graph: Graph, messages: Messages, active: Active, layout: Layout, solution: Floats
) -> float:
    """Return the longest step in the log odds of a flow that the solution asked for.

    With less than full damping nothing bounds that, so a step that was too long is taken back.
    """
    n_nodes, is_eased = layout.row_of.size, active.damping < 1
    change, drift = np.zeros(3 * n_nodes, np.float64), np.zeros(n_nodes, np.float64)
    _by_node(layout, solution, change)
    is_drifting = is_eased and find_drift(layout.movable, change, drift)
    log_scale, share = np.empty(is_drifting * n_nodes, np.float64), 1.0
    if is_drifting:
        extend(graph, active, drift, log_scale)
        share = safe_share(graph, log_scale, share)
    upward, above = np.empty(is_eased * messages.upward.size), np.empty(messages.above.size)
    _copy(messages.upward, upward)
    _copy(messages.above, above)
    longest = _move_active(graph, messages, active, _Step(change, drift, share))
    if is_eased and share * longest > 2 * STEP_IN_LOG_ODDS:
        _copy(upward, messages.upward)
        _copy(above, messages.above)
        share = STEP_IN_LOG_ODDS / longest
        _move_active(graph, messages, active, _Step(change, drift, share))
    _move_bypassed(graph, messages, active, _Step(change, drift, share))
    if is_drifting:
        rescale(graph, messages, share * log_scale)
    add_up(graph, messages)
    return longest if share == 1 else max(longest, STEP_IN_LOG_ODDS / max(share, active.damping))


@hot_kernel
def _by_node(layout: Layout, solution: Floats, change: Floats) -> None:
    for node, movable in enumerate(layout.movable):
        if movable:
            out, into, closed = triple_at(solution, layout.row_of[node])
            moved = out * (movable & 1), into * (movable >> 1 & 1), closed * (movable >> 2)
            put_vector(moved, change, 3 * node)


@hot_kernel
def _copy(source: Floats, target: Floats) -> None:
    for index in range(target.size):
        target[index] = source[index]


@jitable
def _move_active(graph: Graph, messages: Messages, active: Active, step: _Step) -> float:
    local, longest = new_edge_equations(), 0.0
    for first in range(0, active.edges.size, EDGES_PER_CALL):
        stop_if_abandoned()
        longest = max(longest, _move_part(graph, messages, part_from(active, first), step, local))
    return longest


@hot_kernel
def _move_part(
    graph: Graph, messages: Messages, active: Active, step: _Step, local: EdgeEquations
) -> float:
    longest = broadcast(0.0)
    for first in range(0, active.edges.size, WIDTH):
        edges = active.edges[first : first + WIDTH]
        eliminate_edges(graph, messages, active, first, local)
        _substitute(step, edges.size, local)
        for part in range(2):
            in_flow = _step_in_flow(local, part, active.least_flow)
            longest = maximum(pad(in_flow, 0.0, 0, edges.size), longest)
        _multiply(messages, edges, local)
    return float(largest(longest))


@hot
def _substitute(step: _Step, n_lanes: int, local: EdgeEquations) -> None:
    """``residual`` takes each message's step, and ``share`` the factor that it is multiplied by."""
    of_sums, drift, equations = local.change, local.share, local.equations
    for lane in range(n_lanes):
        for end in range(2):
            node, out = np.uint32(local.nodes[end, lane]), 3 * end
            for part, change in enumerate(triple_at(step.change, int(node))):
                of_sums[out + part, lane] = change
            drift[out, lane], drift[out + 1, lane] = step.drift[node], -step.drift[node]
    for index in range(6):
        rise = load(equations, cell(index, CONSTANT))
        for col in range(6):
            rise += load(equations, cell(index, SUMS + col)) * load(of_sums, col * WIDTH)
        store(finite(rise), local.residual, index * WIDTH)
        if index % 3 < 2:
            rise -= load(drift, index * WIDTH)
        store(_factor_of(step.share * rise), local.share, index * WIDTH)


@hot
def _factor_of(rise: Lanes) -> Lanes:
    return exp(clamped(finite(rise), LONGEST_STEP))


@hot
def _step_in_flow(local: EdgeEquations, part: int, least_flow: float) -> Lanes:
    """The step in the log odds that an edge is used one way alone, less what it takes to matter."""
    flow = load(local.arriving, part * WIDTH) * load(local.others, (1 - part) * WIDTH)
    flow /= weight(load_messages(local.whole, WIDTH, 0, WIDTH))
    step = load(local.residual, part * WIDTH) + load(local.residual, (4 - part) * WIDTH)
    faintness = maximum(0.0 - log(maximum(flow * (1 - flow) * (1 / least_flow), _FAINTEST)), 0.0)
    return magnitude(step) - faintness


@hot
def _multiply(messages: Messages, edges: Indices, local: EdgeEquations) -> None:
    n_nodes, n_edges, factor = messages.above.size // 3, messages.upward.size // 3, local.share
    for lane in range(edges.size):
        for part in range(3):
            gain = local.arriving[part, lane] * (factor[part, lane] - 1)
            messages.above[part * n_nodes + local.nodes[0, lane]] += gain
            messages.upward[part * n_edges + edges[lane]] *= factor[3 + part, lane]


@kernel
def _move_bypassed(graph: Graph, messages: Messages, active: Active, step: _Step) -> None:
    n_nodes, n_edges = step.drift.size, graph.upper.size
    factor = np.zeros(2 * n_nodes + WIDTH, np.float64)
    for node in range(n_nodes):
        factor[2 * node] = step.change[3 * node] - step.drift[node]
        factor[2 * node + 1] = step.change[3 * node + 1] + step.drift[node]
    for place in range(0, 2 * n_nodes, WIDTH):
        store(_factor_of(step.share * load(factor, place)), factor, place)
    for edge in active.bypassed:
        lower, upper = edge["lower"], np.uint32(graph.upper[edge["edge"]])
        messages.above[lower] += edge["reply_out"] * (factor[2 * lower] - 1)
        messages.above[n_nodes + lower] += edge["reply_into"] * (factor[2 * lower + 1] - 1)
        messages.upward[edge["edge"]] *= factor[2 * upper]
        messages.upward[n_edges + edge["edge"]] *= factor[2 * upper + 1]
