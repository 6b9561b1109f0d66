"""The equations of an edge's two messages, solved in terms of the sums at its ends.

In changes of logs, with ``u`` for a node's sums without the edge, each end obeys

    damped * leaving = residual + slope(u),        rest * u + share * arriving = sum.

The slope is its own inverse. So one 3 x 3 inverse solves all six equations, even where a message is
nearly the whole of its sum. The functions here work on WIDTH edges at a time.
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
from matperm._algorithms.bethe.newton.active import Active
from matperm._algorithms.bethe.newton.course import STEP_IN_LOG_ODDS
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.elementary import log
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

# Without some damping, scaling all rows against all columns would make the system singular.
_LEAST_DAMPING = 1e-13
# A smaller residual than this may be rounding, so it is damped as if it were this large.
_LEAST_RESIDUAL = 4e-10
# Among an edge's six messages, the one that multiplies each in a belief.
_FACING = (4, 3, 5, 1, 0, 2)
# The columns of an edge's equations: the three lower messages, then six sums, then a constant.
SUMS, CONSTANT = 3, 9


class EdgeEquations(NamedTuple):
    """The equations of WIDTH edges. Every array's last axis is the edge.

    An edge has six messages and six sums: out, into and closed, at the lower node and at the upper.
    """

    nodes: Indices  # The lower end, and then the upper
    arriving: Floats  # The six messages. The next seven arrays are indexed alike.
    whole: Floats  # The sum that each message is in
    others: Floats  # That sum without the message
    residual: Floats  # The log of the factor by which a plain update would change it
    slope: Floats  # The derivative of the log of the node's weight by the log of ``others``
    share: Floats  # The message over its sum
    damped: Floats  # 1 plus the damping
    change: Floats  # Room for the step
    equations: Floats  # [message, column]; solved, a message is constant + coefficients @ sums


@jitable
def new_edge_equations() -> EdgeEquations:
    six = np.empty((8, 6, WIDTH), np.float64)
    equations = np.empty(6 * (CONSTANT + 1) * WIDTH, np.float64)
    nodes = np.empty((2, WIDTH), np.int32)
    return EdgeEquations(
        nodes, six[0], six[1], six[2], six[3], six[4], six[5], six[6], six[7], equations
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
        passing = finite(others.out * others.into / weight(others))
        _put(arriving, out.arriving, end)
        _put(whole, out.whole, end)
        _put(others, out.others, end)
        _put(Message(passing, passing, finite(others.closed / weight(others))), out.slope, end)
        _put(message(others, giving, taking), out.residual, 1 - end)
    for place in range(0, 6 * WIDTH, WIDTH):
        arrived = load(out.arriving, place)
        store(finite(log(load(out.residual, place) / arrived)), out.residual, place)
        store(finite(arrived / load(out.whole, place)), out.share, place)
    for index in range(6):
        in_belief = load(out.residual, index * WIDTH) + load(out.residual, _FACING[index] * WIDTH)
        damping = (magnitude(in_belief) + _LEAST_RESIDUAL) * (active.damping / STEP_IN_LOG_ODDS)
        store(1 + _LEAST_DAMPING + damping, out.damped, index * WIDTH)
    _write_upper(out, active.least_rest)
    _write_lower(out, active.least_rest)
    _eliminate(out.equations)


@hot
def _rest(local: EdgeEquations, index: int, least_rest: float) -> tuple[Lanes, Lanes]:
    """Return the rest of a sum, and the factor that the leak puts on the sum's change."""
    rest = finite(load(local.others, index * WIDTH) / load(local.whole, index * WIDTH))
    rest = where_less(0.0, rest, rest, 1.0)
    floored = maximum(rest, least_rest)
    return floored, 1 + LEAK * floored / rest


@hot
def _slope(local: EdgeEquations, part: int, index: int) -> Lanes:
    """A message's closed part is divided by its sender's weight twice."""
    in_weight = load(local.slope, index * WIDTH)
    return (1.0 if part == index % 3 else 0.0) - (2.0 if part == 2 else 1.0) * in_weight


@hot
def _write_upper(local: EdgeEquations, least_rest: float) -> None:
    """Give the messages to the upper node in terms of the replies and the lower node's sums."""
    equations = local.equations
    for part in range(3):
        undamped = 1 / load(local.damped, (3 + part) * WIDTH)
        store(undamped, local.change, part * WIDTH)
        store(
            undamped * load(local.residual, (3 + part) * WIDTH), equations, cell(3 + part, CONSTANT)
        )
    for index in range(3):
        rest, leak = _rest(local, index, least_rest)
        per_message, per_sum = load(local.share, index * WIDTH) / rest, leak / rest
        for part in range(3):
            slope = _slope(local, part, index) * load(local.change, part * WIDTH)
            store(slope * per_message, equations, cell(3 + part, index))
            store(slope * per_sum, equations, cell(3 + part, SUMS + index))
            store(broadcast(0.0), equations, cell(3 + part, SUMS + 3 + index))


@hot
def _write_lower(local: EdgeEquations, least_rest: float) -> None:
    """Write the equations of the upper node's sums, and eliminate the upward messages from them.

    A message that is most of its sum is more precisely found from that sum, so it keeps that one.
    """
    equations = local.equations
    for part in range(3):
        rest, leak = _rest(local, 3 + part, least_rest)
        share, constant = load(local.share, (3 + part) * WIDTH), broadcast(0.0)
        for index in range(3):
            slope = rest * _slope(local, part, 3 + index)
            constant += slope * load(local.residual, index * WIDTH)
            store(slope * load(local.damped, index * WIDTH), equations, cell(part, index))
            store(broadcast(0.0), equations, cell(part, SUMS + index))
            store(leak * (1.0 if part == index else 0.0), equations, cell(part, SUMS + 3 + index))
        store(constant, equations, cell(part, CONSTANT))
        per_share = 1 / share
        for col in range(CONSTANT + 1):
            by_sum, by_rule = load(equations, cell(part, col)), load(equations, cell(3 + part, col))
            store(by_sum - share * by_rule, equations, cell(part, col))
            kept = where_less(rest, share, by_sum * per_share, by_rule)
            store(kept, equations, cell(3 + part, col))


@hot
def _eliminate(equations: Floats) -> None:
    """Gauss–Jordan elimination of the replies, with separate pivoting for each edge."""
    for pivot in range(3):
        for row in range(pivot + 1, 3):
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
