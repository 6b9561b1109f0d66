"""What the PyTorch and JAX adapters share: the problem as a list of arrays of logs.

The list is the matrix alone, or the matrix and both vectors of unmatched weights.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from matperm._api.hessian import Hessian
from matperm._api.permanent import permanent
from matperm._errors import WeightsError
from matperm._kernels.arrays import Floats
from matperm._planning.methods import Method
from matperm._problem.array_like import real_array
from matperm._problem.weights import Weights, check_both_or_neither

# What ``solve`` computes. For a product, the logs are followed by a direction for each of them.
VALUE, GRADIENT, HESSIAN_PRODUCT = range(3)
NO_THIRD_DERIVATIVE = (
    "log_permanent has no third derivative, and marginals no second: they are computed outside "
    "automatic differentiation"
)


def given_logs(matrix: Any, rows: Any, cols: Any) -> list[Any]:
    """The frameworks would drop a NumPy mask, so masked entries become forbidden pairs here."""
    check_both_or_neither(rows, cols)
    return [
        real_array(part, "the logs", True)[0] if np.ma.isMaskedArray(part) else part
        for part in ([matrix] if rows is None else [matrix, rows, cols])
    ]


def refuse_complex(is_complex: bool) -> None:
    """A cast to the matrix's type would drop the imaginary part of an unmatched weight."""
    if is_complex:
        raise WeightsError("log weights must be real, not complex")


def line_shapes(logs: Sequence[Any]) -> list[tuple[int, ...]]:
    """The shape to broadcast each vector to. It checks shapes alone, so it runs while tracing."""
    _weights([np.broadcast_to(False, tuple(array.shape)) for array in logs])
    # A tracer records the framework's own sizes, where it would freeze NumPy's.
    *stack, n_rows, n_cols = logs[0].shape
    return [(*stack, n_rows), (*stack, n_cols)][: len(logs) - 1]


def cut_to_sizes(
    logs: list[Any], sizes: tuple[Any, Any], framework: Any, as_array: Callable[[Any], Any]
) -> list[Any]:
    """Turn the lines past each member's numbers of rows and columns into padding.

    Whatever they held is ignored. ``framework`` is the module that has ``where`` and ``arange``.
    """
    if sizes[0] is None and sizes[1] is None:
        return logs
    if sizes[0] is None or sizes[1] is None:
        raise WeightsError("give both n_rows and n_cols, or neither")
    (matrix, *given), where, inside, lines = logs, framework.where, [], []
    counts = [as_array(size)[..., None] for size in sizes]
    zeros = framework.zeros_like(matrix)
    for side, (name, count) in enumerate(zip(("n_rows", "n_cols"), counts, strict=True)):
        zero = zeros.sum(-1 - side)
        _check_sizes(name, count, zero.shape)
        is_inside = as_array(framework.arange(zero.shape[-1])) < count
        own = given[side] if given else where(count > counts[1 - side], zero, -math.inf)
        # While tracing, a wrong size can show only as a NaN, which the solver then refuses.
        is_valid = is_inside.sum(-1)[..., None] == count
        lines.append(where(is_valid, where(is_inside, own, zero), math.nan))
        inside.append(is_inside)
    return [where(inside[0][..., None] & inside[1][..., None, :], matrix, -math.inf), *lines]


def _check_sizes(name: str, count: Any, shape: Sequence[int]) -> None:
    *stack, most = map(int, shape)
    try:
        np.broadcast_to(np.broadcast_to(False, tuple(count.shape)[:-1]), stack)
    except ValueError:
        raise WeightsError(f"{name} must broadcast to the batch's shape, {(*stack,)}") from None
    with contextlib.suppress(TypeError, RuntimeError):  # A traced array has no values.
        if not np.isin(count.tolist(), np.arange(most + 1)).all():
            raise WeightsError(f"{name} must hold whole numbers from 0 to {most}")


def output_shapes(order: int, arrays: Sequence[Any]) -> list[tuple[int, ...]]:
    """The shapes of what ``solve`` returns."""
    if order == HESSIAN_PRODUCT:
        return [part.shape for part in arrays[: len(arrays) // 2]]
    return [arrays[0].shape[:-2], *(part.shape for part in arrays if order == GRADIENT)]


def solve(method: Method, order: int, arrays: Sequence[Any]) -> list[Floats]:
    """The log permanent, and then its gradient in each array; or else a Hessian product."""
    if order == HESSIAN_PRODUCT:
        return _hessian_product(method, arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :])
    result = permanent(_weights(arrays), method, marginals=order == GRADIENT)
    outputs = [np.asarray(result.log_value)]
    if order == GRADIENT:
        outputs += [result.marginals, result.unmatched_rows, result.unmatched_cols][: len(arrays)]
    return outputs


def _hessian_product(
    method: Method, logs: Sequence[Any], directions: Sequence[Any]
) -> list[Floats]:
    hessian = Hessian(_weights(logs), method)
    *_, n_rows, n_cols = logs[0].shape
    cuts, flat = [n_rows * n_cols, n_rows * n_cols + n_rows], np.zeros(hessian.shape)
    for place, direction in zip(np.split(flat, cuts, axis=1), directions, strict=False):
        place[...] = direction.reshape(place.shape)
    products = np.split(hessian.times(flat), cuts, axis=1)
    return [product.reshape(part.shape) for product, part in zip(products, logs, strict=False)]


def _weights(logs: Sequence[Any]) -> Weights:
    rows, cols = logs[1:] or (None, None)
    return Weights(logs[0], log=True, unmatched_rows=rows, unmatched_cols=cols)
