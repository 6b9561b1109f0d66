"""Finding a tree: the best of a few greedy ones, improved by simulated annealing."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.tree.graph import Graph, graphs_of
from matperm._algorithms.exact.tree.orders import (
    build_tree,
    has_wide_part,
    order_by_degree,
    order_by_sweep,
)
from matperm._algorithms.exact.tree.outline import (
    HOPELESS,
    KEY_BITS,
    Outline,
    Tree,
    outline_join,
    outlined,
)
from matperm._kernels.arrays import Indices
from matperm._kernels.compile import hot_kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import Block


class Stage(NamedTuple):
    inverse_temperature: float
    seed: int
    sweeps: int


@hot_kernel
def anneal(graph: Graph, children: Indices, outline: Outline, stage: Stage) -> None:
    """At each node, try swapping a child and a grandchild (Kalachev, Panteleev and Yung, 2021)."""
    facts, first, lines, inside, _ = outline
    n_leaves, trial = graph.most.size, children.shape[0]
    inverse_temperature, random, sweeps = stage
    for _ in range(sweeps):
        for node in range(n_leaves, trial):
            random = random * 6364136223846793005 + 1442695040888963407
            side, which = random >> 62 & 1, random >> 61 & 1
            side = side if children[node, side] >= n_leaves else 1 - side
            child, uncle = children[node, side], children[node, 1 - side]
            if child < n_leaves:
                continue
            stays, moves = children[child, which], children[child, 1 - which]
            uniform = ((random >> 30 & 0xFFFFFF) + 1) / 0x1000000
            allowed = (facts[node]["work"] + facts[child]["work"]) * uniform ** (
                -1 / inverse_temperature
            )
            allowed -= outline_join(graph, outline, stays, uncle, trial)
            if allowed <= 0 or outline_join(graph, outline, trial, moves, trial + 1) > allowed:
                continue
            children[child, 1 - which], children[node, 1 - side] = uncle, moves
            facts[child], facts[node] = facts[trial], facts[trial + 1]
            for k in range(facts[child]["width"]):
                source, target = first[trial] + k, first[child] + k
                lines[target], inside[target] = lines[source], inside[source]


# The search's own work is counted in steps too, as timed beside the joins.
_WORK_PER_GUESS, _WORK_PER_SWAP = 200_000, 320
# For each leaf: a tree from a sweep, one by minimum degree, and the least that any run takes.
_SWEEP_WORK, _DEGREE_WORK, _LEAST_RUN_WORK = 300, 600, 200
# A kernel returns after this many steps, so that Ctrl-C is heard.
WORK_PER_CALL = 1e8
# The search for a better tree may take this share of the best tree's work.
_SEARCH_SHARE = 0.3
_FEWEST_SWEEPS, _LATE_GAIN = 40, 1000
# Annealing leaves room for this many open lines in a table, unless the tree has more.
_ROOM = 64
_INVERSE_TEMPERATURES = np.geomspace(4.0, 40.0, 20)


def least_work(n_leaves: int) -> float:
    """Of finding any tree and running it."""
    return (_SWEEP_WORK + _LEAST_RUN_WORK) * n_leaves


def first_guess(
    block: Block, twin: Indices, affords: Callable[[float], bool] = math.isfinite
) -> tuple[Tree | None, float]:
    """The best of a few greedy trees, and the steps that they took, which are about linear.

    A tree is tried only if it and a run are affordable. There is no best if all are hopeless.
    """
    best, spent = None, 0.0
    for graph in graphs_of(block, twin, KEY_BITS):
        order, n_leaves = np.empty(graph.copies.size, np.int32), graph.most.size
        for side in (0, 1, None):
            if best and best.work < _WORK_PER_GUESS + 2 * _DEGREE_WORK * n_leaves:
                break
            steps = (_DEGREE_WORK if side is None else _SWEEP_WORK) * n_leaves
            if not affords(spent + steps + _LEAST_RUN_WORK * n_leaves):
                return best, spent
            spent += steps
            if side is not None:
                order_by_sweep(graph, side, order)
            elif has_wide_part(graph, order) or not order_by_degree(graph, order):
                continue
            children = np.empty((2 * n_leaves - 1, 2), np.int32)
            build_tree(graph, order, side is not None, children)
            tree = outlined(graph, children, 0, best.work if best else HOPELESS)
            if tree.work < (best.work if best else math.inf):
                best = tree
        # The first way merges the most, so the others cost more to try than it did.
        if best and best.work < _WORK_PER_GUESS + _DEGREE_WORK * n_leaves:
            break
    return best, spent


def improve(
    tree: Tree, allowance: float, affords: Callable[[float], bool] = math.isfinite
) -> tuple[Tree, float]:
    """Anneal for longer and longer, while that may pay. Return the best tree and the work spent."""
    if _SEARCH_SHARE * tree.work < _FEWEST_SWEEPS * _WORK_PER_SWAP * tree.graph.most.size:
        return tree, 0.0
    spacing, mean_width = max(_ROOM, int(tree.widths.max())), tree.widths.mean()
    sweep_work = _WORK_PER_SWAP * (1 + mean_width / 8) * tree.graph.most.size
    sweeps, spent, first = _FEWEST_SWEEPS, 0.0, tree.work
    for rounds in itertools.count():
        left = min(allowance, _SEARCH_SHARE * tree.work) - spent
        sweeps = min(sweeps, int(left / sweep_work))
        # At best, the rounds to come gain as much again as those before, and a further factor.
        is_hopeless = rounds >= 2 and not affords(tree.work * (tree.work / first) / _LATE_GAIN)
        if sweeps < _FEWEST_SWEEPS or is_hopeless:
            break
        trial = outlined(tree.graph, tree.children.copy(), spacing)
        at_once = max(1, int(WORK_PER_CALL / sweep_work))
        for stage, inverse_temperature in enumerate(_INVERSE_TEMPERATURES):
            for done in range(0, sweeps // _INVERSE_TEMPERATURES.size, at_once):
                stop_if_abandoned()
                count = min(at_once, sweeps // _INVERSE_TEMPERATURES.size - done)
                seed = (sweeps * _INVERSE_TEMPERATURES.size + stage) * 1_000_003 + done
                anneal(
                    trial.graph,
                    trial.children,
                    trial.outline,
                    Stage(inverse_temperature, seed, count),
                )
        tree = min(tree, outlined(trial.graph, trial.children, spacing), key=lambda tree: tree.work)
        spent, sweeps = spent + sweeps * sweep_work, 3 * sweeps
    return tree, spent
