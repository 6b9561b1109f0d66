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
from numpy.typing import NDArray

from matperm._algorithms.scaling.padded import Padded
from matperm._kernels.arrays import Floats, Indices, Integers, Records
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import prefetch
from matperm._kernels.random import draw_seeds, random_bits, uniform

# A round is about this many steps for each column.
STEPS_PER_ROUND = 5
STEPS_PER_CALL = 2**21

Scores = NDArray[np.float32]  # By entry
NO_SCORES = np.empty(0, np.float32)
# An assignment as each column's entry, and the seed of a walk from it.
Start = tuple[Indices, int]

# Walker's alias table: a pick falls evenly on an entry, and goes to its alias if past `keep`.
_PICK = np.dtype([("keep", np.uint32), ("col", np.uint32), ("alias", np.uint64)])
_ALWAYS = 2**32 - 1
# A choice is an entry in a word's upper half, and its column in the lower.
HALF = np.uint64(32)
# A column's holder has all that the next step needs, so that a step waits for memory only once.
_HOLDER = np.dtype(
    [
        ("entry", np.uint32),
        ("row", np.uint32),
        ("next", np.uint64),  # The row's next choice
        ("turn", np.uint32),  # How many choices it has taken from its queue
        ("chance", np.float32),  # That of its anchor in the table
        ("anchor", np.uint64),  # Its choice in the anchor, when annealing
    ]
)
_Mover = tuple[np.uint32, np.uint32, np.uint64, np.uint32, np.float32, np.uint64]  # A holder
_CACHE_LINE = 64
# A large table is far from the cache. So each row has a queue of choices that were drawn ahead. For
# each that is taken, a place in the table is fetched, and read only after this many more steps.
_QUEUED, _DELAY = 4, 16
_CACHED_PICKS = 50_000
_ORDER = np.dtype([("place", np.uint32), ("entry", np.uint32), ("bits", np.uint64)])
_ON_ORDER = np.uint64(2**64 - 1)


class Chain(NamedTuple):
    """The table of picks for one padded block."""

    row_start: Indices
    rows: Indices
    picks: Records


class Schedule(NamedTuple):
    """The worms of one round, by class. It is fixed in a walk, since adapting it would bias."""

    rates: Floats  # The mean number of worms
    limits: Integers  # Their greatest length
    most_steps: Floats  # No worm starts once its class has taken this many


class Tally(NamedTuple):
    """What a walk has seen."""

    visits: Indices  # By entry: the rounds at whose end it was held
    trace: Floats  # By round: the score at its end. It is empty if there are no scores.
    rounds: Integers  # One item
    counts: Floats  # The worms, and their steps, by class


class State(NamedTuple):
    """One copy of the chain, as kernels see it."""

    holders: Records  # By column
    queues: NDArray[np.uint64]  # By row, ``_QUEUED`` choices
    orders: Records  # A ring of the picks that are on their way to the queues
    n_orders: Integers  # One item
    trail: NDArray[np.uint32]  # The entries that a worm has replaced
    # The pool holds many columns, and so draws its choices as it needs them. These are its anchors.
    pool_anchors: NDArray[np.uint64]
    anchoring: Floats  # One item: the anchor's share of each row's weight

    @property
    def held(self) -> Indices:
        """Each column's entry."""
        return self.holders["entry"].astype(np.int32)


def make_chain(padded: Padded, logs: Floats) -> tuple[Chain, Floats]:
    """For picks in proportion to these log weights, which are used up; and each row's log sum."""
    picks, sums = np.empty(logs.size, _PICK), np.ones(padded.n_rows + 1)
    _fill_aliases(padded, np.exp(logs, out=logs), picks, sums)
    return Chain(padded.row_start, padded.rows, picks), np.log(sums)


