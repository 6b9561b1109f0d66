"""The messages from which a run starts."""

import numpy as np

from matperm._algorithms.bethe.graph import (
    Graph,
    Span,
)
from matperm._algorithms.bethe.messages import (
    Message,
    Messages,
    add_at_upper,
    at_upper,
    edge_weights,
    message_at,
    own_message,
    plus,
    send_upward,
    set_message,
    store_messages,
)
from matperm._algorithms.bethe.sweep import all_nodes, clear, close_nodes
from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot_kernel, jitable
from matperm._kernels.lanes import (
    WIDTH,
    broadcast,
    total,
)


@jitable
def start_messages(graph: Graph, messages: Messages) -> None:
    """Start from the weights, with their lines scaled to sum to about 1.

    That halves the sweeps on flat input.
    """
    clear(messages.below)
    sum_lines(graph, messages, all_nodes(graph))
    balancing_scales(graph, messages.below, messages.whole)
    clear(messages.below)
    send_first(graph, graph.weights, messages.whole, messages, all_nodes(graph))
    close_nodes(graph, messages, all_nodes(graph))


@hot_kernel
def sum_lines(graph: Graph, messages: Messages, nodes: Span) -> None:
    """Add these nodes' edges to the row sums and column sums, which are kept in ``below``."""
    n_nodes, n_edges = graph.edge_start.size - 1, graph.upper.size
    rows, cols = messages.below, messages.below[n_nodes:]
    for node in range(*nodes):
        out, into, stop = broadcast(0.0), broadcast(0.0), graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            up, down = edge_weights(graph.weights, n_edges, edge, stop)
            out, into = out + up, into + down
            add_at_upper(graph, down, rows, edge, stop)
            add_at_upper(graph, up, cols, edge, stop)
        rows[node] += total(out)
        cols[node] += total(into)


@hot_kernel
def balancing_scales(graph: Graph, sums: Floats, scales: Floats) -> None:
    """Write the row and column scales that would balance a matrix of rank one with these sums."""
    n_nodes, whole, n_rows = graph.edge_start.size - 1, 0.0, 0.0
    for node in range(n_nodes):
        row = sums[node] + own_message(graph, node).closed
        whole, n_rows = whole + row, n_rows + (row > 0)
    root_of_mean = np.sqrt(max(whole / max(n_rows, 1.0), 1.0))
    for node in range(n_nodes):
        own = own_message(graph, node)
        scales[node] = root_of_mean / (sums[node] + own.out + own.closed)
        scales[n_nodes + node] = root_of_mean / (sums[n_nodes + node] + own.into + own.closed)


@hot_kernel
def send_first(
    graph: Graph, weights: Floats, scales: Floats, messages: Messages, nodes: Span
) -> None:
    """Set these nodes' first messages from ``weights``, which are laid out as the graph's own."""
    n_nodes, n_edges = graph.edge_start.size - 1, graph.upper.size
    row_scale, col_scale = scales, scales[n_nodes:]
    for node in range(*nodes):
        first, stop = graph.edge_start[node], graph.edge_start[node + 1]
        out, into = broadcast(0.0), broadcast(0.0)
        for edge in range(first, stop, WIDTH):
            up, down = edge_weights(weights, n_edges, edge, stop)
            sent = Message(down * col_scale[node], up * row_scale[node], broadcast(0.0))
            store_messages(sent, messages.upward, n_edges, edge, stop)
            out += up * at_upper(graph, col_scale, edge, stop)
            into += down * at_upper(graph, row_scale, edge, stop)
        send_upward(graph, messages, first, stop)
        own = message_at(weights, 2 * n_edges + node, n_nodes)
        set_message(plus(own, Message(total(out), total(into), 0.0)), messages.above, node, n_nodes)
