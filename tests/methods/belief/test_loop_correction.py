import math
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from benchmarks import families, known
from benchmarks.hard_cases import KINDS, hard_case
from matperm import ConvergenceError, LoopCorrected, Weights, permanent
from matperm._algorithms.bethe.answer import MODIFIED
from matperm._algorithms.bethe.propagation import Propagation
from matperm._algorithms.loop_correction import determinant, edges, fronts
from matperm._algorithms.loop_correction.pivots import UNSATURATED

TIGHT = LoopCorrected(tol=1e-12)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def scene(rng, tracks, density):
    matrix, missed = families.scene(rng, tracks, density)
    return Weights(matrix, unmatched_rows=missed, unmatched_cols=1)


@pytest.fixture
def thin(monkeypatch):
    """Send every block down the path for large ones, keeping only edges of this strength."""

    def force(threshold):
        monkeypatch.setattr("matperm._planning.propagation.correct_quickly", lambda *_: None)
        package = "matperm._algorithms.loop_correction"
        monkeypatch.setattr(f"{package}.answer.fits_one_front", lambda _: False)
        monkeypatch.setattr(f"{package}.thinning._THRESHOLDS", (threshold,))
        monkeypatch.setattr(f"{package}.thinning.most_work", lambda *_: np.inf)

    return force


def slow_log_determinant(theta, unmatched):
    """log det(I - J), from central differences of a parallel sweep in the logs of the messages."""
    n = len(theta)
    off = ~np.eye(n, dtype=bool)

    def sweep(logs):
        heard = np.zeros((3, n, n))  # [part, receiver, sender]
        heard[:, off] = np.exp(logs).reshape(3, -1)
        own = np.array([np.full(n, unmatched), np.full(n, unmatched), theta.diagonal()])
        out, into, closed = (own + heard.sum(axis=2))[:, :, None] - heard
        total = closed + out * into
        sent = [theta.T * out / total, theta * into / total, theta * theta.T * closed / total**2]
        return np.log(np.transpose(sent, (0, 2, 1))[:, off]).ravel()

    logs = np.zeros(3 * n * (n - 1))
    for _ in range(2000):
        logs = (logs + sweep(logs)) / 2
    steps = 1e-5 * np.eye(logs.size)
    jacobian = np.array([sweep(logs + step) - sweep(logs - step) for step in steps]) / 2e-5
    return np.linalg.slogdet(np.eye(logs.size) - jacobian)[1]


@pytest.mark.parametrize(("n", "unmatched"), [(3, 0.3), (5, 0.1), (15, 0.2)])
def test_the_determinant_is_the_numerical_jacobians(n, unmatched):
    theta = np.random.default_rng(n).uniform(0.1, 1, (n, n))
    np.fill_diagonal(theta, 1.0)
    opened = known.largest_open_block(
        Weights(theta, unmatched_rows=unmatched, unmatched_cols=unmatched)
    )
    run = Propagation(opened, MODIFIED._replace(tol=1e-12))
    assert run.converge()
    model = edges.linearised(run.graph, run.messages)
    matrix = determinant.new_matrix(n, model.edges.size)
    factors = determinant.dense_factors(model, np.empty(n, np.int32))
    found = edges.assemble(model, matrix) + fronts.factorise(
        matrix, np.full(n, UNSATURATED), factors
    )
    assert found == pytest.approx(slow_log_determinant(theta, unmatched), abs=1e-6)


def check_gradient(matrix, unmatched=None):
    rng = np.random.default_rng(0)
    steps = [rng.normal(size=shape) for shape in (matrix.shape, *matrix.shape)]
    steps[1:] = [step * bool(unmatched) for step in steps[1:]]

    def solve(length):
        rows, cols = (unmatched and unmatched * np.exp(length * step) for step in steps[1:])
        moved = matrix * np.exp(length * steps[0])
        return permanent(
            Weights(moved, unmatched_rows=rows, unmatched_cols=cols), TIGHT, marginals=True
        )

    result = solve(0)
    marginals = result.marginals, result.unmatched_rows, result.unmatched_cols
    slope = sum((part * step).sum() for part, step in zip(marginals, steps, strict=True))
    assert (solve(1e-5).log_value - solve(-1e-5).log_value) / 2e-5 == pytest.approx(slope, abs=1e-5)


GRADIENT_CASES = {
    "circulating": (lambda rng: families.uniform(rng, 20), None),
    "heavy": (lambda rng: families.heavy(rng, 30), None),
    "frozen": (lambda rng: families.blocks(rng, 9, 3), None),
    "partial": (lambda rng: families.heavy(rng, 12), 0.3),
    "rectangular": (lambda rng: rng.random((9, 13)), None),
}


@pytest.mark.parametrize("threshold", [None, 0, 0.08, np.inf])
@pytest.mark.parametrize("name", GRADIENT_CASES)
def test_marginals_are_the_gradient(name, threshold, thin):
    make, unmatched = GRADIENT_CASES[name]
    if threshold is not None:
        thin(threshold)
    check_gradient(make(np.random.default_rng(1)), unmatched)


