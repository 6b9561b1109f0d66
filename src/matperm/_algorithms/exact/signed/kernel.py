"""The sum over a walk's patterns, for real, complex or modular lanes.

A row is a line of floats, two for each complex entry. Each column is scaled by a power of two, so
that its magnitudes sum to less than 1. Each float is then split into a *coarse* and a *fine* part,
on grids that make the parts' signed sums exact. A column's sum is thus rounded only once, when its
two parts are added, and every term has a small relative error.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.dense import aligned, stream_members
from matperm._algorithms.exact.glynn.signs import Running, nothing_yet
from matperm._algorithms.exact.modular import multiply, reduce
from matperm._algorithms.exact.signed.walk import (
    COMPLEX,
    HIGH_AT_ONCE,
    HIGH_STEP,
    MODULAR,
    REAL,
    TILE,
    VECTORS,
    Field,
    Walk,
)
from matperm._kernels.arrays import EPSILON, Floats, Integers
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.elementary import ROUNDER, add_exactly
from matperm._kernels.lanes import (
    WIDTH,
    Lanes,
    add_bits,
    broadcast,
    largest,
    load,
    magnitude,
    maximum,
    shift_bits,
    store,
    total,
)

# What the kernel writes for each matrix. The first three add up over ranges of patterns: the scaled
# sum's two parts, and the sum of its terms' magnitudes. Then come a bound on the effect of bits
# that lie below the fine grid, and the power of two that scaling took out.
REAL_PART, IMAGINARY_PART, SIZE, DROPPED, EXPONENT = range(5)
# A column's sum counts as this much at least, so that its inverse is finite.
_LEAST_SUM = 2.0**-1000
_ROUNDER_BITS = int(np.array(ROUNDER).view(np.int64))

# The real and the imaginary part. Outside the complex field the second is not used.
Number = tuple[Lanes, Lanes]
Quad = tuple[Number, Number, Number, Number]


class Room(NamedTuple):
    """A *line* has a row's coarse parts, and from ``stride`` on its fine ones."""

    entries: Floats  # [row, line]
    high: Floats  # [high pattern, line]: the high rows' signed sums
    low: Floats  # [float of a row, coarse or fine, pattern of a tile]: the low rows'
    scales: Floats  # By float of a row
    weights: Floats  # By high pattern
    digits: Integers  # By row
    stride: int
    width: int  # The floats in a row
    fine_rounder: float


def new_room(walk: Walk, width: int) -> Room:
    stride, n_rows = walk.col_repeats.size, walk.radices.size
    entries = aligned(2 * stride * (n_rows + TILE + 1 + HIGH_AT_ONCE + 1))
    low = entries[2 * stride * n_rows :]
    scales, high = low[2 * stride * TILE :], low[2 * stride * (TILE + 1) :]
    weights, digits = np.empty(HIGH_AT_ONCE + 1), np.empty(n_rows, np.int64)
    rounder = 3 * EPSILON * 2 ** (walk.n_lines.bit_length() - 1)
    return Room(entries, high, low, scales, weights, digits, stride, width, rounder)


@hot
def _scaled(x: Lanes, factor: Lanes, field: Field) -> Lanes:
    return multiply(x, factor, field.prime, field.inverse) if field.kind == MODULAR else x * factor


@hot
def _times(z: Number, w: Number, field: Field) -> Number:
    if field.kind == COMPLEX:
        # In this order, each part of the product can take the register of z's.
        first, second = z[1] * w[1], z[0] * w[1]
        return z[0] * w[0] - first, z[1] * w[0] + second
    return _scaled(z[0], w[0], field), z[1]


@hot
def _find_scales(matrix: Floats, walk: Walk, room: Room) -> float:
    """Return the exponent taken out, which is NaN if a column's sum is not finite."""
    scales, width, exponent = room.scales, room.width, broadcast(0.0)
    for at in range(0, room.stride, WIDTH):
        sums = broadcast(0.0)
        for row in range(walk.radices.size):
            floats = load(matrix, row * width + at, (row + 1) * width)
            sums += magnitude(floats) * walk.row_repeats[row]
        store(sums, scales, at)
    for at in range(0, width * (walk.field.kind == COMPLEX), 2):
        scales[at] = scales[at + 1] = scales[at] + scales[at + 1]
    for at in range(0, room.stride, WIDTH):
        biased = shift_bits(maximum(_LEAST_SUM, load(scales, at)), -52)
        power = add_bits(biased, _ROUNDER_BITS) - (ROUNDER + 1022)
        exponent += power * load(walk.col_repeats, at) + 0.0 * load(scales, at)
        store(0.5 / shift_bits(biased, 52), scales, at)
    return float(total(exponent))


