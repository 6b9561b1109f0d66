"""When a run has converged."""

from typing import NamedTuple

import numpy as np

from matperm._runtime.compile import jitable

# A disagreement below this is rounding.
_ROUNDING = 2e-14
# Drift slower than this share of the tolerance each sweep is a tie between fixed points.
_SLOWEST_RATE = 1e-4


class Stopping(NamedTuple):
    tol: float
    max_sweeps: int


@jitable
def has_converged(gap: float, remaining: float, tol: float) -> bool:
    """``gap`` is what the last sweep returned, and ``remaining`` how far the beliefs have to go."""
    return gap >= 0 and (max(gap, remaining) <= tol or gap <= max(_ROUNDING, _SLOWEST_RATE * tol))


@jitable
def geometric_tail(gap: float, previous: float) -> float:
    """The sum of all later steps, if they go on shrinking as the last did."""
    return gap * gap / (abs(previous) - abs(gap)) if abs(previous) > abs(gap) else np.inf
