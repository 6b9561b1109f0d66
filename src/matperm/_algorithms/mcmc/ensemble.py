"""Burn-in, until copies of the chain from distant starts can no longer be told apart.

Two copies start at a best assignment. Two more start at the assignment that is heaviest once each
weight is divided by how often the first two used it. That one lies in another mode if there is a
plausible one, and at the far end of every slow direction. All four then walk in windows that double
in length, and each window is tested by itself, with all that came before as its burn-in.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from matperm._algorithms.assignment.best import Scaling, best_assignment
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.mcmc.chain import (
    NO_SCORES,
    STEPS_PER_ROUND,
    Chain,
    Schedule,
    Scores,
    Start,
    Tally,
    make_chain,
    walk_from,
)
from matperm._algorithms.scaling.beliefs import NEAR_BETHE
from matperm._algorithms.scaling.padded import Padded, scaled_logs
from matperm._kernels.arrays import Floats, Indices, Integers
from matperm._kernels.random import draw_seeds
from matperm._problem.blocks import Block
from matperm._runtime.work import SERIAL, Runner

COPIES = 4
_TOLERANCE = 1e-4
FIRST_WINDOW, SHORTEST_WINDOW = 4, 16
# An entry that the first copies never used counts as if they had used it this often.
_LEAST_FREQUENCY = 0.01
# In a window that passes, no entry's frequency differs by more than this between two copies. The
# slowest entry has then been forgotten about ten times over.
_FREQUENCY_RANGE = 0.75
_TESTING_SHARE = 1 / 3
# The slowest entry's time is measured with much noise, and the score's with little.
_SPACING_MARGIN, _FOLDINGS_PER_DRAW = 1.5, 4

# Short worms reach every nearly separate corner, and long ones move whole regions. The longest are
# for long cycles, which take the square of their length to go round. The classes share a round's
# steps like this.
_STEP_SHARES = np.array([0.3, 0.3, 0.4])
_SHORT_LIMIT = 12
_MOST_TRAIL = 2**21
# Threads take longer than this many steps to wake.
_FEWEST_STEPS_TO_SHARE = 30_000
_ROUNDING = 1e-6


class Ensemble:
    """Copies of the chain that walk side by side, and tune their schedule between windows.

    Attributes:
        scaling: Under it, each row's weights are the chances of its picks.
        states: Each copy's assignment, as each column's entry.
        early: The same after its first window: plausible, but still in the mode of its start.
        window: The rounds of the last window.
        separation: How far apart the copies' mean scores were in it, in standard deviations.
        spacing: The rounds after which a copy has forgotten its slowest entry.
        extremes: By entry, the fewest and the most of its rounds in which a copy held it.
        lengths: The mean length of a worm of each class in it.
        rounds: The work done so far by all copies together.
        walks: How many walks that was.
    """

    def __init__(
        self,
        opened: OpenBlock,
        scaling_work: int,
        rng: np.random.Generator,
        runner: Runner,
        first_window: int = FIRST_WINDOW,
    ) -> None:
        padded, self.rng, self.runner = opened.padded, rng, runner
        self.chain, self.scaling, self.scaling_work = _scaled_chain(opened, scaling_work)
        self.states, self.rounds, self.is_mixed = [padded.best] * (COPIES // 2), 0.0, False
        self.spacing, self.separation, self.walks = SHORTEST_WINDOW, math.inf, 0
        self._n_cols, self._scores, self._first = padded.n_cols, NO_SCORES, first_window
        # Lengths have a heavy tail, so each mean length counts one more worm of this length.
        self.lengths = self._prior = np.minimum(self._limits(first_window), 2.0 * padded.n_cols)
        self._walk(first_window)
        self.early = self.states
        frequencies = self._frequencies(2 * first_window)
        distant = _distant_start(padded, frequencies)
        # An assignment's score then says which of the two starts it is nearer to.
        frequencies[distant] -= 1
        self.states, self._scores = self.states + [distant] * (COPIES // 2), frequencies
        self._walk(first_window)
        self.early = self.early + self.states[COPIES // 2 :]

    def burn_in(self, most_rounds: float, draws: int = 0) -> bool:
        """Whether the copies came to agree. They walk one more window in any case.

        A short window can pass by luck. So the test goes on while it costs little beside ``draws``.
        """
        while True:
            rounds = self.rounds + 2 * COPIES * self.window
            is_enough = self.is_mixed and rounds > _TESTING_SHARE * draws * self.spacing
            if self.window > self._first and (is_enough or rounds > most_rounds):
                return self.is_mixed
            tallies = self._walk(2 * self.window)
            traces = np.array([tally.trace for tally in tallies])
            self.separation, self.extremes = _separation(traces), _extremes(tallies)
            # Two copies that differ widely in one entry show a mode of a few entries.
            widest = int((self.extremes[1] - self.extremes[0]).max()) / self.window
            are_alike = widest <= _FREQUENCY_RANGE and self.separation <= 1
            self.is_mixed = are_alike and self.window >= SHORTEST_WINDOW
            if self.is_mixed:
                # Frequencies differ by the root of the autocorrelation time over the window.
                of_entries = _SPACING_MARGIN * self.window * (widest / _FREQUENCY_RANGE) ** 2
                of_score = _FOLDINGS_PER_DRAW * _folding_time(traces)
                self.spacing = max(math.ceil(of_entries), of_score, self.spacing)

    def starts(self, count: int) -> list[Start]:
        """For this many further walks, a state and a seed. The copies take turns."""
        seeds = draw_seeds(self.rng, count).tolist()
        return list(zip(itertools.cycle(self.states), seeds))

    def finish(self) -> None:
        """Free the table and the scores. No walk can follow."""
        del self.chain, self._scores

    @property
    def schedule(self) -> Schedule:
        steps = _STEP_SHARES * STEPS_PER_ROUND * self._n_cols
        return Schedule(
            steps / self.lengths, self._limits(self.window), np.full(steps.size, np.inf)
        )

    def _frequencies(self, window: int) -> Scores:
        visits = [tally.visits for tally in self._walk(window)]
        return np.divide(functools.reduce(np.add, visits), len(visits) * window, dtype=np.float32)

    def _limits(self, window: int) -> Integers:
        longest = min(STEPS_PER_ROUND * window * self._n_cols, _MOST_TRAIL)
        return np.maximum([0, 2 * self._n_cols, max(longest, 2 * self._n_cols)], _SHORT_LIMIT)

    def _walk(self, window: int) -> Sequence[Tally]:
        self.window, steps = window, STEPS_PER_ROUND * self._n_cols
        runner = self.runner if window * steps >= _FEWEST_STEPS_TO_SHARE else SERIAL
        task = functools.partial(walk_from, self.chain, self.schedule, self._scores, window)
        walks = runner.map(task, self.starts(len(self.states)), "burn-in")
        states, tallies = zip(*walks, strict=True)
        worms, taken = np.sum([tally.counts for tally in tallies], axis=0)
        self.states, self.lengths = list(states), (taken + self._prior) / (worms + 1)
        self.rounds, self.walks = self.rounds + taken.sum() / steps, self.walks + len(tallies)
        return tallies


def _scaled_chain(opened: OpenBlock, work: int) -> tuple[Chain, Scaling, int]:
    """The table of picks, the scaling under which they are chances, and the work of finding it."""
    beliefs, done = opened.scale(NEAR_BETHE, _TOLERANCE, work)
    scaling = beliefs.scaling
    # The beliefs are as large as the table, and nothing after a chain goes on from them.
    del beliefs
    opened.forget_scaling()
    chain, log_sums = make_chain(opened.padded, scaled_logs(opened.padded, scaling))
    return chain, Scaling(scaling.rows + log_sums, scaling.cols), done


def rounds_through(window: int, first_window: int = FIRST_WINDOW) -> int:
    """About the work of a burn-in whose last window is this long."""
    return 2 * COPIES * window + 2 * first_window


def _extremes(tallies: Sequence[Tally]) -> tuple[Indices, Indices]:
    """The first tally is used up."""
    least, most = tallies[0].visits, tallies[0].visits.copy()
    for tally in tallies[1:]:
        np.minimum(least, tally.visits, out=least)
        np.maximum(most, tally.visits, out=most)
    return least, most


def _separation(traces: Floats) -> float:
    """It shows a mode that shifts many entries a little."""
    return float(np.ptp(traces.mean(axis=1)) / (np.sqrt(traces.var(axis=1).mean()) + _ROUNDING))


def _folding_time(traces: Floats) -> int:
    """The first lag at which the score's autocorrelation is below 1/e."""
    window = traces.shape[1]
    power = np.abs(np.fft.rfft(traces - traces.mean(), 2 * window)) ** 2
    covariances = np.fft.irfft(power.sum(axis=0))[:window]
    return int(np.argmax(covariances <= covariances[0] / math.e + _ROUNDING))


def _distant_start(padded: Padded, frequencies: Scores) -> Indices:
    """The pool's entries stand as the columns' unmatched weights."""
    logs, cut = padded.logs - np.log(frequencies + _LEAST_FREQUENCY), padded.pool_start
    of_rows, of_cols = np.full(padded.n_rows, -np.inf), np.full(padded.n_cols, -np.inf)
    of_cols[padded.cols[cut:]] = logs[cut:]
    tilted = Block(padded.row_start[:-1], padded.cols[:cut], logs[:cut], of_rows, of_cols)
    col_of_row = best_assignment(tilted).col_of_row
    held = np.empty(padded.n_cols, np.int32)
    held[padded.cols[cut:]] = np.arange(cut, logs.size)
    held[col_of_row] = np.flatnonzero(col_of_row.repeat(np.diff(tilted.row_start)) == tilted.cols)
    return held
