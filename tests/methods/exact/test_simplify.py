"""Blocks that are within reach only without their negligible weights, or after scaling."""

import math

import numpy as np
import pytest
from scipy.linalg import block_diag

from benchmarks.forms import underflow
from matperm import Exact, Weights, permanent, sample
from matperm._algorithms.exact.simplify import with_proportional_lines_equal, without_negligible
from matperm._algorithms.exact.subsets.candidate import Subsets
from matperm._algorithms.interface import MARGINALS, Goal
from matperm._problem.blocks import slot_logs
from matperm._runtime.work import SERIAL
from tests.methods.exact.test_algorithms import as_weights, blocks_of


def assert_same(ours, theirs, shift=0.0):
    assert ours.log_value == pytest.approx(theirs.log_value + shift, abs=1e-10, rel=1e-15)
    assert ours.log_interval[0] <= theirs.log_interval[1] + shift
    assert ours.log_interval[1] >= theirs.log_interval[0] + shift
    for name in ("marginals", "unmatched_rows", "unmatched_cols"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-11)


def exactly(weights):
    return permanent(weights, Exact(seconds=20), marginals=True)


def test_what_is_dropped_has_no_probability():
    rng, dropped = np.random.default_rng(0), 0
    for trial in range(200):
        shape, sigma = rng.integers(3, 12, 2), rng.choice([10, 30, 100])
        lines = [sigma * rng.standard_normal(size) if trial % 2 else None for size in shape]
        for opened in blocks_of(as_weights(sigma * rng.standard_normal(shape), *lines)):
            if simpler := without_negligible(opened):
                marginals = Subsets(opened, Goal(MARGINALS)).run(SERIAL).marginals
                is_dropped = simpler.logs != slot_logs(opened.block)
                assert marginals[is_dropped].sum() <= simpler.error
                dropped += is_dropped.sum()
    assert dropped > 2000


def test_a_tiny_entry_stays_if_it_closes_very_many_cycles():
    n = 150
    matrix = np.triu(np.ones((n, n)))
    matrix[-1, 0] = 2.0 ** (2 - n)  # There are 2^(n-2) paths from the first line to the last.
    result = permanent(matrix, "exact", marginals=True)
    assert result.value == pytest.approx(2, rel=1e-12)
    assert result.marginals[-1, 0] == pytest.approx(0.5, abs=1e-12)


def masked_inputs():
    rng = np.random.default_rng(1)
    band = abs(np.subtract.outer(range(90), range(120))) < 3
    pieces = block_diag(np.ones((22, 22)), np.eye(3), *[np.ones((4, 4))] * 10) > 0
    for allowed in (band, band.T, band[:, :90], pieces):
        logs = np.where(allowed, rng.standard_normal(allowed.shape), -np.inf)
        yield logs, None, None
        yield (
            logs,
            *(
                np.where(np.arange(size) % 5 | (np.arange(size) > 80), 0.0, -np.inf)
                for size in logs.shape
            ),
        )


@pytest.mark.parametrize("mask", [-1e30, -600.0])
@pytest.mark.parametrize("problem", list(masked_inputs()))
def test_masks_act_as_forbidden_pairs(problem, mask):
    masked = as_weights(*(None if part is None else np.maximum(part, mask) for part in problem))
    truth = exactly(as_weights(*problem))
    assert_same(exactly(masked), truth)
    columns = np.ma.filled(sample(masked, 1500, "exact", rng=0).columns)
    shares = (columns[:, :, None] == np.arange(problem[0].shape[1])).mean(axis=0)
    assert not shares[problem[0] == -np.inf].any()
    np.testing.assert_allclose(shares, truth.marginals, atol=0.06)


def test_a_dense_matrix_that_is_nearly_all_underflow():
    logs = underflow(np.random.default_rng(2), 300).matrix
    near = as_weights(np.where(logs > -120, logs, -np.inf))
    assert_same(exactly(as_weights(logs)), exactly(near))


def test_a_matrix_of_rank_one():
    rows, cols = np.random.default_rng(3).random((2, 300))
    result = exactly(np.outer(rows, cols))
    truth = math.lgamma(301) + math.fsum(np.log([*rows, *cols]))
    assert result.log_value == pytest.approx(truth, abs=1e-10)
    assert result.log_interval[0] <= truth <= result.log_interval[1]
    np.testing.assert_allclose(result.marginals, 1 / 300, atol=1e-12)


@pytest.mark.parametrize("transposed", [False, True])
def test_proportional_lines_merge(transposed):
    rng = np.random.default_rng(4)
    kinds = np.arange(70) % 3
    matrix, stay = (rng.random((3, 80)) * (rng.random((3, 80)) < 0.9))[kinds], rng.random(3)[kinds]
    factors = np.exp(rng.standard_normal(70))

    def weights(factors):
        lines = [stay * factors, np.ones(80)][:: -1 if transposed else 1]
        scaled = matrix * factors[:, None]
        return Weights(
            scaled.T if transposed else scaled, unmatched_rows=lines[0], unmatched_cols=lines[1]
        )

    assert_same(exactly(weights(factors)), exactly(weights(np.ones(70))), np.log(factors).sum())


def test_lines_that_are_only_nearly_proportional_are_left_alone():
    rng = np.random.default_rng(5)
    (block,) = blocks_of(
        Weights(np.outer(*rng.random((2, 40))) * (1 + 1e-10 * rng.random((40, 40))))
    )
    assert with_proportional_lines_equal(block) is None