def new_state(chain: Chain, schedule: Schedule, held: Indices, seed: int) -> State:
    """The assignment is given as each column's entry."""
    room = np.zeros(_HOLDER.itemsize * held.size + _CACHE_LINE, np.uint8)
    holders = room[-room.ctypes.data % _CACHE_LINE :][: room.size - _CACHE_LINE].view(_HOLDER)
    holders["entry"], holders["row"] = held, chain.rows[held]
    queues = np.empty(_QUEUED * (chain.row_start.size - 1), np.uint64)
    orders, trail = np.zeros(_DELAY, _ORDER), np.empty(schedule.limits.max(), np.uint32)
    orders["place"] = queues.size - 1  # The pool never reads its queue.
    no_anchors = np.empty(0, np.uint64)
    state = State(holders, queues, orders, np.zeros(1, np.int64), trail, no_anchors, np.zeros(1))
    _draw_first_picks(chain, state, seed)
    return state


def with_anchor(chain: Chain, state: State, anchor: Indices, chances: Floats) -> State:
    """Both arrays are by column: an assignment's entry, and the chance that the table gives it."""
    rows, pool = chain.rows[anchor], chain.row_start.size - 2
    col_of_row = np.zeros(pool + 1, np.uint32)
    col_of_row[rows] = np.arange(anchor.size)

    def choices(cols: NDArray[np.integer]) -> NDArray[np.uint64]:
        return np.asarray(anchor[cols].astype(np.uint64) << HALF | cols.astype(np.uint64))

    homes = col_of_row[state.holders["row"]]
    state.holders["anchor"], state.holders["chance"] = choices(homes), chances[homes]
    return state._replace(pool_anchors=choices(np.flatnonzero(rows == pool)))


def walk_from(
    chain: Chain, schedule: Schedule, scores: Scores, rounds: int, start: Start
) -> tuple[Indices, Tally]:
    """Return the last assignment too. An assignment's score is the sum of its entries' scores."""
    walker = Walker(chain, schedule, start, rounds if scores.size else 0)
    walker.walk(rounds, scores)
    return walker.state.held, walker.tally


class Walker:
    """One copy of the chain, with room for the scores of so many rounds."""

    def __init__(self, chain: Chain, schedule: Schedule, start: Start, traced: int = 0) -> None:
        self._rng = np.random.default_rng(start[1])
        self.state = new_state(chain, schedule, start[0], draw_seeds(self._rng, 1).item())
        self._chain, self._schedule = chain, schedule
        visits, counts = np.zeros(chain.picks.size, np.int32), np.zeros((2, schedule.rates.size))
        self.tally = Tally(visits, np.zeros(traced), np.zeros(1, np.int64), counts)

    def walk(self, rounds: int, scores: Scores = NO_SCORES) -> None:
        last = self.tally.rounds[0] + rounds
        while self.tally.rounds[0] < last:
            stop_if_abandoned()
            goal = int(last), draw_seeds(self._rng, 1).item(), scores
            _walk(self._chain, self._schedule, self.state, self.tally, goal)


@hot_kernel
def _walk(
    chain: Chain, schedule: Schedule, state: State, tally: Tally, goal: tuple[int, int, Scores]
) -> None:
    """Walk toward the goal's round from its seed, until a pause is due."""
    (last, seed, scores), clock = goal, 0
    while tally.rounds[0] < last and clock < STEPS_PER_CALL:
        clock = run_worms(chain, schedule, state, tally.counts, (seed, clock))
        for holder in state.holders:
            tally.visits[holder["entry"]] += 1
        if scores.size:
            score = 0.0
            for holder in state.holders:
                score += scores[holder["entry"]]
            tally.trace[tally.rounds[0]] = score
        tally.rounds[0] += 1


