"""Error bars on large blocks.

Each row is one default call, unless it gives a budget. Widths are those of the whole 95% interval,
in nats a row. They depend on the work done, and not on the machine's speed. Truths are from
Kasteleyn's formula or a closed form. A `tangled` matrix is a planar one with one entry rerouted, so
that it is no longer planar. Times are with one worker. Memory is the rise in a fresh process's peak
resident size, with all the workers. The particles' true mean square move is that with which they
were drawn, and chance moves it by 0.3%.
"""

import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import default_rng
from scipy import linalg

from benchmarks import families, known
from benchmarks.suites.belief import peak_memory
from benchmarks.timing import Row, best_time, duration, once, speedup
from matperm import Auto, bounds, permanent, plan, sample

ORDER = 3.15
LOG_TANGLE = math.log(6)
# The closed form for `two_modes` leaves out less than this.
UNSTATED = 0.001


class Case(NamedTuple):
    make: Callable[[], Any]
    target: float = 0.003
    truth: float | None = None


def ring_of_blocks() -> families.Dense:
    matrix = linalg.block_diag(*default_rng(0).random((30, 22, 22)))
    ends = 22 * np.arange(1, 31)
    matrix[ends - 1, ends % len(matrix)] = 11
    return matrix


def board(side: int, target: float = 0.003) -> Case:
    truth = known.log_tilings(side, side) + LOG_TANGLE
    return Case(lambda: families.tangled(families.board(side, side)), target, truth)


def aztec(order: int) -> Case:
    truth = order * (order + 1) / 2 * math.log(2) + LOG_TANGLE
    return Case(lambda: families.tangled(abs(families.aztec(order))), truth=truth)


def regular(n: int, target: float = 0.003) -> Case:
    return Case(lambda: families.regular(default_rng(0), n), target)


def particles(n: int, step: float, target: float = 0.003) -> Case:
    return Case(lambda: families.particles(default_rng(0), n, step), target)


CASES = {
    "`regular` 1,000": regular(1000),
    "`regular` 10,000": regular(10_000),
    "`heavy` 3,000": Case(lambda: families.heavy(default_rng(0), 3000)),
    "`particles` 10,000, step 0.3": particles(10_000, 0.3),
    "`particles` 10,000, step 0.5": particles(10_000, 0.5),
    "`particles` 10,000, step 1": particles(10_000, 1.0),
    "thirty `uniform` 22 in a ring": Case(ring_of_blocks),
    "`tangled` board, 20,003 rows": board(200),
    "`tangled` Aztec diamond, 19,743 rows": aztec(140),
    "`tangled` board, 100,355 rows": board(448, 0.01),
    "`regular` 100,000": regular(100_000, 0.01),
    "`regular` 300,000": regular(300_000, 0.1),
    "`particles` 100,000, step 1": particles(100_000, 1.0, 0.02),
}


def width_row(name: str, case: Case) -> Row:
    weights = case.make()
    result, n_rows = permanent(weights), weights.shape[0]
    width = np.ptp(result.log_interval) / n_rows
    measured = f"**{width:.2g}**, by {result.method}"
    if case.truth is not None:
        measured += f"; the value is {abs(result.log_value - case.truth) / n_rows:.1g} off"
    return Row(name, measured, f"{case.target:g}", width <= case.target)


def budget_rows() -> Iterator[Row]:
    for name, case, marginals in (
        ("`regular` 100,000", regular(100_000), False),
        ("`regular` 300,000", regular(300_000), False),
        ("`regular` 1,000,000", regular(1_000_000), False),
        ("`particles` 100,000, step 1", particles(100_000, 1.0), False),
        ("`particles` 100,000, step 0.3, with marginals", particles(100_000, 0.3), True),
    ):
        weights = case.make()
        seconds = once(functools.partial(permanent, weights, marginals=marginals, workers=1))
        planned = plan(weights, marginals=marginals).seconds
        measured = f"**{duration(seconds)}**; planned {duration(planned)}"
        yield Row(f"time, {name}", measured, "15 s", seconds <= 15)


def memory_rows() -> Iterator[Row]:
    for matrix, marginals in [
        ("tangled(families.board(448, 448))", False),
        ("regular(rng, 100_000)", False),
        ("regular(rng, 1_000_000)", False),
        ("particles(rng, 100_000)", False),
        ("particles(rng, 100_000, 0.3)", True),
    ] * Path("/proc/self/clear_refs").exists():
        rehearsal = f"matrix, marginals={marginals}"
        size = peak_memory(matrix, f"marginals={marginals}", rehearsal)
        work = f"memory, `{matrix.replace('families.', '')}`" + ", with marginals" * marginals
        yield Row(work, f"**{size:.0f}** bytes an entry", "200", size <= 200)


