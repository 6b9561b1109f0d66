"""Estimates, bounds, the default method and draws.

The baseline is `importance_sampling` in `benchmarks/baseline.py`. Its time is that of a trial run,
scaled to the draws that its measured variance calls for. Ours is a whole call, as the median over
seeds. Intervals are the wider side of one default call. Marginals' errors are mean absolute ones,
against the exact method or Kasteleyn's formula, with the budget set too low for an exact answer.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks import families, known
from benchmarks.baseline import importance_sampling
from benchmarks.timing import Row, best_time, duration, once, speedup
from matperm import Auto, Estimate, bounds, permanent, sample

ORDER = 3
RTOL = 0.02


def rng() -> np.random.Generator:
    return np.random.default_rng(0)


def time_to_tolerance() -> Iterator[Row]:
    for name, matrix, draws, target in [
        ("`uniform` 100", families.uniform(rng(), 100), 10_000, 50),
        ("`uniform` 1,000", families.uniform(rng(), 1000), 1000, 200),
        ("coprime 74", known.coprime(74), 10_000, 10),
    ]:
        logs: list[Any] = []
        trial = once(lambda: logs.extend(importance_sampling(matrix, draws, rng())))  # noqa: B023
        setup = once(lambda: importance_sampling(matrix, 1, rng()))  # noqa: B023
        ratios = np.exp(np.array(logs) - max(logs))
        needed = (1.96 * ratios.std() / ratios.mean() / RTOL) ** 2
        times = [
            once(lambda: permanent(matrix, Estimate(RTOL, rng=seed)))  # noqa: B023
            for seed in range(5 if len(matrix) > 500 else 21)
        ]
        theirs = setup + (trial - setup) * needed / draws
        yield speedup(f"{name} to ±2%", float(np.median(times)), theirs, "baseline", target)


def default_intervals() -> Iterator[Row]:
    cases = [
        ("`heavy` 100", families.heavy(rng(), 100), 0.02),
        ("`regular` 200", families.regular(rng(), 200), 0.02),
        ("`particles` 200", families.particles(rng(), 200), 0.05),
        ("`tangled(board(32, 32))`", families.tangled(families.board(32, 32)), 0.05),
    ]
    if folder := known.data_folder():
        cases.append(("quasars", known.quasars(folder), 0.02))
        cases += [
            (name, known.pattern(folder, name), 0.25) for name in ("662_bus", "jagmesh7", "G51")
        ]
    for name, matrix, target in cases:
        result, seconds = timed(permanent, matrix, Estimate(rng=0))
        width = math.expm1(min(result.log_interval[1] - result.log_value, 700))
        measured = f"**±{width:.1%}** in {duration(seconds)}; log {result.log_value:.2f}"
        yield Row(f"{name}, default budget", measured, f"±{target:.0%}", width <= target)


def timed(function: Any, *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    results = []
    seconds = once(lambda: results.append(function(*arguments, **keywords)))
    return results[0], seconds


def bound_gaps() -> Iterator[Row]:
    for name, matrix in [
        ("`uniform` 100", families.uniform(rng(), 100)),
        ("`heavy` 100", families.heavy(rng(), 100)),
        ("`particles` 1,000", families.particles(rng(), 1000)),
        ("`tangled(board(64, 64))`", families.tangled(families.board(64, 64))),
    ]:
        proven, most = bounds(matrix), matrix.shape[0] * (math.log(2) / 2 + 1e-6)
        gap, seconds = (
            proven.log_upper - proven.log_lower,
            best_time(lambda m=matrix: bounds(m), 0.3),
        )
        measured = f"{gap:.2f} nats apart in {duration(seconds)}"
        yield Row(f"`bounds`, {name}", measured, f"{most:.2f} nats", gap <= most)


def auto_costs() -> Iterator[Row]:
    for name, shape in [
        ("5 × 5", (5, 5)),
        ("24 × 24", (24, 24)),
        ("10,000 of 8 × 8", (10_000, 8, 8)),
    ]:
        matrix = rng().random(shape)
        auto, exact = (
            best_time(lambda m=m, a=matrix: permanent(a, m), 0.5) for m in ("auto", "exact")
        )
        measured = f"{auto / exact:.2f}×: {duration(auto)}; exact {duration(exact)}"
        yield Row(f"auto over exact, {name}", measured, "1.3×", auto <= 1.3 * exact)
    for name, matrix in [
        ("`heavy` 1,000", families.heavy(rng(), 1000)),
        ("`particles` 10,000", families.particles(rng(), 10_000)),
        ("500 of `uniform` 40", rng().random((500, 40, 40))),
    ]:
        permanent(matrix, Auto(seconds=1e-3), marginals=True)
        result, seconds = timed(permanent, matrix, Auto(seconds=2), workers=1)
        measured = f"{duration(seconds)}, {result.kind}"
        yield Row(f"`Auto(seconds=2)` on one core, {name}", measured, "4 s", seconds <= 4)
    stack = rng().random((1000, 30, 30))
    hurried, belief = (
        best_time(lambda m=m: permanent(stack, m, workers=1), 0.5)
        for m in (Auto(seconds=0.1), "modified_bethe")
    )
    work = "`Auto(seconds=0.1)` on one core, 1,000 of `uniform` 30"
    yield Row(
        work, f"{duration(hurried)}; modified Bethe {duration(belief)}", "0.2 s", hurried <= 0.2
    )
    proving = best_time(lambda: bounds(stack, workers=1), 0.5)
    yield Row("`bounds` on one core, 1,000 of `uniform` 30", duration(proving))


def marginal_errors() -> Iterator[Row]:
    cases = [
        (f"`{family.__name__}` {n}", [family(np.random.default_rng(seed), n) for seed in range(3)])
        for family, n in [
            (families.uniform, 28),
            (families.heavy, 28),
            (families.blocks, 28),
            (families.particles, 28),
            (families.regular, 50),
        ]
    ]
    board = families.tangled(families.board(16, 64))
    for name, matrices in [*cases, ("`tangled(board(16, 64))`", [board])]:
        errors = np.zeros(3)
        for matrix in matrices:
            truth = marginals(matrix, "exact")
            methods = Auto(seconds=0.1), "bethe", "modified_bethe"
            errors += [np.abs(marginals(matrix, m) - truth)[truth > 1e-15].mean() for m in methods]
        ratio = errors[0] / errors[1:].min()
        measured = f"{ratio:.2f}× the better Bethe method's error"
        yield Row(f"marginals of `Auto(seconds=0.1)`, {name}", measured, "1×", round(ratio, 6) <= 1)


def marginals(matrix: Any, method: Any) -> Any:
    found = permanent(matrix, method, marginals=True).marginals
    return found.toarray() if sparse.issparse(found) else found


def draws() -> Iterator[Row]:
    cases = [("`uniform` 20", families.uniform(rng(), 20), 100_000, 1)]
    if folder := known.data_folder():
        cases.append(("quasars", known.quasars(folder), 1000, 10))
    for name, matrix, size, target in cases:
        sample(matrix, 1)
        drawn, seconds = timed(sample, matrix, size, rng=0)
        measured = f"**{duration(seconds)}**, {drawn.kind}"
        yield Row(f"{size:,} draws, {name}", measured, f"{target} s", seconds <= target)


def rows() -> Iterator[Row]:
    permanent(families.regular(rng(), 200), Estimate(seconds=0.01))
    for part in (
        time_to_tolerance,
        default_intervals,
        bound_gaps,
        auto_costs,
        marginal_errors,
        draws,
    ):
        yield from part()
