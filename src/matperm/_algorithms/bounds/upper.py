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
    BATCH,
    SAFE_FROM_ABOVE,
    SMALLEST,
    Padded,
    end_of_batch,
    exact_sum,
    exponentiate,
    rounded_up,
    scale_rows,
    taken_out,
)
from matperm._kernels.arrays import EPSILON, Floats, Indices, Records
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.containers import counts_to_cursors, filled
from matperm._kernels.elementary import log
from matperm._kernels.lanes import WIDTH, broadcast, largest, load, maximum, pad, total, where_less
from matperm._runtime.parts import first_at_least, rows_of_part, share_of, sum_parts
from matperm._runtime.work import Runner

# These are the steps of the descent on Soules' bound. Together they gain 2 to 10% of the gap, and
# more steps would gain next to nothing.
_DESCENTS = (0.75, 0.45, 0.25, 0.0)
_BUCKET = np.dtype([("count", np.int64), ("sum", float), ("top", float), ("factor", float)])


@jitable
def fractional_bound(
    padded: Padded, beliefs: Beliefs, power: float, threads: Runner | None = None
) -> float:
    """Bound the maximum of ``Σ b log(w / b) + power (1 - b) log(1 - b)``, b doubly stochastic.

    The column scales are Lagrange multipliers, which leave each row a concave problem of its own.
    The tangent plane at the row's beliefs bounds that.
    """
    # A row's beliefs sum to 1 only to rounding, and slopes reach -log(SMALLEST).
    rounding = 1e4 * EPSILON * padded.logs.size
    of_rows = sum_parts(_tangents, padded, (beliefs, power), threads)
    return of_rows + taken_out(padded, beliefs.scaling) + rounding


@kernel
def _tangents(padded: Padded, job: tuple[Beliefs, float], part: int) -> float:
    (beliefs, power), (first, last) = job, rows_of_part(padded, part)
    logs, terms = np.empty(BATCH + padded.n_cols), np.zeros(2 * (last - first))
    begin = first
    while begin < last:
        end, offset = end_of_batch(padded, begin, last), padded.row_start[begin]
        scale_rows(padded, beliefs.scaling, (begin, end), logs)
        for row in range(begin, end):
            start, stop = padded.row_start[row] - offset, padded.row_start[row + 1] - offset
            place, size = 2 * (row - first), padded.pool_size
            if row < padded.n_rows:
                shares = beliefs.of_rows[offset:]
                terms[place], terms[place + 1] = _tangent(logs, shares, start, stop, power)
            else:
                exponentiate(logs[start:stop], SAFE_FROM_ABOVE)
                terms[place] = size * math.log(exact_sum(logs[start:stop]) / size)
        begin = end
    return rounded_up(terms)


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
def soules_bound(padded: Padded, scaling: Scaling, threads: Runner | None = None) -> float:
    """Take the bound by rows or, if there is no pool and it is lower, by columns."""
    bound = sum_parts(_row_norms, padded, (scaling, np.zeros((padded.n_parts, 0))), threads)
    if not padded.pool_size:
        bound = min(bound, sum_parts(_column_norms, padded, scaling, threads))
    return _from_norms(padded, scaling, bound)


@jitable
def lowered_soules_bound(padded: Padded, scaling: Scaling, threads: Runner | None = None) -> float:
    """The bound by rows is convex in the logs of the column scales. Move them down its slope."""
    least = math.inf
    for step in _DESCENTS:
        slopes = np.zeros((padded.n_parts, padded.n_cols if step else 0))
        norms = sum_parts(_row_norms, padded, (scaling, slopes), threads)
        least = min(least, _from_norms(padded, scaling, norms))
        _descend(scaling.cols, slopes, step)
    return least


@hot_kernel
def _descend(log_cols: Floats, slopes: Floats, step: float) -> None:
    for col in range(slopes.shape[1]):
        slope = 0.0
        for part in range(len(slopes)):
            slope += slopes[part, col]
        log_cols[col] += step * math.log(slope)


