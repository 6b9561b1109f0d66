"""Kasteleyn's method, against closed forms and against the tree of joins, which never subtracts."""

import collections
import math

import networkx as nx
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import Delaunay
from scipy.stats import chisquare

from benchmarks import families, known
from matperm import Exact, Weights, count, permanent, sample
from matperm._algorithms.exact import modular
from matperm._algorithms.exact.planar import dissection, draws, factors, planarity
from matperm._algorithms.exact.planar.candidate import Planar
from matperm._algorithms.interface import COUNT, DRAWS, MARGINALS, Goal, unlimited
from matperm._planning.forecast import forecast
from matperm._problem.blocks import rows_of_entries
from matperm._runtime.work import SERIAL, Runner
from tests.brute_force import assignments, logs_of
from tests.methods.exact.references import integer_permanent


def shuffled(matrix, seed=0):
    rng = np.random.default_rng(seed)
    return matrix[rng.permutation(matrix.shape[0])][:, rng.permutation(matrix.shape[1])]


def log_normal(matrix, sigma, rng):
    matrix = sparse.csr_array(matrix, dtype=float, copy=True)
    matrix.data = np.exp(sigma * rng.standard_normal(matrix.nnz))
    return matrix


def random_planar(rng, n):
    """A triangulation's edges between two random halves of its points: faces of many lengths."""
    corners = Delaunay(rng.random((2 * n, 2))).simplices
    graph = np.zeros((2 * n, 2 * n), bool)
    graph[corners, np.roll(corners, 1, axis=1)] = True
    return (graph | graph.T)[:n, n:]


def wheel(n):
    """Two hubs, each joined to every other line of a ring."""
    matrix = sparse.lil_array(sparse.eye_array(n + 1) + sparse.eye_array(n + 1, k=1))
    matrix[n - 1, 0] = matrix[n, :n] = matrix[:n, n] = 1
    matrix[n, n] = 0
    return sparse.csr_array(matrix)


def by_others(opened, goal):
    return forecast(opened, goal, 0.01, math.inf, ("planar", "pruned")).run(SERIAL)


def planar_draws(opened, size, runner=SERIAL):
    opened.seed = np.random.SeedSequence(0)
    return Planar(opened, Goal(DRAWS, size), tree=dissection.dissect(opened.block)).run(runner)


def log_macmahon(n):
    sums = np.add.outer(range(n), range(n)) + 1
    return math.fsum(np.log((sums + n) / sums).ravel())


@pytest.mark.parametrize(
    ("make", "truth"),
    [
        (lambda: families.board(128, 128), known.log_tilings(128, 128)),
        (lambda: abs(families.aztec(100)), 5050 * math.log(2)),
        (lambda: families.hexagon(40), log_macmahon(40)),
        (lambda: families.board(30, 500), known.log_tilings(30, 500)),
    ],
    ids=["board", "Aztec diamond", "hexagon", "strip"],
)
def test_the_default_is_exact_in_any_order_of_lines(make, truth):
    result = permanent(shuffled(make()))
    assert result.kind == "exact"
    assert result.log_interval[0] <= truth <= result.log_interval[1]
    assert result.log_interval[1] - result.log_value < 1e-9


def test_marginals_of_a_board():
    found = permanent(families.board(32, 32), marginals=True).marginals
    np.testing.assert_allclose(found.toarray(), known.board_marginals(32, 32), atol=1e-12)


@pytest.mark.parametrize("sigma", [0, 1, 3, 10, 100])
def test_any_weights_on_any_planar_graph(sigma):
    rng, tried = np.random.default_rng(sigma), 0
    patterns = [families.board(12, 60), families.aztec(7), families.hexagon(6), wheel(150)]
    for pattern in patterns + [random_planar(rng, 12) for _ in range(200)]:
        if opened := known.largest_open_block(log_normal(shuffled(pattern), sigma, rng)):
            tried += 1
            assert planarity.may_be_planar(opened.block)
            assert planarity.is_planar(opened.block)
            ours, theirs = (
                Planar(opened, Goal(MARGINALS)).run(SERIAL),
                by_others(opened, Goal(MARGINALS)),
            )
            assert abs(ours.log_value - theirs.log_value) <= min(ours.below + theirs.below, 1e-9)
            np.testing.assert_allclose(ours.marginals, theirs.marginals, atol=1e-10)
    assert tried > 40


