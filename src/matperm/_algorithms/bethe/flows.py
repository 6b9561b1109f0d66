"""The net flow of belief out of each node, and how a change of gauge would move it.

At a fixed point each node's row leaves it as often as its column is taken from outside. Scaling a
node's row up and its column down moves the flow on each edge by about its variance, so the gauge
that balances all nodes at once solves a graph Laplacian system.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.graph import Graph, Span
from matperm._algorithms.bethe.messages import (
    Messages,
    add_at_upper,
    beliefs,
    flow_variance,
    message_at,
    own_message,
    view_from_above,
    weight,
    without,
)
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot_kernel, jitable
from matperm._kernels.lanes import WIDTH, broadcast, store, total

# The Laplacian keeps a sample of about this many of each node's upward edges.
_EDGES_PER_NODE = 10


class Flow(NamedTuple):
    surplus: Floats  # By node: expected flow out, less flow in
    alone: Floats  # By node: the variance of the part that goes to staying unassigned
    variance: Floats  # By edge; empty when it is not wanted


@jitable
def new_flow(graph: Graph, variance: Floats) -> Flow:
    n_nodes = graph.edge_start.size - 1
    return Flow(np.zeros(n_nodes, np.float64), np.zeros(n_nodes, np.float64), variance)


@hot_kernel
def measure_flow(graph: Graph, messages: Messages, flow: Flow, nodes: Span) -> None:
    n_nodes = flow.surplus.size
    for node in range(*nodes):
        leaving, stop = broadcast(0.0), graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            belief = view_from_above(graph, messages, edge, stop).belief
            leaving += belief.into - belief.out
            add_at_upper(graph, belief.out - belief.into, flow.surplus, edge, stop)
            if flow.variance.size:
                store(flow_variance(belief), flow.variance, edge, stop)
        own, ours = own_message(graph, node), message_at(messages.whole, node, n_nodes)
        alone = beliefs(without(ours, own), own, weight(ours))
        flow.surplus[node] += total(leaving) + alone.out - alone.into
        flow.alone[node] = max(0.0, flow_variance(alone))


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
