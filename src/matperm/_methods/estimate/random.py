"""Random numbers inside kernels: SplitMix64, whose whole state is one integer."""

import numpy as np

from matperm._runtime.compile import inlined

_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


@inlined
def advance(state: np.uint64) -> np.uint64:
    return state + _STEP


@inlined
def scramble(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(30))) * _FIRST
    state = (state ^ (state >> np.uint64(27))) * _SECOND
    return state ^ (state >> np.uint64(31))


@inlined
def uniform(state: np.uint64) -> float:
    """In [0, 1)."""
    return float(np.int64(scramble(state) >> np.uint64(11))) * 2.0**-53
