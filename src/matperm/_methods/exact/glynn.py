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
Tile = tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]


class Tables(NamedTuple):
    """Room for one thread's sums over a matrix of ``n`` rows."""

    low: Floats  # [column, 4, lane]: signed sums of the first rows
    high: Floats  # [2, column]: of the others, for both signs of the tile's last row
    prefixes: Floats  # [pair of columns, 8, lane]; for minors, like the next
    moments: Floats  # [row - LANE_ROWS, column, lane]; the last row holds the running total


@jitable
def new_tables(n: int, minors: bool) -> Tables:
    column = n * WIDTH
    room = aligned(4 * column + 2 * padded(n) + minors * (n + 5) * column)
    high, prefixes = 4 * column, 4 * column + 2 * padded(n)
    return Tables(room, room[high:], room[prefixes:], room[prefixes + minors * 4 * column :])


@jitable
def tile_count(n: int) -> int:
    return 1 << (n - SMALLEST)


@jitable
def seconds(n: int, minors: bool) -> float:
    """The fixed cost model, for one core."""
    return (n + 3) * (4 if minors else 1) * 2.6e-10 / WIDTH * (1 << (n - 2))


@jitable
def error_bound(n: int, value: float, size: float) -> float:
    """The relative error of a balanced matrix's ``value``, whose terms' magnitudes sum to ``size``.

    It is infinite if they cancel much more than those of a flat matrix, the worst known.
    """
    if not 0 < size <= value * (2e3 if n < 22 else 0.4 * math.exp(0.4 * n)):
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
def _plus(p: Quad, x: float) -> Quad:
    return p[0] + x, p[1] + x, p[2] + x, p[3] + x


@hot
def _column(tables: Tables, stride: int, col: int) -> Tile:
    """A column's signed sums. Unsigned indices spare the test for negative ones."""
    low, high = _quad(tables.low, col), tables.high
    return _plus(low, high[np.uint64(col)]) + _plus(low, high[np.uint64(stride + col)])


@hot
def _times(p: Tile, q: Tile) -> Tile:
    first = p[0] * q[0], p[1] * q[1], p[2] * q[2], p[3] * q[3]
    return (*first, p[4] * q[4], p[5] * q[5], p[6] * q[6], p[7] * q[7])


@hot
def _ones() -> Tile:
    one = broadcast(1.0)
    return one, one, one, one, one, one, one, one


@hot
def _signs(tile: int) -> Tile:
    even = load(_LANE_SIGNS, _PARITY) * (1.0 - 2 * (tile & 1))
    odd = 0.0 - even
    return even, odd, odd, even, odd, even, even, odd


@hot
def _sum(p: Tile) -> Lanes:
    return ((p[0] + p[1]) + (p[2] + p[3])) + ((p[4] + p[5]) + (p[6] + p[7]))


@hot
def _size(p: Tile) -> Lanes:
    first = magnitude(p[0]), magnitude(p[1]), magnitude(p[2]), magnitude(p[3])
    return _sum((*first, magnitude(p[4]), magnitude(p[5]), magnitude(p[6]), magnitude(p[7])))


@hot
def _finish(n: int, value: Lanes, lost: Lanes, size: Lanes, sums: Floats) -> None:
    share = 1 / (1 << (n - 1))
    sums[0], sums[1] = total(value + lost) * share, total(size) * share


@hot_kernel
def sum_tiles(a: Floats, n: int, first: int, last: int, tables: Tables, sums: Floats) -> None:
    """Set ``sums[:2]`` to these tiles' share of the permanent, and of the terms' magnitudes."""
    stride = padded(n)
    _start(a, n, tables, first)
    value = lost = size = broadcast(0.0)
    for tile in range(first, last):
        terms = _signs(tile)
        for col in range(n):
            terms = _times(terms, _column(tables, stride, col))
        value, lost = add_exactly(value, lost, _sum(terms))
        size += _size(terms)
        _advance(a, stride, tables.high, tile)
    _finish(n, value, lost, size, sums)


@hot
def _add_to(array: Floats, start: int, lanes: Lanes) -> Lanes:
    sums = load(array, start) + lanes
    store(sums, array, start)
    return sums


