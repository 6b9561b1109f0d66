"""The loop correction.

Errors are means over seeds, as fractions of the modified Bethe method's, against the exact method
or Kasteleyn's formula. A marginal's error is each row's worst, averaged. Times are CPU time on one
worker, as multiples of the modified method's for the value.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import sparse

from benchmarks import families
from benchmarks.suites.belief import peak_memory
from benchmarks.timing import Row, duration
from matperm import Weights, permanent

ORDER = 1.5
SEEDS = 6
METHODS = "modified_bethe", "loop_corrected"


def scene(rng: Generator, tracks: int, density: float) -> Weights:
    ratios, missed = families.scene(rng, tracks, density)
    return Weights(ratios, unmatched_rows=missed, unmatched_cols=1)


# Each family's targets for the log value and for the marginals.
FAMILIES: dict[str, tuple[Callable[[Generator], Any], float, float]] = {
    "`uniform` 24": (lambda rng: families.uniform(rng, 24), 1 / 50, 1 / 5),
    "`heavy` 24": (lambda rng: families.heavy(rng, 24), 1 / 50, 1 / 5),
    "`regular` 24": (lambda rng: families.regular(rng, 24), 1 / 50, 1 / 5),
    "`regular` 40": (lambda rng: families.regular(rng, 40), 1 / 50, 1 / 5),
    "`particles` 24, step 1": (lambda rng: families.particles(rng, 24, 1), 1 / 20, 1 / 5),
    "`particles` 24, step 0.6": (lambda rng: families.particles(rng, 24, 0.6), 1 / 5, 1 / 2),
    "`particles` 24, step 0.45": (lambda rng: families.particles(rng, 24, 0.45), 1 / 5, 1 / 2),
    "`particles` 50, step 0.3": (lambda rng: families.particles(rng, 50, 0.3), 1 / 2, 1),
    "`scene` 100, density 0.03": (lambda rng: scene(rng, 100, 0.03), 1 / 10, 1 / 3),
    "`scene` 20, density 0.3": (lambda rng: scene(rng, 20, 0.3), 1 / 10, 1 / 3),
    "boards of side 8 to 30": (
        lambda rng: families.board(*2 * rng.integers(4, 16, 2)),
        1 / 5,
        1 / 2,
    ),
    "boards of side 4 to 12": (
        lambda rng: families.board(*2 * rng.integers(2, 7, 2)),
        1 / 5,
        1 / 2,
    ),
    "`heavy` 7": (lambda rng: families.heavy(rng, 7), 1, 1),
    "`blocks` 24": (lambda rng: families.blocks(rng, 24), 1, 1),
}
SIZES: dict[str, Callable[[Generator], Any]] = {
    "256 `uniform` 50": lambda rng: rng.random((256, 50, 50)),
    "`uniform` 1,000": lambda rng: families.uniform(rng, 1000),
    "`uniform` 50 × 5,000": lambda rng: rng.random((50, 5000)),
    "`heavy` 1,000": lambda rng: families.heavy(rng, 1000),
    "`particles` 3,000, step 1": lambda rng: families.particles(rng, 3000, 1),
    "`regular` 100,000": lambda rng: families.regular(rng, 100_000),
}


def errors(weights: Any) -> Iterator[tuple[float, float]]:
    exact = permanent(weights, "exact", marginals=True)
    for method in METHODS:
        found = permanent(weights, method, marginals=True)
        off = abs(sparse.csr_array(found.marginals - exact.marginals)).max(axis=1)
        yield abs(found.log_value - exact.log_value), off.toarray().mean()


def cpu_time(weights: Any, method: str, marginals: bool) -> float:
    start = time.process_time()
    permanent(weights, method, marginals=marginals, workers=1)
    return time.process_time() - start


def rows() -> Iterator[Row]:
    for title, (make, *targets) in FAMILIES.items():
        found = [list(errors(make(np.random.default_rng(seed)))) for seed in range(SEEDS)]
        modified, corrected = np.mean(found, axis=0)
        ratios = corrected / modified
        measured = "log **{:.3f}**, marginals **{:.2f}**".format(*ratios)
        yield Row(title, measured, "{:g}, {:.2g}".format(*targets), bool((ratios <= targets).all()))
    for title, make in SIZES.items():
        weights, calls = make(np.random.default_rng(0)), zip(METHODS, (False, False), strict=True)
        base, value, both = (
            min(cpu_time(weights, *call) for _ in range(2)) for call in (*calls, (METHODS[1], True))
        )
        measured = (
            f"**{value / base:.1f}×** {duration(base)}; with marginals **{both / base:.1f}×**"
        )
        yield Row(f"time, {title}", measured, "10×, 20×", value <= 10 * base and both <= 20 * base)
    for matrix in ("uniform(rng, 1000)", "regular(rng, 100_000)"):
        base, size = (peak_memory(matrix, f'"{method}", marginals=True') for method in METHODS)
        yield Row(f"memory, `{matrix}`", f"**{size / base:.1f}×**", "5×", size <= 5 * base)
