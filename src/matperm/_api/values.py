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
from matperm._kernels.arrays import EPSILON, Floats, Integers, Plain
from matperm._kernels.compile import hot_kernel
from matperm._kernels.elementary import add_exactly
from matperm._kernels.machine import keep_freed_memory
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
_BYTES = np.dtype((np.void, ANSWER.itemsize))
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


# The quick pass, whether blocks keep the diagonal, and whether marginals are wanted.
_Settings = tuple[QuickPass, bool, bool]


class _Unfinished(NamedTuple):
    """Some members of the stack, with blocks that the quick pass left open."""

    members: Integers  # Their places in the stack
    blocks: Blocks
    answers: Answers


class Values(Outcomes):
    """A long stack goes through the quick pass in pieces, and only unfinished members are kept.

    *Totals* are ``Answers`` by member, whose marginals are ``[member, position]``. A member with no
    assignment has a ``log_value`` of -inf.
    """

    answers: Answers
    _finished: Answers | None = None  # The totals of the members that are not in ``blocks``
    _members: Integers | None = None  # The places of those that are
    _errors: Answers | None = None  # Once a block has inexact marginals, their half-widths

    def begin(self) -> list[int]:
        method, problem, goal, runner, _ = self.call
        quick, members = quick_pass(self.call), len(problem.values)
        settings = quick, method.keeps_diagonal, goal.marginals
        if members > 1 and members > (step := _members_per_chunk(quick, problem)):
            self._finished, left = _solve_in_pieces(settings, problem, step, runner)
        else:
            self._finished, left = _solve(settings, problem, runner)
        if left is None:
            return []
        self._members, self.blocks, self.answers = left
        return open_indices(self.answers)

    def begin_with(self, quick: QuickPass, blocks: Blocks) -> list[int]:
        _, _, goal, runner, _ = self.call
        self.blocks, self.answers = blocks, _answer_quickly(quick, blocks, goal.marginals, runner)
        return open_indices(self.answers)

    def open(self, indices: Sequence[int]) -> list[OpenBlock]:
        blocks = super().open(indices)
        if self._members is not None:
            for opened in blocks:
                opened.member = int(self._members[opened.member])
        return blocks

    def put(self, index: int, cost: Cost, outcome: Answer) -> None:
        slots = slot_range(self.blocks, index)
        if self.answers.marginals.size == slots[1] - slots[0] and outcome.marginals is not None:
            # NumPy copies nothing when an array is assigned to itself.
            self.answers = self.answers._replace(marginals=outcome.marginals)
        put_answer(self.blocks, self.answers, index, outcome)
        if outcome.marginal_error is not None:
            self._errors = self._errors or self.answers._replace(
                marginals=np.zeros_like(self.answers.marginals)
            )
            self._errors.marginals[slice(*slots)] = outcome.marginal_error

    def marginal_errors(self, totals: Answers) -> Floats | None:
        """``[member, position]``; None if no block has any but rounding errors."""
        if self._errors is None:
            return None
        # Forced pairs get their marginal of 1 when the blocks are combined, so it is taken off.
        with np.errstate(all="ignore"):  # The slots outside the blocks were never written.
            np.add(self._errors.marginals, self.answers.marginals, out=self._errors.marginals)
        errors = self.totals(self._errors).marginals
        return np.subtract(errors, totals.marginals, out=errors)

    def totals(self, answers: Answers | None = None) -> Answers:
        finished, members = self._finished, self._members
        if finished and members is None:
            return finished
        answers, blocks, wanted = answers or self.answers, self.blocks, self.call.goal.marginals
        is_in_place = wanted and _is_whole_and_in_order(blocks)
        late = _new_totals(self.call.problem, blocks.members.size, wanted and not is_in_place)
        _combine(blocks[:], answers[:], late[:])
        if is_in_place:
            late = late._replace(marginals=answers.marginals[None])
        return late if members is None or finished is None else _merged(finished, members, late)


