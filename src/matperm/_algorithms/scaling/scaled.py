"""A padded block under a further scaling, and what that takes out of its log permanent."""

import math

import numpy as np

from matperm._algorithms.scaling.padded import Padded, exact_sum, size_of
from matperm._kernels.arrays import EPSILON, Floats
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.elementary import exp
from matperm._kernels.lanes import WIDTH, load, maximum, store, where_less
from matperm._problem.scaling import Scaling
from matperm._problem.square import at_cols

SMALLEST = 1e-300
# Raising a weight keeps an upper bound valid. One that is too large becomes infinite.
SAFE_FROM_ABOVE = math.log(SMALLEST), 710.0


@jitable
def scaled_logs(padded: Padded, scaling: Scaling) -> Floats:
    logs = np.empty(padded.logs.size, np.float64)
    _subtract(padded, scaling, logs)
    return logs


@hot_kernel
def _subtract(padded: Padded, scaling: Scaling, logs: Floats) -> None:
    for row in range(padded.n_rows + 1):
        start, stop = padded.row_start[row], padded.row_start[row + 1]
        for entry in range(start, stop, WIDTH):
            by_row = load(padded.logs, entry, stop) - scaling.rows[row]
            store(by_row - at_cols(scaling.cols, padded.cols, entry, stop), logs, entry, stop)


@jitable
def scaled_weights(padded: Padded, scaling: Scaling, log_range: tuple[float, float]) -> Floats:
    weights = scaled_logs(padded, scaling)
    exponentiate(weights, log_range)
    return weights


@hot_kernel
def exponentiate(values: Floats, log_range: tuple[float, float]) -> None:
    """In place, with the logs clipped to this range. A NaN counts as too large."""
    lowest, highest = log_range
    ceiling = math.exp(highest)
    for entry in range(0, values.size, WIDTH):
        logs = load(values, entry, values.size)
        weights = where_less(logs, highest, exp(maximum(logs, lowest)), ceiling)
        store(weights, values, entry, values.size)


@hot_kernel
def taken_out(padded: Padded, scaling: Scaling) -> float:
    """At least what these scales take out of the log permanent."""
    rows, pool = scaling.rows[: padded.n_rows], scaling.rows[padded.n_rows :]
    of_pool = padded.pool_size * rounded_up(pool) if padded.pool_size else 0.0
    return rounded_up(rows) + rounded_up(scaling.cols) + of_pool


@hot
def rounded_up(terms: Floats) -> float:
    bound = exact_sum(terms) + 64 * EPSILON * size_of(terms)
    return bound if math.isfinite(bound) else math.inf
