"""A block by dynamic programming over subsets, with its layers in chunks that threads share."""

import functools
import math
from collections.abc import Callable

import numpy as np

from matperm._algorithms.answers import Answer
from matperm._algorithms.exact import modular
from matperm._algorithms.exact.dense import Shape, aligned, answer_of, balanced, by_row, shape_of
from matperm._algorithms.exact.subsets import layers as subsets
from matperm._algorithms.exact.subsets import residues
from matperm._algorithms.exact.subsets.layers import Layers
from matperm._algorithms.interface import COUNT, Allowance, Candidate, Goal, OpenBlock, Probe
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.lanes import WIDTH
from matperm._problem.blocks import Block, is_partial
from matperm._runtime.work import SERIAL, Runner

_STATES_PER_CHUNK = 1 << 18


def subsets_candidate(opened: OpenBlock, goal: Goal, probe: Probe) -> Candidate | None:
    block = opened.block
    shape, n_layers = shape_of(block, False), _layer_count(block, goal)
    passes = subsets.passes(shape, goal.marginals)
    updates, entries = passes * subsets.updates_per_pass(shape), shape.n_rows * shape.stride
    if updates == math.inf:
        return None
    work = {"subset update": updates, "subset pass": passes, "scaled entry": entries}
    if goal.name == COUNT:
        if residues.updates(block) == math.inf:
            return None
        batches, n_layers = math.ceil((n_primes := modular.primes_needed(block)) / WIDTH), WIDTH
        work = {"subset residue update": batches * residues.updates(block), "residue pass": batches}
        work |= modular.conversion_work(opened.integers, n_primes)
        entries += WIDTH * opened.integers.size
    elif goal.draws:
        if n_layers == 1:
            work = {"subset scalar update": (4 + shape.n_cols) * 2.0**shape.n_cols}
        else:
            # Writing every layer to fresh memory takes about as long again.
            work = {operation: 2 * times for operation, times in work.items()}
        work["drawn choice"] = shape.n_rows * goal.draws
    size = 8.0 * (subsets.layer_start(shape, n_layers) + entries)
    return Subsets(opened, goal, work | {"block setup": 1}, size)


def _layer_count(block: Block, goal: Goal) -> int:
    if goal.draws and not is_partial(block):
        return 1
    return subsets.layer_count(shape_of(block, False), goal.marginals or goal.draws > 0)


class Subsets(Candidate):
    """It gives no result only if the block resists scaling."""

    def sharers(self, threads: int, slots: int) -> int:
        is_serial = self.goal.name == COUNT or _layer_count(self.opened.block, self.goal) == 1
        return 1 if is_serial else threads

    def answer(self, runner: Runner, allowance: Allowance) -> Answer | None:
        if (layers := _forward(self.opened, self.goal, runner)) is None:
            return None
        result, marginals = subsets.result(layers), self.goal.marginals
        if marginals:
            _back(layers, runner)
        return answer_of(self.opened.block, layers.shape, layers.dense, result, marginals)

    def draw(self, runner: Runner, allowance: Allowance) -> Indices | None:
        if (layers := _forward(self.opened, self.goal, runner)) is None:
            return None

        def draw(uniforms: Floats) -> Indices:
            chosen = np.empty(uniforms.shape, np.int32)
            subsets.draw(layers, uniforms, chosen)
            return by_row(self.opened.block, chosen)

        return self.draw_in_chunks(draw, layers.shape.n_rows, runner)

    def count(self, runner: Runner, allowance: Allowance) -> int:
        block = self.opened.block
        primes, found = modular.primes(modular.primes_needed(block), WIDTH), list[float]()
        tally, field = residues.new_tally(block), modular.with_inverses(primes)
        for _, weights in modular.residue_batches(self.opened.integers, primes, WIDTH):
            tally.weights[:], tally.primes[:] = weights, field[:, len(found) :][:, :WIDTH]
            residues.fill_first(tally)
            _over_rows(tally.shape, functools.partial(residues.add_rows, tally), 1, runner)
            found += tally.layer[(tally.is_reached.size - 1) * WIDTH :][:WIDTH].tolist()
        return int(modular.reconstruct(found, primes))


def _forward(opened: OpenBlock, goal: Goal, runner: Runner) -> Layers | None:
    shape = shape_of(opened.block, False)
    if (dense := balanced(opened, shape)) is None:
        return None
    n_layers = _layer_count(opened.block, goal)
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
    shape, size = layers.shape, subsets.derivatives_size(layers.shape)

    def derivatives_of(row: int, first: int, last: int) -> Floats:
        subsets.step_back(layers, row, first, last, derivatives := aligned(size))
        return derivatives[:size]

    def take_back(row: int, last: int) -> None:
        if last > row + 1:
            return subsets.rows_back(layers, aligned(size), row, last)
        parts = _over_states(shape, functools.partial(derivatives_of, row), runner)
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
