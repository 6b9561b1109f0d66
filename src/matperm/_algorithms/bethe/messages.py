"""The sum-product rule at one node, and where its messages are kept.

A message to a node has three parts. ``out`` is the weight of the node's row taking the sender's
column, and ``into`` is that of the reverse. ``closed`` is the weight of both at once, a swap, less
``out * into``. In this form each part simply adds up over the neighbours, none is ever negative,
and the node's total weight is ``closed + out * into``. docs/theory.md has the formulas.

Only upward messages, from an edge's lower node to its upper one, are stored. The reply is rebuilt
when needed from the upper node's sums, so a sweep reads each edge once and in order. The functions
here work on WIDTH edges at a time, and the rule also works on single floats.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.graph import DOWN, UP, Graph
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, jitable
from matperm._kernels.lanes import WIDTH, Lanes, broadcast, gather, load, pad, scatter, store, total

# Subtracting a message from a sum loses all precision when it is nearly the whole sum. So this
# share of the sum is always kept, as if a line could stay unassigned with about this probability.
LEAK = 2.0**-46
# The replies along this many edges fit in the nearest cache.
EDGES_PER_BATCH = 256


class Message(NamedTuple):
    out: Lanes
    into: Lanes
    closed: Lanes


@jitable
def plus(first: Message, second: Message) -> Message:
    return Message(first.out + second.out, first.into + second.into, first.closed + second.closed)


@jitable
def without(whole: Message, part: Message) -> Message:
    return Message(
        (whole.out - part.out) + LEAK * whole.out,
        (whole.into - part.into) + LEAK * whole.into,
        (whole.closed - part.closed) + LEAK * whole.closed,
    )


@jitable
def weight(sums: Message) -> Lanes:
    return sums.closed + sums.out * sums.into


@jitable
def own_weight(own: Message, sums: Message) -> Lanes:
    """The weight of a node's states in which it stays, and of those in which a line is alone."""
    return own.closed + own.out * sums.into + own.into * sums.out


@jitable
def message(others: Message, giving: Lanes, taking: Lanes) -> Message:
    """Return a node's message to one neighbour, given the sum of the messages from the ``others``.

    ``giving`` is the weight of its row with the neighbour's column, and ``taking`` the reverse.
    """
    share = 1.0 / weight(others)
    giving, taking = giving * share, taking * share
    return Message(taking * others.out, giving * others.into, giving * others.closed * taking)


@jitable
def beliefs(others: Message, arriving: Message, whole_weight: Lanes) -> Message:
    """Return the probabilities of an edge's three busy states, in the parts of a Message.

    The node's row alone takes the sender's column, its column alone is taken, or they swap.
    """
    share = 1.0 / whole_weight
    return Message(
        arriving.out * others.into * share,
        arriving.into * others.out * share,
        weight(arriving) * share,
    )


@jitable
def flow_variance(belief: Message) -> Lanes:
    """Return the variance of the net number of rows that cross an edge: 1, 0 or -1."""
    net = belief.out - belief.into
    return belief.out + belief.into - net * net


class Messages(NamedTuple):
    """Each array holds three runs end to end: all the ``out``, the ``into`` and the ``closed``."""

    upward: Floats  # By edge
    above: Floats  # By node: its own weights plus its upper neighbours' replies
    below: Floats  # By node: the sum of its lower neighbours' messages
    whole: Floats  # By node: above plus below, as they stood at its last visit
    scratch: Floats
    log_gauge: Floats  # One float: what rescaling the weights has added to their log permanent


@jitable
def new_messages(graph: Graph) -> Messages:
    n_nodes = graph.edge_start.size - 1
    return Messages(
        np.empty(3 * graph.upper.size, np.float64),
        np.empty(3 * n_nodes, np.float64),
        np.empty(3 * n_nodes, np.float64),
        np.empty(3 * n_nodes, np.float64),
        np.empty(6 * (max(n_nodes, EDGES_PER_BATCH) + 2 * WIDTH), np.float64),
        np.zeros(1, np.float64),
    )


@hot
def load_messages(rows: Floats, length: int, start: int, stop: int) -> Message:
    return Message(
        load(rows, start, stop),
        load(rows, length + start, length + stop),
        load(rows, 2 * length + start, 2 * length + stop),
    )


