"""Cells that come with their types, as those of workbooks and JSON do."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from matperm._files.grid import Body, Grid, Layout, Row
from matperm._files.numbers import Stored, floats_suffice


def stored_grid(rows: list[list[Any]], skip: int, text: str = "") -> Grid:
    """A number may still be the bytes that spell it; ``text`` is then the whole file's."""

    def text_rows() -> Iterator[Row]:
        for number, cells in enumerate(rows[skip:], skip + 1):
            yield Row(number, list(map(text_of, cells)))

    return Grid(text_rows, functools.partial(_read_plain, text, rows), "row")


def text_of(cell: Any) -> str:
    if isinstance(cell, bytes):
        return Stored(cell.decode())
    if isinstance(cell, int | float):
        return Stored(repr(float(cell)).removesuffix(".0"))
    return "null" if cell is None else str(getattr(cell, "value", cell)).strip()


def _read_plain(text: str, rows: list[list[Any]], layout: Layout, mark: str) -> Body | None:
    rows = rows[layout.first - 1 :]
    margins = (cell for row in rows for cell in row[: layout.left] + row[layout.right :])
    if min(map(len, rows)) < layout.right or any(map(text_of, margins)):
        return None
    numbers = [row[layout.start : layout.right] for row in rows]
    if not set(map(type, itertools.chain.from_iterable(numbers))) <= {float, int, bool, bytes}:
        return None
    values = np.array(numbers, float)
    labels = [text_of(cell) for row in rows for cell in row[layout.left : layout.start]]
    return Body(values, labels) if floats_suffice(values, text) else None
