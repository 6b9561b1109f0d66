"""A block's heaviest assignments in order, by Murty's method.

Each assignment that is found has a *pivot*, and a subproblem for each place up to that: the rows
above the place keep their columns, and its own row must take a new one. A subproblem's best lies
one shortest cycle away. The rows in cheap cycles get the lowest places, so that nearly all
subproblems have few rows, however large the block is.
"""

from typing import Any, NamedTuple

import numpy as np

from matperm._algorithms.assignment.best import Assignment
from matperm._algorithms.assignment.cycles import (
    HUB,
    Limits,
    Residual,
    Search,
    cheapest_arcs,
    follow_cycle,
    forget,
    new_graph,
    release,
    shortest_cycle,
    start_at_best,
    take,
)
from matperm._algorithms.assignment.duals import TIE
from matperm._kernels.arrays import Floats, Indices, Integers
from matperm._kernels.compile import hot, hot_kernel, jitable, kernel
from matperm._kernels.containers import Heap, filled, new_heap, pop, push
from matperm._kernels.random import random_bits, uniform
from matperm._problem.blocks import FREE, Block

# The cutoff is guessed from this many entries. A guess that is too low grows by this factor, and
# only this many are tried.
_SAMPLE, _GROWTH, _MOST_GUESSES = 512, 3, 3
# With fewer entries than this, searches are short without a cutoff.
_FEWEST_TO_GUESS = 100
_LONG_ROW, _MOST_PER_ROW = 32, 3


class Ranked(NamedTuple):
    """Assignments in order. Each is stored up to its *extent*, and above that equals the first."""

    gaps: Floats  # It has room for as many as are wanted.
    cols: Indices  # [assignment, place], flat; the hub's place holds the extent
    row_at: Indices


class _Queue(NamedTuple):
    """The best subproblems so far, in as many slots as there are assignments still wanted."""

    waiting: Heap  # By gap
    worst: Heap  # By minus the gap, and with the ones that have been taken
    parent: Indices
    pivot: Indices
    lengths: Indices  # Of the two heaps
    cutoff: Floats  # Its one item is the gap that a subproblem must be below.


class _Tree(NamedTuple):
    """What a search from a found assignment needs, besides its columns."""

    parent: Indices
    pivot: Indices
    start: Integers  # Where its places begin in the next two, which are packed to spare pages
    paid: Floats
    potential: Floats


class Murty(NamedTuple):
    """Memory that serves block after block. Allocations would triple a tiny one's time."""

    graph: Residual
    search: Search
    queue: _Queue
    tree: _Tree
    shortest: Floats  # By place, the shortest cycle that it has been seen in
    from_hub: Floats  # Each place's distance from the hub, under the best assignment
    cheapest_in: Floats  # For ``cheapest_arcs``
    abandoned: Indices


@jitable
def new_murty(n_entries: int, n_rows: int, n_cols: int, ranks: int, abandoned: Indices) -> Murty:
    """For blocks up to this size, of which this many assignments are wanted."""
    places, slots = n_rows + 1, ranks - 1
    graph, search = new_graph(n_entries, places, n_cols + 1)
    by_rank, by_place = np.empty((4, ranks), np.int32), np.empty((3, places))
    waiting, worst = new_heap(slots), new_heap(slots)
    queue = _Queue(waiting, worst, by_rank[0][:slots], by_rank[1], filled(2, 0), np.empty(1))
    paid, potential = np.empty(ranks * places), np.empty(ranks * places)
    tree = _Tree(by_rank[2], by_rank[3], np.empty(ranks, np.int64), paid, potential)
    return Murty(graph, search, queue, tree, by_place[0], by_place[1], by_place[2], abandoned)


@hot
def rank_block(murty: Murty, block: Block, best: Assignment, cutoff: float, ranked: Ranked) -> int:
    """List the assignments whose gaps are below ``cutoff``, and return how many there are.

    Searches are long until they have a cutoff, and a low one costs little, so guesses come first.
    """
    guess = _guess_cutoff(block, best, ranked.gaps.size) if cutoff == np.inf else np.inf
    for _ in range(_MOST_GUESSES if guess < cutoff else 0):
        if _rank_below(murty, block, best, guess, ranked) == ranked.gaps.size:
            return ranked.gaps.size
        guess *= _GROWTH
    return _rank_below(murty, block, best, cutoff, ranked)


