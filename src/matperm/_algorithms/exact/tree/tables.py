"""The dynamic program: tables of reachable states, joined two at a time on a stack.

A state's key has a field for each open line. Its value is either residues modulo some primes, or a
*wide* float: ``(m, e)`` for ``m · exp(e)``, with e a multiple of ``GRAIN``. Wide floats neither
overflow nor underflow, so the weights need no scaling.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.modular import multiply, reduce
from matperm._algorithms.exact.tree.graph import NONE, SCRAMBLE, Graph, fewest
from matperm._algorithms.exact.tree.instructions import (
    BIAS,
    CLOSING,
    FULL,
    GUARDS,
    SINGLES,
    Instructions,
    hashed,
)
from matperm._algorithms.exact.tree.outline import at, join_work
from matperm._kernels.arrays import Floats, Indices, Integers, Records
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.lanes import WIDTH, Lanes, load, store

GRAIN = 128.0
_LARGE, _SMALL = math.exp(GRAIN), math.exp(-GRAIN)

# This has an item for each word of a key. The compiler knows a tuple's length, so loops unroll.
Words = tuple[int, ...]

# A gate is two states, and the one that their product is added to.
Gate = tuple[int, int, int]

# Why ``advance`` returned.
DONE, PAUSED, NEEDS_STATES, NEEDS_GATES = range(4)

CURSOR = np.dtype(
    [
        ("instruction", np.int64),
        ("depth", np.int64),  # Tables on the stack
        ("top", np.int64),  # States in use
        ("gates", np.int64),
        ("row", np.int64),  # Of the larger table, in a join that was interrupted
        ("start", np.int64),  # Of that join's result
        ("bits", np.int64),  # Of its hash table; 0 if that must be built
        ("share", np.float64),  # How much of it is done
        ("work", np.float64),  # So far
        ("roundings", np.float64),
    ]
)


class Leaves(NamedTuple):
    values: Floats  # [first + times taken, part]; row 0 is 1, for any leaf that is not taken
    first: Integers  # By leaf
    primes: Floats  # [2, part]: the primes and their inverses; empty for wide floats


class Program(NamedTuple):
    graph: Graph
    instructions: Instructions
    leaves: Leaves


class Tables(NamedTuple):
    cursor: Records
    stack: Integers  # [depth, 2]: where a table starts and stops
    keys: Integers  # [state, word]
    values: Floats  # [state, part]
    places: Indices  # The hash table of a join's result
    heads: Indices  # The smaller table's states, chained by their closing lines
    links: Indices
    # If there is room for gates, every table is kept.
    gates: Indices  # [gate, 3]
    leaf_state: Indices  # Each leaf's first


@jitable
def slowdown(primes: Floats) -> float:
    """The work with these primes over that with wide floats, as timed on one Zen 5 core."""
    return float(1 + 0.3 * (primes.shape[1] // WIDTH))


@hot
def _bits_for(count: int) -> int:
    bits = 1
    while 1 << bits < 2 * count:
        bits += 1
    return bits


@hot
def _parts(values: Floats, state: int, first: int) -> Lanes:
    return load(values, state * values.shape[1] + first)


@hot
def _add_product(values: Floats, primes: Floats, gate: Gate, is_new: bool) -> None:
    a, b, out = gate
    if primes.size:
        parts = values.shape[1]
        for part in range(0, parts, WIDTH):
            prime, inverse = _parts(primes, 0, part), _parts(primes, 1, part)
            product = multiply(_parts(values, a, part), _parts(values, b, part), prime, inverse)
            if not is_new:
                product = reduce(product + _parts(values, out, part), prime, inverse)
            store(product, values, out * parts + part)
        return
    mantissa, exponent = values[at(a), 0] * values[at(b), 0], values[at(a), 1] + values[at(b), 1]
    if not is_new:
        old, gap = values[at(out), 0], values[at(out), 1] - exponent
        if gap == 0:
            mantissa += old
        elif gap < 0:
            mantissa += old * math.exp(gap)
        else:
            mantissa, exponent = old + mantissa * math.exp(-gap), values[at(out), 1]
    values[at(out), 0], values[at(out), 1] = mantissa, exponent


@hot
def _copy(source: Floats, old: int, target: Floats, new: int) -> None:
    """One state's value. A wide float is too short to gain from lanes."""
    parts = source.shape[1]
    if parts == 2:
        target[at(new), 0], target[at(new), 1] = source[at(old), 0], source[at(old), 1]
        return
    for part in range(0, parts, WIDTH):
        store(_parts(source, old, part), target, new * parts + part)


