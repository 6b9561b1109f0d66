"""Weights as users give them, checked for type and shape."""

import numbers
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from matperm._errors import WeightsError, option

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

Matrix: TypeAlias = "ArrayLike | sparray[Any, Any] | spmatrix[Any]"

# Positions are 32-bit, and a partial problem is searched at twice its size.
MAX_ENTRIES = 500_000_000
MAX_LINES = 100_000_000


class Weights:
    """A nonnegative matrix, or a stack of them, and how to read it.

    Args:
        matrix: An array of shape ``(..., m, n)``, a DataFrame or a SciPy sparse matrix. The masked
            entries of a masked array are forbidden pairs.
        log: Whether the matrix and both vectors hold natural logs, with ``-inf`` to forbid.
        unmatched_rows: The weight at which a row may stay unassigned: a scalar or one per row.
        unmatched_cols: The same for columns. Give both or neither. With neither, every line of the
            shorter side is assigned.
        row_labels: Names for the rows; a DataFrame's own by default.
        col_labels: Names for the columns.
    """

    __slots__ = ("col_labels", "log", "matrix", "row_labels", "unmatched_cols", "unmatched_rows")

    def __init__(  # noqa: PLR0913
        self,
        matrix: Matrix,
        *,
        log: bool = False,
        unmatched_rows: ArrayLike | None = None,
        unmatched_cols: ArrayLike | None = None,
        row_labels: Sequence[object] | None = None,
        col_labels: Sequence[object] | None = None,
    ) -> None:
        if hasattr(matrix, "columns"):
            frame: Any = matrix
            row_labels = (
                frame.index if row_labels is None and hasattr(frame, "index") else row_labels
            )
            col_labels = frame.columns if col_labels is None else col_labels
        self.log = bool(log)
        self.matrix: Any = _as_matrix(matrix, self.log)
        if (unmatched_rows is None) != (unmatched_cols is None):
            raise WeightsError(
                "give both unmatched_rows and unmatched_cols, or neither; a side that must be "
                f"assigned in full has unmatched weight {'-inf' if log else 0}"
            )
        *stack, rows, cols = self.matrix.shape
        self.unmatched_rows = _per_line(unmatched_rows, (*stack, rows), "unmatched_rows", self.log)
        self.unmatched_cols = _per_line(unmatched_cols, (*stack, cols), "unmatched_cols", self.log)
        self.row_labels = _labels(row_labels, rows, "row_labels")
        self.col_labels = _labels(col_labels, cols, "col_labels")

    @classmethod
    def from_pairs(  # noqa: PLR0913
        cls,
        rows: ArrayLike,
        cols: ArrayLike,
        values: ArrayLike,
        shape: tuple[int, int],
        *,
        log: bool = False,
        unmatched_rows: ArrayLike | None = None,
        unmatched_cols: ArrayLike | None = None,
        row_labels: Sequence[object] | None = None,
        col_labels: Sequence[object] | None = None,
    ) -> "Weights":
        """Sparse weights: pair ``(rows[k], cols[k])`` has ``values[k]``; no other is allowed.

        This is the one way to give sparse log weights, since SciPy takes a missing entry for 0.
        """
        return cls(
            _Pairs(_pairs_to_csr(rows, cols, _real_array(values, "values", log), shape)),  # type: ignore[arg-type]
            log=log,
            unmatched_rows=unmatched_rows,
            unmatched_cols=unmatched_cols,
            row_labels=row_labels,
            col_labels=col_labels,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The matrix's shape, with the stack's leading axes if any."""
        return tuple(self.matrix.shape)

    def __repr__(self) -> str:
        traits = [f"shape={self.shape}"]
        traits += [] if isinstance(self.matrix, np.ndarray) else [f"stored={self.matrix.nnz}"]
        traits += ["log"] * self.log + ["partial"] * (self.unmatched_rows is not None)
        return f"Weights({', '.join(traits)})"


WeightsLike: TypeAlias = "Weights | Matrix"


def as_weights(weights: WeightsLike) -> Weights:
    return weights if isinstance(weights, Weights) else Weights(weights)


class _Pairs:
    """A checked sparse matrix whose stored zeros are entries."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix


def _as_matrix(matrix: Any, log: bool) -> Any:
    """An ndarray, or a CSR matrix with sorted rows and no repeats."""
    if isinstance(matrix, _Pairs):
        return matrix.matrix
    # Nothing is sparse unless SciPy's module is loaded, and loading it would slow the first call.
    sparse = sys.modules.get("scipy.sparse")
    if isinstance(matrix, np.ndarray) or sparse is None or not sparse.issparse(matrix):
        array = _real_array(matrix, "the matrix", log)
        if array.ndim < 2:
            raise WeightsError(f"weights need shape (m, n) or (..., m, n), not {array.shape}")
        check_size(array.shape[-2:], array.shape[-2] * array.shape[-1])
        return array
    if log:
        raise WeightsError(
            "a sparse matrix cannot hold log weights, since a missing entry and log 1 are both 0; "
            "use Weights.from_pairs"
        )
    if matrix.ndim != 2:
        raise WeightsError(
            f"a sparse matrix needs shape (m, n), not {matrix.shape}; give several problems as "
            "one block-diagonal matrix"
        )
    check_size(matrix.shape, matrix.nnz)
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if matrix.dtype.kind == "c":
        pairs = matrix.tocoo()
        first = np.argmax(pairs.data.imag != 0) if pairs.nnz else None
        raise _complex_error(
            "the matrix", () if first is None else (pairs.row[first], pairs.col[first])
        )
    return matrix


def check_size(shape: tuple[int, ...], entries: int) -> None:
    if sum(shape) > MAX_LINES or entries > MAX_ENTRIES:
        raise WeightsError(
            f"a {shape[0]} x {shape[1]} matrix with {entries:,} stored entries is past the limit "
            f"of {MAX_LINES:,} rows and columns and {MAX_ENTRIES:,} stored entries"
        )


def _complex_error(name: str, position: Sequence[Any]) -> WeightsError:
    return WeightsError(
        f"entry {tuple(map(int, position))} of {name} is complex; weights must be real and "
        "nonnegative, so take the real part or the magnitude first"
    )


def _real_array(values: Any, name: str, log: bool) -> NDArray[Any]:
    try:
        if isinstance(values, list | tuple) and any(hasattr(part, "filled") for part in values):
            values = np.ma.array(values)
        array = np.asarray(values)
    except ValueError as error:
        raise WeightsError(f"{name} is not a regular array: its rows differ in length") from error
    if isinstance(values, list | tuple) and array.dtype == float and (array > 2**53).any():
        # NumPy rounds large ints that it finds beside other types.
        exact = np.array(values, object)
        array = exact if any(isinstance(x, int) for x in exact[array > 2**53]) else array
    kind = array.dtype.kind
    if kind == "c":
        first = np.argmax(array.imag != 0) if array.size else 0
        raise _complex_error(name, np.unravel_index(first, array.shape) if array.size else ())
    if kind not in "biufO":
        raise WeightsError(f"{name} must hold numbers, not {array.dtype.name}")
    if array is not values and hasattr(values, "filled"):
        array = np.where(np.ma.getmaskarray(values), -np.inf if log else False, array)
    if kind == "O":
        for position, entry in np.ndenumerate(array):
            if isinstance(entry, complex) or not isinstance(entry, numbers.Number | np.bool_):
                raise WeightsError(f"entry {position} of {name} is {entry!r}, not a real number")
    return array


def _per_line(values: Any, shape: tuple[int, ...], name: str, log: bool) -> NDArray[Any] | None:
    if values is None:
        return None
    array = _real_array(values, name, log)
    if array.shape == shape:
        return array
    try:
        spread = np.empty(shape, array.dtype)
        spread[...] = array
    except ValueError:
        raise WeightsError(
            option(**{name: ...})
            + f" has shape {array.shape}; it must be a scalar or broadcast to {shape}"
        ) from None
    return spread


def _labels(labels: Sequence[object] | None, count: int, name: str) -> tuple[object, ...] | None:
    if labels is None:
        return None
    if len(labels) != count:
        raise WeightsError(f"{name} has {len(labels)} names for {count} lines")
    return tuple(labels)


def _pairs_to_csr(rows: ArrayLike, cols: ArrayLike, values: NDArray[Any], shape: Any) -> Any:
    from scipy.sparse import csr_array

    rows, cols = np.asarray(rows), np.asarray(cols)
    if np.shape(shape) != (2,) or not all(
        isinstance(n, int | np.integer) and n >= 0 for n in shape
    ):
        raise WeightsError(f"shape must be two nonnegative integers, not {shape}")
    if rows.ndim != 1 or not rows.shape == cols.shape == values.shape:
        raise WeightsError(
            "rows, cols and values must be vectors of one length, not of shapes "
            f"{rows.shape}, {cols.shape} and {values.shape}"
        )
    check_size(shape, rows.size)
    if rows.size and not (rows.dtype.kind in "iu" and cols.dtype.kind in "iu"):
        raise WeightsError(f"rows and cols must be integers, not {rows.dtype} and {cols.dtype}")
    outside = np.flatnonzero((rows < 0) | (rows >= shape[0]) | (cols < 0) | (cols >= shape[1]))
    if outside.size:
        pair = f"({rows[outside[0]]}, {cols[outside[0]]})"
        raise WeightsError(f"pair {pair} lies outside shape {tuple(shape)}; indices start at 0")
    pairs = rows.astype(np.int32), cols.astype(np.int32)
    places: Any = csr_array((np.arange(rows.size), pairs), shape=tuple(shape))
    if places.nnz < rows.size:  # SciPy has added up the repeats.
        counts = csr_array((np.ones(rows.size, int), pairs), shape=tuple(shape))
        row, col = (lines[0] for lines in (counts > 1).nonzero())
        raise WeightsError(f"pair ({row}, {col}) is given twice; combine its values first")
    # SciPy's constructor would refuse Python's own numbers, which ``count`` needs unrounded.
    places.data = (values.astype(np.float32) if values.dtype == np.float16 else values)[places.data]
    return places
