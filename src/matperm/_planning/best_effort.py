"""The steps of estimates, and of the default's approximation where an estimate is hopeless."""

import functools
from collections.abc import Iterator

from matperm._algorithms.answers import Answer
from matperm._kernels.random import draw_seeds, generator_for
from matperm._planning.budget import Task, run_tasks, share_out
from matperm._planning.estimation import cost_of, estimate
from matperm._planning.last_resort import fallback_batches, fallback_step
from matperm._planning.steps import Share, Step


def estimate_steps(share: Share) -> Iterator[Step]:
    yield _task_step(share, dict(enumerate(share_out(share))), must_estimate=True)


def best_effort_steps(share: Share) -> Iterator[Step]:
    tasks = share_out(share)
    batches = fallback_batches(tasks)
    yield fallback_step(share, tasks, batches)
    batched = {k for batch in batches for k in batch}
    if alone := {k: task for k, task in enumerate(tasks) if k not in batched}:
        yield _task_step(share, alone, must_estimate=False)


def _task_step(share: Share, tasks: dict[int, Task], must_estimate: bool) -> Step:
    """The tasks are keyed by their places in the share."""

    def run() -> list[Answer]:
        seeds = draw_seeds(generator_for(share.call.method.rng), len(share.places)).tolist()
        seeded = [task._replace(seed=seeds[k]) for k, task in tasks.items()]
        return run_tasks(functools.partial(estimate, must_estimate), seeded, share.call.runner)

    costs = [cost_of(task, must_estimate) for task in tasks.values()]
    return Step([share.places[k] for k in tasks], costs, run)
