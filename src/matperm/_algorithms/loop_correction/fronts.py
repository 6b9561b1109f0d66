"""Multifrontal LDLᵀ with saturated 3 x 3 pivots, its adjoint, and solving with it.

No library's factorisation lets its caller change a pivot. Without saturation the adjoint would be
selected inversion. A front is a dense matrix with three rows for each of its nodes.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.elimination_tree import Tree
from matperm._algorithms.loop_correction.edges import Symmetric
from matperm._algorithms.loop_correction.pivots import invert_pivot, pivot_adjoint
from matperm._algorithms.small import (
    Matrix,
    add_matrix,
    add_vector,
    added,
    apply,
    apply_transposed,
    matrix_at,
    plus,
    product,
    put_matrix,
    put_vector,
    scaled,
    times,
    transposed,
    vector_at,
)
from matperm._kernels.arrays import Floats, Indices, Integers
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.containers import filled, group_by
from matperm._kernels.lanes import WIDTH, Lanes, broadcast, fma, load, store

# Products work on this many columns at once. Rows are padded by as much, so that none is masked.
_STRIP = 3 * WIDTH
# One pass of a product reads the rows of this many nodes, which then stay in the cache.
_PANEL = 12


class Pattern(NamedTuple):
    """An order of elimination, and its fronts."""

    tree: Tree
    node_at: Indices  # By pivot
    lower: Indices  # By link: the pivots of its two ends
    upper: Indices
    link_start: Indices  # The links, by the earlier of their pivots
    links: Indices
    offset: Integers  # By supernode: where its front lies in ``Factors.rows``


class Factors(NamedTuple):
    pattern: Pattern
    rows: Floats  # Each front is built in place, and the next overwrites all but its pivots' rows.
    inverses: Floats  # By pivot
    stack: Floats
    place: Indices  # Each pivot's position in the current front
    multipliers: Floats  # For one pass of a product


class _Front(NamedTuple):
    first: int  # Its first pivot
    n_own: int
    size: int  # In nodes
    stride: int
    border_start: int


@jitable
def new_factors(tree: Tree, node_at: Indices, lower: Indices, upper: Indices) -> Factors:
    """Make room to eliminate the nodes in this order. The links join these pivots."""
    offset, room = np.empty(tree.order.size, np.int64), np.zeros(2, np.int64)
    _lay_out(tree, offset, room)
    link_start, links = group_by(np.minimum(lower, upper), node_at.size)
    return Factors(
        Pattern(tree, node_at, lower, upper, link_start, links, offset),
        np.empty(room[0], np.float64),
        np.empty(9 * node_at.size, np.float64),
        np.empty(room[1], np.float64),
        filled(node_at.size, 0),
        np.empty(9 * _PANEL, np.float64),
    )


@hot
def _front_of(tree: Tree, supernode: int) -> _Front:
    first, start = tree.first[supernode], tree.border.start[supernode]
    n_own = tree.first[supernode + 1] - first
    size = n_own + tree.border.start[supernode + 1] - start
    return _Front(first, n_own, size, 3 * size + _STRIP, start)


@hot
def _pivot_at(tree: Tree, front: _Front, position: int) -> int:
    if position < front.n_own:
        return front.first + position
    return int(tree.border.items[front.border_start + position - front.n_own])


@hot_kernel
def _lay_out(tree: Tree, offset: Integers, room: Integers) -> None:
    used = 0
    for step in range(tree.order.size - 1, -1, -1):
        supernode = tree.order[step]
        front, offset[supernode] = _front_of(tree, supernode), used
        room[0] = max(room[0], used + 3 * front.size * front.stride)
        room[1] = max(room[1], 9 * (tree.offset[supernode] + (front.size - front.n_own) ** 2))
        used += 3 * front.n_own * front.stride


@hot_kernel
def largest_front(tree: Tree) -> int:
    """In floats."""
    most = 0
    for supernode in range(tree.order.size):
        front = _front_of(tree, supernode)
        most = max(most, 3 * front.size * front.stride)
    return most


@hot
def _enter(factors: Factors, supernode: int) -> tuple[_Front, Floats]:
    tree = factors.pattern.tree
    front = _front_of(tree, supernode)
    for position in range(front.size):
        factors.place[_pivot_at(tree, front, position)] = position
    return front, factors.rows[factors.pattern.offset[supernode] :]


@hot
def _at(front: _Front, row: int, col: int) -> int:
    return 3 * (row * front.stride + col)


@hot
def _strip(values: Floats, start: int) -> tuple[Lanes, Lanes, Lanes]:
    return load(values, start), load(values, start + WIDTH), load(values, start + 2 * WIDTH)


@hot
def _put_strip(strip: tuple[Lanes, Lanes, Lanes], values: Floats, start: int) -> None:
    store(strip[0], values, start)
    store(strip[1], values, start + WIDTH)
    store(strip[2], values, start + 2 * WIDTH)


@hot
def _add_strip(
    sums: tuple[Lanes, Lanes, Lanes], multiplier: float, strip: tuple[Lanes, Lanes, Lanes]
) -> tuple[Lanes, Lanes, Lanes]:
    factor = broadcast(multiplier)
    return (
        fma(factor, strip[0], sums[0]),
        fma(factor, strip[1], sums[1]),
        fma(factor, strip[2], sums[2]),
    )


@hot_kernel
def _add_product(
    values: Floats, front: _Front, row: int, span: tuple[int, int], multipliers: Floats
) -> None:
    """Add to a node's three rows, from column ``span[1]`` on, the rows from node ``span[0]`` on.

    Each of those has three multipliers.
    """
    stride, source, target = front.stride, _at(front, span[0], 0), _at(front, row, 0)
    for col in range(3 * span[1], 3 * front.size, _STRIP):
        first, second = _strip(values, target + col), _strip(values, target + stride + col)
        third = _strip(values, target + 2 * stride + col)
        for depth in range(multipliers.size // 3):
            strip = _strip(values, source + depth * stride + col)
            first = _add_strip(first, multipliers[3 * depth], strip)
            second = _add_strip(second, multipliers[3 * depth + 1], strip)
            third = _add_strip(third, multipliers[3 * depth + 2], strip)
        _put_strip(first, values, target + col)
        _put_strip(second, values, target + stride + col)
        _put_strip(third, values, target + 2 * stride + col)


@hot
def _clear(values: Floats, size: int) -> None:
    for index in range(size):
        values[index] = 0.0


@hot
def _link_in(factors: Factors, index: int) -> tuple[int, int, int]:
    """A link, and the positions of its ends in the current front."""
    pattern, link = factors.pattern, factors.pattern.links[index]
    return link, factors.place[pattern.lower[link]], factors.place[pattern.upper[link]]


@hot
def _exchange(
    factors: Factors, child: int, front: _Front, values: Floats, is_forward: bool
) -> None:
    """Add a child's border from the stack to this front, or else copy it there from the front."""
    tree = factors.pattern.tree
    border = tree.border.items[tree.border.start[child] : tree.border.start[child + 1]]
    for row in range(border.size):
        for col in range(row if is_forward else 0, border.size):
            here = _at(front, factors.place[border[row]], factors.place[border[col]])
            there = 9 * (tree.offset[child] + row * border.size + col)
            if is_forward:
                add_matrix(matrix_at(factors.stack, there, 3), values, here, front.stride)
            else:
                put_matrix(matrix_at(values, here, front.stride), factors.stack, there, 3)


