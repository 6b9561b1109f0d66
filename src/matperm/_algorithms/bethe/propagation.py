"""The loop that drives belief propagation, and its two entry points.

A run has three stages, each dearer than the last, and goes on to the next only if it crawls: plain
sweeps, multigrid steps, and Newton steps. The same source serves both entry points.
``propagate_quickly`` compiles it, for many small blocks. ``propagate`` runs it in Python, for one
block of any size, and passes it a ``host`` that supplies what needs SciPy. In compiled code the
host is None, and Numba drops the branches that use it.
"""

import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.answers import Answers, Kind
from matperm._algorithms.assignment.best import Assignment, find_assignment
from matperm._algorithms.bethe.graph import Graph, by_slot, graph_of, marginals_of
from matperm._algorithms.bethe.messages import Messages, new_messages
from matperm._algorithms.bethe.multigrid import (
    Multigrid,
    balance_unassigned,
    fix_gauge,
    is_worth_multigrid,
)
from matperm._algorithms.bethe.newton.active import Pruner, active_part
from matperm._algorithms.bethe.newton.linear import MOST_DENSE_UNKNOWNS, solve, solve_densely
from matperm._algorithms.bethe.newton.step import system_of, take_step
from matperm._algorithms.bethe.stopping import (
    PATIENCE,
    Trend,
    follow,
    has_converged,
    has_converged_after_step,
    is_crawling,
    is_plausible,
    needs_a_sweep,
)
from matperm._algorithms.bethe.sweep import add_up, read_out, start_messages, sweep
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot_kernel, jitable, kernel
from matperm._kernels.containers import filled
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import FREE, Block, Blocks, block_at, slot_range

# A count that no run reaches, and that still fits in a kernel's integers.
NO_LIMIT = 2**62
# The unit of Newton work is one edge of the graph in one step. A step costs this many units more,
# and so does each edge in its linear system. The ratios were set by timing steps, by hand.
_WORK_PER_STEP, _WORK_PER_ACTIVE_EDGE = 4000, 40
# Python's overhead is negligible on a block with more slots than this.
_MOST_QUICK_SLOTS = 30_000
# Compiled code cannot be interrupted, so it leaves larger or longer Newton runs to Python.
_MOST_QUICK_EDGES, _MOST_QUICK_STEPS = 3000, 40
_SWEEPS_PER_MULTIGRID_STEP = 2
# Multigrid has done what it can when this many steps have not shrunk the gap by this factor.
_MULTIGRID_PATIENCE, _MULTIGRID_GAIN = 6, 2
# A belief moves by at most this much for each unit of change in its log weight.
_LARGEST_VARIANCE = 0.25
# A product of two sums below this cannot overflow.
_LARGEST_SUM = 1e100
# A start at a vertex gives its pairs the first weight, and a row's other pairs about the second in
# all. At the vertex itself nothing would ever move.
_VERTEX_WEIGHT, _OFF_VERTEX_WEIGHT = 10.0, 0.3


class Settings(NamedTuple):
    """Which method runs, and when it stops."""

    joining: int  # NO_JOINING, ALONG_DIAGONAL or BY_BEST_ASSIGNMENT
    tol: float
    max_sweeps: int
    damping: float = 0.0  # ``propagate_quickly`` does not damp.
    max_newton_work: int = NO_LIMIT
    # If it is not empty, small blocks join their lines by this, and not by their best assignments.
    joined: Indices = np.empty(0, np.int32)


class Solution(NamedTuple):
    """The last state of a run, and the work that led to it."""

    log_value: float
    converged: bool
    sweeps: int
    newton_work: int
    marginals: Floats | None  # Indexed by slot


class Progress(NamedTuple):
    sweeps: int
    newton_work: int
    gap: float  # What the last sweep returned
    last_gap: float  # What the sweep before it returned


UNSWEPT = Progress(0, 0, 0.0, 0.0)


