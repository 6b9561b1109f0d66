"""Unbiased runs: dynamic programming over sets of used columns, thinned at random.

At each row every state has a child for each free column. A child whose weight is at least the
threshold is kept. A lighter one is kept with probability weight / threshold, and then weighs the
threshold (Fearnhead and Clifford). Equal children merge.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.smc.choice import Guide, Words, locate, multiply_by, tally
from matperm._kernels.arrays import Floats, Integers, Records
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import WIDTH, broadcast, load, pad, store, total
from matperm._kernels.random import random_bits, uniform

Places = NDArray[np.uint32]

_SECONDS_PER_CALL = 0.2
_EXTINCT = 1e-290
_ONE = np.uint64(1)
_EMPTY = np.uint32(0xFFFFFFFF)


class Population(NamedTuple):
    """By step."""

    sizes: Integers  # The most children to keep
    state_seconds: Floats


class Outcomes(NamedTuple):
    logs: Floats  # By run
    seconds: Floats  # By run: what its states cost
    # By step, over all runs: how unevenly the states' weights grew, as a sum of squares, and its
    # degrees of freedom.
    squares: Floats
    freedom: Floats


class _States(NamedTuple):
    words: Words
    weights: Floats
    births: Floats  # The weights before the look-ahead saw the last choice
    gains: Floats  # The sums of the free columns' gains
    tops: Floats  # The largest of those gains
    alive: Integers  # How many there are, as one item that lasts from call to call


class _Children(NamedTuple):
    words: Words
    weights: Floats
    marks: Floats  # Where each lies among its parent's gains
    parents: Places
    hashes: Words  # Two of a million children share one less than once in 10^7 steps
    table: Places


class _Runs(NamedTuple):
    population: Population
    seeds: Integers
    states: _States
    children: _Children
    outcomes: Outcomes


def run(guide: Guide, population: Population, seeds: Integers) -> Outcomes:
    """One estimate for each seed."""
    n_steps = population.sizes.size
    # An odd number of cache lines, so that a state's words do not fight over one cache set.
    room = (int(population.sizes.max()) // 8 + 2 | 1) * 8
    old, new = np.zeros((2, guide.n_words, room), np.uint64)
    weights, births, gains, tops, new_weights, marks = np.empty((6, room))
    states = _States(old, weights, births, gains, tops, np.zeros(1, np.int64))
    parents, table = np.empty(room, np.uint32), np.empty(8 * room, np.uint32)
    children = _Children(new, new_weights, marks, parents, np.empty(room, np.uint64), table)
    outcomes = Outcomes(*(np.zeros(size) for size in (seeds.size, seeds.size, n_steps, n_steps)))
    runs, done = _Runs(population, seeds, states, children, outcomes), 0
    while done < seeds.size * n_steps:
        stop_if_abandoned()
        done = _go_on(guide, runs, done, _SECONDS_PER_CALL)
    return outcomes


@hot_kernel
def _go_on(guide: Guide, runs: _Runs, done: int, seconds: float) -> int:
    """Take steps, run after run, for about this long; return how many are done in all."""
    (sizes, state_seconds), seeds, states, children, outcomes = runs
    while seconds > 0 and done < seeds.size * sizes.size:
        index, step = divmod(done, sizes.size)
        if step == 0:
            _start(states)
            outcomes.logs[index] = guide.log_start + math.log(sizes[-1])
        choices = guide.choices[guide.step_start[step] : guide.step_start[step + 1]]
        count, (mass, unevenness) = states.alive[0], _weigh(choices, states)
        if not _EXTINCT < mass < np.inf:
            # A run that has died out marks each step that it has left as a hard one.
            count, mass, unevenness = 0, 0.0, 1.0
        # The children's weights are in units of the threshold, and add up to about the size.
        outcomes.logs[index] += math.log(mass / sizes[step])
        outcomes.squares[step] += max(count, 1) * unevenness
        outcomes.freedom[step] += abs(count - 1)
        seed, states.alive[0] = random_bits(seeds[index], step), count
        born = _thin(choices, states, mass / sizes[step], seed, children)
        _succeed(guide, step, states, children, born)
        cost = (count + born) / 2 * state_seconds[step]
        outcomes.seconds[index] += cost
        done, seconds = done + 1, seconds - cost
    return done


@hot
def _start(states: _States) -> None:
    states.alive[0] = states.weights[0] = states.births[0] = 1
    for word in range(len(states.words)):
        states.words[word, 0] = 0


@hot
def _weigh(choices: Records, states: _States) -> tuple[float, float]:
    """Decay each state's look-ahead and sum its free gains.

    Return the weight of all children, and the relative variance of a state's growth since birth.
    """
    count = states.alive[0]
    masses = births = squares = broadcast(0.0)
    for first in range(0, count, WIDTH):
        weight, birth = load(states.weights, first, count), load(states.births, first, count)
        weight, gain, top = tally(choices, states.words, first, weight, broadcast(0.0))
        store(weight, states.weights, first)
        store(gain, states.gains, first)
        store(top, states.tops, first)
        mass = weight * gain
        masses, births = masses + mass, births + birth
        squares += mass * mass / pad(birth, 1.0, first, count)
    unevenness = total(squares) / total(masses) * total(births) / total(masses) - 1
    return total(masses), unevenness if 0 < unevenness < np.inf else 0.0


@hot
def _thin(
    choices: Records, states: _States, threshold: float, seed: np.uint64, children: _Children
) -> int:
    """Keep the heavy children, and those light ones that points fall on.

    Evenly spaced points decide how many light children each state has. Where they lie among its
    gains is drawn for each state alone, or else states of equal weight would all choose alike.
    """
    born, n_points, passed = np.uint64(0), 0.0, -uniform(seed)
    for state in range(np.uint64(states.alive[0])):
        weight, taken = states.weights[state] / threshold, 0.0
        for choice in choices[: choices.size * (weight * states.tops[state] >= 1)]:
            if weight * choice["gain"] < 1:
                break
            is_free = ~(states.words[choice["word"], state] >> np.uint64(choice["bit"])) & _ONE
            gain = choice["gain"] * np.int64(is_free)
            _bear(children, born, state, weight * gain, taken + gain / 2)
            born, taken = born + is_free, taken + gain
        light = states.gains[state] - taken
        passed += weight * light
        n_light, n_points = np.ceil(passed) - n_points, np.ceil(passed)
        spacing = light / n_light
        mark = taken + uniform(random_bits(seed, state)) * spacing
        # Writing two, needed or not, spares most states a branch that cannot be predicted.
        _bear(children, born, state, 1.0, mark)
        _bear(children, born + _ONE, state, 1.0, mark + spacing)
        for point in range(2, int(n_light)):
            _bear(children, born + np.uint64(point), state, 1.0, mark + point * spacing)
        born += np.uint64(int(n_light))
    return int(np.int64(born))


@hot
def _bear(children: _Children, child: np.uint64, parent: int, weight: float, mark: float) -> None:
    children.parents[child], children.weights[child], children.marks[child] = parent, weight, mark


@hot
def _succeed(guide: Guide, step: int, states: _States, children: _Children, born: int) -> None:
    """Put the children in their parents' place, with the foresight renewed."""
    out_start, outgoing, in_start, incoming, terms = guide.foresight
    stale = states.gains[: states.alive[0]]
    for state in range(stale.size):
        stale[state] = 1.0
    multiply_by(outgoing[out_start[step] : out_start[step + 1]], terms, states.words, stale)
    _copy_words(states.words, children.parents[:born], children.words)
    _take_columns(
        guide.choices[guide.step_start[step] : guide.step_start[step + 1]], children, born
    )
    count = states.alive[0] = _merge(children, born, stale, states)
    _copy_words(children.words, children.parents[:count], states.words)
    factors = incoming[in_start[step] : in_start[step + 1]]
    multiply_by(factors, terms, states.words, states.weights[:count])


