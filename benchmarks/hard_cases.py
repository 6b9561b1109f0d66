"""Seeded matrices on which belief propagation is apt to crawl, stall or overflow."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from benchmarks import families
from matperm import Weights


def ring(rng: Generator, n: int) -> np.ndarray:
    """Two assignments, nearly tied."""
    return np.eye(n) + np.roll(np.eye(n), 1, axis=1) * np.exp(rng.normal(0, small(rng, 9), n))


def small(rng: Generator, most_zeros: int) -> float:
    return 10 ** rng.uniform(-most_zeros, 0)


def blocks(rng: Generator, n: int) -> np.ndarray:
    k = rng.integers(2, 5)
    return families.blocks(rng, max(1, n // k) * k, k, 0.1 * small(rng, 8))


def board(rng: Generator, n: int) -> object:
    rows = rng.integers(1, int((2 * n) ** 0.5) + 1)
    return families.board(rows, max(1, 2 * n // rows))


def scene(rng: Generator, n: int) -> Weights:
    matrix, missed = families.scene(rng, n, rng.choice([0.03, 0.1, 0.3, 1]))
    return Weights(matrix, unmatched_rows=missed, unmatched_cols=1)


def barely_partial(rng: Generator, n: int) -> Weights:
    matrix, weight = rng.random((n, max(1, n + rng.integers(-1, 2)))), small(rng, 12)
    return Weights(matrix, unmatched_rows=weight, unmatched_cols=weight)


def triangular(rng: Generator, n: int) -> np.ndarray:
    matrix = rng.random((n, n))
    return np.triu(matrix) + np.tril(matrix, -1) * rng.choice([0, 1e-30, 1e-9, 1e-3])


KINDS: dict[str, Callable[[Generator, int], object]] = {
    "uniform": families.uniform,
    "heavy": families.heavy,
    "blocks": blocks,
    "regular": lambda rng, n: families.regular(rng, n, rng.integers(2, 5)),
    "particles": lambda rng, n: families.particles(rng, n, rng.choice([0.3, 0.5, 1])),
    "particles, one lost": lambda rng, n: families.particles(rng, n + 1, rng.choice([0.3, 1]))[:n],
    "board": board,
    "scene": scene,
    "barely partial": barely_partial,
    "ring": ring,
    "ring with chords": lambda rng, n: (
        ring(rng, n) + (rng.random((n, n)) < 9 / n**2) * small(rng, 9)
    ),
    "ties": lambda rng, n: (
        rng.integers(0, 3, (n, n)) * (rng.random((n, n)) < rng.random()) + np.eye(n)
    ),
    "triangular": triangular,
    "staircase": lambda rng, n: np.triu(rng.random((n, n)) ** rng.integers(2), -1),
    "600 orders": lambda rng, n: 10 ** rng.uniform(-300, 300, (n, n)),
    "wide logs": lambda rng, n: Weights(rng.normal(0, rng.choice([10, 30, 1e5]), (n, n)), log=True),
}


def hard_case(seed: int) -> Weights:
    """The kinds take turns, and n is log-uniform from 1 to 200."""
    rng = np.random.default_rng(seed)
    make = list(KINDS.values())[seed % len(KINDS)]
    weights = make(rng, int(np.exp(rng.uniform(0, np.log(201)))))
    return weights if isinstance(weights, Weights) else Weights(weights)


def transposed(weights: Weights) -> Weights:
    unmatched = {"unmatched_rows": weights.unmatched_cols, "unmatched_cols": weights.unmatched_rows}
    return Weights(weights.matrix.T, log=weights.log, **unmatched)
