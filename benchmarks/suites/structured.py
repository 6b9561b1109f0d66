"""Planar blocks, few forbidden pairs, and signed entries.

Complex matrices are corners of a random unitary. They are timed against each installed peer
(thewalrus, qc-permanent, piquasso and exqalibur), and the fastest is shown. Every library runs with
its default threads.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np
from scipy.stats import unitary_group

from benchmarks import families, known
from benchmarks.suites.exact import against_fastest, at_most, within
from benchmarks.timing import Row, best_time, duration
from matperm import count, permanent, plan, sample, signed_permanent
from matperm._algorithms.exact.planar.planarity import is_planar

ORDER = 2.5


def planar_rows() -> Iterator[Row]:
    board = families.board(200, 200)
    yield within("`board(200, 200)`", lambda: permanent(board), 5)
    times = best_time(lambda: permanent(board, marginals=True)), best_time(lambda: permanent(board))
    yield at_most("its marginals", *times, "the value", 3)
    large = families.board(448, 448)
    yield within("`board(448, 448)`, 100,352 rows", lambda: permanent(large, marginals=True), None)
    diamond = abs(families.aztec(100))
    result = permanent(diamond)
    error, claimed = result.log_value - 5050 * math.log(2), np.diff(result.log_interval)[0] / 2
    measured = f"log off by {abs(error):.1g}, claimed to {claimed:.1g}"
    yield Row("`aztec(100)`", measured, "1e-9", bool(abs(error) <= min(claimed, 1e-9)))
    yield within("`count(board(64, 64))`", lambda: count(families.board(64, 64)), 10)
    smaller = families.board(100, 100)
    yield within("10 exact draws of 5,000 rows", lambda: sample(smaller, 10, "exact"), 10)
    tangled = families.tangled(board)
    test = best_time(functools.partial(is_planar, known.largest_block(tangled)))
    measured = f"{duration(test)}, in a call of {duration(plan(tangled).seconds)}"
    yield Row("finding that `tangled(board(200, 200))` is not planar", measured)


def rook_rows() -> Iterator[Row]:
    ranks = np.arange(52) % 13
    for name, matrix in (
        ("frustration solitaire, n = 52", ranks[:, None] != ranks),
        ("derangements, n = 50", 1 - np.eye(50)),
        ("ménages, n = 200", 1 - np.eye(200) - np.roll(np.eye(200), 1, axis=1)),
    ):
        yield within(f"`count` of {name}", functools.partial(count, matrix), 1)
    yield within("the marginals of those ménages", lambda: permanent(matrix, marginals=True), None)


def _against_peers(work: str, stack: np.ndarray, repeats: int, target: float) -> Row:
    lines = [repeats] * stack.shape[-1]
    call = functools.partial(signed_permanent, stack, row_repeats=lines, col_repeats=lines)
    call()
    return against_fastest(work, best_time(call) / len(stack), stack[:5000], target, repeats)


def signed_rows() -> Iterator[Row]:
    unitary = unitary_group.rvs(60, random_state=0)
    for work, n, repeats, target in (
        ("complex, n = 26", 26, 1, 25),
        ("complex, n = 20", 20, 1, 12),
        ("complex, 10×10, every line four times", 10, 4, 10),
    ):
        yield _against_peers(work, unitary[None, :n, :n].copy(), repeats, target)
    rows = np.random.default_rng(0).random((100_000, 60)).argsort()[:, :8]
    yield _against_peers("complex, a stack of 100,000 8×8, per matrix", unitary[rows, :8], 1, 4)


def rows() -> Iterator[Row]:
    yield from planar_rows()
    yield from rook_rows()
    yield from signed_rows()