@hot
def _copy_words(source: Words, places: Places, target: Words) -> None:
    for word in range(np.uint64(len(source))):
        for index in range(np.uint64(places.size)):
            target[word, index] = source[word, places[index]]


@hot
def _take_columns(choices: Records, children: _Children, born: int) -> None:
    words, chosen = children.words, children.marks
    for first in range(0, born, WIDTH):
        store(locate(choices, words, first, load(children.marks, first, born)), chosen, first)
    for child in range(np.uint64(born)):
        choice = choices[np.uint32(chosen[child])]
        words[choice["word"], child] |= _ONE << np.uint64(choice["bit"])
    # States that differ only in columns that no later row has are the same state.
    for choice in choices:
        if choice["closes"]:
            word, others = words[choice["word"]], ~(_ONE << np.uint64(choice["bit"]))
            for child in range(np.uint64(born)):
                word[child] &= others


@hot
def _merge(children: _Children, born: int, stale: Floats, states: _States) -> int:
    """Give ``states`` the distinct children's weights, and list those children as the parents."""
    hashes, table, length = children.hashes, children.table, 4
    for child in range(np.uint64(born)):
        hashes[child] = 0
    for word in range(np.uint64(len(children.words))):
        for child in range(np.uint64(born)):
            hashes[child] = random_bits(hashes[child] ^ children.words[word, child], 1)
    while length < 4 * born:
        length *= 2
    for place in range(length):
        table[place] = _EMPTY
    count, wrap = np.uint64(0), np.uint64(length - 1)
    for child in range(np.uint64(born)):
        code, birth = hashes[child], children.weights[child]
        spot, weight = code & wrap, birth / stale[children.parents[child]]
        while table[spot] != _EMPTY and hashes[table[spot]] != code:
            spot = (spot + _ONE) & wrap
        if table[spot] == _EMPTY:
            table[spot], hashes[count], children.parents[count] = count, code, child
            states.weights[count], states.births[count] = weight, birth
            count += _ONE
        else:
            states.weights[table[spot]] += weight
            states.births[table[spot]] += birth
    return int(np.int64(count))
