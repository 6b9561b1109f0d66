"""Names for the array types that kernels take, their floats' precision, and ranges in bulk."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int32]
Integers = NDArray[np.int64]
Records = NDArray[np.void]
# A named tuple's fields alone. Numba reads each name to find a call's types, which takes ten times
# as long as the rest of the call. So the kernels of a small call name their arguments themselves.
Plain = tuple[Any, ...]

EPSILON = float(np.finfo(np.float64).eps)


def items_of_ranges(starts: NDArray[Any], sizes: NDArray[Any]) -> tuple[Integers, Integers]:
    """For all the items of these ranges, the number of each one's range, and the item."""
    index = np.repeat(np.arange(starts.size), sizes)
    return index, np.arange(index.size) + (starts + sizes - np.cumsum(sizes))[index]
