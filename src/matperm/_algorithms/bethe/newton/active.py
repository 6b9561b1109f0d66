"""Which edges a Newton step takes in. The rest keep their messages, and are left to the sweeps."""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.graph import Graph, bandwidth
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
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.containers import NO_PARENT, filled, group_by, root_of
from matperm._kernels.elementary import log
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import WIDTH, magnitude, maximum, store, where_less
from matperm._problem.blocks import FREE

# An edge is left out if its flow is below the first share of the largest disagreement. So is a
# cluster of edges whose disagreements are all below the second.
_LEAST_FLOW, _LEAST_DISAGREEMENT = 1e-4, 1e-2
# An edge with no flow still counts while its swap is this much in doubt.
_DOUBTFUL_SWAP = 0.01
# These limits keep a step on a dense graph affordable.
_MOST_EDGES, _MOST_EDGES_PER_NODE = 50_000, 20
# An edge is bypassed by a path whose every edge has 2 to this power times its variance. A smaller
# margin can stall the steps, so it grows as they go on.
_MARGIN, _STEPS_PER_DOUBLING = 7, 6
# A node's strongest edges are never bypassed: in a thin graph the path may lead all round a ring.
_KEPT_DEGREE = 4
# Variances below 2 to minus this power all count as equal.
_WEAKEST = 100
# What is left of a sum without one message has a floor, which keeps rounding out of the step but
# also freezes nodes whose flow is below it. So in a long run the floor halves at each step, and is
# reset if that does not help.
_FIRST_REST, _LAST_REST, _STEPS_BEFORE_FADE, _STEPS_PER_FADE = 1e-9, 1e-13, 15, 80


# A pruned step starts with the bandwidth of a planar graph, which grows as the root of its nodes.
_FIRST_BANDWIDTH, _FIRST_BANDWIDTH_PER_SIDE = 500, 6
# It doubles when this many pruned steps have not halved the gap, as where slow modes fill a volume,
# until the factors could take gigabytes.
_PATIENCE, _MOST_BANDWIDTH = 3, 4000
# Each step multiplies the remembered movement of the nodes by this.
_MEMORY = 0.5


class Active(NamedTuple):
    edges: Indices
    lower: Indices  # Each one's lower node
    is_bypassed: Indices  # Whether a path of far stronger edges joins its ends
    sums: Floats  # Laid out as ``Messages.whole``, with every reply up to date
    unknown: Indices  # Each sum's number in the linear system; FREE if it cannot move
    least_rest: float  # A message within this share of a whole sum is taken to leave this much


class _Scores(NamedTuple):
    """What decides whether each candidate edge is kept."""

    importance: Floats  # Its flow over the least that counts, plus 1 if its swap is in doubt
    disagreement: Floats
    weakness: Indices  # Minus log2 of its flow's variance, or FREE once the edge is dropped


