"""Answering the blocks that the quick pass left."""

import functools
from collections.abc import Sequence

import numpy as np

from matperm._errors import BudgetError
from matperm._methods.auto.last_resort import approximate_many
from matperm._methods.auto.schedule import overrun_factor, schedule
from matperm._methods.estimate.block import estimate_block
from matperm._methods.estimate.budget import answer_within, shares_of, side_by_side
from matperm._methods.exact.forecast import Forecast
from matperm._methods.method import Answer, Job, OpenBlock
from matperm._runtime.work import Runner

# What the blocks that were given up get, on top of the budget.
_RESCUE_SHARE = 0.5


def solve_within(
    blocks: Sequence[OpenBlock], job: Job, rtol: float, seconds: float, rng: np.random.Generator
) -> list[Answer]:
    exact, left = schedule(blocks, seconds, job.marginals)
    costs = [option.seconds for option in exact.values()]
    attempt = functools.partial(_try_exactly, overrun_factor(exact, seconds))
    outcomes = side_by_side(attempt, list(exact.values()), costs, job.runner)
    answers = {k: answer for k, answer in zip(exact, outcomes, strict=True) if answer}
    if len(answers) < len(exact):
        left = _RESCUE_SHARE * seconds
    if others := [k for k in range(len(blocks)) if k not in answers]:
        rest = _solve_inexactly([blocks[k] for k in others], job, rtol, left, rng)
        answers.update(zip(others, rest, strict=True))
    return [answers[k] for k in range(len(blocks))]


def _solve_inexactly(
    blocks: Sequence[OpenBlock], job: Job, rtol: float, seconds: float, rng: np.random.Generator
) -> list[Answer]:
    shares = shares_of(blocks)
    answers = approximate_many([opened.block for opened in blocks], seconds * shares, job)
    if others := [k for k in range(len(blocks)) if k not in answers]:
        rest = answer_within(
            functools.partial(estimate_block, may_approximate=True),
            [blocks[k] for k in others],
            job,
            rtol=rtol,
            seconds=seconds * (1 - shares[list(answers)].sum().item()),
            rng=rng,
        )
        answers.update(zip(others, rest, strict=True))
    return [answers[k] for k in range(len(blocks))]


def _try_exactly(overrun: float, option: Forecast, runner: Runner) -> Answer | None:
    try:
        return option.run(runner, limit=overrun * option.seconds)
    except BudgetError:
        return None
