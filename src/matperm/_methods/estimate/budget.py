"""Sharing one budget, and each member's tolerance, among blocks."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from matperm._methods.estimate.interval import Estimated, half_width_for, share_intervals
from matperm._methods.estimate.random import draw_seeds
from matperm._methods.estimate.value import estimate_cost
from matperm._methods.method import Answer, Job, OpenBlock
from matperm._problem.blocks import Block
from matperm._runtime.arrays import Floats
from matperm._runtime.work import SERIAL, Runner, stop_if_abandoned

Work = TypeVar("Work")
Outcome = TypeVar("Outcome")

# This much of a budget is shared equally, so that small blocks do not starve beside a giant.
_EQUAL_SHARE = 0.25
# Blocks with less time than this run side by side. Others run in turn, each on all the workers.
_BRIEF_SECONDS = 0.5
_BATCH_SECONDS = 0.05


class Task(NamedTuple):
    block: Block
    seconds: float
    half_width: float  # The sampling error in the log to aim for
    seed: int
    marginals: bool


def shares_of(blocks: Sequence[OpenBlock]) -> Floats:
    """Each block's part of the budget."""
    costs = np.array([estimate_cost(opened.block).least_seconds for opened in blocks])
    shares: Floats = (1 - _EQUAL_SHARE) * costs / costs.sum() + _EQUAL_SHARE / len(blocks)
    return shares


def answer_within(
    answer: Callable[[Task, Runner], Estimated],
    blocks: Sequence[OpenBlock],
    job: Job,
    *,
    rtol: float,
    seconds: float,
    rng: np.random.Generator,
) -> list[Answer]:
    """Give each block a task. What a block leaves of its time goes to the long ones after it."""
    members, shares = [opened.member for opened in blocks], shares_of(blocks)
    half_widths = half_width_for(rtol) * np.sqrt(shares / np.bincount(members, shares)[members])
    seeds = draw_seeds(rng, len(blocks)).tolist()
    tasks = [
        Task(opened.block, seconds * shares.item(k), half_widths.item(k), seeds[k], job.marginals)
        for k, opened in enumerate(blocks)
    ]
    brief = [k for k, task in enumerate(tasks) if task.seconds < _BRIEF_SECONDS]
    costs = [max(tasks[k].seconds, 1e-3) for k in brief]
    done = dict(
        zip(brief, side_by_side(answer, [tasks[k] for k in brief], costs, job.runner), strict=True)
    )
    spare = sum(max(0.0, tasks[k].seconds - done[k].seconds) for k in brief)
    waiting = sorted(set(range(len(tasks))) - set(brief), key=lambda k: (shares[k], k))
    for place, k in enumerate(waiting):
        extra = spare * shares[k] / shares[waiting[place:]].sum()
        done[k] = answer(tasks[k]._replace(seconds=tasks[k].seconds + extra), job.runner)
        spare = max(0.0, spare + tasks[k].seconds - done[k].seconds)
    return share_intervals(members, [done[k] for k in range(len(tasks))])


def side_by_side(
    function: Callable[[Work, Runner], Outcome],
    works: Sequence[Work],
    seconds: Sequence[float],
    runner: Runner,
) -> list[Outcome]:
    """Run ``function`` on each work: short ones in batches on the workers, and long ones here."""
    outcomes: dict[int, Outcome] = {}
    batches: list[list[int]] = []
    room = 0.0
    for index, cost in enumerate(seconds):
        if cost >= _BRIEF_SECONDS or len(works) == 1:
            outcomes[index] = function(works[index], runner)
            continue
        if room < cost or not batches:
            batches.append([])
            room = _BATCH_SECONDS
        batches[-1].append(index)
        room -= cost
    chunks = [[works[index] for index in batch] for batch in batches]
    results = runner.map(functools.partial(_run_batch, function), chunks, "blocks")
    for batch, result in zip(batches, results, strict=True):
        outcomes.update(zip(batch, result, strict=True))
    return [outcomes[index] for index in range(len(works))]


def _run_batch(function: Callable[[Work, Runner], Outcome], works: list[Work]) -> list[Outcome]:
    outcomes = []
    for work in works:
        stop_if_abandoned()
        outcomes.append(function(work, SERIAL))
    return outcomes
