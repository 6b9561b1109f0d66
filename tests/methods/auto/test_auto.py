import math

import numpy as np
import pytest
from scipy import sparse, special

from benchmarks import families, known
from matperm import Auto, BudgetError, Estimate, ModifiedBethe, Weights, permanent, plan, sample
from matperm._algorithms import interface
from matperm._algorithms.answers import Answer
from matperm._algorithms.bethe.propagation import Propagation
from matperm._algorithms.loop_correction.error_bars import usual_error
from matperm._planning.budget import Task
from matperm._planning.estimation import estimate
from matperm._planning.forecast import Forecast
from matperm._problem.blocks import slot_count
from matperm._runtime.work import SERIAL
from tests.brute_force import enumerate_logs, random_problem
from tests.methods.estimate.problems import log_weights


def test_small_problems_are_exact():
    rng = np.random.default_rng(0)
    for _ in range(100):
        problem = random_problem(rng)
        result = permanent(log_weights(*problem))
        assert (result.kind, result.method, result.confidence) == ("exact", "exact", 1.0)
        assert result.log_value == pytest.approx(enumerate_logs(*problem).log_value, abs=1e-10)


@pytest.mark.parametrize(
    ("seconds", "kind", "method", "confidence", "printed"),
    [
        (10, "exact", "exact", 1.0, "exact"),
        (0.01, "estimate", "estimate", 0.95, "95% interval"),
        (1e-4, "approximation", "modified_bethe", 1.0, "modified_bethe; proven interval"),
    ],
)
def test_the_budget_picks_the_method(seconds, kind, method, confidence, printed):
    result = permanent(families.derangements(28), Auto(seconds=seconds))
    assert (result.kind, result.method, result.confidence) == (kind, method, confidence)
    assert printed in repr(result)
    assert result.log_interval[0] <= known.log_derangements(28) <= result.log_interval[1]


def test_the_last_resort_is_the_modified_bethe_permanent():
    board = families.tangled(families.board(40, 40))
    result = permanent(board, Auto(seconds=1e-3))
    assert result.log_value == pytest.approx(permanent(board, "modified_bethe").log_value)
    assert result.log_interval[0] == pytest.approx(permanent(board, "bethe").log_value, abs=0.01)
    assert result.log_interval[1] > known.log_tilings(40, 40) + math.log(6)
    assert result.sweeps > 0


def test_the_last_resort_does_not_wait_for_convergence(monkeypatch):
    monkeypatch.setattr("matperm._planning.propagation._LEAST_NEWTON_SECONDS", 0.0)
    weights = families.particles(np.random.default_rng(0), 1000, 0.45)
    result, settled = permanent(weights, Auto(seconds=1e-4)), permanent(weights, "modified_bethe")
    assert 0 < result.sweeps < settled.sweeps
    assert result.log_value == pytest.approx(settled.log_value, abs=0.002 * 1000)
    assert result.log_interval[0] < settled.log_value < result.log_interval[1]


def test_blocks_get_different_methods():
    matrix = sparse.block_diag(
        [np.ones((3, 3)), families.derangements(24), families.derangements(60)]
    )
    result = permanent(matrix)
    assert (result.kind, result.method) == ("estimate", "exact+estimate")
    truth = math.log(6) + known.log_derangements(24) + known.log_derangements(60)
    assert result.log_value == pytest.approx(truth, abs=0.01)
    assert permanent(matrix).log_value == result.log_value


def test_a_stack_shares_one_budget():
    stack = np.broadcast_to(families.derangements(27), (40, 27, 27))
    assert permanent(stack[0], Auto(seconds=0.2)).kind == "exact"
    result = permanent(stack, Auto(seconds=0.2))
    assert result.method == "estimate"
    np.testing.assert_allclose(result.log_value, known.log_derangements(27), atol=0.02)


def test_fruitless_probes_leave_the_budget_to_the_estimates():
    rng = np.random.default_rng(0)
    hard = [families.regular(rng, 120) for _ in range(60)]
    planned = plan(sparse.block_diag([*hard, families.board(4, 16)]), Auto(seconds=0.3))
    assert [step.rows for step in planned.steps if step.method == "exact"] == [32]
    assert sum(step.seconds for step in planned.steps if step.method == "estimate") > 0.24


def test_a_long_narrow_block_is_exact():
    result = permanent(families.board(4, 500))
    assert result.kind == "exact"
    assert result.log_value == pytest.approx(known.log_tilings(4, 500), abs=1e-8)


def test_a_long_narrow_block_is_estimated_by_runs(monkeypatch):
    monkeypatch.setattr("matperm._planning.exact.least_seconds", lambda block: 0.0)
    result = permanent(families.board(1500, 4), Estimate(seconds=1, rng=0))
    assert result.method == "estimate"
    assert result.log_value == pytest.approx(known.log_tilings(4, 1500), abs=0.02)


def test_an_exact_run_that_overruns_gives_way_to_an_estimate(monkeypatch):
    def overrun(*arguments, **keywords):
        raise BudgetError

    monkeypatch.setattr(Forecast, "run", overrun)
    result = permanent(families.derangements(26))
    assert result.kind == "estimate"
    assert result.log_value == pytest.approx(known.log_derangements(26), abs=0.01)


