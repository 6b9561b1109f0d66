"""Inputs that are built to fool chains and estimates: frozen regions, and distant modes."""

import math

import numpy as np
import pytest
from scipy import io, sparse

from benchmarks import families, known
from matperm import Auto, BudgetError, Estimate, permanent, read, sample
from matperm._algorithms.mcmc import draws
from matperm._cli.main import main

# The Bethe scaling misjudges these two sizes of block differently, so no worm gets round the ring.
UNMIXABLE = (2,) * 60 + (6,) * 60


def weighted(kasteleyn, spread):
    kasteleyn.data *= np.exp(spread * np.random.default_rng(0).standard_normal(kasteleyn.nnz))
    return kasteleyn


LATTICES = {
    "Aztec diamond": lambda: families.aztec(30),
    "weighted Aztec diamond": lambda: weighted(families.aztec(30), 1.0),
    "hexagon": lambda: families.hexagon(16),
    "weighted hexagon": lambda: weighted(families.hexagon(16), 2.0),
}


def test_the_hexagon_has_macmahons_count():
    assert permanent(families.hexagon(3)).value == pytest.approx(980)


@pytest.mark.parametrize("lattice", LATTICES)
def test_marginals_of_frozen_regions_beat_belief_propagation(lattice):
    kasteleyn = LATTICES[lattice]()
    truth = known.planar_marginals(kasteleyn)
    errors = [
        abs(permanent(abs(kasteleyn), method, marginals=True).marginals - truth).max()
        for method in (Estimate(seconds=0.6, rng=0), "bethe", "modified_bethe")
    ]
    assert errors[0] <= min(errors[1:])


@pytest.mark.parametrize("lattice", LATTICES)
def test_draws_of_frozen_regions_are_within_their_noise(lattice):
    kasteleyn = LATTICES[lattice]()
    truth = known.planar_marginals(kasteleyn).tocoo()
    # Entries on one long cycle err together, so one set of draws says little of the mean score.
    columns = sample(abs(kasteleyn), 800, "estimate", rng=0).columns.reshape(4, 200, -1)
    errors = (columns[..., truth.row] == truth.col).mean(axis=1) - truth.data
    variances = truth.data * (1 - truth.data) / 200
    scores = errors[:, variances > 2e-4] ** 2 / variances[variances > 2e-4]
    assert scores.mean() == pytest.approx(1, abs=0.2)
    assert scores.max() < 30
    assert np.abs(errors[:, variances <= 2e-4]).max() < 0.08


def test_half_the_dominoes_of_a_large_diamond_lie_each_way():
    diamond = abs(families.aztec(64))
    columns = sample(diamond, 20, "estimate", rng=0).columns
    # Cells are numbered line by line, so partners in one line have the nearest numbers.
    assert (abs(columns - np.arange(4160)) <= 1).mean() == pytest.approx(0.5, abs=0.01)


def test_the_command_line_on_a_tangled_diamond(tmp_path):
    kasteleyn = families.aztec(40)
    io.mmwrite(tmp_path / "diamond.mtx", families.tangled(abs(kasteleyn)))
    paths = [str(tmp_path / name) for name in ("diamond.mtx", "marginals.mtx")]
    assert not main(["marginals", paths[0], "--seconds", "1.5", "-o", paths[1]])
    found = sparse.csr_array(read(paths[1]).matrix)[:-3, :-3]
    errors = np.sort(abs(found - known.planar_marginals(kasteleyn)).data)
    assert errors[-2] < 0.05  # The rerouted entry is gone, and Bethe's worst error is 0.068.


def test_intervals_hold_both_modes():
    covered = []
    for seed, gap in enumerate(range(-4, 5)):
        matrix = families.two_modes(np.random.default_rng(seed), gap)
        low, high = permanent(matrix, Estimate(seconds=0.3, rng=seed)).log_interval
        covered.append(low - 1e-3 <= 60 * math.log(720) + np.logaddexp(0, gap) <= high)
    assert np.mean(covered) >= 0.88


def test_draws_visit_both_modes_independently():
    matrix = families.two_modes(np.random.default_rng(0), 0.0, (6,) * 20 + (1,) * 40)
    is_linked = sample(matrix, 300, Estimate(seconds=1), rng=0).columns[:, -1] == 0
    assert is_linked.mean() == pytest.approx(0.5, abs=0.1)
    assert (is_linked[1:] == is_linked[:-1]).mean() == pytest.approx(0.5, abs=0.15)


def test_chains_that_do_not_mix_give_no_draws():
    matrix = families.two_modes(np.random.default_rng(0), 0.0, UNMIXABLE)
    with pytest.raises(BudgetError, match=r"not mixed .* 480 x 480 .* Auto\(seconds="):
        sample(matrix, 5, Auto(seconds=0.1), rng=0)


def test_chains_that_do_not_mix_leave_the_marginals_to_belief_propagation():
    matrix = families.two_modes(np.random.default_rng(0), 0.0, UNMIXABLE)
    first, second = (permanent(matrix, Auto(1e-2, 0.3, seed), marginals=True) for seed in (0, 1))
    np.testing.assert_array_equal(first.marginals, second.marginals)


@pytest.mark.parametrize(("stays", "is_correlated"), [(0.0, False), (0.75, True)])
def test_the_runs_test_finds_one_slow_entry_among_many(stays, is_correlated):
    rng = np.random.default_rng(0)
    held = rng.random((200, 20_000)) < rng.random(20_000)
    held[:, 0] = np.cumsum(rng.random(200) < (1 - stays) / 2) % 2
    repeated = (held[1:] & held[:-1]).sum(axis=0)
    assert draws._are_correlated(held.sum(axis=0), repeated, 200, 199) == is_correlated
