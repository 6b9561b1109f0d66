"""Glynn's formula: the permanent is the mean, over row signs δ, of ∏δ · ∏_j Σ_i δ_i a_ij.

The first rows' signs vary across the lanes, and the next three across the eight vectors of a
*tile*. The others follow a Gray code from tile to tile, and the last row's is fixed. Any range of
tiles can be summed by itself. Entries lie on a grid that makes every signed sum exact, so the Gray
code does not drift, and only the products round.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from matperm._methods.exact.balance import EPS, Dense, Shape, aligned, padded
from matperm._methods.exact.modular import multiply, reduce
from matperm._runtime.arrays import Floats
from matperm._runtime.compile import hot, hot_kernel, jitable
from matperm._runtime.elementary import add_exactly
from matperm._runtime.lanes import WIDTH, Lanes, broadcast, load, magnitude, store, total

LANE_ROWS = WIDTH.bit_length() - 1
_TILE_ROWS = LANE_ROWS + 3
SMALLEST = _TILE_ROWS + 1
# Tiles are numbered in 64 bits. Time runs out long before.
LARGEST = 64
# [row, lane]: each lane's sign for the first rows, and then the product of those.
_LANE_SIGNS = 1.0 - 2 * (np.arange(WIDTH) >> np.arange(LANE_ROWS)[:, None] & 1)
_LANE_SIGNS = np.append(_LANE_SIGNS, _LANE_SIGNS.prod(axis=0))
_PARITY = LANE_ROWS * WIDTH

Quad = tuple[Lanes, Lanes, Lanes, Lanes]


class Tables(NamedTuple):
    """Room for one thread's sums over a matrix of ``n`` rows."""

    low: Floats  # [column, 4, lane]: signed sums of the first rows
    high: Floats  # [2, column]: of the others, for both signs of the tile's last row
    prefixes: Floats  # [column, 8, lane]; for minors, like the next
    moments: Floats  # [row - LANE_ROWS, column, lane]; the last row holds the running total


@jitable
def new_tables(n: int, minors: bool) -> Tables:
    column = n * WIDTH
    room = aligned(4 * column + 2 * padded(n) + minors * (n + 9) * column)
    high, prefixes = 4 * column, 4 * column + 2 * padded(n)
    return Tables(room, room[high:], room[prefixes:], room[prefixes + minors * 8 * column :])


@jitable
def tile_count(n: int) -> int:
    return 1 << (n - SMALLEST)


@jitable
def seconds(n: int, minors: bool) -> float:
    """The fixed cost model, for one core."""
    return (n + 3) * (4 if minors else 1) * 2.6e-10 / WIDTH * 2.0 ** (n - 2)


@jitable
def error_bound(n: int, value: float, size: float) -> float:
    """The relative error of a balanced matrix's ``value``, whose terms' magnitudes sum to ``size``.

    It is infinite if they cancel much more than those of a flat matrix, the worst known.
    """
    if not 0 < size <= value * max(2e3, 0.4 * math.exp(0.4 * n)):
        return np.inf
    # Products round n times. The grid moves each of n² entries, by EPS / 2 times a minor.
    return EPS * n * (size / value + 16 * n)


@hot_kernel
def snap(shape: Shape, entries: Floats, snapped: Floats) -> None:
    """Round to multiples of EPS. Columns sum to 1, so their signed sums are then exact."""
    for start in range(0, shape.n_rows * shape.stride, WIDTH):
        store((load(entries, start) + 1.0) - 1.0, snapped, start)


@hot
def _sign(tile: int, row: int) -> float:
    return 1.0 - 2 * ((tile ^ (tile >> 1)) >> (row - _TILE_ROWS) & 1)


