"""Serial sweeps over a graph, and the answer that their messages stand for.

Only upward messages are stored. The reply from an upper node is rebuilt, when needed, from that
node's sum of offers, so a sweep reads each edge once and in order.
"""

from typing import NamedTuple

import numpy as np

from matperm._methods.belief.graph import COL_ALONE, DOWN, ROW_ALONE, STAY, UP, Graph
from matperm._methods.belief.rule import Offer, beliefs, message, plus, weight, without
from matperm._runtime.arrays import Floats
from matperm._runtime.compile import hot, hot_kernel, jitable
from matperm._runtime.elementary import log
from matperm._runtime.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    gather,
    largest,
    load,
    magnitude,
    maximum,
    pad,
    scatter,
    store,
    total,
)

# A belief that grows by this share in a sweep is on its way up, however small it still is.
_GROWTH = 1e-3
# Growth smaller than this is rounding.
_NOISE = 1e-13


class Messages(NamedTuple):
    """Each array holds three rows end to end: out, into and closed."""

    upward: Floats  # By edge
    above: Floats  # By node: its own weights plus its upper neighbours' replies
    below: Floats  # By node: the sum of its upward messages
    whole: Floats  # By node: above plus below, as they stood at its last visit
    scratch: Floats


@jitable
def new_messages(graph: Graph) -> Messages:
    n_nodes = graph.edge_start.size - 1
    return Messages(
        np.empty(3 * graph.upper.size, np.float64),
        np.empty(3 * n_nodes, np.float64),
        np.empty(3 * n_nodes, np.float64),
        np.empty(3 * n_nodes, np.float64),
        np.empty(5 * (n_nodes + WIDTH), np.float64),
    )


@hot
def _read(rows: Floats, length: int, start: int, stop: int) -> Offer:
    return Offer(
        load(rows, start, stop),
        load(rows, length + start, length + stop),
        load(rows, 2 * length + start, 2 * length + stop),
    )


@hot
def _write(offer: Offer, rows: Floats, length: int, start: int, stop: int) -> None:
    store(offer.out, rows, start, stop)
    store(offer.into, rows, length + start, length + stop)
    store(offer.closed, rows, 2 * length + start, 2 * length + stop)


@hot
def _read_upper(graph: Graph, rows: Floats, edge: int, stop: int) -> Offer:
    """Node rows at these edges' upper ends."""
    n_nodes = graph.edge_start.size - 1
    if graph.is_banded:
        return _read(rows, n_nodes, n_nodes - (stop - edge), n_nodes)
    return Offer(
        gather(rows, graph.upper, edge, stop),
        gather(rows[n_nodes:], graph.upper, edge, stop),
        gather(rows[2 * n_nodes :], graph.upper, edge, stop),
    )


@hot
def _add_to_upper(graph: Graph, offer: Offer, rows: Floats, edge: int, stop: int) -> None:
    n_nodes = graph.edge_start.size - 1
    summed = plus(offer, _read_upper(graph, rows, edge, stop))
    if graph.is_banded:
        _write(summed, rows, n_nodes, n_nodes - (stop - edge), n_nodes)
    else:
        scatter(rows, graph.upper, edge, stop, summed.out)
        scatter(rows[n_nodes:], graph.upper, edge, stop, summed.into)
        scatter(rows[2 * n_nodes :], graph.upper, edge, stop, summed.closed)


@hot
def _edge_weights(weights: Floats, n_edges: int, edge: int, stop: int) -> tuple[Lanes, Lanes]:
    return (
        load(weights, UP * n_edges + edge, UP * n_edges + stop),
        load(weights, DOWN * n_edges + edge, DOWN * n_edges + stop),
    )


@hot
def _at(rows: Floats, first: int, n_nodes: int) -> Offer:
    return Offer(rows[first], rows[first + n_nodes], rows[first + 2 * n_nodes])


@hot
def _set(offer: Offer, rows: Floats, node: int, n_nodes: int) -> None:
    rows[node], rows[node + n_nodes], rows[node + 2 * n_nodes] = offer.out, offer.into, offer.closed


@hot
def _summed(offer: Offer) -> Offer:
    return Offer(total(offer.out), total(offer.into), total(offer.closed))


@hot
def _nothing() -> Offer:
    return Offer(broadcast(0.0), broadcast(0.0), broadcast(0.0))


@hot
def _upper_whole(graph: Graph, messages: Messages, edge: int, stop: int) -> Offer:
    """Idle lanes get weight 1, so that they send nothing rather than NaN."""
    whole = _read_upper(graph, messages.whole, edge, stop)
    return Offer(whole.out, whole.into, pad(whole.closed, 1.0, edge, stop))


@hot_kernel
def start(graph: Graph, weights: Floats, messages: Messages) -> None:
    """Let each edge offer ``weights``, which are laid out as the graph's own, as they are."""
    n_nodes, n_edges = graph.edge_start.size - 1, graph.upper.size
    for node in range(n_nodes):
        replies, stop = _nothing(), graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            up, down = _edge_weights(weights, n_edges, edge, stop)
            _write(Offer(down, up, broadcast(0.0)), messages.upward, n_edges, edge, stop)
            replies = plus(replies, Offer(up, down, broadcast(0.0)))
        own = _at(weights, 2 * n_edges + node, n_nodes)
        _set(plus(own, _summed(replies)), messages.above, node, n_nodes)
    add_up(graph, messages)


