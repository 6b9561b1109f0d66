"""The one path from weights to answers: split, the quick pass, the open blocks, combine."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from matperm._algorithms.method import ANSWER, Answers, BlockError, Job, Method, open_blocks
from matperm._algorithms.split import split
from matperm._api.combine import Totals, combine
from matperm._errors import message_of
from matperm._kernels.interrupts import interruptibly
from matperm._problem.blocks import FEWEST_SLOTS_FOR_LONG_STEPS, Blocks, slot_range
from matperm._problem.problem import Problem, bad_entry_error, member_name
from matperm._problem.split import BadEntry
from matperm._problem.weights import Weights
from matperm._runtime.work import SERIAL, Runner

# Long enough to hide Python and a thread's wake-up, short enough to stay in cache and share evenly.
_CHUNK_SECONDS = 1e-3
_FEWEST_SLOTS_PER_CHUNK = 512
_NO_SLOTS = np.empty(0)


class _Unfinished(NamedTuple):
    """Some members of the stack, with blocks that the quick pass left open."""

    blocks: Blocks
    answers: Answers


class named_errors:
    """A context that turns BadEntry and BlockError into the public errors, with their place."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, BadEntry):
            raise bad_entry_error(self._weights) from None
        if isinstance(error, BlockError):
            name = member_name(self._weights, error.member)
            raise type(error.error)(name + message_of(error.error)) from None


def solve(weights: Weights, method: Method, job: Job) -> Totals:
    with named_errors(weights):
        return _solve(method.prepare(job), job)


def _solve(method: Method, job: Job) -> Totals:
    problem = job.problem
    members, stored = problem.values.shape
    slots_per_chunk = max(_FEWEST_SLOTS_PER_CHUNK, int(_CHUNK_SECONDS / method.cost_per_slot(job)))
    step = max(1, slots_per_chunk // (stored + problem.n_rows + problem.n_cols + 1))
    if members <= step:
        pieces = [problem]
        parts = [_quick_pass(method, job.marginals, slots_per_chunk, job.runner, problem)]
        if isinstance(parts[0], Totals):
            return parts[0]
    else:
        pieces = [problem.members(first, first + step) for first in range(0, members, step)]
        task = functools.partial(_quick_pass, method, job.marginals, slots_per_chunk, SERIAL)
        parts = list(job.runner.map(task, pieces, "stack"))
    _finish({k * step: p for k, p in enumerate(parts) if isinstance(p, _Unfinished)}, method, job)
    totals = [
        part if isinstance(part, Totals) else combine(piece, *part, job.marginals)
        for piece, part in zip(pieces, parts, strict=True)
    ]
    return (
        totals[0] if len(totals) == 1 else Totals(*map(np.concatenate, zip(*totals, strict=True)))
    )


def _quick_pass(
    method: Method, marginals: bool, slots_per_chunk: int, runner: Runner, problem: Problem
) -> Totals | _Unfinished:
    blocks = split(problem, method.keeps_diagonal)
    count = blocks.spans.size
    answers = Answers(
        np.zeros(count, ANSWER), np.empty(blocks.logs.size) if marginals else _NO_SLOTS
    )
    if blocks.logs.size <= slots_per_chunk:
        method.solve_quickly(blocks, answers, 0, count)
    else:
        cuts = np.flatnonzero(np.diff(blocks.spans["slot"] // slots_per_chunk, prepend=-1)).tolist()
        ranges = list(itertools.pairwise([*cuts, count]))
        for _ in runner.local.map(
            lambda r: method.solve_quickly(blocks, answers, *r), ranges, "blocks"
        ):
            pass
    if np.count_nonzero(answers.records["kind"]) < count:
        return _Unfinished(blocks, answers)
    return combine(problem, blocks, answers, marginals)


def _finish(parts: dict[int, _Unfinished], method: Method, job: Job) -> None:
    """Fill in the open blocks of these parts, which are keyed by their first member."""
    opened, places = [], []
    for first_member, (blocks, answers) in parts.items():
        indices = np.flatnonzero(answers.records["kind"] == 0).tolist()
        opened += open_blocks(blocks, indices, first_member)
        places += [(answers, index, slice(*slot_range(blocks, index))) for index in indices]
    if not opened:
        return

    def solve_opened() -> None:
        for (answers, index, slots), answer in zip(places, method.solve(opened, job), strict=True):
            answers.records[index] = answer[:-1]
            if job.marginals:
                answers.marginals[slots] = answer.marginals

    if max(block.positions.size for block in opened) < FEWEST_SLOTS_FOR_LONG_STEPS:
        solve_opened()
    else:
        interruptibly(solve_opened)
