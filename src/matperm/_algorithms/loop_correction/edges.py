"""The sweep, linearised at its fixed point; the elimination of its edges; and their adjoints.

Every node is rescaled to weight 1, and a change at a node is given by its ``out`` sum, its ``into``
sum and its weight. Then each node has the Hessian H, and an edge's 3 x 3 *coupling* K turns H times
a change at its upper node into the change in the message to its lower. Kᵀ does the reverse.

The Newton step eliminates the same edges in the logs of the messages. That form is singular where
no flow circulates, and neither symmetric nor cheap to differentiate, so it cannot serve here.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.bethe.graph import COL_ALONE, DOWN, ROW_ALONE, STAY, UP, Graph
from matperm._algorithms.bethe.messages import (
    Messages,
    message,
    message_at,
    own_message,
    weight,
    without,
)
from matperm._algorithms.small import (
    IDENTITY,
    H,
    Matrix,
    Vector,
    add_matrix,
    add_vector,
    added,
    apply,
    apply_transposed,
    dot,
    flip_cols,
    flip_rows,
    flipped,
    inverse_and_determinant,
    matrix_at,
    outer,
    plus,
    product,
    put_matrix,
    put_vector,
    scaled,
    times,
    transposed,
    vector_at,
)
from matperm._kernels.arrays import Floats, Indices, Records
from matperm._kernels.compile import hot, hot_kernel, jitable

# A node with less flow than this is frozen.
LEAST_FLOW = 1e-4
# An edge's weight is 1 over the belief that it is idle. Past this one its messages are as good as
# constant, and eliminating it would lose a share of about the weight's fourth power to rounding.
_FROZEN = 500.0
# Eliminating an edge divides by 0 at some ties, as when it is idle just half of the time. The poles
# cancel, but rounding grows as their fourth power, so past this gain an edge is weakened slightly.
_MOST_GAIN, _LEAST_WEIGHT_OF_A_POLE = 300.0, 1.5

# ``up`` and ``down`` are an edge's entries times its weight. The messages arrive at its two ends.
_ENDS = [(name, np.int32) for name in ("lower", "upper", "index", "unused")]
_TERMS = ("up", "down", "lower_out", "lower_into", "upper_out", "upper_into", "weight")
EDGE = np.dtype(_ENDS + [(name, np.float64) for name in _TERMS])
# A node's two sums, its own weights, and the variance of the flow on its edges.
NODE = np.dtype(
    [(name, np.float64) for name in ("out", "into", "row_alone", "col_alone", "stay", "variance")]
)


class Linearised(NamedTuple):
    edges: Records  # EDGE
    nodes: Records  # NODE


class Symmetric(NamedTuple):
    """A matrix of 3 x 3 blocks, each as nine floats: one for each node, and one for each edge."""

    diagonal: Floats
    links: Floats  # In the rows of the lower node and the columns of the upper


class Slopes(NamedTuple):
    """Derivatives of the correction, before the fixed point is allowed to shift."""

    by_edge: Floats  # Eight each: by the message to either end, and by the logs of its two entries
    by_node: Floats  # Three each: by the node's sums


@jitable
def linearised(graph: Graph, messages: Messages) -> Linearised:
    """Edges that are absent or frozen are left out."""
    edges, nodes = np.empty(graph.upper.size, EDGE), np.empty(graph.edge_start.size - 1, NODE)
    count = _linearise(graph, messages, Linearised(edges, nodes), np.empty(nodes.size, np.float64))
    return Linearised(edges[:count], nodes)


@hot_kernel
def _linearise(graph: Graph, messages: Messages, model: Linearised, scale: Floats) -> int:
    n_nodes, n_edges, count = model.nodes.size, graph.upper.size, 0
    kept = 1.0 if graph.is_partial or _has_flow(messages) else 0.0
    for index in range(n_nodes):
        node, own = model.nodes[index], own_message(graph, index)
        sums = message_at(messages.whole, index, n_nodes)
        root = scale[index] = 1 / math.sqrt(weight(sums))
        node["out"], node["into"] = kept * root * sums.out, kept * root * sums.into
        node["row_alone"], node["col_alone"] = root * own.out, root * own.into
        node["stay"], node["variance"] = root * root * own.closed, 0.0
    for lower in range(n_nodes):
        for index in range(graph.edge_start[lower], graph.edge_start[lower + 1]):
            upper, edge = graph.upper[index], model.edges[count]
            up, down = graph.weights[UP * n_edges + index], graph.weights[DOWN * n_edges + index]
            sums = message_at(messages.whole, upper, n_nodes)
            sent = message_at(messages.upward, index, n_edges)
            others = without(sums, sent)
            reply, busy = message(others, down, up), weight(sums) / weight(others)
            if up + down > 0 and 0 < busy < _FROZEN:
                edge["lower"], edge["upper"], edge["index"] = lower, upper, index
                edge["weight"], both = busy, busy * scale[lower] * scale[upper]
                edge["up"], edge["down"] = both * up, both * down
                edge["lower_out"] = kept * scale[lower] * reply.out
                edge["lower_into"] = kept * scale[lower] * reply.into
                edge["upper_out"] = kept * scale[upper] * sent.out
                edge["upper_into"] = kept * scale[upper] * sent.into
                if busy > _LEAST_WEIGHT_OF_A_POLE:
                    _avoid_pole(model, count)
                going, coming = _flows(model, count)
                model.nodes[lower]["variance"] += going + coming - (going - coming) ** 2
                model.nodes[upper]["variance"] += going + coming - (going - coming) ** 2
                count += 1
    return count


@hot
def _has_flow(messages: Messages) -> bool:
    """At the very onset of circulation, as at ties, rounding would decide the flow's response."""
    n_nodes = messages.whole.size // 3
    for node in range(n_nodes):
        sums = message_at(messages.whole, node, n_nodes)
        if sums.out * sums.into >= LEAST_FLOW * weight(sums):
            return True
    return False


