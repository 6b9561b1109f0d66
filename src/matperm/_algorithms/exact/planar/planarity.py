"""The left-right test of planarity (de Fraysseix and Rosenstiehl; Brandes, 2009).

A depth-first search leaves tree edges, and back edges that return to an ancestor. A graph is planar
if each back edge can go to the left or the right of the tree with no crossing. An *interval* is a
chain of back edges that must share a side, and a *pair* is two intervals that must not.
"""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Indices
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.containers import group_by
from matperm._problem.blocks import Block, is_partial, rows_of_entries

_NONE = -1
# An interval is known by its two ends: the edges that return highest and lowest.
_HIGH, _LOW = 0, 1


class _Search(NamedTuple):
    ends: Indices  # [edge, 2]; the search turns each edge to lead from the first to the second
    height: Indices  # By vertex, like the next two
    parent: Indices  # The edge that leads to it
    cursor: Indices
    lowest: Indices  # By edge: the least height to which it, or its subtree, returns
    second: Indices  # The next such height
    nesting: Indices  # The key that puts a vertex's outer edges first


class _Pairs(NamedTuple):
    stack: Indices  # [place, side, end]; place 0 is for the pair being made
    lower: Indices  # By edge: the next in its interval
    bottom: Indices  # By edge: the stack's size when the search took it


def may_be_planar(block: Block) -> bool:
    """By Euler's formula, a planar bipartite graph on v vertices has at most 2v - 4 edges."""
    return block.logs.size <= 4 * block.row_unmatched.size - 4 and not is_partial(block)


def is_planar(block: Block) -> bool:
    n_rows, n_edges = block.row_unmatched.size, block.logs.size
    n_lines = n_rows + block.col_unmatched.size
    ends = np.stack([rows_of_entries(block), block.cols + n_rows], axis=1, dtype=np.int32)
    start, halves = group_by(ends.ravel(), n_lines)
    height, parent = np.full((2, n_lines), _NONE, np.int32)
    lowest, second, nesting, lower, bottom = np.full((5, n_edges), _NONE, np.int32)
    search = _Search(ends, height, parent, start.copy(), lowest, second, nesting)
    _orient(search, start, halves >> 1)
    by_nesting = group_by(nesting, 2 * n_lines)[1]
    start, places = group_by(ends[by_nesting, 0], n_lines)
    pairs = _Pairs(np.empty((n_edges + 1, 2, 2), np.int32), lower, bottom)
    return bool(_fits(search._replace(cursor=start.copy()), start, by_nesting[places], pairs))


@hot_kernel
def _orient(search: _Search, start: Indices, edges: Indices) -> None:
    ends, height, parent, cursor, lowest, second, nesting = search
    vertex = height[0] = 0
    while vertex or cursor[0] < start[1]:
        if cursor[vertex] == start[vertex + 1]:
            edge = parent[vertex]
            vertex = ends[edge, 0]
        else:
            edge = edges[cursor[vertex]]
            cursor[vertex] += 1
            if lowest[edge] != _NONE:
                continue
            other = ends[edge, 0] + ends[edge, 1] - vertex
            ends[edge, 0], ends[edge, 1] = vertex, other
            lowest[edge] = second[edge] = height[vertex]
            if height[other] == _NONE:
                parent[other], height[other] = edge, height[vertex] + 1
                vertex = other
                continue
            lowest[edge] = height[other]
        nesting[edge], above = 2 * lowest[edge] + (second[edge] < height[vertex]), parent[vertex]
        if above != _NONE:
            second[above] = min(second[above], second[edge])
            if lowest[edge] != lowest[above]:
                second[above] = min(second[above], max(lowest[edge], lowest[above]))
                lowest[above] = min(lowest[above], lowest[edge])


@hot_kernel
def _fits(search: _Search, start: Indices, edges: Indices, pairs: _Pairs) -> bool:
    """Search again, with each vertex's edges in their order of nesting."""
    ends, height, parent, cursor, lowest, _, _ = search
    vertex, size, stack = 0, 1, pairs.stack
    while size and (vertex or cursor[0] < start[1]):
        if cursor[vertex] == start[vertex + 1]:
            edge = parent[vertex]
            vertex = ends[edge, 0]
            size = _drop_returns(pairs, size, lowest, height[vertex])
        else:
            edge = edges[cursor[vertex]]
            cursor[vertex], pairs.bottom[edge] = cursor[vertex] + 1, size
            if parent[ends[edge, 1]] == edge:
                vertex = ends[edge, 1]
                continue
            stack[size, 0, _HIGH], stack[size, 1, _HIGH], stack[size, 1, _LOW] = _NONE, edge, edge
            size += 1
        if lowest[edge] < height[vertex] and edge != edges[start[vertex]]:
            size = _constrain(pairs, size, lowest, edge, lowest[parent[vertex]])
    return size > 0


@hot
def _returns_above(pairs: _Pairs, place: int, side: int, lowest: Indices, height: int) -> bool:
    high = pairs.stack[place, side, _HIGH]
    return bool(high != _NONE and lowest[high] > height)


@hot
def _drop_returns(pairs: _Pairs, size: int, lowest: Indices, height: int) -> int:
    """Take off the back edges that end at this height. Return the stack's size."""
    while size > 1:
        for side in range(2):
            while _returns_above(pairs, size - 1, side, lowest, height - 1):
                pairs.stack[size - 1, side, _HIGH] = pairs.lower[pairs.stack[size - 1, side, _HIGH]]
        if max(pairs.stack[size - 1, 0, _HIGH], pairs.stack[size - 1, 1, _HIGH]) != _NONE:
            break
        size -= 1
    return size


@hot
def _append(pairs: _Pairs, place: int, side: int, target: int) -> None:
    """Put an interval below one of the pair being made."""
    stack = pairs.stack
    if stack[place, side, _HIGH] == _NONE:
        return
    if stack[0, target, _HIGH] == _NONE:
        stack[0, target, _HIGH] = stack[place, side, _HIGH]
    else:
        pairs.lower[stack[0, target, _LOW]] = stack[place, side, _HIGH]
    stack[0, target, _LOW] = stack[place, side, _LOW]


@hot
def _constrain(pairs: _Pairs, size: int, lowest: Indices, edge: int, floor: int) -> int:
    """Put an edge's returns on one side, and the earlier ones that would cross them on the other.

    Those that reach the floor cross nothing. Return the stack's size, or 0 if there is no way.
    """
    stack = pairs.stack
    stack[0, 0, _HIGH] = stack[0, 1, _HIGH] = _NONE
    while size > pairs.bottom[edge]:
        size -= 1
        side = int(stack[size, 1, _HIGH] != _NONE)
        if stack[size, 1 - side, _HIGH] != _NONE:
            return 0
        if lowest[stack[size, side, _LOW]] > floor:
            _append(pairs, size, side, 1)
    while size > 1:
        side = int(_returns_above(pairs, size - 1, 1, lowest, lowest[edge]))
        if side == _returns_above(pairs, size - 1, 0, lowest, lowest[edge]):
            if side:
                return 0
            break
        size -= 1
        _append(pairs, size, side, 0)
        _append(pairs, size, 1 - side, 1)
    for side in range(2):
        stack[size, side, _HIGH], stack[size, side, _LOW] = (
            stack[0, side, _HIGH],
            stack[0, side, _LOW],
        )
    return size + int(max(stack[0, 0, _HIGH], stack[0, 1, _HIGH]) != _NONE)
