"""The linear system of a Newton step, and the step in the messages that follows from its solution.

An edge has six messages and six sums: out, into and closed, first at the lower node and then at the
upper. In changes of logs, with ``u`` for the sums that leave the edge itself out,

    (1 + damping) * message = residual + slope @ u,        rest * u + share * message = sum.

``eliminate_edges`` solves these for each edge's messages in terms of the sums at its ends, and
``system_of`` adds the results up into the Schur complement, whose unknowns are the sums alone.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.graph import DOWN, UP, Graph
from matperm._algorithms.bethe.messages import (
    LEAK,
    Message,
    Messages,
    gather_messages,
    message,
    weight,
    without,
)
from matperm._algorithms.bethe.newton.active import Active, number_unknowns
from matperm._algorithms.bethe.newton.linear import System
from matperm._algorithms.bethe.sweep import add_up
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.elementary import clamped, exp, log
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    gather,
    load,
    magnitude,
    maximum,
    store,
    where_less,
)
from matperm._problem.blocks import FREE

# A belief on its way to 0 has no finite fixed point. Each edge gets a damping that holds the step
# in its log odds to about this, and that vanishes as the edge converges.
_STEP_IN_LOG_ODDS = 4.0
# Without some damping, scaling all rows against all columns would make the system singular.
_LEAST_DAMPING = 1e-10
# Among an edge's six messages, the one that multiplies each in a belief.
_FACING = (4, 3, 5, 1, 0, 2)
# The columns of an edge's equations: six messages, then six sums, then a constant.
SUMS, CONSTANT = 6, 12
_LONGEST_STEP = 3 * _STEP_IN_LOG_ODDS
_NEGLIGIBLE = 1e-16
# Each row of the system has this many terms in its own node's sums. They are listed first.
_OWN_TERMS = 3
# Kernels return to hear Ctrl-C after this many edges, which is a multiple of WIDTH.
_EDGES_PER_CALL = 2**17


class EdgeEquations(NamedTuple):
    """The equations of WIDTH edges. Every array's last axis is the edge."""

    nodes: Indices  # The lower end, and then the upper
    arriving: Floats  # The six messages. The next six arrays are indexed alike.
    whole: Floats  # The sum that each message is in
    others: Floats  # That sum without the message
    residual: Floats  # The log of the factor by which a plain update would change it
    slope: Floats  # The derivative of the log of the node's weight by the log of ``others``
    change: Floats  # The step in the log of the sum
    factor: Floats  # The step in the message
    equations: Floats  # [message, column]; solved, a message is constant + coefficients @ sums


@jitable
def new_edge_equations() -> EdgeEquations:
    six = np.empty((7, 6, WIDTH), np.float64)
    equations = np.empty((6, CONSTANT + 1, WIDTH), np.float64)
    return EdgeEquations(
        np.empty((2, WIDTH), np.int32),
        six[0],
        six[1],
        six[2],
        six[3],
        six[4],
        six[5],
        six[6],
        equations,
    )


@hot
def finite(values: Lanes) -> Lanes:
    """Absent entries make 0 / 0, which then counts as no change."""
    return where_less(magnitude(values), np.inf, values, 0.0)


@hot
def _put(value: Message, by_message: Floats, end: int) -> None:
    store(value.out, by_message, 3 * end * WIDTH)
    store(value.into, by_message, (3 * end + 1) * WIDTH)
    store(value.closed, by_message, (3 * end + 2) * WIDTH)


@hot
def cell(row: int, col: int) -> int:
    return (row * (CONSTANT + 1) + col) * WIDTH


@hot_kernel
def eliminate_edges(
    graph: Graph, messages: Messages, active: Active, first: int, out: EdgeEquations
) -> None:
    """Write and solve the equations of the WIDTH active edges from ``first`` on."""
    n_edges, stop = graph.upper.size, min(first + WIDTH, active.edges.size)
    lower, upper, edges = out.nodes[0], out.nodes[1], active.edges[first:stop]
    for lane in range(edges.size):
        lower[lane], upper[lane] = active.lower[first + lane], graph.upper[edges[lane]]
    up = gather(graph.weights[UP * n_edges :], edges, 0, edges.size)
    down = gather(graph.weights[DOWN * n_edges :], edges, 0, edges.size)
    sent = gather_messages(messages.upward, edges)
    reply = message(without(gather_messages(messages.whole, upper[: edges.size]), sent), down, up)
    for end, (arriving, giving, taking) in enumerate(((reply, up, down), (sent, down, up))):
        whole = gather_messages(active.sums, out.nodes[end][: edges.size])
        others = without(whole, arriving)
        passing = others.out * others.into / weight(others)
        _put(arriving, out.arriving, end)
        _put(whole, out.whole, end)
        _put(others, out.others, end)
        _put(Message(passing, passing, others.closed / weight(others)), out.slope, end)
        _put(message(others, giving, taking), out.residual, 1 - end)
    for place in range(0, 6 * WIDTH, WIDTH):
        store(
            finite(log(load(out.residual, place) / load(out.arriving, place))), out.residual, place
        )
    _write_equations(out, active.least_rest)
    _eliminate(out.equations)


