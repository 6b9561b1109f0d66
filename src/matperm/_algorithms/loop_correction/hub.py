"""The edges that thinning drops, as one more node that is linked to all the others.

Dropping them outright would lose the mode that scales all rows against all columns, which is most
of the correction on an expander. So they are replaced by the couplings of rank one that bring each
node the same messages: ``A[i] @ H @ A[j].T``, where A is a node's *spoke*. That also makes loops
of one and two steps, which no graph has, and those are taken out again.
"""

import numpy as np

from matperm._algorithms import small
from matperm._algorithms.loop_correction.edges import Linearised, Slopes, coupling, ends_of
from matperm._algorithms.small import (
    add_matrix,
    dot,
    flip_cols,
    flip_rows,
    matrix_at,
    product,
    times,
    transposed,
)
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot_kernel

H = np.array(small.H)
# A hub with less flow than this is switched off, since its spokes would be ratios of noise.
_LEAST_FLOW = 1e-7


class Hub:
    def __init__(self, model: Linearised, kept: Indices) -> None:
        self._model, self._is_dropped = model, np.ones(model.edges.size, bool)
        self._is_dropped[kept] = False
        edges, nodes = model.edges, model.nodes
        # By node and part: the sums of the dropped ``out`` and ``into`` messages.
        self._sums = np.zeros((nodes.size, 2))
        for end in ("lower", "upper"):
            for part, name in enumerate(("out", "into")):
                messages = edges[f"{end}_{name}"] * self._is_dropped
                self._sums[:, part] += np.bincount(edges[end], messages, nodes.size)
        self._facing = np.stack([nodes["into"], nodes["out"]], axis=1)
        self.flow = float((self._sums * self._facing).sum() / 2 + _LEAST_FLOW)
        self.spokes = np.zeros((nodes.size, 3, 3))
        self.spokes[:, [0, 1], [0, 1]] = self._sums / self.flow**0.5
        self.spokes[:, 2, :2] = self._sums * self._facing / self.flow**0.5

    def short_loops(self, core: Linearised, by_couplings: Floats, by_spokes: Floats) -> float:
        """Return what the false loops add, and take their derivatives from those given, if any."""
        spokes = self.spokes
        round_trip = H @ (spokes.reshape(-1, 3).T @ (H @ spokes).reshape(-1, 3))
        if by_spokes.size:
            by_spokes -= (H @ spokes @ (H + round_trip @ H)).ravel()
        mixed = _beside_kept_edges(core, spokes.ravel(), by_couplings, by_spokes)
        return float(np.trace(round_trip) / 2 + np.trace(round_trip @ round_trip) / 4 + mixed)

    def by_messages(self, by_spokes: Floats, by_flow: float, slopes: Slopes) -> None:
        """Carry the correction's derivatives back to the dropped messages and the nodes' sums."""
        edges, sums, facing = self._model.edges, self._sums, self._facing
        by_spokes = by_spokes.reshape(-1, 3, 3)
        by_flow -= (by_spokes * self.spokes).sum() / (2 * self.flow)
        by_product = by_spokes[:, 2, :2] / self.flow**0.5 + by_flow / 2
        by_sums = by_spokes[:, [0, 1], [0, 1]] / self.flow**0.5 + by_product * facing
        by_edge, by_node = slopes.by_edge.reshape(-1, 8), slopes.by_node.reshape(-1, 3)
        for end, first in (("lower", 0), ("upper", 3)):
            for part in range(2):
                by_edge[:, first + part] += by_sums[edges[end], part] * self._is_dropped
        by_node[:, :2] += (by_product * sums)[:, ::-1]
        by_node[:, 2] -= (by_sums * sums + by_product * sums * facing).sum(axis=1) / 2


@hot_kernel
def _beside_kept_edges(
    core: Linearised, spokes: Floats, by_couplings: Floats, by_spokes: Floats
) -> float:
    """The loops that go along a kept edge, and come straight back through the hub."""
    total = 0.0
    for index in range(core.edges.size):
        (lower, upper), k = ends_of(core, index), coupling(core, index)
        here = flip_rows(matrix_at(spokes, 9 * lower, 3))
        there = flip_rows(matrix_at(spokes, 9 * upper, 3))
        back = product(flip_cols(here), transposed(there))
        total += dot(k[0], back[0]) + dot(k[1], back[1]) + dot(k[2], back[2])
        if by_spokes.size:
            add_matrix(times(-1.0, back), by_couplings, 9 * index, 3)
            k = times(-1.0, k)
            add_matrix(flip_rows(product(k, flip_cols(there))), by_spokes, 9 * lower, 3)
            add_matrix(flip_rows(product(transposed(k), flip_cols(here))), by_spokes, 9 * upper, 3)
    return total
