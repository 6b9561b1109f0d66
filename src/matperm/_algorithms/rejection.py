"""Exact draws where rows seldom collide: independent picks, begun again at each collision.

Divide each column by its unmatched weight. An assignment then weighs the product of its rows'
entries alone, so independent picks that happen to be distinct have the right distribution.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from matperm._algorithms.interface import Allowance, Candidate, Goal, OpenBlock, Probe, child_seed
from matperm._algorithms.mcmc.chain import HALF, STEPS_PER_CALL, Chain, make_chain, pick
from matperm._kernels.arrays import Indices, Integers
from matperm._kernels.compile import hot_kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.random import draw_seeds, random_bits
from matperm._problem.blocks import slot_count
from matperm._runtime.work import Runner

# A trial that makes this many draws knows their cost to about a fifth.
_TRIAL_DRAWS = 24
# A trial ends unless it has made a few draws in these picks, which cost about what other algorithms
# take to look at the block.
_PROMISING_DRAWS, _GLANCE, _GLANCE_PER_SLOT = 3, 100_000, 100
# With more collisions than this to be expected, too few attempts would succeed to be worth a trial.
_MOST_COLLISIONS = 12.0


class _Attempts(NamedTuple):
    picked: Indices  # [draw, row of the padded block]: its entry
    stamps: Integers  # By column: the last attempt that took it
    counts: Integers  # The draws, the attempts and the picks so far


@dataclass(frozen=True)
class _Rejection(Candidate):
    chain: Chain | None = None
    picks_per_draw: float = math.inf

    def sharers(self, threads: int, slots: int) -> int:
        return threads

    def draw(self, runner: Runner, allowance: Allowance) -> Indices:
        size, step = self.goal.draws, math.ceil(STEPS_PER_CALL / self.picks_per_draw)

        def chunk(first: int) -> Indices:
            rng = np.random.default_rng(child_seed(self.opened.seed, first))
            assert self.chain is not None
            return _attempt(self.opened, self.chain, min(step, size - first), rng, math.inf).picked

        picked = np.concatenate(list(runner.local.map(chunk, range(0, size, step), "draws")))
        return self.opened.padded.columns(self.opened.block, picked)


def rejection_candidate(opened: OpenBlock, goal: Goal, probe: Probe) -> Candidate | None:
    block = opened.block
    short, long = sorted((block.row_unmatched, block.col_unmatched), key=len)
    setup = {"assigned slot": slot_count(block), "chain table slot": slot_count(block)}
    if (long == -np.inf).any() or not probe.affords(setup):
        return None
    padded, of_pool = opened.padded, np.zeros(opened.padded.n_cols)
    of_pool[padded.cols[padded.pool_start :]] = padded.logs[padded.pool_start :]
    logs = padded.logs - of_pool[padded.cols]
    logs -= np.maximum.reduceat(logs, padded.row_start[:-1])[padded.rows]
    weights = np.exp(logs[: padded.pool_start])
    chances = weights / np.add.reduceat(weights, padded.row_start[:-2])[padded.rows[: weights.size]]
    by_col = np.bincount(padded.cols[: weights.size], chances)
    if (np.square(by_col).sum() - np.square(chances).sum()) / 2 > _MOST_COLLISIONS:
        return Candidate(opened, goal, probed=setup)
    chain, most = make_chain(padded, logs)[0], probe.allowance("rejection pick")
    rng, glance = np.random.default_rng(0), _GLANCE + _GLANCE_PER_SLOT * slot_count(block)
    made, _, picks = _attempt(opened, chain, _TRIAL_DRAWS, rng, min(most, glance)).counts
    if _PROMISING_DRAWS <= made < _TRIAL_DRAWS:
        more = _attempt(opened, chain, int(_TRIAL_DRAWS - made), rng, most - picks).counts
        made, picks = made + more[0], picks + more[2]
    probed = {**setup, "rejection pick": float(picks)}
    if made < _TRIAL_DRAWS:
        return Candidate(opened, goal, probed=probed)
    work = {**setup, "rejection pick": picks / made * (made + goal.draws)}
    size = 4.0 * goal.draws * short.size + chain.picks.nbytes
    return _Rejection(opened, goal, work, size, probed, chain, picks / made)


def _attempt(
    opened: OpenBlock, chain: Chain, size: int, rng: np.random.Generator, most_picks: float
) -> _Attempts:
    picked = np.empty((size, opened.padded.n_rows), np.int32)
    stamps, counts = np.zeros(opened.padded.n_cols, np.int64), np.zeros(3, np.int64)
    attempts = _Attempts(picked, stamps, counts)
    while counts[0] < size and counts[2] < most_picks:
        stop_if_abandoned()
        pause = math.ceil(min(counts[2] + STEPS_PER_CALL, most_picks))
        _attempt_until(chain, attempts, draw_seeds(rng, 1).item(), pause)
    return attempts


@hot_kernel
def _attempt_until(chain: Chain, attempts: _Attempts, seed: int, pause: int) -> None:
    picked, stamps, counts = attempts
    made, attempt, picks = counts[0], counts[1], counts[2]
    while made < len(picked) and picks < pause:
        attempt, row = attempt + 1, 0
        while row < picked.shape[1]:
            choice = pick(chain, np.uint32(row), random_bits(seed, picks))
            col, picks = np.uint32(choice), picks + 1
            if stamps[col] == attempt:
                break
            stamps[col], picked[made, row] = attempt, choice >> HALF
            row += 1
        made += row == picked.shape[1]
    counts[0], counts[1], counts[2] = made, attempt, picks
