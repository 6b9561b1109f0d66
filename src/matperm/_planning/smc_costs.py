"""What an estimate by sequential Monte Carlo costs, before its pilot has run."""

import functools
import math

from matperm._algorithms.smc.choices import WORD_BITS, Prices
from matperm._algorithms.smc.runs import FEWEST_RUNS, IDLE_STATES, MOST_BYTES, state_bytes
from matperm._planning import machine
from matperm._problem.blocks import Block, slot_count

PRICES = Prices(
    state=machine.SECONDS_PER["smc state"],
    word=machine.SECONDS_PER["smc word"],
    choice=machine.SECONDS_PER["smc choice"],
    term=machine.SECONDS_PER["smc term"],
    batch=machine.SECONDS_PER["smc batch"],
    chunk=2 * machine.CHUNK_SECONDS,
    call=machine.CALL_SECONDS,
    cache_bytes=machine.CACHE_BYTES,
)
# A band has at least this many rows, which span fewer than this many columns on average.
_FEWEST_BAND_ROWS, _WIDEST_BAND = 200, 20


def setup_seconds(n_slots: int) -> float:
    return machine.seconds_of({"smc setup": 1, "smc setup slot": n_slots})


def least_seconds(block: Block) -> float:
    """For an estimate that has a chance of saying more than the bounds."""
    shape = block.row_unmatched.size, block.col_unmatched.size
    # A narrow band has only so many sets of columns, however long it is.
    if shape[0] >= _FEWEST_BAND_ROWS and (span := _mean_span(block)) < _WIDEST_BAND:
        per_state = shape[0] * PRICES.of_state(1, block.logs.size / shape[0])
        runs = FEWEST_RUNS * (IDLE_STATES + 2**span) * float(per_state)
        return min(setup_seconds(slot_count(block)) + runs, _least_seconds(*shape, block.logs.size))
    return _least_seconds(*shape, block.logs.size)


def _mean_span(block: Block) -> float:
    return float((block.cols[block.row_start[1:] - 1] - block.cols[block.row_start[:-1]]).mean())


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
    return machine.SMC_BYTES_PER_SLOT * slot_count(block) + int(population)


def _seconds_per_state(n_rows: int, n_cols: int, n_entries: int) -> float:
    """Through a whole run."""
    n_steps, n_words = min(n_rows, n_cols), math.ceil(max(n_rows, n_cols) / WORD_BITS)
    return float(n_steps * PRICES.of_state(n_words, n_entries / n_steps))
