"""Doubly stochastic beliefs, anywhere between Sinkhorn scaling and the Bethe optimum.

They solve ``belief * discount(belief) = weight / (row scale * column scale)``. Rows and columns
take turns to normalise, each with the discounts that the other left. With ``discount = 1`` that is
Sinkhorn's method, and with ``1 - belief`` it is belief propagation. The pool is never discounted,
since each of its many rows holds next to nothing.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from matperm._methods.bounds.padded import Padded
from matperm._runtime.arrays import Floats, Indices, Records
from matperm._runtime.compile import hot, hot_kernel, jitable, kernel
from matperm._runtime.elementary import exp
from matperm._runtime.lanes import WIDTH, gather, load, maximum, store, where_less
from matperm._runtime.work import stop_if_abandoned

# Python calls this between kernels, so that Ctrl-C acts. Compiled code passes None.
Pause = Callable[[], None] | None

_SECONDS_PER_ENTRY = 3e-9
_SECONDS_PER_COLUMN = 4e-8
_SECONDS_PER_CALL = 0.4
_FEWEST_SWEEPS = 4
_MOST_SWEEPS = 20_000
# Leaps must be far enough apart for the messages' own oscillation to fade.
_SWEEPS_PER_LEAP = 4
_LONGEST_LEAP = 8.0
# Clear of overflow, and of subnormal numbers, which are slow.
_LOG_RANGE = -500.0, 200.0

_COLUMN = np.dtype(
    [(name, np.float64) for name in ("top", "rest", "inverse", "shrink", "landed", "launched")]
)


class Discount(NamedTuple):
    """``1 - share * belief``, or its square root."""

    share: float
    root: bool = False


SINKHORN = Discount(0.0)
# Just short of 1, which keeps the scales finite when the optimum is a single assignment.
BETHE = Discount(1 - 1e-13)
HALF_BETHE = Discount(BETHE.share, root=True)


class Beliefs(NamedTuple):
    """The state of the iteration. Any state gives valid bounds and unbiased estimates."""

    of_rows: Floats  # By entry; each row sums to 1, and the pool to its size
    offers: Floats  # By entry; the columns' beliefs, before they are normalised
    log_rows: Floats  # The scaling, as logs to subtract
    log_cols: Floats
    # Each column's largest offer and the sum of its others, so that 1 - belief does not cancel.
    top: Floats
    rest: Floats


@jitable
def starting_beliefs(padded: Padded) -> Beliefs:
    n_entries, n_cols = padded.logs.size, padded.n_cols
    log_rows, log_cols = np.zeros(padded.n_rows + 1), np.zeros(n_cols)
    top, rest = np.zeros(n_cols), np.ones(n_cols)
    return Beliefs(np.zeros(n_entries), np.zeros(n_entries), log_rows, log_cols, top, rest)


@jitable
def scaled_logs(padded: Padded, beliefs: Beliefs) -> Floats:
    logs = np.empty(padded.logs.size, np.float64)
    subtract_scales(padded, beliefs.log_rows, beliefs.log_cols, logs)
    return logs


@hot_kernel
def subtract_scales(padded: Padded, log_rows: Floats, log_cols: Floats, logs: Floats) -> None:
    for entry in range(0, logs.size, WIDTH):
        by_row = load(padded.logs, entry, logs.size) - gather(
            log_rows, padded.rows, entry, logs.size
        )
        store(by_row - gather(log_cols, padded.cols, entry, logs.size), logs, entry, logs.size)


@hot_kernel
def exponentiate(values: Floats, log_range: tuple[float, float]) -> None:
    """In place, with the logs clipped to this range. A NaN counts as too large."""
    lowest, highest = log_range
    ceiling = math.exp(highest)
    for entry in range(0, values.size, WIDTH):
        logs = load(values, entry, values.size)
        weights = where_less(logs, highest, exp(maximum(logs, lowest)), ceiling)
        store(weights, values, entry, values.size)


@jitable
def sweep_seconds(padded: Padded) -> float:
    return _SECONDS_PER_ENTRY * padded.logs.size + _SECONDS_PER_COLUMN * padded.n_cols


@jitable
def settle(
    padded: Padded,
    beliefs: Beliefs,
    discount: Discount,
    tolerance: float,
    seconds: float,
    pause: Pause = stop_if_abandoned,
) -> float:
    """Sweep until each row and its columns disagree by ``tolerance`` on average.

    Stop after about ``seconds`` by the cost model in any case, and return the seconds spent.
    """
    cost = sweep_seconds(padded)
    allowed, done = int(min(_FEWEST_SWEEPS + max(seconds, 0) / cost, _MOST_SWEEPS)), 0
    while done < allowed:
        if pause is not None:
            pause()
        asked = min(_FEWEST_SWEEPS + int(_SECONDS_PER_CALL / cost), allowed - done)
        weights = scaled_logs(padded, beliefs)
        exponentiate(weights, _LOG_RANGE)
        matrix = padded.row_start, padded.cols, weights
        ran = _sweeps(matrix, beliefs, discount, tolerance * padded.n_rows, asked)
        done += min(ran, asked)
        if ran <= asked:
            break
    return done * cost


@hot
def _discount(own: float, sums: tuple[float, float, float], discount: Discount) -> float:
    top, rest, inverse_total = sums
    kept = (rest + (top - own) + (1 - discount.share) * own) * inverse_total
    return math.sqrt(kept) if discount.root else kept


@kernel
def _sweeps(
    matrix: tuple[Indices, Indices, Floats],
    beliefs: Beliefs,
    discount: Discount,
    tolerance: float,
    sweeps: int,
) -> int:
    """Return how many sweeps it took, or one more than ``sweeps`` if they were not enough."""
    row_start, cols, weights = matrix
    of_rows, offers, log_rows, log_cols, next_top, next_rest = beliefs
    n_cols, pool = log_cols.size, log_rows.size - 1
    columns, streak = np.empty(n_cols, _COLUMN), 0
    for col in range(n_cols):
        columns[col]["landed"] = columns[col]["launched"] = log_cols[col]
    for sweep in range(1, sweeps + 1):
        for col in range(n_cols):
            column, total = columns[col], next_top[col] + next_rest[col]
            column["top"], column["rest"] = next_top[col], next_rest[col]
            column["inverse"] = column["shrink"] = 1 / total
            log_cols[col] += math.log(total)
            next_top[col] = next_rest[col] = 0.0
        if sweep % _SWEEPS_PER_LEAP == 0:
            streak = _leap(columns, log_cols, streak)
        disagreement = 0.0
        for row in range(pool + (n_cols > pool)):
            rule = discount if row < pool else Discount(0.0, False)
            entries = range(np.uint64(row_start[row]), np.uint64(row_start[row + 1]))
            top = rest = 0.0
            for entry in entries:
                column = columns[np.uint32(cols[entry])]
                weights[entry] *= column["shrink"]
                sums = column["top"], column["rest"], column["inverse"]
                of_rows[entry] = bid = weights[entry] / _discount(offers[entry], sums, rule)
                top, rest = max(top, bid), rest + min(top, bid)
            sums = top, rest, 1 / (top + rest)
            shrink = (1 if row < pool else n_cols - pool) / (top + rest)
            log_rows[row] -= math.log(shrink)
            for entry in entries:
                line, bid = np.uint32(cols[entry]), of_rows[entry]
                disagreement += abs(bid * shrink - offers[entry] * columns[line]["inverse"])
                weights[entry] *= shrink
                offer = weights[entry] / _discount(bid, sums, rule)
                of_rows[entry], offers[entry] = bid * shrink, offer
                next_rest[line] += min(next_top[line], offer)
                next_top[line] = max(next_top[line], offer)
        if disagreement <= tolerance:
            return sweep
    return sweeps + 1


@hot
def _leap(columns: Records, log_cols: Floats, streak: int) -> int:
    """Nesterov's momentum for the smooth part of the scaling, dropped whenever it overshoots."""
    onward = 0.0
    for col in range(log_cols.size):
        column = columns[col]
        onward += (log_cols[col] - column["launched"]) * (log_cols[col] - column["landed"])
    streak = streak + 1 if onward > 0 else 0
    for col in range(log_cols.size):
        column = columns[col]
        leap = max(streak - 1, 0) / (streak + 2) * (log_cols[col] - column["landed"])
        leap = min(max(leap, -_LONGEST_LEAP), _LONGEST_LEAP)
        column["landed"] = log_cols[col]
        column["launched"] = log_cols[col] = log_cols[col] + leap
        column["shrink"] *= math.exp(-leap)
    return streak
