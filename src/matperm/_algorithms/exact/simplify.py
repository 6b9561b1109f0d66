"""Changes to a block's weights that rounding hides, and that can bring it within reach."""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.assignment.best import Scaling, best_assignment
from matperm._algorithms.exact.slots import slot_logs
from matperm._algorithms.exact.tree.graph import merged
from matperm._algorithms.exact.tree.twins import entries_left, twins_of
from matperm._kernels.arrays import EPSILON, Floats, Indices, Integers
from matperm._kernels.compile import kernel
from matperm._problem.blocks import FREE, Block, is_partial, slot_count

_BALANCING_ROUNDS = 12
# Merging saves little in a sparser block.
_FEWEST_ENTRIES_PER_LINE = 4
# Logs that agree to this are taken for equal, if they then agree to the next.
_GRID, _LARGEST_CHANGE = 2.0**-24, 5e-13


class Simpler(NamedTuple):
    """Other logs for a block's slots, with the same probabilities."""

    logs: Floats
    taken_out: float  # From the log permanent
    error: float


def without_negligible(block: Block) -> Simpler | None:
    """Forbid the slots whose probabilities are proven to sum to less than EPSILON.

    Scale a best assignment's slots to 1. An assignment that uses another slot differs from the best
    along one cycle or path through it, so the slot's probability is at most the weight of all such.
    That is its own times the chance of a random walk, once each line's other weights are divided by
    their sum where it passes 1.
    """
    logs, floor = slot_logs(block), math.log(EPSILON / slot_count(block))
    if logs.min(initial=np.inf, where=logs > -np.inf) - logs.max() > floor:
        return None
    col_of_row, scaling = best_assignment(block)
    scaled, is_allowed = _scaled(block, logs, scaling), logs > -np.inf
    if not (is_allowed & (scaled < floor)).any():
        return None
    nodes = _nodes(col_of_row, scaling.cols.size)
    # A walk may gain a nat at every node that it passes, unless they are balanced.
    shifts = _balancing_shifts(_steps(block, nodes, scaled, 3 * floor), col_of_row.size)
    scaling = Scaling(scaling.rows + shifts[nodes.rows], scaling.cols - shifts[nodes.cols])
    scaled = _scaled(block, logs, scaling)
    tails, heads, weights = _steps(block, nodes, scaled, floor)
    for ends in (tails, heads) if is_partial(block) else (tails,):
        floor -= np.log(np.maximum(np.bincount(ends, weights)[: col_of_row.size], 1)).sum()
    # One more nat covers rounding, and the steps that were too light to count.
    is_dropped = is_allowed & (scaled < floor - 1)
    logs[is_dropped] = -np.inf
    return Simpler(logs, 0.0, EPSILON) if is_dropped.any() else None


class _Nodes(NamedTuple):
    """Each line's pair in the best assignment, named by its row; past the rows if it has none."""

    rows: Integers
    cols: Integers


class _Steps(NamedTuple):
    """A slot leads from its row's node to its column's."""

    tails: Integers
    heads: Integers
    weights: Floats


def _scaled(block: Block, logs: Floats, scaling: Scaling) -> Floats:
    by_entry = scaling.rows.repeat(np.diff(block.row_start)) + scaling.cols[block.cols]
    scaled: Floats = logs - np.concatenate([by_entry, *scaling])
    return scaled


def _nodes(col_of_row: Indices, n_cols: int) -> _Nodes:
    paired, none = np.flatnonzero(col_of_row != FREE), col_of_row.size
    nodes = _Nodes(np.full(col_of_row.size, none), np.full(n_cols, none))
    nodes.rows[paired] = nodes.cols[col_of_row[paired]] = paired
    return nodes


def _steps(block: Block, nodes: _Nodes, scaled: Floats, lightest: float) -> _Steps:
    entries, none = np.flatnonzero(scaled[: block.logs.size] > lightest), nodes.rows.size
    rows = block.row_start.searchsorted(entries, side="right") - 1
    tails = np.concatenate([nodes.rows[rows], nodes.rows, np.full_like(nodes.cols, none)])
    heads = np.concatenate(
        [nodes.cols[block.cols[entries]], np.full_like(nodes.rows, none), nodes.cols]
    )
    weights = np.exp(np.concatenate([scaled[entries], scaled[block.logs.size :]]))
    return _Steps(tails, heads, weights * (tails != heads))


def _balancing_shifts(steps: _Steps, n_nodes: int) -> Floats:
    """Logs that bring each node's weight out near its weight in, by Osborne's rule at half pace."""
    (tails, heads, weights), shifts = steps, np.zeros(n_nodes + 1)
    for _ in range(_BALANCING_ROUNDS):
        out, into = (np.bincount(ends, weights, n_nodes + 1) + EPSILON for ends in (tails, heads))
        factors = (out / into) ** 0.25
        factors[n_nodes] = 1.0
        weights = weights * (factors[heads] / factors[tails])
        shifts += np.log(factors)
    return shifts


def with_proportional_lines_equal(block: Block) -> Simpler | None:
    """None unless that halves the entries that are left once equal lines merge."""
    shifts = np.empty(block.row_unmatched.size + block.col_unmatched.size)
    if block.logs.size < _FEWEST_ENTRIES_PER_LINE * shifts.size:
        return None
    logs = slot_logs(block)
    _shift_by_first_entries(block, logs, shifts)
    twin = twins_of(block, (np.rint(logs * (1 / _GRID)) + 0.0).view(np.int64))
    twice_left = 2 * entries_left(block, twin)
    if twice_left > block.logs.size or twice_left > entries_left(
        block, twins_of(block, slot_logs(block).view(np.int64))
    ):
        return None
    graph, is_allowed = merged(block, twin), logs > -np.inf
    equal = np.where(is_allowed, logs[graph.slot][graph.leaf_of], -np.inf)
    change = np.abs(equal[is_allowed] - logs[is_allowed]).max()
    change += 2 * EPSILON * (np.abs(equal[is_allowed]).max() + 2 * np.abs(shifts).max())
    is_close = change < _LARGEST_CHANGE
    return Simpler(equal, math.fsum(shifts), float(change * shifts.size)) if is_close else None


@kernel
def _shift_by_first_entries(block: Block, logs: Floats, shifts: Floats) -> None:
    """Bring each row's first log to 0, and then each column's. Proportional lines become equal."""
    n_rows = block.row_unmatched.size
    for line in range(shifts.size):
        shifts[line] = logs[block.row_start[line]] if line < n_rows else np.nan
    for row in range(n_rows):
        for entry in range(block.row_start[row], block.row_start[row + 1]):
            log, col = logs[entry] - shifts[row], n_rows + block.cols[entry]
            shifts[col] = log if np.isnan(shifts[col]) else shifts[col]
            logs[entry] = log - shifts[col]
    for line in range(shifts.size):
        logs[block.logs.size + line] -= shifts[line]