@kernel
def _guess_cutoff(block: Block, best: Assignment, wanted: int) -> float:
    """A cost that few entries are below, not counting those that cost nothing."""
    n_entries = block.logs.size
    if n_entries <= max(wanted, _FEWEST_TO_GUESS):
        return np.inf
    size = min(_SAMPLE, n_entries)
    heap, row, count = new_heap(size), 0, 0
    for item in range(size):
        entry = int((item + uniform(random_bits(0, item))) * (n_entries - 1) / size)
        while block.row_start[row + 1] <= entry:
            row += 1
        cost = best.scaling.rows[row] + best.scaling.cols[block.cols[entry]] - block.logs[entry]
        if cost > TIE:
            count = push(heap, count, item, cost)
    # In a dense block few of the cheapest entries close a cycle, so long rows add some more.
    below = wanted // 2 + min(n_entries // _LONG_ROW, _MOST_PER_ROW * block.row_unmatched.size)
    rank = size * below // n_entries
    if rank >= count:
        return np.inf
    for taken in range(rank):
        pop(heap, count - taken)
    return _just_above(heap.key[heap.items[0]])


@hot_kernel
def _rank_below(murty: Murty, block: Block, best: Assignment, cutoff: float, ranked: Ranked) -> int:
    queue, places = murty.queue, ranked.row_at.size
    _clear(queue, cutoff)
    # In a random order searches stay short, even on a long ring.
    for place in range(places):
        other = 1 + np.int64(random_bits(0, place) >> np.uint64(1)) % place if place else HUB
        ranked.row_at[place] = place - 1
        ranked.row_at[place], ranked.row_at[other] = ranked.row_at[other], place - 1
    start_at_best(murty.graph, block, best, ranked.row_at, _just_above(cutoff))
    _find_short_cycles(murty, places)
    if queue.lengths[0] == 0:
        return 1
    _reorder(murty, ranked.row_at)
    # The subproblems found so far belong to the old order, but their cutoff holds.
    _clear(queue, min(cutoff, _just_above(queue.cutoff[0])))
    return _enumerate(murty, ranked)


@hot
def _clear(queue: _Queue, cutoff: float) -> None:
    for slot in range(queue.lengths[1]):
        queue.waiting.key[slot] = queue.worst.key[slot] = np.inf
    queue.lengths[0], queue.lengths[1], queue.cutoff[0] = 0, 0, cutoff


@hot
def _just_above(gap: float) -> float:
    """Two ways of adding up one gap differ by less than this."""
    return gap * (1 + 1e-9) + 1e-300


@hot
def _branch(murty: Murty, parent: int, gap: float, place: int) -> float:
    """Solve a subproblem of the present assignment, and queue it if it is wanted.

    Return its cycle's length, or infinity if it is not.
    """
    queue = murty.queue
    cutoff, waiting, worst = queue.cutoff[0], queue.waiting, queue.worst
    out, into = cheapest_arcs(murty.graph, place, murty.cheapest_in)
    if not out + into < cutoff - gap:
        return np.inf
    from_hub = into if parent else murty.from_hub[place]
    limits = Limits(cutoff - gap, _just_above(cutoff), from_hub, into)
    length, n_touched = shortest_cycle(murty.graph, murty.search, place, place, limits)
    forget(murty.search, n_touched)
    if not (length < limits.length and gap + length < cutoff):
        return np.inf
    n_filled: Any = np.int64(queue.lengths[1])
    slot = n_filled
    if n_filled == queue.parent.size:
        slot = pop(worst, n_filled)
        worst.key[slot], n_filled = np.inf, n_filled - 1
    queue.parent[slot], queue.pivot[slot] = parent, place
    queue.lengths[0] = push(waiting, queue.lengths[0], slot, gap + length)
    queue.lengths[1] = push(worst, n_filled, slot, -(gap + length))
    if queue.lengths[1] == queue.parent.size:
        queue.cutoff[0] = -worst.key[worst.items[0]]
    return length


@hot
def _find_short_cycles(murty: Murty, places: int) -> None:
    """Write for each place the length of the shortest cycle that it is seen in."""
    search, cutoff, shortest = murty.search, murty.queue.cutoff, murty.shortest
    limits = Limits(cutoff[0], cutoff[0], 0.0, 0.0)
    _, n_touched = shortest_cycle(murty.graph, search, HUB, places - 1, limits)
    for place in range(places):
        murty.from_hub[place], shortest[place] = search.heap.key[place], np.inf
        murty.cheapest_in[place] = np.inf
    forget(search, n_touched)
    for root in range(1, places):
        if murty.abandoned[0] or cutoff[0] == 0:
            break
        length = _branch(murty, 0, 0.0, root)
        if length < np.inf:
            _mark_cycle(search, shortest, root, length)


