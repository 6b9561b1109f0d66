"""Multigrid steps, which remove the error that sweeps are slowest on in geometric input.

Sweeps spread an imbalance of the flows only as heat spreads. A step takes one multigrid cycle
towards the gauge that balances them, and Anderson mixing corrects for the approximation.
"""

import numpy as np

from matperm._algorithms.bethe.flows import Flows, sampled_edges
from matperm._algorithms.bethe.gauge import rescale_edges, rescale_lines, safe_share
from matperm._algorithms.bethe.graph import Graph
from matperm._algorithms.bethe.laplacian import cycle_for
from matperm._algorithms.bethe.messages import (
    Message,
    Messages,
    beliefs,
    flow_variance,
    load_messages,
    plus,
    store_messages,
    view_from_above,
    weight,
    without,
)
from matperm._kernels.arrays import Floats, Indices, Integers
from matperm._kernels.compile import hot_kernel
from matperm._kernels.elementary import clamped, exp
from matperm._kernels.lanes import WIDTH, broadcast, pad, total
from matperm._runtime.work import Runner

# Each node is tied to its present scale by this share of its links, over its cluster's size. That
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
# A large graph's variance is judged from about this many of its edges.
_JUDGED_EDGES = 100_000
# One step changes the log ratio of two neighbours' scales by at most this.
_LONGEST_STEP = 1.0
# Once the steps add up to this, the variances are out of date and the Laplacian is built again.
# That costs several steps, and the mixing forgets all that it has learnt.
_STALE = 2.0


@hot_kernel
def is_worth_multigrid(graph: Graph, messages: Messages) -> bool:
    """Where few nodes carry flow it lies in separate islands, which no Laplacian describes."""
    if graph.upper.size < _FEWEST_EDGES:
        return False
    variance, every = broadcast(0.0), 1 + graph.upper.size // _JUDGED_EDGES
    for node in range(0, graph.edge_start.size - 1, every):
        stop = graph.edge_start[node + 1]
        for edge in range(graph.edge_start[node], stop, WIDTH):
            variance += flow_variance(view_from_above(graph, messages, edge, stop).belief)
    return bool(every * total(variance) > _LEAST_VARIANCE_PER_NODE * (graph.edge_start.size - 1))


class Multigrid:
    """Rescales a graph's weights in place, and remembers its last steps."""

    def __init__(self, graph: Graph, messages: Messages, runner: Runner) -> None:
        self._graph, self._messages, self._runner = graph, messages, runner
        self._flows = Flows(graph, messages, runner)
        self._moved, self.log_scale = np.inf, np.zeros(graph.edge_start.size - 1)
        # For each of the last steps: the changes in the surplus, in the cycle's step, and in where
        # that step leads.
        self._history: list[tuple[Floats, Floats, Floats]] = []
        self._last: tuple[Floats, Floats, Floats] | None = None

    def step(self) -> float:
        """Return the largest change in the log weight of an edge that carries flow."""
        graph, flow = self._graph, self._flows.by_node()
        if self._moved > _STALE:
            self._ends, links = sampled_edges(graph, self._flows.variances())
            linked = np.bincount(self._ends.ravel(), np.tile(links, 2), flow.alone.size)
            held = linked * (1 + _GROUNDING / _cluster_sizes(self._ends, linked.size)) + flow.alone
            # A node that the sample missed is left to the sweeps.
            self._solve = cycle_for(self._ends, links, np.where(held > _NO_FLOW, held, 1.0))
            self._moved, self._history, self._last = 0.0, [], None
        cycled = -self._solve(flow.surplus)
        step = self._mixed(flow.surplus, cycled)
        if not np.isfinite(step).all():
            return np.inf
        longest = float(abs(step.take(self._ends[0]) - step.take(self._ends[1])).max(initial=0))
        longest = max(longest, abs(step[flow.alone > _NO_FLOW]).max(initial=0))
        share = safe_share(graph, step, _LONGEST_STEP / max(longest, _LONGEST_STEP))
        step, longest = share * step, min(longest, _LONGEST_STEP)
        self.log_scale += step
        self._last, self._moved = (flow.surplus, cycled, step), self._moved + longest
        self._runner.together(lambda nodes: rescale_edges(graph, step, nodes), self._flows.parts)
        rescale_lines(graph, self._messages, step)
        return longest

    def _mixed(self, surplus: Floats, cycled: Floats) -> Floats:
        """These products avoid BLAS, whose threads would then spin beside the sweeps."""
        if self._last is None:
            return cycled
        last_surplus, last_cycled, taken = self._last
        newest = surplus - last_surplus, cycled - last_cycled, taken + (cycled - last_cycled)
        self._history = history = [*self._history[2 - _MIXED_STEPS :], newest]
        steps = [*(changes[1] for changes in history), -cycled]
        overlaps = np.array([[np.einsum("n,n", of[0], step) for step in steps] for of in history])
        if not np.isfinite(overlaps).all():
            return cycled
        mix = np.linalg.lstsq(overlaps[:, :-1], overlaps[:, -1], rcond=1e-10)[0]
        return sum(
            (share * changes[2] for share, changes in zip(mix, history, strict=True)), cycled
        )


def _cluster_sizes(ends: Indices, n_nodes: int) -> Integers:
    """By node: how many nodes these edges connect it to. A sample can cut off a few."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(ends.shape[1]), (ends[0], ends[1])), shape=(n_nodes, n_nodes))
    clusters = connected_components(links, directed=False)[1]
    return np.bincount(clusters)[clusters]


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
