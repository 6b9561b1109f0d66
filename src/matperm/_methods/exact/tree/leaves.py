"""The leaves' values wᵗ/t!, as wide floats or as residues, and the factorials left to the end."""

import math

import numpy as np

from matperm._methods.exact.integers import WholeWeights, slot_logs
from matperm._methods.exact.tree.graph import NONE, Graph
from matperm._methods.exact.tree.tables import GRAIN, Leaves
from matperm._problem.blocks import Block
from matperm._runtime.arrays import Floats, Integers

_NO_PRIMES = np.empty((0, 0))


def _takings(most: Integers) -> tuple[Integers, Integers, Integers]:
    """One row for each number of times, 0 to ``most``, that each weight can be taken.

    Return each weight's first row, and each row's weight and number.
    """
    first = np.cumsum(most + 1) - (most + 1)
    owner = np.repeat(np.arange(most.size), most + 1)
    return first, owner, np.arange(owner.size) - first[owner]


def _log_factorials(graph: Graph) -> Floats:
    return np.array([math.lgamma(count + 1) for count in range(graph.copies.max() + 1)])


def wide_leaves(block: Block, graph: Graph) -> Leaves:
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
    first, leaf, times = _takings(graph.most.astype(np.int64))
    values = np.empty((leaf.size, 2))
    rest = times * rest[leaf] - _log_factorials(graph)[times]
    carried = GRAIN * np.round(rest / GRAIN)
    values[:, 0], values[:, 1] = np.exp(rest - carried), times * exponents[leaf] + carried
    return Leaves(values, first, _NO_PRIMES, math.fsum(taken_out))


def log_orderings(graph: Graph) -> float:
    return math.fsum(_log_factorials(graph)[graph.copies[graph.copies > 1]])


def residue_leaves(graph: Graph, weights: WholeWeights, primes: list[int]) -> Leaves:
    labels = weights.labels[graph.slot]
    most = np.zeros(len(weights.distinct), np.int64)
    np.maximum.at(most, labels, graph.most.astype(np.int64))
    first, owner, times = _takings(most)
    values = np.empty((owner.size, len(primes)))
    for part, prime in enumerate(primes):
        column = [1] * owner.size
        for row, (label, taken) in enumerate(zip(owner.tolist(), times.tolist(), strict=True)):
            if taken:
                column[row] = (
                    column[row - 1] * weights.distinct[label] * pow(taken, -1, prime) % prime
                )
        values[:, part] = column
    moduli = np.array(primes, np.float64)
    return Leaves(values, first[labels], np.array([moduli, 1 / moduli]))


def residues_of(graph: Graph, total: Floats, primes: list[int]) -> list[int]:
    """The permanent's residues, from the root's."""
    orderings = math.prod(map(math.factorial, graph.copies[graph.copies > 1].tolist()))
    return [int(part) * orderings % prime for part, prime in zip(total, primes, strict=True)]
