"""The walk over all signs δ of a matrix's rows, which yields each column's sum Σ_i δ_i a_ij.

The first rows' signs vary across the lanes, and the next three across the eight vectors of a
*tile*. The others follow a Gray code from tile to tile, and the last row's is fixed. Any range of
tiles can be summed by itself. Entries lie on a grid that makes every signed sum exact, so the Gray
code does not drift, and only the products round.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.dense import Shape, aligned
from matperm._kernels.arrays import EPSILON, Floats
from matperm._kernels.compile import hot, jitable
from matperm._kernels.elementary import add_exactly
from matperm._kernels.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    load,
    magnitude,
    store,
    total,
    trailing_zeros,
)

_LANE_ROWS = WIDTH.bit_length() - 1
_TILE_ROWS = _LANE_ROWS + 3
SMALLEST = _TILE_ROWS + 1
# Tiles are numbered in 64 bits, which is far more than any run could sum.
LARGEST = 64
# [row, lane]: each lane's sign for the first rows, and then the product of those.
_LANE_SIGNS = 1.0 - 2 * (np.arange(WIDTH) >> np.arange(_LANE_ROWS)[:, None] & 1)
_LANE_SIGNS = np.append(_LANE_SIGNS, _LANE_SIGNS.prod(axis=0))
_PARITY = _LANE_ROWS * WIDTH

Quad = tuple[Lanes, Lanes, Lanes, Lanes]
Tile = tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]


class Tiles(NamedTuple):
    """Some of a matrix's sign patterns."""

    entries: Floats
    shape: Shape
    first: int
    last: int


class Tables(NamedTuple):
    """Room for one thread's sums."""

    low: Floats  # [column, 4, lane]: signed sums of the first rows
    high: Floats  # [4, 2, column]: of the others, for four tiles and both signs of their last row
    products: Floats  # Partial products, which the formulas keep for minors
    moments: Floats  # For minors, [row - _LANE_ROWS, column, lane]; last comes the running total


class Running(NamedTuple):
    """The terms' sum so far, what rounding took from it, and the sum of their magnitudes."""

    value: Lanes
    lost: Lanes
    size: Lanes


@jitable
def new_tables(shape: Shape, vectors: int, minors: bool) -> Tables:
    """With room for this many vectors of products."""
    high = 4 * shape.n_cols * WIDTH
    products = high + 8 * shape.stride
    moments = products + vectors * WIDTH
    room = aligned(moments + minors * shape.n_rows * shape.n_cols * WIDTH)
    return Tables(room, room[high:], room[products:], room[moments:])


@jitable
def tile_count(n: int) -> int:
    return 1 << (n - SMALLEST)


@jitable
def error_bound(shape: Shape, value: float, size: float) -> float:
    """The relative error of a balanced matrix's ``value``, whose terms' magnitudes sum to ``size``.

    It is infinite if they cancel much more than those of a flat matrix, the worst known, whose
    ``size / value`` grows about as exp(0.4 n). The factors in front leave a margin above that.
    """
    n = shape.n_rows
    if not 0 < size <= value * (2e3 if n < 22 else 0.4 * math.exp(0.4 * n)):
        return np.inf
    # Products round once a column. The grid moves each entry by EPSILON / 2, times its minor.
    return EPSILON * shape.n_cols * (size / value + 16 * n)


@hot
def _sign(tile: int, row: int) -> float:
    return 1.0 - 2 * ((tile ^ (tile >> 1)) >> (row - _TILE_ROWS) & 1)


@hot
def start(tiles: Tiles, tables: Tables) -> None:
    a, (n_rows, n_cols, stride), tile, _ = tiles
    for col in range(n_cols):
        sums = broadcast(0.0)
        for row in range(_LANE_ROWS):
            sums += load(_LANE_SIGNS, row * WIDTH) * a[row * stride + col]
        first, second = a[_LANE_ROWS * stride + col], a[(_LANE_ROWS + 1) * stride + col]
        store(sums + (second + first), tables.low, 4 * col * WIDTH)
        store(sums + (second - first), tables.low, (4 * col + 1) * WIDTH)
        store(sums - (second - first), tables.low, (4 * col + 2) * WIDTH)
        store(sums - (second + first), tables.low, (4 * col + 3) * WIDTH)
    for col in range(0, stride, WIDTH):
        sums = broadcast(0.0)
        for row in range(_TILE_ROWS, n_rows):
            sums += load(a, row * stride + col) * _sign(tile, row)
        last = load(a, (_TILE_ROWS - 1) * stride + col)
        store(sums + last, tables.high, col)
        store(sums - last, tables.high, stride + col)


@hot
def _flipping_row(tile: int) -> int:
    """The row whose sign differs in the next tile."""
    return _TILE_ROWS + int(trailing_zeros(tile + 1))


@hot
def advance(tiles: Tiles, high: Floats, tile: int, move: tuple[int, int, int] = (0, 0, 2)) -> None:
    """Go to the next tile. ``move`` has the sums' old and new place, and how many lines."""
    a, stride, row = tiles.entries, tiles.shape.stride, _flipping_row(tile)
    step, (source, target, count) = -2 * _sign(tile, row), move
    for col in range(0, stride, WIDTH):
        entries = load(a, row * stride + col)
        for line in range(count):
            sums = load(high, source + line * stride + col) + entries * step
            store(sums, high, target + line * stride + col)


