"""The local marginal polytope as linear algebra. A point is a vector of node beliefs."""

import functools
import math
from fractions import Fraction

import numpy as np
from scipy.linalg import null_space, orth
from scipy.optimize import linprog

from matperm.theory import Beliefs


class Polytope:
    """``constraints @ point == targets`` and ``point >= 0``; both sides hold integers."""

    def __init__(self, n):
        self.n, self.is_state = n, Beliefs.states(n)
        self.states = np.argwhere(
            self.is_state
        )  # Rows of (node, its row's column, its column's row)
        units = [self.beliefs(unit) for unit in np.eye(len(self.states))]
        pairs = np.triu_indices(n, 1)
        # From a point to each edge's four beliefs, as its lower and as its upper node sees them.
        self.to_edges = np.array([unit.edges[pairs].ravel() for unit in units]).T
        to_far_edges = np.array([unit.far_edges[pairs].ravel() for unit in units]).T
        of_node = self.states[:, 0] == np.arange(n)[:, None]
        self.constraints = np.vstack([of_node, self.to_edges - to_far_edges]).astype(np.int64)
        self.targets = (np.arange(len(self.constraints)) < n).astype(np.int64)
        # At n = 2 some edge states never occur.
        self.to_edges = self.to_edges[self.to_edges.any(axis=1)]
        self.normals, self.tangents = orth(self.constraints.T), null_space(self.constraints)
        # This is the average of all permutations.
        self.centre = np.where(self.states[:, 0] == self.states[:, 1], 1 / n, 1 / (n * (n - 1)))

    def beliefs(self, point):
        nodes = np.zeros(self.is_state.shape)
        nodes[self.is_state] = point
        return Beliefs(nodes)

    def permutation(self, columns):
        return Beliefs.of_permutation(columns).nodes[self.is_state]

    def random_vertex(self, rng):
        """The simplex method's answer for a random objective."""
        costs = rng.standard_normal(len(self.states))
        found = linprog(costs, A_eq=self.constraints, b_eq=self.targets, method="highs-ds")
        return found.x.clip(min=0)

    def random_point(self, rng, inset=1e-3):
        """A mixture of three vertices, often a lopsided one, moved just inside."""
        mixture = rng.dirichlet([0.3] * 3) @ [self.random_vertex(rng) for _ in range(3)]
        return self.inside(mixture, inset)

    def inside(self, point, inset):
        return (1 - inset) * point + inset * self.centre

    def hessian(self, point):
        """Return the free energy's Hessian, which does not depend on the matrix."""
        at_edges = self.to_edges @ point
        return np.diag(1 / point) - (self.to_edges.T / at_edges) @ self.to_edges

    def least_curvature(self, point):
        """The least second derivative of the free energy along a unit direction in the polytope."""
        return np.linalg.eigvalsh(self.tangents.T @ self.hessian(point) @ self.tangents)[0]

    def exact_curvature(self, point, direction):
        """The second derivative, for a point and a direction made of Fractions."""
        to_edges = self.to_edges.astype(np.int64).astype(object)

        def of_entropy(values, steps):
            return sum(step**2 / value for value, step in zip(values, steps, strict=True) if step)

        return of_entropy(point, direction) - of_entropy(to_edges @ point, to_edges @ direction)

    def contains_exactly(self, point):
        return min(point) >= 0 and (self.constraints.astype(object) @ point == self.targets).all()

    def is_exact_vertex(self, point):
        """A point is a vertex when the constraints' columns on its support are independent."""
        columns = self.constraints[:, point > 0]
        return self.contains_exactly(point) and _exact_rank(columns) == columns.shape[1]


polytope = functools.cache(Polytope)


def as_fractions(point):
    return np.array([Fraction(value).limit_denominator(1000) for value in point])


def denominator(point):
    return math.lcm(*(value.denominator for value in point))


def _exact_rank(integers):
    rows, rank = [np.array([Fraction(int(v)) for v in row]) for row in integers], 0
    while rows := [row for row in rows if any(row)]:
        pivot_row, rank = rows.pop(), rank + 1
        pivot = np.flatnonzero(pivot_row)[0]
        rows = [row - row[pivot] / pivot_row[pivot] * pivot_row for row in rows]
    return rank
