"""Saturated pivots: the one place where the correction departs from a determinant.

A pivot is a node's block, less the loops that return to it through earlier nodes. With the third
unknown eliminated it is ``[[a, q], [q, b]]``, and a soft mode shows in one of two ways.

- Where no flow circulates, q is 1 - r for loops of total weight r. The determinant counts them as
  1 / (1 - r), but a node lies on one cycle at most, so they count as 1 + r. If the node is frozen,
  a later loop that passes through it, and excludes them, is divided by that.
- Where flow circulates, scaling its rows against its columns costs nothing, and q² - ab is 0. That
  mode is an angle, so its integral levels off at 2π, which puts a floor under the determinant.

The second rule takes over as ab / q² grows from 0 to 1. That ratio is 1 as soon as any flow
circulates, however little.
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
    inverse_and_determinant,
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
# A soft mode's q is at most about a half. Beside an edge's pole, q is far larger with no such mode.
_LARGEST_SOFT_Q = 0.7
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
def _determinant(q: _Dual, ab: _Dual) -> _Dual:
    return _joined(q.value**2 - ab.value, 2 * q.value, q, -1.0, ab)


@hot
def _counted(q: _Dual, flow: _Dual) -> _Dual:
    """Take q from 1 - r to 1 / (1 + r). That fades out by a flat matrix's q times flow, a half."""
    r, idle = max(1 - q.value, 0.0), max(1 - 2 * flow.value * q.value, 0.0)
    gain = r * r / (1 + r)
    by_q = 1 - idle**2 * (1 - 1 / (1 + r) ** 2) - 4 * idle * gain * flow.value
    return _joined(q.value + idle**2 * gain, by_q, q, -4 * idle * gain * q.value, flow)


@hot
def _floor(q: _Dual, flow: _Dual) -> _Dual:
    """The angle gives q / (2π flow).

    The rest matters where flow only just circulates. Its variance is then larger than a node that
    carries one cycle or none can have.
    """
    soft, still = min(q.value, _LARGEST_SOFT_Q), max(1 - flow.value, 0.0)
    slack = max(1 - 2 * q.value, 0.0)
    by_q = (q.value < _LARGEST_SOFT_Q) / flow.value - 2 * still**2 * slack
    by_flow, turn = -soft / flow.value**2 - still * slack**2, 2 * math.pi
    value = soft / flow.value + (still * slack) ** 2 / 2
    return _joined(value / turn, by_q / turn, q, by_flow / turn, flow)


@hot
def _floored(plain: _Dual, floor: _Dual) -> _Dual:
    """Huber's function joins the floor to the determinant smoothly."""
    if not -min(_NOISE, 2 * floor.value) < plain.value < 2 * floor.value:
        return plain
    ratio = plain.value / (2 * floor.value)
    return _joined(floor.value * (1 + ratio**2), ratio, plain, 1 - ratio**2, floor)


@hot
def _circulation(q: _Dual, ab: _Dual) -> _Dual:
    """Rise smoothly from 0 to 1 with ab / q²."""
    if not 0 < ab.value < q.value**2:
        return _Dual(1.0 if ab.value > 0 else 0.0, _NONE)
    ratio = ab.value / q.value**2
    rise = 6 * ratio * (1 - ratio) / q.value**2
    return _joined(ratio**2 * (3 - 2 * ratio), -2 * rise * ratio * q.value, q, rise, ab)


@hot
def _mixed(first: _Dual, second: _Dual, share: _Dual) -> _Dual:
    gap = _joined(second.value - first.value, 1.0, second, -1.0, first)
    step = _joined(share.value * gap.value, share.value, gap, gap.value, share)
    return _joined(first.value + step.value, 1.0, first, 1.0, step)


@hot
def _saturate(reduced: Matrix, node_flow: float) -> _Saturated:
    value = reduced[0][1] + _LEAST_STIFFNESS * (node_flow == STIFFENED)
    q, ab = _Dual(value, _BY_Q), _Dual(reduced[0][0] * reduced[1][1], _BY_AB)
    plain, flow = _determinant(q, ab), _Dual(node_flow, _BY_FLOW if node_flow else _NONE)
    if node_flow < 0 or q.value < -_NOISE:
        return _Saturated(plain, q, plain)
    counted = _determinant(_counted(q, flow), ab)
    if node_flow == 0:
        passed = q if q.value > 1 else _Dual(2 - q.value, scaled(-1.0, _BY_Q))
        return _Saturated(counted, passed, _determinant(passed, ab))
    floored, share = _floored(plain, _floor(q, flow)), _circulation(q, ab)
    return _Saturated(_mixed(counted, floored, share), q, _mixed(plain, floored, share))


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
    if flow == UNSATURATED:  # Between two busy edges, the third unknown's own entry is nearly 0.
        inverse, determinant = inverse_and_determinant(block)
        return inverse, np.log(abs(determinant))
    projection, reduced, third = _reduce(block)
    saturated = _saturate(reduced, flow)
    inverse = _sandwich(_reduced_inverse(reduced, saturated), projection)
    log_size = np.log(abs(saturated.determinant.value * third))
    return plus(inverse, 1 / third, outer(_THIRD, _THIRD)), log_size


@hot
def pivot_adjoint(block: Matrix, flow: float, by_inverse: Matrix) -> tuple[Matrix, float]:
    """Differentiate that log, plus ``by_inverse`` times that inverse, by the block and the flow."""
    if flow == UNSATURATED:
        inverse = inverse_and_determinant(block)[0]
        return plus(inverse, -1.0, _sandwich(by_inverse, inverse)), 0.0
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
