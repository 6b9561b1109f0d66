"""The definition, by enumeration. Shares no code with the package."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp


class Truth(NamedTuple):
    log_value: float
    marginals: np.ndarray
    unmatched_rows: np.ndarray
    unmatched_cols: np.ndarray


def logs_of(values):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(values, float))


def assignments(logs, log_rows=None, log_cols=None):
    """Every assignment of positive weight, as (each row's column or -1, its log weight)."""
    m, n = logs.shape
    if log_rows is None:
        log_rows, log_cols = (0 if m > n else -np.inf), (0 if n > m else -np.inf)
    log_rows, log_cols = np.broadcast_to(log_rows, m), np.broadcast_to(log_cols, n)

    def extend(chosen, terms):
        row = len(chosen)
        if row == m:
            weight = math.fsum([*terms, *(log_cols[j] for j in range(n) if j not in chosen)])
            if weight > -np.inf:
                yield chosen, weight
            return
        for col in [-1, *(j for j in range(n) if j not in chosen)]:
            term = log_rows[row] if col < 0 else logs[row, col]
            if term > -np.inf:
                yield from extend((*chosen, col), (*terms, term))

    return list(extend((), ()))


def enumerate_logs(logs, log_rows=None, log_cols=None):
    m, n = logs.shape
    found = assignments(logs, log_rows, log_cols)
    total = logsumexp([weight for _, weight in found]) if found else -np.inf
    table, cols = np.zeros((m, n + 1)), np.zeros(n)
    for chosen, weight in found:
        table[np.arange(m), np.array(chosen, int)] += np.exp(weight - total)
        cols[[j for j in range(n) if j not in chosen]] += np.exp(weight - total)
    return Truth(float(total), table[:, :n], table[:, n], cols)


def enumerate_hessian(logs, log_rows=None, log_cols=None):
    """The covariance of the pairs' indicators, as ``[i, j, k, l]``."""
    chosen, weights = map(np.array, zip(*assignments(logs, log_rows, log_cols), strict=True))
    chances = np.exp(weights - logsumexp(weights))
    indicators = chosen[..., None] == np.arange(logs.shape[1])
    centred = indicators - np.tensordot(chances, indicators, 1)
    return np.einsum("a,aij,akl->ijkl", chances, centred, centred)


def enumerate_weights(matrix, unmatched_rows=None, unmatched_cols=None):
    if unmatched_rows is None:
        return enumerate_logs(logs_of(matrix))
    return enumerate_logs(logs_of(matrix), logs_of(unmatched_rows), logs_of(unmatched_cols))


def random_problem(rng, largest=5, spread=2.0):
    """Log weights (matrix, rows, cols): square, rectangular or partial, often with zeros."""
    m, n = rng.integers(1, largest + 1, 2)
    form = rng.choice(["square", "rectangular", "partial"])

    def draw(shape):
        allowed = rng.random(shape) < rng.choice([0.4, 0.7, 1.0])
        return np.where(allowed, spread * rng.standard_normal(shape), -np.inf)

    logs = draw((m, m if form == "square" else n))
    return (logs, draw(m), draw(n)) if form == "partial" else (logs, None, None)
