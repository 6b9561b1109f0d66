"""Whole numbers as residues modulo primes, held in floats so that they run in lanes."""

import functools
import math
from collections.abc import Sequence

from matperm._runtime.compile import hot
from matperm._runtime.lanes import Lanes, fma

# Centred residues of 64 rows then sum to no more than _LARGEST_FACTOR.
PRIME_BITS = 45
_LARGEST_FACTOR = 2**50
_ROUNDER = 1.5 * 2.0**52
# These witnesses decide primality below 3.4e14 (Jaeschke, 1993).
_WITNESSES = (2, 3, 5, 7, 11, 13, 17)


@hot
def reduce(x: Lanes, prime: Lanes, inverse: Lanes) -> Lanes:
    """A residue of x, of either sign and smaller than the prime."""
    return fma(_ROUNDER - fma(x, inverse, _ROUNDER), prime, x)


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
    """How many primes tell apart the numbers up to ``exp(log_bound)``."""
    return int(log_bound / math.log(2) / (PRIME_BITS - 0.01)) + 1


def primes(count: int) -> list[int]:
    found = [2**PRIME_BITS + 1]
    for _ in range(count):
        found.append(_prime_below(found[-1]))
    return found[1:]


def reconstruct(residues: Sequence[int], moduli: Sequence[int]) -> int:
    """The least nonnegative number with these residues."""
    number, product = 0, 1
    for residue, prime in zip(residues, moduli, strict=True):
        number += product * ((residue - number % prime) * pow(product % prime, -1, prime) % prime)
        product *= prime
    return number
