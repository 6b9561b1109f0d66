"""The last resort of many small blocks with no time for an estimate, with proven bounds.

The value is the loop-corrected one where that fits, and else the modified Bethe permanent.
Marginals are always corrected, since neither Bethe method's are the better on all blocks.
"""

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from matperm._algorithms.answers import (
    Answer,
    Answers,
    answer_at,
    new_answers,
    open_indices,
    put_answer,
)
from matperm._algorithms.bethe.answer import MODIFIED
from matperm._algorithms.bethe.propagation import propagate_quickly
from matperm._algorithms.bounds.many import bound_each
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.loop_correction.answer import correct_quickly
from matperm._algorithms.loop_correction.error_bars import corrected_error
from matperm._kernels.arrays import Integers
from matperm._planning import machine
from matperm._planning.batches import compiled_batches, view_of
from matperm._planning.budget import Task
from matperm._planning.estimation import can_estimate
from matperm._planning.marginals import can_sample
from matperm._planning.propagation import corrected_within, correction_seconds, propagate_within
from matperm._planning.steps import Cost, Share, Step
from matperm._problem.blocks import Blocks, block_at, slot_count

# The bounds' sweeps may take this share of a block's time. Most of the rest cannot be cut.
_SWEEP_SHARE = 0.4


def _can_correct_value(task: Task) -> bool:
    """Asking for marginals does not change the value."""
    return _correction_seconds(task, False) <= (1 - _SWEEP_SHARE) * task.seconds


def _correction_seconds(task: Task, marginals: bool) -> float:
    """The bounds use the modified method's beliefs, so the correction has a run of its own."""
    propagating = machine.seconds_of({"quickly propagated slot": slot_count(task.block)})
    return propagating + correction_seconds(task.block, marginals)


def fallback_batches(tasks: Sequence[Task]) -> list[list[int]]:
    """The places of the tasks that are answered here. A batch's tasks can afford the same."""
    batches = compiled_batches(
        {
            k: task.opened
            for k, task in enumerate(tasks)
            if not can_estimate(task) and not can_sample(task)
        }
    )
    parts: dict[tuple[int, bool], list[int]] = {}
    for number, batch in enumerate(batches):
        for k in batch:
            parts.setdefault((number, _can_correct_value(tasks[k])), []).append(k)
    return list(parts.values())


def fallback_step(share: Share, tasks: Sequence[Task], batches: list[list[int]]) -> Step:
    def run() -> Iterable[Answer]:
        chunks = [_chunk([tasks[k] for k in batch]) for batch in batches]
        approximate = functools.partial(_approximate, share.call.goal.marginals)
        return itertools.chain.from_iterable(share.call.runner.map(approximate, chunks, "blocks"))

    flat = list(itertools.chain.from_iterable(batches))
    return Step([share.places[k] for k in flat], [_cost(tasks[k]) for k in flat], run)


def _cost(task: Task) -> Cost:
    slots, is_corrected = slot_count(task.block), _can_correct_value(task)
    seconds = machine.seconds_of({"quickly bounded slot": slots})
    if not (is_corrected or task.marginals):
        return Cost("modified_bethe", seconds, machine.PROPAGATION_BYTES_PER_SLOT * slots)
    method = "loop_corrected" if is_corrected else "modified_bethe"
    seconds += _correction_seconds(task, task.marginals)
    return Cost(method, seconds, machine.corrected_bytes(slots, slots - task.block.logs.size))


def _chunk(tasks: list[Task]) -> tuple[Blocks, Integers, bool]:
    work = [machine.whole_allowance("scaling update", _SWEEP_SHARE * t.seconds) for t in tasks]
    return (
        view_of([task.opened for task in tasks]),
        np.array(work, np.int64),
        _can_correct_value(tasks[0]),
    )


def _approximate(marginals: bool, chunk: tuple[Blocks, Integers, bool]) -> list[Answer]:
    blocks, work, is_corrected = chunk
    propagated, answers = _propagate_each(blocks), []
    modified = [answer_at(blocks, propagated, index) for index in range(blocks.spans.size)]
    corrected = _correct_each(blocks, marginals) if is_corrected or marginals else modified
    for index, ends in enumerate(bound_each(blocks, work, propagated.marginals)):
        best = corrected[index] if is_corrected else modified[index]
        answer = ends.around(best.log_value, best.kind, best.sweeps)
        if marginals:
            error = corrected_error(block_at(blocks, index), modified[index], corrected[index])
            answer = answer._replace(marginals=corrected[index].marginals, marginal_error=error)
        answers.append(answer)
    return answers


def _correct_each(blocks: Blocks, marginals: bool) -> list[Answer]:
    answers = new_answers(blocks, marginals)
    correct_quickly(blocks, answers, (0, blocks.spans.size), MODIFIED)
    return [
        answer_at(blocks, answers, index)
        if kind
        else corrected_within(OpenBlock(blocks, index), 0.0, marginals)[1]
        for index, kind in enumerate(answers.records["kind"].tolist())
    ]


def _propagate_each(blocks: Blocks) -> Answers:
    answers = new_answers(blocks, True)
    propagate_quickly(blocks, answers, (0, blocks.spans.size), MODIFIED)
    for index in open_indices(answers):
        answer = propagate_within(MODIFIED, OpenBlock(blocks, index), 0.0)
        put_answer(blocks, answers, index, answer)
    return answers