@pytest.mark.parametrize("seed", [1, 3])  # With the other seeds it goes below 0, and is clipped.
def test_the_gradient_holds_where_flow_only_just_circulates(seed):
    check_gradient(families.uniform(np.random.default_rng(seed), 5))


def test_the_gradient_passes_through_many_fronts():
    rng = np.random.default_rng(0)
    board = families.board(24, 24).toarray()
    check_gradient(board * rng.uniform(0.7, 1, board.shape))


@pytest.mark.parametrize("make", [families.uniform, families.heavy, families.regular])
@pytest.mark.parametrize("threshold", [1e-3, 0.05, np.inf])
def test_the_hub_stands_in_for_an_expanders_weak_edges(make, threshold, thin):
    matrix = make(np.random.default_rng(0), 120)
    whole = permanent(matrix, "loop_corrected").log_value
    thin(threshold)
    assert permanent(matrix, "loop_corrected").log_value == pytest.approx(whole, abs=0.15)


@pytest.mark.parametrize("degree", [3, 4, 6])
def test_the_hub_is_right_on_average_for_a_random_graph(degree, thin):
    matrices = [families.regular(np.random.default_rng(seed), 150, degree) for seed in range(16)]
    whole = [permanent(matrix, "loop_corrected").log_value for matrix in matrices]
    thin(np.inf)
    thinned = [permanent(matrix, "loop_corrected").log_value for matrix in matrices]
    assert np.mean(thinned) == pytest.approx(np.mean(whole), abs=0.05)


def test_exact_on_trees_and_rings():
    rng = np.random.default_rng(0)
    path = np.diag(rng.random(9)) + np.diag(rng.random(8), 1)
    cases = [np.ones((2, 2)), rng.random((1, 5)), np.kron(np.eye(4), np.ones((2, 2)))]
    cases += [Weights(a, unmatched_rows=0.3, unmatched_cols=2) for a in (rng.random((2, 2)), path)]
    cases += [np.eye(n) + 0.9 * np.roll(np.eye(n), 1, axis=1) for n in (3, 8, 300)]
    for weights in cases:
        found, exact = (permanent(weights, m, marginals=True) for m in (TIGHT, "exact"))
        assert found.log_value == pytest.approx(exact.log_value, abs=1e-8)
        np.testing.assert_allclose(found.marginals, exact.marginals, atol=1e-7)


@pytest.mark.parametrize(
    ("make", "in_value", "in_marginals"),
    [
        (lambda rng: families.uniform(rng, 18), 1 / 50, 1 / 5),
        (lambda rng: families.heavy(rng, 20), 1 / 50, 1 / 5),
        (lambda rng: families.particles(rng, 20, 1), 1 / 20, 1 / 4),
        (lambda rng: families.particles(rng, 20, 0.5), 1 / 5, 1 / 2),
        (lambda rng: families.particles(rng, 40, 0.3), 1 / 2, 1),
        (lambda rng: scene(rng, 40, 0.1), 1 / 10, 1 / 3),
        (lambda rng: families.blocks(rng, 18), 1 / 10, 1 / 3),
        (lambda rng: abs(families.aztec(rng.integers(4, 8))), 1 / 5, 1),
    ],
)
def test_errors_are_a_fraction_of_the_modified_methods(make, in_value, in_marginals):
    errors = np.zeros((2, 2))
    for seed in range(5):
        weights = make(np.random.default_rng(seed))
        exact = permanent(weights, "exact", marginals=True)
        for method, row in zip(("modified_bethe", "loop_corrected"), errors, strict=True):
            found = permanent(weights, method, marginals=True)
            off = abs(dense(found.marginals) - dense(exact.marginals)).max(axis=1).mean()
            row += abs(found.log_value - exact.log_value), off
    assert (errors[1] <= errors[0] * (in_value, in_marginals)).all()


def marginal_errors(weights):
    """The modified method's and the corrected one's, by member."""
    exact = permanent(weights, "exact", marginals=True).marginals
    found = (permanent(weights, m, marginals=True) for m in ("modified_bethe", "loop_corrected"))
    return [abs(result.marginals - exact).max(axis=-1).mean(axis=-1) for result in found]


@pytest.mark.parametrize(("n", "sigma"), [(5, 1), (7, 2), (10, 3), (14, 5)])
def test_marginals_gain_on_both_sides_of_the_onset_of_circulation(n, sigma):
    logs = sigma * np.random.default_rng(n).standard_normal((400, n, n))
    modified, corrected = marginal_errors(Weights(logs, log=True))
    assert corrected.mean() < 0.3 * modified.mean()
    assert (corrected > modified).mean() <= 0.02


def test_marginals_gain_as_a_strong_diagonal_melts():
    noise = np.random.default_rng(0).random((16, 16))
    modified, corrected = marginal_errors(
        np.eye(16) + np.linspace(0.02, 0.5, 100)[:, None, None] * noise
    )
    assert (corrected < modified).all()


