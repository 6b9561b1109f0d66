"""A binary min-heap of numbered items whose keys can fall. The caller keeps its length."""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, inlined


class Heap(NamedTuple):
    items: Indices
    place: Indices
    key: Floats  # Infinite for an item never pushed; a popped item keeps its key


@inlined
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
