"""A maximum matching, in phases that each visit a column at most once.

So a phase takes linear time, even on a layered graph with exponentially many paths.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._kernels.arrays import Indices
from matperm._kernels.compile import hot, kernel
from matperm._kernels.containers import filled
from matperm._kernels.lanes import prefetch
from matperm._problem.blocks import FREE, entries_of

_UNSEEN, _SEEN, _VACANT = 0, 1, 2
_LONG_ROW = 10
# A breadth-first search asks for memory this many rows before it needs it.
_AHEAD = 8


class _Graph(NamedTuple):
    row_start: Indices
    cols: Indices
    owner: Indices
    waiting: Indices  # The rows without a column
    looked: Indices  # No entry of the row before this one is vacant
    marks: NDArray[np.uint8]  # By column; bytes stay in the cache


@kernel
def match_rows(row_start: Indices, cols: Indices, owner: Indices, abandoned: Indices) -> int:
    """Give as many rows as possible a column each; return how many are left without.

    ``owner`` is each column's row or FREE, and its matching is extended in place. Breadth-first
    phases read memory faster, and go on while they match a good share of the waiting rows.
    Depth-first ones are better at long paths and at long rows.
    """
    n_rows = row_start.size - 1
    marks = np.empty(owner.size, np.uint8)
    graph = _Graph(row_start, cols, owner, filled(n_rows, 0), row_start.copy(), marks)
    n_waiting, phase, is_broad = _match_greedily(graph), 0, row_start[n_rows] < _LONG_ROW * n_rows
    steps = np.empty((3, n_rows + owner.size + 1), np.int32)
    while n_waiting and not abandoned[0]:
        for col in range(owner.size):
            marks[col] = _VACANT if owner[col] == FREE else _UNSEEN
        if is_broad:
            _search_broadly(graph, n_waiting, steps[0], steps[1], steps[2])
        else:
            _search_deeply(graph, n_waiting, phase % 2 == 0, (steps[0], steps[1], steps[2]))
        before, n_waiting, phase = n_waiting, 0, phase + 1
        for row in graph.waiting[:before]:
            graph.waiting[n_waiting] = row
            n_waiting += row != FREE
        if n_waiting == before:
            break
        is_broad = is_broad and 4 * n_waiting <= 3 * before
    return n_waiting


@hot
def _match_greedily(graph: _Graph) -> int:
    """Give each row its first vacant column, and return how many are left waiting."""
    owner, waiting, marks = graph.owner, graph.waiting, graph.marks
    for column, row in enumerate(owner):
        marks[column] = _VACANT if row == FREE else _UNSEEN
        if row != FREE:
            waiting[row] = FREE
    n_waiting = 0
    for row in range(waiting.size):
        if waiting[row] == FREE:
            continue
        col = _vacant_col(graph, row)
        if col == FREE:
            waiting[n_waiting] = row
            n_waiting += 1
        else:
            owner[col], marks[col] = row, _UNSEEN
    return n_waiting


@hot
def _vacant_col(graph: _Graph, row: int) -> int:
    """A column that has an owner keeps one, so all the calls together read a row once."""
    stop = graph.row_start[row + 1]
    for entry in range(np.uint64(graph.looked[row]), np.uint64(stop)):
        if graph.marks[np.uint32(graph.cols[entry])] == _VACANT:
            graph.looked[row] = entry
            return int(graph.cols[entry])
    graph.looked[row] = stop
    return FREE


@hot
def _search_broadly(
    graph: _Graph, n_waiting: int, via: Indices, parent: Indices, tree: Indices
) -> None:
    """Grow a tree from each waiting row, all in one queue. A tree stops at a vacant column."""
    row_start, cols, owner, waiting, _, marks = graph
    for first in range(n_waiting):
        tree[first] = first
    head, tail = 0, n_waiting
    while head < tail:
        if n_waiting <= head < tail - 3 * _AHEAD:
            prefetch(owner, via[head + 3 * _AHEAD])
            prefetch(row_start, owner[via[head + 2 * _AHEAD]])
            prefetch(cols, row_start[owner[via[head + _AHEAD]]])
        node, head = np.uint32(head), head + 1
        root = np.uint32(tree[node])
        if waiting[root] == FREE:
            continue
        row = waiting[root] if node == root else owner[np.uint32(via[node])]
        for entry in entries_of(row_start, row):
            col = np.uint32(cols[entry])
            mark, marks[col] = marks[col], _SEEN
            if mark == _VACANT:
                while node != root:
                    owner[col] = owner[via[node]]
                    col, node = np.uint32(via[node]), np.uint32(parent[node])
                owner[col], waiting[root] = waiting[root], FREE
                break
            last = np.uint32(tail)
            via[last], parent[last], tree[last] = col, node, root
            tail += mark == _UNSEEN


@hot
def _search_deeply(
    graph: _Graph, n_waiting: int, is_forward: bool, stack: tuple[Indices, Indices, Indices]
) -> None:
    """This is Pothen and Fan's search, with look-ahead and alternating direction."""
    (row_start, cols, owner, waiting, _, marks), (path, via, tried) = graph, stack
    for root in range(n_waiting):
        depth, path[0], tried[0] = 0, waiting[root], 0
        while depth >= 0:
            start, stop = row_start[path[depth]], row_start[path[depth] + 1]
            step, col = tried[depth], _vacant_col(graph, path[depth])
            while step < stop - start and col == FREE:
                candidate = cols[start + step if is_forward else stop - 1 - step]
                step += 1
                if marks[candidate] == _UNSEEN:
                    col = candidate
            if col == FREE:
                depth -= 1
                continue
            marks[col], tried[depth], via[depth] = _SEEN, step, col
            if owner[col] == FREE:
                waiting[root] = FREE
                break
            depth += 1
            path[depth], tried[depth] = owner[col], 0
        for level in range(depth + 1):
            owner[via[level]] = path[level]