@pytest.mark.parametrize("family", [families.uniform, families.heavy, families.blocks])
def test_marginals_are_no_worse_than_either_bethe_methods(family):
    errors = np.zeros(3)
    for seed in range(3):
        matrix = family(np.random.default_rng(seed), 26)
        truth = permanent(matrix, "exact", marginals=True).marginals
        methods = Auto(seconds=0.025), "bethe", "modified_bethe"
        results = [permanent(matrix, method, marginals=True) for method in methods]
        assert results[0].kind == "estimate"
        errors += [np.abs(result.marginals - truth).mean() for result in results]
    assert errors[0] <= errors[1:].min() * (1 + 1e-6)


def test_flat_blocks_keep_the_loop_corrected_marginals(monkeypatch):
    monkeypatch.delattr("matperm._algorithms.mcmc.chain.Walker.walk")
    matrix = 1 + np.random.default_rng(0).random((80, 80))
    found, corrected = (permanent(matrix, m, marginals=True) for m in ("auto", "loop_corrected"))
    np.testing.assert_allclose(found.marginals, corrected.marginals, atol=1e-9)


@pytest.mark.parametrize("unmatched", [0.01, 0.3, 5, 20])
def test_uncorrected_error_bars_hold_a_flat_blocks_unassigned_lines(unmatched):
    n, logs = 300, special.gammaln(np.arange(301) + 1)
    chances = special.softmax(2 * np.arange(n + 1) * np.log(unmatched) - 2 * logs - logs[::-1])
    share = chances @ np.arange(n + 1) / n
    weights = Weights(np.ones((n, n)), unmatched_rows=unmatched, unmatched_cols=unmatched)
    found = permanent(weights, "modified_bethe", marginals=True)
    slots = np.r_[found.marginals.ravel(), found.unmatched_rows, found.unmatched_cols]
    truth = np.repeat([(1 - share) / n, share], [n * n, 2 * n])
    holds = abs(slots - truth) <= usual_error(known.largest_block(weights), slots)
    assert holds.mean() > 0.99
    assert holds[n * n :].all()


@pytest.mark.parametrize("seconds", [1e-3, 0.5])
@pytest.mark.parametrize("unmatched", [None, 0.3])
def test_error_bars_hold_what_thinning_leaves_out(monkeypatch, seconds, unmatched):
    """The whole determinant's errors are a tenth of these."""
    matrices = [families.regular(np.random.default_rng(seed), 420) for seed in range(4)]
    problems = [Weights(a, unmatched_rows=unmatched, unmatched_cols=unmatched) for a in matrices]
    found = [permanent(weights, Auto(seconds=seconds), marginals=True) for weights in problems]
    monkeypatch.setattr("matperm._algorithms.loop_correction.answer.fits_one_front", lambda _: True)
    monkeypatch.setattr("matperm._planning.propagation.correct_quickly", lambda *_: None)
    misses = 0
    for weights, own in zip(problems, found, strict=True):
        errors = abs(permanent(weights, "loop_corrected", marginals=True).marginals - own.marginals)
        assert errors.max() > 0.002
        misses += (errors > own.marginal_error).sum()
    assert misses < 0.07 * sum(matrix.nnz for matrix in matrices)


def test_marginals_of_a_large_board():
    result = permanent(families.board(32, 32), Estimate(seconds=0.4, rng=0), marginals=True)
    errors = np.abs(result.marginals.toarray() - known.board_marginals(32, 32))
    assert result.kind == "estimate"
    assert errors.sum() / result.marginals.nnz < 0.012


@pytest.mark.parametrize(
    ("shape", "unmatched"), [((21, 21), None), ((22, 19), None), ((15, 17), 0.5)]
)
def test_a_stack_with_no_time_gets_the_last_resort_in_one_pass(monkeypatch, shape, unmatched):
    monkeypatch.setattr("matperm._planning.best_effort.estimate", None)
    rng, method = np.random.default_rng(0), Auto(seconds=1e-3)
    stack = np.exp(rng.uniform(0, 3, (130, 1, 1)) * rng.standard_normal((130, *shape)))
    weights = Weights(stack, unmatched_rows=unmatched, unmatched_cols=unmatched)
    result, truth = (permanent(weights, m, marginals=True) for m in (method, "exact"))
    low, high = result.log_interval
    assert (result.method, result.confidence) == ("modified_bethe", 1.0)
    assert [step.method for step in plan(weights, method).steps] == ["modified_bethe"]
    assert ((low <= truth.log_value) & (truth.log_value <= high)).all()
    assert (high - low).max() < min(shape) / 2
    modified = permanent(weights, "modified_bethe").log_value
    np.testing.assert_allclose(result.log_value, modified.clip(low, high), atol=1e-9)
    np.testing.assert_allclose(result.marginals.sum(axis=2) + result.unmatched_rows, 1, atol=1e-6)
    errors = np.abs(result.marginals - truth.marginals)
    for bethe in ("bethe", "modified_bethe"):
        theirs = abs(permanent(weights, bethe, marginals=True).marginals - truth.marginals)
        # On a nearly flat member, the plain method is right by symmetry.
        assert (errors.max(axis=(1, 2)) <= theirs.max(axis=(1, 2)).clip(min=2e-5)).all()
    is_open = (truth.marginals > 0.01) & (truth.marginals < 0.99)
    assert errors.mean() < 0.01
    assert (errors <= result.marginal_error)[is_open].mean() >= 0.93
    np.testing.assert_array_equal(permanent(weights, method, workers=1).log_interval, (low, high))


