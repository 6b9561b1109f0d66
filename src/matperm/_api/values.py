"""Values and marginals: the answers for blocks, and from them those for the members."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from matperm._algorithms.answers import (
    ANSWER,
    Answer,
    Answers,
    Kind,
    new_answers,
    open_indices,
    put_answer,
)
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.split import split
from matperm._api.pipeline import Outcomes
from matperm._kernels.arrays import EPSILON, Floats, Records
from matperm._kernels.compile import hot_kernel
from matperm._kernels.elementary import add_exactly
from matperm._planning.machine import CHUNK_SECONDS
from matperm._planning.planner import quick_pass
from matperm._planning.quick import QuickPass
from matperm._planning.steps import Cost
from matperm._problem.blocks import Blocks, concatenated, joined, slot_range
from matperm._problem.problem import Problem
from matperm._runtime.work import SERIAL, Runner

# Each forced slot's log may be an ulp off, and adding it may cost as much again.
_ROUNDING = 2 * EPSILON
_FEWEST_SLOTS_PER_CHUNK = 512
_NO_MARGINALS = np.empty((0, 0))
# The kind and the method that a result names for each sort of block, from the strongest.
_NAMES = {
    Kind.EXACT: ("exact", "exact"),
    Kind.ESTIMATE: ("estimate", "estimate"),
    Kind.INTEGRAL: ("estimate", "thermodynamic_integration"),
    Kind.CORRECTED: ("approximation", "loop_corrected"),
    Kind.APPROXIMATION: ("approximation", "modified_bethe"),
}


@functools.cache
def kind_and_method(bits: int, default: str) -> tuple[str, str]:
    """The weakest kind among the blocks, and all their methods."""
    names = [name for kind, name in _NAMES.items() if kind & bits] or [(default, default)]
    return names[-1][0], "+".join(method for _, method in names)


class Totals(NamedTuple):
    records: Records  # One ANSWER for each member; log_value is -inf if it has no assignment
    marginals: Floats  # [member, position]; empty if they are not wanted


class _Unfinished(NamedTuple):
    """Some members of the stack, with blocks that the quick pass left open."""

    blocks: Blocks
    answers: Answers


class Values(Outcomes):
    """A long stack goes through the quick pass in pieces, and only unfinished ones are kept."""

    answers: Answers
    _pieces: list[Totals | int] | None = None  # An unfinished piece is its number of members.
    _errors: Answers | None = None  # Once a block has inexact marginals, their half-widths

    def begin(self) -> list[int]:
        method, problem, _, _, _ = self.call
        quick, (members, stored) = quick_pass(self.call), problem.values.shape
        if members > 1:
            step = _slots_per_chunk(quick) // (stored + problem.n_rows + problem.n_cols + 1) or 1
            if members > step:
                return self._begin_in_pieces(quick, step)
        return self.begin_with(quick, split(problem, method.keeps_diagonal))

    def begin_with(self, quick: QuickPass, blocks: Blocks) -> list[int]:
        _, _, goal, runner, _ = self.call
        self.blocks, self.answers = blocks, _answer_quickly(quick, blocks, goal.marginals, runner)
        return open_indices(self.answers)

    def _begin_in_pieces(self, quick: QuickPass, step: int) -> list[int]:
        method, problem, goal, runner, _ = self.call
        firsts = range(0, len(problem.values), step)
        task = functools.partial(_solve_piece, quick, method.keeps_diagonal, goal.marginals)
        parts = list(runner.map(task, [problem.members(k, k + step) for k in firsts], "stack"))
        self._pieces = [p if isinstance(p, Totals) else p.blocks.members.size for p in parts]
        left = {k: p for k, p in zip(firsts, parts, strict=True) if isinstance(p, _Unfinished)}
        if not left:
            return []
        self._members = np.add.outer(list(left), range(step)).ravel()
        self.blocks = joined([part.blocks for part in left.values()])
        self.answers = Answers(*concatenated(part.answers for part in left.values()))
        return open_indices(self.answers)

    def open(self, indices: Sequence[int]) -> list[OpenBlock]:
        blocks = super().open(indices)
        for opened in blocks if self._pieces else ():
            opened.member = int(self._members[opened.member])
        return blocks

    def put(self, index: int, cost: Cost, outcome: Answer) -> None:
        put_answer(self.blocks, self.answers, index, outcome)
        if outcome.marginal_error is not None:
            self._errors = self._errors or self.answers._replace(
                marginals=np.zeros_like(self.answers.marginals)
            )
            self._errors.marginals[slice(*slot_range(self.blocks, index))] = outcome.marginal_error

    def marginal_errors(self, totals: Totals) -> Floats | None:
        """``[member, position]``; None if no block has any but rounding errors."""
        if self._errors is None:
            return None
        # Forced pairs get their marginal of 1 when the blocks are combined, so it is taken off.
        np.add(self._errors.marginals, self.answers.marginals, out=self._errors.marginals)
        errors = self.totals(self._errors).marginals
        return np.subtract(errors, totals.marginals, out=errors)

    def totals(self, answers: Answers | None = None) -> Totals:
        problem, marginals = self.call.problem, self.call.goal.marginals
        if self._pieces is None:
            return _totals(problem, self.blocks, answers or self.answers, marginals)
        parts, late, first = [], None, 0
        for piece in self._pieces:
            if isinstance(piece, Totals):
                parts.append(piece)
                continue
            late = late or _totals(problem, self.blocks, answers or self.answers, marginals)
            own, first = slice(first, first + piece), first + piece
            parts.append(Totals(late.records[own], late.marginals[own]))
        return Totals(*concatenated(parts))


class WholeValues(Values):
    """This keeps the blocks and the answers of the whole stack."""

    def begin(self) -> list[int]:
        blocks = split(self.call.problem, self.call.method.keeps_diagonal)
        return self.begin_with(quick_pass(self.call), blocks)


def _slots_per_chunk(quick: QuickPass) -> int:
    return max(_FEWEST_SLOTS_PER_CHUNK, int(CHUNK_SECONDS / quick.seconds_per_slot))


def _answer_quickly(quick: QuickPass, blocks: Blocks, marginals: bool, runner: Runner) -> Answers:
    answers, count, slots = new_answers(blocks, marginals), blocks.spans.size, blocks.logs.size
    if slots <= _FEWEST_SLOTS_PER_CHUNK or slots <= _slots_per_chunk(quick):
        quick.run(blocks, answers, 0, count)
        return answers
    cuts = np.flatnonzero(np.diff(blocks.spans["slot"] // _slots_per_chunk(quick), prepend=-1))
    ranges = list(itertools.pairwise([*cuts.tolist(), count]))
    for _ in runner.local.map(lambda span: quick.run(blocks, answers, *span), ranges, "blocks"):
        pass
    return answers


def _solve_piece(
    quick: QuickPass, keep_diagonal: bool, marginals: bool, piece: Problem
) -> Totals | _Unfinished:
    blocks = split(piece, keep_diagonal)
    answers = _answer_quickly(quick, blocks, marginals, SERIAL)
    if open_indices(answers):
        return _Unfinished(blocks, answers)
    return _totals(piece, blocks, answers, marginals)


def _totals(problem: Problem, blocks: Blocks, answers: Answers, marginals: bool) -> Totals:
    members, stored = blocks.members.size, problem.values.shape[1]
    positions = stored + problem.n_rows + problem.n_cols
    totals = Totals(
        np.zeros(members, ANSWER), np.zeros((members, positions)) if marginals else _NO_MARGINALS
    )
    _combine(blocks, answers, totals)
    return totals


@hot_kernel
def _combine(blocks: Blocks, answers: Answers, totals: Totals) -> None:
    index = 0
    for member in range(blocks.members.size):
        total, record = totals.records[member], blocks.members[member]
        log_value, lost, size = record["offset"], 0.0, abs(record["offset"])
        for slot in range(record["forced_start"], record["forced_stop"]):
            log_value, lost = add_exactly(log_value, lost, blocks.logs[slot])
            size += abs(blocks.logs[slot])
            if totals.marginals.size:
                totals.marginals[member, blocks.positions[slot]] = 1.0
        while index < blocks.spans.size and blocks.spans[index]["member"] == member:
            answer = answers.records[index]
            log_value, lost = add_exactly(log_value, lost, answer["log_value"])
            size += abs(answer["log_value"])
            total["below"] += answer["below"]
            total["above"] += answer["above"]
            total["kind"] |= answer["kind"]
            total["unconverged"] |= answer["unconverged"]
            total["sweeps"] = max(total["sweeps"], answer["sweeps"])
            if totals.marginals.size:
                start, stop = slot_range(blocks, index)
                for slot in range(start, stop):
                    totals.marginals[member, blocks.positions[slot]] = answers.marginals[slot]
            index += 1
        total["log_value"] = log_value + lost if record["feasible"] else -np.inf
        total["below"] += _ROUNDING * size
        total["above"] += _ROUNDING * size