def test_planarity_agrees_with_networkx():
    rng, seen = np.random.default_rng(0), collections.Counter()
    for n in rng.integers(3, 14, 300):
        block = known.largest_block(np.eye(n) + (rng.random((n, n)) < 2.2 / n))
        if block is not None:
            graph = nx.Graph(zip(rows_of_entries(block), ~block.cols, strict=True))
            seen[is_planar := nx.is_planar(graph)] += 1
            assert (planarity.may_be_planar(block) and planarity.is_planar(block)) == is_planar
    assert min(seen[True], seen[False]) > 30


def test_planarity_agrees_with_networkx_where_one_entry_decides():
    rng, seen = np.random.default_rng(1), collections.Counter()
    for trial in range(200):
        pattern = families.board(8, 10).toarray() * (rng.random((40, 40)) < 0.85)
        pattern[trial % 40, (trial + rng.integers(-6, 7)) % 40] = 1
        if (block := known.largest_block(shuffled(pattern, trial))) is not None:
            graph = nx.Graph(zip(rows_of_entries(block), ~block.cols, strict=True))
            seen[is_planar := nx.is_planar(graph)] += 1
            assert planarity.is_planar(block) == is_planar
    assert min(seen[True], seen[False]) > 30


def test_optional_lines_and_one_crossing_rule_it_out():
    board = families.board(8, 8)
    for weights in (families.tangled(board), Weights(board, unmatched_rows=1, unmatched_cols=1)):
        block = known.largest_block(weights)
        assert not (planarity.may_be_planar(block) and planarity.is_planar(block))


def test_neither_it_nor_the_tree_makes_the_other_wait(monkeypatch):
    wide = forecast(known.largest_open_block(families.board(32, 32)), Goal())
    assert wide.algorithm == "planar"
    assert wide.searched < 2 * wide.seconds
    monkeypatch.delattr(planarity, "is_planar")
    assert forecast(known.largest_open_block(families.board(4, 2000)), Goal()).algorithm == "tree"


def test_a_hub_is_priced_for_its_dense_factors():
    opened = known.largest_open_block(wheel(3000))
    assert forecast(opened, Goal(), excluded=("tree",)).seconds > 1


def test_lost_digits_are_measured(monkeypatch):
    """Without its scaling, a diamond loses more digits the larger it is."""
    monkeypatch.setattr(factors, "_SWEEPS_PER_ROOT", (1e-9,))
    monkeypatch.setattr(factors, "_MOST_IN_ALL", math.inf)
    errors = []
    for order in range(20, 70, 6):
        solution = factors.solve(known.largest_open_block(abs(families.aztec(order))), unlimited)
        errors.append(abs(solution.log_value - math.comb(order + 1, 2) * math.log(2)))
        assert errors[-1] <= solution.error
    assert max(errors) > 1e-7


def test_a_result_that_lost_digits_goes_to_another_algorithm(monkeypatch):
    inverse = factors.selected_inverse
    monkeypatch.setattr(factors, "selected_inverse", lambda *a: inverse(*a) * (1 + 1e-9))
    opened = known.largest_open_block(families.board(20, 20))
    assert Planar(opened, Goal()).run(SERIAL) is None
    assert forecast(opened, Goal()).algorithm == "planar"
    result = permanent(families.board(20, 20), Exact())
    assert result.log_value == pytest.approx(known.log_tilings(20, 20), abs=1e-12)


def test_counts():
    assert count(shuffled(abs(families.aztec(40)))) == 2**820
    sums = [i + j + 1 for i in range(20) for j in range(20)]
    assert count(families.hexagon(20)) == math.prod(s + 20 for s in sums) // math.prod(sums)
    tilings = count(families.board(64, 64))
    assert math.log(tilings) == pytest.approx(known.log_tilings(64, 64), abs=1e-11)
    # A square board of side 4k has 2^(2k) times an odd square (Jockusch; Ciucu).
    assert math.isqrt(tilings >> 32) ** 2 << 32 == tilings


