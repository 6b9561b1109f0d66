import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from benchmarks import families
from matperm import Bethe, ModifiedBethe, permanent
from matperm._algorithms.bethe import multigrid, propagation
from matperm._algorithms.bethe.laplacian import cycle_for


def grid(side):
    path = sparse.eye_array(side, k=1)
    return sparse.coo_array(sparse.kronsum(path, path))


@pytest.mark.parametrize(
    ("graph", "grounding"),
    [
        (grid(10), 1e-4),
        (grid(90), 1e-4),
        (grid(30), 1e3),
        (sparse.triu(families.regular(np.random.default_rng(0), 2000, 8), 1), 0.1),
    ],
    ids=["one level", "three levels", "no strong link", "expander"],
)
def test_cycles_converge_to_the_exact_solution(graph, grounding):
    rng, ends = np.random.default_rng(0), np.array(graph.coords, np.int32)
    links, rhs = rng.uniform(0.5, 1, graph.nnz), rng.standard_normal(graph.shape[0])
    half = sparse.csr_array((links, graph.coords), shape=graph.shape)
    diagonal = (half + half.T).sum(axis=1) + grounding
    matrix = sparse.diags_array(diagonal) - half - half.T
    cycle, found = cycle_for(ends, links, diagonal), np.zeros(rhs.size)
    for _ in range(30):
        found += cycle(rhs - matrix @ found)
    expected = spsolve(matrix.tocsc(), rhs)
    np.testing.assert_allclose(found, expected, 0, 1e-5 * abs(expected).max())


@pytest.mark.parametrize("method", [Bethe(), ModifiedBethe(init="random", rng=0)])
@pytest.mark.parametrize("factor", [-1.0, np.nan])
def test_a_run_recovers_from_multigrid_steps_that_do_harm(monkeypatch, method, factor):
    matrix = families.particles(np.random.default_rng(0), 600)
    expected, restarts = permanent(matrix, method, marginals=True), []
    restart = propagation.Propagation.restart
    monkeypatch.setattr(
        propagation.Propagation, "restart", lambda run: restarts.append(restart(run))
    )
    monkeypatch.setattr(multigrid.Multigrid, "_mixed", lambda _, surplus, step: factor * step)
    found = permanent(matrix, method, marginals=True)
    assert len(restarts) == 2 or np.isnan(factor)
    assert found.log_value == pytest.approx(expected.log_value, abs=1e-7)
    np.testing.assert_allclose(found.marginals.data, expected.marginals.data, 0, 1e-7)
