"""Exact solves by SciPy, for the systems on which sampled factors fail.

That happens where the slow modes are far from constant, as beside the frozen regions of a tiling,
and on expanders, where only a part of the graph is affordable.
"""

from typing import Any

import numpy as np

from matperm._algorithms.bandwidth import bandwidth
from matperm._algorithms.bethe.graph import Graph
from matperm._algorithms.bethe.newton.active import Active
from matperm._algorithms.bethe.newton.linear import System
from matperm._algorithms.bethe.newton.prices import exact_work
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import FEWEST_SLOTS_FOR_LONG_STEPS
from matperm._runtime.detached import detached

_LONGEST_PIVOT_ROW = 1000
_TERMS_FOR_MINIMUM_DEGREE = 15
# A pruned step starts with the bandwidth of a planar graph, which grows as the root of its nodes.
_FIRST_BANDWIDTH, _FIRST_BANDWIDTH_PER_SIDE = 500, 6
# It doubles when this many pruned steps have not halved the gap, as where slow modes fill a volume,
# until the factors could take gigabytes.
_PATIENCE, _MOST_BANDWIDTH = 3, 4000
# A graph in three dimensions has at most this bandwidth for each node on a face of its cube.
_BANDWIDTH_PER_FACE = 4
# Each step multiplies the remembered movement of the nodes by this.
_MEMORY = 0.5


def planar_bandwidth(n_nodes: int) -> float:
    return float(max(_FIRST_BANDWIDTH, _FIRST_BANDWIDTH_PER_SIDE * n_nodes**0.5))


def fills_a_volume(graph: Graph, active: Active) -> bool:
    """Whether exact factors would be dear, and yet the slow modes too wide for a pruned step."""
    n_nodes = graph.edge_start.size - 1
    width = bandwidth(_ends(graph, active), n_nodes)
    return bool(planar_bandwidth(n_nodes) < width <= _BANDWIDTH_PER_FACE * n_nodes ** (2 / 3))


def _ends(graph: Graph, active: Active) -> Indices:
    return np.stack([active.lower, graph.upper[active.edges]])


class Pruner:
    """Keeps a large step's factors sparse, where all the active edges would fill them in.

    It keeps the edges around the nodes whose beliefs move most.
    A slow cycle can move as a pulse that takes many sweeps to go
    round, so past moves are remembered.
    """

    def __init__(self, graph: Graph) -> None:
        n_nodes = graph.edge_start.size - 1
        self._graph, self._movement = graph, np.zeros(n_nodes)
        self._widest = planar_bandwidth(n_nodes)
        self._gaps: list[float] = []  # The gap before each pruned step

    def prune(self, active: Active, gap: float, moved: Floats) -> tuple[Active, int]:
        """Return what is kept, and the work of its solve.

        ``moved`` is the last change in the belief in each of the graph's weights.
        """
        is_stalled = len(self._gaps) >= _PATIENCE and gap > self._gaps[-_PATIENCE] / 2
        if is_stalled and 2 * self._widest <= _MOST_BANDWIDTH:
            self._widest, self._gaps = 2 * self._widest, []
        graph, n_nodes, widest = self._graph, self._movement.size, self._widest
        stop_if_abandoned()
        ends = _ends(graph, active)
        if (width := bandwidth(ends, n_nodes)) <= widest:
            return active, exact_work(n_nodes, active.edges.size, width)
        self._gaps.append(gap)
        by_edge = moved[active.edges] + moved[graph.upper.size + active.edges]
        self._movement *= _MEMORY
        for nodes in ends:
            np.maximum.at(self._movement, nodes, by_edge / (by_edge.max() or 1.0))
        kept = np.argsort(-self._movement[ends].max(axis=0), kind="stable")
        while kept.size > widest and width > widest:
            stop_if_abandoned()
            kept = kept[: kept.size // 2]
            width = bandwidth(ends[:, kept], n_nodes)
        kept.sort()
        # The paths of the bypassed edges may have been cut, so those are left to the sweeps.
        pruned = active._replace(
            edges=active.edges[kept], lower=active.lower[kept], bypassed=active.bypassed[:0]
        )
        return pruned, exact_work(n_nodes, kept.size, width)


def solve_directly(system: System) -> Floats:
    row_sums, rows, stored, side = system.matrix
    halves = np.zeros((rows.size, 3, 3))
    halves[:, :side, :side] = stored.reshape(-1, side, side)
    diagonal, own = row_sums.reshape(-1, 9).copy(), np.arange(row_sums.size // 9, dtype=np.int32)
    np.subtract.at(diagonal, rows, halves.reshape(-1, 9))
    terms = np.append(diagonal, halves)
    block, place = np.divmod(np.flatnonzero(terms).astype(np.int32), 9)
    cols = np.append(own, rows.reshape(-1, 2)[:, ::-1])[block]
    rows = np.append(own, rows)[block]
    return solve_exactly(3 * rows + place // 3, 3 * cols + place % 3, terms[terms != 0], system.rhs)


def solve_exactly(rows: Indices, cols: Indices, terms: Floats, rhs: Floats) -> Floats:
    """Solve with the matrix that has these terms. If it is singular, return zeros."""
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import splu

    size, largest = rhs.size, np.zeros(rhs.size)
    # Where one message is nearly a whole sum, all the terms of its row are small.
    np.maximum.at(largest, rows, abs(terms))
    scale = 1 / np.where((largest > 0) & (largest < 1), largest, 1.0)
    # An early pivot in a hub's long row would fill the factors; scaled down, it is chosen last.
    length = np.bincount(rows, minlength=size).astype(np.float64)
    scale /= np.where(length > _LONGEST_PIVOT_ROW, length**2, 1.0)
    matrix = csc_array((terms * scale[rows], (rows, cols)), shape=(size, size))
    # Minimum degree halves the fill where rows are long, but takes quadratic time on a hub.
    pays = matrix.nnz > _TERMS_FOR_MINIMUM_DEGREE * size and length.max() <= _LONGEST_PIVOT_ROW
    order: Any = "MMD_AT_PLUS_A" if pays else "COLAMD"

    def run() -> Floats:
        factors = splu(matrix, order, diag_pivot_thresh=0.01, relax=1, panel_size=2)
        return np.asarray(factors.solve(rhs * scale))

    try:
        return detached(run) if matrix.nnz >= FEWEST_SLOTS_FOR_LONG_STEPS else run()
    except RuntimeError:  # Rounding made it singular.
        return np.zeros(size)
