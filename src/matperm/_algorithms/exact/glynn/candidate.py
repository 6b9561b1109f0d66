"""A block by Glynn's formula: padded to a square, or by the formula for partial assignments."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from matperm._algorithms.answers import Answer
from matperm._algorithms.exact import modular
from matperm._algorithms.exact.dense import (
    Dense,
    Shape,
    answer_of,
    balance_closely,
    balanced,
    by_row,
    new_dense,
    optional_cols,
    padded,
    rows_of,
    shape_of,
    slot_matrix,
)
from matperm._algorithms.exact.glynn import gpu, partial, signs, square
from matperm._algorithms.exact.glynn.sums import (
    PartialSum,
    ResidueSum,
    SquareSum,
    add_residues,
    add_up,
)
from matperm._algorithms.interface import COUNT, VALUE, Allowance, Candidate, Goal, OpenBlock, Probe
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.lanes import WIDTH
from matperm._problem.blocks import is_partial
from matperm._runtime.work import SERIAL, Runner

_BYTES = 1e5
# A smaller sum of minors is not worth sharing among workers.
_FEWEST_SHARED_MULTIPLICATIONS = 1.5e7


def square_candidate(opened: OpenBlock, goal: Goal, probe: Probe) -> Candidate | None:
    if not square.applies(opened.block):
        return None
    n, _, stride = shape_of(opened.block, True)
    products = square.multiplications(n, goal.marginals, WIDTH)
    work = {"glynn multiplication": products, "scaled entry": n * stride}
    if goal.name == COUNT:
        largest = min(int(opened.integers.max()), 1 << modular.PRIME_BITS - 1)
        # Each group of factors needs one reduction, which was timed at about four multiplications.
        slowdown = 1.1 + 4 / min(modular.group_size(n * largest), n)
        n_primes = modular.primes_needed(opened.block)
        work = {operation: n_primes * slowdown * times for operation, times in work.items()}
        work |= modular.conversion_work(opened.integers, n_primes) | {"residue pass": n_primes}
    elif goal.draws:
        work = _drawing_work(n, goal.draws)
    elif _takes_gpu(n, goal):
        work = dict(gpu.work(n))
    return SquareGlynn(opened, goal, work | {"block setup": 1}, _BYTES + 12.0 * goal.draws * n)


def partial_candidate(opened: OpenBlock, goal: Goal, probe: Probe) -> Candidate | None:
    block = opened.block
    n, m, _ = shape_of(block, False)
    if not (signs.SMALLEST <= m <= signs.LARGEST and n <= partial.LONGEST and is_partial(block)):
        return None
    shape = Shape(m, n + 1, padded(n + 1))
    updates = partial.coefficient_updates(shape, optional_cols(block), goal.marginals, WIDTH)
    work = {"glynn coefficient": updates, "block setup": 1}
    return PartialGlynn(opened, goal, work, _BYTES + 400.0 * m * n)


def _takes_gpu(n: int, goal: Goal) -> bool:
    return goal.device == "cuda" and goal.name == VALUE and n >= gpu.SMALLEST


def _minors_work(n: int) -> float:
    return square.multiplications(max(n, signs.SMALLEST), True, WIDTH)


def _drawing_work(n: int, size: int) -> dict[str, float]:
    """Draws that have used the same columns share their minors."""
    sums = {left: min(size, math.comb(n, left)) for left in range(1, n + 1)}
    products = sum(times * _minors_work(left) for left, times in sums.items())
    return {"glynn multiplication": products, "glynn minors setup": sum(sums.values())}


class _Glynn(Candidate):
    """It gives no result if the block resists scaling, or if the terms cancel too much."""

    def sharers(self, threads: int, slots: int) -> int:
        return slots

    @property
    def _width(self) -> int:
        return self.goal.checkpoint.width if self.goal.checkpoint else WIDTH

    @property
    def is_begun(self) -> bool:
        checkpoint = self.goal.checkpoint
        return bool(checkpoint and checkpoint.keys and self._first_key() in checkpoint.keys)

    def _first_key(self) -> str | None:
        dense = balanced(self.opened, self._shape, self._width)
        return None if dense is None else self._sum_of(dense).key

    @property
    def _shape(self) -> Shape:
        raise NotImplementedError

    def _sum_of(self, dense: Dense) -> SquareSum | PartialSum:
        raise NotImplementedError


class SquareGlynn(_Glynn):
    @property
    def _shape(self) -> Shape:
        return shape_of(self.opened.block, True)

    @property
    def on_gpu(self) -> bool:
        return _takes_gpu(self._shape.n_rows, self.goal)

    def _sum_of(self, dense: Dense) -> SquareSum:
        n, _, stride = shape = self._shape
        whole = SquareSum(np.empty(n * stride), n, self.goal.marginals, self.on_gpu, self._width)
        square.snap(shape, dense.entries, whole.entries)
        return whole

    def _first_key(self) -> str | None:
        return next(self._residue_sums()).key if self.goal.name == COUNT else super()._first_key()

    def _residue_sums(self) -> Iterator[ResidueSum]:
        n, _, stride = shape = self._shape
        slots = slot_matrix(self.opened.block, shape)[:n, :n]
        primes = modular.primes(modular.primes_needed(self.opened.block))
        for (prime,), by_slot in modular.residue_batches(self.opened.integers, primes, 1):
            residues = np.zeros((n, stride))
            # NO_SLOT reads the zero at the end.
            residues[:, :n] = np.append(modular.centred(by_slot, prime), 0)[slots]
            yield ResidueSum(residues.ravel(), shape, prime, self._width)

    def answer(self, runner: Runner, allowance: Allowance) -> Answer | None:
        shape, marginals = self._shape, self.goal.marginals
        if (dense := balanced(self.opened, shape, self._width)) is None:
            return None
        sums = add_up(self._sum_of(dense), runner, self.goal.checkpoint)
        if (error := signs.error_bound(shape, sums[0], sums[1])) == math.inf:
            return None
        if marginals:
            square.weigh_minors(shape, dense, sums)
        return answer_of(self.opened.block, shape, dense, (sums[0], error), marginals)

    def count(self, runner: Runner, allowance: Allowance) -> int:
        n, shorter, _ = shape_of(self.opened.block, False)
        # The sum has each assignment once for each sign pattern and order of the added columns.
        repeats, residues = 2 ** (n - 1) * math.factorial(n - shorter), dict[int, int]()
        for whole in self._residue_sums():
            total = add_residues(whole, runner, self.goal.checkpoint)
            residues[whole.prime] = total * pow(repeats, -1, whole.prime) % whole.prime
        return int(modular.reconstruct(list(residues.values()), list(residues)))

    def draw(self, runner: Runner, allowance: Allowance) -> Indices | None:
        """Each row in turn takes its column by the minors of what is left."""
        block, shape, size = self.opened.block, self._shape, self.goal.draws
        if (dense := balanced(self.opened, shape)) is None:
            return None
        n, rng = shape.n_rows, np.random.default_rng(self.opened.seed)
        weights = rows_of(shape, dense)[:n]
        chosen, used = np.empty((size, n), np.int32), np.zeros(size, np.uint64)
        for row in range(n):
            sets, which = np.unique(used, return_inverse=True)
            is_long = _minors_work(n - row) > _FEWEST_SHARED_MULTIPLICATIONS
            task = functools.partial(_next_row_chances, weights, runner if is_long else SERIAL)
            chances = list(SERIAL.map(task, sets.tolist(), "minors"))
            if any(row_chances is None for row_chances in chances):
                return None
            thresholds = np.array(chances).cumsum(axis=1)[which]
            chosen[:, row] = (thresholds <= rng.random((size, 1)) * thresholds[:, -1:]).sum(axis=1)
            used |= np.uint64(1) << chosen[:, row].astype(np.uint64)
        chosen[chosen >= min(block.row_unmatched.size, block.col_unmatched.size)] = -1
        return by_row(block, chosen)


def _next_row_chances(weights: Floats, runner: Runner, used: int) -> Floats | None:
    """Each column's chance for the first row that is left, once these columns are used."""
    free = [col for col in range(len(weights)) if not used >> col & 1]
    n = max(len(free), signs.SMALLEST)
    shape, dense = Shape(n, n, padded(n)), new_dense(n, padded(n))
    dense.entries[:], matrix = 0.0, rows_of(shape, dense)
    matrix[:n], matrix[: len(free), : len(free)] = np.eye(n), weights[-len(free) :, free]
    if not balance_closely(shape, dense):
        return None
    whole = SquareSum(np.empty(n * shape.stride), n, True)
    square.snap(shape, dense.entries, whole.entries)
    sums = add_up(whole, runner)
    if signs.error_bound(shape, sums[0], sums[1]) == math.inf:
        return None
    square.weigh_minors(shape, dense, sums)
    chances = np.zeros(len(weights))
    chances[free] = matrix[0, : len(free)]
    return chances