@hot
def _split(matrix: Floats, walk: Walk, room: Room) -> float:
    """Lay out the scaled entries, and return the most that was dropped from any float."""
    dropped = broadcast(0.0)
    for row in range(walk.radices.size):
        for at in range(0, room.stride, WIDTH):
            coarse = load(matrix, row * room.width + at, (row + 1) * room.width)
            fine = broadcast(0.0)
            if walk.field.kind != MODULAR:
                whole = coarse * load(room.scales, at)
                coarse = (whole + 3.0) - 3.0
                fine = ((whole - coarse) + room.fine_rounder) - room.fine_rounder
                dropped = maximum(dropped, magnitude((whole - coarse) - fine))
            store(coarse, room.entries, 2 * row * room.stride + at)
            store(fine, room.entries, (2 * row + 1) * room.stride + at)
    return float(largest(dropped))


@hot
def _effect_of_dropping(dropped: float, walk: Walk, room: Room) -> float:
    """A permanent is at most n! / n^(n/2) times its columns' norms (Carlen, Lieb and Loss)."""
    n, parts = walk.n_lines, 1 + (walk.field.kind == COMPLEX)
    log_bound, shares = math.lgamma(n + 1.0) - n / 2 * math.log(n), 0.0
    change = math.sqrt(parts * n) * dropped
    for first in range(0, room.width, parts):
        squares, repeats = 0.0, parts * walk.col_repeats[first]
        for row in range(walk.radices.size):
            for at in range(2 * row * room.stride + first, 2 * row * room.stride + first + parts):
                kept = room.entries[at] + room.entries[at + room.stride]
                squares += walk.row_repeats[row] * kept * kept
        log_bound += repeats * math.log(math.sqrt(squares) + change)
        shares += repeats * change / (math.sqrt(squares) + change)
    return shares * math.exp(log_bound)


@hot
def _add_row(room: Room, row: int, times: float, source: int, target: int) -> None:
    """Set one line of the high sums to another, plus a multiple of a row."""
    size = 2 * room.stride
    for at in range(0, size, WIDTH):
        sums = load(room.high, source * size + at) + load(room.entries, row * size + at) * times
        store(sums, room.high, target * size + at)


@hot
def _list_high(walk: Walk, room: Room, first: int, count: int, has_weights: bool) -> None:
    digits, n_low = room.digits, walk.low.shape[1] - 1
    for at in range(0, 4 * room.stride, WIDTH):  # With no high rows, nothing else writes line 1.
        store(broadcast(0.0), room.high, at)
    for row in range(n_low, digits.size):
        first, digits[row] = divmod(first, walk.radices[row]) if first else (0, 0)
        _add_row(room, row, walk.row_repeats[row] - 2 * digits[row], 0, 0)
    room.weights[count] = 0.0  # Where patterns go in pairs, an odd count takes one more.
    for pattern in range(count):
        if not has_weights:
            weight = broadcast(1.0)
            for row in range(n_low, digits.size):
                weight = _scaled(weight, broadcast(walk.weights[row, digits[row]]), walk.field)
            room.weights[pattern] = largest(weight)
        source = pattern
        for row in range(n_low, digits.size):
            step = 1 if digits[row] + 1 < walk.radices[row] else -digits[row]
            _add_row(room, row, -2.0 * step, source, pattern + 1)
            digits[row], source = digits[row] + step, pattern + 1
            if step > 0:
                break


