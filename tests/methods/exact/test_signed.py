"""Signed and complex entries, against exact arithmetic on Gaussian rationals."""

import math
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse
from scipy.stats import unitary_group

from benchmarks.forms import ring
from matperm import BudgetError, WeightsError, permanent, signed_permanent
from matperm._algorithms.exact.signed import sums
from matperm._algorithms.exact.signed.pieces import Pieces
from tests.methods.exact.references import derangements, hard_matrices, integer_permanent

SPLITTER = np.array([[1, 1j], [1j, 1]]) / math.sqrt(2)


def exact_permanent(matrix, rows=None, cols=None):
    """Its two parts as fractions. Each row in turn takes one of the copies that are left."""
    matrix = np.asarray(matrix, complex)
    unit = max((Fraction(x).denominator for x in matrix.ravel().view(float)), default=1)
    states = {(1,) * matrix.shape[1] if cols is None else tuple(map(int, cols)): (1, 0)}
    for row in (matrix := matrix.repeat(1 if rows is None else rows, axis=0)):
        entries = [(int(Fraction(z.real) * unit), int(Fraction(z.imag) * unit)) for z in row]
        following = {}
        for left, (x, y) in states.items():
            for col, (a, b) in enumerate(entries):
                if copies := left[col]:
                    after = (*left[:col], copies - 1, *left[col + 1 :])
                    p, q = following.get(after, (0, 0))
                    following[after] = p + copies * (x * a - y * b), q + copies * (x * b + y * a)
        states = following
    (parts,) = states.values()
    return [Fraction(part, unit ** len(matrix)) for part in parts]


def checked(matrix, rows=None, cols=None):
    found = signed_permanent(matrix, row_repeats=rows, col_repeats=cols)
    x, y = exact_permanent(matrix, rows, cols)
    squared = (Fraction(found.value.real) - x) ** 2 + (Fraction(found.value.imag) - y) ** 2
    assert squared <= Fraction(found.error) ** 2
    assert type(found.value) is (complex if np.iscomplexobj(matrix) else float)
    return found


def normal(rng, shape, is_complex=True):
    return rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if is_complex else 0)


@pytest.mark.parametrize("is_complex", [False, True])
def test_the_error_holds_and_is_small(is_complex):
    rng = np.random.default_rng(0)
    for n in range(1, 14):
        found = checked(normal(rng, (n, n), is_complex))
        assert found.error < 1e-9 * abs(found.value)


def test_zeros_wild_magnitudes_and_repeats():
    rng = np.random.default_rng(1)
    for trial in range(300):
        shape, total = rng.integers(1, 6, 2), rng.integers(0, 11)
        magnitudes = np.exp(rng.choice([0, 3, 15]) * rng.standard_normal(shape))
        matrix = normal(rng, shape, trial % 2) * magnitudes * (rng.random(shape) < 0.75)
        rows, cols = (rng.multinomial(total, np.ones(size) / size) for size in shape)
        found = checked(matrix, rows, cols)
        assert found.error <= 1e-8 * exact_permanent(np.abs(matrix), rows, cols)[0]


def test_scaling_keeps_the_digits_of_hard_matrices():
    rng = np.random.default_rng(2)
    for matrix in hard_matrices(rng, 8).values():
        matrix = matrix / 2.0 ** int(math.log2(integer_permanent(matrix)) / 8)
        found = checked(matrix * np.exp(2j * np.pi * rng.random((8, 8))))
        assert found.error < 1e-10 * exact_permanent(matrix)[0]


def test_bits_below_the_fine_grid_are_in_the_error():
    # The ones cancel, so the value is all in the tiny entry.
    found = checked(np.array([[1, 1, 1e-40], [1, 1, 1], [1, -1, 0]]) + 0j)
    assert found.error < 1e-13
    checked(linalg.dft(8) / math.sqrt(8))


@pytest.mark.parametrize("photons", [1, 3, 7, 15, 25])
def test_odd_photon_numbers_cancel_at_a_balanced_splitter(photons):
    found = checked(SPLITTER, [photons] * 2, [photons] * 2)
    assert abs(found.value) <= found.error < 1e-6 * math.factorial(photons) ** 2


def test_many_chunks_give_the_same_bits_on_any_workers():
    rng = np.random.default_rng(3)
    u, v = np.exp(2j * np.pi * rng.random((2, 22)))
    matrix = np.outer(u, v) * (1 - np.eye(22))
    with ThreadPoolExecutor(2) as executor:
        one, *others = (signed_permanent(matrix, workers=workers) for workers in (1, 2, executor))
    assert all((other.value, other.error) == (one.value, one.error) for other in others)
    assert one.value == pytest.approx(derangements(22) * u.prod() * v.prod(), rel=1e-12)


