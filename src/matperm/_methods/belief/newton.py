"""A second-order step on the fixed-point equations, for blocks on which sweeps crawl.

Near ties, degenerate optima and optima on the boundary all leave the sweeps a mode that barely
moves. Newton's method, on the logs of the messages, takes every such mode at once. A message
depends only on its sender's three sums and on the reply along its own edge, so each edge is
eliminated locally, and a sparse system in three unknowns a node remains.

Arrays here are indexed ``[component, (component,) direction, edge]``: out, into and closed; upward,
then reply. Reversing the direction axis gives the message that comes the other way.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from matperm._methods.belief.graph import Graph, lower_nodes
from matperm._methods.belief.messages import Messages
from matperm._methods.belief.rule import Offer, beliefs, message, weight, without
from matperm._methods.belief.sweep import add_up
from matperm._runtime.arrays import Floats, Indices, Integers

# A belief on its way to 0 has no finite fixed point. Each edge gets a friction that holds the step
# in its log odds to about this, and that vanishes as the edge converges.
_STRIDE = 4.0
# The least friction: scaling all rows against all columns would otherwise be a singular mode.
_LEAST_FRICTION = 1e-10
# A message within this share of a whole sum hides the rest of the sum in rounding.
_LEAST_REST = 1e-8
_LONGEST_STEP = 3 * _STRIDE
_NEGLIGIBLE = 1e-13
# Edges whose flow is below this share of the present disagreement are left to the sweeps.
_LEAST_FLOW = 1e-4
# Doubt about a swap counts for this much less than flow: it is seldom a slow mode.
_SWAP_DISCOUNT = 1e-9
# What keeps the factorisation affordable: the edges, and the bandwidth of a planar-like graph.
_MOST_EDGES, _MOST_EDGES_PER_NODE = 50_000, 20
_MOST_BANDWIDTH, _MOST_BANDWIDTH_PER_SIDE = 500, 6
_EDGES_PER_CHUNK = 4096
_IDENTITY = np.eye(3)[:, :, None, None]
# The component that a message's out, into and closed each meet on the other side of the edge.
_FACING = [1, 0, 2]
_POWER_OF_WEIGHT = np.array([1.0, 1.0, 2.0])[:, None, None, None]


class _Edges(NamedTuple):
    """Some edges, linearised in the change of their logs and of the log sums ``t``.

    A message's part in its receiver's ``t`` is
    ``part + from_sender @ t[sender] + from_receiver @ t[receiver]``, and its own change is
    ``drift + response @ (t[sender] - the opposite message's part)``.
    """

    sender: Indices
    drift: Floats
    response: Floats
    part: Floats
    from_sender: Floats
    from_receiver: Floats


def newton_step(graph: Graph, messages: Messages, gap: float) -> None:
    """``gap`` is the disagreement that the last sweep found."""
    n_edges, n_nodes = graph.upper.size, graph.edge_start.size - 1
    lower, giving = lower_nodes(graph), graph.weights[: 2 * n_edges].reshape(2, n_edges)
    upward, whole = messages.upward.reshape(3, n_edges), messages.whole.reshape(3, n_nodes)
    replies, importance = np.empty((3, n_edges)), np.empty(n_edges)

    def sums_above() -> Floats:
        added = [np.bincount(lower, component, n_nodes) for component in replies]
        return graph.weights[2 * n_edges :].reshape(3, n_nodes) + added

    def linearised(edges: Integers) -> _Edges:
        sender = np.stack([lower[edges], graph.upper[edges]])
        sent = np.stack([upward[:, edges], replies[:, edges]], axis=1)
        return _linearise(sender, giving[:, edges], sent, sums)

    # Absent entries make 0 / 0, which is then set to no change.
    with np.errstate(all="ignore"):
        for first in range(0, n_edges, _EDGES_PER_CHUNK):
            span = slice(first, first + _EDGES_PER_CHUNK)
            theirs, sent = Offer(*whole[:, graph.upper[span]]), Offer(*upward[:, span])
            others = without(theirs, sent)
            replies[:, span] = message(others, *giving[::-1, span])
            down, up, swap = beliefs(others, sent, weight(theirs))
            importance[span] = up + down + _SWAP_DISCOUNT * swap * (1 - swap)
        sums = sums_above() + messages.below.reshape(3, n_nodes)
        active = _affordable(graph, lower, importance, _LEAST_FLOW * abs(gap))
        chunks = np.array_split(active, 1 + active.size // _EDGES_PER_CHUNK)
        change = _solve_for_sums(map(linearised, chunks), n_nodes)
        for chunk in chunks:
            edges = linearised(chunk)
            at_sender = change[:, edges.sender]
            part = edges.part + _apply(edges.from_sender, at_sender)
            part += _apply(edges.from_receiver, at_sender[:, ::-1])
            step = edges.drift + _apply(edges.response, at_sender - part[:, ::-1])
            factor = np.exp(_finite(step).clip(-_LONGEST_STEP, _LONGEST_STEP))
            upward[:, chunk] *= factor[:, 0]
            replies[:, chunk] *= factor[:, 1]
    messages.above[:] = sums_above().ravel()
    add_up(graph, messages)


def _affordable(graph: Graph, lower: Indices, importance: Floats, least: float) -> Integers:
    """The edges that matter, less the weakest if they would fill in the factorisation.

    Clusters that this cuts apart each take their own step, as in block Jacobi.
    """
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    n_nodes = graph.edge_start.size - 1
    widest = max(_MOST_BANDWIDTH, _MOST_BANDWIDTH_PER_SIDE * n_nodes**0.5)

    def bandwidth(edges: Integers) -> int:
        ends = lower[edges], graph.upper[edges]
        links = sparse.csr_array((np.ones(edges.size, bool), ends), shape=(n_nodes, n_nodes))
        rank = np.argsort(reverse_cuthill_mckee(links))
        return int(abs(rank[ends[0]] - rank[ends[1]]).max(initial=0))

    edges = np.flatnonzero(importance > least)
    while edges.size > _MOST_EDGES + _MOST_EDGES_PER_NODE * n_nodes or (
        n_nodes > widest and bandwidth(edges) > widest
    ):
        edges = edges[importance[edges] > np.quantile(importance[edges], 0.3)]
    return edges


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


def _solve_for_sums(all_edges: Iterable[_Edges], n_nodes: int) -> Floats:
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
    try:
        change: Floats = splu(system).solve(pushed.ravel()).reshape(n_nodes, 3).T
    except RuntimeError:  # Exactly singular, by rounding; the next sweeps will change that.
        change = np.zeros((3, n_nodes))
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
