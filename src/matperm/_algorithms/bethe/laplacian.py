"""An approximate solve with a graph Laplacian: one V-cycle of smoothed-aggregation multigrid."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from matperm._algorithms.bandwidth import bandwidth
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import FEWEST_SLOTS_FOR_LONG_STEPS, FREE, entries_of
from matperm._runtime.detached import detached

_COARSEST_NODES = 300
# Past this bandwidth, as a share of the nodes, smoothing would make the coarse levels dense.
_EXPANDER_BANDWIDTH = 0.2
# A link is strong if it is this share of the geometric mean of its ends' diagonals.
_STRONG = 0.04
# The usual weight of the Jacobi step that smooths the aggregates.
_JACOBI_WEIGHT = 4 / 3


class _Matrix(NamedTuple):
    start: Indices
    cols: Indices
    terms: Floats
    diagonal: Floats


class _Level(NamedTuple):
    matrix: _Matrix
    operator: Any  # The same, as SciPy holds it
    down: Any  # From this level to the next
    up: Any


def cycle_for(ends: Indices, links: Floats, diagonal: Floats) -> Callable[[Floats], Floats]:
    """The matrix has this diagonal, and minus each link at the two places between its ends."""
    from scipy.sparse import csr_array, diags_array
    from scipy.sparse.linalg import splu

    n_nodes = diagonal.size
    is_expander = bandwidth(ends, n_nodes) > max(_COARSEST_NODES, _EXPANDER_BANDWIDTH * n_nodes)
    stop_if_abandoned()
    half = csr_array((-links, (ends[0], ends[1])), shape=(n_nodes, n_nodes))
    coarsen = functools.partial(_levels, half + half.T + diags_array(diagonal), not is_expander)
    levels, last = detached(coarsen) if links.size >= FEWEST_SLOTS_FOR_LONG_STEPS else coarsen()
    return functools.partial(_cycle, levels, splu(last.tocsc()).solve if last.size else np.copy)


def _levels(operator: Any, is_smoothed: bool) -> tuple[list[_Level], Any]:
    from scipy.sparse import csr_array

    levels = []
    while (size := operator.shape[0]) > _COARSEST_NODES:
        start, cols = (
            part.astype(np.int32, copy=False) for part in (operator.indptr, operator.indices)
        )
        matrix, owner = (
            _Matrix(start, cols, operator.data, operator.diagonal()),
            np.full(size, FREE, np.int32),
        )
        count = _aggregate(matrix, owner, owner.copy())
        members = np.flatnonzero(owner != FREE).astype(np.int32)
        up = csr_array((np.ones(members.size), (members, owner[members])), shape=(size, count))
        if is_smoothed:
            spread = operator @ up
            weights = _JACOBI_WEIGHT / np.add.reduceat(abs(operator.data), start[:-1])
            spread.data *= weights.repeat(np.diff(spread.indptr))
            up = up - spread
        levels.append(_Level(matrix, operator, down := up.T.tocsr(), up))
        operator = down @ (operator @ up)
    return levels, operator


@hot
def _strength(matrix: _Matrix, row: int, entry: int) -> float:
    """The square of a link's share, or 0 if it is not strong."""
    col = np.uint32(matrix.cols[entry])
    share = matrix.terms[entry] ** 2 / (matrix.diagonal[row] * matrix.diagonal[col])
    return float(share * (share >= _STRONG**2 and col != row))


@hot_kernel
def _aggregate(matrix: _Matrix, owner: Indices, seeded: Indices) -> int:
    """A node founds an aggregate if its strong neighbours are all free. The rest join the nearest.

    Return how many there are. A node with no strong link joins none, and is left to relaxation.
    """
    count = 0
    for row in range(owner.size):
        n_strong = n_taken = 0
        for entry in entries_of(matrix.start, row):
            if seeded[row] == FREE and _strength(matrix, row, entry):
                n_strong, n_taken = n_strong + 1, n_taken + (seeded[matrix.cols[entry]] != FREE)
        if n_strong and not n_taken:
            for entry in entries_of(matrix.start, row):
                if _strength(matrix, row, entry):
                    seeded[matrix.cols[entry]] = count
            seeded[row], count = count, count + 1
    for row in range(owner.size):
        owner[row], strongest = seeded[row], 0.0
        if seeded[row] == FREE:
            for entry in entries_of(matrix.start, row):
                strength, aggregate = _strength(matrix, row, entry), seeded[matrix.cols[entry]]
                if strength > strongest and aggregate != FREE:
                    owner[row], strongest = aggregate, strength
    return count


@hot_kernel
def _relax(matrix: _Matrix, rhs: Floats, solution: Floats) -> None:
    """Gauss–Seidel, forwards and then backwards."""
    for turn in range(2 * rhs.size):
        row = min(turn, 2 * rhs.size - 1 - turn)
        residual = rhs[row]
        for entry in entries_of(matrix.start, row):
            residual -= matrix.terms[entry] * solution[np.uint32(matrix.cols[entry])]
        solution[row] += residual / matrix.diagonal[row]


def _cycle(levels: list[_Level], coarsest: Callable[[Floats], Floats], rhs: Floats) -> Floats:
    if not levels:
        return coarsest(rhs)
    (matrix, operator, down, up), solution = levels[0], np.zeros(rhs.size)
    _relax(matrix, rhs, solution)
    solution += up @ _cycle(levels[1:], coarsest, down @ (rhs - operator @ solution))
    _relax(matrix, rhs, solution)
    return solution
