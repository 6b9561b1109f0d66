"""A block by a tree of joins: searching for one, trying it, and running it to the end."""

import copy
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from matperm._algorithms.answers import Answer, Kind
from matperm._algorithms.exact import modular
from matperm._algorithms.exact.dense import aligned_rows, shape_of
from matperm._algorithms.exact.neighbourhood import neighbourhood
from matperm._algorithms.exact.tree import circuit, search
from matperm._algorithms.exact.tree.graph import entries_left, scan_work, twins_of
from matperm._algorithms.exact.tree.leaves import (
    log_orderings,
    residue_leaves,
    residues_of,
    wide_leaves,
)
from matperm._algorithms.exact.tree.search import Tree
from matperm._algorithms.exact.tree.tables import (
    CURSOR,
    DONE,
    GRAIN,
    NEEDS_GATES,
    PAUSED,
    Instructions,
    Leaves,
    Program,
    Tables,
    advance,
    instructions_of,
    slowdown,
)
from matperm._algorithms.interface import (
    COUNT,
    Allowance,
    AllowanceSpent,
    Candidate,
    Goal,
    MemorySpent,
    OpenBlock,
    Probe,
    Rough,
)
from matperm._kernels import machine
from matperm._kernels.arrays import EPSILON, Floats, Indices, Integers
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import WIDTH
from matperm._problem.blocks import Block, slot_logs
from matperm._runtime.work import SERIAL, Runner

_STEP = "tree step"
# Marginals keep the gates and pass back, and draws sort them too. These ratios were timed.
_MARGINALS_SLOWDOWN, _DRAWS_SLOWDOWN = 2.0, 3.5
_RESIDUES_AT_ONCE, _MOST_PRIMES = 1 << 23, 256
# This share of a probe goes to trying the tree, and the rest to finding it.
_TRIAL_SHARE = 0.2
_WIDEST_GENERIC = 40
_GATES_PER_SLICE = 4_000_000
# States and gates are numbered in 32 bits.
_MOST_STATES = 2**31 - 8
# This covers the graph, the outline, the instructions and the leaves.
_BYTES_PER_NODE = 180


def tree_candidate(opened: OpenBlock, goal: Goal, probe: Probe) -> Candidate | None:
    block = opened.block
    if not probe.affords(scan_work(block)):
        return None
    twin = twins_of(block, _labels(opened, goal))
    (n_rows, n_cols, _), entries = shape_of(block, False), entries_left(block, twin)
    # With no zeros and no equal lines every set is a state, so a tree is the last resort.
    if entries == n_rows * n_cols and (probe.has_candidate or n_cols > _WIDEST_GENERIC):
        return None
    guessed = 2 * search.WORK_PER_GUESSED_LEAF * (entries + twin.size)
    # The guess is of no use unless the run, which takes at least as long, fits too.
    if not probe.affords({"block setup": 1, _STEP: 2 * guessed}):
        return None
    if (part := neighbourhood(block)) and not _has_tree(part):
        return Candidate(opened, goal, probed=scan_work(block))
    if not (tree := search.first_guess(block, twin)):
        return Candidate(opened, goal, probed={"block setup": 1, _STEP: guessed})
    work = {"block setup": 1, _STEP: guessed + tree.work}
    return _Guess(opened, goal, work, tree=tree, guessed=guessed)


def _has_tree(part: Block) -> bool:
    return bool(search.first_guess(part, twins_of(part, slot_logs(part).view(np.int64))))


@dataclass(frozen=True, kw_only=True)
class _Guess(Rough):
    tree: Tree
    guessed: float  # The steps that finding it took

    def refined(self, probe: Probe) -> Candidate:
        opened, goal, allowance = self.opened, self.goal, probe.allowance(_STEP)
        tree, searched = search.improve(self.tree, (1 - _TRIAL_SHARE) * allowance)
        spent = self.guessed + searched
        if (instructions := instructions_of(tree)) is None:
            return Candidate(opened, goal, probed={"block setup": 1, _STEP: spent})
        n_primes = modular.primes_needed(opened.block) if goal.name == COUNT else 0
        if n_primes > _MOST_PRIMES and tree.work < _TRIAL_SHARE * allowance:
            # A run in floats costs little beside so many primes, and tells how many are needed.
            run = TreeRun(tree, instructions, wide_leaves(opened.block, tree.graph), False)
            run.work_until(_TRIAL_SHARE * allowance)
            spent += run.spent
            n_primes = modular.prime_count(run.log_value + 1) if run.is_done else n_primes
        passes, leaves = _passes_and_leaves(opened, goal, tree, n_primes)
        run = TreeRun(tree, instructions, leaves, goal.marginals or goal.draws > 0)
        run.work_until(min(allowance - searched, _TRIAL_SHARE * allowance))
        steps, size = run.forecast()
        work = {"block setup": 1, _STEP: spent + passes * steps}
        # A draw visits each node, which was timed at a quarter of a dense row's choice.
        work["drawn choice"] = goal.draws * instructions.nodes.size / 4
        if goal.name == COUNT:
            work |= modular.conversion_work(opened.integers, n_primes)
        probed = {"block setup": 1, _STEP: spent + run.spent}
        return TreeCandidate(opened, goal, work, size, probed, trial=run, n_primes=n_primes)


