"""The kernels, which add one row at a time.

Layer i holds, for each set of used columns, the weight of the first i rows; unassigned columns
count as used from the start. Nothing is subtracted, and any line may stay unassigned.
"""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.dense import Dense, Shape
from matperm._kernels.arrays import EPSILON, Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable
from matperm._kernels.lanes import WIDTH, broadcast, load, store, total, trailing_zeros

_LARGEST = 40
# Balanced layers never exceed 1 by much, so above this what underflowed cannot matter.
_SMALLEST_VALUE = 1e-200
# [column, lane]: whether the lane's set has the column. Narrow lanes have no third column.
_HAS = (np.arange(WIDTH) >> np.arange(3)[:, None] & 1).astype(np.float64).ravel()


class Layers(NamedTuple):
    shape: Shape
    dense: Dense
    weights: Floats
    n_layers: int  # See ``layer_count``; or 1, for ``fill_square``


@jitable
def state_count(shape: Shape) -> int:
    return max(WIDTH, 1 << shape.n_cols)


@jitable
def layer_start(shape: Shape, layer: int) -> int:
    """Zeros lie on both sides of each layer, since loads reach a few lanes past its ends."""
    return WIDTH + layer * (state_count(shape) + WIDTH)


@jitable
def layer_count(shape: Shape, keep: bool) -> int:
    """Two layers take turns. If all are kept, the way back needs two more."""
    return shape.n_rows + 3 if keep else 2


@jitable
def passes(shape: Shape, marginals: bool) -> float:
    """Over a layer. The way back was timed at 2.5 times the way forward, on one Zen 5 core."""
    return shape.n_rows * (3.5 if marginals else 1.0)


@jitable
def updates_per_pass(shape: Shape) -> float:
    """In vectors. Those of a layer that outgrows the cache were timed at 2.4 times the others."""
    if shape.n_cols > _LARGEST:
        return np.inf
    return (4 + shape.n_cols) * (1.0 if shape.n_cols < 20 else 2.4) / WIDTH * (1 << shape.n_cols)


@jitable
def result(layers: Layers) -> tuple[float, float]:
    """The value and its relative error, once all rows are added."""
    n_rows, n_cols, _ = shape = layers.shape
    value = layers.weights[layer_start(shape, n_rows % layers.n_layers) + (1 << n_cols) - 1]
    return value, EPSILON * (n_rows + 1) * (n_cols + 2) if value > _SMALLEST_VALUE else np.inf


@hot_kernel
def clear_borders(layers: Layers) -> None:
    for layer in range(layers.n_layers + 1):
        store(broadcast(0.0), layers.weights, layer_start(layers.shape, layer) - WIDTH)


@hot_kernel
def fill_first(layers: Layers, first: int, last: int) -> None:
    """Layer 0 for the sets from ``first`` to ``last``: the weight of leaving them unassigned."""
    shape, dense, weights, _ = layers
    entries, unmatched = dense.entries, shape.n_rows * shape.stride
    low = broadcast(1.0)
    for col in range(3):
        has = load(_HAS, col * WIDTH)
        low *= has * entries[unmatched + col] + (1.0 - has)
    for used in range(first, last, WIDTH):
        weight, rest = 1.0, used
        while rest:
            weight *= entries[unmatched + trailing_zeros(rest)]
            rest &= rest - 1
        store(low * weight, weights, WIDTH + used)


@hot
def _wide_columns(shape: Shape, entries: Floats, row: int) -> int:
    """The row's columns that do not vary across lanes, as bits."""
    bits = 0
    for col in range(shape.n_cols):
        bits |= (entries[row * shape.stride + col] > 0) << col
    return bits & -WIDTH


@hot_kernel
def step_forward(layers: Layers, row: int, first: int, last: int) -> None:
    """Add a row, for the sets from ``first`` to ``last``."""
    shape, dense, weights, n_layers = layers
    source, target = layer_start(shape, row % n_layers), layer_start(shape, (row + 1) % n_layers)
    entries, at, stay = dense.entries, row * shape.stride, dense.row_unmatched[row]
    a0, a1 = load(_HAS, 0) * entries[at], load(_HAS, WIDTH) * entries[at + 1]
    a2, columns = load(_HAS, 2 * WIDTH) * entries[at + 2], _wide_columns(shape, entries, row)
    for used in range(first, last, WIDTH):
        here, rest = source + used, used & columns
        sums = stay * load(weights, here) + a0 * load(weights, here - 1)
        sums += a1 * load(weights, here - 2) + a2 * load(weights, here - 4)
        while rest:
            weight = entries[np.uint64(at + trailing_zeros(rest))]
            sums += weight * load(weights, here - (rest & -rest))
            rest &= rest - 1
        store(sums, weights, target + used)


@hot_kernel
def fill_square(layers: Layers, first: int, last: int) -> None:
    """If every line is assigned, a set's size tells its layer. So all the layers fit in one."""
    weights, entries = layers.weights[WIDTH:], layers.dense.entries
    for used in range(first, min(last, 1 << layers.shape.n_cols)):
        row, rest = -1, used
        while rest:
            row, rest = row + 1, rest & (rest - 1)
        weight, rest = 0.0 if used else 1.0, used
        while rest:
            entry = entries[np.uint64(row * layers.shape.stride + trailing_zeros(rest))]
            weight += entry * weights[np.uint64(used - (rest & -rest))]
            rest &= rest - 1
        weights[used] = weight


