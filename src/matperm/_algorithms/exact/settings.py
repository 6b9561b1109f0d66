"""The settings of the exact method."""

import math
import numbers
import os
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import ClassVar

from matperm._algorithms.exact.glynn import gpu
from matperm._algorithms.exact.glynn.checkpoint import Checkpoint
from matperm._algorithms.exact.offer import Goal
from matperm._algorithms.exact.quick import (
    QUICK_SECONDS,
    cheap_prices,
    cost_per_slot,
    solve_cheap_blocks,
)
from matperm._algorithms.method import Answer, Answers, Cost, Job, Method, OpenBlock, Prices
from matperm._kernels.lanes import WIDTH
from matperm._problem.blocks import Blocks

# With marginals too, the same blocks should be spared the overhead of chunks.
_QUICK_SECONDS = {False: QUICK_SECONDS, True: 2.5 * QUICK_SECONDS}
# Blocks this cheap cost little more than reading them does.
_ALWAYS_QUICK = 5e-6


@dataclass(frozen=True)
class Exact(Method):
    """The permanent to a relative error of 1e-10, in time that can be exponential.

    Args:
        seconds: Refuse a job that is predicted to take longer on this machine; None for no limit.
        device: "cpu", or "cuda" to compute the values of large dense blocks on an NVIDIA GPU.
        checkpoint: A file in which dense blocks keep their progress, and from which they resume.
    """

    name: ClassVar[str] = "exact"
    kind: ClassVar[str | None] = "exact"

    seconds: float | None = 600
    device: str = "cpu"
    checkpoint: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        seconds: object = self.seconds
        if seconds is not None and not (isinstance(seconds, numbers.Real) and float(seconds) > 0):
            raise ValueError(f"seconds must be positive, or None for no limit, not {seconds!r}")
        if self.device not in ("cpu", "cuda"):
            raise ValueError(f"device must be 'cpu' or 'cuda', not {self.device!r}")
        path: object = self.checkpoint
        if path is not None and not (isinstance(path, str | os.PathLike) and os.fspath(path)):
            raise ValueError(f"checkpoint must be a file's path or None, not {path!r}")

    def prepare(self, job: Job) -> "Exact":
        if (self.checkpoint or self.device != "cpu") and not job.is_plan:
            # A wrong file or a missing GPU is an error even if no block turns out to need it.
            self.goal(job)
        members, most_blocks = len(job.problem.values), min(job.problem.n_rows, job.problem.n_cols)
        if self.seconds is None or members * most_blocks * _QUICK_SECONDS[True] <= self.seconds:
            return self
        share = self.seconds * job.runner.threads / members
        return _Rationed(self.seconds, self.device, self.checkpoint, share)

    def goal(self, job: Job, is_count: bool = False) -> Goal:
        """Check the device, unless the work goes to an executor, and read the checkpoint."""
        if self.device == "cuda" and not isinstance(job.runner.workers, Executor):
            gpu.require()
        aim = "a count" if is_count else "marginals" if job.marginals else "a value"
        purpose = f"{aim} on {self.device} with vectors of {WIDTH} floats"
        checkpoint = Checkpoint(self.checkpoint, job.problem, purpose) if self.checkpoint else None
        return Goal(job.marginals, device=self.device, checkpoint=checkpoint)

    def cost_per_slot(self, job: Job) -> float:
        return cost_per_slot(job)

    def quick_seconds(self, blocks: Blocks, marginals: bool) -> float:
        """The most that the quick pass may spend on each of these blocks."""
        return _QUICK_SECONDS[marginals]

    def price(self, blocks: Blocks, job: Job) -> Prices:
        from matperm._algorithms.exact.budget import Budget
        from matperm._algorithms.exact.forecast import PROBE_SECONDS, forecast

        quick, others = cheap_prices(
            blocks, job.marginals, self.quick_seconds(blocks, job.marginals)
        )
        goal, probe = Goal(job.marginals, device=self.device), PROBE_SECONDS / max(len(others), 1)
        forecasts = [forecast(opened.block, goal, probe) for opened in others]
        refusal = Budget(self.seconds, job.runner).objection(
            forecasts, quick.sum(where=quick < math.inf)
        )
        return Prices(quick, [Cost(self.name, f.seconds, f.bytes) for f in forecasts], refusal)

    def solve_quickly(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        seconds = self.quick_seconds(blocks, answers.marginals.size > 0)
        solve_cheap_blocks(blocks, answers, first, last, seconds)

    def solve(self, blocks: Sequence[OpenBlock], job: Job) -> list[Answer]:
        # Imported here, so that a small call in a fresh process loads only the quick pass.
        from matperm._algorithms.exact.forecast import Forecast
        from matperm._algorithms.exact.jobs import reach_all

        goals, tasks = [self.goal(job)] * len(blocks), [Forecast.run] * len(blocks)
        return reach_all(self, blocks, goals, tasks, job.runner)


@dataclass(frozen=True)
class _Rationed(Exact):
    """The quick pass asks no forecast, so it must not be able to use up the limit by itself."""

    seconds_per_member: float = 0.0

    def quick_seconds(self, blocks: Blocks, marginals: bool) -> float:
        share = self.seconds_per_member * blocks.members.size / (blocks.spans.size or 1)
        return min(max(share, _ALWAYS_QUICK), _QUICK_SECONDS[marginals])