@hot
def share_of(local: EdgeEquations, index: int) -> Lanes:
    """A message's share of the sum that it is in."""
    return finite(load(local.arriving, index * WIDTH) / load(local.whole, index * WIDTH))


@hot
def _write_equations(local: EdgeEquations, least_rest: float) -> None:
    equations = local.equations
    for place in range(0, equations.size, WIDTH):
        store(broadcast(0.0), equations, place)
    for index in range(6):
        residual = load(local.residual, index * WIDTH)
        in_belief = residual + load(local.residual, _FACING[index] * WIDTH)
        store(
            1 + _LEAST_DAMPING + magnitude(in_belief) / _STEP_IN_LOG_ODDS,
            equations,
            cell(index, index),
        )
        store(residual, equations, cell(index, CONSTANT))
        rest = finite(load(local.others, index * WIDTH) / load(local.whole, index * WIDTH))
        rest = where_less(0.0, rest, rest, 1.0)
        per_message = share_of(local, index) / maximum(rest, least_rest)
        per_sum = 1 / maximum(rest, least_rest) + LEAK / rest
        in_weight = finite(load(local.slope, index * WIDTH))
        for part in range(3):
            # A message's closed part is divided by its sender's weight twice.
            slope = (1.0 if part == index % 3 else 0.0) - (2.0 if part == 2 else 1.0) * in_weight
            leaving = part + (3 if index < 3 else 0)
            store(slope * per_message, equations, cell(leaving, index))
            store(slope * per_sum, equations, cell(leaving, SUMS + index))


@hot
def _eliminate(equations: Floats) -> None:
    """Gauss–Jordan elimination, with separate pivoting for each edge.

    The pivots are left on the diagonal, so their product is an edge's determinant, up to its sign.
    """
    for pivot in range(6):
        for row in range(pivot + 1, 6):
            held = magnitude(load(equations, cell(pivot, pivot)))
            rival = magnitude(load(equations, cell(row, pivot)))
            for col in range(pivot, CONSTANT + 1):
                first, second = load(equations, cell(pivot, col)), load(equations, cell(row, col))
                store(where_less(held, rival, second, first), equations, cell(pivot, col))
                store(where_less(held, rival, first, second), equations, cell(row, col))
        inverse = finite(1 / load(equations, cell(pivot, pivot)))
        for col in range(pivot + 1, CONSTANT + 1):
            store(load(equations, cell(pivot, col)) * inverse, equations, cell(pivot, col))
        for row in range(6):
            factor = load(equations, cell(row, pivot))
            for col in range(pivot + 1, CONSTANT + 1 if row != pivot else 0):
                term = factor * load(equations, cell(pivot, col))
                store(load(equations, cell(row, col)) - term, equations, cell(row, col))


@jitable
def system_of(graph: Graph, messages: Messages, active: Active) -> System:
    """Say of each sum that its change is its messages' changes, weighted by their shares."""
    size = number_unknowns(graph, active)
    room = _OWN_TERMS * size + 18 * active.edges.size
    rows, cols = np.empty(room, np.int32), np.empty(room, np.int32)
    terms, rhs = np.empty(room, np.float64), np.empty(size, np.float64)
    system, count = System(rows, cols, terms, rhs), _OWN_TERMS * size
    _start_from_identity(active, system)
    for first in range(0, active.edges.size, _EDGES_PER_CALL):
        stop_if_abandoned()
        count = _assemble(graph, messages, _part_from(active, first), system, count)
    return System(rows[:count], cols[:count], terms[:count], rhs)


@hot
def _unknowns(active: Active, node: int) -> tuple[int, int, int]:
    n_nodes = active.unknown.size // 3
    return active.unknown[node], active.unknown[node + n_nodes], active.unknown[node + 2 * n_nodes]


@jitable
def _part_from(active: Active, first: int) -> Active:
    edges, lower, is_bypassed, sums, unknown, least_rest = active
    last = first + _EDGES_PER_CALL
    return Active(
        edges[first:last], lower[first:last], is_bypassed[first:last], sums, unknown, least_rest
    )


