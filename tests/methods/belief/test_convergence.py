import functools
import itertools
import threading

import numpy as np
import pytest
import scipy.sparse.linalg
from scipy import sparse
from scipy.special import xlogy

from benchmarks import families, forms
from benchmarks.hard_cases import hard_case, transposed
from benchmarks.suites.evenness import band
from matperm import Auto, Bethe, ConvergenceError, ModifiedBethe, Weights, permanent, read
from matperm._algorithms.bethe import multigrid
from matperm._algorithms.bethe.answer import MODIFIED, answer_by
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.split import split
from matperm._problem.problem import problem_of

# Seeds with a lull or a dip in the gap, a saturated cycle, or a hidden surplus of unassigned rows.
TRAPS = [638, 868, 1391, 1450, 1663, 1960, 2001, 4680, 6126]
TIED_RINGS = [179, 531, 1411]


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def bethe_objective(weights, result):
    """The Bethe free energy's negative, from the marginals alone."""
    pairs = dense(result.marginals)
    value = xlogy(1 - pairs, 1 - pairs).sum()
    for probabilities, given in [
        (pairs, dense(weights.matrix)),
        (result.unmatched_rows, weights.unmatched_rows),
        (result.unmatched_cols, weights.unmatched_cols),
    ]:
        value -= xlogy(probabilities, probabilities).sum()
        if given is not None:
            value += (probabilities * given if weights.log else xlogy(probabilities, given)).sum()
    return value


def sparse_objective(matrix, result):
    used = result.marginals[matrix.nonzero()]
    return (xlogy(1 - used, 1 - used) - xlogy(used, used / matrix.data)).sum()


@pytest.mark.parametrize("seed", [*range(160), *TRAPS])
def test_hard_cases_reach_a_true_fixed_point(seed):
    weights = hard_case(seed)
    close = {"abs": 1e-7, "rel": 1e-13}
    plain, modified = (permanent(weights, m, marginals=True) for m in ("bethe", "modified_bethe"))
    for result in (plain, modified):
        np.testing.assert_allclose(dense(result.marginals).sum(1) + result.unmatched_rows, 1, 1e-6)
        np.testing.assert_allclose(dense(result.marginals).sum(0) + result.unmatched_cols, 1, 1e-6)
    assert permanent(transposed(weights), "bethe").log_value == pytest.approx(
        plain.log_value, **close
    )
    assert bethe_objective(weights, plain) == pytest.approx(plain.log_value, rel=1e-7, abs=1e-4)
    restarted = permanent(weights, ModifiedBethe(init="random", rng=seed))
    assert restarted.log_value == pytest.approx(modified.log_value, **close)
    if weights.shape[0] == weights.shape[1]:
        given, mirrored = (
            permanent(w, ModifiedBethe(reorder=False)) for w in (weights, transposed(weights))
        )
        assert mirrored.log_value == pytest.approx(given.log_value, **close)


@pytest.mark.parametrize("reorder", [True, False])
def test_every_vertex_start_escapes(reorder):
    stack = np.exp(np.random.default_rng(0).standard_normal((25, 4, 4)))
    expected = permanent(stack, ModifiedBethe(reorder=reorder)).log_value
    for vertex in itertools.permutations(range(4)):
        found = permanent(stack, ModifiedBethe(reorder=reorder, init=vertex)).log_value
        np.testing.assert_allclose(found, expected, 0, 1e-7)


@pytest.mark.parametrize("method", ["modified_bethe", "bethe"])
@pytest.mark.parametrize(
    "make",
    [
        lambda rng: families.particles(rng, 2500),
        lambda rng: families.particles(rng, 200)[:199],
        lambda rng: families.board(64, 64),
    ],
    ids=["particles", "one particle lost", "board"],
)
def test_geometric_input_takes_few_sweeps(method, make):
    result = permanent(make(np.random.default_rng(0)), method, marginals=True)
    assert result.sweeps < 80
    np.testing.assert_allclose(result.marginals.sum(axis=1), 1, 1e-6)


