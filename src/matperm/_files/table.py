"""Find a dense matrix among a table's titles, header, row labels and blank margins."""

import dataclasses
import functools
import itertools
import statistics
from collections.abc import Iterator, Sequence

from matperm._errors import WeightsError, option
from matperm._files import ambiguity
from matperm._files.contents import Contents
from matperm._files.grid import Grid, Layout, Row, as_labels, read_body
from matperm._files.numbers import is_missing, is_number, is_text, parse_number
from matperm._files.options import Options, choice

_ROWS_SEEN = 12


def read_table(grid: Grid, options: Options) -> Contents:
    if options.format is None:
        ambiguity.check_header(itertools.islice(grid.rows(), 4))
    rows = [row for row in grid.commented if row.has_number or options.comments is False]
    if not (rows and grid.with_commented):
        return _read(grid, options)
    # Lines that look like both comments and rows are whichever leaves a square matrix.
    contents = _read(grid.with_commented(), options)
    height, width = contents.shape
    if options.comments is False or height == width:
        return contents
    if height - len(rows) == width:
        return _read(grid, options)
    raise ambiguity.comment_error(rows[0])


def _read(grid: Grid, options: Options) -> Contents:
    if options.pattern:
        grid, options = _with_marks_as_ones(grid, options)
    if options.empty is not None:  # Several steps then pass over all the rows.
        grid = grid._replace(rows=list(grid.rows()).__iter__)
    layout, header = _find_layout(grid, options)
    if not layout.values:
        raise WeightsError("it has no column of numbers after its labels")
    remedy = functools.partial(_remedy, grid, layout, options)
    table = ambiguity.Table(*read_body(grid, layout, options, remedy), header, grid, layout)
    table = ambiguity.resolved(table, options)

    def place(position: int) -> str:
        row, col = divmod(position, table.values.shape[1])
        return f"{grid.place(table.layout, row)}, column {table.layout.values[col] + 1}"

    return Contents(table.values, place, None, as_labels(table.labels), as_labels(table.header))


def _find_layout(grid: Grid, options: Options) -> tuple[Layout, list[str]]:
    """Where the body stands, and the names of its columns of numbers, if it has them."""
    rows = list(_top_rows(grid, options))
    if not (numbered := [row for row in rows if row.has_number]):
        remedy = option(format="edges") + ", and for a grid of marks " + option(pattern=True)
        cause = "it holds no numbers; for pairs of names say " + remedy
        raise WeightsError(cause if rows else "it is empty")
    length = max(statistics.multimode(len(row.cells) for row in numbered))
    # Where cells may be empty, a row of unusual length may be the only one that is full.
    usual = [row for row in numbered if len(row.cells) == length]
    if options.empty is not None:
        others = (row for row in numbered if len(row.cells) != length)
        usual += [row for row in others if not any(map(is_text, row.cells[1:]))]
    left, right = min(row.left for row in numbered), max(row.right for row in usual)
    header, body = _split_at_header(rows, left, right, grid, options)
    if not body:
        raise WeightsError("no rows follow the header; if it is none, say " + option(header=False))
    names = header.cells if header else []
    if header and _lacks_corner(header, body, left, right):
        names = ["", *names]
    elif header and len(names) <= length:
        # A name keeps a column that has no numbers.
        left, right = min(left, header.left), max(right, header.right)
    if header and (named := Row(0, names).right) != right and (named > right or len(names) < right):
        raise WeightsError(
            f"{grid.unit} {header.number} names {named} columns, but the rows below have {right}; "
            "correct it"
        )
    if not (columns := options.kept(left, right)):
        raise WeightsError(option(skip_cols=...) + " leaves no column")
    has_labels, side = options.row_labels, _column(body, columns[0])
    if has_labels is None:
        corner, *rest = [names[k] for k in columns] if header else ["0"]
        is_corner = not is_number(corner) and (not corner or _are_same_ids(rest, side))
        has_labels = (is_corner and bool(rest)) or _mostly_text(side)
    labels, values = columns[:has_labels], columns[has_labels:]
    layout = Layout(body[0].number, labels, values, left, right, length)
    return layout, [names[k] for k in values] if header else []


