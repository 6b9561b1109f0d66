"""Unbiased runs: dynamic programming over sets of used columns, thinned at random.

At each row every state has a child for each free column. A child whose weight is at least the
threshold is kept. A lighter one is kept with probability weight / threshold, and then weighs the
threshold (Fearnhead and Clifford). Equal children merge.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.smc.choices import (
    WORD_BITS,
    Guide,
    Words,
    choices_at,
    multiply_by,
    sum_free_choices,
)
from matperm._kernels.arrays import Floats, Indices, Integers, Records
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import WIDTH, broadcast, load, pad, store, total
from matperm._kernels.random import random_bits, uniform

Places = NDArray[np.uint32]

_EXTINCT = 1e-290
# The weight of a child that has given its place to a reference.
_REPLACED = 1e-30
_ONE = np.uint64(1)
_EMPTY = np.uint32(0xFFFFFFFF)
NO_REFERENCES = np.empty((0, 0), np.int32)


class Population(NamedTuple):
    """The arrays are by step."""

    sizes: Integers  # The most children to keep
    state_costs: Floats
    call_cost: float  # After this much, the kernel returns so that Ctrl-C is heard.


class Outcomes(NamedTuple):
    logs: Floats  # By run
    costs: Floats  # By run: what its states cost
    # By step, over all runs: how unevenly the states' weights grew, as a sum of squares, and its
    # degrees of freedom.
    squares: Floats
    freedom: Floats


class _States(NamedTuple):
    words: Words
    weights: Floats
    birth_weights: Floats  # The weights before the look-ahead saw the last choice
    gains: Floats  # The sums of the free columns' gains
    largest_gains: Floats  # The largest of those gains
    alive: Integers  # How many there are, as one item that lasts from call to call


class _Children(NamedTuple):
    words: Words
    weights: Floats
    marks: Floats  # Where each lies among its parent's gains
    parents: Places
    hashes: Words  # Two of a million children share one less than once in 10^7 steps
    table: Places


class _References(NamedTuple):
    """Assignments whose states survive every step of a conditional run."""

    places: Indices  # [step, reference]: the bit of the column that it takes
    words: Words


class _Runs(NamedTuple):
    population: Population
    seeds: Integers
    states: _States
    children: _Children
    outcomes: Outcomes
    references: _References


def references_of(guide: Guide, owners: Sequence[Indices]) -> Indices:
    """``[step, reference]``, from assignments that are given as each column's row."""
    step_of_row = np.argsort(np.append(guide.order, guide.order.size))
    places = np.empty((step_of_row.size, len(owners)), np.int32)
    for reference, rows in enumerate(owners):
        places[step_of_row[rows], reference] = guide.places
    return places


