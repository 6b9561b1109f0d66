"""The quick pass: small blocks, in one compiled loop."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact.balance import balance, exponentiate, shift_by_maxima, unscaled
from matperm._algorithms.exact.dense import (
    Dense,
    Shape,
    aligned,
    collect,
    new_dense,
    orient,
    shape_of,
    spread,
)
from matperm._algorithms.exact.glynn import signs, square
from matperm._algorithms.exact.subsets import layers as subsets
from matperm._algorithms.method import Answers, Job, Kind, OpenBlock, open_blocks
from matperm._kernels.arrays import Floats, Indices, Records
from matperm._kernels.compile import hot, hot_kernel, kernel
from matperm._problem.blocks import Block, Blocks, block_at

# About what a costlier block spends in Python before its work starts.
QUICK_SECONDS = 1.5e-3
# Rough balance is enough to keep a small block's terms from cancelling.
_TOLERANCE, _ROUNDS = 0.25, 400
# A shorter side this long takes a second or so by either algorithm.
_NEVER_CHEAP = 32


def cost_per_slot(job: Job) -> float:
    """For ``Method.cost_per_slot``: as if each member were one block."""
    side = min(job.problem.n_rows, job.problem.n_cols)
    # A larger member is quick only if it falls apart, and then mostly into tiny blocks.
    return 3e-9 if side < 10 else 3e-9 * 1.7 ** (side - 10) if side <= 22 else 1e-7


@hot
def _seconds(block: Block, marginals: bool) -> tuple[float, float]:
    """The model's time by Glynn's formula, and by subsets; infinite where one does not apply."""
    return square.block_seconds(block, marginals), subsets.seconds(
        shape_of(block, False), marginals
    )


def cheap_prices(blocks: Blocks, marginals: bool, seconds: float) -> tuple[Floats, list[OpenBlock]]:
    """Each block's time if ``solve_cheap_blocks`` would try it, else infinity; and those others."""
    prices = np.empty(blocks.spans.size)
    _price(blocks, marginals, seconds, prices)
    return prices, open_blocks(blocks, np.flatnonzero(prices == np.inf).tolist())


@hot_kernel
def _price(blocks: Blocks, marginals: bool, seconds: float, out: Floats) -> None:
    for index in range(blocks.spans.size):
        least = min(_seconds(block_at(blocks, index), marginals))
        out[index] = least if least <= seconds else np.inf


class _Room(NamedTuple):
    """Arrays that serve block after block, and the largest block that they fit."""

    n_rows: int
    stride: int
    dense: Dense
    tables: signs.Tables
    scratch: Floats  # Snapped entries, or layers
    sums: Floats  # Or slopes


@hot
def _choose(block: Block, marginals: bool, seconds: float) -> tuple[Shape, bool, int]:
    """The block's shape, whether it is for Glynn's formula, and its scratch; 0 if too costly."""
    by_glynn, by_subsets = _seconds(block, marginals)
    is_square = by_glynn < by_subsets
    if min(by_glynn, by_subsets) > seconds:
        return Shape(0, 0, 0), False, 0
    shape = shape_of(block, is_square)
    if is_square:
        return shape, True, shape.n_rows * shape.stride
    return shape, False, subsets.layer_start(shape, subsets.layer_count(shape, marginals))


def solve_cheap_blocks(
    blocks: Blocks, answers: Answers, first: int, last: int, seconds: float
) -> None:
    """Answer those of ``blocks.spans[first:last]`` that the cost model puts within ``seconds``.

    Marginals are computed if ``answers`` has room for them. A block that resists scaling stays
    open, like the costly ones. Ctrl-C waits for this, so keep ``seconds`` to milliseconds.
    """
    # A first call on large blocks should not wait to compile a kernel that has nothing to do.
    if blocks.logs.size < _NEVER_CHEAP**2 or _has_short_side(blocks.spans[first:last]):
        _solve_cheap_blocks(blocks, answers, first, last, seconds)


def _has_short_side(spans: Records) -> bool:
    return bool((np.minimum(spans["n_rows"], spans["n_cols"]) < _NEVER_CHEAP).any())


