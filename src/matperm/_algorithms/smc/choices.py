"""A block as a run sees it: each row's choices, and what they are worth to a state."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._kernels.arrays import Floats, Indices, Records
from matperm._kernels.compile import hot
from matperm._kernels.lanes import (
    WIDTH,
    Lanes,
    broadcast,
    load,
    magnitude,
    maximum,
    shift_bits,
    store,
    where_less,
)

Words = NDArray[np.uint64]  # [word, state]; a set bit is a used column

# A word's bits are tested as part of a float, which leaves out the sign.
WORD_BITS = 63

CHOICE = np.dtype(
    [
        ("gain", np.float64),  # The entry's weight, over its column's look-ahead after this row
        ("decay", np.float64),  # That look-ahead, over the one before this row
        ("word", np.uint32),  # Where a state holds the column. Closed columns' bits are reused.
        ("bit", np.uint16),
        ("closes", np.uint16),  # Whether no later row has the column
    ]
)
# A later row's factor on a state's weight is made of a constant gain and a range of terms.
FACTOR = np.dtype([("base_gain", np.float64), ("start", np.int32), ("stop", np.int32)])


class Prices(NamedTuple):
    """What the work of a run costs, in whatever unit its allowance has."""

    state: float  # One state at one step
    word: float  # And for each of its words,
    choice: float  # each choice of the step's row,
    term: float  # and each term of the look-ahead.
    batch: float  # Starting some runs, and judging them
    chunk: float  # The least that is worth sending to a worker
    call: float  # The most that a kernel may do before it returns
    cache_bytes: float  # A population of this size takes twice as long for each state.

    def of_state(self, n_words: int, n_choices: Any, n_terms: Any = 0) -> Any:
        """For one step; or, from arrays, for each step."""
        return (self.state + self.word * n_words) + self.choice * n_choices + self.term * n_terms


class RowLookahead(NamedTuple):
    """The factors that each step takes out, and those that it puts in."""

    out_start: Indices
    outgoing: Records
    in_start: Indices
    incoming: Records
    terms: Records  # The factors' choices


class Guide(NamedTuple):
    """All that a run needs to know of a block. Each step assigns one row."""

    step_start: Indices
    choices: Records  # Each step's in falling order of gain
    lookahead: RowLookahead
    n_words: int
    log_start: float  # The weight of the empty state
    state_costs: Floats  # By step: what one state costs
    order: Indices  # By step: its row
    places: Indices  # By column: its bit in a state


@hot
def fill_choice(choice: np.void, place: int, weight: float, before: float, after: float) -> None:
    choice["word"], choice["bit"] = place // WORD_BITS, place % WORD_BITS
    choice["gain"], choice["decay"] = weight / after, after / before


@hot
def _if_free(choice: np.void, words: Words, first: int, free: Lanes, used: Lanes) -> Lanes:
    """One or the other, for the states from ``first`` on."""
    # With the column's bit at the top of the exponent, a float is below 2 if it is clear.
    bits = load(words, choice["word"] * words.shape[1] + first)
    probe = magnitude(shift_bits(bits, (WORD_BITS - 1 - choice["bit"]) & 63))
    return where_less(probe, 2.0, free, used)


@hot
def sum_free_choices(
    choices: Records, words: Words, first: int, decay: Lanes, gain: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """Multiply the free columns' decays, add their gains, and find the largest gain."""
    top = broadcast(0.0)
    for choice in choices:
        decay = _if_free(choice, words, first, decay * choice["decay"], decay)
        gain = _if_free(choice, words, first, gain + choice["gain"], gain)
        top = _if_free(choice, words, first, maximum(top, choice["gain"]), top)
    return decay, gain, top


@hot
def choices_at(choices: Records, words: Words, first: int, marks: Lanes) -> Lanes:
    """The choices on which the marks fall, if the free columns' gains lie end to end."""
    chosen = passed = broadcast(0.0)
    for index in range(choices.size):
        choice = choices[index]
        chosen = _if_free(choice, words, first, where_less(marks, passed, chosen, index), chosen)
        passed = _if_free(choice, words, first, passed + choice["gain"], passed)
    return chosen


@hot
def multiply_by(factors: Records, terms: Records, words: Words, values: Floats, count: int) -> None:
    """Scale the first ``count`` values. The array has room for a whole vector past them."""
    for first in range(0, count, WIDTH):
        product = load(values, first, count)
        for factor in factors:
            own = terms[factor["start"] : factor["stop"]]
            decay, gain, _ = sum_free_choices(
                own, words, first, broadcast(1.0), broadcast(factor["base_gain"])
            )
            product *= decay * gain
        store(product, values, first)