@hot
def _key_hash(keys: Integers, state: int, bits: int, words: Words) -> int:
    code = 0
    for word in range(len(words)):
        code = (code ^ code >> 29) * SCRAMBLE + keys[at(state), word]
    return hashed(code, bits)


@hot
def _chain(keys: Integers, state: int, masks: Integers, is_wanted: bool, words: Words) -> int:
    """A code for the state's use of the closing lines, or for the use that would complete it."""
    code = 0
    for word in range(len(words)):
        used = keys[at(state), word] & masks[word, CLOSING]
        code = (code ^ code >> 29) * SCRAMBLE + (masks[word, FULL] - used if is_wanted else used)
    return code


@hot
def _unite(keys: Integers, gate: Gate, masks: Integers, words: Words) -> bool:
    """Write the key of two states together. False if they overuse a line, or leave one unused."""
    (a, b, out), clash = gate, 0
    for word in range(len(words)):
        mine, theirs = keys[at(a), word], keys[at(b), word]
        both = mine + theirs
        clash |= (mine & theirs & masks[word, SINGLES]) | (
            (both + masks[word, BIAS]) & masks[word, GUARDS]
        )
        clash |= (both & masks[word, CLOSING]) ^ masks[word, FULL]
        keys[at(out), word] = both - masks[word, FULL]
    return clash == 0


@hot
def _place_of(keys: Integers, places: Indices, state: int, bits: int, words: Words) -> int:
    """Where the hash table has this state's key, or else has room for it."""
    place = _key_hash(keys, state, bits, words)
    while places[at(place)] != NONE:
        difference = 0
        for word in range(len(words)):
            difference |= keys[at(places[at(place)]), word] ^ keys[at(state), word]
        if difference == 0:
            break
        place = (place + 1) & ((1 << bits) - 1)
    return place


