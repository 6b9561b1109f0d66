"""Glynn's formula: the permanent is the mean, over row signs δ, of ∏δ · ∏_j Σ_i δ_i a_ij."""

from matperm._algorithms.exact.dense import Dense, Shape, optional_cols, padded, shape_of
from matperm._algorithms.exact.glynn import signs
from matperm._algorithms.exact.glynn.signs import (
    Tables,
    Tile,
    Tiles,
    add_moments,
    column,
    quad,
    times,
)
from matperm._algorithms.exact.modular import multiply, reduce
from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.lanes import WIDTH, Lanes, broadcast, load, store, total
from matperm._problem.blocks import Block


@jitable
def new_tables(n: int, minors: bool) -> Tables:
    """With minors, the tables also hold a tile of products for each column."""
    return signs.new_tables(Shape(n, n, padded(n)), minors * 8 * n, minors)


@jitable
def multiplications(n: int, minors: bool, width: int) -> float:
    """The work, in products of vectors of this width. The factors were timed on one Zen 5 core."""
    return (n + 3) * (4 if minors else 1) / width * 2.0 * (1 << (n - 2))


@jitable
def applies(block: Block) -> bool:
    n = shape_of(block, True).n_rows
    return signs.SMALLEST <= n <= signs.LARGEST and not optional_cols(block)


@hot_kernel
def snap(shape: Shape, entries: Floats, snapped: Floats) -> None:
    """Round to multiples of EPSILON. Columns sum to 1, so their signed sums are then exact."""
    for start in range(0, shape.n_rows * shape.stride, WIDTH):
        store((load(entries, start) + 1.0) - 1.0, snapped, start)


@hot_kernel
def sum_tiles(tiles: Tiles, tables: Tables, sums: Floats) -> None:
    """Set ``sums[:2]`` to these tiles' share of the permanent, and of the terms' magnitudes."""
    _, n, stride = tiles.shape
    signs.start(tiles, tables)
    running = signs.nothing_yet()
    # Two tiles at once share their loads, but only AVX-512 has the registers for both.
    if WIDTH == 8 and (tiles.first | tiles.last) % 2 == 0:
        signs.advance(tiles, tables.high, tiles.first, (0, 2 * stride, 2))
        at, ahead = 0, 4 * stride
        for tile in range(tiles.first, tiles.last, 2):
            # The next pair's sums are written early, so that its loads need not wait for them.
            signs.advance(tiles, tables.high, tile + 1, (at, ahead, 4))
            p, q = column(tables, stride, 0, at), column(tables, stride, 0, at + 2 * stride)
            for col in range(1, n):
                p = times(p, column(tables, stride, col, at))
                q = times(q, column(tables, stride, col, at + 2 * stride))
            running = signs.add_pair(running, p, q, (tile - tiles.first) >> 1)
            at, ahead = ahead, at
    else:
        for tile in range(tiles.first, tiles.last):
            terms = signs.parities(tile)
            for col in range(n):
                terms = times(terms, column(tables, stride, col))
            running = signs.add_terms(running, terms)
            signs.advance(tiles, tables.high, tile)
    signs.finish(tiles.shape, running, sums)


@hot
def _store_tile(tile: Tile, array: Floats, index: int) -> None:
    for k in range(8):
        store(tile[k], array, (8 * index + k) * WIDTH)


@hot
def _load_tile(array: Floats, index: int) -> Tile:
    return quad(array, 2 * index) + quad(array, 2 * index + 1)


@hot_kernel
def sum_minors(tiles: Tiles, tables: Tables, sums: Floats) -> None:
    """As ``sum_tiles``; and ``sums[2:]``, laid out like the matrix, gets each minor's share."""
    _, n, stride = shape = tiles.shape
    prefixes, moments = tables.products, tables.moments
    signs.clear_moments(shape, moments)
    signs.start(tiles, tables)
    # Columns in pairs have half the prefixes to store, but only AVX-512 has the registers for that.
    running, pairs = signs.nothing_yet(), n // 2 if WIDTH == 8 else 0
    for tile in range(tiles.first, tiles.last):
        terms, suffix = signs.parities(tile), signs.ones()
        for pair in range(pairs):
            _store_tile(terms, prefixes, pair)
            terms = times(terms, column(tables, stride, 2 * pair))
            terms = times(terms, column(tables, stride, 2 * pair + 1))
        for col in range(2 * pairs, n):
            _store_tile(terms, prefixes, col)
            terms = times(terms, column(tables, stride, col))
        running = signs.add_terms(running, terms)
        for col in range(n - 1, 2 * pairs - 1, -1):
            add_moments(times(suffix, _load_tile(prefixes, col)), shape, moments, col, tile)
            suffix = times(suffix, column(tables, stride, col))
        for pair in range(pairs - 1, -1, -1):
            others = times(suffix, _load_tile(prefixes, pair))
            factor = column(tables, stride, 2 * pair)
            add_moments(times(others, factor), shape, moments, 2 * pair + 1, tile)
            suffix, factor = times(suffix, factor), column(tables, stride, 2 * pair + 1)
            add_moments(times(others, factor), shape, moments, 2 * pair, tile)
            suffix = times(suffix, factor)
        signs.advance(tiles, tables.high, tile)
    signs.finish(shape, running, sums)
    signs.finish_minors(tiles, moments, sums)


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
def sum_residues(tiles: Tiles, tables: Tables, prime: float, group: int) -> float:
    """These tiles' sum modulo a prime, for whole entries. ``group`` sums multiply exactly."""
    _, n, stride = tiles.shape
    primes, inverse = broadcast(prime), broadcast(1 / prime)
    signs.start(tiles, tables)
    value = broadcast(0.0)
    for tile in range(tiles.first, tiles.last):
        terms = signs.parities(tile)
        for first in range(0, n, group):
            whole = column(tables, stride, first)
            for col in range(first + 1, min(first + group, n)):
                whole = times(whole, column(tables, stride, col))
            terms = _times_modulo(terms, whole, primes, inverse)
        value = reduce(value + signs.tile_sum(terms), primes, inverse)
        signs.advance(tiles, tables.high, tile)
    return float(total(value))
