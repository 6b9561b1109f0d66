"""The quick pass: small blocks, in one compiled loop."""

import numpy as np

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
from matperm._runtime.arrays import Floats
from matperm._runtime.compile import hot, jitable, kernel

# About what a costlier block spends in Python before its work starts.
QUICK_SECONDS = 1.5e-3
_EXACT = int(Solver.EXACT)
# Rough balance is enough to keep a small block's terms from cancelling.
_TOLERANCE, _ROUNDS = 0.2, 400


def cost_per_slot(job: Job) -> float:
    """For ``Method.cost_per_slot``: as if each member were one block."""
    side = min(job.problem.n_rows, job.problem.n_cols)
    return 5e-9 if side < 10 else 5e-9 * 1.7 ** (min(side, 22) - 10)


@jitable
def dense_seconds(block: Block, marginals: bool) -> tuple[float, float]:
    """The model's time by Glynn's formula, and by subsets; infinite where one does not apply."""
    shape = shape_of(block, False)
    by_glynn = by_subsets = np.inf
    if glynn.SMALLEST <= shape.n_rows <= glynn.LARGEST and can_be_square(block):
        by_glynn = glynn.seconds(shape.n_rows, marginals)
    if shape.n_cols <= subsets.LARGEST:
        by_subsets = subsets.seconds(shape, marginals)
    return by_glynn, by_subsets


@kernel
def solve_cheap_blocks(
    blocks: Blocks, answers: Answers, first: int, last: int, seconds: float
) -> None:
    """Answer those of ``blocks.spans[first:last]`` that the cost model puts within ``seconds``.

    Marginals are computed if ``answers`` has room for them. A block that resists scaling stays
    open, like the costly ones. Ctrl-C waits for this, so keep ``seconds`` to milliseconds.
    """
    marginals = answers.marginals.size > 0
    n_rows = stride = 0
    dense, tables = new_dense(n_rows, stride), glynn.new_tables(n_rows, marginals)
    scratch = sums = np.empty(0, np.float64)
    for index in range(first, last):
        block = block_at(blocks, index)
        by_glynn, by_subsets = dense_seconds(block, marginals)
        if min(by_glynn, by_subsets) > seconds:
            continue
        square = by_glynn < by_subsets
        shape = shape_of(block, square)
        if shape.n_rows > n_rows or shape.stride > stride:
            n_rows, stride = max(n_rows, shape.n_rows), max(stride, shape.stride)
            dense, tables = new_dense(n_rows, stride), glynn.new_tables(stride, marginals)
            sums = aligned(2 * stride * stride)
        needed = shape.n_rows * shape.stride
        if not square:
            needed = subsets.layer_start(shape, subsets.layer_count(shape, marginals))
        if scratch.size < needed:
            scratch = aligned(needed)
        if not _load(block, shape, dense):
            continue
        if square:
            value, error = _by_glynn(shape, dense, marginals, tables, scratch, sums)
        else:
            value, error = _by_subsets(shape, dense, marginals, scratch, sums)
        if error < np.inf:
            record = answers.records[index]
            record["log_value"], record["below"] = unscaled(shape, dense, value, error)
            record["above"], record["solver"] = record["below"], _EXACT
            if marginals:
                collect(block, shape, dense, answers.marginals[blocks.spans[index]["slot"] :])


@hot
def _load(block: Block, shape: Shape, dense: Dense) -> bool:
    spread(block, shape, dense)
    shift_by_maxima(shape, dense)
    return exponentiate(shape, dense) and balance(shape, dense, _TOLERANCE, _ROUNDS)


@hot
def _by_glynn(
    shape: Shape, dense: Dense, marginals: bool, tables: glynn.Tables, snapped: Floats, sums: Floats
) -> tuple[float, float]:
    n = shape.n_rows
    glynn.snap(shape, dense.entries, snapped)
    if marginals:
        glynn.sum_minors(snapped, n, 0, glynn.tile_count(n), tables, sums)
        glynn.weigh_minors(shape, dense, sums)
    else:
        glynn.sum_tiles(snapped, n, 0, glynn.tile_count(n), tables, sums)
    return sums[0], glynn.error_bound(n, sums[0], sums[1])


@hot
def _by_subsets(
    shape: Shape, dense: Dense, marginals: bool, layers: Floats, slopes: Floats
) -> tuple[float, float]:
    first, last = 0, subsets.state_count(shape)
    subsets.clear_borders(shape, layers, subsets.layer_count(shape, marginals))
    subsets.fill_first(shape, dense, layers, first, last)
    for row in range(shape.n_rows):
        subsets.step_forward(shape, dense, layers, row, marginals, first, last)
    value = layers[subsets.value_at(shape, marginals)]
    if marginals:
        subsets.start_back(shape, layers)
        for row in range(shape.n_rows - 1, -1, -1):
            subsets.step_back(shape, dense, layers, row, first, last, slopes)
            subsets.weigh_row(shape, dense, row, slopes)
        subsets.weigh_unmatched_cols(shape, dense, layers)
    return value, subsets.error_bound(shape, value)
