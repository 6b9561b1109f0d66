"""Sharing one budget, and each member's tolerance, among blocks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from matperm._algorithms.method import Answer, OpenBlock
from matperm._algorithms.smc.costs import least_seconds
from matperm._algorithms.smc.interval import Estimated, half_width_for, share_intervals
from matperm._kernels.arrays import Floats
from matperm._kernels.random import Seed, draw_seeds, generator_for
from matperm._problem.blocks import Block
from matperm._runtime.batches import BRIEF_SECONDS, side_by_side
from matperm._runtime.work import Runner

# This much of a budget is shared equally, so that small blocks do not starve beside a giant.
_EQUAL_SHARE = 0.25


class Task(NamedTuple):
    block: Block
    member: int
    half_width: float  # The sampling error in the log to aim for
    seconds: float
    seed: int
    marginals: bool


class Effort(NamedTuple):
    """What one step of a task aims for, and what it may use."""

    half_width: float
    seconds: float
    rng: np.random.Generator
    runner: Runner


def shares_of(blocks: Sequence[OpenBlock]) -> Floats:
    """Each block's part of the budget."""
    costs = np.array([least_seconds(opened.block) for opened in blocks])
    shares: Floats = (1 - _EQUAL_SHARE) * costs / costs.sum() + _EQUAL_SHARE / len(blocks)
    return shares


def share_out(
    blocks: Sequence[OpenBlock], rtol: float, seconds: float, rng: Seed, marginals: bool
) -> list[Task]:
    members, shares = [opened.member for opened in blocks], shares_of(blocks)
    half_widths = half_width_for(rtol) * np.sqrt(shares / np.bincount(members, shares)[members])
    seeds = draw_seeds(generator_for(rng), len(blocks))
    parts = zip(half_widths.tolist(), (seconds * shares).tolist(), seeds.tolist(), strict=True)
    return [
        Task(opened.block, opened.member, *part, marginals)
        for opened, part in zip(blocks, parts, strict=True)
    ]


def run_tasks(
    answer: Callable[[Task, Runner], Estimated], tasks: Sequence[Task], runner: Runner
) -> list[Answer]:
    """What a task leaves of its time goes to the long ones after it."""
    places = sorted(range(len(tasks)), key=lambda k: tasks[k].seconds)
    brief = [tasks[k] for k in places if tasks[k].seconds < BRIEF_SECONDS]
    costs = [max(task.seconds, least_seconds(task.block)) for task in brief]
    done = side_by_side(answer, brief, costs, runner)
    spare = sum(max(0.0, task.seconds - it.seconds) for task, it in zip(brief, done, strict=True))
    for first in range(len(brief), len(tasks)):
        task = tasks[places[first]]
        extra = spare * task.seconds / sum(tasks[k].seconds for k in places[first:])
        done.append(answer(task._replace(seconds=task.seconds + extra), runner))
        spare = max(0.0, spare + task.seconds - done[-1].seconds)
    in_order = [done[turn] for turn in np.argsort(places).tolist()]
    return share_intervals([task.member for task in tasks], in_order)