@hot
def gather_messages(rows: Floats, places: Indices) -> Message:
    length = rows.size // 3
    return Message(
        gather(rows, places, 0, places.size),
        gather(rows[length:], places, 0, places.size),
        gather(rows[2 * length :], places, 0, places.size),
    )


@hot
def store_messages(value: Message, rows: Floats, length: int, start: int, stop: int) -> None:
    store(value.out, rows, start, stop)
    store(value.into, rows, length + start, length + stop)
    store(value.closed, rows, 2 * length + start, 2 * length + stop)


@hot
def at_upper(graph: Graph, by_node: Floats, edge: int, stop: int) -> Lanes:
    """Load ``by_node`` at these edges' upper ends."""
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
def send_upward(graph: Graph, messages: Messages, first: int, stop: int) -> None:
    """Add the messages along one node's edges to their upper nodes' sums from below."""
    n_nodes, n_edges, below = graph.edge_start.size - 1, graph.upper.size, messages.below
    if graph.is_banded:
        for edge in range(first, stop, WIDTH):
            sent, node = load_messages(messages.upward, n_edges, edge, stop), n_nodes - stop + edge
            sums = plus(load_messages(below, n_nodes, node, n_nodes), sent)
            store_messages(sums, below, n_nodes, node, n_nodes)
    else:
        for edge in range(first, stop):
            upper = graph.upper[np.uint64(edge)]
            add_message(message_at(messages.upward, edge, n_edges), below, upper)


@hot
def edge_weights(weights: Floats, n_edges: int, edge: int, stop: int) -> tuple[Lanes, Lanes]:
    return (
        load(weights, UP * n_edges + edge, UP * n_edges + stop),
        load(weights, DOWN * n_edges + edge, DOWN * n_edges + stop),
    )


@hot
def _places(first: int, length: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Numba checks the sign of every index that has one."""
    return np.uint64(first), np.uint64(first + length), np.uint64(first + 2 * length)


@hot
def message_at(rows: Floats, first: int, length: int) -> Message:
    out, into, closed = _places(first, length)
    return Message(rows[out], rows[into], rows[closed])


@hot
def own_message(graph: Graph, node: int) -> Message:
    """A node's own weights, which count as a message that is never left out."""
    return message_at(graph.weights, 2 * graph.upper.size + node, graph.edge_start.size - 1)


@hot
def set_message(value: Message, rows: Floats, first: int, length: int) -> None:
    out, into, closed = _places(first, length)
    rows[out], rows[into], rows[closed] = value.out, value.into, value.closed


@hot
def add_message(value: Message, by_node: Floats, node: int) -> None:
    n_nodes = by_node.size // 3
    set_message(plus(message_at(by_node, node, n_nodes), value), by_node, node, n_nodes)


@hot
def summed(value: Message) -> Message:
    return Message(total(value.out), total(value.into), total(value.closed))


@hot
def zero_messages() -> Message:
    return Message(broadcast(0.0), broadcast(0.0), broadcast(0.0))


class UpperView(NamedTuple):
    """Some edges as their upper ends see them."""

    reply: Message
    belief: Message
    edge_weight: Lanes  # The paper's Z of the edge


@hot
def view_from_above(graph: Graph, messages: Messages, edge: int, stop: int) -> UpperView:
    n_nodes, whole = graph.edge_start.size - 1, messages.whole
    theirs = Message(
        at_upper(graph, whole, edge, stop),
        at_upper(graph, whole[n_nodes:], edge, stop),
        at_upper(graph, whole[2 * n_nodes :], edge, stop),
    )
    return view_given(theirs, graph, messages, edge, stop)


@hot
def view_given(sums: Message, graph: Graph, messages: Messages, edge: int, stop: int) -> UpperView:
    """The view from above, given the ``whole`` of each edge's upper node."""
    # Idle lanes get weight 1, so that they send nothing rather than NaN.
    theirs, n_edges = (
        Message(sums.out, sums.into, pad(sums.closed, 1.0, edge, stop)),
        graph.upper.size,
    )
    up, down = edge_weights(graph.weights, n_edges, edge, stop)
    sent = load_messages(messages.upward, n_edges, edge, stop)
    others = without(theirs, sent)
    whole_weight = weight(plus(others, sent))
    return UpperView(
        message(others, down, up),
        beliefs(others, sent, whole_weight),
        whole_weight / weight(others),
    )