def test_blocks_that_are_quick_alone_keep_to_the_budget_together():
    stack = np.random.default_rng(1).random((60, 21, 21))
    assert permanent(stack[0], Auto(seconds=1e-3)).kind == "exact"
    assert permanent(stack, Auto(seconds=1e-3)).kind == "approximation"
    assert permanent(sparse.block_diag(list(stack)), Auto(seconds=1e-3)).kind == "approximation"
    assert permanent(stack, Auto(seconds=1)).kind == "exact"


def test_marginals_give_the_right_mean_square_move():
    """Both Bethe methods put it over 0.02 too high. Each draw has a spread of about 0.02."""
    weights = families.particles(np.random.default_rng(0), 2000, 1.0)
    moves = weights.copy()
    moves.data = -np.log(moves.data)
    columns = sample(weights, 200, rng=0, method=Auto(seconds=1)).columns
    truth = moves[np.tile(np.arange(2000), 200), columns.ravel()].mean()
    marginals = permanent(weights, Auto(seconds=0.5), marginals=True).marginals
    assert (marginals * moves).sum() / 2000 == pytest.approx(truth, abs=0.005)
    for axis in (0, 1):
        np.testing.assert_allclose(marginals.sum(axis=axis), 1, atol=1e-6)


def test_marginals_run_each_bethe_method_at_most_once(monkeypatch):
    opened = known.largest_open_block(families.particles(np.random.default_rng(0), 200))
    runs, converge = [], Propagation.converge
    monkeypatch.setattr(Propagation, "converge", lambda *call: runs.append(call) or converge(*call))
    estimate(False, Task(opened, 0.01, 0.05, True), SERIAL)
    assert 1 <= len(runs) <= 2


def test_marginals_set_aside_a_run_that_did_not_converge(monkeypatch):
    def fail(settings, opened):
        by_slot = np.full(slot_count(opened.block), np.nan)
        return Answer(math.nan, 0, unconverged=True, marginals=by_slot)

    monkeypatch.setattr("matperm._planning.propagation.answer_by", fail)
    result = permanent(families.derangements(40), Auto(seconds=0.01), marginals=True)
    assert np.abs(result.marginals - (1 - np.eye(40)) / 39).mean() < 0.01
    np.testing.assert_allclose(result.marginals.sum(axis=0), 1, atol=1e-6)


@pytest.mark.parametrize("seconds", [1e-4, 0.02])
def test_all_algorithms_share_a_blocks_best_assignment(monkeypatch, seconds):
    calls, best = [], interface.best_assignment
    monkeypatch.setattr(interface, "best_assignment", lambda *a: calls.append(a) or best(*a))
    permanent(families.heavy(np.random.default_rng(0), 50), Auto(seconds=seconds), marginals=True)
    assert len(calls) == 1


def test_a_stack_may_mix_finished_and_open_members():
    rng = np.random.default_rng(0)
    stack, is_hard = rng.random((40, 24, 24)), np.arange(40) % 3 == 1
    stack[~is_hard] *= np.kron(np.eye(6), np.ones((4, 4)))
    stack[:, 0, 1:] = 0  # This forces a pair in every member.
    together = permanent(stack, "exact", marginals=True)
    for member in (0, 1, 20, 37, 39):
        alone = permanent(stack[member], "exact", marginals=True)
        assert together.log_value[member] == alone.log_value
        np.testing.assert_array_equal(together.marginals[member], alone.marginals)
    hurried = permanent(stack, Auto(seconds=1e-3), marginals=True)
    assert hurried.method == "exact+modified_bethe"
    np.testing.assert_allclose(hurried.marginals, together.marginals, atol=0.01)
    assert (hurried.log_interval[0] <= together.log_value).all()
    assert (hurried.log_interval[1] >= together.log_value).all()


@pytest.mark.parametrize("method", [Auto, Estimate, ModifiedBethe])
def test_every_method_takes_the_same_seeds(method):
    settings = {"init": "random"} if method is ModifiedBethe else {"seconds": 0.003}
    seeds = 5, np.int64(5), np.random.SeedSequence(5), np.random.default_rng(5)
    matrix = families.uniform(np.random.default_rng(0), 30)
    assert len({permanent(matrix, method(rng=rng, **settings)).log_value for rng in seeds}) == 1
    for rng in (-1, 0.5, "seed"):
        with pytest.raises(ValueError, match="rng must be None, a nonnegative integer"):
            method(rng=rng)