def _labels(opened: OpenBlock, goal: Goal) -> Integers:
    if goal.name != COUNT:
        return slot_logs(opened.block).view(np.int64)
    # Logs cannot tell large whole numbers apart.
    values = opened.integers
    labels = np.unique(values, return_inverse=True)[1] if values.dtype == object else values
    return labels.astype(np.int64)


def _passes_and_leaves(
    opened: OpenBlock, goal: Goal, tree: Tree, n_primes: int
) -> tuple[float, Leaves]:
    """The goal's work over that of one run, and the first run's leaves."""
    if goal.name != COUNT:
        passes = _DRAWS_SLOWDOWN if goal.draws else _MARGINALS_SLOWDOWN if goal.marginals else 1.0
        return passes, wide_leaves(opened.block, tree.graph)
    # Many primes at once share the work of finding the states, as far as memory allows.
    integers = opened.integers
    rows = expected_size(tree, False)[0] + 2 * min(tree.graph.most.size, int(integers.max()))
    batches = math.ceil(
        n_primes / min(max(_RESIDUES_AT_ONCE // rows // WIDTH, 1) * WIDTH, _MOST_PRIMES)
    )
    primes = modular.primes(math.ceil(n_primes / batches), WIDTH)
    return batches, residue_leaves(tree.graph, integers, primes)


@dataclass(frozen=True, kw_only=True)
class TreeCandidate(Candidate):
    trial: "TreeRun"  # Paused where the probe stopped
    n_primes: int = 0  # For a count

    def answer(self, runner: Runner, allowance: Allowance) -> Answer:
        run, logs = self.trial, slot_logs(self.opened.block)
        run.finish(runner, allowance(_STEP))
        orderings, log_value = log_orderings(run.graph), run.log_value
        # Each log weight may be an ulp off. On average the sizes of those in an assignment sum to
        # less than twice the positive ones, plus the log permanent's, plus the entropy.
        lines = run.graph.line_of.size
        sizes = lines * (2 * max(logs.max(), 0) + math.log(logs.size)) + abs(log_value)
        if run.graph.most.max() > 1:
            sizes += lines * GRAIN + 2 * orderings
        error = float(EPSILON * (run.tables.cursor[0]["roundings"] + 2 * sizes + GRAIN))
        marginals = run.marginals() if self.goal.marginals else None
        return Answer(log_value, Kind.EXACT, error, error, marginals=marginals)

    def draw(self, runner: Runner, allowance: Allowance) -> Indices:
        self.trial.finish(runner, allowance(_STEP))
        graph, tables = self.trial.graph, self.trial.tables
        choices = circuit.choices_of(graph, tables)

        def draw(uniforms: Floats) -> Indices:
            columns = np.empty((len(uniforms), self.opened.block.row_unmatched.size), np.int32)
            circuit.draw(graph, tables.leaf_state, choices, uniforms, columns)
            return columns

        width = graph.most.size + graph.line_of.size
        return self.draw_in_chunks(draw, width, runner)

    def count(self, runner: Runner, allowance: Allowance) -> int:
        """Each batch of primes takes one run, and all runs do the same work."""
        trial, size = self.trial, self.trial.leaves.primes.shape[1]
        primes, limit = modular.primes(self.n_primes, size), allowance(_STEP) / self._batches

        def run_batch(first: int) -> list[int]:
            batch, run = primes[first : first + size], trial
            if first:
                run = trial.again(residue_leaves(trial.graph, self.opened.integers, batch))
            total = run.finish(runner if self._batches == 1 else SERIAL, limit)
            return residues_of(run.graph, total, batch)

        threads = Runner(self.sharers(runner.threads, runner.threads), runner.progress)
        found = threads.map(run_batch, range(0, len(primes), size), "exact")
        return int(modular.reconstruct(list(itertools.chain.from_iterable(found)), primes))

    @property
    def _batches(self) -> int:
        return math.ceil(self.n_primes / self.trial.leaves.primes.shape[1]) if self.n_primes else 1

    def sharers(self, threads: int, slots: int) -> int:
        """Each has tables of its own, which may double."""
        return max(
            1, min(threads, self._batches, int(machine.usable_bytes() / (4 * self.bytes + 1)))
        )


class TreeRun:
    """A run that can pause, forecast the rest, and go on. With ``keep``, every table stays."""

    def __init__(self, tree: Tree, instructions: Instructions, leaves: Leaves, keep: bool) -> None:
        self.graph, self.instructions = tree.graph, instructions
        self.leaves, self.keep = leaves, keep
        facts = tree.outline.facts
        self._expected = np.zeros(tree.order.size + 2)  # The work before each instruction
        facts["work"][tree.order].cumsum(out=self._expected[1:-1])
        self._expected[-1] = self._expected[-2]
        self._states, self._gates = expected_size(tree, keep)
        self._tree_bytes = _BYTES_PER_NODE * facts.size + 8 * facts["width"].sum()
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
    facts = tree.outline.facts[: tree.order.size]
    if keep:
        return float(facts["states"].sum()), float(facts["gates"].sum())
    return 2.5 * float(facts["states"].max()), 0.0


def _table_bytes(states: float, gates: float, parts: int) -> float:
    return states * (12 + 8 * parts) + 12 * gates
