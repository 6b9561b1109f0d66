"""Scaling a dense matrix of logs into linear weights whose lines each sum to about 1."""

import math

import numpy as np

from matperm._algorithms.assignment.best import best_assignment
from matperm._algorithms.exact.dense import Dense, Shape, collect, new_dense, spread
from matperm._algorithms.method import Answer, Kind
from matperm._kernels.arrays import EPSILON
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.elementary import add_exactly, exp, log
from matperm._kernels.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    largest,
    load,
    magnitude,
    maximum,
    pad,
    store,
    total,
)
from matperm._problem.blocks import Block, slot_count

_SECONDS_PER_ENTRY = 4e-9
_TOLERANCE = 2e-3
# Sinkhorn's rounds, times the matrix's entries: a few tenths of a second.
_BALANCING_WORK = 300_000_000
_MOST_ROUNDS = 20_000


@jitable
def balance_seconds(shape: Shape) -> float:
    """The fixed cost model."""
    return _SECONDS_PER_ENTRY * shape.n_rows * shape.stride


@hot_kernel
def shift_by_maxima(shape: Shape, dense: Dense) -> None:
    """Set the scales to logs that bring each line's largest weight to 1."""
    entries, (n_rows, n_cols, stride) = dense.entries, shape
    for row in range(n_rows):
        best = broadcast(dense.row_unmatched[row])
        for col in range(0, stride, WIDTH):
            best = maximum(best, load(entries, row * stride + col))
        dense.row_scale[row] = largest(best)
    for col in range(0, stride, WIDTH):
        best = load(entries, n_rows * stride + col)
        for row in range(n_rows):
            best = maximum(best, load(entries, row * stride + col) - dense.row_scale[row])
        store(pad(best, 0.0, col, n_cols), dense.col_scale, col)


@hot
def _shifted(logs: Lanes, row_shift: Lanes, col_shift: Lanes) -> Lanes:
    """Huge shifts that cancel must not cost the digits of what is left."""
    rough, lost = add_exactly(maximum(logs, broadcast(-1e300)), broadcast(0.0), 0.0 - row_shift)
    return (rough - col_shift) + lost


@hot_kernel
def exponentiate(shape: Shape, dense: Dense) -> bool:
    """Turn logs, less the scales, into weights. False if the scales are too rough."""
    entries, (n_rows, n_cols, stride) = dense.entries, shape
    highest = broadcast(0.0)
    for row in range(n_rows + 1):
        row_shift = broadcast(dense.row_scale[row] if row < n_rows else 0.0)
        for col in range(0, stride, WIDTH):
            logs = _shifted(
                load(entries, row * stride + col), row_shift, load(dense.col_scale, col)
            )
            highest = maximum(highest, logs)
            store(exp(logs), entries, row * stride + col)
    for row in range(0, n_rows, WIDTH):
        logs = load(dense.row_unmatched, row, n_rows) - load(dense.row_scale, row, n_rows)
        highest = maximum(highest, logs)
        store(exp(logs), dense.row_unmatched, row, n_rows)
    taken_out = lost = size = 0.0
    for line in range(n_rows + n_cols):
        shift = dense.row_scale[line] if line < n_rows else dense.col_scale[line - n_rows]
        taken_out, lost = add_exactly(taken_out, lost, shift)
        size += abs(shift)
    dense.taken_out[0], dense.taken_out[2] = taken_out, size
    dense.taken_out[1] += lost
    return bool(largest(highest) < 1)


@hot_kernel
def balance(shape: Shape, dense: Dense, tolerance: float, rounds: int) -> bool:
    """Sinkhorn's scaling: columns sum to 1, and rows to within ``tolerance`` of it.

    False if ``rounds`` were too few, or the weights too far apart.
    """
    entries, (n_rows, n_cols, stride) = dense.entries, shape
    row_scale, col_scale = dense.row_scale, dense.col_scale
    for col in range(0, stride, WIDTH):
        store(broadcast(1.0), col_scale, col)
    for _ in range(rounds):
        for row in range(n_rows):
            sums = broadcast(0.0)
            for col in range(0, stride, WIDTH):
                sums += load(entries, row * stride + col) * load(col_scale, col)
            row_scale[row] = 1 / (total(sums) + dense.row_unmatched[row])
        change = broadcast(0.0)
        for col in range(0, stride, WIDTH):
            sums = load(entries, n_rows * stride + col)
            for row in range(n_rows):
                sums += load(entries, row * stride + col) * row_scale[row]
            sums = pad(sums, 1.0, col, n_cols)
            change = maximum(change, magnitude(sums * load(col_scale, col) - 1.0))
            store(1.0 / sums, col_scale, col)
        if largest(change) < tolerance:
            break
    else:
        return False
    logs = size = highest = broadcast(0.0)
    for col in range(0, stride, WIDTH):
        scales = load(col_scale, col)
        for row in range(n_rows + 1):
            factor = scales * (row_scale[row] if row < n_rows else 1.0)
            store(load(entries, row * stride + col) * factor, entries, row * stride + col)
        logs, size = logs + log(scales), size + magnitude(log(scales))
        highest = maximum(highest, scales)
    for row in range(0, n_rows, WIDTH):
        scales = pad(load(row_scale, row, n_rows), 1.0, row, n_rows)
        store(load(dense.row_unmatched, row, n_rows) * scales, dense.row_unmatched, row, n_rows)
        logs, size = logs + log(scales), size + magnitude(log(scales))
        highest = maximum(highest, scales)
    dense.taken_out[1] -= total(logs)
    dense.taken_out[2] += total(size)
    # Larger scales could have raised a weight that had underflowed.
    return bool(largest(highest) < 1e130 and total(size) < np.inf)


@jitable
def unscaled(shape: Shape, dense: Dense, value: float, error: float) -> tuple[float, float]:
    """The block's log permanent and its error, from the balanced matrix's value and error."""
    log_value = dense.taken_out[0] + (dense.taken_out[1] + math.log(value))
    return log_value, error + EPSILON * (
        4 * dense.taken_out[2] + 32 * (shape.n_rows + shape.n_cols)
    )


def balance_closely(shape: Shape, dense: Dense) -> bool:
    rounds = min(_MOST_ROUNDS, 10 + _BALANCING_WORK // dense.entries.size)
    return balance(shape, dense, _TOLERANCE, rounds)


def balanced(block: Block, shape: Shape) -> Dense | None:
    """Scale by each line's maximum or, failing that, by the best assignment. None if both fail."""
    dense = new_dense(shape.n_rows, shape.stride)
    spread(block, shape, dense)
    shift_by_maxima(shape, dense)
    if exponentiate(shape, dense) and balance_closely(shape, dense):
        return dense
    spread(block, shape, dense)
    longer, shorter = sorted(best_assignment(block).scaling, key=len, reverse=True)
    dense.row_scale[: longer.size], dense.col_scale[: shape.stride] = longer, 0.0
    dense.col_scale[: shorter.size] = shorter
    return dense if exponentiate(shape, dense) and balance_closely(shape, dense) else None


def answer_of(
    block: Block, shape: Shape, dense: Dense, result: tuple[float, float], marginals: bool
) -> Answer:
    """From the balanced matrix's value and error. For marginals, ``dense`` holds probabilities."""
    log_value, error = map(float, unscaled(shape, dense, *result))
    by_slot = np.empty(slot_count(block)) if marginals else None
    if by_slot is not None:
        collect(block, shape, dense, by_slot)
    return Answer(log_value, Kind.EXACT, error, error, marginals=by_slot)