@jitable
def run_stages(
    graph: Graph,
    messages: Messages,
    settings: Settings,
    progress: Progress,
    host: "Propagation | None",
) -> tuple[bool, Progress]:
    """Like each of its stages, this returns whether the run converged, and how far it got."""
    converged, progress = _sweep_plainly(graph, messages, settings, progress, host)
    if host is not None and not converged:
        converged, progress = host.take_multigrid_steps(progress)
    if not converged:
        converged, progress = _take_newton_steps(graph, messages, settings, progress, host)
    return converged, progress


@jitable
def _can_go_on(progress: Progress, settings: Settings) -> bool:
    return progress.sweeps < settings.max_sweeps and not math.isnan(progress.gap)


@jitable
def _after_sweep(progress: Progress, gap: float) -> Progress:
    return Progress(progress.sweeps + 1, progress.newton_work, gap, progress.gap)


@jitable
def _sweep_plainly(
    graph: Graph,
    messages: Messages,
    settings: Settings,
    progress: Progress,
    host: "Propagation | None",
) -> tuple[bool, Progress]:
    # Compiled code has no multigrid to turn to, and its sweeps pay nothing to Python.
    patience = PATIENCE * (2 if host is None and graph.upper.size <= _MOST_QUICK_EDGES else 1)
    trend = Trend(0, 1.0, 0.0, 1.0, 1.0, 0.0)
    while _can_go_on(progress, settings) and not is_crawling(trend, patience, settings.tol):
        if graph.is_partial and trend.sweeps:
            balance_unassigned(graph, messages)
        gap = sweep(graph, messages) if host is None else host.sweep()
        progress, trend = _after_sweep(progress, gap), follow(trend, gap)
        if has_converged(gap, trend.remaining, settings.tol):
            return True, progress
    return False, progress


@jitable
def _take_newton_steps(
    graph: Graph,
    messages: Messages,
    settings: Settings,
    progress: Progress,
    host: "Propagation | None",
) -> tuple[bool, Progress]:
    believed, moves, steps = np.empty(graph.weights.size), np.zeros(graph.weights.size), 0
    read_out(graph, messages, believed)
    while _can_go_on(progress, settings):
        active = active_part(graph, messages, abs(progress.gap), steps)
        if host is not None:
            active = host.pruner.prune(active, abs(progress.gap), moves)
        elif active.edges.size > _MOST_QUICK_EDGES or steps == _MOST_QUICK_STEPS:
            break
        work = _WORK_PER_STEP + graph.upper.size + _WORK_PER_ACTIVE_EDGE * active.edges.size
        if progress.newton_work + work > settings.max_newton_work:
            break
        system = system_of(graph, messages, active)
        if host is None and system.rhs.size > MOST_DENSE_UNKNOWNS:
            break
        take_step(graph, messages, active, solve_densely(system) if host is None else solve(system))
        sweeps, work_so_far, gap, last_gap = progress
        progress, steps = Progress(sweeps, work_so_far + work, gap, last_gap), steps + 1
        while _can_go_on(progress, settings) and needs_a_sweep(
            progress.sweeps - sweeps, progress.gap, progress.last_gap
        ):
            gap = sweep(graph, messages) if host is None else host.sweep()
            progress = _after_sweep(progress, gap)
        moved = _measure_moves(graph, messages, believed, moves)
        if has_converged_after_step(progress.gap, progress.last_gap, moved, settings.tol):
            return True, progress
    return False, progress


@hot_kernel
def _measure_moves(graph: Graph, messages: Messages, believed: Floats, moves: Floats) -> float:
    """Bring ``believed`` up to date, write how far each belief moved, and return the furthest."""
    read_out(graph, messages, moves)
    furthest = 0.0
    for place in range(moves.size):
        believed[place], moves[place] = moves[place], abs(moves[place] - believed[place])
        furthest = max(furthest, moves[place])
    return furthest


def propagate(
    block: Block,
    best: Assignment,
    settings: Settings,
    start: NDArray[Any] | None = None,
    marginals: bool = True,
) -> Solution:
    """Solve one block of any size, given its best assignment. ``start`` is as in Propagation."""
    run = Propagation(block, best, settings, start)
    converged = run.converge()
    graph, progress, (log_value, believed) = run.graph, run.progress, run.read_out()
    del run  # The messages need not be in memory beside the marginals.
    return Solution(
        graph.log_scale + log_value,
        converged,
        progress.sweeps,
        progress.newton_work,
        marginals_of(graph, believed) if marginals else None,
    )


