"""Many small blocks in one compiled loop, each by Glynn's formula or by subsets."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.answers import Answers, Kind, new_answers
from matperm._algorithms.exact import modular
from matperm._algorithms.exact.dense import (
    Dense,
    Shape,
    aligned,
    balance,
    collect,
    exponentiate,
    new_dense,
    orient,
    shape_of,
    shift_by_maxima,
    spread,
    unscaled,
)
from matperm._algorithms.exact.glynn import signs, square
from matperm._algorithms.exact.subsets import layers as subsets
from matperm._algorithms.exact.subsets.residues import Residues, count_cheap
from matperm._kernels.arrays import Floats, Indices, Integers, Plain, Records
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.lanes import WIDTH, trailing_zeros
from matperm._problem.blocks import Block, Blocks, block_at

# Rough balance mostly keeps a small block's terms from cancelling. If not, close balance is tried.
_ROUGH, _CLOSE, _ROUNDS = 0.5, 0.02, 400
# A block whose shorter side is this long is beyond any allowance, by either algorithm.
NEVER_CHEAP = 32
WHOLE = 0, 1  # The only part of one
# Counts return to Python after this many blocks, so that Ctrl-C is heard.
_BLOCKS_PER_SLICE = 500


class BlockAllowance(NamedTuple):
    """The work that each block may take, and the weight of each operation in that work."""

    most: float
    glynn_multiplication: float
    subset_update: float
    subset_pass: float
    scaled_entry: float
    is_for_value: bool = False  # Whether ``most`` leaves out the further work of marginals


@hot
def _work_by_glynn(block: Block, marginals: bool, allowance: BlockAllowance) -> float:
    if not square.applies(block):
        return np.inf
    n, _, stride = shape_of(block, True)
    products = square.multiplications(n, marginals, WIDTH)
    return products * allowance.glynn_multiplication + n * stride * allowance.scaled_entry


@hot
def _work_by_subsets(shape: Shape, marginals: bool, allowance: BlockAllowance) -> float:
    each = subsets.updates_per_pass(shape) * allowance.subset_update + allowance.subset_pass
    scaling = shape.n_rows * shape.stride * allowance.scaled_entry
    return subsets.passes(shape, marginals) * each + scaling


def cheap_work(blocks: Blocks, marginals: bool, allowance: BlockAllowance) -> Floats:
    """Each block's work if ``solve_cheap_blocks`` would try it, and infinity if not."""
    work = np.empty(blocks.spans.size)
    _count_work(blocks, marginals, allowance, work)
    return work


@hot_kernel
def _count_work(blocks: Blocks, marginals: bool, allowance: BlockAllowance, out: Floats) -> None:
    for index in range(blocks.spans.size):
        out[index] = _choose(block_at(blocks, index), marginals, allowance)[0]


class Room(NamedTuple):
    """Arrays that serve block after block, and the largest block that they fit."""

    n_rows: int
    stride: int
    dense: Dense
    tables: signs.Tables
    snapped: Floats  # For Glynn's formula, like the next
    sums: Floats
    layers: Floats  # For subsets, like the next
    derivatives: Floats
    # The part of Glynn's sum to take, and their number. After the last, ``sums`` has the total.
    part: tuple[int, int]


@hot
def _choose(block: Block, marginals: bool, allowance: BlockAllowance) -> tuple[float, bool]:
    """The least work, infinite if it passes the allowance, and whether Glynn's formula has it."""
    by_glynn, shape = _work_by_glynn(block, marginals, allowance), shape_of(block, False)
    least = counted = min(by_glynn, _work_by_subsets(shape, marginals, allowance))
    if allowance.is_for_value and least > allowance.most:
        counted = min(
            _work_by_glynn(block, False, allowance), _work_by_subsets(shape, False, allowance)
        )
    return least if counted <= allowance.most else np.inf, by_glynn == least


@hot
def needs(block: Block, marginals: bool, allowance: BlockAllowance) -> tuple[Shape, bool, int]:
    """The block's shape, empty if it is too costly; ``_choose``'s choice; and its layers' size."""
    work, is_square = _choose(block, marginals, allowance)
    if work == np.inf:
        return Shape(0, 0, 0), False, 0
    shape = shape_of(block, is_square)
    n_layers = subsets.layer_count(shape, marginals)
    return shape, is_square, 0 if is_square else subsets.layer_start(shape, n_layers)


