"""Upper bounds for the scaled weights. Each holds for any beliefs, and falls as they settle."""

import math

import numpy as np

from matperm._methods.bounds.beliefs import Beliefs, scaled_logs
from matperm._methods.bounds.padded import EPSILON, Padded, largest_first, sorting_error
from matperm._runtime.arrays import Floats, Indices

_SMALLEST = 1e-300


def soules_bound(padded: Padded, beliefs: Beliefs, descents: int = 0) -> float:
    """Soules' form of Bregman's bound, by rows, and by columns too if there is no pool.

    It is convex in the logs of the column scales, and ``descents`` steps go down its slope.
    """
    copies = np.append(np.ones(padded.n_rows), padded.pool_size)
    directions = [(padded.rows, descents)] + [(padded.cols, 0)] * (not padded.pool_size)
    least = math.inf
    for lines, steps in directions:
        log_cols = beliefs.log_cols
        for step in range(steps + 1):
            logs = scaled_logs(padded, beliefs._replace(log_cols=log_cols))
            parts = _soules_parts(lines, np.exp(np.maximum(logs, math.log(_SMALLEST))))
            sums = np.bincount(lines, parts)
            terms = [np.log(sums) * copies[: sums.size], log_cols, copies * beliefs.log_rows]
            least = min(least, _rounded_up(terms))
            if step < steps:
                loads = np.bincount(padded.cols, parts * (copies[: sums.size] / sums)[lines])
                log_cols = log_cols + np.log(loads) * (2 / (4 + step))
    terms_summed = padded.logs.size + padded.pool_size * padded.n_cols
    rounding = 64 * EPSILON * terms_summed + padded.n_cols * sorting_error(padded.n_cols)
    return least - math.lgamma(padded.pool_size + 1) + rounding


def _soules_parts(lines: Indices, weights: Floats) -> Floats:
    """Each line's k-th largest weight, times ``k!^(1/k) - (k-1)!^(1/(k-1))``."""
    degrees = np.bincount(lines)
    starts, ranks = np.cumsum(degrees) - degrees, np.arange(1, degrees.max() + 1)
    increments = np.diff(np.exp(np.cumsum(np.log(ranks)) / ranks), prepend=0)
    factors = np.empty_like(weights)
    factors[largest_first(lines, weights)] = increments[
        np.arange(lines.size) - np.repeat(starts, degrees)
    ]
    return weights * factors


def fractional_bound(padded: Padded, beliefs: Beliefs, power: float) -> float:
    """At least the maximum of ``Σ b log(w / b) + power (1 - b) log(1 - b)``, b doubly stochastic.

    The column scales are Lagrange multipliers, which leave each row a concave problem of its own.
    The tangent plane at the row's beliefs bounds that.
    """
    real, starts = slice(padded.pool_start), padded.row_start[:-2]
    logs = scaled_logs(padded, beliefs)
    rows, shares = padded.rows[real], np.maximum(beliefs.of_rows[real], _SMALLEST)
    is_most = shares > 0.75
    others = np.add.reduceat(np.where(is_most, 0, shares), starts)
    log_rest = np.log(np.where(is_most, others[rows], 1 - shares))
    slopes = logs[real] - np.log(shares) - power * log_rest
    terms = [
        np.maximum.reduceat(slopes, starts),
        power * np.add.reduceat(log_rest, starts),
        beliefs.log_rows[:-1],
        beliefs.log_cols,
    ]
    if padded.pool_size:
        log_mean = np.log(np.exp(logs[padded.pool_start :]).sum() / padded.pool_size)
        terms.append(padded.pool_size * np.array([log_mean, beliefs.log_rows[-1]]))
    # A row's beliefs sum to 1 only to rounding, and slopes reach -log(_SMALLEST).
    return _rounded_up(terms) + 1e4 * EPSILON * padded.logs.size


def _rounded_up(terms: list[Floats]) -> float:
    joined = np.concatenate(terms)
    bound = float(joined.sum() + 64 * EPSILON * np.abs(joined).sum())
    return bound if math.isfinite(bound) else math.inf
