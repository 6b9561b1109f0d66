"""Whole numbers as residues modulo primes, held in floats so that they run in lanes."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot, kernel
from matperm._kernels.elementary import ROUNDER
from matperm._kernels.lanes import Lanes, fma
from matperm._problem.blocks import Block, is_partial, unmatched_log

# A whole number is one of Python's ints, or an array of them.
Whole = TypeVar("Whole", int, NDArray[Any])

# Centred residues of 64 rows then sum to no more than _LARGEST_FACTOR.
PRIME_BITS = 45
_LARGEST_FACTOR = 2**50
# These witnesses decide primality below 3.4e14 (Jaeschke, 1993).
_WITNESSES = (2, 3, 5, 7, 11, 13, 17)


@hot
def reduce(x: Lanes, prime: Lanes, inverse: Lanes) -> Lanes:
    """A residue of x, of either sign and smaller than the prime."""
    return fma(ROUNDER - fma(x, inverse, ROUNDER), prime, x)


@hot
def multiply(residue: Lanes, factor: Lanes, prime: Lanes, inverse: Lanes) -> Lanes:
    """A residue of the product, for a factor of at most _LARGEST_FACTOR."""
    rounded = residue * factor
    return reduce(rounded, prime, inverse) - fma(0.0 - residue, factor, rounded)


def _is_prime(odd: int) -> bool:
    twos = ((odd - 1) & (1 - odd)).bit_length() - 1
    for witness in _WITNESSES:
        power = pow(witness, (odd - 1) >> twos, odd)
        if power != 1 and all(pow(power, 1 << k, odd) != odd - 1 for k in range(twos)):
            return False
    return True


@functools.cache
def _prime_below(odd: int) -> int:
    return next(candidate for candidate in range(odd - 2, 0, -2) if _is_prime(candidate))


def group_size(largest: float) -> int:
    """How many numbers of this size multiply exactly."""
    return max(1, int(math.log2(_LARGEST_FACTOR) / math.log2(largest + 1)))


def prime_count(log_bound: float) -> int:
    """How many primes tell apart the numbers up to ``exp(log_bound)``, and its rounding."""
    return int(log_bound / math.log(2) / (PRIME_BITS - 0.01)) + 1


def primes(count: int, multiple: int = 1) -> list[int]:
    """At least ``count`` of them, and a whole multiple of the other number."""
    found = [2**PRIME_BITS + 1]
    for _ in range(math.ceil(count / multiple) * multiple):
        found.append(_prime_below(found[-1]))
    return found[1:]


def with_inverses(moduli: Sequence[int]) -> Floats:
    """``[2, part]``, as ``reduce`` and ``multiply`` take them."""
    return np.array([moduli, 1 / np.array(moduli)])


def reconstruct(residues: Iterable[Whole], moduli: Sequence[int]) -> Whole:
    """The least nonnegative number with these residues."""
    number: Any = 0
    product = 1
    for residue, prime in zip(residues, moduli, strict=True):
        number += product * ((residue - number % prime) * pow(product % prime, -1, prime) % prime)
        product *= prime
    return cast(Whole, number)


def primes_needed(block: Block) -> int:
    """How many primes determine the permanent of a block of whole numbers."""
    return prime_count(_log_upper_bound(block))


@kernel
def _log_upper_bound(block: Block) -> float:
    """The least, over rows and columns, of the product of their sums and of Bregman's bound."""
    n_rows, n_lines = block.row_unmatched.size, block.row_unmatched.size + block.col_unmatched.size
    largest, sums, degree = np.empty(n_lines), np.zeros(n_lines), np.zeros(n_lines)
    for line in range(n_lines):
        largest[line] = unmatched_log(block, line)
    for is_summing in range(2):
        for row in range(n_rows):
            for entry in range(block.row_start[row], block.row_start[row + 1]):
                for line in (row, n_rows + block.cols[entry]):
                    largest[line] = max(largest[line], block.logs[entry])
                    if is_summing:
                        sums[line] += math.exp(block.logs[entry] - largest[line])
                        degree[line] += 1
    bound, has_bregman = np.inf, not is_partial(block)
    for side in range(2):
        by_sums = by_pattern = 0.0
        for line in range(n_lines):
            if (line >= n_rows) == side:
                own = math.exp(unmatched_log(block, line) - largest[line])
                by_sums += largest[line] + math.log(sums[line] + own)
                by_pattern += largest[line] + math.lgamma(degree[line] + 1) / degree[line]
            else:
                by_sums += max(unmatched_log(block, line), 0.0)
        bound = min(bound, by_sums, by_pattern if has_bregman else np.inf)
    return bound