@hot
def _list_low(walk: Walk, room: Room, tile: int) -> None:
    """Floats go in pairs. A row of odd length has a zero after it."""
    n_low, entries = walk.low.shape[1] - 1, room.entries
    for first in range(0, room.width, 2):
        for lane in range(0, TILE, 2 * WIDTH):
            a = b = c = d = e = f = g = h = broadcast(0.0)
            for row in range(n_low):
                at, coarse = (tile * (n_low + 1) + row) * TILE + lane, 2 * row * room.stride + first
                p, q, fine = load(walk.low, at), load(walk.low, at + WIDTH), coarse + room.stride
                w, x = entries[np.uint64(coarse)], entries[np.uint64(fine)]
                y, z = entries[np.uint64(coarse + 1)], entries[np.uint64(fine + 1)]
                a, b, c, d = a + p * w, b + q * w, c + p * x, d + q * x
                e, f, g, h = e + p * y, f + q * y, g + p * z, h + q * z
            for k in range(8):
                at = (2 * first + k // 2) * TILE + lane + k % 2 * WIDTH
                store((a, b, c, d, e, f, g, h)[k], room.low, at)


@hot
def _parts(room: Room, line: int, at: int, k: int) -> tuple[Lanes, Lanes]:
    """The coarse and the fine part of one float's signed sum, in a tile's k-th vector."""
    low, high = 2 * at * TILE + k * WIDTH, line + at
    coarse = load(room.low, low) + room.high[np.uint64(high)]
    return coarse, load(room.low, low + TILE) + room.high[np.uint64(high + room.stride)]


@hot
def _column(room: Room, line: int, at: int, k: int, field: Field) -> Number:
    coarse, fine = _parts(room, line, at, k)
    if field.kind == MODULAR:
        return reduce(coarse, field.prime, field.inverse), coarse
    # The prime is 1 here. This hands one addition to the multiplying units, which have less to do.
    real = coarse + fine * field.prime
    if field.kind == REAL:
        return real, real
    coarse, fine = _parts(room, line, at + 1, k)
    return real, coarse + fine


@hot
def _columns(room: Room, pattern: int, at: int, field: Field) -> Quad:
    """A column's signed sums in a tile, for HIGH_STEP high patterns, which share their loads."""
    line, later = 2 * room.stride * pattern, 2 * room.stride * (pattern + HIGH_STEP - 1)
    a, b = _column(room, line, at, 0, field), _column(room, line, at, 1, field)
    c, d = (
        _column(room, later, at, VECTORS - 2, field),
        _column(room, later, at, VECTORS - 1, field),
    )
    return a, b, c, d


@hot
def _each_times(p: Quad, q: Quad, field: Field) -> Quad:
    a, b = _times(p[0], q[0], field), _times(p[1], q[1], field)
    return a, b, _times(p[2], q[2], field), _times(p[3], q[3], field)


@hot
def _products(walk: Walk, room: Room, pattern: int, field: Field) -> Quad:
    """A tile's terms for HIGH_STEP high patterns, without their weights."""
    products, index = _columns(room, pattern, walk.factors[0], field), 1
    for bit in range(walk.stops.size):
        if bit:
            products = _each_times(products, products, field)
        while index < walk.stops[bit]:
            factors = _columns(room, pattern, walk.factors[np.uint64(index)], field)
            products, index = _each_times(products, factors, field), index + 1
    return products


@hot
def _add(
    running: Running, products: Quad, part: int, weights: tuple[Lanes, ...], field: Field
) -> Running:
    """The weights are the low rows' for each vector, and then the high rows' for each half."""
    p, q, r, s, first, second = weights
    a, b = _scaled(products[0][part], p, field), _scaled(products[1][part], q, field)
    c, d = _scaled(products[2][part], r, field), _scaled(products[3][part], s, field)
    term = _scaled(a + b, first, field) + _scaled(c + d, second, field)
    if field.kind == MODULAR:
        value = reduce(running.value + term, field.prime, field.inverse)
        return Running(value, running.lost, running.size)
    value, lost = add_exactly(running.value, running.lost, term)
    size = running.size + (magnitude(a) + magnitude(b)) * magnitude(first)
    return Running(value, lost, size + (magnitude(c) + magnitude(d)) * magnitude(second))


@hot
def _add_tile(
    walk: Walk, room: Room, span: tuple[int, int], sums: tuple[Running, Running], field: Field
) -> tuple[Running, Running]:
    (tile, count), (real, imaginary) = span, sums
    at = ((tile + 1) * walk.low.shape[1] - 1) * TILE
    for pattern in range(0, count, HIGH_STEP):
        products, high = _products(walk, room, pattern, field), room.weights[pattern:]
        p, q = load(walk.low, at), load(walk.low, at + WIDTH)
        r, s = load(walk.low, at + TILE - 2 * WIDTH), load(walk.low, at + TILE - WIDTH)
        weights = p, q, r, s, broadcast(high[0]), broadcast(high[HIGH_STEP - 1])
        real = _add(real, products, 0, weights, field)
        if field.kind == COMPLEX:
            imaginary = _add(imaginary, products, 1, weights, field)
    return real, imaginary


@hot_kernel
def sum_patterns(
    matrices: Floats, walk: Walk, room: Room, highs: tuple[int, int], out: Floats
) -> None:
    """For each matrix, sum the terms of this range of high patterns."""
    kind, prime, inverse = walk.field
    for member in range(len(matrices)):
        stream_members(matrices, member, room.low)
        out[member, EXPONENT] = _find_scales(matrices[member], walk, room)
        dropped, sums = _split(matrices[member], walk, room), (nothing_yet(), nothing_yet())
        out[member, DROPPED] = _effect_of_dropping(dropped, walk, room) if dropped > 0 else 0.0
        for first in range(highs[0], highs[1], HIGH_AT_ONCE):
            count = min(HIGH_AT_ONCE, highs[1] - first)
            _list_high(walk, room, first, count, member > 0 and count == highs[1] - highs[0])
            for tile in range(len(walk.low)):
                _list_low(walk, room, tile)
                # With the kind a constant, the compiler takes its tests out of the inner loop.
                if kind == COMPLEX:
                    sums = _add_tile(walk, room, (tile, count), sums, Field(COMPLEX, prime, 1.0))
                elif kind == REAL:
                    sums = _add_tile(walk, room, (tile, count), sums, Field(REAL, prime, 1.0))
                else:
                    sums = _add_tile(
                        walk, room, (tile, count), sums, Field(MODULAR, prime, inverse)
                    )
        real, imaginary = sums
        out[member, REAL_PART] = total(real.value + real.lost)
        out[member, IMAGINARY_PART] = total(imaginary.value + imaginary.lost)
        out[member, SIZE] = total(real.size + imaginary.size)
