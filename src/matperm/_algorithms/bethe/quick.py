"""The quick pass: many small blocks, compiled from start to finish."""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.assignment.best import find_assignment
from matperm._algorithms.bethe.graph import Graph, by_slot, graph_of
from matperm._algorithms.bethe.messages import Messages, new_messages
from matperm._algorithms.bethe.multigrid import balance_unassigned
from matperm._algorithms.bethe.newton.active import active_part
from matperm._algorithms.bethe.newton.linear import MOST_DENSE_UNKNOWNS, solve_densely
from matperm._algorithms.bethe.newton.step import system_of, take_step
from matperm._algorithms.bethe.stopping import (
    PATIENCE,
    Stopping,
    Trend,
    follow,
    has_converged,
    has_settled,
    is_crawling,
    is_plausible,
    needs_a_sweep,
)
from matperm._algorithms.bethe.sweep import read_out, start, sweep
from matperm._algorithms.method import Answers, Kind
from matperm._kernels.compile import hot, kernel, spliced
from matperm._kernels.containers import filled
from matperm._problem.blocks import Block, Blocks, block_at, is_partial, slot_range

# Larger blocks go straight to the driver in Python, whose overhead they hide.
_MOST_SLOTS = 30_000
_MOST_ACTIVE_EDGES, _MOST_NEWTON_STEPS = 3000, 40


class _Run(NamedTuple):
    graph: Graph
    messages: Messages
    log_scale: float
    trend: Trend


def propagate_quickly(
    blocks: Blocks, answers: Answers, span: tuple[int, int], joining: int, stopping: Stopping
) -> None:
    """Answer the small blocks in this range. Newton steps compile only if some block needs them."""
    if _by_sweeps(blocks, answers, span, joining, stopping):
        _by_newton(blocks, answers, span, joining, stopping)


@kernel
def _by_sweeps(
    blocks: Blocks, answers: Answers, span: tuple[int, int], joining: int, stopping: Stopping
) -> int:
    """Return how many blocks crawl. Their records stay open, but show their sweeps."""
    n_crawling = 0
    for index in range(*span):
        first_slot, last_slot = slot_range(blocks, index)
        if last_slot - first_slot > _MOST_SLOTS:
            continue
        run = _swept(block_at(blocks, index), joining, stopping)
        answers.records[index]["sweeps"] = run.trend.sweeps
        if has_converged(run.trend.gap, run.trend.remaining, stopping.tol):
            _answer(run, blocks, answers, index)
        else:
            n_crawling += 1
    return n_crawling


@kernel
def _by_newton(
    blocks: Blocks, answers: Answers, span: tuple[int, int], joining: int, stopping: Stopping
) -> None:
    for index in range(*span):
        record = answers.records[index]
        if record["sweeps"] and not record["kind"]:
            run = _swept(block_at(blocks, index), joining, stopping)
            record["sweeps"] = _finish(run, stopping)
            if record["sweeps"]:
                _answer(run, blocks, answers, index)


@spliced
def _swept(block: Block, joining: int, stopping: Stopping) -> _Run:
    """A run whose plain sweeps have converged or begun to crawl."""
    graph, log_scale = graph_of(block, find_assignment(block, filled(1, False)), joining)
    messages = new_messages(graph)
    start(graph, graph.weights, True, messages)
    trend = _sweep_plainly(graph, messages, is_partial(block), stopping)
    return _Run(graph, messages, log_scale, trend)


@hot
def _sweep_plainly(graph: Graph, messages: Messages, partial: bool, stopping: Stopping) -> Trend:
    # A small block has no balancing to turn to, and Newton steps cost more than that does.
    patience = PATIENCE * (2 if graph.upper.size <= _MOST_ACTIVE_EDGES else 1)
    trend = Trend(0, 1.0, 0.0, 1.0, 1.0, 0.0)
    for _ in range(stopping.max_sweeps):
        if partial and trend.sweeps:
            balance_unassigned(graph, messages)
        trend = follow(trend, sweep(graph, messages))
        if has_converged(trend.gap, trend.remaining, stopping.tol):
            break
        if is_crawling(trend, patience, stopping.tol):
            break
    return trend


@spliced
def _finish(run: _Run, stopping: Stopping) -> int:
    """Return the sweeps in all, or 0 if Newton steps are too large here or do not soon settle."""
    graph, messages, sweeps, gap = run.graph, run.messages, run.trend.sweeps, run.trend.gap
    believed, previous = np.empty(graph.weights.size), np.empty(graph.weights.size)
    read_out(graph, messages, believed)
    for steps in range(_MOST_NEWTON_STEPS):
        active = active_part(graph, messages, abs(gap), steps)
        if active.edges.size > _MOST_ACTIVE_EDGES:
            break
        system = system_of(graph, messages, active)
        if system.rhs.size > MOST_DENSE_UNKNOWNS:
            break
        solve_densely(system)
        take_step(graph, messages, active, system.rhs)
        last, since_step = gap, 0
        while needs_a_sweep(since_step, gap, last):
            last, gap, since_step = gap, sweep(graph, messages), since_step + 1
        sweeps, believed, previous, moved = sweeps + since_step, previous, believed, 0.0
        read_out(graph, messages, believed)
        for place in range(believed.size):
            moved = max(moved, abs(believed[place] - previous[place]))
        if has_settled(gap, last, moved, stopping.tol):
            return sweeps if sweeps <= stopping.max_sweeps else 0
    return 0


@spliced
def _answer(run: _Run, blocks: Blocks, answers: Answers, index: int) -> None:
    record, (first_slot, last_slot) = answers.records[index], slot_range(blocks, index)
    believed = run.graph.weights[: run.graph.weights.size * (answers.marginals.size > 0)]
    log_value = read_out(run.graph, run.messages, believed)
    if is_plausible(log_value):
        record["log_value"], record["kind"] = run.log_scale + log_value, Kind.APPROXIMATION.value
        record["below"], record["above"] = np.inf, np.inf
        by_slot(run.graph, believed, answers.marginals[first_slot:last_slot])
