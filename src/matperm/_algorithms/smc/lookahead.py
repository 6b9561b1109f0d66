"""A second look-ahead, for sparse blocks: what each row to come would make of a state.

Columns alone do not show that a later row is running out of columns, or is the only taker left
for two. So a state's weight also holds, for each such row, the factor that the row would give it if
it came next. A factor is renewed whenever one of the row's columns is in play, and is taken out
again before the row's turn. Like the beliefs, it decides only the variance.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.scaling.padded import Padded
from matperm._algorithms.smc.choices import CHOICE, FACTOR, RowLookahead, fill_choice
from matperm._algorithms.smc.order import Lines, by_column
from matperm._kernels.arrays import Floats, Indices, Records
from matperm._kernels.compile import hot, kernel
from matperm._kernels.containers import filled

# Entries with a smaller belief count as a constant in their row's factor.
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


class _Columns(NamedTuple):
    """The columns after some step."""

    ahead: Floats
    is_open: Indices  # Whether a row has had the chance to take it
    is_watched: np.ndarray  # By entry


def plan_lookahead(padded: Padded, beliefs: Floats, scaled: Scaled) -> RowLookahead:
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
        lookahead = RowLookahead(out_start, outgoing, in_start, incoming, terms)
        rows_by_col = by_column(padded, entries, beliefs)
        terms = terms[: _fill(scaled, is_watched, rows_by_col, lookahead)]
    return RowLookahead(
        out_start, outgoing[: out_start[-1]], in_start, incoming[: in_start[-1]], terms
    )


@kernel
def _fill(
    scaled: Scaled, is_watched: np.ndarray, rows_by_col: Lines, lookahead: RowLookahead
) -> int:
    """Return the number of terms."""
    order, (out_start, outgoing, in_start, incoming, terms) = scaled.order, lookahead
    now = _Columns(scaled.ahead.copy(), filled(scaled.ahead.size, 0), is_watched)
    turn, current = filled(order.size, 0), filled(order.size, _NONE)
    for step, row in enumerate(order):
        turn[row] = step
    n_out = n_in = n_terms = 0
    for step in range(order.size - 1):
        played = range(scaled.row_start[order[step]], scaled.row_start[order[step] + 1])
        for entry in played:
            now.ahead[scaled.cols[entry]], now.is_open[scaled.cols[entry]] = scaled.after[entry], 1
        if current[order[step + 1]] != _NONE:
            outgoing[n_out] = incoming[current[order[step + 1]]]
            n_out += 1
        for col in scaled.cols[played.start : played.stop]:
            for row in rows_by_col.partners[rows_by_col.start[col] : rows_by_col.start[col + 1]]:
                if turn[row] <= step + 1 or current[row] >= in_start[step]:
                    continue  # Its turn is too near, or it is renewed already.
                if current[row] != _NONE:
                    outgoing[n_out] = incoming[current[row]]
                    n_out += 1
                factor, current[row], n_in = incoming[n_in], n_in, n_in + 1
                factor["base_gain"], count = _list_terms(scaled, now, row, terms[n_terms:])
                factor["start"], factor["stop"], n_terms = n_terms, n_terms + count, n_terms + count
        out_start[step + 1], in_start[step + 1] = n_out, n_in
    out_start[order.size], in_start[order.size] = n_out, n_in
    return n_terms


@hot
def _list_terms(scaled: Scaled, now: _Columns, row: int, terms: Records) -> tuple[float, int]:
    """The row's choices if it came next. Return the gain that no state changes, and the count."""
    base_gain, count = 0.0, 0
    for entry in range(scaled.row_start[row], scaled.row_start[row + 1]):
        col, weight = scaled.cols[entry], scaled.weights[entry]
        left = max(now.ahead[col] - scaled.offers[entry], _LEAST_LEFT * now.ahead[col])
        if not now.is_watched[entry]:
            base_gain += weight / scaled.ahead[col]
        elif not now.is_open[col]:
            base_gain += weight / left
        else:
            fill_choice(terms[count], scaled.place[col], weight, now.ahead[col], left)
            count += 1
    return base_gain, count


def terms_by_step(lookahead: RowLookahead) -> Floats:
    """How many terms each step works out for a state. A factor itself costs as much as two."""
    terms = np.zeros(lookahead.in_start.size - 1)
    for start, factors in (lookahead[:2], lookahead[2:4]):
        terms += np.diff(np.append(0, np.cumsum(factors["stop"] - factors["start"] + 2))[start])
    return terms
