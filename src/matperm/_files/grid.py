"""Rows of cells from text, a sheet or JSON, and the numbers and labels in them."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._files import numbers
from matperm._files.options import Options

# A spreadsheet takes text that starts like this for a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
_HAS_MARK = re.compile("[.,]")


class Row(NamedTuple):
    number: int  # From 1, as an editor shows it
    cells: list[str]  # Stripped

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def left(self) -> int:
        """The first column that is not blank."""
        return next(k for k, cell in enumerate(self.cells) if cell)

    @property
    def right(self) -> int:
        """The column after the last that is not blank."""
        return next((k for k in range(len(self.cells), 0, -1) if self.cells[k - 1]), 0)

    @property
    def has_number(self) -> bool:
        return any(map(numbers.is_number, filter(None, self.cells)))


class Layout(NamedTuple):
    """Where the body stands. Other columns are skipped between ``left`` and ``right``."""

    first: int  # The number of its first row
    labels: list[int]  # The columns of labels
    values: list[int]  # The columns of numbers
    left: int
    right: int
    length: int  # How many cells a row usually has, with blank margins


class Body(NamedTuple):
    values: NDArray[Any]
    labels: list[str]  # Row after row


class Grid(NamedTuple):
    rows: Callable[[], Iterator[Row]]
    # This reads a body of plain numbers with the given decimal mark in one pass, or gives None.
    read_plain: Callable[[Layout, str], Body | None]
    unit: str = "line"  # What messages call a row
    # Semicolons between cells mark the countries where 1.234 is a thousand.
    doubts_points: bool = False
    # Where blanks part the cells, a short row does not show which cell it lacks.
    is_spaced: bool = False
    # These lines start with # or %, and are left out, but have the form of the rows.
    commented: Sequence[Row] = ()
    with_commented: Callable[[], "Grid"] | None = None

    def filled_rows(self, first: int = 1) -> Iterator[Row]:
        return (row for row in self.rows() if row.number >= first and any(row.cells))

    def place(self, layout: Layout, index: int) -> str:
        """Where the body's row with this index stands in the file."""
        row = next(itertools.islice(self.filled_rows(layout.first), index, None))
        return f"{self.unit} {row.number}"


# This gives the advice for a row's cell in a column or, for None, for the row's length.
Remedy = Callable[[Row, int | None], str]


def read_body(grid: Grid, layout: Layout, options: Options, remedy: Remedy) -> Body:
    if body := read_with_points(grid, layout, options):
        return body
    with_marks = (
        (f"{grid.unit} {row.number}", cell)
        for row in grid.filled_rows(layout.first)
        if _HAS_MARK.search("".join(row.cells))
        for cell in map(row.cell, layout.values)
        if "," in cell or "." in cell
    )
    mark = options.decimal or numbers.decimal_mark(with_marks, grid.doubts_points)
    if (mark == "," or grid.doubts_points) and (body := grid.read_plain(layout, mark)):
        return body
    rows = list(grid.filled_rows(layout.first))
    faults = (k for k, row in enumerate(rows) if _wrong_length(row, layout, options))
    count, width = next(faults, len(rows)), len(layout.values)
    is_value = np.isin(range(layout.right), layout.values).tolist()
    cells: list[str] = []
    for row in rows[:count]:
        cells += itertools.compress(row.cells + [""] * (layout.right - len(row.cells)), is_value)

    def number_in(cell: str) -> Any:
        if options.empty is not None and numbers.is_missing(cell):
            return float(options.empty)
        return numbers.parse_number(cell, mark)

    if (values := numbers.plain_floats(cells, mark, options.empty)) is None:
        parsed = list(map(functools.lru_cache(typed=True)(number_in), cells))
        if None in parsed:
            at = parsed.index(None)
            row, column = rows[at // width], layout.values[at % width]
            cause = numbers.not_a_number(cells[at], mark) + "; " + remedy(row, column)
            raise WeightsError(f"{grid.unit} {row.number}, column {column + 1}: " + cause)
        values = numbers.as_array(parsed)
    if count < len(rows):
        row, fault = rows[count], _wrong_length(rows[count], layout, options)
        raise WeightsError(f"{grid.unit} {row.number} {fault}; " + remedy(row, None))
    return Body(values.reshape(count, width), [row.cell(k) for row in rows for k in layout.labels])


def read_with_points(grid: Grid, layout: Layout, options: Options) -> Body | None:
    """The body, if it holds only plain numbers and nothing puts their points in doubt."""
    is_clear = options.decimal != "," and not grid.doubts_points
    return grid.read_plain(layout, ".") if is_clear else None


def _wrong_length(row: Row, layout: Layout, options: Options) -> str | None:
    if any(row.cells[: layout.left]):
        return "starts further left than the rows above it"
    is_short = len(row.cells) < layout.right and options.empty is None
    if is_short or any(row.cells[layout.right :]):
        length = len(row.cells) if is_short else row.right
        return f"has {length} cell{'s' * (length != 1)} where {layout.right} are expected"
    return None


def as_labels(cells: list[str]) -> list[str] | None:
    """Plain strings, less the apostrophe that kept each from being a formula."""
    labels = [str(cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell) for cell in cells]
    return labels or None


def typed_grid(rows: list[list[Any]], skip: int, text: str = "") -> Grid:
    """Cells that come with their types. A number may be the bytes that spell it in ``text``."""

    def text_rows() -> Iterator[Row]:
        for number, cells in enumerate(rows[skip:], skip + 1):
            yield Row(number, list(map(text_of, cells)))

    def read_plain(layout: Layout, mark: str) -> Body | None:
        body = rows[layout.first - 1 :]
        is_value = np.isin(range(layout.right), layout.values).tolist()
        margins = (cell for row in body for cell in row[: layout.left] + row[layout.right :])
        if min(map(len, body)) < layout.right or any(map(text_of, margins)):
            return None
        entries = [list(itertools.compress(row, is_value)) for row in body]
        if not set(map(type, itertools.chain.from_iterable(entries))) <= {float, int, bool, bytes}:
            return None
        values = np.array(entries, float)
        labels = [text_of(row[k]) for row in body for k in layout.labels]
        return Body(values, labels) if numbers.floats_suffice(values, text) else None

    return Grid(text_rows, read_plain, "row")


def text_of(cell: Any) -> str:
    if isinstance(cell, bytes):
        return numbers.Stored(cell.decode())
    if isinstance(cell, int | float):
        return numbers.Stored(repr(float(cell)).removesuffix(".0"))
    return "null" if cell is None else str(getattr(cell, "value", cell)).strip()
