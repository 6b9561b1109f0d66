"""The passes over a large graph, each in two halves that can run on two threads.

Each half adds its upward messages to a copy of ``below`` of its own. A sweep visits the nodes in
rounds of two halves. A message from a round's first half to its second is *late*: it is heard only
in the next sweep. Late messages slow convergence, so there are enough rounds to make them few.
The cuts depend on the graph alone, so one thread gives the same bits as two.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from matperm._algorithms.bethe.graph import Graph
from matperm._algorithms.bethe.messages import Messages, add_message, message_at
from matperm._algorithms.bethe.sweep import (
    Span,
    Steps,
    all_nodes,
    balancing_scales,
    clear,
    close_sweep,
    read_nodes,
    send_first,
    steps_of,
    sum_lines,
    sweep,
    visit,
)
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot_kernel
from matperm._runtime.work import Runner

Outcome = TypeVar("Outcome")

# A half with fewer edges takes hardly longer than waking a thread.
FEWEST_EDGES_PER_HALF = 40_000
_MOST_LATE_SHARE = 0.15
# Visiting a node takes about as long as this many of its edges.
_EDGES_PER_NODE = 4


class _Round(NamedTuple):
    halves: tuple[Span, Span]
    late_edges: Indices


class Halves:
    """A graph too small to share has no rounds, and its passes are not cut."""

    def __init__(self, graph: Graph, messages: Messages, runner: Runner) -> None:
        self._graph, self._runner, self._copies = graph, runner, [messages]
        self._spans, self._rounds = [all_nodes(graph)], _rounds_of(graph)
        if self._rounds:
            self._spans, self._late = _spans_of(graph, 2), np.empty_like(messages.below)
            own = {name: np.empty_like(getattr(messages, name)) for name in ("below", "scratch")}
            self._copies.append(messages._replace(**own))

    def start(self, weights: Floats | None) -> None:
        """Start from these weights as they are, or else as ``start_messages`` does."""
        graph, messages = self._graph, self._copies[0]
        scales = messages.whole
        if weights is None:
            self._add_below(lambda copy, nodes: sum_lines(graph, copy, nodes))
            balancing_scales(graph, messages.below, scales)
        else:
            scales[:] = 1.0
        first = graph.weights if weights is None else weights
        self._add_below(lambda copy, nodes: send_first(graph, first, scales, copy, nodes))
        np.add(messages.above, messages.below, out=messages.whole)

    def read_out(self, believed: Floats) -> float:
        graph, messages = self._graph, self._copies[0]
        return sum(
            self._each(lambda half: read_nodes(graph, messages, believed, self._spans[half]))
        )

    def sweep(self) -> float:
        if not self._rounds:
            return sweep(self._graph, self._copies[0])
        self._each(self._prepare)
        steps = [half for turn in self._rounds for half in self._visit(*turn.halves)]
        self._merge()
        return close_sweep(self._graph, self._copies[0], Steps(*np.max(steps, axis=0).tolist()))

    def _prepare(self, half: int) -> None:
        clear(self._copies[half].below)
        for (_, nodes), edges in self._rounds[half::2]:
            _add_late(self._graph, self._copies[0], edges, self._late, nodes)

    def _visit(self, *halves: Span) -> list[Steps]:
        # The first half goes on adding to its copy, so the second must take its part beforehand.
        first, second, nodes = *self._copies, slice(*halves[1])
        self._late.reshape(3, -1)[:, nodes] += first.below.reshape(3, -1)[:, nodes]
        elsewhere = second.below, self._late
        self._each(lambda k: visit(self._graph, self._copies[k], elsewhere[k], halves[k]))
        return [steps_of(copy) for copy in self._copies]

    def _add_below(self, add: Callable[[Messages, Span], None]) -> None:
        def run(half: int) -> None:
            clear(self._copies[half].below)
            add(self._copies[half], self._spans[half])

        self._each(run)
        self._merge()

    def _merge(self) -> None:
        for copy in self._copies[1:]:
            np.add(self._copies[0].below, copy.below, out=self._copies[0].below)

    def _each(self, task: Callable[[int], Outcome]) -> list[Outcome]:
        return self._runner.together(task, range(len(self._copies)))


def _spans_of(graph: Graph, count: int) -> list[Span]:
    """Cut the nodes into spans of equal work. A node with no upward edge takes next to none."""
    starts = graph.edge_start
    work = starts[1:] + _EDGES_PER_NODE * np.cumsum(starts[1:] > starts[:-1])
    cuts = work.searchsorted(np.arange(1, count) * (work[-1] / count))
    return list(itertools.pairwise([0, *cuts.tolist(), work.size]))


def _rounds_of(graph: Graph) -> list[_Round]:
    """The fewest rounds that leave few messages late, or none if they would be too short."""
    n_rounds, n_edges = 1, graph.upper.size
    while n_edges >= 2 * n_rounds * FEWEST_EDGES_PER_HALF:
        spans = _spans_of(graph, 2 * n_rounds)
        pairs = list(zip(spans[::2], spans[1::2], strict=True))
        late, found = np.empty(int(_MOST_LATE_SHARE * n_edges), np.int32), [0]
        for pair in pairs:
            found.append(_find_late(graph, *pair, late, found[-1]))
        if found[-1] < late.size:
            return list(map(_Round, pairs, np.split(late, found[1:])))
        n_rounds *= 2
    return []


@hot_kernel
def _find_late(graph: Graph, first: Span, second: Span, late: Indices, count: int) -> int:
    """List a round's late edges from ``count`` on, until the list is full. Return the new count.

    A message to a node that sends none upward is never needed during the sweep.
    """
    edge_start, last = graph.edge_start, second[1]
    while last > second[0] and edge_start[last - 1] == edge_start[last]:
        last -= 1
    for edge in range(edge_start[first[0]], edge_start[first[1]]):
        if count == late.size:
            break
        late[count] = edge
        count += second[0] <= graph.upper[np.uint64(edge)] < last
    return count


@hot_kernel
def _add_late(graph: Graph, messages: Messages, edges: Indices, late: Floats, nodes: Span) -> None:
    """Set these nodes' sums to the last sweep's messages along these edges."""
    n_nodes = graph.edge_start.size - 1
    for part in range(3):
        clear(late[part * n_nodes + nodes[0] : part * n_nodes + nodes[1]])
    for edge in edges:
        sent = message_at(messages.upward, edge, graph.upper.size)
        add_message(sent, late, graph.upper[np.uint64(edge)])
