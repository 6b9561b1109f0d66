"""Doubly stochastic beliefs, anywhere between Sinkhorn scaling and the Bethe optimum.

They solve ``belief * discount(belief) = weight / (row scale * column scale)``. Rows and columns
take turns to normalise, each with the discounts that the other left. With ``discount = 1`` that is
Sinkhorn's method, and with ``1 - belief`` it is belief propagation. The pool is never discounted,
since each of its many rows holds next to nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.assignment.best import Scaling
from matperm._algorithms.scaling.padded import (
    NO_SLOT,
    Padded,
    end_of_batch,
    exponentiate,
    scale_rows,
)
from matperm._kernels.arrays import Floats, Records
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.elementary import clamped, exp, log
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    load,
    magnitude,
    maximum,
    pad,
    square_root,
    store,
    total,
    where_less,
)
from matperm._problem.blocks import are_adjacent, at_cols
from matperm._runtime.parts import rows_of_part, sum_parts
from matperm._runtime.work import Runner

# The unit of work is one entry in one sweep. A column costs this many, as timed.
_WORK_PER_COLUMN = 16
# Kernels return to hear Ctrl-C after this much work.
WORK_PER_CALL = 20_000_000
_FEWEST_SWEEPS = 4
_MOST_SWEEPS = 20_000
# Weights in this range stay clear of overflow, and of subnormal numbers, which are slow.
_LOG_RANGE = -500.0, 200.0
# Past this belief, 1 - belief is taken from the sum of the line's other beliefs.
SURE = 0.75
# Sweeps are slow to find the smooth part of the column scaling, so Nesterov's momentum extrapolates
# it. That happens only every few sweeps, to let the messages' own oscillation fade.
_SWEEPS_PER_EXTRAPOLATION = 4
_LONGEST_EXTRAPOLATION = 8.0
# Around long cycles the oscillation does not fade, and momentum feeds it. So when the disagreement
# has risen by the first factor, momentum is off until plain sweeps have cut it by the second.
_SETBACK, _RECOVERY = 2.0, 6.0
# In a large block, a few columns can oscillate unseen by the disagreement, and keep it from ever
# falling. So a column that the sweeps move this many times as far as the mean gets no momentum.
_ROUGH = 30.0

_RESTART = np.dtype(
    [
        ("streak", np.float64),  # The extrapolations since one overshot
        ("disagreement", np.float64),  # What the last sweep found
        ("ceiling", np.float64),  # Momentum is off above this disagreement
    ]
)


class Discount(NamedTuple):
    """The discount on a belief is ``1 - share * belief``, or its square root."""

    share: float
    root: bool = False


SINKHORN = Discount(0.0)
# A share just short of 1 keeps the scales finite when the optimum is a single assignment.
BETHE = Discount(1 - 1e-13)
HALF_BETHE = Discount(BETHE.share, root=True)
# At the Bethe optimum itself, the scales of rows that are sure of their column diverge.
NEAR_BETHE = Discount(0.99)


class Beliefs(NamedTuple):
    """The state of the iteration. Any state gives valid bounds and unbiased estimates."""

    of_rows: Floats  # By entry, once swept; each row sums to 1, and the pool to its size
    offers: Floats  # By entry; the columns' beliefs, not yet normalised
    scaling: Scaling


class _Sums(NamedTuple):
    """Each line's sum as ``top + rest``. A term that dominates its line is all of ``top``."""

    top: Floats
    rest: Floats
    factor: Floats  # What the line's weights must next be multiplied by


class _Momentum(NamedTuple):
    before: Floats  # The logs of the column scales before the last extrapolation
    after: Floats  # The same logs just after it
    restart: Records  # A single record, which decides when the momentum restarts


class _Sweep(NamedTuple):
    beliefs: Beliefs
    discount: Discount
    weights: Floats
    rows: _Sums
    cols: _Sums
    by_part: Floats  # ``[part, 2, column]``: the top and the rest of each part's offers
    momentum: _Momentum


@jitable
def starting_beliefs(padded: Padded, threads: Runner | None = None) -> Beliefs:
    offers = np.empty(padded.logs.size)
    sum_parts(_clear_part, padded, offers, threads)
    scaling = Scaling(np.zeros(padded.n_rows + 1), np.zeros(padded.n_cols))
    return Beliefs(np.empty(padded.logs.size), offers, scaling)


