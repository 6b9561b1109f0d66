"""Random assignments, each with probability in proportion to its weight."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact.offer import SECONDS_PER_CHOICE
from matperm._algorithms.exact.quick import Draws, draw_cheap_blocks
from matperm._algorithms.exact.settings import Exact
from matperm._algorithms.method import Method, open_blocks
from matperm._algorithms.split import split
from matperm._api.pipeline import named_errors
from matperm._errors import option
from matperm._kernels.arrays import Indices
from matperm._kernels.compile import hot_kernel
from matperm._kernels.random import Seed, draw_seeds, generator_for
from matperm._planning.estimate_settings import Budgeted
from matperm._planning.table import as_method
from matperm._problem.blocks import FREE, Blocks
from matperm._problem.infeasible import infeasible_error
from matperm._problem.problem import Problem, problem_of
from matperm._problem.weights import WeightsLike, as_weights
from matperm._runtime.machine import describe_bytes, usable_bytes
from matperm._runtime.work import Runner, Workers, runner_for

# A block is drawn from in the quick pass if it is set up in this time.
_CHEAP_SECONDS = 3e-4
_MOST_CHEAP_LINES = 50
_SECONDS_PER_CALL = 0.2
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
    with named_errors(weights):
        blocks = split(problem)
        if np.count_nonzero(is_feasible := blocks.members["feasible"]) < is_feasible.size:
            raise infeasible_error(weights, int(is_feasible.argmin()))
        draws, kind = _draw_quickly(blocks, problem, size, generator), "exact"
        if np.count_nonzero(draws.is_drawn) < draws.is_drawn.size:
            kind = _draw_the_rest(method, blocks, draws, generator, runner)
    placed = np.full((len(problem.values), size, problem.n_rows), FREE, np.int32)
    _place(problem, blocks, draws.columns, placed)
    shaped: Any = placed.reshape(*weights.shape[:-2], size, problem.n_rows)
    if weights.unmatched_rows is not None or problem.n_rows > problem.n_cols:
        shaped = mask_unassigned(shaped)
    return Samples(shaped, kind)


def mask_unassigned(columns: Indices) -> "np.ma.MaskedArray[Any, Any]":
    """Mask unassigned rows in place. Indexing ignores a mask, and would read -1 as a column."""
    is_unassigned = columns == FREE
    np.putmask(columns, is_unassigned, np.iinfo(columns.dtype).max)
    return np.ma.MaskedArray(columns, is_unassigned, fill_value=FREE)


def _drawing_method(method: str | Method) -> Budgeted | Exact:
    method = as_method(method)
    if not isinstance(method, Budgeted | Exact):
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


def _draw_quickly(blocks: Blocks, problem: Problem, size: int, rng: np.random.Generator) -> Draws:
    count = blocks.spans.size
    draws = Draws(np.full(count, size == 0), np.empty((size, blocks.row_start.size), np.int32))
    lines = min(max(problem.n_rows, problem.n_cols), _MOST_CHEAP_LINES)
    step = int(_SECONDS_PER_CALL / (_CHEAP_SECONDS + size * lines * SECONDS_PER_CHOICE))
    # With very many draws no block is cheap, and Python's time for each no longer counts.
    for first in range(0, count, step) if size and step else ():
        draw_cheap_blocks(blocks, (first, min(first + step, count)), _CHEAP_SECONDS, rng, draws)
    return draws


def _draw_the_rest(
    method: Budgeted | Exact, blocks: Blocks, draws: Draws, rng: np.random.Generator, runner: Runner
) -> str:
    """Return the kind."""
    # Imported here, so that a small call in a fresh process does not load every method.
    from matperm._planning.draws import draw_blocks

    indices = np.flatnonzero(~draws.is_drawn)
    opened, seeds = open_blocks(blocks, indices.tolist()), draw_seeds(rng, indices.size).tolist()
    drawn = draw_blocks(method, opened, len(draws.columns), seeds, runner)
    for first, (columns, _) in zip(blocks.spans["row"][indices].tolist(), drawn, strict=True):
        draws.columns[:, first : first + columns.shape[1]] = columns
    return "exact" if all(is_exact for _, is_exact in drawn) else "approximation"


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
