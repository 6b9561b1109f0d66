"""Symbolic factorisation of a symmetric pattern: the supernodes of a multifrontal method."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._kernels.arrays import Indices, Integers
from matperm._kernels.compile import hot_kernel
from matperm._problem.blocks import FREE


class Lists(NamedTuple):
    """List k is ``items[start[k] : start[k + 1]]``."""

    start: Integers
    items: Indices


class Tree(NamedTuple):
    """A supernode's front is its own pivots, followed by its border."""

    first: Integers  # By supernode, with one more at the end: its first pivot
    border: Lists
    children: Lists  # The roots are the last list.
    order: Indices  # Depth first, and the last child first
    offset: Integers  # Where the inverse on its border waits on the stack


def grouped(keys: NDArray[Any], n_keys: int) -> Lists:
    """The positions of each key, in increasing order."""
    start = np.append(0, np.cumsum(np.bincount(keys, minlength=n_keys)))
    return Lists(start, np.argsort(keys, kind="stable").astype(np.int32))


def tree_of(rows: Indices, cols: Indices, size: int) -> Tree:
    """Analyse the pattern with these entries and their mirror images, numbered in pivot order."""
    by_later = grouped(np.maximum(rows, cols), size)
    earlier = Lists(by_later.start, np.minimum(rows, cols)[by_later.items])
    parent, counts = np.full(size, FREE, np.int32), np.zeros(size, np.int64)
    count_fill(earlier, parent, counts, np.empty(size, np.int32))
    is_continued = (parent[:-1] == np.arange(1, size)) & (counts[:-1] == counts[1:] + 1)
    first = np.flatnonzero(np.r_[True, ~is_continued, True])
    last, n_supernodes = first[1:] - 1, first.size - 1
    # A root's parent is FREE, which picks the extra supernode at the end.
    supernode = np.repeat(np.arange(first.size, dtype=np.int32), np.append(np.diff(first), 1))
    above, start = supernode[parent[last]], np.append(0, np.cumsum(counts[last]))
    border = Lists(start, np.empty(start[-1], np.int32))
    _list_borders(earlier, supernode, above, border, start[:-1].copy())
    order, offset = np.empty(n_supernodes, np.int32), np.empty(n_supernodes, np.int64)
    tree = Tree(first, border, grouped(above, n_supernodes + 1), order, offset)
    _plan_stack(tree, np.empty(n_supernodes, np.int32))
    return tree


@hot_kernel
def count_fill(earlier: Lists, parent: Indices, counts: Integers, seen: Indices) -> None:
    """Find the elimination tree, and how many entries each column has below the diagonal."""
    for row in range(parent.size):
        seen[row] = row
        for index in range(earlier.start[row], earlier.start[row + 1]):
            col = earlier.items[index]
            while seen[col] != row:
                seen[col] = row
                counts[col] += 1
                if parent[col] == FREE:
                    parent[col] = row
                col = parent[col]


@hot_kernel
def _list_borders(
    earlier: Lists, supernode: Indices, above: Indices, border: Lists, cursor: Integers
) -> None:
    for row in range(earlier.start.size - 1):
        for index in range(earlier.start[row], earlier.start[row + 1]):
            node = supernode[earlier.items[index]]
            while node != supernode[row]:
                if cursor[node] > border.start[node] and border.items[cursor[node] - 1] == row:
                    break
                border.items[cursor[node]] = row
                cursor[node] += 1
                node = above[node]


@hot_kernel
def _plan_stack(tree: Tree, waiting: Indices) -> None:
    node, top, n_waiting = tree.order.size, 0, 0
    for step in range(tree.order.size):
        for index in range(tree.children.start[node], tree.children.start[node + 1]):
            child = tree.children.items[index]
            waiting[n_waiting], tree.offset[child] = child, top
            top += (tree.border.start[child + 1] - tree.border.start[child]) ** 2
            n_waiting += 1
        n_waiting -= 1
        node = waiting[n_waiting]
        tree.order[step], top = node, tree.offset[node]
