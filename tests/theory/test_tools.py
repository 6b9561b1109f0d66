"""matperm.theory, against enumeration and closed forms."""

import itertools
import math

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import block_diag

from matperm import (
    Bethe,
    ConvergenceError,
    InfeasibleError,
    ModifiedBethe,
    Weights,
    WeightsError,
    permanent,
    theory,
)
from matperm.theory import Beliefs
from tests.brute_force import enumerate_weights, random_problem
from tests.methods.belief.slow_sum_product import modified_bethe


def positive(n, seed=0):
    return np.random.default_rng(seed).uniform(0.2, 1, (n, n))


def with_zeros(seed):
    """Often several blocks, with forced entries on and off the diagonal."""
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 8)
    allowed = (rng.random((n, n)) < rng.choice([0.1, 0.3, 0.6])) | np.eye(n, dtype=bool)
    return (allowed * rng.lognormal(size=(n, n)))[:, rng.permutation(n)]


def after(sweeps, run):
    return next(itertools.islice(run, sweeps, None))


def test_eta_is_in_bits_for_each_row():
    # The Bethe permanent of the n x n ones is n^n (1 - 1/n)^(n (n - 1)).
    bethe = 5**5 * 0.8**20
    assert theory.eta(np.ones((5, 5)), "bethe") == pytest.approx(math.log2(120 / bethe) / 5)
    assert theory.eta(positive(5), "exact") == 0


def test_eta_takes_stacks_and_rectangles():
    stack = np.random.default_rng(1).random((2, 3, 3, 5))
    exact = [[enumerate_weights(matrix).log_value for matrix in row] for row in stack]
    expected = (exact - permanent(stack, "bethe").log_value) / (3 * math.log(2))
    np.testing.assert_allclose(theory.eta(stack, Bethe()), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(30))
def test_reordered_is_what_permanent_works_on(seed):
    matrix = with_zeros(seed)
    if seed % 2:
        matrix = np.sign(matrix)  # Many ties
    result, n = theory.reordered(matrix), len(matrix)
    assert sorted(result.T.tolist()) == sorted(matrix.T.tolist())
    best = matrix[np.arange(n), list(itertools.permutations(range(n)))].prod(axis=1).max()
    assert result.diagonal().prod() == pytest.approx(best)
    assert permanent(result, ModifiedBethe(reorder=False)).log_value == pytest.approx(
        permanent(matrix, "modified_bethe").log_value, abs=1e-6
    )


def test_fixed_point_agrees_with_enumerated_sum_product():
    matrix = positive(5)
    log_value, marginals = modified_bethe(matrix)
    beliefs = theory.fixed_point(matrix)
    np.testing.assert_allclose(beliefs.marginals, marginals, atol=1e-7)
    assert theory.free_energy(matrix, beliefs) == pytest.approx(-log_value, abs=1e-7)


@pytest.mark.parametrize("seed", range(40))
def test_fixed_point_puts_blocks_back_together(seed):
    matrix = with_zeros(seed)
    beliefs = theory.fixed_point(matrix)
    result = permanent(matrix, ModifiedBethe(reorder=False), marginals=True)
    assert beliefs.violation < 1e-7
    np.testing.assert_allclose(beliefs.marginals, result.marginals, atol=1e-6)
    assert theory.free_energy(matrix, beliefs) == pytest.approx(-result.log_value, abs=1e-6)


def test_beliefs_are_exact_on_a_tree():
    matrix = np.array([[1.0, 2, 0], [3, 4, 5], [0, 6, 7]])
    stay, left, right = np.array([28, 42, 30]) / 100
    beliefs = theory.fixed_point(sparse.csr_array(matrix))
    np.testing.assert_allclose(beliefs.nodes[1], np.diag([left, stay, right]), atol=1e-8)
    np.testing.assert_allclose(beliefs.edges[0, 1], [[1 - left, 0], [0, left]], atol=1e-8)
    assert theory.exact_ratio(matrix, beliefs) == pytest.approx(1)


def test_a_permutation_has_its_weight_and_no_entropy():
    matrix, vertex = positive(4), Beliefs.of_permutation([1, 2, 0, 3])
    weight = matrix[0, 1] * matrix[1, 2] * matrix[2, 0] * matrix[3, 3]
    assert theory.free_energy(matrix, vertex) == pytest.approx(-math.log(weight))
    assert vertex.nodes[0, 1, 2] == vertex.edges[0, 1, 1, 0] == vertex.edges[0, 2, 0, 1] == 1
    assert theory.free_energy(np.eye(4), vertex) == math.inf


def test_transfer_matrix_has_the_closed_form_spectrum():
    for matrix in np.random.default_rng(2).lognormal(size=(20, 3, 3)):
        total = math.exp(enumerate_weights(matrix).log_value)
        cycles = matrix[[0, 1, 2], [[1, 2, 0], [2, 0, 1]]].prod(axis=1)
        expected = [*cycles, *np.roots([1, cycles.sum() - total, -cycles.prod()])]
        found = np.linalg.eigvals(theory.transfer_matrix(matrix))
        np.testing.assert_allclose(np.sort(found), np.sort(expected), atol=1e-9 * total)
        assert theory.transfer_eigenvalue(matrix) == pytest.approx(max(expected))