@hot_kernel
def factorise(matrix: Symmetric, flows: Floats, factors: Factors) -> float:
    """Return the log of the saturated determinant. ``flows`` says how each node saturates."""
    pattern, tree, log_determinant = factors.pattern, factors.pattern.tree, 0.0
    for step in range(tree.order.size - 1, -1, -1):
        supernode = tree.order[step]
        front, values = _enter(factors, supernode)
        first, n_own, size, stride, _ = front
        _clear(values, 3 * size * stride)
        for row in range(n_own):
            block = matrix_at(matrix.diagonal, 9 * pattern.node_at[first + row], 3)
            put_matrix(block, values, _at(front, row, row), stride)
        for index in range(pattern.link_start[first], pattern.link_start[first + n_own]):
            link, row, col = _link_in(factors, index)
            block = matrix_at(matrix.links, 9 * link, 3)
            place = _at(front, min(row, col), max(row, col))
            put_matrix(block if row < col else transposed(block), values, place, stride)
        for index in range(tree.children.start[supernode], tree.children.start[supernode + 1]):
            _exchange(factors, tree.children.items[index], front, values, True)
        log_determinant += _eliminate(factors, flows, front, values)
        waiting = factors.stack[9 * tree.offset[supernode] :]
        for row in range(size - n_own):
            for col in range(row, size - n_own):
                block = matrix_at(values, _at(front, n_own + row, n_own + col), stride)
                put_matrix(block, waiting, 9 * (row * (size - n_own) + col), 3)
    return log_determinant


@hot
def _eliminate(factors: Factors, flows: Floats, front: _Front, values: Floats) -> float:
    """Only the blocks on and above the diagonal are kept up to date."""
    log_determinant, multipliers = 0.0, factors.multipliers
    for start in range(0, front.n_own, _PANEL):
        stop = min(start + _PANEL, front.n_own)
        for row in range(start, front.size):
            count = min(row, stop) - start
            for earlier in range(start, start + count):
                inverse = matrix_at(factors.inverses, 9 * (front.first + earlier), 3)
                block = product(inverse, matrix_at(values, _at(front, earlier, row), front.stride))
                put_matrix(times(-1.0, block), multipliers, 9 * (earlier - start), 3)
            _add_product(values, front, row, (start, row), multipliers[: 9 * count])
            if row < stop:
                inverse, log_pivot = invert_pivot(
                    matrix_at(values, _at(front, row, row), front.stride),
                    flows[factors.pattern.node_at[front.first + row]],
                )
                put_matrix(inverse, factors.inverses, 9 * (front.first + row), 3)
                log_determinant += log_pivot
    return log_determinant


