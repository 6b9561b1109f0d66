"""Checks on what the theory functions are given."""

import numpy as np
from numpy.typing import ArrayLike

from matperm._errors import WeightsError
from matperm._kernels.arrays import Floats
from matperm._problem.problem import bad_entry_error
from matperm._problem.weights import Weights

# Node beliefs are n^3 numbers: 64 MB at this size.
MOST_NODES = 200


def square(matrix: ArrayLike, most_rows: float = MOST_NODES) -> Floats:
    if isinstance(matrix, Weights):
        raise WeightsError("this needs a plain square matrix, not Weights")
    weights = Weights(matrix)
    shape = weights.shape
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise WeightsError(f"this needs one square matrix that is not empty, not shape {shape}")
    if shape[0] > most_rows:
        raise WeightsError(
            f"beliefs are limited to {most_rows} rows, not {shape[0]}; "
            "permanent(..., marginals=True) has no such limit"
        )
    stored = weights.matrix
    theta = np.asarray(stored if isinstance(stored, np.ndarray) else stored.toarray(), float)
    if not ((theta >= 0) & (theta < np.inf)).all():
        raise bad_entry_error(weights)
    return theta


def check_moderate(theta: Floats, widest: float) -> None:
    """Refuse entries that would overflow in formulas that multiply them with no scaling."""
    if theta.max() > widest or ((theta > 0) & (theta < 1 / widest)).any():
        raise WeightsError(
            f"entries must be 0 or lie between {1 / widest:g} and {widest:g} here; rescale the "
            "rows and columns, which changes neither the beliefs nor η"
        )