def solve_cheap_blocks(
    blocks: Blocks, answers: Answers, first: int, last: int, allowance: BlockAllowance
) -> None:
    """Answer those of ``blocks.spans[first:last]`` whose work is within the allowance.

    Marginals are computed if ``answers`` has room for them. A block that resists scaling stays
    open, like the costly ones. Ctrl-C waits for this, so keep the allowance small.
    """
    # A first call on large blocks should not wait to compile a kernel that has nothing to do.
    if blocks.logs.size < NEVER_CHEAP**2 or _has_short_side(blocks.spans[first:last]):
        _solve_cheap_blocks(blocks[:], answers[:], first, last, allowance[:])


def _has_short_side(spans: Records) -> bool:
    return bool((np.minimum(spans["n_rows"], spans["n_cols"]) < NEVER_CHEAP).any())


@kernel
def _solve_cheap_blocks(
    plain_blocks: Plain, plain_answers: Plain, first: int, last: int, prices: Plain
) -> None:
    blocks, answers = Blocks(*plain_blocks), Answers(*plain_answers)
    allowance = BlockAllowance(*prices)
    marginals = answers.marginals.size > 0
    n_rows = stride = layers_size = 0
    while first < last:
        shape, _, needed = needs(block_at(blocks, first), marginals, allowance)
        n_rows, stride = max(n_rows, shape.n_rows), max(stride, shape.stride)
        layers_size = max(layers_size, needed)
        room = new_room(
            Shape(n_rows, stride, stride), layers_size, marginals, blocks.logs[:0], WHOLE
        )
        first = _solve_in(room, blocks, answers, (first, last), allowance)


@jitable
def new_room(
    shape: Shape, layers_size: int, marginals: bool, sums: Floats, part: tuple[int, int]
) -> Room:
    """Glynn's formula keeps its sums in the given array, unless that is empty."""
    n_rows, _, stride = shape
    dense, tables = new_dense(n_rows, stride), square.new_tables(stride, marginals)
    # One allocation serves all four arrays, since a small call would notice more.
    size = stride * stride + WIDTH * (stride + 1)
    floats = aligned(3 * size + layers_size)
    sums = sums if sums.size else floats[size:]
    derivatives, layers = floats[2 * size :], floats[3 * size :]
    return Room(n_rows, stride, dense, tables, floats, sums, layers, derivatives, part)


@hot
def _solve_in(
    room: Room, blocks: Blocks, answers: Answers, span: tuple[int, int], allowance: BlockAllowance
) -> int:
    """Return the first block of the span that does not fit the room, or the span's end."""
    marginals = answers.marginals.size > 0
    for index in range(*span):
        block = block_at(blocks, index)
        shape, is_square, needed = needs(block, marginals, allowance)
        if shape.n_rows > room.n_rows or shape.stride > room.stride or needed > room.layers.size:
            return index
        is_loaded = shape.n_rows > 0 and _load(block, shape, room.dense)
        if is_loaded and solve_loaded(shape, is_square, room, answers, index) and marginals:
            collect(block, shape, room.dense, answers.marginals[blocks.spans[index]["slot"] :])
    return span[1]


@hot
def _load(block: Block, shape: Shape, dense: Dense) -> bool:
    spread(block, shape, dense, -np.inf)
    shift_by_maxima(shape, dense)
    return exponentiate(shape, dense)


@hot
def solve_loaded(shape: Shape, is_square: bool, room: Room, answers: Answers, index: int) -> bool:
    """Record the dense matrix's value, if it can be trusted. Any marginals replace the matrix."""
    marginals = answers.marginals.size > 0
    for tolerance in (_ROUGH, _CLOSE):
        if not balance(shape, room.dense, tolerance, _ROUNDS, WIDTH):
            break
        if is_square:
            value, error = _by_glynn(shape, room, marginals)
        else:
            value, error = _by_subsets(shape, room, marginals)
        if error < np.inf:
            record = answers.records[index]
            record["log_value"], record["below"] = unscaled(shape, room.dense, value, error)
            record["above"], record["kind"] = record["below"], Kind.EXACT.value
            return True
        if room.part[1] > 1:  # The parts of a sum must all be of one matrix.
            break
    return False


@hot
def _by_subsets(shape: Shape, room: Room, marginals: bool) -> tuple[float, float]:
    layers = subsets.Layers(shape, room.dense, room.layers, subsets.layer_count(shape, marginals))
    value, error = _forward(layers)
    if marginals and error < np.inf:
        subsets.start_back(layers)
        subsets.rows_back(layers, room.derivatives, 0, shape.n_rows)
        subsets.weigh_unmatched_cols(layers)
    return value, error


