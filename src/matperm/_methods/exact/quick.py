"""The quick pass: small blocks, in one compiled loop."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._methods.exact import glynn, subsets
from matperm._methods.exact.balance import (
    Dense,
    Shape,
    aligned,
    balance,
    can_be_square,
    collect,
    exponentiate,
    new_dense,
    shape_of,
    shift_by_maxima,
    spread,
    unscaled,
)
from matperm._methods.method import Answers, Job, Solver
from matperm._problem.blocks import Block, Blocks, block_at
from matperm._runtime.arrays import Floats, Indices
from matperm._runtime.compile import hot, hot_kernel, jitable, kernel

# About what a costlier block spends in Python before its work starts.
QUICK_SECONDS = 1.5e-3
# Rough balance is enough to keep a small block's terms from cancelling.
_TOLERANCE, _ROUNDS = 0.25, 400
_SECONDS_PER_ENTRY = 4e-9


def cost_per_slot(job: Job) -> float:
    """For ``Method.cost_per_slot``: as if each member were one block."""
    side = min(job.problem.n_rows, job.problem.n_cols)
    # A larger member is quick only if it falls apart, and then mostly into tiny blocks.
    return 3e-9 if side < 10 else 3e-9 * 1.7 ** (side - 10) if side <= 22 else 1e-7


@jitable
def dense_seconds(block: Block, marginals: bool) -> tuple[float, float]:
    """The model's time by Glynn's formula, and by subsets; infinite where one does not apply."""
    shape = shape_of(block, False)
    by_glynn = by_subsets = np.inf
    if glynn.SMALLEST <= shape.n_rows <= glynn.LARGEST and can_be_square(block):
        by_glynn = glynn.seconds(shape.n_rows, marginals)
    if shape.n_cols <= subsets.LARGEST:
        by_subsets = subsets.seconds(shape, marginals)
    scaling = _SECONDS_PER_ENTRY * shape.n_rows * shape.stride
    return by_glynn + scaling, by_subsets + scaling


@hot_kernel
def cheap_seconds(blocks: Blocks, marginals: bool, seconds: float, out: Floats) -> None:
    """Each block's cost if ``solve_cheap_blocks`` would try it, and infinity if not."""
    for index in range(blocks.spans.size):
        by_glynn, by_subsets = dense_seconds(block_at(blocks, index), marginals)
        out[index] = min(by_glynn, by_subsets) if min(by_glynn, by_subsets) <= seconds else np.inf


class _Room(NamedTuple):
    """Arrays that serve block after block, and the largest block that they fit."""

    n_rows: int
    stride: int
    dense: Dense
    tables: glynn.Tables
    scratch: Floats  # Snapped entries, or layers
    sums: Floats  # Or slopes


@hot
def _choose(block: Block, marginals: bool, seconds: float) -> tuple[Shape, bool, int]:
    """The block's shape, whether it is for Glynn's formula, and its scratch; 0 if too costly."""
    by_glynn, by_subsets = dense_seconds(block, marginals)
    square = by_glynn < by_subsets
    if min(by_glynn, by_subsets) > seconds:
        return Shape(0, 0, 0), False, 0
    shape = shape_of(block, square)
    if square:
        return shape, square, shape.n_rows * shape.stride
    return shape, square, subsets.layer_start(shape, subsets.layer_count(shape, marginals))


@kernel
def solve_cheap_blocks(
    blocks: Blocks, answers: Answers, first: int, last: int, seconds: float
) -> None:
    """Answer those of ``blocks.spans[first:last]`` that the cost model puts within ``seconds``.

    Marginals are computed if ``answers`` has room for them. A block that resists scaling stays
    open, like the costly ones. Ctrl-C waits for this, so keep ``seconds`` to milliseconds.
    """
    marginals = answers.marginals.size > 0
    n_rows = stride = scratch = 0
    while first < last:
        shape, _, needed = _choose(block_at(blocks, first), marginals, seconds)
        n_rows, stride = max(n_rows, shape.n_rows), max(stride, shape.stride)
        scratch = max(scratch, needed)
        dense, tables = new_dense(n_rows, stride), glynn.new_tables(stride, marginals)
        room = _Room(n_rows, stride, dense, tables, aligned(scratch), aligned(2 * stride * stride))
        first = _solve_in(room, blocks, answers, first, last, seconds)


