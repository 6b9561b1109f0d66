"""Rows of cells, whether they come from text, a spreadsheet or JSON."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Row(NamedTuple):
    number: int  # From 1, as an editor shows it
    cells: list[str]  # Stripped


class Layout(NamedTuple):
    """Where the body stands among the cells. Its columns: blanks, labels, numbers, blanks."""

    first: int  # The number of its first row
    left: int  # The first column of labels
    start: int  # The first column of numbers
    right: int  # The first blank column after them
    length: int  # How many cells a row usually has
    header: list[str] | None = None  # One name for each column of numbers


class Body(NamedTuple):
    values: NDArray[Any]
    labels: list[str]  # Row after row


class Grid(NamedTuple):
    rows: Callable[[], Iterator[Row]]
    # Reads, in one quick pass, a body of plain numbers with this decimal mark, or gives None.
    read_plain: Callable[[Layout, str], Body | None]
    unit: str = "line"  # What messages call a row
    # Semicolons mark the countries where 1.234 is a thousand.
    doubts_points: bool = False

    def filled_rows(self, first: int = 1) -> Iterator[Row]:
        return (row for row in self.rows() if row.number >= first and any(row.cells))


def filled_length(cells: list[str]) -> int:
    """How many cells there are, less the blank ones at the end."""
    length = len(cells)
    while length and not cells[length - 1]:
        length -= 1
    return length
