"""The rules for tables that have two readings with different answers. docs/files.md states them."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError, option
from matperm._files.contents import repeated_pairs
from matperm._files.grid import Grid, Layout, Row
from matperm._files.numbers import are_whole, is_number
from matperm._files.options import Options, choice

SAY_PAIRS = (
    "say "
    + option(bipartite=True)
    + " for rows and columns, or "
    + option(format="edges")
    + " for the edges of a graph"
)
_MAY_BE_PAIRS = (
    "it may be a list of pairs; " + SAY_PAIRS + "; for a matrix say " + option(format="table")
)
_PAIR_NAMES = {
    *(("source", "target"), ("src", "dst"), ("from", "to"), ("u", "v"), ("i", "j")),
    *(("row", "col"), ("row", "column"), ("node1", "node2")),
}
_TOTAL = re.compile(r"((grand|row|col|column) )?(totals?|sum):?", re.IGNORECASE)


class Table(NamedTuple):
    values: NDArray[Any]
    labels: list[str]
    header: list[str]
    grid: Grid
    layout: Layout

    @property
    def is_bare_square(self) -> bool:
        return len(self.values) == self.values.shape[1] and not (self.labels or self.header)

    @property
    def floats(self) -> NDArray[Any]:
        """The rules need only rough values, even of numbers that no float holds."""
        is_exact = self.values.dtype == object
        return np.asarray(self.values.clip(-1e300, 1e300) if is_exact else self.values, float)


def names_pairs(names: Sequence[str]) -> bool:
    """Whether a header is one that programs write above an edge list."""
    return 2 <= len(names) <= 3 and (names[0].lower(), names[1].lower()) in _PAIR_NAMES


def check_header(top: Iterable[Row]) -> None:
    if any(names_pairs(row.cells) for row in top):
        raise WeightsError(_MAY_BE_PAIRS)


def comment_error(row: Row) -> WeightsError:
    question = f"line {row.number} ({row.cells[0]!r}) looks like a row, but may be a comment"
    return WeightsError(question + choice("comments"))


def resolved(table: Table, options: Options) -> Table:
    """The table without its totals. Raises ``WeightsError`` where an option must choose."""
    if options.empty is not None:
        _check_blank_lines(table)
    if table.is_bare_square and not options.totals:
        return table
    with np.errstate(all="ignore"):
        if options.format is None:
            _check_pairs(table, options)
        _check_shape(table, options)
        if options.totals is not False:
            table = _without_totals(table, options)
        if not table.is_bare_square and min(table.values.shape) > 1:
            _check_labels(table, options)
    return table


def _check_pairs(table: Table, options: Options) -> None:
    """In a list of pairs, two columns hold names that repeat, while their pairs do not."""
    values, labels = table.floats, table.labels
    rows, width = values.shape
    repeats = 1 < len(set(labels)) < len(labels)
    is_indexed = all(map(is_number, labels[:1]))
    if not (repeats or rows + is_indexed > width) or np.isin(values[:1000], (0, 1)).all():
        return
    columns = [np.unique(labels, return_inverse=True)[1]] * repeats + list(values.T[:3])
    keys = [np.unique(c, return_inverse=True)[1] for c in columns if are_whole(c)][:3]
    is_narrow = repeats + width <= 3
    for place, (one, other) in enumerate(itertools.pairwise(keys)):
        sizes = int(one.max()) + 1, int(other.max()) + 1
        again = repeated_pairs(one, other)[0].size
        both_repeat = min(sizes) > 1 and max(sizes) < rows
        is_sorted = (np.diff(one.astype(np.int64) * rows + other) > 0).all()
        if both_repeat and not again and (sizes[0] * sizes[1] == rows or is_sorted):
            raise WeightsError(_MAY_BE_PAIRS)
        # Two names and a weight need less evidence, unless each row has a name of its own.
        if place == 0 and is_narrow and again < rows / 10:
            is_long = rows >= width + 2 and options.header is None and options.row_labels is None
            if repeats or (is_indexed and both_repeat and rows > width) or (is_long and not labels):
                raise WeightsError(_MAY_BE_PAIRS)


def _check_shape(table: Table, options: Options) -> None:
    """A tall table may be a matrix below its sizes, or several matrices between blank lines."""
    (rows, width), first = table.values.shape, table.layout.first
    is_bare = options.header is None and not (table.header or table.labels)
    if is_bare and table.values[0].tolist() == [rows - 1, width]:
        question = f"{table.grid.unit} {first} may give the sizes; say " + option(skip=first)
        raise WeightsError(question + " if so, or " + option(header=False) + " if not")
    if options.format is None and width == 1 < rows:
        cells = ("".join(row.cells) for row in table.grid.filled_rows(first))
        if all(len(cell) == rows and not cell.strip("01") for cell in cells):
            raise WeightsError("it may be a square of digits; put a space or comma between them")
    if options.format is None and 1 < width < rows <= 10_000 and rows % width == 0:
        numbers = [row.number for row in table.grid.filled_rows(table.layout.first)]
        gaps = np.flatnonzero(np.diff(numbers) > np.diff(numbers).min()) + 1
        if gaps.tolist() == list(range(width, rows, width)):
            raise WeightsError(
                f"it may hold {rows // width} matrices, one below another; save each in its own "
                "file, or say " + option(format="table") + " if they are one"
            )


def _without_totals(table: Table, options: Options) -> Table:
    """A first or last line may be a total if the sums match."""
    values = table.floats
    # This maps an axis and an end to the evidence. Two matching cells are too many for chance.
    found: dict[tuple[int, int], int] = {}
    for axis, lines, names in ((0, values, table.labels), (1, values.T, table.header)):
        if names and _TOTAL.fullmatch(names[-1]):
            found[axis, -1] = 2
        # The first line may be IDs, which a total leaves out, and a mean or share may follow it.
        for end, terms in ((-1, lines[:-1]), (-1, lines[1:-1]), (-2, lines[:-2]), (0, lines[1:])):
            matches = _matches(lines[end], terms) if len(terms) > 1 else None
            # Sums that only copy a term count on a last line with a label, and nowhere else.
            if matches or (matches == 0 and names and end == -1):
                found.setdefault(
                    (axis, end), matches + 2 * (len(lines) - max(1, -end) == lines.shape[1])
                )
    if not found or sum(found.values()) < (0 if options.totals else 2):
        return table
    layout = table.layout
    if options.totals is None:
        axis, end = max(found, key=found.__getitem__)
        row = table.grid.place(layout, end % len(values))
        line = f"column {layout.values[end] + 1}" if axis else row
        raise WeightsError(f"{line} may be a total of the others" + choice("totals"))
    # Each axis loses the lines at one end only, since a second match there is chance.
    kept = {-1: slice(0, -1), -2: slice(0, -2), 0: slice(1, None)}
    rows, cols = (next((kept[e] for e in kept if (a, e) in found), slice(0, None)) for a in (0, 1))
    layout = layout._replace(first=layout.first + rows.start, values=layout.values[cols])
    return Table(
        table.values[rows, cols], table.labels[rows], table.header[cols], table.grid, layout
    )


def _matches(line: NDArray[Any], terms: NDArray[Any]) -> int | None:
    """How many cells are sums or means that copy none of their terms; None if one is neither."""
    sums = terms.sum(0)
    # Rounding may not explain more than a fifth of a sum, or a hundredth of a mean.
    for count, share in ((1, 0.2), (len(terms), 0.01)):
        error = np.abs(sums / count - line)
        if line.any() and (error <= share * np.abs(line)).all():
            rounding = (_last_digit(line) + _last_digit(terms) * len(terms) / count) / 2
            matches = int((terms != line).all(0).sum())
            if (error <= rounding + 1e-6 * np.abs(line)).all() and (matches or count == 1):
                return matches
    return None


def _last_digit(values: NDArray[Any]) -> float:
    """The unit that these were rounded to, from 1 down."""
    return next((10.0**-k for k in range(9) if (np.round(values, k) == values).all()), 0.0)


def _check_labels(table: Table, options: Options) -> None:
    """The first row, or any column, may be numbers that name the lines."""
    values, layout = table.floats, table.layout
    if options.header is None and not table.header and _are_ids(values, 0, bool(table.labels)):
        line = f"{table.grid.unit} {layout.first} ({_start(values[0])})"
        raise WeightsError(f"{line} may be column labels" + choice("header"))
    if options.row_labels is False:
        return
    # This screen keeps wide matrices quick: IDs count up, are large, or are among fractions.
    top, is_open = values[:8], options.row_labels is None and not table.labels
    may_be = (np.diff(top, axis=0) == 1).all(0) | (top.min(0) > max(9, np.median(top)))
    may_be |= (top % 1 == 0).all(0) & top.any(0) & (np.mean(top % 1 > 0) > 0.25)
    k = next((k for k in np.flatnonzero(may_be).tolist() if _are_ids(values.T, k, False)), None)
    if is_open and not k and _are_ids(values.T, 0, bool(table.header)):
        question = f"the first column ({_start(values[:, 0])}) may be row labels"
        raise WeightsError(question + choice("row_labels"))
    if k is not None and options.skip_cols is None:
        question = f"column {layout.values[k] + 1} ({_start(values[:, k])}) may be IDs"
        raise WeightsError(question + choice("skip_cols", [layout.values[k] + 1], []))


def _are_ids(lines: NDArray[Any], index: int, lacks_labels: bool) -> bool:
    """Whole numbers are taken for IDs on one strong sign, or on two weak ones."""
    line, size = lines[index], lines.shape[1]
    # If the second line is IDs, the first may be so too.
    leaves_square = len(lines) - size in (1, 1 + (index == 1))
    if not are_whole(line) or (size < 3 and not leaves_square):
        return False
    near = np.delete(lines[max(0, index - 4) : index + 5, :64], min(index, 4), 0)
    typical = np.sort(near.max(1))[(len(near) - 1) // 2]
    is_distinct = np.unique(line).size == size
    # Data may count up too, but then so does the next line, or the line across.
    is_pattern = (np.diff(near[min(index, 4, len(near) - 1)]) == 1).all()
    is_pattern |= index < size and np.array_equal(line, lines[:, index])
    counts = (np.diff(line) == 1).all() and not is_pattern
    among_fractions = is_distinct and np.mean(near % 1 > 0) > 0.5
    is_large = line.min() > max(2 * typical, 9)
    if (counts or among_fractions) and (size > 3 or (counts and line[0] == 0 and size == 3)):
        return True
    if is_large and is_distinct and size > 2 and line.min() > 10 * typical:
        return True
    lacks_labels &= is_distinct and line.max() > 1
    return sum(map(bool, (counts, among_fractions, is_large, leaves_square, lacks_labels))) > 1


def _start(line: NDArray[Any]) -> str:
    return ", ".join([f"{value:.15g}" for value in line[:3]] + ["..."] * (line.size > 3))


def _check_blank_lines(table: Table) -> None:
    """Where an empty cell has a value, a row or column of them may be data, not a margin."""
    (rows, cols), layout = table.values.shape, table.layout
    blank = [row.number for row in table.grid.rows() if not any(row.cells)]
    margin = 0 if table.header else layout.left + max(0, layout.length - layout.right)
    if (blank or margin) and (rows != cols or rows + len(blank) == cols + margin):
        column = f"column {1 if layout.left else layout.length}"
        raise WeightsError(
            f"{f'{table.grid.unit} {blank[0]}' if blank else column} is all empty, and may or may "
            "not be part of the matrix; write a number in one of its cells, or delete it"
        )
