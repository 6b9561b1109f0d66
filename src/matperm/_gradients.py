"""What the PyTorch and JAX adapters share: the problem as a list of arrays of logs.

The list is the matrix alone, or the matrix and both vectors of unmatched weights.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from matperm._api.permanent import permanent
from matperm._errors import WeightsError
from matperm._kernels.arrays import Floats
from matperm._planning.methods import Method
from matperm._problem.array_like import real_array
from matperm._problem.weights import Weights

NO_SECOND_DERIVATIVE = (
    "log_permanent has no second derivative: its gradient, the marginals, is computed outside "
    "automatic differentiation. For a Hessian-vector product, take a finite difference of gradients"
)


def given_logs(matrix: Any, rows: Any, cols: Any) -> list[Any]:
    """The frameworks would drop a NumPy mask, so masked entries become forbidden pairs here."""
    if (rows is None) != (cols is None):
        raise WeightsError(
            "give both log_unmatched_rows and log_unmatched_cols, or neither; a side that must be "
            "assigned in full has -inf"
        )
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


def output_shapes(logs: Sequence[Any], gradients: bool) -> list[tuple[int, ...]]:
    """The shapes of what ``solve`` returns."""
    return [logs[0].shape[:-2], *(part.shape for part in logs if gradients)]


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
