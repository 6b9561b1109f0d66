"""The Bethe methods where sweeps are slow.

Each row is a whole call's time for each stored entry, with marginals at `tol=1e-8`, over the same
method's on `particles` at step 1 with as many rows. Particles in three dimensions have unit density
too. A band has entries at the offsets given from the diagonal, and a ring is a band that
wraps round.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.random import Generator
from scipy import sparse

import matperm
from benchmarks import families
from benchmarks.timing import Row, best_time, duration

ORDER = 1.2
METHODS = ("modified_bethe", "bethe")
SIZES = (1000, 10_000)
TARGET = 4


def band(
    rng: Generator, n: int, offsets: Sequence[int], is_ring: bool = True, is_random: bool = True
) -> sparse.csr_array:
    rows = np.repeat(np.arange(n), len(offsets))
    cols = rows + np.tile(offsets, n)
    rows, cols = np.array([rows, cols % n])[:, is_ring | (cols == cols % n)]
    return sparse.csr_array(
        (rng.random(rows.size) if is_random else np.ones(rows.size), (rows, cols))
    )


FAMILIES: dict[str, Callable[[Generator, int], sparse.csr_array]] = {
    **{
        f"`particles`, step {step}": functools.partial(families.particles, step=step)
        for step in (0.3, 0.45, 0.55)
    },
    "`particles`, step 0.3, three dimensions": functools.partial(
        families.particles, step=0.3, dimensions=3
    ),
    "ring, offsets −1 to 1, random weights": functools.partial(band, offsets=(-1, 0, 1)),
    "ring, offsets −1 to 1, equal weights": functools.partial(
        band, offsets=(-1, 0, 1), is_random=False
    ),
    "ring, offsets 0 to 2, equal weights": functools.partial(
        band, offsets=(0, 1, 2), is_random=False
    ),
    "ring, offsets 0, 1 and 3, random weights": functools.partial(band, offsets=(0, 1, 3)),
    "band, offsets −1 to 2, random weights": functools.partial(
        band, offsets=(-1, 0, 1, 2), is_ring=False
    ),
}


def seconds(matrix: sparse.csr_array, method: str) -> float:
    return best_time(functools.partial(matperm.permanent, matrix, method, marginals=True), 0.2)


def rows() -> Iterator[Row]:
    for make in FAMILIES.values():
        seconds(make(np.random.default_rng(1), 2000), "modified_bethe")  # This loads the kernels.
    for n in SIZES:
        usual = families.particles(np.random.default_rng(0), n)
        per_entry = [seconds(usual, method) / usual.nnz for method in METHODS]
        for name, make in FAMILIES.items():
            matrix = make(np.random.default_rng(0), n)
            times = [seconds(matrix, method) for method in METHODS]
            ratios = np.divide(times, per_entry) / matrix.nnz
            measured = "; ".join(
                f"**{ratio:.1f}** times by `{method}`: {duration(time)}"
                for ratio, method, time in zip(ratios, METHODS, times, strict=True)
            )
            yield Row(f"{name}, n = {n:,}", measured, str(TARGET), bool(ratios.max() <= TARGET))