@hot
def _start(a: Floats, n: int, tables: Tables, tile: int) -> None:
    stride = padded(n)
    for col in range(n):
        sums = broadcast(0.0)
        for row in range(LANE_ROWS):
            sums += load(_LANE_SIGNS, row * WIDTH) * a[row * stride + col]
        first, second = a[LANE_ROWS * stride + col], a[(LANE_ROWS + 1) * stride + col]
        store(sums + (second + first), tables.low, 4 * col * WIDTH)
        store(sums + (second - first), tables.low, (4 * col + 1) * WIDTH)
        store(sums - (second - first), tables.low, (4 * col + 2) * WIDTH)
        store(sums - (second + first), tables.low, (4 * col + 3) * WIDTH)
    for col in range(0, stride, WIDTH):
        sums = broadcast(0.0)
        for row in range(_TILE_ROWS, n):
            sums += load(a, row * stride + col) * _sign(tile, row)
        last = load(a, (_TILE_ROWS - 1) * stride + col)
        store(sums + last, tables.high, col)
        store(sums - last, tables.high, stride + col)


@hot
def _flipping_row(tile: int) -> int:
    """The row whose sign differs in the next tile."""
    return _TILE_ROWS + int(trailing_zeros(tile + 1))


@hot
def _advance(a: Floats, stride: int, high: Floats, tile: int) -> None:
    row = _flipping_row(tile)
    step = -2 * _sign(tile, row)
    for col in range(0, stride, WIDTH):
        change = load(a, row * stride + col) * step
        store(load(high, col) + change, high, col)
        store(load(high, stride + col) + change, high, stride + col)


@hot
def _quad(array: Floats, index: int) -> Quad:
    at = 4 * WIDTH * index
    first, second = load(array, at), load(array, at + WIDTH)
    return first, second, load(array, at + 2 * WIDTH), load(array, at + 3 * WIDTH)


@hot
def _store_quad(quad: Quad, array: Floats, index: int) -> None:
    at = 4 * WIDTH * index
    store(quad[0], array, at)
    store(quad[1], array, at + WIDTH)
    store(quad[2], array, at + 2 * WIDTH)
    store(quad[3], array, at + 3 * WIDTH)


@hot
def _times(p: Quad, low: Quad, high: float) -> Quad:
    first, second = p[0] * (low[0] + high), p[1] * (low[1] + high)
    return first, second, p[2] * (low[2] + high), p[3] * (low[3] + high)


@hot
def _signs(tile: int) -> tuple[Quad, Quad]:
    even = load(_LANE_SIGNS, _PARITY) * (1.0 - 2 * (tile & 1))
    odd = 0.0 - even
    return (even, odd, odd, even), (odd, even, even, odd)


@hot
def _sum(p: Quad) -> Lanes:
    return (p[0] + p[1]) + (p[2] + p[3])


@hot
def _size(p: Quad) -> Lanes:
    return (magnitude(p[0]) + magnitude(p[1])) + (magnitude(p[2]) + magnitude(p[3]))


@hot
def _finish(n: int, value: Lanes, lost: Lanes, size: Lanes, sums: Floats) -> None:
    share = 1 / (1 << (n - 1))
    sums[0], sums[1] = total(value + lost) * share, total(size) * share


@hot_kernel
def sum_tiles(a: Floats, n: int, first: int, last: int, tables: Tables, sums: Floats) -> None:
    """Set ``sums[:2]`` to these tiles' share of the permanent, and of the terms' magnitudes."""
    low, high, stride = tables.low, tables.high, padded(n)
    _start(a, n, tables, first)
    value = lost = size = broadcast(0.0)
    for tile in range(first, last):
        p, q = _signs(tile)
        for col in range(n):
            quad = _quad(low, col)
            p, q = _times(p, quad, _at(high, col)), _times(q, quad, _at(high, stride + col))
        value, lost = add_exactly(value, lost, _sum(p) + _sum(q))
        size += _size(p) + _size(q)
        _advance(a, stride, high, tile)
    _finish(n, value, lost, size, sums)


@hot
def _at(array: Floats, index: int) -> float:
    """Unsigned, which spares the test for a negative index."""
    return float(array[np.uint64(index)])


@hot
def _add_to(array: Floats, start: int, lanes: Lanes) -> Lanes:
    sums = load(array, start) + lanes
    store(sums, array, start)
    return sums


