"""Selected inversion, against a dense inverse."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import splu

from matperm._algorithms.selected_inversion import selected_inverse


def check(dense, **options):
    rows, cols = np.nonzero(dense)
    found = selected_inverse(splu(sparse.csc_array(dense), **options), rows, cols)
    inverse = np.linalg.inv(dense)
    np.testing.assert_allclose(found, inverse[cols, rows], atol=1e-9 * abs(inverse).max())


@pytest.mark.parametrize("order", ["COLAMD", "MMD_AT_PLUS_A", "NATURAL"])
@pytest.mark.parametrize(
    ("n", "density"), [(1, 1), (2, 1), (30, 0), (40, 0.04), (90, 0.05), (25, 1)]
)
def test_random_patterns_with_pivoting(n, density, order):
    rng = np.random.default_rng(n)
    for _ in range(4):
        pattern = (rng.random((n, n)) < density) | np.eye(n, dtype=bool)[rng.permutation(n)]
        check(pattern * rng.normal(size=(n, n)), permc_spec=order)


def test_factors_whose_entries_cancel():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 0, 0, 0, 1], (300, 12, 12))
    for dense in signs[abs(np.linalg.det(signs)) > 0.5]:
        check(dense)


def test_repeated_and_further_places():
    rng = np.random.default_rng(1)
    dense = np.eye(30) + np.eye(30, k=1) * rng.normal(size=30)
    rows, cols = np.hstack([np.nonzero(dense), np.nonzero(dense), rng.integers(30, size=(2, 20))])
    found = selected_inverse(splu(sparse.csc_array(dense)), rows, cols)
    np.testing.assert_allclose(found, np.linalg.inv(dense)[cols, rows], atol=1e-12)
