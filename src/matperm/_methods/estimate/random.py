"""Random numbers inside kernels: SplitMix64, which needs only a seed and a counter."""

import numpy as np

from matperm._runtime.arrays import Integers
from matperm._runtime.compile import hot

_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


def draw_seeds(rng: np.random.Generator, count: int) -> Integers:
    return rng.integers(2**63, size=count)


@hot
def random_bits(seed: int, counter: int) -> np.uint64:
    bits = np.uint64(seed) + np.uint64(counter) * _STEP
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return bits ^ (bits >> np.uint64(31))


@hot
def uniform(bits: np.uint64) -> float:
    """In [0, 1)."""
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53
