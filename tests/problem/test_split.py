import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components

from benchmarks import families
from matperm import Weights
from matperm._algorithms.assignment.best import best_assignment, scale
from matperm._algorithms.split import split
from matperm._problem.blocks import block_at, slot_count, slot_range
from matperm._problem.problem import problem_of
from tests.brute_force import assignments, enumerate_logs, logs_of, random_problem


def blocks_of(logs, rows=None, cols=None, keep_diagonal=False):
    weights = Weights(logs, log=True, unmatched_rows=rows, unmatched_cols=cols)
    return split(problem_of(weights), keep_diagonal)


def dense(block):
    logs = np.full((block.row_unmatched.size, block.col_unmatched.size), -np.inf)
    logs[np.repeat(np.arange(len(logs)), np.diff(block.row_start)), block.cols] = block.logs
    return logs, block.row_unmatched, block.col_unmatched


@pytest.mark.parametrize("keep_diagonal", [False, True])
def test_blocks_hold_exactly_the_usable_choices(keep_diagonal):
    for seed in range(600):
        problem = random_problem(np.random.default_rng(seed))
        if keep_diagonal and problem[0].shape[0] != problem[0].shape[1]:
            continue
        truth, blocks = enumerate_logs(*problem), blocks_of(*problem, keep_diagonal)
        feasible, start, stop, _ = blocks.members.item()
        assert feasible == (truth.log_value > -np.inf)
        if not feasible:
            continue
        expected = np.concatenate([part.ravel() for part in truth[1:]])
        found, log_value = np.zeros(expected.size), blocks.logs[start:stop].sum()
        found[blocks.positions[start:stop]] = 1
        for index in range(blocks.spans.size):
            block, slots = block_at(blocks, index), slice(*slot_range(blocks, index))
            logs = dense(block)[0]
            part = enumerate_logs(*dense(block))
            probabilities = np.r_[part.marginals[logs > -np.inf], part[2], part[3]]
            assert ((probabilities > 0) == (blocks.logs[slots] > -np.inf)).all()
            assert len(assignments(*dense(block))) > 1
            if not keep_diagonal:
                pattern = sparse.csr_array(logs > -np.inf)
                assert (
                    connected_components(sparse.bmat([[None, pattern], [pattern.T, None]]))[0] == 1
                )
            found[blocks.positions[slots]] = probabilities
            log_value += part.log_value
        assert log_value == pytest.approx(truth.log_value, abs=1e-12)
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_best_assignment_of_partial_blocks_matches_enumeration():
    for seed in range(400):
        blocks = blocks_of(*random_problem(np.random.default_rng(seed)))
        for index in range(blocks.spans.size):
            block = block_at(blocks, index)
            chosen, weight = max(assignments(*dense(block)), key=lambda found: found[1])
            best, scaled = best_assignment(block), np.empty(slot_count(block))
            assert tuple(best.col_of_row) == chosen
            assert scale(block, best.scaling, scaled) == pytest.approx(weight, abs=1e-12)
            assert scaled.max() == pytest.approx(1)


HARD_ASSIGNMENTS = {
    "uniform": lambda rng: logs_of(families.uniform(rng, 300)),
    "ties": lambda rng: rng.integers(0, 3, (300, 300)).astype(float),
    "rank one": lambda rng: np.log(np.outer(rng.random(300), rng.random(300))),
    "product": lambda rng: np.outer(rng.random(300), rng.random(300)),
    "particles": lambda rng: logs_of(families.particles(rng, 1500).toarray()),
    "masked": lambda rng: np.where(rng.random((300, 300)) < 0.9, -1e30, rng.random((300, 300))),
    "wide": lambda rng: rng.uniform(-1e5, 1e5, (300, 300)),
}


@pytest.mark.parametrize("name", HARD_ASSIGNMENTS)
def test_best_assignment_matches_scipy(name):
    logs = HARD_ASSIGNMENTS[name](np.random.default_rng(1))
    block = block_at(blocks_of(logs), 0)
    best, scaled = best_assignment(block), np.empty(slot_count(block))
    optimum = logs[linear_sum_assignment(logs, maximize=True)].sum()
    assert logs[np.arange(len(logs)), best.col_of_row].sum() == pytest.approx(optimum, rel=1e-11)
    assert scale(block, best.scaling, scaled) == pytest.approx(optimum, rel=1e-11)
    assert scaled.max() == pytest.approx(1, abs=1e-8)


@pytest.mark.parametrize("levels", [1, 2, 5])
def test_a_tied_expander_gets_an_assignment_that_its_duals_prove_best(levels):
    rng = np.random.default_rng(levels)
    matrix = families.regular(rng, 20_000)
    matrix.data = rng.integers(1, levels + 1, matrix.nnz).astype(float)
    block = block_at(split(problem_of(Weights(matrix))), 0)
    best, scaled = best_assignment(block), np.empty(slot_count(block))
    is_chosen = block.cols == np.repeat(best.col_of_row, np.diff(block.row_start))
    assert np.unique(best.col_of_row).size == is_chosen.sum() == best.col_of_row.size
    assert scale(block, best.scaling, scaled) == pytest.approx(block.logs[is_chosen].sum())
    assert scaled.max() == pytest.approx(1, abs=1e-10)


def test_layered_graph_does_not_trap_the_matching():
    # Each layer is a 2 x 2 block that also reaches the next: 2^2000 paths to a dead end.
    layers = sparse.kron(sparse.eye(2000) + sparse.eye(2000, k=1), np.ones((2, 2)), format="csr")
    assert split(problem_of(Weights(layers[:, ::-1]))).spans.size == 2000


@pytest.mark.parametrize("with_zeros", [[], [0], [5], [2, 3]])
def test_reading_plain_members_first_changes_no_block(with_zeros, monkeypatch):
    weights = np.random.default_rng(0).random((6, 4, 4))
    weights[with_zeros, 2:, :2] = 0
    expected = split(problem_of(Weights(weights)), False)
    monkeypatch.setattr("matperm._problem.split._FEWEST_SLOTS_TO_READ_FIRST", 0)
    blocks = split(problem_of(Weights(weights)), False)
    assert blocks.spans.size == 6 + len(with_zeros)
    assert blocks.spans.tolist() == expected.spans.tolist()
    for index in range(blocks.spans.size):
        np.testing.assert_equal(block_at(blocks, index), block_at(expected, index))
