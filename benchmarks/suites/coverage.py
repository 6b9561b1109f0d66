"""How often intervals and bounds hold.

Each row is 200 seeds of `Estimate`, on 10 matrices where the family is random, against the exact
method or Kasteleyn's formula. "Reached" asks for `rtol=0.05`. "Spent" asks for more than its
budget can give. The bounds are the polynomial ones, on blocks that `bounds` would answer exactly;
half of the trials stop their sweeps after four.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator
from scipy import sparse

from benchmarks import families, known
from benchmarks.timing import Row
from matperm import Estimate, Weights, permanent
from matperm._algorithms.bounds.proven import proven_bounds
from matperm._algorithms.interface import Goal
from matperm._planning.forecast import forecast
from matperm._problem.weights import WeightsLike
from matperm._runtime.work import SERIAL
from tests.brute_force import random_problem

ORDER = 3.1
SEEDS, MATRICES, TRIALS = 200, 10, 100_000

FAMILIES: dict[str, Callable[[Generator], WeightsLike]] = {
    "`uniform` 24": lambda rng: families.uniform(rng, 24),
    "`heavy` 26": lambda rng: families.heavy(rng, 26),
    "`blocks` 24": lambda rng: families.blocks(rng, 24),
    "`regular` 50": lambda rng: families.regular(rng, 50),
    "`particles` 26": lambda rng: families.particles(rng, 26),
    "`heavy` 18 × 26": lambda rng: families.heavy(rng, 26)[:18],
    "partial `heavy` 18": lambda rng: Weights(
        families.heavy(rng, 18), unmatched_rows=10, unmatched_cols=10
    ),
    "four `regular` 40 as one": lambda rng: sparse.block_diag(
        [families.regular(rng, 40) for _ in range(4)]
    ),
}
# Equal weights give the states nothing to tell them apart, and a rare choice makes the variance.
TIED: dict[str, WeightsLike] = {
    "two faintly linked blocks of ones, 80": np.kron([[1, 0.003], [0.003, 1]], np.ones((40, 40))),
    "partial ones 60": Weights(np.ones((60, 60)), unmatched_rows=0.02, unmatched_cols=0.02),
}


def cases() -> Iterator[tuple[str, list[tuple[WeightsLike, float]], float, float]]:
    for name, make in FAMILIES.items():
        matrices = [make(np.random.default_rng(seed)) for seed in range(MATRICES)]
        problems = [(matrix, permanent(matrix, "exact").log_value) for matrix in matrices]
        yield f"{name}, reached", problems, 0.05, 10
        yield f"{name}, 5 ms spent", problems, 1e-4, 0.005
    for name, weights in TIED.items():
        yield f"{name}, reached", [(weights, permanent(weights, "exact").log_value)], 0.05, 10
    for side, rtol, seconds in [
        (16, 0.05, 10),
        (32, 1e-4, 0.003),
        (32, 1e-4, 0.03),
        (64, 1e-4, 0.1),
    ]:
        problems = [(families.board(side, side), known.log_tilings(side, side))]
        how = "reached" if seconds > 1 else f"{seconds * 1e3:g} ms spent"
        yield f"`board({side}, {side})`, {how}", problems, rtol, seconds


def coverage(
    problems: list[tuple[WeightsLike, float]], rtol: float, seconds: float
) -> tuple[float, float]:
    ends = []
    for seed in range(SEEDS):
        weights, truth = problems[seed % len(problems)]
        ends.append(
            np.subtract(permanent(weights, Estimate(rtol, seconds, seed)).log_interval, truth)
        )
    low, high = np.transpose(ends)
    return np.mean((low <= 0) & (high >= 0)), np.median(high - low)


def violations(trials: int) -> int:
    rng, count = np.random.default_rng(0), 0
    while trials:
        logs, rows, cols = random_problem(rng, 8, rng.choice([0, 0.5, 2, 10, 300]))
        weights = Weights(logs, log=True, unmatched_rows=rows, unmatched_cols=cols)
        if opened := known.largest_open_block(weights):
            exact = forecast(opened, Goal(), probe=0).run(SERIAL).log_value
            lower, upper = proven_bounds(opened.padded, 4_400_000 * (trials % 2))
            count, trials = count + (not lower <= exact <= upper), trials - 1
    return count


def rows() -> Iterator[Row]:
    shares = []
    for name, problems, rtol, seconds in cases():
        share, width = coverage(problems, rtol, seconds)
        shares.append(share)
        yield Row(name, f"{share:.1%}; median width {width:.2g} nats", "88%", share >= 0.88)
    yield Row("all intervals", f"**{np.mean(shares):.1%}**", "93%", np.mean(shares) >= 0.93)
    count = violations(TRIALS)
    yield Row(f"bounds, {TRIALS:,} trials of every form", f"**{count}** violations", "0", not count)