class PartialGlynn(_Glynn):
    @property
    def _shape(self) -> Shape:
        return shape_of(self.opened.block, False)

    def _sum_of(self, dense: Dense) -> PartialSum:
        matrix, stays = rows_of(self._shape, dense).T, dense.row_unmatched[: self._shape.n_rows]
        unmatched = partial.Unmatched(stays, optional_cols(self.opened.block))
        return PartialSum.of(matrix, unmatched, self.goal.marginals, self._width)

    def answer(self, runner: Runner, allowance: Allowance) -> Answer | None:
        shape, marginals = self._shape, self.goal.marginals
        if (dense := balanced(self.opened, shape, self._width)) is None:
            return None
        sums = add_up(whole := self._sum_of(dense), runner, self.goal.checkpoint)
        if (error := signs.error_bound(whole.shape, sums[0], sums[1])) == math.inf:
            return None
        if marginals:
            matrix, stays = rows_of(shape, dense).T, whole.unmatched.cols
            minors = sums[2:].reshape(len(matrix), -1)[:, : matrix.shape[1]]
            matrix *= np.maximum(minors, 0)
            # A row's own total has the same rounding errors as its terms, so it divides best.
            matrix /= matrix.sum(axis=1, keepdims=True)
            stays[stays > 0] = np.maximum(1 - matrix.sum(axis=0)[:-1], 0)[stays > 0]
        return answer_of(self.opened.block, shape, dense, (sums[0], error), marginals)
