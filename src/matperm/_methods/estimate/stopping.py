"""How many runs to make, and how large, without biasing their mean.

A pilot picks the size. Then there are two streams of runs, and each decides how many of the
*other's* count: as many as it needed itself to be precise enough, or to spend its half of the
budget. So no run has a say in its own weight.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from matperm._methods.estimate.guide import Guide
from matperm._methods.estimate.interval import (
    UNSEEN,
    running_spreads,
    student_quantile,
    tail_spread,
)
from matperm._methods.estimate.population import bytes_per_state, guide_seconds, run, slowdown
from matperm._methods.estimate.random import draw_seeds
from matperm._runtime.arrays import Floats
from matperm._runtime.work import Runner

# Larger runs merge more states and have lighter tails, so take only as many as an interval needs.
_USUAL_RUNS = 40
_RUNS_TO_STOP_EARLY = 24
FEWEST_RUNS = 8
# Stopping as soon as the variance looks small catches it a little below the truth. Runs that
# are coarse enough for a wide interval are skewed as well.
_EARLY_STOP_MARGIN = 1.05
_PILOT_RUNS = 6
_PILOT_GROWTH = 4
_PILOT_SHARE = 1 / 16
# Past this variance of one run's log, its tail is heavy.
_TAME_VARIANCE = 0.25
# Past this variance of the mean over its square, the runs say nothing of how large it may be.
_WILD_SPREAD = 0.5
# The population's size follows the pilot's deviation in each stretch of rows, if that is uneven.
_STRETCHES = 10
_UNEVEN = 5.0
_SMALLEST_SHARE = 0.25
_LARGEST_SETBACK = 4.0
MOST_BYTES = 2**28
_CHUNK_SECONDS = 2e-3


class Mean(NamedTuple):
    log_value: float
    half_width: float  # In the log; infinite if the runs are too few or too wild to tell
    seconds: float  # Spent, by the cost model


def mean_of_runs(
    guide: Guide, half_width: float, seconds: float, rng: np.random.Generator, runner: Runner
) -> Mean:
    guide, size, cost, spent = _pilot(guide, half_width, seconds, rng, runner)
    allowed = (seconds - spent) / 2
    outcomes = np.empty((0, 2, 2))  # [run, stream, log or seconds]
    more = max(1, int(min(_RUNS_TO_STOP_EARLY / 2, allowed / cost)))
    while more:
        new = _runs(guide, size, 2 * more, cost, rng, runner)
        outcomes = np.concatenate((outcomes, new[:, :2].reshape(more, 2, 2)))
        verdicts = [_judge(outcomes[:, stream], size, half_width, allowed) for stream in (0, 1)]
        more = max(0, max(verdict.needed for verdict in verdicts) - len(outcomes))
    kept = [outcomes[: verdicts[1 - stream].needed, stream, 0] for stream in (0, 1)]
    log_means = [np.logaddexp.reduce(logs) - math.log(2 * logs.size) for logs in kept]
    if all(verdict.half_width <= half_width for verdict in verdicts):
        reached = math.sqrt(sum(verdict.half_width**2 for verdict in verdicts) / 2)
    else:
        reached = _cautious_half_width(kept, size)
    return Mean(float(np.logaddexp(*log_means)), reached, spent + outcomes[..., 1].sum())


def _runs(
    guide: Guide, size: int, count: int, cost: float, rng: np.random.Generator, runner: Runner
) -> Floats:
    chunks = min(count, max(1, int(count * cost / _CHUNK_SECONDS)))
    seeds = np.array_split(draw_seeds(rng, count), chunks)
    return np.concatenate(list(runner.map(functools.partial(run, guide, size), seeds, "estimate")))


def _pilot(
    guide: Guide, half_width: float, seconds: float, rng: np.random.Generator, runner: Runner
) -> tuple[Guide, int, float, float]:
    """The guide and size for the runs that count, the seconds of each, and those spent here."""
    largest = max(1, MOST_BYTES // bytes_per_state(guide.n_words))
    # `filled` is the states kept over the size, which falls as the size grows.
    size, variance, filled, spent = 1, math.inf, 1.0, 0.0
    growths = np.zeros((_PILOT_RUNS, 1))
    overhead = guide_seconds(guide, 0)
    per_state = guide_seconds(guide, 1) - overhead
    while size * _PILOT_GROWTH <= largest:
        cost = overhead + per_state * filled * size * _PILOT_GROWTH
        if spent + _PILOT_RUNS * cost > _PILOT_SHARE * seconds:
            break
        size *= _PILOT_GROWTH
        watched = guide._replace(profile=(1.0,) * _STRETCHES) if cost > _CHUNK_SECONDS else guide
        outcomes = _runs(watched, size, _PILOT_RUNS, cost, rng, runner)
        logs, costs, growths = outcomes[:, 0], outcomes[:, 1], outcomes[:, 2:]
        variance = float(np.var(logs, ddof=1)) if np.isfinite(logs).all() else math.inf
        filled, spent = (costs.mean() - overhead) / (per_state * size), spent + costs.sum()
        filled = filled if variance < math.inf else 1.0
        if variance < _TAME_VARIANCE and variance * (2 / half_width) ** 2 < 8 * _USUAL_RUNS:
            break

    guide = guide._replace(profile=_profile(growths))
    peak = max(guide.profile)

    def affordable(runs: int) -> float:
        in_cache = max(((seconds - spent) / runs - overhead) / (per_state * filled), 1)
        return in_cache / slowdown(guide, peak * in_cache)

    needed = max(size * variance * (2 / half_width) ** 2, 2 * UNSEEN / half_width) / _USUAL_RUNS
    tame = size * variance / _TAME_VARIANCE
    chosen = max(min(max(needed, size), affordable(_USUAL_RUNS)), tame)
    size = int(max(1, min(chosen, 0.95 * affordable(FEWEST_RUNS), largest / peak)))
    cost = (overhead + per_state * filled * size) * slowdown(guide, peak * size)
    return guide, size, cost, spent


def _profile(growths: Floats) -> tuple[float, ...]:
    """More states where the pilot's runs drew apart, which on expanders is near the end."""
    best = np.maximum(growths.max(axis=0), -np.finfo(np.float64).max)
    deviations = np.maximum(growths - best, -_LARGEST_SETBACK).std(axis=0)
    if deviations.max() <= _UNEVEN * np.median(deviations):
        return (1.0,)
    # A stretch's trouble starts with the states that it inherits.
    for stretch in range(deviations.size - 2, -1, -1):
        deviations[stretch] = max(deviations[stretch], deviations[stretch + 1] / 2)
    shares = np.maximum(deviations / deviations.mean(), _SMALLEST_SHARE)
    return tuple((shares / shares.mean()).tolist())


