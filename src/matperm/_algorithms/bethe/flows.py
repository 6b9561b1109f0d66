"""The net flow of belief out of each node, and how a change of gauge would move it.

At a fixed point each node's row leaves it as often as its column is taken from outside. Scaling a
node's row up and its column down moves the flow on each edge by about its variance, so the gauge
that balances all nodes at once solves a graph Laplacian system.
"""

import functools
from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.graph import Graph, Span
from matperm._algorithms.bethe.halves import FEWEST_EDGES_PER_HALF, spans_of
from matperm._algorithms.bethe.messages import (
    Messages,
    beliefs,
    flow_variance,
    message_at,
    own_message,
    view_from_above,
    weight,
    without,
)
from matperm._algorithms.bethe.sweep import all_nodes
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot_kernel
from matperm._kernels.lanes import WIDTH, store
from matperm._problem.blocks import entries_of
from matperm._runtime.work import Runner

# The Laplacian keeps a sample of about this many of each node's upward edges.
_EDGES_PER_NODE = 10


class Flow(NamedTuple):
    surplus: Floats  # By node: expected flow out, less flow in
    alone: Floats  # By node: the variance of the part that goes to staying unassigned


class Flows:
    """Measures the flows of a run, on two threads if its graph is large."""

    def __init__(self, graph: Graph, messages: Messages, runner: Runner) -> None:
        self._graph, self._messages, self._runner = graph, messages, runner
        is_large = graph.upper.size >= 2 * FEWEST_EDGES_PER_HALF
        self.parts = spans_of(graph, 2) if is_large else [all_nodes(graph)]

    def by_node(self) -> Flow:
        graph, messages, n_nodes = self._graph, self._messages, self._graph.edge_start.size - 1
        flow, shares = Flow(np.empty(n_nodes), np.empty(n_nodes)), np.empty(2 * n_nodes)
        _from_below(graph, messages, flow, shares)
        self._runner.together(
            functools.partial(_from_above, graph, messages, shares, flow.surplus), self.parts
        )
        return flow

    def variances(self) -> Floats:
        """By edge."""
        found = np.empty(self._graph.upper.size)
        self._runner.together(
            functools.partial(_find_variances, self._graph, self._messages, found), self.parts
        )
        return found


@hot_kernel
def _find_variances(graph: Graph, messages: Messages, variances: Floats, nodes: Span) -> None:
    for node in range(*nodes):
        stop = graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            belief = view_from_above(graph, messages, edge, stop).belief
            store(flow_variance(belief), variances, edge, stop)


@hot_kernel
def _from_below(graph: Graph, messages: Messages, flow: Flow, shares: Floats) -> None:
    """An edge's net flow is linear in its upward message, by two ``shares`` of its upper node."""
    n_nodes = flow.surplus.size
    for node in range(n_nodes):
        own, ours = own_message(graph, node), message_at(messages.whole, node, n_nodes)
        below, alone = (
            message_at(messages.below, node, n_nodes),
            beliefs(without(ours, own), own, weight(ours)),
        )
        shares[2 * node], shares[2 * node + 1] = of_out, of_into = (
            ours.into / weight(ours),
            ours.out / weight(ours),
        )
        flow.surplus[node] = (below.out * of_out - below.into * of_into) + (alone.out - alone.into)
        flow.alone[node] = max(0.0, flow_variance(alone))


@hot_kernel
def _from_above(
    graph: Graph, messages: Messages, shares: Floats, surplus: Floats, nodes: Span
) -> None:
    out, into = messages.upward, messages.upward[graph.upper.size :]
    for node in range(*nodes):
        leaving = 0.0
        for edge in entries_of(graph.edge_start, node):
            place = np.uint64(2 * np.int64(graph.upper[edge]))
            leaving += into[edge] * shares[place + np.uint64(1)] - out[edge] * shares[place]
        surplus[node] += leaving


@hot_kernel
def _sample_edges(graph: Graph, variance: Floats, ends: Indices, kept: Floats) -> int:
    """Keep every strong edge, and a sample of the weak ones that has their total variance."""
    count = 0
    for node in range(graph.edge_start.size - 1):
        start, stop = graph.edge_start[node], graph.edge_start[node + 1]
        strong = 0.0
        for edge in range(start, stop):
            strong += max(variance[edge], 0.0) / _EDGES_PER_NODE
        # The golden ratio staggers the starts, so that similar nodes pick different edges.
        passed = strong * (node * 0.6180339887 % 1)
        for edge in range(start, stop):
            is_weak = variance[edge] < strong and stop - start > _EDGES_PER_NODE
            passed += max(variance[edge], 0.0) * is_weak
            if variance[edge] > 0 and (not is_weak or passed >= strong) and count < kept.size:
                ends[0, count], ends[1, count] = node, graph.upper[edge]
                kept[count] = strong if is_weak else variance[edge]
                passed -= strong * is_weak
                count += 1
    return count


def sampled_edges(graph: Graph, variance: Floats) -> tuple[Indices, Floats]:
    """The ends and the variances of a thinned copy of the graph."""
    room = (_EDGES_PER_NODE + 1) * (graph.edge_start.size - 1)
    ends, kept = np.empty((2, room), np.int32), np.empty(room)
    count = _sample_edges(graph, variance, ends, kept)
    return ends[:, :count], kept[:count]