class Propagation:
    """A run on one block, driven from Python.

    ``start`` has a value for each entry. Floats multiply the entries' first messages, and booleans
    mark an assignment to start beside. None is the uniform start.
    """

    def __init__(
        self, block: Block, best: Assignment, settings: Settings, start: NDArray[Any] | None = None
    ) -> None:
        self.graph = graph = graph_of(block, best, settings.joining)
        self.messages, self.settings, self.progress = new_messages(graph), settings, UNSWEPT
        self.pruner = Pruner(graph)
        self.after_sweep: Callable[[], None] = lambda: None
        self._damping = settings.damping
        self._reading: tuple[float, Floats] | None = None
        weights = graph.weights if start is None else _start_weights(block, graph, start)
        start_messages(graph, weights, start is None, self.messages)

    def converge(self) -> bool:
        """Run until the beliefs converge or a limit is reached, and return which it was."""
        while True:
            converged, self.progress = run_stages(
                self.graph, self.messages, self.settings, self.progress, self
            )
            if not converged or (not self._damping and is_plausible(self.read_out()[0])):
                return converged
            # Damped messages trail the gap that was measured, so undamped sweeps must confirm it.
            self._damping, self.pruner = 0.0, Pruner(self.graph)

    def sweep(self) -> float:
        stop_if_abandoned()
        self._reading, damping = None, self._damping
        state = (self.messages.upward, self.messages.above)
        old = [values**damping for values in state] if damping else []
        gap = sweep(self.graph, self.messages)
        if damping:
            for values, kept in zip(state, old, strict=True):
                # A message that was exactly 0 would stay so for ever.
                np.multiply(values ** (1 - damping), kept, out=values, where=kept > 0)
            add_up(self.graph, self.messages)
        if self.messages.whole.max() > _LARGEST_SUM:
            fix_gauge(self.graph, self.messages)
        self.after_sweep()
        return gap

    def take_multigrid_steps(self, progress: Progress) -> tuple[bool, Progress]:
        """If they make things worse, as between weakly linked clusters, they are undone."""
        graph, messages, settings = self.graph, self.messages, self.settings
        if not (_can_go_on(progress, settings) and is_worth_multigrid(graph, messages)):
            return False, progress
        state = (graph.weights, *messages)
        saved, saved_gap = [array.copy() for array in state], progress.gap
        multigrid, gaps = Multigrid(graph, messages), [abs(saved_gap)]
        while _can_go_on(progress, settings):
            moved = _LARGEST_VARIANCE * multigrid.step()
            for _ in range(min(_SWEEPS_PER_MULTIGRID_STEP, settings.max_sweeps - progress.sweeps)):
                progress = _after_sweep(progress, self.sweep())
            if has_converged_after_step(progress.gap, progress.last_gap, moved, settings.tol):
                return True, progress
            gaps.append(abs(progress.gap))
            if min(gaps[:-_MULTIGRID_PATIENCE], default=np.inf) < _MULTIGRID_GAIN * min(gaps):
                break
        if gaps[-1] < gaps[0]:
            return False, progress
        for array, values in zip(state, saved, strict=True):
            array[:] = values
        return False, progress._replace(gap=saved_gap)

    def read_out(self) -> tuple[float, Floats]:
        """Return the log value of the scaled weights, and the belief in each of them."""
        if self._reading is None:
            believed = np.empty(self.graph.weights.size)
            self._reading = read_out(self.graph, self.messages, believed), believed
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
            converged, progress = _sweep_plainly(graph, messages, settings, UNSWEPT, None)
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
    graph = graph_of(block, best, settings.joining)
    messages = new_messages(graph)
    start_messages(graph, graph.weights, True, messages)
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
        by_slot(graph, believed, answers.marginals[first_slot:last_slot])