@hot
def _avoid_pole(model: Linearised, index: int) -> None:
    edge, gains = model.edges[index], _echoes(coupling(model, index))[0]
    if not abs(gains[0][0] + gains[1][1] + gains[2][2]) < _MOST_GAIN:
        kept = 1 - 3 / _MOST_GAIN
        edge["up"], edge["down"] = kept * edge["up"], kept * edge["down"]
        edge["weight"] *= kept


@hot
def _arriving(model: Linearised, index: int) -> tuple[Vector, Vector]:
    edge = model.edges[index]
    return (edge["lower_out"], edge["lower_into"], 1.0), (
        edge["upper_out"],
        edge["upper_into"],
        1.0,
    )


@hot
def _flows(model: Linearised, index: int) -> tuple[float, float]:
    """The beliefs that the edge is used upwards alone, and downwards alone."""
    node, (out, into, _) = model.nodes[model.edges[index]["lower"]], _arriving(model, index)[0]
    return out * (node["into"] - into), into * (node["out"] - out)


@hot
def ends_of(model: Linearised, index: int) -> tuple[int, int]:
    return int(model.edges[index]["lower"]), int(model.edges[index]["upper"])


@hot
def coupling(model: Linearised, index: int) -> Matrix:
    edge, (at_lower, at_upper) = model.edges[index], _arriving(model, index)
    direct = (0.0, edge["up"], 0.0), (edge["down"], 0.0, 0.0), (0.0, 0.0, -1.0)
    return plus(direct, edge["weight"], outer(at_lower, at_upper))


@hot
def _echoes(k: Matrix) -> tuple[Matrix, float]:
    """The sum over any number of trips along an edge and back, and 1 over its determinant."""
    round_trip = product(flip_cols(k), flip_cols(transposed(k)))
    return inverse_and_determinant(plus(IDENTITY, -1.0, round_trip))


@hot_kernel
def assemble(model: Linearised, matrix: Symmetric) -> float:
    """Write the Schur complement of I - J, and return the rest of log |det(I - J)|."""
    for node in range(model.nodes.size):
        put_matrix(H, matrix.diagonal, 9 * node, 3)
    log_edges = 0.0
    for index in range(model.edges.size):
        (lower, upper), k = ends_of(model, index), coupling(model, index)
        echoes, determinant = _echoes(k)
        f = product(echoes, k)
        put_matrix(times(-1.0, f), matrix.links, 9 * index, 3)
        add_matrix(product(flip_cols(f), transposed(k)), matrix.diagonal, 9 * lower, 3)
        add_matrix(product(transposed(f), flip_rows(k)), matrix.diagonal, 9 * upper, 3)
        log_edges += np.log(abs(determinant))
    return log_edges


@hot_kernel
def by_couplings(model: Linearised, gradient: Symmetric) -> None:
    """Turn the gradient of the complement's log determinant into the correction's, by each K."""
    for index in range(model.edges.size):
        (lower, upper), k = ends_of(model, index), coupling(model, index)
        at_lower = _echoes(k)[0]
        f = product(at_lower, k)
        at_upper = plus(IDENTITY, 1.0, product(flip_cols(transposed(f)), flip_cols(k)))
        link, across = matrix_at(gradient.links, 9 * index, 3), flip_cols(f)
        near = product(matrix_at(gradient.diagonal, 9 * lower, 3), across)
        far = product(matrix_at(gradient.diagonal, 9 * upper, 3), at_upper)
        near = plus(product(link, at_upper), -1.0, near)
        far = plus(plus(H, -1.0, far), 1.0, product(transposed(link), across))
        slope = plus(product(transposed(at_lower), near), 1.0, product(flip_rows(f), far))
        put_matrix(slope, gradient.links, 9 * index, 3)


