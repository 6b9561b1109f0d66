"""Weights as users give them, checked for type and shape."""

import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from matperm._errors import WeightsError, option
from matperm._problem.array_like import (
    PLAIN_AXIS,
    Axis,
    LabelledArray,
    check_frame_is_matrix,
    complex_error,
    index_array,
    match,
    match_each_other,
    real_array,
)
from matperm._problem.derived import Parts, conditioned, padded
from matperm._problem.pair_lists import (
    PairList,
    is_graph,
    pairs_of_frame,
    pairs_of_graph,
    pairs_of_points,
)

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

Matrix: TypeAlias = "ArrayLike | sparray[Any, Any] | spmatrix[Any]"
PerLine: TypeAlias = "ArrayLike | Mapping[Any, Any] | None"

# Positions are 32-bit, and the search for a partial problem's blocks doubles its size.
MAX_ENTRIES = 500_000_000
MAX_LINES = 100_000_000
# These types are neither graphs nor sparse.
_PLAIN = frozenset((np.ndarray, list, tuple))


class Weights:
    """A nonnegative matrix, or a stack of them, and how to read it.

    Args:
        matrix: An array of shape ``(..., m, n)``, a DataFrame or a SciPy sparse matrix. The masked
            entries of a masked array are forbidden pairs.
        log: Whether the matrix and both vectors hold natural logs, with ``-inf`` to forbid.
        unmatched_rows: The weight at which a row may stay unassigned: a scalar or one per row. A
            Series, a DataArray or a dict is matched to the rows by label.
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
        unmatched_rows: PerLine = None,
        unmatched_cols: PerLine = None,
        row_labels: Sequence[object] | None = None,
        col_labels: Sequence[object] | None = None,
    ) -> None:
        self.log = bool(log)
        self.matrix: Any
        self.matrix, axes = _as_matrix(matrix, self.log)
        if (unmatched_rows is None) != (unmatched_cols is None):
            raise WeightsError(
                "give both unmatched_rows and unmatched_cols, or neither; a side that must be "
                f"assigned in full has unmatched weight {'-inf' if log else 0}"
            )
        shape, rows, cols = self.matrix.shape, axes[-2], axes[-1]
        if row_labels is not None:
            rows = _relabelled(rows, row_labels, shape[-2], "row_labels")
        if col_labels is not None:
            cols = _relabelled(cols, col_labels, shape[-1], "col_labels")
        self.row_labels: tuple[object, ...] | None = rows.labels
        self.col_labels: tuple[object, ...] | None = cols.labels
        self.unmatched_rows: NDArray[Any] | None = None
        self.unmatched_cols: NDArray[Any] | None = None
        if unmatched_rows is not None:
            self.unmatched_rows = _per_line(
                unmatched_rows, shape[:-1], (*axes[:-2], rows), "unmatched_rows", self.log
            )
            self.unmatched_cols = _per_line(
                unmatched_cols, shape[:-2] + shape[-1:], (*axes[:-2], cols), "unmatched_cols", log
            )

    @classmethod
    def from_pairs(  # noqa: PLR0913
        cls,
        rows: ArrayLike,
        cols: ArrayLike,
        values: ArrayLike,
        shape: tuple[int, int],
        *,
        log: bool = False,
        unmatched_rows: PerLine = None,
        unmatched_cols: PerLine = None,
        row_labels: Sequence[object] | None = None,
        col_labels: Sequence[object] | None = None,
    ) -> "Weights":
        """Sparse weights: pair ``(rows[k], cols[k])`` has ``values[k]``; no other is allowed.

        This is the one way to give sparse log weights, since SciPy takes a missing entry for 0.
        """
        parts = (
            index_array(rows, "rows"),
            index_array(cols, "cols"),
            real_array(values, "values", log),
        )
        return cls(
            _Pairs(_pairs_to_csr(parts, shape)),  # type: ignore[arg-type]
            log=log,
            unmatched_rows=unmatched_rows,
            unmatched_cols=unmatched_cols,
            row_labels=row_labels,
            col_labels=col_labels,
        )

    @classmethod
    def from_graph(  # noqa: PLR0913
        cls,
        graph: Any,
        weight: Hashable = "weight",
        rows: Iterable[object] | None = None,
        *,
        log: bool = False,
        unmatched_rows: PerLine = None,
        unmatched_cols: PerLine = None,
    ) -> "Weights":
        """The perfect matchings of a bipartite networkx graph, with its nodes as labels.

        With unequal sides there are none, unless unmatched weights let nodes stay alone.

        Args:
            graph: Parallel edges add up. A directed graph's edges must lead from one side.
            weight: The edges' attribute. An edge without it has weight 1, as all do with None.
            rows: The nodes of one side. By default they are those whose attribute ``bipartite`` is
                0, or else those on the side of each component's first node.
        """
        if unmatched_rows is None and unmatched_cols is None:
            unmatched_rows = unmatched_cols = -np.inf if log else 0
        pairs = pairs_of_graph(graph, weight, rows, log)
        return cls._from_list(pairs, log, unmatched_rows, unmatched_cols)

    @classmethod
    def from_frame(  # noqa: PLR0913
        cls,
        frame: Any,
        row: Hashable,
        col: Hashable,
        weight: Hashable = None,
        *,
        log: bool = False,
        unmatched_rows: PerLine = None,
        unmatched_cols: PerLine = None,
        row_labels: Sequence[object] | None = None,
        col_labels: Sequence[object] | None = None,
    ) -> "Weights":
        """Sparse weights from a table with a line for each allowed pair.

        Args:
            frame: A DataFrame, a dict of columns or a structured array.
            row: The heading of the column, or index level, that names each pair's row.
            col: The same for its column.
            weight: The same for its weight; None for weights of 1.
            row_labels: All the rows in order, with any that have no pair. By default they are
                those in the table, as they first appear.
            col_labels: The same for the columns.
        """
        pairs = pairs_of_frame(frame, (row, col, weight), (row_labels, col_labels), log)
        return cls._from_list(pairs, log, unmatched_rows, unmatched_cols)

    @classmethod
    def from_points(  # noqa: PLR0913
        cls,
        before: ArrayLike,
        after: ArrayLike,
        sigma: ArrayLike,
        *,
        reach: float = 6.0,
        log_unmatched_rows: PerLine = None,
        log_unmatched_cols: PerLine = None,
    ) -> "Weights":
        """Sparse log weights: the Gaussian density of each move from one set of points to another.

        Args:
            before: The rows' points, of shape ``(m, d)``, or ``(m,)`` on a line.
            after: The columns' points.
            sigma: The standard deviation of a move along each axis: one number, or d of them.
            reach: Moves longer than this many standard deviations are forbidden.
            log_unmatched_rows: The log of the odds that a point vanishes.
            log_unmatched_cols: The log of the density of new points. Give both or neither.
        """
        check_both_or_neither(log_unmatched_rows, log_unmatched_cols)
        pairs = pairs_of_points(before, after, sigma, reach)
        return cls._from_list(pairs, True, log_unmatched_rows, log_unmatched_cols)

    @classmethod
    def _from_list(cls, pairs: PairList, log: bool, rows: PerLine, cols: PerLine) -> "Weights":
        unmatched: dict[str, Any] = {"unmatched_rows": rows, "unmatched_cols": cols}
        return cls.from_pairs(**pairs._asdict(), log=log, **unmatched)

    @classmethod
    def stack(cls, members: Iterable["WeightsLike"]) -> "Weights":
        """Problems of any sizes as one dense stack, in which each keeps its value and marginals.

        Each is padded at the end with lines that stay unassigned. A side keeps its labels if all
        members have the same ones.
        """
        given = [as_weights(member) for member in members]
        if not given or any(len(member.shape) != 2 for member in given):
            raise WeightsError("a stack needs one or more members, each of them a single matrix")
        n_rows, n_cols = (max(member.shape[axis] for member in given) for axis in (0, 1))
        check_size((n_rows, n_cols), n_rows * n_cols)
        log = any(member.log for member in given)
        labels = [{member.row_labels for member in given}, {member.col_labels for member in given}]
        return cls._from_parts(
            padded([member._parts.as_logs() if log else member._parts for member in given]),
            [side.pop() if len(side) == 1 else None for side in labels],
        )

    def given(self, pairs: Iterable[Any] = (), *, forbid: Iterable[Any] = ()) -> "Weights":
        """Weights of the same shape, with only the assignments that meet these conditions.

        Those keep their weights, so the ratio of the two permanents is the conditions' probability.

        Args:
            pairs: Each ``(row, column)`` that an assignment must have, or a dict of them. Lines go
                by label, or by position if no label is a number. A partner of None stands for
                staying unassigned.
            forbid: The same for those that it must not have.
        """
        labels = self.row_labels, self.col_labels
        return self._from_parts(conditioned(self._parts, labels, pairs, forbid), labels)

    @property
    def _parts(self) -> Parts:
        return Parts(self.matrix, self.unmatched_rows, self.unmatched_cols, self.log)

    @classmethod
    def _from_parts(cls, parts: Parts, labels: Sequence[Sequence[object] | None]) -> "Weights":
        if not isinstance(parts.matrix, np.ndarray):
            parts = parts._replace(matrix=_Pairs(parts.matrix))
        return cls(**parts._asdict(), row_labels=labels[0], col_labels=labels[1])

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
    if isinstance(weights, Weights):
        return weights
    is_plain = type(weights) in _PLAIN or not is_graph(weights)
    return Weights(weights) if is_plain else Weights.from_graph(weights)


def check_both_or_neither(log_unmatched_rows: object, log_unmatched_cols: object) -> None:
    if (log_unmatched_rows is None) != (log_unmatched_cols is None):
        raise WeightsError(
            "give both log_unmatched_rows and log_unmatched_cols, or neither; a side that must be "
            "assigned in full has -inf"
        )


class _Pairs:
    """A checked sparse matrix whose stored zeros are entries."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix


