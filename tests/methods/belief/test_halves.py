import numpy as np
import pytest

from benchmarks import baseline, families
from benchmarks.hard_cases import hard_case
from matperm import Weights, permanent
from matperm._algorithms.bethe import halves

METHODS = ["modified_bethe", "bethe"]


@pytest.fixture
def cut_everything(monkeypatch):
    """Returns a function that cuts the sweeps of even tiny blocks, and the numbers of rounds."""
    rounds, rounds_of = [], halves._rounds_of

    def counted(graph):
        rounds.append(len(found := rounds_of(graph)))
        return found

    def cut():
        monkeypatch.setattr(halves, "FEWEST_EDGES_PER_HALF", 2)
        monkeypatch.setattr(halves, "_rounds_of", counted)
        monkeypatch.setattr("matperm._planning.propagation.propagate_quickly", lambda *_: None)
        return rounds

    return cut


def test_a_cut_sweep_finds_the_fixed_point_of_plain_numpy(cut_everything):
    matrix, rounds = families.heavy(np.random.default_rng(0), 60), cut_everything()
    log_value, marginals, _ = baseline.modified_bethe(matrix, tol=1e-12)
    result = permanent(matrix, "modified_bethe", marginals=True)
    assert rounds[0] > 1
    assert result.log_value == pytest.approx(log_value, abs=1e-7)
    np.testing.assert_allclose(result.marginals, marginals, atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_late_messages_change_no_value_of_a_hard_case(cut_everything, method):
    cases = [hard_case(seed) for seed in range(60)]
    uncut = [permanent(weights, method).log_value for weights in cases]
    rounds = cut_everything()
    cut = [permanent(weights, method).log_value for weights in cases]
    assert np.count_nonzero(rounds) > 20
    np.testing.assert_allclose(cut, uncut, rtol=1e-9, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "make",
    [
        lambda rng: families.uniform(rng, 900),
        lambda rng: Weights(rng.random((700, 900)), unmatched_rows=0.1, unmatched_cols=1.0),
        lambda rng: families.regular(rng, 50_000, 8),
        lambda rng: families.particles(rng, 2500),
    ],
)
def test_a_large_block_has_the_same_bits_on_any_number_of_threads(make, method):
    weights = make(np.random.default_rng(0))
    one, three = (permanent(weights, method, marginals=True, workers=k) for k in (1, 3))
    assert one.log_value == three.log_value
    assert (one.marginals != three.marginals).sum() == 0
