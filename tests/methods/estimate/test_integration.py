"""Thermodynamic integration, and the error bars on marginals."""

import math
import pickle

import numpy as np
import pytest
from scipy import sparse

from benchmarks import families, known
from matperm import Auto, Estimate, Weights, permanent, plan, sample
from matperm._algorithms.interface import DRAWS, Goal
from matperm._algorithms.mcmc import annealing
from matperm._algorithms.mcmc.annealing import integrate
from matperm._algorithms.mcmc.chain import STEPS_PER_ROUND, new_state, run_worms, with_anchor
from matperm._algorithms.mcmc.ensemble import Ensemble
from matperm._planning import table
from matperm._planning.forecast import forecast
from matperm._runtime.work import SERIAL
from tests.brute_force import enumerate_logs
from tests.methods.estimate.problems import chi_square_p_value, logs_of_block, random_open_blocks

INTEGRATED = "thermodynamic_integration"


def bracket(opened, rounds, seed=0):
    ensemble = Ensemble(opened, 10**7, np.random.default_rng(seed), SERIAL)
    ensemble.burn_in(2000)
    return integrate(opened.padded, ensemble, rounds)


def test_every_form_against_enumeration():
    for seed, opened in enumerate(random_open_blocks(3, 25, largest=6)):
        log_value, lower, upper = bracket(opened, 3000, seed)
        truth = enumerate_logs(*logs_of_block(opened.block)).log_value
        assert lower < truth < upper < lower + 1.5
        assert log_value == pytest.approx(truth, abs=0.25)


@pytest.mark.parametrize("time", [0.3, 0.5, 0.8])
def test_the_anchored_chain_has_the_mixture_s_marginals(time):
    opened = known.largest_open_block(np.random.default_rng(0).random((5, 5)) ** 2)
    ensemble = Ensemble(opened, 10**6, np.random.default_rng(0), SERIAL)
    (rows, cols), chain, anchor = ensemble.scaling, ensemble.chain, ensemble.states[0]
    chances = np.exp(opened.padded.logs.reshape(5, 5) - rows[:5, None] - cols).ravel()
    state = new_state(chain, schedule := ensemble.schedule, anchor, 0)
    state, visits = with_anchor(chain, state, anchor, chances[anchor]), np.zeros(25)
    state.anchoring[0] = 1 - time
    for seed in np.random.default_rng(1).integers(2**63, size=20_000).tolist():
        run_worms(chain, schedule, state, np.zeros((2, 3)), (seed, 0))
        visits[state.held] += 1
    mixture = time * chances + (1 - time) * np.isin(range(25), anchor)
    truth = permanent(mixture.reshape(5, 5), "exact", marginals=True).marginals
    np.testing.assert_allclose(visits / 20_000, truth.ravel(), atol=0.015)


def test_passes_take_the_steps_that_they_are_charged(monkeypatch):
    """With hardly any scaling, a diamond's worms drift, and their lengths are wild."""
    paths, anneal, opened = {}, annealing._anneal, known.largest_open_block(abs(families.aztec(50)))

    def spy(chain, schedule, state, path, start):
        paths[id(path)] = path
        return anneal(chain, schedule, state, path, start)

    monkeypatch.setattr(annealing, "_anneal", spy)
    ensemble = Ensemble(opened, 10**6, np.random.default_rng(0), SERIAL)
    ensemble.burn_in(0)
    _, lower, upper = integrate(opened.padded, ensemble, 200)
    assert lower < 50 * 51 / 2 * math.log(2) < upper
    steps = sum(path.steps[0] for path in paths.values())
    assert steps == pytest.approx(200 * STEPS_PER_ROUND * opened.padded.n_cols, rel=0.25)


def test_the_shortest_integration_beats_the_proven_bounds():
    """Its burn-in is a few rounds, far too few to mix a board."""
    tangled, truth = families.tangled(families.board(120, 120)), known.log_tilings(120, 120)
    for seed in range(5):
        result = permanent(tangled, Auto(seconds=0.085, rng=seed))
        low, high = result.log_interval
        assert result.method == INTEGRATED
        assert low < truth + math.log(6) < high < low + 0.15 * 7200


@pytest.mark.parametrize(
    ("weights", "truth"),
    [
        (families.board(100, 100), known.log_tilings(100, 100)),
        (abs(families.aztec(70)), 70 * 71 / 2 * math.log(2)),
    ],
    ids=["board", "Aztec diamond"],
)
def test_the_default_integrates_a_large_block(weights, truth):
    tangled, method = families.tangled(weights), Auto(seconds=0.5)
    result = permanent(tangled, method)
    low, high = result.log_interval
    assert (result.kind, result.method, result.confidence) == ("estimate", INTEGRATED, 0.95)
    assert low < truth + math.log(6) < high < low + 0.015 * tangled.shape[0]
    assert [step.method for step in plan(tangled, method).steps] == [INTEGRATED]


def test_four_times_the_work_at_least_halves_the_width():
    opened = known.largest_open_block(families.board(80, 80))
    short, long = (bracket(opened, rounds) for rounds in (150, 600))
    assert long.upper - long.lower < (short.upper - short.lower) / 2


def test_chains_that_have_not_mixed_widen_the_interval():
    sizes = (2,) * 60 + (6,) * 60
    for seed, gap in enumerate((-6.0, 0.0, 6.0)):
        opened = known.largest_open_block(families.two_modes(np.random.default_rng(0), gap, sizes))
        _, lower, upper = bracket(opened, 1000, seed)
        assert lower < 60 * math.log(1440) + np.logaddexp(0, gap) < upper


