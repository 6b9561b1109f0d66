"""Solving a Newton step's equations: small ones in compiled code, and large ones with SciPy."""

from typing import Any, NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.lanes import WIDTH, load, store
from matperm._problem.blocks import FEWEST_SLOTS_FOR_LONG_STEPS
from matperm._runtime.detached import detached

# Up to here, elimination costs less than setting up a sparse factorisation.
MOST_DENSE_UNKNOWNS = 300
_LONGEST_PIVOT_ROW = 1000
_TERMS_FOR_MINIMUM_DEGREE = 15


class System(NamedTuple):
    """A square matrix as a list of terms, and the right-hand side."""

    rows: Indices
    cols: Indices
    terms: Floats
    rhs: Floats


@hot_kernel
def _equilibrate(system: System, size: Floats) -> None:
    """Scale up the rows whose terms are all small, as where one message is nearly a whole sum."""
    for row in range(size.size):
        size[row] = 0.0
    for index in range(system.terms.size):
        size[system.rows[index]] = max(size[system.rows[index]], abs(system.terms[index]))
    for row in range(size.size):
        size[row] = size[row] if 0 < size[row] < 1 else 1.0
        system.rhs[row] /= size[row]
    for index in range(system.terms.size):
        system.terms[index] /= size[system.rows[index]]


@jitable
def solve_densely(system: System) -> Floats:
    """The solution is not finite if there is none. This rescales the system's rows."""
    solution = np.empty(system.rhs.size, np.float64)
    _solve_densely(system, solution)
    return solution


@kernel
def _solve_densely(system: System, solution: Floats) -> None:
    size = system.rhs.size
    _equilibrate(system, np.empty(size, np.float64))
    matrix = np.zeros((size, size + 1), np.float64)
    for index in range(system.terms.size):
        matrix[system.rows[index], system.cols[index]] += system.terms[index]
    for row in range(size):
        matrix[row, size] = system.rhs[row]
    _triangulate(matrix)
    for row in range(size - 1, -1, -1):
        known = matrix[row, size]
        for col in range(row + 1, size):
            known -= matrix[row, col] * solution[col]
        solution[row] = known / matrix[row, row]


@hot
def _triangulate(matrix: Floats) -> None:
    """Gaussian elimination with partial pivoting. The pivots are left on the diagonal."""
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
    """Solve a system of any size. This rescales its rows."""
    size = system.rhs.size
    if size <= MOST_DENSE_UNKNOWNS:
        return solve_densely(system)
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import splu

    _equilibrate(system, np.empty(size))
    matrix = csc_array((system.terms, (system.rows, system.cols)), shape=(size, size))
    # An early pivot in a hub's long row would fill the factors; scaled down, it is chosen last.
    length = np.bincount(system.rows).astype(np.float64)
    scale = np.where(length > _LONGEST_PIVOT_ROW, 1 / length**2, 1.0)
    matrix.data *= scale[matrix.indices]
    # Minimum degree halves the fill where rows are long, but takes quadratic time on a hub.
    pays = matrix.nnz > _TERMS_FOR_MINIMUM_DEGREE * size and length.max() <= _LONGEST_PIVOT_ROW
    order: Any = "MMD_AT_PLUS_A" if pays else "COLAMD"

    def solve() -> Floats:
        factors = splu(matrix, order, diag_pivot_thresh=0.01, relax=1, panel_size=2)
        return np.asarray(factors.solve(system.rhs * scale))

    try:
        return detached(solve) if matrix.nnz >= FEWEST_SLOTS_FOR_LONG_STEPS else solve()
    except RuntimeError:  # Rounding made it singular, and the next sweeps will change that.
        return np.zeros(size)