class _Verdict(NamedTuple):
    needed: int  # Runs from each stream; a guess if it is more than there are
    half_width: float  # Of the mean of that many from both; infinite if the budget ends first


def _judge(outcomes: Floats, size: int, half_width: float, seconds: float) -> _Verdict:
    logs, spent = outcomes[:, 0], np.cumsum(outcomes[:, 1])
    counts = np.arange(1, logs.size + 1)
    widths = student_quantile(np.maximum(counts - 1.0, 1)) * np.sqrt(
        running_spreads(logs) / (2 * counts)
    )
    widths = np.maximum((_EARLY_STOP_MARGIN + widths / 2) * widths, UNSEEN / (2 * counts * size))
    is_precise = (widths <= half_width) & (2 * counts >= _RUNS_TO_STOP_EARLY)
    stops = np.flatnonzero(is_precise | (spent + spent / counts > seconds))
    if stops.size:
        return _Verdict(int(stops[0]) + 1, widths[stops[0]] if is_precise[stops[0]] else math.inf)
    growth = min((widths[-1] / half_width) ** 2, seconds / spent[-1], 2)
    return _Verdict(max(logs.size + 1, int(growth * logs.size)), math.inf)


def _cautious_half_width(streams: list[Floats], size: int) -> float:
    logs = np.concatenate(streams)
    if logs.size < FEWEST_RUNS - 2:
        return math.inf
    spread = max(running_spreads(logs)[-1], tail_spread(logs))
    spread *= sum(1 / (4 * stream.size) for stream in streams)
    if spread > _WILD_SPREAD:
        return math.inf
    quantile = student_quantile(np.array([logs.size - 1.0])).item()
    return max(quantile * math.sqrt(spread), UNSEEN / (logs.size * size))
