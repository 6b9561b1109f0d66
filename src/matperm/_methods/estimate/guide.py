"""What a run needs to know: the rows in order, and what each choice is worth to the rows to come.

A state is a set of used columns. Its weight includes a look-ahead: for each unused column, the
belief that the rows to come have in it. That factor ends as the column's unmatched weight, so the
beliefs decide only the variance.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._methods.bounds.beliefs import Beliefs, scaled_logs
from matperm._methods.bounds.padded import Padded, largest_first
from matperm._runtime.arrays import Floats, Indices, Records
from matperm._runtime.compile import kernel

# A word's bits are tested as part of a float, which leaves out the sign.
WORD_BITS = 63
# No entry is ruled out, whatever the beliefs say.
_LEAST_BELIEF = 1e-20
# The unmatched weight of a column that must be assigned: nothing, but safe to divide by.
_NEVER = 1e-150

CHOICE = np.dtype(
    [
        ("gain", np.float64),  # The entry's weight, over its column's look-ahead after this row
        ("decay", np.float64),  # That look-ahead, over the one before this row
        ("word", np.uint32),  # Where a state holds the column. Closed columns' bits are reused.
        ("bit", np.uint16),
        ("closes", np.uint16),  # Whether no later row has the column
    ]
)


class Guide(NamedTuple):
    step_start: Indices
    choices: Records  # Each step's in falling order of gain
    n_words: int
    log_start: float  # The weight of the empty state


def make_guide(padded: Padded, beliefs: Beliefs, order: Indices) -> Guide:
    log_rows, log_cols = beliefs.log_rows, beliefs.log_cols
    weights = np.exp(scaled_logs(padded, beliefs))
    ahead = np.full(padded.n_cols, _NEVER)
    ahead[padded.cols[padded.pool_start :]] += weights[padded.pool_start :]
    shares = np.maximum(beliefs.offers, _LEAST_BELIEF)
    step_start = np.concatenate(([0], np.cumsum(np.diff(padded.row_start)[order])), dtype=np.int32)
    choices = np.empty(padded.pool_start, CHOICE)
    n_bits = _look_ahead(padded.row_start, padded.cols, order, weights, shares, ahead, choices)
    steps = np.repeat(np.arange(order.size, dtype=np.int32), np.diff(step_start))
    scales = log_rows[:-1].sum() + padded.pool_size * log_rows[-1] + log_cols.sum()
    return Guide(
        step_start,
        choices.take(largest_first(steps, np.ascontiguousarray(choices["gain"]))),
        math.ceil(n_bits / WORD_BITS),
        float(padded.log_scale + scales + np.log(ahead).sum()),
    )


@kernel
def _look_ahead(
    row_start: Indices,
    cols: Indices,
    order: Indices,
    weights: Floats,
    shares: Floats,
    ahead: Floats,
    choices: Records,
) -> int:
    """Fill in the choices, last row first, and return how many bits a state needs."""
    place, rows_left = np.empty(ahead.size, np.int64), np.empty(ahead.size, np.int64)
    for col in range(ahead.size):
        place[col], rows_left[col] = -1, 0
    for entry in range(choices.size):
        rows_left[cols[entry]] += 1
    released = np.empty(ahead.size, np.int64)
    n_bits = n_released = 0
    position = choices.size
    for step in range(order.size - 1, -1, -1):
        entries = range(row_start[order[step]], row_start[order[step] + 1])
        for entry in entries:
            position -= 1
            col, choice = cols[entry], choices[position]
            choice["closes"] = place[col] < 0
            if place[col] < 0 and n_released:
                n_released -= 1
                place[col] = released[n_released]
            elif place[col] < 0:
                place[col] = n_bits
                n_bits += 1
            choice["word"], choice["bit"] = place[col] // WORD_BITS, place[col] % WORD_BITS
            choice["gain"] = weights[entry] / ahead[col]
            choice["decay"] = ahead[col] / (ahead[col] + shares[entry])
            ahead[col] += shares[entry]
        for entry in entries:
            rows_left[cols[entry]] -= 1
            if rows_left[cols[entry]] == 0:
                released[n_released] = place[cols[entry]]
                n_released += 1
    return n_bits
