"""Proven bounds as a method, so that they share the pipeline."""

from collections.abc import Sequence
from typing import ClassVar

from matperm._algorithms.exact.quick import QUICK_SECONDS, cost_per_slot, solve_cheap_blocks
from matperm._algorithms.method import Answer, Answers, Job, Method, OpenBlock
from matperm._problem.blocks import Blocks


class Proven(Method):
    """Only the answers' intervals mean anything."""

    name: ClassVar[str] = "bounds"
    kind: ClassVar[str | None] = None

    def cost_per_slot(self, job: Job) -> float:
        return cost_per_slot(job)

    def solve_quickly(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        solve_cheap_blocks(blocks, answers, first, last, QUICK_SECONDS)

    def solve(self, blocks: Sequence[OpenBlock], job: Job) -> list[Answer]:
        # Imported here, so that a small call in a fresh process loads only the quick pass.
        from matperm._algorithms.bounds.solve import bound_blocks

        return bound_blocks([opened.block for opened in blocks], job.runner)
