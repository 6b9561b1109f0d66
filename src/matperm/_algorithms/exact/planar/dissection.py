"""Nested dissection: a tree in which each node's *own* rows separate those of its two children.

A column *closes* at the highest node whose own rows touch it. It is *open* at the nodes below
whose subtrees touch it, since a row outside them may take it.
"""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Indices, Integers, Records
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.containers import group_by
from matperm._problem.blocks import Block, rows_of_entries

# A part with no more rows than this is not cut.
SMALL_PART = 8
_UNCLOSED, _PLACED = -1, 2**31 - 1

NODE = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("start", "own_start", "own_stop", "stop"),  # Its subtree's rows in the order
            *("first_child", "past_child"),
            *("n_closed", "n_open"),
            "n_spare",  # The subtree's rows, less the columns that close in it
        )
    ]
)


class Dissection(NamedTuple):
    nodes: Records  # Parents first
    order: Indices
    closer: Indices  # By column: the node at which it closes
    row_start: Indices


def front_sizes(tree: Dissection) -> tuple[Integers, Integers, Integers]:
    """By node: its own rows, those with its children's spare ones, and the columns they touch."""
    nodes = tree.nodes
    own, closed = nodes["own_stop"] - nodes["own_start"], nodes["n_closed"]
    return own, closed + nodes["n_spare"], closed + nodes["n_open"]


class _Search(NamedTuple):
    cols: Indices
    col_start: Indices
    col_rows: Indices
    queue: Indices
    row_visit: Indices  # The last search that met it
    col_visit: Indices


def dissect(block: Block) -> Dissection:
    n = block.row_unmatched.size
    col_start, entries = group_by(block.cols, n)
    order, closer = np.arange(n, dtype=np.int32), np.full(n, _UNCLOSED, np.int32)
    tree = Dissection(np.zeros(n, NODE), order, closer, block.row_start)
    col_rows = rows_of_entries(block)[entries]
    search = _Search(block.cols, col_start, col_rows, *np.zeros((3, n), np.int32))
    return tree._replace(nodes=tree.nodes[: _dissect(tree, search, SMALL_PART)])


@hot_kernel
def _dissect(tree: Dissection, search: _Search, small_part: int) -> int:
    """A separator is the middle level of a breadth-first search from one of its part's ends."""
    nodes, order, closer, row_start = tree
    nodes[0]["stop"], index, count = order.size, 0, 1
    while index < count:
        node = nodes[index]
        for turn in range(1, 3):  # The first search finds the end at which the second starts.
            _reorder(tree, search, index, 2 * index + turn)
        if node["stop"] - node["start"] <= small_part:
            node["own_start"], node["own_stop"] = node["start"], node["stop"]
        for row in order[node["own_start"] : node["own_stop"]]:
            search.row_visit[row] = _PLACED
            for col in search.cols[row_start[row] : row_start[row + 1]]:
                if closer[col] == _UNCLOSED:
                    closer[col], node["n_closed"] = index, node["n_closed"] + 1
        node["first_child"] = count
        for start, stop in ((node["start"], node["own_start"]), (node["own_stop"], node["stop"])):
            if start < stop:
                nodes[count]["start"], nodes[count]["stop"] = start, stop
                count += 1
        node["past_child"], index = count, index + 1
    return count


@hot
def _reorder(tree: Dissection, search: _Search, index: int, visit: int) -> None:
    """Search each connected piece of a node's part from its last row, and count the columns."""
    cols, col_start, col_rows, queue, row_visit, col_visit = search
    node, order = tree.nodes[index], tree.order
    start, stop = node["start"], node["stop"]
    tail, level_stop, seed = start, start, stop
    node["n_open"], node["n_spare"] = 0, stop - start
    for head in range(start, stop):
        while head == tail:
            seed -= 1
            if row_visit[order[seed]] < visit:
                queue[tail], row_visit[order[seed]] = order[seed], visit
                tail += 1
        if head == level_stop:
            level_stop = tail
            if 2 * head < start + stop:
                node["own_start"], node["own_stop"] = head, tail
        for col in cols[tree.row_start[queue[head]] : tree.row_start[queue[head] + 1]]:
            if col_visit[col] < visit:
                col_visit[col] = visit
                node["n_open"] += tree.closer[col] != _UNCLOSED
                node["n_spare"] -= tree.closer[col] == _UNCLOSED
                for row in col_rows[col_start[col] : col_start[col + 1]]:
                    if row_visit[row] < visit:
                        queue[tail], row_visit[row] = row, visit
                        tail += 1
    for place in range(start, stop):
        order[place] = queue[place]
