"""Whole numbers as residues modulo primes, held in floats so that they run in lanes."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot
from matperm._kernels.elementary import ROUNDER
from matperm._kernels.lanes import Lanes, fma

# One of Python's ints, or an array of them.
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
