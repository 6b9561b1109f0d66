"""Upper bounds on the log permanent of a padded block. They hold for any beliefs and any scaling.

The fractional bounds are those of Anari and Rezaei. Soules' form of Bregman's bound is the product
of the lines' norms. A norm takes the line's k-th largest weight ``root(k) - root(k - 1)`` times,
where ``root(k) = k!^(1/k)``. Those factors fall with k.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.assignment.best import Scaling
from matperm._algorithms.scaling.beliefs import SURE, Beliefs
from matperm._algorithms.scaling.padded import (
    SAFE_FROM_ABOVE,
    SMALLEST,
    Padded,
    exact_sum,
    exponentiate,
    rounded_up,
    scaled_logs,
    scaled_weights,
    taken_out,
)
from matperm._kernels.arrays import EPSILON, Floats, Indices, Records
from matperm._kernels.compile import hot, jitable, kernel
from matperm._kernels.containers import group_by
from matperm._kernels.elementary import log
from matperm._kernels.lanes import WIDTH, broadcast, largest, load, maximum, pad, total, where_less

# These are the steps of the descent on Soules' bound. Together they gain 2 to 10% of the gap, and
# more steps would gain next to nothing.
_DESCENTS = (0.75, 0.45, 0.25, 0.0)
_BUCKET = np.dtype([("count", np.int64), ("sum", float), ("top", float), ("factor", float)])


@kernel
def fractional_bound(padded: Padded, beliefs: Beliefs, power: float) -> float:
    """Bound the maximum of ``Σ b log(w / b) + power (1 - b) log(1 - b)``, b doubly stochastic.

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
    """Return the maximum of one row's tangent plane over its simplex, as two terms."""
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


class _Workspace(NamedTuple):
    roots: Floats
    buckets: Records


@jitable
def soules_bound(padded: Padded, scaling: Scaling) -> float:
    """Take the bound by rows or, if there is no pool and it is lower, by columns."""
    weights, no_slopes = scaled_weights(padded, scaling, SAFE_FROM_ABOVE), np.empty(0)
    bound = _log_norms(padded, padded.row_start, weights, no_slopes)
    if not padded.pool_size:
        col_start, entries = group_by(padded.cols, padded.n_cols)
        bound = min(bound, _log_norms(padded, col_start, _reordered(weights, entries), no_slopes))
    return bound + taken_out(padded, scaling)


@kernel
def lowered_soules_bound(padded: Padded, scaling: Scaling) -> float:
    """The bound by rows is convex in the logs of the column scales. Move them down its slope."""
    least = math.inf
    for step in _DESCENTS:
        weights, slopes = scaled_weights(padded, scaling, SAFE_FROM_ABOVE), np.zeros(padded.n_cols)
        bound = _log_norms(padded, padded.row_start, weights, slopes)
        least = min(least, bound + taken_out(padded, scaling))
        for col in range(padded.n_cols):
            scaling.cols[col] += step * math.log(slopes[col])
    return least


@kernel
def _reordered(weights: Floats, entries: Indices) -> Floats:
    ordered = np.empty(weights.size, np.float64)
    for place in range(weights.size):
        ordered[place] = weights[np.uint32(entries[place])]
    return ordered


@kernel
def _log_norms(padded: Padded, line_start: Indices, weights: Floats, slopes: Floats) -> float:
    """Sum the lines' log norms. Add each column's slope to ``slopes``, unless that is empty."""
    n_lines, longest = padded.n_rows + (padded.pool_size > 0), 0
    for line in range(n_lines):
        longest = max(longest, line_start[line + 1] - line_start[line])
    workspace = _Workspace(np.zeros(longest + 1), np.empty(_bucket_count(longest), _BUCKET))
    for rank in range(1, longest + 1):
        workspace.roots[rank] = math.exp(math.lgamma(rank + 1.0) / rank)
    terms = np.empty(n_lines, np.float64)
    for line in range(n_lines):
        start, stop = line_start[line], line_start[line + 1]
        norm, scale = _norm(weights[start:stop], workspace)
        copies = 1 if line < padded.n_rows else padded.pool_size
        terms[line] = copies * math.log(norm)
        for entry in range(np.uint64(start), np.uint64(stop if slopes.size else start)):
            bucket = workspace.buckets[_bucket_of(weights[entry], scale)]
            slopes[np.uint32(padded.cols[entry])] += (
                bucket["factor"] * weights[entry] * copies / norm
            )
    rounding = 64 * EPSILON * (weights.size + padded.pool_size * padded.n_cols)
    return rounded_up(terms) - math.lgamma(padded.pool_size + 1.0) + rounding


@hot
def _bucket_count(n_weights: int) -> int:
    return n_weights // 2 + 8


@hot
def _bucket_of(weight: float, scale: float) -> np.uint32:
    place = math.sqrt(weight * scale)
    return np.uint32(place if place < np.inf else 0.0)


@hot
def _norm(weights: Floats, workspace: _Workspace) -> tuple[float, float]:
    """Bound the line's norm from above with no sorting, and return ``_bucket_of``'s scale too.

    Weights fall into buckets by their square roots. Each counts as its bucket's largest, less
    the difference times the bucket's least factor. That is exact for ties, and for pairs.
    """
    buckets, tops = workspace.buckets[: _bucket_count(weights.size)], broadcast(0.0)
    for first in range(0, weights.size, WIDTH):
        tops = maximum(tops, load(weights, first, weights.size))
    scale = (buckets.size - 0.5) ** 2 / largest(tops)
    for bucket in buckets:
        bucket["count"], bucket["sum"], bucket["top"] = 0, 0.0, 0.0
    for weight in weights:
        bucket = buckets[_bucket_of(weight, scale)]
        bucket["count"] += 1
        bucket["sum"] += weight
        bucket["top"] = max(bucket["top"], weight)
    norm, rank = 0.0, 0
    for place in range(buckets.size - 1, -1, -1):
        bucket, first = buckets[place], rank
        rank += bucket["count"]
        factors, least = (
            workspace.roots[rank] - workspace.roots[first],
            workspace.roots[rank] - workspace.roots[rank - 1],
        )
        norm += factors * bucket["top"] - least * (bucket["count"] * bucket["top"] - bucket["sum"])
        bucket["factor"] = factors / max(bucket["count"], 1)
    return norm, scale
