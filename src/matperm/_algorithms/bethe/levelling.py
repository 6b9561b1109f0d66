"""Removing the flow that runs the whole length of a long, thin graph.

The best assignment's scaling can send a steady flow along a band, which piles up at its ends. No
node between them disagrees with another, so sweeps and damped steps undo it only from the ends
inwards. One exact solve with the flows' Laplacian tilts the whole band at once.
"""

from collections.abc import Iterator

import numpy as np

from matperm._algorithms.bandwidth import bandwidth
from matperm._algorithms.bethe.flows import Flows
from matperm._algorithms.bethe.gauge import rescale, safe_share
from matperm._algorithms.bethe.graph import Graph, lower_nodes
from matperm._algorithms.bethe.messages import Messages
from matperm._algorithms.bethe.newton.course import LONGEST_STEP
from matperm._algorithms.bethe.newton.direct import planar_bandwidth, solve_exactly
from matperm._kernels.arrays import Floats
from matperm._runtime.work import Runner

# Flows respond more once the sweeps have followed them, so only this share of a step is taken.
_SHARE = 0.5
# This share of each node's links ties it to its present scale, which only keeps the solve finite.
_GROUNDING = 1e-12
# Every edge has at least this variance, so that frozen nodes follow their neighbours.
_WEAKEST = 1e-6
# A link whose ends would part by more than this, less the log of its variance, is stiffened.
_LONGEST_RISE = 2.0
_MOST_SOLVES = 4
_RETREAT = 3


class Leveller:
    def __init__(self, graph: Graph, messages: Messages, runner: Runner) -> None:
        self._graph, self._messages, self._runner, self._share = graph, messages, runner, 1.0

    def tilts(self) -> Iterator[None]:
        """Tilt the graph for as long as that spans more than a Newton step may. Sweep after each.

        Along frozen chains the flows respond far more than their variances say. The next tilt is
        then no shorter, and all later ones are cut down.
        """
        graph, last = self._graph, np.inf
        while True:
            log_scale = _tilt_of(graph, self._messages, self._runner)
            span = float(np.ptp(log_scale))
            self._share /= 1 if span < last else _RETREAT
            if not 2 * LONGEST_STEP < self._share * span < np.inf:
                return
            rescale(graph, self._messages, log_scale * safe_share(graph, log_scale, self._share))
            last = span
            yield


def _tilt_of(graph: Graph, messages: Messages, runner: Runner) -> Floats:
    """Each node's log scale. They are 0 if the graph is too wide for an exact solve."""
    flows = Flows(graph, messages, runner)
    ends, n_nodes = np.stack([lower_nodes(graph), graph.upper]), graph.edge_start.size - 1
    if bandwidth(ends, n_nodes) > planar_bandwidth(n_nodes):
        return np.zeros(n_nodes)
    flow, links = flows.by_node(), flows.variances().clip(_WEAKEST, 1)
    nodes, allowed = np.arange(n_nodes, dtype=np.int32), _LONGEST_RISE - np.log(links)
    rows, cols = np.append(nodes, ends), np.append(nodes, ends[::-1])
    # Shortening the whole step for one weak link would hold up all the rest.
    for _ in range(_MOST_SOLVES):
        held = np.bincount(ends.ravel(), np.tile(links, 2), n_nodes) + flow.alone
        terms = np.concatenate([held * (1 + _GROUNDING) + (held == 0), -links, -links])
        step = solve_exactly(rows, cols, terms, -flow.surplus)
        excess = np.maximum(abs(step[ends[0]] - step[ends[1]]) / allowed, 1)
        if _SHARE * excess.max(initial=1) <= 1:
            return _SHARE * step
        links = links * excess
    return step / float(excess.max())
