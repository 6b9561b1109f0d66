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

from matperm._methods.belief.active import affordable, importance_of, in_unsettled_clusters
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
_EDGES_PER_CHUNK = 4096
_LONGEST_PIVOT_ROW = 1000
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


class _BothWays:
    """A graph's messages with the replies written out, and the sums that they all add up to."""

    def __init__(self, graph: Graph, messages: Messages, gap: float) -> None:
        n_edges, self.n_nodes = graph.upper.size, graph.edge_start.size - 1
        self.ends = np.stack([lower_nodes(graph), graph.upper])
        self.giving = graph.weights[: 2 * n_edges].reshape(2, n_edges)
        self.own = graph.weights[2 * n_edges :].reshape(3, self.n_nodes)
        self.upward = messages.upward.reshape(3, n_edges)
        self.replies, self.importance = np.empty((3, n_edges)), np.empty(n_edges)
        whole = messages.whole.reshape(3, self.n_nodes)
        for first in range(0, n_edges, _EDGES_PER_CHUNK):
            span = slice(first, first + _EDGES_PER_CHUNK)
            theirs, sent = Offer(*whole.take(graph.upper[span], 1)), Offer(*self.upward[:, span])
            others = without(theirs, sent)
            self.replies[:, span] = message(others, *self.giving[::-1, span])
            self.importance[span] = importance_of(beliefs(others, sent, weight(theirs)), gap)
        self.sums = self.sums_above() + messages.below.reshape(3, self.n_nodes)

    def sums_above(self) -> Floats:
        return self.own + [np.bincount(self.ends[0], part, self.n_nodes) for part in self.replies]

    def at_both_ends(self, edges: Integers) -> tuple[Offer, Offer]:
        """The sums, and the messages that arrive, with each component indexed [end, edge]."""
        arriving = np.stack([self.replies[:, edges], self.upward[:, edges]], axis=1)
        return Offer(*self.sums.take(self.ends[:, edges], 1)), Offer(*arriving)

    def disagreement(self, edges: Integers) -> Floats:
        whole, arriving = self.at_both_ends(edges)
        belief = np.array(beliefs(without(whole, arriving), arriving, weight(whole)))
        widest: Floats = abs(belief[:, 0] - belief[_FACING[3:], 1]).max(axis=0)
        return widest


def newton_step(graph: Graph, messages: Messages, gap: float) -> None:
    """``gap`` is the size of the disagreement that the last sweep found."""
    # Absent entries make 0 / 0, which is then set to no change.
    with np.errstate(all="ignore"):
        state = _BothWays(graph, messages, gap)
        edges = np.flatnonzero(state.importance >= 1)
        edges = edges[affordable(state.ends[:, edges], state.importance[edges], state.n_nodes)]
        disagreement = np.concatenate([state.disagreement(chunk) for chunk in _chunks(edges)])
        edges = edges[in_unsettled_clusters(state.ends[:, edges], disagreement)]
        if not edges.size:
            return
        is_active = np.bincount(state.ends[:, edges].ravel()) > 0
        number = (np.cumsum(is_active) - 1).astype(np.int32)

        def linearised(chunk: Integers) -> _Edges:
            ends, giving = number[state.ends[:, chunk]], state.giving[:, chunk]
            return _linearise(ends, giving, *state.at_both_ends(chunk))

        try:
            change = _solve(*_system(map(linearised, _chunks(edges)), 3 * (number[-1] + 1)))
        except (RuntimeError, np.linalg.LinAlgError):
            return  # Singular by a chance of rounding, which the next sweeps will change.
        for chunk in _chunks(edges):
            factor = np.exp(_step(linearised(chunk), change)).T
            state.replies[:, chunk] *= factor[:3]
            state.upward[:, chunk] *= factor[3:]
    messages.above[:] = state.sums_above().ravel()
    add_up(graph, messages)


def _chunks(edges: Integers) -> list[Integers]:
    return np.array_split(edges, 1 + edges.size // _EDGES_PER_CHUNK)


def _linearise(ends: Indices, giving: Floats, whole: Offer, arriving: Offer) -> _Edges:
    def by_edge(values: Floats) -> Floats:
        return np.where(np.isfinite(values), values, 0.0).T.reshape(-1, 6)

    others = without(whole, arriving)
    leaving = np.array(message(others, giving, giving[::-1]))
    drift = by_edge(np.log(leaving[:, ::-1] / arriving))
    friction = 1 + _LEAST_FRICTION + abs(drift + drift[:, _FACING]) / _STRIDE
    passing = others.out * others.into
    log_weight_slope = by_edge(np.array([passing, passing, others.closed]) / weight(others))
    response = np.zeros((len(drift), 6, 6))
    response[:, :3, 3:] = np.eye(3) - _POWER_OF_WEIGHT * log_weight_slope[:, None, 3:]
    response[:, 3:, :3] = np.eye(3) - _POWER_OF_WEIGHT * log_weight_slope[:, None, :3]
    response /= friction[..., None]
    share, rest = by_edge(np.divide(arriving, whole)), by_edge(np.divide(others, whole))
    rest[rest == 0] = 1
    floored = np.maximum(rest, _LEAST_REST)
    local = share[..., None] * response + floored[..., None] * np.eye(6)
    unknowns: Any = (3 * ends.T[..., None] + np.arange(3, dtype=np.int32)).reshape(-1, 6)
    return _Edges(unknowns, drift / friction, response, share, local, 1 + LEAK * floored / rest)


def _system(all_edges: Iterable[_Edges], size: int) -> tuple[Any, Floats]:
    """Equations for the change in each sum: its messages' changes, weighted by their shares."""
    from scipy import sparse

    pushed, terms = np.zeros(size), [(np.ones(size), *np.indices((size,), np.int32).repeat(2, 0))]
    for edges in all_edges:
        push = edges.share * edges.drift
        coupling = edges.share[..., None] * edges.response @ np.linalg.inv(edges.local)
        np.add.at(pushed, edges.unknowns, push - np.einsum("eij,ej->ei", coupling, push))
        coupling *= edges.kept[:, None]
        edge, row, col = where = np.nonzero(abs(coupling) > _NEGLIGIBLE)
        terms.append((-coupling[where], edges.unknowns[edge, row], edges.unknowns[edge, col]))
    values, rows, cols = map(np.concatenate, zip(*terms, strict=True))
    del terms
    return sparse.csc_array((values, (rows, cols))).copy(), pushed  # The copy drops spare room.


def _solve(system: Any, pushed: Floats) -> Floats:
    from scipy.sparse.linalg import splu

    # An early pivot in a hub's long row would fill the factors; scaled down, it is chosen last.
    length = np.bincount(system.indices, minlength=pushed.size)
    scale = np.where(length > _LONGEST_PIVOT_ROW, 1 / np.maximum(length, 1) ** 2, 1.0)
    system.data *= scale[system.indices]
    change: Floats = splu(system).solve(pushed * scale)
    return change


def _step(edges: _Edges, change: Floats) -> Floats:
    known = edges.kept * change[edges.unknowns] - edges.share * edges.drift
    step = edges.drift + (edges.response @ np.linalg.solve(edges.local, known[..., None]))[..., 0]
    clipped: Floats = np.nan_to_num(step).clip(-_LONGEST_STEP, _LONGEST_STEP)
    return clipped
