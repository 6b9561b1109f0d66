"""A planar block by Kasteleyn's method."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from matperm._algorithms.answers import Answer, Kind
from matperm._algorithms.exact import modular
from matperm._algorithms.exact.planar import planarity
from matperm._algorithms.exact.planar.dissection import Dissection, dissect, front_sizes
from matperm._algorithms.interface import COUNT, Allowance, Candidate, Goal, OpenBlock, Probe
from matperm._kernels.arrays import Indices
from matperm._kernels.lanes import WIDTH
from matperm._problem.blocks import FREE, rows_of_entries, slot_count
from matperm._runtime.work import Runner

# A count's factorisation makes about this many updates for each n^1.5, as measured on boards.
_RESIDUE_UPDATES = 10
# For each n log₂ n, the factors of a board have about this many entries, and they take these bytes
# with the copies that selected inversion makes.
_FILL, _BYTES_PER_FILL = 5, 50
# Pivoting may make the factors dense on a row's columns, at this cost for the cube of their number.
_UPDATES_PER_CUBE = 0.003


def planar_candidate(opened: OpenBlock, goal: Goal, probe: Probe) -> Candidate | None:
    """A factorisation's work is that of a square lattice, which has about the most fill."""
    block, n = opened.block, opened.block.row_unmatched.size
    work = {"planar setup": 1.0, "planar entry": block.logs.size}
    if not (probe.affords(work) and planarity.may_be_planar(block)):
        return None
    lengths = np.diff(block.row_start).astype(float)
    dense = _UPDATES_PER_CUBE * float(np.sum(lengths**3))
    work["planar update"] = n**1.5 + dense
    if not probe.affords(work):
        return None
    if not planarity.is_planar(block):
        return Candidate(opened, goal, probed={"scanned slot": block.logs.size})
    size = (_FILL * n * math.log2(n) + float(lengths @ lengths)) * _BYTES_PER_FILL
    if goal.name == COUNT:
        batches = math.ceil((n_primes := modular.primes_needed(block)) / WIDTH)
        work |= modular.conversion_work(opened.integers, n_primes) | {"residue pass": 3 * batches}
        work["planar residue update"] = batches * _RESIDUE_UPDATES * n**1.5
    if not goal.draws:
        return Planar(opened, goal, work, size)
    # Away from lattices the separators can hold half the rows, so they are found, not guessed.
    tree = dissect(block)
    own, rows, cols = (sizes.astype(float) for sizes in front_sizes(tree))
    work["planar drawn row"] = (1 + goal.draws) * n
    work["planar drawn update"] = (1 + goal.draws) * float((own + rows / 3) @ rows**2)
    size += 16 * float((rows * (cols + own)).max()) + 12.0 * goal.draws * n
    return Planar(opened, goal, work, size, tree=tree)


@dataclass(frozen=True)
class Planar(Candidate):
    """Except for a count, it gives no result if its factors lose too many digits.

    Its parts are imported as they run, since most sparse blocks need only the test above.
    """

    tree: Dissection | None = None  # For draws

    def sharers(self, threads: int, slots: int) -> int:
        return threads if self.goal.name == COUNT else 1

    def answer(self, runner: Runner, allowance: Allowance) -> Answer | None:
        from matperm._algorithms.exact.planar.factors import solve

        if (solution := solve(self.opened, allowance)) is None:
            return None
        marginals, error = None, solution.error
        if self.goal.marginals:
            marginals = self.opened.padded.by_slot(
                solution.marginals, slot_count(self.opened.block)
            )
        return Answer(solution.log_value, Kind.EXACT, error, error, marginals=marginals)

    def count(self, runner: Runner, allowance: Allowance) -> int:
        from matperm._algorithms.exact.planar import residues

        return residues.count(self.opened, runner)

    def draw(self, runner: Runner, allowance: Allowance) -> Indices | None:
        from matperm._algorithms.exact.planar import draws, factors

        assert self.tree is not None
        if (solution := factors.solve(self.opened, allowance)) is None:
            return None
        block, n = self.opened.block, self.tree.order.size
        terms = self.opened.padded.by_slot(solution.terms, block.logs.size)
        matrix = factors.Triplets(n, rows_of_entries(block), block.cols, terms)
        if (fronts := draws.fronts_of(matrix, self.tree)) is None:
            return None
        columns = self.draw_in_chunks(functools.partial(draws.draw, solution, fronts), n, runner)
        return None if np.any(columns == FREE) else columns
