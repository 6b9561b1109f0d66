"""Upper bounds for the scaled weights. Each holds for any beliefs, and falls as they settle."""

import math

import numpy as np

from matperm._methods.bounds.beliefs import Beliefs, exponentiate, scaled_logs, subtract_scales
from matperm._methods.bounds.padded import EPSILON, Padded, exact_sum, size_of
from matperm._methods.bounds.sorting import group, room_for, sort_downward
from matperm._problem.square import filled
from matperm._runtime.arrays import Floats, Indices
from matperm._runtime.compile import hot, hot_kernel, jitable, kernel
from matperm._runtime.elementary import log
from matperm._runtime.lanes import WIDTH, broadcast, largest, load, maximum, pad, total, where_less

_SMALLEST = 1e-300
# Raising a weight keeps the bound valid. One that is too large becomes infinite.
_LOG_RANGE = math.log(_SMALLEST), 710.0


@jitable
def soules_bound(padded: Padded, beliefs: Beliefs, descents: int = 0) -> float:
    """Soules' form of Bregman's bound, by rows, and by columns too if there is no pool.

    It is convex in the logs of the column scales, and ``descents`` steps go down its slope.
    """
    log_cols, weights = beliefs.log_cols.copy(), np.empty(padded.logs.size, np.float64)
    least = math.inf
    for step in range(0 if padded.pool_size else -1, descents + 1):
        subtract_scales(padded, beliefs.log_rows, log_cols, weights)
        exponentiate(weights, _LOG_RANGE)
        bound = _soules(padded, padded.cols if step < 0 else padded.rows, weights)
        least = min(least, bound + _taken_out(padded, beliefs.log_rows, log_cols))
        if 0 <= step < descents:
            _descend(padded, weights, log_cols, 2 / (4 + step))
    rounding = 64 * EPSILON * (padded.logs.size + padded.pool_size * padded.n_cols)
    return least - math.lgamma(padded.pool_size + 1.0) + rounding


@kernel
def _soules(padded: Padded, lines: Indices, weights: Floats) -> float:
    """The sum of the lines' log norms. Each weight is replaced by the sum's slope in its log.

    A norm takes the line's k-th largest weight ``k!^(1/k) - (k-1)!^(1/(k-1))`` times.
    """
    n_lines = padded.n_rows + (padded.pool_size > 0)
    starts, order = filled(n_lines + 2, 0), np.empty(lines.size, np.int32)
    longest = group(lines, starts, order)
    increments, terms = np.empty(longest, np.float64), np.empty(n_lines, np.float64)
    room, root = room_for(longest), 0.0
    for rank in range(longest):
        previous, root = root, math.exp(math.lgamma(rank + 2.0) / (rank + 1))
        increments[rank] = root - previous
    for line in range(n_lines):
        entries = order[starts[line] : starts[line + 1]]
        sort_downward(entries, weights, room)
        norm, copies = 0.0, 1 if line < padded.n_rows else padded.pool_size
        for rank in range(entries.size):
            weights[np.uint32(entries[rank])] *= increments[rank]
            norm += weights[np.uint32(entries[rank])]
        for entry in entries:
            weights[np.uint32(entry)] *= copies / norm
        terms[line] = copies * math.log(norm)
    return _rounded_up(terms)


@kernel
def _descend(padded: Padded, slopes: Floats, log_cols: Floats, step: float) -> None:
    loads = np.zeros(padded.n_cols)
    for entry in range(slopes.size):
        loads[np.uint32(padded.cols[entry])] += slopes[entry]
    for col in range(padded.n_cols):
        log_cols[col] += step * math.log(loads[col])


@jitable
def fractional_bound(padded: Padded, beliefs: Beliefs, power: float) -> float:
    """At least the maximum of ``Σ b log(w / b) + power (1 - b) log(1 - b)``, b doubly stochastic.

    The column scales are Lagrange multipliers, which leave each row a concave problem of its own.
    The tangent plane at the row's beliefs bounds that.
    """
    bound = _tangents(padded, scaled_logs(padded, beliefs), beliefs.of_rows, power)
    # A row's beliefs sum to 1 only to rounding, and slopes reach -log(_SMALLEST).
    rounding = 1e4 * EPSILON * padded.logs.size
    return bound + _taken_out(padded, beliefs.log_rows, beliefs.log_cols) + rounding


@kernel
def _tangents(padded: Padded, logs: Floats, beliefs: Floats, power: float) -> float:
    terms = np.empty(2 * padded.n_rows + 1, np.float64)
    for row in range(padded.n_rows):
        start, stop = padded.row_start[row], padded.row_start[row + 1]
        # The others' sum stands for 1 - b where that would cancel.
        others = 0.0
        for entry in range(np.uint64(start), np.uint64(stop)):
            others += 0.0 if beliefs[entry] > 0.75 else beliefs[entry] + _SMALLEST
        steepest, log_rests = broadcast(-np.inf), broadcast(0.0)
        for entry in range(start, stop, WIDTH):
            shares = load(beliefs, entry, stop) + _SMALLEST
            log_rest = log(where_less(0.75, shares, others, 1.0 - shares))
            slopes = load(logs, entry, stop) - log(shares) - power * log_rest
            steepest = maximum(steepest, pad(slopes, -np.inf, entry, stop))
            log_rests += log_rest
        terms[2 * row], terms[2 * row + 1] = largest(steepest), power * total(log_rests)
    terms[-1] = 0.0
    if padded.pool_size:
        pooled = logs[padded.pool_start :]
        exponentiate(pooled, _LOG_RANGE)
        terms[-1] = padded.pool_size * math.log(exact_sum(pooled) / padded.pool_size)
    return _rounded_up(terms)


@hot_kernel
def _taken_out(padded: Padded, log_rows: Floats, log_cols: Floats) -> float:
    """At least what these scales take out of the log permanent."""
    of_pool = padded.pool_size * _rounded_up(log_rows[padded.n_rows :]) if padded.pool_size else 0.0
    return _rounded_up(log_rows[: padded.n_rows]) + _rounded_up(log_cols) + of_pool


@hot
def _rounded_up(terms: Floats) -> float:
    bound = exact_sum(terms) + 64 * EPSILON * size_of(terms)
    return bound if math.isfinite(bound) else math.inf
