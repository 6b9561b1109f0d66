"""What a run needs to know: the rows in order, and what each choice is worth to the rows to come.

A state is a set of used columns. Its weight includes a look-ahead: for each unused column, the
belief that the rows to come have in it. That factor ends as the column's unmatched weight, so the
beliefs decide only the variance.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._methods.bounds.beliefs import Beliefs, scaled_logs
from matperm._methods.bounds.padded import Padded, entry_rows, largest_first
from matperm._methods.estimate.choice import CHOICE, WORD_BITS, describe
from matperm._methods.estimate.foresight import Foresight, Scaled, plan_foresight
from matperm._runtime.arrays import Indices, Records
from matperm._runtime.compile import kernel

# No entry is ruled out, whatever the beliefs say.
_LEAST_BELIEF = 1e-20
# The unmatched weight of a column that must be assigned: nothing, but safe to divide by.
_NEVER = 1e-150


class Guide(NamedTuple):
    step_start: Indices
    choices: Records  # Each step's in falling order of gain
    foresight: Foresight
    n_words: int
    log_start: float  # The weight of the empty state
    profile: tuple[float, ...] = (1.0,)  # The population's relative size in equal stretches


def make_guide(padded: Padded, beliefs: Beliefs, order: Indices) -> Guide:
    log_rows, log_cols = beliefs.log_rows, beliefs.log_cols
    weights = np.exp(scaled_logs(padded, beliefs))
    scaled = Scaled(
        *(padded.row_start, padded.cols, order, weights),
        offers=np.maximum(beliefs.offers, _LEAST_BELIEF),
        after=np.empty(padded.pool_start),
        ahead=np.full(padded.n_cols, _NEVER),
        place=np.full(padded.n_cols, -1, np.int32),
    )
    scaled.ahead[padded.cols[padded.pool_start :]] += weights[padded.pool_start :]
    step_start = np.concatenate(([0], np.cumsum(np.diff(padded.row_start)[order])), dtype=np.int32)
    choices = np.empty(padded.pool_start, CHOICE)
    n_bits = _look_ahead(scaled, choices)
    scales = log_rows[:-1].sum() + padded.pool_size * log_rows[-1] + log_cols.sum()
    gains = np.ascontiguousarray(choices["gain"])
    return Guide(
        step_start,
        choices.take(largest_first(entry_rows(step_start), gains)),
        plan_foresight(padded, beliefs.of_rows, scaled),
        math.ceil(n_bits / WORD_BITS),
        float(padded.log_scale + scales + np.log(scaled.ahead).sum()),
    )


@kernel
def _look_ahead(scaled: Scaled, choices: Records) -> int:
    """Fill in the choices, last row first, and return how many bits a state needs."""
    row_start, cols, order, weights, offers, after, ahead, place = scaled
    rows_left, released = np.empty_like(place), np.empty_like(place)
    for col in range(place.size):
        rows_left[col] = 0
    for entry in range(choices.size):
        rows_left[cols[entry]] += 1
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
            after[entry] = ahead[col]
            ahead[col] += offers[entry]
            describe(choice, place[col], weights[entry], ahead[col], after[entry])
        for entry in entries:
            rows_left[cols[entry]] -= 1
            if rows_left[cols[entry]] == 0:
                released[n_released] = place[cols[entry]]
                n_released += 1
    return n_bits
