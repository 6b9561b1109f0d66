"""Saturated pivots: the one place where the correction departs from a determinant.

A pivot is a node's block, less the loops that return to it through earlier nodes. With the third
unknown eliminated it is ``[[a, q], [q, b]]``, and a soft mode shows in one of two ways.

- Where no flow circulates, q is 1 - r for loops of total weight r. The determinant counts them as
  1 / (1 - r), but a node lies on one cycle at most. So they count as 1 + r, and a later loop that
  passes through the node, and excludes them, is divided by that.
- Where flow circulates, scaling its rows against its columns costs nothing, and q² - ab is 0. That
  mode is an angle, so its integral levels off at 2π, which puts a floor of q / (2π flow) under it.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.small import (
    Matrix,
    Vector,
    added,
    apply,
    dot,
    outer,
    plus,
    product,
    scaled,
    transposed,
)
from matperm._kernels.compile import hot

# In place of a node's flow, these ask for its pivot as it is, and as a linear response needs it.
UNSATURATED, STIFFENED = -1.0, -2.0
# The response is solved with this stiffness in the mode that changes nothing.
_LEAST_STIFFNESS = 1e-8
# The first rule has faded into the second when the flow times q is this. On a flat matrix that
# product is 0.5. This and the highest floor were set on the benchmark families.
_CIRCULATING, _HIGHEST_FLOOR = 0.25, 0.2
# Pivots no further below 0 than this are the rounding of a soft mode. Lower ones keep their signs.
_NOISE = 0.01
_NONE, _THIRD = (0.0, 0.0, 0.0), (0.0, 0.0, 1.0)
_BY_Q, _BY_AB, _BY_FLOW = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), _THIRD


class _Pivot(NamedTuple):
    projection: Matrix  # It eliminates the third unknown.
    reduced: Matrix  # [[a, q], [q, b]], padded with zeros
    third: float


class _Dual(NamedTuple):
    """A number with its derivatives by q, by ab and by the node's flow."""

    value: float
    slope: Vector


class _Saturated(NamedTuple):
    determinant: _Dual  # What the value counts
    q: _Dual  # With the next, what later pivots see
    divisor: _Dual


@hot
def _reduce(block: Matrix) -> _Pivot:
    third = block[2][2]
    first, second = block[0][2] / third, block[1][2] / third
    a, b = block[0][0] - first * block[0][2], block[1][1] - second * block[1][2]
    q = block[0][1] - first * block[1][2]
    projection = (1.0, 0.0, -first), (0.0, 1.0, -second), _NONE
    return _Pivot(projection, ((a, q, 0.0), (q, b, 0.0), _NONE), third)


@hot
def _joined(value: float, by_x: float, x: _Dual, by_y: float, y: _Dual) -> _Dual:
    """The chain rule, for a function of x and y."""
    return _Dual(value, added(scaled(by_x, x.slope), by_y, y.slope))


@hot
def _determinant(q: _Dual, ab: _Dual, floor: _Dual) -> _Dual:
    """Huber's function joins the floor to the determinant smoothly."""
    plain = _joined(q.value**2 - ab.value, 2 * q.value, q, -1.0, ab)
    if not -min(_NOISE, 2 * floor.value) < plain.value < 2 * floor.value:
        return plain
    ratio = plain.value / (2 * floor.value)
    return _joined(floor.value * (1 + ratio**2), ratio, plain, 1 - ratio**2, floor)


@hot
def _saturate(reduced: Matrix, node_flow: float) -> _Saturated:
    value = reduced[0][1] + _LEAST_STIFFNESS * (node_flow == STIFFENED)
    q, ab = _Dual(value, _BY_Q), _Dual(reduced[0][0] * reduced[1][1], _BY_AB)
    flow, floor = _Dual(node_flow, _BY_FLOW), _Dual(0.0, _NONE)
    if node_flow < 0 or q.value < -_NOISE:
        return _Saturated(_determinant(q, ab, floor), q, _determinant(q, ab, floor))
    left = 1 - node_flow * q.value / _CIRCULATING
    idle = _joined(left, -node_flow / _CIRCULATING, q, -q.value / _CIRCULATING, flow)
    idle, r = idle if left > 0 else floor, max(1 - q.value, 0.0)
    fade, gain = idle.value**2, r * r / (1 + r)
    by_q = 1 - fade * (1 - 1 / (1 + r) ** 2)
    counted = _joined(q.value + fade * gain, by_q, q, 2 * idle.value * gain, idle)
    by_q, by_idle = 1 - 2 * fade**2 * (r > 0), 8 * r * fade * idle.value
    passed = _joined(q.value + 2 * r * fade**2, by_q, q, by_idle, idle)
    floor, turn = _Dual(_HIGHEST_FLOOR, _NONE), 2 * math.pi * node_flow
    if counted.value < _HIGHEST_FLOOR * turn:
        level = counted.value / turn
        floor = _joined(level, 1 / turn, counted, -level / node_flow, flow)
    floor = _joined((1 - fade) * floor.value, 1 - fade, floor, -2 * idle.value * floor.value, idle)
    return _Saturated(_determinant(counted, ab, floor), passed, _determinant(passed, ab, floor))


@hot
def _reduced_inverse(reduced: Matrix, saturated: _Saturated) -> Matrix:
    share = 1 / saturated.divisor.value
    across = share * saturated.q.value
    return (-share * reduced[1][1], across, 0.0), (across, -share * reduced[0][0], 0.0), _NONE


@hot
def _sandwich(inner: Matrix, around: Matrix) -> Matrix:
    return product(transposed(around), product(inner, around))


@hot
def invert_pivot(block: Matrix, flow: float) -> tuple[Matrix, float]:
    """Return the saturated pivot's inverse, and the log of the size of its determinant."""
    projection, reduced, third = _reduce(block)
    saturated = _saturate(reduced, flow)
    inverse = _sandwich(_reduced_inverse(reduced, saturated), projection)
    log_size = np.log(abs(saturated.determinant.value * third))
    return plus(inverse, 1 / third, outer(_THIRD, _THIRD)), log_size


@hot
def pivot_adjoint(block: Matrix, flow: float, by_inverse: Matrix) -> tuple[Matrix, float]:
    """Differentiate that log, plus ``by_inverse`` times that inverse, by the block and the flow."""
    projection, reduced, third = _reduce(block)
    determinant, q, divisor = saturated = _saturate(reduced, flow)
    inverse, share = _reduced_inverse(reduced, saturated), 1 / divisor.value
    first, second, _ = _sandwich(by_inverse, transposed(projection))
    by_divisor = -share * (dot(first, inverse[0]) + dot(second, inverse[1]))
    passed = _joined(0.0, share * (first[1] + second[0]), q, by_divisor, divisor)
    by_q, by_ab, by_flow = added(passed.slope, 1 / determinant.value, determinant.slope)
    by_a, by_b = by_ab * reduced[1][1] - share * second[1], by_ab * reduced[0][0] - share * first[0]
    slope = _sandwich(((by_a, by_q / 2, 0.0), (by_q / 2, by_b, 0.0), _NONE), projection)
    turn = outer(apply(_sandwich(inverse, projection), by_inverse[2]), _THIRD)
    slope = plus(slope, -1 / third, plus(turn, 1.0, transposed(turn)))
    return plus(slope, (1 - by_inverse[2][2] / third) / third, outer(_THIRD, _THIRD)), by_flow