@jitable
def _from_norms(padded: Padded, scaling: Scaling, log_norms: float) -> float:
    rounding = 64 * EPSILON * (padded.logs.size + padded.pool_size * padded.n_cols)
    return log_norms - math.lgamma(padded.pool_size + 1.0) + rounding + taken_out(padded, scaling)


@kernel
def _row_norms(padded: Padded, job: tuple[Scaling, Floats], part: int) -> float:
    """Sum the rows' log norms. Add each column's slope to the part's, unless those are empty."""
    scaling, slopes, (first, last) = job[0], job[1][part], rows_of_part(padded, part)
    workspace = _workspace(padded.row_start[first : last + 1])
    weights, terms, begin = np.empty(BATCH + padded.n_cols), np.empty(last - first), first
    while begin < last:
        end, offset = end_of_batch(padded, begin, last), padded.row_start[begin]
        scale_rows(padded, scaling, (begin, end), weights)
        exponentiate(weights[: padded.row_start[end] - offset], SAFE_FROM_ABOVE)
        for row in range(begin, end):
            start, stop = padded.row_start[row], padded.row_start[row + 1]
            own, cols = weights[start - offset : stop - offset], padded.cols[start:stop]
            norm, scale = _norm(own, workspace)
            copies = 1 if row < padded.n_rows else padded.pool_size
            terms[row - first], share = copies * math.log(norm), copies / norm
            for place in range(own.size if slopes.size else 0):
                bucket = workspace.buckets[_bucket_of(own[place], scale)]
                slopes[np.uint32(cols[place])] += bucket["factor"] * own[place] * share
        begin = end
    return rounded_up(terms)


@kernel
def _column_norms(padded: Padded, scaling: Scaling, part: int) -> float:
    """Sum the log norms of the part's share of the columns."""
    first, last = share_of(padded.n_cols, part, padded.n_parts)
    cursor, spans = filled(last - first + 2, 0), np.empty((padded.n_rows, 2), np.int32)
    for row in range(padded.n_rows):
        start = first_at_least(padded.cols, first, padded.row_start[row], padded.row_start[row + 1])
        stop = first_at_least(padded.cols, last, start, padded.row_start[row + 1])
        spans[row, 0], spans[row, 1] = start, stop
        for col in padded.cols[start:stop]:
            cursor[np.uint32(col - first + 2)] += 1
    counts_to_cursors(cursor)
    weights = np.empty(np.int64(cursor[-1]))
    for row in range(padded.n_rows):
        for entry in range(np.uint64(spans[row, 0]), np.uint64(spans[row, 1])):
            col = np.uint32(padded.cols[entry])
            key = np.uint32(col - first + 1)
            weights[np.uint32(cursor[key])] = (
                padded.logs[entry] - scaling.rows[row] - scaling.cols[col]
            )
            cursor[key] += 1
    exponentiate(weights, SAFE_FROM_ABOVE)
    workspace, terms = _workspace(cursor[:-1]), np.empty(last - first)
    for line in range(terms.size):
        terms[line] = math.log(_norm(weights[cursor[line] : cursor[line + 1]], workspace)[0])
    return rounded_up(terms)


@kernel
def _workspace(line_start: Indices) -> _Workspace:
    longest = 0
    for line in range(line_start.size - 1):
        longest = max(longest, line_start[line + 1] - line_start[line])
    workspace = _Workspace(np.zeros(longest + 1), np.empty(_bucket_count(longest), _BUCKET))
    for rank in range(1, longest + 1):
        workspace.roots[rank] = math.exp(math.lgamma(rank + 1.0) / rank)
    return workspace


@hot
def _bucket_count(n_weights: int) -> int:
    return n_weights // 2 + 8


@hot
def _bucket_of(weight: float, scale: float) -> np.uint32:
    place = math.sqrt(weight * scale)
    return np.uint32(place if place < np.inf else 0.0)


@hot_kernel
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
