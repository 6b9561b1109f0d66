"""The layers of one block, in chunks that threads share."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np

from matperm._algorithms.exact import modular
from matperm._algorithms.exact.balance import answer_of, balanced
from matperm._algorithms.exact.dense import Shape, aligned, by_row, shape_of
from matperm._algorithms.exact.offer import (
    PYTHON_SECONDS,
    SECONDS_PER_CHOICE,
    Goal,
    Offer,
    draw_in_chunks,
)
from matperm._algorithms.exact.slots import slot_logs, with_slots
from matperm._algorithms.exact.subsets import layers as subsets
from matperm._algorithms.exact.subsets import residues
from matperm._algorithms.exact.subsets.layers import Layers
from matperm._algorithms.method import Answer
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.lanes import WIDTH
from matperm._problem.blocks import Block, is_partial
from matperm._runtime.work import SERIAL, Runner

_STATES_PER_CHUNK = 1 << 18


def subsets_offers(block: Block, goal: Goal) -> Iterator[Offer]:
    shape = shape_of(block, False)
    seconds, n_layers = subsets.seconds(shape, goal.marginals), _layer_count(block, goal)
    if seconds == math.inf or (goal.whole and goal.whole.values.dtype == object):
        return
    if goal.whole:
        seconds, n_layers = residues.seconds(block) * math.ceil(goal.whole.n_primes / WIDTH), WIDTH
    elif goal.draws:
        seconds = subsets.square_seconds(shape) if n_layers == 1 else 2 * seconds
        seconds += shape.n_rows * goal.draws * SECONDS_PER_CHOICE
    size = 8.0 * (subsets.layer_start(shape, n_layers) + shape.n_rows * shape.stride)
    if seconds < math.inf:
        yield SubsetsOffer(block, goal, seconds + PYTHON_SECONDS, size)


def _layer_count(block: Block, goal: Goal) -> int:
    if goal.draws and not is_partial(block):
        return 1
    return subsets.layer_count(shape_of(block, False), goal.marginals or goal.draws > 0)


class SubsetsOffer(Offer):
    """It doubts its result only if the block resists scaling."""

    name: ClassVar[str] = "subsets"

    def sharers(self, threads: int, slots: int) -> int:
        return 1 if self.goal.whole or _layer_count(self.block, self.goal) == 1 else threads

    def answer(self, runner: Runner, limit: float) -> Answer | None:
        if (layers := _forward(self.block, self.goal, runner)) is None:
            return None
        result = subsets.result(layers)
        if self.goal.marginals:
            _back(layers, runner)
        return answer_of(self.block, layers.shape, layers.dense, result, self.goal.marginals)

    def draw(self, seed: np.random.SeedSequence, runner: Runner, limit: float) -> Indices | None:
        if (layers := _forward(self.block, self.goal, runner)) is None:
            return None

        def draw(uniforms: Floats) -> Indices:
            chosen = np.empty(uniforms.shape, np.int32)
            subsets.draw(layers, uniforms, chosen)
            return by_row(self.block, chosen)

        return draw_in_chunks(draw, (self.goal.draws, layers.shape.n_rows), seed, runner)

    def count(self, runner: Runner, limit: float) -> int:
        whole = self.goal.whole
        assert whole is not None
        slots = np.where(slot_logs(self.block) > -np.inf, np.arange(whole.values.size), -np.inf)
        places = with_slots(self.block, slots)
        primes, found = modular.primes(whole.n_primes, WIDTH), list[int]()
        for first in range(0, len(primes), WIDTH):
            moduli = modular.with_inverses(primes[first : first + WIDTH])
            tally = residues.new_tally(places, whole.values, moduli)
            _over_rows(tally.shape, functools.partial(residues.add_rows, tally), 1, runner)
            found += map(int, tally.layer[(tally.is_reached.size - 1) * WIDTH :][:WIDTH])
        return modular.reconstruct(found, primes)


def _forward(block: Block, goal: Goal, runner: Runner) -> Layers | None:
    shape = shape_of(block, False)
    if (dense := balanced(block, shape)) is None:
        return None
    n_layers = _layer_count(block, goal)
    layers = Layers(shape, dense, aligned(subsets.layer_start(shape, n_layers)), n_layers)

    def add_rows(row: int, last: int) -> None:
        if last > row + 1:
            return subsets.rows_forward(layers, row, last)
        _over_states(shape, functools.partial(subsets.step_forward, layers, row), runner)

    if n_layers == 1:
        _over_states(shape, functools.partial(subsets.fill_square, layers), SERIAL)
    else:
        subsets.clear_borders(layers)
        _over_states(shape, functools.partial(subsets.fill_first, layers), runner)
        _over_rows(shape, add_rows, 1, runner)
    return layers if subsets.result(layers)[1] < math.inf else None


def _back(layers: Layers, runner: Runner) -> None:
    """Replace the weights by their probabilities."""
    shape, size = layers.shape, subsets.slopes_size(layers.shape)

    def slopes_of(row: int, first: int, last: int) -> Floats:
        subsets.step_back(layers, row, first, last, slopes := aligned(size))
        return slopes[:size]

    def take_back(row: int, last: int) -> None:
        if last > row + 1:
            return subsets.rows_back(layers, aligned(size), row, last)
        parts = _over_states(shape, functools.partial(slopes_of, row), runner)
        subsets.weigh_row(shape, layers.dense, row, np.array(parts).sum(axis=0))

    subsets.start_back(layers)
    _over_rows(shape, take_back, -1, runner)
    subsets.weigh_unmatched_cols(layers)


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
