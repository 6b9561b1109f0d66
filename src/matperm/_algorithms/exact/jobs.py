"""The blocks that the quick pass left: afford them all, then run them."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from matperm._algorithms.exact.budget import Budget
from matperm._algorithms.exact.forecast import Forecast
from matperm._algorithms.exact.offer import REMEDY, Goal, Offer
from matperm._algorithms.exact.settings import Exact
from matperm._algorithms.method import BlockError, OpenBlock
from matperm._errors import BudgetError
from matperm._kernels.arrays import Indices
from matperm._runtime import machine
from matperm._runtime.batches import side_by_side
from matperm._runtime.work import Runner

Outcome = TypeVar("Outcome")
# A forecast's method, which takes a runner and a limit.
Task = Callable[[Forecast, Runner, float], Outcome]


class _Work(NamedTuple):
    member: int
    task: Task[Any]
    forecast: list[Forecast]


def reach_all(
    method: Exact,
    blocks: Sequence[OpenBlock],
    goals: Sequence[Goal],
    tasks: Sequence[Task[Outcome]],
    runner: Runner,
) -> list[Outcome]:
    """Run each block's task on the forecast for its goal. Tasks must pickle."""
    budget = Budget(method.seconds, runner)
    # Each forecast is taken from its list as it runs, so that its tables are freed in turn.
    works = [
        _Work(opened.member, task, [chosen])
        for opened, task, chosen in zip(blocks, tasks, budget.afford(blocks, goals), strict=True)
    ]
    seconds = _seconds_alone([work.forecast[0].offer for work in works], runner)
    with goals[0].checkpoint.kept() if goals[0].checkpoint else contextlib.nullcontext():
        return side_by_side(functools.partial(_run, budget.limit), works, seconds, runner)


def draw_all(
    method: Exact, blocks: Sequence[OpenBlock], size: int, seeds: Sequence[int], runner: Runner
) -> list[Indices]:
    """For each block, ``[draw, row]``: one of its columns, or -1 for none."""
    if method.checkpoint or method.device != "cpu":
        raise ValueError("draws use neither a checkpoint nor a GPU; leave those settings out")
    tasks = [functools.partial(_draw, seed) for seed in seeds]
    return reach_all(method, blocks, [Goal(draws=size)] * len(blocks), tasks, runner)


def _draw(seed: int, chosen: Forecast, runner: Runner, limit: float) -> Indices:
    return chosen.draw(np.random.SeedSequence(seed), runner, limit)


def _seconds_alone(offers: list[Offer], runner: Runner) -> list[float]:
    """Each block's time on one worker; infinite for those that must run here, or should use all."""
    slots, room = runner.slots, machine.usable_bytes() / 4 / runner.threads
    are_few = len(offers) < 2 * slots and not isinstance(runner.workers, Executor)

    def stays(offer: Offer) -> bool:
        is_shared = are_few and offer.sharers(slots, slots) > 1
        return bool(is_shared or offer.on_gpu or offer.goal.checkpoint or offer.bytes > room)

    return [math.inf if stays(offer) else offer.seconds for offer in offers]


def _run(limit: float, work: _Work, runner: Runner) -> Any:
    try:
        return work.task(work.forecast.pop(), runner, limit)
    except BudgetError as error:
        raise BlockError(work.member, error) from None
    except MemoryError:
        refusal = BudgetError("an exact answer ran out of memory; " + REMEDY)
        raise BlockError(work.member, refusal) from None
