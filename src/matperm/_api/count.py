"""The permanent of whole numbers, to the last digit."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.interface import COUNT, Goal, OpenBlock
from matperm._algorithms.split import split
from matperm._api.pipeline import Outcomes, execute
from matperm._errors import WeightsError
from matperm._planning.methods import Method, as_method
from matperm._planning.planner import new_call
from matperm._planning.quick import count_quickly
from matperm._planning.steps import Cost
from matperm._planning.table import serves
from matperm._problem.blocks import Blocks, slot_logs
from matperm._problem.problem import Problem, member_name, problem_of
from matperm._problem.weights import Weights, WeightsLike, as_weights
from matperm._runtime.work import Workers, runner_for

_LARGEST_WHOLE_FLOAT = 2**53


def count(
    weights: WeightsLike,
    method: str | Method = "exact",
    *,
    workers: Workers = None,
    progress: bool = False,
) -> Any:
    """The permanent as an exact Python int; for a stack, an object array of them.

    Args:
        weights: As for ``permanent``, with every weight a whole number: bool, any integer type,
            Python ints of any size, or floats up to 2^53.
        method: ``"exact"``, or ``Exact(seconds=None)`` to lift the time limit.
        workers: A thread count, all usable cores by default, or an ``Executor``.
        progress: Whether long work shows a progress bar.

    Raises:
        WeightsError: The weights are logs, or one of them is not a whole number.
        BudgetError: The count would take too much time or memory.
    """
    weights, method = as_weights(weights), as_method("exact" if method == "auto" else method)
    if not serves(method, COUNT):
        raise ValueError(
            f'count is always exact, so its method must be "exact" or Exact(...), not '
            f"{method.name}; for the other methods use permanent"
        )
    runner = runner_for(workers, progress)
    if weights.log:
        raise WeightsError("count needs whole numbers, not log weights; use permanent")
    execute(counts := _Counts(weights, new_call(method, problem_of(weights), Goal(COUNT), runner)))
    totals = _totals(counts.blocks, counts.factors.tolist(), counts.integers)
    return totals.reshape(weights.shape[:-2])[()]


class _Counts(Outcomes):
    def begin(self) -> list[int]:
        self.blocks = split(self.call.problem)
        self.integers = _integers(self.weights, self.call.problem)
        self.factors = count_quickly(self.blocks, self.integers)
        return list(np.flatnonzero(self.factors == 0).tolist())

    def open(self, indices: Sequence[int]) -> list[OpenBlock]:
        blocks = super().open(indices)
        for opened in blocks:
            is_allowed = slot_logs(opened.block) > -np.inf
            opened.integers = self.integers[opened.member, opened.positions] * is_allowed
        return blocks

    def put(self, index: int, cost: Cost, outcome: int) -> None:
        self.factors[index] = outcome


def _totals(blocks: Blocks, factors: list[int], integers: NDArray[Any]) -> NDArray[Any]:
    """For each member, the product of its blocks' counts and its forced weights."""
    totals = np.zeros(len(integers), object)
    cuts = blocks.spans["member"].searchsorted(np.arange(len(integers) + 1)).tolist()
    for member, (feasible, start, stop, _) in enumerate(blocks.members.tolist()):
        if feasible:
            forced = integers[member, blocks.positions[start:stop]].tolist() if stop > start else []
            totals[member] = _product(factors[cuts[member] : cuts[member + 1]] + forced)
    return totals


def _integers(weights: Weights, problem: Problem) -> NDArray[Any]:
    """``[member, position]``, as 64-bit or Python ints. The weights are finite and nonnegative."""
    matrix, (members, stored) = weights.matrix, problem.values.shape
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data[:stored]
    sizes = {"entry": stored, "unmatched_rows": problem.n_rows, "unmatched_cols": problem.n_cols}
    parts = []
    for (name, size), part in zip(
        sizes.items(), (values, weights.unmatched_rows, weights.unmatched_cols), strict=True
    ):
        part = np.ones((members, size), bool) if part is None else part.reshape(members, size)
        if not (is_whole := _is_whole(part)).all():
            member, place = divmod(int(is_whole.argmin()), size)
            pair = (
                tuple(int(axis[0]) for axis in problem.pair_at(np.array([place])))
                if name == "entry"
                else None
            )
            raise WeightsError(
                f"{member_name(weights, member)}{name}{f' {pair}' if pair else f'[{place}]'} is "
                f"{part[member, place]}; count needs whole numbers, and those above 2^53 as ints; "
                "for other weights use permanent"
            )
        parts.append(
            np.frompyfunc(int, 1, 1)(part) if part.dtype == object else part.astype(np.uint64)
        )
    return np.hstack(parts)


def _is_whole(values: NDArray[Any]) -> NDArray[np.bool_]:
    if values.dtype.kind in "biu":
        return np.ones(values.shape, bool)
    if values.dtype.kind == "f":
        return np.asarray(
            (values == np.floor(values)) & (values <= np.longdouble(_LARGEST_WHOLE_FLOAT))
        )
    flags = [
        value == int(value)
        and not (isinstance(value, float | np.floating) and int(value) > _LARGEST_WHOLE_FLOAT)
        for value in values.flat
    ]
    return np.array(flags, bool).reshape(values.shape)


def _product(factors: list[int]) -> int:
    """In pairs, since a running product of very many factors takes quadratic time."""
    if len(factors) > 16:
        factors = [factor**times for factor, times in collections.Counter(factors).items()]
    while len(factors) > 16:
        factors = [math.prod(factors[first : first + 2]) for first in range(0, len(factors), 2)]
    return math.prod(factors)
