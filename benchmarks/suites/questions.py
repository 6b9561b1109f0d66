"""Best assignments and second derivatives.

A *solve* is one call of SciPy's `linear_sum_assignment` on the same costs, with a column for each
track's miss in a scene. For k = 200, fastmurty, which is written in C, took 26 solves on uniform
costs, 13 on the large scene, and 70 µs on the small one; it is not on PyPI, and is not run here. A
Hessian-vector product is timed on one core, beside the marginals.
"""

import functools
from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

import matperm
from benchmarks import families
from benchmarks.timing import Row, best_time, duration, speedup
from matperm._api.hessian import Hessian
from matperm._planning.methods import METHODS, BeliefMethod

ORDER = 5.5

timed = functools.partial(best_time, budget=0.3)


def against_solves(work: str, weights: matperm.Weights, costs: np.ndarray, most: float) -> Row:
    ours = timed(lambda: matperm.best(weights, 200))
    solves = ours / timed(lambda: linear_sum_assignment(costs))
    measured = f"**{solves:.3g} solves**: {duration(ours)}"
    if most < 1:
        return Row(f"`best`, k = 200, {work}", measured, duration(most), ours <= most)
    return Row(f"`best`, k = 200, {work}", measured, f"{most:g} solves", solves <= most)


def ranked() -> Iterator[Row]:
    costs = families.uniform(np.random.default_rng(0), 100)
    weights = matperm.Weights(-costs, log=True)
    matperm.best(weights, 2)
    yield against_solves("uniform costs 100×100", weights, costs, 13)
    for tracks, most in ((100, 6.5), (12, 7e-5)):
        ratios, missed = families.scene(np.random.default_rng(0), tracks)
        with np.errstate(divide="ignore"):
            costs = -np.log(np.c_[ratios, np.diag(missed)])
        weights = matperm.Weights(ratios, unmatched_rows=missed, unmatched_cols=1)
        yield against_solves(f"`scene` {tracks}", weights, costs, most)


def single() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for shape in ((100, 100), (300, 300), (1000, 1000), (100, 300), (300, 100), (500, 2000)):
        costs = rng.random(shape)
        ours = timed(functools.partial(matperm.best, matperm.Weights(-costs, log=True)))
        theirs = timed(functools.partial(linear_sum_assignment, costs))
        yield speedup(f"`best`, uniform costs {shape[0]}×{shape[1]}", ours, theirs, "SciPy", 1)
    for family in (families.regular, families.particles):
        sizes = 10_000, 100_000
        small, large = (timed(functools.partial(matperm.best, family(rng, n))) for n in sizes)
        measured = f"**{large / small:.3g} times**: {duration(large)} and {duration(small)}"
        work = f"`best`, `{family.__name__}` 100,000 against 10,000"
        yield Row(work, measured, "25 times", large <= 25 * small)


def products() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    cases = [("exact", (20, 20)), ("exact", (2000, 6, 6))] + [
        (name, shape)
        for name, method in METHODS.items()
        if isinstance(method, BeliefMethod)
        for shape in ((64, 50, 50), (400, 400))
    ]
    for name, shape in cases:
        weights, method = matperm.Weights(rng.standard_normal(shape), log=True), METHODS[name]
        direction = rng.standard_normal(Hessian(weights, method).shape)
        ours = timed(lambda w=weights, m=method, v=direction: Hessian(w, m, 1).times(v))
        ratio = ours / timed(
            functools.partial(matperm.permanent, weights, name, marginals=True, workers=1)
        )
        work = f"Hessian-vector product, `{name}`, {'×'.join(map(str, shape))}"
        yield Row(work, f"**{ratio:.2g}× the marginals**: {duration(ours)}", "4×", ratio <= 4)


def rows() -> Iterator[Row]:
    yield from ranked()
    yield from single()
    yield from products()
