"""The permanent of whole numbers, to the last digit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact.modular import balanced_product
from matperm._algorithms.interface import COUNT, Goal, OpenBlock
from matperm._algorithms.split import split
from matperm._api.pipeline import Outcomes, execute
from matperm._errors import WeightsError
from matperm._kernels.arrays import items_of_ranges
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
_as_ints = np.frompyfunc(int, 1, 1)
_GOAL = Goal(COUNT)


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
    execute(counts := _Counts(weights, new_call(method, problem_of(weights), _GOAL, runner)))
    totals = _totals(counts.blocks, counts.factors, counts.integers)
    return totals.reshape(weights.matrix.shape[:-2])[()]


class _Counts(Outcomes):
    def begin(self) -> list[int]:
        self.blocks = split(self.call.problem)
        self.integers = _integers(self.weights, self.call.problem)
        self.factors = count_quickly(self.blocks, self.integers)
        return list((self.factors == 0).nonzero()[0].tolist())

    def open(self, indices: Sequence[int]) -> list[OpenBlock]:
        blocks = super().open(indices)
        for opened in blocks:
            is_allowed = slot_logs(opened.block) > -np.inf
            opened.integers = self.integers[opened.member, opened.positions] * is_allowed
        return blocks

    def put(self, index: int, cost: Cost, outcome: int) -> None:
        self.factors[index] = outcome


def _totals(blocks: Blocks, factors: NDArray[Any], integers: NDArray[Any]) -> NDArray[Any]:
    """For each member, the product of its blocks' counts and its forced weights.

    A lone matrix may have very many factors, and a stack very many members.
    """
    records, totals = blocks.members, np.zeros(len(integers), object)
    if len(integers) == 1:
        ((feasible, start, stop, _),) = records.tolist()
        if feasible:
            forced = integers[0, blocks.positions[start:stop]].tolist() if stop > start else []
            totals[0] = balanced_product(factors.tolist() + forced)
        return totals
    totals[records["feasible"] != 0] = 1
    np.multiply.at(totals, blocks.spans["member"], factors.astype(object))
    sizes = (records["forced_stop"] - records["forced_start"]) * (records["feasible"] != 0)
    members, slots = items_of_ranges(records["forced_start"], sizes)
    np.multiply.at(totals, members, integers[members, blocks.positions[slots]].astype(object))
    return totals


def _integers(weights: Weights, problem: Problem) -> NDArray[Any]:
    """``[member, position]``, as 64-bit or Python ints. The weights are finite and nonnegative."""
    matrix, (members, stored) = weights.matrix, problem.values.shape
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data[:stored]
    parts = [("entry", values, 0, stored)]
    if weights.unmatched_rows is not None and weights.unmatched_cols is not None:
        parts.append(("unmatched_rows", weights.unmatched_rows, stored, problem.n_rows))
        parts.append(
            ("unmatched_cols", weights.unmatched_cols, stored + problem.n_rows, problem.n_cols)
        )
    kind = object if any(part.dtype == object for _, part, _, _ in parts) else np.uint64
    integers = np.empty((members, stored + problem.n_rows + problem.n_cols), kind)
    integers[:, stored:] = 1
    for name, given, first, size in parts:
        part = given.reshape(members, size)
        if part.dtype.kind not in "biu" and not (is_whole := _is_whole(part)).all():
            member, place = divmod(int(is_whole.argmin()), size)
            pair = tuple(int(axis[0]) for axis in problem.pair_at(np.array([place])))
            where = f" {pair}" if name == "entry" else f"[{place}]"
            raise WeightsError(
                f"{member_name(weights, member)}{name}{where} is {part[member, place]}; count "
                "needs whole numbers, and those above 2^53 as ints; for other weights use permanent"
            )
        integers[:, first : first + size] = _as_ints(part) if kind is object else part
    return integers


def _is_whole(values: NDArray[Any]) -> NDArray[np.bool_]:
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
