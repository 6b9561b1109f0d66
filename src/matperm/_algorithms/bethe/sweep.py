"""Sweeps over a graph, and how far they leave its messages from agreeing.

Each pass over the edges takes a span of nodes, so that ``halves.py`` can share it among threads.
"""

import math

import numpy as np

from matperm._algorithms.bethe.batches import (
    fetch_batch,
    prefetch_edge,
    room_of,
    stop_of_batch,
    view_of_batch,
)
from matperm._algorithms.bethe.graph import (
    Graph,
    Span,
    is_unjoined,
)
from matperm._algorithms.bethe.messages import (
    LEAK,
    Message,
    Messages,
    add_at_upper,
    beliefs,
    edge_weights,
    load_messages,
    message,
    message_at,
    own_message,
    own_weight,
    plus,
    send_upward,
    set_message,
    store_messages,
    summed,
    weight,
    without,
    zero_messages,
)
from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot, hot_kernel, jitable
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
    where_less,
)

# A flow is the probability that a cycle longer than a swap uses a node or an edge. One that grows
# by this share in a sweep has not converged, however small it still is.
_GROWTH = 1e-3
# Growth below this share of the largest flow is rounding, and so is any growth below its square.
_NOISE = 1e-13
# Each dying flow below this adds its own error to the value, so their changes are summed.
_FAINT = 1e-5
# A sweep leaves a tally at the start of the scratch memory. First come the largest step in an
# edge's belief, rise in one beyond _GROWTH of itself, flow, sum, and step in a node's own belief;
# and then two totals over the nodes.
_STEP, _RISE, LARGEST_FLOW, LARGEST_SUM, _OWN_STEP, FADING, _SURPLUS, TALLY_SIZE = range(8)


@jitable
def all_nodes(graph: Graph) -> Span:
    return 0, graph.edge_start.size - 1


@hot_kernel
def clear(sums: Floats) -> None:
    for index in range(sums.size):
        sums[index] = 0.0


@hot_kernel
def add_up(graph: Graph, messages: Messages) -> None:
    """Recompute ``below`` and ``whole`` after ``upward`` or ``above`` was changed."""
    clear(messages.below)
    send_again(graph, messages, all_nodes(graph))
    for index in range(messages.whole.size):
        messages.whole[index] = messages.above[index] + messages.below[index]


@hot_kernel
def send_again(graph: Graph, messages: Messages, nodes: Span) -> None:
    """Add these nodes' upward messages to ``below``."""
    for node in range(*nodes):
        send_upward(graph, messages, graph.edge_start[node], graph.edge_start[node + 1])


@hot_kernel
def sweep(graph: Graph, messages: Messages) -> float:
    """Visit each node in turn. Return the largest disagreement between an edge's two ends.

    That is the largest step in a belief. The sign is negative if some belief is still growing, and
    the result is NaN if the messages have left the range of floats.
    """
    clear(messages.below)
    visit(graph, messages, messages.below[:0], all_nodes(graph))
    close_nodes(graph, messages, all_nodes(graph))
    return gap_of(messages.scratch, graph.edge_start.size - 1)


@hot_kernel
def visit(graph: Graph, messages: Messages, elsewhere: Floats, nodes: Span) -> None:
    """Update these nodes' ``above`` and upward messages, and add those to ``below``.

    ``elsewhere`` is empty, or holds the sums from below that another part of the sweep keeps.
    Replies depend only on the last sweep, so those of a batch of nodes are found together.
    """
    n_nodes, n_edges, edge_start = graph.edge_start.size - 1, graph.upper.size, graph.edge_start
    if is_unjoined(graph):
        _visit_unjoined(graph, messages, nodes)
        return
    start, room = room_of(messages)
    replied, believed = messages.scratch[start:], messages.scratch[start + 3 * room :]
    gap, growth, batch, batch_stop = broadcast(0.0), broadcast(0.0), 0, 0
    for node in range(*nodes):
        first, stop = edge_start[node], edge_start[node + 1]
        if stop > batch_stop:
            batch, batch_stop = first, fetch_batch(graph, messages, node, nodes[1], believed)
            for edge in range(batch, batch_stop, WIDTH):
                view = view_of_batch(graph, messages, believed, batch, (edge, batch_stop))
                lane = edge - batch
                store_messages(view.reply, replied, room, lane, lane + WIDTH)
                store_messages(view.belief, believed, room, lane, lane + WIDTH)
        replies = zero_messages()
        for lane in range(first - batch, stop - batch, WIDTH):
            replies = plus(replies, load_messages(replied, room, lane, stop - batch))
        above = plus(own_message(graph, node), summed(replies))
        set_message(above, messages.above, node, n_nodes)
        ours = plus(above, message_at(messages.below, node, n_nodes))
        if elsewhere.size:
            ours = plus(ours, message_at(elsewhere, node, n_nodes))
        for edge in range(first, stop, WIDTH):
            prefetch_edge(graph, messages, edge + (batch_stop - batch))
            up, down = edge_weights(graph.weights, n_edges, edge, stop)
            reply = load_messages(replied, room, edge - batch, stop - batch)
            others = without(ours, reply)
            store_messages(message(others, up, down), messages.upward, n_edges, edge, stop)
            new = beliefs(others, reply, weight(ours))
            old = load_messages(believed, room, edge - batch, stop - batch)
            step_up, step_down = new.out - old.into, new.into - old.out
            step_closed = new.closed - old.closed
            gap = maximum(
                gap, maximum(magnitude(step_up + step_closed), magnitude(step_down + step_closed))
            )
            growth = maximum(
                growth, maximum(step_up - _GROWTH * new.out, step_down - _GROWTH * new.into)
            )
        send_upward(graph, messages, first, stop)
    messages.scratch[_STEP], messages.scratch[_RISE] = largest(gap), largest(growth)