@hot_kernel
def sum_minors(a: Floats, n: int, first: int, last: int, tables: Tables, sums: Floats) -> None:
    """As ``sum_tiles``; and ``sums[2:]``, laid out like ``a``, gets the share of each minor."""
    low, high, prefixes, moments = tables
    stride, plane = padded(n), n * WIDTH
    running = (n - LANE_ROWS) * plane
    for start in range(0, running + plane, WIDTH):
        store(broadcast(0.0), moments, start)
    _start(a, n, tables, first)
    value = lost = size = broadcast(0.0)
    one = broadcast(1.0)
    for tile in range(first, last):
        p, q = _signs(tile)
        for col in range(n):
            _store_quad(p, prefixes, 2 * col)
            _store_quad(q, prefixes, 2 * col + 1)
            quad = _quad(low, col)
            p, q = _times(p, quad, _at(high, col)), _times(q, quad, _at(high, stride + col))
        value, lost = add_exactly(value, lost, _sum(p) + _sum(q))
        size += _size(p) + _size(q)
        # Summing by parts, a Gray row needs the running total only when its sign flips.
        row = _flipping_row(tile)
        flipping, step = (row - LANE_ROWS) * plane, 2 * _sign(tile, row)
        p = q = one, one, one, one
        for col in range(n - 1, -1, -1):
            x, y, at = _quad(prefixes, 2 * col), _quad(prefixes, 2 * col + 1), col * WIDTH
            y0, y1, y2, y3 = y[0] * q[0], y[1] * q[1], y[2] * q[2], y[3] * q[3]
            z0, z1, z2, z3 = x[0] * p[0] + y0, x[1] * p[1] + y1, x[2] * p[2] + y2, x[3] * p[3] + y3
            # For the tile's own rows, sum the terms in which the row is negative.
            _add_to(moments, at, z1 + z3)
            _add_to(moments, plane + at, z2 + z3)
            _add_to(moments, 2 * plane + at, (y0 + y1) + (y2 + y3))
            so_far = _add_to(moments, running + at, (z0 + z1) + (z2 + z3))
            _add_to(moments, flipping + at, so_far * step)
            quad = _quad(low, col)
            p, q = _times(p, quad, _at(high, col)), _times(q, quad, _at(high, stride + col))
        _advance(a, stride, high, tile)
    _finish(n, value, lost, size, sums)
    for row in range(n):
        for col in range(n):
            terms = load(moments, running + col * WIDTH)
            if row < LANE_ROWS:
                terms *= load(_LANE_SIGNS, row * WIDTH)
            else:
                moment = load(moments, (row - LANE_ROWS) * plane + col * WIDTH)
                terms = (
                    terms - 2 * moment if row < _TILE_ROWS else terms * _sign(last, row) + moment
                )
            sums[2 + row * stride + col] = total(terms) / (1 << (n - 1))


@hot_kernel
def weigh_minors(shape: Shape, dense: Dense, sums: Floats) -> None:
    """Replace each weight by its probability."""
    for row in range(shape.n_rows):
        for at in range(row * shape.stride, row * shape.stride + shape.n_cols):
            dense.entries[at] *= max(sums[2 + at], 0.0) / sums[0]


@hot
def _multiply_quads(p: Quad, q: Quad, prime: Lanes, inverse: Lanes) -> Quad:
    first, second = multiply(p[0], q[0], prime, inverse), multiply(p[1], q[1], prime, inverse)
    return first, second, multiply(p[2], q[2], prime, inverse), multiply(p[3], q[3], prime, inverse)


@hot_kernel
def sum_residues(
    a: Floats, n: int, first: int, last: int, tables: Tables, prime: float, group: int
) -> float:
    """These tiles' sum modulo a prime, for whole entries. ``group`` sums multiply exactly."""
    low, high, stride = tables.low, tables.high, padded(n)
    _start(a, n, tables, first)
    value, one = broadcast(0.0), broadcast(1.0)
    primes, inverse = broadcast(prime), broadcast(1 / prime)
    for tile in range(first, last):
        p, q = _signs(tile)
        for start in range(0, n, group):
            x = y = one, one, one, one
            for col in range(start, min(start + group, n)):
                quad = _quad(low, col)
                x, y = _times(x, quad, _at(high, col)), _times(y, quad, _at(high, stride + col))
            p, q = _multiply_quads(p, x, primes, inverse), _multiply_quads(q, y, primes, inverse)
        value = reduce(value + _sum(p) + _sum(q), primes, inverse)
        _advance(a, stride, high, tile)
    return float(total(value))