@hot
def _add_moments(p: Tile, q: Tile, moments: Floats, n: int, col: int, tile: int) -> None:
    """Add the terms of one column's minors, which are ``p * q``."""
    plane, at, row = n * WIDTH, col * WIDTH, _flipping_row(tile)
    y0, y1, y2, y3 = p[4] * q[4], p[5] * q[5], p[6] * q[6], p[7] * q[7]
    z0, z1, z2, z3 = p[0] * q[0] + y0, p[1] * q[1] + y1, p[2] * q[2] + y2, p[3] * q[3] + y3
    # For each of the tile's own rows, sum the terms in which it is negative.
    _add_to(moments, at, z1 + z3)
    _add_to(moments, plane + at, z2 + z3)
    _add_to(moments, 2 * plane + at, (y0 + y1) + (y2 + y3))
    so_far = _add_to(moments, (n - LANE_ROWS) * plane + at, (z0 + z1) + (z2 + z3))
    # Summing by parts, a Gray row needs the running total only when its sign flips.
    _add_to(moments, (row - LANE_ROWS) * plane + at, so_far * (2 * _sign(tile, row)))


@hot_kernel
def sum_minors(a: Floats, n: int, first: int, last: int, tables: Tables, sums: Floats) -> None:
    """As ``sum_tiles``; and ``sums[2:]``, laid out like ``a``, gets the share of each minor."""
    prefixes, moments = tables.prefixes, tables.moments
    stride, plane = padded(n), n * WIDTH
    running = (n - LANE_ROWS) * plane
    for start in range(0, running + plane, WIDTH):
        store(broadcast(0.0), moments, start)
    _start(a, n, tables, first)
    value = lost = size = broadcast(0.0)
    for tile in range(first, last):
        # Columns go in pairs, which halves the prefixes to store.
        terms, suffix = _signs(tile), _ones()
        for pair in range(n // 2):
            for k in range(8):
                store(terms[k], prefixes, (8 * pair + k) * WIDTH)
            terms = _times(terms, _column(tables, stride, 2 * pair))
            terms = _times(terms, _column(tables, stride, 2 * pair + 1))
        if n % 2:
            _add_moments(terms, suffix, moments, n, n - 1, tile)
            suffix = _column(tables, stride, n - 1)
            terms = _times(terms, suffix)
        value, lost = add_exactly(value, lost, _sum(terms))
        size += _size(terms)
        for pair in range(n // 2 - 1, -1, -1):
            others = _times(suffix, _quad(prefixes, 2 * pair) + _quad(prefixes, 2 * pair + 1))
            column = _column(tables, stride, 2 * pair)
            _add_moments(others, column, moments, n, 2 * pair + 1, tile)
            suffix, column = _times(suffix, column), _column(tables, stride, 2 * pair + 1)
            _add_moments(others, column, moments, n, 2 * pair, tile)
            suffix = _times(suffix, column)
        _advance(a, stride, tables.high, tile)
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
def _times_modulo(p: Tile, q: Tile, prime: Lanes, inverse: Lanes) -> Tile:
    a, b = multiply(p[0], q[0], prime, inverse), multiply(p[1], q[1], prime, inverse)
    c, d = multiply(p[2], q[2], prime, inverse), multiply(p[3], q[3], prime, inverse)
    e, f = multiply(p[4], q[4], prime, inverse), multiply(p[5], q[5], prime, inverse)
    g, h = multiply(p[6], q[6], prime, inverse), multiply(p[7], q[7], prime, inverse)
    return a, b, c, d, e, f, g, h


@hot_kernel
def sum_residues(
    a: Floats, n: int, first: int, last: int, tables: Tables, prime: float, group: int
) -> float:
    """These tiles' sum modulo a prime, for whole entries. ``group`` sums multiply exactly."""
    stride, primes, inverse = padded(n), broadcast(prime), broadcast(1 / prime)
    _start(a, n, tables, first)
    value = broadcast(0.0)
    for tile in range(first, last):
        terms = _signs(tile)
        for start in range(0, n, group):
            whole = _column(tables, stride, start)
            for col in range(start + 1, min(start + group, n)):
                whole = _times(whole, _column(tables, stride, col))
            terms = _times_modulo(terms, whole, primes, inverse)
        value = reduce(value + _sum(terms), primes, inverse)
        _advance(a, stride, tables.high, tile)
    return float(total(value))
