"""What each method would do with the blocks that its quick pass leaves, without doing it."""

from collections.abc import Sequence
from typing import NamedTuple

from matperm._methods.auto.last_resort import can_estimate, hurried_batches
from matperm._methods.auto.schedule import schedule
from matperm._methods.estimate.block import MARGINALS_SHARE
from matperm._methods.estimate.budget import Task, share_out
from matperm._methods.estimate.costs import least_seconds, most_bytes
from matperm._methods.method import OpenBlock
from matperm._problem.blocks import slot_count
from matperm._runtime.batches import fill_in

# Belief propagation's sweeps cannot be known beforehand. This is a usual number of them.
BELIEF_SECONDS_PER_SLOT = 3e-7
BELIEF_BYTES_PER_SLOT = 100
# Proven bounds come on top.
_BOUNDED_SECONDS = 1e-3
_BOUNDED_SLOWDOWN = 3
# All of it, for small blocks in one compiled loop.
_HURRIED_SECONDS_PER_SLOT = 1.5e-7


class Cost(NamedTuple):
    method: str
    seconds: float
    bytes: float


def estimate_costs(blocks: Sequence[OpenBlock], marginals: bool, seconds: float) -> list[Cost]:
    return [_estimate_cost(task) for task in _tasks(blocks, marginals, seconds)]


def auto_costs(blocks: Sequence[OpenBlock], marginals: bool, seconds: float) -> list[Cost]:
    exact, left, _ = schedule(blocks, seconds, marginals)

    def inexact_costs(others: list[OpenBlock]) -> list[Cost]:
        tasks = _tasks(others, marginals, left)
        hurried = {k for batch in hurried_batches(tasks) for k in batch}
        return [_inexact_cost(task, k in hurried) for k, task in enumerate(tasks)]

    costs = {k: Cost("exact", option.seconds, option.bytes) for k, option in exact.items()}
    return fill_in([costs.get(k) for k in range(len(blocks))], blocks, inexact_costs)


def _tasks(blocks: Sequence[OpenBlock], marginals: bool, seconds: float) -> list[Task]:
    """The tolerance and the seed change no cost."""
    return share_out(blocks, 1.0, seconds, 0, marginals)


def _estimate_cost(task: Task) -> Cost:
    seconds = max(task.seconds, least_seconds(task.block)) + _marginals_seconds(task)
    return Cost("estimate", seconds, most_bytes(task.block, task.seconds))


def _inexact_cost(task: Task, is_hurried: bool) -> Cost:
    slots = slot_count(task.block)
    if is_hurried:
        seconds = _HURRIED_SECONDS_PER_SLOT * slots
    elif can_estimate(task.block, task.seconds):
        return _estimate_cost(task)
    else:
        slots *= _BOUNDED_SLOWDOWN
        seconds = _BOUNDED_SECONDS + BELIEF_SECONDS_PER_SLOT * slots + _marginals_seconds(task)
    return Cost("modified_bethe", seconds, BELIEF_BYTES_PER_SLOT * slots)


def _marginals_seconds(task: Task) -> float:
    return MARGINALS_SHARE * task.seconds if task.marginals else 0.0