@pytest.mark.parametrize("spread", [0, 1, 3])
def test_frozen_corners_converge_or_say_that_they_did_not(spread):
    # Cutting the corners off a board leaves the Aztec diamond of order 32, with 1,056 rows.
    x, y = np.indices((64, 64)).reshape(2, -1)
    is_inside, is_black = abs(x - 31.5) + abs(y - 31.5) <= 32, (x + y) % 2 == 0
    matrix = families.board(64, 64)[is_inside[is_black]][:, is_inside[~is_black]]
    matrix.data = np.exp(spread * np.random.default_rng(0).standard_normal(matrix.nnz))
    results = [permanent(matrix, m, marginals=True) for m in ("bethe", "modified_bethe")]
    assert bethe_objective(Weights(matrix), results[0]) == pytest.approx(
        results[0].log_value, abs=1e-5
    )
    for method, result in zip((Bethe, ModifiedBethe), results, strict=True):
        assert result.sweeps < 200
        np.testing.assert_allclose([result.marginals.sum(axis) for axis in (0, 1)], 1, 1e-7)
        with pytest.raises(ConvergenceError):
            permanent(matrix, method(max_sweeps=25))


@pytest.mark.parametrize("seed", TIED_RINGS)
def test_a_tied_ring_converges_from_a_random_start(seed):
    weights = transposed(hard_case(seed))
    result = permanent(weights, ModifiedBethe(reorder=False, init="random", rng=0))
    assert result.sweeps < 100
    assert result.log_value == pytest.approx(permanent(weights, "bethe").log_value, abs=1e-7)


@pytest.mark.parametrize("step", [0.3, 0.45])
def test_sparse_newton_steps_reach_the_optimum(step):
    weights = Weights(families.particles(np.random.default_rng(1), 1500, step))
    plain, modified = (permanent(weights, m, marginals=True) for m in ("bethe", "modified_bethe"))
    assert bethe_objective(weights, plain) == pytest.approx(plain.log_value, abs=1e-5)
    for result in (plain, modified):
        assert result.sweeps < 200
        np.testing.assert_allclose([result.marginals.sum(axis) for axis in (0, 1)], 1, 1e-7)


def test_faint_flows_between_sharp_particles_converge():
    weights = Weights(families.particles(np.random.default_rng(0), 8000, 0.26))
    result = permanent(weights, Bethe(max_sweeps=250), marginals=True)
    np.testing.assert_allclose([result.marginals.sum(axis) for axis in (0, 1)], 1, 1e-7)


@pytest.mark.parametrize(("step", "dimensions"), [(0.45, 2), (0.3, 3)])
def test_particles_need_no_exact_factors(monkeypatch, step, dimensions):
    # In three dimensions those would take a hundred times as long as the sweeps.
    monkeypatch.delattr("scipy.sparse.linalg.splu")
    matrix = families.particles(np.random.default_rng(0), 3000, step, dimensions)
    plain, modified = (
        permanent(matrix, method(max_sweeps=150), marginals=True)
        for method in (Bethe, ModifiedBethe)
    )
    assert bethe_objective(Weights(matrix), plain) == pytest.approx(plain.log_value, abs=1e-4)
    np.testing.assert_allclose([modified.marginals.sum(axis) for axis in (0, 1)], 1, 1e-7)


@pytest.mark.parametrize("method", ["modified_bethe", "bethe"])
def test_a_strongly_weighted_expander_is_left_to_the_sweeps(monkeypatch, method):
    # One Newton step would take as long as all of them.
    monkeypatch.delattr("matperm._algorithms.bethe.stages.take_step")
    rng = np.random.default_rng(0)
    matrix = families.regular(rng, 12_000, 3)
    matrix.data = np.exp(3 * rng.standard_normal(matrix.nnz))
    result = permanent(matrix, method, marginals=True)
    np.testing.assert_allclose([result.marginals.sum(axis) for axis in (0, 1)], 1, 1e-7)


