"""The steps of estimates, and of the default's approximation where an estimate is hopeless."""

import math
from collections.abc import Callable, Iterator, Sequence

from matperm._algorithms.answers import Answer, Kind
from matperm._algorithms.smc.interval import Mean, with_interval
from matperm._kernels.random import draw_seeds, generator_for
from matperm._planning import machine
from matperm._planning.budget import Estimated, Task, run_tasks, share_out
from matperm._planning.estimation import (
    BOUNDS_SHARE,
    Estimation,
    cost_of,
    estimate_block,
)
from matperm._planning.last_resort import can_estimate, fallback_batches, fallback_step
from matperm._planning.marginals import marginals_seconds
from matperm._planning.steps import Cost, Share, Step
from matperm._problem.blocks import slot_count
from matperm._runtime.work import Runner

# The bounds of a block that has no time at all still get this much.
_LEAST_SECONDS = 0.005
_NO_MEAN = Mean(-math.inf, math.inf)


def estimate_steps(share: Share) -> Iterator[Step]:
    tasks = share_out(share)
    yield _task_step(share, dict(enumerate(tasks)), estimate_block, list(map(cost_of, tasks)))


def best_effort_steps(share: Share) -> Iterator[Step]:
    tasks = share_out(share)
    batches = fallback_batches(tasks)
    yield fallback_step(share, tasks, batches)
    batched = {k for batch in batches for k in batch}
    if alone := {k: task for k, task in enumerate(tasks) if k not in batched}:
        yield _task_step(share, alone, best_effort, list(map(_best_effort_cost, alone.values())))


def _task_step(
    share: Share,
    tasks: dict[int, Task],
    answer: Callable[[Task, Runner], Estimated],
    costs: Sequence[Cost],
) -> Step:
    """The tasks are keyed by their places in the share."""

    def run() -> list[Answer]:
        seeds = draw_seeds(generator_for(share.call.method.rng), len(share.places)).tolist()
        seeded = [task._replace(seed=seeds[k]) for k, task in tasks.items()]
        return run_tasks(answer, seeded, share.call.runner)

    return Step([share.places[k] for k in tasks], list(costs), run)


def _best_effort_cost(task: Task) -> Cost:
    if can_estimate(task.block, task.seconds):
        return cost_of(task)
    slots = machine.BOUNDED_SLOWDOWN * slot_count(task.block)
    seconds = machine.seconds_of({"bounds setup": 1, "propagated slot": slots})
    size = machine.PROPAGATION_BYTES_PER_SLOT * slots
    return Cost("modified_bethe", seconds + marginals_seconds(task), size)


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