@pytest.mark.parametrize(("n", "expected"), [(3, range(1)), (4, range(10, 50)), (5, range(40, 61))])
def test_exact_ratio_is_right_or_refuses(n, expected):
    answered = 0
    for matrix in np.random.default_rng(n).random((60, n, n)):
        beliefs = theory.fixed_point(matrix)
        try:
            ratio = theory.exact_ratio(matrix, beliefs)
        except ValueError:
            continue
        answered += 1
        truth = enumerate_weights(matrix).log_value + theory.free_energy(matrix, beliefs)
        assert math.log(ratio) == pytest.approx(truth, abs=1e-6)
    assert answered in expected


@pytest.mark.parametrize("method", ["bethe", "modified_bethe", ModifiedBethe(damping=0.3)])
@pytest.mark.parametrize("seed", range(12))
def test_free_energy_by_sweep_ends_at_the_answer(method, seed):
    logs, rows, cols = random_problem(np.random.default_rng(seed), largest=7)
    weights = Weights(logs, log=True, unmatched_rows=rows, unmatched_cols=cols)
    log_value = permanent(weights, method).log_value
    if log_value == -math.inf:
        with pytest.raises(InfeasibleError):
            theory.free_energy_by_sweep(weights, method)
    else:
        assert theory.free_energy_by_sweep(weights, method)[-1] == pytest.approx(
            -log_value, abs=1e-6
        )


def test_free_energy_by_sweep_follows_each_sweep_of_each_block():
    matrix = block_diag(positive(5), 3.0, positive(2))
    energies = theory.free_energy_by_sweep(matrix, Bethe(max_sweeps=3))
    assert energies.shape == (3,)
    for sweeps, energy in enumerate(energies, 1):
        with pytest.raises(ConvergenceError) as stopped:
            permanent(matrix, Bethe(max_sweeps=sweeps))
        assert energy == pytest.approx(-stopped.value.result.log_value)


@pytest.mark.parametrize("init", ["uniform", "random", (1, 2, 3, 4, 0)])
def test_parallel_sweeps_reach_the_same_fixed_point(init):
    matrix = positive(5)
    last = after(300, theory.parallel_sweeps(matrix, damping=0.3, init=init, rng=0))
    assert last.free_energy == pytest.approx(-modified_bethe(matrix)[0])
    np.testing.assert_allclose(last.beliefs.nodes, theory.fixed_point(matrix).nodes, atol=1e-7)


def test_parallel_sweeps_start_at_the_vertex_and_can_end_at_one():
    cycle = Beliefs.of_permutation([1, 2, 0])
    first = after(0, theory.parallel_sweeps(positive(3), init=[1, 2, 0]))
    np.testing.assert_allclose(first.beliefs.nodes, cycle.nodes, atol=1e-5)
    last = after(1000, theory.parallel_sweeps(1 + 9 * cycle.marginals))
    np.testing.assert_allclose(last.beliefs.nodes, cycle.nodes, atol=1e-12)
    assert last.free_energy == pytest.approx(-math.log(1000))


def test_unconverged_beliefs_come_with_the_error():
    with pytest.raises(ConvergenceError, match="after 1 sweeps") as stopped:
        theory.fixed_point(positive(5), max_sweeps=1)
    with pytest.raises(ValueError, match="miss the local marginal polytope"):
        theory.free_energy(positive(5), stopped.value.result)


ONES = np.ones((3, 3))
VERTEX = Beliefs.of_permutation([0, 1, 2])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: theory.eta(np.zeros((2, 2))), InfeasibleError, "row"),
        (lambda: theory.fixed_point(np.zeros((2, 2))), InfeasibleError, "row"),
        (lambda: theory.parallel_sweeps(np.zeros((2, 2))), InfeasibleError, "row"),
        (lambda: theory.fixed_point(np.ones((2, 3))), WeightsError, "square"),
        (lambda: theory.fixed_point(Weights(ONES, log=True)), WeightsError, "plain"),
        (lambda: theory.fixed_point(np.ones((201, 201))), WeightsError, "200 rows"),
        (lambda: theory.fixed_point(ONES, reorder=True), TypeError, "reordered"),
        (lambda: theory.transfer_matrix(-ONES), WeightsError, r"entry \(0, 0\)"),
        (lambda: theory.transfer_matrix(np.eye(4)), WeightsError, "3 x 3"),
        (lambda: theory.transfer_matrix(1e200 * ONES), WeightsError, "rescale"),
        (lambda: theory.parallel_sweeps(1e200 * ONES), WeightsError, "rescale"),
        (lambda: theory.parallel_sweeps(ONES, damping=1), ValueError, "damping"),
        (lambda: theory.parallel_sweeps(ONES, init=[0, 1]), ValueError, "init"),
        (lambda: theory.free_energy(np.eye(2), VERTEX), ValueError, "2 rows"),
        (lambda: theory.free_energy(ONES, Beliefs(np.nan * VERTEX.nodes)), ValueError, "polytope"),
        (lambda: theory.free_energy(ONES, Beliefs(2 * VERTEX.nodes)), ValueError, "polytope"),
        (lambda: theory.free_energy_by_sweep(ONES, "exact"), ValueError, "no sweeps"),
        (lambda: theory.free_energy_by_sweep([ONES, ONES]), WeightsError, "stack"),
        (lambda: theory.exact_ratio(np.eye(10), VERTEX), ValueError, "at most 9"),
        (lambda: theory.exact_ratio(ONES, VERTEX), ValueError, "stationary"),
        (lambda: Beliefs(ONES), ValueError, "shape"),
        (lambda: Beliefs.of_permutation([0, 0]), ValueError, "permutation"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