@hot_kernel
def _start_from_identity(active: Active, system: System) -> None:
    for node in range(active.unknown.size // 3):
        for row in _unknowns(active, node):
            if row != FREE:
                system.rhs[row] = 0.0
                for part, col in enumerate(_unknowns(active, node)):
                    term = _OWN_TERMS * row + part
                    system.rows[term], system.cols[term] = row, row if col == FREE else col
                    system.terms[term] = col == row


@kernel
def _assemble(graph: Graph, messages: Messages, active: Active, system: System, count: int) -> int:
    """Add these edges to a system that has ``count`` terms so far, and return the new count."""
    local = new_edge_equations()
    for first in range(0, active.edges.size, WIDTH):
        eliminate_edges(graph, messages, active, first, local)
        count = _add_edges(active, local, first, system, count)
    return count


@hot
def _add_edges(active: Active, local: EdgeEquations, first: int, system: System, count: int) -> int:
    """Terms between two nodes are listed from ``count`` on; return where they end."""
    equations = local.equations
    for index in range(6):
        share = share_of(local, index)
        for place in range(cell(index, SUMS), cell(index, CONSTANT + 1), WIDTH):
            store(finite(share * load(equations, place)), equations, place)
    for lane, is_bypassed in enumerate(active.is_bypassed[first : first + WIDTH]):
        for end in range(2):
            here = _unknowns(active, local.nodes[end, lane])
            there = _unknowns(active, local.nodes[1 - end, lane])
            near, far = SUMS + 3 * end, SUMS + 3 * (1 - end)
            for index, row in enumerate(here, 3 * end):
                if row == FREE:
                    continue
                system.rhs[row] += equations[index, CONSTANT, lane]
                # The far end of a bypassed edge is taken to rescale as this end does, which keeps
                # the slow modes and spares the factors most of their fill.
                along = is_bypassed * (
                    equations[index, far, lane] * (there[0] != FREE)
                    - equations[index, far + 1, lane] * (there[1] != FREE)
                )
                along *= 1.0 if here[0] == FREE or here[1] == FREE else 0.5
                for part, rescaling in enumerate((along, -along, 0.0)):
                    if here[part] != FREE:
                        own = equations[index, near + part, lane] + rescaling
                        system.terms[_OWN_TERMS * row + part] -= own
                    term = 0.0 if is_bypassed else equations[index, far + part, lane]
                    if there[part] != FREE and abs(term) > _NEGLIGIBLE:
                        system.rows[count], system.cols[count] = row, there[part]
                        system.terms[count] = -term
                        count += 1
    return count


@jitable
def take_step(graph: Graph, messages: Messages, active: Active, change: Floats) -> None:
    """Move the active edges' messages so that the sums make this ``change``, by unknown."""
    for first in range(0, active.edges.size, _EDGES_PER_CALL):
        stop_if_abandoned()
        _move_messages(graph, messages, _part_from(active, first), change)
    add_up(graph, messages)


@kernel
def _move_messages(graph: Graph, messages: Messages, active: Active, change: Floats) -> None:
    local = new_edge_equations()
    for first in range(0, active.edges.size, WIDTH):
        eliminate_edges(graph, messages, active, first, local)
        edges = active.edges[first : first + WIDTH]
        _find_factors(active, change, edges.size, local)
        _multiply(messages, edges, local)


@hot
def _find_factors(active: Active, change: Floats, n_lanes: int, local: EdgeEquations) -> None:
    """Substitute the sums' changes back into the edges' equations."""
    of_sums, equations = local.change, local.equations
    for lane in range(n_lanes):
        for end in range(2):
            for index, row in enumerate(_unknowns(active, local.nodes[end, lane]), 3 * end):
                of_sums[index, lane] = 0.0 if row == FREE else change[row]
    for index in range(6):
        step = load(equations, cell(index, CONSTANT))
        for col in range(6):
            step += load(equations, cell(index, SUMS + col)) * load(of_sums, col * WIDTH)
        store(exp(clamped(finite(step), _LONGEST_STEP)), local.factor, index * WIDTH)


@hot
def _multiply(messages: Messages, edges: Indices, local: EdgeEquations) -> None:
    n_nodes, n_edges, factor = messages.above.size // 3, messages.upward.size // 3, local.factor
    for lane in range(edges.size):
        for part in range(3):
            gain = local.arriving[part, lane] * (factor[part, lane] - 1)
            messages.above[part * n_nodes + local.nodes[0, lane]] += gain
            messages.upward[part * n_edges + edges[lane]] *= factor[3 + part, lane]
