"""Serial sweeps over a graph, and the answer that their messages stand for."""

import numpy as np

from matperm._algorithms.bethe.graph import COL_ALONE, DOWN, ROW_ALONE, STAY, UP, Graph
from matperm._algorithms.bethe.messages import (
    Message,
    Messages,
    add_at_upper,
    at_upper,
    beliefs,
    edge_weights,
    load_messages,
    message,
    message_at,
    own_message,
    plus,
    send_upward,
    set_message,
    store_messages,
    summed,
    view_from_above,
    weight,
    without,
    zero_messages,
)
from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.elementary import log
from matperm._kernels.lanes import (
    WIDTH,
    broadcast,
    largest,
    load,
    magnitude,
    maximum,
    pad,
    store,
    total,
)

# A flow is the probability that a cycle longer than a swap uses a node or an edge. One that grows
# by this share in a sweep has not converged, however small it still is.
_GROWTH = 1e-3
# Growth below this share of the largest flow is rounding, and so is any growth below its square.
_NOISE = 1e-13
# Each dying flow below this adds its own error to the value, so their changes are summed.
_FAINT = 1e-5
# An edge's weight is at most 1 / LEAK², so a product of this many still fits in a float.
_FACTORS_PER_LOG = 8


@hot
def _flow(whole: Message) -> float:
    """Measure the flow through a node, from the sum of its messages."""
    return float(whole.out * whole.into / weight(whole))


@hot_kernel
def start_messages(graph: Graph, weights: Floats, balanced: bool, messages: Messages) -> None:
    """Set the first messages from ``weights``, which are laid out as the graph's own.

    ``balanced`` first scales their lines to sum to about 1, which halves the sweeps on flat input.
    """
    n_nodes, n_edges = graph.edge_start.size - 1, graph.upper.size
    row_scale, col_scale = messages.scratch[:n_nodes], messages.scratch[n_nodes : 2 * n_nodes]
    for index in range(2 * n_nodes):
        messages.scratch[index] = not balanced
    if balanced:
        _balancing_scales(graph, row_scale, col_scale)
    for node in range(n_nodes):
        out, into, stop = broadcast(0.0), broadcast(0.0), graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            up, down = edge_weights(weights, n_edges, edge, stop)
            sent = Message(down * col_scale[node], up * row_scale[node], broadcast(0.0))
            store_messages(sent, messages.upward, n_edges, edge, stop)
            out += up * at_upper(graph, col_scale, edge, stop)
            into += down * at_upper(graph, row_scale, edge, stop)
        own = message_at(weights, 2 * n_edges + node, n_nodes)
        set_message(plus(own, Message(total(out), total(into), 0.0)), messages.above, node, n_nodes)
    add_up(graph, messages)


@hot
def _balancing_scales(graph: Graph, rows: Floats, cols: Floats) -> None:
    """Turn zeros into the scales that would balance a matrix of rank one with these line sums."""
    n_nodes, n_edges = rows.size, graph.upper.size
    whole = n_rows = 0.0
    for node in range(n_nodes):
        out, into, stop = broadcast(0.0), broadcast(0.0), graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            up, down = edge_weights(graph.weights, n_edges, edge, stop)
            out, into = out + up, into + down
            add_at_upper(graph, down, rows, edge, stop)
            add_at_upper(graph, up, cols, edge, stop)
        own = own_message(graph, node)
        linked = rows[node] + total(out)
        whole, n_rows = whole + linked + own.closed, n_rows + (linked > 0 or own.closed > 0)
        rows[node] = linked + own.out + own.closed
        cols[node] += total(into) + own.into + own.closed
    root_of_mean = np.sqrt(max(whole / max(n_rows, 1.0), 1.0))
    for node in range(n_nodes):
        rows[node], cols[node] = root_of_mean / rows[node], root_of_mean / cols[node]


