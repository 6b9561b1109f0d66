"""The two entry points of belief propagation.

``propagate_quickly`` runs the stages in compiled code, for many small blocks. ``propagate`` runs
them in Python, for one block of any size.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.answers import Answers, Kind
from matperm._algorithms.assignment.best import find_assignment
from matperm._algorithms.bethe.building import graph_of
from matperm._algorithms.bethe.gauge import fix_gauge
from matperm._algorithms.bethe.graph import Graph, by_slot, marginals_of
from matperm._algorithms.bethe.halves import Halves
from matperm._algorithms.bethe.messages import Messages, new_messages
from matperm._algorithms.bethe.read_out import read_out
from matperm._algorithms.bethe.stages import UNSWEPT, Settings, run_stages, sweep_plainly
from matperm._algorithms.bethe.start import start_messages
from matperm._algorithms.bethe.stopping import is_plausible
from matperm._algorithms.bethe.sweep import add_up
from matperm._algorithms.interface import OpenBlock
from matperm._kernels.arrays import Floats
from matperm._kernels.compile import jitable, kernel
from matperm._kernels.containers import filled
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import FREE, Block, Blocks, block_at, slot_range

# Python's overhead is negligible on a block with more slots than this.
_MOST_QUICK_SLOTS = 30_000
# A product of two sums below this cannot overflow.
_LARGEST_SUM = 1e100
# A start at a vertex gives its pairs the first weight, and a row's other pairs about the second in
# all. At the vertex itself nothing would ever move.
_VERTEX_WEIGHT, _OFF_VERTEX_WEIGHT = 10.0, 0.3


class Solution(NamedTuple):
    """The last state of a run, and the work that led to it."""

    log_value: float
    converged: bool
    sweeps: int
    newton_work: int
    marginals: Floats | None  # Indexed by slot


def propagate(
    opened: OpenBlock, settings: Settings, start: NDArray[Any] | None = None, marginals: bool = True
) -> Solution:
    """Solve one block of any size. ``start`` is as in Propagation."""
    run = Propagation(opened, settings, start)
    converged = run.converge()
    graph, progress, (log_value, believed) = run.graph, run.progress, run.read_out()
    del run  # The messages need not be in memory beside the marginals.
    return Solution(
        graph.log_scale + log_value,
        converged,
        progress.sweeps,
        progress.newton_work,
        marginals_of(graph, believed, opened.runner) if marginals else None,
    )


class Propagation:
    """A run on one block, driven from Python.

    ``start`` has a value for each entry. Floats multiply the entries' first messages, and booleans
    mark an assignment to start beside. None is the uniform start.
    """

    def __init__(
        self, opened: OpenBlock, settings: Settings, start: NDArray[Any] | None = None
    ) -> None:
        block, self.runner = opened.block, opened.runner
        self.graph = graph = graph_of(block, opened.assignment, settings.joining, self.runner)
        self.messages, self.settings, self.progress = new_messages(graph), settings, UNSWEPT
        self.after_sweep: Callable[[], None] = lambda: None
        self._damping = settings.damping
        self._reading: tuple[float, Floats] | None = None
        self._halves = Halves(graph, self.messages, self.runner)
        self._block, self._start = block, start
        self.restart()

    def restart(self) -> None:
        start = self._start
        self._halves.start(
            None if start is None else _start_weights(self._block, self.graph, start)
        )
        self.note_moved_messages()

    def converge(self) -> bool:
        """Run until the beliefs converge or a limit is reached, and return which it was."""
        while True:
            converged, self.progress = run_stages(
                self.graph, self.messages, self.settings, self.progress, self
            )
            if not converged or (not self._damping and is_plausible(self.read_out()[0])):
                return converged
            # Damped messages trail the gap that was measured, so undamped sweeps must confirm it.
            self._damping = 0.0

    def sweep(self) -> float:
        stop_if_abandoned()
        self._reading, damping = None, self._damping
        state = (self.messages.upward, self.messages.above)
        old = [values**damping for values in state] if damping else []
        gap = self._halves.sweep()
        if damping:
            for values, kept in zip(state, old, strict=True):
                # A message that was exactly 0 would stay so for ever.
                np.multiply(values ** (1 - damping), kept, out=values, where=kept > 0)
            add_up(self.graph, self.messages)
            self.note_moved_messages()
        if self._halves.largest_sum > _LARGEST_SUM:
            fix_gauge(self.graph, self.messages)
            self.note_moved_messages()
        self.after_sweep()
        return gap

    def note_moved_messages(self) -> None:
        """Something other than a sweep has changed the messages."""
        self._halves.is_late_known, self._reading = False, None

    def read_out(self) -> tuple[float, Floats]:
        """Return the log value of the scaled weights, and the belief in each of them."""
        if self._reading is None:
            believed = np.empty(self.graph.weights.size)
            self._reading = self._halves.read_out(believed), believed
        return self._reading


def _start_weights(block: Block, graph: Graph, start: NDArray[Any]) -> Floats:
    weights, places = graph.weights.copy(), graph.place[: start.size]
    places, start = places[places != FREE], start[places != FREE]
    if start.dtype == bool:
        weights[places] *= _OFF_VERTEX_WEIGHT / block.col_unmatched.size
        weights[places[start]] = _VERTEX_WEIGHT
    else:
        weights[places] *= start
    return weights


# Newton steps take long to compile, so the kernel that has them waits until some block crawls.
# Both kernels give the same bits, so this changes no answer.
_some_block_crawled = threading.Event()


def propagate_quickly(
    blocks: Blocks, answers: Answers, span: tuple[int, int], settings: Settings
) -> None:
    """Answer the small blocks in this range. Those that need ``propagate`` stay open."""
    first, last = span
    if not _some_block_crawled.is_set():
        first = _by_sweeps_alone(blocks, answers, span, settings)
    if first < last:
        _some_block_crawled.set()
        _by_all_stages(blocks, answers, (first, last), settings)


@kernel
def _by_sweeps_alone(
    blocks: Blocks, answers: Answers, span: tuple[int, int], settings: Settings
) -> int:
    """Return the first block that crawls, or the end of the range."""
    for index in range(*span):
        if is_small(blocks, index):
            graph, messages = started(blocks, index, settings)
            converged, progress = sweep_plainly(graph, messages, settings, UNSWEPT, None)
            if not converged:
                return index
            answers.records[index]["sweeps"] = progress.sweeps
            write_answer(graph, messages, blocks, answers, index)
    return span[1]


@kernel
def _by_all_stages(
    blocks: Blocks, answers: Answers, span: tuple[int, int], settings: Settings
) -> None:
    for index in range(*span):
        if is_small(blocks, index):
            graph, messages = started(blocks, index, settings)
            converged, progress = run_stages(graph, messages, settings, UNSWEPT, None)
            if converged:
                answers.records[index]["sweeps"] = progress.sweeps
                write_answer(graph, messages, blocks, answers, index)


@jitable
def is_small(blocks: Blocks, index: int) -> bool:
    first_slot, last_slot = slot_range(blocks, index)
    return last_slot - first_slot <= _MOST_QUICK_SLOTS


@jitable
def started(blocks: Blocks, index: int, settings: Settings) -> tuple[Graph, Messages]:
    block, first = block_at(blocks, index), blocks.spans[index]["row"]
    best = find_assignment(block, filled(1, False))
    for row in range(best.col_of_row.size if settings.joined.size else 0):
        best.col_of_row[row] = settings.joined[first + row]
    graph = graph_of(block, best, settings.joining, None)
    messages = new_messages(graph)
    start_messages(graph, messages)
    return graph, messages


@jitable
def write_answer(
    graph: Graph, messages: Messages, blocks: Blocks, answers: Answers, index: int
) -> None:
    record, (first_slot, last_slot) = answers.records[index], slot_range(blocks, index)
    # The weights are needed no more, so their memory takes the beliefs.
    believed = graph.weights[: graph.weights.size * (answers.marginals.size > 0)]
    log_value = read_out(graph, messages, believed)
    if is_plausible(log_value):
        record["log_value"], record["kind"] = graph.log_scale + log_value, Kind.APPROXIMATION.value
        record["below"], record["above"] = np.inf, np.inf
        marginals = answers.marginals[first_slot:last_slot]
        by_slot(graph, believed, marginals, (0, marginals.size))
