"""The value and the beliefs that a graph's messages stand for."""

from matperm._algorithms.bethe.batches import fetch_batch, room_of, view_of_batch
from matperm._algorithms.bethe.graph import (
    COL_ALONE,
    DOWN,
    ROW_ALONE,
    STAY,
    UP,
    Graph,
    Span,
)
from matperm._algorithms.bethe.messages import (
    Messages,
    message_at,
    own_message,
    plus,
    summed,
    weight,
    zero_messages,
)
from matperm._algorithms.bethe.sweep import all_nodes
from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot_kernel, jitable
from matperm._kernels.elementary import log
from matperm._kernels.lanes import (
    WIDTH,
    broadcast,
    load,
    pad,
    store,
    total,
)

# An edge's weight is at most 1 / LEAK², so a product of this many still fits in a float.
_FACTORS_PER_LOG = 8


@jitable
def read_out(graph: Graph, messages: Messages, believed: Floats) -> float:
    """Return the log value, and write each weight's probability.

    ``believed`` may be empty, or the graph's own weights once they are needed no more.
    """
    return read_nodes(graph, messages, believed, all_nodes(graph))


@hot_kernel
def read_nodes(graph: Graph, messages: Messages, believed: Floats, nodes: Span) -> float:
    """The share of ``read_out`` that falls to these nodes and their upward edges."""
    n_nodes, n_edges = graph.edge_start.size - 1, graph.upper.size
    start, room = room_of(messages)
    fetched, node_weights = messages.scratch[start:], messages.scratch[start + 3 * room :]
    log_edges, product, n_factors, batch, batch_stop = broadcast(0.0), broadcast(1.0), 0, 0, 0
    for node in range(*nodes):
        replies, first, stop = zero_messages(), graph.edge_start[node], graph.edge_start[node + 1]
        if stop > batch_stop:
            batch, batch_stop = first, fetch_batch(graph, messages, node, nodes[1], fetched)
        for edge in range(first, stop, WIDTH):
            reply, belief, edge_weight = view_of_batch(
                graph, messages, fetched, batch, (edge, stop)
            )
            replies, product, n_factors = plus(replies, reply), product * edge_weight, n_factors + 1
            if n_factors == _FACTORS_PER_LOG:
                log_edges, product, n_factors = log_edges + log(product), broadcast(1.0), 0
            if believed.size:
                their_up, their_down = belief.closed + belief.into, belief.closed + belief.out
                store(their_up, believed, UP * n_edges + edge, UP * n_edges + stop)
                store(their_down, believed, DOWN * n_edges + edge, DOWN * n_edges + stop)
        own = own_message(graph, node)
        ours = plus(plus(own, summed(replies)), message_at(messages.below, node, n_nodes))
        node_weights[node] = weight(ours)
        if believed.size:
            place = 2 * n_edges + node
            believed[place + ROW_ALONE * n_nodes] = own.out * ours.into / weight(ours)
            believed[place + COL_ALONE * n_nodes] = own.into * ours.out / weight(ours)
            believed[place + STAY * n_nodes] = own.closed / weight(ours)
    for node in range(nodes[0], nodes[1], WIDTH):
        log_edges -= log(pad(load(node_weights, node, nodes[1]), 1.0, node, nodes[1]))
    return float(
        -total(log_edges + log(product)) - (nodes[0] == 0 < nodes[1]) * messages.log_gauge[0]
    )
