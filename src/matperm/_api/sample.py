"""Random assignments, each with probability in proportion to its weight."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.interface import DRAWS, Goal, OpenBlock
from matperm._algorithms.split import split
from matperm._api.pipeline import Outcomes, execute
from matperm._errors import option
from matperm._kernels.arrays import Indices
from matperm._kernels.compile import hot_kernel
from matperm._kernels.random import Seed, draw_seeds, generator_for
from matperm._planning.methods import Method, as_method
from matperm._planning.planner import new_call
from matperm._planning.quick import draw_quickly
from matperm._planning.steps import Call, Cost
from matperm._planning.table import serves
from matperm._problem.blocks import FREE, Blocks
from matperm._problem.infeasible import infeasible_error
from matperm._problem.problem import Problem, problem_of
from matperm._problem.weights import Weights, WeightsLike, as_weights
from matperm._runtime.machine import describe_bytes, usable_bytes
from matperm._runtime.work import Workers, runner_for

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
        BudgetError: Exact draws were asked for, and would take too much time or memory.
    """
    weights, method = as_weights(weights), _drawing_method(method)
    generator, runner = generator_for(rng), runner_for(workers, progress)
    problem = problem_of(weights)
    size = _checked_size(size, problem)
    execute(
        draws := _Draws(weights, new_call(method, problem, Goal(DRAWS, size), runner), generator)
    )
    placed = np.full((len(problem.values), size, problem.n_rows), FREE, np.int32)
    _place(problem, draws.blocks, draws.columns, placed)
    shaped: Any = placed.reshape(*weights.shape[:-2], size, problem.n_rows)
    if weights.unmatched_rows is not None or problem.n_rows > problem.n_cols:
        shaped = mask_unassigned(shaped)
    return Samples(shaped, draws.kind)


def mask_unassigned(columns: Indices) -> "np.ma.MaskedArray[Any, Any]":
    """Mask unassigned rows in place. Indexing ignores a mask, and would read -1 as a column."""
    is_unassigned = columns == FREE
    np.putmask(columns, is_unassigned, np.iinfo(columns.dtype).max)
    return np.ma.MaskedArray(columns, is_unassigned, fill_value=FREE)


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
        if np.count_nonzero(is_feasible := self.blocks.members["feasible"]) < is_feasible.size:
            raise infeasible_error(self.weights, int(is_feasible.argmin()))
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


@hot_kernel
def _place(problem: Problem, blocks: Blocks, local: Indices, placed: Indices) -> None:
    """Write the blocks' draws, and the forced pairs, under the input's own rows and columns."""
    stored, positions = problem.values.shape[1], blocks.positions
    first_col = stored + problem.n_rows
    for index in range(blocks.spans.size):
        span = blocks.spans[index]
        member, first_row = span["member"], span["row"]
        rows_slot = span["slot"] + span["n_entries"]
        cols_slot = rows_slot + span["n_rows"]
        for draw in range(len(local)):
            for line in range(span["n_rows"]):
                chosen, row = local[draw, first_row + line], positions[rows_slot + line] - stored
                if chosen != FREE:
                    placed[member, draw, row] = positions[cols_slot + chosen] - first_col
    for member in range(blocks.members.size):
        record, row = blocks.members[member], 0
        # Forced slots are in the order of their rows.
        for position in positions[record["forced_start"] : record["forced_stop"]]:
            if position >= stored:
                continue
            if problem.row_start.size:
                while problem.row_start[row + 1] <= position:
                    row += 1
                col = problem.cols[position]
            else:
                row, col = position // problem.n_cols, position % problem.n_cols
            for draw in range(len(local)):
                placed[member, draw, row] = col
