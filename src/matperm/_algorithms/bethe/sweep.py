"""Sweeps over a graph, and the answer that their messages stand for.

Each pass over the edges takes a span of nodes, so that ``halves.py`` can share it among threads.
"""

import math

import numpy as np

from matperm._algorithms.bethe.graph import (
    COL_ALONE,
    DOWN,
    ROW_ALONE,
    STAY,
    UP,
    Graph,
    Span,
    is_unjoined,
)
from matperm._algorithms.bethe.messages import (
    EDGES_PER_BATCH,
    LEAK,
    Message,
    Messages,
    UpperView,
    add_at_upper,
    at_upper,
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
    view_given,
    weight,
    without,
    zero_messages,
)
from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.elementary import log
from matperm._kernels.lanes import (
    WIDTH,
    broadcast,
    largest,
    load,
    magnitude,
    maximum,
    pad,
    prefetch,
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
# An edge's weight is at most 1 / LEAK², so a product of this many still fits in a float.
_FACTORS_PER_LOG = 8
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
    start, room = _room_of(messages)
    replied, believed = messages.scratch[start:], messages.scratch[start + 3 * room :]
    gap, growth, batch, batch_stop = broadcast(0.0), broadcast(0.0), 0, 0
    for node in range(*nodes):
        first, stop = edge_start[node], edge_start[node + 1]
        if stop > batch_stop:
            batch, batch_stop = first, _fetch_batch(graph, messages, node, nodes[1], believed)
            for edge in range(batch, batch_stop, WIDTH):
                view = _view_of_batch(graph, messages, believed, batch, (edge, batch_stop))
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
            _prefetch_edge(graph, messages, edge + (batch_stop - batch))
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
        _room_of(messages),
        messages.upward[n_edges:],
        messages.below[n_nodes:],
    )
    replied, believed = messages.scratch[start:], messages.scratch[start + room :]
    gap, growth, batch, batch_stop = broadcast(0.0), broadcast(0.0), 0, 0
    for node in range(*nodes):
        first, stop, own = edge_start[node], edge_start[node + 1], own_message(graph, node)
        if stop > batch_stop:
            batch, batch_stop = first, _batch_stop(graph, node, nodes[1])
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


@hot
def _batch_stop(graph: Graph, node: int, last: int) -> int:
    """A batch has all of this node's edges, and in a sparse graph some more."""
    first, stop = graph.edge_start[node], graph.edge_start[node + 1]
    return int(
        stop if graph.is_banded else max(stop, min(first + EDGES_PER_BATCH, graph.edge_start[last]))
    )


@hot
def _prefetch_edge(graph: Graph, messages: Messages, edge: int) -> None:
    """Memory would otherwise be idle until the next batch, and then hold it up."""
    n_edges = graph.upper.size
    prefetch(graph.weights, UP * n_edges + edge)
    prefetch(graph.weights, DOWN * n_edges + edge)
    _prefetch_message(messages.upward, edge, n_edges)


@hot
def _prefetch_message(rows: Floats, first: int, length: int) -> None:
    for part in range(3):
        prefetch(rows, first + part * length)


@hot
def _room_of(messages: Messages) -> tuple[int, int]:
    """Where six runs for a batch begin in the scratch memory, and how long each is.

    They are aligned, since a store that straddles two cache lines costs twice as much.
    """
    scratch = messages.scratch
    return -(scratch.ctypes.data // 8) % WIDTH, (scratch.size // (6 * WIDTH) - 1) * WIDTH


@hot
def _fetch_batch(graph: Graph, messages: Messages, node: int, last: int, fetched: Floats) -> int:
    """Copy the upper nodes' sums for this node's edges, and for some more. Return their stop.

    A plain loop keeps more cache misses in flight than gather instructions do. The sums from below
    are prefetched too, since each node would otherwise wait for them when it sends.
    """
    first, stop, room = (
        graph.edge_start[node],
        _batch_stop(graph, node, last),
        _room_of(messages)[1],
    )
    n_nodes = graph.edge_start.size - 1
    for edge in range(first, first if graph.is_banded else stop):
        upper = graph.upper[np.uint64(edge)]
        set_message(message_at(messages.whole, upper, n_nodes), fetched, edge - first, room)
        _prefetch_message(messages.below, upper, n_nodes)
    return stop


@hot
def _view_of_batch(
    graph: Graph, messages: Messages, fetched: Floats, batch: int, edges: Span
) -> UpperView:
    """As ``view_from_above``, within the batch that was fetched from this edge on."""
    (edge, stop), n_nodes = edges, graph.edge_start.size - 1
    if graph.is_banded:
        sums = load_messages(messages.whole, n_nodes, n_nodes - (stop - edge), n_nodes)
    else:
        sums = load_messages(fetched, _room_of(messages)[1], edge - batch, stop - batch)
    return view_given(sums, graph, messages, edge, stop)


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
    start, room = _room_of(messages)
    fetched, node_weights = messages.scratch[start:], messages.scratch[start + 3 * room :]
    log_edges, product, n_factors, batch, batch_stop = broadcast(0.0), broadcast(1.0), 0, 0, 0
    for node in range(*nodes):
        replies, first, stop = zero_messages(), graph.edge_start[node], graph.edge_start[node + 1]
        if stop > batch_stop:
            batch, batch_stop = first, _fetch_batch(graph, messages, node, nodes[1], fetched)
        for edge in range(first, stop, WIDTH):
            reply, belief, edge_weight = _view_of_batch(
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