class WholeValues(Values):
    """This keeps the blocks and the answers of the whole stack."""

    def begin(self) -> list[int]:
        blocks = split(self.call.problem, self.call.method.keeps_diagonal)
        return self.begin_with(quick_pass(self.call), blocks)


def _is_whole_and_in_order(blocks: Blocks) -> bool:
    """Whether one block has all the positions as its slots, so that its marginals need no copy."""
    positions = blocks.positions
    is_whole = blocks.spans.size == 1 and slot_range(blocks, 0) == (0, positions.size)
    return is_whole and bool((positions[1:] > positions[:-1]).all())


def _slots_per_chunk(quick: QuickPass) -> int:
    return max(_FEWEST_SLOTS_PER_CHUNK, int(CHUNK_SECONDS / quick.seconds_per_slot))


def _members_per_chunk(quick: QuickPass, problem: Problem) -> int:
    slots = problem.values.shape[1] + problem.n_rows + problem.n_cols
    return _slots_per_chunk(quick) // (slots + 1) or 1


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


def _solve(
    settings: _Settings, piece: Problem, runner: Runner = SERIAL
) -> tuple[Answers, _Unfinished | None]:
    """The totals of the members that are finished, and the others."""
    quick, keeps_diagonal, marginals = settings
    count, run_unsplit = len(piece.values), quick.run_unsplit
    totals, members = _new_totals(piece, count, marginals and run_unsplit is not None), None
    if run_unsplit and (solved := run_unsplit(piece, totals, runner)):
        if solved == count:
            return totals, None
        members = np.flatnonzero(totals.records["kind"] == 0)
        piece = piece.members(members)
    blocks = split(piece, keeps_diagonal, runner)
    answers = _answer_quickly(quick, blocks, marginals, runner)
    if open_indices(answers):
        members = np.arange(count) if members is None else members
        return totals, _Unfinished(members, blocks, answers)
    late = _new_totals(piece, len(piece.values), marginals)
    _combine(blocks[:], answers[:], late[:])
    return late if members is None else _merged(totals, members, late), None


def _solve_in_pieces(
    settings: _Settings, problem: Problem, step: int, runner: Runner
) -> tuple[Answers, _Unfinished | None]:
    keep_freed_memory()
    firsts = range(0, len(problem.values), step)
    pieces = [problem.members(slice(first, first + step)) for first in firsts]
    outcomes = runner.map(functools.partial(_solve, settings), pieces, "stack")
    totals, parts = _new_totals(problem, len(problem.values), settings[2]), []
    for first, (own, left) in zip(firsts, outcomes, strict=True):
        _put(totals, slice(first, first + step), own)
        if left:
            parts.append(left._replace(members=first + left.members))
    if not parts:
        return totals, None
    members, blocks, answers = zip(*parts, strict=True)
    left = _Unfinished(np.concatenate(members), joined(blocks), Answers(*concatenated(answers)))
    return totals, left


def _new_totals(problem: Problem, members: int, marginals: bool) -> Answers:
    if not marginals:
        return Answers(np.zeros(members, ANSWER), _NO_MARGINALS)
    positions = problem.values.shape[1] + problem.n_rows + problem.n_cols
    return Answers(np.zeros(members, ANSWER), np.zeros((members, positions)))


def _put(totals: Answers, members: slice | Integers, part: Answers) -> None:
    # NumPy copies records field by field, which takes several times as long.
    totals.records.view(_BYTES)[members] = part.records.view(_BYTES)
    if part.marginals.size:
        totals.marginals[members] = part.marginals


def _merged(totals: Answers, members: Integers, part: Answers) -> Answers:
    if members.size == totals.records.size:
        return part
    _put(totals := Answers(totals.records.copy(), totals.marginals.copy()), members, part)
    return totals


@hot_kernel
def _combine(plain_blocks: Plain, plain_answers: Plain, plain_totals: Plain) -> None:
    blocks, answers = Blocks(*plain_blocks), Answers(*plain_answers)
    totals, index = Answers(*plain_totals), 0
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
