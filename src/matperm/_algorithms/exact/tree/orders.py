"""First guesses at a *tree*: the order in which leaves are joined, two tables at a time.

A tree is ``children[node, 2]``. Leaves come first and have none; the root comes last.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.tree.graph import NONE, Graph, with_ends
from matperm._kernels.arrays import Indices, Integers
from matperm._kernels.compile import hot, jitable, kernel
from matperm._kernels.containers import filled, new_heap, pop, push, root_of

# Removing a line with more neighbours is hopeless, unless a sweep finds few states.
# A large graph gets less leeway, as its tree cannot be improved in a short search.
_WIDEST, _WIDEST_IF_LARGE, _LARGE = 100, 40, 20_000
# Lines with more leaves are left until last, since keeping up their degree would be quadratic.
_HUB = 64
# This many lines of a huge graph are tried by themselves first.
_PART = 15_000


@jitable
def _leaves_of(graph: Graph, line: int) -> Indices:
    return graph.leaves[graph.leaf_start[line] : graph.leaf_start[line + 1]]


@hot
def _bits(graph: Graph, line: int) -> float:
    """The bits of a line's state, rounded up to sixteenths so that sums are exact."""
    return (
        1.0 if graph.copies[line] == 1 else math.ceil(16 * math.log2(graph.copies[line] + 1)) / 16
    )


class _Tables(NamedTuple):
    """The leaves, then one table for each line removed."""

    parent: Indices  # The table that it was joined into
    start: Indices  # Of its lines, which lie end to end
    seen: Integers  # By table, then by line: the last visit that met it


@kernel
def order_by_degree(graph: Graph, order: Indices) -> bool:
    """Remove, each time, the line whose tables touch the fewest others. False if all touch many."""
    n_lines, n_leaves = graph.copies.size, graph.most.size
    parent, start = filled(n_leaves + n_lines, NONE), filled(n_leaves + n_lines + 1, 0)
    tables = _Tables(parent, start, np.zeros(parent.size + n_lines, np.int64))
    lines = np.empty(4 * n_leaves + n_lines, np.int32)
    for leaf in range(n_leaves):
        lines[2 * leaf], lines[2 * leaf + 1] = graph.ends[leaf, 0], graph.ends[leaf, 1]
        start[leaf + 1] = 2 * leaf + 2
    heap, queued, visit, removed = new_heap(n_lines), 0, 0, 0
    for line in range(n_lines):
        queued = push(heap, queued, line, 0.0)
    while queued:
        line, table = pop(heap, queued), n_leaves + removed
        queued, visit = queued - 1, visit + 1
        if start[table] + 2 * n_lines > lines.size:
            lines = np.concatenate((lines, np.empty(lines.size + 2 * n_lines, np.int32)))
        count, degree = _neighbours(graph, tables, lines, line, (visit, start[table]))
        if degree > heap.key[line]:
            heap.key[line] = np.inf
            queued = push(heap, queued, line, degree)
            continue
        if count > (_WIDEST if n_leaves < _LARGE else _WIDEST_IF_LARGE):
            return False
        order[removed], start[table + 1] = line, start[table] + count
        removed += 1
        for leaf in _leaves_of(graph, line):
            if root_of(parent, leaf) != table:
                parent[root_of(parent, leaf)] = table
        for other in lines[start[table] : start[table + 1]]:
            # The least that its degree can now be. It is counted again when its turn comes.
            least = max(heap.key[other] - _bits(graph, line), degree - _bits(graph, other))
            if (
                least < heap.key[other]
                and graph.leaf_start[other + 1] - graph.leaf_start[other] <= _HUB
            ):
                queued = push(heap, queued, other, least)
    return True


def has_wide_part(graph: Graph, swept: Indices) -> bool:
    """Whether the first lines of a sweep defeat ``order_by_degree``. The whole is no narrower."""
    if swept.size < 4 * _PART:
        return False
    in_part = np.zeros(swept.size + 1, bool)  # The last is for NONE
    in_part[swept[:_PART]] = True
    part = with_ends(graph, np.where(in_part[graph.ends], graph.ends, np.int32(NONE)))
    return not order_by_degree(part, np.empty_like(swept))


