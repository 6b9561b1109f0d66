"""Each line's entries in falling order of weight, for kernels. Numba's own sort is far slower."""

from typing import NamedTuple

import numpy as np

from matperm._runtime.arrays import Floats, Indices
from matperm._runtime.compile import hot, inlined
from matperm._runtime.lanes import WIDTH, broadcast, load, store, where_less

# Up to this length, comparing all pairs in lanes beats merging.
_RUN = 256


class Room(NamedTuple):
    entries: Indices
    keys: Floats
    ranks: Floats
    ties: Indices


@inlined
def room_for(longest: int) -> Room:
    keys, ranks = np.empty(_RUN, np.float64), np.empty(_RUN, np.float64)
    return Room(np.empty(longest, np.int32), keys, ranks, np.empty(_RUN, np.int32))


@hot
def group(lines: Indices, starts: Indices, order: Indices) -> int:
    """List the entries line by line, and return the most that a line has.

    ``starts`` comes as zeros, two more than there are lines.
    """
    for line in lines:
        starts[np.uint32(line + 2)] += 1
    longest = 0
    for index in range(2, starts.size):
        longest = max(longest, starts[index])
        starts[index] += starts[index - 1]
    for entry in range(lines.size):
        cursor = np.uint32(lines[entry] + 1)
        order[np.uint32(starts[cursor])] = entry
        starts[cursor] += 1
    return longest


@hot
def sort_downward(entries: Indices, weights: Floats, room: Room) -> None:
    """No weight may be NaN."""
    size, width = entries.size, _RUN
    for first in range(0, size, _RUN):
        _sort_run(entries[first : first + _RUN], weights, room)
    while width < size:
        for first in range(0, size - width, 2 * width):
            _merge(entries[first : first + 2 * width], width, weights, room.entries)
        width *= 2


@hot
def _sort_run(entries: Indices, weights: Floats, room: Room) -> None:
    """An entry's place is the number of heavier ones, and of equal ones before it."""
    size, (unsorted, keys, ranks, ties) = entries.size, room
    for index in range(size):
        unsorted[index], keys[index] = entries[index], weights[np.uint32(entries[index])]
        ties[index] = 0
    for first in range(0, size, WIDTH):
        own, heavier = load(keys, first, size), broadcast(0.0)
        for index in range(size):
            heavier += where_less(own, keys[index], 1.0, 0.0)
        store(heavier, ranks, first, size)
    for index in range(size):
        rank = np.uint32(ranks[index])
        entries[np.uint32(rank + ties[rank])] = unsorted[index]
        ties[rank] += 1


@hot
def _merge(entries: Indices, middle: int, weights: Floats, first_half: Indices) -> None:
    for index in range(middle):
        first_half[index] = entries[index]
    left, right = 0, middle
    while left < middle:
        one = first_half[left]
        if right < entries.size and weights[entries[right]] > weights[one]:
            entries[left + right - middle] = entries[right]
            right += 1
        else:
            entries[left + right - middle] = one
            left += 1
