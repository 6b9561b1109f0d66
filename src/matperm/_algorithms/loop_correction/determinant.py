"""The correction of a linearised sweep and its gradient, in steps that compile or run in Python."""

from typing import Any

import numpy as np

from matperm._algorithms.elimination_tree import Lists, Tree
from matperm._algorithms.loop_correction.edges import (
    LEAST_FLOW,
    Linearised,
    Slopes,
    Symmetric,
    adjoint_rhs,
    assemble,
    by_couplings,
    by_messages,
    by_weights,
    ends_of,
    multiply,
)
from matperm._algorithms.loop_correction.fronts import (
    Factors,
    differentiate,
    factorise,
    largest_front,
    new_factors,
    solve,
)
from matperm._algorithms.loop_correction.pivots import STIFFENED, UNSATURATED
from matperm._algorithms.small import add_vector
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot_kernel, jitable, kernel
from matperm._kernels.containers import NO_PARENT, filled, group_by, root_of

# The last pivot is a node with nearly the largest variance. These margins keep rounding from
# choosing between equals.
_NEARLY, _NO_VARIANCE = 0.98, 1e-4
# A node's rule says how its pivot is saturated: not at all, as a frozen node's, or by its flow.
PLAIN, FROZEN, FLOWING = range(3)
# An edge of more than this weight is near its pole at 2, or past it.
_BUSY = 1.9
# A factorisation may take these multiplications, which keeps it within ten times the propagation's
# time: what thinning itself would cost, some for each edge up to a limit a node, and what a planar
# graph needs.
_LEAST_WORK, _WORK_PER_EDGE, _MOST_EDGES_PER_NODE, _PLANAR_WORK = 1e8, 1e4, 100, 400


@jitable
def front_work(size: Any) -> Any:
    """The multiplications that eliminate a front of this many nodes."""
    return 4.5 * size * size * size


@jitable
def most_work(n_nodes: int, n_edges: int) -> float:
    by_edge = _WORK_PER_EDGE * min(n_edges, _MOST_EDGES_PER_NODE * n_nodes)
    return float(_LEAST_WORK + by_edge + _PLANAR_WORK * n_nodes**1.5)


@jitable
def fits_one_front(model: Linearised) -> bool:
    return bool(front_work(model.nodes.size) <= most_work(model.nodes.size, model.edges.size))


@kernel
def settle_order(model: Linearised, node_at: Indices, rules: Indices) -> None:
    """Adjust an order of the nodes, and write the rule of each.

    The mode that scales all rows saturates best amid the flow, so a node there goes last. A busy
    edge puts a pole in one pivot that the pivot at its other end cancels. So the nodes that such
    edges join are eliminated in a run, and only the last of them is saturated.
    """
    size, largest, last = model.nodes.size, 0.0, model.nodes.size - 1
    for node in range(size):
        largest = max(largest, model.nodes[node]["variance"])
    while model.nodes[node_at[last]]["variance"] < _NEARLY * largest - _NO_VARIANCE:
        last -= 1
    for later in range(last + 1, size):
        node_at[later - 1], node_at[later] = node_at[later], node_at[later - 1]
    parent, end_of_run, ends = filled(size, NO_PARENT), filled(size, 0), filled(size, 0)
    for index in range(model.edges.size):
        if model.edges[index]["weight"] > _BUSY:
            lower, upper = ends_of(model, index)
            first, second = root_of(parent, lower), root_of(parent, upper)
            parent[second] = NO_PARENT if first == second else first
    for position in range(size):
        end_of_run[root_of(parent, node_at[position])] = position
    for position in range(size):
        ends[position] = end_of_run[root_of(parent, node_at[position])]
        record = model.nodes[node_at[position]]
        rule = FROZEN if record["out"] * record["into"] < LEAST_FLOW else FLOWING
        rules[node_at[position]] = rule if ends[position] == position else PLAIN
    positions = group_by(ends, size)[1]
    for pivot in range(size):
        positions[pivot] = node_at[positions[pivot]]
    for pivot in range(size):
        node_at[pivot] = positions[pivot]


