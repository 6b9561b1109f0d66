"""The same program modulo a vector of primes, for small blocks. One layer is updated in place."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from matperm._methods.exact.dense import Dense, Shape, aligned, new_dense, shape_of, spread
from matperm._methods.exact.modular import multiply
from matperm._problem.blocks import Block, Blocks, block_at, is_partial
from matperm._runtime.arrays import Floats, Integers
from matperm._runtime.compile import hot, kernel
from matperm._runtime.lanes import WIDTH, Lanes, broadcast, load, store

Words = NDArray[np.uint64]

# About what a costlier block spends in Python. It keeps a state's sum far below the largest factor.
_SECONDS = 1e-3
_SECONDS_PER_PRODUCT = 1.2e-9


@hot
def _is_cheap(block: Block, shape: Shape) -> bool:
    """Every row is tried on every set, but a square block reaches each set only once."""
    products = shape.n_cols * (shape.n_rows if is_partial(block) else 1) + shape.n_rows
    return _SECONDS_PER_PRODUCT * products * 2.0 ** (shape.n_cols - 1) < _SECONDS


@kernel
def count_blocks(
    blocks: Blocks, indices: Integers, words: Words, primes: Floats, residues: Floats
) -> None:
    """Set ``residues[k]`` for each cheap one of the blocks at these indices.

    In place of their logs they hold places in ``words``, or -inf.
    """
    for k in range(indices.size):
        block = block_at(blocks, indices[k])
        shape = shape_of(block, False)
        if _is_cheap(block, shape):
            places = new_dense(shape.n_rows, shape.stride)
            spread(block, shape, places)
            room = aligned(((1 << shape.n_cols) + shape.n_cols) * WIDTH + (1 << shape.n_cols))
            store(_count(shape, places, words, primes, room), residues, k * WIDTH)


@hot
def _residue(words: Words, place: float, prime: Lanes, inverse: Lanes) -> Lanes:
    word = words[int(place)] if place >= 0 else np.uint64(0)
    high, low = float(word >> np.uint64(32)), float(word & np.uint64(0xFFFFFFFF))
    return multiply(broadcast(high), broadcast(2.0**32), prime, inverse) + low


@hot
def _count(shape: Shape, places: Dense, words: Words, primes: Floats, layer: Floats) -> Lanes:
    (n_rows, n_cols, stride), full = shape, (1 << shape.n_cols) - 1
    prime, inverse = load(primes, 0), load(primes, WIDTH)
    weights, is_reached = layer[(full + 1) * WIDTH :], layer[(full + 1 + n_cols) * WIDTH :]
    store(broadcast(1.0), layer, 0)
    is_reached[0] = True
    for col in range(n_cols):
        place = places.entries[n_rows * stride + col]
        unmatched = _residue(words, place, prime, inverse)
        for used in range(1 << col):
            weight = multiply(unmatched, load(layer, used * WIDTH), prime, inverse)
            store(weight, layer, (used | 1 << col) * WIDTH)
            is_reached[used | 1 << col] = is_reached[used] * (place >= 0)
    for row in range(n_rows):
        columns, stay = 0, _residue(words, places.row_unmatched[row], prime, inverse)
        for col in range(n_cols):
            place = places.entries[row * stride + col]
            store(_residue(words, place, prime, inverse), weights, col * WIDTH)
            columns |= (place >= 0) << col
        # Larger sets go first, so that each has had its turn before anything is added to it.
        for used in range(full, -1, -1):
            if not is_reached[used]:
                continue
            past, rest = load(layer, used * WIDTH), columns & ~used
            store(multiply(stay, past, prime, inverse), layer, used * WIDTH)
            is_reached[used] = places.row_unmatched[row] >= 0
            while rest:
                weight, after = load(weights, trailing_zeros(rest) * WIDTH), used | rest & -rest
                product = multiply(weight, past, prime, inverse)
                store(load(layer, after * WIDTH) + product, layer, after * WIDTH)
                is_reached[after], rest = True, rest & (rest - 1)
    return load(layer, full * WIDTH)
