"""The heaviest assignments, in order."""

import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.assignment.ranking import (
    BYTES_PER_CHOICE,
    Ranking,
    find_first,
    find_others,
    new_ranking,
)
from matperm._algorithms.split import split
from matperm._api.columns import placed_columns, shaped_columns
from matperm._api.frames import Layout, assignments_frame, layout_of
from matperm._api.pipeline import named_errors
from matperm._errors import BudgetError
from matperm._kernels.arrays import Floats
from matperm._kernels.interrupts import watching_flag
from matperm._kernels.machine import describe_bytes, usable_bytes
from matperm._problem.blocks import FEWEST_SLOTS_FOR_LONG_STEPS, FREE, Blocks
from matperm._problem.infeasible import check_feasible
from matperm._problem.problem import problem_of
from matperm._problem.weights import WeightsLike, as_weights

if TYPE_CHECKING:
    from pandas import DataFrame

# A larger k may be far more than there are, so the tables start within this size, and then grow.
_FIRST_CHOICES, _GROWTH = 1 << 23, 4
# Most entries are only scanned, which is this much quicker than a step of a search.
_SLOTS_PER_STEP = 32


@dataclass(frozen=True, repr=False, eq=False)
class Best:
    """The heaviest assignments, each once, and the heaviest first.

    Attributes:
        columns: ``columns[k, i]`` is row i's column in assignment k, after a stack's leading
            indices. Unassigned rows are masked, as in ``Samples``.
        log_weights: The natural log of each assignment's weight. Where a member of a stack has
            fewer assignments than another, the rest have ``-inf``, and all their rows are masked.
    """

    columns: NDArray[np.int32]
    log_weights: Floats
    _layout: Layout

    def to_frame(self, *, long: bool | None = None) -> "DataFrame":
        """A line for each assignment, with each row's column by its label.

        Args:
            long: Give a line for each row of each assignment instead, with the assignment's log
                weight. Sparse weights do so by default.
        """
        return assignments_frame(self.columns, self._layout, "rank", long, self.log_weights)

    def __repr__(self) -> str:
        *stack, size, n_rows = self.columns.shape
        text = f"the {size:,} heaviest assignments" if size != 1 else "the heaviest assignment"
        if stack:
            return f"<{text} of {n_rows:,} rows, for each member of a stack of shape {(*stack,)}>"
        logs = " to ".join(f"{log:.10g}" for log in self.log_weights[[0, -1][:size]])
        return f"<{text} of {n_rows:,} rows, log weight {logs}>"


def best(weights: WeightsLike, k: int = 1) -> Best:
    """The k heaviest assignments in order, or all of them if there are fewer.

    Args:
        weights: As for ``permanent``. For the cheapest under costs, give
            ``Weights(-costs, log=True)``.
        k: How many to find. Memory grows with their number times the rows.

    Raises:
        WeightsError: An entry or a shape is wrong.
        InfeasibleError: No assignment exists.
        BudgetError: There are more assignments, up to k, than memory holds.
    """
    if isinstance(k, bool) or not isinstance(k, int | numbers.Integral) or k < 1:
        raise ValueError(f"k must be a number of assignments, 1 or more, not {k!r}")
    problem = problem_of(weights := as_weights(weights))
    with named_errors(weights):
        blocks = split(problem)
    check_feasible(weights, blocks)
    ranking, count = _rank(blocks, int(k), problem.n_rows + problem.n_cols)
    placed = placed_columns(problem, blocks, ranking.local[:count])
    logs = ranking.log_weights[:, :count].copy()
    if has_gaps := len(logs) > 1 and bool(logs[:, -1].min() == -np.inf):
        placed[logs == -np.inf] = FREE
    columns = shaped_columns(weights, placed, has_gaps)
    return Best(columns, logs.reshape(columns.shape[:-1]), layout_of(weights))


def _rank(blocks: Blocks, k: int, n_lines: int) -> tuple[Ranking, int]:
    n_rows = blocks.row_start.size + 1
    # Each size costs a whole search, so the sizes are counted down from k.
    size, larger = k, []
    while size > max(2, _FIRST_CHOICES // n_rows):
        larger.append(size)
        size = max(2, size // _GROWTH)
    while True:
        ranking = new_ranking(blocks, size, n_lines)
        is_long = blocks.logs.size // _SLOTS_PER_STEP + size * n_rows >= FEWEST_SLOTS_FOR_LONG_STEPS
        watching_flag(is_long, find_first, blocks, ranking)
        count = watching_flag(is_long, find_others, blocks, ranking) if size > 1 else 1
        if count < size or size == k:
            return ranking, max(count, 1)
        size = larger.pop()
        if (needed := BYTES_PER_CHOICE * size * (n_rows + 2)) > usable_bytes():
            raise BudgetError(
                f"there are at least {count:,} assignments, and {size:,} would need about "
                f"{describe_bytes(needed)} of memory; lower k"
            )
