"""A tree as a program for a stack machine, with each open line's place in the states' keys."""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.tree.graph import NONE, SCRAMBLE
from matperm._algorithms.exact.tree.outline import MOST_WORDS, WORD_BITS, Tree, field_bits
from matperm._kernels.arrays import Indices, Integers
from matperm._kernels.compile import hot, kernel
from matperm._kernels.containers import filled

# These masks are what an instruction knows of one word of its keys.
FULL = 0  # For a leaf, the key of taking it once; for a join, of the closing lines used up
CLOSING = 1  # The fields of the lines that close
SINGLES = 2  # The fields of one bit
GUARDS = 3  # The top bits of the others
BIAS = 4  # Added to those, it carries into the guard when they pass their line's copies
# Instructions look for equal masks in a hash table of at most this size.
_MOST_RECENT = 1 << 15


class Instructions(NamedTuple):
    """Each instruction loads a leaf, or joins the last two tables."""

    nodes: Indices
    kinds: Indices  # A long, narrow tree has only a few different masks.
    masks: Integers  # [kind, word, 5]


def instructions_of(tree: Tree) -> Instructions | None:
    """None if the keys do not fit."""
    for words in (1, MOST_WORDS):
        kinds, masks = np.empty_like(tree.order), np.empty((tree.order.size, words, 5), np.int64)
        if n_kinds := _write_masks(tree, kinds, masks):
            return Instructions(tree.order, kinds, masks[:n_kinds])
    return None


@kernel
def _write_masks(tree: Tree, kinds: Indices, masks: Integers) -> int:
    """Place each line in the keys, from the root down. Return the kinds; 0 if they do not fit."""
    graph, widths, spacing, words = tree.graph, tree.widths, tree.outline.spacing, masks.shape[1]
    recent, kind, stop = filled(min(widths.size, _MOST_RECENT), NONE), 0, 0
    for width in widths:
        stop += spacing or width
    limits, in_use = np.zeros(words, np.int64), np.zeros(words, np.int64)
    word_of, shift_of = filled(graph.copies.size, NONE), filled(graph.copies.size, 0)
    for index in range(widths.size - 1, -1, -1):
        is_leaf, first = tree.order[index] < graph.most.size, stop
        for word in range(words):
            for mask in range(5):
                masks[kind, word, mask] = 0
        # A line that the node's last child has, and it has not, closes here and needs a place.
        for source in range(index, index - (1 if is_leaf else 2), -1):
            first -= spacing or widths[source]
            for place in range(first, first + widths[source]):
                line = tree.outline.lines[place]
                copies, closes = int(graph.copies[line]) + 0, word_of[line] == NONE
                bits = field_bits(copies)
                field, word, shift = (1 << bits) - 1, max(word_of[line], 0), shift_of[line] + 0
                while closes and (shift + bits > WORD_BITS or in_use[word] & field << shift):
                    word, shift = (word + 1, 0) if shift + bits >= WORD_BITS else (word, shift + 1)
                    if word == words:
                        return 0
                word_of[line], shift_of[line] = word, shift
                in_use[word] |= field << shift
                masks[kind, word, CLOSING] |= closes * field << shift
                masks[kind, word, FULL] |= (1 if is_leaf else closes * copies) << shift
                masks[kind, word, SINGLES if copies == 1 else GUARDS] |= 1 << (shift + bits - 1)
                limits[word] |= copies << shift
        for word in range(words):
            masks[kind, word, BIAS] = in_use[word] & ~(masks[kind, word, GUARDS] | limits[word])
            limits[word] = in_use[word] = 0
        kinds[index] = _recall(masks, kind, recent)
        kind, stop = kind + (kinds[index] == kind), stop - (spacing or widths[index])
    return kind


@hot
def _recall(masks: Integers, kind: int, recent: Indices) -> int:
    """A recent kind with the same masks, or else this one."""
    code = 0
    for word in range(masks.shape[1]):
        for mask in range(5):
            code = code * SCRAMBLE + masks[kind, word, mask]
    place, difference = hashed(code, 32) * recent.size >> 32, 0
    for word in range(masks.shape[1] if recent[place] != NONE else 0):
        for mask in range(5):
            difference |= masks[kind, word, mask] ^ masks[recent[place], word, mask]
    if difference or recent[place] == NONE:
        recent[place] = kind
    return int(recent[place])


@hot
def hashed(key: int, bits: int) -> int:
    return (key * SCRAMBLE >> (64 - bits)) & ((1 << bits) - 1)
