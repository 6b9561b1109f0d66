"""Permanents in Python's integers, and matrices that are hard for floats."""

import collections
import math

import numpy as np
from scipy import sparse


def integer_permanent(matrix, unmatched_rows=None, unmatched_cols=None):
    rows = [[int(entry) for entry in row] for row in matrix]
    m, n = np.shape(matrix)
    if unmatched_rows is None:
        unmatched_rows, unmatched_cols = [m > n] * m, [n > m] * n
    states = {0: 1}
    for row, stay in zip(rows, unmatched_rows, strict=True):
        following = collections.Counter()
        for used, weight in states.items():
            if stay:
                following[used] += weight * int(stay)
            for col, entry in enumerate(row):
                if entry and not used >> col & 1:
                    following[used | 1 << col] += weight * entry
        states = following
    return sum(
        weight * math.prod(int(v) for col, v in enumerate(unmatched_cols) if not used >> col & 1)
        for used, weight in states.items()
    )


def derangements(n):
    return sum((-1) ** k * (math.factorial(n) // math.factorial(k)) for k in range(n + 1))


def tridiagonal(n):
    return sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(n, n)).tocsr()


def hard_matrices(rng, n):
    """Whole numbers that floats hold exactly, by name."""
    i, j = np.indices((n, n))
    exponents = {
        "nearly triangular": np.where(j >= i, 40, 0),
        "nearly decomposable": np.where(i // 3 == j // 3, 30, 0),
        "nearly block triangular": np.where(i // 4 <= j // 4, 200, 0),
        "staircase": np.where(j <= i + 1, 10.0 * (j <= i), -np.inf),
        "nearly without an assignment": np.where((i <= n // 2) & (j >= n // 2), 0, 60),
        "flat": np.zeros((n, n)),
    }
    for sigma in (3, 10, 30):
        logs = np.rint(sigma / math.log(2) * rng.standard_normal((n, n)))
        exponents[f"log-normal {sigma}"] = logs - logs.min()
    return {name: rng.integers(900, 1000, (n, n)) * 2.0**power for name, power in exponents.items()}
