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
from matperm._algorithms.bethe.sweep import (
    Steps,
    all_nodes,
    balancing_scales,
    close_sweep,
    read_nodes,
    send_again,
    send_first,
    steps_of,
    sum_lines,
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
        if self._rounds:
            self._spans, self._late = spans_of(graph, 2), np.empty_like(messages.below)
            second = messages._replace(scratch=np.empty_like(messages.scratch))
            self._copies.append(second._replace(below=np.empty_like(messages.below)))
            self._checksum: int | None = None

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
        graph, spans = self._graph, self._spans
        own = [copy._replace(below=self._messages.below) for copy in self._copies]
        return sum(self._each(lambda half: read_nodes(graph, own[half], believed, spans[half])))

    def sweep(self) -> float:
        graph, messages = self._graph, self._messages
        if not self._rounds:
            return sweep(graph, messages)
        # Other steps, such as Newton's, change the messages between sweeps. The checksum shows
        # that, and the late sums are then found again.
        if self._checksum != _checksum(messages.below):
            self._find_late()
        for copy in self._copies:
            copy.below.fill(0.0)
        steps = [half for halves in self._rounds for half in self._visit(*halves)]
        self._merge()
        self._checksum = _checksum(messages.below)
        return close_sweep(graph, messages, Steps(*np.max(steps, axis=0).tolist()))

    def _visit(self, *halves: Span) -> list[Steps]:
        first, second, late = (_of_nodes(sums, halves[1]) for sums in self._all_sums())
        # Once it is handed over, all that the first copy gains at these nodes is late.
        second += first
        first.fill(0.0)
        elsewhere = self._copies[1].below, self._late
        self._each(lambda k: visit(self._graph, self._copies[k], elsewhere[k], halves[k]))
        late[:] = first
        return [steps_of(copy) for copy in self._copies]

    def _find_late(self) -> None:
        for senders, nodes in self._rounds:
            first, _, late = (_of_nodes(sums, nodes) for sums in self._all_sums())
            first.fill(0.0)
            send_again(self._graph, self._messages, senders)
            late[:] = first

    def _all_sums(self) -> list[Floats]:
        return [*(copy.below for copy in self._copies), self._late]

    def _add_below(self, add: Callable[[Messages, Span], None]) -> None:
        def run(half: int) -> None:
            self._copies[half].below.fill(0.0)
            add(self._copies[half], self._spans[half])

        self._each(run)
        self._merge()

    def _merge(self) -> None:
        for copy in self._copies[1:]:
            np.add(self._messages.below, copy.below, out=self._messages.below)

    def _each(self, task: Callable[[int], Outcome]) -> list[Outcome]:
        return self._runner.together(task, range(len(self._copies)))


def _of_nodes(sums: Floats, nodes: Span) -> Floats:
    return sums.reshape(3, -1)[:, slice(*nodes)]


def _checksum(values: Floats) -> int:
    return int(values.view(np.int64).sum())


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
