"""One unbiased run: dynamic programming over sets of used columns, thinned at random.

At each row every state has a child for each free column. A child whose weight is at least the
threshold is kept. A lighter one is kept with probability weight / threshold, and then weighs the
threshold (Fearnhead and Clifford). Equal children merge.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._methods.estimate.choice import Words, tally
from matperm._methods.estimate.foresight import multiply_by
from matperm._methods.estimate.guide import Guide
from matperm._methods.estimate.random import random_bits, uniform
from matperm._runtime.arrays import Floats, Integers, Records
from matperm._runtime.compile import hot, kernel
from matperm._runtime.lanes import WIDTH, broadcast, load, store, total
from matperm._runtime.work import stop_if_abandoned

Places = NDArray[np.uint32]

_SECONDS_PER_STATE = 2e-8
_SECONDS_PER_STATE_WORD = 1e-9
_SECONDS_PER_STATE_CHOICE = 5.5e-10
_SECONDS_PER_STATE_TERM = 3e-10
_SECONDS_PER_CHOICE = 2e-9
_CACHE_BYTES = 4e7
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
    foreseen = guide.foresight.terms.size + 2 * guide.foresight.incoming.size
    plain = run_seconds(guide.step_start.size - 1, guide.choices.size, guide.n_words, states)
    return plain + (states + WIDTH) * foreseen * _SECONDS_PER_STATE_TERM


def bytes_per_state(n_words: int) -> int:
    return 16 * n_words + 96


def slowdown(guide: Guide, size: float) -> float:
    """Of a population that outgrows the cache."""
    return 1 + min(size * bytes_per_state(guide.n_words) / _CACHE_BYTES, 2)


def run(guide: Guide, size: int, seeds: Integers) -> Floats:
    """For each seed: the log of an estimate, its model seconds, and each stretch's log growth."""
    sizes = [math.ceil(size * share) for share in guide.profile]
    # An odd number of cache lines, so that a state's words do not fight over one cache set.
    room = (max(sizes) // 8 + 2 | 1) * 8
    words, hashes = np.zeros((2, guide.n_words, room), np.uint64), np.empty((2, room), np.uint64)
    weights, places = np.empty((5, room)), np.empty((10, room), np.uint32)
    n_steps = guide.step_start.size - 1
    stride = math.ceil(n_steps * _SECONDS_PER_CALL / guide_seconds(guide, max(sizes)))
    cuts = [n_steps * stretch // len(sizes) for stretch in range(len(sizes) + 1)]
    # A plain tuple, which Numba recognises many times faster.
    arrays = guide.step_start, guide.choices, *guide.foresight, words, hashes, weights, places
    tallies = np.zeros((seeds.size, len(sizes), 2))
    for stretches, seed in zip(tallies, seeds.tolist(), strict=True):
        words[0, :, 0], hashes[0, 0], weights[0, 0], count = 0, 0, 1, 1
        for k, outcome in enumerate(stretches):
            for first in range(cuts[k], cuts[k + 1], stride):
                stop_if_abandoned()
                counters = first, min(first + stride, cuts[k + 1]), count, sizes[k], seed
                count = _take_steps(arrays, counters, outcome)
    logs, visited = tallies.sum(axis=1).T
    seconds = guide_seconds(guide, visited / n_steps) * slowdown(guide, max(sizes))
    return np.column_stack((guide.log_start + math.log(sizes[-1]) + logs, seconds, tallies[..., 0]))


@kernel
def _take_steps(arrays: tuple[Any, ...], counters: tuple[int, ...], outcome: Floats) -> int:
    """Add to the log and to the states visited, in ``outcome``; return how many states are left.

    The first two rows of the last four arrays take turns to hold the states, or are scratch.
    """
    step_start, all_choices, out_start, outgoing, in_start, incoming, terms = arrays[:7]
    words, hashes, weights, places = arrays[7:]
    first, last, count, size, seed = counters
    children, gains, stale = _Children(places[0], places[1], weights[2]), weights[3], weights[4]
    table = places[2:].reshape(-1)
    even, odd = _States(words[0], hashes[0], weights[0]), _States(words[1], hashes[1], weights[1])
    for step in range(first, last):
        states, new = (odd, even) if step % 2 else (even, odd)
        choices = all_choices[step_start[step] : step_start[step + 1]]
        mass = _weigh(choices, states, count, gains)
        if not _EXTINCT < mass < np.inf:
            outcome[0] = -np.inf
            return 0
        # The children's weights are in units of the threshold, and add up to about `size`.
        outcome[0] += math.log(mass / size)
        offset = uniform(random_bits(seed, step))
        born = _thin(choices, states, count, gains, size / mass, offset, children)
        outcome[1] += (count + born) / 2  # Children that merge cost time too
        if out_start[step] < out_start[step + 1]:
            for state in range(count):
                stale[state] = 1.0
            factors = outgoing[out_start[step] : out_start[step + 1]]
            multiply_by(factors, terms, states.words, count, stale)
            for child in range(born):
                children.weights[child] /= stale[children.parents[child]]
        _forget_closed(choices, states, count)
        count = _merge(choices, states, children, born, new, table)
        _inherit(choices, states, children, count, new)
        if in_start[step] < in_start[step + 1]:
            factors = incoming[in_start[step] : in_start[step + 1]]
            multiply_by(factors, terms, new.words, count, new.weights)
    return count


@hot
def _weigh(choices: Records, states: _States, count: int, gains: Floats) -> float:
    """Decay each state's look-ahead and sum its free gains; return the weight of all children."""
    mass = broadcast(0.0)
    for first in range(0, count, WIDTH):
        weight = load(states.weights, first, count)
        weight, gain = tally(choices, states.words, first, weight, broadcast(0.0))
        store(weight, states.weights, first)
        store(gain, gains, first)
        mass += weight * gain
    return float(total(mass))


@hot
def _is_free(states: _States, state: int, choice: np.void) -> np.uint64:
    return np.uint64(~(states.words[choice["word"], state] >> np.uint64(choice["bit"])) & _ONE)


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