@hot
def _join(masks: Integers, primes: Floats, tables: Tables, until: float, words: Words) -> int:
    """Go on joining the last two tables, until done, out of room or past ``until``."""
    cursor, stack, keys, values, places, heads, links, gates, _ = tables
    now = cursor[0]
    first, last = stack[now["depth"] - 2, 0], stack[now["depth"] - 2, 1]
    small, past = stack[now["depth"] - 1, 0], stack[now["depth"] - 1, 1]
    if last - first < past - small:
        first, last, small, past = small, past, first, last
    chain_bits = _bits_for(past - small)
    if now["row"] == 0:
        now["start"], now["bits"] = now["top"], 0
    if now["bits"] == 0:
        for place in range(1 << chain_bits):
            heads[place] = NONE
        for b in range(past - 1, small - 1, -1):
            place = hashed(_chain(keys, b, masks, False, words), chain_bits)
            links[b - small], heads[place] = heads[place], b
    start, top, bits, n_gates = now["start"], now["top"], now["bits"], now["gates"]
    a, pairs, made, status = first + now["row"], 0, 0, DONE
    # The pause is placed as if each pair made a state, since the true work is known only later.
    pace, size = slowdown(primes) * min(len(words), 2), max(top - start, last - first, 100) + 0.0
    most_pairs = max(1.0, (until - now["work"]) / pace / join_work(size, size, size) * size)
    while a < last:
        if top + past - small >= len(keys):
            status = NEEDS_STATES
        elif gates.size and n_gates + past - small > gates.shape[0]:
            status = NEEDS_GATES
        elif pairs > most_pairs:
            status = PAUSED
        if status != DONE:
            break
        if 2 * (top - start + past - small) > 1 << bits:
            bits = _bits_for(max(top - start, last - first) + past - small)
            for place in range(1 << bits):
                places[place] = NONE
            for out in range(start, top):
                places[at(_place_of(keys, places, out, bits, words))] = out
        b = heads[at(hashed(_chain(keys, a, masks, True, words), chain_bits))]
        pairs += 1
        while b != NONE:
            if _unite(keys, (a, b, top), masks, words):
                place = _place_of(keys, places, top, bits, words)
                out = places[at(place)]
                is_new = out == NONE
                if is_new:
                    out, places[at(place)] = top, top
                    top += 1
                _add_product(values, primes, (a, b, out), is_new)
                made += 1
                if gates.size:
                    gates[at(n_gates), 0], gates[at(n_gates), 1], gates[at(n_gates), 2] = a, b, out
                    n_gates += 1
            b, pairs = links[at(b - small)], pairs + 1
        a += 1
    # The work follows the result's size so far, less what earlier calls counted for its states.
    paid = join_work(0.0, 0.0, now["top"] - start + 0.0)
    if now["row"] == 0:  # Setting a join up takes no longer with more primes.
        paid *= 1 - 1 / slowdown(primes)
    now["work"] += pace * (join_work(pairs + 0.0, made + 0.0, top - start + 0.0) - paid)
    now["top"], now["bits"], now["gates"] = top, bits, n_gates
    now["row"], now["share"] = a - first, (a - first) / (last - first)
    now["roundings"] += (min(past - small, made) + 4) * (status == DONE)
    return status


@hot
def _replace_inputs(tables: Tables, is_wide: bool, words: Words) -> None:
    """Put a finished join in its inputs' place on the stack."""
    now, keys, values = tables.cursor[0], tables.keys, tables.values
    start, size = now["start"], now["top"] - now["start"]
    home = start if tables.gates.size else tables.stack[now["depth"] - 2, 0]
    for offset in range(size):
        source, target = at(start + offset), at(home + offset)
        for word in range(len(words)):
            keys[target, word] = keys[source, word]
        _copy(values, start + offset, values, home + offset)
        while is_wide and not _SMALL < values[target, 0] < _LARGE:
            is_large = values[target, 0] > 1
            values[target, 0] *= _SMALL if is_large else _LARGE
            values[target, 1] += GRAIN if is_large else -GRAIN
    now["depth"] -= 1
    tables.stack[now["depth"] - 1, 0], tables.stack[now["depth"] - 1, 1] = home, home + size
    now["top"], now["row"], now["share"] = home + size, 0, 0.0


@hot_kernel
def advance(program: Program, tables: Tables, until: float, words: Words) -> int:
    """Go on until the work done passes ``until``. In the end the last state is the total."""
    (graph, instructions, leaves), now = program, tables.cursor[0]
    while now["instruction"] < instructions.nodes.size:
        leaf = instructions.nodes[now["instruction"]]
        masks = instructions.masks[instructions.kinds[now["instruction"]]]
        if now["work"] > until:
            return PAUSED
        if leaf >= graph.most.size:
            status = _join(masks, leaves.primes, tables, until, words)
            if status != DONE:
                return status
            _replace_inputs(tables, leaves.primes.size == 0, words)
        else:
            start = state = now["top"]
            if start + graph.most[leaf] >= len(tables.keys):
                return NEEDS_STATES
            for times in range(fewest(graph, leaf), graph.most[leaf] + 1):
                for word in range(len(words)):
                    tables.keys[state, word] = times * masks[word, FULL]
                _copy(leaves.values, times and leaves.first[leaf] + times, tables.values, state)
                state += 1
            tables.stack[now["depth"], 0], tables.stack[now["depth"], 1] = start, state
            tables.leaf_state[leaf], now["top"] = start, state
            now["depth"] += 1
        now["instruction"] += 1
    return DONE
