"""A matrix as independent blocks, scaled by its magnitudes, with equal lines merged."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact.signed.sums import Batch
from matperm._algorithms.exact.signed.walk import MODULAR, MOST_LINES, Repeats
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.scaling.beliefs import SINKHORN
from matperm._algorithms.split import split
from matperm._kernels.arrays import Integers
from matperm._problem.problem import problem_of
from matperm._problem.weights import Weights

# Scales are rounded to powers of two in any case.
_TOLERANCE, _SCALING_WORK = 0.01, 1_000_000


def pieces_of(batch: Batch, member: int) -> list[Batch] | None:
    """Batches whose members' permanents multiply to this one's. None if its zeros make that 0."""
    matrix = batch.matrices[member].repeat(batch.rows, axis=0).repeat(batch.cols, axis=1)
    is_whole = batch.kind == MODULAR
    magnitudes = matrix != 0 if is_whole else np.maximum(abs(matrix.real), abs(matrix.imag))
    blocks = split(problem_of(Weights(magnitudes)))
    is_feasible, start, stop, _ = blocks.members[0].tolist()
    if not is_feasible:
        return None
    forced, pieces = blocks.positions[start:stop], []
    if forced.size:
        entries = matrix.reshape(-1, 1, 1)[forced]
        shifts = np.frexp(magnitudes.ravel()[forced] * 1.0)[1]
        entries = entries if is_whole else shifted(entries, shifts[:, None, None])
        pieces.append(Batch(entries, (1,), (1,), shifts))
    for index in range(blocks.spans.size):
        opened = OpenBlock(blocks, index)
        lines = np.split(opened.positions[opened.block.logs.size :] - matrix.size, 2)
        own = matrix[np.ix_(lines[0], lines[1] - len(matrix))]
        (rows, row_repeats), (cols, col_repeats) = _merged(own), _merged(own.T)
        own, exponent = own[np.ix_(rows, cols)], 0
        if not is_whole and sum(row_repeats) <= MOST_LINES:
            by_row, by_col = _exponents(opened)
            own = shifted(own, by_row[rows, None] + by_col[cols])
            exponent = int(by_row[rows] @ row_repeats + by_col[cols] @ col_repeats)
        pieces.append(Batch(own[None], row_repeats, col_repeats, exponent).turned())
    return pieces


def _merged(matrix: NDArray[Any]) -> tuple[list[int], Repeats]:
    """One row of each kind, and how often it occurs."""
    kinds: dict[tuple[Any, ...], list[int]] = {}
    for row, entries in enumerate(matrix):
        kinds.setdefault(tuple(entries.tolist()), []).append(row)
    return [rows[0] for rows in kinds.values()], tuple(map(len, kinds.values()))


def _exponents(opened: OpenBlock) -> tuple[Integers, Integers]:
    """The powers of two to take out of the rows and columns, so that their sums are near 1."""
    duals, more = opened.assignment.scaling, opened.scale(SINKHORN, _TOLERANCE, _SCALING_WORK)[0]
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
