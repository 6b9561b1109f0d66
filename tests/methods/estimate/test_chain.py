import numpy as np
import pytest

from benchmarks import families, known
from matperm._methods.estimate.draws import draw_by_chain
from matperm._methods.estimate.marginals import blend
from matperm._runtime.work import SERIAL
from tests.methods.estimate.problems import chi_square_p_value, logs_of_block, random_blocks


def test_draws_match_enumeration_for_every_form():
    p_values = [
        chi_square_p_value(draw_by_chain(block, 2000, 0.0, seed, SERIAL), logs_of_block(block))
        for seed, block in enumerate(random_blocks(0, 40))
    ]
    assert min(p_values) > 1e-4
    assert np.mean(p_values) > 0.35


def test_nearly_separate_pairs_all_mix():
    block = known.largest_block(families.blocks(np.random.default_rng(1), 60, noise=1e-9))
    stays = draw_by_chain(block, 2000, 1.0, 0, SERIAL) == np.arange(60)
    assert np.abs(stays.mean(axis=0) - 0.5).max() < 0.05
    assert abs((stays[1:] == stays[:-1]).mean() - 0.5) < 0.01


def test_a_long_cycle_turns_over():
    ring = np.eye(200) + np.roll(np.eye(200), 1, axis=1)
    stays = draw_by_chain(known.largest_block(ring), 300, 1.0, 0, SERIAL)[:, 0] == 0
    assert stays.mean() == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize(("noise", "expected"), [(1e-5, "truth"), (1.0, "guess")])
def test_blend_moves_only_on_evidence(noise, expected):
    rng = np.random.default_rng(2)
    plain, gap, error = rng.random(500), 1e-3 * rng.random(500), 1e-2 * rng.standard_normal(500)
    samples = plain + error + noise * rng.standard_normal((8, 500))
    target = plain + error if expected == "truth" else plain
    np.testing.assert_allclose(blend(samples, plain, gap, 0.0), target, atol=2e-5)
