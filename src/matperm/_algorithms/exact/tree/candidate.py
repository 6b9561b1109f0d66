"""A block by a tree of joins: searching for one, trying it, and running it to the end."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from matperm._algorithms.answers import Answer, Kind
from matperm._algorithms.exact import modular
from matperm._algorithms.exact.dense import shape_of
from matperm._algorithms.exact.tree import circuit, search
from matperm._algorithms.exact.tree.graph import entries_left, scan_work, twins_of
from matperm._algorithms.exact.tree.instructions import instructions_of
from matperm._algorithms.exact.tree.leaves import (
    log_orderings,
    residue_leaves,
    residues_of,
    wide_leaves,
)
from matperm._algorithms.exact.tree.neighbourhood import neighbourhood
from matperm._algorithms.exact.tree.outline import Tree
from matperm._algorithms.exact.tree.run import TreeRun, expected_size
from matperm._algorithms.exact.tree.tables import GRAIN, Leaves
from matperm._algorithms.interface import COUNT, Allowance, Candidate, Goal, OpenBlock, Probe, Rough
from matperm._kernels import machine
from matperm._kernels.arrays import EPSILON, Floats, Indices, Integers
from matperm._kernels.lanes import WIDTH
from matperm._problem.blocks import slot_count, slot_logs
from matperm._runtime.work import SERIAL, Runner

_STEP = "tree step"
# Marginals keep the gates and pass back, and draws sort them too. These ratios were timed.
_MARGINALS_SLOWDOWN, _DRAWS_SLOWDOWN = 2.0, 3.5
_RESIDUES_AT_ONCE, _MOST_PRIMES = 1 << 23, 256
# This share of a probe goes to trying the tree, and the rest to finding it.
_TRIAL_SHARE = 0.2
_WIDEST_GENERIC = 40
# Finding equal lines takes about this many steps for each slot, and so does a neighbourhood.
_SCAN_STEPS = 30


def tree_candidate(opened: OpenBlock, goal: Goal, probe: Probe) -> Candidate | None:
    block = opened.block
    if not probe.affords(scan_work(block)):
        return None
    twin = twins_of(block, _labels(opened, goal))
    (n_rows, n_cols, _), entries = shape_of(block, False), entries_left(block, twin)
    # With no zeros and no equal lines every set is a state, so a tree is the last resort.
    if entries == n_rows * n_cols and (probe.has_candidate or n_cols > _WIDEST_GENERIC):
        return None
    guessed = _SCAN_STEPS * slot_count(block) + 0.0

    def affords(steps: float) -> bool:
        return probe.affords(_work_of(guessed + steps))

    if not affords(search.least_work(entries)):
        return None
    if part := neighbourhood(block):
        tree, steps = search.first_guess(part, twins_of(part, slot_logs(part).view(np.int64)))
        guessed += steps + _SCAN_STEPS * slot_count(block)
        if not tree:
            return Candidate(opened, goal, probed=_work_of(guessed))
    tree, steps = search.first_guess(block, twin, affords)
    guessed += steps
    if not tree:
        return Candidate(opened, goal, probed=_work_of(guessed))
    return _Guess(opened, goal, _work_of(guessed + tree.work), tree=tree, guessed=guessed)


def _work_of(steps: float) -> dict[str, float]:
    return {"block setup": 1, _STEP: steps}


@dataclass(frozen=True, kw_only=True)
class _Guess(Rough):
    tree: Tree
    guessed: float  # The steps that finding it took

    def refined(self, probe: Probe) -> Candidate:
        opened, goal, allowance = self.opened, self.goal, probe.allowance(_STEP)
        tree, searched = search.improve(
            self.tree, (1 - _TRIAL_SHARE) * allowance, lambda steps: probe.affords({_STEP: steps})
        )
        spent = self.guessed + searched
        if (instructions := instructions_of(tree)) is None:
            return Candidate(opened, goal, probed=_work_of(spent))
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
        work = _work_of(spent + passes * steps)
        # A draw visits each node, which was timed at a quarter of a dense row's choice.
        work["drawn choice"] = goal.draws * instructions.nodes.size / 4
        if goal.name == COUNT:
            work |= modular.conversion_work(opened.integers, n_primes)
        probed = _work_of(spent + run.spent)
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
    trial: TreeRun  # Paused where the probe stopped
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