def test_near_ties_inside_an_expander():
    # Its factors would be dense, so Newton steps must find the few slow cycles.
    matrix = sparse.lil_array(families.regular(np.random.default_rng(0), 3000))
    for first in range(0, 300, 5):
        matrix[first : first + 2, first : first + 2] = [[1e9, 1e9], [1e9, 1.001e9]]
        cycle = np.arange(first + 2, first + 5)
        matrix[cycle, cycle], matrix[cycle, np.roll(cycle, 1)] = 1e9, 1.001e9
    result = permanent(matrix, Bethe(max_sweeps=300), marginals=True)
    assert bethe_objective(Weights(matrix), result) == pytest.approx(result.log_value, abs=1e-3)
    np.testing.assert_allclose([result.marginals.sum(axis) for axis in (0, 1)], 1, 1e-7)
    assert permanent(matrix, ModifiedBethe(max_sweeps=300)).log_value > result.log_value


def test_small_blocks_finish_near_a_vertex():
    # Of a 2x2 matrix, the Bethe permanent is the heavier assignment. Sweeps need 1 / log(ratio).
    ratios = 1 + np.logspace(-5, -1, 50)
    stack = np.ones((50, 2, 2))
    stack[:, 0, 0] = ratios
    result = permanent(stack, "bethe", marginals=True)
    assert result.sweeps.max() < 100
    np.testing.assert_allclose(result.log_value, np.log(ratios), 0, 1e-9)
    np.testing.assert_allclose(result.marginals[:, 0, 0], 1, 1e-6)


@pytest.mark.parametrize("method", ["modified_bethe", "bethe"])
@pytest.mark.parametrize("form", ["rectangular", "partial"])
@pytest.mark.parametrize("n", [60, 300])
def test_dense_partial_blocks_take_few_sweeps(method, form, n):
    result = permanent(forms.FORMS[form].make(np.random.default_rng(0), n), method, marginals=True)
    assert result.sweeps <= 15
    np.testing.assert_allclose(result.marginals.sum(axis=0) + result.unmatched_cols, 1, 1e-7)


def test_low_unmatched_weights_on_both_sides_take_few_sweeps():
    matrix = np.random.default_rng(0).random((200, 200))
    assert permanent(Weights(matrix, unmatched_rows=1e-8, unmatched_cols=1e-8), "bethe").sweeps < 15


@pytest.mark.parametrize("method", [Bethe(), ModifiedBethe(), ModifiedBethe(init="random", rng=0)])
@pytest.mark.parametrize("n", [100, 300])
def test_entries_that_underflow_count_as_absent(method, n):
    logs = forms.underflow(np.random.default_rng(0), n).matrix
    whole = permanent(Weights(logs, log=True), method, marginals=True)
    cut = permanent(Weights(np.where(logs > -200, logs, -np.inf), log=True), method, marginals=True)
    assert whole.log_value == pytest.approx(cut.log_value, abs=1e-7)
    np.testing.assert_allclose(whole.marginals, cut.marginals, atol=1e-6)


def test_a_budget_ends_newton_steps():
    weights = Weights(forms.ring(np.random.default_rng(0), 500))
    opened = OpenBlock(split(problem_of(weights)), 0)
    none, some, enough = (
        answer_by(MODIFIED._replace(max_newton_work=work), opened) for work in (0, 30_000, 10**8)
    )
    assert [answer.unconverged for answer in (none, some, enough)] == [True, True, False]
    # Sweeps get the work that was too little for a few steps.
    assert some.newton_work == 0 < enough.newton_work
    assert none.sweeps < some.sweeps


