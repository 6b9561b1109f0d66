"""Vectors of three floats and 3 x 3 matrices, as tuples, which compiled code keeps in registers.

H is the Hessian of a node's log weight, and is its own inverse.
"""

import math
from typing import Any

import numpy as np

from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot

Vector = tuple[float, float, float]
Matrix = tuple[Vector, Vector, Vector]

IDENTITY = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
H = ((0.0, 1.0, 0.0), (1.0, 0.0, 0.0), (0.0, 0.0, -1.0))


@hot
def vector_at(flat: Floats, start: int) -> Vector:
    return flat[start], flat[start + 1], flat[start + 2]


@hot
def put_vector(value: Vector, flat: Floats, start: int) -> None:
    flat[start], flat[start + 1], flat[start + 2] = value


@hot
def add_vector(value: Vector, flat: Floats, start: int) -> None:
    put_vector(added(vector_at(flat, start), 1.0, value), flat, start)


@hot
def matrix_at(flat: Floats, start: int, stride: int) -> Matrix:
    second, third = start + stride, start + 2 * stride
    return vector_at(flat, start), vector_at(flat, second), vector_at(flat, third)


@hot
def put_matrix(value: Matrix, flat: Floats, start: int, stride: int) -> None:
    put_vector(value[0], flat, start)
    put_vector(value[1], flat, start + stride)
    put_vector(value[2], flat, start + 2 * stride)


@hot
def add_matrix(value: Matrix, flat: Floats, start: int, stride: int) -> None:
    put_matrix(plus(matrix_at(flat, start, stride), 1.0, value), flat, start, stride)


@hot
def _start(index: int, size: int) -> Any:
    """Where an item of a flat list begins. With no sign, it spares Numba a test for each float."""
    return size * np.int64(np.uint32(index))


@hot
def triple_at(flat: Floats, index: int) -> Vector:
    return vector_at(flat, _start(index, 3))


@hot
def add_triple(value: Vector, flat: Floats, index: int) -> None:
    add_vector(value, flat, _start(index, 3))


@hot
def nth_block(flat: Floats, index: int) -> Matrix:
    return matrix_at(flat, _start(index, 9), 3)


@hot
def put_block(value: Matrix, flat: Floats, index: int) -> None:
    put_matrix(value, flat, _start(index, 9), 3)


@hot
def add_block(value: Matrix, flat: Floats, index: int) -> None:
    add_matrix(value, flat, _start(index, 9), 3)


@hot
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@hot
def scaled(factor: float, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@hot
def added(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@hot
def flipped(a: Vector) -> Vector:
    """H a."""
    return a[1], a[0], -a[2]


@hot
def apply(a: Matrix, b: Vector) -> Vector:
    return dot(a[0], b), dot(a[1], b), dot(a[2], b)


@hot
def apply_transposed(a: Matrix, b: Vector) -> Vector:
    return added(added(scaled(b[0], a[0]), b[1], a[1]), b[2], a[2])


@hot
def outer(a: Vector, b: Vector) -> Matrix:
    return scaled(a[0], b), scaled(a[1], b), scaled(a[2], b)


@hot
def times(factor: float, a: Matrix) -> Matrix:
    return scaled(factor, a[0]), scaled(factor, a[1]), scaled(factor, a[2])


@hot
def plus(a: Matrix, factor: float, b: Matrix) -> Matrix:
    return added(a[0], factor, b[0]), added(a[1], factor, b[1]), added(a[2], factor, b[2])


@hot
def product(a: Matrix, b: Matrix) -> Matrix:
    return apply_transposed(b, a[0]), apply_transposed(b, a[1]), apply_transposed(b, a[2])


@hot
def transposed(a: Matrix) -> Matrix:
    return (a[0][0], a[1][0], a[2][0]), (a[0][1], a[1][1], a[2][1]), (a[0][2], a[1][2], a[2][2])


@hot
def flip_rows(a: Matrix) -> Matrix:
    """H a."""
    return a[1], a[0], scaled(-1.0, a[2])


@hot
def flip_cols(a: Matrix) -> Matrix:
    """a H."""
    return flipped(a[0]), flipped(a[1]), flipped(a[2])


@hot
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@hot
def inverse_and_determinant(a: Matrix) -> tuple[Matrix, float]:
    cofactors = _cross(a[1], a[2]), _cross(a[2], a[0]), _cross(a[0], a[1])
    determinant = dot(a[0], cofactors[0])
    return times(1 / determinant, transposed(cofactors)), determinant


@hot
def pivoted_inverse(a: Matrix) -> Matrix:
    """Cofactors alone lose all precision near rank one, so one step of elimination comes first.

    The inverse of a singular matrix is 0.
    """
    first, (top, middle, bottom) = a[0], transposed(a)[0]
    for column in transposed(a):
        if abs(column[0]) > abs(top):
            top, middle, bottom = column
    second, third = middle / top, bottom / top
    reduced = first, added(a[1], -second, first), added(a[2], -third, first)
    inverse, determinant = inverse_and_determinant(reduced)
    if not 0 < abs(determinant) < math.inf:
        return times(0.0, IDENTITY)
    return product(inverse, ((1.0, 0.0, 0.0), (-second, 1.0, 0.0), (-third, 0.0, 1.0)))
