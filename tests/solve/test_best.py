import itertools
import math
import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment

import matperm
from benchmarks import families
from matperm import Weights, best
from tests.brute_force import assignments, logs_of, random_problem


def listed(found):
    return list(map(tuple, np.ma.filled(found.columns, -1).tolist()))


def check(logs, rows, cols, k, unit=1.0):
    truth = dict(assignments(logs, rows, cols))
    weights = Weights(logs, log=True, unmatched_rows=rows, unmatched_cols=cols)
    if not truth:
        with pytest.raises(matperm.InfeasibleError, match="no assignment exists"):
            best(weights, k)
        return
    found = best(weights, k)
    assert len(set(listed(found))) == len(found.log_weights) == min(k, len(truth))
    assert (np.diff(found.log_weights) <= 0).all()
    for expected in ([truth[chosen] for chosen in listed(found)], sorted(truth.values())[::-1][:k]):
        np.testing.assert_allclose(found.log_weights, expected, rtol=1e-13, atol=1e-12 * unit)


CHANGES = {
    "plain": (lambda logs: logs, 1),
    "ties": (lambda logs: np.round(logs / 2) * math.log(3), 1),
    "all tied": (lambda logs: np.where(logs > -np.inf, 0.0, logs), 1),
    "tiny": (lambda logs: logs * 1e-200, 1e-200),
    "large": (lambda logs: logs * 1e7, 1e7),
    "huge": (lambda logs: logs * 1e200, 1e200),
    "masked": (lambda logs: np.maximum(logs, -1e30), 1),
}


@pytest.mark.parametrize("name", CHANGES)
def test_the_k_heaviest_match_enumeration(name):
    change, unit = CHANGES[name]
    for seed in range(250):
        rng = np.random.default_rng(seed)
        problem = [None if part is None else change(part) for part in random_problem(rng)]
        check(*problem, int(rng.choice([1, 2, 3, 10, 40, 10**4])), unit)


def test_several_partial_blocks_are_merged():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        parts = [rng.integers(1, 4, rng.integers(1, 3, 2)) for _ in range(4)]
        logs = rng.permutation(logs_of(sparse.block_diag(parts).toarray()))
        check(logs, rng.normal(size=len(logs)), np.zeros(logs.shape[1]), int(rng.integers(2, 60)))


def slow_murty(logs, k):
    """Every subproblem is solved from nothing by SciPy."""

    def solved(masked):
        try:
            cols = linear_sum_assignment(masked, maximize=True)[1]
        except ValueError:
            return []
        return [(masked[np.arange(len(cols)), cols].sum(), cols, masked)]

    waiting, totals = solved(logs), []
    while len(totals) < k:
        waiting.sort(key=lambda item: item[0])
        total, cols, masked = waiting.pop()
        totals.append(total)
        for row, col in enumerate(cols):
            without, masked = masked.copy(), masked.copy()
            without[row, col] = -np.inf
            waiting += solved(without)
            masked[row, np.arange(masked.shape[1]) != col] = -np.inf
    return totals


def test_larger_problems_match_a_plain_murty():
    rng = np.random.default_rng(0)
    for logs in (-rng.random((40, 40)), -rng.random((25, 40)), -rng.integers(30, size=(30, 30))):
        found = best(Weights(logs, log=True), 60)
        np.testing.assert_allclose(found.log_weights, slow_murty(logs * 1.0, 60), atol=1e-12)
    # The entries that are nearly free of cost close no cycle, so the guessed cutoffs are too low.
    logs = np.triu(-1e-3 * rng.random((40, 40)), 1) + np.tril(-1 - rng.random((40, 40)), -1)
    for tilted in (logs, logs + np.add.outer(*100 * rng.random((2, 40)))):
        found = best(Weights(tilted, log=True), 20)
        np.testing.assert_allclose(found.log_weights, slow_murty(tilted, 20), atol=1e-10)
    ratios, missed = families.scene(rng, 40)
    found = best(Weights(sparse.csr_array(ratios), unmatched_rows=missed, unmatched_cols=1), 60)
    padded = logs_of(np.c_[ratios, np.diag(missed)])
    np.testing.assert_allclose(found.log_weights, slow_murty(padded, 60), atol=1e-11)


def test_an_enormous_k_lists_all_matchings(monkeypatch):
    monkeypatch.setattr("matperm._api.best._FIRST_CHOICES", 100)
    board = families.board(6, 6)
    found = best(board, 10**30)
    assert len(set(listed(found))) == len(found.columns) == 6728
    assert (board.toarray()[np.arange(18), found.columns] == 1).all()
    assert (np.sort(found.columns) == np.arange(18)).all()
    monkeypatch.setattr("matperm._api.best.usable_bytes", lambda: 1e6)
    with pytest.raises(matperm.BudgetError, match="lower k"):
        best(board, 10**30)


def test_a_long_ring_has_two_assignments():
    n = 50_000
    found = best(sparse.eye_array(n) + sparse.eye_array(n, k=1) + sparse.eye_array(n, k=1 - n), 5)
    assert found.columns.tolist() == [list(range(n)), [*range(1, n), 0]]


def test_members_with_fewer_assignments_are_filled_up():
    stack = np.array([[[1, 2], [3, 4]], [[5, 0], [1, 1]]])
    found = best(stack[None], 3)
    assert found.columns.tolist() == [[[[1, 0], [0, 1]], [[0, 1], [None, None]]]]
    np.testing.assert_allclose(np.exp(found.log_weights), [[[6, 4], [5, 0]]])
    stack = np.random.default_rng(0).random((20, 4, 5)) ** 3
    for member, logs in zip(stack, best(stack, 7).log_weights, strict=True):
        np.testing.assert_array_equal(best(member, 7).log_weights, logs)


def test_empty_problems_have_the_empty_assignment():
    for shape, k in itertools.product([(0, 0), (0, 3), (2, 0), (0, 2, 2)], [1, 3]):
        found = best(np.ones(shape), k)
        assert found.columns.shape == (*shape[:-2], 1, shape[-2])
        assert not found.log_weights.any()


@pytest.mark.parametrize("k", [0, -1, 1.5, True, None])
def test_a_bad_k_is_refused(k):
    with pytest.raises(ValueError, match="k must be"):
        best([[1]], k)


def test_the_result_prints_and_pickles():
    found = pickle.loads(pickle.dumps(best(Weights([[0, 1], [2, 0]], log=True), 5)))
    assert repr(found) == "<the 2 heaviest assignments of 2 rows, log weight 3 to 0>"
    with pytest.raises(matperm.WeightsError, match=r"entry \(0, 1\)"):
        best([[1, -1]])
