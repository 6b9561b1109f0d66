"""Exact counts for one block: either algorithm modulo enough primes."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._methods.exact import glynn, modular
from matperm._methods.exact.balance import new_dense, shape_of, spread
from matperm._methods.exact.graph import Graph
from matperm._methods.exact.sparse import slot_logs, takings
from matperm._methods.exact.sums import GlynnSum, Venue
from matperm._methods.exact.tables import Leaves
from matperm._problem.blocks import Block, is_partial
from matperm._runtime.arrays import Floats, Integers
from matperm._runtime.work import Runner


class WholeWeights(NamedTuple):
    """A block's weights as Python's integers, which its logs cannot tell apart."""

    distinct: list[int]
    labels: Integers  # By slot: which of them
    n_primes: int  # Enough for the permanent


def whole_weights(block: Block, by_slot: NDArray[Any]) -> WholeWeights:
    distinct, labels = np.unique(
        np.where(slot_logs(block) > -np.inf, by_slot, 0), return_inverse=True
    )
    count = modular.prime_count(_log_upper_bound(block) * (1 + 1e-9))
    return WholeWeights([int(weight) for weight in distinct], labels.astype(np.int64), count)


def _log_upper_bound(block: Block) -> float:
    """By rows or by columns: the product of their sums, or Bregman's bound on the pattern."""
    degrees = np.diff(block.row_start)
    rows = np.repeat(np.arange(degrees.size), degrees)
    lines = block.row_unmatched, block.col_unmatched
    bounds = []
    for owners, own, others in ((rows, *lines), (block.cols, *lines[::-1])):
        largest = own.copy()
        np.maximum.at(largest, owners, block.logs)
        sums = np.bincount(owners, np.exp(block.logs - largest[owners])) + np.exp(own - largest)
        bounds.append(largest.sum() + np.log(sums).sum() + np.maximum(others, 0).sum())
        if not is_partial(block):
            counts = np.bincount(owners)
            log_factorials = np.cumsum(np.log(np.arange(1, counts.max() + 1)))
            bounds.append(largest.sum() + (log_factorials[counts - 1] / counts).sum())
    return float(min(bounds))


def glynn_slowdown(n: int, weights: WholeWeights) -> float:
    """The time of a count, over that of a value."""
    group = _group_size(n * min(weights.distinct[-1], 1 << modular.PRIME_BITS - 1))
    return weights.n_primes * (1.1 + 4 / min(group, n))


def _group_size(largest_sum: float) -> int:
    """How many column sums multiply exactly."""
    return max(1, int(math.log2(modular.LARGEST_FACTOR) / math.log2(largest_sum + 1)))


def _residue_share(whole: GlynnSum, prime: int, group: int, first: int) -> int:
    last, tables = first + whole.chunks.step, glynn.new_tables(whole.n, False)
    return int(glynn.sum_residues(whole.snapped, whole.n, first, last, tables, float(prime), group))


def _residue(whole: GlynnSum, prime: int, runner: Runner, venue: Venue) -> int:
    group = _group_size(np.abs(whole.snapped).reshape(whole.n, -1).sum(axis=0).max() + 1)
    task = functools.partial(_residue_share, whole, prime, group)
    total = venue.add_up(
        (*whole, prime),
        whole.chunks,
        lambda chunks: runner.map(task, chunks, "count"),
        lambda total, share: (total + share % prime) % prime,
        np.zeros(1),
    )
    return int(total[0])


def count_by_glynn(block: Block, weights: WholeWeights, runner: Runner, venue: Venue) -> int:
    shape = shape_of(block, True)
    n, dense = shape.n_rows, new_dense(shape.n_rows, shape.stride)
    # Spreading the labels in place of the logs shows where each weight goes.
    cuts = block.logs.size, block.logs.size + block.row_unmatched.size
    spread(Block(block.row_start, block.cols, *np.split(weights.labels + 0.0, cuts)), shape, dense)
    labels = np.maximum(dense.entries[: n * shape.stride], -1).astype(np.int64)
    repeats = 2 ** (n - 1) * math.factorial(
        abs(block.row_unmatched.size - block.col_unmatched.size)
    )
    primes, residues = modular.primes(weights.n_primes), []
    for prime in primes:
        centred = [(weight + prime // 2) % prime - prime // 2 for weight in weights.distinct]
        whole = GlynnSum(np.array([*centred, 0], np.float64)[labels], n, False)
        residues.append(_residue(whole, prime, runner, venue) * pow(repeats, -1, prime) % prime)
    return modular.reconstruct(residues, primes)


def residue_leaves(graph: Graph, weights: WholeWeights, primes: list[int]) -> Leaves:
    labels = weights.labels[graph.slot]
    most = np.zeros(len(weights.distinct), np.int64)
    np.maximum.at(most, labels, graph.most.astype(np.int64))
    first, owner, times = takings(most)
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
