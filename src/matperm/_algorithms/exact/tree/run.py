"""One run of a tree's instructions: its tables, how they grow, and the work still to come."""

import copy
import math
from collections.abc import Iterator

import numpy as np

from matperm._algorithms.exact.dense import aligned_rows
from matperm._algorithms.exact.tree import circuit, search
from matperm._algorithms.exact.tree.instructions import Instructions
from matperm._algorithms.exact.tree.leaves import log_orderings
from matperm._algorithms.exact.tree.outline import Tree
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
from matperm._algorithms.interface import AllowanceSpent, MemorySpent
from matperm._kernels import machine
from matperm._kernels.arrays import Floats
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._runtime.work import Runner

_GATES_PER_SLICE = 4_000_000
# States and gates are numbered in 32 bits.
_MOST_STATES = 2**31 - 8
# This covers the graph, the outline, the instructions and the leaves.
_BYTES_PER_NODE = 90


class TreeRun:
    """A run that can pause, forecast the rest, and go on. With ``keep``, every table stays."""

    def __init__(self, tree: Tree, instructions: Instructions, leaves: Leaves, keep: bool) -> None:
        self.graph, self.instructions = tree.graph, instructions
        self.leaves, self.keep, self._expected = leaves, keep, tree.expected
        self._states, self._gates = expected_size(tree, keep)
        self._tree_bytes = _BYTES_PER_NODE * tree.order.size + 8 * int(tree.widths.sum())
        self._tree_bytes += instructions.masks.nbytes
        self._parts = instructions.masks.shape[1] + leaves.values.shape[1]
        self.tables = self._new_tables(min(self._states, 2.0**18), min(self._gates, 2.0**20))

    def again(self, leaves: Leaves) -> "TreeRun":
        """A new run of the same tree, with other values."""
        other = copy.copy(self)
        other.leaves, other.tables = leaves, self._new_tables(len(self.tables.keys), 0)
        return other

    def _new_tables(self, least_states: float, least_gates: float) -> Tables:
        states, gates = int(least_states) + 64, int(least_gates + 64) * self.keep
        n_leaves = self.graph.most.size
        return Tables(
            np.zeros(1, CURSOR),
            np.empty((n_leaves, 2), np.int64),
            np.empty((states, self.instructions.masks.shape[1]), np.int64),
            aligned_rows(states, self.leaves.values.shape[1]),
            # Hash tables are under four times what they hold, and only that much is touched.
            np.empty(4 * states, np.int32),
            np.empty(2 * states, np.int32),
            np.empty(states, np.int32),
            np.empty((gates, 3), np.int32),
            np.empty(n_leaves, np.int32),
        )

    def _resize(self, states: float, gates: float) -> None:
        old = self.tables
        new = self._new_tables(states, gates)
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
            raise MemorySpent(_table_bytes(states, gates, parts))
        if status == NEEDS_GATES:
            self._resize(states, 2 * gates)
        else:
            self._resize(2 * states, gates)

    @property
    def spent(self) -> float:
        return float(self.tables.cursor[0]["work"])

    @property
    def is_done(self) -> bool:
        return bool(self.tables.cursor[0]["instruction"] == self.instructions.nodes.size)

    @property
    def _total(self) -> Floats:
        return np.asarray(self.tables.values[self.tables.cursor[0]["top"] - 1])

    @property
    def log_value(self) -> float:
        """The block's log permanent, from a finished run in wide floats."""
        mantissa, exponent = self._total
        return math.fsum([exponent, math.log(mantissa), log_orderings(self.graph)])

    def forecast(self) -> tuple[float, float]:
        """The work and bytes of the whole run: the outline's, corrected by the run so far."""
        now, parts = self.tables.cursor[0], self._parts
        before, after = self._expected[now["instruction"] : now["instruction"] + 2]
        done = before + now["share"] * (after - before)
        ratio = self.spent / done if done else slowdown(self.leaves.primes)
        size = _table_bytes(self._states, self._gates, parts)
        size *= ratio / slowdown(self.leaves.primes)
        return float(ratio * self._expected[-1]), float(size + self._tree_bytes)

    def work_until(self, steps: float) -> None:
        program = Program(self.graph, self.instructions, self.leaves)
        while not self.is_done and self.spent < steps:
            stop_if_abandoned()
            until = min(steps, self.spent + search.WORK_PER_CALL)
            words = (0,) * self.instructions.masks.shape[1]
            status = advance(program, self.tables, until, words)
            if status not in (DONE, PAUSED):
                self._grow(status)

    def _slices(self, limit: float) -> Iterator[float]:
        while not self.is_done:
            if self.spent >= limit:
                raise AllowanceSpent
            yield min(limit, self.spent + search.WORK_PER_CALL)

    def finish(self, runner: Runner, limit: float) -> Floats:
        """Return the total's parts."""
        if self.is_done:
            return self._total
        # Only the memory that is touched counts, so ample room costs less than growing does.
        room = min(2 * self._states, machine.usable_bytes() / 4 / _table_bytes(1, 0, self._parts))
        if 2 * len(self.tables.keys) < room < _MOST_STATES:
            self._resize(room, len(self.tables.gates))
        slices = int((self.forecast()[0] - self.spent) / search.WORK_PER_CALL) + 1
        for _ in Runner(1, runner.progress).map(
            self.work_until, self._slices(limit), "exact", slices
        ):
            pass
        return self._total

    def marginals(self) -> Floats:
        """The marginals by slot, from a finished run that kept its tables."""
        now = self.tables.cursor[0]
        chances, by_leaf = np.zeros(now["top"]), np.zeros(self.graph.most.size + 1)
        chances[-1] = 1.0
        for last in range(now["gates"], 0, -_GATES_PER_SLICE):
            circuit.pass_back(self.tables, chances, max(0, last - _GATES_PER_SLICE), last)
        circuit.leaf_marginals(self.graph, self.tables.leaf_state, chances, by_leaf[:-1])
        return by_leaf[self.graph.leaf_of]


def expected_size(tree: Tree, keep: bool) -> tuple[float, float]:
    """The states and gates held at once, by the outline."""
    states, gates, largest = tree.sizes.tolist()
    return (states, gates) if keep else (2.5 * largest, 0.0)


def _table_bytes(states: float, gates: float, parts: int) -> float:
    return states * (12 + 8 * parts) + 12 * gates
