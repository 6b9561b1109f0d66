"""Tables that can be read in two ways with different answers. Each check raises or passes."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._files.grid import Body, Grid, Layout
from matperm._files.options import Options

_TOTAL = re.compile(
    r"((grand|row|col|column) )?(totals?|sum|summe|gesamt|somme|σ|∑):?", re.IGNORECASE
)
_PAIR_NAMES = {
    *(("source", "target"), ("src", "dst"), ("from", "to"), ("u", "v"), ("i", "j")),
    *(("row", "col"), ("row", "column"), ("node1", "node2")),
}


def names_pairs(names: Sequence[str]) -> bool:
    """Whether a header is that of an edge list."""
    return 2 <= len(names) <= 3 and (names[0].lower(), names[1].lower()) in _PAIR_NAMES


def is_total(label: str) -> bool:
    return bool(_TOTAL.fullmatch(label))


def edge_list_error() -> WeightsError:
    return WeightsError(
        'it looks like a list of pairs; say format="edges" for the edges of a graph, '
        'bipartite=True for row-column pairs, or format="table" for a matrix'
    )


def check_not_pairs(body: Body) -> None:
    """An edge list would pass for a tall matrix of two or three columns."""
    rows, width = body.values.shape
    if not body.labels and width in (2, 3) and rows >= width + 2:
        ends = body.values[:, :2].astype(float)
        are_nodes = _are_whole(ends) and ends.min() >= 0 and ends.max() > 1
        if are_nodes and len(np.unique(ends, axis=0)) > 0.9 * rows:
            raise edge_list_error()


def check_not_labels(body: Body, layout: Layout, grid: Grid, options: Options) -> None:
    """A first row or column of numbers may be labels."""
    values, is_named = body.values, layout.header is not None
    rows, cols = values.shape
    if min(rows, cols) < 2 or values.dtype.kind == "O":
        return
    top, side, questions = values[0], values[:, 0], []
    # With labels on both sides the corner holds anything, and the shape gives no hint.
    is_framed = not is_named and not body.labels and _frame(top[1:], side[1:], values[1:, 1:])
    asks_header = options.header is None and not is_named
    asks_labels = options.row_labels is None and not body.labels
    if asks_header and (is_framed or _may_be_labels(top, values[1:], bool(body.labels))):
        questions.append(
            f"{grid.unit} {layout.first} ({_start(top)}) may be column labels: "
            "say header=True or header=False"
        )
    if asks_labels and (is_framed or _may_be_labels(side, values[:, 1:].T, is_named)):
        questions.append(
            f"the first column, from {grid.unit} {layout.first} ({_start(side)}), may be row "
            "labels: say row_labels=True or row_labels=False"
        )
    if questions:
        raise WeightsError("; ".join(questions))
    if body.labels and len(set(body.labels)) == 1 and not is_named and _counts(side):
        raise WeightsError(
            f"{grid.unit} {layout.first}: the numbers after {body.labels[0]!r} may belong to the "
            "row labels; put such labels in quotes"
        )


def _may_be_labels(line: NDArray[Any], others: NDArray[Any], is_named: bool) -> bool:
    """``others`` are the lines parallel to it; ``is_named`` says that the other side has labels."""
    if not _are_names(line):
        return False
    is_extra = len(others) == line.size
    if _counts(line) and (is_extra or line.size >= (3 if line[0] == 0 else 5)):
        return True
    if is_extra and is_named and line.max() > 1:
        return True
    return (is_extra or line.size >= 3) and _stands_out(line, others)


def _frame(top: NDArray[Any], side: NDArray[Any], inside: NDArray[Any]) -> bool:
    if top.size < 2 or side.size < 2 or not (_are_names(top) and _are_names(side)):
        return False
    if _counts(top) and _counts(side) and top[0] == side[0] <= 1:
        return True
    return _stands_out(top, inside) and _stands_out(side, inside) and inside.size > 4


def _stands_out(line: NDArray[Any], others: NDArray[Any]) -> bool:
    """Whole numbers beside fractions, or numbers like years and IDs beside small ones."""
    nearby = others[:8]
    is_among_fractions = np.mean(nearby != np.round(nearby)) > 0.5
    return bool(is_among_fractions or line.min() > max(2 * nearby.max(), 9))


def _are_whole(values: NDArray[Any]) -> bool:
    return bool(np.isfinite(values).all() and (values == np.round(values)).all())


def _are_names(line: NDArray[Any]) -> bool:
    return _are_whole(line) and line.min() >= 0 and np.unique(line).size == line.size


def _counts(line: NDArray[Any]) -> bool:
    return bool((np.diff(line) == 1).all())


def _start(line: NDArray[Any]) -> str:
    return ", ".join([f"{value:g}" for value in line[:3]] + ["..."] * (line.size > 3))


def check_no_blank_lines(shape: tuple[int, ...], layout: Layout, grid: Grid) -> None:
    """Where an empty cell has a value, a row or column of them may be data, not a margin."""
    blank = [row.number for row in grid.rows() if not any(row.cells)]
    margin = 0 if layout.header else layout.left + max(0, layout.length - layout.right)
    is_square_with_them = shape[0] + len(blank) == shape[1] + margin
    if (blank or margin) and (shape[0] != shape[1] or is_square_with_them):
        line = (
            f"{grid.unit} {blank[0]}" if blank else f"column {1 if layout.left else layout.length}"
        )
        raise WeightsError(
            f"{line} is all empty, and may or may not be part of the matrix; "
            "write a number in one of its cells, or delete it"
        )