def halving_row(name: str, case: Case) -> Row:
    weights = case.make()
    short, long = (
        np.mean(
            [
                np.ptp(permanent(weights, Auto(1e-4, seconds, seed)).log_interval)
                for seed in range(8)
            ]
        )
        for seconds in (0.5, 2.0)
    )
    measured = f"**{short / long:.2g}** times narrower: {long:.3g} nats, from {short:.3g}"
    return Row(f"2 s against 0.5 s, {name} (mean of 8)", measured, "2", short >= 2 * long)


def square_move_row() -> Row:
    weights = particles(100_000, 0.3).make()
    moves = weights.copy()
    moves.data = -np.log(moves.data)  # Each square move, over its expected value
    error = (permanent(weights, marginals=True).marginals * moves).sum() / weights.shape[0] - 1
    work = "mean square move, `particles` 100,000, step 0.3"
    return Row(work, f"**{error:+.2%}** off", "1%", abs(error) <= 0.01)


def coverage_row(name: str, problems: list[tuple[Any, float]], seconds: float) -> Row:
    holds = []
    for seed, (weights, truth) in enumerate(problems):
        low, high = permanent(weights, Auto(seconds=seconds, rng=seed)).log_interval
        holds.append(low - UNSTATED <= truth <= high)
    work = f"{name}, {seconds:g} s"
    return Row(work, f"**{sum(holds)} of {len(holds)}** hold", "88%", np.mean(holds) >= 0.88)


def marginals_row(name: str, kasteleyn: Any) -> Row:
    truth = known.planar_marginals(kasteleyn).tocoo()
    result = permanent(families.tangled(abs(kasteleyn)), marginals=True)
    found, widths = (m[truth.row, truth.col] for m in (result.marginals, result.marginal_error))
    # The rerouted entry has no marginal of its own.
    is_open = (truth.data > 0.01) & (truth.data < 0.99) & (widths > 0)
    errors, widths = np.abs(found - truth.data)[is_open], widths[is_open]
    share, ratio = np.mean(errors <= widths), np.median(widths) / np.sqrt(np.mean(errors**2))
    measured = (
        f"worst error {errors.max():.2g}; **{share:.1%}** within `marginal_error`, whose median "
        f"is {ratio:.2g} times the root mean square error"
    )
    return Row(f"marginals, `tangled` {name}", measured, "93%; 4", share >= 0.93 and ratio <= 4)


def rows() -> Iterator[Row]:
    for name, case in CASES.items():
        yield width_row(name, case)
    if folder := known.data_folder():
        yield width_row("bcspwr10", Case(lambda: known.pattern(folder, "bcspwr10")))
    yield from budget_rows()
    yield from memory_rows()
    yield halving_row("`regular` 5,000", regular(5000))
    yield halving_row("`particles` 3,000, step 1", particles(3000, 1.0))
    yield halving_row("`tangled` board, 5,003 rows", board(100))
    yield square_move_row()
    for name, case in (("board, 5,003 rows", board(100)), ("Aztec diamond, 4,973 rows", aztec(70))):
        yield coverage_row(f"`tangled` {name}", [(case.make(), case.truth)] * 12, 0.5)
    modes = [
        (families.two_modes(default_rng(seed), gap), 60 * math.log(720) + np.logaddexp(0, gap))
        for seed, gap in enumerate(np.linspace(-4, 4, 17))
    ]
    yield coverage_row("`two_modes`, gaps from −4 to 4", modes, 2.0)
    yield marginals_row("Aztec diamond, 1,643 rows", families.aztec(40))
    yield marginals_row("hexagon, 4,803 rows", families.hexagon(40))
    for name, weights in (
        ("`uniform` 2,000", families.uniform(default_rng(0), 2000)),
        ("`particles` 100,000, step 0.3", families.particles(default_rng(0), 100_000, 0.3)),
    ):
        one, two = (best_time(functools.partial(bounds, weights, workers=n)) for n in (1, 2))
        yield speedup(f"`bounds` on two cores, {name}", two, one, "one core", 1.6)
    wide = default_rng(0).random((45, 2176)) < 0.4
    kind, seconds = sample(wide, 10_000).kind, best_time(lambda: sample(wide, 10_000))
    measured = f"**{duration(seconds)}**, {kind}"
    yield Row("10,000 draws, 45 × 2,176 of zeros and ones", measured, "0.1 s", seconds <= 0.1)
