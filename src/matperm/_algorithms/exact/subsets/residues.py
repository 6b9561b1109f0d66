"""The dynamic program modulo a vector of primes. One layer is updated in place."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact.dense import NO_SLOT, Shape, aligned, shape_of, slot_matrix
from matperm._algorithms.exact.modular import multiply
from matperm._kernels.arrays import Floats, Indices, Integers
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.lanes import WIDTH, Lanes, broadcast, load, store, trailing_zeros
from matperm._problem.blocks import Block, Blocks, block_at, is_partial, slot_count

Words = NDArray[np.uint64]

# With no more columns, a row is short enough for Ctrl-C, and a set's sum still multiplies exactly.
_LARGEST = 24


class Tally(NamedTuple):
    shape: Shape
    slots: Indices  # As ``slot_matrix`` gives them
    weights: Floats  # [slot, lane]
    primes: Floats  # With their inverses
    layer: Floats  # [set, lane]
    is_reached: NDArray[np.bool_]  # By set
    row: Floats  # [column, lane]


@jitable
def updates(block: Block) -> float:
    """The work. A square block reaches each set in one row, and large layers miss the cache."""
    n_rows, n_cols, _ = shape_of(block, False)
    steps = n_cols * (n_rows if is_partial(block) else 1) + n_rows
    return steps * (1 if n_cols < 17 else 2) * 2.0**n_cols if n_cols <= _LARGEST else np.inf


@jitable
def new_tally(block: Block) -> Tally:
    """Its weights and primes are still to be written."""
    shape = shape_of(block, False)
    slots, sets = slot_matrix(block, shape), 1 << shape.n_cols
    layer, row = aligned(sets * WIDTH), aligned(shape.n_cols * WIDTH)
    weights, primes = np.empty((slot_count(block), WIDTH)), np.empty((2, WIDTH))
    return Tally(shape, slots, weights, primes, layer, np.empty(sets, np.bool_), row)


class Residues(NamedTuple):
    indices: Integers  # Of some blocks
    primes: Floats
    found: Floats  # [place in the indices, lane]


@kernel
def count_cheap(blocks: Blocks, words: Words, residues: Residues, allowance: float) -> None:
    """Count the blocks whose updates are allowed. ``words`` is ``[member, position]``."""
    for k in range(residues.indices.size):
        block, span = block_at(blocks, residues.indices[k]), blocks.spans[residues.indices[k]]
        if updates(block) < allowance:
            tally = new_tally(block)
            for start in range(0, 2 * WIDTH, WIDTH):
                store(load(residues.primes, start), tally.primes, start)
            for slot in range(len(tally.weights)):
                word = words[span["member"], blocks.positions[span["slot"] + slot]]
                high, low = float(word >> np.uint64(32)), float(word & np.uint64(0xFFFFFFFF))
                residue = _times(tally, broadcast(high), broadcast(2.0**32)) + low
                store(residue, tally.weights, slot * WIDTH)
            fill_first(tally)
            add_rows(tally, 0, tally.shape.n_rows)
            store(load(tally.layer, (tally.is_reached.size - 1) * WIDTH), residues.found, k * WIDTH)


@hot
def _times(tally: Tally, residue: Lanes, factor: Lanes) -> Lanes:
    return multiply(residue, factor, load(tally.primes, 0), load(tally.primes, WIDTH))


@hot
def _residue(tally: Tally, slot: int) -> Lanes:
    return broadcast(0.0) if slot == NO_SLOT else load(tally.weights, slot * WIDTH)


@hot_kernel
def fill_first(tally: Tally) -> None:
    """The state before any row is added."""
    shape, layer, is_reached = tally.shape, tally.layer, tally.is_reached
    store(broadcast(1.0), layer, 0)
    is_reached[0] = True
    for col in range(shape.n_cols):
        slot = tally.slots[shape.n_rows, col]
        unmatched = _residue(tally, slot)
        for used in range(1 << col):
            store(
                _times(tally, unmatched, load(layer, used * WIDTH)),
                layer,
                (used | 1 << col) * WIDTH,
            )
            is_reached[used | 1 << col] = is_reached[used] and slot != NO_SLOT


@hot_kernel
def add_rows(tally: Tally, first: int, last: int) -> None:
    shape, slots, layer, is_reached = tally.shape, tally.slots, tally.layer, tally.is_reached
    for row in range(first, last):
        columns, stay = 0, _residue(tally, slots[row, shape.n_cols])
        may_stay = slots[row, shape.n_cols] != NO_SLOT
        for col in range(shape.n_cols):
            slot = slots[row, col]
            store(_residue(tally, slot), tally.row, col * WIDTH)
            columns |= (slot != NO_SLOT) << col
        # Larger sets go first, so that each has had its turn before anything is added to it.
        for used in range(is_reached.size - 1, -1, -1):
            if not is_reached[np.uint64(used)]:
                continue
            past, rest = load(layer, used * WIDTH), columns & ~used
            store(_times(tally, stay, past), layer, used * WIDTH)
            is_reached[used] = may_stay
            while rest:
                weight, after = load(tally.row, trailing_zeros(rest) * WIDTH), used | rest & -rest
                store(
                    load(layer, after * WIDTH) + _times(tally, weight, past), layer, after * WIDTH
                )
                is_reached[np.uint64(after)], rest = True, rest & (rest - 1)
