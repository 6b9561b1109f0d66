"""The one path from weights to answers: split, the quick pass, a plan for the rest, and combine."""

import functools
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from matperm._algorithms.interface import OpenBlock
from matperm._errors import message_of
from matperm._kernels import first_calls
from matperm._kernels.interrupts import interruptibly
from matperm._planning.planner import Plan, make_plan
from matperm._planning.steps import BlockError, Call, Cost
from matperm._problem.blocks import FEWEST_SLOTS_FOR_LONG_STEPS, Blocks, slot_count
from matperm._problem.problem import bad_entry_error, member_name
from matperm._problem.split import BadEntry
from matperm._problem.weights import Weights

# Workers can compile these ahead of a call. They begin with the first, which it needs last.
_REHEARSED = "loop_corrected", "bethe", "modified_bethe", "estimate", "bounds", "chain"


class Outcomes(ABC):
    """The blocks of one call, and what is known of each so far. Each goal has a subclass."""

    blocks: Blocks

    def __init__(self, weights: Weights, call: Call) -> None:
        self.weights, self.call = weights, call

    @abstractmethod
    def begin(self) -> list[int]:
        """Split the weights and run the goal's quick pass. Return the blocks that stay open."""

    def open(self, indices: Sequence[int]) -> list[OpenBlock]:
        """These blocks, with all that an algorithm needs of each."""
        members = self.blocks.spans["member"][list(indices)].tolist()
        return [OpenBlock(self.blocks, *pair) for pair in zip(indices, members, strict=True)]

    @abstractmethod
    def put(self, index: int, cost: Cost, outcome: Any) -> None: ...

    def follow(self, plan: Plan) -> None:
        _expect((cost.method for _, cost in plan.costs()), self.call.goal.marginals)
        for place, cost, outcome in plan.run():
            self.put(plan.blocks[place].index, cost, outcome)


def execute(outcomes: Outcomes) -> None:
    """Give every block its outcome."""
    try:
        if (indices := outcomes.begin()) or outcomes.call.is_dry:
            _finish(outcomes, outcomes.open(indices))
    except (BadEntry, BlockError):
        # A small call would notice the context, so only an error enters it.
        with named_errors(outcomes.weights):
            raise


def _finish(outcomes: Outcomes, blocks: list[OpenBlock]) -> None:
    def follow() -> None:
        outcomes.follow(make_plan(outcomes.call, blocks))

    if any(slot_count(opened.block) >= FEWEST_SLOTS_FOR_LONG_STEPS for opened in blocks):
        interruptibly(follow)
    else:
        follow()


def _expect(algorithms: Iterable[str], marginals: bool) -> None:
    """Say what a plan is about to run, by the names of its costs."""
    names = set(algorithms)
    if marginals and "estimate" in names:
        names |= {"modified_bethe", "loop_corrected"}
    first_calls.policy.jobs = [functools.partial(_rehearse, n) for n in _REHEARSED if n in names]


def _rehearse(name: str) -> None:
    """Only a worker runs this, and so only a worker loads the public functions from here."""
    pkgutil.resolve_name("matperm._api.rehearsals:rehearse")(name)


class named_errors:
    """A context that turns BadEntry and BlockError into the public errors, with their place."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, BadEntry):
            raise bad_entry_error(self._weights) from None
        if isinstance(error, BlockError):
            name = member_name(self._weights, error.member)
            raise type(error.error)(name + message_of(error.error)) from None
