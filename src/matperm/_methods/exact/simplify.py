"""Changes to a block's weights that rounding hides, and that can bring it within reach."""

import math
from typing import NamedTuple

import numpy as np

from matperm._methods.exact.balance import EPS
from matperm._methods.exact.slots import slot_logs
from matperm._methods.exact.tree.graph import merged
from matperm._methods.exact.tree.twins import entries_left, twins_of
from matperm._problem.blocks import Block, is_partial, slot_count
from matperm._problem.scaling import best_assignment
from matperm._problem.structure import FREE
from matperm._runtime.arrays import Floats, Integers
from matperm._runtime.compile import kernel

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
    """Forbid the slots whose probabilities are proven to sum to less than EPS.

    Scale a best assignment's slots to 1. An assignment that uses another slot differs from the best
    along one cycle or path through it, so the slot's probability is at most the weight of all such.
    That is its own times the chance of a random walk, once each line's other weights are divided by
    their sum where it passes 1.
    """
    logs, floor = slot_logs(block), math.log(EPS / slot_count(block))
    if logs.min(initial=np.inf, where=logs > -np.inf) - logs.max() > floor:
        return None
    col_of_row, scaling = best_assignment(block)
    n_rows, n_cols = scaling.rows.size, scaling.cols.size
    # Each pair of the best assignment is a node. Node n_rows stands for all that ends a path.
    is_paired = col_of_row != FREE
    row_node, col_node = np.where(is_paired, np.arange(n_rows), n_rows), np.full(n_cols, n_rows)
    col_node[col_of_row[is_paired]] = row_node[is_paired]
    degrees = np.diff(block.row_start)
    tails = np.concatenate([row_node.repeat(degrees), row_node, np.full(n_cols, n_rows)])
    heads = np.concatenate([col_node[block.cols], np.full(n_rows, n_rows), col_node])
    by_entry = scaling.rows.repeat(degrees) + scaling.cols[block.cols]
    scaled = logs - np.concatenate([by_entry, *scaling])
    if not ((scaled < floor) & (logs > -np.inf)).any():
        return None
    # A walk that steps past a thousand nodes may gain as many nats, unless they are balanced.
    steps = np.flatnonzero((tails != heads) & (scaled > 3 * floor))
    shifts = _balancing_shifts(tails[steps], heads[steps], np.exp(scaled[steps]), n_rows)
    scaled += shifts[heads] - shifts[tails]
    weights = np.where(tails != heads, np.exp(np.maximum(scaled, floor)), 0.0)
    for nodes in (tails, heads) if is_partial(block) else (tails,):
        floor -= np.log(np.maximum(np.bincount(nodes, weights)[:n_rows], 1)).sum()
    is_dropped = (scaled < floor - 1) & (logs > -np.inf)
    return Simpler(np.where(is_dropped, -np.inf, logs), 0.0, EPS) if is_dropped.any() else None


def _balancing_shifts(tails: Integers, heads: Integers, weights: Floats, n_nodes: int) -> Floats:
    """Logs that bring each node's weight out near its weight in, by Osborne's rule at half pace."""
    shifts = np.zeros(n_nodes + 1)
    for _ in range(_BALANCING_ROUNDS):
        out, into = (np.bincount(nodes, weights, n_nodes + 1) + EPS for nodes in (tails, heads))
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
    change += 2 * EPS * (np.abs(equal[is_allowed]).max() + 2 * np.abs(shifts).max())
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
