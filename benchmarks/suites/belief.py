"""The Bethe methods.

Whole calls with marginals at `tol=1e-8`, by the modified Bethe method unless a row says otherwise.
The baseline is the same algorithm in careful NumPy (`benchmarks/baseline.py`). Stone Soup's is the
message passing inside `JPDAwithLBP`. Memory is the rise in a fresh process's peak resident size
during the call. The hard cases are those of `benchmarks/hard_cases.py`, with n from 1 to 200.
"""

import functools
import itertools
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

import matperm
from benchmarks import baseline, families
from benchmarks.hard_cases import hard_case
from benchmarks.timing import Row, best_time, duration, speedup

ORDER = 1
METHODS = ("modified_bethe", "bethe")

PEAK_MEMORY = """
import ctypes, re, pathlib, numpy as np, matperm
from benchmarks import families
def status(key):
    text = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.search(key + r":\\s*(\\d+)", text)[1])
rng = np.random.default_rng(0)
small, matrix = families.particles(rng, 3000), families.{matrix}
matperm.permanent({rehearsal})
ctypes.CDLL(None).malloc_trim(0)  # The call could otherwise reuse freed memory unseen.
pathlib.Path("/proc/self/clear_refs").write_text("5")
before = status("VmRSS")
matperm.permanent(matrix, {arguments})
print((status("VmHWM") - before) / matrix.size)
"""


def ours(weights: object, method: str = "modified_bethe", workers: int | None = None) -> float:
    call = functools.partial(matperm.permanent, weights, method, marginals=True, workers=workers)
    call()
    return best_time(call)


def python(code: str, **environment: str) -> str:
    command, env = [sys.executable, "-c", code], os.environ | environment
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout


def peak_memory(matrix: str, arguments: str, rehearsal: str = "") -> float:
    """In bytes an entry. All three are code, and the rehearsal loads what the call needs."""
    rehearsal = rehearsal or "small, " + arguments
    return float(
        python(PEAK_MEMORY.format(matrix=matrix, arguments=arguments, rehearsal=rehearsal))
    )


def stone_soup(matrix: np.ndarray, missed: np.ndarray) -> np.ndarray:
    from stonesoup.dataassociator.probability import JPDAwithLBP

    ratios = np.c_[missed, matrix] / missed[:, None]
    return JPDAwithLBP._loopy_belief_propagation(ratios, 1, 0.001)


def beside_baseline() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for family, n, target in [
        ("uniform", 1000, 10),
        ("heavy", 1000, 8),
        ("uniform", 100, 5),
        ("regular", 1000, 100),
        ("particles", 1000, 300),
    ]:
        matrix = getattr(families, family)(rng, n)
        dense = matrix.toarray() if sparse.issparse(matrix) else matrix
        theirs = best_time(functools.partial(baseline.modified_bethe, dense))
        yield speedup(f"`{family}`, n = {n:,}", ours(matrix), theirs, "baseline", target)
    stack = rng.random((10_000, 12, 12))
    theirs = best_time(lambda: [baseline.modified_bethe(matrix) for matrix in stack[:100]]) / 100
    each = best_time(
        lambda: [matperm.permanent(m, "modified_bethe", marginals=True) for m in stack[:100]]
    )
    yield speedup("`uniform`, n = 12, one call (mean of 100)", each / 100, theirs, "baseline", 15)
    yield speedup(
        "the same, a stack of 10,000, per matrix", ours(stack) / 1e4, theirs, "baseline", 60
    )


def beside_stone_soup() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    matrix, missed = families.scene(rng, 3000)
    theirs = best_time(lambda: stone_soup(matrix, missed))
    weights = matperm.Weights(sparse.csr_array(matrix), unmatched_rows=missed, unmatched_cols=1)
    for method in METHODS:
        work = f"`scene`, 3,000 tracks, sparse, `{method}`"
        yield speedup(work, ours(weights, method), theirs, "Stone Soup", 100)
    errors = []
    for matrix, missed in (families.scene(rng, 12) for _ in range(500)):
        weights = matperm.Weights(matrix, unmatched_rows=missed, unmatched_cols=1)
        results = (
            matperm.permanent(weights, m, marginals=True) for m in ("exact", "modified_bethe")
        )
        truth, found = (np.c_[result.unmatched_rows, result.marginals] for result in results)
        errors.append(
            [abs(p - truth).max(axis=1).mean() for p in (found, stone_soup(matrix, missed))]
        )
    error, peer = np.mean(errors, axis=0)
    yield Row(
        "error in each track's worst marginal, mean of 500 `scene(rng, 12)`",
        f"**{error / peer:.2f}** of Stone Soup's: {error:.4f} against {peer:.4f}",
        "0.4",
        error <= 0.4 * peer,
    )


def on_two_cores() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for family, n in [("uniform", 2000), ("regular", 200_000), ("particles", 20_000)]:
        matrix = getattr(families, family)(rng, n)
        for method in METHODS:
            one, two = (ours(matrix, method, workers) for workers in (1, 2))
            yield speedup(f"`{family}`, n = {n:,}, `{method}`, two cores", two, one, "one", 1.6)


def at_scale() -> Iterator[Row]:
    for name, make, n, target in [
        ("`particles`, step 1", families.particles, 10_000, 13),
        ("`particles`, step 0.3", functools.partial(families.particles, step=0.3), 10_000, 15),
        ("`regular`", families.regular, 50_000, 25),
    ]:
        rng = np.random.default_rng(0)
        small = np.mean([ours(make(rng, n)) for _ in range(3)])
        large = ours(make(rng, 10 * n))
        measured = f"**{large / small:.1f}** times as long: {duration(large)}, {duration(small)}"
        work = f"{name}, n = {10 * n:,} against {n:,} (mean of 3)"
        yield Row(work, measured, str(target), large <= target * small)
    for matrix, target in [
        ("particles(rng, 100_000)", 200),
        ("particles(rng, 100_000, 0.3)", 200),
        ("uniform(rng, 5000)", 64),
    ] * Path("/proc/self/clear_refs").exists():
        size = peak_memory(matrix, '"modified_bethe", marginals=True')
        yield Row(
            f"memory, `{matrix}`", f"**{size:.0f}** bytes an entry", str(target), size <= target
        )


def convergence() -> Iterator[Row]:
    failures = 0
    for weights, method in itertools.product(map(hard_case, range(10_000)), METHODS):
        try:
            failures += np.isnan(matperm.permanent(weights, method).log_value)
        except matperm.ConvergenceError:
            failures += 1
    work = "NaN or `ConvergenceError` in 10,000 hard cases, both methods"
    yield Row(work, f"**{failures}**", "0", not failures)


def rows() -> Iterator[Row]:
    for group in (beside_baseline, beside_stone_soup, on_two_cores, at_scale, convergence):
        yield from group()