@hot_kernel
def _clear_part(padded: Padded, by_entry: Floats, part: int) -> float:
    first, last = rows_of_part(padded, part)
    stop = padded.row_start[last]
    for entry in range(padded.row_start[first], stop, WIDTH):
        store(0.0, by_entry, entry, stop)
    return 0.0


@jitable
def sweep_work(padded: Padded) -> int:
    return padded.logs.size + _WORK_PER_COLUMN * padded.n_cols


@jitable
def iterate_scaling(
    padded: Padded,
    beliefs: Beliefs,
    discount: Discount,
    limits: tuple[float, int],
    threads: Runner | None = None,
) -> int:
    """Sweep until each row and its columns disagree by a tolerance on average.

    The limits are that tolerance, and the work within a few sweeps of which to stop in any case.
    Return the work done.
    """
    rows, cols = _new_sums(padded.n_rows + (padded.pool_size > 0)), _new_sums(padded.n_cols)
    weights, by_part = np.empty(padded.logs.size), np.zeros((padded.n_parts, 2, padded.n_cols))
    momentum = _no_momentum(beliefs.scaling.cols)
    sweep = _Sweep(beliefs, discount, weights, rows, cols, by_part, momentum)
    sum_parts(_begin_part, padded, sweep, threads)
    tolerance, cost = limits[0] * padded.n_rows, sweep_work(padded)
    allowed = min(_FEWEST_SWEEPS + max(limits[1], 0) // cost, _MOST_SWEEPS)
    stride = 1 + WORK_PER_CALL // cost
    for first in range(0, allowed, stride):
        stop_if_abandoned()
        counts = first + 1, min(first + stride, allowed) + 1
        if threads is None:
            needed = _sweep_alone(padded, sweep, tolerance, counts)
        else:
            needed = _sweep_until(padded, sweep, tolerance, counts, threads)
        if needed:
            return needed * cost
    return allowed * cost


@jitable
def _new_sums(n_lines: int) -> _Sums:
    return _Sums(np.zeros(n_lines), np.zeros(n_lines), np.zeros(n_lines))


@hot_kernel
def _sweep_alone(padded: Padded, sweep: _Sweep, tolerance: float, counts: tuple[int, int]) -> int:
    return _sweep_until(padded, sweep, tolerance, counts, None)


@hot
def _sweep_until(
    padded: Padded, sweep: _Sweep, tolerance: float, counts: tuple[int, int], threads: Runner | None
) -> int:
    """Return how many sweeps it took in all, or 0 if this range of them was not enough."""
    for count in range(counts[0], counts[1]):
        _scale_columns(padded, sweep, count)
        disagreement = sum_parts(_sweep_part, padded, sweep, threads)
        sweep.momentum.restart[0]["disagreement"] = disagreement
        if disagreement <= tolerance:
            return count
    return 0


@hot_kernel
def _begin_part(padded: Padded, sweep: _Sweep, part: int) -> float:
    rows = rows_of_part(padded, part)
    weights = sweep.weights[padded.row_start[rows[0]] : padded.row_start[rows[1]]]
    scale_rows(padded, sweep.beliefs.scaling, rows, weights)
    exponentiate(weights, _LOG_RANGE)
    _sum_columns(padded, sweep.beliefs.offers, rows, sweep.by_part[part])
    return 0.0


@hot_kernel
def _scale_columns(padded: Padded, sweep: _Sweep, count: int) -> None:
    """Add up the parts' sums and clear them, and find each column's next factor."""
    cols, log_cols, n_cols = sweep.cols, sweep.beliefs.scaling.cols, padded.n_cols
    for col in range(0, n_cols, WIDTH):
        top = rest = broadcast(0.0)
        for part in range(padded.n_parts):
            tops, rests = sweep.by_part[part, 0], sweep.by_part[part, 1]
            own = load(tops, col, n_cols)
            rest += load(rests, col, n_cols) + where_less(top, own, top, own)
            top = maximum(top, own)
            store(0.0, tops, col, n_cols)
            store(0.0, rests, col, n_cols)
        store(top, cols.top, col, n_cols)
        # Before the first sweep the columns have no beliefs, and each sum counts as 1.
        store(where_less(0.0, top, rest, 1.0), cols.rest, col, n_cols)
    _normalise(cols, log_cols, (0, n_cols), (n_cols, 1))
    if count > 1 and padded.slots[-1] == NO_SLOT:
        _balance_unassigned(padded, sweep)
    if count % _SWEEPS_PER_EXTRAPOLATION == 0:
        _extrapolate(sweep.momentum, log_cols, cols.factor)


@hot_kernel
def _sweep_part(padded: Padded, sweep: _Sweep, part: int) -> float:
    """Return how far its rows and their columns disagreed."""
    (first, last), disagreement = rows_of_part(padded, part), 0.0
    while first < last:
        rows = first, end_of_batch(padded, first, last)
        _update_rows(padded, sweep, rows)
        _normalise(sweep.rows, sweep.beliefs.scaling.rows, rows, (padded.n_rows, padded.pool_size))
        disagreement += _update_columns(padded, sweep, rows)
        _sum_columns(padded, sweep.beliefs.offers, rows, sweep.by_part[part])
        first = rows[1]
    return disagreement


@hot
def _discount(own: Lanes, top: Lanes, rest: Lanes, discount: Discount) -> Lanes:
    kept = (rest + (top - own) + (1 - discount.share) * own) / (top + rest)
    return square_root(kept) if discount.root else kept


@hot
def _update_rows(padded: Padded, sweep: _Sweep, batch: tuple[int, int]) -> None:
    """Normalise the columns' beliefs, and find the rows' unnormalised ones from them."""
    (of_rows, of_cols, _), discount, weights, rows, cols, _, _ = sweep
    for row in range(batch[0], batch[1]):
        start, stop = padded.row_start[row], padded.row_start[row + 1]
        rule = discount if row < padded.n_rows else Discount(0.0, False)
        tops = rests = broadcast(0.0)
        for entry in range(start, stop, WIDTH):
            top = at_cols(cols.top, padded.cols, entry, stop)
            rest = pad(at_cols(cols.rest, padded.cols, entry, stop), 1.0, entry, stop)
            factor = at_cols(cols.factor, padded.cols, entry, stop)
            weight, of_col = load(weights, entry, stop) * factor, load(of_cols, entry, stop)
            of_row = weight / _discount(of_col, top, rest, rule)
            store(weight, weights, entry, stop)
            store(of_row, of_rows, entry, stop)
            store(of_col / (top + rest), of_cols, entry, stop)
            tops, rests = maximum(tops, of_row), rests + where_less(tops, of_row, tops, of_row)
        sure = SURE * total(tops + rests)
        rows.top[row] = total(where_less(tops, sure, 0.0, tops))
        rows.rest[row] = total(rests + where_less(tops, sure, tops, 0.0))


@hot
def _update_columns(padded: Padded, sweep: _Sweep, batch: tuple[int, int]) -> float:
    """Normalise the rows' beliefs, and renew the columns'. Return how far the two disagreed."""
    (of_rows, of_cols, _), discount, weights, rows, _, _, _ = sweep
    disagreement = broadcast(0.0)
    for row in range(batch[0], batch[1]):
        stop, factor = padded.row_start[row + 1], rows.factor[row]
        rule = discount if row < padded.n_rows else Discount(0.0, False)
        top, rest = broadcast(rows.top[row]), broadcast(rows.rest[row])
        for entry in range(padded.row_start[row], stop, WIDTH):
            weight, of_row = load(weights, entry, stop) * factor, load(of_rows, entry, stop)
            disagreement += magnitude(of_row * factor - load(of_cols, entry, stop))
            store(weight, weights, entry, stop)
            store(of_row * factor, of_rows, entry, stop)
            store(weight / _discount(of_row, top, rest, rule), of_cols, entry, stop)
    return float(total(disagreement))


@hot_kernel
def _sum_columns(padded: Padded, of_cols: Floats, batch: tuple[int, int], sums: Floats) -> None:
    tops, rests = sums[0], sums[1]
    for row in range(batch[0], batch[1]):
        stop = padded.row_start[row + 1]
        for first in range(padded.row_start[row], stop, WIDTH):
            if first + WIDTH <= stop and are_adjacent(padded.cols, first, stop):
                col, of_col = padded.cols[first], load(of_cols, first)
                top = load(tops, col)
                store(load(rests, col) + where_less(top, of_col, top, of_col), rests, col)
                store(maximum(top, of_col), tops, col)
                continue
            for entry in range(np.uint64(first), np.uint64(min(first + WIDTH, stop))):
                line, offer = np.uint32(padded.cols[entry]), of_cols[entry]
                held = tops[line]
                tops[line] = held if held > offer else offer
                rests[line] += held if held < offer else offer


@hot
def _normalise(
    sums: _Sums, log_scales: Floats, lines: tuple[int, int], pool: tuple[int, int]
) -> None:
    """Find the factor that makes each line sum to 1. The pool is a line, and what it sums to."""
    stop = lines[1]
    for line in range(lines[0], stop, WIDTH):
        whole = load(sums.top, line, stop) + load(sums.rest, line, stop)
        factor = pad(broadcast(1.0), pool[1], line, pool[0]) / whole
        store(factor, sums.factor, line, stop)
        store(load(log_scales, line, stop) - log(factor), log_scales, line, stop)


@hot
def _balance_unassigned(padded: Padded, sweep: _Sweep) -> None:
    """Scale the spare columns all together, so that as many rows are unassigned as must be.

    Where few are, sweeps take long to find that one factor. This is half of Newton's step.
    """
    (beliefs, _, scaling), factor = sweep.beliefs, sweep.cols.factor
    first_spare, excess, slope = padded.n_cols, 0.0, 1e-300
    for entry in range(padded.pool_start, beliefs.size):
        if padded.slots[entry] == NO_SLOT:
            first_spare, excess = first_spare - 1, excess + (beliefs[entry] - 1)
        else:
            slope += beliefs[entry]
    for stop in padded.row_start[1:-1]:
        unassigned = beliefs[stop - 1] if padded.cols[stop - 1] >= first_spare else 0.0
        excess, slope = excess + unassigned, slope + unassigned
    step = min(max(excess / (2 * slope), -1.0), 1.0)
    for col in range(first_spare, padded.n_cols):
        scaling.cols[col] += step
        factor[col] *= math.exp(-step)


@jitable
def _no_momentum(log_cols: Floats) -> _Momentum:
    restart = np.zeros(1, _RESTART)
    restart[0]["ceiling"] = np.inf
    return _Momentum(log_cols.copy(), log_cols.copy(), restart)


@hot
def _extrapolate(momentum: _Momentum, log_cols: Floats, factor: Floats) -> None:
    """Repeat part of the scales' last move, and update each column's pending factor to match."""
    n_cols, onward, before, after = log_cols.size, 0.0, momentum.before, momentum.after
    rough = 0.0
    for col in range(n_cols):
        onward += (log_cols[col] - after[col]) * (log_cols[col] - before[col])
        rough += abs(log_cols[col] - after[col]) * (_ROUGH / n_cols)
    share = _momentum_coefficient(momentum.restart[0], onward > 0)
    for col in range(0, n_cols, WIDTH):
        now = load(log_cols, col, n_cols)
        step = clamped(share * (now - load(before, col, n_cols)), _LONGEST_EXTRAPOLATION)
        step = where_less(rough, magnitude(now - load(after, col, n_cols)), 0.0, step)
        store(now, before, col, n_cols)
        store(now + step, after, col, n_cols)
        store(now + step, log_cols, col, n_cols)
        store(load(factor, col, n_cols) * exp(0.0 - step), factor, col, n_cols)


@hot
def _momentum_coefficient(restart: np.void, is_onward: bool) -> float:
    """Return how much of the last move to repeat, restarting from 0 after an overshoot."""
    is_safe = restart["disagreement"] < restart["ceiling"]
    if restart["streak"] and not is_safe:
        restart["ceiling"] /= _RECOVERY
    restart["ceiling"] = min(restart["ceiling"], _SETBACK * restart["disagreement"])
    restart["streak"] = restart["streak"] + 1 if is_onward and is_safe else 0
    return float(max(restart["streak"] - 1, 0) / (restart["streak"] + 2))
