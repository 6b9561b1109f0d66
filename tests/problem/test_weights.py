from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from matperm import InfeasibleError, Weights, WeightsError, count, permanent
from tests.brute_force import random_problem

MATRIX = np.array([[1, 2, 0], [3, 0, 4], [0, 5, 6]])
LOG_PERMANENT = np.log(1 * 4 * 5 + 2 * 3 * 6)


def read_only(array):
    array.setflags(write=False)
    return array


FORMS = {
    "lists": MATRIX.tolist(),
    "Fortran order": np.asfortranarray(MATRIX, float),
    "strided": np.kron(MATRIX, np.ones((2, 2)))[::2, ::2],
    "read-only": read_only(MATRIX.astype(float)),
    "big-endian": MATRIX.astype(">f8"),
    "masked": np.ma.masked_equal(np.where(MATRIX, MATRIX, -9), -9),
    "DataFrame": pd.DataFrame(MATRIX),
    "repeated COO": sparse.coo_array(
        (np.tile(MATRIX[MATRIX > 0] / 2, 2), np.tile(MATRIX.nonzero(), 2))
    ),
    "stored zero": sparse.csr_array((MATRIX.ravel(), [0, 1, 2] * 3, [0, 3, 6, 9])),
    "unsorted CSR": sparse.csr_array(([2, 1, 1, 3, 3, 6, 5], [1, 0, 2, 0, 2, 2, 1], [0, 2, 5, 7])),
    "log pairs": Weights.from_pairs(
        *MATRIX.nonzero(), np.log(MATRIX[MATRIX > 0]), (3, 3), log=True
    ),
    **{kind: MATRIX.astype(kind) for kind in ("u1", "f2", "f4", "g", "O")},
    **{name: sparse.csr_matrix(MATRIX).asformat(name) for name in ("csc", "dia", "dok", "lil")},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_one_answer(form):
    result = permanent(FORMS[form], marginals=True)
    assert result.log_value == pytest.approx(LOG_PERMANENT, abs=1e-13)
    assert result.marginals[0, 0] == pytest.approx(20 / 56)


def test_the_callers_arrays_are_neither_changed_nor_shared():
    dense, unsorted = MATRIX.astype(float), FORMS["unsorted CSR"]
    permanent(dense, marginals=True).marginals[:] = -1
    permanent(unsorted, marginals=True).marginals.indices[:] = 0
    np.testing.assert_array_equal(dense, MATRIX)
    assert unsorted.indices.tolist() == [1, 0, 2, 0, 2, 2, 1]
    assert dense.flags.writeable


def test_numbers_outside_the_range_of_floats():
    huge = permanent([[10**400, 1], [1, Fraction(1, 10**400)]], "modified_bethe")
    assert huge.log_value == pytest.approx(np.log(2))
    assert count([[2**63 + 1, 1], [3, 5]]) == 5 * (2**63 + 1) + 3
    assert count(Weights.from_pairs([0, 1], [0, 1], [2**63 + 1, 3], (2, 2))) == 3 * (2**63 + 1)


@pytest.mark.parametrize("mask", [-1e9, -1e30, np.finfo(np.float32).min, np.finfo(float).min])
@pytest.mark.parametrize("method", ["bethe", "modified_bethe", "exact"])
def test_a_large_negative_log_masks_a_pair(mask, method):
    rng = np.random.default_rng(0)
    logs, is_masked = (
        rng.standard_normal((9, 9)),
        (rng.random((9, 9)) < 0.4) & ~np.eye(9, dtype=bool),
    )
    masked, forbidden = (
        permanent(Weights(np.where(is_masked, fill, logs), log=True), method, marginals=True)
        for fill in (float(mask), -np.inf)
    )
    assert masked.log_value == pytest.approx(forbidden.log_value, abs=1e-9)
    np.testing.assert_allclose(masked.marginals, forbidden.marginals, atol=1e-7)


@pytest.mark.parametrize("mask", [-1e30, -1e200])
@pytest.mark.parametrize("method", ["bethe", "modified_bethe", "exact"])
def test_masks_that_cannot_be_avoided_keep_the_other_weights(mask, method):
    for seed in range(150):
        rng = np.random.default_rng(seed)
        problem = [part for part in random_problem(rng, largest=7) if part is not None]
        is_masked = [(rng.random(part.shape) < 0.6) & (part > -np.inf) for part in problem]

        def solve(fill, marginals, problem=problem, is_masked=is_masked):
            logs, *lines = map(np.where, is_masked, [fill] * 3, problem)
            unmatched = dict(zip(["unmatched_rows", "unmatched_cols"], lines, strict=False))
            return permanent(Weights(logs, log=True, **unmatched), method, marginals=marginals)

        if solve(-1e4, False).log_value > -np.inf:
            huge, mild = solve(mask, True), solve(-1e4, True)
            forced = round(mild.log_value / -1e4)
            assert huge.log_value == pytest.approx(forced * mask or mild.log_value, 1e-12, 1e-7)
            np.testing.assert_allclose(huge.marginals.sum(1) + huge.unmatched_rows, 1, 1e-6)
            if method == "exact":  # Equal masks tie, and the Bethe optima with them.
                np.testing.assert_allclose(huge.marginals, mild.marginals, atol=1e-9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [[1, np.nan], [2, 3]], r"entry \(0, 1\) is nan"),
        (lambda: [[1, 2], [-3, 4]], r"entry \(1, 0\) is -3"),
        (lambda: [[1, 2], [-(10**400), 4]], r"entry \(1, 0\) is -1000"),
        (lambda: sparse.csr_array([[0, 1], [0, np.inf]]), r"entry \(1, 1\) is inf"),
        (lambda: [[1, 2], [3, 4j]], r"entry \(1, 1\) .* complex"),
        (lambda: sparse.csr_array([[0, 1], [2j, 0]]), r"entry \(1, 0\) .* complex"),
        (lambda: [[[1.0]], [[-1.0]]], r"stack member 1: entry \(0, 0\)"),
        (lambda: Weights([[0, np.inf]], log=True), r"entry \(0, 1\) is inf; log weights"),
        (
            lambda: Weights([[1, 2]], unmatched_rows=1, unmatched_cols=[1, -1]),
            r"unmatched_cols\[1\]",
        ),
        (lambda: Weights([[1, 2]], unmatched_rows=1), "both unmatched_rows and unmatched_cols"),
        (lambda: Weights([[1, 2]], unmatched_rows=[1, 2], unmatched_cols=1), r"has shape \(2,\)"),
        (lambda: Weights(sparse.eye_array(2), log=True), "from_pairs"),
        (lambda: Weights.from_pairs([0, 0], [1, 1], [1, 2], (2, 2)), r"\(0, 1\) is given twice"),
        (lambda: Weights.from_pairs([0], [2], [1], (2, 2)), r"\(0, 2\) lies outside"),
        (lambda: Weights.from_pairs([0], [0], [1], (10**12, 1)), "past the limit"),
        (lambda: [1, 2, 3], r"not \(3,\)"),
        (lambda: [[1, 2], [3]], "differ in length"),
        (lambda: [["1", "2"], ["3", "4"]], "must hold numbers"),
        (lambda: [[1, None], [3, 4]], r"entry \(0, 1\) of the matrix is None"),
    ],
)
def test_bad_weights_are_named(make, message):
    with pytest.raises(WeightsError, match=message):
        permanent(make(), "bethe")


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([[1, 1, 0, 0]] * 3 + [[1, 1, 1, 1]], "rows 0, 1, 2 share only columns 0, 1;"),
        ([[1, 1], [0, 0], [0, 0]], "columns 0, 1 share only row 0;"),
        ([np.eye(2), [[1, 1], [0, 0]]], "stack member 1: .* row 1 has no allowed column"),
        (Weights([[1, 1]], unmatched_rows=1, unmatched_cols=0), "columns 0, 1 share only row 0"),
        (pd.DataFrame([[1, 0], [1, 0]], ["a", "b"], ["x", "y"]), "rows a, b share only column x"),
    ],
)
def test_no_assignment(weights, message):
    assert np.min(permanent(weights, "modified_bethe").log_value) == -np.inf
    with pytest.raises(InfeasibleError, match=message):
        permanent(weights, "modified_bethe", marginals=True)


@pytest.mark.parametrize(("m", "n"), [(2, 2), (2, 3), (3, 1)])
def test_padding_as_the_manual_says_keeps_the_value(m, n):
    padded, rows, cols = np.zeros((4, 4), int), np.ones(4, int), np.ones(4, int)
    padded[:m, :n], rows[:m], cols[:n] = MATRIX[:m, :n], m > n, n > m
    assert count(Weights(padded, unmatched_rows=rows, unmatched_cols=cols)) == count(MATRIX[:m, :n])


def test_pairs_keep_integers_of_any_size():
    weights = Weights.from_pairs([0, 0, 1, 1], [0, 1, 0, 1], [2**70 + 1, 1, 1, 3], (2, 2))
    assert count(weights) == 3 * 2**70 + 4
    assert permanent(weights).value == pytest.approx(3 * 2**70)
    with pytest.raises(WeightsError, match=rf"entry \(1, 0\) is {-(2**70)}"):
        permanent(Weights.from_pairs([0, 1], [1, 0], [1, -(2**70)], (2, 2)))
