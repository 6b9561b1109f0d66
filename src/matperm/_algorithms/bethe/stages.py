"""The three stages of a run of belief propagation, and when each gives way to the next.

Each is dearer than the last, and follows only if the run crawls: plain sweeps, multigrid steps,
and Newton steps. The same source is compiled for small blocks, and run in Python for large ones.
In compiled code the ``host`` is None, and Numba drops the branches that use it.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from matperm._algorithms.bethe.gauge import rescale
from matperm._algorithms.bethe.graph import Graph
from matperm._algorithms.bethe.levelling import Leveller
from matperm._algorithms.bethe.messages import Messages
from matperm._algorithms.bethe.multigrid import Multigrid, balance_unassigned, is_worth_multigrid
from matperm._algorithms.bethe.newton.active import active_part
from matperm._algorithms.bethe.newton.course import FIRST_COURSE, after_step
from matperm._algorithms.bethe.newton.direct import Pruner, fills_a_volume, solve_directly
from matperm._algorithms.bethe.newton.prices import SWEPT_EDGES_PER_UNIT, fill_work, step_work
from matperm._algorithms.bethe.newton.step import take_step
from matperm._algorithms.bethe.read_out import read_out
from matperm._algorithms.bethe.stopping import (
    PATIENCE,
    Trend,
    could_be_last,
    follow,
    has_converged,
    has_converged_after_step,
    is_crawling,
    needs_a_sweep,
)
from matperm._algorithms.bethe.sweep import sweep
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot_kernel, jitable
from matperm._runtime.work import Runner

# A count that no run reaches, and that still fits in a kernel's integers.
NO_LIMIT = 2**62
# A budget that pays for fewer Newton steps than this is better spent on sweeps.
_FEWEST_STEPS = 4
# In a step's factors, each neighbour of a pivot gets about this many new links. Where exact factors
# are dear, that doubles each time that a solve fails.
_FIRST_SAMPLES, _MOST_SAMPLES = 2.0, 8.0
# Compiled code cannot be interrupted, so it leaves longer Newton runs to Python.
_MOST_QUICK_WORK = 10**7
# On more edges than this, a sweep costs more than Python's overhead.
_MOST_QUICK_EDGES = 3000
# A multigrid step disturbs the messages, so it gets more sweeps if the gap is not yet smaller.
_FEWEST_MULTIGRID_SWEEPS, _MOST_MULTIGRID_SWEEPS = 2, 6
# Multigrid has done what it can when this many steps have not shrunk the gap by this factor.
_MULTIGRID_PATIENCE, _MULTIGRID_GAIN = 6, 2
# Multigrid takes as long as PATIENCE sweeps, but Newton steps on a large graph take this many. The
# rate of the first sweeps is erratic, so they must also be found crawling this many times more.
_PATIENCE_BEFORE_NEWTON, _CHANCES = 500, 3
_FEWEST_PATIENT_EDGES = 500
# Each time that this many Newton steps have not halved the gap, the graph is levelled. After the
# second number of them, the steps turn to exact factors.
_STALLED_PER_LEVELLING, _MOST_STALLED = 4, 12
# These take about as long as a tilt. With few, the flows lag and the next tilt overshoots.
_SWEEPS_PER_TILT = 16
# A belief moves by at most this much for each unit of change in its log weight.
_LARGEST_VARIANCE = 0.25


class Settings(NamedTuple):
    """Which method runs, and when it stops."""

    joining: int  # NO_JOINING, ALONG_DIAGONAL or BY_BEST_ASSIGNMENT
    tol: float
    max_sweeps: int
    damping: float = 0.0  # ``propagate_quickly`` does not damp.
    max_newton_work: int = NO_LIMIT
    # If it is not empty, small blocks join their lines by this, and not by their best assignments.
    joined: Indices = np.empty(0, np.int32)
    may_leave_sweeps: bool = True  # Whether plain sweeps give way to a later stage if they crawl


class Host(Protocol):
    """What drives a run from Python."""

    runner: Runner

    def sweep(self) -> float: ...

    def restart(self) -> None: ...

    def note_moved_messages(self) -> None: ...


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
    host: Host | None,
) -> tuple[bool, Progress]:
    """Like each of its stages, this returns whether the run converged, and how far it got."""
    converged, progress = sweep_plainly(graph, messages, settings, progress, host)
    if not converged and _can_go_on(progress, settings) and is_worth_multigrid(graph, messages):
        if host is None:
            return False, progress
        converged, progress = _take_multigrid_steps(graph, messages, settings, progress, host)
    if not converged:
        converged, progress = _take_newton_steps(graph, messages, settings, progress, host)
    if host is not None and not converged and _can_go_on(progress, settings):
        # The next step was too dear, so sweeps get the work that is left.
        left = settings.max_newton_work - progress.newton_work
        only = _sweeps_worth(left, graph, settings, progress)
        converged, progress = sweep_plainly(graph, messages, only, progress, host)
    return converged, progress


def _sweeps_worth(work: int, graph: Graph, settings: Settings, progress: Progress) -> Settings:
    """The settings under which plain sweeps go on for this much more work."""
    last = progress.sweeps + SWEPT_EDGES_PER_UNIT * work // max(graph.upper.size, 1)
    return settings._replace(max_sweeps=min(settings.max_sweeps, last), may_leave_sweeps=False)


@jitable
def _can_go_on(progress: Progress, settings: Settings) -> bool:
    return progress.sweeps < settings.max_sweeps and not math.isnan(progress.gap)


@jitable
def _after_sweep(progress: Progress, gap: float) -> Progress:
    return Progress(progress.sweeps + 1, progress.newton_work, gap, progress.gap)


@jitable
def sweep_plainly(
    graph: Graph,
    messages: Messages,
    settings: Settings,
    progress: Progress,
    host: Host | None,
) -> tuple[bool, Progress]:
    # Compiled code has no multigrid to turn to, and its sweeps pay nothing to Python.
    patience = PATIENCE * (2 if host is None and graph.upper.size <= _MOST_QUICK_EDGES else 1)
    trend, chances = Trend(0, 1.0, 0.0, 1.0, 1.0, 0.0), -1
    while _can_go_on(progress, settings):
        if settings.may_leave_sweeps and is_crawling(trend, patience, settings.tol):
            if chances < 0 and _is_newton_dear(graph, messages):
                patience, chances = max(patience, _patience_of(graph, settings)), _CHANCES
            if chances <= 0:
                break
            chances -= 1
        if graph.is_partial and trend.sweeps:
            balance_unassigned(graph, messages)
        gap = sweep(graph, messages) if host is None else host.sweep()
        progress, trend = _after_sweep(progress, gap), follow(trend, gap)
        if has_converged(gap, trend.remaining, settings.tol):
            return True, progress
    return False, progress


@jitable
def _is_newton_dear(graph: Graph, messages: Messages) -> bool:
    """Whether Newton steps would come next, on a graph that is not tiny."""
    return graph.upper.size >= _FEWEST_PATIENT_EDGES and not is_worth_multigrid(graph, messages)


@jitable
def _patience_of(graph: Graph, settings: Settings) -> int:
    """Sweeps may go on for three times this, which must leave Newton steps their turn."""
    affordable = min(settings.max_sweeps // 6, settings.max_newton_work // graph.upper.size)
    return min(_PATIENCE_BEFORE_NEWTON, affordable)


def _take_multigrid_steps(
    graph: Graph, messages: Messages, settings: Settings, progress: Progress, host: Host
) -> tuple[bool, Progress]:
    """If they make things worse, as between weakly linked clusters, the run starts again."""
    multigrid, gaps = Multigrid(graph, messages, host.runner), [abs(progress.gap)]
    while _can_go_on(progress, settings):
        moved = _LARGEST_VARIANCE * multigrid.step()
        for done in range(min(_MOST_MULTIGRID_SWEEPS, settings.max_sweeps - progress.sweeps)):
            if done < _FEWEST_MULTIGRID_SWEEPS or abs(progress.gap) > gaps[-1]:
                progress = _after_sweep(progress, host.sweep())
        if has_converged_after_step(progress.gap, progress.last_gap, moved, settings.tol):
            return True, progress
        gaps.append(abs(progress.gap))
        if min(gaps[:-_MULTIGRID_PATIENCE], default=np.inf) < _MULTIGRID_GAIN * min(gaps):
            break
    if gaps[-1] < gaps[0]:
        return False, progress
    rescale(graph, messages, -multigrid.log_scale)
    host.restart()
    return sweep_plainly(graph, messages, settings, progress._replace(gap=gaps[0]), host)


@jitable
def _take_newton_steps(
    graph: Graph,
    messages: Messages,
    settings: Settings,
    progress: Progress,
    host: Host | None,
) -> tuple[bool, Progress]:
    believed = moves = np.empty(0, np.float64)
    most_work, course = settings.max_newton_work, FIRST_COURSE
    is_sampled, samples, has_waited = True, _FIRST_SAMPLES, False
    if host is None:
        most_work = min(most_work, _MOST_QUICK_WORK)
    else:
        pruner, leveller = Pruner(graph), Leveller(graph, messages, host.runner)
    is_tiny = graph.upper.size <= _MOST_QUICK_EDGES
    while _can_go_on(progress, settings):
        # How far beliefs move matters only to the pruner, and to a step that could be the last.
        if not believed.size and (not is_sampled or could_be_last(progress.gap, settings.tol)):
            believed, moves = np.empty(graph.weights.size), np.zeros(graph.weights.size)
            read_out(graph, messages, believed)
        active = active_part(graph, messages, abs(progress.gap), course)
        work = step_work(graph.upper.size, active.edges.size)
        if host is not None and not is_sampled:
            active, solving = pruner.prune(active, abs(progress.gap), moves)
            work += solving
        spare = min(most_work - progress.newton_work, most_work // _FEWEST_STEPS) - work
        if spare < 0 or (host is None and not is_sampled):
            break
        if host is not None and not is_sampled and not has_waited:
            # Sweeps may finish for less than the factors' fill costs, so they get that work once.
            fill, has_waited = fill_work(solving, active.edges.size), True
            early = settings._replace(max_sweeps=3 * settings.max_sweeps // 4)
            only = _sweeps_worth(fill, graph, early, progress)
            converged, progress = sweep_plainly(graph, messages, only, progress, host)
            progress = progress._replace(newton_work=progress.newton_work + fill)
            if converged:
                return True, progress
            if fill:
                continue
        if host is not None and not is_sampled:
            longest, solving = take_step(graph, messages, active, (samples, spare), solve_directly)
        else:
            longest, solving = take_step(graph, messages, active, (samples, spare), None)
        work += progress.newton_work + solving
        progress = Progress(progress.sweeps, work, progress.gap, progress.last_gap)
        if math.isnan(longest):
            if solving > spare:
                break
            if host is not None and samples < _MOST_SAMPLES and fills_a_volume(graph, active):
                samples *= 2
            else:
                is_sampled = False
            continue
        progress = _sweep_after_step(graph, messages, settings, progress, host)
        moved = _measure_moves(graph, messages, believed, moves) if believed.size else math.inf
        if has_converged_after_step(progress.gap, progress.last_gap, moved, settings.tol):
            return True, progress
        course = after_step(course, longest, abs(progress.gap))
        is_due = course.stalled > 0 and course.stalled % _STALLED_PER_LEVELLING == 0
        if host is not None and is_due and _can_go_on(progress, settings):
            progress = _level(leveller, settings, progress, host)
        # Sampled factors can overshoot a mode that hardly shows in the residual, as around a ring.
        is_sampled &= course.stalled < _MOST_STALLED or (host is None and is_tiny)
    return False, progress


@jitable
def _sweep_after_step(
    graph: Graph, messages: Messages, settings: Settings, progress: Progress, host: Host | None
) -> Progress:
    first = progress.sweeps
    if host is not None:
        host.note_moved_messages()
    while _can_go_on(progress, settings) and needs_a_sweep(
        progress.sweeps - first, progress.gap, progress.last_gap
    ):
        progress = _after_sweep(progress, sweep(graph, messages) if host is None else host.sweep())
    return progress


def _level(leveller: Leveller, settings: Settings, progress: Progress, host: Host) -> Progress:
    for _ in leveller.tilts():
        for _ in range(min(_SWEEPS_PER_TILT, settings.max_sweeps - progress.sweeps)):
            progress = _after_sweep(progress, host.sweep())
        if not _can_go_on(progress, settings):
            break
    return progress


@hot_kernel
def _measure_moves(graph: Graph, messages: Messages, believed: Floats, moves: Floats) -> float:
    """Bring ``believed`` up to date, write how far each belief moved, and return the furthest."""
    read_out(graph, messages, moves)
    furthest = 0.0
    for place in range(moves.size):
        believed[place], moves[place] = moves[place], abs(moves[place] - believed[place])
        furthest = max(furthest, moves[place])
    return furthest
