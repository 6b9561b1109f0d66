"""The exact method: its settings, and its decision to run or refuse."""

import collections
import contextlib
import functools
import math
import numbers
import timeit
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from matperm._errors import BudgetError
from matperm._methods.exact import glynn, memory
from matperm._methods.exact.balance import padded
from matperm._methods.exact.dense import GlynnSum
from matperm._methods.exact.forecast import (
    PROBE_SECONDS,
    Forecast,
    describe_seconds,
    forecast,
    rank,
)
from matperm._methods.exact.integers import WholeWeights
from matperm._methods.exact.quick import QUICK_SECONDS, cost_per_slot, solve_cheap_blocks
from matperm._methods.method import Answer, Answers, BlockError, Job, Method, OpenBlock
from matperm._problem.blocks import Block, Blocks
from matperm._runtime.work import Runner, usable_cores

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


@dataclass(frozen=True)
class Exact(Method):
    """The permanent to a relative error of 1e-10, in time that can be exponential.

    Args:
        seconds: Refuse a job that is predicted to take longer on this machine; None for no limit.
    """

    name: ClassVar[str] = "exact"
    kind: ClassVar[str | None] = "exact"

    seconds: float | None = 600

    def __post_init__(self) -> None:
        seconds: object = self.seconds
        if seconds is not None and not (isinstance(seconds, numbers.Real) and float(seconds) > 0):
            raise ValueError(f"seconds must be positive, or None for no limit, not {seconds!r}")

    @property
    def limit(self) -> float:
        """The work at which a run gives up, for ``Forecast.run`` and its kin."""
        return math.inf if self.seconds is None else _OVERRUN * self.seconds

    def prepare(self, job: Job) -> "Exact":
        members = len(job.problem.values)
        if self.seconds is None or _WITH_MARGINALS * members * QUICK_SECONDS <= self.seconds:
            return self
        # The quick pass asks no forecast, so it must not be able to use up the limit by itself.
        share = self.seconds * job.runner.threads / members
        return _ForLongStack(self.seconds, min(max(share, _ALWAYS_QUICK), QUICK_SECONDS))

    def cost_per_slot(self, job: Job) -> float:
        return cost_per_slot(job)

    def solve_quickly(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        # With marginals too, the same blocks should be spared the overhead of chunks.
        seconds = _WITH_MARGINALS * QUICK_SECONDS if answers.marginals.size else QUICK_SECONDS
        solve_cheap_blocks(blocks, answers, first, last, seconds)

    def solve(self, blocks: Sequence[OpenBlock], job: Job) -> Iterator[Answer]:
        forecasts = self.afford(blocks, job.runner, marginals=job.marginals)
        return self.run_each(blocks, forecasts, Forecast.run, job.runner)

    def afford(
        self,
        blocks: Sequence[OpenBlock],
        runner: Runner,
        marginals: bool = False,
        draws: int = 0,
        whole: Sequence[WholeWeights] | None = None,
    ) -> list[Forecast]:
        """A forecast for each block. Raises a ``BlockError`` as soon as they pass a limit."""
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
                limit=self.limit,
            )
            with _blamed_on(member):
                chosen = plan(probe=max(probe, _SHORTEST_PROBE))
                seconds, probe = _on_this_machine(chosen, runner, allowed), probe - chosen.probed
                total += seconds
                (alike := times[_size(block)]).append(seconds)
                to_come = counts[_size(block)] - _SAMPLE if len(alike) == _SAMPLE else 0
                foretold = total + (to_come and to_come * sum(alike) / _SAMPLE)
                if foretold > allowed or total == math.inf or not chosen.fits_memory:
                    raise self._refusal(chosen, seconds, foretold, index + to_come)
                search = min(_SEARCH_SHARE * seconds, _LONGEST_SEARCH)
                if chosen.may_improve and search > chosen.probed:
                    chosen = min(chosen, plan(probe=search), key=rank)
            forecasts.append(chosen)
        return forecasts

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

    def _refusal(self, chosen: Forecast, seconds: float, total: float, others: int) -> BudgetError:
        cause, remedy = chosen.describe(seconds), 'use "auto" or "estimate"'
        if not chosen.fits_memory:
            cause += (
                f", past the {memory.describe_bytes(memory.usable_bytes())} of memory available"
            )
        elif seconds < math.inf:
            cause += f", and with {others} others {describe_seconds(total)}" if others else ""
            cause += f", past the limit of {self.seconds:g} s"
            remedy += ", or lift the limit with Exact(seconds=None)"
        return BudgetError(f"for an exact answer, {cause}; {remedy}")


@dataclass(frozen=True)
class _ForLongStack(Exact):
    quick_seconds: float = QUICK_SECONDS

    def solve_quickly(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        solve_cheap_blocks(blocks, answers, first, last, self.quick_seconds)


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


def _on_this_machine(chosen: Forecast, runner: Runner, allowed: float) -> float:
    """The forecast's time, given the cores at work and, where it may matter, their speed."""
    if chosen.algorithm == "tree":
        return chosen.seconds
    is_cluster = isinstance(runner.workers, Executor)
    seconds = chosen.seconds / (
        runner.threads if is_cluster else min(runner.threads, usable_cores())
    )
    return seconds * _slowness() if seconds > allowed / 20 else seconds


@functools.cache
def _slowness() -> float:
    """The time of a short Glynn sum here, over the model's."""
    n = 22
    whole = GlynnSum(np.zeros(n * padded(n)), n, False)
    seconds = min(timeit.repeat(lambda: whole.share(0), number=1, repeat=8))
    return seconds * len(whole.chunks) / glynn.seconds(n, False)