def _top_rows(grid: Grid, options: Options) -> Iterator[Row]:
    """Enough rows to see the layout. Where cells may be empty, only all of them show the width."""
    seen = 0
    for row in grid.filled_rows():
        yield row
        if options.empty is None and (seen := seen + row.has_number) == _ROWS_SEEN:
            return


def _split_at_header(
    rows: list[Row], left: int, right: int, grid: Grid, options: Options
) -> tuple[Row | None, list[Row]]:
    """The header is a row of words above the numbers, or else a top row with an odd corner."""
    is_labelled = is_text(rows[-1].cell(left))
    gaps = [below.number - row.number for row, below in itertools.pairwise(rows)]
    is_first_apart = len(gaps) > 1 and gaps[0] > gaps[-1]

    def is_words(row: Row) -> bool:
        """Whether this cannot be a row of the matrix, not even a faulty one."""
        words = sum(map(is_text, filter(None, row.cells)))
        if row.has_number and (row.right == right or not is_text(row.cells[row.left])):
            # A title with a number in it is mostly words, and a blank line sets it apart.
            return row is rows[0] and is_first_apart and 2 * words > row.right + is_labelled
        return words > is_labelled or (
            not row.has_number and words > 0 and row.right - row.left < max(2, right - left)
        )

    def is_header(row: Row) -> bool:
        is_wide = row.right >= right or _lacks_corner(row, rows[len(above) :], left, right)
        is_long_title = len(row.cells) > len(rows[-1].cells) and row.right > right
        names = row.cells[min(left + 1, right - 1) : row.right]
        return is_wide and all(names) and not is_long_title and not row.has_number

    above = list(itertools.takewhile(is_words, rows))
    if headers := [k for k, row in enumerate(above) if is_header(row)]:
        if options.header is False:
            return None, rows[headers[0] :]
        # Of two such rows, one that repeats itself holds units or the names of groups.
        best = max(reversed(headers), key=lambda k: len(set(above[k].cells)))
        return above[best], rows[headers[-1] + 1 :]
    body = rows[len(above) :]
    if options.header is None and len(body) > 1:
        has_header = _has_header_corner(body[0], body[1:], left, right, options)
        if has_header is None:
            place = f"{grid.unit} {body[0].number}"
            raise WeightsError(
                f"{place} starts with an empty cell, and may be labels" + choice("header")
            )
        options = dataclasses.replace(options, header=has_header)
    return (body[0], body[1:]) if options.header and body else (None, body)


def _has_header_corner(
    top: Row, below: list[Row], left: int, right: int, options: Options
) -> bool | None:
    """Whether the top row's corner shows it to be a header, or None if that is in doubt."""
    side = _column(below, left)
    if _lacks_corner(top, below, left, right):
        return _counts(top.cells[: right - 1])
    corner, *names = map(top.cell, range(left, right))
    if not all(names + side) or is_number(corner):
        return False
    if _mostly_text(side):
        return not corner
    is_framed = _are_same_ids(names, side)
    if corner:
        return is_framed and is_text(corner)
    return True if is_framed and options.empty is None else None


def _lacks_corner(header: Row, below: Sequence[Row], left: int, right: int) -> bool:
    """R, and pandas when it prints, give the column of row labels no cell in the header."""
    side = _column([row for row in below if row.right == right], 0)
    if left or header.left or header.right != right - 1 or not side:
        return False
    # A title may have just so many words, so numbers need more to show that they are labels.
    is_clear = right > 2 and (len(side) > 2 or _counts(header.cells)) and len(side) != right
    is_labels = _mostly_text(side) or (is_clear and _counts(side))
    return is_labels and len(header.cells) != len(below[-1].cells)


def _column(rows: Sequence[Row], index: int) -> list[str]:
    return [row.cell(index) for row in rows]


