"""The mean and covariance of sums over an assignment's pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from matperm._api.hessian import Hessian
from matperm._errors import WeightsError
from matperm._kernels.arrays import Floats
from matperm._planning.methods import Method, as_method
from matperm._problem.array_like import PLAIN_AXIS, Axis, match, real_array
from matperm._problem.problem import Problem
from matperm._problem.weights import Weights, WeightsLike, as_weights
from matperm._runtime.work import Workers


@dataclass(frozen=True, eq=False)
class Moments:
    """The moments of some features' totals, after a stack's leading indices.

    Attributes:
        mean: ``mean[f]`` is the mean of feature f's total.
        covariance: ``covariance[f, g]`` is that of two totals.
        kind: ``"exact"``, ``"estimate"`` or ``"approximation"``, as in ``Result``.
        draws: How many random assignments they come from, or 0 if none. A mean then has a standard
            error of ``sqrt(variance / draws)``, and a variance about ``sqrt(2 / draws)`` of itself.
    """

    mean: Floats
    covariance: Floats
    kind: str
    draws: int


def moments(
    weights: WeightsLike, features: Any, method: str | Method = "auto", *, workers: Workers = None
) -> Moments:
    """The mean and covariance of totals such as an assignment's cost.

    They are the gradient and Hessian of the log permanent, as the log weights move along the
    features. Each feature costs about two more runs of the marginals.

    Args:
        weights: As for ``permanent``.
        features: An array of shape ``(f, m, n)``, or a list of f matrices, which may be sparse. A
            feature's total is the sum of its entries at the chosen pairs. The members of a stack
            share them, unless the array has the stack's leading axes too.
        method: As for ``permanent``. Where it would estimate, the answers come from draws.
        workers: A thread count, all usable cores by default, or an ``Executor``.

    Raises:
        WeightsError: An entry or a shape is wrong.
        InfeasibleError: No assignment exists.
        ConvergenceError: A Bethe method ran out of sweeps.
        BudgetError: An exact answer would take too long, or a Markov chain has not mixed.
    """
    weights, method = as_weights(weights), as_method(method)
    hessian = Hessian(weights, method, workers)
    problem, stack = hessian.problem, weights.shape[:-2]
    entries = _stored_entries(features, weights, problem)
    marginals, count = hessian.marginals(), len(entries)
    values = np.zeros((count, *hessian.shape))
    values[..., : entries.shape[-1]] = entries
    values[:, marginals == 0] = 0  # A feature need not be defined where it is never chosen.
    if not np.isfinite(values).all():
        feature, _, position = np.argwhere(~np.isfinite(values))[0]
        pair = tuple(int(lines[0]) for lines in problem.pair_at(np.array([position])))
        raise WeightsError(f"feature {feature} is not finite at {pair}, which is an allowed pair")
    mean, covariance = (
        np.einsum("fmp,mp->mf", values, marginals),
        np.empty((len(marginals), count, count)),
    )
    for value in values:
        _centre(value, marginals, problem)
    for feature, value in enumerate(values):
        covariance[:, feature] = np.einsum("gmp,mp->mg", values, hessian.times(value))
    covariance = (covariance + covariance.swapaxes(1, 2)) / 2
    kind = method.kind or ("estimate" if hessian.draws else "exact")
    return Moments(
        mean.reshape(*stack, count), covariance.reshape(*stack, count, count), kind, hessian.draws
    )


def _centre(value: Floats, marginals: Floats, problem: Problem) -> None:
    """Subtract each row's mean, and then each column's.

    Every line makes one choice, so that changes no covariance. It keeps the digits that a large
    constant, such as a date, would take.
    """
    (members, stored), n_rows, n_cols = problem.values.shape, problem.n_rows, problem.n_cols
    rows, cols = problem.pair_at(np.arange(stored))
    for lines, first, count in ((rows, stored, n_rows), (cols, stored + n_rows, n_cols)):
        own = slice(first, first + count)
        keys = (lines + count * np.arange(members)[:, None]).ravel()
        sums = np.bincount(
            keys, (value[:, :stored] * marginals[:, :stored]).ravel(), members * count
        )
        means = sums.reshape(members, count)
        value[:, :stored] -= means[:, lines]
        value[:, own] -= means
    value[marginals == 0] = 0


def _stored_entries(features: Any, weights: Weights, problem: Problem) -> Floats:
    """``[feature, member, stored entry]``."""
    *stack, n_rows, n_cols = weights.shape
    members, stored = problem.values.shape
    if isinstance(features, Sequence) and any(hasattr(part, "tocsr") for part in features):
        parts = [
            _sparse_entries(part, problem)
            if hasattr(part, "tocsr")
            else _stored_entries([part], weights, problem)[0]
            for part in features
        ]
        return np.array([np.broadcast_to(part, (members, stored)) for part in parts])
    axes = PLAIN_AXIS, Axis(weights.row_labels), Axis(weights.col_labels)
    array = match(real_array(features, "features", False), axes, "features")
    if (
        array.ndim < 3
        or array.shape[-2:] != (n_rows, n_cols)
        or array.shape[:-3] not in ((), (*stack,))
    ):
        raise WeightsError(
            f"features must have shape (f, {n_rows}, {n_cols}), not {array.shape}; put a single "
            "feature in a list"
        )
    if problem.row_start.size:
        array = array[(..., *problem.pair_at(np.arange(stored)))]
    count = array.shape[-2 if problem.row_start.size else -3]
    flat = array.reshape(members if array.ndim > 3 else 1, count, stored)
    return np.asarray(flat.swapaxes(0, 1), np.float64)


def _sparse_entries(feature: Any, problem: Problem) -> Floats:
    from scipy.sparse import csr_array

    if feature.shape != (shape := (problem.n_rows, problem.n_cols)) or feature.dtype.kind == "c":
        raise WeightsError(
            f"a feature must be real, with shape {shape}, not {feature.dtype} with {feature.shape}"
        )
    rows, cols = problem.pair_at(np.arange(problem.values.shape[1]))
    return np.asarray(csr_array(feature)[rows, cols], np.float64) if rows.size else np.empty(0)
