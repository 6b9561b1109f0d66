"""Keeping a large step's factors sparse. On an expander they would be nearly dense."""

import numpy as np

from matperm._algorithms.bethe.bandwidth import bandwidth
from matperm._algorithms.bethe.graph import Graph
from matperm._algorithms.bethe.newton.active import Active
from matperm._kernels.arrays import Floats

# At first, the bandwidth of a planar-like graph.
_FIRST_BANDWIDTH, _FIRST_BANDWIDTH_PER_SIDE = 500, 6
# It doubles when this many pruned steps have not halved the gap, as where slow modes fill a volume,
# until the factors could take gigabytes.
_PATIENCE, _MOST_BANDWIDTH = 3, 4000
_MEMORY = 0.5


class Pruner:
    """Where all the active edges would fill in the factors, keeps those around the slow modes.

    Those are where beliefs move most. A slow cycle can move as a pulse that takes many sweeps to go
    round, so past moves are remembered.
    """

    def __init__(self, graph: Graph) -> None:
        n_nodes = graph.edge_start.size - 1
        self._graph, self._unrest = graph, np.zeros(n_nodes)
        self._widest = max(_FIRST_BANDWIDTH, _FIRST_BANDWIDTH_PER_SIDE * n_nodes**0.5)
        self._gaps: list[float] = []  # Before each pruned step

    def prune(self, active: Active, gap: float, moved: Floats) -> Active:
        """``moved`` is the last change in the belief in each of the graph's weights."""
        is_stalled = len(self._gaps) >= _PATIENCE and gap > self._gaps[-_PATIENCE] / 2
        if is_stalled and 2 * self._widest <= _MOST_BANDWIDTH:
            self._widest, self._gaps = 2 * self._widest, []
        graph, n_nodes, widest = self._graph, self._unrest.size, self._widest
        if min(n_nodes, active.edges.size) <= widest:
            return active
        ends = np.stack([active.lower, graph.upper[active.edges]])
        if bandwidth(ends[:, active.is_bypassed == 0], n_nodes) <= widest:
            return active
        self._gaps.append(gap)
        by_edge = moved[active.edges] + moved[graph.upper.size + active.edges]
        self._unrest *= _MEMORY
        for nodes in ends:
            np.maximum.at(self._unrest, nodes, by_edge / (by_edge.max() or 1.0))
        kept = np.argsort(-self._unrest[ends].max(axis=0), kind="stable")
        while kept.size > widest and bandwidth(ends[:, kept], n_nodes) > widest:
            kept = kept[: kept.size // 2]
        kept.sort()
        none_bypassed = np.zeros(kept.size, np.int32)  # Their paths may have been cut.
        return active._replace(
            edges=active.edges[kept], lower=active.lower[kept], is_bypassed=none_bypassed
        )
