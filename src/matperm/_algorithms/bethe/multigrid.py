"""Multigrid steps, which remove the error that sweeps are slowest on in geometric input.

At a fixed point each node's row leaves it as often as its column is taken from outside. Sweeps
spread an imbalance only as heat spreads. Scaling a node's row up and its column down changes no
answer, but moves the flow on each edge by about its variance, so one graph Laplacian solve finds
the scaling that balances all nodes at once. Anderson mixing corrects for the approximation.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from matperm._algorithms.bethe.graph import COL_ALONE, DOWN, ROW_ALONE, UP, Graph, Span, bandwidth
from matperm._algorithms.bethe.halves import FEWEST_EDGES_PER_HALF, spans_of
from matperm._algorithms.bethe.messages import (
    Message,
    Messages,
    add_at_upper,
    at_upper,
    beliefs,
    edge_weights,
    flow_variance,
    load_messages,
    message_at,
    own_message,
    plus,
    store_messages,
    view_from_above,
    weight,
    without,
)
from matperm._algorithms.bethe.sweep import add_up, all_nodes
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot_kernel, jitable
from matperm._kernels.elementary import clamped, exp
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import WIDTH, broadcast, pad, store, total
from matperm._problem.blocks import FEWEST_SLOTS_FOR_LONG_STEPS
from matperm._runtime.detached import detached
from matperm._runtime.work import Runner

# The Laplacian keeps a sample of about this many of each node's upward edges.
_EDGES_PER_NODE = 10
# Each node is tied to its present scale by this share of its links, over the number of nodes. That
# is too weak to hold back the smoothest mode, but bounds the steps of weakly linked clusters.
_GROUNDING = 0.05
# A variance below this counts as none.
_NO_FLOW = 1e-9
# Where the number of unassigned lines varies less than this, there is nothing to balance.
_LEAST_VARIANCE_ALONE = 1e-3
# Anderson mixing combines this many steps.
_MIXED_STEPS = 6
# On fewer edges than this, a Newton step costs less than setting up the multigrid.
_FEWEST_EDGES = 2000
_LEAST_VARIANCE_PER_NODE = 0.3
# One step changes the log ratio of two neighbours' scales by at most this.
_LONGEST_STEP = 1.0
# Once the steps add up to this, the variances are out of date and the Laplacian is built again.
_STALE = 0.5
_COARSEST_NODES = 300
# Past this bandwidth, as a share of the nodes, smoothing would make the coarse levels dense.
_EXPANDER_BANDWIDTH = 0.2
# This keeps a factor finite, so that an absent entry stays 0.
_LOG_RANGE = 700.0


class _Flow(NamedTuple):
    surplus: Floats  # By node: expected flow out, less flow in
    alone: Floats  # By node: the variance of the part that goes to staying unassigned
    variance: Floats  # By edge; empty when it is not wanted


@jitable
def is_worth_multigrid(graph: Graph, messages: Messages) -> bool:
    """Where few nodes carry flow it lies in separate islands, which no Laplacian describes."""
    if graph.upper.size < _FEWEST_EDGES:
        return False
    flow = _new_flow(graph, np.empty(graph.upper.size, np.float64))
    _measure(graph, messages, flow, all_nodes(graph))
    return bool(flow.variance.sum() > _LEAST_VARIANCE_PER_NODE * flow.surplus.size)


@jitable
def _new_flow(graph: Graph, variance: Floats) -> _Flow:
    n_nodes = graph.edge_start.size - 1
    return _Flow(np.zeros(n_nodes, np.float64), np.zeros(n_nodes, np.float64), variance)


class Multigrid:
    """Rescales a graph's weights in place, and remembers its last steps."""

    def __init__(self, graph: Graph, messages: Messages, runner: Runner) -> None:
        self._graph, self._messages, self._runner = graph, messages, runner
        self._parts = [all_nodes(graph)]
        if graph.upper.size >= 2 * FEWEST_EDGES_PER_HALF:
            self._parts = spans_of(graph, 2)
        self._moved = np.inf
        self._history: list[tuple[Floats, Floats, Floats]] = []
        self._scale = np.zeros(graph.edge_start.size - 1)

    def step(self) -> float:
        """Return the largest change in the log weight of an edge that carries flow."""
        graph, is_stale = self._graph, self._moved > _STALE
        flow = self._flow(np.empty(graph.upper.size * is_stale))
        if is_stale:
            self._ends, self._solve = _laplacian(graph, flow)
            self._moved, self._history = 0.0, []
        step = -self._solve(flow.surplus)
        self._history = [*self._history[1 - _MIXED_STEPS :], (self._scale, step, flow.surplus)]
        if len(self._history) > 1:
            history = np.array(self._history)
            scales, steps, surpluses = (history[:-1] - history[-1]).swapaxes(0, 1)
            # These products avoid BLAS, for the same reason as the cycle does.
            overlaps = np.einsum("in,jn->ij", surpluses, steps)
            mix = np.linalg.lstsq(overlaps, -np.einsum("in,n->i", surpluses, step), rcond=1e-10)[0]
            step = step + np.einsum("i,in->n", mix, scales + steps)
        longest = float(abs(step[self._ends[0]] - step[self._ends[1]]).max(initial=0))
        longest = max(longest, abs(step[flow.alone > _NO_FLOW]).max(initial=0))
        if longest > _LONGEST_STEP:
            step, longest = step * (_LONGEST_STEP / longest), _LONGEST_STEP
        self._scale, self._moved = self._scale + step, self._moved + longest
        self._runner.together(lambda nodes: rescale(graph, step, nodes), self._parts)
        return longest

    def _flow(self, variance: Floats) -> _Flow:
        def measure(nodes: Span) -> _Flow:
            flow = _new_flow(self._graph, variance)
            _measure(self._graph, self._messages, flow, nodes)
            return flow

        flows = self._runner.together(measure, self._parts)
        surplus, alone = np.sum([(flow.surplus, flow.alone) for flow in flows], axis=0)
        return _Flow(surplus, alone, variance)


