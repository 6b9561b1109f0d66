"""What a call would run, and what that would cost."""

import math
from dataclasses import dataclass

import numpy as np

from matperm._methods.auto import costs
from matperm._methods.auto.settings import Auto
from matperm._methods.estimate.settings import Estimate
from matperm._methods.exact.budget import Budget
from matperm._methods.exact.forecast import PROBE_SECONDS, describe_seconds, forecast
from matperm._methods.exact.memory import describe_bytes
from matperm._methods.exact.offer import Goal
from matperm._methods.exact.quick import QUICK_SECONDS, cheap_seconds
from matperm._methods.exact.settings import Exact
from matperm._methods.method import Job, Method, OpenBlock, open_blocks
from matperm._methods.table import as_method
from matperm._problem.blocks import Blocks
from matperm._problem.problem import problem_of
from matperm._problem.split import split
from matperm._problem.weights import WeightsLike, as_weights
from matperm._runtime.arrays import Floats, Integers
from matperm._runtime.work import SERIAL, Runner
from matperm._solve.pipeline import named_errors

_MOST_LINES = 20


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
    """

    steps: tuple[Step, ...]
    seconds: float
    bytes: float
    refusal: str | None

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
        return "\n".join([*table, f"refused: {self.refusal}"] if self.refusal else table)


def _cells(steps: list[Step]) -> tuple[str, str, str, str, str, str]:
    first = steps[0]
    size, entries = (f"{first.rows} x {first.cols}", f"{first.entries:,}")
    return (
        f"{sum(step.blocks for step in steps):,}",
        size if len(steps) == 1 else "others",
        entries if len(steps) == 1 else "",
        first.method,
        ("up to " if first.method == "estimate" else "") + _time(sum(s.seconds for s in steps)),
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

    None of it is run, beyond under a second's probing of how sparse blocks could be solved exactly.
    """
    weights, method = as_weights(weights), as_method(method)
    problem, marginals = problem_of(weights), bool(marginals)
    with named_errors(weights):
        # A job may be planned far from its GPU and its checkpoint.
        if not isinstance(method, Exact):
            method = method.prepare(Job(problem, marginals, SERIAL))
        blocks = split(problem, method.keeps_diagonal)
    sizes = np.column_stack([blocks.spans[name] for name in ("n_rows", "n_cols", "n_entries")])
    seconds, names = _quick_seconds(method, blocks, sizes, marginals), [method.name]
    if isinstance(method, Auto):
        names = ["exact", "estimate", "modified_bethe"]
    memory = costs.BELIEF_BYTES_PER_SLOT * sizes.sum(axis=1, dtype=float)
    chosen, indices = np.zeros(len(sizes), np.int64), np.flatnonzero(seconds == math.inf)
    opened, refusal = open_blocks(blocks, indices.tolist()), None
    if isinstance(method, Exact):
        goal, probe = Goal(marginals, device=method.device), PROBE_SECONDS / max(len(opened), 1)
        forecasts = [forecast(block, goal, probe) for block, _, _ in opened]
        quick = seconds.sum(where=seconds < math.inf)
        refusal = Budget(method.seconds, Runner(None)).objection(forecasts, quick)
        open_costs = [costs.Cost("exact", option.seconds, option.bytes) for option in forecasts]
    else:
        open_costs = _open_costs(method, opened, marginals) if opened else []
    for index, cost in zip(indices.tolist(), open_costs, strict=True):
        chosen[index], seconds[index], memory[index] = names.index(cost.method), *cost[1:]
    steps = _steps(np.column_stack((sizes, chosen)), names, seconds, memory)
    return Plan(steps, float(seconds.sum()), float(memory.max(initial=0)), refusal)


def _quick_seconds(method: Method, blocks: Blocks, sizes: Integers, marginals: bool) -> Floats:
    """Each block's time; infinite where its size alone does not tell."""
    seconds: Floats = costs.BELIEF_SECONDS_PER_SLOT * sizes.sum(axis=1, dtype=float)
    if isinstance(method, Auto | Estimate | Exact):
        limit = method.quick_seconds(blocks) if isinstance(method, Auto) else QUICK_SECONDS
        cheap_seconds(blocks, marginals, limit, seconds)
    return seconds


def _open_costs(method: Method, blocks: list[OpenBlock], marginals: bool) -> list[costs.Cost]:
    if isinstance(method, Auto):
        return costs.auto_costs(blocks, marginals, method.seconds)
    assert isinstance(method, Estimate)
    return costs.estimate_costs(blocks, marginals, method.seconds)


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
