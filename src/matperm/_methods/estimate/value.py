"""The estimate for one block."""

import math

import numpy as np

from matperm._methods.bounds.beliefs import Discount, settle, starting_beliefs
from matperm._methods.bounds.padded import Padded
from matperm._methods.bounds.proven import proven_bounds
from matperm._methods.estimate.guide import make_guide
from matperm._methods.estimate.interval import Estimated, widths
from matperm._methods.estimate.order import row_order
from matperm._methods.estimate.stopping import mean_of_runs
from matperm._methods.method import Answer, Solver
from matperm._runtime.work import Runner

# Bethe's beliefs are too sure of themselves where cycles are short, and can rule entries out.
_GUIDING = Discount(0.75)
_TOLERANCE = 2e-4
_SWEEP_SHARE = 0.15
_BOUNDS_SHARE = 0.3
_LEAST_BOUNDS_SECONDS = 0.01
# By Markov's inequality, an unbiased estimate is 40 times too large at most 2.5% of the time.
_LOG_MARKOV = math.log(40)


def setup_seconds(n_entries: int) -> float:
    return 5e-4 + 1e-7 * n_entries


def estimate_value(
    padded: Padded, half_width: float, seconds: float, rng: np.random.Generator, runner: Runner
) -> tuple[Estimated, float]:
    """Also return the seconds spent, by the cost model."""
    beliefs = starting_beliefs(padded)
    spent = setup_seconds(padded.logs.size)
    spent += settle(padded, beliefs, _GUIDING, _TOLERANCE, _SWEEP_SHARE * seconds)
    guide = make_guide(padded, beliefs, row_order(padded, beliefs.of_rows))
    mean = mean_of_runs(guide, half_width, seconds - spent, rng, runner)
    log_value, is_statistical = mean.log_value, mean.half_width < math.inf
    below, above = widths(mean.half_width) if is_statistical else (_LOG_MARKOV, math.inf)
    below, above = below + padded.rounding, above + padded.rounding
    if mean.half_width > half_width:
        lower, upper = proven_bounds(padded, max(_BOUNDS_SHARE * seconds, _LEAST_BOUNDS_SECONDS))
        low, high = log_value - below, log_value + above
        low, high = low if lower < low < upper else lower, high if lower < high < upper else upper
        log_value = min(max(log_value, low), high)
        below, above = log_value - low, high - log_value
    answer = Answer(log_value, Solver.ESTIMATE, below, above)
    return Estimated(answer, is_statistical), spent + mean.seconds