@hot_kernel
def balance_unassigned(graph: Graph, messages: Messages) -> None:
    """Scale all nodes alike, so that as many rows as columns are expected to be unassigned.

    Sweeps are slow to find that one factor on a dense partial block. It changes no edge's weight.
    """
    n_nodes, own_weights = graph.edge_start.size - 1, graph.weights[2 * graph.upper.size :]
    surplus = variance = broadcast(0.0)
    for node in range(0, n_nodes, WIDTH):
        own = load_messages(own_weights, n_nodes, node, n_nodes)
        ours = load_messages(messages.whole, n_nodes, node, n_nodes)
        alone = beliefs(without(ours, own), own, pad(weight(ours), 1.0, node, n_nodes))
        surplus, variance = surplus + (alone.out - alone.into), variance + flow_variance(alone)
    if not total(variance) > _LEAST_VARIANCE_ALONE:
        return
    factor = exp(clamped(broadcast(-total(surplus) / total(variance)), _LONGEST_STEP))
    for node in range(0, n_nodes, WIDTH):
        own = load_messages(own_weights, n_nodes, node, n_nodes)
        gain = Message(own.out * (factor - 1), own.into * (1 / factor - 1), broadcast(0.0))
        for sums in (own_weights, messages.above, messages.whole):
            raised = plus(load_messages(sums, n_nodes, node, n_nodes), gain)
            store_messages(raised, sums, n_nodes, node, n_nodes)


def fix_gauge(graph: Graph, messages: Messages) -> None:
    """Move the ratio of each node's ``out`` and ``into`` to the weights; no belief changes.

    That ratio can drift without end, or grow exponentially along a staircase.
    """
    out, into, _ = messages.whole.reshape(3, -1)
    has_both = (out > 0) & (into > 0)
    factor = np.ones(out.size)
    factor[has_both] = np.sqrt(into[has_both]) / np.sqrt(out[has_both])
    rescale(graph, np.log(factor), all_nodes(graph))
    for parts, by in [(messages.upward, factor[graph.upper]), (messages.above, factor)]:
        parts[: by.size] *= by
        parts[by.size : 2 * by.size] /= by
    add_up(graph, messages)


@hot_kernel
def rescale(graph: Graph, log_scale: Floats, nodes: Span) -> None:
    """Multiply each node's row by ``exp(log_scale)``, and divide its column by the same."""
    n_nodes, n_edges, weights = log_scale.size, graph.upper.size, graph.weights
    for node in range(*nodes):
        stop = graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            up, down = edge_weights(weights, n_edges, edge, stop)
            gap = log_scale[node] - at_upper(graph, log_scale, edge, stop)
            ratio = exp(clamped(gap, _LOG_RANGE))
            store(up * ratio, weights, UP * n_edges + edge, UP * n_edges + stop)
            store(down / ratio, weights, DOWN * n_edges + edge, DOWN * n_edges + stop)
        ratio = np.exp(min(max(log_scale[node], -_LOG_RANGE), _LOG_RANGE))
        weights[2 * n_edges + ROW_ALONE * n_nodes + node] *= ratio
        weights[2 * n_edges + COL_ALONE * n_nodes + node] /= ratio


