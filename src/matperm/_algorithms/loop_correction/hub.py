"""The edges that thinning drops, as one more node that is linked to all the others.

Dropping them outright would lose the mode that scales all rows against all columns, which is most
of the correction on an expander. So they are replaced by the couplings of rank one that bring each
node the same messages: ``A[i] @ H @ A[j].T``, where A is a node's *spoke*. That also lets a
walk leave a node by the edge that it came by, and makes loops of one and two steps. No graph has
those, so they are taken out again.
"""

from collections.abc import Iterator

import numpy as np

from matperm._algorithms import small
from matperm._algorithms.loop_correction.edges import (
    Linearised,
    Slopes,
    Symmetric,
    coupling,
    ends_of,
)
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

H, _BOTH_SUMS = np.array(small.H), np.diag([1.0, 1.0, 0.0])
# A hub with less variance than this is switched off, since its spokes would be ratios of noise.
_LEAST_VARIANCE = 1e-7


class Hub:
    def __init__(self, model: Linearised, kept: Indices) -> None:
        self._model, self._is_dropped = model, np.ones(model.edges.size, bool)
        self._is_dropped[kept] = False
        nodes = model.nodes
        # By node and part: the sums of the dropped ``out`` and ``into`` messages, and of squares.
        self._sums, self._squares = np.zeros((2, nodes.size, 2))
        for ends, part, _, messages in self._dropped():
            self._sums[:, part] += np.bincount(ends, messages, nodes.size)
            self._squares[:, part] += np.bincount(ends, messages**2, nodes.size)
        self._facing = np.stack([nodes["into"], nodes["out"]], axis=1)
        # Over the dropped edges' beliefs p, these are the sums of p² and of p(1 - p).
        squares = (self._squares * self._facing**2).sum() / 2
        self.variance = float((self._sums * self._facing).sum() / 2 - squares + _LEAST_VARIANCE)
        self._reversals = squares / self.variance * _BOTH_SUMS
        self.diagonal = H - self._reversals
        self.spokes = np.zeros((nodes.size, 3, 3))
        self.spokes[:, [0, 1], [0, 1]] = self._sums / self.variance**0.5
        self.spokes[:, 2, :2] = self._sums * self._facing / self.variance**0.5

    def _dropped(self) -> Iterator[tuple[Indices, int, int, Floats]]:
        """For each end and part: the nodes, the part, its place in the slopes, and the messages."""
        edges = self._model.edges
        for end, first in (("lower", 0), ("upper", 3)):
            for part, name in enumerate(("out", "into")):
                yield edges[end], part, first + part, edges[f"{end}_{name}"] * self._is_dropped

    def short_loops(self, core: Linearised, by_couplings: Floats, by_hub: Symmetric) -> float:
        """Return what the false loops add, and take their derivatives from those given, if any."""
        spokes, (by_diagonal, by_spokes) = self.spokes, by_hub
        round_trip = H @ (spokes.reshape(-1, 3).T @ (H @ spokes).reshape(-1, 3) + self._reversals)
        if by_spokes.size:
            by_spokes -= (H @ spokes @ (H + round_trip @ H)).ravel()
            by_diagonal += (H + round_trip @ H).ravel() / 2
        mixed = _beside_kept_edges(core, spokes.ravel(), by_couplings, by_spokes)
        return float(np.trace(round_trip) / 2 + np.trace(round_trip @ round_trip) / 4 + mixed)

    def by_messages(self, by_hub: Symmetric, by_variance: float, slopes: Slopes) -> None:
        """Carry the correction's derivatives back to the dropped messages and the nodes' sums."""
        sums, facing, variance = self._sums, self._facing, self.variance
        by_diagonal, by_spokes = by_hub.diagonal.reshape(3, 3), by_hub.links.reshape(-1, 3, 3)
        by_variance -= (by_spokes * self.spokes).sum() / (2 * variance)
        by_variance += (by_diagonal * self._reversals).sum() / variance
        by_squares = -(by_diagonal * _BOTH_SUMS).sum() / variance - by_variance
        by_product = by_spokes[:, 2, :2] / variance**0.5 + by_variance / 2
        by_sums = by_spokes[:, [0, 1], [0, 1]] / variance**0.5 + by_product * facing
        by_facing = by_product * sums + by_squares * self._squares * facing
        by_edge, by_node = slopes.by_edge.reshape(-1, 8), slopes.by_node.reshape(-1, 3)
        for ends, part, place, messages in self._dropped():
            by_edge[:, place] += by_sums[ends, part] * self._is_dropped
            by_edge[:, place] += (by_squares * facing[:, part] ** 2)[ends] * messages
        by_node[:, :2] += by_facing[:, ::-1]
        by_scale = by_sums * sums + (by_facing + by_squares * self._squares * facing) * facing
        by_node[:, 2] -= by_scale.sum(axis=1) / 2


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
