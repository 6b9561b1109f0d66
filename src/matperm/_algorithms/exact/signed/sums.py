"""Stacks of matrices through the kernel, in chunks: floats with their errors, or whole numbers."""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact import modular
from matperm._algorithms.exact.glynn.sums import add_share
from matperm._algorithms.exact.signed import kernel
from matperm._algorithms.exact.signed.kernel import DROPPED, EXPONENT, SIZE
from matperm._algorithms.exact.signed.walk import (
    COMPLEX,
    MODULAR,
    MOST_LINES,
    REAL,
    Repeats,
    Walk,
    high_count,
    layout,
    walk_of,
)
from matperm._algorithms.interface import Work
from matperm._kernels.arrays import EPSILON, Floats
from matperm._runtime.work import Runner

# Chunks are long enough to hide a thread's overhead, and short enough for Ctrl-C. The lengths are
# in multiplications of vectors.
_USUAL_CHUNKS, _SHORTEST_CHUNK, _LONGEST_CHUNK = 32, 3e5, 1e8
_OPERATIONS = {REAL: "real", COMPLEX: "complex"}
# This covers all that can underflow in a sum whose terms are less than 1.
_UNDERFLOW = 2.0**-1000
# Patterns are numbered in 64 bits.
_MOST_WORK = 2.0**62


class Values(NamedTuple):
    """Each permanent is within ``errors`` of ``values``, both times 2 to the ``exponents``."""

    values: NDArray[Any]
    errors: Floats
    exponents: Floats


class Batch(NamedTuple):
    """Matrices whose lines repeat alike, each at least once."""

    matrices: NDArray[Any]  # [member, row, column], of doubles, complex doubles or whole numbers
    rows: Repeats
    cols: Repeats
    exponent: Any = 0  # The power of two that scaling has taken out, for all members or for each

    @property
    def kind(self) -> int:
        return {"f": REAL, "c": COMPLEX}.get(self.matrices.dtype.kind, MODULAR)

    def turned(self) -> "Batch":
        """With the signs on the side that has fewer patterns."""
        if self.rows == self.cols:
            return self
        rows, cols = (sum(math.log(times + 1) for times in sorted(side)) for side in self[1:3])
        if rows <= cols:
            return self
        return Batch(self.matrices.swapaxes(1, 2), self.cols, self.rows, self.exponent)

    @property
    def work(self) -> Work:
        each = layout(self.rows, self.cols)[0] if sum(self.rows) <= MOST_LINES else math.inf
        if self.kind != MODULAR:
            return {f"{_OPERATIONS[self.kind]} multiplication": len(self.matrices) * each}
        work = modular.conversion_work(self.matrices, n_primes := self._prime_count)
        work["modular multiplication"] += len(self.matrices) * n_primes * each
        return work | {"residue pass": 4 * n_primes}

    @property
    def is_in_reach(self) -> bool:
        return sum(self.rows) <= MOST_LINES and layout(self.rows, self.cols)[0] < _MOST_WORK

    @property
    def _prime_count(self) -> int:
        n, largest = sum(self.rows), max(int(self.matrices.max()), -int(self.matrices.min()), 1)
        return modular.prime_count(math.log(2) + math.lgamma(n + 1) + n * math.log(largest))

    def integers(self, runner: Runner) -> NDArray[Any]:
        primes, residues = modular.primes(self._prime_count), []
        for (prime,), least in modular.residue_batches(self.matrices, primes, 1):
            centred = modular.centred(least[..., 0], prime)
            total: Any = 0
            for share in self._shares(
                centred, walk_of(self.rows, self.cols, MODULAR, prime), runner
            ):
                total = (total + share[:, 0]) % prime
            residues.append(total)
        found, modulus = modular.reconstruct(np.transpose(residues), primes), math.prod(primes)
        return np.asarray(np.where(found > modulus // 2, found - modulus, found))

    def floats(self, runner: Runner) -> Values:
        """An error is not finite if the matrix is not, or if a column's sum overflows."""
        walk = walk_of(self.rows, self.cols, self.kind)
        floats = np.require(self.matrices, requirements=("C", "A")).view(np.float64)
        shares = iter(self._shares(floats, walk, runner))
        sums, excess = next(shares), np.zeros(1)
        for share in shares:
            sums[:, :DROPPED], excess = add_share((sums[:, :DROPPED], excess), share[:, :DROPPED])
        # In units of EPSILON / 2: a factor rounds by 1, and its product by √5 (Brent, Percival and
        # Zimmermann). A row's weight rounds by 2 with its product, and the sums by 12 in all.
        roundings = 1.7 * walk.n_lines + len(self.rows) + 8
        exponents = sums[:, EXPONENT] + self.exponent
        errors = EPSILON * roundings * sums[:, SIZE] + 2 * sums[:, DROPPED] + _UNDERFLOW
        values = sums[:, :SIZE].view(np.complex128) if self.kind == COMPLEX else sums
        return Values(values[:, 0], errors + 0 * exponents, exponents)

    def _shares(self, floats: Floats, walk: Walk, runner: Runner) -> Iterable[Floats]:
        """Parts that add up to the kernel's output for the whole stack."""
        each, n_high, members = layout(self.rows, self.cols)[0], high_count(walk), len(floats)
        length = min(max(members * each / _USUAL_CHUNKS, _SHORTEST_CHUNK), _LONGEST_CHUNK)
        task = functools.partial(_share, walk)
        if each <= length:
            step = int(length / each)
            stacks = [
                (floats[first : first + step], 0, n_high) for first in range(0, members, step)
            ]
            return [np.concatenate(list(runner.map(task, stacks, "stack")))]
        # A power of two shares evenly among most numbers of threads.
        count = min(1 << round(math.log2(members * each / length)), n_high)
        ranges = ((floats, n_high * k // count, n_high * (k + 1) // count) for k in range(count))
        return runner.map(task, ranges, "exact", count)


def _share(walk: Walk, chunk: tuple[Floats, int, int]) -> Floats:
    # A view that cannot be written spares the kernel a second type, for the caller's own arrays.
    matrices, out = chunk[0].view(), np.empty((len(chunk[0]), EXPONENT + 1))
    matrices.setflags(write=False)
    kernel.sum_patterns(matrices, walk, kernel.new_room(walk, matrices.shape[2]), chunk[1:], out)
    return out


def product(factors: Iterable[Values]) -> tuple[complex, float, float]:
    """The product of all their members, as one member of ``Values``."""
    value, error, exponent = 1.0, 0.0, 0.0
    for factor in factors:
        for own, own_error, own_exponent in zip(*(part.tolist() for part in factor), strict=True):
            error = error * (abs(own) + own_error) + abs(value) * own_error
            value *= own
            error = (error + 2 * EPSILON * abs(value)) * (1 + 8 * EPSILON)
            shift = math.frexp(abs(value) + error)[1]
            value, error = value * 2.0**-shift, error * 2.0**-shift
            exponent += own_exponent + shift
    return value, error, exponent
