"""What a tree's tables will look like, and cost, without filling them; and a search for better.

A table's *open* lines have leaves both inside and outside its subtree. Its states are the ways to
have used them.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._methods.exact.graph import NONE, Graph, fewest, is_open_end
from matperm._runtime.arrays import Indices, Records
from matperm._runtime.compile import hot, hot_kernel, jitable, kernel

KEY_BITS = 63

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
    misses = 1.0 if states < 3e4 else 1.5 if states < 1e6 else 3.0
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


@hot_kernel
def anneal(
    graph: Graph, children: Indices, outline: Outline, coldness: float, seed: int, sweeps: int
) -> None:
    """At each node, try swapping a child and a grandchild (Kalachev, Panteleev and Yung, 2021)."""
    facts, lines, inside = outline
    n_leaves, trial = graph.most.size, children.shape[0]
    random = seed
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


# One step of the program: load a leaf, or join the last two tables. Each line is a field of a key.
STEP = np.dtype(
    [
        ("leaf", np.int64),  # NONE for a join
        ("full", np.int64),  # The key of one taking of the leaf; of the closing lines used up
        ("closing", np.int64),  # The fields of the lines that close
        ("singles", np.int64),  # The fields of one bit
        ("bias", np.int64),  # Added to the other fields, it carries into a guard past their copies
        ("guards", np.int64),
    ]
)


@kernel
def write_steps(
    graph: Graph, children: Indices, order: Indices, outline: Outline, steps: Records
) -> bool:
    """Place each line in the keys, from the root down. False if the free bits are too scattered."""
    place = np.zeros(graph.copies.size, np.int64)  # A field's lowest bit
    for index in range(order.size - 1, -1, -1):
        node, step = order[index], steps[index]
        step["leaf"] = node if node < graph.most.size else NONE
        used = 0
        for source in (node, children[node, 0]):
            for k in range(outline.facts[source]["width"]):
                line = outline.lines[source, k]
                copies = graph.copies[line]
                bits = field_bits(copies)
                field = (1 << bits) - 1
                if place[line] == 0:
                    shift = 0
                    while used & field << shift:
                        shift += 1
                    if shift + bits > KEY_BITS:
                        return False
                    place[line] = 1 << shift
                    step["closing"] |= field << shift
                    step["full"] += copies << shift
                used |= field * place[line]
                if copies == 1:
                    step["singles"] |= place[line]
                else:
                    step["guards"] |= place[line] << (bits - 1)
                    step["bias"] |= ((field >> 1) - copies) * place[line]
                if step["leaf"] != NONE:
                    step["full"] += place[line]
            if step["leaf"] != NONE:
                break
    return True
