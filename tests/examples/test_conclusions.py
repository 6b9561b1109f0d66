"""Each worked application's conclusion, on a smaller problem than its script uses."""

import networkx as nx
import numpy as np
import pytest
from scipy.stats import entropy, unitary_group

import matperm
from examples import (
    boson_sampling,
    dominoes,
    kekule,
    multiple_hypotheses,
    particle_tracking,
    replica_exchange,
    truncated_data,
)
from examples import pattern_maximum_likelihood as patterns
from tests.brute_force import enumerate_weights


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_permanent_recovers_diffusion_where_the_best_matching_does_not(rng):
    shares = particle_tracking.recovered_shares(*particle_tracking.scene(500, 0.8, rng))
    assert shares["best matching"] < 0.6
    assert shares["auto"] == pytest.approx(1, abs=0.2)
    assert shares["auto"] < shares["modified_bethe"] < shares["bethe"] < 1.5


def test_the_error_bar_comes_from_the_curvature_of_the_likelihood(rng):
    before = 6 * rng.random((36, 2))
    after, step = rng.normal(before, 0.3), 0.02
    weights = [
        particle_tracking.move_weights(before, after, 0.09 * np.exp(shift), -3, -3)
        for shift in (-step, 0, step)
    ]
    logs = [matperm.permanent(each, "loop_corrected").log_value for each in weights]
    curvature = -np.diff(logs, 2).item() / step**2
    assert particle_tracking.information(weights[1], 0.09) == pytest.approx(curvature, rel=0.01)


def test_the_loop_correction_removes_the_bias_at_small_steps(rng):
    frames = particle_tracking.scene(2000, 0.3, rng)
    shares = particle_tracking.recovered_shares(*frames, ["modified_bethe", "loop_corrected"])
    assert shares["modified_bethe"] < 0.975 < shares["loop_corrected"] < 1.025


def test_a_table_with_drift_and_turnover(rng):
    places, rows = 100 * rng.random((500, 2)), []
    for frame in (3, 4, 5):
        rows.append(np.c_[np.full(500, frame), rng.permutation(places)])
        places = places + np.array([0.3, 0]) + 0.6 * rng.standard_normal((500, 2))
        places[:50] = 100 * rng.random((50, 2))
    table = dict(zip(["frame", "x", "y"], np.vstack(rows).T, strict=True))
    motion = particle_tracking.fit_table(table)
    assert motion.variance == pytest.approx(0.36, rel=0.1)
    assert 1 / 30 < motion.error < 0.06
    assert motion.drift == pytest.approx([0.3, 0], abs=0.06)
    assert motion.turnover == pytest.approx(0.1, abs=0.02)
    with pytest.raises(ValueError, match="consecutive"):
        particle_tracking.fit_table(table | {"frame": 2 * table["frame"]})


def test_spheres_in_water_diffuse_as_stokes_and_einstein_say(outside_data):
    table = np.genfromtxt(
        outside_data / "applications/bulk_water_2frames.csv", delimiter=",", names=True
    )
    square_microns_a_second = particle_tracking.fit_table(table).variance / 2 * 24 / 2.85**2
    # A sphere 1 micron across, in water at 20 °C.
    assert square_microns_a_second == pytest.approx(0.43, rel=0.15)


@pytest.mark.parametrize("shape", patterns.SHAPES)
def test_pattern_maximum_likelihood_removes_most_of_the_entropy_bias(shape, rng):
    p = patterns.SHAPES[shape] / patterns.SHAPES[shape].sum()
    found = patterns.estimates(p, 3, rng)
    bias = {name: entropy(rows, axis=1).mean() - entropy(p) for name, rows in found.items()}
    assert abs(bias["pattern ML"]) < -bias["plug-in"] / 2


