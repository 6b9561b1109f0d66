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

from matperm._algorithms.scaling.padded import Padded
from matperm._kernels.arrays import Floats, Indices, Integers, Records
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.random import draw_seeds, random_bits, uniform

# A round is about this many picks for each column.
STEPS_PER_ROUND = 5
STEPS_PER_CALL = 2**21

NO_SCORES = np.empty(0)
# An assignment as each column's entry, and the seed of a walk from it.
Start = tuple[Indices, int]

# Walker's alias table: a pick falls evenly on an entry, and goes to its alias if past `keep`.
_PICK = np.dtype(
    [("keep", np.float32), ("alias", np.uint32), ("col", np.uint32), ("alias_col", np.uint32)]
)
STEP = np.dtype([(name, np.uint32) for name in ("col", "entry", "row")])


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
    trace: Floats  # By round: the score at its end. It is empty if there are no scores.
    rounds: Integers  # One item
    counts: Floats  # The worms, and their steps, by class


class State(NamedTuple):
    """One copy of the chain, as kernels see it."""

    held: Indices  # By column: its entry
    owner: Indices  # By column: that entry's row
    trail: Records  # What a worm has changed
    # By row: its next pick. It is drawn a turn ahead, so that no step waits for the table.
    ready: Records
    # When annealing, a row picks its entry in this assignment with the chance below. The pool's
    # entries come last.
    anchors: Records
    anchoring: Floats  # One item


def make_chain(padded: Padded, logs: Floats) -> tuple[Chain, Floats]:
    """For picks in proportion to these log weights, which are used up; and each row's log sum."""
    picks, sums = np.empty(logs.size, _PICK), np.ones(padded.n_rows + 1)
    _fill_aliases(padded.row_start, np.exp(logs, out=logs), picks, sums)
    picks["col"], picks["alias_col"] = padded.cols, padded.cols[picks["alias"]]
    return Chain(padded.row_start, padded.rows, picks), np.log(sums)


def new_state(chain: Chain, schedule: Schedule, held: Indices) -> State:
    trail, ready = np.empty(schedule.limits.max(), STEP), np.empty(chain.row_start.size - 1, STEP)
    return State(held.copy(), chain.rows[held], trail, ready, np.empty(0, STEP), np.zeros(1))


def walk_from(
    chain: Chain, schedule: Schedule, scores: Floats, rounds: int, start: Start
) -> tuple[Indices, Tally]:
    """Return the last assignment too. An assignment's score is the sum of its entries' scores."""
    walker = Walker(chain, schedule, start, rounds if scores.size else 0)
    walker.walk(rounds, scores)
    return walker.state.held, walker.tally


class Walker:
    """One copy of the chain, with room for the scores of so many rounds."""

    def __init__(self, chain: Chain, schedule: Schedule, start: Start, traced: int = 0) -> None:
        self.state, self._rng = (
            new_state(chain, schedule, start[0]),
            np.random.default_rng(start[1]),
        )
        self._chain, self._schedule = chain, schedule
        visits, counts = np.zeros(chain.picks.size, np.int32), np.zeros((2, schedule.rates.size))
        self.tally = Tally(visits, np.zeros(traced), np.zeros(1, np.int64), counts)

    def walk(self, rounds: int, scores: Floats = NO_SCORES) -> None:
        last = self.tally.rounds[0] + rounds
        while self.tally.rounds[0] < last:
            stop_if_abandoned()
            goal = int(last), draw_seeds(self._rng, 1).item(), scores
            _walk(self._chain, self._schedule, self.state, self.tally, goal)


@hot_kernel
def _walk(
    chain: Chain, schedule: Schedule, state: State, tally: Tally, goal: tuple[int, int, Floats]
) -> None:
    """Walk toward the goal's round from its seed, until a pause is due."""
    last, seed, scores = goal
    clock = draw_first_picks(chain, state, seed)
    pause = clock + STEPS_PER_CALL
    while tally.rounds[0] < last and clock < pause:
        clock = run_worms(chain, schedule, state, tally.counts, (seed, clock))
        for entry in state.held:
            tally.visits[np.uint32(entry)] += 1
        if scores.size:
            score = 0.0
            for entry in state.held:
                score += scores[np.uint32(entry)]
            tally.trace[tally.rounds[0]] = score
        tally.rounds[0] += 1


@hot
def draw_first_picks(chain: Chain, state: State, seed: int) -> int:
    """Return the first counter of the seed's stream that is still unused."""
    for row in range(state.ready.size):
        if chain.row_start[row] < chain.row_start[row + 1]:
            pick(chain, np.uint32(row), random_bits(seed, row), state.ready[row])
    return int(state.ready.size)


@hot
def run_worms(
    chain: Chain, schedule: Schedule, state: State, counts: Floats, stream: tuple[int, int]
) -> int:
    """Run the schedule once, from a seed and a counter. Return the next counter."""
    seed, clock = stream
    for kind in range(schedule.rates.size):
        count = int(schedule.rates[kind] + uniform(random_bits(seed, clock)))
        # Worms start at evenly spaced columns, which covers the block well and suits the cache.
        offset, spacing = uniform(random_bits(seed, clock + 1)), state.held.size / max(count, 1)
        first = clock = clock + 2
        for worm in range(count):
            free = min(int((worm + offset) * spacing), state.held.size - 1)
            clock += _worm(chain, state, (free, schedule.limits[kind]), seed, clock)
        counts[0, kind] += count
        counts[1, kind] += clock - first
    return clock


@hot
def _worm(chain: Chain, state: State, start: tuple[int, int], seed: int, clock: int) -> int:
    """It starts at a column, with a limit. Return its length."""
    held, owner, trail, ready, anchors, anchoring = state
    free, limit = np.uint32(start[0]), start[1]
    row, chance, pool = np.uint32(owner[free]), anchoring[0], ready.size - 1
    for length in range(1, limit + 1):
        bits = random_bits(seed, clock + length - 1)
        coin = uniform(random_bits(bits, 1)) if chance else 1.0
        if coin < chance:
            among_pool = int(uniform(bits) * (anchors.size - pool)) if row == pool else 0
            anchor = anchors[np.uint32(row + among_pool)]
            entry, col = anchor["entry"], anchor["col"]
        else:
            entry, col = ready[row]["entry"], ready[row]["col"]
            pick(chain, row, bits, ready[row])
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
def pick(chain: Chain, row: np.uint32, bits: np.uint64, step: np.void) -> None:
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
def _fill_aliases(row_start: Indices, weights: Floats, picks: Records, sums: Floats) -> None:
    """Each light entry is topped up to the row's mean from a heavy one, which may turn light."""
    for row in range(row_start.size - 1):
        start, stop = row_start[row], row_start[row + 1]
        mean = 0.0
        for entry in range(start, stop):
            mean += weights[entry] / (stop - start)
            picks[entry]["keep"], picks[entry]["alias"] = 1, entry
        if start < stop:
            sums[row] = mean * (stop - start)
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
