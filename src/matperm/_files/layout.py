"""Find a table's matrix among its titles, header, row labels and blank margins."""

import itertools
from collections import Counter
from collections.abc import Sequence

from matperm._errors import WeightsError
from matperm._files.grid import Grid, Layout, Row, filled_length
from matperm._files.numbers import is_number, is_text
from matperm._files.options import Options

_ROWS_OF_NUMBERS_SEEN = 12


def has_number(row: Row) -> bool:
    return any(map(is_number, filter(None, row.cells)))


def find_layout(grid: Grid, options: Options) -> Layout:
    rows = _top_rows(grid, options)
    numbered = [row for row in rows if has_number(row)]
    if not numbered:
        raise WeightsError(
            'it holds no numbers; for pairs of names say format="edges"' if rows else "it is empty"
        )
    lengths = Counter(len(row.cells) for row in numbered)
    length = max(lengths, key=lambda n: (lengths[n], n))
    right = max(filled_length(row.cells) for row in numbered if len(row.cells) == length)
    if options.empty is not None:
        right = max(
            filled_length(row.cells)
            for row in numbered
            if len(row.cells) == length or not any(map(is_text, row.cells[1:]))
        )
    left = min(_first_filled(row) for row in numbered)

    header, body = _split_at_names(rows, left, right)
    if options.header is False and header:
        body, header = rows[rows.index(header) :], None
    if header is None:
        is_labelled = is_text(numbered[-1].cells[left]) if numbered[-1].cells[left:] else False
        body = list(itertools.dropwhile(lambda r: _is_title(r, left, right, is_labelled), body))
        if options.header or (
            options.header is None and _is_numbering(body, left, right, grid, options)
        ):
            header, body = body[0], body[1:]
    if not body:
        raise WeightsError("no rows follow the header; if there is none, say header=False")

    names = header.cells if header else []
    if header and _lacks_corner(header, body, left, right):
        names = ["", *names]
    elif header and len(names) <= length:
        # A name keeps a column that has no numbers.
        right, left = max(right, filled_length(header.cells)), min(left, _first_filled(header))
    has_labels = options.row_labels
    if has_labels is None:
        has_labels = _has_row_labels(names[left:right], _column(body, left))
    names = names[left + has_labels : max(right, filled_length(names))]
    if header and len(names) != right - left - has_labels:
        raise WeightsError(
            f"{grid.unit} {header.number} has {len(names)} column names, but the rows below have "
            f"{right - left - has_labels} entries; correct it, or say skip={header.number}"
        )
    return Layout(body[0].number, left, left + has_labels, right, length, names if header else None)


def _top_rows(grid: Grid, options: Options) -> list[Row]:
    """Enough rows to see the layout. Where cells may be empty, only all of them show the width."""
    rows, seen = [], 0
    for row in grid.filled_rows():
        rows.append(row)
        seen += has_number(row)
        if seen == _ROWS_OF_NUMBERS_SEEN and options.empty is None:
            break
    return rows


def _first_filled(row: Row) -> int:
    return next(k for k, cell in enumerate(row.cells) if cell)


def _column(rows: Sequence[Row], index: int) -> list[str]:
    return [row.cells[index] if index < len(row.cells) else "" for row in rows]


def _split_at_names(rows: list[Row], left: int, right: int) -> tuple[Row | None, list[Row]]:
    """A header made of words, if there is one, and the rows below it."""
    found = None
    for index, row in enumerate(rows):
        length, corner = filled_length(row.cells), row.cells[_first_filled(row)]
        if has_number(row):
            if length == right or is_number(corner):
                break
            continue
        names = row.cells[min(left + 1, right - 1) : length]
        is_header = length >= right or _lacks_corner(row, rows[index + 1 :], left, right)
        is_long_title = len(row.cells) > len(rows[-1].cells) and length > right
        are_words = all(names) and any(map(is_text, names or [corner]))
        # Of two such rows, one that repeats itself holds units or the names of groups.
        is_best = found is None or len(set(row.cells[left:length])) == length - left
        if is_header and not is_long_title and are_words and is_best:
            found = index
    return (None, rows) if found is None else (rows[found], rows[found + 1 :])


def _lacks_corner(header: Row, below: Sequence[Row], left: int, right: int) -> bool:
    """R, and pandas when it prints, give the column of row labels no cell in the header."""
    if left or filled_length(header.cells) != right - 1 or not header.cells[0] or not below:
        return False
    column = _column([row for row in below if filled_length(row.cells) == right], 0)
    if not column or len(header.cells) == len(below[-1].cells):
        return False
    # A title may have just so many words, so numbers need more to show that they are labels.
    is_clear = right > 2 and (len(column) > 2 or _counts(header.cells)) and len(column) != right
    return _mostly_text(column) or (is_clear and _counts(column))


def _is_title(row: Row, left: int, right: int, is_labelled: bool) -> bool:
    """Whether a row above the matrix cannot be a faulty row of it."""
    if filled_length(row.cells) == right and has_number(row):
        return False
    cells = [cell for cell in row.cells if cell]
    words, numbers = sum(map(is_text, cells)), sum(map(is_number, cells))
    if not numbers:
        return words > 0 and len(cells) != right - left
    if numbers >= right - left - is_labelled:
        return False
    return is_text(cells[0]) and words > is_labelled


def _is_numbering(rows: list[Row], left: int, right: int, grid: Grid, options: Options) -> bool:
    """Whether the first row, though it has numbers, shows by its corner that it is a header."""
    if len(rows) < 2:
        return False
    top, column = rows[0], _column(rows[1:], left)
    if _lacks_corner(top, rows[1:], left, right):
        return _counts(top.cells[: right - 1])
    corner, *names = top.cells[left:right] or [""]
    if len(names) != right - left - 1 or not all(names) or not all(column) or is_number(corner):
        return False
    if _mostly_text(column):
        return not corner
    is_numbering = _number_both_sides(names, column)
    if corner:
        return is_numbering and is_text(corner)
    if is_numbering and options.empty is None:
        return True
    raise WeightsError(
        f"{grid.unit} {top.number} starts with an empty cell; if that {grid.unit} and the first "
        "column are labels say header=True, or else header=False with empty=0"
    )


def _has_row_labels(names: list[str], column: list[str]) -> bool:
    is_corner = len(names) > 1 and (not names[0] or _number_both_sides(names[1:], column))
    return (is_corner and not is_number(names[0])) or _mostly_text(column)


def _number_both_sides(names: list[str], column: list[str]) -> bool:
    """Whether a header and the top of the first column list the same IDs, or both count up."""
    agree = column == names[: len(column)] or (_counts(names) and _counts(column))
    return agree and len(set(column)) == len(column) > 1


def _mostly_text(cells: list[str]) -> bool:
    return any(map(is_text, cells)) and sum(map(is_text, cells)) > sum(map(is_number, cells))


def _counts(cells: list[str]) -> bool:
    """Whether these are 0, 1, 2, ... or 1, 2, 3, ..."""
    return any(cells == [str(k + first) for k in range(len(cells))] for first in (0, 1))
