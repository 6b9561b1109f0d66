"""Which edges a Newton step takes in. The rest keep their messages, and are left to the sweeps."""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.graph import Graph
from matperm._algorithms.bethe.messages import (
    Messages,
    beliefs,
    flow_variance,
    message_at,
    own_message,
    plus,
    set_message,
    summed,
    view_from_above,
    weight,
    without,
    zero_messages,
)
from matperm._algorithms.bethe.newton.course import Course
from matperm._kernels.arrays import Floats, Indices, Integers, Records
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.containers import NO_PARENT, counts_to_cursors, filled, root_of
from matperm._kernels.elementary import log
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import WIDTH, broadcast, largest, magnitude, maximum, store, where_less
from matperm._problem.blocks import FREE

# Kernels return to hear Ctrl-C after this many edges, which is a multiple of WIDTH.
EDGES_PER_CALL = 2**18
# An edge is left out if its flow is below the first share of the largest disagreement. So is a
# cluster of edges whose disagreements are all below the second.
_LEAST_FLOW, _LEAST_DISAGREEMENT = 1e-4, 1e-2
# An edge with no flow still counts while its swap is this much in doubt, and one that is used this
# often is never bypassed.
_IN_USE = 0.01
# These limits keep a step on a dense graph affordable.
_MOST_EDGES, _MOST_EDGES_PER_NODE = 50_000, 20
# An edge is bypassed by a path whose every edge has 2 to this power times its variance. A smaller
# margin can stall the steps, so it grows as they go on.
_MARGIN, _STEPS_PER_DOUBLING = 7, 6
# A node's strongest edges are never bypassed: in a thin graph the path may lead all round a ring.
_KEPT_DEGREE = 4
# Variances below 2 to minus this power all count as equal.
_WEAKEST = 100
_MOST_IMPORTANT = 1e30
# What is left of a sum without one message has a floor, which keeps rounding out of the step but
# also freezes nodes whose flow is below it. So in a long run the floor halves at each step, and is
# reset if that does not help.
_FIRST_REST, _LAST_REST, _STEPS_BEFORE_FADE, _STEPS_PER_FADE = 1e-9, 1e-13, 15, 80


# ``weakness`` is minus log2 of the variance of the edge's flow, or FREE once it is dropped.
# ``importance`` is its flow over the least that counts, plus 1 if its swap is in doubt.
_CANDIDATE = np.dtype(
    [
        ("edge", np.uint32),
        ("lower", np.uint32),
        ("importance", np.float32),
        ("weakness", np.int16),
        ("is_bypassed", np.int16),
        ("reply_out", np.float64),
        ("reply_into", np.float64),
    ]
)
_RANKED = np.dtype([(name, np.uint32) for name in ("candidate", "lower", "upper")])


class Active(NamedTuple):
    edges: Indices
    lower: Indices  # Each one's lower node
    # The edges whose ends a path of far stronger ones joins. Their messages are taken to change as
    # the sums that they are in, which keeps the slow modes.
    bypassed: Records  # _CANDIDATE
    sums: Floats  # Laid out as ``Messages.whole``, with every reply up to date
    variance: Floats  # By node: roughly that of the flow on its strongest edge
    least_rest: float  # A message within this share of a whole sum is taken to leave this much
    least_flow: float  # A step in a smaller flow than this does no harm.
    damping: float  # The share of the full damping that the step gets


class _Found(NamedTuple):
    candidates: Records  # _CANDIDATE
    sums: Floats
    variance: Floats
    disagreement: Floats  # By node: the largest on its upward candidates