@hot_kernel
def differentiate(factors: Factors, flows: Floats, gradient: Symmetric, known: Floats) -> None:
    """Write the derivatives of ``factorise`` by its matrix, and replace the flows by theirs.

    A link's block is the derivative by one of its two copies. ``known`` has room for any front.
    """
    pattern, tree = factors.pattern, factors.pattern.tree
    for step in range(tree.order.size):
        supernode = tree.order[step]
        front, values = _enter(factors, supernode)
        first, n_own, size, stride, _ = front
        _clear(known, 3 * size * stride)
        waiting = factors.stack[9 * tree.offset[supernode] :]
        for row in range(size - n_own):
            for col in range(size - n_own):
                block = matrix_at(waiting, 9 * (row * (size - n_own) + col), 3)
                put_matrix(block, known, _at(front, n_own + row, n_own + col), stride)
        for row in range(n_own - 1, -1, -1):
            node, place = pattern.node_at[first + row], _at(front, row, row)
            by_inverse = _extend(factors, front, row, values, known)
            block, flows[node] = pivot_adjoint(
                matrix_at(values, place, stride), flows[node], by_inverse
            )
            put_matrix(block, known, place, stride)
            put_matrix(block, gradient.diagonal, 9 * node, 3)
        for index in range(pattern.link_start[first], pattern.link_start[first + n_own]):
            link, row, col = _link_in(factors, index)
            put_matrix(matrix_at(known, _at(front, row, col), stride), gradient.links, 9 * link, 3)
        for index in range(tree.children.start[supernode], tree.children.start[supernode + 1]):
            _exchange(factors, tree.children.items[index], front, known, False)


@hot
def _extend(factors: Factors, front: _Front, row: int, values: Floats, known: Floats) -> Matrix:
    """Find the derivatives by a pivot's row and column, and return that by its inverse."""
    stride, multipliers = front.stride, factors.multipliers
    for start in range(row + 1, front.size, _PANEL):
        count = min(_PANEL, front.size - start)
        for later in range(count):
            block = transposed(matrix_at(values, _at(front, row, start + later), stride))
            put_matrix(times(-1.0, block), multipliers, 9 * later, 3)
        _add_product(known, front, row, (start, row + 1), multipliers[: 9 * count])
    inverse = matrix_at(factors.inverses, 9 * (front.first + row), 3)
    by_inverse = times(0.0, inverse)
    for col in range(row + 1, front.size):
        block = matrix_at(known, _at(front, row, col), stride)
        own = transposed(matrix_at(values, _at(front, row, col), stride))
        by_inverse, block = plus(by_inverse, 1.0, product(block, own)), product(inverse, block)
        put_matrix(block, known, _at(front, row, col), stride)
        put_matrix(transposed(block), known, _at(front, col, row), stride)
    return times(0.5, plus(by_inverse, 1.0, transposed(by_inverse)))


@hot_kernel
def solve(factors: Factors, vector: Floats) -> None:
    """Multiply by the inverse of the factorised matrix, in place."""
    pattern, tree = factors.pattern, factors.pattern.tree
    for supernode in range(tree.order.size):
        front, values = _front_of(tree, supernode), factors.rows[pattern.offset[supernode] :]
        for row in range(front.n_own):
            inverse = matrix_at(factors.inverses, 9 * (front.first + row), 3)
            own = vector_at(vector, 3 * pattern.node_at[front.first + row])
            own = scaled(-1.0, apply(inverse, own))
            for col in range(row + 1, front.size):
                term = apply_transposed(matrix_at(values, _at(front, row, col), front.stride), own)
                add_vector(term, vector, 3 * pattern.node_at[_pivot_at(tree, front, col)])
    for supernode in range(tree.order.size - 1, -1, -1):
        front, values = _front_of(tree, supernode), factors.rows[pattern.offset[supernode] :]
        for row in range(front.n_own - 1, -1, -1):
            place = 3 * pattern.node_at[front.first + row]
            own = vector_at(vector, place)
            for col in range(row + 1, front.size):
                later = vector_at(vector, 3 * pattern.node_at[_pivot_at(tree, front, col)])
                block = matrix_at(values, _at(front, row, col), front.stride)
                own = added(own, -1.0, apply(block, later))
            inverse = matrix_at(factors.inverses, 9 * (front.first + row), 3)
            put_vector(apply(inverse, own), vector, place)
