"""The log permanent by thermodynamic integration, with an error a row that does not grow with size.

Let S hold the chances of the chain's picks, and let P be a typical assignment, the *anchor*. The
permanent of ``(1 - t) P + t S`` is 1 at t = 0, and the block's own, scaled, at t = 1. The chain
needs no new scaling along that path: a share 1 - t of a row's picks go to its entry in P. A *pass*
moves t from end to end while the chain runs, and adds up the changes in its state's log weight.

The chain lags behind t. So a pass upward comes out too low, and one downward too high
(bidirectional Monte Carlo). Their gap measures the lag, and their midpoint cancels most of it.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.mcmc.chain import (
    STEPS_PER_CALL,
    STEPS_PER_ROUND,
    Chain,
    Schedule,
    Start,
    State,
    new_state,
    run_worms,
    with_anchor,
)
from matperm._algorithms.mcmc.ensemble import COPIES, Ensemble
from matperm._algorithms.scaling.padded import Padded, log_factor
from matperm._kernels.arrays import Floats, Indices, Records
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.random import draw_seeds

# Passes begin where the other assignments add at most this much to the anchor's log weight.
_REMAINDER = 0.01
# Below t = 1/2 most rows keep their anchors, so worms are short and the chain hardly lags, except
# in the pool. That half gets the first share of the time, and the second if all rows are pooled.
_LOW_SHARES = 1 / 8, 1 / 2
# In the other half, 1 - t falls as this power of the time that is left.
_POWER = 1.25
# Worms' lengths are averaged over this part of a pass. A shorter memory would bias the chain.
_MEMORY = 1 / 128
# Rates rise or fall so as to make up, within this part of a pass, for steps saved or overspent.
_REPAYMENT, _LEAST_PACE, _MOST_PACE = 1 / 4, 1 / 16, 2.0
# An upward pass's weight has the permanent as its mean. So by Markov's inequality, the logs of
# several passes are too high by this much in all at most 2.5% of the time; and likewise downward.
_MARGIN = math.log(40)
# The usual gap between two passes, in nats a row, times the rounds of each. It is the median over
# the benchmark families.
_USUAL_LAG = 2.0
# This many factors, none below this chance, cannot take a product out of a float's range.
_FACTORS_PER_CHECK, _LEAST_CHANCE = 8, 1e-25
# The classes of worms share the steps like this. Low on the path, every worm is short in any case.
_STEP_SHARES = np.array([0.1, 0.05, 0.85])


class Bracket(NamedTuple):
    """A log permanent, and its 95% interval."""

    log_value: float
    lower: float
    upper: float


class _Pass(NamedTuple):
    start: Start
    anchor: Indices  # Each column's entry
    chances: Floats  # By column: the chance in S of that entry, over its chance in P
    is_upward: bool


class _Path(NamedTuple):
    """One pass, as its kernel sees it."""

    times: Floats  # The values of t. The chain takes about a step for each column at each.
    anchor: Indices
    chances: Floats
    counts: Floats  # The recent worms, and their steps, by class
    log_weight: Floats  # One item
    steps: Floats  # One item: all so far


def pairs_of_passes(n_cols: int, rounds: float) -> int:
    """More pairs lag more, but share the margin. This many give the narrowest interval."""
    return int(0.5 + math.sqrt(0.25 + _MARGIN * max(rounds, 0) / (_USUAL_LAG * n_cols)))


def likely_width(n_cols: int, rounds: float) -> float:
    """The width in nats that so many rounds in all are likely to give."""
    pairs = pairs_of_passes(n_cols, rounds)
    return 2 * pairs * _USUAL_LAG * n_cols / rounds + 2 * _MARGIN / pairs


def rounds_for(n_cols: int, width: float) -> float:
    """The rounds that a narrow interval of this width is likely to need."""
    return 16 * _MARGIN * _USUAL_LAG * n_cols / width**2


def integrate(padded: Padded, ensemble: Ensemble, rounds: float) -> Bracket:
    """Anchors come from the copies of one start, and downward passes begin at the other's.

    A downward pass from a state that is not typical has further to go, and so comes out higher.
    """
    pairs, half = pairs_of_passes(padded.n_cols, rounds), COPIES // 2
    # The block's other assignments are cycles of two rows or more, each of weight t / (1 - t).
    lowest = math.sqrt(_REMAINDER / padded.n_cols)
    times = _times(padded, lowest, 2 + int(STEPS_PER_ROUND * rounds / (2 * pairs)))
    anchors = [_anchored(padded, ensemble, held, lowest) for held in ensemble.states[:half]]
    passes = [
        _Pass(
            (ensemble.states[pair % half + half * down], seed), *anchors[pair % half][:2], not down
        )
        for pair, seeds in enumerate(draw_seeds(ensemble.rng, 2 * pairs).reshape(-1, 2).tolist())
        for down, seed in enumerate(seeds)
    ]
    task = functools.partial(_run_pass, ensemble.chain, ensemble.schedule, ensemble.lengths, times)
    logs = np.reshape(list(ensemble.runner.map(task, passes, "integration")), (pairs, 2))
    offset = np.mean([anchors[pair % half][2] for pair in range(pairs)])
    low, high = (logs.mean(axis=0) + offset + log_factor(padded, ensemble.scaling)).tolist()
    # Copies that still differ in their scores are at least this far from typical, in nats.
    unmixed = 0.0 if ensemble.is_mixed else ensemble.separation**2 / 2
    margin = _MARGIN / pairs + padded.rounding
    lower, upper = min(low, high) - margin, max(low, high) + margin + _REMAINDER + unmixed
    return Bracket((low + high) / 2, lower, upper)


def _times(padded: Padded, lowest: float, count: int) -> Floats:
    low_share = np.interp(padded.pool_size, [0, padded.n_cols], _LOW_SHARES)
    left = np.linspace(1, 0, count) / (1 - low_share)
    low = np.interp(left, [1, left[0]], [0.5, lowest])
    return np.where(left > 1, low, 1 - left**_POWER / 2)


def _anchored(
    padded: Padded, ensemble: Ensemble, held: Indices, lowest: float
) -> tuple[Indices, Floats, float]:
    """The anchor, its chances, and its log weight where the passes begin."""
    rows, scaling = padded.rows[held], ensemble.scaling
    # The pool shares its chance in P among all its columns.
    sharers = np.where(rows == padded.n_rows, padded.pool_size, 1)
    chances = np.exp(padded.logs[held] - scaling.rows[rows] - scaling.cols) * sharers
    chances = np.maximum(chances, _LEAST_CHANCE)
    return held, chances, float(np.log((1 - lowest + lowest * chances) / sharers).sum())


def _run_pass(
    chain: Chain, schedule: Schedule, lengths: Floats, times: Floats, job: _Pass
) -> float:
    """An estimate of how much the log permanent rises along the path."""
    (held, seed), anchor, chances, is_upward = job
    rng = np.random.default_rng(seed)
    steps = _STEP_SHARES * held.size
    # A worm must not take more steps than can be made up for.
    limits = np.minimum(schedule.limits, int(held.size * (2 + _REPAYMENT * times.size)))
    # Worms that outweigh the whole memory show that the rates are out of date, as where a short
    # pass crosses the point at which worms begin to wander through the whole block.
    own, done = Schedule(np.zeros(steps.size), limits, steps * _memory(times)), 0
    state = new_state(chain, own, held, draw_seeds(rng, 1).item())
    state = with_anchor(chain, state, anchor, chances)
    # The worms' lengths at the top are the ensemble's.
    times, counts = times if is_upward else times[::-1].copy(), np.array([steps / lengths, steps])
    path = _Path(times, anchor, chances, counts, np.zeros(1), np.zeros(1))
    while done < times.size - 1:
        stop_if_abandoned()
        done = _anneal(chain, own, state, path, (done, draw_seeds(rng, 1).item()))
    return float(path.log_weight[0] if is_upward else -path.log_weight[0])


@hot
def _memory(times: Floats) -> float:
    """For how many of the times worms are remembered."""
    return 2 + _MEMORY * times.size


@hot
def _low_length(state: State, time: float, limit: float) -> float:
    """A worm's mean steps below t = 1/2, where it drifts back to its start.

    One that starts in the pool has first to find its column among all the pool's anchors.
    """
    pooled = state.pool_anchors.size
    in_pool = pooled * min(pooled, limit) / state.holders.size
    return 1 + 1 / (1 - 2 * time) + in_pool if time < 0.5 else math.inf


@hot_kernel
def _anneal(
    chain: Chain, schedule: Schedule, state: State, path: _Path, start: tuple[int, int]
) -> int:
    """Go on from this place in the times, with this seed. Return the place of the next pause."""
    (done, seed), times, counts = start, path.times, path.counts
    clock, memory = 0, _memory(times)
    while done < times.size - 1 and clock < STEPS_PER_CALL:
        path.log_weight[0] += _log_ratio(state.holders, path, times[done], times[done + 1])
        saved, done = done - path.steps[0] / state.holders.size, done + 1
        pace = min(max(1 + saved / (_REPAYMENT * times.size), _LEAST_PACE), _MOST_PACE)
        for kind in range(schedule.rates.size):
            steps, limit = schedule.most_steps[kind] / memory, schedule.limits[kind]
            # Lengths have a heavy tail, so one more long worm is assumed.
            length = (counts[1, kind] + min(limit, steps)) / (counts[0, kind] + 1)
            # On the way down they collapse faster than they are forgotten.
            schedule.rates[kind] = (
                pace * steps / min(length, _low_length(state, times[done], limit))
            )
            counts[0, kind] *= 1 - 1 / memory
            counts[1, kind] *= 1 - 1 / memory
            path.steps[0] -= counts[1, kind]
        state.anchoring[0] = 1 - times[done]
        clock = run_worms(chain, schedule, state, counts, (seed, clock))
        for kind in range(schedule.rates.size):
            path.steps[0] += counts[1, kind]
    return done


@hot
def _log_ratio(held: Records, path: _Path, before: float, after: float) -> float:
    """The change in the assignment's log weight as t moves."""
    log, above, below = 0.0, 1.0, 1.0
    for first in range(0, held.size, _FACTORS_PER_CHECK):
        for col in range(np.uint64(first), np.uint64(min(first + _FACTORS_PER_CHECK, held.size))):
            # Away from the anchor the weight is t times a constant. A branch would be mispredicted.
            anchored = np.float64(held[col]["entry"] == path.anchor[col])
            chance = anchored * path.chances[col] + (1 - anchored)
            above *= (1 - after) * anchored + after * chance
            below *= (1 - before) * anchored + before * chance
        if not (1e-100 < above < 1e100 and 1e-100 < below < 1e100):
            log, above, below = log + math.log(above / below), 1.0, 1.0
    return log + math.log(above / below)
