"""A Markov chain on assignments that has their weights as its stationary distribution.

One move is a *worm*. A column is set free. Its row picks a column in proportion to its scaled
weights, that column's row is displaced and picks in turn, and so on until a row picks the free
column. The same picks in reverse undo the move, so detailed balance holds with no rejection.
Under Sinkhorn scaling a worm wanders without drift. One that grows too long is undone.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._methods.bounds.beliefs import SINKHORN, scaled_logs, settle, starting_beliefs
from matperm._methods.bounds.padded import Padded
from matperm._methods.estimate.random import draw_seeds, random_bits, uniform
from matperm._runtime.arrays import Floats, Indices, Records
from matperm._runtime.compile import inlined, kernel
from matperm._runtime.work import stop_if_abandoned

# A round has short worms, which reach every nearly separate corner, and long ones, which move
# everything else. Their lengths and numbers are per column.
_SHORT_LENGTH = 12
_SHORT_WORMS = 0.25
_LONG_LENGTH = 16
_LONG_STEPS = 3
_STEPS_PER_ROUND = 5
_TUNING_STAGES = 4
_SECONDS_PER_CALL = 0.2
_TOLERANCE = 1e-4

# Walker's alias table: a pick falls evenly on an entry, and goes to its alias if past `keep`.
_PICK = np.dtype([("keep", np.float32), ("alias", np.int32), ("row", np.int32), ("col", np.int32)])


class Chain(NamedTuple):
    row_start: Indices
    picks: Records
    start: Indices  # Each column's entry


def make_chain(padded: Padded, seconds: float) -> Chain:
    beliefs = starting_beliefs(padded)
    settle(padded, beliefs, SINKHORN, _TOLERANCE, seconds)
    picks = np.empty(padded.logs.size, _PICK)
    picks["row"], picks["col"] = padded.rows, padded.cols
    _fill_aliases(padded.row_start, np.exp(scaled_logs(padded, beliefs)), picks)
    return Chain(padded.row_start, picks, padded.best)


def round_seconds(n_entries: int, n_cols: int) -> float:
    """The cost model. A step slows as the table outgrows each cache."""
    return _STEPS_PER_ROUND * n_cols * min(1e-8 * (1 + math.sqrt(n_entries / 1e5)), 1e-7)


class Walker:
    """One copy of the chain, past its burn-in. ``held`` is each column's entry."""

    def __init__(self, chain: Chain, seed: int, burn_in: int) -> None:
        self.held = chain.start.copy()
        self.visits = np.zeros(chain.picks.size, np.int32)
        self._chain, self._rng, self._long_worms = chain, np.random.default_rng(seed), 1
        self._trail = np.empty(_LONG_LENGTH * self.held.size, np.int32)
        # The number of worms is fixed after this: letting it follow their lengths would bias.
        rounds = math.ceil(burn_in / _TUNING_STAGES)
        for _ in range(_TUNING_STAGES):
            length = self.walk(rounds) / (rounds * self._long_worms)
            wanted = math.ceil(_LONG_STEPS * self.held.size / length)
            self._long_worms = min(wanted, _LONG_LENGTH * rounds * self._long_worms)
        self.visits[:] = 0

    def walk(self, rounds: int) -> int:
        """Count the held entries after each round; return the steps that long worms took."""
        stride = math.ceil(_SECONDS_PER_CALL / round_seconds(self.visits.size, self.held.size))
        steps = 0
        for first in range(0, rounds, stride):
            stop_if_abandoned()
            counters = min(stride, rounds - first), self._long_worms, draw_seeds(self._rng, 1).item()
            steps += _walk(*self._chain[:2], self.held, self._trail, self.visits, counters)
        return steps


@kernel
def _walk(
    row_start: Indices,
    picks: Records,
    held: Indices,
    trail: Indices,
    visits: Indices,
    counters: tuple[int, int, int],
) -> int:
    rounds, long_worms, seed = counters
    clock = long_steps = 0
    for _ in range(rounds):
        for worm in range(long_worms + math.ceil(_SHORT_WORMS * held.size)):
            limit = trail.size if worm < long_worms else _SHORT_LENGTH
            free = int(uniform(random_bits(seed, clock)) * held.size)
            displaced, col, length = np.uint32(held[free]), -1, 0
            while col != free and length < limit:
                row = np.uint32(picks[displaced]["row"])
                entry = _pick(row_start, picks, row, random_bits(seed, clock + 1 + length))
                col = picks[np.uint32(entry)]["col"]
                trail[length] = displaced = np.uint32(held[np.uint32(col)])
                held[np.uint32(col)] = entry
                length += 1
            if col != free:
                for step in range(length - 1, -1, -1):
                    held[picks[trail[step]]["col"]] = trail[step]
            clock += 1 + length
            long_steps += length if worm < long_worms else 0
        for entry in held:
            visits[entry] += 1
    return long_steps


@inlined
def _pick(row_start: Indices, picks: Records, row: np.uint32, bits: np.uint64) -> int:
    half, start = np.uint64(32), row_start[row]
    spot = (bits >> half) * np.uint64(row_start[row + np.uint32(1)] - start) >> half
    entry = start + np.int64(spot)
    pick = picks[np.uint64(entry)]
    is_kept = np.int64(np.uint32(bits)) * 2.0**-32 < pick["keep"]
    return int(pick["alias"] + (entry - pick["alias"]) * is_kept)


@kernel
def _fill_aliases(row_start: Indices, weights: Floats, picks: Records) -> None:
    """Each light entry is topped up to the row's mean from a heavy one, which may turn light."""
    for row in range(row_start.size - 1):
        start, stop = row_start[row] + 0, row_start[row + 1] + 0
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
