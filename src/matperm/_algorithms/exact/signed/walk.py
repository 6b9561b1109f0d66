"""The patterns of signs, where rows and columns repeat.

If k of a row's r copies are negative, the row enters each column's sum r - 2k times, and the term
weighs (-1)^k C(r, k) / 2^r. So a pattern is a digit k for each row. Turning every sign leaves a
term as it is, so one row needs only the lower half of its digits. The *low* rows' patterns lie
across the lanes, a tile at a time, and the *high* rows' are counted off like an odometer.
"""

import functools
import itertools
import math
import operator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.dense import padded
from matperm._kernels.arrays import Floats, Integers
from matperm._kernels.lanes import WIDTH

Repeats = tuple[int, ...]

REAL, COMPLEX, MODULAR = range(3)
TILE = 16
# The kernel keeps four vectors of terms: a tile's, for as many high patterns as fit.
VECTORS = TILE // WIDTH
HIGH_STEP = 4 // VECTORS
# With no more lines, repeats included, signed sums of residues are exact.
MOST_LINES = 256
# A tile is laid out once for this many high patterns, whose sums then fit the second cache.
HIGH_AT_ONCE = 256
_MOST_LOW = 1024
# These are the costs, in multiplications of vectors, of adding one row to a column's sums in a
# tile, of one high pattern for each column, and of reading an entry. They were timed.
_LOW_ROW, _HIGH_PATTERN, _ENTRY = 0.8, 2.0, 1.5


class Field(NamedTuple):
    kind: int
    prime: float = 1.0
    inverse: float = 1.0  # Of the prime


class Walk(NamedTuple):
    field: Field
    row_repeats: Floats
    radices: Integers  # How many digits each row has
    weights: Floats  # [row, digit]
    low: Floats  # [tile, low row, pattern]: how often it enters; last comes the pattern's weight
    col_repeats: Floats  # By float of a row; the two parts of a complex entry have half each
    # The product of the columns' powers is taken by Horner's rule on the exponents' bits.
    factors: Integers  # For each bit from the highest, the first float of each column that has it
    stops: Integers  # Where each bit's factors end
    n_lines: int


def _halved_row(rows: Repeats) -> int:
    return min(reversed(range(len(rows))), key=lambda row: (rows[row] // 2 + 1) / (rows[row] + 1))


def _radices(rows: Repeats) -> list[int]:
    halved = _halved_row(rows)
    return [(times // 2 if row == halved else times) + 1 for row, times in enumerate(rows)]


@functools.lru_cache(1024)
def layout(rows: Repeats, cols: Repeats) -> tuple[float, int]:
    """The least work for one matrix, in multiplications of vectors, and its number of low rows."""
    counts: list[int] = list(itertools.accumulate(_radices(rows), operator.mul))
    factors = sum(times.bit_count() for times in cols) + max(cols).bit_length()

    def work(n_low: int) -> float:
        vectors, n_high = (
            VECTORS * math.ceil(counts[n_low - 1] / TILE),
            counts[-1] // counts[n_low - 1],
        )
        tables = _LOW_ROW * vectors * n_low * -(-n_high // HIGH_AT_ONCE) + _HIGH_PATTERN * n_high
        return vectors * (n_high + n_high % HIGH_STEP) * factors + len(cols) * (
            tables + _ENTRY * len(rows)
        )

    return min((work(k), k) for k, count in enumerate(counts, 1) if count <= _MOST_LOW)


@functools.lru_cache(256)
def walk_of(rows: Repeats, cols: Repeats, kind: int, prime: int = 1) -> Walk:
    radices, n_low, parts = _radices(rows), layout(rows, cols)[1], 1 + (kind == COMPLEX)
    weights, halved = np.zeros((len(rows), max(radices)), object), _halved_row(rows)
    for row, times in enumerate(rows):
        for k in range(radices[row]):
            ways = (-1) ** k * math.comb(times, k) * (1 + (row == halved and 2 * k < times))
            is_exact = kind == MODULAR
            weights[row, k] = (
                ways * pow(2, -times, prime) % prime
                if is_exact
                else float(Fraction(ways, 2**times))
            )
    digits = np.indices(radices[:n_low]).reshape(n_low, -1)
    products = np.take_along_axis(weights[:n_low], digits, 1).prod(axis=0)
    low = np.zeros((n_low + 1, math.ceil(products.size / TILE) * TILE))
    low[:-1, : products.size] = np.array(rows[:n_low])[:, None] - 2 * digits
    low[-1, : products.size] = products % prime if kind == MODULAR else products
    by_float = np.zeros(padded(parts * len(cols)))
    by_float[: parts * len(cols)] = np.repeat(cols, parts) / parts
    has_bit = np.array(cols) >> np.arange(max(cols).bit_length())[::-1, None] & 1
    return Walk(
        Field(kind, float(prime), 1 / prime),
        np.array(rows, float),
        np.array(radices, np.int64),
        weights.astype(float),
        np.ascontiguousarray(low.reshape(n_low + 1, -1, TILE).swapaxes(0, 1)),
        by_float,
        parts * has_bit.nonzero()[1].astype(np.int64),
        has_bit.sum(axis=1, dtype=np.int64).cumsum(),
        sum(rows),
    )


def high_count(walk: Walk) -> int:
    return math.prod(walk.radices[walk.low.shape[1] - 1 :].tolist())
