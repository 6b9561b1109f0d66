"""The settings of the unbiased estimate."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from matperm._algorithms.exact.quick import (
    QUICK_SECONDS,
    cheap_prices,
    cost_per_slot,
    solve_cheap_blocks,
)
from matperm._algorithms.method import Answer, Answers, Job, Kind, Method, OpenBlock, Prices
from matperm._kernels.random import Seed, generator_for
from matperm._problem.blocks import Blocks


@dataclass(frozen=True)
class Budgeted(Method):
    """A method that works toward a tolerance within a budget, after an exact quick pass."""

    rtol: float = 0.01
    seconds: float = 10
    rng: Seed = None

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("seconds", self.seconds)):
            is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            if not (is_number and 0 < value < math.inf):
                raise ValueError(f"{name} must be a positive finite number, not {value!r}")
        # Checking the usual seeds by eye spares a small call the import of numpy.random.
        if not (self.rng is None or (type(self.rng) is int and self.rng >= 0)):
            generator_for(self.rng)

    def cost_per_slot(self, job: Job) -> float:
        return cost_per_slot(job)


@dataclass(frozen=True)
class Estimate(Budgeted):
    """An unbiased estimate, with a 95% interval.

    Attributes:
        rtol: Stop once the interval is within this fraction of the value on both sides.
        seconds: Or once this much work is done, in one core's seconds by a fixed cost model.
        rng: A seed or a NumPy Generator; None for fresh randomness.
    """

    name: ClassVar[str] = "estimate"
    kind: ClassVar[str | None] = "estimate"

    def solve_quickly(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        # An exact value is an estimate with no variance, and for these blocks the faster one too.
        solve_cheap_blocks(blocks, answers, first, last, QUICK_SECONDS)
        kinds = answers.records["kind"][first:last]
        kinds[kinds > 0] = Kind.ESTIMATE.value

    def price(self, blocks: Blocks, job: Job) -> Prices:
        from matperm._algorithms.smc.budget import share_out
        from matperm._planning.estimation import cost_of

        quick, others = cheap_prices(blocks, job.marginals, QUICK_SECONDS)
        tasks = share_out(others, self.rtol, self.seconds, 0, job.marginals) if others else []
        return Prices(quick, [cost_of(task) for task in tasks])

    def solve(self, blocks: Sequence[OpenBlock], job: Job) -> list[Answer]:
        # Imported here, so that a small call in a fresh process does not load the estimator.
        from matperm._algorithms.smc.budget import run_tasks, share_out
        from matperm._planning.estimation import estimate_block

        tasks = share_out(blocks, self.rtol, self.seconds, self.rng, job.marginals)
        return run_tasks(estimate_block, tasks, job.runner)
