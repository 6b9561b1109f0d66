"""How an edge's messages answer a change in the sums at its ends, for WIDTH edges at a time.

An edge has six messages, and six sums: out, into and closed, first at the lower node and then at
the upper. In changes of logs, with ``u`` for the sums that leave the edge itself out,

    friction * message = drift + slope @ u,        rest * u + share * message = sum.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.graph import DOWN, UP, Graph
from matperm._algorithms.bethe.messages import Messages, gather_offers
from matperm._algorithms.bethe.newton.active import Active
from matperm._algorithms.bethe.rule import LEAK, Offer, message, weight, without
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

# A belief on its way to 0 has no finite fixed point. Each edge gets a friction that holds the step
# in its log odds to about this, and that vanishes as the edge converges.
STRIDE = 4.0
# The least friction: scaling all rows against all columns would otherwise be a singular mode.
_LEAST_FRICTION = 1e-10
# Among an edge's six messages, the one that multiplies each in a belief.
_FACING = (4, 3, 5, 1, 0, 2)
# The columns of an edge's equations: six messages, then six sums, then a constant.
SUMS, CONSTANT = 6, 12


class Response(NamedTuple):
    """Every array's last axis is the lane."""

    nodes: Indices  # [end]
    arriving: Floats  # [message]
    whole: Floats
    others: Floats
    drift: Floats
    slope: Floats  # Of the log of the sender's weight, in each of its ``others``
    equations: Floats  # [message, column]; solved, a message is constant + coefficients @ sums


@jitable
def new_response() -> Response:
    six = np.empty((5, 6, WIDTH), np.float64)
    equations = np.empty((6, CONSTANT + 1, WIDTH), np.float64)
    return Response(
        np.empty((2, WIDTH), np.int32), six[0], six[1], six[2], six[3], six[4], equations
    )


@hot
def finite(values: Lanes) -> Lanes:
    """Absent entries make 0 / 0, which then counts as no change."""
    return where_less(magnitude(values), np.inf, values, 0.0)


@hot
def _put(offer: Offer, by_message: Floats, end: int) -> None:
    store(offer.out, by_message, 3 * end * WIDTH)
    store(offer.into, by_message, (3 * end + 1) * WIDTH)
    store(offer.closed, by_message, (3 * end + 2) * WIDTH)


@hot
def cell(row: int, col: int) -> int:
    return (row * (CONSTANT + 1) + col) * WIDTH


@hot_kernel
def respond(graph: Graph, messages: Messages, active: Active, first: int, out: Response) -> None:
    """Fill ``out`` for the active edges from ``first`` on."""
    n_edges, stop = graph.upper.size, min(first + WIDTH, active.edges.size)
    lower, upper, edges = out.nodes[0], out.nodes[1], active.edges[first:stop]
    for lane in range(edges.size):
        lower[lane], upper[lane] = active.lower[first + lane], graph.upper[edges[lane]]
    up = gather(graph.weights[UP * n_edges :], edges, 0, edges.size)
    down = gather(graph.weights[DOWN * n_edges :], edges, 0, edges.size)
    sent = gather_offers(messages.upward, edges)
    reply = message(without(gather_offers(messages.whole, upper[: edges.size]), sent), down, up)
    for end, (arriving, giving, taking) in enumerate(((reply, up, down), (sent, down, up))):
        whole = gather_offers(active.sums, out.nodes[end][: edges.size])
        others = without(whole, arriving)
        passing = others.out * others.into / weight(others)
        _put(arriving, out.arriving, end)
        _put(whole, out.whole, end)
        _put(others, out.others, end)
        _put(Offer(passing, passing, others.closed / weight(others)), out.slope, end)
        _put(message(others, giving, taking), out.drift, 1 - end)
    for place in range(0, 6 * WIDTH, WIDTH):
        store(finite(log(load(out.drift, place) / load(out.arriving, place))), out.drift, place)
    _write_equations(out, active.least_rest)
    _eliminate(out.equations)


@hot
def share_of(response: Response, index: int) -> Lanes:
    """A message's share of the sum that it is in."""
    return finite(load(response.arriving, index * WIDTH) / load(response.whole, index * WIDTH))


@hot
def _write_equations(response: Response, least_rest: float) -> None:
    equations = response.equations
    for place in range(0, equations.size, WIDTH):
        store(broadcast(0.0), equations, place)
    for index in range(6):
        drift = load(response.drift, index * WIDTH)
        in_belief = drift + load(response.drift, _FACING[index] * WIDTH)
        store(1 + _LEAST_FRICTION + magnitude(in_belief) / STRIDE, equations, cell(index, index))
        store(drift, equations, cell(index, CONSTANT))
        rest = finite(load(response.others, index * WIDTH) / load(response.whole, index * WIDTH))
        rest = where_less(0.0, rest, rest, 1.0)
        per_message = share_of(response, index) / maximum(rest, least_rest)
        per_sum = 1 / maximum(rest, least_rest) + LEAK / rest
        in_weight = finite(load(response.slope, index * WIDTH))
        for part in range(3):
            # A message's closed part is divided by its sender's weight twice.
            slope = (1.0 if part == index % 3 else 0.0) - (2.0 if part == 2 else 1.0) * in_weight
            leaving = part + (3 if index < 3 else 0)
            store(slope * per_message, equations, cell(leaving, index))
            store(slope * per_sum, equations, cell(leaving, SUMS + index))


@hot
def _eliminate(equations: Floats) -> None:
    """Gauss–Jordan, each lane with its own pivots."""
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
