"""Solving a Newton step's equations, by conjugate residuals on top of approximate factors."""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.newton.blocks import BlockMatrix, half_at
from matperm._algorithms.bethe.newton.factors import (
    LINKS,
    PRODUCTS,
    SAMPLED,
    factorised,
    substitute,
)
from matperm._algorithms.bethe.newton.prices import PRODUCTS_PER_UNIT
from matperm._algorithms.small import add_triple, added, apply, nth_block, put_vector, triple_at
from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import WIDTH, broadcast, load, total

# A system of up to this many rows of blocks is factorised exactly.
_MOST_EXACT_ROWS = 150
# A solve must shrink the residual by this factor, within this many iterations.
_FORCING, _ITERATIONS = 0.05, 12
# The slow modes hardly show in the residual, and an iteration costs far less than a step. So it
# takes this many, unless the residual shrinks by the tighter factor. Exact factors that miss that
# one have lost their precision to a small pivot.
_FEWEST_ITERATIONS, _TIGHT_FORCING = 3, 1e-4
# This keeps a system whose right-hand side is 0 from dividing by 0.
_TINY = 1e-200


class System(NamedTuple):
    matrix: BlockMatrix
    rhs: Floats
    variances: Floats  # By equation: the variance of the flow that it bears on


class _Search(NamedTuple):
    solution: Floats
    weights: Floats
    residual: Floats  # Weighted
    directions: Floats  # By iteration
    images: Floats  # What each of them adds to the weighted left-hand side. They are orthonormal.


@jitable
def solve(system: System, samples: float, most_work: int, solution: Floats) -> tuple[bool, int]:
    """Return whether the solution is good enough, and the work that went into it.

    ``samples`` is as in ``factorised``. It fails if the factors take more than ``most_work``.
    """
    size = solution.size
    samples = np.inf if size <= 3 * _MOST_EXACT_ROWS else samples
    factors = factorised(system.matrix, samples, PRODUCTS_PER_UNIT * (most_work + 1.0))
    work = int(factors.counts[PRODUCTS] // PRODUCTS_PER_UNIT)
    if work > most_work:
        return False, work
    directions = np.empty((_ITERATIONS + 1, size), np.float64)
    images, residual = np.empty((_ITERATIONS, size), np.float64), np.empty(size, np.float64)
    search = _Search(solution, np.empty(size, np.float64), residual, directions, images)
    first = _begin(system, search)
    for iteration in range(_ITERATIONS):
        stop_if_abandoned()
        substitute(factors, directions[iteration])
        work += int(factors.counts[LINKS])
        is_loose = factors.counts[SAMPLED] > 0 and iteration + 1 >= _FEWEST_ITERATIONS
        forcing = _FORCING if is_loose else _TIGHT_FORCING
        if _advance(system, search, iteration) <= forcing**2 * first:
            return True, work
    return False, work


@hot
def _dot(one: Floats, other: Floats) -> float:
    sums = broadcast(0.0)
    for index in range(0, one.size, WIDTH):
        sums += load(one, index, one.size) * load(other, index, one.size)
    return float(total(sums))


@hot
def _add(factor: float, terms: Floats, sums: Floats) -> None:
    for index in range(sums.size):
        sums[index] += factor * terms[index]


@hot
def _multiply(matrix: BlockMatrix, vector: Floats, image: Floats) -> None:
    row_sums, rows, _, _ = matrix
    for row in range(vector.size // 3):
        put_vector(apply(nth_block(row_sums, row), triple_at(vector, row)), image, 3 * row)
    for half in range(rows.size):
        across = added(triple_at(vector, rows[half ^ 1]), -1.0, triple_at(vector, rows[half]))
        add_triple(apply(half_at(matrix, half), across), image, rows[half])


@hot_kernel
def _begin(system: System, search: _Search) -> float:
    """Faint and strong flows must both converge, so half of the norm is weighted by the flow."""
    plain = by_flow = _TINY
    for index in range(system.rhs.size):
        plain += system.rhs[index] ** 2
        by_flow += system.variances[index] * system.rhs[index] ** 2
    for index in range(system.rhs.size):
        search.weights[index] = np.sqrt(1 + system.variances[index] * (plain / by_flow))
        search.solution[index], search.directions[0, index] = 0.0, system.rhs[index]
        search.residual[index] = search.weights[index] * system.rhs[index]
    return _dot(search.residual, search.residual)


@hot_kernel
def _advance(system: System, search: _Search, iteration: int) -> float:
    """Take this iteration's direction, leave the residual as the next, and return its square."""
    solution, weights, residual, directions, images = search
    direction, image = directions[iteration], images[iteration]
    _multiply(system.matrix, direction, image)
    for index in range(image.size):
        image[index] *= weights[index]
    for earlier in range(iteration):
        overlap = _dot(image, images[earlier])
        _add(-overlap, images[earlier], image)
        _add(-overlap, directions[earlier], direction)
    scale = 1 / np.sqrt(_dot(image, image) + _TINY)
    length = scale * _dot(image, residual)
    for index in range(image.size):
        image[index], direction[index] = scale * image[index], scale * direction[index]
        solution[index] += length * direction[index]
        residual[index] -= length * image[index]
        directions[iteration + 1, index] = residual[index] / weights[index]
    return _dot(residual, residual)
