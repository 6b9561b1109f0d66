"""Each claim on the page "The paper, reproduced", on fewer matrices."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from matperm import ModifiedBethe, permanent
from matperm.theory import Beliefs, eta, free_energy, reordered
from reproduce import conjectures, geometry, ring, tables, worst
from reproduce.minimise import local_minimum
from reproduce.polytope import as_fractions, polytope


@pytest.fixture
def rng():
    return np.random.default_rng(5)


@pytest.mark.parametrize(("k", "cells"), tables.TABLE_I.items())
def test_table_one(rng, k, cells):
    np.testing.assert_allclose(tables.summary(tables.noisy_blocks(rng, k, 1000)), cells, atol=0.015)


def test_table_two_is_near_but_no_match(rng):
    cells = tables.Setting(True, 0.15, "{} × uniform on [1, 2]", 2).cells(rng, 300)
    assert 0.01 < tables.table_two_misses(cells).max() < 0.04
    assert (cells[:, 0] < cells[:, 1]).all()


def test_reordering_helps_at_three(rng):
    with_it, without, bethe = (etas.mean() for etas in tables.three_ways(rng.random((500, 3, 3))))
    assert with_it < without < bethe


def test_reordering_undoes_a_shuffle_at_twelve(rng):
    stack = tables.noisy_blocks(rng, 2, 20)[:, :, rng.permutation(12)]
    with_it, without, bethe = tables.three_ways(stack)
    assert with_it.max() < 0.01
    assert 0.2 < without.min() <= bethe.min()


def test_block_matrix():
    matrix = np.kron(np.eye(4), np.ones((2, 2)))
    assert (eta(matrix, "bethe"), eta(matrix)) == pytest.approx((0.5, 0), abs=1e-8)


def test_proposition_one(rng):
    assert ring.eigenvalue_error(rng, 100) < 1e-6


def test_proposition_two(rng):
    assert ring.least_curvature(rng, 30) > -1e-9


def test_proposition_three(rng):
    low, high = ring.eta_range(rng, 1000)
    assert -1e-6 < low < high < 1 / 3
    assert (eta(ring.BEST_CASE), eta(ring.WORST_CASE)) == pytest.approx((0, 1 / 3), abs=1e-8)


@pytest.mark.parametrize("matrix", [ring.WORST_CASE, ring.NO_DIAGONAL])
def test_damping_cures_the_oscillation(matrix):
    assert np.ptp(ring.first_marginal(matrix, 0.0, 1, 300)[-6:]) > 0.1
    assert np.ptp(ring.first_marginal(matrix, 0.5, 1, 300)[-6:]) < 1e-9


def test_proposition_four(rng):
    space = polytope(4)
    assert space.exact_curvature(*geometry.concave_line(0)) == -4
    point, direction = geometry.concave_line(Fraction(1, 100))
    assert min(point) > 0
    assert space.contains_exactly(point + direction / 4)
    curvature, step = space.exact_curvature(point, direction), 1e-3
    matrix = rng.random((4, 4))
    values = [free_energy(matrix, space.beliefs(point + t * direction)) for t in (-step, 0, step)]
    assert np.diff(values, 2)[0] / step**2 == pytest.approx(float(curvature), rel=1e-4)
    assert space.least_curvature(point.astype(float)) < curvature / (direction @ direction) < 0


def test_fractional_vertices(rng):
    space, vertices = polytope(4), geometry.fractional_vertices(rng, 4, 60)
    assert vertices
    assert all(map(space.is_exact_vertex, vertices))
    identity = as_fractions(space.permutation(range(4)))
    assert not space.is_exact_vertex((vertices[0] + identity) / 2)
    assert not space.is_exact_vertex(2 * vertices[0])


def test_lemma_one(rng):
    assert max(geometry.lemma_errors(rng, 6, 10)) < 1e-8
    assert not geometry.lemma_errors(rng, 3, 10)


def test_slopes_at_a_vertex(rng):
    matrix, shares = reordered(rng.uniform(0.2, 1, (5, 5))), np.array([1e-5, 1e-8])
    steep, gentle = (
        geometry.along(matrix, geometry.PENTAGON, end, shares) / shares
        for end in (geometry.PENTAGRAM, geometry.IDENTITY)
    )
    assert steep[1] - steep[0] == pytest.approx(5 * math.log(1000), rel=1e-3)
    assert gentle[1] == pytest.approx(gentle[0], rel=1e-3)
    assert gentle[0] < 0


def test_escape_from_vertices(rng):
    starts = list(itertools.permutations(range(5)))[::17]
    assert geometry.escape_error(reordered(rng.uniform(0.2, 1, (5, 5))), starts) < 1e-6


def test_eta_passes_one_third_at_four(rng):
    ((_, (of_patterns, _, of_climbs), matrix),) = worst.worst_cases(rng, [4], 100)
    assert 1 / 3 < of_patterns < of_climbs < 0.35
    assert worst.eta_by_descent(matrix) == pytest.approx(of_climbs, abs=1e-5)


def test_zero_one_matrices_cover_every_directed_graph():
    orders = [np.ix_(order, order) for order in itertools.permutations(range(4))]
    kinds = {min(m[order].tobytes() for order in orders) for m in worst.zero_one_matrices(4)}
    assert len(kinds) == 218  # OEIS A000273


@pytest.mark.parametrize("n", [2, 3, 4, 5])
def test_direct_minimisation_agrees_with_message_passing(rng, n):
    for matrix in rng.lognormal(size=(10, n, n)):
        found = local_minimum(matrix)
        result = permanent(matrix, ModifiedBethe(reorder=False), marginals=True)
        assert free_energy(matrix, found) == pytest.approx(-result.log_value, abs=1e-7)
        np.testing.assert_allclose(found.marginals, result.marginals, atol=1e-5)


def test_the_centre_is_the_average_permutation():
    nodes = [Beliefs.of_permutation(p).nodes for p in itertools.permutations(range(4))]
    np.testing.assert_allclose(polytope(4).beliefs(polytope(4).centre).nodes, np.mean(nodes, 0))


@pytest.mark.parametrize("n", [4, 5])
def test_no_false_minimum_is_found(rng, n):
    assert abs(conjectures.descent_gaps(rng, n, 8, 3)).max() < conjectures.TOLERANCE
    assert abs(conjectures.threshold_gaps(rng, n, 10)).max() < conjectures.TOLERANCE
    assert abs(conjectures.restart_gaps(rng, n, 40, 6)).max() < conjectures.TOLERANCE


@pytest.mark.parametrize("n", [4, 7])
def test_no_break_in_the_order_is_found(rng, n):
    assert conjectures.order_search(rng, n, 300, 3).min() > -conjectures.TOLERANCE
