"""Where messages are kept, and how kernels reach them, WIDTH edges at a time.

Only upward messages are stored. The reply from an upper node is rebuilt, when needed, from that
node's sum of offers, so a sweep reads each edge once and in order.
"""

from typing import NamedTuple

import numpy as np

from matperm._methods.belief.graph import DOWN, UP, Graph
from matperm._methods.belief.rule import Offer
from matperm._runtime.arrays import Floats
from matperm._runtime.compile import hot, jitable
from matperm._runtime.lanes import WIDTH, Lanes, broadcast, gather, load, pad, scatter, store, total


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
def set_offer(offer: Offer, rows: Floats, node: int, n_nodes: int) -> None:
    rows[node], rows[node + n_nodes], rows[node + 2 * n_nodes] = offer.out, offer.into, offer.closed


@hot
def summed(offer: Offer) -> Offer:
    return Offer(total(offer.out), total(offer.into), total(offer.closed))


@hot
def no_offers() -> Offer:
    return Offer(broadcast(0.0), broadcast(0.0), broadcast(0.0))


@hot
def upper_whole(graph: Graph, messages: Messages, edge: int, stop: int) -> Offer:
    """Idle lanes get weight 1, so that they send nothing rather than NaN."""
    n_nodes, whole = graph.edge_start.size - 1, messages.whole
    return Offer(
        at_upper(graph, whole, edge, stop),
        at_upper(graph, whole[n_nodes:], edge, stop),
        pad(at_upper(graph, whole[2 * n_nodes :], edge, stop), 1.0, edge, stop),
    )
