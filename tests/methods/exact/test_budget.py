"""Refusals, and forecasts."""

import dataclasses
import math

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import block_diag

from benchmarks.families import board, particles, regular, tangled
from benchmarks.forms import ring, scene
from benchmarks.known import largest_open_block
from matperm import Auto, BudgetError, Exact, Weights, count, permanent, plan
from matperm._algorithms.exact.tree import orders
from matperm._algorithms.exact.tree.graph import merged
from matperm._algorithms.exact.tree.instructions import instructions_of
from matperm._algorithms.exact.tree.search import first_guess
from matperm._algorithms.interface import MARGINALS, Goal, OpenBlock
from matperm._algorithms.split import split
from matperm._kernels import machine
from matperm._planning.forecast import forecast
from matperm._planning.limit import Limit
from matperm._planning.planner import new_call, quick_pass
from matperm._problem.blocks import block_at
from matperm._problem.problem import problem_of
from matperm._runtime.work import SERIAL, Runner

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("weights", "seconds", "message"),
    [
        (RNG.random((50, 50)), 600, r"50 x 50 block would take about .* 600 s.*seconds=None"),
        (RNG.random((30, 30)), 1e-3, "limit of 0.001 s"),
        (RNG.random((600, 600)), None, r"2\^600 steps"),
        (regular(RNG, 150), 600, 'use "auto" or "estimate"'),
        (RNG.random((39, 300)), None, "of memory"),
        (RNG.random((400, 20, 20)), 1e-3, r"stack member \d+: .* others"),
        (sparse.block_diag(RNG.random((400, 20, 20))), 1e-3, "399 others"),
    ],
)
def test_a_job_past_a_limit_is_refused_with_its_cost(weights, seconds, message):
    with pytest.raises(BudgetError, match=message):
        permanent(weights, Exact(seconds))


@pytest.mark.parametrize("side", [63, 64, 65])
@pytest.mark.parametrize("unmatched", [None, 1])
def test_sides_at_the_width_of_a_word_are_out_of_reach(side, unmatched):
    matrix = np.random.default_rng(side).random((side, side + 6))
    weights = Weights(matrix, unmatched_rows=unmatched, unmatched_cols=unmatched)
    with pytest.raises(BudgetError, match="would take about"):
        permanent(weights, "exact")
    assert permanent(weights, Auto(seconds=0.05)).kind != "exact"


@pytest.mark.parametrize("side", [30, 60])
def test_equal_rows_with_one_spare_column_take_the_time_forecast(side):
    row = np.random.default_rng(side).random(side + 1)
    chosen = forecast(OpenBlock(split(problem_of(Weights(np.tile(row, (side, 1))))), 0), Goal())
    expected = math.lgamma(side + 1) + np.log(row).sum() + math.log((1 / row).sum())
    assert chosen.seconds < 0.01
    assert chosen.run(SERIAL, limit=0.01).log_value == pytest.approx(expected, abs=1e-10)


def test_a_refusal_gives_the_cost_of_the_whole_call(monkeypatch):
    monkeypatch.setattr(Limit, "_predict", lambda *_: 1.5)
    with pytest.raises(BudgetError, match="with 199 others about 300 s"):
        permanent(RNG.random((200, 30, 30)), Exact(seconds=2))
    with pytest.raises(BudgetError, match=r"with 2 others at least 1\.5 s"):
        permanent(block_diag(*(RNG.random((n, n)) for n in (28, 29, 30))), Exact(seconds=1))


def test_count_has_the_same_limit():
    with pytest.raises(BudgetError, match="would take about"):
        count(RNG.random((48, 48)) < 0.9)


@pytest.mark.parametrize("seconds", [0, -1, np.nan, "10"])
def test_bad_settings_are_refused(seconds):
    with pytest.raises(ValueError, match="seconds must be positive"):
        Exact(seconds)


def board_block():
    return OpenBlock(split(problem_of(Weights(tangled(board(18, 18))))), 0)


def test_a_sparse_run_stops_at_its_limit_and_can_go_on():
    paused = forecast(board_block(), Goal(), probe=1e-3)
    with pytest.raises(BudgetError, match="limit"):
        paused.run(SERIAL, limit=paused.seconds / 10)
    assert paused.run(SERIAL) == forecast(board_block(), Goal(), probe=1e-3).run(SERIAL)


def test_a_sparse_run_stops_when_memory_runs_out(monkeypatch):
    paused = forecast(board_block(), Goal(MARGINALS), probe=1e-3)
    monkeypatch.setattr(machine, "usable_bytes", lambda: 1e6)
    with pytest.raises(BudgetError, match="cannot double in the memory"):
        dataclasses.replace(paused, bytes=0).run(SERIAL)


def test_a_search_stops_early_only_far_past_the_limit():
    opened = largest_open_block(regular(np.random.default_rng(0), 100))
    hopeless, unlimited = (forecast(opened, Goal(), 0.2, limit) for limit in (10, math.inf))
    assert hopeless.searched < unlimited.searched / 2
    # The first tree of this block would take hours.
    opened = largest_open_block(particles(np.random.default_rng(3), 500, 0.25))
    assert forecast(opened, Goal(), 1e-3).seconds > 1e4
    assert forecast(opened, Goal(), 0.3, 20).seconds < 20


def test_a_forecast_repeats():
    first, second = (forecast(board_block(), Goal(), probe=0.05) for _ in range(2))
    assert (first.algorithm, first.seconds, first.bytes) == ("tree", second.seconds, second.bytes)


def test_a_huge_graph_is_given_up_only_if_a_part_is_too_wide(monkeypatch):
    monkeypatch.setattr(orders, "_PART", 5000)
    for shape, is_wide in ((150, 150), True), ((4, 6000), False):
        block = block_at(split(problem_of(Weights(board(*shape)))), 0)
        graph = merged(block, np.arange(sum(board(*shape).shape), dtype=np.int32))
        order = np.empty(graph.copies.size, np.int32)
        orders.order_by_sweep(graph, 0, order)
        assert orders.has_wide_part(graph, order) == is_wide
        assert orders.order_by_degree(graph, order) != is_wide


def test_the_quick_pass_takes_the_same_blocks_with_any_workers():
    problem = problem_of(Weights(np.ones((4000, 20, 20))))
    calls = (new_call(Exact(seconds=0.5), problem, Goal(), Runner(workers)) for workers in (1, 8))
    one, many = (
        quick_pass(call).seconds(split(problem.members(slice(2))), False) for call in calls
    )
    np.testing.assert_array_equal(one, many)


def test_a_ring_is_exact_on_a_budget_near_its_own_time():
    assert plan(ring(RNG, 100_000), Auto(seconds=0.25)).steps[0].method == "exact"


@pytest.mark.parametrize("make", [ring, scene])
def test_an_estimate_solves_narrow_blocks(make):
    weights = make(np.random.default_rng(1), 400)
    found, truth = (permanent(weights, method, marginals=True) for method in ("estimate", "exact"))
    assert (found.kind, found.method, found.confidence) == ("estimate", "estimate", 0.95)
    assert found.log_interval == pytest.approx(truth.log_interval, abs=1e-9)
    assert abs(found.marginals - truth.marginals).max() < 1e-10
    assert permanent(weights, "estimate").log_value == found.log_value
    assert plan(board(32, 32), "estimate").steps[0].method != "exact"


def test_a_long_narrow_tree_holds_few_masks():
    block = block_at(split(problem_of(Weights(board(4, 2000)))), 0)
    tree, _ = first_guess(block, np.arange(8000, dtype=np.int32))
    assert len(instructions_of(tree).masks) < tree.order.size / 20
