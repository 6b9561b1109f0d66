"""The last resort of many small blocks with no time for an estimate, with proven bounds.

It is the loop-corrected method where that fits, and else the modified Bethe permanent.
"""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from matperm._algorithms.answers import (
    ANSWER,
    Answer,
    Answers,
    new_answers,
    open_indices,
    put_answer,
)
from matperm._algorithms.bethe.answer import MODIFIED, PLAIN
from matperm._algorithms.bethe.propagation import propagate_quickly
from matperm._algorithms.bethe.stages import Settings
from matperm._algorithms.bounds.many import bound_each
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.loop_correction.answer import correct_quickly
from matperm._algorithms.mcmc.marginals import usual_error
from matperm._kernels.arrays import Floats, Integers
from matperm._planning import machine
from matperm._planning.batches import compiled_batches, view_of
from matperm._planning.budget import Task
from matperm._planning.estimation import can_estimate
from matperm._planning.marginals import can_sample, marginals_seconds
from matperm._planning.propagation import corrected_within, correction_seconds, propagate_within
from matperm._planning.steps import Cost, Share, Step
from matperm._problem.blocks import Blocks, block_at, slot_count, slot_range

# The bounds' sweeps may take this share of a block's time. Most of the rest cannot be cut.
_SWEEP_SHARE = 0.4
# Uncorrected marginals give the modified ones these shares, by how many nats a row the modified
# value gains. They are fitted to errors on the benchmark families.
_GAINS, _SHARES = (0.001, 0.003, 0.03, 0.06), (0.0, 0.85, 0.85, 1.0)


class _Corrected(NamedTuple):
    """What a block has time to correct. Asking for marginals does not change its value."""

    value: bool
    marginals: bool


def _affordable(task: Task) -> _Corrected:
    value, both = (_correction_seconds(task, marginals) for marginals in (False, True))
    fits = value <= (1 - _SWEEP_SHARE) * task.seconds
    return _Corrected(fits, fits and both - value <= marginals_seconds(task))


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
    parts: dict[tuple[int, _Corrected], list[int]] = {}
    for number, batch in enumerate(batches):
        for k in batch:
            parts.setdefault((number, _affordable(tasks[k])), []).append(k)
    return list(parts.values())


def fallback_step(share: Share, tasks: Sequence[Task], batches: list[list[int]]) -> Step:
    def run() -> Iterable[Answer]:
        chunks = [_chunk([tasks[k] for k in batch]) for batch in batches]
        approximate = functools.partial(_approximate, share.call.goal.marginals)
        return itertools.chain.from_iterable(share.call.runner.map(approximate, chunks, "blocks"))

    flat = list(itertools.chain.from_iterable(batches))
    return Step([share.places[k] for k in flat], [_cost(tasks[k]) for k in flat], run)


def _cost(task: Task) -> Cost:
    slots, correcting = slot_count(task.block), _affordable(task)
    seconds = machine.seconds_of({"quickly bounded slot": slots})
    if not correcting.value:
        return Cost("modified_bethe", seconds, machine.PROPAGATION_BYTES_PER_SLOT * slots)
    seconds += _correction_seconds(task, correcting.marginals)
    return Cost("loop_corrected", seconds, machine.CORRECTED_BYTES_PER_SLOT * slots)


def _chunk(tasks: list[Task]) -> tuple[Blocks, Integers, _Corrected]:
    work = [machine.whole_allowance("scaling update", _SWEEP_SHARE * t.seconds) for t in tasks]
    return view_of([task.opened for task in tasks]), np.array(work, np.int64), _affordable(tasks[0])


def _approximate(marginals: bool, chunk: tuple[Blocks, Integers, _Corrected]) -> list[Answer]:
    blocks, work, correcting = chunk
    modified = _propagate_each(MODIFIED, blocks)
    best = _correct_each(blocks, correcting.marginals) if correcting.value else modified
    answers = [
        ends.around(*record)
        for ends, record in zip(
            bound_each(blocks, work, modified.marginals),
            best.records[["log_value", "kind", "sweeps"]].tolist(),
            strict=True,
        )
    ]
    if not marginals:
        return answers
    found = best.marginals if correcting.marginals else _mixed_marginals(blocks, modified)
    own = [found[slice(*slot_range(blocks, index))] for index in range(len(answers))]
    return [
        answer._replace(marginals=own[k], marginal_error=usual_error(block_at(blocks, k), own[k]))
        for k, answer in enumerate(answers)
    ]


def _correct_each(blocks: Blocks, marginals: bool) -> Answers:
    answers = new_answers(blocks, marginals)
    correct_quickly(blocks, answers, (0, blocks.spans.size), MODIFIED)
    for index in open_indices(answers):
        answer = corrected_within(OpenBlock(blocks, index), 0.0, marginals)
        put_answer(blocks, answers, index, answer)
    return answers


def _mixed_marginals(blocks: Blocks, modified: Answers) -> Floats:
    plain, spans = _propagate_each(PLAIN, blocks), blocks.spans
    gains = modified.records["log_value"] - plain.records["log_value"]
    shares = np.interp(gains / np.minimum(spans["n_rows"], spans["n_cols"]), _GAINS, _SHARES)
    shares[modified.records["unconverged"] > 0] = 0
    shares[plain.records["unconverged"] > 0] = 1
    by_slot = np.repeat(shares, np.diff(spans["slot"], append=blocks.logs.size))
    return np.asarray(plain.marginals + by_slot * (modified.marginals - plain.marginals))


def _propagate_each(settings: Settings, blocks: Blocks) -> Answers:
    # The slots between the blocks are mixed too, so they must hold numbers.
    answers = Answers(np.zeros(blocks.spans.size, ANSWER), np.zeros(blocks.logs.size))
    propagate_quickly(blocks, answers, (0, blocks.spans.size), settings)
    for index in open_indices(answers):
        put_answer(
            blocks, answers, index, propagate_within(settings, OpenBlock(blocks, index), 0.0)
        )
    return answers
