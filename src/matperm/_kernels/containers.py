"""The containers that kernels share: a heap, a counting sort and a union-find."""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, jitable

# The parent of a root in a union-find forest.
NO_PARENT = -1


@jitable
def filled(size: int, value: int) -> Indices:
    array = np.empty(size, np.int32)
    array[:] = value
    return array


class Heap(NamedTuple):
    """A binary min-heap of numbered items whose keys can fall. The caller keeps its length."""

    items: Indices
    place: Indices  # Each item's index in ``items``
    key: Floats  # Infinite for an item never pushed; a popped item keeps its key


@jitable
def new_heap(size: int) -> Heap:
    key = np.empty(size, np.float64)
    for item in range(size):
        key[item] = np.inf
    return Heap(np.empty(size, np.int32), np.empty(size, np.int32), key)


@hot
def push(heap: Heap, length: int, item: int, key: float) -> int:
    """Add an item or lower its key; return the new length."""
    is_new = heap.key[item] == np.inf
    place = length if is_new else heap.place[item]
    heap.key[item] = key
    while place > 0 and heap.key[heap.items[(place - 1) >> 1]] > key:
        parent = heap.items[(place - 1) >> 1]
        heap.items[place], heap.place[parent] = parent, place
        place = (place - 1) >> 1
    heap.items[place], heap.place[item] = item, place
    return length + int(is_new)


@hot
def pop(heap: Heap, length: int) -> int:
    """Remove and return the least item, from a heap of this length."""
    least, last = heap.items[0], heap.items[length - 1]
    place = 0
    while 2 * place + 2 < length:
        child = 2 * place + 1
        child += heap.key[heap.items[child + 1]] < heap.key[heap.items[child]]
        if heap.key[heap.items[child]] >= heap.key[last]:
            break
        heap.items[place], heap.place[heap.items[child]] = heap.items[child], place
        place = child
    heap.items[place], heap.place[last] = last, place
    return int(least)


@jitable
def group_by(keys: Indices, count: int) -> tuple[Indices, Indices]:
    """Sort by counting. Return where each key's items start, and the items in order of key.

    Items whose key is -1 are left out.
    """
    start, items = np.empty(count + 2, np.int32), np.empty(keys.size, np.int32)
    _bucket(keys, start, items)
    return start[:-1], items[: start[count]]


@hot_kernel
def _bucket(keys: Indices, start: Indices, items: Indices) -> None:
    for key in range(start.size):
        start[key] = 0
    for key in keys:
        start[key + 2] += key >= 0
    counts_to_cursors(start)
    for item in range(keys.size):
        if keys[item] >= 0:
            items[start[keys[item] + 1]] = item
            start[keys[item] + 1] += 1


@hot
def counts_to_cursors(start: Indices) -> None:
    """Turn each key's count, at ``start[key + 2]``, into its write cursor, at ``start[key + 1]``.

    Once all the items are written, each cursor has become the start of the next key. Code that
    sorts several arrays as it makes them calls this in place of ``group_by``.
    """
    for key in range(2, start.size):
        start[key] += start[key - 1]


@hot
def root_of(parent: Indices, item: int) -> int:
    """Find an item's set in a union-find forest. To join two, make one root the other's parent."""
    while parent[item] != NO_PARENT:
        if parent[parent[item]] != NO_PARENT:
            parent[item] = parent[parent[item]]
        item = parent[item]
    return item
