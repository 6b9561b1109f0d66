"""Each algorithm by itself, against enumeration."""

import collections
import pickle

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.stats import chisquare

from matperm import Weights, permanent
from matperm._algorithms.exact.glynn.candidate import partial_candidate
from matperm._algorithms.exact.quick import Draws, cheap_work, draw_cheap_blocks
from matperm._algorithms.exact.subsets.candidate import Subsets
from matperm._algorithms.exact.tree import graph, search
from matperm._algorithms.exact.tree.candidate import TreeCandidate
from matperm._algorithms.exact.tree.instructions import instructions_of
from matperm._algorithms.exact.tree.leaves import wide_leaves
from matperm._algorithms.exact.tree.run import TreeRun
from matperm._algorithms.interface import COUNT, DRAWS, MARGINALS, VALUE, Goal, OpenBlock, Rough
from matperm._algorithms.split import split
from matperm._planning import machine, table
from matperm._planning.quick import block_allowance
from matperm._problem.blocks import slot_logs
from matperm._problem.problem import problem_of
from matperm._runtime.work import SERIAL, Runner
from tests.brute_force import assignments, enumerate_logs, random_problem
from tests.methods.exact.references import integer_permanent


def as_weights(logs, rows=None, cols=None):
    return Weights(logs, log=True, unmatched_rows=rows, unmatched_cols=cols)


def blocks_of(weights):
    blocks = split(problem_of(weights))
    return [OpenBlock(blocks, index) for index in range(blocks.spans.size)]


def logs_in(block):
    logs = np.full((block.row_unmatched.size, block.col_unmatched.size), -np.inf)
    rows = np.repeat(np.arange(len(logs)), np.diff(block.row_start))
    logs[rows, block.cols] = block.logs
    return logs, rows


def twins_in(block):
    return graph.twins_of(block, slot_logs(block).view(np.int64))


class ShortProbe:
    """It lets every algorithm look, and leaves a tree's trial paused."""

    has_candidate = False

    def affords(self, work):
        return True

    def allowance(self, operation):
        return 20_000


def options(opened, goal):
    """By name, the candidate of every algorithm in the table that runs on this block itself."""
    found = {}
    for algorithm in table.exact_algorithms(goal.name):
        candidate = table.load(algorithm.entry)(opened, goal, ShortProbe())
        if isinstance(candidate, Rough):
            candidate = candidate.refined(ShortProbe())
        if candidate and candidate.pieces is None:
            assert 0 <= machine.seconds_of(candidate.probed) <= machine.seconds_of(candidate.work)
            found[algorithm.name] = pickle.loads(pickle.dumps(candidate))
    return found.items()


def with_repeats(rng, logs, rows, cols):
    i, j = (rng.integers(0, size, size + 1) for size in logs.shape)
    return logs[np.ix_(i, j)], *((None, None) if rows is None else (rows[i], cols[j]))


def problems(seed, number):
    rng = np.random.default_rng(seed)
    for index in range(number):
        problem = random_problem(rng, 4 + index % 2, rng.choice([1.0, 30.0, 1000.0]))
        yield problem if index % 2 else with_repeats(rng, *problem)
    for shape in [(7, 7), (5, 7), (8, 4), (7, 6), (7, 8)]:
        yield np.where(rng.random(shape) < 0.8, rng.standard_normal(shape), -np.inf), None, None


def test_the_public_call_agrees_with_enumeration():
    for problem in problems(0, 300):
        truth = enumerate_logs(*problem)
        feasible = truth.log_value > -np.inf
        result = permanent(as_weights(*problem), "exact", marginals=feasible)
        assert result.log_value == pytest.approx(truth.log_value, rel=1e-15, abs=1e-12)
        assert result.log_interval[0] <= truth.log_value <= result.log_interval[1]
        for name in ("marginals", "unmatched_rows", "unmatched_cols") if feasible else ():
            np.testing.assert_allclose(getattr(result, name), getattr(truth, name), atol=1e-11)
            assert (getattr(result, name) >= 0).all()


@pytest.mark.parametrize("marginals", [False, True])
def test_every_algorithm_agrees_with_enumeration(marginals):
    seen = set()
    for opened in (opened for p in problems(1, 200) for opened in blocks_of(as_weights(*p))):
        block = opened.block
        logs, rows = logs_in(block)
        truth = enumerate_logs(logs, block.row_unmatched, block.col_unmatched)
        by_slot = np.concatenate([truth.marginals[rows, block.cols], *truth[2:]])
        for name, option in options(opened, Goal(MARGINALS if marginals else VALUE)):
            seen.add(name)
            answer = option.run(SERIAL)
            if answer is None and name == "rooks" and marginals:
                continue  # Its quadrature is for larger blocks, and says so.
            assert abs(answer.log_value - truth.log_value) <= answer.below < 1e-10
            if marginals:
                np.testing.assert_allclose(answer.marginals, by_slot, atol=1e-11)
    assert seen == {"glynn", "partial glynn", "subsets", "planar", "rooks", "tree"}


def test_every_algorithm_counts():
    rng, seen = np.random.default_rng(7), set()
    for shape in [(8, 8), (7, 9), (9, 4), (3, 3)] * 4:
        matrix, *lines = (
            rng.integers(2 ** int(rng.choice([2, 40, 64])) - 1, size=size, dtype=np.uint64) + 1
            for size in (shape, *shape)
        )
        lines = (
            lines if rng.random() < 0.5 else [np.full(n, n > min(shape), np.uint64) for n in shape]
        )
        (opened,) = blocks_of(Weights(matrix, unmatched_rows=lines[0], unmatched_cols=lines[1]))
        opened.integers = np.concatenate([matrix.ravel(), *lines])
        for name, option in options(opened, Goal(COUNT)):
            seen.add(name)
            assert option.run(SERIAL) == integer_permanent(matrix, *lines)
    assert seen == {"glynn", "subsets", "tree"}