@hot
def _solve_in(
    room: _Room, blocks: Blocks, answers: Answers, first: int, last: int, seconds: float
) -> int:
    """Return the first block that does not fit the room, or ``last``."""
    marginals, dense = answers.marginals.size > 0, room.dense
    for index in range(first, last):
        block = block_at(blocks, index)
        shape, square, needed = _choose(block, marginals, seconds)
        if shape.n_rows > room.n_rows or shape.stride > room.stride or needed > room.scratch.size:
            return index
        if not (needed and _load(block, shape, dense)):
            continue
        if square:
            value, error = _by_glynn(shape, room, marginals)
        else:
            value = _forward(shape, dense, room.scratch, marginals)
            error = subsets.error_bound(shape, value)
            if marginals:
                _back(shape, dense, room.scratch, room.sums)
        if error < np.inf:
            record = answers.records[index]
            record["log_value"], record["below"] = unscaled(shape, dense, value, error)
            record["above"], record["solver"] = record["below"], Solver.EXACT.value
            if marginals:
                collect(block, shape, dense, answers.marginals[blocks.spans[index]["slot"] :])
    return last


@hot
def _load(block: Block, shape: Shape, dense: Dense) -> bool:
    spread(block, shape, dense)
    shift_by_maxima(shape, dense)
    return exponentiate(shape, dense) and balance(shape, dense, _TOLERANCE, _ROUNDS)


@hot
def _by_glynn(shape: Shape, room: _Room, marginals: bool) -> tuple[float, float]:
    n, snapped, sums = shape.n_rows, room.scratch, room.sums
    glynn.snap(shape, room.dense.entries, snapped)
    if marginals:
        glynn.sum_minors(snapped, n, 0, glynn.tile_count(n), room.tables, sums)
        glynn.weigh_minors(shape, room.dense, sums)
    else:
        glynn.sum_tiles(snapped, n, 0, glynn.tile_count(n), room.tables, sums)
    return sums[0], glynn.error_bound(n, sums[0], sums[1])


@hot
def _forward(shape: Shape, dense: Dense, layers: Floats, keep: bool) -> float:
    subsets.clear_borders(shape, layers, subsets.layer_count(shape, keep))
    subsets.fill_first(shape, dense, layers, 0, subsets.state_count(shape))
    subsets.rows_forward(shape, dense, layers, keep, 0, shape.n_rows)
    return float(layers[subsets.value_at(shape, keep)])


@hot
def _back(shape: Shape, dense: Dense, layers: Floats, slopes: Floats) -> None:
    subsets.start_back(shape, layers)
    subsets.rows_back(shape, dense, layers, slopes, 0, shape.n_rows)
    subsets.weigh_unmatched_cols(shape, dense, layers)


@kernel
def draw_cheap_blocks(
    blocks: Blocks,
    first: int,
    last: int,
    seconds: float,
    rng: np.random.Generator,
    drawn: NDArray[np.bool_],
    columns: Indices,
) -> None:
    """Draw exactly for those of ``blocks.spans[first:last]`` whose set-up is within ``seconds``.

    For each, set ``drawn[index]``, and ``columns[draw, span["row"] + row]`` to a column of the
    block or -1. A draw takes about 40 ns for each line of a block's longer side.
    """
    for index in range(first, last):
        block = block_at(blocks, index)
        shape = shape_of(block, False)
        if dense_seconds(block, False)[1] > seconds:
            continue
        dense = new_dense(shape.n_rows, shape.stride)
        layers = aligned(subsets.layer_start(shape, subsets.layer_count(shape, True)))
        if not _load(block, shape, dense):
            continue
        if subsets.error_bound(shape, _forward(shape, dense, layers, True)) < np.inf:
            uniforms, chosen = np.empty((1, shape.n_rows)), np.empty((1, shape.n_rows), np.int32)
            for draw in range(columns.shape[0]):
                for row in range(shape.n_rows):
                    uniforms[0, row] = rng.random()
                subsets.draw(shape, dense, layers, uniforms, chosen)
                subsets.orient(block, chosen, columns[draw : draw + 1], blocks.spans[index]["row"])
            drawn[index] = True
