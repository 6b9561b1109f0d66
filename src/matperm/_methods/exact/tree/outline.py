"""What a tree's tables will look like, and cost, without filling them; and a search for better.

A table's *open* lines have leaves both inside and outside its subtree. Its states are the ways to
have used them.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._methods.exact.tree.graph import NONE, Graph, fewest, is_open_end
from matperm._problem.square import filled
from matperm._runtime.arrays import Indices, Integers, Records
from matperm._runtime.compile import hot, hot_kernel, jitable, kernel

# A key is one word, or several where few states are spread over many lines, as in a staircase.
WORD_BITS, MOST_WORDS = 63, 4
KEY_BITS = WORD_BITS * MOST_WORDS

FACTS = np.dtype(
    [
        ("width", np.int32),  # Its open lines
        ("least", np.int32),  # The range of: open rows used, less open columns used
        ("most", np.int32),
        ("choices", np.float32),  # The log of the number of ways to take its leaves
        ("states", np.float64),
        ("gates", np.float64),  # The products that make it
        ("seconds", np.float64),
    ]
)


class Outline(NamedTuple):
    """By node, with two spare nodes for trials."""

    facts: Records
    lines: Indices  # [node, k]: its open lines, ascending
    inside: Indices  # [node, k]: how much of each line's room lies in the subtree


def new_outline(n_nodes: int, widest: int) -> Outline:
    lines, inside = np.empty((2, n_nodes + 2, widest), np.int32)
    return Outline(np.zeros(n_nodes + 2, FACTS), lines, inside)


@jitable
def join_seconds(pairs: float, gates: float, states: float) -> float:
    """The fixed cost model: pairs of states tried, products made, and states written."""
    misses = 1.0 if states < 3e4 else 2.0 if states < 1e6 else 5.0
    return 1e-7 + 1.5e-9 * pairs + misses * (5e-9 * gates + 6e-9 * states)


@hot
def field_bits(copies: int) -> int:
    """The bits that count a line's used copies; beyond one copy, with a bit for overflow."""
    bits = 1
    while copies >> bits:
        bits += 1
    return bits + (copies > 1)


@hot
def _usage(graph: Graph, line: int, inside: int) -> tuple[int, int]:
    copies = graph.copies[line]
    return max(0, copies - (graph.room[line] - inside)), min(copies, inside)


@hot
def outline_join(graph: Graph, outline: Outline, left: int, right: int, node: int) -> float:
    """Outline ``node`` as the join of two others. Return its time, infinite if it is too wide."""
    facts, lines, inside = outline
    a, b, out = facts[left], facts[right], facts[node]
    least, most = a["least"] + b["least"], a["most"] + b["most"]
    i = j = width = bits = 0
    fitting = closing = ways = 1.0
    mean = variance = span = 0.0
    while i < a["width"] or j < b["width"]:
        in_left = j == b["width"] or (i < a["width"] and lines[left, i] <= lines[right, j])
        in_right = i == a["width"] or (j < b["width"] and lines[right, j] <= lines[left, i])
        line = lines[left, i] if in_left else lines[right, j]
        from_left = inside[left, i] if in_left else 0
        from_right = inside[right, j] if in_right else 0
        i, j, sign = i + in_left, j + in_right, 1 if line < graph.n_rows else -1
        bits += field_bits(graph.copies[line])
        if from_left + from_right == graph.room[line]:
            low, high = _usage(graph, line, from_left)
            least, most = least - sign * graph.copies[line], most - sign * graph.copies[line]
            closing *= high - low + 1
            continue
        if width == lines.shape[1]:
            return np.inf
        lines[node, width], inside[node, width] = line, from_left + from_right
        low, high = _usage(graph, line, from_left + from_right)
        width, ways, span = width + 1, ways * (high - low + 1), span + (high - low)
        mean += sign * (low + high) * 0.5
        variance += (high - low) * (high - low + 2) * (1 / 12)
        fitting *= 0.75 if in_left and in_right else 1.0
    # The states are those ways whose balance of rows and columns lies in range: a normal tail,
    # bent to match the binomial's far out.
    gap = max(0.0, least - mean, mean - most)
    skew = min(1.0, 2 * gap / (span + 1e-9)) ** 2
    tail = gap * gap / (2 * variance + 1e-9) * (1 + skew / 6 + 0.22 * skew**3)
    share = (most - least + 1) / math.sqrt(2 * math.pi * variance * (1 - skew) + 1)
    out["width"], out["least"], out["most"] = width, least, most
    out["choices"] = a["choices"] + b["choices"]
    states = max(1.0, ways * math.exp(-tail) * min(1.0, share))
    states = min(states, math.exp(out["choices"])) if out["choices"] < 40 else states
    pairs = max(a["states"] * b["states"] / closing, states)
    out["states"], out["gates"] = states, max(pairs * fitting, states)
    out["seconds"] = join_seconds(pairs + a["states"] + b["states"], out["gates"], states)
    out["seconds"] *= 1 if bits <= WORD_BITS else 2
    return float(out["seconds"]) if bits <= KEY_BITS else np.inf


