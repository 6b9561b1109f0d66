"""The residual graph of an assignment, whose cycles are the ways to change it.

An arc leads from a row to the holder of a column that the row could take instead. One more node,
the *hub*, holds the free columns and the choice of no column. An arc from the hub to a row frees
that row's column. Costs are reduced by the best assignment's duals, so none is negative, and an
assignment's *gap* below the best is the sum of its choices' costs.

Rows are known by their *places*, from 1 up. A search leaves the rows above its root as they are.
"""

from typing import Any, NamedTuple

import numpy as np

from matperm._algorithms.assignment.best import Assignment
from matperm._kernels.arrays import EPSILON, Floats, Indices
from matperm._kernels.compile import hot, jitable
from matperm._kernels.containers import Heap, filled, new_heap, pop, push
from matperm._problem.blocks import FREE, Block, entries_of

HUB = 0
# A cost below this share of its duals is rounding. Ties must cost exactly 0 to end a search.
_ROUNDING = 8 * EPSILON


class Residual(NamedTuple):
    """It has room for the largest block. Its last column stands for no column."""

    choices: Indices  # Each row's columns, in no order
    costs: Floats
    # These are by place.
    first: Indices  # The range of the row's choices, which shrinks as some become too costly
    past: Indices
    col: Indices
    paid: Floats  # The cost of that column
    potential: Floats  # These keep the arcs nonnegative once the assignment has changed.
    # These are by column.
    free_cost: Floats
    holder: Indices
    holder_paid: Floats
    barred_for: Indices  # The place that may not take this column, or HUB for none


class Search(NamedTuple):
    """Dijkstra's state, and the arc by which it reached each place."""

    heap: Heap
    touched: Indices
    came_from: Indices
    via_col: Indices
    via_cost: Floats


class Limits(NamedTuple):
    length: float  # Only shorter cycles are wanted.
    cost: float  # No wanted assignment has a costlier choice.
    from_hub: float  # No path from the hub to the root is shorter.
    last_arc: float  # No arc into the root is shorter.


@jitable
def new_graph(n_entries: int, places: int, cols: int) -> tuple[Residual, Search]:
    graph = Residual(
        np.empty(n_entries + places, np.int32),
        np.empty(n_entries + places, np.float64),
        filled(places, 0),
        filled(places, 0),
        filled(places, 0),
        np.empty(places, np.float64),
        np.empty(places, np.float64),
        np.empty(cols, np.float64),
        filled(cols, HUB),
        np.empty(cols, np.float64),
        filled(cols, HUB),
    )
    search = Search(
        new_heap(places),
        filled(places + 1, 0),
        filled(places, 0),
        filled(places, 0),
        np.empty(places, np.float64),
    )
    return graph, search


@hot
def _reduced(row_dual: float, col_dual: float, log: float) -> float:
    cost = row_dual + col_dual - log
    return cost if cost > _ROUNDING * (abs(row_dual) + abs(col_dual)) else 0.0


@hot
def start_at_best(
    graph: Residual, block: Block, best: Assignment, row_at: Indices, costliest: float
) -> None:
    """Put the rows at these places, with the best assignment's columns, and no costlier choices."""
    no_col, (row_duals, col_duals) = graph.holder.size - 1, best.scaling
    for col in range(col_duals.size):
        graph.free_cost[col] = _reduced(0.0, col_duals[col], block.col_unmatched[col])
        graph.holder[col] = HUB
    graph.free_cost[no_col] = graph.holder_paid[no_col] = 0.0
    graph.paid[HUB] = graph.potential[HUB] = 0.0
    count = 0
    for place in range(1, row_at.size):
        row = row_at[place]
        graph.first[place], dual = count, row_duals[row]
        chosen = no_col if best.col_of_row[row] == FREE else best.col_of_row[row]
        for entry in entries_of(block.row_start, row):
            col = block.cols[entry]
            cost = _reduced(dual, col_duals[np.uint32(col)], block.logs[entry])
            cost = 0.0 if col == chosen else cost
            graph.choices[np.uint32(count)], graph.costs[np.uint32(count)] = col, cost
            count += cost <= costliest
        cost = 0.0 if chosen == no_col else _reduced(dual, 0.0, block.row_unmatched[row])
        graph.choices[count], graph.costs[count] = no_col, cost
        count += cost < np.inf
        graph.past[place], graph.potential[place] = count, 0.0
        take(graph, place, chosen, 0.0)
    for col in range(col_duals.size):
        if graph.holder[col] == HUB:
            graph.free_cost[col] = graph.holder_paid[col] = 0.0


