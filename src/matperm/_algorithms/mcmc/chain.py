"""A Markov chain on assignments that has their weights as its stationary distribution.

One move is a *worm*. A column is set free. Its row picks a column in proportion to its scaled
weights, that column's row is displaced and picks in turn, and so on until a row picks the free
column. The same picks in reverse undo the move, so detailed balance holds with no rejection.
Under Sinkhorn scaling a worm wanders without drift. One that grows too long is undone.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.scaling.beliefs import SINKHORN, iterate_scaling, starting_beliefs
from matperm._algorithms.scaling.padded import Padded, scaled_logs
from matperm._kernels.arrays import Floats, Indices, Records
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.random import draw_seeds, random_bits, uniform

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
_STEP = np.dtype([(name, np.uint32) for name in ("col", "entry", "row")])


class Chain(NamedTuple):
    row_start: Indices
    rows: Indices
    picks: Records
    start: Indices  # Each column's entry


def make_chain(padded: Padded, seconds: float) -> Chain:
    beliefs = starting_beliefs(padded)
    iterate_scaling(padded, beliefs, SINKHORN, _TOLERANCE, round(min(seconds, 1e9) / 2.5e-9))
    picks = np.empty(padded.logs.size, _PICK)
    _fill_aliases(padded.row_start, np.exp(scaled_logs(padded, beliefs.scaling)), picks)
    picks["col"], picks["alias_col"] = padded.cols, padded.cols[picks["alias"]]
    return Chain(padded.row_start, padded.rows, picks, padded.best)


def round_seconds(n_entries: int, n_cols: int) -> float:
    """The cost model. A step slows as the table outgrows each cache."""
    step = 6e-9 * (1 + math.sqrt(n_entries / 1e5) + n_entries / 1.6e5)
    return _STEPS_PER_ROUND * n_cols * min(step, 1e-7)


class _State(NamedTuple):
    held: Indices  # By column: its entry
    owner: Indices  # By column: that entry's row
    visits: Indices  # By entry: the rounds at whose end it was held
    trail: Records  # What a worm has changed
    # By row: its next pick. Drawn a turn ahead, so that no step waits for the table.
    ready: Records


class _Pace(NamedTuple):
    long_worms: int  # In a round
    limit: int  # Of their length


class Walker:
    """One copy of the chain, past its burn-in."""

    def __init__(self, chain: Chain, seed: int, burn_in: int) -> None:
        n_cols, rounds = chain.start.size, math.ceil(burn_in / _TUNING_STAGES)
        self.held, self.owner = chain.start.copy(), chain.rows[chain.start]
        self.visits = np.zeros(chain.picks.size, np.int32)
        self._chain, self._rng = chain, np.random.default_rng(seed)
        self._pace = _Pace(1, _LONG_LENGTH * n_cols)
        self._trail = np.empty(max(self._pace.limit, _LONGEST_TRAIL), _STEP)
        # The pace is fixed after this: following the worms' lengths would bias.
        for stage in range(1, _TUNING_STAGES + 1):
            worms, limit = self._pace
            length = self.walk(rounds) / (rounds * worms)
            worms = min(math.ceil(_LONG_STEPS * n_cols / length), _LONG_LENGTH * rounds * worms)
            # Going round a long cycle takes the square of its length. Allow that while it is rare.
            if length > 2 * _LONG_STEPS * n_cols:
                limit = max(limit // 4, _LONG_LENGTH * n_cols)
            elif stage < _TUNING_STAGES:
                limit = min(4 * limit, self._trail.size)
            self._pace = _Pace(worms, limit)
        self.visits[:] = 0

    def walk(self, rounds: int) -> int:
        """Return the steps that long worms took."""
        stride = math.ceil(_SECONDS_PER_CALL / round_seconds(self.visits.size, self.held.size))
        ready = np.empty(self._chain.row_start.size - 1, _STEP)
        state, steps = _State(self.held, self.owner, self.visits, self._trail, ready), 0
        for first in range(0, rounds, stride):
            stop_if_abandoned()
            seed = draw_seeds(self._rng, 1).item()
            steps += _walk(self._chain, state, self._pace, min(stride, rounds - first), seed)
        return steps


@hot_kernel
def _walk(chain: Chain, state: _State, pace: _Pace, rounds: int, seed: int) -> int:
    clock, long_steps = state.ready.size, 0
    for row in range(state.ready.size):
        if chain.row_start[row] < chain.row_start[row + 1]:
            _pick(chain, np.uint32(row), random_bits(seed, row), state.ready[row])
    for _ in range(rounds):
        for worm in range(pace.long_worms + math.ceil(_SHORT_WORMS * state.held.size)):
            is_long = worm < pace.long_worms
            length = _worm(chain, state, pace.limit if is_long else _SHORT_LENGTH, seed, clock)
            clock, long_steps = clock + 1 + length, long_steps + is_long * length
        for entry in state.held:
            state.visits[np.uint32(entry)] += 1
    return long_steps


@hot
def _worm(chain: Chain, state: _State, limit: int, seed: int, clock: int) -> int:
    """Return its length."""
    held, owner, _, trail, ready = state
    free = np.uint32(uniform(random_bits(seed, clock)) * held.size)
    row = np.uint32(owner[free])
    for length in range(1, limit + 1):
        entry, col = ready[row]["entry"], ready[row]["col"]
        _pick(chain, row, random_bits(seed, clock + length), ready[row])
        step = trail[length - 1]
        step["col"], step["entry"], step["row"] = col, held[col], owner[col]
        held[col], owner[col], row = entry, row, np.uint32(owner[col])
        if col == free:
            return length
    for index in range(limit - 1, -1, -1):
        step = trail[index]
        held[step["col"]], owner[step["col"]] = step["entry"], step["row"]
    return limit


@hot
def _pick(chain: Chain, row: np.uint32, bits: np.uint64, step: np.void) -> None:
    """An entry of the row, and its column. Each half of ``bits`` makes one of the two choices."""
    half, start = np.uint64(32), np.uint64(chain.row_start[row])
    degree = np.uint64(chain.row_start[row + np.uint32(1)]) - start
    entry = np.uint32(start + ((bits >> half) * degree >> half))
    pick = chain.picks[entry]
    # All ones or all zeros: a branch here would be mispredicted half the time.
    kept = np.uint32(-np.int64(np.uint32(bits) * 2.0**-32 < pick["keep"]))
    step["entry"] = pick["alias"] ^ (pick["alias"] ^ entry) & kept
    step["col"] = pick["alias_col"] ^ (pick["alias_col"] ^ pick["col"]) & kept


@hot_kernel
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
