"""The numbers and labels of a grid whose layout is known: a table, or a list of pairs."""

import itertools
from collections.abc import Callable
from typing import Any

from matperm._errors import WeightsError
from matperm._files.grid import Body, Grid, Layout, Row, filled_length
from matperm._files.numbers import as_array, decimal_mark, is_missing, not_a_number, parse_number
from matperm._files.options import Options

# What to do about a row's cell in this column or, for None, about the row's length.
Remedy = Callable[[Row, int | None], str]


def read_body(grid: Grid, layout: Layout, options: Options, remedy: Remedy) -> Body:
    if body := read_with_points(grid, layout, options):
        return body
    mark = options.decimal or _find_mark(grid, layout)
    if (mark == "," or grid.doubts_points) and (body := grid.read_plain(layout, mark)):
        return body

    def number_in(cell: str) -> Any:
        if options.empty is not None and is_missing(cell):
            return float(options.empty)
        return parse_number(cell, mark)

    numbers, labels = [], []
    for row in grid.filled_rows(layout.first):
        if fault := _wrong_length(row, layout, options):
            raise WeightsError(f"{grid.unit} {row.number} {fault}; {remedy(row, None)}")
        cells = row.cells + [""] * (layout.right - len(row.cells))
        parsed = list(map(number_in, cells[layout.start : layout.right]))
        if None in parsed:
            column = layout.start + parsed.index(None)
            raise WeightsError(
                f"{grid.unit} {row.number}, column {column + 1}: "
                f"{not_a_number(cells[column], mark)}; {remedy(row, column)}"
            )
        numbers += parsed
        labels += cells[layout.left : layout.start]
    width = layout.right - layout.start
    return Body(as_array(numbers).reshape(len(numbers) // max(width, 1), width), labels)


def read_with_points(grid: Grid, layout: Layout, options: Options) -> Body | None:
    """The body, if it holds only plain numbers and nothing puts their points in doubt."""
    is_clear = options.decimal != "," and not grid.doubts_points
    return grid.read_plain(layout, ".") if is_clear else None


def row_name(grid: Grid, layout: Layout, index: int) -> str:
    """Where the body's row with this index stands in the file."""
    row = next(itertools.islice(grid.filled_rows(layout.first), index, None))
    return f"{grid.unit} {row.number}"


def _find_mark(grid: Grid, layout: Layout) -> str:
    cells = (
        (f"{grid.unit} {row.number}", cell)
        for row in grid.filled_rows(layout.first)
        for cell in row.cells[layout.start :]
        if "," in cell or "." in cell
    )
    return decimal_mark(cells, grid.doubts_points)


def _wrong_length(row: Row, layout: Layout, options: Options) -> str | None:
    if any(row.cells[: layout.left]):
        return "starts further left than the rows above it"
    is_short = len(row.cells) < layout.right and options.empty is None
    length = len(row.cells) if is_short else filled_length(row.cells)
    if is_short or length > layout.right:
        return f"has {length} cell{'s' * (length != 1)} where {layout.right} are expected"
    return None