def _as_matrix(matrix: Any, log: bool) -> tuple[Any, tuple[Axis, ...]]:
    """An ndarray, or a CSR matrix with sorted rows and no repeats, and its axes."""
    if isinstance(matrix, _Pairs):
        return matrix.matrix, (PLAIN_AXIS, PLAIN_AXIS)
    # Nothing is sparse unless SciPy's module is loaded, and loading it would slow the first call.
    sparse = None if type(matrix) in _PLAIN else sys.modules.get("scipy.sparse")
    if sparse is None or not sparse.issparse(matrix):
        array, axes = table = real_array(matrix, "the matrix", log)
        if len(shape := array.shape) < 2:
            raise WeightsError(f"weights need shape (m, n) or (..., m, n), not {shape}")
        check_size(shape[-2:], shape[-2] * shape[-1])
        if axes[-1].labels and hasattr(type(matrix), "columns"):
            check_frame_is_matrix(matrix, table)
        return array, axes
    if log:
        raise WeightsError(
            "a sparse matrix cannot hold log weights, since a missing entry and log 1 are both 0; "
            "use Weights.from_pairs"
        )
    if matrix.ndim != 2:
        raise WeightsError(
            f"a sparse matrix needs shape (m, n), not {matrix.shape}; give several square or "
            "partial problems as one block-diagonal matrix"
        )
    check_size(matrix.shape, matrix.nnz)
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if matrix.dtype.kind == "c":
        pairs = matrix.tocoo()
        first = np.argmax(pairs.data.imag != 0) if pairs.nnz else None
        position = () if first is None else (pairs.row[first], pairs.col[first])
        raise complex_error("the matrix", position, pairs.data)
    return matrix, (PLAIN_AXIS, PLAIN_AXIS)


