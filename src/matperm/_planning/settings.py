"""The settings of the default method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from matperm._algorithms.exact.quick import QUICK_SECONDS, cheap_prices, solve_cheap_blocks
from matperm._algorithms.method import Answer, Answers, Job, Kind, Method, OpenBlock, Prices
from matperm._kernels.random import Seed
from matperm._planning.estimate_settings import Budgeted
from matperm._problem.blocks import Blocks

# No other method answers a block in less than this.
_CHEAP_SECONDS = 1e-4
_SOURCES = {Kind.EXACT: "exact", Kind.ESTIMATE: "estimate", Kind.APPROXIMATION: "modified_bethe"}
_NAMES = [
    "+".join(map(_SOURCES.__getitem__, Kind(bits))) or "exact" for bits in range(1 << len(Kind))
]


@dataclass(frozen=True)
class Auto(Budgeted):
    """Exact if that fits the budget, else an estimate, else modified Bethe with proven bounds.

    Attributes:
        rtol: An estimate stops once its 95% interval is within this fraction of the value.
        seconds: The budget for the whole call, in one core's seconds by a fixed cost model.
        rng: A seed or a NumPy Generator; None for fresh randomness.
    """

    rng: Seed = 0

    name: ClassVar[str] = "auto"
    kind: ClassVar[str | None] = None

    def name_for(self, kinds: int) -> str:
        return _NAMES[kinds]

    def prepare(self, job: Job) -> Method:
        members = len(job.problem.values)
        return self if members <= 1 else _AutoOnStack(self.rtol, self.seconds, self.rng, members)

    def quick_seconds(self, blocks: Blocks) -> float:
        """The most that the quick pass may spend on each of these blocks."""
        share = self._seconds_for(blocks) / (blocks.spans.size or 1)
        return QUICK_SECONDS if share > QUICK_SECONDS else max(share, _CHEAP_SECONDS)

    def _seconds_for(self, blocks: Blocks) -> float:
        return max(float(self.seconds), QUICK_SECONDS)

    def price(self, blocks: Blocks, job: Job) -> Prices:
        from matperm._planning.costs import auto_costs

        quick, others = cheap_prices(blocks, job.marginals, self.quick_seconds(blocks))
        return Prices(quick, auto_costs(others, job.marginals, self.seconds) if others else ())

    def solve_quickly(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        solve_cheap_blocks(blocks, answers, first, last, self.quick_seconds(blocks))

    def solve(self, blocks: Sequence[OpenBlock], job: Job) -> list[Answer]:
        # Imported here, so that a small call in a fresh process does not load every method.
        from matperm._planning.solve import solve_within

        return solve_within(self, blocks, job)


@dataclass(frozen=True)
class _AutoOnStack(Auto):
    """The quick pass sees a stack piece by piece, and each piece has its part of the budget."""

    members: int = 1

    def _seconds_for(self, blocks: Blocks) -> float:
        return super()._seconds_for(blocks) * blocks.members.size / self.members
