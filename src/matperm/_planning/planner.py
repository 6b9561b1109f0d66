"""The planner: from a call to its quick pass, and to one plan for the blocks that stay open.

A small call needs only the first, so the rest is imported when a block stays open.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from matperm._algorithms.interface import DRAWS, Goal, OpenBlock
from matperm._kernels.machine import keep_freed_memory
from matperm._planning import table
from matperm._planning.methods import Exactness, Method
from matperm._planning.quick import QuickPass, exact_pass
from matperm._planning.steps import Call, Cost, Share, Step
from matperm._problem.problem import Problem
from matperm._runtime.work import Runner

# If an exact run is given up, the blocks without an answer share this much of the budget anew.
_RESCUE_SHARE = 0.5


def new_call(method: Method, problem: Problem, goal: Goal, runner: Runner) -> Call:
    """Check the settings. A wrong checkpoint or a missing GPU is an error even if unused."""
    method.check_shape(problem.n_rows, problem.n_cols)
    call = Call(method, problem, goal, runner, False)
    if not method.needs_hardware or goal.name == DRAWS:
        return call
    from matperm._planning.limit import goal_on_hardware

    return call._replace(goal=goal_on_hardware(call))


def dry_call(method: Method, problem: Problem, goal: Goal) -> Call:
    """A call whose plan is only printed."""
    method.check_shape(problem.n_rows, problem.n_cols)
    goal = goal._replace(device=getattr(method, "device", goal.device))
    return Call(method, problem, goal, Runner(None), is_dry=True)


def quick_pass(call: Call) -> QuickPass:
    """For values and marginals."""
    rules: type = type(call.method)
    return _pass_maker(rules, call.goal.name)(call)


@functools.cache
def _pass_maker(method: type[Method], goal: str) -> Callable[[Call], QuickPass]:
    if method.exactness is not Exactness.NEVER:
        return exact_pass
    maker: Callable[[Call], QuickPass] = table.load(
        table.inexact_algorithm(method, goal).quick_pass
    )
    return maker


class Plan(NamedTuple):
    """What will be done with the open blocks. Exact runs come first."""

    call: Call
    blocks: Sequence[OpenBlock]
    steps: list[Step]
    seconds: float  # The budget
    # Given the quick pass's time, this says why a dry call would be refused.
    refusal: Callable[[float], str | None] | None = None

    def costs(self) -> Iterator[tuple[int, Cost]]:
        """Each block's place and cost."""
        for step in self.steps:
            yield from zip(step.places, step.costs, strict=True)

    def run(self) -> Iterator[tuple[int, Cost, Any]]:
        """Each block's place, cost and outcome."""
        unanswered, steps = dict.fromkeys(range(len(self.blocks))), list(self.steps)
        while steps:
            step, is_given_up = steps.pop(0), False
            for place, cost, outcome in zip(step.places, step.costs, step.run(), strict=True):
                is_given_up |= outcome is None
                if outcome is not None:
                    del unanswered[place]
                    yield place, cost, outcome
            if is_given_up:
                seconds = _RESCUE_SHARE * self.seconds
                steps = _inexact_steps(Share(self.call, self.blocks, list(unanswered), seconds))


def make_plan(call: Call, blocks: Sequence[OpenBlock]) -> Plan:
    """Unless the call is dry, this raises a ``BlockError`` as soon as it knows of a refusal."""
    keep_freed_memory()
    threads = Runner(call.runner.threads)
    for opened in blocks:
        opened.runner = threads
    budget = _budget(call, blocks)
    if call.method.exactness is Exactness.NEVER:
        steps = _inexact_steps(Share(call, blocks, list(range(len(blocks))), budget))
        return Plan(call, blocks, steps, budget)
    from matperm._planning.exact import plan_exact

    step, seconds_left, refusal = plan_exact(call, blocks, budget)
    others = sorted(set(range(len(blocks))) - set(step.places))
    steps = [step, *_inexact_steps(Share(call, blocks, others, seconds_left))]
    return Plan(call, blocks, steps, budget, refusal)


def _budget(call: Call, blocks: Sequence[OpenBlock]) -> float:
    seconds: float = getattr(call.method, "seconds", None) or math.inf
    if call.goal.name != DRAWS or call.method.exactness is Exactness.ALWAYS:
        return seconds
    from matperm._planning.draws import least_seconds

    # All the draws must be made in any case, so exact ones may cost as much as the others would.
    return max(seconds, least_seconds(blocks, call.goal.draws))


def _inexact_steps(share: Share) -> list[Step]:
    if not share.places:
        return []
    algorithm = table.inexact_algorithm(share.call.method, share.call.goal.name)
    return list(table.load(algorithm.entry)(share))