@hot_kernel
def _measure(graph: Graph, messages: Messages, flow: _Flow, nodes: Span) -> None:
    n_nodes = flow.surplus.size
    for node in range(*nodes):
        leaving, stop = broadcast(0.0), graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            belief = view_from_above(graph, messages, edge, stop).belief
            leaving += belief.into - belief.out
            add_at_upper(graph, belief.out - belief.into, flow.surplus, edge, stop)
            if flow.variance.size:
                store(flow_variance(belief), flow.variance, edge, stop)
        own, ours = own_message(graph, node), message_at(messages.whole, node, n_nodes)
        alone = beliefs(without(ours, own), own, weight(ours))
        flow.surplus[node] += total(leaving) + alone.out - alone.into
        flow.alone[node] = max(0.0, flow_variance(alone))


@hot_kernel
def _sample_edges(graph: Graph, variance: Floats, ends: Indices, kept: Floats) -> int:
    """Keep every strong edge, and a sample of the weak ones that has their total variance."""
    count = 0
    for node in range(graph.edge_start.size - 1):
        start, stop = graph.edge_start[node], graph.edge_start[node + 1]
        strong = 0.0
        for edge in range(start, stop):
            strong += max(variance[edge], 0.0) / _EDGES_PER_NODE
        # The golden ratio staggers the starts, so that similar nodes pick different edges.
        passed = strong * (node * 0.6180339887 % 1)
        for edge in range(start, stop):
            is_weak = variance[edge] < strong and stop - start > _EDGES_PER_NODE
            passed += max(variance[edge], 0.0) * is_weak
            if variance[edge] > 0 and (not is_weak or passed >= strong) and count < kept.size:
                ends[0, count], ends[1, count] = node, graph.upper[edge]
                kept[count] = strong if is_weak else variance[edge]
                passed -= strong * is_weak
                count += 1
    return count


def _laplacian(graph: Graph, flow: _Flow) -> tuple[Indices, Callable[[Floats], Floats]]:
    """Return the ends of the sampled edges, and one multigrid cycle for their Laplacian."""
    import pyamg
    from scipy import sparse

    n_nodes = flow.surplus.size
    room = (_EDGES_PER_NODE + 1) * n_nodes
    ends, kept = np.empty((2, room), np.int32), np.empty(room)
    count = _sample_edges(graph, flow.variance, ends, kept)
    ends = ends[:, :count]
    stop_if_abandoned()
    links = sparse.csr_array((kept[:count], (ends[0], ends[1])), shape=(n_nodes, n_nodes))
    links = links + links.T
    diagonal = links.sum(axis=1) * (1 + _GROUNDING / n_nodes) + flow.alone
    # A node that the sample missed is left to the sweeps.
    laplacian = sparse.diags_array(np.where(diagonal > _NO_FLOW, diagonal, 1.0)) - links
    stop_if_abandoned()
    is_expander = bandwidth(ends, n_nodes) > max(_COARSEST_NODES, _EXPANDER_BANDWIDTH * n_nodes)
    set_up = functools.partial(
        pyamg.smoothed_aggregation_solver,
        laplacian.tocsr(),
        strength=("symmetric", {"theta": 0.04}),
        # The default weighting draws from NumPy's global random state.
        smooth=None if is_expander else ("jacobi", {"weighting": "local"}),
        improve_candidates=None,
        max_coarse=_COARSEST_NODES,
        coarse_solver="splu",
    )
    solver = detached(set_up) if count >= FEWEST_SLOTS_FOR_LONG_STEPS else set_up()
    return ends, functools.partial(_cycle, solver, 0)


def _cycle(solver: Any, depth: int, rhs: Floats) -> Floats:
    """One V-cycle. PyAMG's own also takes norms, whose BLAS threads then spin beside the sweeps."""
    level = solver.levels[depth]
    if depth == len(solver.levels) - 1:
        return np.asarray(solver.coarse_solver(level.A, rhs))
    solution = np.zeros(rhs.size)
    level.presmoother(level.A, solution, rhs)
    solution += level.P @ _cycle(solver, depth + 1, level.R @ (rhs - level.A @ solution))
    level.postsmoother(level.A, solution, rhs)
    return solution
