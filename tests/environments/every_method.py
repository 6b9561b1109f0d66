"""One check of each method against enumeration, to be repeated in other environments."""

import math

import numpy as np

import matperm
from tests.brute_force import enumerate_weights


def check_every_method():
    rng = np.random.default_rng(0)
    small = rng.random((5, 5))
    log_value, marginals, *_ = enumerate_weights(small)
    result = matperm.permanent(small, marginals=True)
    assert result.kind == "exact"
    assert math.isclose(result.log_value, log_value, abs_tol=1e-10)
    np.testing.assert_allclose(result.marginals, marginals, atol=1e-10)

    # Wide enough to fill the vector lanes. A matrix of rank one has closed forms.
    n = 19
    rows, cols = rng.uniform(0.5, 2, (2, n))
    wide, log_scale = np.outer(rows, cols), np.log(rows * cols).sum()
    exact = matperm.permanent(wide, "exact").log_value
    assert math.isclose(exact, log_scale + math.lgamma(n + 1), abs_tol=1e-10)
    bethe = matperm.permanent(wide, "bethe").log_value
    log_bethe_of_ones = n * math.log(n) + n * (n - 1) * math.log(1 - 1 / n)
    assert math.isclose(bethe, log_scale + log_bethe_of_ones, abs_tol=1e-6)
    assert bethe < matperm.permanent(wide, "modified_bethe").log_value < exact
    assert matperm.count(np.ones((n, n), int)) == math.factorial(n)

    n = 60
    large = np.outer(*rng.uniform(0.5, 2, (2, n)))
    truth = np.log(large.diagonal()).sum() + math.lgamma(n + 1)
    assert abs(matperm.permanent(large, matperm.Estimate(rng=0)).log_value - truth) < 0.05
    bounds = matperm.bounds(large)
    assert bounds.log_lower <= truth <= bounds.log_upper

    draws = matperm.sample(small, 20_000, rng=0).columns
    np.testing.assert_allclose((draws[..., None] == np.arange(5)).mean(0), marginals, atol=0.02)
