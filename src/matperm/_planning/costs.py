"""What the default method would do with the blocks that its quick pass leaves."""

from collections.abc import Sequence

from matperm._algorithms.method import USUAL_BYTES_PER_SLOT, USUAL_SECONDS_PER_SLOT, Cost, OpenBlock
from matperm._algorithms.smc.budget import Task, share_out
from matperm._planning.estimation import cost_of, marginals_seconds
from matperm._planning.last_resort import can_estimate, hurried_batches
from matperm._planning.schedule import schedule
from matperm._problem.blocks import slot_count
from matperm._runtime.batches import fill_in

# Proven bounds come on top of belief propagation.
_BOUNDED_SECONDS = 1e-3
_BOUNDED_SLOWDOWN = 3
# All of it, for small blocks in one compiled loop.
_HURRIED_SECONDS_PER_SLOT = 1.5e-7


def auto_costs(blocks: Sequence[OpenBlock], marginals: bool, seconds: float) -> list[Cost]:
    exact, left, _ = schedule(blocks, seconds, marginals)

    def inexact_costs(others: list[OpenBlock]) -> list[Cost]:
        tasks = share_out(others, 1.0, left, 0, marginals)  # The tolerance and seed change no cost.
        hurried = {k for batch in hurried_batches(tasks) for k in batch}
        return [_inexact_cost(task, k in hurried) for k, task in enumerate(tasks)]

    costs = {k: Cost("exact", option.seconds, option.bytes) for k, option in exact.items()}
    return fill_in([costs.get(k) for k in range(len(blocks))], blocks, inexact_costs)


def _inexact_cost(task: Task, is_hurried: bool) -> Cost:
    slots = slot_count(task.block)
    if is_hurried:
        seconds = _HURRIED_SECONDS_PER_SLOT * slots
    elif can_estimate(task.block, task.seconds):
        return cost_of(task)
    else:
        slots *= _BOUNDED_SLOWDOWN
        seconds = _BOUNDED_SECONDS + USUAL_SECONDS_PER_SLOT * slots + marginals_seconds(task)
    return Cost("modified_bethe", seconds, USUAL_BYTES_PER_SLOT * slots)
