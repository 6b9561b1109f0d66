"""Random assignments, each with probability in proportion to its weight."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.interface import DRAWS, Goal, OpenBlock
from matperm._algorithms.split import split
from matperm._api.columns import placed_columns, shaped_columns
from matperm._api.frames import Layout, assignments_frame, layout_of
from matperm._api.pipeline import Outcomes, execute
from matperm._errors import option
from matperm._kernels.arrays import Indices
from matperm._kernels.machine import describe_bytes, usable_bytes
from matperm._kernels.random import Seed, draw_seeds, generator_for
from matperm._planning.methods import Method, as_method
from matperm._planning.planner import new_call
from matperm._planning.quick import draw_quickly
from matperm._planning.steps import Call, Cost
from matperm._planning.table import serves
from matperm._problem.infeasible import check_feasible
from matperm._problem.problem import Problem, problem_of
from matperm._problem.weights import Weights, WeightsLike, as_weights
from matperm._runtime.work import Workers, runner_for

if TYPE_CHECKING:
    from pandas import DataFrame

_BYTES_PER_CHOICE = 13


@dataclass(frozen=True, repr=False, eq=False)
class Samples:
    """Random assignments.

    Attributes:
        columns: ``columns[k, i]`` is row i's column in draw k, after a stack's leading indices. If
            rows may stay unassigned it is a masked array. ``filled()`` gives -1 for those rows, and
            the index under the mask is out of range, so ``y[columns]`` raises ``IndexError``.
        kind: ``"exact"`` for exact independent draws, or ``"approximation"`` if any came from a
            Markov chain.
    """

    columns: NDArray[np.int32]
    kind: str
    _layout: Layout

    def to_frame(self, *, long: bool | None = None) -> "DataFrame":
        """A line for each draw, with each row's column by its label.

        Args:
            long: Give a line for each row of each draw instead. Sparse weights do so by default.
        """
        return assignments_frame(self.columns, self._layout, "draw", long)

    def __repr__(self) -> str:
        *stack, size, n_rows = self.columns.shape
        each = f" for each member of a stack of shape {tuple(stack)}" if stack else ""
        how = "exact" if self.kind == "exact" else "approximation by a Markov chain"
        return f"<{size:,} draw{'s' * (size != 1)} of {n_rows:,} rows' columns{each}, {how}>"


def sample(  # noqa: PLR0913
    weights: WeightsLike,
    size: int,
    method: str | Method = "auto",
    *,
    rng: Seed = None,
    workers: Workers = None,
    progress: bool = False,
) -> Samples:
    """Draw assignments, each with probability in proportion to the product of its weights.

    Args:
        weights: As for ``permanent``.
        size: How many to draw.
        method: ``"auto"`` draws exactly where that fits its ``seconds``, and near-exactly beyond.
            ``"exact"`` forbids approximate draws, and ``"estimate"`` prefers them.
        rng: A seed or a NumPy Generator; None for fresh randomness.
        workers: A thread count, all usable cores by default, or an ``Executor``.
        progress: Whether long work shows a progress bar.

    Raises:
        WeightsError: An entry or a shape is wrong.
        InfeasibleError: No assignment exists.
        BudgetError: Exact draws were asked for, and would take too much time or memory; or a
            Markov chain has not mixed within the budget.
    """
    weights, method = as_weights(weights), _drawing_method(method)
    generator, runner = generator_for(rng), runner_for(workers, progress)
    problem = problem_of(weights)
    size = _checked_size(size, problem)
    execute(
        draws := _Draws(weights, new_call(method, problem, Goal(DRAWS, size), runner), generator)
    )
    columns = shaped_columns(weights, placed_columns(problem, draws.blocks, draws.columns))
    return Samples(columns, draws.kind, layout_of(weights))


def _drawing_method(method: str | Method) -> Method:
    method = as_method(method)
    if not serves(method, DRAWS):
        raise ValueError(
            f"{method.name} cannot draw; use "
            + option('"auto"', method="auto")
            + ', "exact" or "estimate"'
        )
    return method


def _checked_size(size: object, problem: Problem) -> int:
    if isinstance(size, bool) or not isinstance(size, numbers.Integral) or int(size) < 0:
        raise ValueError(f"size must be a number of draws, 0 or more, not {size!r}")
    needed = _BYTES_PER_CHOICE * int(size) * len(problem.values) * (problem.n_rows + 1)
    if needed > usable_bytes():
        raise ValueError(
            f"{size} draws would need about {describe_bytes(needed)} of memory; lower size, and "
            "call again with the same Generator as rng"
        )
    return int(size)


class _Draws(Outcomes):
    def __init__(self, weights: Weights, call: Call, rng: np.random.Generator) -> None:
        super().__init__(weights, call)
        self._rng, self.kind = rng, "exact"

    def begin(self) -> list[int]:
        self.blocks = split(self.call.problem)
        check_feasible(self.weights, self.blocks)
        is_drawn, self.columns = draw_quickly(self.call, self.blocks, self._rng)
        are_all = np.count_nonzero(is_drawn) == is_drawn.size
        return [] if are_all else np.flatnonzero(~is_drawn).tolist()

    def open(self, indices: Sequence[int]) -> list[OpenBlock]:
        blocks = super().open(indices)
        for opened, seed in zip(blocks, draw_seeds(self._rng, len(blocks)).tolist(), strict=True):
            opened.seed = np.random.SeedSequence(seed)
        return blocks

    def put(self, index: int, cost: Cost, outcome: Indices) -> None:
        first = self.blocks.spans[index]["row"]
        self.columns[:, first : first + outcome.shape[1]] = outcome
        if cost.method != "exact":
            self.kind = "approximation"
