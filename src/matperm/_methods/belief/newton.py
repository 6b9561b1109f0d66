"""A second-order step on the fixed-point equations, for blocks on which sweeps crawl.

Near ties, degenerate optima and optima on the boundary all leave the sweeps a mode that barely
moves. Newton's method, on the logs of the messages, takes every such mode at once. A message
depends only on its sender's three sums and on the reply along its own edge, so each edge is
eliminated locally, and a sparse system in three unknowns a node remains.

An edge has six messages, and six sums at its ends: out, into and closed, first at the lower node
and then at the upper. All changes are changes in logs.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from matperm._methods.belief.graph import Graph, lower_nodes
from matperm._methods.belief.messages import Messages
from matperm._methods.belief.rule import LEAK, Offer, beliefs, message, weight, without
from matperm._methods.belief.sweep import add_up
from matperm._runtime.arrays import Floats, Indices, Integers

# A belief on its way to 0 has no finite fixed point. Each edge gets a friction that holds the step
# in its log odds to about this, and that vanishes as the edge converges.
_STRIDE = 4.0
# The least friction: scaling all rows against all columns would otherwise be a singular mode.
_LEAST_FRICTION = 1e-10
# A message within this share of a whole sum hides the rest of the sum in rounding.
_LEAST_REST = 1e-9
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
# Among an edge's six messages, the one that multiplies each in a belief.
_FACING = [4, 3, 5, 1, 0, 2]
# Each component of a message is divided by this power of its sender's weight.
_POWER_OF_WEIGHT = np.array([1.0, 1.0, 2.0])[:, None]


class _Edges(NamedTuple):
    """Some edges, linearised in ``u``, the change in the sums that leave the edge itself out.

    The messages that arrive at the two ends change by ``drift + response @ u``. They have ``share``
    of the sums there, whose change ``t`` then satisfies ``local @ u + share * drift = kept * t``.
    """

    unknowns: Indices  # Where the edge's six sums lie among all the nodes'
    drift: Floats
    response: Floats
    share: Floats
    local: Floats
    kept: Floats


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
        ends = np.stack([lower[edges], graph.upper[edges]])
        arriving = np.stack([replies[:, edges], upward[:, edges]], axis=1)
        return _linearise(ends, giving[:, edges], arriving, sums)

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
        try:
            change = _solve_for_sums(map(linearised, chunks), 3 * n_nodes)
        except (RuntimeError, np.linalg.LinAlgError):
            return  # Singular by a chance of rounding, which the next sweeps will change.
        for chunk in chunks:
            factor = np.exp(_step(linearised(chunk), change)).T
            replies[:, chunk] *= factor[:3]
            upward[:, chunk] *= factor[3:]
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


def _linearise(ends: Indices, giving: Floats, arriving: Floats, sums: Floats) -> _Edges:
    """``arriving`` is indexed [component, end, edge], and ``ends`` and ``giving`` [end, edge]."""

    def by_edge(values: Floats) -> Floats:
        return np.where(np.isfinite(values), values, 0.0).T.reshape(-1, 6)

    whole = sums[:, ends]
    others = without(Offer(*whole), Offer(*arriving))
    leaving = np.array(message(others, giving, giving[::-1]))
    drift = by_edge(np.log(leaving[:, ::-1] / arriving))
    friction = 1 + _LEAST_FRICTION + abs(drift + drift[:, _FACING]) / _STRIDE
    passing = others.out * others.into
    log_weight_slope = by_edge(np.array([passing, passing, others.closed]) / weight(others))
    response = np.zeros((len(drift), 6, 6))
    response[:, :3, 3:] = np.eye(3) - _POWER_OF_WEIGHT * log_weight_slope[:, None, 3:]
    response[:, 3:, :3] = np.eye(3) - _POWER_OF_WEIGHT * log_weight_slope[:, None, :3]
    response /= friction[..., None]
    share, rest = by_edge(arriving / whole), by_edge(np.array(others) / whole)
    rest[rest == 0] = 1
    floored = np.maximum(rest, _LEAST_REST)
    local = share[..., None] * response + floored[..., None] * np.eye(6)
    unknowns: Any = (3 * ends.T[..., None] + np.arange(3, dtype=np.int32)).reshape(-1, 6)
    return _Edges(unknowns, drift / friction, response, share, local, 1 + LEAK * floored / rest)


def _solve_for_sums(all_edges: Iterable[_Edges], size: int) -> Floats:
    """The change in each sum, which is its messages' changes weighted by their shares."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    pushed, terms = np.zeros(size), [(np.ones(size), *np.indices((size,), np.int32).repeat(2, 0))]
    for edges in all_edges:
        push = edges.share * edges.drift
        coupling = edges.share[..., None] * edges.response @ np.linalg.inv(edges.local)
        np.add.at(pushed, edges.unknowns, push - np.einsum("eij,ej->ei", coupling, push))
        coupling *= edges.kept[:, None]
        edge, row, col = where = np.nonzero(abs(coupling) > _NEGLIGIBLE)
        terms.append((-coupling[where], edges.unknowns[edge, row], edges.unknowns[edge, col]))
    values, rows, cols = map(np.concatenate, zip(*terms, strict=True))
    change: Floats = splu(sparse.csc_array((values, (rows, cols)))).solve(pushed)
    return change


def _step(edges: _Edges, change: Floats) -> Floats:
    known = edges.kept * change[edges.unknowns] - edges.share * edges.drift
    step = edges.drift + (edges.response @ np.linalg.solve(edges.local, known[..., None]))[..., 0]
    clipped: Floats = np.nan_to_num(step).clip(-_LONGEST_STEP, _LONGEST_STEP)
    return clipped
