"""Multiplying a node's row by a factor and dividing its column by it, which changes no answer.

Messages can make up for any such scaling, or *gauge*. Along a band the one that they need grows
exponentially with the rows, so it is moved into the weights, which hold only its ratios between
neighbours.
"""

import numpy as np

from matperm._algorithms.bethe.graph import COL_ALONE, DOWN, UP, Graph, Span
from matperm._algorithms.bethe.messages import Messages, at_upper, edge_weights
from matperm._algorithms.bethe.sweep import add_up, all_nodes
from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.elementary import add_exactly, clamped, exp
from matperm._kernels.lanes import WIDTH, store

# This keeps a factor finite, so that an absent entry stays 0.
_LOG_RANGE = 700.0
# One rescaling moves a weight's log by at most this, and by half its distance below 0 besides.
_LONGEST_RISE = 8.0
# No weight is raised from above this log, so none that matters is lowered out of range.
_HIGHEST_LOG = 50.0


def fix_gauge(graph: Graph, messages: Messages) -> None:
    """Move the ratio of each node's ``out`` and ``into`` to the weights; no belief changes."""
    out, into, _ = messages.whole.reshape(3, -1)
    has_both = (out > 0) & (into > 0)
    factor = np.ones(out.size)
    factor[has_both] = np.sqrt(into[has_both]) / np.sqrt(out[has_both])
    rescale(graph, messages, np.log(factor))
    for parts, by in [(messages.upward, factor[graph.upper]), (messages.above, factor)]:
        parts[: by.size] *= by
        parts[by.size : 2 * by.size] /= by
    add_up(graph, messages)


@jitable
def rescale(graph: Graph, messages: Messages, log_scale: Floats) -> None:
    """Multiply each node's row by ``exp(log_scale)``, and divide its column by the same."""
    rescale_edges(graph, log_scale, all_nodes(graph))
    rescale_lines(graph, messages, log_scale)


@hot_kernel
def rescale_edges(graph: Graph, log_scale: Floats, nodes: Span) -> None:
    n_edges, weights = graph.upper.size, graph.weights
    for node in range(*nodes):
        stop = graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            up, down = edge_weights(weights, n_edges, edge, stop)
            gap = log_scale[node] - at_upper(graph, log_scale, edge, stop)
            ratio = exp(clamped(gap, _LOG_RANGE))
            store(up * ratio, weights, UP * n_edges + edge, UP * n_edges + stop)
            store(down / ratio, weights, DOWN * n_edges + edge, DOWN * n_edges + stop)


@hot_kernel
def rescale_lines(graph: Graph, messages: Messages, log_scale: Floats) -> None:
    """A node's missing half would leave the range of floats, so the value takes its factor instead.

    The rows' logs and the columns' nearly cancel, so their sum is compensated.
    """
    added = lost = 0.0
    for place in graph.place[graph.place.size - graph.n_lines :]:
        node, sign = line_at(graph, place)
        log = sign * log_scale[node]
        if graph.weights[place] > 0:
            graph.weights[place] *= np.exp(min(log, _LOG_RANGE))
        added, lost = add_exactly(added, lost, log)
    messages.log_gauge[0] += added + lost


@hot
def line_at(graph: Graph, place: int) -> tuple[int, float]:
    """The node of an unmatched weight, and 1 if it is a row's or -1 if it is a column's."""
    index, cols = place - 2 * graph.upper.size, COL_ALONE * (graph.edge_start.size - 1)
    return (index, 1.0) if index < cols else (index - cols, -1.0)


@hot_kernel
def safe_share(graph: Graph, log_scale: Floats, share: float) -> float:
    """Reduce the share of a rescaling until it moves no weight too far.

    A step knows nothing of the weights that it left out, and one that left the range of floats
    would change the answer.
    """
    n_edges, widest = graph.upper.size, 0.0
    for log in log_scale:
        widest = max(widest, 2 * abs(log))
    if share * widest <= _LONGEST_RISE:
        return share
    for lower in range(log_scale.size):
        for edge in range(graph.edge_start[lower], graph.edge_start[lower + 1]):
            rise = log_scale[lower] - log_scale[graph.upper[edge]]
            share = _limited(share, graph.weights[UP * n_edges + edge], rise)
            share = _limited(share, graph.weights[DOWN * n_edges + edge], -rise)
    for place in graph.place[graph.place.size - graph.n_lines :]:
        node, sign = line_at(graph, place)
        share = _limited(share, graph.weights[place], sign * log_scale[node])
    return share


@hot
def _limited(share: float, weight: float, rise: float) -> float:
    if share * abs(rise) <= _LONGEST_RISE or weight == 0:
        return share
    log = float(np.log(weight))
    allowed = _LONGEST_RISE - min(log, 0.0) / 2 if log < _HIGHEST_LOG or rise < 0 else 0.0
    return min(share, allowed / abs(rise))
