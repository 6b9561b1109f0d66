"""A dense matrix from rows of cells."""

import functools
import itertools
import re

from matperm._errors import WeightsError
from matperm._files import doubts
from matperm._files.body import read_body, row_name
from matperm._files.contents import Contents
from matperm._files.grid import Body, Grid, Layout, Row
from matperm._files.layout import find_layout
from matperm._files.numbers import is_missing, is_number, is_text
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
    body = read_body(grid, layout, options, functools.partial(_remedy, layout))
    if options.empty is not None:
        doubts.check_no_blank_lines(body.values.shape, layout, grid)
    body, layout = _without_totals(body, layout, grid, options)
    if options.format is None and options.header is None and options.row_labels is None:
        doubts.check_not_pairs(body)
    doubts.check_not_labels(body, layout, grid, options)

    def place(position: int) -> str:
        row, col = divmod(position, body.values.shape[1])
        return f"{row_name(grid, layout, row)}, column {layout.start + col + 1}"

    return Contents(body.values, place, None, as_labels(body.labels), as_labels(layout.header))


def as_labels(cells: list[str] | None) -> list[str] | None:
    """Plain strings, less the apostrophe that kept each from being a formula."""
    if not cells:
        return None
    return [str(cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell) for cell in cells]


def _remedy(layout: Layout, row: Row, column: int | None) -> str:
    cells, is_top = row.cells[layout.start : layout.right], row.number == layout.first
    if column is None:
        filling = ", or say empty=0 to fill out short rows" * (len(row.cells) < layout.right)
        return f"correct it{filling}" + f", or say skip={row.number} if it is a title" * is_top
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
        line = row_name(grid, layout, len(labels) - 1) if last_row else f"column {layout.right}"
        raise WeightsError(
            f"{line} is labelled as a total; say totals=True to leave totals out, or totals=False "
            "if it holds weights"
        )
    rows, cols = slice(-1 if last_row else None), slice(-1 if last_col else None)
    layout = layout._replace(header=names and names[cols])
    return Body(body.values[rows, cols], labels[rows]), layout
