"""A counting sort, for compiled code and Python alike."""

import numpy as np

from matperm._kernels.arrays import Indices
from matperm._kernels.compile import hot_kernel, jitable


@jitable
def group_by(keys: Indices, count: int) -> tuple[Indices, Indices]:
    """Where each key's items start, and the items in order of key. Those of key -1 are left out."""
    start, items = np.empty(count + 2, np.int32), np.empty(keys.size, np.int32)
    _bucket(keys, start, items)
    return start[:-1], items[: start[count]]


@hot_kernel
def _bucket(keys: Indices, start: Indices, items: Indices) -> None:
    # Shifted by one, so that each key's write cursor ends as the next key's start.
    for key in range(start.size):
        start[key] = 0
    for key in keys:
        start[key + 2] += key >= 0
    for key in range(2, start.size):
        start[key] += start[key - 1]
    for item in range(keys.size):
        if keys[item] >= 0:
            items[start[keys[item] + 1]] = item
            start[keys[item] + 1] += 1
