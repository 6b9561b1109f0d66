"""Kasteleyn's determinant modulo a vector of primes, by a sparse LDU with no pivoting.

With an assignment on the diagonal, each principal minor is the permanent of its own lines, and so
is positive. A pivot therefore vanishes only by chance, and its prime is passed over.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.elimination_tree import Lists, count_fill, grouped
from matperm._algorithms.exact import modular
from matperm._algorithms.exact.dense import aligned
from matperm._algorithms.exact.modular import PRIME_BITS, multiply, reduce
from matperm._algorithms.exact.planar.factors import Triplets, with_factors
from matperm._algorithms.exact.planar.signs import kasteleyn_signs
from matperm._algorithms.interface import OpenBlock
from matperm._kernels.arrays import Floats, Indices, Integers
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import WIDTH, Lanes, broadcast, load, store, where_less
from matperm._problem.blocks import FREE, rows_of_entries
from matperm._runtime.work import Runner

_PIVOTS_PER_CALL = 256


class _Pattern(NamedTuple):
    """An entry belongs to the later of its two pivots."""

    entries: Lists  # By that pivot
    places: Indices  # By entry: twice its other pivot, plus 1 if it lies above the diagonal
    parent: Indices  # In the elimination tree
    start: Integers  # Of each pivot's column of L, which is also its row of U


class _Field(NamedTuple):
    primes: Floats  # [2, lane], with their inverses
    exponents: Floats  # [bit, lane]: those of the prime less 2, from the highest


class _Factors(NamedTuple):
    terms: Floats  # [entry, lane]
    lines: Floats  # [pivot, 2, lane]: the current row and column, left of and above the diagonal
    values: Floats  # [place in L, 2, lane]: of L and of U
    rows: Indices  # By place in L
    stop: Integers  # Of each pivot's column so far
    inverses: Floats  # [pivot, lane]
    seen: Indices
    reached: Indices
    determinant: Floats


def count(opened: OpenBlock, runner: Runner) -> int:
    block, col_of_row = opened.block, opened.assignment.col_of_row
    rows, cols = rows_of_entries(block), np.argsort(col_of_row).astype(np.int32)[block.cols]
    pattern, signs = _analyse(rows, cols, col_of_row.size), kasteleyn_signs(block, col_of_row)
    integers = opened.integers[: signs.size]

    def residues_of(batch: tuple[list[int], Floats]) -> Floats:
        return _determinant(pattern, (batch[1] * signs[:, None]).ravel(), batch[0])

    needed, tried, found = modular.primes_needed(block), 0, dict[int, int]()
    while len(found) < needed:
        primes = modular.primes(tried + needed - len(found), WIDTH)[tried:]
        batches = modular.residue_batches(integers, primes, WIDTH)
        residues = np.concatenate(
            list(runner.local.map(residues_of, batches, "exact", len(primes) // WIDTH))
        )
        found |= {prime: int(r) for prime, r in zip(primes, residues, strict=True) if r}
        tried += len(primes)
    return int(modular.reconstruct(list(found.values()), list(found)))


def _analyse(rows: Indices, cols: Indices, size: int) -> _Pattern:
    # SciPy gives a fill-reducing order only with factors. A dominant diagonal is sure to have them.
    dominant = Triplets(size, rows, cols, np.where(rows == cols, float(size), 1.0))
    order = with_factors(dominant, lambda factors: factors.perm_c.astype(np.int32))
    assert order is not None
    rows, cols = order[rows], order[cols]
    earlier, entries = np.minimum(rows, cols), grouped(np.maximum(rows, cols), size)
    parent, counts = np.full(size, FREE, np.int32), np.zeros(size, np.int64)
    count_fill(Lists(entries.start, earlier[entries.items]), parent, counts, parent.copy())
    return _Pattern(entries, 2 * earlier + (rows < cols), parent, np.append(0, counts.cumsum()))


def _determinant(pattern: _Pattern, terms: Floats, primes: list[int]) -> Floats:
    """By prime; 0 if a pivot vanished."""
    size, fill = pattern.parent.size, int(pattern.start[-1])
    bits = (np.array(primes) - 2) >> np.arange(PRIME_BITS)[::-1, None] & 1
    field = _Field(modular.with_inverses(primes).ravel(), bits.astype(float).ravel())
    factors = _Factors(
        terms,
        np.zeros(2 * size * WIDTH),
        aligned(2 * fill * WIDTH),
        np.empty(fill, np.int32),
        pattern.start.copy(),
        np.empty(size * WIDTH),
        np.full(size, FREE, np.int32),
        np.empty(size, np.int32),
        np.ones(WIDTH),
    )
    for first in range(0, size, _PIVOTS_PER_CALL):
        stop_if_abandoned()
        _eliminate(pattern, field, factors, first, min(first + _PIVOTS_PER_CALL, size))
    return factors.determinant % primes


@hot
def _inverse(x: Lanes, field: _Field) -> Lanes:
    """By Fermat's little theorem."""
    prime, inverse, power = load(field.primes, 0), load(field.primes, WIDTH), broadcast(1.0)
    for bit in range(0, field.exponents.size, WIDTH):
        factor = where_less(load(field.exponents, bit), 0.5, 1.0, x)
        power = multiply(multiply(power, power, prime, inverse), factor, prime, inverse)
    return power


