"""Choosing a tree for a block, within a given amount of work."""

import math
from typing import NamedTuple

import numpy as np

from matperm._methods.exact.tree.graph import Graph, graphs_of
from matperm._methods.exact.tree.orders import (
    build_tree,
    children_first,
    has_wide_part,
    order_by_degree,
    order_by_sweep,
)
from matperm._methods.exact.tree.outline import (
    KEY_BITS,
    MOST_WORDS,
    Outline,
    Stage,
    Steps,
    anneal,
    new_outline,
    outline_tree,
    write_masks,
)
from matperm._problem.blocks import Block
from matperm._runtime.arrays import Indices, Integers
from matperm._runtime.work import stop_if_abandoned

# The cost model for the search itself.
SECONDS_PER_GUESSED_LEAF = 3e-7
_SECONDS_PER_SWAP = 1.6e-7
# Of the time that a tree would take, the share worth spending to find a better one.
_SEARCH_SHARE = 0.3
_FEWEST_SWEEPS = 40
# No search or probe brings a tree that takes this long within reach.
HOPELESS = 1e13
_WIDTHS = (4, 16, 64, KEY_BITS)
_COLDNESS = np.geomspace(4.0, 40.0, 20)


class Tree(NamedTuple):
    seconds: float
    graph: Graph
    children: Indices
    order: Indices  # Children first
    outline: Outline


def _outlined(graph: Graph, children: Indices, widths: tuple[int, ...]) -> Tree:
    order = np.empty(len(children), np.int32)
    children_first(children, order)
    for widest in widths:
        outline = new_outline(order.size, widest)
        if (seconds := outline_tree(graph, children, order, outline)) < math.inf:
            break
    return Tree(seconds, graph, children, order, outline)


def first_guess(block: Block, labels: Integers) -> Tree | None:
    """The best of a few greedy trees, in time about linear; None if all are too wide."""
    best = None
    for graph in graphs_of(block, labels, KEY_BITS):
        order, n_leaves = np.empty(graph.copies.size, np.int32), graph.most.size
        # Large blocks should not pay for room that they will not use, or could not fill.
        widths = _WIDTHS[2 if n_leaves < 10_000 else 0 : 4 if n_leaves < 100_000 else 3]
        for side in (0, 1, None):
            if best and best.seconds < 2 * SECONDS_PER_GUESSED_LEAF * n_leaves:
                break
            if side is not None:
                order_by_sweep(graph, side, order)
            elif has_wide_part(graph, order) or not order_by_degree(graph, order):
                continue
            children = np.empty((2 * n_leaves - 1, 2), np.int32)
            build_tree(graph, order, side is not None, children)
            tree = _outlined(graph, children, widths)
            if tree.seconds < (best.seconds if best else math.inf):
                best = tree
    return best


def improve(tree: Tree, work: float) -> tuple[Tree, float]:
    """Anneal for longer and longer, while that may pay. Return the best tree and the work spent."""
    widths = (max(64, tree.outline.lines.shape[1]),)
    mean_width = tree.outline.facts["width"].mean()
    sweep_seconds = _SECONDS_PER_SWAP * (1 + mean_width / 8) * tree.graph.most.size
    sweeps, spent = _FEWEST_SWEEPS, 0.0
    while True:
        left = min(work, _SEARCH_SHARE * tree.seconds) - spent
        sweeps = min(sweeps, int(left / sweep_seconds))
        if sweeps < _FEWEST_SWEEPS or tree.seconds > HOPELESS:
            return tree, spent
        trial = _outlined(tree.graph, tree.children.copy(), widths)
        at_once = max(1, int(0.05 / sweep_seconds))
        for stage, coldness in enumerate(_COLDNESS):
            for done in range(0, sweeps // _COLDNESS.size, at_once):
                stop_if_abandoned()
                count = min(at_once, sweeps // _COLDNESS.size - done)
                seed = (sweeps * _COLDNESS.size + stage) * 1_000_003 + done
                anneal(trial.graph, trial.children, trial.outline, Stage(coldness, seed, count))
        tree = min(
            tree, _outlined(trial.graph, trial.children, widths), key=lambda tree: tree.seconds
        )
        spent, sweeps = spent + sweeps * sweep_seconds, 3 * sweeps


def steps_of(tree: Tree) -> Steps | None:
    """The tree as a program; None if its keys do not fit."""
    for words in (1, MOST_WORDS):
        steps = Steps(tree.order, np.zeros((tree.order.size, words, 5), np.int64))
        if write_masks(tree.graph, tree.children, tree.outline, steps):
            return steps
    return None
