"""Doubly stochastic beliefs, anywhere between Sinkhorn scaling and the Bethe optimum.

They solve ``belief * discount(belief) = weight / (row scale * column scale)``. Rows and columns
take turns to normalise, each with the discounts that the other left. With ``discount = 1`` that is
Sinkhorn's method, and with ``1 - belief`` it is belief propagation. The pool is never discounted,
since each of its many rows holds next to nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._methods.bounds.padded import Padded
from matperm._runtime.arrays import Floats, Indices
from matperm._runtime.compile import inlined, kernel
from matperm._runtime.work import stop_if_abandoned

_SECONDS_PER_ENTRY = 3e-9
_SECONDS_PER_LINE = 2e-8
_SECONDS_PER_CALL = 0.3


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
    weights: Floats  # By entry, under the present scaling
    log_rows: Floats  # The scaling, as logs to subtract
    log_cols: Floats
    # Each column's largest offer and the sum of its others, so that 1 - belief does not cancel.
    top: Floats
    rest: Floats


def starting_beliefs(padded: Padded) -> Beliefs:
    weights, size = np.exp(padded.logs), padded.n_cols
    return Beliefs(
        *(np.zeros_like(weights), np.zeros_like(weights), weights),
        *(np.zeros(padded.n_rows + 1), np.zeros(size), np.zeros(size), np.ones(size)),
    )


def sweep_seconds(n_entries: int, n_lines: int) -> float:
    return _SECONDS_PER_ENTRY * n_entries + _SECONDS_PER_LINE * n_lines


def settle(
    padded: Padded, beliefs: Beliefs, discount: Discount, tolerance: float, max_sweeps: int
) -> int:
    """Sweep until rows and columns disagree by ``tolerance`` in all; return the sweeps run."""
    per_call = math.ceil(_SECONDS_PER_CALL / sweep_seconds(padded.logs.size, 2 * padded.n_cols))
    done = 0
    while done < max_sweeps:
        stop_if_abandoned()
        asked = min(per_call, max_sweeps - done)
        left = _sweeps(padded.row_start, padded.cols, beliefs, discount, tolerance, asked, OMEGA)
        done += asked - max(left, 0)
        if left >= 0:
            break
    return done

OMEGA=4
_LONGEST_LEAP = 8.0

@inlined
def _discounted(
    weight: float, own: float, top: float, rest: float, inverse_total: float, discount: Discount
) -> float:
    kept = (rest + (top - own) + (1 - discount.share) * own) * inverse_total
    return weight / (math.sqrt(kept) if discount.root else kept)


@kernel
def _sweeps(
    row_start: Indices,
    cols: Indices,
    beliefs: Beliefs,
    discount: Discount,
    tolerance: float,
    sweeps: int,
    omega: float,
) -> int:
    """Return how many sweeps were not needed, or -1 if they were not enough."""
    of_rows, offers, weights, log_rows, log_cols, next_top, next_rest = beliefs
    n_cols, pool = log_cols.size, log_rows.size - 1
    columns = np.empty((n_cols, 4))
    anchor, launch, streak = log_cols.copy(), log_cols.copy(), 0
    for sweep in range(sweeps):
        for col in range(n_cols):
            total = next_top[col] + next_rest[col]
            columns[col, 0], columns[col, 1] = next_top[col], next_rest[col]
            columns[col, 2] = columns[col, 3] = 1 / total
            log_cols[col] += math.log(total)
            next_top[col] = next_rest[col] = 0.0
        if sweep % omega == omega - 1:
            onward = 0.0
            for col in range(n_cols):
                onward += (log_cols[col] - launch[col]) * (log_cols[col] - anchor[col])
            streak = streak + 1 if onward > 0 else 0
            for col in range(n_cols):
                leap = max(streak - 1, 0) / (streak + 2) * (log_cols[col] - anchor[col])
                leap = min(max(leap, -_LONGEST_LEAP), _LONGEST_LEAP)
                anchor[col] = log_cols[col]
                launch[col] = log_cols[col] = log_cols[col] + leap
                columns[col, 3] *= math.exp(-leap)
        disagreement = 0.0
        for row in range(pool + (n_cols > pool)):
            rule = discount if row < pool else Discount(0.0, False)
            entries = range(np.uint64(row_start[row]), np.uint64(row_start[row + 1]))
            top = rest = 0.0
            for entry in entries:
                col = np.uint32(cols[entry])
                weights[entry] *= columns[col, 3]
                bid = _discounted(
                    weights[entry], offers[entry], columns[col, 0], columns[col, 1], columns[col, 2], rule
                )
                of_rows[entry] = bid
                top, rest = max(top, bid), rest + min(top, bid)
            inverse = 1 / (top + rest)
            normaliser = inverse * (1 if row < pool else n_cols - pool)
            log_rows[row] -= math.log(normaliser)
            for entry in entries:
                col, bid = np.uint32(cols[entry]), of_rows[entry]
                disagreement += abs(bid * normaliser - offers[entry] * columns[col, 2])
                weights[entry] *= normaliser
                offer = _discounted(weights[entry], bid, top, rest, inverse, rule)
                of_rows[entry], offers[entry] = bid * normaliser, offer
                next_rest[col] += min(next_top[col], offer)
                next_top[col] = max(next_top[col], offer)
        if disagreement <= tolerance:
            return sweeps - sweep - 1
    return -1
