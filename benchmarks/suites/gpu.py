"""The GPU.

Times are whole calls with `Exact(device="cuda")`, after the first at each size, which compiles.
Errors are relative, against closed forms. This section is rebuilt only on a machine with a GPU.
"""

import functools
import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from benchmarks import families
from benchmarks.timing import Row, best_time, duration, once, speedup
from matperm import Exact, permanent
from matperm._algorithms.exact.glynn import gpu
from matperm._kernels.machine import usable_cores

ORDER = 4.5

on_gpu = functools.partial(permanent, method=Exact(device="cuda"))


def _known(rng: np.random.Generator, n: int) -> Iterator[tuple[str, np.ndarray, float]]:
    """Matrices with their log permanents. Equal lines would be merged, so there are none."""
    count = sum((-1) ** k * (math.factorial(n) // math.factorial(k)) for k in range(n + 1))
    yield "derangements", families.derangements(n), math.log(count)
    rows, cols = rng.uniform(0.5, 2, (2, n))
    yield "rank one", np.outer(rows, cols), math.fsum(np.log(rows * cols)) + math.lgamma(n + 1)
    # Borchardt: the permanent of a Cauchy matrix C is det(C∘C) / det(C).
    x, y = (rng.permutation(200)[:n] + 20 for _ in range(2))
    yield "Cauchy", 1 / np.add.outer(x, y), math.log(_cauchy_det(x, y, 2) / _cauchy_det(x, y, 1))


def _cauchy_det(x: np.ndarray, y: np.ndarray, power: int) -> Fraction:
    rows = [[Fraction(1, int(a + b) ** power) for b in y] for a in x]
    product = Fraction(1)
    while rows:
        (pivot, *top), *rest = rows
        product *= pivot
        rows = [
            [v - first / pivot * t for v, t in zip(row, top, strict=True)] for first, *row in rest
        ]
    return product


def rows() -> Iterator[Row]:
    try:
        name = gpu.require().get_current_device().name
    except RuntimeError:
        return
    yield Row("the card", name.decode() if isinstance(name, bytes) else name)
    rng = np.random.default_rng(0)
    for n in (32, 36):
        matrix = families.uniform(rng, n)
        on_gpu(matrix)
        ours = best_time(functools.partial(on_gpu, matrix))
        theirs = best_time(functools.partial(permanent, matrix, "exact"), 3)
        yield speedup(f"`uniform`, n = {n}", ours, theirs, f"{usable_cores()} cores", None)
    solve = functools.partial(on_gpu, families.uniform(rng, 40))
    first, *later = (once(solve) for _ in range(4))
    yield Row("`uniform`, n = 40", f"**{duration(min(later))}**", "3 s", min(later) <= 3)
    yield Row("the first call at that size", duration(first))
    for family, matrix, truth in _known(rng, 40):
        error = abs(on_gpu(matrix).log_value - truth)
        yield Row(f"error, {family}, n = 40", f"{error:.1e}", "1e-09", error <= 1e-9)
    yield Row(
        "`uniform`, n = 44, first call", duration(once(lambda: on_gpu(families.uniform(rng, 44))))
    )
