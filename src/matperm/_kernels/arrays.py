"""Names for the array types that kernels take, and the precision of their floats."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int32]
Integers = NDArray[np.int64]
Records = NDArray[np.void]

EPSILON = float(np.finfo(np.float64).eps)
