"""One run of the dynamic program, which can pause, forecast the rest, and go on."""

import copy
from collections.abc import Iterator

import numpy as np

from matperm._algorithms.exact.offer import NO_LIMIT, REMEDY
from matperm._algorithms.exact.tree import circuit
from matperm._algorithms.exact.tree.search import Tree
from matperm._algorithms.exact.tree.steps import Steps
from matperm._algorithms.exact.tree.tables import (
    CURSOR,
    DONE,
    NEEDS_GATES,
    PAUSED,
    Leaves,
    Program,
    Tables,
    advance,
    slowdown,
)
from matperm._errors import BudgetError
from matperm._kernels.arrays import Floats
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._runtime import machine
from matperm._runtime.work import Runner

_SLICE_SECONDS = 0.05
_GATES_PER_SLICE = 4_000_000
# States and gates are numbered in 32 bits.
_MOST_STATES = 2**31 - 8
# The graph, the outline, the steps and the leaves.
_BYTES_PER_NODE = 180


class TreeRun:
    """With ``keep``, every table and gate stays, for marginals and draws."""

    def __init__(self, tree: Tree, steps: Steps, leaves: Leaves, keep: bool) -> None:
        self.graph, self.steps, self.leaves, self.keep = tree.graph, steps, leaves, keep
        facts = tree.outline.facts
        self._expected = np.zeros(tree.order.size + 2)  # Before each step
        np.cumsum(facts["seconds"][tree.order], out=self._expected[1:-1])
        self._expected[-1] = self._expected[-2]
        self._states, self._gates = expected_size(tree, keep)
        self._tree_bytes = _BYTES_PER_NODE * facts.size + 8 * facts["width"].sum()
        self._begin()

    def again(self, leaves: Leaves) -> "TreeRun":
        """A new run of the same tree, with other values."""
        other = copy.copy(self)
        other.leaves = leaves
        other._begin()
        return other

    def _begin(self) -> None:
        self._parts = self.steps.masks.shape[1] + self.leaves.values.shape[1]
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
            2 * _table_bytes(states, gates, parts) > machine.usable_bytes()
            or 2 * max(states, gates) > _MOST_STATES
        ):
            size = machine.describe_bytes(_table_bytes(states, gates, parts))
            raise BudgetError(
                f"the exact method's tables passed {size} "
                f"and cannot double in the memory available; " + REMEDY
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
        before, after = self._expected[now["step"] : now["step"] + 2]
        done = before + now["share"] * (after - before)
        ratio = self.spent / done if done else slowdown(self.leaves.primes)
        size = _table_bytes(self._states, self._gates, parts)
        size *= ratio / slowdown(self.leaves.primes)
        return float(ratio * self._expected[-1]), float(size + self._tree_bytes)

    def work_until(self, seconds: float) -> None:
        program = Program(self.graph, self.steps, self.leaves)
        while not self.is_done and self.spent < seconds:
            stop_if_abandoned()
            until = min(seconds, self.spent + _SLICE_SECONDS)
            words = (0,) * self.steps.masks.shape[1]
            status = advance(program, self.tables, until, words)
            if status not in (DONE, PAUSED):
                self._grow(status)

    def _slices(self, limit: float) -> Iterator[float]:
        while not self.is_done:
            if self.spent >= limit:
                raise BudgetError(
                    f"the exact method has passed its forecast and its limit of {limit:.3g} s; "
                    + REMEDY
                    + ", or "
                    + NO_LIMIT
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

    def marginals(self) -> Floats:
        """By slot, once a run that keeps its tables is finished."""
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


def _table_bytes(states: float, gates: float, parts: int) -> float:
    return states * (12 + 8 * parts) + 12 * gates
