"""Whole numbers as residues modulo primes, held in floats so that they run in lanes."""

import collections
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from matperm._algorithms.exact.dense import aligned_rows, padded
from matperm._kernels.arrays import Floats, Integers
from matperm._kernels.compile import hot, hot_kernel, kernel
from matperm._kernels.elementary import ROUNDER
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import WIDTH, Lanes, broadcast, fma, largest, load, store
from matperm._problem.blocks import Block, is_partial, unmatched_log

# Centred residues of 64 rows then sum to no more than _LARGEST_FACTOR.
PRIME_BITS = 45
_LARGEST_FACTOR = 2**50
# The residues for this many primes stay in the fastest cache, and so many in all fit in memory.
_MOST_MODULI, _MOST_RESIDUES = 256, 1 << 22
# A kernel returns after this many, so that Ctrl-C is heard.
_RESIDUES_PER_CALL = 1 << 26


@hot
def reduce(x: Lanes, prime: Lanes, inverse: Lanes) -> Lanes:
    """A residue of x, of either sign and smaller than the prime."""
    return fma(ROUNDER - fma(x, inverse, ROUNDER), prime, x)


@hot
def multiply(residue: Lanes, factor: Lanes, prime: Lanes, inverse: Lanes) -> Lanes:
    """A residue of the product, for a factor of at most _LARGEST_FACTOR."""
    rounded = residue * factor
    return reduce(rounded, prime, inverse) - fma(0.0 - residue, factor, rounded)


@functools.cache
def _primes_within(gap: int) -> list[int]:
    """Those less than this far below 2^PRIME_BITS, from the largest, by Eratosthenes's sieve."""
    divisors, is_composite = _odd_divisors(), np.zeros(gap, bool)  # By distance
    nearest = 2**PRIME_BITS % divisors
    is_composite[::2] = is_composite[nearest[nearest < gap]] = True
    for first, divisor in zip(nearest[divisors < gap].tolist(), divisors, strict=False):
        is_composite[first::divisor] = True
    return list((2**PRIME_BITS - np.flatnonzero(~is_composite)).tolist())