@hot_kernel
def _draw_first_picks(chain: Chain, state: State, seed: int) -> None:
    """A row whose queue stays empty picks at once, which is the faster way in a small table."""
    is_near = chain.picks.size < _CACHED_PICKS
    for col in range(state.holders.size):
        holder = state.holders[col]
        row, first = holder["row"], (_QUEUED + 1) * col
        holder["next"] = pick(chain, row, random_bits(seed, first + _QUEUED))
        for turn in range(_QUEUED):
            bits = random_bits(seed, first + turn)
            state.queues[_QUEUED * row + turn] = _ON_ORDER if is_near else pick(chain, row, bits)


@hot_kernel
def run_worms(
    chain: Chain, schedule: Schedule, state: State, counts: Floats, stream: tuple[int, int]
) -> int:
    """Run the schedule once, from a seed and a counter. Return the next counter."""
    seed, clock = stream
    for kind in range(schedule.rates.size):
        count = int(schedule.rates[kind] + uniform(random_bits(seed, clock)))
        # Worms start at evenly spaced columns, which covers the block well and suits the cache.
        offset, spacing = uniform(random_bits(seed, clock + 1)), state.holders.size / max(count, 1)
        first = clock = clock + 2
        worm = 0
        while worm < count and clock - first < schedule.most_steps[kind]:
            free = min(int((worm + offset) * spacing), state.holders.size - 1)
            # Starting a worm takes as long as a step, and so counts as one.
            clock += 1 + _worm(chain, state, (free, schedule.limits[kind]), seed, clock)
            worm += 1
        counts[0, kind] += worm
        counts[1, kind] += clock - first
    return clock


@hot
def _worm(chain: Chain, state: State, start: tuple[int, int], seed: int, clock: int) -> int:
    """It starts at a column, with a limit. Return its length."""
    holders, _, _, _, trail, pool_anchors, anchoring = state
    free, limit = np.uint32(start[0]), start[1]
    chance, pool = anchoring[0], np.uint32(chain.row_start.size - 2)
    mover = _mover(holders[free])
    for length in range(1, limit + 1):
        _, row, choice, turn, _, anchor = mover
        bits, is_queued = random_bits(seed, clock + length - 1), row != pool
        if row == pool and chance > 0 and uniform(random_bits(bits, 1)) < chance:
            choice = pool_anchors[np.uint32(uniform(bits) * pool_anchors.size)]
        elif row == pool:
            choice = pick(chain, row, bits)
        elif chance > 0:
            is_anchored = _takes_anchor(mover, chance, uniform(random_bits(bits, 1)))
            choice, is_queued = _either(is_anchored, anchor, choice), not is_anchored
        holder = holders[np.uint32(choice)]
        trail[np.uint32(length - 1)] = holder["entry"]
        mover = _displace(holder, mover, choice >> HALF)
        # This branch is often mispredicted, and so comes after the read that the next step needs.
        if is_queued:
            holder["next"] = _take(chain, state, row, np.uint64(turn), bits)
            holder["turn"] = turn + np.uint32(1)
        if np.uint32(choice) == free:
            return length
    for index in range(limit - 1, -1, -1):
        entry = trail[np.uint32(index)]
        mover = _displace(holders[chain.picks[entry]["col"]], mover, np.uint64(entry))
    _displace(holders[free], mover, np.uint64(holders[free]["entry"]))
    return limit


@hot
def _takes_anchor(mover: _Mover, chance: float, level: float) -> bool:
    """Whether a row takes its anchor, and not a pick from the table. ``level`` is uniform.

    A row that tossed a coin would often retake the column that it has just lost, and send the worm
    back. So it changes between the two kinds as often as detailed balance allows (Metropolis).
    """
    entry, _, _, _, own, anchor = mover
    crossing = min(chance, 1 - chance)
    returning = crossing - level * (1 - chance)
    # A row on its anchor came there by either kind, in the ratio of chance to (1 - chance) * own.
    stays = (chance - crossing - level * chance) + own * returning > 0
    is_there = entry == np.uint32(anchor >> HALF)
    return bool((is_there & stays) | ((not is_there) & (returning > 0)))