@hot
def take(graph: Residual, place: int, col: int, cost: float) -> None:
    graph.col[np.uint32(place)], graph.paid[np.uint32(place)] = col, cost
    if col < graph.holder.size - 1:
        graph.holder[np.uint32(col)], graph.holder_paid[np.uint32(col)] = place, cost


@hot
def release(graph: Residual, col: int) -> None:
    at = np.uint32(col)
    graph.holder[at], graph.holder_paid[at] = HUB, graph.free_cost[at]


@hot
def cheapest_arcs(graph: Residual, root: int, cheapest_in: Floats) -> tuple[float, float]:
    """The cheapest arcs out of the root and into it, among the places below it.

    Call it for each place in turn, from 1 up. ``cheapest_in`` starts infinite, and gathers the arcs
    of the places so far.
    """
    potential, own, at = graph.potential, graph.col[np.uint32(root)], np.uint32(root)
    from_hub = graph.free_cost[np.uint32(own)] - graph.paid[at] + potential[at] - potential[HUB]
    out, into, base = np.inf, min(cheapest_in[at], from_hub), potential[at]
    for step in range(np.uint64(graph.first[at]), np.uint64(graph.past[at])):
        col = np.uint32(graph.choices[step])
        to = np.uint32(graph.holder[col])
        cost = graph.costs[step] - graph.holder_paid[col] + potential[to] - base
        cheapest_in[to] = min(cheapest_in[to], cost)
        out = min(out, cost if (to < root) & (col != own) else np.inf)
    return max(out, 0.0), max(into, 0.0)


@hot
def shortest_cycle(
    graph: Residual, search: Search, root: int, top: int, limits: Limits
) -> tuple[float, int]:
    """Return its length, or the limit if there is none, and the count to give to ``forget``.

    A search from the hub closes no cycle, and so finds the distance to every row up to ``top``.
    """
    heap, distance, potential = search.heap, search.heap.key, graph.potential
    target = root if root != HUB else FREE
    place, reached, length = root, 0.0, limits.length
    n_queued = n_touched = 0
    while True:
        base, own = reached - potential[np.uint32(place)], graph.col[np.uint32(place)]
        if place != HUB:
            step, stop = (
                np.int64(graph.first[np.uint32(place)]),
                np.int64(graph.past[np.uint32(place)]),
            )
        else:
            step, stop = np.int64(0), np.int64(top if reached + limits.from_hub < length else 0)
        while step < stop:
            if place == HUB:
                to: Any = top - step
                col, cost = FREE, graph.free_cost[np.uint32(graph.col[np.uint32(to)])]
                through = base + cost - graph.paid[np.uint32(to)]
            else:
                col, cost = graph.choices[np.uint32(step)], graph.costs[np.uint32(step)]
                if cost > limits.cost:
                    stop = graph.past[place] = stop - 1
                    graph.choices[step], graph.costs[step] = graph.choices[stop], graph.costs[stop]
                    continue
                to = graph.holder[np.uint32(col)]
                through = base + cost - graph.holder_paid[np.uint32(col)]
            step += 1
            through = max(reached, through + potential[np.uint32(to)])
            room = length if to == target else length - limits.last_arc
            if not ((through < min(room, distance[np.uint32(to)])) & (to <= top)):
                continue
            if col == own or (place == target and graph.barred_for[np.uint32(col)] == place):
                continue
            at = np.uint32(to)
            search.came_from[at], search.via_col[at], search.via_cost[at] = place, col, cost
            if to == target:
                length = through
            elif to != root:
                search.touched[np.uint32(n_touched)] = to
                n_touched += distance[at] == np.inf
                n_queued = push(heap, n_queued, int(np.int64(at)), through)
        if n_queued == 0 or distance[np.uint32(heap.items[0])] >= length - limits.last_arc:
            return length, n_touched
        place = pop(heap, n_queued)
        n_queued -= 1
        reached = distance[np.uint32(place)]


@hot
def forget(search: Search, n_touched: int) -> None:
    for index in range(n_touched):
        search.heap.key[np.uint32(search.touched[index])] = np.inf


@hot
def follow_cycle(graph: Residual, search: Search, root: int, length: float, n_touched: int) -> None:
    """Change the assignment along the cycle that the last search found."""
    graph.potential[root] += length
    for index in range(n_touched):
        place = search.touched[index]
        graph.potential[place] += max(0.0, length - search.heap.key[place])
    place, old_col = root, graph.col[root]
    while True:
        taker = search.came_from[place]
        if taker == HUB:
            release(graph, old_col)
        else:
            old_col = graph.col[taker]
            take(graph, taker, search.via_col[place], search.via_cost[place])
        if taker == root:
            return
        place = taker
