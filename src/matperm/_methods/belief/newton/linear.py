"""Solving a Newton step's equations: small ones in compiled code, and large ones with SciPy."""

from typing import Any, NamedTuple

import numpy as np

from matperm._runtime.arrays import Floats, Indices
from matperm._runtime.compile import hot, hot_kernel, kernel
from matperm._runtime.lanes import WIDTH, load, store

# Each row's terms in its own node's sums, which come first in a System.
OWN_TERMS = 3
# Up to here, elimination costs less than setting up a sparse factorisation.
MOST_DENSE_UNKNOWNS = 300
# What keeps the factors affordable: the bandwidth of a planar-like graph. Past it, terms are left
# out, first those below this share of their row.
_MOST_BANDWIDTH, _MOST_BANDWIDTH_PER_SIDE, _WEAK = 1000, 10, 1e-6
_HUB_TERMS = 300


class System(NamedTuple):
    """A square matrix as a list of terms, and the right-hand side."""

    rows: Indices
    cols: Indices
    terms: Floats
    pushed: Floats


@hot_kernel
def _equilibrate(system: System, size: Floats) -> None:
    """Scale up the rows whose terms are all small, as where one message is nearly a whole sum."""
    for row in range(size.size):
        size[row] = 0.0
    for index in range(system.terms.size):
        size[system.rows[index]] = max(size[system.rows[index]], abs(system.terms[index]))
    for row in range(size.size):
        size[row] = size[row] if 0 < size[row] < 1 else 1.0
        system.pushed[row] /= size[row]
    for index in range(system.terms.size):
        system.terms[index] /= size[system.rows[index]]


@kernel
def solve_densely(system: System) -> None:
    """Replace ``system.pushed`` by the solution, which is not finite if there is none."""
    size = system.pushed.size
    _equilibrate(system, np.empty(size, np.float64))
    matrix = np.zeros((size, size + 1), np.float64)
    for index in range(system.terms.size):
        matrix[system.rows[index], system.cols[index]] += system.terms[index]
    for row in range(size):
        matrix[row, size] = system.pushed[row]
    _triangulate(matrix)
    for row in range(size - 1, -1, -1):
        known = matrix[row, size]
        for col in range(row + 1, size):
            known -= matrix[row, col] * system.pushed[col]
        system.pushed[row] = known / matrix[row, row]


@hot
def _triangulate(matrix: Floats) -> None:
    size, length = matrix.shape
    for pivot in range(size):
        best = pivot
        for row in range(pivot + 1, size):
            best = row if abs(matrix[row, pivot]) > abs(matrix[best, pivot]) else best
        leading, displaced = matrix[pivot], matrix[best]
        for col in range(pivot, length if best != pivot else 0):
            leading[col], displaced[col] = displaced[col], leading[col]
        for row in range(pivot + 1, size):
            terms, factor = matrix[row], matrix[row, pivot] / leading[pivot]
            for col in range(pivot + 1, length if factor else 0, WIDTH):
                reduced = load(terms, col, length) - factor * load(leading, col, length)
                store(reduced, terms, col, length)


def solve(system: System) -> Floats:
    """For any size. It uses up the system."""
    size = system.pushed.size
    if size <= MOST_DENSE_UNKNOWNS:
        solve_densely(system)
        return system.pushed
    from scipy.sparse.linalg import splu

    _equilibrate(system, np.empty(size))
    matrix, is_hub = _affordable(system)
    # An early pivot in a hub's long row would fill the factors; scaled down, it is chosen last.
    scale = np.where(is_hub, 1 / _HUB_TERMS**3, 1.0)
    matrix.data *= scale[matrix.indices]
    try:
        factors = splu(matrix, diag_pivot_thresh=0.01, relax=1, panel_size=2)
    except RuntimeError:  # Singular by a chance of rounding, which the next sweeps will change.
        return np.zeros(size)
    change: Floats = factors.solve(system.pushed * scale)
    return change


def _affordable(system: System) -> tuple[Any, Any]:
    """The matrix, less its weakest terms if they would fill in its factors; and its hubs.

    Clusters that this cuts apart each take their own step, as in block Jacobi.
    """
    from scipy.sparse import csc_array

    (rows, cols, terms, _), size, least = system, system.pushed.size, _WEAK
    widest = max(_MOST_BANDWIDTH, _MOST_BANDWIDTH_PER_SIDE * size**0.5)
    while True:
        matrix = csc_array((terms, (rows, cols)), shape=(size, size))
        is_hub = np.maximum(np.diff(matrix.indptr), np.bincount(rows)) > _HUB_TERMS
        # A hub is eliminated last, and adds only one to the bandwidth.
        local = matrix[~is_hub][:, ~is_hub] if is_hub.any() else matrix
        if size <= widest or _bandwidth(local) + is_hub.sum() <= widest:
            return matrix, is_hub
        is_kept = abs(terms) >= least
        is_kept[: OWN_TERMS * size] = True
        rows, cols, terms, least = rows[is_kept], cols[is_kept], terms[is_kept], 4 * least


def _bandwidth(matrix: Any) -> int:
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    rank = np.empty(matrix.shape[0], np.int32)
    if rank.size:
        rank[reverse_cuthill_mckee(matrix)] = np.arange(rank.size)
    return int(abs(rank[matrix.indices] - rank.repeat(np.diff(matrix.indptr))).max(initial=0))