@functools.cache
def _odd_divisors() -> Integers:
    """The odd primes up to the square root of the largest modulus."""
    root = math.isqrt(2**PRIME_BITS)
    is_prime = np.ones(root // 2 + 1, bool)  # By half
    for odd in range(3, math.isqrt(root) + 1, 2):
        if is_prime[odd // 2]:
            is_prime[odd * odd // 2 :: odd] = False
    return 2 * np.flatnonzero(is_prime)[1:].astype(np.int64) + 1


def group_size(size: float) -> int:
    """How many numbers of this size multiply exactly."""
    return max(1, int(math.log2(_LARGEST_FACTOR) / math.log2(size + 1)))


def prime_count(log_bound: float) -> int:
    """How many primes tell apart the numbers up to ``exp(log_bound)``, and its rounding."""
    return int(log_bound / math.log(2) / (PRIME_BITS - 0.01)) + 1


def primes(count: int, multiple: int = 1) -> list[int]:
    """At least ``count`` of them, and a whole multiple of the other number."""
    count = math.ceil(count / multiple) * multiple
    gap = 1 << (PRIME_BITS * max(count, 100)).bit_length()  # Their mean gap is 0.7 PRIME_BITS.
    return _primes_within(gap)[:count]


def with_inverses(moduli: Sequence[int]) -> Floats:
    """``[2, part]``, as ``reduce`` and ``multiply`` take them. The last fills up its vector."""
    field = aligned_rows(2, padded(len(moduli)))
    field[0], field[0, : len(moduli)] = moduli[-1], moduli
    field[1] = 1 / field[0]
    return field


def residues(integers: NDArray[Any], moduli: Sequence[int]) -> Floats:
    """``[..., modulus]``: the least nonnegative residues of 64-bit or Python's ints."""
    if integers.dtype != object:
        return np.asarray(integers[..., None] % np.array(moduli, integers.dtype), np.float64)
    sizes = [abs(integer).bit_length() // 32 + 1 for integer in integers.flat]
    parts = (
        x.to_bytes(4 * n, "big", signed=True) for x, n in zip(integers.flat, sizes, strict=True)
    )
    words = np.frombuffer(b"".join(parts), ">u4").astype(np.float64)
    starts = np.cumsum([0, *sizes], dtype=np.int64)
    words[starts[:-1]] -= 2**32 * (words[starts[:-1]] >= 2**31)  # The first word has the sign.
    field = with_inverses(moduli)
    found = aligned_rows(integers.size, field.shape[1])
    found[:] = 0.0
    _reduce_words(words, starts, field, found)
    found %= field[0]
    return found[:, : len(moduli)].reshape(*integers.shape, len(moduli))


@hot_kernel
def _reduce_words(words: Floats, starts: Integers, field: Floats, found: Floats) -> None:
    """Horner's rule on each number's words of 32 bits."""
    count = field.shape[1]
    for number in range(len(found)):
        own = found[number]
        for word in words[starts[number] : starts[number + 1]]:
            for at in range(0, count, WIDTH):
                shifted = reduce(load(own, at) * 2.0**32, load(field, at), load(field, count + at))
                store(shifted + word, own, at)


def residue_batches(
    integers: NDArray[Any], moduli: list[int], size: int
) -> Iterator[tuple[list[int], Floats]]:
    """This many moduli at a time, and their ``residues``. Long numbers are read for more."""
    at_once = min(_MOST_MODULI, _MOST_RESIDUES // integers.size) if integers.dtype == object else 0
    step = size * max(at_once // size, 1)
    for first in range(0, len(moduli), step):
        stop_if_abandoned()
        table = residues(integers, some := moduli[first : first + step])
        for at in range(0, len(some), size):
            yield some[at : at + size], np.ascontiguousarray(table[..., at : at + size])


def centred(least: Floats, prime: int) -> Floats:
    """The residues nearest to 0."""
    return np.asarray(least - prime * (least > prime // 2))


def conversion_work(integers: NDArray[Any], count: float) -> dict[str, float]:
    """That of taking these numbers modulo so many primes, and of reconstructing one from them."""
    words = sum(x.bit_length() for x in integers.flat) / 32 if integers.dtype == object else 0
    return {"modular multiplication": count * (words + 2 * count) / WIDTH}


def reconstruct(found: ArrayLike, moduli: Sequence[int]) -> Any:
    """The least nonnegative int with these residues; an array of them for ``[member, modulus]``."""
    digits, field = np.array(found, np.float64, order="C"), with_inverses(moduli)
    by_member = digits.reshape(-1, len(moduli))
    rests = aligned_rows(len(by_member) + 1, field.shape[1])
    rests[:] = 1.0
    rests[:-1, : len(moduli)] = by_member
    step = max(1, _RESIDUES_PER_CALL // rests.size)
    for first in range(0, len(moduli), step):
        stop_if_abandoned()
        _find_digits(rests, field, by_member, first, min(first + step, len(moduli)))
    # Digits are joined in pairs, since a running sum would take quadratic time.
    parts, radices = list(digits.T.astype(np.int64).astype(object)), list(moduli[:-1])
    while radices:
        stop_if_abandoned()
        pairs = zip(parts[::2], radices[::2], parts[1::2], strict=False)
        parts = [low + high * radix for low, radix, high in pairs] + parts[len(parts) & -2 :]
        radices = [low * high for low, high in zip(radices[::2], radices[1::2], strict=False)]
    return parts[0]


@hot_kernel
def _find_digits(rests: Floats, field: Floats, digits: Floats, first: int, last: int) -> None:
    """Garner's method finds each member's digits in these places, whose radices are the primes.

    ``rests`` has the residues of what the earlier digits leave, and then of their radices' product.
    """
    count, products = field.shape[1], rests[len(digits)]
    for place in range(first, last):
        own, inverse = broadcast(field[0, place]), broadcast(field[1, place])
        power, factor, exponent = (
            broadcast(products[place]),
            broadcast(1.0),
            int(field[0, place]) - 2,
        )
        while exponent:  # By Fermat's theorem, this power of the product is its inverse.
            factor = multiply(factor, power, own, inverse) if exponent & 1 else factor
            power, exponent = multiply(power, power, own, inverse), exponent >> 1
        for member in range(len(digits)):
            rest = rests[member]
            digit = largest(multiply(factor, broadcast(rest[place]), own, inverse))
            digit = digits[member, place] = digit + field[0, place] * (digit < 0)
            for at in range(place & -WIDTH, count, WIDTH):
                prime, other = load(field, at), load(field, count + at)
                taken = multiply(load(products, at), broadcast(digit), prime, other)
                store(reduce(load(rest, at) - taken, prime, other), rest, at)
        for at in range(place & -WIDTH, count, WIDTH):
            prime, other = load(field, at), load(field, count + at)
            store(multiply(load(products, at), own, prime, other), products, at)


def primes_needed(block: Block) -> int:
    """How many primes determine the permanent of a block of whole numbers."""
    return prime_count(_log_upper_bound(block))


@kernel
def _log_upper_bound(block: Block) -> float:
    """The least, over rows and columns, of the product of their sums and of Bregman's bound."""
    n_rows, n_lines = block.row_unmatched.size, block.row_unmatched.size + block.col_unmatched.size
    highest, sums, degree = np.empty(n_lines), np.zeros(n_lines), np.zeros(n_lines)
    for line in range(n_lines):
        highest[line] = unmatched_log(block, line)
    for is_summing in range(2):
        for row in range(n_rows):
            for entry in range(block.row_start[row], block.row_start[row + 1]):
                for line in (row, n_rows + block.cols[entry]):
                    highest[line] = max(highest[line], block.logs[entry])
                    if is_summing:
                        sums[line] += math.exp(block.logs[entry] - highest[line])
                        degree[line] += 1
    bound, has_bregman = np.inf, not is_partial(block)
    for side in range(2):
        by_sums = by_pattern = 0.0
        for line in range(n_lines):
            if (line >= n_rows) == side:
                own = math.exp(unmatched_log(block, line) - highest[line])
                by_sums += highest[line] + math.log(sums[line] + own)
                by_pattern += highest[line] + math.lgamma(degree[line] + 1) / degree[line]
            else:
                by_sums += max(unmatched_log(block, line), 0.0)
        bound = min(bound, by_sums, by_pattern if has_bregman else np.inf)
    return bound


def balanced_product(factors: list[int]) -> int:
    """In pairs, since a running product of very many factors takes quadratic time."""
    if len(factors) > 16:
        factors = [factor**times for factor, times in collections.Counter(factors).items()]
    while len(factors) > 16:
        factors = [math.prod(factors[first : first + 2]) for first in range(0, len(factors), 2)]
    return math.prod(factors)
