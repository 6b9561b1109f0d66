"""A second look-ahead, for sparse blocks: what each row to come would make of a state.

Columns alone do not see that a later row is running out of columns, or is the last hope of two.
So a state's weight also holds, for each such row, the factor that the row would give it if it came
next. A factor is renewed whenever one of the row's columns is in play, and is taken out again
before the row's turn. Like the beliefs, it decides only the variance.
"""

from typing import NamedTuple

import numpy as np

from matperm._methods.bounds.padded import Padded
from matperm._methods.estimate.choice import CHOICE, FACTOR, Foresight, describe
from matperm._methods.estimate.order import Lines, by_column
from matperm._runtime.arrays import Floats, Indices
from matperm._runtime.compile import kernel

# A row's other entries count as a constant.
_LEAST_BELIEF = 0.04
# Past this many terms a step, the time is better spent on more states.
_MOST_TERMS_PER_STEP = 1000
_LEAST_LEFT = 1e-9
_NONE = -1


class Scaled(NamedTuple):
    """A padded block under the beliefs' scaling."""

    row_start: Indices
    cols: Indices
    order: Indices
    weights: Floats
    offers: Floats
    after: Floats  # By entry: its column's look-ahead once its row is past
    ahead: Floats  # By column: the look-ahead at the start
    place: Indices  # By column: its bit in a state


def plan_foresight(padded: Padded, beliefs: Floats, scaled: Scaled) -> Foresight:
    is_watched = beliefs[: padded.pool_start] > _LEAST_BELIEF
    entries = np.flatnonzero(is_watched)
    rows, cols = padded.rows[entries], padded.cols[entries]
    touches = np.bincount(padded.cols[: padded.pool_start])[cols]
    most_terms = int(touches @ np.bincount(rows)[rows])
    is_useful = 0 < most_terms <= _MOST_TERMS_PER_STEP * padded.n_rows
    most_factors, most_terms = (touches.sum(), most_terms) if is_useful else (0, 0)
    out_start, in_start = np.zeros((2, padded.n_rows + 1), np.int32)
    outgoing, incoming = np.empty((2, most_factors), FACTOR)
    terms = np.empty(most_terms, CHOICE)
    if is_useful:
        foresight = Foresight(out_start, outgoing, in_start, incoming, terms)
        watchers = by_column(padded, entries, beliefs)
        terms = terms[: _fill(scaled, is_watched, watchers, foresight)]
    return Foresight(
        out_start, outgoing[: out_start[-1]], in_start, incoming[: in_start[-1]], terms
    )


@kernel
def _fill(scaled: Scaled, is_watched: np.ndarray, watchers: Lines, foresight: Foresight) -> int:
    """Return the number of terms."""
    row_start, cols, order, weights, offers, after, at_start, place = scaled
    out_start, outgoing, in_start, incoming, terms = foresight
    col_start, rows, _ = watchers
    ahead, turn, current = at_start.copy(), np.empty_like(order), np.empty_like(order)
    is_open = np.empty(ahead.size, np.bool_)
    for col in range(ahead.size):
        is_open[col] = False
    for step in range(order.size):
        turn[order[step]], current[step] = step, _NONE
    n_out = n_in = n_terms = 0
    for step in range(order.size - 1):
        played = range(row_start[order[step]], row_start[order[step] + 1])
        for entry in played:
            ahead[cols[entry]], is_open[cols[entry]] = after[entry], True
        if current[order[step + 1]] != _NONE:
            outgoing[n_out] = incoming[current[order[step + 1]]]
            n_out += 1
        for touched in played:
            for row in rows[col_start[cols[touched]] : col_start[cols[touched] + 1]]:
                if turn[row] <= step + 1 or current[row] >= in_start[step]:
                    continue
                if current[row] != _NONE:
                    outgoing[n_out] = incoming[current[row]]
                    n_out += 1
                factor, current[row] = incoming[n_in], n_in
                factor["base_gain"], factor["start"] = 0.0, n_terms
                for entry in range(row_start[row], row_start[row + 1]):
                    col = cols[entry]
                    left = max(ahead[col] - offers[entry], _LEAST_LEFT * ahead[col])
                    if is_watched[entry] and is_open[col]:
                        describe(terms[n_terms], place[col], weights[entry], ahead[col], left)
                        n_terms += 1
                    else:
                        factor["base_gain"] += weights[entry] / (
                            left if is_watched[entry] else at_start[col]
                        )
                factor["stop"] = n_terms
                n_in += 1
        out_start[step + 1], in_start[step + 1] = n_out, n_in
    out_start[order.size], in_start[order.size] = n_out, n_in
    return n_terms


def terms_by_step(foresight: Foresight) -> Floats:
    """How many terms each step works out for a state. A factor itself costs as much as two."""
    terms = np.zeros(foresight.in_start.size - 1)
    for start, factors in (foresight[:2], foresight[2:4]):
        terms += np.diff(np.append(0, np.cumsum(factors["stop"] - factors["start"] + 2))[start])
    return terms
