"""The part of a long Newton step that only changes the gauge, and so goes into the weights.

Along a band that part adds up from node to node, while the beliefs hardly move.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.gauge import line_at
from matperm._algorithms.bethe.graph import Graph
from matperm._algorithms.bethe.newton.active import Active
from matperm._algorithms.bethe.newton.course import LONGEST_STEP, STEP_IN_LOG_ODDS
from matperm._algorithms.bethe.newton.layout import INTO, OUT
from matperm._algorithms.small import triple_at
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, kernel


class _Forest(NamedTuple):
    """Adds up a gauge from its differences along edges. The first edge to tie two nodes counts."""

    parent: Indices  # A root is its own parent.
    offset: Floats  # A node's value less its parent's


@hot_kernel
def find_drift(movable: Indices, change: Floats, drift: Floats) -> bool:
    """Write what each node's ``out`` gains and its ``into`` loses, if that is anywhere large."""
    longest = 0.0
    for node in range(drift.size):
        has_out, has_into = movable[node] & OUT > 0, movable[node] & INTO > 0
        if has_out or has_into:
            out, into, _ = triple_at(change, node)
            drift[node] = (out - into) / (has_out + has_into)
            longest = max(longest, abs(drift[node]))
    is_long = LONGEST_STEP < longest < np.inf
    for node in range(0 if is_long else drift.size):
        drift[node] = 0.0
    return is_long


@kernel
def extend(graph: Graph, active: Active, drift: Floats, log_scale: Floats) -> None:
    """Write the rescaling that absorbs the drift. What the step left out follows its neighbours.

    One more node stands for staying unassigned, which ties a node to a fixed scale.
    """
    n_nodes = drift.size
    forest = _Forest(np.arange(n_nodes + 1, dtype=np.int32), np.zeros(n_nodes + 1, np.float64))
    _tie_all(graph, active, drift, forest)
    ground = _value_of(forest, n_nodes)[1]
    for node in range(n_nodes):
        log_scale[node] = ground - _value_of(forest, node)[1]


@hot
def _tie_all(graph: Graph, active: Active, drift: Floats, forest: _Forest) -> None:
    for index in range(active.edges.size):
        lower, upper = int(active.lower[index]), int(graph.upper[active.edges[index]])
        _tie(forest, lower, upper, drift[lower] - drift[upper])
    for place in graph.place[graph.place.size - graph.n_lines :]:
        if graph.weights[place] > active.least_flow * active.sums[place - 2 * graph.upper.size]:
            node = line_at(graph, place)[0]
            _tie(forest, node, drift.size, drift[node])
    for lower in range(drift.size):
        for edge in range(graph.edge_start[lower], graph.edge_start[lower + 1]):
            upper = int(graph.upper[edge])
            rise = min(max(drift[lower] - drift[upper], -STEP_IN_LOG_ODDS), STEP_IN_LOG_ODDS)
            _tie(forest, lower, upper, rise)


@hot
def _value_of(forest: _Forest, node: int) -> tuple[int, float]:
    """The node's root, and its value less that root's."""
    (parent, offset), value = forest, 0.0
    while parent[node] != node:
        offset[node] += offset[parent[node]]
        parent[node] = parent[parent[node]]
        value, node = value + offset[node], int(parent[node])
    return node, value


@hot
def _tie(forest: _Forest, one: int, other: int, difference: float) -> None:
    (first, at_first), (second, at_second) = _value_of(forest, one), _value_of(forest, other)
    if first != second:
        forest.parent[second], forest.offset[second] = first, at_first - difference - at_second
