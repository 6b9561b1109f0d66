"""Upper bounds of the Bethe kind, for the scaled weights. They hold for any beliefs."""

import math

import numpy as np

from matperm._algorithms.scaling.beliefs import SURE, Beliefs
from matperm._algorithms.scaling.padded import Padded, exact_sum
from matperm._algorithms.scaling.scaled import (
    SAFE_FROM_ABOVE,
    SMALLEST,
    exponentiate,
    rounded_up,
    scaled_logs,
    taken_out,
)
from matperm._kernels.arrays import EPSILON, Floats
from matperm._kernels.compile import hot, kernel
from matperm._kernels.elementary import log
from matperm._kernels.lanes import WIDTH, broadcast, largest, load, maximum, pad, total, where_less


@kernel
def fractional_bound(padded: Padded, beliefs: Beliefs, power: float) -> float:
    """At least the maximum of ``Σ b log(w / b) + power (1 - b) log(1 - b)``, b doubly stochastic.

    The column scales are Lagrange multipliers, which leave each row a concave problem of its own.
    The tangent plane at the row's beliefs bounds that.
    """
    logs, terms = scaled_logs(padded, beliefs.scaling), np.zeros(2 * padded.n_rows + 1)
    for row in range(padded.n_rows):
        start, stop = padded.row_start[row], padded.row_start[row + 1]
        terms[2 * row], terms[2 * row + 1] = _tangent(logs, beliefs.of_rows, start, stop, power)
    if padded.pool_size:
        pooled = logs[padded.pool_start :]
        exponentiate(pooled, SAFE_FROM_ABOVE)
        terms[-1] = padded.pool_size * math.log(exact_sum(pooled) / padded.pool_size)
    # A row's beliefs sum to 1 only to rounding, and slopes reach -log(SMALLEST).
    rounding = 1e4 * EPSILON * logs.size
    return rounded_up(terms) + taken_out(padded, beliefs.scaling) + rounding


@hot
def _tangent(
    logs: Floats, beliefs: Floats, start: int, stop: int, power: float
) -> tuple[float, float]:
    """The most that one row's tangent plane reaches, as two terms."""
    unsure = broadcast(0.0)
    for entry in range(start, stop, WIDTH):
        shares = pad(load(beliefs, entry, stop) + SMALLEST, 0.0, entry, stop)
        unsure += where_less(SURE, shares, 0.0, shares)
    others, steepest, log_rests = total(unsure) + SMALLEST, broadcast(-np.inf), broadcast(0.0)
    for entry in range(start, stop, WIDTH):
        shares = load(beliefs, entry, stop) + SMALLEST
        log_rest = log(where_less(SURE, shares, others, 1.0 - shares))
        slopes = load(logs, entry, stop) - log(shares) - power * log_rest
        steepest = maximum(steepest, pad(slopes, -np.inf, entry, stop))
        log_rests += log_rest
    return largest(steepest), power * total(log_rests)
