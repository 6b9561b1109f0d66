"""Exact values.

A dense matrix is timed against each installed peer (thewalrus, qc-permanent, piquasso and
exqalibur), and the fastest is shown. Every library runs with its default threads.
"""

import functools
import importlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

import numpy as np
from scipy import io, sparse

from benchmarks import families
from benchmarks.forms import FORMS
from benchmarks.timing import Row, best_time, duration, once, speedup
from matperm import BudgetError, Exact, Weights, count, permanent

ORDER = 2
Peer = Callable[[np.ndarray], object]

exact = functools.partial(permanent, method="exact")


def imported(module: str) -> ModuleType | None:
    """A peer's module, or None if it is absent or lacks a dependency."""
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def peers(repeats: int = 1) -> dict[str, Peer]:
    """Those that can take each line this often, without its copies being written out."""
    found: dict[str, Peer] = {}
    if piquasso := imported("piquasso._math.permanent"):
        found["piquasso"] = lambda a: piquasso.permanent(
            a.astype(complex, copy=False), *np.full((2, len(a)), repeats, np.int32)
        )
    if repeats > 1:
        return found
    if thewalrus := imported("thewalrus"):
        found["thewalrus"] = thewalrus.perm
    if qc_permanent := imported("permanent"):
        found["qc-permanent"] = qc_permanent.glynn
    if exqalibur := imported("exqalibur"):
        by_kind = {"f": exqalibur.permanent_fl, "c": exqalibur.permanent_cx}
        found["exqalibur"] = lambda a: by_kind[a.dtype.kind](a)
    return found


def against_fastest(
    work: str, ours: float, stack: np.ndarray, target: float, repeats: int = 1
) -> Row:
    """Our time for one matrix, beside the fastest peer's mean over this stack."""
    times = {}
    for name, peer in peers(repeats).items():
        peer(np.eye(5, dtype=stack.dtype))
        times[name] = best_time(lambda peer=peer: list(map(peer, stack)), 0.1) / len(stack)
    if not times:
        return Row(work, f"{duration(ours)}; no peer is installed")
    fastest = min(times, key=times.__getitem__)
    return speedup(work, ours, times[fastest], fastest, target)


def at_most(work: str, ours: float, base: float, name: str, target: float) -> Row:
    measured = f"**{ours / base:.2g} times**: {duration(ours)}; {name} {duration(base)}"
    return Row(work, measured, f"at most {target:g} times", ours <= target * base)


def within(work: str, call: Callable[[], object], target: float | None) -> Row:
    seconds = min(once(call), once(call))
    if target is None:
        return Row(work, duration(seconds))
    return Row(work, duration(seconds), duration(target), seconds <= target)


def dense_rows(rng: np.random.Generator) -> Iterator[Row]:
    for n, target in ((28, 55), (20, 30)):
        a = families.uniform(rng, n)
        exact(a, marginals=True)
        value = best_time(lambda a=a: exact(a))
        yield against_fastest(f"`uniform`, n = {n}", value, a[None], target)
        marginals = best_time(lambda a=a: exact(a, marginals=True))
        yield at_most(f"all marginals, n = {n}", marginals, value, "the value", 4)
    other = np.random.default_rng(1)
    partial = Weights(families.uniform(other, 19), unmatched_rows=1, unmatched_cols=1)
    for name, weights in (("n = 24", families.uniform(other, 24)), ("partial, n = 19", partial)):
        marginals = best_time(functools.partial(exact, weights, marginals=True))
        value = best_time(functools.partial(exact, weights))
        yield at_most(f"all marginals, {name}", marginals, value, "the value", 4)
    stack = rng.random((100_000, 8, 8))
    each = best_time(lambda: exact(stack)) / len(stack)
    yield against_fastest("a stack of 100,000 8×8, per matrix", each, stack[:5000], 5)
    for shape, rows in (((26, 26), 1), ((24, 60), 0)):
        weights = Weights(other.random(shape), unmatched_rows=rows, unmatched_cols=1)
        form = "partial" if rows else "rectangular"
        yield within(
            f"`uniform`, {form}, {shape[0]}×{shape[1]}", functools.partial(exact, weights), None
        )
    whole = other.integers(1000, size=(10_000, 6, 6))
    yield within("`count` of 10,000 6×6 with entries below 1,000", lambda: count(whole), None)
    if thewalrus := peers().get("thewalrus"):
        small = stack[0]
        times = best_time(lambda: permanent(small, "exact")), best_time(lambda: thewalrus(small))
        yield at_most("one 8×8 call", *times, "thewalrus", 2)
    pattern = rng.random((26, 26)) < 0.9
    count(pattern)
    times = best_time(lambda: count(pattern)), best_time(lambda: exact(pattern))
    yield at_most("`count`, dense 0/1, n = 26", *times, "the float", 6)


