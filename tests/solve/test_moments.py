import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import matperm
from benchmarks import families
from matperm import Weights, moments, permanent
from matperm._planning.methods import METHODS, BeliefMethod
from tests.brute_force import enumerate_hessian, enumerate_logs, logs_of, random_problem

BETHE_TYPE = [name for name, method in METHODS.items() if isinstance(method, BeliefMethod)]


def test_moments_agree_with_enumeration():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        logs, rows, cols = problem = random_problem(rng)
        features, truth = rng.normal(size=(2, *logs.shape)), enumerate_logs(*problem)
        options = {"log": True, "unmatched_rows": rows, "unmatched_cols": cols}
        pairs = np.nonzero(logs > -np.inf)
        forms = (
            Weights(logs, **options),
            Weights.from_pairs(*pairs, logs[pairs], logs.shape, **options),
        )
        if truth.log_value == -np.inf:
            with pytest.raises(matperm.InfeasibleError):
                moments(forms[0], features)
            continue
        covariance = np.einsum("fij,ijkl,gkl->fg", features, enumerate_hessian(*problem), features)
        undefined = np.where(logs > -np.inf, features, np.nan)
        for weights in forms:
            for given in (undefined, [sparse.coo_matrix(features[0]), features[1]]):
                found = moments(weights, given)
                assert (found.kind, found.draws) == ("exact", 0)
                np.testing.assert_allclose(
                    found.mean, np.tensordot(features, truth.marginals), atol=1e-12
                )
                np.testing.assert_allclose(found.covariance, covariance, atol=1e-8)


def test_fixed_points_of_a_permutation_have_mean_and_variance_one_despite_offsets():
    dates = 1e7 + np.add.outer(1e5 * np.arange(20), 1e4 * np.arange(20))
    found = moments(np.ones((20, 20)), [np.eye(20), dates + np.eye(20)], "exact")
    np.testing.assert_allclose(found.mean, [1, np.trace(dates) + 1])
    np.testing.assert_allclose(found.covariance, 1, atol=1e-6)


def curvature(logs, unmatched, feature, method):
    """The second derivative of the value, by a five-point rule on values alone."""
    step, method = 0.004, dataclasses.replace(METHODS[method], tol=1e-12)
    stack = logs + step * np.arange(-2, 3)[:, None, None] * feature
    values = permanent(Weights(stack, log=True, **unmatched), method).log_value
    return values @ [-1, 16, -30, 16, -1] / (12 * step**2)


@pytest.mark.parametrize("method", BETHE_TYPE)
@pytest.mark.parametrize("unmatched", [{}, {"unmatched_rows": -1, "unmatched_cols": 0}])
def test_a_bethe_type_covariance_is_the_curvature_of_its_value(method, unmatched):
    rng = np.random.default_rng(1)
    # The heavy diagonal keeps the best assignment, and so the graph, as it is.
    for size in (7, 180):
        logs, feature = rng.random((size, size)) + 1.5 * np.eye(size), rng.normal(size=(size, size))
        found = moments(Weights(logs, log=True, **unmatched), [feature], method)
        assert found.kind == "approximation"
        assert found.covariance.item() == pytest.approx(
            curvature(logs, unmatched, feature, method), 1e-6
        )


@pytest.mark.parametrize("method", BETHE_TYPE)
@pytest.mark.parametrize("size", [6, 180])
@pytest.mark.parametrize("unmatched", [{}, {"unmatched_rows": 1, "unmatched_cols": 1}])
def test_ties_do_not_make_the_graph_jump(method, size, unmatched):
    feature = np.random.default_rng(0).normal(size=(1, size, size))
    tied, untied = (
        moments(Weights(lead * np.eye(size), log=True, **unmatched), feature, method).covariance
        for lead in (0, 1e-3)
    )
    np.testing.assert_allclose(tied, untied, rtol=1e-3)


def test_stacks_labels_and_empty_problems():
    rng = np.random.default_rng(0)
    stack, features = rng.random((2, 3, 4, 4)), rng.normal(size=(2, 3, 2, 4, 4))
    own, shared = moments(stack, features), moments(stack, features[1, 2])
    alone = moments(stack[1, 2], features[1, 2])
    for found in (own, shared):
        np.testing.assert_allclose(found.mean[1, 2], alone.mean)
        np.testing.assert_allclose(found.covariance[1, 2], alone.covariance)
    frame = pd.DataFrame([[1, 2], [3, 4]], ["a", "b"], ["x", "y"])
    assert moments(frame, [frame.iloc[::-1] ** 2]).mean == pytest.approx(0.4 * 17 + 0.6 * 13)
    assert moments(np.ones((0, 0)), np.ones((1, 0, 0))).covariance.tolist() == [[0]]