def draw_problems():
    rng = np.random.default_rng(2)
    band = np.where(abs(np.subtract.outer(range(7), range(7))) < 2, rng.random((7, 7)), -np.inf)
    yield band, None, None
    yield rng.random((2, 2)), None, None
    yield band[:5], None, None
    yield band[:, :5], None, None
    yield rng.random((2, 4)), rng.random(2), np.array([0, -np.inf, 0.5, 1])
    yield rng.random((2, 2))[np.ix_([0, 1, 0, 0], [0, 1, 1])], np.zeros(4), np.zeros(3)


@pytest.mark.parametrize("problem", list(draw_problems()))
def test_draws_follow_the_weights_for_any_workers(problem):
    (opened,), size = blocks_of(as_weights(*problem)), 40_000
    block, opened.seed = opened.block, np.random.SeedSequence(3)
    found = dict(assignments(logs_in(block)[0], block.row_unmatched, block.col_unmatched))
    expected = np.exp(list(found.values()))
    for _, option in options(opened, Goal(DRAWS, size)):
        columns = option.run(SERIAL)
        tally = collections.Counter(map(tuple, columns.tolist()))
        assert set(tally) <= set(found)
        observed = [tally[chosen] for chosen in found]
        assert chisquare(observed, size * expected / expected.sum()).pvalue > 1e-4
        assert np.array_equal(columns, option.run(Runner(3)))


def test_cheap_blocks_are_priced_and_drawn_in_one_loop():
    rng = np.random.default_rng(4)
    small = rng.random((2, 3))
    blocks = split(problem_of(Weights(block_diag(rng.random((30, 30)), small))))
    costs, drawn = cheap_work(blocks, False, block_allowance(1e-3)), np.zeros(2, bool)
    columns = np.empty((40_000, blocks.row_start.size), np.int32)
    draw_cheap_blocks(blocks, (0, 2), block_allowance(1e-3), rng, Draws(drawn, columns))
    assert drawn.tolist() == np.isfinite(costs).tolist() == [False, True]
    ours = columns[:, blocks.spans[1]["row"] :][:, :2]
    shares = (ours[:, :, None] == np.arange(3)).mean(axis=0)
    np.testing.assert_allclose(shares, enumerate_logs(np.log(small)).marginals, atol=0.01)


def test_annealed_trees_agree_with_subsets():
    rng, improved = np.random.default_rng(5), 0
    for trial in range(40):
        shape = rng.integers(9, 15, 2)
        logs = np.where(rng.random(shape) < 0.45, 20 * rng.standard_normal(shape), -np.inf)
        lines = [rng.standard_normal(size) if trial % 3 else None for size in shape]
        problem = with_repeats(rng, logs, *lines) if trial % 2 else (logs, *lines)
        for opened in blocks_of(as_weights(*problem)):
            guess, _ = search.first_guess(opened.block, twins_in(opened.block))
            tree, _ = search.improve(guess._replace(work=2e9), 1e7)
            improved += not np.array_equal(tree.children, guess.children)
            leaves = wide_leaves(opened.block, tree.graph)
            run = TreeRun(tree, instructions_of(tree), leaves, keep=True)
            ours = TreeCandidate(opened, Goal(MARGINALS), trial=run).run(SERIAL)
            theirs = Subsets(opened, Goal(MARGINALS)).run(SERIAL)
            assert abs(ours.log_value - theirs.log_value) <= min(ours.below, theirs.below)
            np.testing.assert_allclose(ours.marginals, theirs.marginals, atol=1e-12)
    assert improved > 20


def test_the_partial_formula_agrees_with_subsets():
    rng, tried = np.random.default_rng(6), 0
    for trial in range(150):
        shape, sigma = rng.permutation([rng.integers(7, 13), rng.integers(7, 40)]), 3 ** (trial % 4)
        logs = np.where(rng.random(shape) < 0.8, sigma * rng.standard_normal(shape), -np.inf)
        lines = [
            np.where(rng.random(size) < share, rng.normal(rng.normal(0, 5), sigma, size), -np.inf)
            for size, share in zip(shape, rng.choice([0.3, 1, 1], 2), strict=True)
        ]
        goal = Goal(MARGINALS if trial % 3 else VALUE)
        for opened in blocks_of(as_weights(logs, *lines) if trial % 5 else as_weights(logs)):
            if option := partial_candidate(opened, goal, ShortProbe()):
                tried += 1
                ours, theirs = option.run(SERIAL), Subsets(opened, goal).run(SERIAL)
                assert abs(ours.log_value - theirs.log_value) <= min(ours.below, 1e-11)
                if goal.marginals:
                    np.testing.assert_allclose(ours.marginals, theirs.marginals, atol=1e-12)
                    assert not ours.marginals[slot_logs(opened.block) == -np.inf].any()
    assert tried > 80


def test_lines_that_only_hash_alike_are_not_merged(monkeypatch):
    def collide(block, labels, twin, depth):
        twin[:] = [0, 0, 2, 3, 3, 0]
        return True

    monkeypatch.setattr(graph, "_match_hashes", collide)
    for matrix in ([[1, 2, 3], [1, 2, 4], [5, 6, 7]], [[1, 1, 1], [1, 1, 0], [5, 6, 7]]):
        (opened,) = blocks_of(Weights(matrix))
        assert twins_in(opened.block).tolist() == list(range(6))
