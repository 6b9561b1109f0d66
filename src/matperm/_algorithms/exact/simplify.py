"""Changes to a block's weights that rounding hides, and that can bring it within reach."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from matperm._algorithms.answers import Answer, Answers, Kind
from matperm._algorithms.assignment.best import Scaling
from matperm._algorithms.exact.tree.graph import entries_left, merged, scan_work, twins_of
from matperm._algorithms.interface import Candidate, Goal, OpenBlock, Probe
from matperm._algorithms.split import split_block
from matperm._kernels.arrays import EPSILON, Floats, Indices, Integers
from matperm._kernels.compile import kernel
from matperm._problem.blocks import (
    FREE,
    Block,
    Blocks,
    is_partial,
    slot_count,
    slot_logs,
    slot_range,
)

_BYTES_PER_SLOT = 40.0
_BALANCING_ROUNDS = 12
# Merging saves little in a sparser block.
_FEWEST_ENTRIES_PER_LINE = 4
# Logs are matched on a coarse grid, and are made equal only if none then changes by more than this.
_GRID, _LARGEST_CHANGE = 2.0**-24, 5e-13


class Simpler(NamedTuple):
    """Other logs for a block's slots, with the same probabilities."""

    logs: Floats
    taken_out: float  # From the log permanent
    error: float


def rescaled_candidate(opened: OpenBlock, goal: Goal, probe: Probe) -> Candidate | None:
    return _candidate(with_proportional_lines_equal, opened, goal, probe)


def pruned_candidate(opened: OpenBlock, goal: Goal, probe: Probe) -> Candidate | None:
    return _candidate(without_negligible, opened, goal, probe)


def _candidate(
    simplify: Callable[[OpenBlock], Simpler | None], opened: OpenBlock, goal: Goal, probe: Probe
) -> Candidate | None:
    work, size = scan_work(opened.block), _BYTES_PER_SLOT * slot_count(opened.block)
    if not (probe.affords(work) and (simpler := simplify(opened))):
        return None
    blocks = split_block(opened.block, simpler.logs)
    return Simplified(opened, goal, work, size, work, simpler=simpler, blocks=blocks)


@dataclass(frozen=True, kw_only=True)
class Simplified(Candidate):
    """A simplified block, as the independent pieces that it falls into."""

    simpler: Simpler
    blocks: Blocks  # Their positions are the block's slots

    @property
    def pieces(self) -> Blocks:
        return self.blocks

    @property
    def _forced(self) -> slice:
        return slice(self.blocks.members[0]["forced_start"], self.blocks.members[0]["forced_stop"])

    def assemble(self, outcomes: Any) -> Answer | Indices:
        return self._draws_from(outcomes) if self.goal.draws else self._answer_from(outcomes)

    def _answer_from(self, answers: Answers) -> Answer:
        pieces, (records, by_slot), marginals = self.blocks, answers, None
        if self.goal.marginals:
            used = slot_range(pieces, records.size - 1)[1] if records.size else 0
            marginals = np.zeros(slot_count(self.opened.block))
            marginals[pieces.positions[:used]] = by_slot[:used]
            marginals[pieces.positions[self._forced]] = 1.0
        taken_out = self.simpler.taken_out, pieces.members[0]["offset"]
        logs = np.concatenate([records["log_value"], pieces.logs[self._forced], taken_out])
        rounding = 2 * EPSILON * np.abs(logs).sum()
        error = float(self.simpler.error + records["above"].sum() + rounding)
        return Answer(math.fsum(logs), Kind.EXACT, error, error, marginals=marginals)

    def _draws_from(self, draws: list[Indices]) -> Indices:
        block, pieces = self.opened.block, self.blocks
        n_entries, n_rows = block.logs.size, block.row_unmatched.size
        columns = np.full((self.goal.draws, n_rows), FREE, np.int32)
        forced = pieces.positions[self._forced]
        forced = forced[forced < n_entries]
        columns[:, block.row_start.searchsorted(forced, side="right") - 1] = block.cols[forced]
        for index, (span, drawn) in enumerate(zip(pieces.spans, draws, strict=True)):
            lines = pieces.positions[slice(*slot_range(pieces, index))][span["n_entries"] :]
            rows, cols = np.split(lines - n_entries, [span["n_rows"]])
            columns[:, rows] = np.append(cols - n_rows, FREE)[drawn]
        return columns


def without_negligible(opened: OpenBlock) -> Simpler | None:
    """Forbid the slots whose probabilities are proven to sum to less than EPSILON.

    Scale a best assignment's slots to 1. An assignment that uses another slot differs from the best
    along one cycle or path through it, so the slot's probability is at most the weight of all such.
    That is its own times the chance of a random walk, once each line's other weights are divided by
    their sum where it passes 1.
    """
    block = opened.block
    logs, floor = slot_logs(block), math.log(EPSILON / slot_count(block))
    if logs.min(initial=np.inf, where=logs > -np.inf) - logs.max() > floor:
        return None
    col_of_row, scaling = opened.assignment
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
    """Logs that bring each node's weight out near its weight in, by Osborne's rule, damped."""
    (tails, heads, weights), shifts = steps, np.zeros(n_nodes + 1)
    for _ in range(_BALANCING_ROUNDS):
        out, into = (np.bincount(ends, weights, n_nodes + 1) + EPSILON for ends in (tails, heads))
        factors = (out / into) ** 0.25
        factors[n_nodes] = 1.0
        weights = weights * (factors[heads] / factors[tails])
        shifts += np.log(factors)
    return shifts


def with_proportional_lines_equal(opened: OpenBlock) -> Simpler | None:
    """Rescale, if that halves the entries that are left once equal lines merge."""
    block = opened.block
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