@hot_kernel
def by_messages(model: Linearised, by_coupling: Floats, places: Indices, slopes: Slopes) -> None:
    """Carry those derivatives back through ``linearised``, into these edges' slopes."""
    for index in range(model.edges.size):
        edge, (lower, upper) = model.edges[index], ends_of(model, index)
        slope, (here, there) = matrix_at(by_coupling, 9 * index, 3), _arriving(model, index)
        by_up, by_down, busy = slope[0][1] * edge["up"], slope[1][0] * edge["down"], edge["weight"]
        by_here = scaled(busy, apply(slope, there))
        by_there = scaled(busy, apply_transposed(slope, here))
        by_busy = dot(by_here, here) + by_up + by_down
        by_here, by_there = (by_here[0], by_here[1], 0.0), (by_there[0], by_there[1], 0.0)
        by_others, start = scaled(by_busy * busy, flipped(here)), 8 * places[index]
        put_vector(added(by_here, -1.0, by_others), slopes.by_edge, start)
        put_vector(by_there, slopes.by_edge, start + 3)
        slopes.by_edge[start + 6], slopes.by_edge[start + 7] = by_up, by_down
        add_vector(by_others, slopes.by_node, 3 * lower)
        slopes.by_node[3 * lower + 2] += by_busy - (by_up + by_down + dot(by_here, here)) / 2
        slopes.by_node[3 * upper + 2] -= (by_up + by_down + dot(by_there, there)) / 2


@hot
def _replies(k: Matrix, link: Matrix, here: Vector, there: Vector) -> tuple[Vector, Vector]:
    """The changes in an edge's two messages, given H times the changes at its ends."""
    to_lower = apply(link, added(flipped(apply_transposed(k, here)), -1.0, there))
    return to_lower, apply_transposed(link, added(flipped(apply(k, there)), -1.0, here))


@hot_kernel
def adjoint_rhs(model: Linearised, matrix: Symmetric, slopes: Slopes, rhs: Floats) -> None:
    for node in range(model.nodes.size):
        put_vector(flipped(vector_at(slopes.by_node, 3 * node)), rhs, 3 * node)
    for index in range(model.edges.size):
        (lower, upper), link = ends_of(model, index), matrix_at(matrix.links, 9 * index, 3)
        here, there = vector_at(slopes.by_edge, 8 * index), vector_at(slopes.by_edge, 8 * index + 3)
        to_lower, to_upper = _replies(coupling(model, index), link, here, there)
        add_vector(to_lower, rhs, 3 * lower)
        add_vector(to_upper, rhs, 3 * upper)


@hot_kernel
def multiply(model: Linearised, matrix: Symmetric, vector: Floats, out: Floats) -> None:
    for node in range(model.nodes.size):
        block = matrix_at(matrix.diagonal, 9 * node, 3)
        put_vector(apply(block, vector_at(vector, 3 * node)), out, 3 * node)
    for index in range(model.edges.size):
        (lower, upper), link = ends_of(model, index), matrix_at(matrix.links, 9 * index, 3)
        add_vector(apply(link, vector_at(vector, 3 * upper)), out, 3 * lower)
        add_vector(apply_transposed(link, vector_at(vector, 3 * lower)), out, 3 * upper)


@hot_kernel
def by_weights(
    model: Linearised, matrix: Symmetric, slopes: Slopes, adjoint: Floats, gradient: Floats
) -> None:
    """Write the derivatives by the logs of a graph's weights, given the adjoint of each node."""
    n_nodes = model.nodes.size
    n_edges = (gradient.size - 3 * n_nodes) // 2
    for index in range(n_nodes):
        node, (out, into, whole) = model.nodes[index], vector_at(adjoint, 3 * index)
        place = 2 * n_edges + index
        gradient[place + ROW_ALONE * n_nodes] = node["row_alone"] * (out + whole * node["into"])
        gradient[place + COL_ALONE * n_nodes] = node["col_alone"] * (into + whole * node["out"])
        gradient[place + STAY * n_nodes] = node["stay"] * whole
    for index in range(model.edges.size):
        edge, (lower, upper), start = model.edges[index], ends_of(model, index), 8 * index
        here = added(vector_at(slopes.by_edge, start), 1.0, vector_at(adjoint, 3 * lower))
        there = added(vector_at(slopes.by_edge, start + 3), 1.0, vector_at(adjoint, 3 * upper))
        link = matrix_at(matrix.links, 9 * index, 3)
        to_lower, to_upper = _replies(coupling(model, index), link, here, there)
        here, there = added(here, -1.0, flipped(to_lower)), added(there, -1.0, flipped(to_upper))
        (going, coming), swap = _flows(model, index), edge["up"] * edge["down"] / edge["weight"]
        by_up = here[0] * edge["lower_out"] + there[1] * edge["upper_into"]
        by_down = here[1] * edge["lower_into"] + there[0] * edge["upper_out"]
        by_up += slopes.by_edge[start + 6] + (here[2] + there[2]) * (going + swap)
        by_down += slopes.by_edge[start + 7] + (here[2] + there[2]) * (coming + swap)
        gradient[UP * n_edges + edge["index"]] = by_up
        gradient[DOWN * n_edges + edge["index"]] = by_down
