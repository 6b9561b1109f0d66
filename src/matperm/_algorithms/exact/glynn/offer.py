"""A block by Glynn's formula: padded to a square, or by the formula for partial assignments."""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from matperm._algorithms.exact import modular
from matperm._algorithms.exact.balance import answer_of, balanced
from matperm._algorithms.exact.dense import (
    Shape,
    new_dense,
    optional_cols,
    padded,
    rows_of,
    shape_of,
    spread,
)
from matperm._algorithms.exact.glynn import draws, gpu, partial, signs, square
from matperm._algorithms.exact.glynn.sums import PartialSum, ResidueSum, SquareSum, add_up
from matperm._algorithms.exact.offer import PYTHON_SECONDS, Goal, Offer
from matperm._algorithms.exact.slots import with_slots
from matperm._algorithms.method import Answer
from matperm._kernels.arrays import Indices
from matperm._problem.blocks import Block, is_partial
from matperm._runtime.work import Runner

_BYTES = 1e5


def glynn_offers(block: Block, goal: Goal) -> Iterator[Offer]:
    n, m, _ = shape_of(block, False)
    if (seconds := square.block_seconds(block, goal.marginals)) < math.inf:
        if goal.whole:
            group = modular.group_size(
                n * min(int(goal.whole.values.max()), 1 << modular.PRIME_BITS - 1)
            )
            seconds *= goal.whole.n_primes * (1.1 + 4 / min(group, n))
        elif goal.draws:
            seconds = draws.seconds(n, goal.draws)
        elif _takes_gpu(n, goal):
            seconds = gpu.seconds(n)
        yield SquareOffer(block, goal, seconds + PYTHON_SECONDS, _BYTES + 12.0 * goal.draws * n)
    fits = signs.SMALLEST <= m <= signs.LARGEST and n <= partial.LONGEST
    if fits and is_partial(block) and not (goal.whole or goal.draws):
        shape = Shape(m, n + 1, padded(n + 1))
        seconds = partial.seconds(shape, optional_cols(block), goal.marginals)
        yield PartialOffer(block, goal, seconds + PYTHON_SECONDS, _BYTES + 400.0 * m * n)


def _takes_gpu(n: int, goal: Goal) -> bool:
    is_value = not (goal.marginals or goal.draws or goal.whole)
    return goal.device == "cuda" and is_value and n >= gpu.SMALLEST


class _GlynnOffer(Offer):
    """It doubts its result if the block resists scaling, or the terms cancel too much."""

    def sharers(self, threads: int, slots: int) -> int:
        return slots


class SquareOffer(_GlynnOffer):
    name: ClassVar[str] = "glynn"

    @property
    def on_gpu(self) -> bool:
        return _takes_gpu(shape_of(self.block, True).n_rows, self.goal)

    def answer(self, runner: Runner, limit: float) -> Answer | None:
        shape, marginals = shape_of(self.block, True), self.goal.marginals
        if (dense := balanced(self.block, shape)) is None:
            return None
        whole = SquareSum(
            np.empty(shape.n_rows * shape.stride), shape.n_rows, marginals, self.on_gpu
        )
        square.snap(shape, dense.entries, whole.snapped)
        sums = add_up(whole, runner, self.goal.checkpoint)
        if (error := signs.error_bound(shape, sums[0], sums[1])) == math.inf:
            return None
        if marginals:
            square.weigh_minors(shape, dense, sums)
        return answer_of(self.block, shape, dense, (sums[0], error), marginals)

    def draw(self, seed: np.random.SeedSequence, runner: Runner, limit: float) -> Indices | None:
        return draws.through_minors(self.block, self.goal.draws, seed, runner)

    def count(self, runner: Runner, limit: float) -> int:
        block, weights, shape = self.block, self.goal.whole, shape_of(self.block, True)
        assert weights is not None
        n, dense = shape.n_rows, new_dense(shape.n_rows, shape.stride)
        repeats = 2 ** (n - 1) * math.factorial(
            abs(block.row_unmatched.size - block.col_unmatched.size)
        )
        primes, residues = modular.primes(weights.n_primes), list[int]()
        for prime in primes:
            # Residues are laid out as logs would be, so -inf marks the zeros.
            spread(with_slots(block, (weights.values % prime).astype(np.float64)), shape, dense)
            entries = np.maximum(dense.entries[: n * shape.stride], 0)
            whole = ResidueSum(entries - prime * (entries > prime // 2), n, False, prime)
            (total,) = add_up(whole, runner, self.goal.checkpoint)
            residues.append(int(total) * pow(repeats, -1, prime) % prime)
        return modular.reconstruct(residues, primes)


class PartialOffer(_GlynnOffer):
    name: ClassVar[str] = "partial glynn"

    def answer(self, runner: Runner, limit: float) -> Answer | None:
        shape, marginals = shape_of(self.block, False), self.goal.marginals
        if (dense := balanced(self.block, shape)) is None:
            return None
        matrix, stays = rows_of(shape, dense).T, dense.row_unmatched[: shape.n_rows]
        whole = PartialSum.of(
            matrix, partial.Unmatched(stays, optional_cols(self.block)), marginals
        )
        sums = add_up(whole, runner, self.goal.checkpoint)
        if (error := signs.error_bound(whole.shape, sums[0], sums[1])) == math.inf:
            return None
        if marginals:
            minors = sums[2:].reshape(len(matrix), -1)[:, : matrix.shape[1]]
            matrix *= np.maximum(minors, 0)
            # Each row's own total shares its rounding errors, as the value does not.
            matrix /= matrix.sum(axis=1, keepdims=True)
            stays[stays > 0] = np.maximum(1 - matrix.sum(axis=0)[:-1], 0)[stays > 0]
        return answer_of(self.block, shape, dense, (sums[0], error), marginals)
