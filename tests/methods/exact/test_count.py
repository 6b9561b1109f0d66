"""Counts, against Python's integers and published values."""

import json
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import io, sparse

from benchmarks.families import board
from matperm import Exact, Weights, WeightsError, count, permanent
from matperm._algorithms.exact import modular
from tests.methods.exact.references import derangements, integer_permanent, tridiagonal


def test_every_form_agrees_with_integers():
    rng = np.random.default_rng(0)
    for trial in range(120):
        m, n = rng.integers(1, 10, 2) if trial % 3 else [rng.integers(1, 12)] * 2
        top, density = rng.choice([2, 50, 2**62]), rng.choice([0.5, 1.0])
        matrix, rows, cols = (
            rng.integers(top, size=s) * (rng.random(s) < density) for s in ((m, n), m, n)
        )
        unmatched = {"unmatched_rows": rows, "unmatched_cols": cols} if trial % 3 == 1 else {}
        found = count(Weights(sparse.csr_array(matrix) if trial % 2 else matrix, **unmatched))
        assert type(found) is int
        assert found == integer_permanent(matrix, **unmatched)


@pytest.mark.parametrize(
    "dtype", [bool, np.int8, np.uint64, np.float16, np.float32, np.longdouble, object]
)
def test_any_type_of_whole_number(dtype):
    assert count((1 - np.eye(22, dtype=int)).astype(dtype)) == derangements(22)


def test_big_ints_that_share_a_float_are_told_apart():
    matrix = [[10**400 + 7 * i + j * j for j in range(5)] for i in range(5)]
    assert count(matrix) == integer_permanent(matrix)


def test_forced_weights_are_multiplied_in():
    assert count([[3, 5], [0, 2**70]]) == 3 * 2**70
    assert count(Weights(np.zeros((1, 2), int), unmatched_rows=7, unmatched_cols=[2, 3])) == 42
    assert count(sparse.eye_array(30_000) * 3) == 3**30_000


def test_a_stack_gives_an_array_of_ints():
    stack = np.random.default_rng(1).integers(0, 2, (2, 3, 4, 4)) * 10**9
    assert count(stack).tolist() == [[integer_permanent(m) for m in row] for row in stack]


@pytest.mark.parametrize("top", [10**4, 2**64 - 1])
def test_small_blocks_past_a_float_need_no_forecast(monkeypatch, top):
    monkeypatch.delattr("matperm._api.pipeline.make_plan")
    rng = np.random.default_rng(2)
    for m, n in ((9, 9), (3, 12), (10, 4)):
        stack, rows, cols = (
            rng.integers(top, size=(8, *s), dtype=np.uint64) * (rng.random((8, *s)) < 0.7)
            for s in ((m, n), (m,), (n,))
        )
        assert count(stack).tolist() == [integer_permanent(matrix) for matrix in stack]
        partial = Weights(stack, unmatched_rows=rows, unmatched_cols=cols)
        assert count(partial).tolist() == list(map(integer_permanent, stack, rows, cols))


@pytest.mark.parametrize("shape", [(17, 17), (15, 16), (13, 19)])
def test_full_words_past_the_quick_pass(shape):
    matrix = np.random.default_rng(3).integers(2**64, size=shape, dtype=np.uint64)
    matrix *= abs(np.subtract.outer(*map(range, shape))) < (4 if shape[0] < 15 else 99)
    assert count(matrix) == integer_permanent(matrix)


def test_counts_that_need_many_primes():
    before, fibonacci = 1, 1
    for _ in range(19_999):
        before, fibonacci = fibonacci, before + fibonacci
    assert count(tridiagonal(20_000)) == fibonacci


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([[1, 0.5], [1, 1]], r"entry \(0, 1\) is 0.5"),
        ([[1, 1], [2.0**54, 1]], r"entry \(1, 0\).*2\^53"),
        ([[1, Fraction(1, 3)]], "1/3"),
        ([[1, -1]], "nonnegative"),
        ([[1, np.nan]], r"\(0, 1\)"),
        (Weights([[0.0]], log=True), "log weights"),
        (Weights([[1]], unmatched_rows=1, unmatched_cols=0.1), r"unmatched_cols\[0\]"),
        ([[[1]], [[1.5]]], "stack member 1"),
    ],
)
def test_what_is_not_whole_is_refused(weights, message):
    with pytest.raises(WeightsError, match=message):
        count(weights)


def test_other_methods_are_refused():
    with pytest.raises(ValueError, match="always exact"):
        count([[1]], "bethe")


def test_domino_tilings_of_a_board():
    # OEIS A004003
    assert count(board(8, 8)) == 12988816
    assert count(board(16, 16)) == 2444888770250892795802079170816