@jitable
def dense_factors(model: Linearised, rules: Indices) -> Factors:
    """One front for all the nodes."""
    size, n_edges = model.nodes.size, model.edges.size
    node_at, rank = np.arange(size).astype(np.int32), np.empty(size, np.int32)
    lower, upper = np.empty(n_edges, np.int32), np.empty(n_edges, np.int32)
    settle_order(model, node_at, rules)
    for pivot in range(size):
        rank[node_at[pivot]] = pivot
    _rank_ends(model, rank, lower, upper)
    root, none = np.zeros(1, np.int32), np.zeros(2, np.int64)
    border, children = Lists(none, root[:0]), Lists(np.array([0, 0, 1], np.int64), root)
    tree = Tree(np.array([0, size], np.int64), border, children, root, none[:1])
    return new_factors(tree, node_at, lower, upper)


@hot_kernel
def _rank_ends(model: Linearised, rank: Indices, lower: Indices, upper: Indices) -> None:
    for index in range(model.edges.size):
        first, second = ends_of(model, index)
        lower[index], upper[index] = rank[first], rank[second]


@jitable
def new_matrix(n_nodes: int, n_links: int) -> Symmetric:
    return Symmetric(np.empty(9 * n_nodes, np.float64), np.empty(9 * n_links, np.float64))


@jitable
def new_slopes(model: Linearised) -> Slopes:
    return Slopes(np.zeros(8 * model.edges.size), np.zeros(3 * model.nodes.size))


@hot_kernel
def find_flows(model: Linearised, rules: Indices, for_value: bool, flows: Floats) -> None:
    """Say how each node's pivot is to be treated, for the value or else for the linear response."""
    for index in range(model.nodes.size):
        flow = model.nodes[index]["out"] * model.nodes[index]["into"] * (rules[index] == FLOWING)
        flows[index] = UNSATURATED if rules[index] == PLAIN else flow if for_value else STIFFENED


@hot_kernel
def through_flows(model: Linearised, by_flow: Floats, slopes: Slopes) -> None:
    """Add what the log determinant's derivatives by the flows make of the correction's."""
    for index in range(model.nodes.size):
        out, into, slope = (
            model.nodes[index]["out"],
            model.nodes[index]["into"],
            -by_flow[index] / 2,
        )
        add_vector((slope * into, slope * out, -slope * out * into), slopes.by_node, 3 * index)


@kernel
def correct_densely(model: Linearised, gradient: Floats) -> float:
    """Return the correction, and unless ``gradient`` is empty, write it by the graph's weights."""
    rules, flows = filled(model.nodes.size, 0), np.empty(model.nodes.size, np.float64)
    factors = dense_factors(model, rules)
    matrix = new_matrix(model.nodes.size, model.edges.size)
    find_flows(model, rules, True, flows)
    correction = -(assemble(model, matrix) + factorise(matrix, flows, factors)) / 2
    if gradient.size:
        slopes, adjoint = new_slopes(model), np.empty(3 * model.nodes.size, np.float64)
        known = np.empty(largest_front(factors.pattern.tree), np.float64)
        differentiate(factors, flows, matrix, known)
        by_couplings(model, matrix)
        by_messages(model, matrix.links, np.arange(model.edges.size).astype(np.int32), slopes)
        through_flows(model, flows, slopes)
        find_flows(model, rules, False, flows)
        assemble(model, matrix)
        factorise(matrix, flows, factors)
        adjoint_rhs(model, matrix, slopes, adjoint)
        _respond(model, matrix, factors, adjoint)
        by_weights(model, matrix, slopes, adjoint, gradient)
    return correction


@jitable
def _respond(model: Linearised, matrix: Symmetric, factors: Factors, vector: Floats) -> None:
    """Solve in place. A second pass removes the bias and the rounding of the stiffening."""
    rhs, residual = vector.copy(), np.empty(vector.size, np.float64)
    solve(factors, vector)
    multiply(model, matrix, vector, residual)
    for index in range(vector.size):
        residual[index] -= rhs[index]
    solve(factors, residual)
    for index in range(vector.size):
        vector[index] -= residual[index]
