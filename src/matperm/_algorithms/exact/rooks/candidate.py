"""A block of equal weights by the rook numbers of its forbidden pairs."""

import collections
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.answers import Answer, Kind
from matperm._algorithms.exact.dense import optional_cols
from matperm._algorithms.exact.rooks.board import Board, Circuit, boards_of, rook_polynomial
from matperm._algorithms.exact.tree import search
from matperm._algorithms.exact.tree.graph import scan_work, twins_of
from matperm._algorithms.exact.tree.instructions import Instructions, instructions_of
from matperm._algorithms.exact.tree.outline import Tree
from matperm._algorithms.exact.tree.run import expected_size
from matperm._algorithms.interface import (
    COUNT,
    Allowance,
    AllowanceSpent,
    Candidate,
    Goal,
    OpenBlock,
    Probe,
)
from matperm._kernels.arrays import EPSILON
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import Block, rows_of_entries, slot_count, slot_logs
from matperm._runtime.work import Runner

_STEP, _GATE = "tree step", "rook gate"
# A state has a value and a slope at each node of the quadrature, or else a polynomial.
_BYTES_PER_STATE, _BYTES_PER_PAIR = 1600, 30


class _Planned(NamedTuple):
    board: Board
    tree: Tree
    instructions: Instructions


def rooks_candidate(opened: OpenBlock, goal: Goal, probe: Probe) -> Candidate | None:
    block = opened.block
    n, m = sorted((block.row_unmatched.size, block.col_unmatched.size))
    probed = collections.defaultdict(float, scan_work(block))
    if 2 * block.logs.size < n * m or optional_cols(block) or not probe.affords(probed):
        return None
    if not all(part.min() == part.max() for part in _weights(opened, goal) if part.size):
        return None

    def affords(steps: float) -> bool:
        return probe.affords(probed | {_STEP: probed[_STEP] + steps})

    planned = []
    for board in boards_of(_forbidden(block)):
        slots = slot_count(board.block)
        probed["block setup"] += 1
        twin = twins_of(board.block, np.zeros(slots, np.int64))
        # A longer search would delay every dense 0/1 block, and bring few of them within reach.
        tree, steps = search.first_guess(board.block, twin, affords)
        probed[_STEP] += steps
        if not tree or (instructions := instructions_of(tree)) is None:
            return Candidate(opened, goal, probed=probed)
        planned.append(_Planned(board, tree, instructions))
    work, size = probed.copy(), _BYTES_PER_PAIR * n * m + 0.0
    work["rook coefficient"] = n * n
    for _, tree, _ in planned:
        (states, gates), graph = expected_size(tree, True), tree.graph
        work[_STEP] += tree.work
        work[_GATE] += gates
        work["rook coefficient"] += gates * graph.line_of.size / 4
        work["rook marginal gate"] += goal.marginals * gates * (1 + graph.n_rows)
        size += _BYTES_PER_STATE * states
    return Rooks(opened, goal, work, size, probed, planned=planned)


def _weights(opened: OpenBlock, goal: Goal) -> tuple[NDArray[Any], NDArray[Any]]:
    """Those of the entries, and those of a longer side's lines: whole for a count, or else logs."""
    block = opened.block
    weights = opened.integers if goal.name == COUNT else slot_logs(block)
    entries, rows, cols = np.split(weights, np.cumsum([block.logs.size, block.row_unmatched.size]))
    return entries, rows if rows.size > cols.size else cols[: cols.size * (cols.size > rows.size)]


def _forbidden(block: Block) -> NDArray[np.bool_]:
    is_forbidden = np.ones((block.row_unmatched.size, block.col_unmatched.size), bool)
    is_forbidden[rows_of_entries(block), block.cols] = False
    return is_forbidden


@dataclass(frozen=True, kw_only=True)
class Rooks(Candidate):
    """It gives no marginals if their quadrature loses too many digits."""

    planned: list[_Planned]

    @property
    def _sides(self) -> list[int]:
        return sorted((self.opened.block.row_unmatched.size, self.opened.block.col_unmatched.size))

    def _circuits(self, allowance: Allowance) -> list[Circuit]:
        steps = allowance(_STEP)
        circuits = [Circuit.of(p.board.block, p.tree, p.instructions, steps) for p in self.planned]
        if sum(len(circuit.gates) for circuit in circuits) > allowance(_GATE):
            raise AllowanceSpent
        return circuits

    def _assignments(self, circuits: list[Circuit]) -> int:
        (n, m), rooks, total = self._sides, np.ones(1, object), 0
        for (board, _, _), circuit in zip(self.planned, circuits, strict=True):
            own = rook_polynomial(circuit)
            for _ in board.places:
                stop_if_abandoned()
                rooks = np.convolve(rooks, own)
        for k in range(n + 1):
            total = total * (m - k + 1) + ((-1) ** k * rooks[k] if k < rooks.size else 0)
        return total

    def count(self, runner: Runner, allowance: Allowance) -> int:
        (n, m), (entries, longer) = self._sides, _weights(self.opened, self.goal)
        weight: int = int(entries[0]) ** n * math.prod(longer[: m - n].tolist())
        return weight * self._assignments(self._circuits(allowance))

    def answer(self, runner: Runner, allowance: Allowance) -> Answer | None:
        (n, m), (entries, longer) = self._sides, _weights(self.opened, self.goal)
        block, circuits, by_slot = self.opened.block, self._circuits(allowance), None
        if self.goal.marginals:
            from matperm._algorithms.exact.rooks.marginals import Part, marginals_of

            is_forbidden = _forbidden(block)
            parts = list(map(Part, (each.board for each in self.planned), circuits))
            if (marginals := marginals_of(is_forbidden, parts)) is None:
                return None
            unassigned = [
                (1 - marginals.sum(axis=axis)).clip(0) * (marginals.shape[axis] < m)
                for axis in (1, 0)
            ]
            by_slot = np.concatenate([marginals[~is_forbidden], *unassigned])
        logs = math.log(self._assignments(circuits)), n * entries[0], math.fsum(longer[: m - n])
        error = float(4 * EPSILON * np.abs(logs).sum())
        return Answer(math.fsum(logs), Kind.EXACT, error, error, marginals=by_slot)
