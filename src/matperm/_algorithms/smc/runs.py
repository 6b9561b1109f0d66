"""From single runs to their mean: a pilot that chooses the population, and a rule for stopping.

The pilot's runs do not count. Those after it are in two streams, and each stream decides how many
of the *other's* runs count: as many as it needed itself to be precise enough, or to spend its half
of the allowance. So no run has a say in its own weight, and the mean stays unbiased.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from matperm._algorithms.smc.choices import Guide, Prices
from matperm._algorithms.smc.interval import (
    UNSEEN,
    Mean,
    running_spreads,
    student_quantile,
    tail_spread,
)
from matperm._algorithms.smc.population import NO_REFERENCES, Outcomes, Population, run
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.random import draw_seeds
from matperm._runtime.work import Runner

FEWEST_RUNS = 8
# A step costs this many states more than it has, in idle lanes and in starting its loops.
IDLE_STATES = 6
MOST_BYTES = 2**28
# Standard deviations by which a conditional run must pass what is expected of it.
_SIGNIFICANT = 4.0
# Larger runs merge more states and have lighter tails, so take only as many as an interval needs.
_USUAL_RUNS = 40
_PILOT_RUNS = 6
_PILOT_GROWTH = 4
_PILOT_SHARE = 1 / 16
# A run's log has a heavy tail past this variance.
_TAME_VARIANCE = 0.25
# This much of the work is spread evenly over the steps, whatever the pilot saw.
_EVEN_SHARE = 0.3
_RUNS_TO_STOP_EARLY = 24
# Stopping as soon as the variance looks small catches it a little below the truth. Runs that
# are coarse enough for a wide interval are skewed as well.
_EARLY_STOP_MARGIN = 1.05
# Past this variance of the mean over its square, the runs say nothing of how large it may be.
_WILD_SPREAD = 0.5


class Allowance(NamedTuple):
    """What an estimate aims for, and what it may use."""

    half_width: float
    cost: float
    prices: Prices
    rng: np.random.Generator
    runner: Runner


def state_bytes(n_words: int) -> int:
    return 16 * n_words + 92


class Runs:
    """The runs for one block. ``advance`` hears of what they spend."""

    def __init__(
        self,
        guide: Guide,
        allowance: Allowance,
        advance: Callable[[float], None],
        references: Sequence[Indices] = (),
    ) -> None:
        self.references = references
        self.guide, self.allowance, self._advance = guide, allowance, advance
        self.largest = max(1, MOST_BYTES // state_bytes(guide.n_words))
        self.idle_cost = IDLE_STATES * float(guide.state_costs.sum())
        self.cost_left = allowance.cost

    def population(self, sizes: Floats) -> Population:
        whole = np.ceil(np.minimum(sizes, self.largest))
        prices = self.allowance.prices
        slowdown = (1 + whole * (state_bytes(self.guide.n_words) / prices.cache_bytes)).clip(max=3)
        return Population(whole.astype(np.int64), self.guide.state_costs * slowdown, prices.call)

    def make(
        self, population: Population, count: int, cost_each: float, kept: Indices = NO_REFERENCES
    ) -> Outcomes:
        """``cost_each`` is a forecast, by which they are cut into chunks."""
        seeds, step = (
            draw_seeds(self.allowance.rng, count),
            int(self.allowance.prices.chunk / cost_each) + 1,
        )
        chunks = [seeds[first : first + step] for first in range(0, count, step)]
        task, parts = functools.partial(run, self.guide, population, kept=kept), []
        for part in self.allowance.runner._replace(progress=False).map(task, chunks, "runs"):
            parts.append(part._replace(costs=part.costs + self.idle_cost))
            self._spend(parts[-1].costs.sum())
        self._spend(self.allowance.prices.batch)
        logs, cost, squares, freedom = zip(*parts, strict=True)
        by_step = np.sum(squares, axis=0), np.sum(freedom, axis=0)
        return Outcomes(np.concatenate(logs), np.concatenate(cost), *by_step)

    def excess(self, population: Population, logs: Floats, cost_each: float) -> float:
        """How far conditional runs lie above these ordinary ones, in nats; 0 if that is chance.

        Runs that share a guide can all drop the same mode, and still agree. A conditional run is
        made to keep some assignments alive. Each raises its log by about the runs' variance,
        unless it lies in a mode that they drop.
        """
        mean, variance = np.logaddexp.reduce(logs) - math.log(logs.size), tail_spread(logs)
        excess = 0.0
        for kept in self.references:
            usual = kept.shape[1] * variance + _SIGNIFICANT * math.sqrt(variance)
            # A dropped mode shows every time, and chance seldom does twice.
            least = math.inf
            for _ in range(2):
                least = min(least, self.make(population, 1, cost_each, kept).logs[0] - mean)
                if not least > usual + self.allowance.half_width:
                    break
            else:
                excess = max(excess, least)
        return excess

    def _spend(self, cost: float) -> None:
        self.cost_left -= cost
        self._advance(cost)


class Design(NamedTuple):
    population: Population
    cost: float  # For one run
    variance: float | None = None  # Of one run's log; None if no pilot run was affordable


class _Pilot(NamedTuple):
    """What the pilot's largest runs showed."""

    size: float  # The population's mean
    variance: float  # Of one run's log
    filled: float  # The share of the room that states took; it falls as the size grows
    shares: Floats  # By step: the best size, over the mean


