import itertools
import math

import numpy as np
import pytest
from scipy.special import gammaln, xlogy

from benchmarks import families, known
from matperm import Bethe, Weights, bounds, permanent
from matperm._algorithms.bethe.answer import PLAIN, answer_by
from matperm._algorithms.bounds.lower import _repair, _violation, lower_bound
from matperm._algorithms.bounds.proven import proven_bounds
from matperm._algorithms.bounds.upper import fractional_bound, lowered_soules_bound, soules_bound
from matperm._algorithms.scaling.beliefs import (
    BETHE,
    HALF_BETHE,
    SINKHORN,
    iterate_scaling,
    starting_beliefs,
    sweep_work,
)
from matperm._problem.blocks import slot_count
from matperm._runtime.work import Runner
from tests.brute_force import enumerate_logs
from tests.methods.estimate.problems import logs_of_block, padded_block, random_blocks

LN2 = math.log(2)
AMPLE = 400_000_000  # Units of work


def ring_with_chords(rng, n, chords):
    """Messages go round its long cycles for a long time, and momentum can make them grow."""
    matrix = np.eye(n) + np.roll(np.eye(n), 1, axis=1)
    matrix[rng.integers(n, size=chords), rng.integers(n, size=chords)] = 1
    return matrix * np.exp(0.3 * rng.standard_normal((n, n)))


@pytest.mark.parametrize("work", [0, 8_000_000], ids=["stopped early", "converged"])
def test_bounds_hold_for_every_form_and_range(work):
    for block in random_blocks(0, 500, spreads=(0, 0.5, 3, 30, 300, 1e5, 1e18)):
        lower, upper = proven_bounds(padded_block(block), work)
        assert lower <= enumerate_logs(*logs_of_block(block)).log_value <= upper < math.inf


@pytest.mark.parametrize("discount", [SINKHORN, HALF_BETHE, BETHE])
def test_each_bound_holds_whichever_beliefs_it_is_given(discount):
    rng = np.random.default_rng(1)
    for block in random_blocks(1, 200):
        padded = padded_block(block)
        truth = enumerate_logs(*logs_of_block(block)).log_value - padded.log_scale
        beliefs = starting_beliefs(padded)
        iterate_scaling(padded, beliefs, discount, (1e-9, rng.choice([0, 40_000])))
        assert lower_bound(padded, beliefs.of_rows.copy()) <= truth + 1e-12
        assert lower_bound(padded, rng.random(padded.logs.size) ** 3) <= truth + 1e-12
        assert soules_bound(padded, beliefs.scaling) >= truth
        assert fractional_bound(padded, beliefs, 0.5) >= truth
        assert fractional_bound(padded, beliefs, 1.0) + padded.n_rows * LN2 / 2 >= truth
        assert lowered_soules_bound(padded, beliefs.scaling) >= truth


def test_gap_is_at_most_half_a_bit_for_each_line_of_the_shorter_side():
    for block in random_blocks(2, 300, largest=9, spreads=(0, 1, 3, 10)):
        padded = padded_block(block)
        lower, upper = proven_bounds(padded, AMPLE // 5)
        assert upper - lower <= padded.n_rows * (LN2 / 2 + 1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: families.heavy(rng, 60),
        lambda rng: families.particles(rng, 300),
        lambda rng: families.blocks(rng, 40),
        lambda rng: families.board(20, 20),
        lambda rng: ring_with_chords(rng, 60, 10),
        lambda rng: ring_with_chords(rng, 200, 100),
        lambda rng: families.heavy(rng, 60)[:35],
    ],
)
def test_lower_bound_is_the_bethe_permanent(make):
    matrix = make(np.random.default_rng(3))
    padded = padded_block(known.largest_block(matrix))
    lower, upper = proven_bounds(padded, AMPLE)
    assert lower == pytest.approx(permanent(matrix, Bethe()).log_value, abs=1e-6 * padded.n_rows)
    assert upper - lower <= padded.n_rows * (LN2 / 2 + 1e-6)


@pytest.mark.parametrize("unmatched", [1e-3, 0.1])
def test_rarely_unassigned_lines_take_few_sweeps(unmatched):
    matrix = families.heavy(np.random.default_rng(0), 40)
    weights = Weights(matrix, unmatched_rows=unmatched, unmatched_cols=unmatched)
    padded = padded_block(known.largest_block(weights))
    beliefs = starting_beliefs(padded)
    assert iterate_scaling(padded, beliefs, BETHE, (1e-7, AMPLE)) < 60 * sweep_work(padded)
    lower = padded.log_scale + lower_bound(padded, beliefs.of_rows)
    assert lower == pytest.approx(permanent(weights, "bethe").log_value, abs=1e-5)


@pytest.mark.parametrize("shape", [(30, 30), (20, 45), (45, 20)])
def test_upper_bound_is_tight_on_ones(shape):
    _, upper = proven_bounds(padded_block(known.largest_block(np.ones(shape))), AMPLE)
    assert 0 <= upper - math.log(math.perm(max(shape), min(shape))) < 1e-8


def test_upper_bound_is_no_worse_than_bregmans():
    board = families.board(16, 16)
    bregman = sum(math.lgamma(degree + 1) / degree for degree in board.sum(axis=1))
    _, upper = proven_bounds(padded_block(known.largest_block(board)), AMPLE)
    assert known.log_tilings(16, 16) < upper < bregman + 1e-8


def test_gap_on_uniform_matrices():
    for seed in range(20):
        block = known.largest_block(families.uniform(np.random.default_rng(seed), 20))
        lower, upper = proven_bounds(padded_block(block), AMPLE)
        assert upper - lower <= 3.5


