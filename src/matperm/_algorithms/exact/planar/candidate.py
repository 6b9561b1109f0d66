"""A planar block by Kasteleyn's method."""

import math

import numpy as np

from matperm._algorithms.answers import Answer, Kind
from matperm._algorithms.exact import modular
from matperm._algorithms.exact.planar import planarity
from matperm._algorithms.interface import (
    COUNT,
    Allowance,
    AllowanceSpent,
    Candidate,
    Goal,
    OpenBlock,
    Probe,
)
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.lanes import WIDTH
from matperm._problem.blocks import FREE, slot_count
from matperm._runtime.work import Runner

_UPDATE = "planar drawn update"
# A draw from a board makes about this many updates for each n^1.5.
_DRAWN_UPDATES = 80
# A count's factorisation makes about this many updates for each n^1.5, as measured on boards.
_RESIDUE_UPDATES = 10
# For each n log₂ n, the factors of a board have about this many entries, and they take these bytes
# with the copies that selected inversion makes.
_FILL, _BYTES_PER_FILL = 5, 50
# Pivoting may make the factors dense on a row's columns, at this cost for the cube of their number.
_UPDATES_PER_CUBE = 0.003


def planar_candidate(opened: OpenBlock, goal: Goal, probe: Probe) -> Candidate | None:
    """The work is that of a square lattice, which has about the longest separators."""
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
    elif goal.draws:
        # A front has all the rows of a long column, as it has all the columns of a long row.
        lengths = np.append(lengths, np.bincount(block.cols))
        updates = _DRAWN_UPDATES * n**1.5 + float(np.sum(lengths**3))
        work |= {"planar drawn row": (1 + goal.draws) * n, _UPDATE: (1 + goal.draws) * updates}
        size += _BYTES_PER_FILL * float(lengths.max()) ** 2 + 12.0 * goal.draws * n
    return Planar(opened, goal, work, size)


class Planar(Candidate):
    """Except for a count, it gives no result if its factors lose too many digits.

    Its parts are imported as they run, since most sparse blocks need only the test above.
    """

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
        from matperm._algorithms.exact.planar import dissection, draws, factors

        if (solution := factors.solve(self.opened, allowance)) is None:
            return None
        tree = dissection.dissect(solution.matrix)
        if (1 + self.goal.draws) * draws.updates_per_draw(tree) > allowance(_UPDATE):
            raise AllowanceSpent
        if (fronts := draws.fronts_of(solution.matrix, tree)) is None:
            return None

        def draw(uniforms: Floats) -> Indices:
            if (entries := draws.draw(solution, fronts, uniforms)) is None:
                return np.full(uniforms.shape, FREE, np.int32)
            return self.opened.padded.columns(self.opened.block, entries)

        columns = self.draw_in_chunks(draw, solution.matrix.size, runner)
        return None if np.any(columns == FREE) else columns
