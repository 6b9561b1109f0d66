"""Choosing a tree for a block, within a given amount of work."""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.tree.graph import Graph, graphs_of
from matperm._algorithms.exact.tree.orders import (
    build_tree,
    children_first,
    has_wide_part,
    order_by_degree,
    order_by_sweep,
)
from matperm._algorithms.exact.tree.outline import (
    KEY_BITS,
    Outline,
    Stage,
    anneal,
    new_outline,
    outline_tree,
)
from matperm._kernels.arrays import Indices
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import Block

# The cost model for the search itself.
_SECONDS_PER_GUESS, SECONDS_PER_GUESSED_LEAF = 1e-4, 3e-7
_SECONDS_PER_SWAP = 1.6e-7
# Of the time that a tree would take, the share worth spending to find a better one.
_SEARCH_SHARE = 0.3
_FEWEST_SWEEPS = 40
# No search or probe brings a tree that takes this long within reach.
_HOPELESS = 1e13
# The open lines that annealing leaves room for, unless the tree has more.
_ROOM = 64
_COLDNESS = np.geomspace(4.0, 40.0, 20)


class Tree(NamedTuple):
    seconds: float
    graph: Graph
    children: Indices
    order: Indices  # Children first
    outline: Outline


def _outlined(graph: Graph, children: Indices, spacing: int, most: float = _HOPELESS) -> Tree:
    order = np.empty(len(children), np.int32)
    children_first(children, order)
    outline = new_outline(order.size, spacing)
    seconds = outline_tree(graph, children, order, outline, most)
    return Tree(seconds, graph, children, order, outline)


def first_guess(block: Block, twin: Indices) -> Tree | None:
    """The best of a few greedy trees, in time about linear; None if all are hopeless."""
    best = None
    for graph in graphs_of(block, twin, KEY_BITS):
        order, n_leaves = np.empty(graph.copies.size, np.int32), graph.most.size
        for side in (0, 1, None):
            if best and best.seconds < _SECONDS_PER_GUESS + 2 * SECONDS_PER_GUESSED_LEAF * n_leaves:
                break
            if side is not None:
                order_by_sweep(graph, side, order)
            elif has_wide_part(graph, order) or not order_by_degree(graph, order):
                continue
            children = np.empty((2 * n_leaves - 1, 2), np.int32)
            build_tree(graph, order, side is not None, children)
            tree = _outlined(graph, children, 0, best.seconds if best else _HOPELESS)
            if tree.seconds < (best.seconds if best else math.inf):
                best = tree
        # The first way merges the most, so the others cost more to try than it did.
        if best and best.seconds < _SECONDS_PER_GUESS + SECONDS_PER_GUESSED_LEAF * n_leaves:
            break
    return best


def improve(tree: Tree, work: float) -> tuple[Tree, float]:
    """Anneal for longer and longer, while that may pay. Return the best tree and the work spent."""
    widths = tree.outline.facts["width"]
    spacing, mean_width = max(_ROOM, int(widths.max())), widths.mean()
    sweep_seconds = _SECONDS_PER_SWAP * (1 + mean_width / 8) * tree.graph.most.size
    sweeps, spent = _FEWEST_SWEEPS, 0.0
    while True:
        left = min(work, _SEARCH_SHARE * tree.seconds) - spent
        sweeps = min(sweeps, int(left / sweep_seconds))
        if sweeps < _FEWEST_SWEEPS:
            return tree, spent
        trial = _outlined(tree.graph, tree.children.copy(), spacing)
        at_once = max(1, int(0.05 / sweep_seconds))
        for stage, coldness in enumerate(_COLDNESS):
            for done in range(0, sweeps // _COLDNESS.size, at_once):
                stop_if_abandoned()
                count = min(at_once, sweeps // _COLDNESS.size - done)
                seed = (sweeps * _COLDNESS.size + stage) * 1_000_003 + done
                anneal(trial.graph, trial.children, trial.outline, Stage(coldness, seed, count))
        tree = min(
            tree, _outlined(trial.graph, trial.children, spacing), key=lambda tree: tree.seconds
        )
        spent, sweeps = spent + sweeps * sweep_seconds, 3 * sweeps
