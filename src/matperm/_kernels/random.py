"""Seeds, and random numbers inside kernels.

Kernels use SplitMix64, which needs only a seed and a counter. So a run can be cut into calls
anywhere, and no Generator has to be made and handed over for each run, which takes 40 µs.
"""

from typing import TypeAlias

import numpy as np

from matperm._kernels.arrays import Integers
from matperm._kernels.compile import hot

Seed: TypeAlias = "int | np.random.SeedSequence | np.random.Generator | None"

_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


def generator_for(rng: Seed) -> "np.random.Generator":
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise ValueError(
            f"rng must be None, a nonnegative integer or a NumPy Generator, not {rng!r}"
        ) from None


def draw_seeds(rng: "np.random.Generator", count: int) -> Integers:
    return rng.integers(2**63, size=count)


@hot
def random_bits(seed: int | np.uint64, counter: int) -> np.uint64:
    bits = np.uint64(seed) + np.uint64(counter) * _STEP
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return bits ^ (bits >> np.uint64(31))


@hot
def uniform(bits: np.uint64) -> float:
    """In [0, 1)."""
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53
