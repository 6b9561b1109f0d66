"""Modified Bethe with proven bounds, for many small blocks with no time for an estimate."""

import functools
from collections.abc import Sequence

import numpy as np

from matperm._methods.belief.settings import Bethe, ModifiedBethe
from matperm._methods.bounds.quick import batches_of, bound_each, packed
from matperm._methods.estimate.block import MARGINALS_SHARE, approximation, can_estimate
from matperm._methods.estimate.marginals import can_sample, modified_share
from matperm._methods.method import ANSWER, Answer, Answers, Job
from matperm._problem.blocks import Block, Blocks, block_at, slot_range
from matperm._runtime.arrays import Floats

# Of a block's time, what the bounds' sweeps may take. Most of the rest cannot be cut.
_SWEEP_SHARE = 0.4


def hurried_batches(blocks: Sequence[Block], seconds: Floats, marginals: bool) -> list[list[int]]:
    """The places of the blocks that, with these seconds each, are answered here."""
    hurried = [
        k
        for k, (block, share) in enumerate(zip(blocks, seconds.tolist(), strict=True))
        if not can_estimate(block, share)
        and not (marginals and can_sample(block, MARGINALS_SHARE * share))
    ]
    return batches_of(blocks, hurried)


def approximate_many(blocks: Sequence[Block], seconds: Floats, job: Job) -> dict[int, Answer]:
    """Answers, by place, for the blocks that ``hurried_batches`` names."""
    batches = hurried_batches(blocks, seconds, job.marginals)
    chunks = [([blocks[k] for k in batch], seconds[batch]) for batch in batches]
    outcomes = job.runner.map(functools.partial(_approximate, job.marginals), chunks, "blocks")
    answers: dict[int, Answer] = {}
    for batch, outcome in zip(batches, outcomes, strict=True):
        answers.update(zip(batch, outcome, strict=True))
    return answers


def _approximate(marginals: bool, chunk: tuple[list[Block], Floats]) -> list[Answer]:
    blocks = packed(chunk[0])
    modified = _propagate(ModifiedBethe(), blocks)
    ends = bound_each(blocks, _SWEEP_SHARE * chunk[1], modified.marginals).tolist()
    answers = [
        approximation(Answer(*record), lower, upper)
        for record, (lower, upper) in zip(modified.records.tolist(), ends, strict=True)
    ]
    if not marginals:
        return answers
    plain, spans = _propagate(Bethe(), blocks), blocks.spans
    gains = modified.records["log_value"] - plain.records["log_value"]
    shares = modified_share(gains / np.minimum(spans["n_rows"], spans["n_cols"]))
    shares[modified.records["unconverged"] > 0] = 0
    shares[plain.records["unconverged"] > 0] = 1
    cuts = [*spans["slot"].tolist(), blocks.logs.size]
    mixed = plain.marginals + np.repeat(shares, np.diff(cuts)) * (
        modified.marginals - plain.marginals
    )
    return [
        answer._replace(marginals=mixed[cuts[k] : cuts[k + 1]]) for k, answer in enumerate(answers)
    ]


def _propagate(method: Bethe | ModifiedBethe, blocks: Blocks) -> Answers:
    answers = Answers(np.zeros(blocks.spans.size, ANSWER), np.empty(blocks.logs.size))
    method.solve_quickly(blocks, answers, 0, blocks.spans.size)
    for index in np.flatnonzero(answers.records["solver"] == 0).tolist():
        answer = method.solve_block(block_at(blocks, index))
        answers.records[index] = answer[:-1]
        answers.marginals[slice(*slot_range(blocks, index))] = answer.marginals
    return answers