def test_integration_depends_on_the_seed_alone():
    weights = families.regular(np.random.default_rng(0), 2000)
    results = [permanent(weights, Estimate(seconds=0.1, rng=1), workers=n) for n in (1, 3)]
    assert results[0].method == INTEGRATED
    assert results[0].log_interval == results[1].log_interval


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: families.heavy(rng, 24),
        lambda rng: families.regular(rng, 50),
        lambda rng: families.particles(rng, 70, 0.3),
        lambda rng: Weights(families.heavy(rng, 23), unmatched_rows=30.0, unmatched_cols=1.0),
    ],
    ids=["heavy", "regular", "particles", "partial"],
)
def test_marginal_errors_hold_and_are_not_much_too_wide(make):
    errors, widths = [], []
    for seed in range(4):
        weights = make(np.random.default_rng(seed))
        truth = dense(permanent(weights, "exact", marginals=True).marginals)
        result = permanent(weights, Estimate(0.02, 0.1, seed), marginals=True)
        is_open = (truth > 0.01) & (truth < 0.99)
        errors += np.abs(dense(result.marginals) - truth)[is_open].tolist()
        widths += dense(result.marginal_error)[is_open].tolist()
    assert np.less_equal(errors, widths).mean() >= 0.93
    assert np.median(widths) <= 4 * np.sqrt(np.square(errors).mean())


@pytest.mark.parametrize("kasteleyn", [families.aztec(20), families.hexagon(12)])
def test_marginal_errors_hold_with_no_time_for_chains(kasteleyn):
    truth = known.planar_marginals(kasteleyn).toarray()
    result = permanent(abs(kasteleyn), Auto(seconds=1e-4), marginals=True)
    is_open = (truth > 0.01) & (truth < 0.99)
    errors, widths = (
        abs(result.marginals - truth)[is_open],
        result.marginal_error.toarray()[is_open],
    )
    assert result.kind == "approximation"
    assert (errors <= widths).mean() >= 0.93
    assert np.median(widths) <= 4 * np.sqrt(np.square(errors).mean())


@pytest.mark.parametrize("seed", range(4))
def test_marginal_errors_cover_a_mode_that_the_chains_cannot_leave(seed):
    matrix = families.two_modes(np.random.default_rng(0), 0.0, (2,) * 60 + (6,) * 60)
    result = permanent(matrix, Estimate(seconds=0.2, rng=seed), marginals=True)
    is_link = (matrix > 1.5).nonzero()
    assert (np.abs(result.marginals - 0.5) <= result.marginal_error)[is_link].all()


def test_a_target_for_the_marginals_is_met():
    weights = families.regular(np.random.default_rng(0), 40)
    truth = permanent(weights, "exact", marginals=True).marginals
    result = permanent(weights, Estimate(0.2, rng=0, marginal_error=0.005), marginals=True)
    assert abs(result.marginals - truth).max() < 0.005
    assert 0.001 < result.marginal_error.max() <= 0.005


def test_marginal_errors_follow_the_blocks_and_the_shape():
    rng = np.random.default_rng(0)
    parts = [np.triu(np.ones((3, 3))), rng.random((4, 4)), families.heavy(rng, 40)]
    matrix = sparse.csr_array(sparse.block_diag(parts))
    result = pickle.loads(pickle.dumps(permanent(matrix, Auto(seconds=0.05), marginals=True)))
    errors = result.marginal_error
    np.testing.assert_array_equal(errors.indices, result.marginals.indices)
    assert 0 < errors[:7].max() < 1e-9 < 1e-4 < errors[7:].max()
    stack = permanent(rng.random((2, 3, 4, 5)), "exact", marginals=True)
    assert stack.marginal_error.shape == (2, 3, 4, 5)
    assert 0 < stack.marginal_error.min() <= stack.marginal_error.max() < 1e-9
    assert permanent(matrix, "bethe", marginals=True).marginal_error is None
    with pytest.raises(AttributeError, match="marginals=True"):
        _ = permanent(np.eye(2)).marginal_error


def test_rejection_draws_match_enumeration():
    others, p_values = tuple(a.name for a in table.ALGORITHMS if a.name != "rejection"), []
    for seed, opened in enumerate(random_open_blocks(4, 120, spreads=(0.0, 1.0))):
        opened.seed = np.random.SeedSequence(seed)
        chosen = forecast(opened, Goal(DRAWS, 2000), 0.001, excluded=others)
        if chosen.is_in_reach:
            p_values.append(chi_square_p_value(chosen.run(SERIAL), logs_of_block(opened.block)))
    assert len(p_values) > 40
    assert min(p_values) > 1e-4


@pytest.mark.parametrize("is_tall", [False, True])
def test_rows_that_seldom_collide_get_exact_draws(is_tall):
    matrix = np.random.default_rng(0).random((45, 2176)) < 0.4
    draws = sample(matrix.T if is_tall else matrix, 500, rng=0)
    assert draws.kind == "exact"
    rows, cols = np.ma.nonzero(draws.columns >= 0)[1], np.ma.compressed(draws.columns)
    assert rows.size == 500 * 45
    assert (matrix.T if is_tall else matrix)[rows, cols].all()
