"""An *outline* predicts the states and the work of a tree's tables, without filling them.

A table's *open* lines have leaves both inside and outside its subtree. Its states are the ways to
have used them.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact.tree.graph import Graph, fewest, is_open_end
from matperm._algorithms.exact.tree.orders import children_first
from matperm._kernels.arrays import Floats, Indices, Integers, Records
from matperm._kernels.compile import hot, hot_kernel, jitable

# A key is one word, or several where few states are spread over many lines, as in a staircase.
WORD_BITS, MOST_WORDS = 63, 4
KEY_BITS = WORD_BITS * MOST_WORDS
# A tree that is wider on average is given up, which keeps memory linear in the leaves.
_MEAN_WIDTH, _SPARE_LINES = 16, 4_000_000
# No search or probe brings a tree that takes this many steps within reach.
HOPELESS = 2e22

FACTS = np.dtype(
    [
        ("width", np.int32),  # Its open lines
        ("least", np.int32),  # The range of: open rows used, less open columns used
        ("most", np.int32),
        ("choices", np.float32),  # The log of the number of ways to take its leaves
        ("states", np.float64),
        ("gates", np.float64),  # The products that make it
        ("work", np.float64),
    ]
)


class Outline(NamedTuple):
    """Annealing needs every node's facts, and two spare nodes for trials.

    If lines are packed, ``facts`` and ``first`` are only a stack of the tables not yet joined.
    """

    facts: Records
    first: Integers  # Where its open lines start in the next two
    lines: Indices  # Ascending
    inside: Indices  # How much of each line's room lies in the subtree
    spacing: int  # The room that each node has; 0 if they are packed


class Tree(NamedTuple):
    work: float
    graph: Graph
    children: Indices
    order: Indices  # Children first
    outline: Outline
    widths: NDArray[np.uint8]  # In that order: each node's open lines
    expected: Floats  # The work before each node; the last two items are the total
    sizes: Floats  # The states of all tables, their gates, and the states of the largest


def _new_outline(n_nodes: int, spacing: int) -> Outline:
    packed = min(n_nodes * KEY_BITS, n_nodes * _MEAN_WIDTH + _SPARE_LINES)
    lines, inside = np.empty((2, (n_nodes + 2) * spacing or packed), np.int32)
    return Outline(
        np.zeros(n_nodes + 2, FACTS), np.empty(n_nodes + 2, np.int64), lines, inside, spacing
    )


@jitable
def join_work(pairs: float, gates: float, states: float) -> float:
    """The steps of a join that tries these pairs of states, makes these gates and these states.

    The weights, and the penalty on tables that outgrow each cache, were timed on one Zen 5 core.
    """
    misses = 1.0 if states < 3e4 else 2.0 if states < 1e6 else 5.0
    return 200 + 3 * pairs + misses * (10 * gates + 12 * states)


@hot
def at(index: int) -> np.uint64:
    """Unsigned, which spares the test for a negative index."""
    return np.uint64(index)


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
    """Outline ``node`` as the join of two others. Return its work, infinite if it is too wide."""
    facts, first, lines, inside, spacing = outline
    a, b, out = facts[left], facts[right], facts[node]
    least, most = a["least"] + b["least"], a["most"] + b["most"]
    i, j, width, bits = first[left], first[right], 0, 0
    left_end, right_end, room = i + a["width"], j + b["width"], spacing or lines.size - first[node]
    fitting = closing = ways = 1.0
    mean = variance = span = 0.0
    while i < left_end or j < right_end:
        in_left = j == right_end or (i < left_end and lines[at(i)] <= lines[at(j)])
        in_right = i == left_end or (j < right_end and lines[at(j)] <= lines[at(i)])
        line = lines[at(i)] if in_left else lines[at(j)]
        from_left = inside[at(i)] if in_left else 0
        from_right = inside[at(j)] if in_right else 0
        i, j, sign = i + in_left, j + in_right, 1 if line < graph.n_rows else -1
        bits += field_bits(graph.copies[line])
        if from_left + from_right == graph.room[line]:
            low, high = _usage(graph, line, from_left)
            least, most = least - sign * graph.copies[line], most - sign * graph.copies[line]
            closing *= high - low + 1
            continue
        if width == room:
            return np.inf
        lines[at(first[node] + width)], inside[at(first[node] + width)] = (
            line,
            from_left + from_right,
        )
        # A run keeps the states that use too few of a line's copies, until the line closes.
        high = min(graph.copies[line], from_left + from_right)
        width, ways, span = width + 1, ways * (high + 1), span + high
        mean += sign * high * 0.5
        variance += high * (high + 2) * (1 / 12)
        # Of the four ways for two tables to use a shared line, one uses it twice.
        fitting *= 0.75 if in_left and in_right else 1.0
    # The states are those ways whose balance of rows and columns lies in range. That is a normal
    # tail, with a polynomial that follows the binomial's: it reaches 2 ln 2 at the far end.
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
    out["work"] = join_work(pairs + a["states"] + b["states"], out["gates"], states)
    out["work"] *= 1 if bits <= WORD_BITS else 2
    return float(out["work"]) if bits <= KEY_BITS else np.inf


@hot_kernel
def _outline_tree(tree: Tree, most: float) -> float:
    """Return the work of all the joins, infinite if one is too wide or it passes ``most``."""
    _, graph, children, order, outline, widths, expected, sizes = tree
    facts, first, _, _, spacing = outline
    work, used, depth = 0.0, 0, 0
    for index in range(order.size):
        node, expected[index] = order[index], work
        place = node if spacing else depth
        first[place] = used
        if node >= graph.most.size:
            left = children[node, 0] if spacing else depth - 2
            right = children[node, 1] if spacing else depth - 1
            work, depth = work + outline_join(graph, outline, left, right, place), depth - 2
        elif used + 2 <= outline.lines.size:
            _outline_leaf(graph, outline, node, place)
        else:
            return np.inf
        if work > most:
            return np.inf
        table = facts[place]
        widths[index], sizes[0] = table["width"], sizes[0] + table["states"]
        sizes[1], sizes[2] = sizes[1] + table["gates"], max(sizes[2], table["states"])
        if not spacing and place != depth:
            facts[depth], first[depth] = table, used
        used, depth = used + (spacing or table["width"]), depth + 1
    expected[-2] = expected[-1] = work
    if spacing:
        first[-2], first[-1] = used, used + spacing
    return work


@hot
def _outline_leaf(graph: Graph, outline: Outline, leaf: int, node: int) -> None:
    facts, width, sign = outline.facts[node], 0, 0
    low, high = fewest(graph, leaf), graph.most[leaf]
    for side in range(2):
        if is_open_end(graph, leaf, side):
            place = outline.first[node] + width
            outline.lines[place], outline.inside[place] = graph.ends[leaf, side], high
            width, sign = width + 1, sign + 1 - 2 * side
    facts["width"], facts["states"], facts["gates"] = width, high - low + 1, 0.0
    facts["least"], facts["most"] = min(sign * low, sign * high), max(sign * low, sign * high)
    facts["choices"] = math.log(2) if high - low == 1 else math.log(facts["states"])


def outlined(graph: Graph, children: Indices, spacing: int, most: float = HOPELESS) -> Tree:
    """Its work is infinite if it would pass ``most``. ``spacing`` is as in ``Outline``."""
    order = np.empty(len(children), np.int32)
    children_first(children, order)
    outputs = np.empty(order.size, np.uint8), np.empty(order.size + 2), np.zeros(3)
    tree = Tree(math.inf, graph, children, order, _new_outline(order.size, spacing), *outputs)
    return tree._replace(work=_outline_tree(tree, most))