PATTERNS = {
    "ENZYMES_g192.edges": 713143040,
    "ENZYMES_g230.edges": 1069672080,
    "ENZYMES_g479.edges": 847360,
    "bcspwr01.mtx": 376417000,
    "bcspwr02.mtx": 17339123388,
    "bcspwr03.mtx": 899933456586539266755481732556,
    "cage5.mtx": 2127657557770722,
    "gent113.mtx": 8558487797760,
    "ibm32.mtx": 2398815,
    "impcol_b.mtx": 111294760,
    "mesh1e1.mtx": 381415714222158323034,
    "will57.mtx": 1070536592880585216,
}


def pattern(path):
    if path.suffix == ".mtx":
        return sparse.csr_array(io.mmread(path)) != 0
    edges = np.loadtxt(path, int, comments="%")[:, :2] - 1
    matrix = np.zeros((edges.max() + 1,) * 2, bool)
    matrix[edges[:, 0], edges[:, 1]] = True
    return matrix | matrix.T


@pytest.mark.parametrize("name", PATTERNS)
def test_public_patterns(outside_data, name):
    assert count(pattern(outside_data / "small" / name)) == PATTERNS[name]


def test_public_values_known_only_as_floats(outside_data):
    small = outside_data / "small"
    assert count(pattern(small / "chesapeake.mtx")) == pytest.approx(1.3174e13, rel=1e-4)
    assert math.log(count(pattern(small / "mycielskian6.mtx"))) == pytest.approx(
        41.7698637451, abs=1e-10
    )
    assert permanent(io.mmread(small / "cage5.mtx"), "exact").value == pytest.approx(
        2.475412329472e-9, rel=1e-11, abs=0
    )


def aztec_diamond(n):
    x, y = np.indices((2 * n, 2 * n)).reshape(2, -1) - n
    inside, even = abs(x + 0.5) + abs(y + 0.5) <= n, (x + y) % 2 == 0
    rows, cols = inside & even, inside & ~even
    return abs(x[rows, None] - x[cols]) + abs(y[rows, None] - y[cols]) == 1


def circulant(n, offsets):
    return np.isin(np.subtract.outer(range(n), range(n)) % n, offsets)


def gcds(n):
    return np.gcd.outer(range(1, n + 1), range(1, n + 1))


PLANES = {2: (0, 1, 3), 3: (0, 1, 3, 9), 4: (0, 1, 4, 14, 16), 5: (0, 1, 3, 8, 12, 18)}
# Each sequence's matrix, and how far to follow it.
SEQUENCES = {
    "derangements": (lambda n: ~circulant(n, [0]), 23),
    "menage": (lambda n: ~circulant(n, [0, 1]), 25),
    "coprime": (lambda n: gcds(n) == 1, 36),
    "gcd": (gcds, 18),
    "projective_plane": (lambda q: circulant(q * q + q + 1, PLANES[q]), 5),
    "domino_2n_x_2n": (lambda n: board(2 * n, 2 * n), 10),
    "aztec_diamond": (aztec_diamond, 12),
}


def test_published_sequences(outside_data):
    for sequence in json.loads((outside_data / "sequences.json").read_text()):
        for n, value in ((int(n), value) for n, value in sequence["values"].items() if n != "0"):
            if sequence["name"] == "hilbert":
                matrix = 1 / np.add.outer(range(1, n + 1), range(n))
                assert permanent(matrix, "exact").value == pytest.approx(
                    float(Fraction(value)), rel=1e-12, abs=0
                )
            elif n <= SEQUENCES[sequence["name"]][1]:
                assert count(SEQUENCES[sequence["name"]][0](n)) == int(value)


@pytest.mark.parametrize("shape", [(2, 2), (3, 3), (3, 7), (7, 7)])
def test_few_rows_of_huge_integers(shape):
    rng = np.random.default_rng(4)
    sizes = rng.integers(1, 3000, shape).tolist()
    matrix = [[int.from_bytes(rng.bytes(size)) for size in row] for row in sizes]
    assert count(matrix) == integer_permanent(matrix)


def test_residues_and_their_reconstruction():
    primes, numbers = modular.primes(300), [0, -1, 2**31, -(2**31), 2**32 - 1, 3**8000, -(7**4000)]
    # Checkpoints hold sums modulo these, so they may not change.
    assert [2**45 - prime for prime in primes[:3]] == [55, 69, 81]
    assert all(pow(2, prime - 1, prime) == 1 for prime in primes)
    found = modular.residues(np.array(numbers, object), primes)
    assert found.tolist() == [[number % prime for prime in primes] for number in numbers]
    for used in (1, 2, 7, 9, 300):
        whole = modular.reconstruct(found[:, :used], primes[:used])
        assert whole.tolist() == [number % math.prod(primes[:used]) for number in numbers]


def test_a_small_count_of_a_long_ring_needs_few_primes():
    ring = (
        sparse.eye_array(40_000)
        + sparse.eye_array(40_000, k=1)
        + sparse.eye_array(40_000, k=-39_999)
    )
    assert count(ring, Exact(seconds=0.3)) == 2