@hot
def _either(is_first: bool, first: np.uint64, second: np.uint64) -> np.uint64:
    """A branch would be mispredicted half the time."""
    return np.uint64(second ^ (second ^ first) & np.uint64(-np.int64(is_first)))


@hot
def _mover(holder: np.void) -> _Mover:
    entry, row, choice = holder["entry"], holder["row"], holder["next"]
    return entry, row, choice, holder["turn"], holder["chance"], holder["anchor"]


@hot
def _displace(holder: np.void, mover: _Mover, entry: np.uint64) -> _Mover:
    """Give a column to the row that chose this entry in it, and return the row that had it."""
    displaced = _mover(holder)
    holder["entry"], holder["row"], holder["next"] = entry, mover[1], mover[2]
    holder["turn"], holder["chance"], holder["anchor"] = mover[3], mover[4], mover[5]
    return displaced


@hot
def _take(
    chain: Chain, state: State, row: np.uint32, turn: np.uint64, bits: np.uint64
) -> np.uint64:
    """Take a choice from the row's queue and order another, in place of the oldest order."""
    place = np.uint32(np.uint64(_QUEUED) * row + turn % np.uint64(_QUEUED))
    choice, entry = state.queues[place], _entry_of(chain, row, bits)
    if choice == _ON_ORDER:
        return _choose(chain, entry, bits)
    prefetch(chain.picks, entry)
    order = state.orders[np.uint32(state.n_orders[0] & (_DELAY - 1))]
    state.queues[order["place"]] = _choose(chain, np.uint64(order["entry"]), order["bits"])
    order["place"], order["entry"], order["bits"] = place, entry, bits
    state.queues[place] = _ON_ORDER
    state.n_orders[0] += 1
    return np.uint64(choice)


@hot
def pick(chain: Chain, row: np.uint32, bits: np.uint64) -> np.uint64:
    """A choice of the row's. Half of ``bits`` picks an entry, and half decides on its alias."""
    return _choose(chain, _entry_of(chain, row, bits), bits)


@hot
def _entry_of(chain: Chain, row: np.uint32, bits: np.uint64) -> np.uint64:
    start = np.uint64(chain.row_start[row])
    degree = np.uint64(chain.row_start[np.uint32(row + np.uint32(1))]) - start
    return start + ((bits >> HALF) * degree >> HALF)


@hot
def _choose(chain: Chain, entry: np.uint64, bits: np.uint64) -> np.uint64:
    pick = chain.picks[entry]
    own = entry << HALF | np.uint64(pick["col"])
    return _either(np.uint32(bits) < pick["keep"], own, pick["alias"])


@hot_kernel
def _fill_aliases(padded: Padded, weights: Floats, picks: Records, sums: Floats) -> None:
    """Each light entry is topped up to the row's mean from a heavy one, which may turn light."""
    for row in range(padded.n_rows + 1):
        start, stop = padded.row_start[row], padded.row_start[row + 1]
        mean = 0.0
        for entry in range(start, stop):
            mean += weights[entry]
            pick = picks[entry]
            pick["keep"], pick["col"] = _ALWAYS, padded.cols[entry]
            pick["alias"] = _choice_of(padded, entry)
        if start < stop:
            sums[row], mean = mean, mean / (stop - start)
        heavy = start
        for entry in range(start, stop):
            light = entry
            while light <= entry and weights[light] < mean and picks[light]["keep"] == _ALWAYS:
                while heavy < stop and weights[heavy] < mean:
                    heavy += 1
                if heavy == stop:
                    break
                picks[light]["keep"] = min(weights[light] / mean * 2.0**32 + 0.5, _ALWAYS - 1)
                picks[light]["alias"] = _choice_of(padded, heavy)
                weights[heavy] -= mean - weights[light]
                light = heavy


@hot
def _choice_of(padded: Padded, entry: int) -> np.uint64:
    return np.uint64(entry) << HALF | np.uint64(padded.cols[entry])
