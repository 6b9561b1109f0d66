"""The pilot: runs that do not count, and that choose the population for those that do."""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.smc.costs import FEWEST_RUNS
from matperm._algorithms.smc.interval import UNSEEN
from matperm._algorithms.smc.population import Population
from matperm._algorithms.smc.runs import Runs
from matperm._kernels.arrays import Floats

# Larger runs merge more states and have lighter tails, so take only as many as an interval needs.
_USUAL_RUNS = 40
_PILOT_RUNS = 6
_PILOT_GROWTH = 4
_PILOT_SHARE = 1 / 16
# Past this variance of one run's log, its tail is heavy.
_TAME_VARIANCE = 0.25
# This much of the work is spread evenly over the steps, whatever the pilot saw.
_EVEN_SHARE = 0.3


class Design(NamedTuple):
    population: Population
    seconds: float  # For one run


class _Findings(NamedTuple):
    """What the pilot's largest runs showed."""

    size: float  # The population's mean
    variance: float  # Of one run's log
    filled: float  # The share of the room that states took; it falls as the size grows
    shares: Floats  # By step: the best size, over the mean


def choose_design(runs: Runs) -> Design:
    found, half_width = _explore(runs), runs.effort.half_width

    def affordable(count: int) -> float:
        """The size at which this many runs take the time that is left."""
        seconds = runs.seconds_left / count - runs.idle_seconds
        size = max(seconds / (found.filled * runs.guide.state_seconds.sum()), 1.0)
        spent = _design(runs, size * found.shares, found.filled).seconds - runs.idle_seconds
        return max(float(size * seconds / spent), 1.0)

    state_variance, usual = found.size * found.variance, affordable(_USUAL_RUNS)
    size = min(max(state_variance * (2 / half_width) ** 2 / _USUAL_RUNS, found.size), usual)
    if size < (tame := state_variance / _TAME_VARIANCE):
        size = min(tame, 0.95 * affordable(FEWEST_RUNS))
    # However even a step looked, it needs enough trials for a rare surprise to show.
    fewest = min(2 * UNSEEN / half_width / _USUAL_RUNS, usual / 2)
    return _design(runs, np.maximum(size * found.shares, fewest), found.filled)


def _design(runs: Runs, sizes: Floats, filled: float) -> Design:
    population = runs.population(sizes)
    full_seconds = float(population.sizes @ population.state_seconds)
    return Design(population, runs.idle_seconds + filled * full_seconds)


def _explore(runs: Runs) -> _Findings:
    """Try ever larger runs, until a moderate number of them would be precise enough."""
    state_seconds, (half_width, seconds) = runs.guide.state_seconds, runs.effort[:2]
    found = _Findings(1, math.inf, 1.0, np.ones(state_seconds.size))
    wanted = min(_TAME_VARIANCE, 8 * _USUAL_RUNS * (half_width / 2) ** 2)
    squares, freedom = np.zeros((2, state_seconds.size))
    while found.variance >= wanted and (size := found.size * _PILOT_GROWTH) <= runs.largest:
        population, cost = _design(runs, size * found.shares, found.filled)
        if runs.seconds_left - _PILOT_RUNS * cost < (1 - _PILOT_SHARE) * seconds:
            break
        outcomes = runs.make(population, _PILOT_RUNS, cost)
        squares, freedom = squares + outcomes.squares, freedom + outcomes.freedom
        shares = _best_shares(squares / np.maximum(freedom, 1), state_seconds)
        found = _Findings(size, math.inf, 1.0, shares)
        if outcomes.logs.min() > -math.inf:
            full_seconds = population.sizes @ population.state_seconds
            filled = (outcomes.seconds.mean() - runs.idle_seconds) / full_seconds
            found = _Findings(size, float(outcomes.logs.var(ddof=1)), float(filled), shares)
    return found


def _best_shares(unevenness: Floats, state_seconds: Floats) -> Floats:
    """Neyman's allocation: states in proportion to a step's deviation, over the root of its cost.

    On dense blocks and expanders that puts most of them in the last few rows.
    """
    # What shows at one step was caused some way before: the further, the more steps are to come.
    to_come = np.arange(1.0, unevenness.size + 1)
    caused = (np.cumsum(unevenness[::-1] * to_come**2) / to_come**3)[::-1]
    best = np.sqrt(caused / state_seconds) + 1e-100
    shares: Floats = best * ((1 - _EVEN_SHARE) * state_seconds.sum() / (best @ state_seconds))
    return shares + _EVEN_SHARE