@hot
def quad(array: Floats, index: int) -> Quad:
    at = 4 * WIDTH * index
    first, second = load(array, at), load(array, at + WIDTH)
    return first, second, load(array, at + 2 * WIDTH), load(array, at + 3 * WIDTH)


@hot
def half_column(tables: Tables, col: int, high: int) -> Quad:
    """Four of a column's signed sums. An unsigned index spares the test for a negative one."""
    p, x = quad(tables.low, col), tables.high[np.uint64(high)]
    return p[0] + x, p[1] + x, p[2] + x, p[3] + x


@hot
def column(tables: Tables, stride: int, col: int, at: int = 0) -> Tile:
    return half_column(tables, col, at + col) + half_column(tables, col, at + stride + col)


@hot
def times(p: Tile, q: Tile) -> Tile:
    first = p[0] * q[0], p[1] * q[1], p[2] * q[2], p[3] * q[3]
    return (*first, p[4] * q[4], p[5] * q[5], p[6] * q[6], p[7] * q[7])


@hot
def ones() -> Tile:
    one = broadcast(1.0)
    return one, one, one, one, one, one, one, one


@hot
def parities(tile: int) -> Tile:
    """Each pattern's ∏δ."""
    even = load(_LANE_SIGNS, _PARITY) * (1.0 - 2 * (tile & 1))
    odd = 0.0 - even
    return even, odd, odd, even, odd, even, even, odd


@hot
def tile_sum(p: Tile) -> Lanes:
    return ((p[0] + p[1]) + (p[2] + p[3])) + ((p[4] + p[5]) + (p[6] + p[7]))


@hot
def _size(p: Tile) -> Lanes:
    first = magnitude(p[0]), magnitude(p[1]), magnitude(p[2]), magnitude(p[3])
    return tile_sum((*first, magnitude(p[4]), magnitude(p[5]), magnitude(p[6]), magnitude(p[7])))


@hot
def nothing_yet() -> Running:
    return Running(broadcast(0.0), broadcast(0.0), broadcast(0.0))


@hot
def add_terms(running: Running, terms: Tile) -> Running:
    value, lost = add_exactly(running.value, running.lost, tile_sum(terms))
    return Running(value, lost, running.size + _size(terms))


@hot
def _alternating_sum(p: Tile) -> Lanes:
    return ((p[0] - p[1]) - (p[2] - p[3])) - ((p[4] - p[5]) - (p[6] - p[7]))


@hot
def add_pair(running: Running, p: Tile, q: Tile, turn: int) -> Running:
    """Add the products of two tiles that differ in one sign. The first has this turn's parities."""
    terms = (_alternating_sum(p) - _alternating_sum(q)) * parities(turn)[0]
    value, lost = add_exactly(running.value, running.lost, terms)
    return Running(value, lost, running.size + (_size(p) + _size(q)))


@hot
def finish(shape: Shape, running: Running, sums: Floats) -> None:
    """Set ``sums[:2]`` to these tiles' share of the mean term, and of the mean magnitude."""
    share = 0.5 / (1 << (shape.n_rows - 2))
    sums[0], sums[1] = total(running.value + running.lost) * share, total(running.size) * share


@hot
def clear_moments(shape: Shape, moments: Floats) -> None:
    for at in range(0, (shape.n_rows - _LANE_ROWS + 1) * shape.n_cols * WIDTH, WIDTH):
        store(broadcast(0.0), moments, at)


@hot
def _add_to(array: Floats, start: int, lanes: Lanes) -> Lanes:
    sums = load(array, start) + lanes
    store(sums, array, start)
    return sums


@hot
def add_moments(slopes: Tile, shape: Shape, moments: Floats, col: int, tile: int) -> None:
    """Add the terms' derivatives in one column's sum. Times δ_i, they are those in entry a_ij."""
    plane, at, row = shape.n_cols * WIDTH, col * WIDTH, _flipping_row(tile)
    y0, y1, y2, y3 = slopes[4], slopes[5], slopes[6], slopes[7]
    z0, z1, z2, z3 = slopes[0] + y0, slopes[1] + y1, slopes[2] + y2, slopes[3] + y3
    # For each of the tile's own rows, sum the terms in which it is negative.
    _add_to(moments, at, z1 + z3)
    _add_to(moments, plane + at, z2 + z3)
    _add_to(moments, 2 * plane + at, (y0 + y1) + (y2 + y3))
    so_far = _add_to(moments, (shape.n_rows - _LANE_ROWS) * plane + at, (z0 + z1) + (z2 + z3))
    # Summing by parts, a Gray row needs the running total only when its sign flips.
    _add_to(moments, (row - _LANE_ROWS) * plane + at, so_far * (2 * _sign(tile, row)))


@hot
def finish_minors(tiles: Tiles, moments: Floats, sums: Floats) -> None:
    """Set ``sums[2:]``, laid out like the matrix, to these tiles' share of each derivative."""
    n_rows, n_cols, stride = tiles.shape
    for row in range(n_rows):
        for col in range(n_cols):
            terms = load(moments, ((n_rows - _LANE_ROWS) * n_cols + col) * WIDTH)
            moment = load(moments, (max(row - _LANE_ROWS, 0) * n_cols + col) * WIDTH)
            if row < _LANE_ROWS:
                terms *= load(_LANE_SIGNS, row * WIDTH)
            elif row < _TILE_ROWS:
                terms -= 2 * moment
            else:
                terms = terms * _sign(tiles.last, row) + moment
            sums[2 + row * stride + col] = total(terms) * 0.5 ** (n_rows - 1)
