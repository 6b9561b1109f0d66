"""Points of the local marginal polytope, and the free energy on it."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from matperm._kernels.arrays import Floats
from matperm.theory._inputs import square

# How far outside the polytope a point may lie: a hundred times the methods' default tolerance.
_SLACK = 1e-6


class Beliefs:
    """A distribution over each node's states, and the beliefs that follow from them.

    Attributes:
        nodes: ``nodes[i, l, m]`` is the probability that row i takes column l while row m takes
            column i. So ``nodes[i, i, i]`` is staying, and ``nodes[i, j, j]`` is swapping with j.
    """

    def __init__(self, nodes: ArrayLike) -> None:
        self.nodes: Floats = np.array(nodes, float)
        self.nodes.setflags(write=False)
        if self.nodes.ndim != 3 or len(set(self.nodes.shape)) != 1:
            raise ValueError(f"node beliefs need shape (n, n, n), not {self.nodes.shape}")

    @classmethod
    def of_permutation(cls, columns: Sequence[int]) -> "Beliefs":
        """The integral vertex at which row i takes ``columns[i]``."""
        rows = np.arange(len(columns))
        if not np.array_equal(np.sort(columns), rows):
            raise ValueError(f"columns must be a permutation of 0 to n - 1, not {columns!r}")
        nodes = np.zeros((rows.size,) * 3)
        nodes[rows, columns, np.argsort(columns)] = 1.0
        return cls(nodes)

    @staticmethod
    def states(n: int) -> NDArray[np.bool_]:
        """Which entries of ``nodes`` are states: a row takes its own column only by staying."""
        node, column, row = np.ogrid[:n, :n, :n]
        is_state: NDArray[np.bool_] = (column == node) == (row == node)
        return is_state

    @property
    def marginals(self) -> Floats:
        """``marginals[i, j]`` is the probability that row i takes column j."""
        marginals: Floats = self.nodes.sum(axis=2)
        return marginals

    @functools.cached_property
    def edges(self) -> Floats:
        """``edges[i, j, a, b]``, as node i sees it; all 0 for i = j.

        ``a`` is whether row i takes column j, and ``b`` whether row j takes column i.
        """
        # These sum over the other states, since subtracting would lose the small beliefs.
        other = 1 - np.eye(len(self.nodes))
        from_another = self.nodes @ other
        edges = np.empty((*other.shape, 2, 2))
        edges[..., 0, 0] = (from_another * other).sum(axis=1)
        edges[..., 0, 1] = (self.nodes * other).sum(axis=1)
        edges[..., 1, 0] = from_another.diagonal(axis1=1, axis2=2)
        edges[..., 1, 1] = self.nodes.diagonal(axis1=1, axis2=2)
        edges *= other[..., None, None]
        edges.setflags(write=False)
        return edges

    @property
    def far_edges(self) -> Floats:
        """``edges`` as node j sees it. In the polytope the two are equal."""
        return self.edges.transpose(1, 0, 3, 2)

    @property
    def violation(self) -> float:
        """The largest error in any constraint of the local marginal polytope."""
        errors = (
            self.nodes.clip(max=0),
            self.nodes[~self.states(len(self.nodes))],
            self.nodes.sum(axis=(1, 2)) - 1,
            self.edges - self.far_edges,
        )
        return float(np.max([abs(error).max(initial=0) for error in errors]))

    def __repr__(self) -> str:
        return f"<Beliefs of {len(self.nodes)} nodes, violation {self.violation:.1g}>"


def node_weights(stay: Floats, out: Floats, into: Floats, swap: Floats) -> Floats:
    """Each state's weight. Entry ``[i, k]`` of the last three is what node i hears from node k."""
    weights: Floats = out[:, :, None] * into[:, None, :]
    line = np.arange(stay.size)
    weights[:, line, line] = swap
    weights[line, line, line] = stay
    return weights


def free_energy(matrix: ArrayLike, beliefs: Beliefs) -> float:
    """F_MB at any point of the local marginal polytope. Its minimum is ``-log perm_MB``.

    It is ``inf`` where a zero of the matrix has positive probability.

    Raises:
        ValueError: The point is not in the polytope.
    """
    from scipy.special import entr, xlogy

    theta = square(matrix)
    if len(theta) != len(beliefs.nodes):
        raise ValueError(f"the matrix has {len(theta)} rows, and the beliefs {len(beliefs.nodes)}")
    if not beliefs.violation <= _SLACK:
        raise ValueError(
            f"these beliefs miss the local marginal polytope by {beliefs.violation:.2g}: each "
            "node's must be a distribution over its states, and each edge's two ends must agree"
        )
    energy = -xlogy(beliefs.marginals.clip(min=0), theta).sum()
    # Each edge is seen from both ends.
    entropy = entr(beliefs.nodes.clip(min=0)).sum() - entr(beliefs.edges.clip(min=0)).sum() / 2
    return float(energy - entropy)
