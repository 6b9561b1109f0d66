"""A Markov chain on assignments that has their weights as its stationary distribution.

One move is a *worm*. A column is set free. Its row picks a column in proportion to its scaled
weights, that column's row is displaced and picks in turn, and so on until a row picks the free
column. The same picks in reverse undo the move, so detailed balance holds with no rejection. A
worm that passes its limit is undone.

Any scaling of the columns gives the same distribution, but a wrong one gives worms a drift, so that
long ones never close. The scaling at the Bethe optimum leaves hardly any.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.scaling.beliefs import Discount
from matperm._algorithms.scaling.padded import scaled_logs
from matperm._kernels.arrays import Floats, Indices, Integers, Records
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.random import draw_seeds, random_bits, uniform

# A round is about this many picks for each column.
STEPS_PER_ROUND = 5
# At the Bethe optimum itself, the scales of rows that are sure of their column diverge.
NEAR_BETHE = Discount(0.99)
_TOLERANCE = 1e-4
_STEPS_PER_CALL = 2**21

# Walker's alias table: a pick falls evenly on an entry, and goes to its alias if past `keep`.
_PICK = np.dtype(
    [("keep", np.float32), ("alias", np.uint32), ("col", np.uint32), ("alias_col", np.uint32)]
)
_STEP = np.dtype([(name, np.uint32) for name in ("col", "entry", "row")])


class Chain(NamedTuple):
    """The table of picks for one padded block."""

    row_start: Indices
    rows: Indices
    picks: Records


class Schedule(NamedTuple):
    """The worms of one round, by class. It is fixed in a walk, since adapting it would bias."""

    rates: Floats  # The mean number of worms
    limits: Integers  # Their greatest length


class Tally(NamedTuple):
    """What a walk has seen."""

    visits: Indices  # By entry: the rounds at whose end it was held
    # The number of rounds, and the sum and the sum of squares of the score at their ends.
    moments: Floats
    worms: Integers  # By class
    steps: Integers  # By class


class _State(NamedTuple):
    held: Indices  # By column: its entry
    owner: Indices  # By column: that entry's row
    trail: Records  # What a worm has changed
    # By row: its next pick. It is drawn a turn ahead, so that no step waits for the table.
    ready: Records
    scores: Floats  # By entry; an assignment's score is the sum over its entries. It may be empty.


def make_chain(opened: OpenBlock, scaling_work: int) -> Chain:
    padded, (beliefs, _) = opened.padded, opened.scale(NEAR_BETHE, _TOLERANCE, scaling_work)
    picks = np.empty(padded.logs.size, _PICK)
    _fill_aliases(padded.row_start, np.exp(scaled_logs(padded, beliefs.scaling)), picks)
    picks["col"], picks["alias_col"] = padded.cols, padded.cols[picks["alias"]]
    return Chain(padded.row_start, padded.rows, picks)


class Walker:
    """One copy of the chain. ``held`` is its assignment, as each column's entry."""

    def __init__(
        self, chain: Chain, schedule: Schedule, start: tuple[Indices, int], scores: Floats
    ) -> None:
        self.held, self._rng = start[0].copy(), np.random.default_rng(start[1])
        self._chain, self._schedule = chain, schedule
        counts = np.zeros((2, schedule.rates.size), np.int64)
        self.tally = Tally(np.zeros(chain.picks.size, np.int32), np.zeros(3), *counts)
        trail = np.empty(schedule.limits.max(), _STEP)
        ready = np.empty(chain.row_start.size - 1, _STEP)
        self._state = _State(self.held, chain.rows[self.held], trail, ready, scores)

    def walk(self, rounds: int) -> None:
        while rounds:
            stop_if_abandoned()
            goal = rounds, draw_seeds(self._rng, 1).item()
            rounds -= _walk(self._chain, self._schedule, self._state, self.tally, goal)


@hot_kernel
def _walk(
    chain: Chain, schedule: Schedule, state: _State, tally: Tally, goal: tuple[int, int]
) -> int:
    """Make the goal's rounds from its seed. Return how many were made before a pause was due."""
    (rounds, seed), clock = goal, state.ready.size
    for row in range(state.ready.size):
        if chain.row_start[row] < chain.row_start[row + 1]:
            _pick(chain, np.uint32(row), random_bits(seed, row), state.ready[row])
    for made in range(rounds):
        if clock > state.ready.size + _STEPS_PER_CALL:
            return made
        for kind in range(schedule.rates.size):
            count, clock = int(schedule.rates[kind] + uniform(random_bits(seed, clock))), clock + 1
            tally.worms[kind] += count
            for _ in range(count):
                length = _worm(chain, state, schedule.limits[kind], seed, clock)
                clock += 1 + length
                tally.steps[kind] += length
        score = 0.0
        for entry in state.held:
            tally.visits[np.uint32(entry)] += 1
            if state.scores.size:
                score += state.scores[np.uint32(entry)]
        tally.moments[0] += 1
        tally.moments[1] += score
        tally.moments[2] += score * score
    return rounds


@hot
def _worm(chain: Chain, state: _State, limit: int, seed: int, clock: int) -> int:
    """Return its length."""
    held, owner, trail, ready, _ = state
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
