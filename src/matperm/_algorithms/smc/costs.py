"""The estimate's cost model, in seconds of one core."""

import functools
import math
from typing import Any

from matperm._algorithms.smc.choice import WORD_BITS
from matperm._problem.blocks import Block, slot_count

FEWEST_RUNS = 8
# A step costs this many states more than it has, in idle lanes and in starting its loops.
IDLE_STATES = 6
MOST_BYTES = 2**28

_SECONDS_PER_STATE = 1.4e-8
_SECONDS_PER_WORD = 8e-10
_SECONDS_PER_CHOICE = 2.3e-10
_SECONDS_PER_TERM = 1.25e-10
_CACHE_BYTES = 4e7
_BYTES_PER_SLOT = 120


def setup_seconds(n_slots: int) -> float:
    return 8e-4 + 1e-7 * n_slots


def state_seconds(n_words: int, n_choices: Any, n_terms: Any = 0) -> Any:
    """For one state at one step; or, from arrays, at each step."""
    return (
        (_SECONDS_PER_STATE + _SECONDS_PER_WORD * n_words)
        + _SECONDS_PER_CHOICE * n_choices
        + _SECONDS_PER_TERM * n_terms
    )


def state_bytes(n_words: int) -> int:
    return 16 * n_words + 92


def slowdown(n_words: int, sizes: Any) -> Any:
    """Of populations that outgrow the cache."""
    return (1 + sizes * (state_bytes(n_words) / _CACHE_BYTES)).clip(max=3)


def least_seconds(block: Block) -> float:
    """For an estimate that has a chance of saying more than the bounds."""
    return _least_seconds(block.row_unmatched.size, block.col_unmatched.size, block.logs.size)


# A stack asks about the same sizes again and again.
@functools.lru_cache(maxsize=1024)
def _least_seconds(n_rows: int, n_cols: int, n_entries: int) -> float:
    # Rows with few columns get in each other's way, and a run's variance grows to match.
    states = IDLE_STATES + 2 * min(n_rows, n_cols) ** 2 / n_entries
    runs = FEWEST_RUNS * states * _seconds_per_state(n_rows, n_cols, n_entries)
    return setup_seconds(n_entries + n_rows + n_cols) + runs


def most_bytes(block: Block, seconds: float) -> int:
    """With one worker."""
    shape = block.row_unmatched.size, block.col_unmatched.size
    states = seconds / FEWEST_RUNS / _seconds_per_state(*shape, block.logs.size)
    population = min(MOST_BYTES, states * state_bytes(math.ceil(max(shape) / WORD_BITS)))
    return _BYTES_PER_SLOT * slot_count(block) + int(population)


def _seconds_per_state(n_rows: int, n_cols: int, n_entries: int) -> float:
    """Through a whole run."""
    n_steps, n_words = min(n_rows, n_cols), math.ceil(max(n_rows, n_cols) / WORD_BITS)
    return float(n_steps * state_seconds(n_words, n_entries / n_steps))
