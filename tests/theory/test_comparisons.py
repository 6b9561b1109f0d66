import itertools
import math

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import xlogy

import matperm
from benchmarks import families
from matperm import InfeasibleError, Weights, WeightsError, theory


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("power", [0, 0.2, 0.5, 0.8, 1])
def test_fractional_bethe_is_the_optimum_that_a_general_solver_finds(power, rng):
    theta = rng.uniform(0.3, 1, (4, 4))

    def loss(b):
        return -(xlogy(b, theta.ravel() / b) + power * xlogy(1 - b, 1 - b)).sum()

    def sums(b):
        return np.append(b.reshape(4, 4).sum(axis=0), b.reshape(4, 4).sum(axis=1)[1:]) - 1

    limits = {"bounds": [(1e-9, 1 - 1e-9)] * 16, "constraints": {"type": "eq", "fun": sums}}
    best = minimize(loss, np.full(16, 0.25), tol=1e-13, **limits)
    found = theory.log_fractional_bethe(block_diag(theta, 7.0), power)
    assert found == pytest.approx(math.log(7) - best.fun, abs=1e-7)


def test_the_sinkhorn_permanent_of_a_matrix_of_rank_one(rng):
    rows, cols = rng.random((2, 30))
    expected = 30 * math.log(30) + np.log(rows * cols).sum()
    assert theory.log_sinkhorn(np.outer(rows, cols)) == pytest.approx(expected, abs=1e-8)


def test_named_bounds_of_the_ones():
    lower, upper = theory.named_bounds(np.ones((6, 6)))
    bethe, rest = 6 * math.log(6) + 30 * math.log(5 / 6), 15 * math.log(5 / 6)
    assert lower == pytest.approx({"best assignment": 0, "bethe": bethe}, abs=1e-6)
    expected = {"sinkhorn": 6 * math.log(6), "half bethe": bethe - rest}
    expected |= {
        "bethe": bethe + 3 * math.log(2),
        "bregman": math.log(720),
        "soules": math.log(720),
    }
    assert upper == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("unmatched", [None, 0.2])
@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (4, 6)])
def test_every_named_bound_holds(shape, unmatched, rng):
    for _ in range(5):
        matrix = families.heavy(rng, 6)[: shape[0], : shape[1]]
        weights = Weights(matrix, unmatched_rows=unmatched, unmatched_cols=unmatched)
        lower, upper = theory.named_bounds(weights)
        exact = matperm.permanent(weights, "exact").log_value
        assert max(lower.values()) <= exact + 1e-12 <= min(upper.values()) + 2e-12


def diagonal(a):
    return np.einsum("aij,ab->ijab", np.array([np.ones_like(a), a]), np.eye(2))


def rank_one(a):
    vectors = np.array([np.ones_like(a), a])
    return np.einsum("aij,bij->ijab", vectors, vectors.conj())


def test_the_double_edge_sum_by_its_definition(rng):
    roots = rng.normal(size=(4, 4, 2, 2)) + 1j * rng.normal(size=(4, 4, 2, 2))
    theta, (rows, cols) = roots @ roots.conj().swapaxes(2, 3), np.indices((4, 4))
    matchings = [np.eye(4, dtype=int)[list(p)] for p in itertools.permutations(range(4))]
    expected = sum(theta[rows, cols, s, t].prod() for s in matchings for t in matchings)
    assert theory.double_edge_sum(theta) == pytest.approx(expected.real)


def test_the_double_edge_graphs_two_special_cases(rng):
    a = rng.uniform(0.2, 1, (6, 6))
    z = a * np.exp(2j * rng.random(a.shape))
    assert theory.double_edge_sum(diagonal(a)) == pytest.approx(matperm.permanent(a).value)
    expected = abs(matperm.signed_permanent(z).value) ** 2
    assert theory.double_edge_sum(rank_one(z)) == pytest.approx(expected)
    bethe = matperm.permanent(a, "bethe").value
    assert theory.double_edge_bethe(3 * diagonal(a)) == pytest.approx(3**36 * bethe)
    assert theory.double_edge_bethe(rank_one(a)) == pytest.approx(bethe**2)
    phases = np.outer(*np.exp(1j * rng.random((2, 6))))
    assert theory.double_edge_bethe(rank_one(a * phases)) == pytest.approx(bethe**2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: theory.log_fractional_bethe(np.ones((2, 2)), 1.5), ValueError, "power"),
        (lambda: theory.log_sinkhorn(np.ones((2, 3))), WeightsError, "square"),
        (lambda: theory.named_bounds(np.ones((2, 3, 3))), WeightsError, "stack"),
        (lambda: theory.named_bounds(np.zeros((2, 2))), InfeasibleError, "row"),
        (lambda: theory.double_edge_sum(np.ones((3, 3))), WeightsError, "shape"),
        (lambda: theory.double_edge_sum(np.ones((11, 11, 2, 2))), WeightsError, "10 rows"),
        (lambda: theory.double_edge_sum(diagonal(-np.ones((2, 2)))), WeightsError, "semidefinite"),
        (lambda: theory.double_edge_bethe(np.zeros((2, 2, 2, 2))), WeightsError, "above 0"),
        (
            lambda: theory.double_edge_bethe(np.ones((3, 3, 2, 2)), max_sweeps=1),
            matperm.ConvergenceError,
            "converged",
        ),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
