"""Rows of cells, whether they come from text, a spreadsheet or JSON."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Stored(str):
    """A cell that its file holds as a number, so that its decimal mark is never in doubt."""


class Row(NamedTuple):
    number: int  # From 1, as an editor shows it
    cells: list[str]  # Stripped


class Layout(NamedTuple):
    """Where a table's matrix stands among its cells."""

    header: list[str] | None  # One name for each column of the matrix
    first: int  # The number of the first row of the matrix
    left: int  # Columns before this one are blank
    has_labels: bool  # Whether column ``left`` holds the row labels
    right: int  # Columns from this one on are blank
    length: int  # How many cells a row usually has

    @property
    def start(self) -> int:
        """The first column of the matrix."""
        return self.left + self.has_labels


class Body(NamedTuple):
    values: NDArray[Any]
    labels: list[str] | None


class Grid(NamedTuple):
    rows: Callable[[], Iterator[Row]]
    unit: str = "line"  # What messages call a row
    # Semicolons mark the countries where 1.234 is a thousand.
    doubts_points: bool = False
    # Reads a body of plain numbers in one quick pass, or gives None.
    read_plain: Callable[[Layout], Body | None] = lambda layout: None


def filled_length(row: Row) -> int:
    """How many cells a row has, less the blank ones at its end."""
    length = len(row.cells)
    while length and not row.cells[length - 1]:
        length -= 1
    return length
