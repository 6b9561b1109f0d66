import dataclasses
import math
import pickle

import numpy as np
import pytest
from scipy import sparse

from benchmarks import families, known
from matperm import Weights, WeightsError, bounds, permanent
from tests.brute_force import enumerate_logs, random_problem
from tests.methods.estimate.problems import log_weights


def test_small_problems_get_exact_values():
    rng = np.random.default_rng(0)
    for _ in range(200):
        problem = random_problem(rng)
        proven, truth = bounds(log_weights(*problem)), enumerate_logs(*problem).log_value
        assert proven.log_lower <= truth <= proven.log_upper
        assert proven.log_upper == pytest.approx(proven.log_lower, abs=1e-10)


def test_cheap_blocks_add_nothing_to_the_gap():
    hard = families.derangements(60)
    alone = bounds(hard)
    joined = bounds(sparse.block_diag([hard, np.ones((9, 9)), families.board(2, 300)]))
    added = math.lgamma(10) + known.log_tilings(2, 300)
    assert alone.log_lower < known.log_derangements(60) < alone.log_upper
    assert joined.log_lower == pytest.approx(alone.log_lower + added, abs=1e-7)
    assert joined.log_upper == pytest.approx(alone.log_upper + added, abs=1e-7)


def test_a_large_partial_problem():
    proven = bounds(Weights(np.ones((50, 70)), unmatched_rows=2.0, unmatched_cols=3.0))
    terms = (math.comb(50, k) * math.perm(70, k) * 2 ** (50 - k) * 3 ** (70 - k) for k in range(51))
    truth = math.log(sum(terms))
    assert truth - 1.5 < proven.log_lower < truth < proven.log_upper < truth + 25 * math.log(2)


def test_a_stack_with_an_impossible_member():
    stack = np.random.default_rng(1).random((2, 2, 25, 25))
    stack[1, 0, :2, 1:] = 0
    proven, truth = bounds(stack), permanent(stack, "exact").log_value
    assert ((proven.log_lower <= truth) & (truth <= proven.log_upper)).all()
    assert proven.log_upper[1, 0] == -math.inf
    assert repr(proven) == "<proven bounds for a stack of shape (2, 2)>"


def test_the_result_is_frozen_and_prints_its_ends():
    proven = bounds(np.ones((3, 3)))
    assert repr(proven).startswith("<permanent proven between 6 and 6 (logs 1.791759469")
    assert pickle.loads(pickle.dumps(proven)) == proven
    with pytest.raises(dataclasses.FrozenInstanceError):
        proven.log_lower = 0


def test_a_bad_entry_is_named():
    with pytest.raises(WeightsError, match=r"entry \(0, 1\)"):
        bounds([[1, -1], [1, 1]])


def test_many_blocks_get_the_bounds_that_each_gets_alone():
    rng = np.random.default_rng(2)
    for shape, unmatched in [((30, 30), None), ((45, 30), None), ((30, 35), 0.3)]:
        stack = np.exp(2 * rng.standard_normal((12, *shape)))
        together, *alone = (
            bounds(Weights(part, unmatched_rows=unmatched, unmatched_cols=unmatched))
            for part in (stack, *stack)
        )
        np.testing.assert_allclose(together.log_lower, [b.log_lower for b in alone], atol=1e-8)
        np.testing.assert_allclose(together.log_upper, [b.log_upper for b in alone], atol=1e-8)
