"""Sharing one budget, and each member's tolerance, among blocks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from matperm._algorithms.answers import Answer
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.smc.interval import half_width_for, share_intervals
from matperm._kernels.arrays import Floats
from matperm._planning.batches import side_by_side
from matperm._planning.machine import BRIEF_SECONDS
from matperm._planning.smc_costs import least_seconds
from matperm._planning.steps import Share
from matperm._problem.blocks import Block
from matperm._runtime.work import Runner

# This much of a budget is shared equally, so that small blocks do not starve beside a giant.
_EQUAL_SHARE = 0.25


class Task(NamedTuple):
    opened: OpenBlock
    half_width: float  # The sampling error in the log to aim for
    seconds: float
    marginals: bool
    marginal_error: float | None = None  # The half-width to aim for in each marginal
    seed: int = 0  # It is drawn when the task runs, so that planning leaves a Generator alone.

    @property
    def block(self) -> Block:
        return self.opened.block


class Estimated(NamedTuple):
    """A block's answer, with the interval that it would have if it stood alone."""

    answer: Answer
    # Whether the ends are sampling errors, which add in quadrature, or bounds, which simply add.
    is_statistical: bool
    seconds: float  # Spent, by the cost model


def shares_of(blocks: Sequence[OpenBlock]) -> Floats:
    """Each block's part of the budget."""
    costs = np.array([least_seconds(opened.block) for opened in blocks])
    shares: Floats = (1 - _EQUAL_SHARE) * costs / costs.sum() + _EQUAL_SHARE / len(blocks)
    return shares


def share_out(share: Share) -> list[Task]:
    blocks, (method, _, goal, _, _) = share.own, share.call
    members, shares = [opened.member for opened in blocks], shares_of(blocks)
    weights = np.sqrt(shares / np.bincount(members, shares)[members])
    half_widths, seconds = half_width_for(method.rtol) * weights, share.seconds * shares
    return [
        Task(*parts, goal.marginals, method.marginal_error)
        for parts in zip(blocks, half_widths.tolist(), seconds.tolist(), strict=True)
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
    answers = [estimated.answer for estimated in in_order]
    sampled = [k for k, estimated in enumerate(in_order) if estimated.is_statistical]
    members = [tasks[k].opened.member for k in sampled]
    shared = share_intervals(members, [answers[k] for k in sampled])
    for k, narrowed in zip(sampled, shared, strict=True):
        answers[k] = narrowed
    return answers
