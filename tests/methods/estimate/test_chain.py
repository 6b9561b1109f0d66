import numpy as np
import pytest
from scipy import special

from benchmarks import families, known
from matperm import Weights, permanent
from matperm._algorithms.bethe.answer import PLAIN, answer_by
from matperm._algorithms.mcmc.marginals import Frequencies, Marginals, shrunk, tilted
from matperm._planning.draws import draw_by_chain
from matperm._runtime.work import SERIAL
from tests.methods.estimate.problems import chi_square_p_value, logs_of_block, random_open_blocks


def chain_draws(opened, size, seconds, seed=0):
    opened.seed = np.random.SeedSequence(seed)
    return draw_by_chain(size, seconds, (opened, seconds), SERIAL)


def test_draws_match_enumeration_for_every_form():
    p_values = [
        chi_square_p_value(chain_draws(opened, 2000, 1e-9, seed), logs_of_block(opened.block))
        for seed, opened in enumerate(random_open_blocks(0, 40))
    ]
    assert min(p_values) > 1e-4
    assert np.mean(p_values) > 0.35


def test_nearly_separate_pairs_all_mix():
    opened = known.largest_open_block(families.blocks(np.random.default_rng(1), 60, noise=1e-9))
    stays = chain_draws(opened, 2000, 1.0) == np.arange(60)
    assert np.abs(stays.mean(axis=0) - 0.5).max() < 0.05
    assert abs((stays[1:] == stays[:-1]).mean() - 0.5) < 0.01


def test_draws_from_a_dense_block_are_independent_though_close_together():
    """Every row moves within a few rounds, so burn-in and spacing are at their shortest."""
    matrix = np.exp(np.random.default_rng(4).standard_normal((20, 20)))
    truth = permanent(matrix, marginals=True).marginals
    columns = chain_draws(known.largest_open_block(matrix), 4000, 10.0)
    assert np.abs((columns[..., None] == np.arange(20)).mean(axis=0) - truth).max() < 0.03
    by_chance = np.square(truth).sum() / 20
    assert (columns[1:] == columns[:-1]).mean() == pytest.approx(by_chance, abs=0.004)


def test_picks_that_are_fetched_ahead_have_the_right_chances():
    """Only a large table has them. Rank one times a checkerboard has known marginals."""
    rng, is_near = np.random.default_rng(0), np.add.outer(range(240), range(240)) % 2 == 0
    matrix = np.outer(*rng.uniform(0.1, 1, (2, 240))) * np.where(is_near, 3.0, 1.0)
    columns = chain_draws(known.largest_open_block(matrix), 1000, 1.0)
    # With k rows of each parity on the other parity's columns, the weight is C(120, k)² / 9^k.
    k = np.arange(121)
    chances = special.softmax(2 * np.log(special.comb(120, k)) - k * np.log(9))
    crossed = (~is_near[np.arange(240), columns]).sum(axis=1) / 2
    assert crossed.mean() == pytest.approx(chances @ k, abs=0.4)


def test_a_long_cycle_turns_over():
    ring = np.eye(200) + np.roll(np.eye(200), 1, axis=1)
    stays = chain_draws(known.largest_open_block(ring), 300, 1.0)[:, 0] == 0
    assert stays.mean() == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize(("noise", "expected"), [(1e-5, "truth"), (1.0, "guess")])
def test_shrinkage_moves_only_on_evidence(noise, expected):
    rng = np.random.default_rng(2)
    plain, error = rng.random(500), 1e-2 * rng.standard_normal(500)
    samples = plain + error + noise * rng.standard_normal((8, 500))
    seen = Frequencies(samples.mean(axis=0), samples.var(axis=0, ddof=1) / 8, [])
    target = plain + error if expected == "truth" else plain
    np.testing.assert_allclose(
        shrunk(Marginals(plain, error), seen, True).values, target, atol=2e-5
    )


@pytest.mark.parametrize("rise", [0.01, -0.01, 100.0])
@pytest.mark.parametrize("shape", [(9, 9), (6, 11), (11, 6)])
@pytest.mark.parametrize("unmatched", [None, 0.5])
def test_a_tilt_moves_the_mean_log_and_no_line_sum(rise, shape, unmatched):
    matrix = np.random.default_rng(3).random(shape) ** 3
    weights = Weights(matrix, unmatched_rows=unmatched, unmatched_cols=unmatched)
    opened = known.largest_open_block(weights)
    block, before = opened.block, answer_by(PLAIN, opened).marginals
    after = tilted(block, before, np.log(before.clip(1e-6)), rise, 10**6)
    pairs, rows, cols = np.split(after - before, [matrix.size, matrix.size + shape[0]])
    np.testing.assert_allclose(pairs.reshape(shape).sum(axis=1) + rows, 0, atol=1e-8)
    np.testing.assert_allclose(pairs.reshape(shape).sum(axis=0) + cols, 0, atol=1e-8)
    risen = (after - before) @ np.log(before.clip(1e-6))
    assert after.min() >= 0
    assert risen == pytest.approx(rise, abs=1e-7) if rise < 1 else 0 < risen < rise
