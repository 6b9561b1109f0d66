"""Answers as pandas frames, under the labels of the weights."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._problem.blocks import FREE
from matperm._problem.weights import Weights

if TYPE_CHECKING:
    from pandas import DataFrame

    from matperm._kernels.arrays import Floats


class Layout(NamedTuple):
    """What an answer keeps of its weights."""

    row_labels: tuple[object, ...] | None
    col_labels: tuple[object, ...] | None
    is_sparse: bool


def layout_of(weights: Weights) -> Layout:
    is_sparse = not isinstance(weights.matrix, np.ndarray)
    return Layout(weights.row_labels, weights.col_labels, is_sparse)


def _pandas() -> Any:
    try:
        import pandas
    except ImportError:
        raise ImportError("to_frame needs pandas: pip install 'matperm[pandas]'") from None
    return pandas


def _named(labels: Sequence[object] | None, lines: NDArray[Any]) -> NDArray[Any]:
    """Each line's label or position, and None for FREE. Integers must not turn into floats."""
    named, is_full = lines, FREE not in lines
    if labels:
        names = np.fromiter(labels, object, len(labels))
        named = (_pandas().Series(names).infer_objects().to_numpy() if is_full else names)[lines]
    return named if is_full else np.where(lines == FREE, np.array(None), named)


def _index(stack: Sequence[int], last: Any, name: str | None) -> Any:
    """The members of a stack come as outer levels."""
    pandas = _pandas()
    names = ["member"] if len(stack) == 1 else [f"member_{axis}" for axis in range(len(stack))]
    if not stack:
        return pandas.Index(last, name=name)
    return pandas.MultiIndex.from_product([*map(range, stack), last], names=[*names, name])


def _members(stack: Sequence[int], members: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """The columns of a long frame that tell the members of a stack apart."""
    indices = np.unravel_index(members, stack) if stack else ()
    return dict(zip(_index(stack, (), None).names, indices, strict=False))


def table(columns: dict[str, Any]) -> "DataFrame":
    return _pandas().DataFrame(columns)


def members_frame(fields: dict[str, Any], stack: Sequence[int]) -> "DataFrame":
    """A line for each member."""
    flat = {name: np.broadcast_to(value, stack).ravel() for name, value in fields.items()}
    return table(_members(stack, np.arange(math.prod(stack))) | flat)


def line_columns(by_row: NDArray[Any], by_col: NDArray[Any], layout: Layout) -> dict[str, Any]:
    """The columns of a frame with a line for each row and each column, and their blocks."""
    *stack, n_rows = by_row.shape
    n_cols, count = by_col.shape[-1], math.prod(stack)
    sides = layout.row_labels or range(n_rows), layout.col_labels or range(n_cols)
    lines = np.tile(np.arange(n_rows + n_cols), count)
    return _members(stack, np.arange(count).repeat(n_rows + n_cols)) | {
        "side": np.array(["column", "row"], object)[(lines < n_rows).astype(int)],
        "label": _named([*sides[0], *sides[1]], lines),
        "block": np.concatenate([by_row, by_col], axis=-1).ravel(),
    }


def assignments_frame(
    columns: Any, layout: Layout, name: str, long: bool | None, log_weights: "Floats | None" = None
) -> "DataFrame":
    """``name`` is the heading for the assignments' numbers."""
    *stack, size, n_rows = columns.shape
    filled = np.ma.filled(columns, FREE).reshape(math.prod(stack) * size, n_rows)
    kept = np.arange(len(filled)) if log_weights is None else np.flatnonzero(log_weights > -np.inf)
    cols = _named(layout.col_labels, filled[kept])
    if not (layout.is_sparse if long is None else long):
        index, rows = _index(stack, range(size), name)[kept], layout.row_labels
        return _pandas().DataFrame(cols, index, rows and list(rows))
    assignment = kept.repeat(n_rows)
    fields = _members(stack, assignment // size) | {
        name: assignment % size,
        "row": _named(layout.row_labels, np.tile(np.arange(n_rows), kept.size)),
        "column": cols.ravel(),
    }
    if log_weights is not None:
        fields["log_weight"] = log_weights.ravel()[assignment]
    return table(fields)


def marginals_frame(
    marginals: tuple[Any, "Floats", "Floats"], errors: Any, layout: Layout, long: bool | None
) -> "DataFrame":
    """``errors`` is shaped like the pairs' marginals, or is None."""
    pairs, unmatched_rows, unmatched_cols = marginals
    *stack, n_rows, n_cols = pairs.shape
    if not (layout.is_sparse if long is None else long):
        cells = pairs.toarray() if layout.is_sparse else pairs
        index = _index(stack, list(layout.row_labels or range(n_rows)), None)
        names = layout.col_labels and list(layout.col_labels)
        return _pandas().DataFrame(cells.reshape(len(index), n_cols), index, names, copy=True)
    if layout.is_sparse:
        rows, cols = np.repeat(np.arange(n_rows), np.diff(pairs.indptr)), pairs.indices
        parts = [(np.zeros_like(rows), rows, cols, pairs.data)]
    else:
        parts = [(*np.indices((math.prod(stack), n_rows, n_cols)).reshape(3, -1), pairs.ravel())]
    for chances, is_row in ((unmatched_rows, True), (unmatched_cols, False)):
        members, lines = np.divmod(at := np.flatnonzero(chances), max(1, chances.shape[-1]))
        ends = lines, np.full_like(lines, FREE)
        parts.append((members, *(ends if is_row else ends[::-1]), chances.ravel()[at]))
    members, rows, cols, chances = map(np.concatenate, zip(*parts, strict=True))
    fields = _members(stack, members) | {
        "row": _named(layout.row_labels, rows),
        "column": _named(layout.col_labels, cols),
        "probability": chances,
    }
    if errors is not None:
        known = errors.data if layout.is_sparse else errors.ravel()
        fields["error"] = np.append(known, np.full(chances.size - known.size, np.nan))
    return table(fields)