@hot
def _mark_cycle(search: Search, shortest: Floats, root: int, length: float) -> None:
    place: Any = root
    while True:
        shortest[place] = min(shortest[place], length)
        place = np.int64(search.came_from[place])
        if place == root:
            return


@hot
def _reorder(murty: Murty, row_at: Indices) -> None:
    """Give the rows of the shortest cycles the lowest places. The others keep their order."""
    # No search is under way, so its arrays are free.
    graph, shortest, (heap, _, old_place, old, from_hub) = murty.graph, murty.shortest, murty.search
    count, old_place[HUB] = 0, HUB
    for place in range(1, row_at.size):
        if shortest[place] < np.inf:
            count = push(heap, count, place, shortest[place])
    for taken in range(count):
        old_place[1 + taken] = pop(heap, count - taken)
    for place in range(1, row_at.size):
        if shortest[place] == np.inf:
            count += 1
            old_place[count] = place
    for by_place in (row_at, graph.first, graph.past, graph.col):
        for place in range(row_at.size):
            old[place] = by_place[place]
        for place in range(row_at.size):
            by_place[place] = old[old_place[place]]
    for place in range(row_at.size):
        from_hub[place], heap.key[place] = murty.from_hub[place], np.inf
    for place in range(1, row_at.size):
        murty.from_hub[place] = from_hub[old_place[place]]
        take(graph, place, graph.col[place], 0.0)


@hot
def _enumerate(murty: Murty, ranked: Ranked) -> int:
    graph, queue, tree, places = murty.graph, murty.queue, murty.tree, ranked.row_at.size
    abandoned = murty.abandoned
    parent: Any
    pivot: Any
    found, stored, parent, pivot, gap, extent = 0, 0, FREE, places - 1, 0.0, places - 1
    while True:
        ranked.gaps[found], tree.parent[found], tree.pivot[found] = gap, parent, pivot
        for place in range(extent + 1):
            at, murty.cheapest_in[place] = np.uint64(stored + place), np.inf
            tree.paid[at], tree.potential[at] = graph.paid[place], graph.potential[place]
            ranked.cols[np.uint64(found * places + place)] = graph.col[place]
        tree.start[found], stored = stored, stored + extent + 1
        extent = ranked.cols[found * places] = extent if found else 0
        for place in range(1, pivot + 1):
            if gap >= queue.cutoff[0] or abandoned[0]:
                break
            _branch(murty, found, gap, place)
        for choice in range(graph.first[pivot], graph.past[pivot]):
            graph.barred_for[np.uint32(graph.choices[np.uint32(choice)])] = HUB
        found += 1
        if queue.lengths[0] == 0 or abandoned[0]:
            return found
        slot = pop(queue.waiting, queue.lengths[0])
        queue.lengths[0] -= 1
        parent, pivot = np.int64(queue.parent[slot]), np.int64(queue.pivot[slot])
        gap = queue.waiting.key[slot]
        _restore(graph, tree, ranked, parent, extent)
        extent = max(pivot, ranked.cols[parent * places])
        _bar_earlier_cols(graph, tree, ranked, parent, pivot)
        limits = Limits(_just_above(gap) - ranked.gaps[parent], np.inf, 0.0, 0.0)
        length, n_touched = shortest_cycle(graph, murty.search, pivot, pivot, limits)
        follow_cycle(graph, murty.search, pivot, length, n_touched)
        forget(murty.search, n_touched)


@hot
def _restore(graph: Residual, tree: _Tree, ranked: Ranked, index: int, present_extent: int) -> None:
    """Go back to an assignment that was found earlier."""
    start = index * ranked.row_at.size
    extent = ranked.cols[start]
    for place in range(1, max(extent, present_extent) + 1):
        release(graph, graph.col[place])
    graph.potential[HUB] = tree.potential[tree.start[index]]
    for place in range(1, max(extent, present_extent) + 1):
        at = np.uint64(place + tree.start[index] * (place <= extent))
        take(graph, place, ranked.cols[np.uint64(place + start * (place <= extent))], tree.paid[at])
        graph.potential[place] = tree.potential[at]


@hot
def _bar_earlier_cols(graph: Residual, tree: _Tree, ranked: Ranked, index: int, pivot: int) -> None:
    """Bar the pivot's row from its column in this assignment, and from those that it left."""
    while True:
        graph.barred_for[ranked.cols[index * ranked.row_at.size + pivot]] = pivot
        if index == 0 or tree.pivot[index] != pivot:
            return
        index = tree.parent[index]
