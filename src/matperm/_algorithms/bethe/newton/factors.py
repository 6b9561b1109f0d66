"""An approximate factorisation of a sparse matrix of 3 x 3 blocks, in nearly linear time.

Eliminating a pivot links all its neighbours to each other. Where they are many, only a sample of
the new links is made, scaled up to be right on average, as in the approximate Cholesky
factorisation of Kyng and Sachdeva. The slow modes are nearly constant from block to block, so each
row of blocks keeps its exact sum, and a diagonal block is whatever makes up that sum.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.newton.blocks import BlockMatrix, add_half, half_at, put_half
from matperm._algorithms.small import (
    Matrix,
    Vector,
    add_block,
    add_triple,
    added,
    apply,
    dot,
    nth_block,
    pivoted_inverse,
    plus,
    product,
    put_block,
    put_vector,
    scaled,
    times,
    triple_at,
)
from matperm._kernels.arrays import Floats, Indices, Integers
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.containers import filled
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import FREE

# The factors start with room for this many links for each link and each row of the matrix.
_ROOM = 6
# The kernel returns to hear Ctrl-C after about this many products of blocks.
_PRODUCTS_PER_CALL = 2**22
# The degree of the pivots rises once a pass over the rows eliminates less than this share of them.
_LEAST_SHARE = 0.125
# Sampling begins with the first pivot that has more neighbours, so narrow bands are exact.
_MOST_EXACT_DEGREE = 8
# Among more than this many neighbours for each sample, only about half this many get all theirs.
_CROWD = 16
_GOLDEN_RATIO = 0.6180339887498949
# The places in ``Factors.counts``. SAMPLED counts the links that were left to chance.
LINKS, SAMPLED, PRODUCTS, _PIVOTS, _WAITING, _READ, _KEPT, _MOST_DEGREE = range(8)


class Factors(NamedTuple):
    """The matrix is eliminated in place, and each pivot's row sum gives way to its inverse."""

    matrix: BlockMatrix
    order: Indices  # The rows, as they were eliminated
    start: Indices  # By pivot: where its halves are in ``listed``
    listed: Indices
    counts: Integers


class _Workspace(NamedTuple):
    """A row has two linked lists, of its even and of its odd halves."""

    waiting: Indices  # The other rows stay in their order, which keeps neighbours near in memory.
    head: Indices
    following: Indices  # By half
    degree: Indices  # FREE once the row is eliminated
    place: Indices  # Each row's place among the pivot's neighbours, or FREE
    is_linked: Indices  # Whether each pair of those has a link already
    near: Floats  # By neighbour: the pivot's inverse times their block
    strengths: Floats  # By neighbour: the sizes of that product's three rows
    ranked: Indices  # The neighbours, strongest first
    samples: float