@jitable
def active_part(graph: Graph, messages: Messages, gap: float, course: Course) -> Active:
    """``gap`` is the size of the disagreement that the last sweep found."""
    steps, damping = course.steps, course.damping
    n_nodes, candidates = graph.edge_start.size - 1, np.empty(graph.upper.size, _CANDIDATE)
    sums, variance = np.empty(3 * n_nodes, np.float64), np.zeros(n_nodes, np.float64)
    disagreement = np.zeros(n_nodes, np.float64)
    # An edge that is left out holds its ends back as damping does, so the two are eased together.
    flow = _LEAST_FLOW * gap * max(damping, _LEAST_FLOW)
    count = _find(graph, messages, flow, _Found(candidates, sums, variance, disagreement))
    found = _Found(candidates[:count], sums, variance, disagreement)
    stop_if_abandoned()
    edges, lower = np.empty(count, np.int32), np.empty(count, np.int32)
    counts = np.zeros(2, np.int64)
    _narrow(graph, found, _MARGIN + steps // _STEPS_PER_DOUBLING, (edges, lower), counts)
    faded = _FIRST_REST * 0.5 ** max(0, steps % _STEPS_PER_FADE - _STEPS_BEFORE_FADE)
    kept, bypassed = counts[0], candidates[: counts[1]].copy()
    rest = max(faded, _LAST_REST)
    return Active(
        edges[:kept], lower[:kept], bypassed, sums, variance, rest, _LEAST_FLOW * gap, damping
    )


@jitable
def part_from(active: Active, first: int) -> Active:
    edges, lower, bypassed, sums, variance, rest, flow, damping = active
    last = first + EDGES_PER_CALL
    return Active(
        edges[first:last], lower[first:last], bypassed, sums, variance, rest, flow, damping
    )


@hot_kernel
def _find(graph: Graph, messages: Messages, least_flow: float, found: _Found) -> int:
    """List the edges that carry flow or doubt, and return how many there are."""
    n_nodes, count, lanes = graph.edge_start.size - 1, 0, messages.scratch
    for node in range(n_nodes):
        first, stop, replies = graph.edge_start[node], graph.edge_start[node + 1], zero_messages()
        for edge in range(first, stop, WIDTH):
            replies = plus(replies, view_from_above(graph, messages, edge, stop).reply)
        above = plus(own_message(graph, node), summed(replies))
        ours = plus(above, message_at(messages.below, node, n_nodes))
        set_message(above, messages.above, node, n_nodes)
        set_message(ours, found.sums, node, n_nodes)
        disagreement = broadcast(0.0)
        for edge in range(first, stop, WIDTH):
            reply, theirs, _ = view_from_above(graph, messages, edge, stop)
            mine, flow = (
                beliefs(without(ours, reply), reply, weight(ours)),
                theirs.out + theirs.into,
            )
            is_doubtful = where_less(_IN_USE, theirs.closed * (1 - theirs.closed), 1.0, 0.0)
            importance = flow / least_flow + is_doubtful
            apart = maximum(magnitude(mine.out - theirs.into), magnitude(mine.into - theirs.out))
            apart = maximum(apart, magnitude(mine.closed - theirs.closed))
            disagreement = maximum(where_less(importance, 1.0, 0.0, apart), disagreement)
            weakness = log(maximum(flow_variance(theirs), 2.0**-_WEAKEST)) * (-1 / np.log(2.0))
            store(importance, lanes, 0)
            store(maximum(weakness, 0.0), lanes, WIDTH)
            store(flow + theirs.closed, lanes, 2 * WIDTH)
            store(reply.out, lanes, 3 * WIDTH)
            store(reply.into, lanes, 4 * WIDTH)
            for lane in range(min(WIDTH, stop - edge)):
                candidate = found.candidates[count]
                candidate["edge"], candidate["lower"] = edge + lane, node
                candidate["importance"] = min(lanes[lane], _MOST_IMPORTANT)
                candidate["weakness"] = int(lanes[WIDTH + lane])
                candidate["is_bypassed"] = lanes[2 * WIDTH + lane] < _IN_USE
                candidate["reply_out"] = lanes[3 * WIDTH + lane]
                candidate["reply_into"] = lanes[4 * WIDTH + lane]
                count += lanes[lane] >= 1
        found.disagreement[node] = largest(disagreement)
    return count


@hot
def _drop_unaffordable(candidates: Records, n_nodes: int) -> None:
    """A bypassed edge costs little, and dropping it would hold back the slow modes."""
    count, least = candidates.size, 0.5
    while count > _MOST_EDGES + _MOST_EDGES_PER_NODE * n_nodes:
        count = 0
        for index in range(candidates.size):
            if not candidates[index]["is_bypassed"]:
                if candidates[index]["importance"] > least:
                    count += 1
                else:
                    candidates[index]["weakness"] = FREE
        least *= 2


@kernel
def _narrow(
    graph: Graph, found: _Found, margin: int, kept: tuple[Indices, Indices], counts: Integers
) -> None:
    """Keep the edges of clusters in which some edge disagrees. Count the kept and the bypassed."""
    n_nodes, candidates = found.variance.size, found.candidates
    ranked, start = np.empty(candidates.size, _RANKED), filled(_WEAKEST + 3, 0)
    parent, disagrees = filled(n_nodes, NO_PARENT), filled(n_nodes, 0)
    _rank(graph, candidates, start, ranked)
    _join(found, (start, ranked), margin, parent, filled(n_nodes, 0))
    _drop_unaffordable(candidates, n_nodes)
    least = _LEAST_DISAGREEMENT * found.disagreement.max()
    for node in range(n_nodes):
        disagrees[root_of(parent, node)] |= found.disagreement[node] >= least
    for node in range(n_nodes):
        disagrees[node] = disagrees[root_of(parent, node)]
    _separate(candidates, disagrees, kept, counts)


@hot
def _rank(graph: Graph, candidates: Records, start: Indices, ranked: Records) -> None:
    """Sort the edges by weakness. They are copied, so that later passes read them in order."""
    for index in range(candidates.size):
        start[candidates[index]["weakness"] + 2] += 1
    counts_to_cursors(start)
    for index in range(candidates.size):
        candidate = candidates[index]
        edge = ranked[start[candidate["weakness"] + 1]]
        edge["candidate"], edge["lower"] = index, candidate["lower"]
        edge["upper"] = graph.upper[candidate["edge"]]
        start[candidate["weakness"] + 1] += 1


@hot
def _join(
    found: _Found,
    by_weakness: tuple[Indices, Records],
    margin: int,
    parent: Indices,
    degree: Indices,
) -> None:
    """Join the clusters along the strongest edges first, and find which edges that bypasses."""
    start, ranked = by_weakness
    for weakness in range(_WEAKEST + 1 + margin):
        joined = max(weakness - margin, -1)
        for index in range(start[max(joined, 0)], start[joined + 1]):
            lower, upper = ranked[index]["lower"], ranked[index]["upper"]
            if lower != upper:
                first, second = root_of(parent, lower), root_of(parent, upper)
                parent[max(first, second)] = NO_PARENT if first == second else min(first, second)
        tested, variance = min(weakness, _WEAKEST + 1), 0.5**weakness
        for index in range(start[tested], start[min(weakness, _WEAKEST) + 1]):
            edge = ranked[index]
            lower, upper = edge["lower"], edge["upper"]
            is_joined = root_of(parent, lower) == root_of(parent, upper)
            if not (is_joined and min(degree[lower], degree[upper]) >= _KEPT_DEGREE):
                found.candidates[edge["candidate"]]["is_bypassed"] = False
                for node in (lower, upper):
                    found.variance[node] = max(found.variance[node], variance)
            degree[lower], degree[upper] = degree[lower] + 1, degree[upper] + 1
            # An edge within a cluster has nothing left to join.
            edge["upper"] = lower if is_joined else upper


@hot
def _separate(
    candidates: Records, disagrees: Indices, kept: tuple[Indices, Indices], counts: Integers
) -> None:
    n_kept = n_bypassed = 0
    for index in range(candidates.size):
        candidate = candidates[index]
        if candidate["weakness"] != FREE and disagrees[candidate["lower"]]:
            is_bypassed = candidate["is_bypassed"]
            kept[0][n_kept], kept[1][n_kept] = candidate["edge"], candidate["lower"]
            candidates[n_bypassed] = candidate
            n_kept, n_bypassed = n_kept + 1 - is_bypassed, n_bypassed + is_bypassed
    counts[0], counts[1] = n_kept, n_bypassed