def tracking_rows() -> Iterator[Row]:
    if not (pyehm := imported("pyehm.core")):
        return
    for density, target in ((0.3, 50), (0.03, 2)):
        ours = theirs = 0.0
        for seed in range(5):
            ratios, missed = families.scene(np.random.default_rng(seed), 12, density=density)
            table = np.c_[missed, ratios]
            valid = (table > 0).astype(np.int32)

            def solve(ratios: np.ndarray = ratios, missed: np.ndarray = missed) -> object:
                return exact(
                    Weights(ratios, unmatched_rows=missed, unmatched_cols=1), marginals=True
                )

            ours += best_time(solve, 0.1) / 5
            theirs += best_time(functools.partial(pyehm.EHM2().run, valid, table), 0.2) / 5
        work = f"marginals of `scene(rng, 12, density={density})`, mean of 5"
        yield speedup(work, ours, theirs, "pyehm's EHM2", target)


def _refused(weights: object) -> None:
    try:
        permanent(weights, Exact(seconds=10))
    except BudgetError:
        return
    raise AssertionError("the job was not refused")


def _structured_rows(rng: np.random.Generator) -> Iterator[Row]:
    repeated = rng.random((4, 200))[np.arange(200) % 4]
    board = families.tangled(families.board(20, 20))
    yield within("200×200 with four distinct rows", lambda: exact(repeated), 1)
    yield within("`count(tangled(board(20, 20)))`", lambda: count(board), 5)
    other = np.random.default_rng(2)
    huge = [[int.from_bytes(other.bytes(41_524)) for _ in range(3)] for _ in range(3)]
    yield within("`count` of a 3×3 with 100,000-digit entries", lambda: count(huge), 1)
    for name in ("underflow", "rank one"):
        weights = FORMS[name].make(other, 1000)
        yield within(f"the form `{name}`, 1,000×1,000", functools.partial(exact, weights), None)
    for n in (10**5, 10**6):
        band = sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(n, n)).tocsr()
        yield within(f"tridiagonal, {n:,} rows", functools.partial(exact, band), None)
    for name, weights in (
        ("uniform", rng.random((45, 45))),
        ("regular", families.regular(rng, 100)),
        ("tangled(board(600, 600))", families.tangled(families.board(600, 600))),
    ):
        work = f"refusing `{name}`, n = {weights.shape[0]:,}"
        yield within(work, functools.partial(_refused, weights), 1)


def _public_rows(folder: Path) -> Iterator[Row]:
    paths = [*sorted(folder.glob("small/*.mtx")), folder / "large/662_bus.mtx"]
    patterns = {path.stem: sparse.csr_array(io.mmread(path)) != 0 for path in paths}
    for name, target in (("chesapeake", 20), ("mesh1e1", 20), ("662_bus", 1.9)):
        pattern = patterns.pop(name)
        yield within(f"`count` of the pattern of {name}", functools.partial(count, pattern), target)
    work = f"`count` of {len(patterns)} other SuiteSparse patterns, n ≤ 118, together"
    yield within(work, lambda: [count(pattern) for pattern in patterns.values()], 1)


def rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    yield from dense_rows(rng)
    yield from tracking_rows()
    yield from _structured_rows(rng)
    if folder := os.environ.get("MATPERM_TEST_DATA"):
        yield from _public_rows(Path(folder))
