"""A look inside the runs that ``permanent`` makes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from matperm._algorithms.bethe.graph import ROW_ALONE, STAY, lower_nodes
from matperm._algorithms.bethe.messages import Message, message, weight, without
from matperm._algorithms.bethe.propagation import Propagation
from matperm._algorithms.interface import Goal, OpenBlock
from matperm._algorithms.split import split
from matperm._api.pipeline import named_errors
from matperm._errors import ConvergenceError, WeightsError
from matperm._kernels.arrays import Floats
from matperm._planning.methods import Bethe, Method, ModifiedBethe, as_method
from matperm._planning.planner import new_call
from matperm._planning.propagation import settings_of, starts
from matperm._problem.infeasible import infeasible_error
from matperm._problem.problem import problem_of
from matperm._problem.weights import WeightsLike, as_weights
from matperm._runtime.work import SERIAL
from matperm.theory._beliefs import Beliefs, node_weights
from matperm.theory._inputs import square


class Parts:
    """One matrix as a method sees it: independent blocks, and the choices that are forced."""

    def __init__(self, weights: WeightsLike, method: Bethe | ModifiedBethe) -> None:
        weights = as_weights(weights)
        if len(weights.shape) != 2:
            raise WeightsError(f"this needs one matrix, not a stack of shape {weights.shape}")
        self.call = new_call(method, problem_of(weights), Goal(), SERIAL)
        with named_errors(weights):
            blocks = split(self.call.problem, method.keeps_diagonal)
        member = blocks.members[0]
        if not member["feasible"]:
            raise infeasible_error(weights, 0)
        forced = slice(member["forced_start"], member["forced_stop"])
        self.forced = blocks.positions[forced]
        self.forced_log = blocks.logs[forced].sum() + member["offset"]
        self.blocks = [OpenBlock(blocks, index) for index in range(blocks.spans.size)]

    def runs(self) -> Iterator[tuple[OpenBlock, Propagation]]:
        settings = settings_of(self.call.method)
        for opened, start in zip(self.blocks, starts(self.call, self.blocks), strict=True):
            yield opened, Propagation(opened, settings, start)

    def lines(self, opened: OpenBlock) -> tuple[NDArray[Any], NDArray[Any]]:
        """The rows and the columns of the whole matrix that are in a block."""
        problem, block = self.call.problem, opened.block
        lines = opened.positions[block.logs.size :] - problem.values.shape[1]
        rows, cols = np.split(lines, [block.row_unmatched.size])
        return rows, cols - problem.n_rows

    def forced_columns(self) -> NDArray[Any]:
        """Each row's forced column. Rows that are in a block get their own number."""
        columns = np.arange(self.call.problem.n_rows)
        rows, cols = self.call.problem.pair_at(self.forced)
        columns[rows] = cols
        return columns


def reordered(matrix: ArrayLike) -> Floats:
    """The matrix with its columns permuted to put a best assignment on the diagonal.

    Ties are broken as ``permanent`` breaks them.
    """
    theta = square(matrix, np.inf)
    parts = Parts(theta, ModifiedBethe())
    columns = parts.forced_columns()
    for opened in parts.blocks:
        rows, cols = parts.lines(opened)
        columns[rows] = cols[opened.assignment.col_of_row]
    return theta[:, columns]


def fixed_point(matrix: ArrayLike, **settings: Any) -> Beliefs:
    """The beliefs at which ``ModifiedBethe(reorder=False, **settings)`` stops.

    Raises:
        InfeasibleError: The permanent is 0.
        ConvergenceError: The sweeps ran out.
    """
    if "reorder" in settings:
        raise TypeError("fixed_point keeps the diagonal as given; pass it reordered(matrix)")
    theta, method = square(matrix), ModifiedBethe(reorder=False, **settings)
    parts, line = Parts(theta, method), np.arange(len(theta))
    columns = parts.forced_columns()
    nodes = np.zeros((line.size,) * 3)
    nodes[line, columns, columns.argsort()] = 1.0
    converged = True
    for opened, run in parts.runs():
        converged &= run.converge()
        rows = parts.lines(opened)[0]
        nodes[np.ix_(rows, rows, rows)] = _node_beliefs(run, opened.block.logs.size)
    if not converged:
        error = ConvergenceError(
            f"the beliefs had not converged after {method.max_sweeps} sweeps; raise max_sweeps or "
            "tol, or read the last ones from this error's .result"
        )
        error.result = Beliefs(nodes)
        raise error
    return Beliefs(nodes)


def _node_beliefs(run: Propagation, n_entries: int) -> Floats:
    """Index them by the block's rows. Only upward messages are stored, so replies are rebuilt."""
    graph, lower, upper = run.graph, lower_nodes(run.graph), run.graph.upper
    n = graph.edge_start.size - 1
    edge_weights, own = np.split(graph.weights, [2 * upper.size])
    up, down = edge_weights.reshape(2, -1)
    sent, whole = run.messages.upward.reshape(3, -1), run.messages.whole.reshape(3, n)
    heard = np.zeros((3, n, n))
    heard[:, upper, lower] = sent
    heard[:, lower, upper] = message(without(Message(*whole[:, upper]), Message(*sent)), down, up)
    weights = node_weights(own.reshape(3, n)[STAY], heard[0], heard[1], weight(Message(*heard)))
    node = graph.place[n_entries : n_entries + n] - edge_weights.size - ROW_ALONE * n
    beliefs: Floats = weights / weights.sum(axis=(1, 2), keepdims=True)
    return beliefs[np.ix_(node, node, node)]


def free_energy_by_sweep(weights: WeightsLike, method: str | Method = "modified_bethe") -> Floats:
    """The free energy after each sweep of a Bethe method, until it converges or its sweeps run out.

    Mid-run beliefs lie outside the polytope, so this is the free energy in terms of the messages,
    ``Σ log Z[edge] - Σ log Z[node]``. It can rise, and it ends at ``-log_value``.
    A block that has converged keeps its last value while others go on.
    """
    method = as_method(method)
    if not isinstance(method, Bethe | ModifiedBethe):
        raise ValueError(f'{method.name} has no sweeps; use "bethe" or "modified_bethe"')
    parts = Parts(weights, method)
    total = np.array([parts.forced_log])
    for _, run in parts.runs():
        logs = run.graph.log_scale + _log_by_sweep(run)
        longest = max(total.size, logs.size)
        total = np.add(*(np.pad(part, (0, longest - part.size), "edge") for part in (total, logs)))
    return -total


def _log_by_sweep(run: Propagation) -> Floats:
    logs = []
    run.after_sweep = lambda: logs.append(run.read_out()[0])
    run.converge()
    return np.array(logs)
