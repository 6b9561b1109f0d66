"""A connected board of forbidden pairs, and its rook polynomial."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact.tree.graph import NONE, Graph
from matperm._algorithms.exact.tree.instructions import Instructions
from matperm._algorithms.exact.tree.leaves import wide_leaves
from matperm._algorithms.exact.tree.outline import Tree
from matperm._algorithms.exact.tree.run import TreeRun
from matperm._kernels.arrays import Indices, Integers
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import Block
from matperm._runtime.work import SERIAL

# Python's ints, from the constant term up.
Polynomial = NDArray[Any]


class Board(NamedTuple):
    block: Block  # Its pairs, with every line optional
    places: list[tuple[Integers, Integers]]  # The rows and columns of each of its occurrences


def boards_of(is_forbidden: NDArray[np.bool_]) -> list[Board]:
    """The connected parts. Those that are laid out alike share one."""
    from scipy.sparse import csgraph, csr_array

    n_rows, n_lines = len(is_forbidden), sum(is_forbidden.shape)
    rows, cols = (lines.astype(np.int32) for lines in is_forbidden.nonzero())
    graph = csr_array((np.ones(rows.size), (rows, cols + n_rows)), (n_lines, n_lines))
    labels = csgraph.connected_components(graph, directed=False)[1]
    boards: dict[tuple[int, bytes], Board] = {}
    for lines in np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1]):
        if lines.size > 1:
            place = lines[lines < n_rows], lines[lines >= n_rows] - n_rows
            pairs = is_forbidden[place[0][:, None], place[1]]
            if (key := (len(pairs), pairs.tobytes())) not in boards:
                boards[key] = Board(_block_of(pairs), [])
            boards[key].places.append(place)
    return list(boards.values())


def _block_of(pairs: NDArray[np.bool_]) -> Block:
    row_start, cols = np.append(0, pairs.sum(axis=1).cumsum()), pairs.nonzero()[1]
    logs = (np.zeros(size) for size in (cols.size, *pairs.shape))
    return Block(row_start.astype(np.int32), cols.astype(np.int32), *logs)


class Circuit(NamedTuple):
    """Each gate adds the product of two states to a third. The last state is the total."""

    graph: Graph
    gates: Indices  # [gate, 3]
    leaf_state: Indices  # That of taking the leaf 0 times; those for more times follow it
    n_states: int

    @classmethod
    def of(cls, block: Block, tree: Tree, instructions: Instructions, steps: float) -> "Circuit":
        run = TreeRun(tree, instructions, wide_leaves(block, tree.graph), True)
        run.finish(SERIAL, steps)
        tables, now = run.tables, run.tables.cursor[0]
        return cls(tree.graph, tables.gates[: now["gates"]], tables.leaf_state, int(now["top"]))

    @property
    def is_pair(self) -> NDArray[np.bool_]:
        """By leaf. The others leave a line without a rook."""
        return np.asarray((self.graph.ends != NONE).all(axis=1))


def rook_polynomial(circuit: Circuit) -> Polynomial:
    """Taking a pair t times weighs xᵗ/t!. Each leaf is multiplied by a factorial, to stay whole."""
    graph, gates, values = circuit.graph, circuit.gates, dict[int, Polynomial]()
    leaves = circuit.leaf_state.tolist(), graph.most.tolist(), circuit.is_pair.tolist()
    for state, most, is_pair in zip(*leaves, strict=True):
        for times in range(most + 1):
            whole = math.perm(most, most - times)
            values[state + times] = np.array([0] * (times * is_pair) + [whole], object)
    last_use = np.zeros(circuit.n_states, np.int64)
    np.maximum.at(last_use, gates[:, :2], np.arange(len(gates))[:, None])
    for index, gate in enumerate(gates):
        stop_if_abandoned()
        a, b, out = gate.tolist()
        product = np.convolve(values[a], values[b])
        values[out] = _plus(values[out], product) if out in values else product
        for state in (a, b):
            if last_use[state] == index:
                del values[state]
    copies, mosts = (math.prod(map(math.factorial, v.tolist())) for v in (graph.copies, graph.most))
    common = math.gcd(copies, mosts)
    return np.asarray(values[circuit.n_states - 1] * (copies // common) // (mosts // common))


def _plus(first: Polynomial, second: Polynomial) -> Polynomial:
    """This overwrites the longer one."""
    shorter, longer = (first, second) if first.size < second.size else (second, first)
    longer[: shorter.size] += shorter
    return longer
