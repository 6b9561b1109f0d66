"""The correction of a graph that is too large for one front."""

import numpy as np

from matperm._algorithms.loop_correction.determinant import (
    find_flows,
    new_matrix,
    new_slopes,
    through_flows,
)
from matperm._algorithms.loop_correction.edges import (
    Linearised,
    Slopes,
    Symmetric,
    adjoint_rhs,
    assemble,
    by_couplings,
    by_messages,
    by_weights,
    multiply,
)
from matperm._algorithms.loop_correction.fronts import (
    Factors,
    differentiate,
    factorise,
    largest_front,
    solve,
)
from matperm._algorithms.loop_correction.hub import Hub
from matperm._algorithms.loop_correction.pivots import STIFFENED
from matperm._algorithms.loop_correction.thinning import Thinning, thinned
from matperm._kernels.arrays import Floats, Indices

# The linear response is solved with at most this many restarts of this length.
_RESTARTS, _RESTART_LENGTH = 4, 25


def correct_sparsely(model: Linearised, thinning: Thinning, gradient: Floats, tol: float) -> float:
    """As ``correct_densely``, on the edges that are affordable and a hub for the others."""
    kept, factors = thinned(model, thinning)
    correction, slopes = _thinned_terms(model, kept, factors, thinning, gradient.size > 0)
    if slopes:
        whole, rhs = new_matrix(model.nodes.size, model.edges.size), np.empty(3 * model.nodes.size)
        assemble(model, whole)
        adjoint_rhs(model, whole, slopes, rhs)
        by_weights(model, whole, slopes, _respond(model, whole, factors, rhs, tol), gradient)
    return correction


def _thinned_terms(
    model: Linearised, kept: Indices, factors: Factors, thinning: Thinning, with_slopes: bool
) -> tuple[float, Slopes | None]:
    """With slopes, the factors are left ready for the linear response, and the rest is freed."""
    rules = thinning.rules
    core, hub, none = Linearised(model.edges[kept], model.nodes), Hub(model, kept), np.empty(0)
    matrix = new_matrix(model.nodes.size + 1, kept.size + model.nodes.size)
    flows = np.empty(model.nodes.size + 1)
    of_hub = Symmetric(matrix.diagonal[-9:], matrix.links[9 * kept.size :])

    def log_determinant(for_value: bool) -> float:
        find_flows(core, rules, for_value, flows)
        flows[-1] = hub.variance if for_value else STIFFENED
        of_hub.diagonal[:], of_hub.links[:] = hub.diagonal.ravel(), hub.spokes.ravel()
        return assemble(core, matrix) + factorise(matrix, flows, factors)

    correction = -log_determinant(True) / 2
    if not with_slopes:
        return correction - hub.short_loops(core, none, Symmetric(none, none)), None
    differentiate(factors, flows, matrix, np.empty(largest_front(factors.pattern.tree)))
    by_couplings(core, matrix)
    # The correction takes minus a half, and each spoke is in the matrix twice.
    of_hub.diagonal[:], of_hub.links[:] = -of_hub.diagonal / 2, -of_hub.links
    correction -= hub.short_loops(core, matrix.links, of_hub)
    slopes = new_slopes(model)
    by_messages(core, matrix.links, kept, slopes)
    through_flows(core, flows, slopes)
    hub.by_messages(of_hub, -flows[-1] / 2, slopes)
    log_determinant(False)
    return correction, slopes


def _respond(
    model: Linearised, whole: Symmetric, factors: Factors, rhs: Floats, tol: float
) -> Floats:
    """Solve the system of all the edges, by GMRES on top of the thinned one's factors."""
    from scipy.sparse.linalg import LinearOperator, gmres

    def roughly(vector: Floats) -> Floats:
        with_hub = np.append(vector, np.zeros(3))
        solve(factors, with_hub)
        return with_hub[:-3]

    def apply(vector: Floats) -> Floats:
        out = np.empty(rhs.size)
        multiply(model, whole, roughly(vector), out)
        return out

    # Preconditioning on the right keeps the mode that changes nothing out of the residual.
    operator = LinearOperator((rhs.size, rhs.size), apply, dtype=np.float64)
    return roughly(gmres(operator, rhs, rtol=tol, restart=_RESTART_LENGTH, maxiter=_RESTARTS)[0])
