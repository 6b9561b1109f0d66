"""The 3 x 3 case, whose factor graph is one ring."""

import numpy as np
from numpy.typing import ArrayLike

from matperm._errors import WeightsError
from matperm._kernels.arrays import Floats
from matperm.theory._inputs import check_moderate, square

# An entry of the transfer matrix is a product of up to six weights.
_WIDEST = 1e40


def transfer_matrix(matrix: ArrayLike) -> Floats:
    """The 4 x 4 matrix that carries a message once round the ring. Its trace is the permanent.

    It acts on the message from the second node toward the third. An edge's states are, in order:
    idle, used against the direction of travel, used along it, and a swap.
    """
    theta = square(matrix)
    if len(theta) != 3:
        raise WeightsError(f"the transfer matrix needs a 3 x 3 matrix, not shape {theta.shape}")
    check_moderate(theta, _WIDEST)
    transfer = np.eye(4)
    for sender, node in (1, 2), (2, 0), (0, 1):
        along, against = theta[sender, node], theta[node, sender]
        edge = np.diag([1, against, along, against * along])
        through = np.array([[theta[node, node], 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 0]])
        transfer = through @ edge @ transfer
    return transfer


def transfer_eigenvalue(matrix: ArrayLike) -> float:
    """The largest eigenvalue of ``transfer_matrix``, which is perm_MB by Proposition 1."""
    return float(np.linalg.eigvals(transfer_matrix(matrix)).real.max())