@hot
def _scatter(pattern: _Pattern, factors: _Factors, pivot: int) -> int:
    """Lay out the pivot's entries. ``reached[top:]`` lists the earlier pivots that change them."""
    seen, reached, top = factors.seen, factors.reached, factors.reached.size
    seen[pivot] = pivot
    for index in range(pattern.entries.start[pivot], pattern.entries.start[pivot + 1]):
        entry = pattern.entries.items[index]
        store(load(factors.terms, entry * WIDTH), factors.lines, pattern.places[entry] * WIDTH)
        other, length = pattern.places[entry] // 2, 0
        while seen[other] != pivot:
            reached[length], seen[other] = other, pivot
            other, length = pattern.parent[other], length + 1
        for step in range(length - 1, -1, -1):
            top -= 1
            reached[top] = reached[step]
    return int(top)


@hot
def _take(lines: Floats, place: int) -> Lanes:
    taken = load(lines, place * WIDTH)
    store(broadcast(0.0), lines, place * WIDTH)
    return taken


@hot_kernel
def _eliminate(pattern: _Pattern, field: _Field, factors: _Factors, first: int, last: int) -> None:
    """Add these rows of L and columns of U, as in Davis's LDL."""
    prime, inverse = load(field.primes, 0), load(field.primes, WIDTH)
    lines, values = factors.lines, factors.values
    for pivot in range(first, last):
        top = _scatter(pattern, factors, pivot)
        diagonal = _take(lines, 2 * pivot)
        for index in range(top, factors.reached.size):
            other = factors.reached[index]
            left, above = _take(lines, 2 * other), _take(lines, 2 * other + 1)
            for place in range(pattern.start[other], factors.stop[other]):
                at, own = 2 * WIDTH * factors.rows[place], 2 * WIDTH * place
                row = load(lines, at) - multiply(left, load(values, own + WIDTH), prime, inverse)
                col = load(lines, at + WIDTH) - multiply(above, load(values, own), prime, inverse)
                store(reduce(row, prime, inverse), lines, at)
                store(reduce(col, prime, inverse), lines, at + WIDTH)
            place, scale = factors.stop[other], load(factors.inverses, other * WIDTH)
            lower = multiply(left, scale, prime, inverse)
            store(lower, values, 2 * WIDTH * place)
            store(multiply(above, scale, prime, inverse), values, 2 * WIDTH * place + WIDTH)
            factors.rows[place], factors.stop[other] = pivot, place + 1
            diagonal = reduce(diagonal - multiply(lower, above, prime, inverse), prime, inverse)
        store(_inverse(diagonal, field), factors.inverses, pivot * WIDTH)
        product = multiply(load(factors.determinant, 0), diagonal, prime, inverse)
        store(product, factors.determinant, 0)
