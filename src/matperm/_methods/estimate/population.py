"""One unbiased run: dynamic programming over sets of used columns, thinned at random.

At each row every state has a child for each free column. A child whose weight is at least the
threshold is kept. A lighter one is kept with probability weight / threshold, and then weighs the
threshold (Fearnhead and Clifford). Equal children merge.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._methods.estimate.guide import WORD_BITS, Guide
from matperm._methods.estimate.random import advance, scramble, uniform
from matperm._runtime.arrays import Floats, Integers, Records
from matperm._runtime.compile import inlined, kernel
from matperm._runtime.lanes import (
    WIDTH,
    broadcast,
    load,
    magnitude,
    pad,
    shift_bits,
    store,
    total,
    where_less,
)

Words = NDArray[np.uint64]
Places = NDArray[np.uint32]

_SECONDS_PER_STATE = 2e-8
_SECONDS_PER_STATE_WORD = 1e-9
_SECONDS_PER_STATE_CHOICE = 3e-10
_SECONDS_PER_CHOICE = 2e-9
_ONE = np.uint64(1)
_EMPTY = np.uint32(0xFFFFFFFF)


class _States(NamedTuple):
    words: Words  # [word, state]
    hashes: Words  # Two of a million states share one less than once in 10^7 steps
    weights: Floats


class _Children(NamedTuple):
    parents: Places
    choices: Places
    weights: Floats


def run_seconds(n_steps: int, n_choices: int, n_words: int, states: float) -> float:
    """The cost model for one run that keeps this many states on average."""
    per_state = n_steps * (_SECONDS_PER_STATE + _SECONDS_PER_STATE_WORD * n_words)
    per_state += n_choices * _SECONDS_PER_STATE_CHOICE
    return (states + 2) * per_state + n_choices * _SECONDS_PER_CHOICE


def run_bytes(n_words: int, size: int) -> int:
    return size * (16 * n_words + 80)


def run(guide: Guide, size: int, seeds: Integers) -> Floats:
    """For each seed, the log of an estimate and its seconds by the cost model."""
    # An odd number of cache lines, so that a state's words do not fight over one cache set.
    room = (size // 8 + 2 | 1) * 8
    states, spare = (
        _States(np.zeros((guide.n_words, room), np.uint64), np.empty(room, np.uint64), np.empty(room))
        for _ in range(2)
    )
    children = _Children(np.empty(room, np.uint32), np.empty(room, np.uint32), np.empty(room))
    outcomes = np.empty((seeds.size, 2))
    _run(guide, size, seeds, states, spare, children, outcomes)
    n_steps = guide.step_start.size - 1
    outcomes[:, 1] = run_seconds(n_steps, guide.choices.size, guide.n_words, outcomes[:, 1] / n_steps)
    return outcomes


@kernel
def _run(
    guide: Guide,
    size: int,
    seeds: Integers,
    states: _States,
    spare: _States,
    children: _Children,
    outcomes: Floats,
) -> None:
    gains, table = np.empty(states.weights.size), np.empty(8 * states.weights.size, np.uint32)
    for index in range(seeds.size):
        random, log_value, count, visited = np.uint64(seeds[index]), guide.log_start, 1, 0
        states.hashes[0], states.weights[0] = 0, 1.0
        for word in range(guide.n_words):
            states.words[word, 0] = 0
        for step in range(guide.step_start.size - 1):
            choices = guide.choices[guide.step_start[step] : guide.step_start[step + 1]]
            visited += count
            mass = _weigh(choices, states, count, gains)
            if not mass > 1e-300:
                log_value = -np.inf
                break
            # Weights are in units of the threshold, and the last step's add up to `size`.
            log_value += math.log(mass / size)
            random = advance(random)
            born = _thin(choices, states, count, gains, size / mass, uniform(random), children)
            _forget_closed(choices, states, count)
            count = _merge(choices, states, children, born, spare, table)
            _inherit(choices, states, children, count, spare)
            states, spare = spare, states
        outcomes[index, 0], outcomes[index, 1] = log_value + math.log(size), visited


@inlined
def _weigh(choices: Records, states: _States, count: int, gains: Floats) -> float:
    """Decay each state's look-ahead and sum its free gains; return the weight of all children."""
    words, room = states.words, states.weights.size
    mass = broadcast(0.0)
    for first in range(0, count, WIDTH):
        weight, gain = load(states.weights, first, count), broadcast(0.0)
        for choice in choices:
            # With the column's bit at the top of the exponent, a float is below 2 if it is clear.
            bits = load(words, choice["word"] * room + first)
            probe = magnitude(shift_bits(bits, (WORD_BITS - 1 - choice["bit"]) & 63))
            gain = where_less(probe, 2.0, gain + choice["gain"], gain)
            weight = where_less(probe, 2.0, weight * choice["decay"], weight)
        store(weight, states.weights, first)
        store(gain, gains, first)
        mass += pad(weight * gain, 0.0, first, count)
    return float(total(mass))