def test_domino_counts_and_estimates_agree_with_kasteleyn():
    for side in (2, 6, 12):
        tilings = matperm.count(nx.grid_2d_graph(side, side))
        assert tilings == pytest.approx(np.exp(dominoes.log_kasteleyn(side)), rel=1e-12)
    ratio, low, high = dominoes.estimated_ratio(24, seconds=0.5)
    assert abs(ratio - 1) < high - low < 0.3


def p_values(data, rng):
    found = truncated_data.compare(*data, rng, draws=199)
    return [truncated_data.p_value(*found[name]) for name in ("any shuffle", "observable shuffles")]


def test_only_observable_shuffles_keep_the_level_of_the_test(rng):
    found = np.array([p_values(truncated_data.survey(16, 0, rng), rng) for _ in range(400)])
    naive, observable = (found <= 0.05).mean(axis=0)
    assert naive > 0.12
    assert 0.015 < observable < 0.08


def test_a_value_outside_its_own_window_is_refused(rng):
    with pytest.raises(ValueError, match="object 0 lies outside"):
        truncated_data.compare(*np.array([[2, 0], [0, 0], [1, 3]]), rng)


def test_observable_shuffles_find_a_real_trend(rng):
    assert p_values(truncated_data.survey(300, 1.5, rng), rng)[1] <= 0.02


def test_truncation_explains_most_of_the_quasars_correlation(outside_data, rng):
    table = np.loadtxt(outside_data / "applications/Quasars.csv", delimiter=",", skiprows=1)
    observed, null = truncated_data.compare(*table.T, rng, draws=199)["observable shuffles"]
    assert 0.9 * observed < null.mean() < observed


def test_swap_moves_approach_the_swap_probabilities(rng):
    weights = replica_exchange.staircase(7, rng)
    exact = enumerate_weights(weights).marginals
    np.testing.assert_allclose(
        replica_exchange.after_swaps(weights, 300_000, rng), exact, atol=0.02
    )


def test_a_staircase_of_30_has_its_closed_form(rng):
    allowed = replica_exchange.staircase(30, rng) > 0
    # With weights that factor, each path in turn picks evenly among the free ensembles in reach.
    expected, free = np.zeros((30, 30)), np.ones(30)
    for path, reach in enumerate(allowed):
        expected[path] = free * reach / (reach.sum() - path)
        free -= expected[path]
    weights = allowed * np.outer(*rng.uniform(1, 10, (2, 30)))
    found = matperm.permanent(weights, "exact", marginals=True).marginals
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_photons_bunch_and_their_probabilities_sum_to_one(rng):
    unitary, entering = unitary_group.rvs(5, random_state=rng), [1, 1, 1, 1, 0]
    leaving = boson_sampling.outputs(4, 5)
    chances, errors = boson_sampling.probabilities(unitary, entering, leaving)
    classical = boson_sampling.classical_probabilities(unitary, entering, leaving)
    assert abs(chances.sum() - 1) < errors.sum() < 1e-11
    assert classical.sum() == pytest.approx(1, abs=1e-13)
    is_bunched = leaving.max(axis=1) == 4
    np.testing.assert_allclose(chances[is_bunched] / classical[is_bunched], 24)


def test_kekule_counts_and_bond_orders_are_the_known_ones():
    molecules = {name: kekule.molecule(bonds) for name, bonds in kekule.BONDS.items()}
    assert [len(kekule.structures(graph)) for graph in molecules.values()] == [2, 3, 4, 5, 6, 0]
    orders = kekule.bond_orders(molecules["naphthalene"])
    assert orders[frozenset(["1", "2"])] == pytest.approx(2 / 3)
    assert orders[frozenset(["4a", "8a"])] == pytest.approx(1 / 3)
    assert kekule.bond_orders(molecules["phenanthrene"])[frozenset(["9", "10"])] == pytest.approx(
        0.8
    )


def test_more_hypotheses_keep_more_tracks(rng):
    scenes = [multiple_hypotheses.scene(rng) for _ in range(8)]
    one, many = (multiple_hypotheses.share_kept(scenes, kept) for kept in (1, 10))
    assert one + 0.1 < many
