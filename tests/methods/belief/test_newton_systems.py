import numpy as np
import pytest

from matperm._algorithms.bethe.newton.blocks import BlockMatrix
from matperm._algorithms.bethe.newton.direct import solve_directly
from matperm._algorithms.bethe.newton.factors import LINKS, factorised, substitute
from matperm._algorithms.bethe.newton.linear import System, solve


def lattice(side, stored=3):
    """A cube of blocks that is nearly singular, as a Laplacian is, and its dense matrix."""
    rng, size = np.random.default_rng(side), side**3
    cells = np.arange(size, dtype=np.int32).reshape(side, side, side)
    layers = [np.moveaxis(cells, axis, 0) for axis in range(3)]
    rows = np.concatenate([np.stack([c[:-1], c[1:]], axis=-1).ravel() for c in layers])
    strength = np.exp(rng.standard_normal(rows.size // 2)).repeat(2)[:, None, None]
    halves = -strength * (np.eye(3) + 0.03 * rng.standard_normal((rows.size, 3, 3)))
    halves[:, stored:] = halves[:, :, stored:] = 0
    row_sums, dense = np.tile(0.01 * np.eye(3), (size, 1, 1)), np.zeros((size, size, 3, 3))
    dense[rows, rows.reshape(-1, 2)[:, ::-1].ravel()] = halves
    dense[np.arange(size), np.arange(size)] = row_sums - dense.sum(axis=1)
    matrix = BlockMatrix(row_sums.ravel(), rows, halves[:, :stored, :stored].ravel(), stored)
    system = System(matrix, rng.standard_normal(3 * size), np.ones(3 * size))
    return system, dense.swapaxes(1, 2).reshape(3 * size, 3 * size)


@pytest.mark.parametrize("side", [2, 9])
@pytest.mark.parametrize("stored", [2, 3])
def test_exact_factors_agree_with_a_dense_solve(side, stored):
    system, dense = lattice(side, stored)
    expected, found = np.linalg.solve(dense, system.rhs), system.rhs.copy()
    substitute(factorised(system.matrix, np.inf, np.inf), found)
    np.testing.assert_allclose([found, solve_directly(system)], [expected] * 2, 1e-7, 1e-9)


def test_sampled_factors_are_sparse_and_keep_the_row_sums():
    system, dense = lattice(9)
    sampled, exact = (factorised(system.matrix, samples, np.inf) for samples in (2.0, np.inf))
    assert sampled.counts[LINKS] < exact.counts[LINKS] / 2
    constant = np.tile([1.0, -2.0, 3.0], 9**3)
    found = dense @ constant
    substitute(sampled, found)
    np.testing.assert_allclose(found, constant, 1e-7)
    assert solve(system, 2.0, 10**9, found)[0]
    assert np.linalg.norm(dense @ found - system.rhs) < 0.05 * np.linalg.norm(system.rhs)


def test_a_solve_gives_up_when_its_factors_pass_their_work():
    system, _ = lattice(9)
    found = np.empty_like(system.rhs)
    is_solved, work = solve(system, 2.0, 10**9, found)
    assert is_solved
    assert solve(system, 2.0, work, found) == (True, work)
    assert not solve(system, 2.0, work // 10, found)[0]