def test_repeats_cost_their_product_whether_given_or_written_out(monkeypatch):
    monkeypatch.setattr(sums, "_SHORTEST_CHUNK", 1e3)
    corner, rows, cols = unitary_group.rvs(8, random_state=0)[:4, :5], [9, 12, 8, 11], [8] * 5
    found = checked(corner, rows, cols)
    written = signed_permanent(corner.repeat(rows, 0).repeat(cols, 1), seconds=1)
    assert abs(written.value - found.value) <= written.error + found.error < 1e-4 * abs(found.value)


def test_blocks_are_found_in_any_order():
    rng = np.random.default_rng(4)
    parts = [normal(rng, (n, n)) for n in (1, 5, 1, 6, 2) * 6]
    matrix = linalg.block_diag(*parts) + 1e9 * np.triu(np.ones((90, 90)), 6)
    found = signed_permanent(sparse.csr_array(matrix[rng.permutation(90)][:, rng.permutation(90)]))
    truth = math.prod(complex(*exact_permanent(part)) for part in parts)
    assert abs(found.value - truth) <= found.error < 1e-9 * abs(truth)
    matrix[:50, :41] = 0
    assert vars(signed_permanent(matrix)) == {"value": 0, "error": 0}


@pytest.mark.parametrize("kind", [float, complex, np.int8])
def test_a_sparse_matrix_of_many_small_blocks(kind, monkeypatch):
    rng, scaled, scale = np.random.default_rng(7), [], Pieces.scaled
    monkeypatch.setattr(Pieces, "scaled", lambda *given: scaled.append(1) or scale(*given))
    parts = [(30 * normal(rng, (n, n), kind is complex) + 1).astype(kind) for n in (1, 2, 3, 3, 4)]
    if kind is np.int8:
        truth = math.prod(integer_permanent(part.astype(object)) for part in parts) ** 500
    else:
        for part in parts:
            part /= abs(complex(*exact_permanent(part))) ** (1 / len(part))
        truth = math.prod(complex(*exact_permanent(part)) for part in parts) ** 500
    # Its rows are so unequal that it must be scaled, and its permanent is 1.
    wild = np.array([[2.0**200, 3 * 2.0**200], [2.0**-200, -(2.0**-199)]])
    matrix = sparse.block_diag(parts * 500 + [wild] * (kind is not np.int8), "csr", kind)
    n = matrix.shape[0]
    found = signed_permanent(matrix[rng.permutation(n)][:, rng.permutation(n)].tocoo())
    assert truth
    assert len(scaled) == (kind is not np.int8)
    if kind is np.int8:
        assert found.value == truth
    else:
        assert abs(found.value - truth) <= found.error < 1e-9


def test_stacks_and_repeats_broadcast(monkeypatch):
    monkeypatch.setattr(sums, "_SHORTEST_CHUNK", 100)
    stack = normal(np.random.default_rng(5), (7, 1, 3, 3))
    stack[2, 0, 1] *= 1e12
    stack[4, 0, :, 0] = 0
    rows = np.array([[1, 1, 1], [0, 3, 0], [2, 0, 1], [1, 1, 1]])
    found = signed_permanent(stack, row_repeats=rows)
    assert found.value.shape == found.error.shape == (7, 4)
    for (member, k), value in np.ndenumerate(found.value):
        truth = complex(*exact_permanent(stack[member, 0], rows[k]))
        assert abs(value - truth) <= found.error[member, k] <= 1e-9 * abs(truth)
    assert signed_permanent(np.ones((0, 3, 3))).value.shape == (0,)
    assert signed_permanent(np.ones((2, 0, 0))).value.tolist() == [1, 1]


@pytest.mark.parametrize("largest", [1, 100, 2**62, 10**40])
def test_integers_are_exact(largest):
    rng = np.random.default_rng(6)
    for n in (1, 2, 5, 9):
        stack = rng.integers(-5, 6, (3, n, n)).astype(object) * largest // 5
        found = signed_permanent(stack.tolist())
        assert found.value.tolist() == list(map(integer_permanent, stack))
        assert not found.error.any()
    repeats = [4, 0, 1, 3, 2]
    found = signed_permanent(stack[0, :5, :5], row_repeats=repeats, col_repeats=repeats[::-1])
    assert type(found.value) is int
    assert found.value == integer_permanent(
        stack[0, :5, :5].repeat(repeats, 0).repeat(repeats[::-1], 1)
    )