@hot
def _neighbours(
    graph: Graph, tables: _Tables, lines: Indices, line: int, turn: tuple[int, int]
) -> tuple[int, float]:
    """Write the other lines of this one's tables, and return their count and bits.

    ``turn`` is a number for this visit, and where ``lines`` has room.
    """
    (parent, start, seen), (visit, spare) = tables, turn
    count, bits = 0, 0.0
    seen[parent.size + line] = visit
    for place in range(graph.leaf_start[line], graph.leaf_start[line + 1]):
        table = root_of(parent, graph.leaves[place])
        for at in range(start[table], start[table + 1] if seen[table] != visit else 0):
            other = lines[at]
            if other != NONE and seen[parent.size + other] != visit:
                seen[parent.size + other], lines[spare + count] = visit, other
                count += 1
                bits += _bits(graph, other)
        seen[table] = visit
    return count, bits


@kernel
def order_by_sweep(graph: Graph, side: int, order: Indices) -> None:
    """Take, each time, the line of this side that widens the front least; and the lines it ends."""
    n_lines = graph.copies.size
    first, last = (graph.n_rows, n_lines) if side else (0, graph.n_rows)
    # For this side, how much a line would widen the front; for the other, its lines yet to come.
    count, reached, is_open = filled(n_lines, 0), filled(n_lines, 0), filled(n_lines, 0)
    for leaf in range(graph.most.size):
        if graph.ends[leaf, 0] != NONE and graph.ends[leaf, 1] != NONE:
            count[graph.ends[leaf, 0]] += 1
            count[graph.ends[leaf, 1]] += 1
    origin = first
    for line in range(first, last):
        origin = line if count[line] < count[origin] else origin
    heap, taken, clock = new_heap(n_lines), 0, 0
    queued = push(heap, 0, origin, 0.0)
    while queued:
        line = pop(heap, queued)
        order[taken], reached[line] = line, NONE
        queued, taken = queued - 1, taken + 1
        for leaf in _leaves_of(graph, line):
            other = graph.ends[leaf, 1 - side]
            if other == NONE:
                continue
            count[other] -= 1
            gain, is_open[other] = (is_open[other] == 0) + (count[other] == 1), 1
            if count[other] == 0:
                order[taken] = other
                taken += 1
            for place in range(graph.leaf_start[other], graph.leaf_start[other + 1] if gain else 0):
                rival = graph.ends[graph.leaves[place], side]
                if rival != NONE and reached[rival] != NONE:
                    if reached[rival] == 0:
                        clock += 1
                        reached[rival] = clock
                    count[rival] -= gain
                    # Ties go to the line reached first, which keeps the front straight.
                    queued = push(heap, queued, rival, count[rival] + reached[rival] / n_lines)


@kernel
def build_tree(graph: Graph, order: Indices, is_sweep: bool, children: Indices) -> None:
    """For each line in turn join its tables, the largest last. A sweep grows a single table."""
    node = graph.most.size
    parent, size = filled(children.shape[0], NONE), filled(children.shape[0], 1)
    front = NONE
    for line in order:
        leaves = _leaves_of(graph, line)
        largest = front if front != NONE else root_of(parent, leaves[0])
        for leaf in leaves[: leaves.size if front == NONE else 0]:
            table = root_of(parent, leaf)
            largest = table if size[table] > size[largest] else largest
        joined = NONE
        for index in range(leaves.size + 1):
            table = root_of(parent, leaves[index]) if index < leaves.size else largest
            if table == joined or (table == largest and index < leaves.size):
                continue
            if joined != NONE:
                children[node, 0], children[node, 1] = table, joined
                parent[table] = parent[joined] = node
                size[node] = size[table] + size[joined]
                table, node = node, node + 1
            joined = table
        front = joined if is_sweep else NONE


@kernel
def children_first(children: Indices, order: Indices) -> None:
    """List the nodes so that each directly follows its two subtrees."""
    waiting, depth = filled(order.size, order.size - 1), 1
    for place in range(order.size - 1, -1, -1):
        depth -= 1
        node = order[place] = waiting[depth]
        if node > order.size // 2:
            waiting[depth], waiting[depth + 1] = children[node, 0], children[node, 1]
            depth += 2
