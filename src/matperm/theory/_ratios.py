"""How far an approximation is from the permanent."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from matperm._api.permanent import permanent
from matperm._kernels.arrays import Floats
from matperm._planning.methods import Method
from matperm._problem.infeasible import infeasible_error
from matperm._problem.weights import WeightsLike, as_weights
from matperm._runtime.work import Workers
from matperm.theory._beliefs import Beliefs, free_energy
from matperm.theory._inputs import square

# Lemma 1 sums over all permutations: 362,880 of them at this size.
_MOST_ENUMERATED = 9
# The share by which its terms may miss those of a stationary point.
_SLACK = 1e-6


def eta(
    weights: WeightsLike, method: str | Method = "modified_bethe", *, workers: Workers = None
) -> Any:
    """``log2(perm / approximation) / n``: the bits that a method falls short by, for each row.

    For a rectangular matrix n is the shorter side. A stack gives an array.

    Raises:
        InfeasibleError: The permanent is 0.
        BudgetError: The exact permanent is out of reach.
    """
    weights = as_weights(weights)
    exact = permanent(weights, "exact", workers=workers).log_value
    if np.any(exact == -np.inf):
        raise infeasible_error(weights, int(np.argmin(exact)))
    shortfall = exact - permanent(weights, method, workers=workers).log_value
    return shortfall / (max(1, min(weights.shape[-2:])) * math.log(2))


def exact_ratio(matrix: ArrayLike, beliefs: Beliefs) -> float:
    """``perm / perm_MB`` by Lemma 1, for up to 9 rows.

    The value comes from the beliefs alone. The matrix serves to check that they are stationary.

    Raises:
        ValueError: They are not. A minimum on the polytope's boundary usually is not, and at 3 or 4
            rows minima often lie there.
    """
    theta = square(matrix)
    n, line = len(theta), np.arange(len(theta))
    if n > _MOST_ENUMERATED:
        raise ValueError(
            f"Lemma 1 sums over n! permutations, so n is at most {_MOST_ENUMERATED}, not {n}; "
            "use eta"
        )
    energy = free_energy(theta, beliefs)
    columns = np.array(list(itertools.permutations(range(n))))
    idle = beliefs.edges[..., 0, 0] + np.eye(n)
    with np.errstate(all="ignore"):
        terms = _phi(beliefs, idle)[line, columns, columns.argsort(axis=1)].prod(axis=1)
        terms /= np.sqrt(idle).prod()
        # Stationary beliefs give each permutation its weight, divided by exp(-F).
        weights = np.exp(np.log(theta)[line, columns].sum(axis=1) + energy)
        if not abs(terms - weights).sum() <= _SLACK * terms.sum() < np.inf:
            raise ValueError(
                "Lemma 1 needs a stationary point, but these beliefs are on the polytope's "
                "boundary or have not converged; lower tol, or use eta"
            )
    return float(terms.sum())


def _phi(beliefs: Beliefs, idle: Floats) -> Floats:
    """The lemma's factor for each node and state."""
    edges, line = beliefs.edges, np.arange(len(idle))
    # An edge state of belief 0 occurs only in node states of belief 0.
    odds = np.sqrt(idle[..., None, None] / np.where(edges > 0, edges, np.inf))
    phi: Floats = beliefs.nodes * odds[:, :, None, 1, 0] * odds[:, None, :, 0, 1]
    phi[:, line, line] = np.sqrt(idle * edges[..., 1, 1])
    phi[line, line, line] = beliefs.nodes[line, line, line]
    return phi