def choose_design(runs: Runs) -> Design:
    found, half_width = _run_pilot(runs), runs.allowance.half_width

    def affordable(count: int) -> float:
        """The size at which this many runs take the time that is left."""
        cost = runs.cost_left / (count + len(runs.references)) - runs.idle_cost
        size = max(cost / (found.filled * runs.guide.state_costs.sum()), 1.0)
        spent = _design(runs, size * found.shares, found.filled).cost - runs.idle_cost
        return max(float(size * cost / spent), 1.0)

    state_variance, usual = found.size * found.variance, affordable(_USUAL_RUNS)
    size = min(max(state_variance * (2 / half_width) ** 2 / _USUAL_RUNS, found.size), usual)
    if size < (tame := state_variance / _TAME_VARIANCE):
        size = min(tame, 0.95 * affordable(FEWEST_RUNS))
    # However even a step looked, it needs enough trials for a rare surprise to show.
    fewest = min(2 * UNSEEN / half_width / _USUAL_RUNS, usual / 2)
    design = _design(runs, np.maximum(size * found.shares, fewest), found.filled)
    return design._replace(variance=state_variance / size if found.size > 1 else None)


def likely_width(runs: Runs, design: Design) -> float:
    """Of the interval in the log, if all that is left is spent; infinite if the runs are wild."""
    if design.variance is None:
        return 0.0  # Only a small or a dense block gets here, and on those the runs do better.
    count = runs.cost_left / design.cost
    if count < FEWEST_RUNS - 2 or design.variance > 2 * _TAME_VARIANCE:
        return math.inf
    quantile = student_quantile(np.array([count - 1])).item()
    return 2 * quantile * math.sqrt(math.expm1(design.variance) / count)


def _design(runs: Runs, sizes: Floats, filled: float) -> Design:
    population = runs.population(sizes)
    full_cost = float(population.sizes @ population.state_costs)
    return Design(population, runs.idle_cost + filled * full_cost)


def _run_pilot(runs: Runs) -> _Pilot:
    """Try ever larger runs, until a moderate number of them would be precise enough."""
    state_costs, (half_width, allowed) = runs.guide.state_costs, runs.allowance[:2]
    found = _Pilot(1, math.inf, 1.0, np.ones(state_costs.size))
    wanted = min(_TAME_VARIANCE, 8 * _USUAL_RUNS * (half_width / 2) ** 2)
    squares, freedom = np.zeros((2, state_costs.size))
    while found.variance >= wanted and (size := found.size * _PILOT_GROWTH) <= runs.largest:
        population, cost, _ = _design(runs, size * found.shares, found.filled)
        if runs.cost_left - _PILOT_RUNS * cost < (1 - _PILOT_SHARE) * allowed:
            break
        outcomes = runs.make(population, _PILOT_RUNS, cost)
        squares, freedom = squares + outcomes.squares, freedom + outcomes.freedom
        shares = _best_shares(squares / np.maximum(freedom, 1), state_costs)
        found = _Pilot(size, math.inf, 1.0, shares)
        is_alive = outcomes.logs > -math.inf
        if is_alive.sum() >= 2:
            full_cost = population.sizes @ population.state_costs
            filled = (outcomes.costs[is_alive].mean() - runs.idle_cost) / full_cost
            # Runs that died out add their odds to the others' variance.
            variance = float(outcomes.logs[is_alive].var(ddof=1) + 1 / is_alive.mean() - 1)
            if variance < wanted:
                variance += runs.excess(population, outcomes.logs, cost)
            found = _Pilot(size, variance, float(filled), shares)
    return found


