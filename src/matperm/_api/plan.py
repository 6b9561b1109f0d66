"""What a call would run, and what that would cost."""

import math
from dataclasses import dataclass

import numpy as np

from matperm._algorithms.interface import MARGINALS, VALUE, Goal
from matperm._algorithms.split import split
from matperm._api.pipeline import Outcomes, execute
from matperm._kernels.arrays import Floats, Integers
from matperm._kernels.machine import describe_bytes
from matperm._planning import planner
from matperm._planning.machine import PROPAGATION_BYTES_PER_SLOT
from matperm._planning.methods import Exactness, Method, as_method
from matperm._planning.planner import dry_call, quick_pass
from matperm._planning.steps import Cost, describe_seconds
from matperm._problem.blocks import slot_counts
from matperm._problem.problem import problem_of
from matperm._problem.weights import WeightsLike, as_weights

_MOST_LINES, _MOST_OVERRUN = 20, 1.5
_ESTIMATES = "estimate", "thermodynamic_integration"


@dataclass(frozen=True)
class Step:
    """Blocks of one size that get one method.

    Attributes:
        blocks: How many there are.
        rows: Each one's rows.
        cols: Each one's columns.
        entries: Each one's usable entries.
        method: The method's name.
        seconds: One core's time for them all, or an H100's for those that go to a GPU. An estimate
            stops sooner if it reaches ``rtol``.
        bytes: The memory that one of them needs.
    """

    blocks: int
    rows: int
    cols: int
    entries: int
    method: str
    seconds: float
    bytes: float


@dataclass(frozen=True, repr=False)
class Plan:
    """What ``permanent`` would run. It prints as a table.

    Attributes:
        steps: The work, costliest first. Forced pairs and impossible members need none.
        seconds: One core's time for it all, by a fixed cost model; infinite if out of reach.
        bytes: The most memory that any step needs.
        refusal: Why ``permanent`` would raise ``BudgetError``, or None.
        is_over_budget: Whether work that cannot be cut takes the call past 1.5 times ``seconds``.
            An exact call is refused instead.
    """

    steps: tuple[Step, ...]
    seconds: float
    bytes: float
    refusal: str | None
    is_over_budget: bool = False

    def __repr__(self) -> str:
        if not self.steps:
            return "nothing to run: there is only one assignment, or none"
        lines = [("blocks", "size", "entries", "method", "time", "memory")]
        lines += [_cells([step]) for step in self.steps[:_MOST_LINES]]
        rest = self.steps[_MOST_LINES:]
        for method in dict.fromkeys(step.method for step in rest):
            lines.append(_cells([step for step in rest if step.method == method]))
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = ["  ".join(map(str.rjust, line, widths)) for line in lines]
        table.append(f"in all: {_time(self.seconds)} on one core, {_memory(self.bytes)}")
        if self.is_over_budget:
            table.append("over budget: work that cannot be cut takes it past 1.5 times `seconds`")
        return "\n".join([*table, f"refused: {self.refusal}"] if self.refusal else table)


def _cells(steps: list[Step]) -> tuple[str, str, str, str, str, str]:
    first = steps[0]
    size, entries = (f"{first.rows} x {first.cols}", f"{first.entries:,}")
    return (
        f"{sum(step.blocks for step in steps):,}",
        size if len(steps) == 1 else "others",
        entries if len(steps) == 1 else "",
        first.method,
        ("up to " if first.method in _ESTIMATES else "") + _time(sum(s.seconds for s in steps)),
        _memory(max(step.bytes for step in steps)),
    )


def _time(seconds: float) -> str:
    if seconds < 1:
        return f"{float(f'{seconds * 1e3:.2g}'):g} ms" if seconds >= 1e-4 else "< 0.1 ms"
    return describe_seconds(seconds) if seconds < math.inf else "out of reach"


def _memory(size: float) -> str:
    return describe_bytes(size) if size >= 1e6 else "< 1 MB"


def plan(weights: WeightsLike, method: str | Method = "auto", *, marginals: bool = False) -> Plan:
    """The blocks, methods, time and memory of ``permanent`` with these arguments.

    None of it is run, beyond the short probing of how sparse blocks could be solved exactly, and
    the best assignment of a block with over 30,000 columns.
    """
    weights, goal = as_weights(weights), Goal(MARGINALS if marginals else VALUE)
    execute(costs := _Costs(weights, dry_call(as_method(method), problem_of(weights), goal)))
    sizes = [costs.blocks.spans[name] for name in ("n_rows", "n_cols", "n_entries")]
    keys, seconds, memory = np.column_stack((*sizes, costs.methods)), costs.seconds, costs.memory
    steps = _steps(keys, list(costs.names), seconds, memory)
    total = float(seconds.sum())
    is_over = total > _MOST_OVERRUN * _budget_of(costs.call.method)
    return Plan(steps, total, float(memory.max(initial=0)), costs.refusal, is_over)


def _budget_of(method: Method) -> float:
    """The ``seconds`` of ``Exact`` are no budget: they limit the time on all cores together."""
    is_exact = method.exactness is Exactness.ALWAYS
    return math.inf if is_exact else getattr(method, "seconds", math.inf)


class _Costs(Outcomes):
    """In a dry call, each block's outcome is its cost."""

    def begin(self) -> list[int]:
        self.blocks = split(self.call.problem, self.call.method.keeps_diagonal)
        method = self.call.method
        self.seconds = quick_pass(self.call).seconds(self.blocks, self.call.goal.marginals)
        self.memory = PROPAGATION_BYTES_PER_SLOT * slot_counts(self.blocks)
        self.names = {method.name if method.kind else "exact": 0}
        self.methods = np.zeros(self.seconds.size, np.int64)
        return list(np.flatnonzero(self.seconds == math.inf).tolist())

    def follow(self, plan: planner.Plan) -> None:
        quick_seconds = self.seconds.sum(where=self.seconds < math.inf)
        self.refusal = plan.refusal(quick_seconds) if plan.refusal else None
        for place, cost in sorted(plan.costs()):
            self.put(plan.blocks[place].index, cost, None)

    def put(self, index: int, cost: Cost, outcome: None) -> None:
        self.methods[index] = self.names.setdefault(cost.method, len(self.names))
        self.seconds[index], self.memory[index] = cost.seconds, cost.bytes


def _steps(keys: Integers, names: list[str], seconds: Floats, memory: Floats) -> tuple[Step, ...]:
    """Group the blocks by their rows, columns, entries and method."""
    order = np.lexsort(keys.T)
    starts = np.flatnonzero(np.diff(keys[order], axis=0, prepend=-1).any(axis=1))
    groups = zip(
        np.diff(starts, append=len(keys)).tolist(),
        keys[order[starts]].tolist(),
        np.add.reduceat(seconds[order], starts).tolist(),
        np.maximum.reduceat(memory[order], starts).tolist(),
        strict=True,
    )
    steps = [
        Step(count, rows, cols, entries, names[method], time, size)
        for count, (rows, cols, entries, method), time, size in groups
    ]
    return tuple(sorted(steps, key=lambda step: -step.seconds))
