"""A matrix as independent blocks, scaled by its magnitudes, with equal lines merged."""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact.signed.sums import Batch
from matperm._algorithms.exact.signed.walk import Repeats
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.scaling.beliefs import SINKHORN
from matperm._algorithms.split import split
from matperm._kernels.arrays import Integers, items_of_ranges
from matperm._problem.problem import problem_of
from matperm._problem.split import BadEntry
from matperm._problem.weights import Weights

# Scales are rounded to powers of two in any case.
_TOLERANCE, _SCALING_WORK = 0.01, 1_000_000


class Pieces:
    """The blocks of a square array, or of a CSR matrix in canonical form. It pickles.

    Their permanents and the forced entries multiply to the matrix's, unless it is not feasible.
    """

    def __init__(self, matrix: Any) -> None:
        is_dense = isinstance(matrix, np.ndarray)
        self._values = matrix.ravel() if is_dense else matrix.data
        self._is_whole = self._values.dtype.kind not in "fc"
        if not (self._is_whole or np.isfinite(self._values).all()):
            raise BadEntry
        if is_dense:
            magnitudes = self._magnitudes(matrix)
        else:
            magnitudes = copy.copy(matrix)
            magnitudes.data = self._magnitudes(matrix.data)
        self._blocks = split(problem_of(Weights(magnitudes)))
        self.is_feasible = bool(self._blocks.members[0]["feasible"])
        self.sizes: Integers = self._blocks.spans["n_rows"]

    def _magnitudes(self, values: NDArray[Any]) -> NDArray[Any]:
        if self._is_whole:
            return np.asarray(values != 0)
        return np.asarray(np.maximum(abs(values.real), abs(values.imag)))

    def forced(self) -> Batch:
        _, start, stop, _ = self._blocks.members[0].tolist()
        entries = self._values[self._blocks.positions[start:stop], None, None]
        if self._is_whole:
            return Batch(entries, (1,), (1,))
        shifts = np.frexp(self._magnitudes(entries))[1]
        return Batch(shifted(entries, shifts), (1,), (1,), shifts.ravel())

    def stack(self, indices: Integers) -> Batch:
        """Blocks of one size, as they are."""
        blocks, spans = self._blocks, self._blocks.spans[indices]
        n, slots = int(spans[0]["n_rows"]), items_of_ranges(spans["slot"], spans["n_entries"])[1]
        lengths = np.diff(blocks.row_start[spans["row"][:, None] + np.arange(n + 1)]).ravel()
        matrices, rows = np.zeros((lengths.size, n), self._values.dtype), np.arange(lengths.size)
        matrices[rows.repeat(lengths), blocks.cols[slots]] = self._values[blocks.positions[slots]]
        return Batch(matrices.reshape(-1, n, n), (1,) * n, (1,) * n)

    def scaled(self, index: int) -> Batch:
        """One block, with its equal lines merged."""
        own = self.stack(np.array([index])).matrices[0]
        (rows, row_repeats), (cols, col_repeats) = _merged(own), _merged(own.T)
        own, exponent = own[np.ix_(rows, cols)], 0
        if not self._is_whole:
            by_row, by_col = _exponents(OpenBlock(self._blocks, index))
            own = shifted(own, by_row[rows, None] + by_col[cols])
            exponent = int(by_row[rows] @ row_repeats + by_col[cols] @ col_repeats)
        return Batch(own[None], row_repeats, col_repeats, exponent).turned()


def _merged(matrix: NDArray[Any]) -> tuple[list[int], Repeats]:
    """One row of each kind, and how often it occurs."""
    kinds: dict[tuple[Any, ...], list[int]] = {}
    for row, entries in enumerate(matrix):
        kinds.setdefault(tuple(entries.tolist()), []).append(row)
    return [rows[0] for rows in kinds.values()], tuple(map(len, kinds.values()))


def _exponents(opened: OpenBlock) -> tuple[Integers, Integers]:
    """The powers of two to take out of the rows and columns, so that their sums are near 1."""
    duals, more = opened.assignment.scaling, opened.scale(SINKHORN, _TOLERANCE, _SCALING_WORK)[0]
    # The two scalings number the lines alike, since a block this small is never renumbered.
    rows, cols = duals.rows + more.scaling.rows[:-1], duals.cols + more.scaling.cols
    # Rows that are already alike must not be rounded apart.
    logs = (rows - np.median(rows), cols + np.median(rows))
    by_row, by_col = (np.rint(side / math.log(2)).astype(np.int64) for side in logs)
    return by_row, by_col


def shifted(values: NDArray[Any], exponents: NDArray[Any]) -> NDArray[Any]:
    """Real or complex values over powers of two."""
    scaled, doublings = np.empty(values.shape, values.dtype), -exponents.astype(np.intc)
    np.ldexp(values.real, doublings, out=scaled.real)
    if values.dtype.kind == "c":
        np.ldexp(values.imag, doublings, out=scaled.imag)
    return scaled