@inlined
def _is_free(states: _States, state: np.uint64, choice: np.void) -> np.uint64:
    return ~(states.words[choice["word"], state] >> np.uint64(choice["bit"])) & _ONE


@inlined
def _thin(
    choices: Records,
    states: _States,
    count: int,
    gains: Floats,
    scale: float,
    gap: float,
    children: _Children,
) -> int:
    """Keep the heavy children, and those light ones that evenly spaced points fall on."""
    born, n_choices = np.uint64(0), np.uint64(choices.size)
    for state in range(np.uint64(count)):
        weight, taken, index = states.weights[state] * scale, 0.0, np.uint64(0)
        while index < n_choices and weight * choices[index]["gain"] >= 1:
            is_free = _is_free(states, state, choices[index])
            gain = choices[index]["gain"] * np.int64(is_free)
            children.parents[born], children.choices[born] = state, index
            children.weights[born] = weight * gain
            born, taken, index = born + is_free, taken + gain, index + _ONE
        light, passed = weight * (gains[state] - taken), 0.0
        while gap < light:
            while passed <= gap and index < n_choices:
                is_free = _is_free(states, state, choices[index])
                passed += weight * choices[index]["gain"] * np.int64(is_free)
                index += _ONE
            children.parents[born], children.choices[born] = state, index - _ONE
            children.weights[born] = 1.0
            born += np.uint64(passed > gap)
            gap += 1
        gap -= light
    return int(np.int64(born))


@inlined
def _key(choice: np.void) -> np.uint64:
    return scramble(advance(np.uint64(choice["word"] * 64 + choice["bit"])))


@inlined
def _forget_closed(choices: Records, states: _States, count: int) -> None:
    """States that differ only in columns that no later row has are the same state."""
    for choice in choices:
        if choice["closes"]:
            key, mask, word = _key(choice), _ONE << np.uint64(choice["bit"]), choice["word"]
            for state in range(np.uint64(count)):
                states.hashes[state] ^= key if states.words[word, state] & mask else np.uint64(0)
                states.words[word, state] &= ~mask


@inlined
def _merge(
    choices: Records, states: _States, children: _Children, born: int, new: _States, table: Places
) -> int:
    """Give ``new`` the distinct children's hashes and weights, and move those children forward."""
    length = 4
    while length < 4 * born:
        length *= 2
    for place in range(length):
        table[place] = _EMPTY
    count, wrap = np.uint64(0), np.uint64(length - 1)
    for child in range(np.uint64(born)):
        parent, index = children.parents[child], children.choices[child]
        key = np.uint64(0) if choices[index]["closes"] else _key(choices[index])
        code = states.hashes[parent] ^ key
        spot = code & wrap
        while table[spot] != _EMPTY and new.hashes[table[spot]] != code:
            spot = (spot + _ONE) & wrap
        if table[spot] == _EMPTY:
            table[spot], new.hashes[count], new.weights[count] = count, code, children.weights[child]
            children.parents[count], children.choices[count] = parent, index
            count += _ONE
        else:
            new.weights[table[spot]] += children.weights[child]
    return int(np.int64(count))


@inlined
def _inherit(
    choices: Records, states: _States, children: _Children, count: int, new: _States
) -> None:
    for word in range(np.uint64(states.words.shape[0])):
        for child in range(np.uint64(count)):
            new.words[word, child] = states.words[word, children.parents[child]]
    for child in range(np.uint64(count)):
        choice = choices[children.choices[child]]
        stays_open = np.uint64(choice["closes"] == 0)
        new.words[choice["word"], child] |= stays_open << np.uint64(choice["bit"])
