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
from matperm._methods.estimate.random import random_bits, uniform
from matperm._runtime.arrays import Floats, Indices, Integers, Records
from matperm._runtime.compile import hot, kernel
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
from matperm._runtime.work import stop_if_abandoned

Words = NDArray[np.uint64]
Places = NDArray[np.uint32]

_SECONDS_PER_STATE = 2e-8
_SECONDS_PER_STATE_WORD = 1e-9
_SECONDS_PER_STATE_CHOICE = 5.5e-10
_SECONDS_PER_CHOICE = 2e-9
_SECONDS_PER_RUN = 1e-5
_SECONDS_PER_CALL = 0.2
_EXTINCT = 1e-290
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
    return (states + 2) * per_state + n_choices * _SECONDS_PER_CHOICE + _SECONDS_PER_RUN


def guide_seconds(guide: Guide, states: float) -> float:
    return run_seconds(guide.step_start.size - 1, guide.choices.size, guide.n_words, states)


def bytes_per_state(n_words: int) -> int:
    return 16 * n_words + 88


def run(guide: Guide, size: int, seeds: Integers) -> Floats:
    """For each seed, the log of an estimate from up to ``size`` states, and its modelled seconds."""
    # An odd number of cache lines, so that a state's words do not fight over one cache set.
    room = (size // 8 + 2 | 1) * 8
    words, hashes = np.zeros((2, guide.n_words, room), np.uint64), np.empty((2, room), np.uint64)
    weights, places = np.empty((4, room)), np.empty((10, room), np.uint32)
    n_steps = guide.step_start.size - 1
    stride = math.ceil(n_steps * _SECONDS_PER_CALL / guide_seconds(guide, size))
    outcomes = np.empty((seeds.size, 2))
    for outcome, seed in zip(outcomes, seeds.tolist(), strict=True):
        words[0, :, 0], hashes[0, 0], weights[0, 0] = 0, 0, 1
        count, outcome[:] = 1, (math.log(size), 0)
        for first in range(0, n_steps, stride):
            stop_if_abandoned()
            steps = guide.step_start[first : first + stride + 1]
            count = _take_steps(
                guide.choices,
                steps,
                (first, count, size, seed),
                words,
                hashes,
                weights,
                places,
                outcome,
            )
        outcome[:] = guide.log_start + outcome[0], guide_seconds(guide, outcome[1] / n_steps)
    return outcomes


@kernel
def _take_steps(
    all_choices: Records,
    step_start: Indices,
    counters: tuple[int, int, int, int],
    words: Words,
    hashes: Words,
    weights: Floats,
    places: Places,
    outcome: Floats,
) -> int:
    """Add to the log and to the states visited, in ``outcome``; return how many states are left.

    The arrays' first two rows take turns to hold the states. Their others are scratch.
    """
    first, count, size, seed = counters
    children, gains = _Children(places[0], places[1], weights[2]), weights[3]
    table = places[2:].reshape(-1)
    for index in range(step_start.size - 1):
        now = (first + index) % 2
        states = _States(words[now], hashes[now], weights[now])
        new = _States(words[1 - now], hashes[1 - now], weights[1 - now])
        choices = all_choices[step_start[index] : step_start[index + 1]]
        mass = _weigh(choices, states, count, gains)
        if not mass > _EXTINCT:
            outcome[0] = -np.inf
            return 0
        # The children's weights are in units of the threshold, and add up to about `size`.
        outcome[0] += math.log(mass / size)
        outcome[1] += count
        offset = uniform(random_bits(seed, first + index))
        born = _thin(choices, states, count, gains, size / mass, offset, children)
        _forget_closed(choices, states, count)
        count = _merge(choices, states, children, born, new, table)
        _inherit(choices, states, children, count, new)
    return count


@hot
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


@hot
def _is_free(states: _States, state: np.uint64, choice: np.void) -> np.uint64:
    return ~(states.words[choice["word"], state] >> np.uint64(choice["bit"])) & _ONE


@hot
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


@hot
def _key(choice: np.void) -> np.uint64:
    return random_bits(1, choice["word"] * 64 + choice["bit"])


@hot
def _forget_closed(choices: Records, states: _States, count: int) -> None:
    """States that differ only in columns that no later row has are the same state."""
    for choice in choices:
        if choice["closes"]:
            key, mask, word = _key(choice), _ONE << np.uint64(choice["bit"]), choice["word"]
            for state in range(np.uint64(count)):
                states.hashes[state] ^= key if states.words[word, state] & mask else np.uint64(0)
                states.words[word, state] &= ~mask


@hot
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
            table[spot], new.hashes[count], new.weights[count] = (
                count,
                code,
                children.weights[child],
            )
            children.parents[count], children.choices[count] = parent, index
            count += _ONE
        else:
            new.weights[table[spot]] += children.weights[child]
    return int(np.int64(count))


@hot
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