@hot_kernel
def add_up(graph: Graph, messages: Messages) -> None:
    """Recompute ``below`` and ``whole`` after ``upward`` or ``above`` was changed."""
    n_nodes, n_edges = graph.edge_start.size - 1, graph.upper.size
    for index in range(3 * n_nodes):
        messages.below[index] = 0.0
    for node in range(n_nodes):
        stop = graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            sent = load_messages(messages.upward, n_edges, edge, stop)
            send_upward(graph, sent, messages, edge, stop)
    for index in range(3 * n_nodes):
        messages.whole[index] = messages.above[index] + messages.below[index]


@hot_kernel
def sweep(graph: Graph, messages: Messages) -> float:
    """Visit each node in turn. Return the largest disagreement between an edge's two ends.

    That is also the largest step in an edge's belief. The sign is negative if some belief is still
    growing, and the result is NaN if the messages have left the range of floats.
    """
    n_nodes, n_edges = graph.edge_start.size - 1, graph.upper.size
    replied, believed = messages.scratch, messages.scratch[3 * (n_nodes + WIDTH) :]
    room = n_nodes + WIDTH
    gap, growth = broadcast(0.0), broadcast(0.0)
    largest_flow, fading, surplus = _NOISE, 0.0, 0.0
    for index in range(3 * n_nodes):
        messages.below[index] = 0.0
    for node in range(n_nodes):
        first, stop = graph.edge_start[node], graph.edge_start[node + 1]
        replies = zero_messages()
        for edge in range(first, stop, WIDTH):
            reply, belief, _ = view_from_above(graph, messages, edge, stop)
            replies, lane = plus(replies, reply), edge - first
            store_messages(reply, replied, room, lane, lane + WIDTH)
            store_messages(belief, believed, room, lane, lane + WIDTH)
        own = own_message(graph, node)
        above = plus(own, summed(replies))
        ours = plus(above, message_at(messages.below, node, n_nodes))
        flow, old_flow = _flow(ours), _flow(message_at(messages.whole, node, n_nodes))
        largest_flow = max(largest_flow, flow)
        fading += (old_flow - flow) * (flow < _FAINT)
        surplus += (own.out * ours.into - own.into * ours.out) / weight(ours)
        set_message(above, messages.above, node, n_nodes)
        set_message(ours, messages.whole, node, n_nodes)
        for edge in range(first, stop, WIDTH):
            up, down = edge_weights(graph.weights, n_edges, edge, stop)
            lane = edge - first
            reply = load_messages(replied, room, lane, lane + WIDTH)
            others = without(ours, reply)
            sent = message(others, up, down)
            store_messages(sent, messages.upward, n_edges, edge, stop)
            send_upward(graph, sent, messages, edge, stop)
            new = beliefs(others, reply, weight(ours))
            old = load_messages(believed, room, lane, lane + WIDTH)
            step_up, step_down = new.out - old.into, new.into - old.out
            step_closed = new.closed - old.closed
            gap = maximum(
                gap, maximum(magnitude(step_up + step_closed), magnitude(step_down + step_closed))
            )
            growth = maximum(
                growth, maximum(step_up - _GROWTH * new.out, step_down - _GROWTH * new.into)
            )
    # A surplus of unassigned rows over columns spreads too thinly to show on any one edge.
    widest: float = largest(gap) + abs(fading) + abs(surplus) / np.sqrt(n_nodes)
    return -widest if largest(growth) > _NOISE * largest_flow else widest


@hot_kernel
def read_out(graph: Graph, messages: Messages, believed: Floats) -> float:
    """Return the log value, and write each weight's probability.

    ``believed`` may be empty, or the graph's own weights once they are needed no more.
    """
    n_nodes, n_edges = graph.edge_start.size - 1, graph.upper.size
    log_edges, node_weights = broadcast(0.0), messages.scratch
    product, n_factors = broadcast(1.0), 0
    for node in range(n_nodes):
        replies, stop = zero_messages(), graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            reply, belief, edge_weight = view_from_above(graph, messages, edge, stop)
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
    for node in range(0, n_nodes, WIDTH):
        log_edges -= log(pad(load(node_weights, node, n_nodes), 1.0, node, n_nodes))
    return float(-total(log_edges + log(product)))
