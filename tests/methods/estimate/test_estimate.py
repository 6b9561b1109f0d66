import contextlib
import math
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from scipy.stats import t as student

from benchmarks import families, known
from matperm import Auto, Estimate, Weights, bounds, permanent, sample
from matperm._algorithms.smc.interval import student_quantile

RNG = np.random.default_rng(0)
FORMS = {
    "square": families.heavy(RNG, 24),
    "wide": families.heavy(RNG, 25)[:18],
    "tall": families.heavy(RNG, 25)[:, :18],
    "partial": Weights(families.heavy(RNG, 23), unmatched_rows=30.0, unmatched_cols=RNG.random(23)),
    "some lines optional": Weights(
        families.heavy(RNG, 23), unmatched_rows=50 * (RNG.random(23) < 0.5), unmatched_cols=9.0
    ),
    "sparse": families.regular(RNG, 40),
    "logs": Weights(3 * RNG.standard_normal((24, 24)) + 1e5 * RNG.standard_normal(24), log=True),
}


def covers(result, log_truth):
    return (result.log_interval[0] <= log_truth) & (log_truth <= result.log_interval[1])


def relative_widths(result):
    return np.abs(np.expm1(np.array(result.log_interval) - result.log_value))


def dense(marginals):
    return marginals.toarray() if sparse.issparse(marginals) else marginals


@pytest.mark.parametrize("form", FORMS)
def test_value_and_marginals_for_every_form(form):
    truth = permanent(FORMS[form], "exact", marginals=True)
    result = permanent(FORMS[form], Estimate(rtol=0.01, rng=0), marginals=True)
    assert (result.kind, result.method, result.confidence) == ("estimate", "estimate", 0.95)
    assert 0.001 < relative_widths(result).max() <= 0.01
    assert result.log_value == pytest.approx(truth.log_value, abs=0.02)
    for name in ("marginals", "unmatched_rows", "unmatched_cols"):
        np.testing.assert_allclose(
            dense(getattr(result, name)), dense(getattr(truth, name)), atol=0.02
        )
    np.testing.assert_allclose(dense(result.marginals).sum(1) + result.unmatched_rows, 1, atol=1e-6)
    np.testing.assert_allclose(dense(result.marginals).sum(0) + result.unmatched_cols, 1, atol=1e-6)


@pytest.mark.parametrize(("rtol", "seconds"), [(0.1, 10), (1e-4, 0.01), (1e-4, 0.002)])
def test_intervals_cover_whether_or_not_the_budget_is_spent(rtol, seconds):
    board, truth = families.board(12, 12), known.log_tilings(12, 12)
    results = [permanent(board, Estimate(rtol, seconds, seed), workers=1) for seed in range(150)]
    assert np.mean([covers(result, truth) for result in results]) >= 0.9
    ratios = np.exp([result.log_value - truth for result in results])
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / math.sqrt(ratios.size)


def test_several_blocks_share_one_interval_and_one_tolerance():
    boards = sparse.block_diag([families.board(8, 8)] * 5 + [families.board(10, 10)])
    truth = 5 * known.log_tilings(8, 8) + known.log_tilings(10, 10)
    results = [permanent(boards, Estimate(rtol=0.1, rng=seed), workers=1) for seed in range(60)]
    widths = np.array([relative_widths(result).max() for result in results])
    assert widths.max() <= 0.1
    assert np.mean([covers(result, truth) for result in results]) >= 0.88
    # Adding the blocks' own intervals would give about five standard deviations.
    assert widths.mean() < 3.5 * np.std([result.log_value for result in results])


def test_each_member_of_a_stack_gets_the_whole_tolerance():
    stack = np.random.default_rng(1).random((3, 4, 24, 24))
    result = permanent(stack, Estimate(rtol=0.02, rng=0))
    assert relative_widths(result).max() <= 0.02
    np.testing.assert_allclose(result.log_value, permanent(stack, "exact").log_value, atol=0.04)


