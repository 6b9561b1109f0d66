"""A second-order step on the fixed-point equations, for blocks on which sweeps crawl.

Near ties, degenerate optima and optima on the boundary all leave the sweeps a mode that barely
moves. Newton's method, on the logs of the messages, takes every such mode at once. A message depends
only on its sender's three sums and on the reply along its own edge, so each edge is eliminated
locally and a sparse system in three unknowns a node remains.

Arrays here are indexed ``[component, (component,) direction, edge]``: out, into and closed; upward,
then reply. Reversing the direction axis gives the message that comes the other way.
"""

from typing import Any, NamedTuple

import numpy as np

from matperm._methods.belief.graph import Graph, lower_nodes
from matperm._methods.belief.rule import Offer, message, weight, without
from matperm._methods.belief.sweep import Messages, add_up
from matperm._runtime.arrays import Floats, Indices

# A belief on its way to 0 has no finite fixed point. Each edge gets a friction that holds the step
# in its log odds to about this, and that vanishes as the edge converges.
_STRIDE = 2.0
# The least friction: scaling all rows against all columns would otherwise be a singular mode.
_LEAST_FRICTION = 1e-10
# A message within this share of a whole sum hides the rest of the sum in rounding.
_LEAST_REST = 1e-8
_LONGEST_STEP = 50.0
_NEGLIGIBLE = 1e-13
_EDGES_PER_CHUNK = 4096
_IDENTITY = np.eye(3)[:, :, None, None]
# The component that a message's out, into and closed each meet on the other side of the edge.
_FACING = [1, 0, 2]
_POWER_OF_WEIGHT = np.array([1.0, 1.0, 2.0])[:, None, None, None]


class _Edges(NamedTuple):
    """Some edges, linearised in the change of their logs and of the log sums ``t``.

    ``step = drift + response @ (t[sender] - other)``, where ``other`` is the opposite message's part
    in the sender's ``t``. A message's own part in its receiver's ``t`` is
    ``part + from_sender @ t[sender] + from_receiver @ t[receiver]``.
    """

    sender: Indices
    drift: Floats
    response: Floats
    part: Floats
    from_sender: Floats
    from_receiver: Floats


def newton_step(graph: Graph, messages: Messages) -> None:
    n_edges, n_nodes = graph.upper.size, graph.edge_start.size - 1
    sender = np.stack([lower_nodes(graph), graph.upper])
    giving = graph.weights[: 2 * n_edges].reshape(2, n_edges)
    sent = np.empty((3, 2, n_edges))
    sent[:, 0] = messages.upward.reshape(3, n_edges)
    whole = messages.whole.reshape(3, n_nodes)
    chunks = [slice(k, k + _EDGES_PER_CHUNK) for k in range(0, n_edges, _EDGES_PER_CHUNK)]

    def sums_above() -> Floats:
        replies = [np.bincount(sender[0], component, n_nodes) for component in sent[:, 1]]
        return graph.weights[2 * n_edges :].reshape(3, n_nodes) + replies

    def linearised(chunk: slice) -> _Edges:
        return _linearise(sender[:, chunk], giving[:, chunk], sent[..., chunk], sums)

    # Absent entries make 0 / 0, which is then set to no change.
    with np.errstate(all="ignore"):
        for chunk in chunks:
            others = without(Offer(*whole[:, graph.upper[chunk]]), Offer(*sent[:, 0, chunk]))
            sent[:, 1, chunk] = message(others, *giving[::-1, chunk])
        sums = sums_above() + messages.below.reshape(3, n_nodes)
        change = _solve_for_sums(map(linearised, chunks), n_nodes)
        for chunk in chunks:
            edges = linearised(chunk)
            at_sender = change[:, edges.sender]
            part = edges.part + _apply(edges.from_sender, at_sender)
            part += _apply(edges.from_receiver, at_sender[:, ::-1])
            step = edges.drift + _apply(edges.response, at_sender - part[:, ::-1])
            sent[..., chunk] *= np.exp(_finite(step).clip(-_LONGEST_STEP, _LONGEST_STEP))
    messages.upward[:] = sent[:, 0].ravel()
    messages.above[:] = sums_above().ravel()
    add_up(graph, messages)


def _linearise(sender: Indices, giving: Floats, sent: Floats, sums: Floats) -> _Edges:
    at_sender = sums[:, sender]
    others = without(Offer(*at_sender), Offer(*sent[:, ::-1]))
    drift = _finite(np.log(np.array(message(others, giving, giving[::-1])) / sent))
    friction = 1 + _LEAST_FRICTION + abs(drift + drift[_FACING, ::-1]) / _STRIDE
    passing = others.out * others.into / weight(others)
    slope = _IDENTITY - _POWER_OF_WEIGHT * np.array([passing, passing, 1 - passing])
    leverage = _finite(at_sender / np.array(others)).clip(max=1 / _LEAST_REST)
    drift, response = drift / friction, slope * leverage / friction[:, None]

    share = _finite(sent / at_sender[:, ::-1])
    push, gain = share * drift, share[:, None] * response
    echo = _inverse(_IDENTITY - _compose(gain, gain[:, :, ::-1]))
    from_sender = _compose(echo, gain)
    from_receiver = -_compose(from_sender, gain[:, :, ::-1])
    part = _apply(echo, push - _apply(gain, push[:, ::-1]))
    return _Edges(sender, drift, response, part, from_sender, from_receiver)


def _solve_for_sums(all_edges: Any, n_nodes: int) -> Floats:
    """The change in each node's log sums, which is the sum of its messages' parts."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    pushed, own = np.zeros((n_nodes, 3)), np.zeros((n_nodes, 3, 3))
    couplings = []
    for edges in all_edges:
        receiver = edges.sender[::-1]
        np.add.at(pushed, receiver, np.moveaxis(edges.part, 0, -1))
        np.add.at(own, receiver, np.moveaxis(edges.from_receiver, (0, 1), (-2, -1)))
        row, col, *edge = where = np.nonzero(abs(edges.from_sender) > _NEGLIGIBLE)
        rows, cols = 3 * receiver[*edge] + row, 3 * edges.sender[*edge] + col
        couplings.append((-edges.from_sender[where], rows.astype(np.int32), cols.astype(np.int32)))
    node, row, col = where = np.nonzero(diagonal := np.eye(3) - own)
    couplings.append(
        (diagonal[where], (3 * node + row).astype(np.int32), (3 * node + col).astype(np.int32))
    )
    values, rows, cols = map(np.concatenate, zip(*couplings, strict=True))
    system = sparse.csc_array((values, (rows, cols)), shape=(3 * n_nodes, 3 * n_nodes))
    factors = splu(system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01)
    change: Floats = factors.solve(pushed.ravel()).reshape(n_nodes, 3).T
    return change


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0.0)


def _apply(matrices: Floats, vectors: Floats) -> Floats:
    product: Floats = np.einsum("ij...,j...->i...", matrices, vectors)
    return product


def _compose(first: Floats, second: Floats) -> Floats:
    product: Floats = np.einsum("ij...,jk...->ik...", first, second)
    return product


def _inverse(matrices: Floats) -> Floats:
    """By cofactors, which is ten times as fast as LAPACK on stacks of this size."""
    following, last = matrices[[1, 2, 0]], matrices[[2, 0, 1]]
    cofactors = (
        following[:, [1, 2, 0]] * last[:, [2, 0, 1]] - following[:, [2, 0, 1]] * last[:, [1, 2, 0]]
    )
    inverse: Floats = cofactors.swapaxes(0, 1) / (matrices[0] * cofactors[0]).sum(axis=0)
    return inverse