@hot
def _by_glynn(shape: Shape, room: Room, marginals: bool) -> tuple[float, float]:
    (part, n_parts), sums = room.part, room.sums
    if part < n_parts:
        step = signs.tile_count(shape.n_rows) >> trailing_zeros(n_parts)
        tiles = signs.Tiles(room.snapped, shape, part * step, (part + 1) * step)
        square.snap(shape, room.dense.entries, tiles.entries)
        if marginals:
            square.sum_minors(tiles, room.tables, sums)
        else:
            square.sum_tiles(tiles, room.tables, sums)
        if n_parts > 1:
            return 0.0, np.inf
    error = signs.error_bound(shape, sums[0], sums[1])
    if marginals and error < np.inf:
        square.weigh_minors(shape, room.dense, sums)
    return sums[0], error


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
    blocks: Blocks,
    span: tuple[int, int],
    allowance: BlockAllowance,
    rng: np.random.Generator,
    draws: Draws,
) -> None:
    """Draw exactly for those blocks in the span whose layers are within the allowance."""
    for index in range(*span):
        block = block_at(blocks, index)
        shape = shape_of(block, False)
        if _work_by_subsets(shape, False, allowance) > allowance.most:
            continue
        dense, n_layers = new_dense(shape.n_rows, shape.stride), subsets.layer_count(shape, True)
        layers = subsets.Layers(
            shape, dense, aligned(subsets.layer_start(shape, n_layers)), n_layers
        )
        is_loaded = _load(block, shape, dense) and balance(shape, dense, _ROUGH, _ROUNDS, WIDTH)
        if is_loaded and _forward(layers)[1] < np.inf:
            uniforms, chosen = np.empty((1, shape.n_rows)), np.empty((1, shape.n_rows), np.int32)
            for draw in range(draws.columns.shape[0]):
                for row in range(shape.n_rows):
                    uniforms[0, row] = rng.random()
                subsets.draw(layers, uniforms, chosen)
                orient(block, chosen, draws.columns[draw : draw + 1], blocks.spans[index]["row"])
            draws.is_drawn[index] = True


def count_cheap_blocks(
    blocks: Blocks, integers: NDArray[Any], allowance: BlockAllowance, residue_updates: float
) -> NDArray[Any]:
    """Each block's count as an int, or 0 if it is left open. Weights are ``[member, position]``.

    A count is read off its float if the error leaves one integer, and is found by residues if not.
    """
    answers = new_answers(blocks, False)
    for first in range(0, blocks.spans.size, _BLOCKS_PER_SLICE):
        last = min(first + _BLOCKS_PER_SLICE, blocks.spans.size)
        solve_cheap_blocks(blocks, answers, first, last, allowance)
    n_unsure = _read_off(answers.records, sure := np.zeros(blocks.spans.size, np.int64))
    counts: NDArray[Any] = sure.astype(object)
    if n_unsure and integers.dtype != object:
        logs = answers.records["log_value"]
        unsure = np.flatnonzero((answers.records["kind"] != 0) & (sure == 0))
        for indices in np.array_split(unsure, unsure.size // _BLOCKS_PER_SLICE + 1):
            n_primes = modular.prime_count(logs[indices].max())
            counts[indices] = _by_residues(blocks, integers, indices, n_primes, residue_updates)
    return counts


@hot_kernel
def _read_off(records: Records, counts: Integers) -> int:
    """Write the counts that their floats determine, and return how many floats do not."""
    n_unsure = 0
    for index in range(records.size):
        record = records[index]
        value = math.exp(min(record["log_value"], 40.0))
        if record["kind"] and value * (record["above"] + 1e-14) < 0.25:
            counts[index] = int(value + 0.5)
        elif record["kind"]:
            n_unsure += 1
    return n_unsure


def _by_residues(
    blocks: Blocks, words: NDArray[Any], indices: Integers, n_primes: int, allowance: float
) -> NDArray[Any]:
    primes = modular.primes(n_primes, WIDTH)
    residues = np.zeros((len(primes) // WIDTH, indices.size, WIDTH))
    for batch, found in zip(np.reshape(primes, (-1, WIDTH)).tolist(), residues, strict=True):
        count_cheap(
            blocks, words, Residues(indices, modular.with_inverses(batch), found), allowance
        )
    return np.asarray(
        modular.reconstruct(np.hstack(list(residues))[:, :n_primes], primes[:n_primes])
    )
