"""Large dense blocks: careful scaling, then chunks of Glynn's formula or of subsets."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from matperm._methods.exact import glynn, subsets
from matperm._methods.exact.balance import (
    Dense,
    Shape,
    aligned,
    balance,
    collect,
    exponentiate,
    new_dense,
    shape_of,
    shift_by_maxima,
    spread,
    unscaled,
)
from matperm._methods.exact.sums import PLAIN, Venue, glynn_sums
from matperm._methods.method import Answer, Solver
from matperm._problem.blocks import Block, slot_count
from matperm._problem.scaling import best_assignment
from matperm._runtime.arrays import Floats
from matperm._runtime.work import Runner

_TOLERANCE = 2e-3
# Sinkhorn's rounds, times the matrix's entries: a few tenths of a second.
_BALANCING_WORK = 300_000_000
_MOST_ROUNDS = 20_000
_STATES_PER_CHUNK = 1 << 18


def balance_closely(shape: Shape, dense: Dense) -> bool:
    rounds = min(_MOST_ROUNDS, 10 + _BALANCING_WORK // dense.entries.size)
    return balance(shape, dense, _TOLERANCE, rounds)


def balanced(block: Block, shape: Shape) -> Dense | None:
    """Scale by each line's maximum or, failing that, by the best assignment. None if both fail."""
    dense = new_dense(shape.n_rows, shape.stride)
    spread(block, shape, dense)
    shift_by_maxima(shape, dense)
    if exponentiate(shape, dense) and balance_closely(shape, dense):
        return dense
    spread(block, shape, dense)
    longer, shorter = sorted(best_assignment(block).scaling, key=len, reverse=True)
    dense.row_scale[: longer.size], dense.col_scale[: shape.stride] = longer, 0.0
    dense.col_scale[: shorter.size] = shorter
    return dense if exponentiate(shape, dense) and balance_closely(shape, dense) else None


def _answer(
    block: Block, shape: Shape, dense: Dense, value: float, error: float, marginals: bool
) -> Answer:
    log_value, error = unscaled(shape, dense, value, error)
    by_slot = np.empty(slot_count(block)) if marginals else None
    if by_slot is not None:
        collect(block, shape, dense, by_slot)
    return Answer(float(log_value), Solver.EXACT, float(error), float(error), marginals=by_slot)


def by_glynn(block: Block, marginals: bool, runner: Runner, venue: Venue = PLAIN) -> Answer | None:
    """None if the block resists scaling, or the terms cancel too much."""
    shape = shape_of(block, True)
    if (dense := balanced(block, shape)) is None:
        return None
    sums = glynn_sums(shape, dense, marginals, runner, venue)
    if (error := glynn.error_bound(shape.n_rows, sums[0], sums[1])) == math.inf:
        return None
    if marginals:
        glynn.weigh_minors(shape, dense, sums)
    return _answer(block, shape, dense, sums[0], error, marginals)


class Layers(NamedTuple):
    """The way forward through the subsets."""

    shape: Shape
    dense: Dense
    layers: Floats
    value: float


def _over_states(shape: Shape, task: Callable[[int, int], object], runner: Runner) -> list[object]:
    count = subsets.state_count(shape)
    step = min(count, _STATES_PER_CHUNK)
    threads = Runner(runner.threads)
    return list(threads.map(lambda first: task(first, first + step), range(0, count, step), "row"))


def _over_rows(shape: Shape, task: Callable[[int, int], None], order: int, runner: Runner) -> None:
    """Small layers go many at a time; large ones singly, so that threads can share each."""
    step = max(1, _STATES_PER_CHUNK // subsets.state_count(shape))
    firsts = range(0, shape.n_rows, step)[::order]
    for _ in Runner(1, runner.progress).map(
        lambda first: task(first, min(first + step, shape.n_rows)), firsts, "exact"
    ):
        pass


def fill_layers(block: Block, keep: bool, runner: Runner) -> Layers | None:
    """None if the block resists scaling."""
    shape = shape_of(block, False)
    if (dense := balanced(block, shape)) is None:
        return None
    layers = aligned(subsets.layer_start(shape, subsets.layer_count(shape, keep)))
    subsets.clear_borders(shape, layers, subsets.layer_count(shape, keep))
    _over_states(shape, functools.partial(subsets.fill_first, shape, dense, layers), runner)

    def add_rows(row: int, last: int) -> None:
        if last > row + 1:
            return subsets.rows_forward(shape, dense, layers, keep, row, last)
        step = functools.partial(subsets.step_forward, shape, dense, layers, row, keep)
        _over_states(shape, step, runner)

    _over_rows(shape, add_rows, 1, runner)
    value = float(layers[subsets.value_at(shape, keep)])
    return Layers(shape, dense, layers, value) if subsets.error_bound(shape, value) < 1 else None


def by_subsets(block: Block, marginals: bool, runner: Runner) -> Answer | None:
    if (filled := fill_layers(block, marginals, runner)) is None:
        return None
    shape, dense, layers, value = filled

    def slopes_of(row: int, first: int, last: int) -> Floats:
        slopes = aligned(subsets.slopes_size(shape))
        subsets.step_back(shape, dense, layers, row, first, last, slopes)
        return slopes[: subsets.slopes_size(shape)]

    def take_back(row: int, last: int) -> None:
        if last > row + 1:
            slopes = aligned(subsets.slopes_size(shape))
            return subsets.rows_back(shape, dense, layers, slopes, row, last)
        parts = _over_states(shape, functools.partial(slopes_of, row), runner)
        subsets.weigh_row(shape, dense, row, np.array(parts).sum(axis=0))

    if marginals:
        subsets.start_back(shape, layers)
        _over_rows(shape, take_back, -1, runner)
        subsets.weigh_unmatched_cols(shape, dense, layers)
    return _answer(block, shape, dense, value, subsets.error_bound(shape, value), marginals)