def test_large_integer_jobs():
    assert signed_permanent(np.eye(21, dtype=np.int8) - 1).value == -derangements(21)
    hadamard = signed_permanent([[1, 1], [1, -1]], row_repeats=[128] * 2, col_repeats=[128] * 2)
    assert hadamard.value == math.factorial(128) ** 2 * math.comb(128, 64)
    assert signed_permanent(-3 * np.tri(301, dtype=int)).value == (-3) ** 301


def test_repeats_are_matched_by_label():
    frame = pd.DataFrame([[1, 2], [3, -4]], index=["a", "b"])
    assert signed_permanent(frame, row_repeats=pd.Series({"b": 0, "a": 2})).value == 4


def test_the_ends_of_the_range_of_floats():
    wide = np.array([[1e300, 2e-300], [-3e300, 1e-300]])
    assert checked(wide).value == pytest.approx(-5)
    assert checked(wide.T).value == pytest.approx(-5)
    assert checked([[1.7e308, 5e-324], [1.7e308, -1e-300]]).value == pytest.approx(-1.7e8)
    assert checked([[1e308 + 1e308j]]).error < 1e295
    assert checked(1e-200 * SPLITTER).value == 0
    for scale in (1e200, 1e-200):
        with pytest.raises(OverflowError, match=r"stack member 1: .*e[+-]400 does not fit"):
            signed_permanent([np.eye(2), -scale * np.ones((2, 2))])


@pytest.mark.parametrize(
    ("matrix", "keywords", "error", "words"),
    [
        ([[1, np.nan], [1, 1j]], {}, WeightsError, r"entry \(0, 1\) is \(nan"),
        (np.full((2, 30, 30), -np.inf), {}, WeightsError, r"entry \(0, 0, 0\) is -inf"),
        (sparse.diags_array([1.0] * 299 + [np.inf]), {}, WeightsError, r"\(299, 299\) is inf"),
        (ring(np.random.default_rng(0), 6000), {}, BudgetError, "6,000 rows .* limit of 256"),
        ([[1, 2, 3], [4, 5, 6]], {}, WeightsError, "2 rows and 3 columns"),
        (sparse.coo_array((6000, 6001)), {}, WeightsError, "6000 rows and 6001 columns"),
        (sparse.coo_array((10**12, 10**12)), {}, WeightsError, "past the limit"),
        (np.eye(2), {"row_repeats": [[1, 1], [2, 1]]}, WeightsError, "member 1: there are 3 rows"),
        (np.eye(2), {"row_repeats": [3, -1]}, WeightsError, "row_repeats must hold whole"),
        (np.eye(2), {"col_repeats": [0.5, 1.5]}, WeightsError, "col_repeats must hold whole"),
        (np.eye(2), {"col_repeats": [2]}, WeightsError, "each of 2 lines"),
        ([["a"]], {}, WeightsError, "must hold numbers"),
        ([1, 2], {}, WeightsError, "needs shape"),
        ([[10**400, 0.5], [1, 1]], {}, WeightsError, "outside a float's range"),
        ([[Decimal("1e-400"), 0], [0, -1]], {}, WeightsError, "outside a float's range"),
        ([[Decimal("1e400"), 0], [0, -1]], {}, WeightsError, "outside a float's range"),
        ([[Fraction(1, 10**400), 0], [0, 1j]], {}, WeightsError, "outside a float's range"),
        (np.eye(1), {"row_repeats": [300], "col_repeats": [300]}, BudgetError, "limit of 256"),
        (np.eye(1), {"row_repeats": [10**15], "col_repeats": [10**15]}, BudgetError, "limit"),
        (linalg.dft(50), {}, BudgetError, "50 x 50 .* limit of 600 s.*seconds=None"),
        (linalg.dft(90), {"seconds": None}, BudgetError, "years"),
        (np.eye(2), {"seconds": -1}, ValueError, "seconds"),
    ],
)
def test_refusals_name_their_cause(matrix, keywords, error, words):
    with pytest.raises(error, match=words):
        signed_permanent(matrix, **keywords)


@pytest.mark.parametrize("entry", [-1, 1j])
def test_permanent_points_here(entry):
    with pytest.raises(WeightsError, match="signed_permanent"):
        permanent([[1, entry], [1, 1]])


@pytest.mark.parametrize("scale", [1.0, 1e6, 1e90])
def test_a_zero_with_a_large_error_bound_is_no_overflow(scale):
    result = signed_permanent(scale * np.array([[1.0, 1, 1], [1, 1, 1], [1, 1, -2]]))
    assert abs(result.value) <= result.error < 1e-13 * scale**3
