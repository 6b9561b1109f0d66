"""What the PyTorch and JAX adapters share: the problem as a list of arrays of logs.

The list is the matrix alone, or the matrix and both vectors of unmatched weights.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from matperm._algorithms.method import Method
from matperm._api.permanent import permanent
from matperm._errors import WeightsError
from matperm._kernels.arrays import Floats
from matperm._problem.weights import Weights

NO_SECOND_DERIVATIVE = (
    "log_permanent has no second derivative: its gradient, the marginals, is computed outside "
    "automatic differentiation. For a Hessian-vector product, take a finite difference of gradients"
)


def unmatched_pair(rows: Any, cols: Any) -> list[Any]:
    if (rows is None) != (cols is None):
        raise WeightsError(
            "give both log_unmatched_rows and log_unmatched_cols, or neither; a side that must be "
            "assigned in full has -inf"
        )
    return [] if rows is None else [rows, cols]


def full_shapes(logs: Sequence[Any]) -> list[tuple[int, ...]]:
    """The shape to broadcast each array to. It checks shapes alone, so it runs while tracing."""
    weights = _weights([np.broadcast_to(False, tuple(array.shape)) for array in logs])
    *stack, n_rows, n_cols = weights.shape
    return [weights.shape, (*stack, n_rows), (*stack, n_cols)][: len(logs)]


def solve(logs: Sequence[Any], method: Method, gradients: bool) -> list[Floats]:
    """The log permanent, and then, if they are wanted, its gradient in each array."""
    result = permanent(_weights(logs), method, marginals=gradients)
    outputs = [np.asarray(result.log_value)]
    if gradients:
        outputs += [result.marginals, result.unmatched_rows, result.unmatched_cols][: len(logs)]
    return outputs


def _weights(logs: Sequence[Any]) -> Weights:
    rows, cols = logs[1:] or (None, None)
    return Weights(logs[0], log=True, unmatched_rows=rows, unmatched_cols=cols)
