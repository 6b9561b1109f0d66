import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components, maximum_bipartite_matching

from benchmarks import families
from matperm import Weights
from matperm._algorithms.assignment.best import best_assignment, find_assignment
from matperm._algorithms.split import split
from matperm._problem.blocks import FREE, block_at, slot_count, slot_range
from matperm._problem.matching import match_rows
from matperm._problem.problem import problem_of
from matperm._problem.split import BadEntry
from matperm._runtime.work import Runner
from tests.brute_force import assignments, enumerate_logs, logs_of, random_problem


def scale(block, scaling, weights):
    """Write each slot's weight under the scaling, and return the log of what that took out."""
    rows = np.repeat(scaling.rows, np.diff(block.row_start))
    entries = block.logs - scaling.cols[block.cols] - rows
    lines = block.row_unmatched - scaling.rows, block.col_unmatched - scaling.cols
    weights[:] = np.exp(np.concatenate([entries, *lines]))
    return scaling.rows.sum() + scaling.cols.sum()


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


@pytest.mark.parametrize("n", [9, 62, 63, 64, 150])
def test_a_stacks_blocks_are_scipys_strong_components(n):
    rng = np.random.default_rng(n)
    stack = rng.random((40, n, n)) < rng.uniform(0.5, 3, (40, 1, 1)) / n
    for pattern in stack[5:]:
        pattern[np.arange(n), rng.permutation(n)] = True
    blocks = split(problem_of(Weights(stack)))
    for member, pattern in enumerate(stack):
        owner = maximum_bipartite_matching(sparse.csr_array(pattern))
        assert blocks.members[member]["feasible"] == (owner >= 0).all()
        count, label = connected_components(pattern[owner], connection="strong")
        groups = [np.flatnonzero(label == k).tolist() for k in range(count * (owner >= 0).all())]
        found = []
        for index in np.flatnonzero(blocks.spans["member"] == member):
            stop, n_cols = slot_range(blocks, index)[1], blocks.spans[index]["n_cols"]
            found.append((blocks.positions[stop - n_cols : stop] - n * (n + 1)).tolist())
        assert sorted(found) == sorted(cols for cols in groups if len(cols) > 1)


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


def nearly_square(rng, shape, **unmatched):
    return Weights(families.particles(rng, max(shape))[: shape[0], : shape[1]], **unmatched)


def some_optional(rng, size):
    return rng.random(size) * (rng.random(size) < 0.5)


LARGE_BLOCKS = {
    "dense": lambda rng: Weights(families.heavy(rng, 600)),
    "dense with zeros": lambda rng: Weights(rng.random((600, 600)).round(1)),
    "wide": lambda rng: Weights(rng.random((400, 700))),
    "tall": lambda rng: Weights(rng.random((700, 400))),
    "wide product": lambda rng: Weights(np.outer(rng.random(450), rng.random(460)), log=True),
    "tall product": lambda rng: Weights(np.outer(rng.random(460), rng.random(450)), log=True),
    "particles": lambda rng: Weights(families.particles(rng, 40_000, 0.5)),
    "sparse and tall": lambda rng: nearly_square(rng, (3000, 2900)),
    "optional": lambda rng: nearly_square(rng, (3000, 3000), unmatched_rows=0.3, unmatched_cols=1),
    "seldom missed": lambda rng: nearly_square(
        rng, (3000, 3000), unmatched_rows=1e-9, unmatched_cols=1e-9
    ),
    "partly optional": lambda rng: nearly_square(
        rng,
        (3000, 3000),
        unmatched_rows=some_optional(rng, 3000),
        unmatched_cols=some_optional(rng, 3000),
    ),
}


@pytest.mark.parametrize("name", LARGE_BLOCKS)
def test_duals_prove_a_large_assignment_best_and_threads_change_no_bit(name):
    problem, found = problem_of(LARGE_BLOCKS[name](np.random.default_rng(0))), []
    for runner in (Runner(1), Runner(3)):
        blocks = split(problem, False, runner)
        block = block_at(blocks, blocks.spans["n_entries"].argmax())
        found.append((block, best := best_assignment(block, runner)))
    np.testing.assert_equal(*found)
    np.testing.assert_equal(find_assignment(block, np.zeros(1, np.int32)), best)
    is_chosen = block.cols == np.repeat(best.col_of_row, np.diff(block.row_start))
    takers = np.bincount(block.cols[is_chosen], minlength=block.col_unmatched.size)
    assert takers.max() == 1
    is_used = np.r_[is_chosen, best.col_of_row == FREE, takers == 0]
    scale(block, best.scaling, scaled := np.empty(slot_count(block)))
    assert scaled.max() == pytest.approx(1, abs=1e-10)
    assert scaled[is_used].min() == pytest.approx(1, abs=1e-10)
    assert is_used[: block.logs.size + block.row_unmatched.size].sum() == best.col_of_row.size


@pytest.mark.parametrize("log", [-30, -1e9, -1e30])
def test_a_low_unmatched_weight_that_is_not_used_costs_no_digits(log):
    logs = np.random.default_rng(0).normal(size=(30, 30))
    block = block_at(blocks_of(logs, np.full(30, log), np.full(30, log)), 0)
    optimum = logs[linear_sum_assignment(logs, maximize=True)].sum()
    taken_out = scale(block, best_assignment(block).scaling, np.empty(slot_count(block)))
    assert taken_out == pytest.approx(optimum, abs=1e-11)


def test_a_bad_entry_is_found_by_any_thread():
    weights = np.ones((700, 700))
    weights[600, 5] = -1
    with pytest.raises(BadEntry):
        split(problem_of(Weights(weights)), False, Runner(2))


def matched(pattern):
    """The number of pairs that the matching finds."""
    owner, flag = np.full(pattern.shape[1], FREE, np.int32), np.zeros(1, np.int32)
    row_start, cols = pattern.indptr.astype(np.int32), pattern.indices.astype(np.int32)
    left, taken = match_rows(row_start, cols, owner, flag), np.flatnonzero(owner != FREE)
    assert pattern[owner[taken], taken].all()
    assert np.unique(owner[taken]).size == taken.size == pattern.shape[0] - left
    return taken.size


@pytest.mark.parametrize("shape", [(1500, 1500), (1000, 1500), (1500, 1000)])
@pytest.mark.parametrize("degree", [1, 2.7, 8])
def test_the_matching_is_as_large_as_scipys(shape, degree):
    pattern = sparse.csr_array(np.random.default_rng(0).random(shape) < degree / 1500)
    assert matched(pattern) == np.count_nonzero(maximum_bipartite_matching(pattern) >= 0)


def test_the_matching_finds_the_long_paths_of_a_shuffled_board():
    rows, cols = np.random.default_rng(0).permuted(np.tile(np.arange(5000), (2, 1)), axis=1)
    assert matched(families.board(100, 100)[rows][:, cols]) == 5000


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
