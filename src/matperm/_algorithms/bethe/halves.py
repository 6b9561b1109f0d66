"""The passes over a large graph, each in two halves that can run on two threads.

Each half adds its upward messages to a copy of ``below`` of its own. A sweep visits the nodes in
rounds of two halves. A message from a round's first half to its second is *late*: it is heard only
in the next sweep. Late messages slow convergence, so there are enough rounds to make them few.
The cuts depend on the graph alone, so one thread gives the same bits as two.
"""

import itertools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from matperm._algorithms.bethe.graph import Graph, Span
from matperm._algorithms.bethe.messages import Messages
from matperm._algorithms.bethe.read_out import read_nodes
from matperm._algorithms.bethe.start import balancing_scales, send_first, sum_lines
from matperm._algorithms.bethe.sweep import (
    FADING,
    LARGEST_FLOW,
    LARGEST_SUM,
    TALLY_SIZE,
    all_nodes,
    close_nodes,
    gap_of,
    send_again,
    sweep,
    visit,
)
from matperm._kernels.arrays import Floats
from matperm._kernels.compile import hot_kernel
from matperm._runtime.work import Runner

Outcome = TypeVar("Outcome")

# A half with fewer edges takes hardly longer than waking a thread.
FEWEST_EDGES_PER_HALF = 40_000
# This share of late messages adds about one sweep in fifteen.
_MOST_LATE_SHARE = 0.3
# Visiting a node takes about as long as this many of its edges.
_EDGES_PER_NODE = 4


class Halves:
    """A graph too small to share has no rounds, and its passes are not cut."""

    def __init__(self, graph: Graph, messages: Messages, runner: Runner) -> None:
        self._graph, self._messages, self._runner = graph, messages, runner
        self._copies, self._spans, self._rounds = [messages], [all_nodes(graph)], _rounds_of(graph)
        self.largest_sum, self.is_late_known = 0.0, False
        self._by_nodes = self._spans
        if self._rounds:
            self._spans, self._late = spans_of(graph, 2), np.empty_like(messages.below)
            n_nodes = graph.edge_start.size - 1
            self._by_nodes = [(0, n_nodes // 2), (n_nodes // 2, n_nodes)]
            # Between passes, the copies' sums from below are 0.
            self._copies = [
                messages._replace(below=np.zeros(messages.below.size), scratch=scratch)
                for scratch in (messages.scratch, np.empty_like(messages.scratch))
            ]
        self._merged = [copy._replace(below=messages.below) for copy in self._copies]

    def start(self, weights: Floats | None) -> None:
        """Start from these weights as they are, or else as ``start_messages`` does."""
        graph, messages, scales = self._graph, self._messages, self._messages.whole
        if weights is None:
            self._add_below(lambda copy, nodes: sum_lines(graph, copy, nodes))
            balancing_scales(graph, messages.below, scales)
        else:
            scales[:] = 1.0
        first = graph.weights if weights is None else weights
        self._add_below(lambda copy, nodes: send_first(graph, first, scales, copy, nodes))
        np.add(messages.above, messages.below, out=messages.whole)

    def read_out(self, believed: Floats) -> float:
        graph, spans, own = self._graph, self._spans, self._merged
        return sum(self._each(lambda half: read_nodes(graph, own[half], believed, spans[half])))

    def sweep(self) -> float:
        if not self._rounds:
            gap, self.largest_sum = (
                sweep(self._graph, self._messages),
                self._messages.scratch[LARGEST_SUM],
            )
            return gap
        if not self.is_late_known:
            self._find_late()
        steps = [half for halves in self._rounds for half in self._visit(*halves)]
        tallies = np.array(self._each(self._close))
        tally = np.append(tallies[:, :FADING].max(axis=0), tallies[:, FADING:].sum(axis=0))
        tally[:LARGEST_FLOW] = np.max(steps, axis=0)
        self.largest_sum, self.is_late_known = tally[LARGEST_SUM], True
        return gap_of(tally, self._graph.edge_start.size - 1)

    def _visit(self, *halves: Span) -> list[Floats]:
        if halves[0][0]:
            # Once it is handed over, all that the first copy gains at these nodes is late.
            first, second = (_of_nodes(copy.below, halves[1]) for copy in self._copies)
            second += first
            first.fill(0.0)
        elsewhere = self._copies[1].below, self._late
        self._each(lambda k: visit(self._graph, self._copies[k], elsewhere[k], halves[k]))
        return [copy.scratch[:LARGEST_FLOW].copy() for copy in self._copies]

    def _close(self, half: int) -> Floats:
        nodes = self._by_nodes[half]
        _of_nodes(self._late, nodes)[:] = _of_nodes(self._copies[0].below, nodes)
        self._merge(half)
        close_nodes(self._graph, self._merged[half], nodes)
        return self._merged[half].scratch[:TALLY_SIZE]

    def _find_late(self) -> None:
        sums = self._copies[0].below
        for senders, nodes in self._rounds:
            _of_nodes(sums, nodes).fill(0.0)
            send_again(self._graph, self._copies[0], senders)
            _of_nodes(self._late, nodes)[:] = _of_nodes(sums, nodes)
        sums.fill(0.0)

    def _add_below(self, add: Callable[[Messages, Span], None]) -> None:
        if not self._rounds:
            self._messages.below.fill(0.0)
        self._each(lambda half: add(self._copies[half], self._spans[half]))
        if self._rounds:
            self._each(self._merge)

    def _merge(self, half: int) -> None:
        first, second = (_of_nodes(copy.below, self._by_nodes[half]) for copy in self._copies)
        np.add(first, second, out=_of_nodes(self._messages.below, self._by_nodes[half]))
        first.fill(0.0)
        second.fill(0.0)

    def _each(self, task: Callable[[int], Outcome]) -> list[Outcome]:
        return self._runner.together(task, range(len(self._copies)))


def _of_nodes(sums: Floats, nodes: Span) -> Floats:
    return sums.reshape(3, -1)[:, slice(*nodes)]


def spans_of(graph: Graph, count: int) -> list[Span]:
    """Cut the nodes into spans of equal work. A node with no upward edge takes next to none."""
    starts = graph.edge_start
    work = starts[1:] + _EDGES_PER_NODE * np.cumsum(starts[1:] > starts[:-1])
    cuts = work.searchsorted(np.arange(1, count) * (work[-1] / count))
    return list(itertools.pairwise([0, *cuts.tolist(), work.size]))


def _rounds_of(graph: Graph) -> list[tuple[Span, Span]]:
    """The fewest rounds that leave few messages late, or none if they would be too short."""
    n_rounds, n_edges = 1, graph.upper.size
    while n_edges >= 2 * n_rounds * FEWEST_EDGES_PER_HALF:
        spans = spans_of(graph, 2 * n_rounds)
        rounds = list(zip(spans[::2], spans[1::2], strict=True))
        if sum(_count_late(graph, *halves) for halves in rounds) <= _MOST_LATE_SHARE * n_edges:
            return rounds
        n_rounds *= 2
    return []


@hot_kernel
def _count_late(graph: Graph, first: Span, second: Span) -> int:
    """A node that has no upward edge needs to hear nothing until the sweep is over."""
    (low, high), count = second, 0
    while high > low and graph.edge_start[high - 1] == graph.edge_start[high]:
        high -= 1
    upper = graph.upper[graph.edge_start[first[0]] : graph.edge_start[first[1]]]
    for edge in range(upper.size):
        count += (low <= upper[edge]) & (upper[edge] < high)
    return count
