"""Serial sweeps over a graph, and the answer that their messages stand for."""

from matperm._methods.belief.graph import COL_ALONE, DOWN, ROW_ALONE, STAY, UP, Graph
from matperm._methods.belief.messages import (
    Messages,
    edge_weights,
    no_offers,
    offer_at,
    read_offers,
    send_upward,
    set_offer,
    summed,
    upper_whole,
    write_offers,
)
from matperm._methods.belief.rule import Offer, beliefs, message, plus, weight, without
from matperm._runtime.arrays import Floats
from matperm._runtime.compile import hot_kernel
from matperm._runtime.elementary import log
from matperm._runtime.lanes import (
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

# A belief that grows by this share in a sweep is on its way up, however small it still is.
_GROWTH = 1e-3
# Growth smaller than this is rounding.
_NOISE = 1e-13


@hot_kernel
def start(graph: Graph, weights: Floats, messages: Messages) -> None:
    """Let each edge offer ``weights``, which are laid out as the graph's own, as they are."""
    n_nodes, n_edges = graph.edge_start.size - 1, graph.upper.size
    for node in range(n_nodes):
        replies, stop = no_offers(), graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            up, down = edge_weights(weights, n_edges, edge, stop)
            write_offers(Offer(down, up, broadcast(0.0)), messages.upward, n_edges, edge, stop)
            replies = plus(replies, Offer(up, down, broadcast(0.0)))
        own = offer_at(weights, 2 * n_edges + node, n_nodes)
        set_offer(plus(own, summed(replies)), messages.above, node, n_nodes)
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
            sent = read_offers(messages.upward, n_edges, edge, stop)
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
    scratch, room = messages.scratch, n_nodes + WIDTH
    gap, growth, check = broadcast(0.0), broadcast(0.0), 0.0
    for index in range(3 * n_nodes):
        messages.below[index] = 0.0
    for node in range(n_nodes):
        first, stop = graph.edge_start[node], graph.edge_start[node + 1]
        replies = no_offers()
        for edge in range(first, stop, WIDTH):
            up, down = edge_weights(graph.weights, n_edges, edge, stop)
            sent = read_offers(messages.upward, n_edges, edge, stop)
            theirs = upper_whole(graph, messages, edge, stop)
            reply = message(without(theirs, sent), down, up)
            replies = plus(replies, reply)
            their_down, their_up = beliefs(theirs, sent)
            lane = edge - first
            write_offers(reply, scratch, room, lane, lane + WIDTH)
            store(their_up, scratch, 3 * room + lane)
            store(their_down, scratch, 4 * room + lane)
        above = plus(offer_at(graph.weights, 2 * n_edges + node, n_nodes), summed(replies))
        ours = plus(above, offer_at(messages.below, node, n_nodes))
        set_offer(above, messages.above, node, n_nodes)
        set_offer(ours, messages.whole, node, n_nodes)
        check += weight(ours) * (1.0 / weight(ours))
        for edge in range(first, stop, WIDTH):
            up, down = edge_weights(graph.weights, n_edges, edge, stop)
            lane = edge - first
            reply = read_offers(scratch, room, lane, lane + WIDTH)
            sent = message(without(ours, reply), up, down)
            write_offers(sent, messages.upward, n_edges, edge, stop)
            send_upward(graph, sent, messages, edge, stop)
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
        replies, stop = no_offers(), graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            up, down = edge_weights(graph.weights, n_edges, edge, stop)
            sent = read_offers(messages.upward, n_edges, edge, stop)
            others = without(upper_whole(graph, messages, edge, stop), sent)
            replies = plus(replies, message(others, down, up))
            theirs = plus(others, sent)
            log_edges += log(weight(theirs) / weight(others))
            if believed.size:
                their_down, their_up = beliefs(theirs, sent)
                store(their_up, believed, UP * n_edges + edge, UP * n_edges + stop)
                store(their_down, believed, DOWN * n_edges + edge, DOWN * n_edges + stop)
        own = offer_at(graph.weights, 2 * n_edges + node, n_nodes)
        ours = plus(plus(own, summed(replies)), offer_at(messages.below, node, n_nodes))
        node_weights[node] = weight(ours)
        if believed.size:
            place = 2 * n_edges + node
            believed[place + ROW_ALONE * n_nodes] = own.out * ours.into / weight(ours)
            believed[place + COL_ALONE * n_nodes] = own.into * ours.out / weight(ours)
            believed[place + STAY * n_nodes] = own.closed / weight(ours)
    for node in range(0, n_nodes, WIDTH):
        log_edges -= log(pad(load(node_weights, node, n_nodes), 1.0, node, n_nodes))
    return float(-total(log_edges))