def _are_same_ids(names: list[str], side: list[str]) -> bool:
    """Whether a header and the top of the first column list the same IDs, or both count up."""
    agree = side == names[: len(side)] or (_counts(names) and _counts(side))
    return agree and len(set(side)) == len(side) > 1


def _mostly_text(cells: list[str]) -> bool:
    return sum(map(is_text, cells)) > sum(map(is_number, cells))


def _counts(cells: list[str]) -> bool:
    """Whether these are 0, 1, 2, ... or 1, 2, 3, ..."""
    return any(cells == [str(k + first) for k in range(len(cells))] for first in (0, 1))


def _with_marks_as_ones(grid: Grid, options: Options) -> tuple[Grid, Options]:
    """Where one mark, such as ``x``, is all that stands among blanks, it is 1 and they are 0."""
    top = list(itertools.islice(grid.filled_rows(), _ROWS_SEEN))
    words = [cell.lower() for row in reversed(top) for cell in row.cells[1:] if is_text(cell)]
    if not words or any(map(parse_number, top[-1].cells[1:])):
        return grid, options
    mark, left, rows = statistics.mode(words), min(row.left for row in top), [*grid.filled_rows()]

    def others(cells: list[str]) -> set[str]:
        return {cell.lower() for cell in cells if not is_missing(cell)} - {"0", mark}

    def is_title(row: Row) -> bool:
        return row.right == left + 1 and bool(others(row.cells)) and row is not rows[-1]

    top_row, *body = itertools.dropwhile(is_title, rows)
    names = top_row.cells[left + 1 :]
    has_header = options.header
    if has_header is None:
        has_header = bool(others(names)) and not (
            top_row.cell(left) and mark in map(str.lower, names)
        )
    body = body if has_header else [top_row, *body]
    if not body or any(others(row.cells[left + 1 :]) for row in body):
        return grid, options
    has_labels = (
        bool(others(_column(body, left))) if options.row_labels is None else options.row_labels
    )
    start = left + has_labels

    def with_ones(row: Row) -> Row:
        ones = ["1" if cell.lower() == mark else cell or "0" for cell in row.cells[start:]]
        is_body = row.number >= body[0].number and any(row.cells)
        return Row(row.number, row.cells[:start] + ones) if is_body else row

    options = dataclasses.replace(options, empty=0, header=has_header, row_labels=has_labels)
    return Grid(lambda: map(with_ones, grid.rows()), lambda *_: None, grid.unit), options


def _remedy(grid: Grid, layout: Layout, options: Options, row: Row, column: int | None) -> str:
    """Name an option only where the rest of the table shows that it leaves a matrix."""
    rows = list(grid.filled_rows(layout.first))
    if column and column != layout.left and len(rows) > 1 and _mostly_text(_column(rows, column)):
        is_list = len(layout.values) <= 4 - len(layout.labels)
        pairs = "if each line is a pair, " + ambiguity.SAY_PAIRS + "; " if is_list else ""
        return pairs + "to leave that column out, say " + options.skipping(column)
    if column is not None and is_missing(row.cells[column]):
        return "fill it in, or give such cells a value, as in " + option(empty=0)
    below, remedy, shape = rows[1:], "correct it", (len(rows) - 1, len(layout.values))
    if column == layout.left:
        remedy += ", or say " + option(row_labels=True) + " if the column holds labels"
    is_regular = len({len(other.cells) for other in below}) == 1
    is_regular &= not any(is_text(other.cell(k)) for other in below for k in layout.values)
    if column is None and len(row.cells) < layout.right and not grid.is_spaced:
        remedy += ", or say " + option(empty=0) + " to fill out short rows"
    if row == rows[0] and is_regular:
        is_words = 2 * sum(is_text(row.cell(k)) for k in layout.values) >= len(layout.values)
        if column is not None and is_words and options.header is None:
            remedy += ", or say " + option(header=True) + " if the row holds labels"
        is_title = is_words if column is not None else any(map(is_text, row.cells))
        if is_title or {*row.cells} == {*map(str, shape)}:
            remedy += ", or say " + option(skip=row.number) + " if it is a title"
    return remedy