def test_an_estimate_needs_no_draws_where_it_solves_the_block():
    # Either every row takes the diagonal, or none does and the weight is 3.
    ring = sparse.eye_array(500) + sparse.eye_array(500, k=1) + 3 * sparse.eye_array(500, k=-499)
    found = moments(ring, [sparse.eye_array(500) / 500], "estimate")
    assert (found.kind, found.draws) == ("estimate", 0)
    np.testing.assert_allclose(np.append(found.mean, found.covariance), [1 / 4, 3 / 16], rtol=1e-4)


def test_estimates_come_from_draws():
    rng = np.random.default_rng(0)
    matrix = sparse.csr_array(rng.random((16, 40)) ** 4)
    weights = Weights(matrix, unmatched_rows=0.1, unmatched_cols=0.5)
    features = [matrix, sparse.eye_array(16, 40) + matrix.sign()]
    exact = moments(weights, features, "exact")
    found = moments(weights, features, matperm.Estimate(rtol=0.05, rng=0))
    assert (found.kind, found.draws) == ("estimate", pytest.approx(3200, abs=1))
    sizes = np.sqrt(exact.covariance.diagonal())
    assert (abs(found.mean - exact.mean) < 4 * sizes / np.sqrt(3200)).all()
    assert (abs(found.covariance - exact.covariance) < 0.1 * np.outer(sizes, sizes)).all()
    dense = 1 + 1e-3 * rng.random((2, 45, 45))
    found = moments(dense, [np.eye(45)], matperm.Auto(rtol=0.1))
    assert found.kind == "estimate"
    np.testing.assert_allclose(np.append(found.mean, found.covariance), 1, atol=0.25)


def test_bad_input_is_named():
    for features, message in [
        (np.eye(2), "in a list"),
        ([sparse.eye_array(3)], r"shape \(2, 2\)"),
        ([logs_of(np.eye(2))], r"feature 0 is not finite at \(0, 1\)"),
    ]:
        with pytest.raises(matperm.WeightsError, match=message):
            moments(np.ones((2, 2)), features)
    with pytest.raises(matperm.ConvergenceError, match="second derivative"):
        moments(np.eye(4) + 1 + np.tri(4), [np.eye(4)], matperm.Bethe(max_sweeps=2))


@pytest.mark.parametrize("seed", range(3))
def test_a_thinned_correction_has_no_jumps_to_spoil_its_derivatives(seed):
    matrix = families.particles(np.random.default_rng(seed), 600, 0.7)
    feature = matrix.copy()
    feature.data = -np.log(matrix.data)
    corrected, modified = (
        moments(matrix, [feature], method) for method in ("loop_corrected", "modified_bethe")
    )
    assert corrected.covariance == pytest.approx(modified.covariance, rel=0.15)
    values = []
    for step in (-1e-7, 1e-7):
        shifted = matrix.copy()
        shifted.data *= np.exp(step * feature.data)
        values.append(permanent(shifted, matperm.LoopCorrected(tol=1e-12)).log_value)
    assert np.diff(values) / 2e-7 == pytest.approx(corrected.mean, rel=0.01)


def test_a_second_derivative_beside_a_jump_is_that_of_its_own_side():
    rng = np.random.default_rng(0)
    # About one of these blocks in 7,000 has a change of pivots within the step.
    logs = 2 * rng.standard_normal((20_000, 7, 7))[14856]
    direction = rng.standard_normal((20_000, 63))[14856, :49].reshape(7, 7)
    shifted = Weights(logs + np.multiply.outer([-1e-6, 0, 1e-5], direction), log=True)
    marginals = permanent(shifted, matperm.LoopCorrected(tol=1e-12), marginals=True).marginals
    jump, rise = abs(np.diff(marginals, axis=0)).max(axis=(1, 2))[::-1]
    assert jump > 1000 * rise
    slope = ((marginals[1] - marginals[0]) * direction).sum() / 1e-6
    found = moments(Weights(logs, log=True), [direction], "loop_corrected")
    assert found.covariance.item() == pytest.approx(slope, rel=1e-3)