def run(
    guide: Guide, population: Population, seeds: Integers, kept: Indices = NO_REFERENCES
) -> Outcomes:
    """One estimate for each seed. The runs are conditional if references are ``kept``."""
    n_steps, n_kept = population.sizes.size, kept.shape[1]
    # An odd number of cache lines, so that a state's words do not fight over one cache set.
    room = ((int(population.sizes.max()) + n_kept) // 8 + 2 | 1) * 8
    old, new = np.zeros((2, guide.n_words, room), np.uint64)
    weights, birth_weights, gains, largest_gains, new_weights, marks = np.empty((6, room))
    states = _States(old, weights, birth_weights, gains, largest_gains, np.zeros(1, np.int64))
    parents, table = np.empty(room, np.uint32), np.empty(8 * room, np.uint32)
    children = _Children(new, new_weights, marks, parents, np.empty(room, np.uint64), table)
    outcomes = Outcomes(*(np.zeros(size) for size in (seeds.size, seeds.size, n_steps, n_steps)))
    references = _References(kept, np.zeros((guide.n_words, n_kept), np.uint64))
    runs, done = _Runs(population, seeds, states, children, outcomes, references), 0
    while done < seeds.size * n_steps:
        stop_if_abandoned()
        done = _advance(guide, runs, done, population.call_cost)
    return outcomes


@hot_kernel
def _advance(guide: Guide, runs: _Runs, done: int, allowed: float) -> int:
    """Take steps, run after run, up to this cost. Return how many are done in all."""
    (sizes, state_costs, _), seeds, states, children, outcomes, _ = runs
    while allowed > 0 and done < seeds.size * sizes.size:
        index, step = divmod(done, sizes.size)
        if step == 0:
            _start(states)
            outcomes.logs[index] = guide.log_start + math.log(sizes[-1])
        choices = guide.choices[guide.step_start[step] : guide.step_start[step + 1]]
        count, (mass, unevenness) = states.alive[0], _weigh_states(choices, states)
        if not _EXTINCT < mass < np.inf:
            # A run that has died out marks each step that it has left as a hard one.
            count, mass, unevenness = 0, 0.0, 1.0
        # The children's weights are in units of the threshold, and add up to about the size.
        outcomes.logs[index] += math.log(mass / sizes[step])
        outcomes.squares[step] += max(count, 1) * unevenness
        outcomes.freedom[step] += abs(count - 1)
        seed, states.alive[0] = random_bits(seeds[index], step), count
        born = _resample(choices, states, mass / sizes[step], seed, children)
        _replace_parents(guide, step, runs, born)
        cost = (count + born) / 2 * state_costs[step]
        outcomes.costs[index] += cost
        done, allowed = done + 1, allowed - cost
    return done


@hot
def _start(states: _States) -> None:
    states.alive[0] = states.weights[0] = states.birth_weights[0] = 1
    for word in range(len(states.words)):
        states.words[word, 0] = 0


@hot
def _keep_references(choices: Records, step: int, runs: _Runs, born: int) -> int:
    """Make sure that each reference's next state is among the children. Return their number.

    It takes the place of a light sibling, if there is one, as it would had a point fallen on it.
    """
    states, children, (places, words) = runs.states, runs.children, runs.references
    first_added = born
    for index in range(words.shape[1]):
        parent = 0
        while parent < states.alive[0] and not _are_equal(states.words, parent, words, index):
            parent += 1
        word, bit = divmod(places[step, index], WORD_BITS)
        words[word, index] |= _ONE << np.uint64(bit)
        _close_columns(choices, words, index, index + 1)
        sibling, is_missing = -1, parent < states.alive[0]
        for child in range(born):
            if children.parents[child] == parent and children.weights[child] > _REPLACED:
                is_missing &= not _are_equal(children.words, child, words, index)
                if child < first_added and children.weights[child] == 1:
                    sibling = child
        if sibling >= 0 and is_missing:
            children.weights[sibling] = _REPLACED
        if parent < states.alive[0]:
            _add_child(children, np.uint64(born), parent, 1.0 if is_missing else 2 * _REPLACED, 0.0)
            for word in range(len(words)):
                children.words[word, born] = words[word, index]
            born += 1
    return born


@hot
def _are_equal(words: Words, index: int, others: Words, other: int) -> bool:
    word = 0
    while word < len(words) and words[word, index] == others[word, other]:
        word += 1
    return word == len(words)


@hot
def _weigh_states(choices: Records, states: _States) -> tuple[float, float]:
    """Decay each state's look-ahead and sum its free gains.

    Return the weight of all children, and the relative variance of a state's growth since birth.
    """
    count = states.alive[0]
    masses = birth_weights = squares = broadcast(0.0)
    for first in range(0, count, WIDTH):
        weight, birth = load(states.weights, first, count), load(states.birth_weights, first, count)
        weight, gain, top = sum_free_choices(choices, states.words, first, weight, broadcast(0.0))
        store(weight, states.weights, first)
        store(gain, states.gains, first)
        store(top, states.largest_gains, first)
        mass = weight * gain
        masses, birth_weights = masses + mass, birth_weights + birth
        squares += mass * mass / pad(birth, 1.0, first, count)
    unevenness = total(squares) / total(masses) * total(birth_weights) / total(masses) - 1
    return total(masses), unevenness if 0 < unevenness < np.inf else 0.0


@hot
def _resample(
    choices: Records, states: _States, threshold: float, seed: np.uint64, children: _Children
) -> int:
    """Keep the heavy children, and those light ones that points fall on.

    Evenly spaced points decide how many light children each state has. Where they lie among its
    gains is drawn for each state alone, or else states of equal weight would all choose alike.
    """
    born, n_points, passed = np.uint64(0), 0.0, -uniform(seed)
    for state in range(np.uint64(states.alive[0])):
        weight, taken = states.weights[state] / threshold, 0.0
        for choice in choices[: choices.size * (weight * states.largest_gains[state] >= 1)]:
            if weight * choice["gain"] < 1:
                break
            is_free = ~(states.words[choice["word"], state] >> np.uint64(choice["bit"])) & _ONE
            gain = choice["gain"] * np.int64(is_free)
            _add_child(children, born, state, weight * gain, taken + gain / 2)
            born, taken = born + is_free, taken + gain
        light = states.gains[state] - taken
        passed += weight * light
        n_light, n_points = np.ceil(passed) - n_points, np.ceil(passed)
        spacing = light / n_light
        mark = taken + uniform(random_bits(seed, state)) * spacing
        # Writing two, needed or not, spares most states a branch that cannot be predicted.
        _add_child(children, born, state, 1.0, mark)
        _add_child(children, born + _ONE, state, 1.0, mark + spacing)
        for point in range(2, int(n_light)):
            _add_child(children, born + np.uint64(point), state, 1.0, mark + point * spacing)
        born += np.uint64(int(n_light))
    return int(np.int64(born))


@hot
def _add_child(
    children: _Children, child: np.uint64, parent: int, weight: float, mark: float
) -> None:
    children.parents[child], children.weights[child], children.marks[child] = parent, weight, mark


@hot
def _replace_parents(guide: Guide, step: int, runs: _Runs, born: int) -> None:
    """Put the children in their parents' place, with the lookahead renewed."""
    states, children = runs.states, runs.children
    out_start, outgoing, in_start, incoming, terms = guide.lookahead
    stale, count = states.gains, states.alive[0]
    for state in range(count):
        stale[state] = 1.0
    multiply_by(outgoing[out_start[step] : out_start[step + 1]], terms, states.words, stale, count)
    _copy_words(states.words, children.parents[:born], children.words)
    choices = guide.choices[guide.step_start[step] : guide.step_start[step + 1]]
    _take_columns(choices, children, born)
    born = _keep_references(choices, step, runs, born)
    count = states.alive[0] = _merge(children, born, stale, states)
    _copy_words(children.words, children.parents[:count], states.words)
    factors = incoming[in_start[step] : in_start[step + 1]]
    multiply_by(factors, terms, states.words, states.weights, count)


@hot
def _copy_words(source: Words, places: Places, target: Words) -> None:
    for word in range(np.uint64(len(source))):
        for index in range(np.uint64(places.size)):
            target[word, index] = source[word, places[index]]


@hot
def _take_columns(choices: Records, children: _Children, born: int) -> None:
    words, chosen = children.words, children.marks
    for first in range(0, born, WIDTH):
        store(choices_at(choices, words, first, load(children.marks, first, born)), chosen, first)
    for child in range(np.uint64(born)):
        choice = choices[np.uint32(chosen[child])]
        words[choice["word"], child] |= _ONE << np.uint64(choice["bit"])
    _close_columns(choices, words, 0, born)


@hot
def _close_columns(choices: Records, words: Words, first: int, stop: int) -> None:
    """States that differ only in columns that no later row has are the same state."""
    for choice in choices:
        if choice["closes"]:
            word, others = words[choice["word"]], ~(_ONE << np.uint64(choice["bit"]))
            for state in range(np.uint64(first), np.uint64(stop)):
                word[state] &= others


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
            states.weights[count], states.birth_weights[count] = weight, birth
            count += _ONE
        else:
            states.weights[table[spot]] += weight
            states.birth_weights[table[spot]] += birth
    return int(np.int64(count))
