"""The estimate for one block."""

import functools
import math
from typing import NamedTuple

import numpy as np

from matperm._methods.bounds.beliefs import Discount, settle, starting_beliefs
from matperm._methods.bounds.padded import Padded
from matperm._methods.estimate.choice import WORD_BITS
from matperm._methods.estimate.guide import make_guide
from matperm._methods.estimate.interval import Estimated, widths
from matperm._methods.estimate.order import row_order
from matperm._methods.estimate.population import bytes_per_state, run_seconds
from matperm._methods.estimate.stopping import FEWEST_RUNS, MOST_BYTES, Mean, mean_of_runs
from matperm._methods.method import Answer, Solver
from matperm._problem.blocks import Block
from matperm._runtime.work import Runner

# Bethe's beliefs are too sure of themselves where cycles are short, and can rule entries out.
_GUIDING = Discount(0.6)
_TOLERANCE = 2e-4
_SWEEP_SHARE = 0.15
_BYTES_PER_SLOT = 120
# By Markov's inequality, an unbiased estimate is 40 times too large at most 2.5% of the time.
_LOG_MARKOV = math.log(40)


class Cost(NamedTuple):
    """What an estimate needs, from a block's size alone."""

    least_seconds: float  # For one that has a chance of saying more than the bounds
    most_bytes: int  # With one worker


def _setup_seconds(n_slots: int) -> float:
    return 8e-4 + 1e-7 * n_slots


def estimate_cost(block: Block, seconds: float = 0) -> Cost:
    n_steps, n_cols = sorted((block.row_unmatched.size, block.col_unmatched.size))
    return _cost(n_steps, n_cols, block.logs.size, seconds)


# A stack asks about the same sizes again and again.
@functools.lru_cache(maxsize=1024)
def _cost(n_steps: int, n_cols: int, n_entries: int, seconds: float) -> Cost:
    n_slots, n_words = n_entries + n_steps + n_cols, math.ceil(n_cols / WORD_BITS)
    # Rows with few columns get in each other's way, and a run's variance grows to match.
    states = 2 * n_steps**2 / n_entries
    least = _setup_seconds(n_slots) + FEWEST_RUNS * run_seconds(n_steps, n_slots, n_words, states)
    most_states = seconds / FEWEST_RUNS / run_seconds(n_steps, n_slots, n_words, 1000) * 1000
    population = int(min(MOST_BYTES, most_states * bytes_per_state(n_words)))
    return Cost(least, _BYTES_PER_SLOT * n_slots + population)


def estimate_mean(
    padded: Padded, half_width: float, seconds: float, rng: np.random.Generator, runner: Runner
) -> Mean:
    beliefs = starting_beliefs(padded)
    spent = _setup_seconds(padded.logs.size)
    spent += settle(padded, beliefs, _GUIDING, _TOLERANCE, _SWEEP_SHARE * seconds)
    guide = make_guide(padded, beliefs, row_order(padded, beliefs.of_rows))
    mean = mean_of_runs(guide, half_width, seconds - spent, rng, runner)
    return mean._replace(seconds=spent + mean.seconds)


def with_interval(mean: Mean, rounding: float, lower: float, upper: float) -> Estimated:
    """Cut to proven bounds. An end that misses them altogether is wrong, and gives way too."""
    is_statistical = mean.half_width < math.inf
    below, above = widths(mean.half_width) if is_statistical else (_LOG_MARKOV, math.inf)
    low, high = mean.log_value - below - rounding, mean.log_value + above + rounding
    low, high = low if lower < low < upper else lower, high if lower < high < upper else upper
    log_value = min(max(mean.log_value, low), high)
    answer = Answer(log_value, Solver.ESTIMATE, log_value - low, high - log_value)
    return Estimated(answer, is_statistical, mean.seconds)
