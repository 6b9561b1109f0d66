"""Values and marginals of hard and of large inputs, against integers and closed forms."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from matperm import InfeasibleError, Weights, WeightsError, count, permanent
from matperm._algorithms.exact.glynn.candidate import PartialGlynn, SquareGlynn
from matperm._algorithms.exact.subsets.candidate import Subsets
from matperm._algorithms.interface import MARGINALS, VALUE, Goal, OpenBlock
from matperm._algorithms.split import split
from matperm._planning.forecast import Forecast
from matperm._problem.problem import problem_of
from matperm._runtime.work import SERIAL, Runner
from tests.methods.exact.references import (
    derangements,
    hard_matrices,
    integer_permanent,
    tridiagonal,
)

DATA = Path(__file__).parents[2] / "data"
CASES = json.loads((DATA / "cases.json").read_text())


def check(result, log_value):
    assert result.log_value == pytest.approx(log_value, abs=1e-10, rel=1e-15)
    assert result.log_interval[0] <= log_value <= result.log_interval[1]


def only_block(matrix):
    return OpenBlock(split(problem_of(Weights(matrix))), 0)


def by_glynn(block, marginals, runner):
    return SquareGlynn(block, Goal(MARGINALS if marginals else VALUE)).run(runner)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_cases_that_break_other_libraries(case):
    matrix = eval(case["matrix"], {"np": np, "scipy": scipy})
    is_partial = case.get("first_column_is_unmatched_rows")
    weights = Weights(matrix, log=case.get("log", False))
    if is_partial:
        weights = Weights(matrix[:, 1:], unmatched_rows=matrix[:, 0], unmatched_cols=1)
    if "log_value" not in case:
        with pytest.raises(WeightsError, match=r"\(0, 1\)"):
            permanent(weights, "exact")
        return
    assert permanent(weights, "exact").log_value == pytest.approx(
        float(case["log_value"]), abs=1e-10
    )
    if "count" in case:
        assert count(weights) == int(case["count"])
    if "marginals" in case:
        result = permanent(weights, "exact", marginals=True)
        table = np.c_[result.unmatched_rows, result.marginals] if is_partial else result.marginals
        np.testing.assert_allclose(table, case["marginals"], atol=1e-12)
        assert (table >= 0).all()
    if case["log_value"] == "-inf":
        with pytest.raises(InfeasibleError):
            permanent(weights, "exact", marginals=True)


def test_reference_values_and_marginals():
    for case in json.loads((DATA / "reference.json").read_text()):
        result = permanent(case["matrix"], "exact", marginals=True)
        assert result.log_value == pytest.approx(case["log_permanent"], abs=1e-10)
        np.testing.assert_allclose(result.marginals, case["marginals"], atol=1e-10)


@pytest.mark.parametrize("n", [5, 8, 9, 12])
def test_hard_matrices_agree_with_integers(n):
    rng = np.random.default_rng(n)
    for matrix in hard_matrices(rng, n).values():
        truth, result = integer_permanent(matrix), permanent(matrix, "exact", marginals=True)
        check(result, math.log(truth))
        assert (result.marginals >= 0).all()
        for i, j in rng.integers(n, size=(3, 2)):
            minor = integer_permanent(np.delete(np.delete(matrix, i, 0), j, 1))
            assert result.marginals[i, j] == pytest.approx(
                int(matrix[i, j]) * minor / truth, abs=1e-11
            )


def test_hard_matrices_past_the_quick_pass_agree_with_their_counts():
    for matrix in hard_matrices(np.random.default_rng(0), 19).values():
        truth, answer = (
            count(np.frompyfunc(int, 1, 1)(matrix)),
            by_glynn(only_block(matrix), False, SERIAL),
        )
        assert abs(answer.log_value - math.log(truth)) <= min(answer.below, 1e-10)


@pytest.mark.parametrize(("n", "marginals"), [(27, True), (32, False)])
def test_derangements_by_the_dense_kernel(n, marginals):
    answer = by_glynn(only_block(1 - np.eye(n)), marginals, Runner(2))
    assert abs(answer.log_value - math.log(derangements(n))) <= min(answer.below, 1e-10)
    if marginals:
        np.testing.assert_allclose(answer.marginals[: n * (n - 1)], 1 / (n - 1), atol=1e-11)


def test_the_dynamic_program_takes_over_where_the_formula_cancels(monkeypatch):
    matrix = hard_matrices(np.random.default_rng(1), 12)["nearly triangular"]
    monkeypatch.setattr("matperm._algorithms.exact.dense._TOLERANCE", np.inf)
    block = only_block(matrix)
    assert by_glynn(block, False, SERIAL) is None
    answer = Forecast("glynn", SquareGlynn(block, Goal()), 0.0).run(SERIAL)
    assert answer.log_value == pytest.approx(math.log(integer_permanent(matrix)), abs=1e-12)


@pytest.mark.parametrize("n", [6, 9, 40])
@pytest.mark.parametrize("offset", [1e9, -1e30])
def test_huge_offsets_leave_the_marginals_alone(n, offset):
    logs = np.random.default_rng(n).integers(-300, 300, (n, n)) / 2
    logs[abs(np.subtract.outer(range(n), range(n))) > 4] = -np.inf
    logs[2, np.isfinite(logs[2])] = 0.0
    plain = permanent(Weights(logs, log=True), "exact", marginals=True)
    logs[2] += offset
    shifted = permanent(Weights(logs, log=True), "exact", marginals=True)
    check(shifted, plain.log_value + offset)
    np.testing.assert_allclose(shifted.marginals, plain.marginals, atol=1e-11)


def test_a_long_ring_keeps_both_assignments_in_range():
    n = 4000
    logs = np.r_[np.zeros(n), np.where(np.arange(n) < n // 2, 5.0, -5.0)]
    rows, cols = np.tile(np.arange(n), 2), np.r_[np.arange(n), np.roll(np.arange(n), 1)]
    result = permanent(
        Weights.from_pairs(rows, cols, logs, (n, n), log=True), "exact", marginals=True
    )
    check(result, math.log(2))
    np.testing.assert_allclose(result.marginals.data, 0.5, atol=1e-11)


def test_a_long_tridiagonal_matrix_is_a_fibonacci_number():
    n, golden = 50_000, (1 + math.sqrt(5)) / 2
    result = permanent(tridiagonal(n), "exact", marginals=True)
    check(result, (n + 1) * math.log(golden) - math.log(5) / 2)
    assert result.marginals[n // 2, n // 2] == pytest.approx(1 / math.sqrt(5), abs=1e-12)


def test_a_staircase_has_few_states_over_many_lines():
    result = permanent(np.tril(np.ones((100, 100)), 1), "exact", marginals=True)
    check(result, 99 * math.log(2))
    np.testing.assert_allclose(np.diag(result.marginals, 1), 0.5, atol=1e-12)


def test_an_arrow_has_a_full_row_and_a_full_column():
    top, left = np.random.default_rng(2).random((2, 500))
    matrix = np.eye(500)
    matrix[0, 1:], matrix[1:, 0] = top[1:], left[1:]
    check(permanent(matrix, "exact"), math.log1p(top[1:] @ left[1:]))


@pytest.mark.parametrize("transposed", [False, True])
def test_equal_lines_merge(transposed):
    # With two kinds of row, the permanent is a coefficient of the product of (a_j + b_j x).
    kinds = np.random.default_rng(3).integers(1, 99, (2, 120))
    coefficients = [1]
    for a, b in kinds.T.tolist():
        coefficients = [
            a * p + b * q for p, q in zip([*coefficients, 0], [0, *coefficients], strict=True)
        ]
    truth = coefficients[50] * math.factorial(50) * math.factorial(70)
    matrix = np.repeat(kinds, [70, 50], axis=0)
    matrix = matrix.T if transposed else matrix
    check(permanent(matrix, "exact"), math.log(truth))
    assert count(matrix) == truth


def test_a_long_rectangle():
    a, b = np.random.default_rng(4).random((2, 200_000))
    result = permanent([a, b], "exact", marginals=True)
    truth = a.sum() * b.sum() - a @ b
    check(result, math.log(truth))
    np.testing.assert_allclose(result.marginals[0], a * (b.sum() - b) / truth, rtol=1e-9)


@pytest.mark.parametrize(("n", "by_subsets"), [(19, True), (24, False)])
def test_a_large_partial_block_is_shared_among_threads(n, by_subsets):
    weights = np.outer(*np.random.default_rng(5).uniform(1, 2, (2, n)))
    scale = weights[:, 0], weights[0] / weights[0, 0]
    partial = Weights(
        weights + 1e-15 * np.random.default_rng(6).random((n, n)),
        unmatched_rows=scale[0],
        unmatched_cols=scale[1],
    )
    rooks = [math.comb(n, k) ** 2 * math.factorial(k) for k in range(n + 1)]
    block, goal = OpenBlock(split(problem_of(partial)), 0), Goal(MARGINALS)
    answer = (Subsets if by_subsets else PartialGlynn)(block, goal).run(Runner(2))
    truth = math.log(sum(rooks)) + np.log(scale).sum()
    assert abs(answer.log_value - truth) <= min(answer.below, 1e-11)
    used = sum(k * ways for k, ways in enumerate(rooks)) / sum(rooks)
    np.testing.assert_allclose(answer.marginals[: n * n], used / n**2, atol=1e-12)
    np.testing.assert_allclose(answer.marginals[n * n :], 1 - used / n, atol=1e-11)


def test_answers_are_the_same_for_any_workers():
    matrix = np.random.default_rng(7).random((23, 23))
    with ThreadPoolExecutor(2) as executor:
        first, *others = (
            permanent(matrix, "exact", marginals=True, workers=w) for w in (1, 3, executor)
        )
    for other in others:
        assert other.log_value == first.log_value
        assert np.array_equal(other.marginals, first.marginals)


def test_a_stack_of_mixed_patterns_matches_its_members():
    rng = np.random.default_rng(8)
    stack = rng.integers(1, 9, (60, 9, 9)) * (rng.random((60, 9, 9)) < rng.random((60, 1, 1)) + 0.2)
    truths = [integer_permanent(matrix) for matrix in stack]
    np.testing.assert_allclose(permanent(stack, "exact").value, np.array(truths, float), rtol=1e-12)


@pytest.mark.parametrize("shape", [(1, 2), (3, 3), (8, 8), (9, 8), (4, 11), (10, 10)])
@pytest.mark.parametrize("is_partial", [False, True])
def test_a_stack_may_mix_members_that_need_a_split_and_others(shape, is_partial):
    rng = np.random.default_rng(6)
    stack, rows, cols = (
        rng.integers(1, 99, (6, *s)).astype(object) for s in (shape, shape[:1], shape[1:])
    )
    stack[1, 0, 0], stack[3], stack[4, 0] = 0, stack[3] * 10**70, stack[4, 0] * 10**50
    lines = (rows, cols) if is_partial else ()
    expected = [math.log(integer_permanent(*parts)) for parts in zip(stack, *lines, strict=True)]
    for log in (False, True):
        with np.errstate(divide="ignore"):
            parts = [np.log(p.astype(float)) if log else p.astype(float) for p in (stack, *lines)]
        unmatched = dict(zip(("unmatched_rows", "unmatched_cols"), parts[1:], strict=False))
        weights = Weights(parts[0], log=log, **unmatched)
        found, whole = (permanent(weights, marginals=True, blocks=b) for b in (False, True))
        np.testing.assert_allclose(found.log_value, expected, rtol=1e-14, atol=1e-12)
        for name in ("marginals", "unmatched_rows", "unmatched_cols"):
            np.testing.assert_allclose(getattr(found, name), getattr(whole, name), atol=1e-12)


@pytest.mark.parametrize("marginals", [False, True])
def test_threads_share_a_lone_small_matrix_with_the_same_bits(marginals):
    matrix = np.random.default_rng(7).integers(1, 9, (20, 20))
    one, two = (permanent(matrix, marginals=marginals, workers=workers) for workers in (1, 2))
    assert one.log_value == two.log_value == pytest.approx(math.log(count(matrix)), abs=1e-12)
    if marginals:
        np.testing.assert_array_equal(one.marginals, two.marginals)
        share = int(matrix[0, 0]) * count(matrix[1:, 1:]) / count(matrix)
        assert one.marginals[0, 0] == pytest.approx(share, abs=1e-12)
