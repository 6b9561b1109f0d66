"""Making marginals sharper or flatter, with no change to any line's sum.

On wide geometric input the Bethe marginals are a little too flat everywhere. No single entry shows
it, but a mean under them does, such as a particle's square move.
"""

import numpy as np

from matperm._kernels.arrays import Floats
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import Block

# Smaller marginals are tilted like this one, so that they do not limit the step.
_LEAST_MARGINAL = 1e-6
_LINE_SUM_ERROR = 1e-8
_MOST_ITERATIONS = 2000


def floored_logs(marginals: Floats) -> Floats:
    return np.log(np.maximum(marginals, _LEAST_MARGINAL))


def tilted(block: Block, marginals: Floats, logs: Floats, rise: float) -> Floats:
    """Raise ``Σ marginals * logs`` by ``rise``, or as nearly as keeps them all nonnegative."""
    centred = _centred(block, marginals, logs)
    spread = (marginals * centred**2).sum()
    if not spread > _LINE_SUM_ERROR:
        return marginals
    factors = centred * (rise / spread)
    factors /= max(1.0, -factors[marginals > 0].min().item())
    return np.asarray(marginals * (1 + factors).clip(0))


def _centred(block: Block, marginals: Floats, logs: Floats) -> Floats:
    """The logs, less the row and column terms that make each line's mean 0; or else zeros."""
    from scipy import sparse
    from scipy.sparse.linalg import LinearOperator, cg

    shape = block.row_unmatched.size, block.col_unmatched.size
    cuts = block.logs.size, block.logs.size + shape[0]

    def by_line(by_slot: Floats) -> tuple["sparse.csr_array", Floats, Floats]:
        entries, of_rows, of_cols = np.split(by_slot, cuts)
        pairs = sparse.csr_array((entries, block.cols, block.row_start), shape)
        return pairs, of_rows + pairs.sum(axis=1), of_cols + pairs.sum(axis=0)

    pairs, row_sums, col_sums = by_line(marginals)
    _, row_means, col_means = by_line(marginals * logs)
    turned = pairs.T

    # The row terms follow from the column terms, which leaves a Laplacian system for those.
    def laplacian(cols: Floats) -> Floats:
        stop_if_abandoned()
        return np.asarray(col_sums * cols - turned @ (pairs @ cols / row_sums))

    cols, failure = cg(
        LinearOperator((shape[1], shape[1]), laplacian, dtype=np.float64),
        col_means - turned @ (row_means / row_sums),
        rtol=0,
        atol=_LINE_SUM_ERROR,
        maxiter=_MOST_ITERATIONS,
    )
    if failure:
        return np.zeros_like(logs)
    rows = (row_means - pairs @ cols) / row_sums
    of_entries = np.repeat(rows, np.diff(block.row_start)) + cols[block.cols]
    return np.asarray(logs - np.concatenate((of_entries, rows, cols)))
