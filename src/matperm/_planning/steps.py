"""The form of a call, and of the steps that its plan is made of."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from matperm._algorithms.interface import Goal, OpenBlock
from matperm._errors import option
from matperm._problem.problem import Problem
from matperm._runtime.work import Runner

USE_ESTIMATE = option('"estimate"', method="estimate")
NO_LIMIT = option("Exact(seconds=None)", seconds=None)
REMEDY = "use " + option('"auto"', method="auto") + " or " + USE_ESTIMATE


class Call(NamedTuple):
    """What a public function was asked."""

    method: Any  # A Method. Each rule reads the settings of the methods that name it.
    problem: Problem  # The whole stack
    goal: Goal
    runner: Runner
    is_dry: bool = False  # Whether the plan is only printed, perhaps far from its GPU and files


class Share(NamedTuple):
    """The part of a call that is left for an inexact algorithm."""

    call: Call
    blocks: Sequence[OpenBlock]  # All that the quick pass left
    places: list[int]  # Of its own blocks among those
    seconds: float

    @property
    def own(self) -> list[OpenBlock]:
        return [self.blocks[place] for place in self.places]


class Cost(NamedTuple):
    method: str  # As results and plans name it
    seconds: float  # On one core
    bytes: float


class Step(NamedTuple):
    """Some blocks, what each will cost, and the function that answers them in that order."""

    places: list[int]
    costs: list[Cost]
    run: Callable[[], Iterable[Any]]  # An exact run that is given up yields None.


class BlockError(Exception):
    """This carries an error about one member, so that the caller can add the member's index."""

    def __init__(self, member: int, error: Exception) -> None:
        super().__init__(member, error)
        self.member, self.error = member, error


def describe_seconds(seconds: float) -> str:
    units = (("years", 31_557_600), ("days", 86_400), ("hours", 3600))
    unit, size = next(((unit, size) for unit, size in units if seconds >= 2 * size), ("s", 1))
    return f"{float(f'{seconds / size:.2g}'):g} {unit}"