@pytest.mark.parametrize("weights", [[1, 2, 3], [10**30, 7], modular.primes(3)], ids=str)
def test_counts_with_weights_even_if_pivots_vanish(weights):
    rng, pattern = np.random.default_rng(0), families.board(4, 6).toarray() > 0
    matrix = np.array(weights, object)[rng.integers(len(weights), size=pattern.shape)] * pattern
    opened = known.largest_open_block(matrix)
    opened.integers = np.append(matrix[pattern], np.zeros(24, object))
    assert Planar(opened, Goal(COUNT)).run(SERIAL) == integer_permanent(matrix)


def test_draws_over_many_fronts_follow_the_weights(monkeypatch):
    monkeypatch.setattr(dissection, "SMALL_PART", 1)
    matrix, size = log_normal(families.board(4, 5), 0.3, np.random.default_rng(0)), 15_000
    columns = planar_draws(known.largest_open_block(matrix), size, Runner(2))
    tally, found = (
        collections.Counter(map(tuple, columns.tolist())),
        dict(assignments(logs_of(matrix.toarray()))),
    )
    expected = np.exp(list(found.values()))
    assert set(tally) <= set(found)
    assert chisquare([tally[k] for k in found], size * expected / expected.sum()).pvalue > 1e-3


@pytest.mark.parametrize("sigma", [1, 30])
def test_draws_on_any_planar_graph_have_its_marginals(sigma, monkeypatch):
    monkeypatch.setattr(dissection, "SMALL_PART", 2)
    rng, size = np.random.default_rng(sigma), 1000
    patterns = [families.board(6, 40), families.hexagon(6), wheel(40)]
    for pattern in patterns + [random_planar(rng, 12) for _ in range(60)]:
        if opened := known.largest_open_block(log_normal(shuffled(pattern), sigma, rng)):
            columns, block = planar_draws(opened, size), opened.block
            shares = (columns[:, rows_of_entries(block)] == block.cols).mean(axis=0)
            truth = by_others(opened, Goal(MARGINALS)).marginals[: shares.size]
            assert (abs(shares - truth) < 5 * np.sqrt(truth * abs(1 - truth) / size) + 0.003).all()


def test_draws_of_a_diamond_are_frozen_in_its_corners():
    kasteleyn = families.aztec(30)
    drawn, truth = sample(abs(kasteleyn), 40, rng=0), known.planar_marginals(kasteleyn).tocoo()
    assert drawn.kind == "exact"
    assert (np.sort(drawn.columns) == np.arange(930)).all()
    errors = (drawn.columns[:, truth.row] == truth.col).mean(axis=0) - truth.data
    variances = truth.data * (1 - truth.data) / 40
    assert np.mean(errors[variances > 1e-3] ** 2 / variances[variances > 1e-3]) == pytest.approx(
        1, abs=0.2
    )
    assert np.abs(errors[variances < 1e-8]).max() < 1e-6


def test_draws_keep_the_callers_lines_where_a_large_block_is_renumbered():
    diamond = shuffled(abs(families.aztec(60)))
    opened = known.largest_open_block(diamond)
    assert (opened.padded.cols != opened.block.cols).any()
    drawn, truth = sample(diamond, 20, rng=0), permanent(diamond, marginals=True).marginals.tocoo()
    shares = (drawn.columns[:, truth.row] == truth.col).mean(axis=0)
    assert shares.sum() == pytest.approx(3660)
    assert np.abs(shares - truth.data).mean() < 0.07


def test_draws_are_priced_by_their_own_separators():
    """In rings that triple in length, a level of a breadth-first search has most of the rows."""
    graph = nx.Graph()
    for ring, length in enumerate(4 * 3 ** np.arange(8)):
        nx.add_cycle(graph, [(ring, k) for k in range(length)])
        graph.add_edges_from(((ring - 1, k // 3), (ring, k)) for k in range(1, length, 3) if ring)
    opened = known.largest_open_block(Weights.from_graph(graph))
    chosen = forecast(opened, Goal(DRAWS, 10), excluded=("tree",))
    assert (chosen.algorithm, chosen.seconds > 3, chosen.bytes > 1e8) == ("planar", True, True)


def test_draws_with_the_wrong_chances_are_dropped(monkeypatch):
    def spoilt(*arguments):
        fronts = fronts_of(*arguments)
        return fronts._replace(spare=fronts.spare + 1e-5)

    fronts_of, opened = draws.fronts_of, known.largest_open_block(families.board(8, 8))
    monkeypatch.setattr(draws, "fronts_of", spoilt)
    assert planar_draws(opened, 3) is None
