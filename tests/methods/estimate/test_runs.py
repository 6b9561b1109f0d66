from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import families, known
from matperm import Weights, permanent
from matperm._algorithms.scaling.beliefs import iterate_scaling, starting_beliefs
from matperm._algorithms.smc import population
from matperm._algorithms.smc.guide import make_guide
from matperm._algorithms.smc.order import row_order
from matperm._algorithms.smc.population import Population
from matperm._algorithms.smc.runs import Allowance, Design, Runs, choose_design, mean_of_runs
from matperm._planning.estimation import GUIDING
from matperm._planning.smc_costs import PRICES
from matperm._runtime.work import SERIAL
from tests.brute_force import enumerate_logs
from tests.methods.estimate.problems import logs_of_block, padded_block, random_blocks


def guide_for(block, order=None):
    padded = padded_block(block)
    beliefs = starting_beliefs(padded)
    iterate_scaling(padded, beliefs, GUIDING, (1e-4, 4_000_000))
    order = row_order(padded, beliefs.of_rows) if order is None else order
    return make_guide(padded, beliefs, order, PRICES)


def logs_of_runs(guide, sizes, count, call_cost=1.0):
    sizes = np.broadcast_to(sizes, guide.state_costs.shape).copy()
    return population.run(
        guide, Population(sizes, guide.state_costs, call_cost), np.arange(count)
    ).logs


def assert_mean_is_one(ratios):
    assert abs(ratios.mean() - 1) < 4.5 * ratios.std() / np.sqrt(ratios.size) + 1e-12


def test_a_large_population_is_exact():
    for block in random_blocks(0, 150, spreads=(0.0, 0.5)):
        log_value = logs_of_runs(guide_for(block), 100_000, 1)[0]
        assert log_value == pytest.approx(enumerate_logs(*logs_of_block(block)).log_value, abs=1e-4)


@pytest.mark.parametrize("size", [1, 3])
def test_a_tiny_population_is_unbiased(size):
    for block in random_blocks(1, 25, largest=6, spreads=(0.0, 1.0)):
        logs = logs_of_runs(guide_for(block), size, 2000)
        assert_mean_is_one(np.exp(logs - enumerate_logs(*logs_of_block(block)).log_value))


@pytest.mark.parametrize("is_partial", [False, True])
def test_unbiased_when_states_span_words_and_reuse_bits(is_partial):
    weights = families.board(4, 80)
    if is_partial:
        weights = Weights(weights, unmatched_rows=0.5, unmatched_cols=2.0)
    order = np.r_[0:160:4, 1:160:4, 2:160:4, 3:160:4].astype(np.int32)
    guide = guide_for(known.largest_block(weights), order)
    assert guide.n_words > 1
    assert guide.lookahead.terms.size
    logs = logs_of_runs(guide, 1000, 100)
    assert_mean_is_one(np.exp(logs - permanent(weights, "exact").log_value))


def test_unbiased_when_the_population_changes_size():
    guide = guide_for(known.largest_block(families.board(10, 10)))
    logs = logs_of_runs(guide, np.resize([4, 40, 40, 16, 16], 50), 3000)
    assert_mean_is_one(np.exp(logs - known.log_tilings(10, 10)))


def test_a_conditional_run_changes_nothing_where_no_state_is_dropped():
    for block in random_blocks(2, 40, spreads=(0.0, 0.5)):
        guide, padded = guide_for(block), padded_block(block)
        kept = population.references_of(guide, [padded.rows[padded.best]] * 2)
        sizes = Population(np.full(guide.order.size, 100_000), guide.state_costs, 1.0)
        log_value = population.run(guide, sizes, np.arange(1), kept).logs[0]
        assert log_value == pytest.approx(enumerate_logs(*logs_of_block(block)).log_value, abs=1e-4)


def test_a_run_is_the_same_when_cut_into_calls():
    guide = guide_for(known.largest_block(families.regular(np.random.default_rng(2), 90)))
    whole = logs_of_runs(guide, 50, 3)
    np.testing.assert_array_equal(logs_of_runs(guide, 50, 3, 1e-5), whole)


def test_order_follows_a_shuffled_band():
    rng = np.random.default_rng(3)
    band = families.board(6, 400)[rng.permutation(1200)][:, rng.permutation(1200)]
    assert guide_for(known.largest_block(band)).n_words == 1


def test_states_of_equal_weight_choose_independently():
    """If they chose alike, the variance would not fall with the population."""
    clusters = np.kron([[1, 0.003], [0.003, 1]], np.ones((20, 20)))
    guide = guide_for(known.largest_block(clusters))
    few, many = (np.exp(logs_of_runs(guide, size, 1000) - 84).var() for size in (8, 128))
    assert many < few / 8


def test_states_go_where_the_variance_is():
    def design_for(matrix):
        effort = Allowance(0.01, 1.0, PRICES, np.random.default_rng(0), SERIAL)
        return choose_design(Runs(guide_for(known.largest_block(matrix)), effort, lambda _: None))

    dense = design_for(families.uniform(np.random.default_rng(4), 100)).population.sizes
    board = design_for(families.board(20, 20)).population.sizes
    assert dense[-5:].mean() > 5 * dense[:50].mean()
    assert board[-10:].mean() < 2 * board[:100].mean()


def test_the_stopping_rule_adds_no_bias():
    """Skewed runs, where stopping on one's own variance would be several errors low."""
    rng = np.random.default_rng(4)

    def make(population, count, seconds):
        return SimpleNamespace(logs=rng.standard_normal(count) - 0.5, costs=np.full(count, 1e-5))

    runs = SimpleNamespace(
        allowance=Allowance(0.35, 1.0, PRICES, rng, SERIAL), cost_left=1.0, make=make
    )
    runs.references, runs.excess = (), lambda *_: 0.0
    design = Design(Population(np.array([9]), None, 1.0), 1e-5)
    logs = [mean_of_runs(runs, design).log_value for _ in range(3000)]
    assert_mean_is_one(np.exp(logs))
