"""An entry as a run sees it, and what a row's entries are worth to a state."""

import numpy as np
from numpy.typing import NDArray

from matperm._runtime.arrays import Records
from matperm._runtime.compile import hot
from matperm._runtime.lanes import Lanes, load, magnitude, shift_bits, where_less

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


@hot
def describe(choice: np.void, place: int, weight: float, before: float, after: float) -> None:
    choice["word"], choice["bit"] = place // WORD_BITS, place % WORD_BITS
    choice["gain"], choice["decay"] = weight / after, after / before


@hot
def tally(
    choices: Records, words: Words, first: int, decay: Lanes, gain: Lanes
) -> tuple[Lanes, Lanes]:
    """For the states from ``first`` on, multiply the free columns' decays and add their gains."""
    for choice in choices:
        # With the column's bit at the top of the exponent, a float is below 2 if it is clear.
        bits = load(words, choice["word"] * words.shape[1] + first)
        probe = magnitude(shift_bits(bits, (WORD_BITS - 1 - choice["bit"]) & 63))
        decay = where_less(probe, 2.0, decay * choice["decay"], decay)
        gain = where_less(probe, 2.0, gain + choice["gain"], gain)
    return decay, gain
