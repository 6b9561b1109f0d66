"""Glynn's formula where lines may stay unassigned, with signs on the shorter side alone.

Let the m rows be that side, with unmatched weights u, and let the columns' be v. With
s_j = Σ_i δ_i a_ij and s = Σ_i δ_i u_i, the permanent is the mean over δ of

    ∏δ · [t^m] exp(s t) ∏_j (v_j + s_j t).

The mean keeps only the products that have each row once: m factors, of which any d that come from
the exponential do so in d! orders. Here u is the matrix's last column.
"""

from typing import NamedTuple

from matperm._algorithms.exact.dense import Shape
from matperm._algorithms.exact.glynn import signs
from matperm._algorithms.exact.glynn.signs import Quad, Tables, Tiles, half_column, quad
from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.lanes import WIDTH, broadcast, store

# Rounding grows with the columns, and past this many it would show in the tenth digit.
LONGEST = 256


class Unmatched(NamedTuple):
    cols: Floats
    optional_rows: int  # No higher power of s can have each row once


@hot
def _degrees(shape: Shape, optional_rows: int, col: int) -> tuple[int, int]:
    """The lowest and highest power of t that matter, once the columns before this are in."""
    return max(0, shape.n_rows - (shape.n_cols - 1 - col)), min(shape.n_rows, optional_rows + col)


@jitable
def _spacing(shape: Shape) -> int:
    """The quads that one polynomial takes: its coefficients, and a zero above them."""
    return shape.n_rows + 2


def new_tables(shape: Shape, minors: bool) -> Tables:
    """Minors need the polynomial before each column, one of derivatives, and a tile a column."""
    quads = (shape.n_cols + 1) * _spacing(shape) + 2 * shape.n_cols if minors else _spacing(shape)
    return signs.new_tables(shape, 4 * quads, minors)


@hot_kernel
def coefficient_updates(shape: Shape, optional_rows: int, minors: bool, width: int) -> float:
    """The work, in vectors of this width. The factors were timed on one Zen 5 core."""
    coefficients = 0
    for col in range(shape.n_cols):
        lowest, highest = _degrees(shape, optional_rows, col)
        coefficients += highest - lowest + 4
    return coefficients * (3.5 if minors else 1) / width * 2.0 ** (shape.n_rows - 1)


@hot
def _put(p: Quad, array: Floats, index: int) -> None:
    for k in range(4):
        store(p[k], array, (4 * index + k) * WIDTH)


@hot
def _all(x: float) -> Quad:
    return broadcast(x), broadcast(x), broadcast(x), broadcast(x)


@hot
def _times(p: Quad, q: Quad) -> Quad:
    return p[0] * q[0], p[1] * q[1], p[2] * q[2], p[3] * q[3]


@hot
def _times_plus(p: Quad, q: Quad, r: Quad) -> Quad:
    return p[0] * q[0] + r[0], p[1] * q[1] + r[1], p[2] * q[2] + r[2], p[3] * q[3] + r[3]


@hot
def _expand(shape: Shape, unmatched: Unmatched, tables: Tables, high: int, step: int) -> Quad:
    """The coefficient of t^m, for the half of a tile whose sums start at ``tables.high[high]``.

    Each column's product lies ``step`` after the one before, so with 0 none is kept.
    """
    n, products, at = shape.n_cols - 1, tables.products, 0
    s, coefficient = half_column(tables, n, high + n), _all(1.0)
    for degree in range(unmatched.optional_rows + 1):
        _put(coefficient, products, at + degree)
        coefficient = _times(coefficient, _times(s, _all(1 / (degree + 1))))
    _put(_all(0.0), products, at + unmatched.optional_rows + 1)
    for col in range(n):
        v, s = _all(unmatched.cols[col]), half_column(tables, col, high + col)
        lowest, highest = _degrees(shape, unmatched.optional_rows, col + 1)
        below = quad(products, at + lowest - 1) if lowest else _all(0.0)
        for degree in range(at + lowest, at + highest + 1):
            here = quad(products, degree)
            _put(_times_plus(v, here, _times(s, below)), products, degree + step)
            below = here
        at += step
        _put(_all(0.0), products, at + highest + 1)
    return quad(products, at + shape.n_rows)


@hot
def _pass_back(
    shape: Shape, unmatched: Unmatched, tables: Tables, half: int, slopes: Floats
) -> None:
    """The derivatives of that coefficient in each column's sum, from the kept products."""
    n, products, step = shape.n_cols - 1, tables.products, _spacing(shape)
    back = (n + 1) * step  # Where its derivatives in a product's coefficients lie
    for degree in range(shape.n_rows + 2):
        _put(_all(1.0 if degree == shape.n_rows else 0.0), products, back + degree)
    for col in range(n - 1, -1, -1):
        v, s = _all(unmatched.cols[col]), half_column(tables, col, half * shape.stride + col)
        lowest, highest = _degrees(shape, unmatched.optional_rows, col)
        slope, here = _all(0.0), quad(products, back + lowest)
        for degree in range(lowest, highest + 1):
            above = quad(products, back + degree + 1)
            slope = _times_plus(above, quad(products, col * step + degree), slope)
            _put(_times_plus(v, here, _times(s, above)), products, back + degree)
            here = above
        _put(slope, slopes, 2 * col + half)
    slope = _all(0.0)
    for degree in range(unmatched.optional_rows):
        slope = _times_plus(quad(products, back + degree + 1), quad(products, degree), slope)
    _put(slope, slopes, 2 * n + half)


@hot_kernel
def sum_tiles(tiles: Tiles, unmatched: Unmatched, tables: Tables, sums: Floats) -> None:
    """As ``square.sum_tiles``. If ``sums`` has room for them, it gets the minors too."""
    shape, minors = tiles.shape, sums.size > 2
    step, slopes = (
        minors * _spacing(shape),
        tables.products[4 * WIDTH * (shape.n_cols + 1) * _spacing(shape) :],
    )
    if minors:
        signs.clear_moments(shape, tables.moments)
    signs.start(tiles, tables)
    running = signs.nothing_yet()
    for tile in range(tiles.first, tiles.last):
        parities, first, second = signs.parities(tile), _all(0.0), _all(0.0)
        for half in range(2):
            first, second = second, _expand(shape, unmatched, tables, half * shape.stride, step)
            if minors:
                _pass_back(shape, unmatched, tables, half, slopes)
        running = signs.add_terms(running, signs.times(parities, first + second))
        for col in range(shape.n_cols if minors else 0):
            both = quad(slopes, 2 * col) + quad(slopes, 2 * col + 1)
            signs.add_moments(signs.times(parities, both), shape, tables.moments, col, tile)
        signs.advance(tiles, tables.high, tile)
    signs.finish(shape, running, sums)
    if minors:
        signs.finish_minors(tiles, tables.moments, sums)
