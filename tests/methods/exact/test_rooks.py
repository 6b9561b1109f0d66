"""Few forbidden pairs, against closed forms and against algorithms that never subtract."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.linalg import block_diag

from benchmarks import known
from matperm import Weights, count, permanent
from matperm._algorithms.exact.rooks.candidate import rooks_candidate
from matperm._algorithms.exact.subsets.candidate import Subsets
from matperm._algorithms.interface import MARGINALS, Goal
from matperm._runtime.work import SERIAL
from tests.methods.exact.references import derangements
from tests.methods.exact.test_algorithms import ShortProbe

RANKS = np.arange(52) % 13


def menage(n):
    return np.eye(n) + np.roll(np.eye(n), 1, axis=1) == 0


def touchard(n):
    terms = (2 * n * math.comb(2 * n - k, k) // (2 * n - k) for k in range(n + 1))
    return sum((-1) ** k * term * math.factorial(n - k) for k, term in enumerate(terms))


@pytest.mark.parametrize(
    ("matrix", "truth"),
    [
        (1 - np.eye(50), derangements(50)),
        (1 - np.eye(400), derangements(400)),
        (menage(200), touchard(200)),
        # This is Doyle, Grinstead and Snell's count for frustration solitaire.
        (
            RANKS[:, None] != RANKS,
            1309302175551177162931045000259922525308763433362019257020678406144,
        ),
    ],
    ids=["derangements", "more derangements", "ménage", "solitaire"],
)
def test_published_counts(matrix, truth):
    rng = np.random.default_rng(0)
    matrix = rng.permutation(rng.permutation(matrix), axis=1)
    result = permanent(matrix)
    assert count(matrix) == truth
    assert result.kind == "exact"
    assert result.log_interval[0] <= math.log(truth) <= result.log_interval[1]


@pytest.mark.parametrize(
    "matrix",
    [
        menage(60),
        np.random.default_rng(0).random((70, 90)) > 0.015,
        block_diag(np.ones((10, 15)), np.ones((17, 12)), *[np.tri(5)] * 10) == 0,
    ],
    ids=["ménage", "random and wide", "large equal lines"],
)
def test_marginals_are_ratios_of_counts(matrix):
    result, total = permanent(matrix, marginals=True), count(matrix)
    assert result.kind == "exact"
    for row, col in [(0, 2), (0, 5), (7, 3), (30, 1), (59, 57), (46, 48)]:
        minor = count(np.delete(np.delete(matrix, row, 0), col, 1)) * int(matrix[row, col])
        assert result.marginals[row, col] == pytest.approx(float(Fraction(minor, total)), abs=1e-13)


def test_marginals_that_cancel_too_much_are_dropped():
    opened = known.largest_open_block(block_diag(*[np.ones((60, 60))] * 3) == 0)
    assert rooks_candidate(opened, Goal(MARGINALS), ShortProbe()).run(SERIAL) is None


def test_random_boards_agree_with_subsets():
    rng = np.random.default_rng(0)
    for trial in range(30):
        shape = (16, 16) if trial % 2 else rng.permutation([12, rng.integers(16, 30)])
        kinds = (rng.integers(size, size=size) if trial % 3 else range(size) for size in shape)
        matrix = 0.3 * (rng.random(shape) > 0.08)[np.ix_(*kinds)]
        rows, cols = (2.5 * (size > min(shape)) for size in shape)
        opened = known.largest_open_block(Weights(matrix, unmatched_rows=rows, unmatched_cols=cols))
        ours = rooks_candidate(opened, Goal(MARGINALS), ShortProbe()).run(SERIAL)
        theirs = Subsets(opened, Goal(MARGINALS)).run(SERIAL)
        assert abs(ours.log_value - theirs.log_value) <= ours.below + theirs.below
        np.testing.assert_allclose(ours.marginals, theirs.marginals, atol=1e-11)


def test_equal_weights_multiply_the_count():
    assert (
        count((1 - np.eye(50, dtype=object).astype(int)).astype(object) * 10**20)
        == derangements(50) * 10**1000
    )
    wide = Weights(3 * (1 - np.eye(50, 51, dtype=int)), unmatched_rows=0, unmatched_cols=5)
    # The spare column goes to one more row, whose own pair is forbidden or not.
    assert count(wide) == 3**50 * 5 * (derangements(51) + derangements(50))


def test_unequal_weights_and_optional_rows_rule_it_out():
    ones, uneven = 1 - np.eye(20), 1 - np.eye(20)
    uneven[3, 4] += 1e-12
    for weights in (
        uneven,
        Weights(ones, unmatched_rows=1, unmatched_cols=1),
        Weights(ones[:18], unmatched_rows=0, unmatched_cols=np.arange(20)),
    ):
        assert rooks_candidate(known.largest_open_block(weights), Goal(), ShortProbe()) is None
