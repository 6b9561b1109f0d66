import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from benchmarks import families
from matperm import Bethe, ModifiedBethe, Weights, permanent
from tests.brute_force import enumerate_logs, enumerate_weights, random_problem
from tests.methods.belief import slow_sum_product

REFERENCE = json.loads((Path(__file__).parents[2] / "data" / "reference.json").read_text())
BOTH = pytest.mark.parametrize("method", ["modified_bethe", "bethe"])
SEEDS = st.integers(0, 2**32 - 1)


def log_weights(logs, rows=None, cols=None):
    return Weights(logs, log=True, unmatched_rows=rows, unmatched_cols=cols)


@pytest.mark.parametrize("case", REFERENCE, ids=lambda case: case["name"])
def test_reference_values(case):
    for method, key in [
        (Bethe(), "bethe"),
        (ModifiedBethe(), "modified_bethe"),
        (ModifiedBethe(reorder=False), "modified_bethe_without_reordering"),
    ]:
        result = permanent(case["matrix"], method, marginals=True)
        assert result.log_value == pytest.approx(case[f"log_{key}"], abs=1e-7)
        if f"{key}_marginals" in case:
            np.testing.assert_allclose(result.marginals, case[f"{key}_marginals"], atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_agrees_with_plain_sum_product(seed):
    theta = np.random.default_rng(seed).uniform(0.3, 1, (5 + seed % 2,) * 2)
    order = linear_sum_assignment(np.log(theta), maximize=True)[1]
    for method, columns in [(ModifiedBethe(), order), (ModifiedBethe(reorder=False), slice(None))]:
        log_value, marginals = slow_sum_product.modified_bethe(theta[:, columns])
        result = permanent(theta, method, marginals=True)
        assert result.log_value == pytest.approx(log_value, abs=1e-9)
        np.testing.assert_allclose(result.marginals[:, columns], marginals, atol=1e-7)


@pytest.mark.parametrize("spread", [0.1, 1, 10, 1e5])
def test_closed_form_at_three(spread):
    logs = spread * np.random.default_rng(0).standard_normal((300, 3, 3))
    terms = np.array([logs[:, range(3), p].sum(axis=1) for p in itertools.permutations(range(3))])
    weights = np.exp(terms - terms.max(axis=0))
    first, second, rest = weights[3], weights[4], weights[[0, 1, 2, 5]].sum(axis=0)
    expected = np.max([first, second, (rest + np.sqrt(rest**2 + 4 * first * second)) / 2], axis=0)
    result = permanent(log_weights(logs), ModifiedBethe(reorder=False))
    np.testing.assert_allclose(result.log_value, np.log(expected) + terms.max(axis=0), 0, 1e-7)


def test_exact_on_every_two_by_two_problem():
    rng = np.random.default_rng(0)
    for allowed, spread in itertools.product(itertools.product([0, 1], repeat=8), [0, 1, 30]):
        logs = np.where(allowed, spread * rng.standard_normal(8), -np.inf)
        problem = logs[:4].reshape(2, 2), logs[4:6], logs[6:]
        truth = enumerate_logs(*problem)
        is_feasible = truth.log_value > -np.inf
        result = permanent(log_weights(*problem), "modified_bethe", marginals=is_feasible)
        assert result.log_value == pytest.approx(truth.log_value, abs=1e-11)
        for name in truth._fields[1:] if is_feasible else ():
            np.testing.assert_allclose(getattr(result, name), getattr(truth, name), atol=1e-11)


def test_bethe_is_exact_on_a_tree():
    matrix = np.array([[2, 3, 0, 0], [0, 5, 1, 4], [0, 0, 7, 0.0]])
    truth = enumerate_weights(matrix, 0.5, [1, 2, 3, 4])
    weights = Weights(matrix, unmatched_rows=0.5, unmatched_cols=[1, 2, 3, 4])
    result = permanent(weights, "bethe", marginals=True)
    for name in truth._fields:
        np.testing.assert_allclose(getattr(result, name), getattr(truth, name), atol=1e-10)


@BOTH
@pytest.mark.parametrize("log_ratio", [0, 1e-9, 1e-6, -1e-3, 1])
def test_a_ring_has_the_weight_of_its_better_assignment(method, log_ratio):
    ring = np.eye(30) + np.roll(np.eye(30), 1, axis=1)
    ring[0, 1] = np.exp(log_ratio)
    assert permanent(ring, method).log_value == pytest.approx(max(0, log_ratio), abs=1e-7)


@BOTH
@given(seed=SEEDS)
def test_marginals_are_the_gradient(method, seed):
    rng = np.random.default_rng(seed)
    problem = [part for part in random_problem(rng, largest=7, spread=1) if part is not None]
    if permanent(log_weights(*problem), method).log_value == -np.inf:
        return
    result = permanent(log_weights(*problem), method, marginals=True)
    direction = [rng.standard_normal(part.shape) for part in problem]
    ahead, behind = (
        permanent(
            log_weights(*(p + h * d for p, d in zip(problem, direction, strict=True))), method
        )
        for h in (1e-4, -1e-4)
    )
    gradient = result.marginals, result.unmatched_rows, result.unmatched_cols
    slope = sum((g * d).sum() for g, d in zip(gradient, direction, strict=False))
    assert (ahead.log_value - behind.log_value) / 2e-4 == pytest.approx(slope, abs=1e-4)


@BOTH
@given(seed=SEEDS)
def test_transposing_permuting_and_scaling(method, seed):
    rng = np.random.default_rng(seed)
    m, n = rng.integers(2, 12, 2)
    logs = np.where(rng.random((m, n)) < 0.7, rng.standard_normal((m, n)), -np.inf)
    rows, cols = rng.standard_normal(m), rng.standard_normal(n)
    result = permanent(log_weights(logs, rows, cols), method, marginals=True)
    p, q, r, c = (
        rng.permutation(m),
        rng.permutation(n),
        *(rng.uniform(-1e5, 1e5, k) for k in (m, n)),
    )
    changed = log_weights((logs + r[:, None] + c)[p][:, q].T, (cols + c)[q], (rows + r)[p])
    other = permanent(changed, method, marginals=True)
    assert other.log_value == pytest.approx(result.log_value + r.sum() + c.sum(), abs=1e-7)
    np.testing.assert_allclose(other.marginals.T, result.marginals[p][:, q], atol=1e-7)
    np.testing.assert_allclose(other.unmatched_cols, result.unmatched_rows[p], atol=1e-7)


@BOTH
def test_ties_break_alike_for_dense_and_sparse_storage(method):
    rng = np.random.default_rng(0)
    board = families.board(8, 8).toarray()[rng.permutation(32)][:, rng.permutation(32)]
    dense, stored = (permanent(w, method, marginals=True) for w in (board, sparse.coo_array(board)))
    assert dense.log_value == stored.log_value
    np.testing.assert_array_equal(dense.marginals, stored.marginals.toarray())


@pytest.mark.parametrize(
    "settings",
    [
        {"damping": 0.7},
        {"init": "random", "rng": 1},
        {"init": [*range(8)]},
        {"init": [*range(1, 8), 0]},
    ],
    ids=str,
)
@pytest.mark.parametrize("reorder", [True, False])
def test_every_start_and_damping_reach_one_fixed_point(settings, reorder):
    stack = np.random.default_rng(0).random((5, 8, 8))
    plain = permanent(stack, ModifiedBethe(reorder=reorder), marginals=True)
    other = permanent(stack, ModifiedBethe(reorder=reorder, **settings), marginals=True)
    np.testing.assert_allclose(other.log_value, plain.log_value, atol=1e-9)
    np.testing.assert_allclose(other.marginals, plain.marginals, atol=1e-7)
    assert other.sweeps.sum() != plain.sweeps.sum()


@BOTH
def test_tiny_unmatched_weights_do_not_stall_the_run(method):
    matrix = np.random.default_rng(0).random((8, 7))
    barely = permanent(Weights(matrix, unmatched_rows=1e-9, unmatched_cols=1e-9), method)
    assert barely.log_value == pytest.approx(permanent(matrix, method).log_value + np.log(1e-9))
