"""A block by a tree of joins: searching for one, trying it, and running it to the end."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from matperm._algorithms.exact import modular
from matperm._algorithms.exact.integers import WholeWeights
from matperm._algorithms.exact.offer import (
    PYTHON_SECONDS,
    SECONDS_PER_CHOICE,
    Goal,
    Offer,
    draw_in_chunks,
)
from matperm._algorithms.exact.slots import slot_logs
from matperm._algorithms.exact.tree import circuit, search
from matperm._algorithms.exact.tree.leaves import (
    log_orderings,
    residue_leaves,
    residues_of,
    wide_leaves,
)
from matperm._algorithms.exact.tree.run import TreeRun, expected_size
from matperm._algorithms.exact.tree.steps import steps_of
from matperm._algorithms.exact.tree.tables import GRAIN
from matperm._algorithms.exact.tree.twins import entries_left
from matperm._algorithms.method import Answer, Kind
from matperm._kernels.arrays import EPSILON, Floats, Indices
from matperm._kernels.lanes import WIDTH
from matperm._problem.blocks import Block
from matperm._runtime.work import Runner

# Over the time of the value: keeping gates and passing back, and sorting them too.
_MARGINALS_SLOWDOWN, _DRAWS_SLOWDOWN = 2.0, 3.5
_RESIDUES_AT_ONCE, _MOST_PRIMES = 1 << 23, 256
# Of a probe, the share for trying the tree. The rest is for finding it.
_TRIAL_SHARE = 0.2


def guess_seconds(block: Block, twin: Indices) -> float:
    """The model's time for a first guess at a tree."""
    leaves = entries_left(block, twin) + twin.size
    return PYTHON_SECONDS + 2 * search.SECONDS_PER_GUESSED_LEAF * leaves


def tree_offer(block: Block, goal: Goal, twin: Indices, probe: float) -> Offer:
    guessed, searched = guess_seconds(block, twin), 0.0
    if tree := search.first_guess(block, twin):
        tree, searched = search.improve(tree, (1 - _TRIAL_SHARE) * probe)
    if not tree or (steps := steps_of(tree)) is None:
        return Offer(block, goal, probed=guessed + searched)
    passes = _DRAWS_SLOWDOWN if goal.draws else _MARGINALS_SLOWDOWN if goal.marginals else 1.0
    if goal.whole:
        passes = _batch_count(tree, goal.whole)
        primes = modular.primes(math.ceil(goal.whole.n_primes / passes))
        leaves = residue_leaves(tree.graph, goal.whole, primes)
    else:
        leaves = wide_leaves(block, tree.graph)
    run = TreeRun(tree, steps, leaves, goal.marginals or goal.draws > 0)
    run.work_until(min(probe - searched, _TRIAL_SHARE * probe))
    seconds, size = run.forecast()
    seconds = passes * seconds + goal.draws * steps.nodes.size * SECONDS_PER_CHOICE / 4
    spent = guessed + searched
    return TreeOffer(block, goal, spent + seconds, size, spent + run.spent, run=run)


def _batch_count(tree: search.Tree, whole: WholeWeights) -> int:
    """Many primes at once share the cost of finding the states, as far as memory allows."""
    rows = expected_size(tree, False)[0] + 2 * min(tree.graph.most.size, int(whole.values.max()))
    return math.ceil(whole.n_primes / min(max(_RESIDUES_AT_ONCE // rows, WIDTH), _MOST_PRIMES))


@dataclass(frozen=True, kw_only=True)
class TreeOffer(Offer):
    name: ClassVar[str] = "tree"

    run: TreeRun  # Paused where the probe stopped

    def answer(self, runner: Runner, limit: float) -> Answer:
        run, logs = self.run, slot_logs(self.block)
        mantissa, exponent = run.finish(runner, limit)
        orderings = log_orderings(run.graph)
        log_value = math.fsum([exponent, math.log(mantissa), orderings])
        # Each log weight may be an ulp off. On average the sizes of those in an assignment sum to
        # less than twice the positive ones, plus the log permanent's, plus the entropy.
        lines = run.graph.line_of.size
        sizes = lines * (2 * max(logs.max(), 0) + math.log(logs.size)) + abs(log_value)
        if run.graph.most.max() > 1:
            sizes += lines * GRAIN + 2 * orderings
        error = float(EPSILON * (run.tables.cursor[0]["roundings"] + 2 * sizes + GRAIN))
        marginals = run.marginals() if self.goal.marginals else None
        return Answer(log_value, Kind.EXACT, error, error, marginals=marginals)

    def draw(self, seed: np.random.SeedSequence, runner: Runner, limit: float) -> Indices:
        self.run.finish(runner, limit)
        graph, tables = self.run.graph, self.run.tables
        choices = circuit.choices_of(graph, tables)

        def draw(uniforms: Floats) -> Indices:
            columns = np.empty((len(uniforms), self.block.row_unmatched.size), np.int32)
            circuit.draw(graph, tables.leaf_state, choices, uniforms, columns)
            return columns

        width = graph.most.size + graph.line_of.size
        return draw_in_chunks(draw, (self.goal.draws, width), seed, runner)

    def count(self, runner: Runner, limit: float) -> int:
        """One run for each batch of primes."""
        run, whole, size = self.run, self.goal.whole, self.run.leaves.primes.shape[1]
        assert whole is not None
        primes, residues = modular.primes(whole.n_primes, size), list[int]()
        for first in range(0, len(primes), size):
            batch = primes[first : first + size]
            if first:
                run = run.again(residue_leaves(run.graph, whole, batch))
            residues += residues_of(run.graph, run.finish(runner, limit), batch)
            limit -= run.spent
        return modular.reconstruct(residues, primes)
