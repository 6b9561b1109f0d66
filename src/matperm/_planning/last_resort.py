"""Modified Bethe with proven bounds, for many small blocks with no time for an estimate."""

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from matperm._algorithms.answers import ANSWER, Answer, Answers, Kind, open_indices, put_answer
from matperm._algorithms.bethe.answer import MODIFIED, PLAIN
from matperm._algorithms.bethe.propagation import Settings, propagate_quickly
from matperm._algorithms.bounds.many import bound_each
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.mcmc.marginals import usual_error
from matperm._kernels.arrays import Floats, Integers
from matperm._planning import machine
from matperm._planning.batches import compiled_batches, view_of
from matperm._planning.budget import Task
from matperm._planning.estimation import can_estimate
from matperm._planning.marginals import can_sample, modified_share, propagate
from matperm._planning.steps import Cost, Share, Step
from matperm._problem.blocks import Blocks, block_at, slot_count, slot_range

# The bounds' sweeps may take this share of a block's time. Most of the rest cannot be cut.
_SWEEP_SHARE = 0.4


def fallback_batches(tasks: Sequence[Task]) -> list[list[int]]:
    """The places of the tasks that are answered here."""
    return compiled_batches(
        {
            k: task.opened
            for k, task in enumerate(tasks)
            if not can_estimate(task) and not can_sample(task)
        }
    )


def fallback_step(share: Share, tasks: Sequence[Task], batches: list[list[int]]) -> Step:
    def run() -> Iterable[Answer]:
        chunks = [_chunk([tasks[k] for k in batch]) for batch in batches]
        approximate = functools.partial(_approximate, share.call.goal.marginals)
        return itertools.chain.from_iterable(share.call.runner.map(approximate, chunks, "blocks"))

    flat = list(itertools.chain.from_iterable(batches))
    price, size = machine.SECONDS_PER["quickly bounded slot"], machine.PROPAGATION_BYTES_PER_SLOT
    slots = (slot_count(tasks[k].block) for k in flat)
    costs = [Cost("modified_bethe", price * count, size * count) for count in slots]
    return Step([share.places[k] for k in flat], costs, run)


def _chunk(tasks: list[Task]) -> tuple[Blocks, Integers]:
    work = [machine.whole_allowance("scaling update", _SWEEP_SHARE * t.seconds) for t in tasks]
    return view_of([task.opened for task in tasks]), np.array(work, np.int64)


def _approximate(marginals: bool, chunk: tuple[Blocks, Integers]) -> list[Answer]:
    blocks, work = chunk
    modified = _propagate_each(MODIFIED, blocks)
    answers = [
        ends.around(log_value, Kind.APPROXIMATION, sweeps)
        for ends, (log_value, sweeps) in zip(
            bound_each(blocks, work, modified.marginals),
            modified.records[["log_value", "sweeps"]].tolist(),
            strict=True,
        )
    ]
    if not marginals:
        return answers
    mixed = _mixed_marginals(blocks, modified)
    own = [mixed[slice(*slot_range(blocks, index))] for index in range(len(answers))]
    return [
        answer._replace(marginals=own[k], marginal_error=usual_error(block_at(blocks, k), own[k]))
        for k, answer in enumerate(answers)
    ]


def _mixed_marginals(blocks: Blocks, modified: Answers) -> Floats:
    plain, spans = _propagate_each(PLAIN, blocks), blocks.spans
    gains = modified.records["log_value"] - plain.records["log_value"]
    shares = modified_share(gains / np.minimum(spans["n_rows"], spans["n_cols"]))
    shares[modified.records["unconverged"] > 0] = 0
    shares[plain.records["unconverged"] > 0] = 1
    by_slot = np.repeat(shares, np.diff(spans["slot"], append=blocks.logs.size))
    return plain.marginals + by_slot * (modified.marginals - plain.marginals)


def _propagate_each(settings: Settings, blocks: Blocks) -> Answers:
    # The slots between the blocks are mixed too, so they must hold numbers.
    answers = Answers(np.zeros(blocks.spans.size, ANSWER), np.zeros(blocks.logs.size))
    propagate_quickly(blocks, answers, (0, blocks.spans.size), settings)
    for index in open_indices(answers):
        put_answer(blocks, answers, index, propagate(settings, OpenBlock(blocks, index), 0.0))
    return answers