def test_with_no_budget_the_interval_is_cut_to_the_proven_bounds():
    board = families.tangled(families.board(40, 40))
    result, proven = permanent(board, Estimate(seconds=1e-6, rng=0)), bounds(board)
    assert proven.log_lower <= result.log_interval[0] <= result.log_value
    assert result.log_interval[1] == pytest.approx(proven.log_upper)
    assert covers(result, known.log_tilings(40, 40) + math.log(6))


def test_runs_that_all_agree_still_claim_no_exactness():
    result = permanent(np.ones((50, 50)), Estimate(rng=0))
    assert result.log_value == pytest.approx(math.lgamma(51), abs=1e-9)
    assert 1e-4 < relative_widths(result).min() <= 0.01


def test_small_and_impossible_problems():
    result = permanent(np.ones((4, 3, 3)), "estimate")
    assert (result.kind, result.confidence) == ("estimate", 0.95)
    np.testing.assert_allclose(result.value, 6)
    assert permanent([[1, 1], [0, 0]], "estimate").log_value == -math.inf


def test_answers_depend_on_the_seed_alone():
    rng = np.random.default_rng(2)
    one = families.regular(rng, 120)
    many = sparse.block_diag([families.uniform(rng, n) for n in (3, 25, 40, 41, 42, 43)])

    def answers(workers, seed=7):
        results = [
            permanent(one, Estimate(0.1, 0.6, seed), marginals=True, workers=workers),
            permanent(many, Auto(0.05, 0.3, seed), marginals=True, workers=workers),
        ]
        draws = sample(one, 40, Estimate(seconds=0.05), rng=seed, workers=workers).columns
        return [
            (r.log_value, r.log_interval, r.marginals.data.tolist()) for r in results
        ], draws.tolist()

    expected = answers(1)
    assert answers(3) == expected
    assert answers(1, seed=8) != expected
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert answers(executor) == expected


def test_asking_for_marginals_leaves_the_value_alone():
    method = Estimate(rtol=0.05, rng=1)
    with_marginals = permanent(FORMS["sparse"], method, marginals=True)
    assert with_marginals.log_value == permanent(FORMS["sparse"], method).log_value


@pytest.mark.parametrize("n", range(18, 25))
def test_marginals_do_not_change_which_small_blocks_are_solved(n):
    matrix, method = families.uniform(np.random.default_rng(n), n), Estimate(rtol=0.1, rng=1)
    with_marginals = permanent(matrix, method, marginals=True)
    assert with_marginals.log_value == pytest.approx(permanent(matrix, method).log_value, abs=1e-10)


def test_one_bar_follows_all_the_rounds(monkeypatch):
    totals, spent = [], []

    def bar(label, total):
        totals.append(total)
        return contextlib.nullcontext(spent.append)

    monkeypatch.setattr("matperm._runtime.work.progress_bar", bar)
    permanent(families.board(20, 20), Estimate(1e-4, 0.1, 0), progress=True)
    assert len(totals) == 1
    assert len(spent) > 10
    assert sum(spent) == pytest.approx(totals[0], rel=0.15)


def test_published_values(outside_data):
    for weights, truth in [
        (known.quasars(outside_data), 757.24),
        (known.pattern(outside_data, "662_bus"), 350.4),
    ]:
        # One interval in twenty misses, so no single seed may decide.
        results = [permanent(weights, Estimate(seconds=0.7, rng=seed)) for seed in range(3)]
        ends = [result.log_interval for result in results]
        assert sum(low - 0.1 < truth < high + 0.1 for low, high in ends) >= 2
        assert max(relative_widths(result).max() for result in results) < 0.5


def test_student_quantile():
    freedom = np.array([5.0, 7, 11, 40, 1000])
    np.testing.assert_allclose(student_quantile(freedom), student.ppf(0.975, freedom), rtol=2e-3)


@pytest.mark.parametrize("settings", [Estimate, Auto])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rtol", 0),
        ("rtol", "1"),
        ("seconds", math.nan),
        ("seconds", None),
        ("rng", -1),
        ("rng", 0.5),
    ],
)
def test_bad_settings_are_named(settings, name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        settings(**{name: value})


def test_settings_pickle():
    assert pickle.loads(pickle.dumps(Estimate(0.1, 2, 3))) == Estimate(0.1, 2, 3)
