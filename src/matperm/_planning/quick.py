"""The quick pass: one compiled loop over small blocks, so that none of them pays for Python.

It asks for no forecasts. Each block has an allowance, and one that needs more stays open.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.answers import Answers, Kind
from matperm._algorithms.exact import quick
from matperm._algorithms.exact.unsplit import solve_positive_members
from matperm._algorithms.interface import MARGINALS
from matperm._kernels.arrays import Floats, Records
from matperm._planning import machine
from matperm._planning.machine import PYTHON_BLOCK_SECONDS, SECONDS_PER
from matperm._planning.methods import Exactness, Method
from matperm._planning.steps import Call
from matperm._problem.blocks import Blocks
from matperm._problem.problem import Problem
from matperm._runtime.work import Runner

_PRICES = [SECONDS_PER[name.replace("_", " ")] for name in quick.BlockAllowance._fields[1:-1]]
# With marginals too, the same blocks should be spared the overhead of chunks.
_MARGINALS_ALLOWANCE = 2.5
# A block with more lines on its longer side than this seldom fits the allowance for draws.
_MOST_CHEAP_LINES = 50


class QuickPass(Protocol):
    """The quick pass for values and marginals. It pickles, and runs on many ranges at once."""

    @property
    def seconds_per_slot(self) -> float:
        """A rough figure, which sets the size of chunks."""

    @property
    def run_unsplit(self) -> Callable[[Problem, Answers, Runner], int] | None:
        """For a pass that can answer some members without a split. It returns how many."""

    def seconds(self, blocks: Blocks, marginals: bool) -> Floats:
        """Each block's time, or infinity if it would stay open."""

    def run(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        """Answer some of ``blocks.spans[first:last]``."""


@functools.lru_cache(maxsize=16)
def block_allowance(seconds: float, is_for_value: bool = False) -> quick.BlockAllowance:
    return quick.BlockAllowance._make([seconds, *_PRICES, is_for_value])


class ExactPass(NamedTuple):
    """Each member's blocks share its seconds, but each gets between ``least`` and ``most``."""

    seconds_per_slot: float
    most: float
    is_estimate: bool
    seconds_per_member: float | None = None  # None if every block may have the most
    least: float = 0.0

    def _allowance(self, members: int, blocks: int) -> quick.BlockAllowance:
        if self.seconds_per_member is None:
            # Asking for marginals must not turn an estimate's exact blocks into random ones.
            return block_allowance(self.most, self.is_estimate)
        share = self.seconds_per_member * members / (blocks or 1)
        return block_allowance(min(max(share, self.least), self.most))

    def seconds(self, blocks: Blocks, marginals: bool) -> Floats:
        allowance = self._allowance(blocks.members.size, blocks.spans.size)
        return quick.cheap_work(blocks, marginals, allowance)

    def run(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        allowance = self._allowance(blocks.members.size, blocks.spans.size)
        quick.solve_cheap_blocks(blocks, answers, first, last, allowance)
        if self.is_estimate:
            _call_estimates(answers.records[first:last])

    def run_unsplit(self, problem: Problem, answers: Answers, runner: Runner) -> int:
        count = solve_positive_members(problem, answers, self._allowance(1, 1), runner)
        if self.is_estimate:
            _call_estimates(answers.records)
        return count


def _call_estimates(records: Records) -> None:
    kinds = records["kind"]
    kinds[kinds > 0] = Kind.ESTIMATE.value


def exact_pass(call: Call) -> ExactPass:
    method, problem, goal, _, _ = call
    size = len(problem.values) or 1, min(problem.n_rows, problem.n_cols)
    rules: type = type(method)
    return _exact_pass(rules, getattr(method, "seconds", None), goal.name, size)


# A small call would notice the making of its pass.
@functools.lru_cache(maxsize=256)
def _exact_pass(
    method: type[Method], budget: float | None, goal: str, size: tuple[int, int]
) -> ExactPass:
    """It may not use up the call's budget or limit by itself, even on one core."""
    (members, side), seconds = size, float(budget or math.inf)
    per_slot, most = machine.quick_seconds_per_slot(side), PYTHON_BLOCK_SECONDS
    if method.exactness is Exactness.AFFORDABLE:
        seconds, least = max(seconds, most), machine.LEAST_INEXACT_SECONDS
    elif method.exactness is Exactness.ALWAYS:
        most *= _MARGINALS_ALLOWANCE if goal == MARGINALS else 1
        least = machine.READING_SECONDS
    else:
        return ExactPass(per_slot, most, method.kind == "estimate")
    # A member has at most as many blocks as its shorter side has lines.
    if members * side * most <= seconds:
        return ExactPass(per_slot, most, False)
    return ExactPass(per_slot, most, False, seconds / members, least)


def count_quickly(blocks: Blocks, integers: NDArray[Any]) -> NDArray[Any]:
    """Each block's count, or 0 if it stays open."""
    seconds = machine.QUICK_COUNT_SECONDS
    updates = seconds / SECONDS_PER["subset residue update"]
    return quick.count_cheap_blocks(blocks, integers, block_allowance(seconds), updates)


def draw_quickly(call: Call, blocks: Blocks, rng: "np.random.Generator") -> quick.Draws:
    count, size, seconds = blocks.spans.size, call.goal.draws, machine.QUICK_DRAW_SECONDS
    columns = np.empty((size, blocks.row_start.size), np.int32)
    draws, allowance = quick.Draws(np.full(count, size == 0), columns), block_allowance(seconds)
    lines = min(max(call.problem.n_rows, call.problem.n_cols), _MOST_CHEAP_LINES)
    step = int(machine.CALL_SECONDS / (seconds + size * lines * SECONDS_PER["drawn choice"]))
    # With very many draws no block is cheap, and Python's time for each no longer counts.
    for first in range(0, count, step) if size and step else ():
        quick.draw_cheap_blocks(blocks, (first, min(first + step, count)), allowance, rng, draws)
    return draws
