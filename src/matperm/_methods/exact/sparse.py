"""One run of the sparse dynamic program, which can pause, forecast the rest, and go on."""

import math
from collections.abc import Iterator

import numpy as np

from matperm._errors import BudgetError
from matperm._methods.exact import circuit, memory
from matperm._methods.exact.balance import EPS
from matperm._methods.exact.graph import NONE, Graph
from matperm._methods.exact.outline import Steps
from matperm._methods.exact.search import Tree
from matperm._methods.exact.tables import (
    CURSOR,
    DONE,
    GRAIN,
    NEEDS_GATES,
    PAUSED,
    Leaves,
    Tables,
    advance,
)
from matperm._methods.method import Answer, Solver
from matperm._problem.blocks import Block
from matperm._runtime.arrays import Floats, Integers
from matperm._runtime.work import Runner, stop_if_abandoned

_SLICE_SECONDS = 0.05
_GATES_PER_SLICE = 4_000_000
# States and gates are numbered in 32 bits.
_MOST_STATES = 2**31 - 8
_NO_PRIMES = np.empty((0, 0))
_REMEDY = 'use "auto" or "estimate"'


def takings(most: Integers) -> tuple[Integers, Integers, Integers]:
    """One row for each number of times, 0 to ``most``, that each weight can be taken.

    Return each weight's first row, and each row's weight and number.
    """
    first = np.cumsum(most + 1) - (most + 1)
    owner = np.repeat(np.arange(most.size), most + 1)
    return first, owner, np.arange(owner.size) - first[owner]


def _log_factorials(graph: Graph) -> Floats:
    return np.array([math.lgamma(count + 1) for count in range(graph.copies.max() + 1)])


def slot_logs(block: Block) -> Floats:
    return np.concatenate([block.logs, block.row_unmatched, block.col_unmatched])


def wide_leaves(block: Block, graph: Graph) -> tuple[Leaves, float]:
    """The leaves' values as wide floats, and the log of a factor taken out of them."""
    logs = slot_logs(block)[graph.slot]
    rest = logs - (exponents := GRAIN * np.round(logs / GRAIN))
    taken_out = []
    # An exponent past 2^60 would absorb the others, so take it out of a line that cannot avoid it.
    for side in range(2 if np.abs(exponents).max() > 2.0**40 else 0):
        ends, largest = graph.ends[:, side], np.full(graph.copies.size + 1, -np.inf)
        np.maximum.at(largest, ends, exponents)
        largest[NONE], largest[largest == -np.inf] = 0.0, 0.0
        exponents = exponents - largest[ends]
        taken_out += (largest[:-1] * graph.copies).tolist()
    first, leaf, times = takings(graph.most.astype(np.int64))
    values = np.empty((leaf.size, 2))
    rest = times * rest[leaf] - _log_factorials(graph)[times]
    carried = GRAIN * np.round(rest / GRAIN)
    values[:, 0], values[:, 1] = np.exp(rest - carried), times * exponents[leaf] + carried
    return Leaves(values, first, _NO_PRIMES), math.fsum(taken_out)


