import dataclasses
import json
import math

import numpy as np
import pytest
from scipy import sparse

from benchmarks import refit
from benchmarks.families import derangements, regular
from matperm import Auto, Exact, WeightsError, permanent, plan
from matperm._planning import estimation, machine
from matperm._planning.forecast import Forecast
from matperm._runtime import work

MIXED = sparse.block_diag([np.ones((3, 3))] * 5 + [derangements(26), derangements(70), np.eye(4)])


def summary(planned):
    return {(step.blocks, step.rows, step.entries, step.method) for step in planned.steps}


def test_lists_the_blocks_and_runs_none(monkeypatch):
    monkeypatch.delattr(Forecast, "run")
    monkeypatch.delattr(estimation.Estimation, "mean")
    planned = plan(MIXED)
    assert summary(planned) == {
        (5, 3, 9, "exact"),
        (1, 26, 650, "exact"),
        (1, 70, 4830, "estimate"),
    }
    assert planned.seconds == pytest.approx(10, rel=0.06)
    assert planned.bytes == max(step.bytes for step in planned.steps)
    lines = str(planned).splitlines()
    assert lines[0].split() == ["blocks", "size", "entries", "method", "time", "memory"]
    assert lines[1].split()[:8] == ["1", "70", "x", "70", "4,830", "estimate", "up", "to"]
    assert json.loads(json.dumps(dataclasses.asdict(planned)))["steps"][0]["rows"] == 70


@pytest.mark.parametrize("seconds", [1e-4, 3e-3, 0.02, 1])
def test_names_the_methods_that_then_run(seconds):
    planned = {step.method for step in plan(MIXED, Auto(seconds=seconds)).steps}
    assert planned == set(permanent(MIXED, Auto(seconds=seconds)).method.split("+"))


@pytest.mark.parametrize("method", ["exact", "estimate", "bethe", "modified_bethe"])
def test_a_named_method_takes_every_block(method):
    assert {step.method for step in plan(MIXED, method).steps} == {method}


def test_exact_plans_say_when_they_would_be_refused():
    small, large = (
        plan(np.random.default_rng(0).random((n, n)), Exact(seconds=5)) for n in (25, 48)
    )
    assert small.refusal is None
    assert large.seconds > 1e6 * small.seconds
    assert "past the limit of 5 s" in str(large)
    assert "past the limit" in plan(np.ones((2000, 20, 20)), Exact(seconds=1e-3)).refusal
    hopeless = plan(np.random.default_rng(0).random((200, 200)), "exact")
    assert hopeless.seconds == math.inf
    assert "out of reach" in str(hopeless)


@pytest.mark.parametrize("marginals", [False, True])
def test_a_plan_keeps_the_budget_or_says_that_nothing_can(marginals):
    weights = regular(np.random.default_rng(0), 5000)
    plans = [plan(weights, Auto(seconds=s), marginals=marginals) for s in np.geomspace(1e-3, 3, 20)]
    over = [planned for planned in plans if planned.is_over_budget]
    assert over
    assert over == plans[: len(over)]
    assert all("over budget" in str(planned) for planned in over)
    assert max(planned.seconds for planned in over) < 2 * plans[0].seconds
    assert "over budget" not in str(plans[-1])


def test_an_exact_plan_that_fits_its_limit_on_many_cores_is_not_over_budget(monkeypatch):
    monkeypatch.setattr(work, "usable_cores", lambda: 16)
    matrix = np.random.default_rng(0).random((36, 36))
    planned = plan(matrix, Exact(seconds=plan(matrix, Exact(seconds=None)).seconds / 4))
    assert planned.refusal is None
    assert not planned.is_over_budget


def test_a_plan_for_a_gpu_needs_none():
    matrix = np.random.default_rng(0).random((44, 44))
    on_card, on_core = (plan(matrix, Exact(device=device)) for device in ("cuda", "cpu"))
    assert on_card.refusal is None
    assert on_card.seconds < on_core.seconds / 50


def test_marginals_cost_more():
    matrix = np.random.default_rng(0).random((28, 28))
    assert plan(matrix, marginals=True).seconds > plan(matrix).seconds


def test_a_stack_is_one_line_and_many_sizes_are_cut_short():
    assert summary(plan(np.ones((100, 30, 4, 4)))) == {(3000, 4, 16, "exact")}
    planned = plan(sparse.block_diag([np.ones((n, n)) for n in range(2, 40)]), "bethe")
    assert len(planned.steps) == 38
    assert str(planned).splitlines()[-2].split()[:2] == ["18", "others"]


@pytest.mark.parametrize(
    "matrix", [np.eye(3), np.zeros((2, 2)), np.ones((0, 0)), np.ones((0, 2, 2))]
)
def test_nothing_to_run(matrix):
    assert plan(matrix).steps == ()
    assert "nothing to run" in str(plan(matrix))


def test_bad_input_is_named():
    with pytest.raises(WeightsError, match=r"entry \(1, 0\)"):
        plan([[1, 1], [np.nan, 1]])


def test_planning_leaves_a_generator_alone():
    rng = np.random.default_rng(0)
    plan(MIXED, Auto(rng=rng))
    assert rng.random() == np.random.default_rng(0).random()


def test_every_price_can_be_fitted_again():
    assert set(refit.TRIALS) == set(machine.SECONDS_PER)
    call, work = refit.TRIALS["block setup"]()
    assert call().log_value == pytest.approx(permanent(refit.uniform(8, 8)).log_value, abs=1e-12)
    assert work["block setup"] == 1
