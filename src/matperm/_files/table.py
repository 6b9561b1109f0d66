"""A dense matrix from rows of cells."""

import itertools
import re
from collections.abc import Iterator

from matperm._errors import WeightsError
from matperm._files import doubts
from matperm._files.contents import Contents
from matperm._files.grid import Body, Grid, Layout, Row, Stored, filled_length
from matperm._files.layout import find_layout
from matperm._files.numbers import (
    Number,
    as_array,
    decimal_mark,
    is_missing,
    is_number,
    is_text,
    not_a_number,
    parse_number,
)
from matperm._files.options import Options

# A spreadsheet takes text that starts like this for a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"'*[=+\-@\t\r]")


def read_table(grid: Grid, options: Options) -> Contents:
    top = itertools.islice(grid.rows(), 4)
    if options.format is None and any(doubts.names_pairs(row.cells) for row in top):
        raise doubts.edge_list_error()
    layout = find_layout(grid, options)
    if layout.right <= layout.start:
        raise WeightsError("it has labels but no column of numbers; say row_labels=False")
    mark = options.decimal
    if mark is None and grid.doubts_points:
        mark = _find_mark(grid, layout)
    body = grid.read_plain(layout) if mark != "," else None
    body = body or _read_cells(grid, layout, mark or _find_mark(grid, layout), options)
    if options.empty is not None:
        doubts.check_no_blank_lines(body.values.shape, layout, grid)
    body, layout = _without_totals(body, layout, grid, options)
    if options.format is None and options.header is None and options.row_labels is None:
        doubts.check_not_pairs(body)
    doubts.check_not_labels(body, layout, grid, options)

    def place(position: int) -> str:
        row, col = divmod(position, body.values.shape[1])
        number = next(itertools.islice(_body_rows(grid, layout), row, None)).number
        return f"{grid.unit} {number}, column {layout.start + col + 1}"

    return Contents(body.values, place, None, as_labels(body.labels), as_labels(layout.header))


def as_labels(cells: list[str] | None) -> list[str] | None:
    """Plain strings, less the apostrophe that kept each from being a formula."""
    if cells is None:
        return None
    return [str(cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell) for cell in cells]


def _body_rows(grid: Grid, layout: Layout) -> Iterator[Row]:
    return (row for row in grid.rows() if row.number >= layout.first and any(row.cells))


def _find_mark(grid: Grid, layout: Layout) -> str:
    cells = (
        (f"{grid.unit} {row.number}", cell)
        for row in _body_rows(grid, layout)
        for cell in row.cells[layout.start :]
        if ("," in cell or "." in cell) and not isinstance(cell, Stored)
    )
    return decimal_mark(cells, grid.doubts_points)


def _read_cells(grid: Grid, layout: Layout, mark: str, options: Options) -> Body:
    numbers: list[Number] = []
    labels = []
    for row in _body_rows(grid, layout):
        _check_length(row, grid, layout, options)
        cells = row.cells + [""] * (layout.right - len(row.cells))
        labels.append(cells[layout.left])
        for column, cell in enumerate(cells[layout.start : layout.right], layout.start):
            number = parse_number(cell, "." if isinstance(cell, Stored) else mark)
            if number is None:
                if options.empty is None or not is_missing(cell):
                    raise WeightsError(
                        f"{grid.unit} {row.number}, column {column + 1}: "
                        f"{not_a_number(cell, mark)}; {_remedy(row, column, layout)}"
                    )
                number = float(options.empty)
            numbers.append(number)
    values = as_array(numbers).reshape(len(labels), -1)
    return Body(values, labels if layout.has_labels else None)


def _check_length(row: Row, grid: Grid, layout: Layout, options: Options) -> None:
    is_short = len(row.cells) < layout.right and options.empty is None
    if any(row.cells[: layout.left]):
        raise WeightsError(f"{grid.unit} {row.number} starts further left than the rows above it")
    if is_short or filled_length(row) > layout.right:
        length = len(row.cells) if is_short else filled_length(row)
        remedies = ["correct it", "say empty=0 to fill out short rows"]
        remedies += [f"skip={row.number} if it is a title"] * (row.number == layout.first)
        raise WeightsError(
            f"{grid.unit} {row.number} has {length} cell{'s' * (length != 1)}, but other rows have "
            f"{layout.right}; {', or '.join(remedies[: 1 if options.empty is not None else None])}"
        )


def _remedy(row: Row, column: int, layout: Layout) -> str:
    cells, is_top = row.cells[layout.start : layout.right], row.number == layout.first
    if is_top and any(map(is_text, cells)) and 2 * sum(map(is_number, cells)) < len(cells):
        header = "header=True if the row holds labels, or " * (layout.header is None)
        return f"say {header}skip={row.number} to start below it"
    if is_missing(row.cells[column]):
        return "fill it in, or give such cells a value, as in empty=0"
    if column == layout.left:
        header = " (and header=True if the row does)" * (is_top and layout.header is None)
        return f"correct it, or say row_labels=True if the column holds labels{header}"
    if is_top and layout.header is None:
        return "correct it, or say header=True if the row holds labels"
    return "correct it" + " (only the first column may hold text)" * is_top


def _without_totals(
    body: Body, layout: Layout, grid: Grid, options: Options
) -> tuple[Body, Layout]:
    labels, names = body.labels, layout.header
    last_row = bool(labels and doubts.is_total(labels[-1]))
    last_col = bool(names and doubts.is_total(names[-1]))
    if options.totals is False or not (last_row or last_col):
        return body, layout
    if options.totals is None:
        *_, last = _body_rows(grid, layout)
        raise WeightsError(
            f"{f'{grid.unit} {last.number}' if last_row else f'column {layout.right}'} is labelled "
            "as a total; say totals=True to leave totals out, or totals=False if it holds weights"
        )
    rows, cols = slice(-1 if last_row else None), slice(-1 if last_col else None)
    return (
        Body(body.values[rows, cols], labels and labels[rows]),
        layout._replace(header=names and names[cols]),
    )