def check_size(shape: tuple[int, ...], entries: int) -> None:
    if sum(shape) > MAX_LINES or entries > MAX_ENTRIES:
        raise WeightsError(
            f"a {shape[0]} x {shape[1]} matrix with {entries:,} stored entries is past the limit "
            f"of {MAX_LINES:,} rows and columns and {MAX_ENTRIES:,} stored entries"
        )


def _per_line(
    values: Any, shape: tuple[int, ...], axes: tuple[Axis, ...], name: str, log: bool
) -> NDArray[Any]:
    if isinstance(values, (float, int)):
        return np.full(shape, values)
    given: LabelledArray
    if isinstance(values, Mapping):
        # A dict's order means nothing, so lines without labels are known by their positions.
        array, _ = real_array(list(values.values()), name, log)
        given = np.moveaxis(array, 0, -1), (Axis(tuple(values)),)
        axes = (Axis(axes[-1].labels or tuple(range(shape[-1]))),)
    else:
        given = real_array(values, name, log)
    array = match(given, axes, name)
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


def _relabelled(axis: Axis, labels: Sequence[object], count: int, name: str) -> Axis:
    if isinstance(labels, set | frozenset):
        raise WeightsError(f"{name} is a set, which has no order; pass a list")
    if len(labels) != count:
        raise WeightsError(f"{name} has {len(labels)} names for {count} lines")
    return axis._replace(labels=tuple(labels))


def _pairs_to_csr(parts: Sequence[LabelledArray], shape: Any) -> Any:
    from scipy.sparse import csr_array

    rows, cols, values = (array for array, _ in parts)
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
    (rows, cols, values), _ = match_each_other(parts, ("rows", "cols", "values"))
    if rows.size and not (rows.dtype.kind in "iu" and cols.dtype.kind in "iu"):
        raise WeightsError(f"rows and cols must be integers, not {rows.dtype} and {cols.dtype}")
    outside = np.flatnonzero((rows < 0) | (rows >= shape[0]) | (cols < 0) | (cols >= shape[1]))
    if outside.size:
        pair = f"({rows[outside[0]]}, {cols[outside[0]]})"
        raise WeightsError(f"pair {pair} lies outside shape {tuple(shape)}; indices start at 0")
    pairs = rows.astype(np.int32, copy=False), cols.astype(np.int32, copy=False)
    places: Any = csr_array((np.arange(rows.size, dtype=np.int32), pairs), shape=tuple(shape))
    if places.nnz < rows.size:  # SciPy has added up the repeats.
        counts = csr_array((np.ones(rows.size, int), pairs), shape=tuple(shape))
        row, col = (lines[0] for lines in (counts > 1).nonzero())
        raise WeightsError(f"pair ({row}, {col}) is given twice; combine its values first")
    # The values go in last, since SciPy's constructor refuses the big ints that ``count`` needs.
    places.data = (values.astype(np.float32) if values.dtype == np.float16 else values)[places.data]
    return places
