"""Where messages are kept, and how kernels reach them, WIDTH edges at a time.

Only upward messages are stored. The reply from an upper node is rebuilt, when needed, from that
node's sum of offers, so a sweep reads each edge once and in order.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.graph import DOWN, UP, Graph
from matperm._algorithms.bethe.rule import Offer, beliefs, message, plus, weight, without
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, jitable
from matperm._kernels.lanes import WIDTH, Lanes, broadcast, gather, load, pad, scatter, store, total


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
        np.empty(6 * (n_nodes + WIDTH), np.float64),
    )


@hot
def read_offers(rows: Floats, length: int, start: int, stop: int) -> Offer:
    return Offer(
        load(rows, start, stop),
        load(rows, length + start, length + stop),
        load(rows, 2 * length + start, 2 * length + stop),
    )


@hot
def gather_offers(rows: Floats, places: Indices) -> Offer:
    length = rows.size // 3
    return Offer(
        gather(rows, places, 0, places.size),
        gather(rows[length:], places, 0, places.size),
        gather(rows[2 * length :], places, 0, places.size),
    )


@hot
def write_offers(offer: Offer, rows: Floats, length: int, start: int, stop: int) -> None:
    store(offer.out, rows, start, stop)
    store(offer.into, rows, length + start, length + stop)
    store(offer.closed, rows, 2 * length + start, 2 * length + stop)


@hot
def at_upper(graph: Graph, by_node: Floats, edge: int, stop: int) -> Lanes:
    """A value at each of these edges' upper ends."""
    n_nodes = graph.edge_start.size - 1
    if graph.is_banded:
        return load(by_node, n_nodes - (stop - edge), n_nodes)
    return gather(by_node, graph.upper, edge, stop)


@hot
def add_at_upper(graph: Graph, terms: Lanes, by_node: Floats, edge: int, stop: int) -> None:
    n_nodes = graph.edge_start.size - 1
    sums = at_upper(graph, by_node, edge, stop) + terms
    if graph.is_banded:
        store(sums, by_node, n_nodes - (stop - edge), n_nodes)
    else:
        scatter(by_node, graph.upper, edge, stop, sums)


@hot
def send_upward(graph: Graph, offer: Offer, messages: Messages, edge: int, stop: int) -> None:
    """Add offers to their upper nodes' sums from below."""
    n_nodes = graph.edge_start.size - 1
    add_at_upper(graph, offer.out, messages.below, edge, stop)
    add_at_upper(graph, offer.into, messages.below[n_nodes:], edge, stop)
    add_at_upper(graph, offer.closed, messages.below[2 * n_nodes :], edge, stop)


@hot
def edge_weights(weights: Floats, n_edges: int, edge: int, stop: int) -> tuple[Lanes, Lanes]:
    return (
        load(weights, UP * n_edges + edge, UP * n_edges + stop),
        load(weights, DOWN * n_edges + edge, DOWN * n_edges + stop),
    )


@hot
def offer_at(rows: Floats, first: int, n_nodes: int) -> Offer:
    return Offer(rows[first], rows[first + n_nodes], rows[first + 2 * n_nodes])


@hot
def own_offer(graph: Graph, node: int) -> Offer:
    """A node's own weights, which count as an offer that is never left out."""
    return offer_at(graph.weights, 2 * graph.upper.size + node, graph.edge_start.size - 1)


@hot
def set_offer(offer: Offer, rows: Floats, node: int, n_nodes: int) -> None:
    rows[node], rows[node + n_nodes], rows[node + 2 * n_nodes] = offer.out, offer.into, offer.closed


@hot
def summed(offer: Offer) -> Offer:
    return Offer(total(offer.out), total(offer.into), total(offer.closed))


@hot
def no_offers() -> Offer:
    return Offer(broadcast(0.0), broadcast(0.0), broadcast(0.0))


class Hearing(NamedTuple):
    """Some edges as their upper ends see them."""

    reply: Offer
    belief: Offer
    edge_weight: Lanes  # The paper's Z of the edge


@hot
def hear_from_above(graph: Graph, messages: Messages, edge: int, stop: int) -> Hearing:
    n_nodes, n_edges, whole = graph.edge_start.size - 1, graph.upper.size, messages.whole
    theirs = Offer(
        at_upper(graph, whole, edge, stop),
        at_upper(graph, whole[n_nodes:], edge, stop),
        # Idle lanes get weight 1, so that they send nothing rather than NaN.
        pad(at_upper(graph, whole[2 * n_nodes :], edge, stop), 1.0, edge, stop),
    )
    up, down = edge_weights(graph.weights, n_edges, edge, stop)
    sent = read_offers(messages.upward, n_edges, edge, stop)
    others = without(theirs, sent)
    whole_weight = weight(plus(others, sent))
    return Hearing(
        message(others, down, up),
        beliefs(others, sent, whole_weight),
        whole_weight / weight(others),
    )