@jitable
def _back_start(shape: Shape, row: int) -> int:
    """Where the weights of the rows from ``row`` on lie."""
    return layer_start(shape, shape.n_rows + 1 + row % 2)


@hot_kernel
def start_back(layers: Layers) -> None:
    shape, weights = layers.shape, layers.weights
    start = _back_start(shape, shape.n_rows)
    for used in range(0, state_count(shape), WIDTH):
        store(broadcast(0.0), weights, start + used)
    weights[start + (1 << shape.n_cols) - 1] = 1 / result(layers)[0]


@jitable
def derivatives_size(shape: Shape) -> int:
    return (shape.stride + 1) * WIDTH


@hot_kernel
def step_back(layers: Layers, row: int, first: int, last: int, derivatives: Floats) -> None:
    """Take a row back. ``derivatives`` gets a vector for each column, and one for taking none."""
    shape, dense, weights, _ = layers
    before, source = layer_start(shape, row), _back_start(shape, row + 1)
    entries, at, stay = dense.entries, row * shape.stride, dense.row_unmatched[row]
    target, columns = _back_start(shape, row), _wide_columns(shape, entries, row)
    lacks0, lacks1 = 1.0 - load(_HAS, 0), 1.0 - load(_HAS, WIDTH)
    lacks2 = (1.0 - load(_HAS, 2 * WIDTH)) * (WIDTH // 8)
    a0, a1, a2 = lacks0 * entries[at], lacks1 * entries[at + 1], lacks2 * entries[at + 2]
    none = s0 = s1 = s2 = broadcast(0.0)
    for col in range(shape.stride):
        store(none, derivatives, col * WIDTH)
    for used in range(first, last, WIDTH):
        here, rest, past = source + used, ~used & columns, load(weights, before + used)
        g, g0 = load(weights, here), load(weights, here + 1)
        g1, g2 = load(weights, here + 2), load(weights, here + 4)
        none, s0, s1, s2 = none + past * g, s0 + past * g0, s1 + past * g1, s2 + past * g2
        sums = (stay * g + a0 * g0) + (a1 * g1 + a2 * g2)
        while rest:
            col, g = trailing_zeros(rest), load(weights, here + (rest & -rest))
            sums += entries[np.uint64(at + col)] * g
            store(load(derivatives, col * WIDTH) + past * g, derivatives, col * WIDTH)
            rest &= rest - 1
        store(sums, weights, target + used)
    store(s0 * lacks0, derivatives, 0)
    store(s1 * lacks1, derivatives, WIDTH)
    store(load(derivatives, 2 * WIDTH) + s2 * lacks2, derivatives, 2 * WIDTH)
    store(none, derivatives, shape.stride * WIDTH)


@hot_kernel
def weigh_row(shape: Shape, dense: Dense, row: int, derivatives: Floats) -> None:
    """Replace a row's weights by their probabilities."""
    for col in range(shape.n_cols):
        dense.entries[row * shape.stride + col] *= total(load(derivatives, col * WIDTH))
    dense.row_unmatched[row] *= total(load(derivatives, shape.stride * WIDTH))


@hot_kernel
def rows_forward(layers: Layers, first: int, last: int) -> None:
    for row in range(first, last):
        step_forward(layers, row, 0, state_count(layers.shape))


@hot_kernel
def rows_back(layers: Layers, derivatives: Floats, first: int, last: int) -> None:
    for row in range(last - 1, first - 1, -1):
        step_back(layers, row, 0, state_count(layers.shape), derivatives)
        weigh_row(layers.shape, layers.dense, row, derivatives)


@hot_kernel
def weigh_unmatched_cols(layers: Layers) -> None:
    """As ``weigh_row``, for the columns' unmatched weights. This overwrites layer 0."""
    shape, dense, weights, _ = layers
    back = _back_start(shape, 0)
    for used in range(0, state_count(shape), WIDTH):
        store(load(weights, WIDTH + used) * load(weights, back + used), weights, WIDTH + used)
    for col in range(shape.n_cols - 1, -1, -1):
        half, share = 1 << col, broadcast(0.0)
        for at in range(WIDTH, WIDTH + half, WIDTH):
            upper = load(weights, at + half, WIDTH + 2 * half)
            store(load(weights, at) + upper, weights, at, WIDTH + half)
            share += upper
        dense.entries[shape.n_rows * shape.stride + col] = total(share)


@hot_kernel
def draw(layers: Layers, uniforms: Floats, chosen: Indices) -> None:
    """Walk kept layers backward, giving ``chosen[draw, row]`` a column or -1."""
    shape, dense, weights, n_layers = layers
    gap = (state_count(shape) + WIDTH) * (n_layers > 1)
    for index in range(chosen.shape[0]):
        used = (1 << shape.n_cols) - 1
        for row in range(shape.n_rows - 1, -1, -1):
            here = layer_start(shape, 0) + row * gap + used
            left = uniforms[index, row] * weights[here + gap]
            left -= dense.row_unmatched[row] * weights[here]
            col, rest = -1, used
            while rest and left >= 0:
                weight = dense.entries[row * shape.stride + trailing_zeros(rest)]
                weight *= weights[here - (rest & -rest)]
                col = trailing_zeros(rest) if weight > 0 else col
                left -= weight
                rest &= rest - 1
            chosen[index, row] = col
            used -= 1 << col if col >= 0 else 0
