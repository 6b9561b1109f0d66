"""The quick pass: plain sweeps on many small blocks, compiled from start to finish."""

import numpy as np

from matperm._methods.belief.graph import Graph, by_slot, graph_of
from matperm._methods.belief.messages import Messages, new_messages
from matperm._methods.belief.nodes import NO_JOINING
from matperm._methods.belief.stopping import Stopping, Trend, follow, has_converged, is_plausible
from matperm._methods.belief.sweep import read_out, start, sweep
from matperm._methods.method import Answers, Solver
from matperm._problem.blocks import Blocks, block_at, slot_range
from matperm._runtime.compile import hot, kernel

# Larger blocks go straight to the driver in Python, whose overhead they hide.
_MOST_QUICK_SLOTS = 30_000
# Edge visits after which a block is better served by acceleration: a few milliseconds.
_MOST_QUICK_VISITS = 1_000_000
_VISITS_PER_NODE = 8


@hot
def _run(graph: Graph, messages: Messages, stopping: Stopping) -> int:
    """Return the sweeps that convergence took, or 0 if it does not come soon."""
    visits = graph.upper.size + _VISITS_PER_NODE * graph.edge_start.size
    trend = Trend(0, 1.0, 0.0, 1.0)
    for _ in range(min(stopping.max_sweeps, _MOST_QUICK_VISITS // visits)):
        trend = follow(trend, sweep(graph, messages))
        if has_converged(trend.gap, trend.remaining, stopping.tol):
            return trend.sweeps
    return 0


@kernel
def propagate_quickly(
    blocks: Blocks, answers: Answers, first: int, last: int, joining: int, stopping: Stopping
) -> None:
    """Answer the open blocks in this range that are small and converge unaided."""
    solver = Solver.BETHE if joining == NO_JOINING else Solver.MODIFIED_BETHE
    for index in range(first, last):
        record, (first_slot, last_slot) = answers.records[index], slot_range(blocks, index)
        if record["solver"] or last_slot - first_slot > _MOST_QUICK_SLOTS:
            continue
        graph, log_scale = graph_of(block_at(blocks, index), joining)
        messages = new_messages(graph)
        start(graph, graph.weights, True, messages)
        record["sweeps"] = _run(graph, messages, stopping)
        if not record["sweeps"]:
            continue
        believed = graph.weights[: graph.weights.size * (answers.marginals.size > 0)]
        log_value = read_out(graph, messages, believed)
        if is_plausible(log_value):
            record["log_value"], record["solver"] = log_scale + log_value, solver.value
            record["below"], record["above"] = np.inf, np.inf
            by_slot(graph, believed, answers.marginals[first_slot:last_slot])