def test_marginals_gain_at_the_very_onset():
    noise = np.random.default_rng(0).random((4, 4))
    modified, corrected = marginal_errors(1 + np.logspace(-12, -2, 11)[:, None, None] * noise)
    assert (corrected < modified / 2).all()


def tied_ring(n, chord=0.0):
    ring = np.eye(n) + np.roll(np.eye(n), 1, axis=1)
    ring[0, n // 2] = chord
    return ring


@pytest.mark.parametrize("n", [6, 30, 400])
def test_a_tied_ring_with_a_chord_gains_in_value(n):
    chords = np.logspace(-5, 0, 21)
    rings = [tied_ring(n, chord) for chord in chords]
    modified, corrected = (
        abs(permanent(rings, method).log_value - np.log(2 + chords))
        for method in ("modified_bethe", "loop_corrected")
    )
    assert (corrected < modified).all()


@pytest.mark.parametrize("n", [10, 400])
@pytest.mark.parametrize("alone", [0.01, 0.1, 0.3])
def test_a_tied_partial_ring_keeps_its_even_marginals(n, alone):
    weights = Weights(tied_ring(n), unmatched_rows=alone / n, unmatched_cols=alone / n)
    assert marginal_errors(weights)[1] < 0.01


def test_thinning_keeps_most_of_the_correction_in_any_order_of_the_lines(thin):
    rng = np.random.default_rng(0)
    before = rng.random((8000, 3)) * [40, 40, 5]
    after = before + 0.4 * rng.standard_normal(before.shape)
    slabs = [Weights.from_points(rng.permutation(before), after, 0.4) for _ in range(3)]
    least = min(permanent(slab, "loop_corrected").log_value for slab in slabs)
    modified = permanent(slabs[0], "modified_bethe").log_value
    thin(0)
    assert least - modified > 0.9 * (permanent(slabs[0], "loop_corrected").log_value - modified)


def test_a_wide_block_needs_memory_in_proportion():
    matrix, peaks = np.random.default_rng(0).random((40, 3000)), []
    for method in 2 * ("modified_bethe", "loop_corrected"):  # The first two calls load kernels.
        tracemalloc.start()
        permanent(matrix, method, marginals=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[3] < 5 * peaks[2]


def test_large_blocks_with_known_values():
    flat = permanent(np.ones((600, 600)), "loop_corrected")
    assert flat.log_value == pytest.approx(math.lgamma(601), abs=0.01)
    board, truth = families.board(40, 40), known.log_tilings(40, 40)
    errors = [permanent(board, m).log_value - truth for m in ("modified_bethe", "loop_corrected")]
    assert abs(errors[1]) < abs(errors[0]) / 5


def check_probabilities(result):
    pairs = dense(result.marginals)
    assert np.isfinite(result.log_value)
    assert 0 <= pairs.min() <= pairs.max() <= 1
    np.testing.assert_allclose(pairs.sum(axis=1) + result.unmatched_rows, 1, atol=1e-6)
    np.testing.assert_allclose(pairs.sum(axis=0) + result.unmatched_cols, 1, atol=1e-6)


def test_hard_cases_give_probabilities():
    for seed in range(6 * len(KINDS)):
        if permanent(weights := hard_case(seed), "modified_bethe").log_value > -np.inf:
            check_probabilities(permanent(weights, "loop_corrected", marginals=True))


def test_marginals_that_overshoot_are_projected_and_keep_their_correction():
    matrix = families.particles(np.random.default_rng(0), 1000, 0.4)
    found, plain = (
        permanent(matrix, m, marginals=True) for m in ("loop_corrected", "modified_bethe")
    )
    check_probabilities(found)
    assert abs(found.marginals - plain.marginals).max(axis=1).toarray().mean() > 0.01


def test_a_stack_matches_its_members_on_either_path():
    stack = np.random.default_rng(0).random((3, 12, 12)) ** 4
    result = permanent(stack, "loop_corrected", marginals=True)
    assert (result.kind, result.method, result.log_interval) == (
        "approximation",
        "loop_corrected",
        None,
    )
    for k, member in enumerate(stack):
        alone = permanent(sparse.csr_array(member), LoopCorrected(damping=0.2), marginals=True)
        assert alone.log_value == pytest.approx(result.log_value[k], abs=1e-6)
        np.testing.assert_allclose(dense(alone.marginals), result.marginals[k], atol=1e-6)


def test_running_out_of_sweeps_raises():
    with pytest.raises(ConvergenceError, match="loop_corrected had not converged"):
        permanent(families.heavy(np.random.default_rng(0), 20), LoopCorrected(max_sweeps=2))


def test_the_default_starts_its_marginals_from_the_correction():
    matrix = families.uniform(np.random.default_rng(0), 60)
    expected = permanent(matrix, "loop_corrected", marginals=True).marginals
    np.testing.assert_allclose(permanent(matrix, marginals=True).marginals, expected, atol=1e-7)
