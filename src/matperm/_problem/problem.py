"""The one form that all weights take for the kernels: a stack of rows of floats."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError, option
from matperm._kernels.arrays import Floats, Indices, Integers
from matperm._problem.array_like import float_logs
from matperm._problem.weights import Weights

# Sums of larger logs could overflow. A log below -MAX_LOG forbids its pair, since users write the
# most negative double as a mask.
MAX_LOG = 1e290

_DOUBLE = np.dtype(np.float64)
_NO_INDICES = np.empty(0, np.int32)
_NO_UNMATCHED = np.empty((0, 0))


class Problem(NamedTuple):
    """Members of one shape and one pattern; a single matrix is a stack of one.

    A member's *positions* number its stored entries, then its rows, then its columns.
    """

    values: Floats  # [member, stored entry]; read-only, since it may be the caller's memory
    unmatched: Floats  # [member, row then column]; empty if the shorter side is assigned in full
    row_start: Indices  # The CSR pattern; empty if every entry is stored
    cols: Indices
    n_rows: int
    n_cols: int
    log: bool

    def members(self, chosen: slice | Integers) -> "Problem":
        values, unmatched = self.values[chosen], self.unmatched
        values.setflags(write=False)
        unmatched = unmatched[chosen] if unmatched.size else unmatched
        return self._replace(values=values, unmatched=unmatched)

    def pair_at(self, positions: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The rows and columns of stored entries."""
        if not self.row_start.size:
            return np.divmod(positions, max(self.n_cols, 1))
        return np.searchsorted(self.row_start, positions, side="right") - 1, self.cols[positions]

    def position_of(self, rows: NDArray[Any], cols: NDArray[Any]) -> NDArray[Any]:
        """The reverse of ``pair_at``."""
        keys: NDArray[Any] = rows * np.int64(self.n_cols) + cols
        if not self.row_start.size:
            return keys
        stored_rows, stored_cols = self.pair_at(np.arange(self.cols.size))
        return np.asarray(np.searchsorted(stored_rows * self.n_cols + stored_cols, keys))


def problem_of(weights: Weights) -> Problem:
    matrix, log = weights.matrix, weights.log
    shape = matrix.shape
    members, n_rows, n_cols = math.prod(shape[:-2]), shape[-2], shape[-1]
    if isinstance(matrix, np.ndarray):
        values, row_start, cols = matrix.reshape(members, n_rows * n_cols), _NO_INDICES, _NO_INDICES
    else:
        values = matrix.data[: matrix.nnz].reshape(1, matrix.nnz)
        row_start = matrix.indptr.astype(np.int32)
        cols = matrix.indices[: matrix.nnz].astype(np.int32)
    unmatched = _NO_UNMATCHED
    if weights.unmatched_rows is not None and weights.unmatched_cols is not None:
        lines = np.concatenate((weights.unmatched_rows, weights.unmatched_cols), axis=-1)
        unmatched = lines.reshape(members, n_rows + n_cols)
    if values.dtype is not _DOUBLE or unmatched.dtype is not _DOUBLE:
        values, unmatched, log = _as_doubles(values, unmatched, log)
    values = np.ascontiguousarray(values)
    values.setflags(False)  # type: ignore[call-arg]  # Naming ``write`` would slow a small call.
    return Problem(values, np.ascontiguousarray(unmatched), row_start, cols, n_rows, n_cols, log)


def _as_doubles(values: Any, unmatched: Any, log: bool) -> tuple[Floats, Floats, bool]:
    if not log and (_may_exceed_float(values) or _may_exceed_float(unmatched)):
        return float_logs(values), float_logs(unmatched), True
    if _may_exceed_float(values):
        values = np.where(values < -MAX_LOG, -np.inf, np.where(values > MAX_LOG, np.inf, values))
    return np.asarray(values, np.float64, "C"), np.asarray(unmatched, np.float64, "C"), log


def _may_exceed_float(values: NDArray[Any]) -> bool:
    """Python's numbers and long doubles can lie outside the range of a float."""
    return values.dtype.char in "Og"


def member_name(weights: Weights, member: int) -> str:
    """The start of an error message about one member of a stack."""
    return index_name(weights.shape[:-2], member)


def index_name(stack: tuple[int, ...], member: int) -> str:
    index = tuple(map(int, np.unravel_index(member, stack)))
    return f"stack member {index[0] if len(index) == 1 else index}: " if index else ""


def bad_entry_error(weights: Weights) -> WeightsError:
    """Name the first entry that the kernels refuse."""
    problem = problem_of(weights)
    stored = problem.values.shape[1]
    values = np.hstack([problem.values, problem.unmatched.reshape(len(problem.values), -1)])
    valid = values < MAX_LOG if problem.log else (values >= 0) & (values < np.inf)
    member, position = divmod(int(np.argmin(valid)), values.shape[1])
    source: Any
    if position < stored:
        row, col = (int(lines[0]) for lines in problem.pair_at(np.array([position])))
        name, is_dense = f"entry ({row}, {col})", isinstance(weights.matrix, np.ndarray)
        source, size = weights.matrix if is_dense else weights.matrix.data, stored
    elif (position := position - stored) < problem.n_rows:
        name, source, size = f"unmatched_rows[{position}]", weights.unmatched_rows, problem.n_rows
    else:
        position -= problem.n_rows
        name, source, size = f"unmatched_cols[{position}]", weights.unmatched_cols, problem.n_cols
    given = source.flat[member * size + position]
    rule = (
        f"log weights must be below {MAX_LOG:g}, with -inf to forbid a pair"
        if weights.log
        else "weights must be finite and nonnegative, with 0 to forbid; for logs, say "
        + option(log=True)
        + option("; for negative entries, use signed_permanent" * bool(given < 0))
    )
    return WeightsError(f"{member_name(weights, member)}{name} is {given}; " + rule)
