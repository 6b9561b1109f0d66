"""The blocks that the quick pass left: afford them all, then run them."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import TypeVar

import numpy as np

from matperm._errors import BudgetError
from matperm._methods.exact import memory
from matperm._methods.exact.budget import Budget
from matperm._methods.exact.forecast import Forecast
from matperm._methods.exact.offer import REMEDY, Goal, Offer
from matperm._methods.exact.settings import Exact
from matperm._methods.method import BlockError, OpenBlock
from matperm._runtime.arrays import Indices
from matperm._runtime.work import SERIAL, Runner

Outcome = TypeVar("Outcome")
# A forecast's method, which takes a runner and a limit.
Task = Callable[[Forecast, Runner, float], Outcome]

# A block this short may have one worker to itself.
_SHORT_SECONDS = 0.5


def reach_all(
    method: Exact,
    blocks: Sequence[OpenBlock],
    goals: Sequence[Goal],
    tasks: Sequence[Task[Outcome]],
    runner: Runner,
) -> list[Outcome]:
    """Run each block's task on the forecast for its goal. Tasks must pickle."""
    budget = Budget(method.seconds, runner)
    # Forecasts leave this as they run, so that each one's tables are freed in turn.
    waiting = dict(enumerate(budget.afford(blocks, goals)))

    def take(k: int) -> tuple[int, Task[Outcome], Forecast]:
        return blocks[k].member, tasks[k], waiting.pop(k)

    checkpoint = goals[0].checkpoint
    short = [] if checkpoint else _short_ones([option.offer for option in waiting.values()], runner)
    alone = functools.partial(_run, SERIAL, budget.limit)
    done = dict(zip(short, runner.map(alone, map(take, short), "blocks", len(short)), strict=True))
    with checkpoint.kept() if checkpoint else contextlib.nullcontext():
        done.update((k, _run(runner, budget.limit, take(k))) for k in list(waiting))
    return [done[k] for k in range(len(blocks))]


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


def _short_ones(offers: list[Offer], runner: Runner) -> list[int]:
    """The blocks that are better off with one worker each than with all of them in turn."""
    short = [
        k
        for k, offer in enumerate(offers)
        if offer.seconds < _SHORT_SECONDS
        and offer.bytes * runner.threads < memory.usable_bytes() / 4
        and not offer.on_gpu
    ]
    slots = runner.slots
    if len(short) < 2 * slots and not isinstance(runner.workers, Executor):
        short = [k for k in short if offers[k].sharers(slots, slots) == 1]
    return short if len(short) > 1 else []


def _run(runner: Runner, limit: float, chunk: tuple[int, Task[Outcome], Forecast]) -> Outcome:
    member, task, chosen = chunk
    try:
        return task(chosen, runner, limit)
    except BudgetError as error:
        raise BlockError(member, error) from None
    except MemoryError:
        raise BlockError(
            member, BudgetError(f"an exact answer ran out of memory; {REMEDY}")
        ) from None
