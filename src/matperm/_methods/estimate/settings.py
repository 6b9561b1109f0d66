"""The settings of the unbiased estimate."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from matperm._methods.exact.quick import cost_per_slot, solve_cheap_blocks
from matperm._methods.method import Answer, Answers, Job, Method, OpenBlock, Solver
from matperm._problem.blocks import Blocks

Seed: TypeAlias = "int | np.random.SeedSequence | np.random.Generator | None"

# An exact value is an estimate with no variance, and below this cost it is the faster one too.
CHEAP_SECONDS = 1e-4


def check_budget(rtol: float, seconds: float, rng: Seed) -> None:
    for name, value in (("rtol", rtol), ("seconds", seconds)):
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not (is_number and 0 < value < math.inf):
            raise ValueError(f"{name} must be a positive finite number, not {value!r}")
    if not (rng is None or (type(rng) is int and rng >= 0)):
        generator_for(rng)


def generator_for(rng: Seed) -> "np.random.Generator":
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise ValueError(
            f"rng must be None, a nonnegative integer or a NumPy Generator, not {rng!r}"
        ) from None


@dataclass(frozen=True)
class Estimate(Method):
    """An unbiased estimate, with a 95% interval.

    Attributes:
        rtol: Stop once the interval is within this fraction of the value on both sides.
        seconds: Or once this much work is done, in one core's seconds by a fixed cost model.
        rng: A seed or a NumPy Generator; None for fresh randomness.
    """

    rtol: float = 0.01
    seconds: float = 10
    rng: Seed = None

    name: ClassVar[str] = "estimate"
    kind: ClassVar[str | None] = "estimate"

    def __post_init__(self) -> None:
        check_budget(self.rtol, self.seconds, self.rng)

    def cost_per_slot(self, job: Job) -> float:
        return cost_per_slot(job)

    def solve_quickly(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        solve_cheap_blocks(blocks, answers, first, last, CHEAP_SECONDS)
        solvers = answers.records["solver"][first:last]
        solvers *= Solver.ESTIMATE.value // Solver.EXACT.value

    def solve(self, blocks: Sequence[OpenBlock], job: Job) -> list[Answer]:
        # Imported here, so that a small call in a fresh process does not load the estimator.
        from matperm._methods.estimate.block import estimate_block
        from matperm._methods.estimate.budget import answer_within

        rng = generator_for(self.rng)
        return answer_within(
            estimate_block, blocks, job, rtol=self.rtol, seconds=self.seconds, rng=rng
        )
