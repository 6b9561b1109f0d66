"""Tables with complex numbers in their cells, as NumPy, pandas and MATLAB write them."""

import re

import numpy as np

from matperm._errors import WeightsError, option
from matperm._files.contents import Contents
from matperm._files.grid import Grid
from matperm._files.numbers import COMPLEX, PAST_COMPLEX_RANGE, is_out_of_range, quoted
from matperm._files.options import Options
from matperm._files.table import read_table

_UNIT = re.compile(r" ?\*?(?:[ij]|im)(?=\)?$)", re.IGNORECASE)
_SPACED_SIGN = re.compile(r" *([-+]) *")


def read_complex_table(grid: Grid, options: Options) -> Contents:
    """As ``read_table`` if no cell is complex. Otherwise only the options make a cell a label."""
    rows = list(grid.filled_rows())
    if not any(COMPLEX.fullmatch(cell) for row in rows for cell in row.cells):
        return read_table(grid, options)
    rows = rows[bool(options.header) :]
    span = min((row.left for row in rows), default=0), max((row.right for row in rows), default=0)
    columns = options.kept(*span)[bool(options.row_labels) :]
    values = np.empty((len(rows), len(columns)), complex)

    def place(position: int) -> str:
        row, col = divmod(position, len(columns))
        return f"{grid.unit} {rows[row].number}, column {columns[col] + 1}"

    for position, (row, col) in enumerate(np.ndindex(values.shape)):
        cell = rows[row].cell(columns[col])
        try:
            values[row, col] = value = _parse(cell) if cell else np.nan
        except ValueError:
            labels = option(header=True) + " or " + option(row_labels=True)
            cause = f"{place(position)}: {quoted(cell)} is not a number such as 1.5-2j"
            raise WeightsError(f"{cause}; correct it, or for labels say " + labels) from None
        if is_out_of_range(value, cell):
            raise WeightsError(f"{place(position)} {PAST_COMPLEX_RANGE}")
    return Contents(values, place)


def _parse(cell: str) -> complex:
    if not COMPLEX.fullmatch(cell):
        return float(cell)
    return complex(_SPACED_SIGN.sub(r"\1", _UNIT.sub("j", cell)))