def _best_shares(unevenness: Floats, state_costs: Floats) -> Floats:
    """Neyman's allocation: states in proportion to a step's deviation, over the root of its cost.

    On dense blocks and expanders that puts most of them in the last few rows.
    """
    # What shows at one step was caused some way before: the further, the more steps are to come.
    to_come = np.arange(1.0, unevenness.size + 1)
    caused = (np.cumsum(unevenness[::-1] * to_come**2) / to_come**3)[::-1]
    best = np.sqrt(caused / state_costs) + 1e-100
    shares: Floats = best * ((1 - _EVEN_SHARE) * state_costs.sum() / (best @ state_costs))
    return shares + _EVEN_SHARE


class _Stop(NamedTuple):
    needed: int  # Runs from each stream; a guess if it is more than there are
    half_width: float  # Of the mean of that many from both; infinite if the budget ends first


def mean_of_runs(runs: Runs, design: Design) -> Mean:
    half_width = runs.allowance.half_width
    allowed = (runs.cost_left - len(runs.references) * design.cost) / 2
    trials = int(design.population.sizes.min())  # That a run makes at every step
    logs = cost = np.empty(0)  # The streams' runs alternate.
    more = max(1, int(min(_RUNS_TO_STOP_EARLY / 2, allowed / design.cost)))
    while more > 0:
        new = runs.make(design.population, 2 * more, design.cost)
        logs, cost = np.append(logs, new.logs), np.append(cost, new.costs)
        stops = [
            _stopping_point(logs[stream::2], cost[stream::2], trials, half_width, allowed)
            for stream in (0, 1)
        ]
        more = max(stop.needed for stop in stops) - logs.size // 2
    kept = [logs[stream::2][: stops[1 - stream].needed] for stream in (0, 1)]
    log_means = [np.logaddexp.reduce(stream) - math.log(2 * stream.size) for stream in kept]
    if all(stop.half_width <= half_width for stop in stops):
        reached = math.sqrt(sum(stop.half_width**2 for stop in stops) / 2)
    else:
        reached = _cautious_half_width(kept, trials)
    excess = runs.excess(design.population, logs, design.cost) if reached < math.inf else 0.0
    # A run that met the dropped mode would be this much larger, and none of these did.
    unseen = np.logaddexp(0, excess + math.log(UNSEEN / logs.size)) if excess else 0.0
    return Mean(float(np.logaddexp(*log_means)), reached, float(unseen))


def _stopping_point(logs: Floats, cost: Floats, trials: int, goal: float, allowed: float) -> _Stop:
    spent, counts = np.cumsum(cost), np.arange(1, logs.size + 1)
    widths = student_quantile(np.maximum(counts - 1.0, 1)) * np.sqrt(
        running_spreads(logs) / (2 * counts)
    )
    widths = np.maximum((_EARLY_STOP_MARGIN + widths / 2) * widths, UNSEEN / (2 * counts * trials))
    is_precise = (widths <= goal) & (2 * counts >= _RUNS_TO_STOP_EARLY)
    ends = np.flatnonzero(is_precise | (spent + spent / counts > allowed))
    if ends.size:
        return _Stop(int(ends[0]) + 1, widths[ends[0]] if is_precise[ends[0]] else math.inf)
    growth = min((widths[-1] / goal) ** 2, allowed / spent[-1], 2)
    return _Stop(max(logs.size + 1, int(growth * logs.size)), math.inf)


def _cautious_half_width(streams: list[Floats], trials: int) -> float:
    logs = np.concatenate(streams)
    if logs.size < FEWEST_RUNS - 2:
        return math.inf
    spread = max(running_spreads(logs)[-1], tail_spread(logs))
    spread *= sum(1 / (4 * stream.size) for stream in streams)
    if spread > _WILD_SPREAD:
        return math.inf
    quantile = student_quantile(np.array([logs.size - 1.0])).item()
    return max(quantile * math.sqrt(spread), UNSEEN / (logs.size * trials))
