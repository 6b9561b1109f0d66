"""The exact method: its settings, and its decision to run or refuse."""

import collections
import contextlib
import functools
import math
import numbers
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from matperm._errors import BudgetError
from matperm._methods.exact import gpu, memory
from matperm._methods.exact.checkpoint import Checkpoint
from matperm._methods.exact.forecast import (
    PROBE_SECONDS,
    Forecast,
    describe_seconds,
    forecast,
    rank,
)
from matperm._methods.exact.hardware import predicted_seconds
from matperm._methods.exact.integers import WholeWeights
from matperm._methods.exact.quick import QUICK_SECONDS, cost_per_slot, solve_cheap_blocks
from matperm._methods.exact.sums import PLAIN, Venue
from matperm._methods.method import Answer, Answers, BlockError, Job, Method, OpenBlock
from matperm._problem.blocks import Block, Blocks
from matperm._problem.problem import Problem
from matperm._runtime.lanes import WIDTH
from matperm._runtime.work import SERIAL, Runner

Outcome = TypeVar("Outcome")

# A sparse run is stopped this many times past the limit, since its forecast is rough.
_OVERRUN = 2.0
# Past the first probes, a tree is searched for at this share of the time that the job may take.
_SEARCH_SHARE = 0.1
_LONGEST_SEARCH = 120.0
# Any block may have this much probing, however many there are.
_SHORTEST_PROBE = 0.01
_WITH_MARGINALS = 2.5
# Blocks this cheap cost little more than reading them does.
_ALWAYS_QUICK = 5e-6
# This many blocks of one size foretell the time of the others.
_SAMPLE = 32
# A block this short may have one worker to itself.
_SHORT_SECONDS = 0.5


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

    @property
    def limit(self) -> float:
        """The work at which a run gives up, for ``Forecast.run`` and its kin."""
        return math.inf if self.seconds is None else _OVERRUN * self.seconds

    def prepare(self, job: Job) -> "Exact":
        if self.checkpoint or self.device != "cpu":
            # A wrong file or a missing GPU is an error even if no block turns out to need it.
            self.venue(job.problem, _goal_name(job), job.runner)
        members = len(job.problem.values)
        if self.seconds is None or _WITH_MARGINALS * members * QUICK_SECONDS <= self.seconds:
            return self
        # The quick pass asks no forecast, so it must not be able to use up the limit by itself.
        share = self.seconds * job.runner.threads / members
        quick_seconds = min(max(share, _ALWAYS_QUICK), QUICK_SECONDS)
        return _ForLongStack(self.seconds, self.device, self.checkpoint, quick_seconds)

    def venue(self, problem: Problem, goal: str, runner: Runner) -> Venue:
        """Check the device, unless the work goes to an executor, and read the checkpoint."""
        if self.device == "cuda" and not isinstance(runner.workers, Executor):
            gpu.require()
        if self.checkpoint is None:
            return Venue(self.device)
        job = f"{goal} on {self.device} with vectors of {WIDTH} floats"
        return Venue(self.device, Checkpoint(self.checkpoint, problem, job))

    def cost_per_slot(self, job: Job) -> float:
        return cost_per_slot(job)

    def solve_quickly(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        # With marginals too, the same blocks should be spared the overhead of chunks.
        seconds = _WITH_MARGINALS * QUICK_SECONDS if answers.marginals.size else QUICK_SECONDS
        solve_cheap_blocks(blocks, answers, first, last, seconds)

    def solve(self, blocks: Sequence[OpenBlock], job: Job) -> list[Answer]:
        venue = self.venue(job.problem, _goal_name(job), job.runner)
        forecasts = self.afford(blocks, job.runner, marginals=job.marginals, venue=venue)
        return self.run_all(blocks, forecasts, Forecast.run, job.runner, venue)

    def afford(
        self,
        blocks: Sequence[OpenBlock],
        runner: Runner,
        marginals: bool = False,
        draws: int = 0,
        whole: Sequence[WholeWeights] | None = None,
        venue: Venue = PLAIN,
    ) -> list[Forecast]:
        """A forecast for each block. Raises a ``BlockError`` as soon as they pass a limit."""
        if draws and (self.checkpoint or self.device != "cpu"):
            raise ValueError("draws use neither a checkpoint nor a GPU; leave those settings out")
        slots = runner.slots
        allowed = math.inf if self.seconds is None else self.seconds
        forecasts, total, probe = [], 0.0, PROBE_SECONDS
        counts = collections.Counter(_size(block) for block, _, _ in blocks)
        times: dict[tuple[int, int], list[float]] = {size: [] for size in counts}
        for index, (block, member, _) in enumerate(blocks):
            plan = functools.partial(
                forecast,
                block,
                marginals=marginals,
                draws=draws,
                whole=whole[index] if whole else None,
                venue=venue,
                limit=self.limit,
            )
            with _blamed_on(member):
                chosen = plan(probe=max(probe, _SHORTEST_PROBE))
                seconds = predicted_seconds(chosen, runner, slots, allowed)
                total, probe = total + seconds, probe - chosen.probed
                (alike := times[_size(block)]).append(seconds)
                to_come = counts[_size(block)] - _SAMPLE if len(alike) == _SAMPLE else 0
                foretold = total + (to_come and to_come * sum(alike) / _SAMPLE)
                if foretold > allowed or total == math.inf or not chosen.fits_memory:
                    seen = [(counts[size], some) for size, some in times.items() if some]
                    in_all = sum(count * sum(some) / len(some) for count, some in seen)
                    is_whole = len(seen) == len(counts)
                    raise self._refusal(chosen, seconds, in_all, len(blocks) - 1, is_whole)
                search = min(_SEARCH_SHARE * seconds, _LONGEST_SEARCH)
                if chosen.may_improve and search > chosen.probed:
                    chosen = min(chosen, plan(probe=search), key=rank)
            forecasts.append(chosen)
        return forecasts

    def run_all(
        self,
        blocks: Sequence[OpenBlock],
        forecasts: list[Forecast],
        task: Callable[[Forecast, Runner, float], Outcome],
        runner: Runner,
        venue: Venue,
    ) -> list[Outcome]:
        """As ``run_each``, but short blocks run side by side, so the task must pickle."""
        if venue.checkpoint:
            with venue.checkpoint.kept():
                return list(self.run_each(blocks, forecasts, task, runner))
        short, waiting = _short_ones(forecasts, runner), dict(enumerate(forecasts))
        forecasts.clear()
        chunks = ((blocks[k].member, waiting.pop(k)) for k in short)
        alone = functools.partial(_run_alone, task, self.limit)
        done = dict(zip(short, runner.map(alone, chunks, "blocks", len(short)), strict=True))
        others = list(waiting)
        forecasts.extend(map(waiting.pop, others))
        outcomes = self.run_each([blocks[k] for k in others], forecasts, task, runner)
        done.update(zip(others, outcomes, strict=True))
        return [done[k] for k in range(len(blocks))]

    def run_each(
        self,
        blocks: Sequence[OpenBlock],
        forecasts: list[Forecast],
        task: Callable[[Forecast, Runner, float], Outcome],
        runner: Runner,
    ) -> Iterator[Outcome]:
        """Empty the list of forecasts in order, so that each one's tables are freed in turn."""
        forecasts.reverse()
        for block in blocks:
            with _blamed_on(block.member):
                outcome = task(forecasts.pop(), runner, self.limit)
            yield outcome

    def _refusal(
        self, chosen: Forecast, seconds: float, total: float, others: int, is_whole: bool
    ) -> BudgetError:
        """``total`` is for all blocks, or else only for those of the sizes met so far."""
        cause, remedy = chosen.describe(seconds), 'use "auto" or "estimate"'
        if not chosen.fits_memory:
            cause += (
                f", past the {memory.describe_bytes(memory.usable_bytes())} of memory available"
            )
        elif seconds < math.inf:
            if others:
                how = "about" if is_whole else "at least"
                cause += f", and with {others} others {how} {describe_seconds(total)}"
            cause += f", past the limit of {self.seconds:g} s"
            remedy += ", or lift the limit with Exact(seconds=None)"
        return BudgetError(f"for an exact answer, {cause}; {remedy}")


@dataclass(frozen=True)
class _ForLongStack(Exact):
    quick_seconds: float = QUICK_SECONDS

    def solve_quickly(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        solve_cheap_blocks(blocks, answers, first, last, self.quick_seconds)


def _goal_name(job: Job) -> str:
    return "marginals" if job.marginals else "a value"


def _short_ones(forecasts: list[Forecast], runner: Runner) -> list[int]:
    """The blocks that are better off with one worker each than with all of them in turn."""
    if len(forecasts) == 1:
        return []
    slots = runner.slots
    short = [
        k
        for k, option in enumerate(forecasts)
        if option.seconds < _SHORT_SECONDS
        and option.bytes * runner.threads < memory.usable_bytes() / 4
        and not option.goal.takes_gpu(option.block)
    ]
    if len(short) >= 2 * slots or isinstance(runner.workers, Executor):
        return short
    return [k for k in short if forecasts[k].algorithm == "tree"]


def _run_alone(
    task: Callable[[Forecast, Runner, float], Outcome], limit: float, chunk: tuple[int, Forecast]
) -> Outcome:
    member, chosen = chunk
    with _blamed_on(member):
        return task(chosen, SERIAL, limit)


def _size(block: Block) -> tuple[int, int]:
    return block.row_unmatched.size, block.col_unmatched.size


@contextlib.contextmanager
def _blamed_on(member: int) -> Iterator[None]:
    try:
        yield
    except BudgetError as error:
        raise BlockError(member, error) from None
    except MemoryError:
        message = 'an exact answer ran out of memory; use "auto" or "estimate"'
        raise BlockError(member, BudgetError(message)) from None
