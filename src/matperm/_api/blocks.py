"""The blocks of a result, as users see them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.assignment.best import best_assignment
from matperm._algorithms.assignment.ranking import log_weight
from matperm._algorithms.split import has_huge_logs
from matperm._api.frames import Layout, layout_of, line_columns, table
from matperm._api.values import Values, kind_and_method
from matperm._kernels.arrays import Floats, Integers, items_of_ranges
from matperm._problem.blocks import block_at
from matperm._problem.split import find_blocks

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False, eq=False)
class Blocks:
    """The groups of lines that compete with each other, such as a tracker's clusters.

    A pair that every assignment has is a block of its own, and so is a line that always stays
    unassigned. Blocks are numbered by their first lines, and on through the members of a stack.

    Attributes:
        rows: Each row's block, after a stack's leading indices.
        cols: Each column's block.
        log_values: Each block's log permanent. A member's blocks add up to its ``log_value``.
        kinds: Whether each block's value is ``"exact"``, an ``"estimate"`` or an
            ``"approximation"``.
    """

    rows: Integers
    cols: Integers
    log_values: Floats
    kinds: NDArray[np.str_]
    _layout: Layout

    def to_frame(self) -> "DataFrame":
        """A line for each row and column, with its label, and its block's value and kind."""
        fields = line_columns(self.rows, self.cols, self._layout)
        block = fields["block"]
        return table(fields | {"log_value": self.log_values[block], "kind": self.kinds[block]})

    def __len__(self) -> int:
        return self.log_values.size

    def __repr__(self) -> str:
        most = np.bincount(self.rows.ravel()).max(initial=0)
        return f"<{len(self):,} block{'s' * (len(self) != 1)}, of up to {most:,} rows>"


def describe_blocks(values: Values) -> Blocks:
    problem, blocks, records = values.call.problem, values.blocks, values.answers.records
    spans, members = blocks.spans, blocks.members
    stored, n_rows, n_cols = problem.values.shape[1], problem.n_rows, problem.n_cols
    of_line = np.empty((members.size, n_rows + n_cols), np.int64)
    index, slots = items_of_ranges(
        spans["slot"] + spans["n_entries"], spans["n_rows"] + spans["n_cols"]
    )
    of_line[spans["member"][index], blocks.positions[slots] - stored] = index
    member, forced = items_of_ranges(
        members["forced_start"], members["forced_stop"] - members["forced_start"]
    )
    index, positions = spans.size + np.arange(forced.size), blocks.positions[forced]
    is_pair = positions < stored
    rows, cols = problem.pair_at(positions[is_pair])
    of_line[member[is_pair], rows] = of_line[member[is_pair], n_rows + cols] = index[is_pair]
    of_line[member[~is_pair], positions[~is_pair] - stored] = index[~is_pair]

    first_lines = np.full(spans.size + forced.size, of_line.size)
    np.minimum.at(first_lines, of_line.ravel(), np.arange(of_line.size))
    order = np.argsort(first_lines)
    numbered = np.argsort(order)[of_line].reshape(*values.weights.shape[:-2], n_rows + n_cols)
    logs = np.append(records["log_value"] + _offsets(values), blocks.logs[forced])
    codes, which = np.unique(records["kind"], return_inverse=True)
    kinds = [kind_and_method(code, "exact")[0] for code in codes.tolist()]
    which = np.append(which, np.full(forced.size, codes.size))
    return Blocks(
        numbered[..., :n_rows],
        numbered[..., n_rows:],
        logs[order],
        np.array([*kinds, "exact"])[which[order]],
        layout_of(values.weights),
    )


def _offsets(values: Values) -> Floats:
    """The huge logs that ``split`` took out of each block. Any assignment shows them."""
    blocks, offsets = values.blocks, np.zeros(values.blocks.spans.size)
    if has_huge_logs(values.call.problem):
        whole = find_blocks(values.call.problem, values.call.method.keeps_diagonal)
        for index in range(offsets.size):
            before, after = block_at(whole, index), block_at(blocks, index)
            if not all(map(np.array_equal, before[2:], after[2:])):
                chosen = best_assignment(after).col_of_row
                offsets[index] = log_weight(before, chosen) - log_weight(after, chosen)
    return offsets