def test_a_budget_ends_a_run_between_newton_steps():
    # On a long band, the sweeps that get the rest of the work cannot finish.
    weights = Weights(band(np.random.default_rng(1), 2000, (-1, 0, 1, 2), is_ring=False))
    opened = OpenBlock(split(problem_of(weights)), 0)
    whole = answer_by(MODIFIED, opened)
    half = answer_by(MODIFIED._replace(max_newton_work=whole.newton_work // 2), opened)
    assert [half.unconverged, whole.unconverged] == [True, False]
    assert 0 < half.newton_work <= whole.newton_work // 2


def uneven_lattice(sides, seed):
    """The black cells of a box in three dimensions against the white, with log-normal weights."""
    paths = [sparse.eye_array(side, k=1) + sparse.eye_array(side, k=-1) for side in sides]
    is_black = np.indices(sides).sum(axis=0).ravel() % 2 == 0
    matrix = sparse.csr_array(functools.reduce(sparse.kronsum, paths[::-1]))[is_black][:, ~is_black]
    matrix.eliminate_zeros()
    matrix.data = np.exp(3 * np.random.default_rng(seed).standard_normal(matrix.nnz))
    return matrix


def test_the_default_leaves_out_factors_that_outgrow_its_budget(monkeypatch):
    # One exact factorisation would take longer than the whole budget.
    monkeypatch.delattr("scipy.sparse.linalg.splu")
    result = permanent(uneven_lattice((20, 22, 42), 11), Auto(seconds=1), marginals=True)
    np.testing.assert_allclose([result.marginals.sum(axis) for axis in (0, 1)], 1, 1e-4)


def test_damped_marginals_have_converged():
    matrix = [[1, 0, 2], [3, 2, 3], [2, 2, 0]]
    damped, plain = (permanent(matrix, ModifiedBethe(damping=d), marginals=True) for d in (0.5, 0))
    np.testing.assert_allclose(damped.marginals, plain.marginals, atol=1e-7)


def test_one_dense_row_and_column():
    arrow = sparse.lil_array(sparse.eye_array(20_000))
    arrow[0, :] = arrow[:, 0] = 1
    assert permanent(arrow, "bethe").sweeps < 100


def test_a_long_staircase_does_not_overflow():
    # Its balancing scales span more than the range of floats.
    n = 5000
    matrix = sparse.diags_array([1.0] * 6, offsets=range(-1, 5), shape=(n, n))
    ahead, behind = (permanent(w, "modified_bethe") for w in (matrix, matrix.T))
    assert ahead.log_value == pytest.approx(behind.log_value, abs=1e-6)
    assert 0.8 < ahead.log_value / permanent(matrix, "exact").log_value < 1


@pytest.mark.parametrize(
    ("n", "offsets", "is_ring", "spread"),
    [
        (5000, (0, 1, 3), True, 0),
        (6000, (-1, 0, 1, 2), False, 0),
        (6000, (-1, 0, 1, 2), False, 2),
        (500, (-1, 0, 1, 2), False, 1),
    ],
)
def test_sweeps_do_not_grow_with_a_bands_length(n, offsets, is_ring, spread):
    rng = np.random.default_rng(1)
    matrix = band(rng, n, offsets, is_ring)
    if spread:
        matrix.data = np.exp(spread * rng.standard_normal(matrix.nnz))
    plain, modified = (
        permanent(matrix, method(max_sweeps=400), marginals=True)
        for method in (Bethe, ModifiedBethe)
    )
    for result in (plain, modified):
        np.testing.assert_allclose([result.marginals.sum(axis) for axis in (0, 1)], 1, 1e-7)
    assert plain.log_value == pytest.approx(sparse_objective(matrix, plain), abs=1e-4)
    assert permanent(matrix.T, "bethe").log_value == pytest.approx(plain.log_value, abs=1e-6)
    assert plain.log_value - 1e-6 < modified.log_value < permanent(matrix, "exact").log_value


@pytest.mark.parametrize("is_grounded", [True, False])
def test_a_cluster_that_multigrid_cuts_off_keeps_its_weights(monkeypatch, is_grounded):
    # Ungrounded, its step would take the weights around it past the range of floats.
    if not is_grounded:
        monkeypatch.setattr(multigrid, "_cluster_sizes", lambda _, n_nodes: n_nodes)
    matrix = families.particles(np.random.default_rng(2), 4000, 0.55)
    result = permanent(matrix, "bethe", marginals=True)
    assert result.log_value == pytest.approx(sparse_objective(matrix, result), abs=1e-4)


@pytest.mark.parametrize("seed", [456, 703, 787])
def test_eased_damping_does_not_fling_faintly_linked_clusters_away(seed):
    # With these seeds the particles lie on a line.
    rng = np.random.default_rng(seed)
    n, step = int(np.exp(rng.uniform(5.5, 8))), rng.uniform(0.25, 0.8)
    matrix = families.particles(rng, n, step, rng.choice([1, 2, 2, 3]))
    result = permanent(matrix, Bethe(max_sweeps=300), marginals=True)
    assert result.log_value == pytest.approx(sparse_objective(matrix, result), abs=1e-5)


def test_a_frozen_ring_is_not_tilted_to_and_fro_for_ever():
    rng = np.random.default_rng(0)
    matrix = band(rng, 2000, (-3, 0, 1))
    matrix.data = np.exp(2.5 * rng.standard_normal(matrix.nnz))
    restarted = permanent(matrix, ModifiedBethe(init="random", rng=0, max_sweeps=500))
    expected = permanent(matrix, "modified_bethe").log_value
    assert restarted.log_value == pytest.approx(expected, abs=1e-6)


def test_published_power_grid(outside_data):
    pattern = Weights(read(outside_data / "large" / "662_bus.mtx").matrix != 0)
    assert permanent(pattern, "bethe").log_value == pytest.approx(266.6, abs=0.05)
    assert permanent(pattern, "modified_bethe").log_value == pytest.approx(340.1, abs=0.05)


def test_factors_are_freed_by_the_thread_that_made_them(monkeypatch):
    """SciPy leaks them otherwise."""
    threads, splu = [], scipy.sparse.linalg.splu

    class Watched:
        def __init__(self, *arguments, **keywords):
            self.solve, self.made_by = splu(*arguments, **keywords).solve, threading.get_ident()

        def __del__(self):
            threads.append((self.made_by, threading.get_ident()))

    monkeypatch.setattr("scipy.sparse.linalg.splu", Watched)
    monkeypatch.setattr("matperm._algorithms.bethe.newton.direct.FEWEST_SLOTS_FOR_LONG_STEPS", 0)
    permanent(abs(families.aztec(32)), "modified_bethe")
    assert threads
    assert all(made_by == freed_by for made_by, freed_by in threads)


@pytest.mark.parametrize(("n", "chord"), [(200, 60), (200, 100), (600, 150)])
def test_a_run_goes_on_while_only_the_replies_change(n, chord):
    ring = np.eye(n) + np.roll(np.eye(n), 1, axis=1)
    ring[0, chord] = 1
    result = permanent(ring, "modified_bethe", marginals=True)
    # The stretches that the chord does not skip act as one node each, whatever their length.
    assert result.log_value == pytest.approx(np.log(4 / 3), abs=1e-7)
    np.testing.assert_allclose(result.marginals.sum(axis=0), 1, atol=1e-7)


@pytest.mark.parametrize("alone", [0.3, 0.05, 0.002])
@pytest.mark.parametrize("n", [50, 200, 2000])
def test_the_modified_method_is_exact_on_a_long_partial_path(n, alone):
    path = band(np.random.default_rng(0), n, (0, 1), is_ring=False, is_random=False)
    weights = Weights(path, unmatched_rows=alone, unmatched_cols=alone)
    found, exact = (permanent(weights, m, marginals=True) for m in ("modified_bethe", "exact"))
    assert found.log_value == pytest.approx(exact.log_value, abs=1e-6)
    assert abs(found.marginals - exact.marginals).max() < 1e-7


def test_newton_steps_keep_the_weak_edges_of_a_long_channel():
    rng = np.random.default_rng(30)
    before = rng.random((8000, 2)) * [900, 8000 / 900]
    after = before + rng.standard_normal(before.shape) - [0.5, 0]
    weights = Weights.from_points(before[20:], after, 1.0, reach=5.5)
    assert permanent(weights, "modified_bethe").sweeps < 100


@pytest.mark.parametrize("sides", [(26, 26, 26), (20, 22, 42)], ids=["more samples", "more sweeps"])
def test_a_weighted_cube_needs_no_exact_factors(monkeypatch, sides):
    monkeypatch.delattr("scipy.sparse.linalg.splu")
    marginals = permanent(uneven_lattice(sides, 0), "modified_bethe", marginals=True).marginals
    np.testing.assert_allclose([marginals.sum(axis) for axis in (0, 1)], 1, 1e-7)
