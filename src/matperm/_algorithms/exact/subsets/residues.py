"""The same program modulo a vector of primes. One layer is updated in place."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact.dense import Dense, Shape, aligned, new_dense, shape_of, spread
from matperm._algorithms.exact.modular import multiply
from matperm._kernels.arrays import Floats, Integers
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.lanes import WIDTH, Lanes, broadcast, load, store, trailing_zeros
from matperm._problem.blocks import Block, Blocks, block_at, is_partial

Words = NDArray[np.uint64]

# One row then takes under a second, and a set's sum of residues still multiplies exactly.
_LARGEST = 24
# About what a block that is left open spends in Python.
_QUICK_SECONDS = 4e-4


class Tally(NamedTuple):
    shape: Shape
    places: Dense  # Of the weights among the words; -inf for none
    words: Words
    primes: Floats
    layer: Floats  # [set, lane]
    is_reached: NDArray[np.bool_]  # By set
    row: Floats  # [column, lane]


@jitable
def seconds(block: Block) -> float:
    """The fixed cost model. A square block reaches each set in only one row."""
    n_rows, n_cols, _ = shape_of(block, False)
    steps = n_cols * (n_rows if is_partial(block) else 1) + n_rows
    return (
        steps * (6e-10 if n_cols < 17 else 1.2e-9) * 2.0**n_cols if n_cols <= _LARGEST else np.inf
    )


@jitable
def new_tally(block: Block, words: Words, primes: Floats) -> Tally:
    """Before any row is added. In place of logs, the block holds places among the words."""
    shape = shape_of(block, False)
    places, sets = new_dense(shape.n_rows, shape.stride), 1 << shape.n_cols
    layer, row = aligned(sets * WIDTH), aligned(shape.n_cols * WIDTH)
    tally = Tally(shape, places, words, primes, layer, np.empty(sets, np.bool_), row)
    spread(block, shape, places)
    _fill_first(tally)
    return tally


@kernel
def count_cheap(
    blocks: Blocks, indices: Integers, words: Words, primes: Floats, out: Floats
) -> None:
    """Set ``out[k]`` to the residues of the block at ``indices[k]``, if it is cheap."""
    for k in range(indices.size):
        block = block_at(blocks, indices[k])
        if seconds(block) < _QUICK_SECONDS:
            tally = new_tally(block, words, primes)
            add_rows(tally, 0, tally.shape.n_rows)
            store(load(tally.layer, (tally.is_reached.size - 1) * WIDTH), out, k * WIDTH)


@hot
def _times(tally: Tally, residue: Lanes, factor: Lanes) -> Lanes:
    return multiply(residue, factor, load(tally.primes, 0), load(tally.primes, WIDTH))


@hot
def _residue(tally: Tally, place: float) -> Lanes:
    word = tally.words[int(place)] if place >= 0 else np.uint64(0)
    high, low = float(word >> np.uint64(32)), float(word & np.uint64(0xFFFFFFFF))
    return _times(tally, broadcast(high), broadcast(2.0**32)) + low


@hot_kernel
def _fill_first(tally: Tally) -> None:
    shape, layer, is_reached = tally.shape, tally.layer, tally.is_reached
    store(broadcast(1.0), layer, 0)
    is_reached[0] = True
    for col in range(shape.n_cols):
        place = tally.places.entries[shape.n_rows * shape.stride + col]
        unmatched = _residue(tally, place)
        for used in range(1 << col):
            store(
                _times(tally, unmatched, load(layer, used * WIDTH)),
                layer,
                (used | 1 << col) * WIDTH,
            )
            is_reached[used | 1 << col] = is_reached[used] and place >= 0


@hot_kernel
def add_rows(tally: Tally, first: int, last: int) -> None:
    shape, places, layer, is_reached = tally.shape, tally.places, tally.layer, tally.is_reached
    for row in range(first, last):
        columns, stay = 0, _residue(tally, places.row_unmatched[row])
        for col in range(shape.n_cols):
            place = places.entries[row * shape.stride + col]
            store(_residue(tally, place), tally.row, col * WIDTH)
            columns |= (place >= 0) << col
        # Larger sets go first, so that each has had its turn before anything is added to it.
        for used in range(is_reached.size - 1, -1, -1):
            if not is_reached[np.uint64(used)]:
                continue
            past, rest = load(layer, used * WIDTH), columns & ~used
            store(_times(tally, stay, past), layer, used * WIDTH)
            is_reached[used] = places.row_unmatched[row] >= 0
            while rest:
                weight, after = load(tally.row, trailing_zeros(rest) * WIDTH), used | rest & -rest
                store(
                    load(layer, after * WIDTH) + _times(tally, weight, past), layer, after * WIDTH
                )
                is_reached[np.uint64(after)], rest = True, rest & (rest - 1)
