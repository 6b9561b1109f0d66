"""A tree as a program, with the place of each open line in the states' keys."""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.tree.graph import Graph
from matperm._algorithms.exact.tree.outline import MOST_WORDS, WORD_BITS, Outline, field_bits
from matperm._algorithms.exact.tree.search import Tree
from matperm._algorithms.exact.tree.twins import NONE
from matperm._kernels.arrays import Indices, Integers
from matperm._kernels.compile import kernel
from matperm._kernels.containers import filled

# What a step of the program knows of one word of its keys, in which each open line is a field.
FULL = 0  # For a leaf, the key of taking it once; for a join, of the closing lines used up
CLOSING = 1  # The fields of the lines that close
SINGLES = 2  # The fields of one bit
GUARDS = 3  # The top bits of the others
BIAS = 4  # Added to those, it carries into the guard when they pass their line's copies


class Steps(NamedTuple):
    """Each step loads a leaf, or joins the last two tables."""

    nodes: Indices
    masks: Integers  # [step, word, 5]


def steps_of(tree: Tree) -> Steps | None:
    """None if the keys do not fit."""
    for words in (1, MOST_WORDS):
        steps = Steps(tree.order, np.zeros((tree.order.size, words, 5), np.int64))
        if _write_masks(tree.graph, tree.children, tree.outline, steps):
            return steps
    return None


@kernel
def _write_masks(graph: Graph, children: Indices, outline: Outline, steps: Steps) -> bool:
    """Place each line in the keys, from the root down. False if they do not fit."""
    words = steps.masks.shape[1]
    limits = np.zeros(words, np.int64)
    word_of, shift_of = filled(graph.copies.size, NONE), filled(graph.copies.size, 0)
    for index in range(steps.nodes.size - 1, -1, -1):
        node, masks = steps.nodes[index], steps.masks
        is_leaf = node < graph.most.size
        # A line that the node's left child has, and it has not, closes here and needs a place.
        for turn in range(1 if is_leaf else 2):
            source = children[node, 0] if turn else node
            for k in range(outline.facts[source]["width"]):
                line = outline.lines[outline.first[source] + k]
                copies, closes = int(graph.copies[line]) + 0, word_of[line] == NONE
                bits = field_bits(copies)
                field, word, shift = (1 << bits) - 1, max(word_of[line], 0), shift_of[line] + 0
                while closes and (
                    shift + bits > WORD_BITS or masks[index, word, BIAS] & field << shift
                ):
                    word, shift = (word + 1, 0) if shift + bits >= WORD_BITS else (word, shift + 1)
                    if word == words:
                        return False
                word_of[line], shift_of[line] = word, shift
                masks[index, word, BIAS] |= field << shift  # For now, the bits in use
                masks[index, word, CLOSING] |= closes * field << shift
                masks[index, word, FULL] |= (1 if is_leaf else closes * copies) << shift
                masks[index, word, SINGLES if copies == 1 else GUARDS] |= 1 << (shift + bits - 1)
                limits[word] |= copies << shift
        for word in range(words):
            masks[index, word, BIAS] &= ~(masks[index, word, GUARDS] | limits[word])
            limits[word] = 0
    return True
