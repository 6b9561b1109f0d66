import numpy as np
import pytest
from scipy import sparse

from benchmarks import families, known
from matperm import BudgetError, Exact, InfeasibleError, Weights, permanent, sample
from tests.brute_force import assignments, random_problem
from tests.methods.estimate.problems import chi_square_p_value, log_weights


def assert_frequencies_match(columns, marginals):
    """Each pair's count is binomial, so the squared scores average 1."""
    counts = np.zeros(marginals.shape)
    np.add.at(counts, (np.arange(columns.shape[1]), columns), 1)
    assert not counts[marginals < 1e-12].any()
    is_common = (len(columns) * marginals > 10) & (len(columns) * (1 - marginals) > 10)
    expected = len(columns) * marginals[is_common]
    scores = (counts[is_common] - expected) ** 2 / (expected * (1 - marginals[is_common]))
    assert scores.mean() == pytest.approx(1, abs=8 / np.sqrt(scores.size))
    assert scores.max() < 30


def test_draws_match_enumeration_for_every_form():
    rng, p_values = np.random.default_rng(0), []
    while len(p_values) < 100:
        problem = random_problem(rng, spread=1.0)
        if assignments(*problem):
            draws = sample(log_weights(*problem), 2000, rng=rng)
            assert draws.kind == "exact"
            m, n = problem[0].shape
            assert np.ma.isMaskedArray(draws.columns) == (problem[1] is not None or m > n)
            p_values.append(chi_square_p_value(np.ma.filled(draws.columns), problem))
    assert min(p_values) > 1e-4


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_blocks_and_forced_pairs_go_back_to_their_places(method):
    rng = np.random.default_rng(1)
    parts = [
        rng.random((3, 3)),
        np.triu(np.ones((5, 5))),
        rng.random((19, 19)),
        families.board(4, 20),
    ]
    matrix = sparse.csr_array(sparse.block_diag(parts))[rng.permutation(67)][:, rng.permutation(67)]
    draws = sample(matrix, 4000, method, rng=0)
    assert draws.kind == "exact"
    assert (np.sort(draws.columns) == np.arange(67)).all()
    assert_frequencies_match(draws.columns, permanent(matrix, marginals=True).marginals.toarray())


def test_near_exact_draws_have_the_known_marginals():
    draws = sample(families.board(32, 32), 400, "estimate", rng=0)
    assert draws.kind == "approximation"
    assert (np.sort(draws.columns) == np.arange(512)).all()
    assert_frequencies_match(draws.columns, known.board_marginals(32, 32))


def test_near_exact_draws_of_a_tall_partial_problem():
    weights = Weights(
        families.heavy(np.random.default_rng(2), 24)[:, :17], unmatched_rows=9, unmatched_cols=9
    )
    draws, truth = sample(weights, 3000, "estimate", rng=0), permanent(weights, marginals=True)
    assert draws.kind == "approximation"
    table = np.column_stack((truth.marginals, truth.unmatched_rows))
    assert_frequencies_match(draws.columns.filled(), table)


def test_members_of_a_stack_are_drawn_independently():
    stack = np.ones((2, 3, 4, 4))
    stack[1, 2] = np.eye(4)[::-1]
    draws = sample(stack, 500, rng=0)
    assert draws.columns.shape == (2, 3, 500, 4)
    assert (draws.columns[1, 2] == [3, 2, 1, 0]).all()
    assert (draws.columns[0, 0] == draws.columns[0, 1]).mean() == pytest.approx(0.25, abs=0.05)
    assert (
        repr(draws)
        == "<500 draws of 4 rows' columns for each member of a stack of shape (2, 3), exact>"
    )


@pytest.mark.parametrize("length", [2, 3, 10**6])
def test_an_unassigned_row_cannot_index_a_column(length):
    columns = sample([[1, 0], [0, 0], [0, 1]], 2).columns
    for index in (columns, columns[0], columns[:, 1], np.asarray(columns)):
        with pytest.raises(IndexError):
            np.arange(length)[index]
    assert columns.filled().tolist() == [[0, -1, 1]] * 2
    assert columns[0].filled().tolist() == [0, -1, 1]
    assert columns.tolist() == [[0, None, 1]] * 2


def test_a_seed_repeats_and_a_generator_moves_on():
    matrix, rng = np.ones((6, 6)), np.random.default_rng(0)
    np.testing.assert_array_equal(
        sample(matrix, 9, rng=5).columns, sample(matrix, 9, rng=5).columns
    )
    assert (sample(matrix, 9, rng=rng).columns != sample(matrix, 9, rng=rng).columns).any()


@pytest.mark.parametrize(
    ("shape", "size"), [((60, 60), 0), ((0, 3), 4), ((3, 0), 4), ((0, 2, 2), 4)]
)
def test_empty_requests(shape, size):
    assert sample(np.ones(shape), size).columns.shape == (*shape[:-2], size, shape[-2])


def test_errors_name_their_cause():
    with pytest.raises(InfeasibleError, match="stack member 1: no assignment exists"):
        sample([[[1, 1], [1, 1]], [[1, 0], [1, 0]]], 1)
    with pytest.raises(BudgetError, match="60 x 60"):
        sample(np.random.default_rng(0).random((60, 60)), 1, Exact(seconds=1))
    with pytest.raises(ValueError, match="bethe cannot draw"):
        sample(np.eye(2), 1, "bethe")
    with pytest.raises(ValueError, match="lower size"):
        sample(np.eye(2), 10**15)
    for size in (-1, 2.5, True):
        with pytest.raises(ValueError, match="size must be"):
            sample(np.eye(2), size)
