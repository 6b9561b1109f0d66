"""The main public function."""

import copy
import functools
from typing import Any

import numpy as np

from matperm._algorithms.answers import Kind
from matperm._algorithms.interface import MARGINALS, VALUE, Goal
from matperm._api.frames import layout_of
from matperm._api.pipeline import execute
from matperm._api.result import Marginals, Result
from matperm._api.values import Values, WholeValues, kind_and_method
from matperm._errors import ConvergenceError, option
from matperm._kernels.arrays import Floats
from matperm._planning.methods import Method, as_method
from matperm._planning.planner import new_call
from matperm._problem.infeasible import infeasible_error
from matperm._problem.problem import Problem, member_name, problem_of
from matperm._problem.weights import Weights, WeightsLike, as_weights
from matperm._runtime.work import Workers, runner_for

_GOALS = Goal(VALUE), Goal(MARGINALS)
_ESTIMATED = (Kind.ESTIMATE | Kind.INTEGRAL).value


def permanent(  # noqa: PLR0913
    weights: WeightsLike,
    method: str | Method = "auto",
    *,
    marginals: bool = False,
    blocks: bool = False,
    workers: Workers = None,
    progress: bool = False,
) -> Result:
    """The total weight of all assignments of rows to columns.

    Args:
        weights: A nonnegative matrix, dense or sparse; a stack of shape ``(..., m, n)``; or
            ``Weights``, for logs and partial assignments.
        method: A name, or a settings object such as ``ModifiedBethe(tol=1e-6)``.
        marginals: Whether to compute each pair's probability too.
        blocks: Whether to keep each line's block, and each block's value and kind.
        workers: A thread count, all usable cores by default, or an ``Executor``.
        progress: Whether long work shows a progress bar.

    Raises:
        WeightsError: An entry or a shape is wrong.
        InfeasibleError: Marginals or blocks are asked for, and no assignment exists.
        ConvergenceError: A Bethe method ran out of sweeps.
        BudgetError: An exact answer would take too much time or memory.
    """
    weights, method = as_weights(weights), as_method(method)
    problem = problem_of(weights)
    call = new_call(method, problem, _GOALS[bool(marginals)], runner_for(workers, progress))
    execute(values := (WholeValues if blocks else Values)(weights, call))
    totals = values.totals()
    records: Any = totals.records
    stack = weights.matrix.shape[:-2]
    if stack:
        log_value, kinds, below, above, sweeps, unconverged = (
            records[name].reshape(stack) for name in records.dtype.names or ()
        )
        log_value, sweeps = log_value.copy(), sweeps.copy()
        kinds, unconverged = int(np.bitwise_or.reduce(kinds, axis=None)), unconverged.any()
    else:
        log_value, kinds, below, above, sweeps, unconverged = records.item()
    if (marginals or blocks) and (log_value.min(initial=0) if stack else log_value) == -np.inf:
        raise infeasible_error(weights, int(records["log_value"].argmin()))
    result = Result()
    fields = vars(result)
    fields["kind"], fields["method"], fields["confidence"] = _trust(method.kind, method.name, kinds)
    fields["log_value"], fields["sweeps"] = log_value, sweeps
    fields["log_interval"] = fields["confidence"] and (log_value - below, log_value + above)
    if blocks:
        fields["_blocks"] = _described_blocks(values)
    if marginals:
        fields["_marginals"] = _shaped(weights, problem, totals.marginals)
        fields["_layout"] = layout_of(weights)
        if (errors := values.marginal_errors(totals)) is not None:
            fields["_marginal_errors"] = _shaped(weights, problem, errors)
    if unconverged:
        member = int(records["unconverged"].argmax())
        error = ConvergenceError(
            f"{member_name(weights, member)}{method.name} had not converged after "
            f"{records['sweeps'][member]} sweeps; raise "
            + option(max_sweeps=...)
            + " or "
            + option(tol=...)
            + option(", or read the last iterate from this error's .result")
        )
        error.result = result
        raise error
    return result


@functools.cache
def _trust(own_kind: str | None, name: str, kinds: int) -> tuple[str, str, float | None]:
    """A result's kind, method and confidence, from its method's kind and name and its blocks'."""
    if own_kind == "approximation":
        return own_kind, name, None
    kind, ran = kind_and_method(kinds, own_kind or "exact")
    return own_kind or kind, ran, 0.95 if kinds & _ESTIMATED else 1.0


def _described_blocks(values: Values) -> Any:
    from matperm._api.blocks import describe_blocks  # Most calls need not wait for this import.

    return describe_blocks(values)


def _shaped(weights: Weights, problem: Problem, flat: Floats) -> Marginals:
    matrix, stored = weights.matrix, problem.values.shape[1]
    stack = matrix.shape[:-2]
    pairs: Any = np.ascontiguousarray(flat[:, :stored])
    if isinstance(matrix, np.ndarray):
        pairs = pairs.reshape(matrix.shape)
    else:
        # SciPy's constructor would check the pattern again, which is a third of a small call.
        data, pairs = pairs[0], copy.copy(matrix)
        pairs.data, pairs.indices, pairs.indptr = data, problem.cols, problem.row_start
    rows = flat[:, stored : stored + problem.n_rows].reshape(*stack, problem.n_rows)
    cols = flat[:, stored + problem.n_rows :].reshape(*stack, problem.n_cols)
    return Marginals(pairs, rows, cols)
