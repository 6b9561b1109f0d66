"""What a run needs to know: the rows in order, and what each choice is worth to the rows to come.

A state is a set of used columns. Its weight includes a look-ahead: for each unused column, the
belief that the rows to come have in it. That factor ends as the column's unmatched weight, so the
beliefs decide only the variance.
"""

import math

import numpy as np

from matperm._algorithms.scaling.beliefs import Beliefs
from matperm._algorithms.scaling.padded import Padded, log_factor, scaled_logs
from matperm._algorithms.smc.choices import CHOICE, WORD_BITS, Guide, Prices, fill_choice
from matperm._algorithms.smc.lookahead import Scaled, plan_lookahead, terms_by_step
from matperm._kernels.arrays import Floats, Indices, Integers, Records
from matperm._kernels.compile import kernel
from matperm._kernels.containers import filled

# No entry is ruled out, whatever the beliefs say.
_LEAST_BELIEF = 1e-20
# A column that must be assigned gets this unmatched weight, since 0 is not safe to divide by.
_NEVER = 1e-150
_NONE = -1


def make_guide(padded: Padded, beliefs: Beliefs, order: Indices, prices: Prices) -> Guide:
    n_choices = padded.pool_start
    weights = scaled_logs(padded, beliefs.scaling)
    np.exp(weights, out=weights)
    scaled = Scaled(
        *(padded.row_start, padded.cols, order, weights),
        offers=np.maximum(beliefs.offers, _LEAST_BELIEF),
        after=np.empty(n_choices),
        ahead=np.full(padded.n_cols, _NEVER),
        place=np.empty(padded.n_cols, np.int32),
    )
    scaled.ahead[padded.cols[n_choices:]] += weights[n_choices:]
    last_entry = np.full(padded.n_cols, _NONE, np.int32)
    n_words = math.ceil(_look_ahead(scaled, last_entry) / WORD_BITS)
    degrees, choices = np.diff(padded.row_start)[order], np.empty(n_choices, CHOICE)
    steps = np.argsort(order)[padded.rows[:n_choices]]
    entries = _largest_first(steps, weights[:n_choices] / scaled.after)
    _list_choices(scaled, last_entry, entries, choices)
    lookahead = plan_lookahead(padded, beliefs.of_rows, scaled)
    return Guide(
        np.concatenate(([0], np.cumsum(degrees)), dtype=np.int32),
        choices,
        lookahead,
        n_words,
        log_factor(padded, beliefs.scaling) + float(np.log(scaled.ahead).sum()),
        prices.of_state(n_words, degrees, terms_by_step(lookahead)),
        order,
        scaled.place,
    )


def _largest_first(steps: Integers, gains: Floats) -> Integers:
    """The order that sorts by step, then by falling gain. Both arrays are used up.

    One integer key holds both, so gains that differ only in their last bits count as equal.
    """
    bits, patterns = int(steps.max()).bit_length(), gains.view(np.int64)
    steps <<= 63 - bits
    patterns >>= bits
    steps -= patterns
    return np.argsort(steps)


@kernel
def _look_ahead(scaled: Scaled, last_entry: Indices) -> int:
    """Fill in the look-ahead, and each column's bit and last entry; return the bits needed."""
    row_start, cols, order, _, offers, after, ahead, place = scaled
    first_entry, released = filled(place.size, _NONE), filled(place.size, _NONE)
    for step in range(order.size - 1, -1, -1):
        for entry in range(row_start[order[step]], row_start[order[step] + 1]):
            col = cols[entry]
            last_entry[col], first_entry[col] = (
                entry if last_entry[col] == _NONE else last_entry[col],
                entry,
            )
            after[entry] = ahead[col]
            ahead[col] += offers[entry]
    n_bits = n_released = 0
    for row in order:
        for entry in range(row_start[row], row_start[row + 1]):
            if first_entry[cols[entry]] == entry:
                place[cols[entry]] = released[n_released - 1] if n_released else n_bits
                n_bits, n_released = n_bits + (n_released == 0), max(n_released - 1, 0)
        for entry in range(row_start[row], row_start[row + 1]):
            if last_entry[cols[entry]] == entry:
                released[n_released] = place[cols[entry]]
                n_released += 1
    return n_bits


@kernel
def _list_choices(scaled: Scaled, last_entry: Indices, entries: Integers, choices: Records) -> None:
    """Each row is described in its own order first, so that memory is read from end to end."""
    unsorted, position = np.empty(last_entry.size, CHOICE), 0
    for row in scaled.order:
        start, stop = scaled.row_start[row], scaled.row_start[row + 1]
        for entry in range(start, stop):
            choice, col, after = unsorted[entry - start], scaled.cols[entry], scaled.after[entry]
            before = after + scaled.offers[entry]
            fill_choice(choice, scaled.place[col], scaled.weights[entry], before, after)
            choice["closes"] = last_entry[col] == entry
        for _ in range(start, stop):
            choices[position] = unsorted[entries[position] - start]
            position += 1
