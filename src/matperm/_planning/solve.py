"""Answering the blocks that the quick pass left."""

import functools
import math
from collections.abc import Sequence

from matperm._algorithms.exact.forecast import Forecast
from matperm._algorithms.method import Answer, Job, Kind, OpenBlock
from matperm._algorithms.smc.budget import Task, run_tasks, share_out
from matperm._algorithms.smc.interval import Estimated, Mean, with_interval
from matperm._errors import BudgetError
from matperm._planning.estimate_settings import Budgeted
from matperm._planning.estimation import BOUNDS_SHARE, Estimation
from matperm._planning.last_resort import approximate_many, can_estimate
from matperm._planning.schedule import schedule
from matperm._runtime.batches import fill_in, side_by_side
from matperm._runtime.work import Runner

# What the blocks that were given up get, on top of the budget.
_RESCUE_SHARE = 0.5
# For the bounds of a block that has no time at all.
_LEAST_SECONDS = 0.005
_NO_MEAN = Mean(-math.inf, math.inf)


def solve_within(budget: Budgeted, blocks: Sequence[OpenBlock], job: Job) -> list[Answer]:
    exact, seconds, overrun = schedule(blocks, budget.seconds, job.marginals)
    costs, attempt = [option.seconds for option in exact.values()], functools.partial(_run, overrun)
    outcomes = side_by_side(attempt, list(exact.values()), costs, job.runner)
    if not all(outcomes):
        seconds = _RESCUE_SHARE * budget.seconds

    def solve_inexactly(others: list[OpenBlock]) -> list[Answer]:
        tasks = share_out(others, budget.rtol, seconds, budget.rng, job.marginals)
        one_by_one = functools.partial(run_tasks, best_effort, runner=job.runner)
        return fill_in(approximate_many(tasks, job.runner), tasks, one_by_one)

    answers = dict(zip(exact, outcomes, strict=True))
    return fill_in([answers.get(k) for k in range(len(blocks))], blocks, solve_inexactly)


def _run(overrun: float, option: Forecast, runner: Runner) -> Answer | None:
    try:
        return option.run(runner, limit=overrun * option.seconds)
    except BudgetError:
        return None


def best_effort(task: Task, runner: Runner) -> Estimated:
    """An estimate, unless it is hopeless; then the modified Bethe permanent with proven bounds."""
    work = Estimation(task, runner)
    mean = work.mean() if can_estimate(task.block, task.seconds) else _NO_MEAN
    seconds = max(BOUNDS_SHARE * task.seconds, work.seconds_left / 2)
    if mean.half_width < math.inf:
        return work.answer_from(mean, seconds)
    modified = work.modified
    ends = work.bounds(max(seconds, _LEAST_SECONDS if mean is _NO_MEAN else 0), modified.marginals)
    # Wild runs and the modified Bethe permanent both err low, so the larger is the better.
    if mean.log_value > modified.log_value:
        return work.finish(with_interval(mean, work.padded.rounding, ends), mean)
    answer = ends.around(modified.log_value, Kind.APPROXIMATION, modified.sweeps)
    return work.finish(answer, mean)
