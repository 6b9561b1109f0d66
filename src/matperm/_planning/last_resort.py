"""Modified Bethe with proven bounds, for many small blocks with no time for an estimate."""

from collections.abc import Sequence

import numpy as np

from matperm._algorithms.bethe.settings import Bethe, ModifiedBethe
from matperm._algorithms.bounds.many import batches_of, bound_each, packed
from matperm._algorithms.mcmc.marginals import can_sample, modified_share, propagate
from matperm._algorithms.method import ANSWER, Answer, Answers, Kind
from matperm._algorithms.smc.budget import Task
from matperm._algorithms.smc.costs import least_seconds
from matperm._kernels.arrays import Floats
from matperm._planning.estimation import MARGINALS_SHARE
from matperm._planning.sweep_costs import scaling_work
from matperm._problem.blocks import Block, Blocks, block_at, slot_range
from matperm._runtime.batches import map_batches
from matperm._runtime.work import Runner

# Of a block's time, what the bounds' sweeps may take. Most of the rest cannot be cut.
_SWEEP_SHARE = 0.4


def can_estimate(block: Block, seconds: float) -> bool:
    return least_seconds(block) <= seconds


def hurried_batches(tasks: Sequence[Task]) -> list[list[int]]:
    """The places of the tasks that are answered here."""
    return batches_of(
        {
            k: task.block
            for k, task in enumerate(tasks)
            if not can_estimate(task.block, task.seconds)
            and not (task.marginals and can_sample(task.block, MARGINALS_SHARE * task.seconds))
        }
    )


def approximate_many(tasks: Sequence[Task], runner: Runner) -> list[Answer | None]:
    return map_batches(_approximate, tasks, hurried_batches(tasks), runner)


def _approximate(tasks: list[Task]) -> list[Answer]:
    blocks = packed([task.block for task in tasks])
    modified = _propagate_each(ModifiedBethe(), blocks)
    work = np.array([scaling_work(_SWEEP_SHARE * task.seconds) for task in tasks], np.int64)
    answers = [
        ends.around(log_value, Kind.APPROXIMATION, sweeps)
        for ends, (log_value, sweeps) in zip(
            bound_each(blocks, work, modified.marginals),
            modified.records[["log_value", "sweeps"]].tolist(),
            strict=True,
        )
    ]
    if not tasks[0].marginals:
        return answers
    mixed = np.split(_mixed_marginals(blocks, modified), blocks.spans["slot"][1:])
    return [answer._replace(marginals=own) for answer, own in zip(answers, mixed, strict=True)]


def _mixed_marginals(blocks: Blocks, modified: Answers) -> Floats:
    plain, spans = _propagate_each(Bethe(), blocks), blocks.spans
    gains = modified.records["log_value"] - plain.records["log_value"]
    shares = modified_share(gains / np.minimum(spans["n_rows"], spans["n_cols"]))
    shares[modified.records["unconverged"] > 0] = 0
    shares[plain.records["unconverged"] > 0] = 1
    by_slot = np.repeat(shares, np.diff(spans["slot"], append=blocks.logs.size))
    return plain.marginals + by_slot * (modified.marginals - plain.marginals)


def _propagate_each(method: Bethe | ModifiedBethe, blocks: Blocks) -> Answers:
    answers = Answers(np.zeros(blocks.spans.size, ANSWER), np.empty(blocks.logs.size))
    method.solve_quickly(blocks, answers, 0, blocks.spans.size)
    for index in np.flatnonzero(answers.records["kind"] == 0).tolist():
        answer = propagate(method, block_at(blocks, index), 0.0)
        answers.records[index] = answer[:-1]
        answers.marginals[slice(*slot_range(blocks, index))] = answer.marginals
    return answers