@jitable
def active_part(graph: Graph, messages: Messages, gap: float, steps: int) -> Active:
    """``gap`` is the size of the disagreement that the last sweep found, after so many steps."""
    n_edges, n_sums = graph.upper.size, messages.whole.size
    edges, lower = np.empty(n_edges, np.int32), np.empty(n_edges, np.int32)
    is_bypassed, weakness = np.empty(n_edges, np.int32), np.empty(n_edges, np.int32)
    disagreement, importance = np.empty(n_edges, np.float64), np.empty(n_edges, np.float64)
    sums, unknown = np.empty(n_sums, np.float64), np.empty(n_sums, np.int32)
    faded = _FIRST_REST * 0.5 ** max(0, steps % _STEPS_PER_FADE - _STEPS_BEFORE_FADE)
    least_rest = max(faded, _LAST_REST)
    found = Active(edges, lower, is_bypassed, sums, unknown, least_rest)
    count = _find(graph, messages, gap, found, _Scores(importance, disagreement, weakness))
    scores = _Scores(importance[:count], disagreement[:count], weakness[:count])
    stop_if_abandoned()
    _drop_unaffordable(scores, graph.edge_start.size - 1)
    strongest_first = group_by(scores.weakness, _WEAKEST + 1)[1]
    stop_if_abandoned()
    count = _narrow(graph, found, scores, strongest_first, _MARGIN + steps // _STEPS_PER_DOUBLING)
    return Active(edges[:count], lower[:count], is_bypassed[:count], sums, unknown, least_rest)


@hot_kernel
def _find(graph: Graph, messages: Messages, gap: float, active: Active, scores: _Scores) -> int:
    """List the edges that carry flow or doubt, and return how many there are."""
    n_nodes, count = graph.edge_start.size - 1, 0
    importance, disagreement, weakness = (
        messages.scratch,
        messages.scratch[WIDTH:],
        messages.scratch[2 * WIDTH :],
    )
    for node in range(n_nodes):
        first, stop, replies = graph.edge_start[node], graph.edge_start[node + 1], zero_messages()
        for edge in range(first, stop, WIDTH):
            replies = plus(replies, view_from_above(graph, messages, edge, stop).reply)
        above = plus(own_message(graph, node), summed(replies))
        ours = plus(above, message_at(messages.below, node, n_nodes))
        set_message(above, messages.above, node, n_nodes)
        set_message(ours, active.sums, node, n_nodes)
        for edge in range(first, stop, WIDTH):
            reply, theirs, _ = view_from_above(graph, messages, edge, stop)
            mine = beliefs(without(ours, reply), reply, weight(ours))
            is_doubtful = where_less(_DOUBTFUL_SWAP, theirs.closed * (1 - theirs.closed), 1.0, 0.0)
            store((theirs.out + theirs.into) / (_LEAST_FLOW * gap) + is_doubtful, importance, 0)
            in_flow = maximum(magnitude(mine.out - theirs.into), magnitude(mine.into - theirs.out))
            store(maximum(in_flow, magnitude(mine.closed - theirs.closed)), disagreement, 0)
            store(log(maximum(flow_variance(theirs), 2.0**-_WEAKEST)) / -np.log(2.0), weakness, 0)
            for lane in range(min(WIDTH, stop - edge)):
                if importance[lane] >= 1:
                    active.edges[count], active.lower[count] = edge + lane, node
                    scores.importance[count] = importance[lane]
                    scores.disagreement[count] = disagreement[lane]
                    scores.weakness[count] = max(0, int(weakness[lane]))
                    count += 1
    return count


@hot_kernel
def _drop_unaffordable(scores: _Scores, n_nodes: int) -> None:
    """Give the least important edges the weakness FREE."""
    count, least = scores.importance.size, 1.0
    while count > _MOST_EDGES + _MOST_EDGES_PER_NODE * n_nodes:
        count, least = 0, 2 * least
        for index in range(scores.importance.size):
            count += scores.importance[index] > least
            scores.weakness[index] = (
                scores.weakness[index] if scores.importance[index] > least else FREE
            )


@hot
def _clusters_at(graph: Graph, found: Active, parent: Indices, index: int) -> tuple[int, int]:
    return root_of(parent, found.lower[index]), root_of(parent, graph.upper[found.edges[index]])


@kernel
def _narrow(
    graph: Graph, found: Active, scores: _Scores, strongest_first: Indices, margin: int
) -> int:
    """Keep the edges of clusters in which some edge disagrees, and return how many there are."""
    n_nodes, widest, tested = graph.edge_start.size - 1, 0.0, 0
    parent, disagrees, degree = filled(n_nodes, NO_PARENT), filled(n_nodes, 0), filled(n_nodes, 0)
    for index in strongest_first:
        # Before this edge joins two clusters, test all the edges that it is not far stronger than.
        while tested < strongest_first.size:
            other = strongest_first[tested]
            if scores.weakness[other] >= scores.weakness[index] + margin:
                break
            first, second = _clusters_at(graph, found, parent, other)
            lower, upper = found.lower[other], graph.upper[found.edges[other]]
            is_spare = min(degree[lower], degree[upper]) >= _KEPT_DEGREE
            found.is_bypassed[other], tested = is_spare and first == second, tested + 1
            degree[lower], degree[upper] = degree[lower] + 1, degree[upper] + 1
        first, second = _clusters_at(graph, found, parent, index)
        parent[second] = NO_PARENT if first == second else first
        widest = max(widest, scores.disagreement[index])
    for index in strongest_first:
        if scores.disagreement[index] >= _LEAST_DISAGREEMENT * widest:
            disagrees[root_of(parent, found.lower[index])] = True
    count = 0
    for index in range(scores.weakness.size):
        if scores.weakness[index] != FREE and disagrees[root_of(parent, found.lower[index])]:
            found.edges[count], found.lower[count] = found.edges[index], found.lower[index]
            found.is_bypassed[count] = found.is_bypassed[index]
            count += 1
    return count


@hot_kernel
def number_unknowns(graph: Graph, active: Active) -> int:
    """Number the sums that an active edge can move, node by node, and return how many there are."""
    n_nodes, own, count = graph.edge_start.size - 1, graph.weights[2 * graph.upper.size :], 0
    for node in range(n_nodes):
        active.unknown[node] = False
    for index in range(active.edges.size):
        active.unknown[active.lower[index]] = True
        active.unknown[graph.upper[active.edges[index]]] = True
    for node in range(n_nodes):
        is_active = active.unknown[node]
        for place in range(node, own.size, n_nodes):
            can_move = is_active and active.sums[place] > own[place]
            active.unknown[place] = count if can_move else FREE
            count += 1 if can_move else 0
    return count


class Pruner:
    """Keeps a large step's factors sparse, where all the active edges would fill them in.

    It keeps the edges around the nodes whose beliefs move most.
    A slow cycle can move as a pulse that takes many sweeps to go
    round, so past moves are remembered.
    """

    def __init__(self, graph: Graph) -> None:
        n_nodes = graph.edge_start.size - 1
        self._graph, self._movement = graph, np.zeros(n_nodes)
        self._widest = max(_FIRST_BANDWIDTH, _FIRST_BANDWIDTH_PER_SIDE * n_nodes**0.5)
        self._gaps: list[float] = []  # The gap before each pruned step

    def prune(self, active: Active, gap: float, moved: Floats) -> Active:
        """``moved`` is the last change in the belief in each of the graph's weights."""
        is_stalled = len(self._gaps) >= _PATIENCE and gap > self._gaps[-_PATIENCE] / 2
        if is_stalled and 2 * self._widest <= _MOST_BANDWIDTH:
            self._widest, self._gaps = 2 * self._widest, []
        graph, n_nodes, widest = self._graph, self._movement.size, self._widest
        if min(n_nodes, active.edges.size) <= widest:
            return active
        stop_if_abandoned()
        ends = np.stack([active.lower, graph.upper[active.edges]])
        if bandwidth(ends[:, active.is_bypassed == 0], n_nodes) <= widest:
            return active
        self._gaps.append(gap)
        by_edge = moved[active.edges] + moved[graph.upper.size + active.edges]
        self._movement *= _MEMORY
        for nodes in ends:
            np.maximum.at(self._movement, nodes, by_edge / (by_edge.max() or 1.0))
        kept = np.argsort(-self._movement[ends].max(axis=0), kind="stable")
        while kept.size > widest and bandwidth(ends[:, kept], n_nodes) > widest:
            stop_if_abandoned()
            kept = kept[: kept.size // 2]
        kept.sort()
        none_bypassed = np.zeros(kept.size, np.int32)  # Their paths may have been cut.
        return active._replace(
            edges=active.edges[kept], lower=active.lower[kept], is_bypassed=none_bypassed
        )
