"""Direct minimisation of the free energy, which shares no code with message passing."""

import numpy as np
from scipy.special import entr

from reproduce.polytope import polytope

# The minimum is often on the boundary, so a log barrier of these weights is lowered in turn. The
# last leaves an error of at most its weight for each state.
_BARRIERS = (1e-9, 1e-11)
_MOST_STEPS = 600
_FLATTEST = 1e-9


def local_minimum(matrix, start=None):
    """The beliefs at which descent stops, for a positive matrix with its diagonal as given."""
    space = polytope(len(matrix))
    costs = -np.log(matrix[space.states[:, 0], space.states[:, 1]])
    point = space.centre if start is None else start
    for barrier in _BARRIERS:
        point = _descend(space, costs, barrier, point)
    return space.beliefs(point)


def _descend(space, costs, barrier, point):
    def objective(x):
        entropy = entr(x).sum() - entr(space.to_edges @ x).sum()
        return costs @ x - entropy - barrier * np.log(x).sum()

    value = objective(point)
    for _ in range(_MOST_STEPS):
        step, decrease = _newton_step(space, costs, barrier, point)
        if decrease < barrier / 10:
            break
        length = 1 / max(1, -(step / point).min() / 0.9)
        while (lower := objective(point + length * step)) > value - 1e-4 * length * decrease:
            length /= 2
            if length < 1e-12:
                return point
        point, value = point + length * step, lower
    return point


def _newton_step(space, costs, barrier, point):
    """Negative curvatures are made positive, so the step goes downhill and away from saddles."""
    at_edges = space.to_edges @ point
    gradient = costs + np.log(point) - space.to_edges.T @ np.log(at_edges) - barrier / point
    # In these units tiny beliefs do not swamp the rest in rounding.
    unit = point / np.sqrt(point + barrier)
    axes = np.linalg.qr(unit[:, None] * space.normals, "complete").Q
    tangents = unit[:, None] * axes[:, space.normals.shape[1] :]
    hessian = space.hessian(point) + np.diag(barrier / point**2)
    curvatures, directions = np.linalg.eigh(tangents.T @ hessian @ tangents)
    directions = tangents @ directions
    step = -directions @ (gradient @ directions / np.maximum(abs(curvatures), _FLATTEST))
    return step, -gradient @ step