@hot_kernel
def outline_tree(graph: Graph, children: Indices, order: Indices, outline: Outline) -> float:
    """Return the time of all the joins, infinite if one is too wide."""
    seconds = 0.0
    for node in order:
        if node >= graph.most.size:
            seconds += outline_join(graph, outline, children[node, 0], children[node, 1], node)
            if seconds == np.inf:
                break
            continue
        leaf, width, sign = outline.facts[node], 0, 0
        low, high = fewest(graph, node), graph.most[node]
        for side in range(2):
            if is_open_end(graph, node, side):
                outline.lines[node, width], outline.inside[node, width] = (
                    graph.ends[node, side],
                    high,
                )
                width, sign = width + 1, sign + 1 - 2 * side
        leaf["width"], leaf["states"] = width, high - low + 1
        leaf["least"], leaf["most"] = min(sign * low, sign * high), max(sign * low, sign * high)
        leaf["choices"] = math.log(leaf["states"])
    return seconds


class Stage(NamedTuple):
    coldness: float
    seed: int
    sweeps: int


@hot_kernel
def anneal(graph: Graph, children: Indices, outline: Outline, stage: Stage) -> None:
    """At each node, try swapping a child and a grandchild (Kalachev, Panteleev and Yung, 2021)."""
    facts, lines, inside = outline
    n_leaves, trial = graph.most.size, children.shape[0]
    coldness, random, sweeps = stage
    for _ in range(sweeps):
        for node in range(n_leaves, trial):
            random = random * 6364136223846793005 + 1442695040888963407
            side, which = random >> 62 & 1, random >> 61 & 1
            side = side if children[node, side] >= n_leaves else 1 - side
            child, uncle = children[node, side], children[node, 1 - side]
            if child < n_leaves:
                continue
            stays, leaves = children[child, which], children[child, 1 - which]
            luck = ((random >> 30 & 0xFFFFFF) + 1) / 0x1000000
            allowed = (facts[node]["seconds"] + facts[child]["seconds"]) * luck ** (-1 / coldness)
            allowed -= outline_join(graph, outline, stays, uncle, trial)
            if allowed <= 0 or outline_join(graph, outline, trial, leaves, trial + 1) > allowed:
                continue
            children[child, 1 - which], children[node, 1 - side] = uncle, leaves
            facts[child], facts[node] = facts[trial], facts[trial + 1]
            for k in range(facts[child]["width"]):
                lines[child, k], inside[child, k] = lines[trial, k], inside[trial, k]


# What a step of the program knows of one word of its keys, in which each open line is a field.
FULL = 0  # For a leaf, the key of taking it once; for a join, of the closing lines used up
CLOSING = 1  # The fields of the lines that close
SINGLES = 2  # The fields of one bit
GUARDS = 3  # The top bits of the others
BIAS = 4  # Added to those, it carries into the guard when they pass their line's copies


class Steps(NamedTuple):
    """A tree as a program. Each step loads a leaf, or joins the last two tables."""

    nodes: Indices
    masks: Integers  # [step, word, 5]


@kernel
def write_masks(graph: Graph, children: Indices, outline: Outline, steps: Steps) -> bool:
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
                line = outline.lines[source, k]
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