@hot_kernel
def _visit_unjoined(graph: Graph, messages: Messages, nodes: Span) -> None:
    """Where no row is joined to a column, a message has one part, and only rows send upward."""
    n_nodes, n_edges, edge_start = graph.edge_start.size - 1, graph.upper.size, graph.edge_start
    (start, room), sent, below = (
        room_of(messages),
        messages.upward[n_edges:],
        messages.below[n_nodes:],
    )
    replied, believed = messages.scratch[start:], messages.scratch[start + room :]
    gap, growth, batch, batch_stop = broadcast(0.0), broadcast(0.0), 0, 0
    for node in range(*nodes):
        first, stop, own = edge_start[node], edge_start[node + 1], own_message(graph, node)
        if stop > batch_stop:
            batch, batch_stop = first, stop_of_batch(graph, node, nodes[1])
            _reply_to_rows(graph, messages, (batch, batch_stop), replied, believed)
        replies = broadcast(0.0)
        for lane in range(first - batch, stop - batch, WIDTH):
            replies += load(replied, lane, stop - batch)
        ours = own.out + total(replies)
        set_message(Message(ours, own.into, own.closed), messages.above, node, n_nodes)
        for edge in range(first, stop, WIDTH):
            reply = load(replied, edge - batch, stop - batch)
            sending = load(graph.weights, edge, stop) / ((ours - reply) + LEAK * ours)
            store(sending, sent, edge, stop)
            new = reply * (1 / ours)
            step = new - load(believed, edge - batch, stop - batch)
            gap, growth = maximum(gap, magnitude(step)), maximum(growth, step - _GROWTH * new)
            if graph.is_banded:
                add_at_upper(graph, sending, below, edge, stop)
    if not graph.is_banded:
        for edge in range(np.uint64(edge_start[nodes[0]]), np.uint64(edge_start[nodes[1]])):
            below[np.uint32(graph.upper[edge])] += sent[edge]
    messages.scratch[_STEP], messages.scratch[_RISE] = largest(gap), largest(growth)


@hot
def _reply_to_rows(
    graph: Graph, messages: Messages, edges: Span, replied: Floats, believed: Floats
) -> None:
    n_nodes, n_edges, (first, stop) = graph.edge_start.size - 1, graph.upper.size, edges
    sums = messages.whole[n_nodes : 2 * n_nodes]
    if graph.is_banded:
        sums = sums[n_nodes - (stop - first) :]
    else:
        for lane, upper in enumerate(graph.upper[first:stop]):
            believed[lane] = sums[np.uint32(upper)]
        sums = believed
    for edge in range(first, stop, WIDTH):
        theirs, sent = (
            load(sums, edge - first, stop - first),
            load(messages.upward, n_edges + edge, n_edges + stop),
        )
        store(
            load(graph.weights, edge, stop) / ((theirs - sent) + LEAK * theirs),
            replied,
            edge - first,
        )
        store(sent / theirs, believed, edge - first)


@hot_kernel
def close_nodes(graph: Graph, messages: Messages, nodes: Span) -> None:
    """Bring these nodes' ``whole`` up to date, and complete the tally that ``visit`` began."""
    n_nodes, own_weights = graph.edge_start.size - 1, graph.weights[2 * graph.upper.size :]
    largest_flow, stop = broadcast(_NOISE), nodes[1]
    largest_sum = own_step = fading = surplus = broadcast(0.0)
    for node in range(nodes[0], stop, WIDTH):
        own = load_messages(own_weights, n_nodes, node, stop)
        old = load_messages(messages.whole, n_nodes, node, stop)
        above = load_messages(messages.above, n_nodes, node, stop)
        ours = plus(above, load_messages(messages.below, n_nodes, node, stop))
        store_messages(ours, messages.whole, n_nodes, node, stop)
        share = 1.0 / pad(weight(ours), 1.0, node, stop)
        old_share = 1.0 / pad(weight(old), 1.0, node, stop)
        flow, old_flow = ours.out * ours.into * share, old.out * old.into * old_share
        # Along a path, replies can change and leave every upward message as it was.
        step = own_weight(own, ours) * share - own_weight(own, old) * old_share
        own_step = maximum(own_step, magnitude(step))
        largest_flow = maximum(largest_flow, flow)
        largest_sum = maximum(largest_sum, ours.out + ours.into + ours.closed)
        fading += (old_flow - flow) * where_less(flow, _FAINT, 1.0, 0.0)
        surplus += (own.out * ours.into - own.into * ours.out) * share
    tally = messages.scratch
    tally[LARGEST_FLOW], tally[LARGEST_SUM] = largest(largest_flow), largest(largest_sum)
    tally[_OWN_STEP] = largest(own_step)
    tally[FADING], tally[_SURPLUS] = total(fading), total(surplus)


@jitable
def gap_of(tally: Floats, n_nodes: int) -> float:
    step = max(tally[_STEP], tally[_OWN_STEP])
    # A surplus of unassigned rows over columns spreads too thinly to show on any one edge.
    widest: float = step + abs(tally[FADING]) + abs(tally[_SURPLUS]) / math.sqrt(n_nodes)
    return -widest if tally[_RISE] > _NOISE * tally[LARGEST_FLOW] else widest