class SparseRun:
    """With ``keep``, every table and gate stays, for marginals and draws."""

    def __init__(self, tree: Tree, steps: Steps, leaves: Leaves, keep: bool) -> None:
        self.graph, self.steps, self.leaves, self.keep = tree.graph, steps, leaves, keep
        facts = tree.outline.facts
        self._expected = np.append(0.0, np.cumsum(facts["seconds"][tree.order]))
        self._states, self._gates = expected_size(tree, keep)
        self._parts = steps.masks.shape[1] + leaves.values.shape[1]
        self.tables = self._new_tables(0, 0)
        self._resize(min(self._states, 2.0**18), min(self._gates, 2.0**20))

    def _new_tables(self, states: int, gates: int) -> Tables:
        n_leaves = self.graph.most.size
        return Tables(
            np.zeros(1, CURSOR),
            np.empty((n_leaves, 2), np.int64),
            np.empty((states, self.steps.masks.shape[1]), np.int64),
            np.empty((states, self.leaves.values.shape[1])),
            # Hash tables are under four times what they hold, and only that much is touched.
            np.empty(4 * states, np.int32),
            np.empty(2 * states, np.int32),
            np.empty(states, np.int32),
            np.empty((gates, 3), np.int32),
            np.empty(n_leaves, np.int32),
        )

    def _resize(self, states: float, gates: float) -> None:
        old = self.tables
        new = self._new_tables(int(states) + 64, int(gates + 64) if self.keep else 0)
        now = old.cursor[0]
        for name, used in (("keys", now["top"]), ("values", now["top"]), ("gates", now["gates"])):
            for first in range(0, used, _GATES_PER_SLICE):
                part = slice(first, min(first + _GATES_PER_SLICE, used))
                getattr(new, name)[part] = getattr(old, name)[part]
        now["bits"] = 0
        self.tables = new._replace(cursor=old.cursor, stack=old.stack, leaf_state=old.leaf_state)

    def _grow(self, status: int) -> None:
        states, gates = float(len(self.tables.keys)), float(len(self.tables.gates))
        parts = self._parts
        # Growing copies, so the old tables and the new must fit side by side.
        if (
            2 * table_bytes(states, gates, parts) > memory.usable_bytes()
            or 2 * max(states, gates) > _MOST_STATES
        ):
            size = memory.describe_bytes(table_bytes(states, gates, parts))
            raise BudgetError(
                f"the exact method's tables passed {size} "
                f"and cannot double in the memory available; {_REMEDY}"
            )
        if status == NEEDS_GATES:
            self._resize(states, 2 * gates)
        else:
            self._resize(2 * states, gates)

    @property
    def spent(self) -> float:
        return float(self.tables.cursor[0]["seconds"])

    @property
    def is_done(self) -> bool:
        return bool(self.tables.cursor[0]["step"] == self.steps.nodes.size)

    def forecast(self) -> tuple[float, float]:
        """The seconds and bytes of the whole run: the outline's, corrected by the run so far."""
        now, parts = self.tables.cursor[0], self._parts
        done = np.interp(
            now["step"] + now["share"],
            (now["step"], now["step"] + 1),
            self._expected[[now["step"], min(now["step"] + 1, self.steps.nodes.size)]],
        )
        ratio = self.spent / done if done else 1.0
        return ratio * self._expected[-1], ratio * table_bytes(self._states, self._gates, parts)

    def work_until(self, seconds: float) -> None:
        while not self.is_done and self.spent < seconds:
            stop_if_abandoned()
            until = min(seconds, self.spent + _SLICE_SECONDS)
            words = (0,) * self.steps.masks.shape[1]
            status = advance(self.graph, self.steps, self.leaves, self.tables, until, words)
            if status not in (DONE, PAUSED):
                self._grow(status)

    def _slices(self, limit: float) -> Iterator[float]:
        while not self.is_done:
            if self.spent >= limit:
                raise BudgetError(
                    f"the exact method has passed its forecast and its limit of {limit:.3g} s; "
                    f"{_REMEDY}, or Exact(seconds=None)"
                )
            yield min(limit, self.spent + _SLICE_SECONDS)

    def finish(self, runner: Runner, limit: float) -> Floats:
        """Return the total's parts."""
        slices = int((self.forecast()[0] - self.spent) / _SLICE_SECONDS) + 1
        for _ in Runner(1, runner.progress).map(
            self.work_until, self._slices(limit), "exact", slices
        ):
            pass
        total: Floats = self.tables.values[self.tables.cursor[0]["top"] - 1]
        return total

    def answer(self, block: Block, taken_out: float, runner: Runner, limit: float) -> Answer:
        mantissa, exponent = self.finish(runner, limit)
        orderings = math.fsum(_log_factorials(self.graph)[self.graph.copies[self.graph.copies > 1]])
        log_value = math.fsum([taken_out, exponent, math.log(mantissa), orderings])
        # Each log weight may be an ulp off. On average the sizes of those in an assignment sum to
        # less than twice the positive ones, plus the log permanent's, plus the entropy.
        logs = slot_logs(block)
        lines = block.row_unmatched.size + block.col_unmatched.size
        sizes = lines * (2 * max(logs.max(), 0) + math.log(logs.size)) + abs(log_value)
        if self.graph.most.max() > 1:
            sizes += lines * GRAIN + 2 * orderings
        error = float(EPS * (self.tables.cursor[0]["roundings"] + 2 * sizes + GRAIN))
        marginals = self._marginals() if self.keep else None
        return Answer(log_value, Solver.EXACT, error, error, marginals=marginals)

    def _marginals(self) -> Floats:
        now = self.tables.cursor[0]
        chances, by_leaf = np.zeros(now["top"]), np.zeros(self.graph.most.size + 1)
        chances[-1] = 1.0
        for last in range(now["gates"], 0, -_GATES_PER_SLICE):
            circuit.pass_back(self.tables, chances, max(0, last - _GATES_PER_SLICE), last)
        circuit.leaf_marginals(self.graph, self.tables.leaf_state, chances, by_leaf[:-1])
        return by_leaf[self.graph.leaf_of]


def expected_size(tree: Tree, keep: bool) -> tuple[float, float]:
    """The states and gates held at once, by the outline."""
    facts = tree.outline.facts[: tree.order.size]
    if keep:
        return float(facts["states"].sum()), float(facts["gates"].sum())
    return 2.5 * float(facts["states"].max()), 0.0


def table_bytes(states: float, gates: float, parts: int) -> float:
    return states * (12 + 8 * parts) + 12 * gates