@hot_kernel
def add_up(graph: Graph, messages: Messages) -> None:
    """Bring the sums into line after ``upward`` or ``above`` was changed."""
    n_nodes, n_edges = graph.edge_start.size - 1, graph.upper.size
    for index in range(3 * n_nodes):
        messages.below[index] = 0.0
    for node in range(n_nodes):
        stop = graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            sent = _read(messages.upward, n_edges, edge, stop)
            _add_to_upper(graph, sent, messages.below, edge, stop)
    for index in range(3 * n_nodes):
        messages.whole[index] = messages.above[index] + messages.below[index]


@hot_kernel
def sweep(graph: Graph, messages: Messages) -> float:
    """Visit each node in turn. Return the largest disagreement between an edge's two ends.

    That is also the largest step in an edge's belief. The sign is negative if some belief is still
    growing, and the result is NaN if the messages have left the range of floats.
    """
    n_nodes, n_edges = graph.edge_start.size - 1, graph.upper.size
    scratch, room = messages.scratch, n_nodes + WIDTH
    gap, growth, check = broadcast(0.0), broadcast(0.0), 0.0
    for index in range(3 * n_nodes):
        messages.below[index] = 0.0
    for node in range(n_nodes):
        first, stop = graph.edge_start[node], graph.edge_start[node + 1]
        replies = _nothing()
        for edge in range(first, stop, WIDTH):
            up, down = _edge_weights(graph.weights, n_edges, edge, stop)
            sent = _read(messages.upward, n_edges, edge, stop)
            theirs = _upper_whole(graph, messages, edge, stop)
            reply = message(without(theirs, sent), down, up)
            replies = plus(replies, reply)
            their_down, their_up = beliefs(theirs, sent)
            lane = edge - first
            _write(reply, scratch, room, lane, lane + WIDTH)
            store(their_up, scratch, 3 * room + lane)
            store(their_down, scratch, 4 * room + lane)
        above = plus(_at(graph.weights, 2 * n_edges + node, n_nodes), _summed(replies))
        ours = plus(above, _at(messages.below, node, n_nodes))
        _set(above, messages.above, node, n_nodes)
        _set(ours, messages.whole, node, n_nodes)
        check += weight(ours) * (1.0 / weight(ours))
        for edge in range(first, stop, WIDTH):
            up, down = _edge_weights(graph.weights, n_edges, edge, stop)
            lane = edge - first
            reply = _read(scratch, room, lane, lane + WIDTH)
            sent = message(without(ours, reply), up, down)
            _write(sent, messages.upward, n_edges, edge, stop)
            _add_to_upper(graph, sent, messages.below, edge, stop)
            our_up, our_down = beliefs(ours, reply)
            step_up = our_up - load(scratch, 3 * room + lane)
            step_down = our_down - load(scratch, 4 * room + lane)
            gap = maximum(gap, maximum(magnitude(step_up), magnitude(step_down)))
            growth = maximum(
                growth, maximum(step_up - _GROWTH * our_up, step_down - _GROWTH * our_down)
            )
    widest: float = largest(gap) + 0.0 * check
    return -widest if largest(growth) > _NOISE else widest


@hot_kernel
def read_out(graph: Graph, messages: Messages, believed: Floats) -> float:
    """Return the log value. Write each weight's probability, unless ``believed`` is empty."""
    n_nodes, n_edges = graph.edge_start.size - 1, graph.upper.size
    log_edges, node_weights = broadcast(0.0), messages.scratch
    for node in range(n_nodes):
        replies, stop = _nothing(), graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            up, down = _edge_weights(graph.weights, n_edges, edge, stop)
            sent = _read(messages.upward, n_edges, edge, stop)
            others = without(_upper_whole(graph, messages, edge, stop), sent)
            replies = plus(replies, message(others, down, up))
            theirs = plus(others, sent)
            log_edges += log(weight(theirs) / weight(others))
            if believed.size:
                their_down, their_up = beliefs(theirs, sent)
                store(their_up, believed, UP * n_edges + edge, UP * n_edges + stop)
                store(their_down, believed, DOWN * n_edges + edge, DOWN * n_edges + stop)
        own = _at(graph.weights, 2 * n_edges + node, n_nodes)
        ours = plus(plus(own, _summed(replies)), _at(messages.below, node, n_nodes))
        node_weights[node] = weight(ours)
        if believed.size:
            place = 2 * n_edges + node
            believed[place + ROW_ALONE * n_nodes] = own.out * ours.into / weight(ours)
            believed[place + COL_ALONE * n_nodes] = own.into * ours.out / weight(ours)
            believed[place + STAY * n_nodes] = own.closed / weight(ours)
    for node in range(0, n_nodes, WIDTH):
        log_edges -= log(pad(load(node_weights, node, n_nodes), 1.0, node, n_nodes))
    return float(-total(log_edges))
