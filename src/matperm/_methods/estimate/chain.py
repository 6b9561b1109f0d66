"""A Markov chain on assignments that has their weights as its stationary distribution.

One move is a *worm*. A column is set free. Its row picks a column in proportion to its scaled
weights, that column's row is displaced and picks in turn, and so on until a row picks the free
column. The same picks in reverse undo the move, so detailed balance holds with no rejection.
Under Sinkhorn scaling a worm wanders without drift. One that grows too long is undone.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._methods.bounds.beliefs import SINKHORN, scaled_logs, settle, starting_beliefs
from matperm._methods.bounds.padded import Padded
from matperm._methods.estimate.random import draw_seeds, random_bits, uniform
from matperm._runtime.arrays import Floats, Indices, Records
from matperm._runtime.compile import hot, kernel
from matperm._runtime.work import stop_if_abandoned

# A round has short worms, which reach every nearly separate corner, and long ones, which move
# everything else. Their lengths and numbers are per column.
_SHORT_LENGTH = 12
_SHORT_WORMS = 0.25
_LONG_LENGTH = 16
_LONG_STEPS = 3
_LONGEST_TRAIL = 2**20
_STEPS_PER_ROUND = 5
_TUNING_STAGES = 4
_SECONDS_PER_CALL = 0.2
_TOLERANCE = 1e-4

# Walker's alias table: a pick falls evenly on an entry, and goes to its alias if past `keep`.
_PICK = np.dtype(
    [("keep", np.float32), ("alias", np.uint32), ("col", np.uint32), ("alias_col", np.uint32)]
)


class Chain(NamedTuple):
    row_start: Indices
    rows: Indices
    picks: Records
    start: Indices  # Each column's entry


def make_chain(padded: Padded, seconds: float) -> Chain:
    beliefs = starting_beliefs(padded)
    settle(padded, beliefs, SINKHORN, _TOLERANCE, seconds)
    picks = np.empty(padded.logs.size, _PICK)
    _fill_aliases(padded.row_start, np.exp(scaled_logs(padded, beliefs)), picks)
    picks["col"], picks["alias_col"] = padded.cols, padded.cols[picks["alias"]]
    return Chain(padded.row_start, padded.rows, picks, padded.best)


def round_seconds(n_entries: int, n_cols: int) -> float:
    """The cost model. A step slows as the table outgrows each cache."""
    return _STEPS_PER_ROUND * n_cols * min(1e-8 * (1 + math.sqrt(n_entries / 1e5)), 1e-7)


class Walker:
    """One copy of the chain, past its burn-in. ``held`` is each column's entry."""

    def __init__(self, chain: Chain, seed: int, burn_in: int) -> None:
        self.held = chain.start.copy()
        self.visits = np.zeros(chain.picks.size, np.int32)
        self._chain, self._rng, self._long_worms = chain, np.random.default_rng(seed), 1
        n_cols, rounds = self.held.size, math.ceil(burn_in / _TUNING_STAGES)
        self._limit = _LONG_LENGTH * n_cols
        self._trail = np.empty((max(self._limit, _LONGEST_TRAIL), 3), np.uint32)
        # The worms' number and limit are fixed after this: following their lengths would bias.
        for stage in range(1, _TUNING_STAGES + 1):
            length = self.walk(rounds) / (rounds * self._long_worms)
            wanted = math.ceil(_LONG_STEPS * n_cols / length)
            self._long_worms = min(wanted, _LONG_LENGTH * rounds * self._long_worms)
            # Going round a long cycle takes the square of its length. Allow that while it is rare.
            if length > 2 * _LONG_STEPS * n_cols:
                self._limit = max(self._limit // 4, _LONG_LENGTH * n_cols)
            elif stage < _TUNING_STAGES:
                self._limit = min(4 * self._limit, len(self._trail))
        self.visits[:] = 0

    def walk(self, rounds: int) -> int:
        """Count the held entries after each round; return the steps that long worms took."""
        stride = math.ceil(_SECONDS_PER_CALL / round_seconds(self.visits.size, self.held.size))
        steps = 0
        for first in range(0, rounds, stride):
            stop_if_abandoned()
            counters = (
                min(stride, rounds - first),
                self._long_worms,
                draw_seeds(self._rng, 1).item(),
            )
            steps += _walk(
                self._chain, self.held, self._trail[: self._limit], self.visits, counters
            )
        return steps


@kernel
def _walk(
    chain: Chain,
    held: Indices,
    trail: NDArray[np.uint32],
    visits: Indices,
    counters: tuple[int, int, int],
) -> int:
    rounds, long_worms, seed = counters
    row_start, rows, picks, _ = chain
    owner = np.empty(held.size, np.uint32)
    for line in range(held.size):
        owner[line] = rows[held[line]]
    clock = long_steps = 0
    for _round in range(rounds):
        for worm in range(long_worms + math.ceil(_SHORT_WORMS * held.size)):
            limit = len(trail) if worm < long_worms else _SHORT_LENGTH
            free = np.uint32(uniform(random_bits(seed, clock)) * held.size)
            row, length = owner[free], 0
            while True:
                length += 1
                entry, col = _pick(row_start, picks, row, random_bits(seed, clock + length))
                trail[length - 1, 0], trail[length - 1, 1] = col, held[col]
                trail[length - 1, 2] = displaced = owner[col]
                held[col], owner[col], row = entry, row, displaced
                if col == free or length == limit:
                    break
            for step in range(length - 1 if col != free else -1, -1, -1):
                held[trail[step, 0]], owner[trail[step, 0]] = trail[step, 1], trail[step, 2]
            clock += 1 + length
            long_steps += length if worm < long_worms else 0
        for taken in held:
            visits[np.uint32(taken)] += 1
    return long_steps


@hot
def _pick(
    row_start: Indices, picks: Records, row: np.uint32, bits: np.uint64
) -> tuple[np.uint32, np.uint32]:
    """An entry of the row, and its column. Each half of ``bits`` makes one of the two choices."""
    half, start = np.uint64(32), np.uint64(row_start[row])
    degree = np.uint64(row_start[row + np.uint32(1)]) - start
    entry = np.uint32(start + ((bits >> half) * degree >> half))
    pick = picks[entry]
    # All ones or all zeros: a branch here would be mispredicted half the time.
    kept = np.uint32(-np.int64(np.uint32(bits) * 2.0**-32 < pick["keep"]))
    return (
        np.uint32(pick["alias"] ^ (pick["alias"] ^ entry) & kept),
        np.uint32(pick["alias_col"] ^ (pick["alias_col"] ^ pick["col"]) & kept),
    )


@kernel
def _fill_aliases(row_start: Indices, weights: Floats, picks: Records) -> None:
    """Each light entry is topped up to the row's mean from a heavy one, which may turn light."""
    for row in range(row_start.size - 1):
        start, stop = row_start[row], row_start[row + 1]
        mean = 0.0
        for entry in range(start, stop):
            mean += weights[entry] / (stop - start)
            picks[entry]["keep"], picks[entry]["alias"] = 1, entry
        heavy = start
        for entry in range(start, stop):
            light = entry
            while light <= entry and weights[light] < mean and picks[light]["alias"] == light:
                while heavy < stop and weights[heavy] < mean:
                    heavy += 1
                if heavy == stop:
                    break
                picks[light]["keep"], picks[light]["alias"] = weights[light] / mean, heavy
                weights[heavy] -= mean - weights[light]
                light = heavy