@kernel
def _solve_cheap_blocks(
    blocks: Blocks, answers: Answers, first: int, last: int, seconds: float
) -> None:
    marginals = answers.marginals.size > 0
    n_rows = stride = scratch = 0
    while first < last:
        shape, _, needed = _choose(block_at(blocks, first), marginals, seconds)
        n_rows, stride = max(n_rows, shape.n_rows), max(stride, shape.stride)
        scratch = max(scratch, needed)
        dense, tables = new_dense(n_rows, stride), square.new_tables(stride, marginals)
        room = _Room(n_rows, stride, dense, tables, aligned(scratch), aligned(2 * stride * stride))
        first = _solve_in(room, blocks, answers, (first, last), seconds)


@hot
def _solve_in(
    room: _Room, blocks: Blocks, answers: Answers, span: tuple[int, int], seconds: float
) -> int:
    """Return the first block of the span that does not fit the room, or the span's end."""
    marginals, dense = answers.marginals.size > 0, room.dense
    for index in range(*span):
        block = block_at(blocks, index)
        shape, is_square, needed = _choose(block, marginals, seconds)
        if shape.n_rows > room.n_rows or shape.stride > room.stride or needed > room.scratch.size:
            return index
        if not (needed and _load(block, shape, dense)):
            continue
        if is_square:
            value, error = _by_glynn(shape, room, marginals)
        else:
            layers = subsets.Layers(
                shape, dense, room.scratch, subsets.layer_count(shape, marginals)
            )
            value, error = _forward(layers)
            if marginals:
                subsets.start_back(layers)
                subsets.rows_back(layers, room.sums, 0, shape.n_rows)
                subsets.weigh_unmatched_cols(layers)
        if error < np.inf:
            record = answers.records[index]
            record["log_value"], record["below"] = unscaled(shape, dense, value, error)
            record["above"], record["kind"] = record["below"], Kind.EXACT.value
            if marginals:
                collect(block, shape, dense, answers.marginals[blocks.spans[index]["slot"] :])
    return span[1]


@hot
def _load(block: Block, shape: Shape, dense: Dense) -> bool:
    spread(block, shape, dense)
    shift_by_maxima(shape, dense)
    return exponentiate(shape, dense) and balance(shape, dense, _TOLERANCE, _ROUNDS)


@hot
def _by_glynn(shape: Shape, room: _Room, marginals: bool) -> tuple[float, float]:
    tiles, sums = signs.Tiles(room.scratch, shape, 0, signs.tile_count(shape.n_rows)), room.sums
    square.snap(shape, room.dense.entries, tiles.a)
    if marginals:
        square.sum_minors(tiles, room.tables, sums)
        square.weigh_minors(shape, room.dense, sums)
    else:
        square.sum_tiles(tiles, room.tables, sums)
    return sums[0], signs.error_bound(shape, sums[0], sums[1])


@hot
def _forward(layers: subsets.Layers) -> tuple[float, float]:
    subsets.clear_borders(layers)
    subsets.fill_first(layers, 0, subsets.state_count(layers.shape))
    subsets.rows_forward(layers, 0, layers.shape.n_rows)
    return subsets.result(layers)


class Draws(NamedTuple):
    is_drawn: NDArray[np.bool_]  # By block
    columns: Indices  # [draw, span["row"] + row]: a column of the block, or -1


@kernel
def draw_cheap_blocks(
    blocks: Blocks, span: tuple[int, int], seconds: float, rng: np.random.Generator, draws: Draws
) -> None:
    """Draw exactly for those blocks in the span whose set-up is within ``seconds``.

    A draw takes about 40 ns for each line of a block's longer side.
    """
    for index in range(*span):
        block = block_at(blocks, index)
        shape = shape_of(block, False)
        if subsets.seconds(shape, False) > seconds:
            continue
        dense, n_layers = new_dense(shape.n_rows, shape.stride), subsets.layer_count(shape, True)
        layers = subsets.Layers(
            shape, dense, aligned(subsets.layer_start(shape, n_layers)), n_layers
        )
        if _load(block, shape, dense) and _forward(layers)[1] < np.inf:
            uniforms, chosen = np.empty((1, shape.n_rows)), np.empty((1, shape.n_rows), np.int32)
            for draw in range(draws.columns.shape[0]):
                for row in range(shape.n_rows):
                    uniforms[0, row] = rng.random()
                subsets.draw(layers, uniforms, chosen)
                orient(block, chosen, draws.columns[draw : draw + 1], blocks.spans[index]["row"])
            draws.is_drawn[index] = True
