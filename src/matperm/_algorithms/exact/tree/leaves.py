"""The weights at a tree's leaves, as wide floats or as residues."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact import modular
from matperm._algorithms.exact.modular import with_inverses
from matperm._algorithms.exact.tree.graph import Graph
from matperm._algorithms.exact.tree.tables import GRAIN, Leaves
from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot, hot_kernel
from matperm._problem.blocks import Block, slot_logs

_NO_PRIMES = np.empty((0, 0))


def wide_leaves(block: Block, graph: Graph) -> Leaves:
    """The values wᵗ/t! of taking each leaf t times, as wide floats."""
    values = np.empty((1 + int(graph.most.sum()), 2))
    leaves = Leaves(values, np.empty(graph.most.size, np.int64), _NO_PRIMES)
    _fill_wide(graph, slot_logs(block), leaves)
    return leaves


@hot
def _widened(log: float) -> tuple[float, float]:
    """The log as a small rest, and a multiple of GRAIN."""
    exponent = GRAIN * np.rint(log / GRAIN)
    return log - exponent, exponent


@hot_kernel
def _fill_wide(graph: Graph, logs: Floats, leaves: Leaves) -> None:
    row, values = 0, leaves.values
    values[0, 0], values[0, 1] = 1.0, 0.0
    for leaf in range(graph.most.size):
        rest, exponent = _widened(logs[graph.slot[leaf]])
        leaves.first[leaf] = row
        for times in range(1, graph.most[leaf] + 1):
            log, carried = _widened(times * rest - (math.lgamma(times + 1.0) if times > 1 else 0))
            values[row + times, 0], values[row + times, 1] = (
                math.exp(log),
                times * exponent + carried,
            )
        row += graph.most[leaf]


def log_orderings(graph: Graph) -> float:
    return math.fsum(math.lgamma(copies + 1) for copies in graph.copies[graph.copies > 1].tolist())


def residue_leaves(graph: Graph, integers: NDArray[Any], primes: list[int]) -> Leaves:
    """The same as residues. Leaves of equal weight share their values."""
    distinct, kinds = np.unique(integers[graph.slot], return_inverse=True)
    most = np.zeros(distinct.size, np.int32)
    np.maximum.at(most, kinds, graph.most)
    first = np.cumsum(most + 1, dtype=np.int64) - (most + 1)
    values = np.ones((distinct.size + int(most.sum()), len(primes)))
    values[first + 1] = modular.residues(distinct, primes)
    if (top := int(most.max())) < 2:
        return Leaves(values, first[kinds], with_inverses(primes))
    moduli, largest = np.array(primes, object), math.factorial(top)
    inverse_factorials = [np.array([pow(largest % p, -1, p) for p in primes], object)]
    for times in range(top, 0, -1):
        inverse_factorials.append(inverse_factorials[-1] * times % moduli)
    for kind in np.flatnonzero(most > 1).tolist():
        power = weight = values[first[kind] + 1].astype(np.int64).astype(object)
        for times in range(2, most[kind] + 1):
            power = power * weight % moduli
            values[first[kind] + times] = power * inverse_factorials[top - times] % moduli
    return Leaves(values, first[kinds], with_inverses(primes))


def residues_of(graph: Graph, total: Floats, primes: list[int]) -> list[int]:
    """The permanent's residues, from the root's."""
    orderings = math.prod(map(math.factorial, graph.copies[graph.copies > 1].tolist()))
    return [int(part) * orderings % prime for part, prime in zip(total, primes, strict=True)]
