"""Exact draws for one block. Each function returns ``[draw, row]``: a column, or -1 for none."""

import functools
import math
from collections.abc import Callable

import numpy as np

from matperm._methods.exact import circuit, glynn, subsets
from matperm._methods.exact.balance import Shape, new_dense, padded, shape_of
from matperm._methods.exact.dense import balance_closely, balanced, fill_layers
from matperm._methods.exact.graph import group_by
from matperm._methods.exact.sparse import SparseRun
from matperm._methods.exact.sums import glynn_sums
from matperm._problem.blocks import Block
from matperm._runtime.arrays import Floats, Indices
from matperm._runtime.work import SERIAL, Runner, interruptibly

_UNIFORMS_PER_CHUNK = 1 << 17
_STATES_PER_SLICE = 1 << 19
_PYTHON_SECONDS_PER_MINOR = 1e-4


def _in_chunks(
    draw: Callable[[Floats], Indices],
    width: int,
    size: int,
    seed: np.random.SeedSequence,
    runner: Runner,
) -> Indices:
    """Each draw takes ``width`` uniforms, and each chunk has a stream of its own."""
    step = max(1, _UNIFORMS_PER_CHUNK // width)

    def chunk(first: int) -> Indices:
        stream = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, first))
        return draw(np.random.default_rng(stream).random((min(step, size - first), width)))

    return np.concatenate(list(runner.local.map(chunk, range(0, max(size, 1), step), "draws")))


def _by_row(block: Block, chosen: Indices) -> Indices:
    """From the choices of the block's longer side."""
    columns = np.empty((len(chosen), block.row_unmatched.size), np.int32)
    subsets.orient(block, chosen, columns, 0)
    return columns


def through_subsets(
    block: Block, size: int, seed: np.random.SeedSequence, runner: Runner
) -> Indices | None:
    if (filled := fill_layers(block, True, runner)) is None:
        return None
    shape, dense, layers, _ = filled

    def draw(uniforms: Floats) -> Indices:
        chosen = np.empty(uniforms.shape, np.int32)
        subsets.draw(shape, dense, layers, uniforms, chosen)
        return _by_row(block, chosen)

    return _in_chunks(draw, shape.n_rows, size, seed, runner)


def through_gates(
    run: SparseRun, n_rows: int, size: int, seed: np.random.SeedSequence, runner: Runner
) -> Indices:
    """The run must be finished, with its tables kept."""
    graph, tables, now = run.graph, run.tables, run.tables.cursor[0]
    start, order = interruptibly(group_by, tables.gates[: now["gates"], 2], now["top"])
    # A leaf's states follow its first, with no gates of their own.
    leaf = np.zeros(now["top"], np.int32)
    leaf[tables.leaf_state] = np.arange(graph.most.size)
    leaf_states = np.flatnonzero(start[1:] == start[:-1])
    firsts = np.sort(tables.leaf_state)
    leaf[leaf_states] = leaf[firsts[firsts.searchsorted(leaf_states, side="right") - 1]]
    inputs, thresholds = np.empty((order.size, 2), np.int32), np.empty(order.size)
    choices = circuit.Choices(
        start, inputs, thresholds, leaf, *group_by(graph.line_of, graph.copies.size)
    )
    for first in range(0, leaf.size, _STATES_PER_SLICE):
        circuit.list_choices(
            tables, order, choices, first, min(first + _STATES_PER_SLICE, leaf.size)
        )

    def draw(uniforms: Floats) -> Indices:
        columns = np.empty((len(uniforms), n_rows), np.int32)
        circuit.draw(graph, tables.leaf_state, choices, uniforms, columns)
        return columns

    return _in_chunks(draw, graph.most.size + graph.line_of.size, size, seed, runner)


def minors_seconds(n: int, size: int) -> float:
    """Draws that have used the same columns share their minors."""
    return sum(
        min(size, math.comb(n, left))
        * (glynn.seconds(max(left, glynn.SMALLEST), True) + _PYTHON_SECONDS_PER_MINOR)
        for left in range(1, n + 1)
    )


def _next_row_chances(weights: Floats, runner: Runner, used: int) -> Floats | None:
    """Each column's chance for the first row that is left, once these columns are used."""
    free = [col for col in range(len(weights)) if not used >> col & 1]
    n = max(len(free), glynn.SMALLEST)
    shape, dense = Shape(n, n, padded(n)), new_dense(n, padded(n))
    matrix = dense.entries[: (n + 1) * shape.stride].reshape(n + 1, -1)
    matrix[:], matrix[:n, :n], dense.row_unmatched[:n] = 0.0, np.eye(n), 0.0
    matrix[: len(free), : len(free)], dense.taken_out[:] = weights[-len(free) :, free], 0.0
    if not balance_closely(shape, dense):
        return None
    sums = glynn_sums(shape, dense, True, runner)
    if glynn.error_bound(n, sums[0], sums[1]) == math.inf:
        return None
    glynn.weigh_minors(shape, dense, sums)
    chances = np.zeros(len(weights))
    chances[free] = matrix[0, : len(free)]
    return chances


def through_minors(
    block: Block, size: int, seed: np.random.SeedSequence, runner: Runner
) -> Indices | None:
    """Row by row, in little memory. None if some minor resists scaling, or cancels."""
    shape = shape_of(block, True)
    if (dense := balanced(block, shape)) is None:
        return None
    n, rng = shape.n_rows, np.random.default_rng(seed)
    weights = dense.entries[: n * shape.stride].reshape(n, -1)[:, :n]
    chosen, used = np.empty((size, n), np.int32), np.zeros(size, np.uint64)
    for row in range(n if size else 0):
        sets, which = np.unique(used, return_inverse=True)
        is_long = glynn.seconds(max(n - row, glynn.SMALLEST), True) > 2e-3
        task = functools.partial(_next_row_chances, weights, runner if is_long else SERIAL)
        chances = list(SERIAL.map(task, sets.tolist(), "minors"))
        if any(row_chances is None for row_chances in chances):
            return None
        thresholds = np.array(chances).cumsum(axis=1)[which]
        chosen[:, row] = (thresholds <= rng.random((size, 1)) * thresholds[:, -1:]).sum(axis=1)
        used |= np.uint64(1) << chosen[:, row].astype(np.uint64)
    chosen[chosen >= min(block.row_unmatched.size, block.col_unmatched.size)] = -1
    return _by_row(block, chosen)
