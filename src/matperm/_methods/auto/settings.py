"""The settings of the default method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from matperm._methods.estimate.settings import Seed, check_budget, generator_for
from matperm._methods.exact.quick import QUICK_SECONDS, cost_per_slot, solve_cheap_blocks
from matperm._methods.method import Answer, Answers, Job, Method, OpenBlock
from matperm._problem.blocks import Blocks


@dataclass(frozen=True)
class Auto(Method):
    """Exact if that fits the budget, else an estimate, else modified Bethe with proven bounds.

    Attributes:
        rtol: An estimate stops once its 95% interval is within this fraction of the value.
        seconds: The budget for the whole call, in one core's seconds by a fixed cost model.
        rng: A seed or a NumPy Generator; None for fresh randomness.
    """

    rtol: float = 0.01
    seconds: float = 10
    rng: Seed = 0

    name: ClassVar[str] = "auto"
    kind: ClassVar[str | None] = None

    def __post_init__(self) -> None:
        check_budget(self.rtol, self.seconds, self.rng)

    def cost_per_slot(self, job: Job) -> float:
        return cost_per_slot(job)

    def solve_quickly(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        solve_cheap_blocks(blocks, answers, first, last, QUICK_SECONDS)

    def solve(self, blocks: Sequence[OpenBlock], job: Job) -> list[Answer]:
        # Imported here, so that a small call in a fresh process does not load every method.
        from matperm._methods.auto.solve import solve_within

        return solve_within(blocks, job, self.rtol, self.seconds, generator_for(self.rng))