def test_few_repairs_make_beliefs_feasible_where_clusters_hang_by_light_entries():
    padded = known.largest_open_block(
        families.particles(np.random.default_rng(3), 6000, 0.27)
    ).padded
    beliefs, lacking = starting_beliefs(padded), np.empty(2 * padded.n_cols + 1)
    iterate_scaling(padded, beliefs, BETHE, (0, 400 * sweep_work(padded)))
    before = _violation(padded, beliefs.of_rows, lacking)
    for _ in range(5):
        _repair(padded, beliefs.of_rows, lacking)
        after = _violation(padded, beliefs.of_rows, lacking)
    assert after < 5e-4 * before
    for lines in (padded.rows, padded.cols):
        np.testing.assert_allclose(np.bincount(lines, beliefs.of_rows), 1, atol=2 * after)


def test_another_methods_marginals_rescue_the_lower_bound_when_sweeps_run_out():
    opened = known.largest_open_block(families.particles(np.random.default_rng(4), 500))
    bethe = answer_by(PLAIN, opened)
    lower, _ = proven_bounds(opened.padded, 0, bethe.marginals)
    assert lower == pytest.approx(bethe.log_value, abs=1e-3)


@pytest.mark.parametrize("n", [2, 7, 257, 700])
@pytest.mark.parametrize("power", [0, 1, 20, 200])
def test_soules_bound_is_at_least_its_formula_and_hardly_more(n, power):
    matrix = (np.random.default_rng(n).integers(100, 200, (n, n)) / 200) ** power
    np.fill_diagonal(matrix, 1)
    padded, ranks = padded_block(known.largest_block(matrix)), np.arange(1, n + 1)
    scaled = np.zeros((n, n))
    scaled[padded.rows, padded.cols] = np.exp(padded.logs)
    factors = np.diff(np.exp(gammaln(ranks + 1) / ranks), prepend=0)
    expected = min(np.log(-np.sort(-side) @ factors).sum() for side in (scaled, scaled.T))
    excess = 1e-7 if power == 0 or n == 2 else 0.1
    assert 0 <= soules_bound(padded, starting_beliefs(padded).scaling) - expected < excess


def test_only_entries_that_cannot_matter_are_dropped():
    """The corner under a triangle is tiny, but its cofactor is 2^(n - 2)."""
    n = 120
    logs = np.where(np.triu(np.ones((n, n)), -1) > 0, 0.0, -1e4)
    assert padded_block(known.largest_block(Weights(logs, log=True))).logs.size == (logs == 0).sum()
    logs = np.where(np.triu(np.ones((n, n))) > 0, 0.0, -np.inf)
    logs[-1, 0] = -50.0
    truth = np.logaddexp(0, (n - 2) * LN2 - 50)
    lower, upper = proven_bounds(
        padded_block(known.largest_block(Weights(logs, log=True))), AMPLE // 10
    )
    assert 0 < lower <= truth <= upper


@pytest.mark.parametrize("n_parts", [2, 8])
def test_bounds_hold_however_the_rows_are_parted(n_parts):
    for block in random_blocks(6, 60, spreads=(0, 1, 30)):
        padded = padded_block(block)._replace(n_parts=n_parts)
        lower, upper = proven_bounds(padded, 100_000)
        assert lower <= enumerate_logs(*logs_of_block(block)).log_value <= upper
        assert proven_bounds(padded, 100_000, runner=Runner(3)) == (lower, upper)


def test_a_large_blocks_bounds_have_the_same_bits_on_any_threads():
    matrix = families.uniform(np.random.default_rng(0), 520)
    assert known.largest_open_block(matrix).padded.n_parts == 4
    assert bounds(matrix, workers=1) == bounds(matrix, workers=3)


@pytest.mark.parametrize("shape", ["square", "partial", "tall"])
def test_renumbering_keeps_the_entries_and_brings_neighbours_together(shape):
    matrix = families.particles(np.random.default_rng(0), 6000, 0.4)
    lines = {} if shape == "square" else {"unmatched_rows": 0.1, "unmatched_cols": 0.2}
    opened = known.largest_open_block(
        Weights(matrix[:, :5800] if shape == "tall" else matrix, **lines)
    )
    old, new = padded_block(opened.block), opened.padded
    is_pair = (new.slots >= 0) & (new.slots < opened.block.logs.size)
    steps = np.diff(new.cols[is_pair])[np.diff(new.rows[is_pair]) == 0]
    assert 0 < steps.min() <= steps.max() < 1000
    n_slots = slot_count(opened.block)
    np.testing.assert_array_equal(*(it.by_slot(it.logs, n_slots) for it in (old, new)))
    np.testing.assert_array_equal(new.cols[new.best], np.arange(new.n_cols))
    chosen = new.columns(opened.block, new.best[None])[0]
    np.testing.assert_array_equal(chosen, opened.assignment.col_of_row)
    before, after = (proven_bounds(it, 30 * sweep_work(it)) for it in (old, new))
    assert after.upper == pytest.approx(before.upper, abs=1e-4)


def test_the_single_row_inequalities_of_the_docs():
    rng = np.random.default_rng(5)
    for size, spread in itertools.product(range(2, 6), (0.2, 1, 20)):
        rows = rng.dirichlet(np.full(size, spread), 200)
        ordered = rows[:, list(itertools.permutations(range(size)))]
        mean = xlogy(ordered, ordered.cumsum(axis=2)).sum(axis=2).mean(axis=1)
        rests = xlogy(1 - rows, np.abs(1 - rows)).sum(axis=1)
        assert (mean <= np.minimum(LN2 / 2 + rests, rests / 2) + 1e-12).all()