@jitable
def factorised(matrix: BlockMatrix, samples: float, most_products: float) -> Factors:
    """Each of a pivot's neighbours gets about ``samples`` links. With infinity, this is exact.

    Factors that count more than ``most_products`` products of blocks may be unfinished.
    """
    room = _ROOM * (matrix.rows.size // 2 + matrix.row_sums.size // 9)
    factors, space = _started(matrix, room, samples)
    while (
        factors.counts[_PIVOTS] < factors.order.size and factors.counts[PRODUCTS] <= most_products
    ):
        stop_if_abandoned()
        if not _eliminate_some(factors, space):
            wasted = factors.counts[PRODUCTS]
            factors, space = _started(matrix, 4 * factors.listed.size, samples)
            factors.counts[PRODUCTS] = wasted
    return factors


@jitable
def _started(matrix: BlockMatrix, n_links: int, samples: float) -> tuple[Factors, _Workspace]:
    size = matrix.row_sums.size // 9
    rows, halves = (
        np.empty(2 * n_links, np.int32),
        np.empty(2 * matrix.side**2 * n_links, np.float64),
    )
    factors = Factors(
        BlockMatrix(np.empty(9 * size, np.float64), rows, halves, matrix.side),
        np.empty(size, np.int32),
        np.empty(size + 1, np.int32),
        np.empty(n_links, np.int32),
        np.zeros(8, np.int64),
    )
    space = _Workspace(
        np.empty(size, np.int32),
        filled(2 * size, FREE),
        np.empty(2 * n_links, np.int32),
        filled(size, 0),
        filled(size, FREE),
        np.empty(n_links, np.int32),
        np.empty(9 * size, np.float64),
        np.empty(3 * size, np.float64),
        np.empty(size, np.int32),
        samples,
    )
    _load(matrix, factors, space)
    return factors, space


@hot_kernel
def _load(matrix: BlockMatrix, factors: Factors, space: _Workspace) -> None:
    for index in range(matrix.row_sums.size):
        factors.matrix.row_sums[index] = matrix.row_sums[index]
    for row in range(factors.order.size):
        space.waiting[row] = row
    for half in range(matrix.rows.size):
        space.degree[matrix.rows[half]] += 1
    for half in range(0, matrix.rows.size, 2):
        first = half + (space.degree[matrix.rows[half]] > space.degree[matrix.rows[half + 1]])
        for side in range(2):
            _enter(factors, space, half + side, matrix.rows[first ^ side])
            put_half(half_at(matrix, first ^ side), factors.matrix, half + side)
    factors.start[0], factors.counts[LINKS] = 0, matrix.rows.size // 2
    # Starting at the mean degree adds little fill, and spares many passes through memory.
    factors.counts[_MOST_DEGREE] = matrix.rows.size // max(factors.order.size, 1)
    factors.counts[_WAITING] = factors.order.size


@hot
def _enter(factors: Factors, space: _Workspace, half: int, row: int) -> None:
    """The even half belongs to the row of lower degree, so a hub's even list stays short."""
    factors.matrix.rows[half], head = row, 2 * row + (half & 1)
    space.following[half], space.head[head] = space.head[head], half


@hot_kernel
def _eliminate_some(factors: Factors, space: _Workspace) -> bool:
    """Pass over the rows again and again, eliminating those of low degree, while there is room."""
    counts, order = factors.counts, factors.order
    last = counts[PRODUCTS] + _PRODUCTS_PER_CALL
    while counts[_PIVOTS] < order.size and counts[PRODUCTS] < last:
        if counts[_READ] == counts[_WAITING]:
            if counts[_KEPT] > (1 - _LEAST_SHARE) * counts[_WAITING]:
                counts[_MOST_DEGREE] += 1 + counts[_MOST_DEGREE] // 8
            counts[_READ], counts[_WAITING], counts[_KEPT] = 0, counts[_KEPT], 0
        row, pivot = space.waiting[counts[_READ]], counts[_PIVOTS]
        degree = space.degree[row]
        if degree <= counts[_MOST_DEGREE]:
            if counts[LINKS] + degree * degree > factors.listed.size:
                return False
            order[pivot] = row
            factors.start[pivot + 1] = factors.start[pivot] + degree
            _eliminate(factors, space, row, factors.listed[factors.start[pivot] :][:degree])
            counts[_PIVOTS], counts[PRODUCTS] = pivot + 1, counts[PRODUCTS] + 1 + degree * degree
        else:
            space.waiting[counts[_KEPT]] = row
            counts[_KEPT] += 1
        counts[_READ] += 1
    return True


@hot
def _eliminate(factors: Factors, space: _Workspace, row: int, listed: Indices) -> None:
    (row_sums, rows, _, _), count = factors.matrix, 0
    diagonal = row_sum = nth_block(row_sums, row)
    for head in range(2 * row, 2 * row + 2):
        half = space.head[head]
        while half != FREE:
            if space.degree[np.uint32(rows[np.uint32(half ^ 1)])] != FREE:
                listed[count], count = half, count + 1
                diagonal = plus(diagonal, -1.0, half_at(factors.matrix, half))
            half = space.following[np.uint32(half)]
    inverse, space.degree[row] = pivoted_inverse(diagonal), FREE
    put_block(inverse, row_sums, row)
    inverse = times(-1.0, inverse)
    row_sum = product(inverse, row_sum)
    for place in range(count):
        half, other = listed[place], rows[listed[place] ^ 1]
        space.place[other], space.degree[other] = place, space.degree[other] - 1
        block = product(inverse, half_at(factors.matrix, half))
        put_block(block, space.near, place)
        strength = _size(block[0]), _size(block[1]), abs(block[2][2])
        put_vector(strength, space.strengths, 3 * place)
        add_block(product(half_at(factors.matrix, half ^ 1), row_sum), row_sums, other)
    _update_links(factors, space, listed)
    _sample_links(factors, space, listed)
    for half in listed:
        space.place[rows[half ^ 1]] = FREE


@hot
def _size(row: Vector) -> float:
    return abs(row[0]) + abs(row[1]) + abs(row[2])


@hot
def _fill(factors: Factors, space: _Workspace, half: int, place: int) -> Matrix:
    """What passes through the pivot, from the neighbour across ``half`` to the one at ``place``."""
    return product(half_at(factors.matrix, half ^ 1), nth_block(space.near, place))


@hot
def _update_links(factors: Factors, space: _Workspace, listed: Indices) -> None:
    """Add the fill to the links that the neighbours have already, and forget their dead ones."""
    rows, count = factors.matrix.rows, listed.size
    for index in range(count * count):
        space.is_linked[index] = False
    for first in range(count):
        head, last = 2 * rows[listed[first] ^ 1], FREE
        half = space.head[head]
        while half != FREE:
            other, following = (
                np.uint32(rows[np.uint32(half + 1)]),
                space.following[np.uint32(half)],
            )
            if space.degree[other] != FREE:
                last, second = half, space.place[other]
                if second != FREE:
                    add_half(_fill(factors, space, listed[first], second), factors.matrix, half)
                    add_half(_fill(factors, space, listed[second], first), factors.matrix, half + 1)
                    space.is_linked[first * count + second] = True
                    space.is_linked[second * count + first] = True
            elif last == FREE:
                space.head[head] = following
            else:
                space.following[last] = following
            half = following


@hot
def _sample_links(factors: Factors, space: _Workspace, listed: Indices) -> None:
    """Each neighbour samples its links to the stronger ones, in proportion to their strengths.

    A path through the pivot comes in by one's ``into``, and goes on by the other's ``out``. In a
    crowd, a link that is a small share of both its rows gets fewer, which keeps the degrees low.
    """
    count, ranked, stronger, whole = listed.size, space.ranked, (0.0, 0.0, 0.0), 0.0
    for place in range(count):
        size, rank = _size(triple_at(space.strengths, place)), place
        while rank and _size(triple_at(space.strengths, ranked[rank - 1])) < size:
            ranked[rank], rank = ranked[rank - 1], rank - 1
        ranked[rank], whole = place, whole + size
    most_exact = space.samples + 2 if factors.counts[SAMPLED] else _MOST_EXACT_DEGREE
    samples, n_sampled = space.samples if count > most_exact else np.inf, 0
    for rank in range(count):
        first = ranked[rank]
        out, into, closed = triple_at(space.strengths, first)
        back = half_at(factors.matrix, listed[first] ^ 1)
        share = max((out + into + closed) / whole, (_size(back[0]) + _size(back[1])) / 2)
        wanted = samples * (min(1.0, _CROWD / 2 * share) if count > _CROWD * samples else 1.0)
        chances = scaled(wanted / dot((into, out, closed), stronger), (into, out, closed))
        stronger = added(stronger, 1.0, (out, into, closed))
        passed = (factors.counts[LINKS] + rank) * _GOLDEN_RATIO
        passed -= np.floor(passed)
        for second in ranked[:rank]:
            chance = dot(chances, triple_at(space.strengths, second))
            chance = chance if chance < 1 else 1.0
            is_new = 1 - space.is_linked[np.uint32(first * count + second)]
            passed, n_sampled = passed + chance * is_new, n_sampled + is_new * (chance < 1)
            if passed >= 1:
                passed -= 1
                _link(factors, space, listed, (first, second), 1 / chance)
    factors.counts[SAMPLED] += n_sampled


@hot
def _link(
    factors: Factors, space: _Workspace, listed: Indices, places: tuple[int, int], scale: float
) -> None:
    rows, (first, second) = factors.matrix.rows, places
    is_odd = space.degree[rows[listed[first] ^ 1]] > space.degree[rows[listed[second] ^ 1]]
    half = 2 * factors.counts[LINKS] + is_odd
    for _ in range(2):
        row = rows[listed[first] ^ 1]
        _enter(factors, space, half, row)
        put_half(times(scale, _fill(factors, space, listed[first], second)), factors.matrix, half)
        space.degree[row] += 1
        first, second, half = second, first, half ^ 1
    factors.counts[LINKS] += 1


@hot_kernel
def substitute(factors: Factors, vector: Floats) -> None:
    """Multiply by the inverse of the factorised matrix, in place."""
    (inverses, rows, _, _), start = factors.matrix, factors.start
    for pivot in range(factors.order.size):
        row = factors.order[pivot]
        own = scaled(-1.0, apply(nth_block(inverses, row), triple_at(vector, row)))
        for half in factors.listed[start[pivot] : start[pivot + 1]]:
            add_triple(
                apply(half_at(factors.matrix, half ^ 1), own), vector, rows[np.uint32(half ^ 1)]
            )
    for pivot in range(factors.order.size - 1, -1, -1):
        row = factors.order[pivot]
        own = triple_at(vector, row)
        for half in factors.listed[start[pivot] : start[pivot + 1]]:
            known = triple_at(vector, rows[np.uint32(half ^ 1)])
            own = added(own, -1.0, apply(half_at(factors.matrix, half), known))
        put_vector(apply(nth_block(inverses, row), own), vector, 3 * row)
