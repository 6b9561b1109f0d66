"""Excel workbooks."""

import functools
import io
import re
import zipfile
from typing import Any

from matperm._errors import WeightsError
from matperm._files.grid import Grid
from matperm._files.layout import has_number
from matperm._files.options import Options
from matperm._files.stored import stored_grid

MAX_CELLS = 10_000_000

_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Z]{1,9})(\d{1,18})["'][^>]*(?<!/)>""")


def workbook_grid(data: bytes, archive: zipfile.ZipFile, options: Options) -> Grid:
    import python_calamine as calamine

    if "xl/workbook.xml" not in archive.namelist():
        raise WeightsError(
            "it is a zip archive, but not .xlsx or .npz; unpack it, or save it as .xlsx"
        )
    for name in archive.namelist():
        _check_extent(archive.read(name))
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        if options.sheet is None:
            visible = calamine.SheetVisibleEnum.Visible
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
        elif options.sheet in book.sheet_names:
            names = [options.sheet]
        else:
            raise WeightsError(
                f"it has no sheet {options.sheet!r}, only {_listed(book.sheet_names)}"
            )
        sheets = {name: stored_grid(_cells(book, name), options.skip) for name in names}
    except calamine.CalamineError as error:
        raise WeightsError(f"it is not a readable workbook ({error})") from None
    names = [name for name in names if any(map(has_number, sheets[name].rows()))] or names[:1]
    if len(names) > 1:
        raise WeightsError(
            f'the sheets {_listed(names)} all hold numbers; choose one, as in sheet="{names[0]}"'
        )
    return sheets[names[0]] if names else stored_grid([], 0)


def _check_extent(part: bytes) -> None:
    """Calamine allocates every cell up to the farthest, and aborts the process if it cannot."""
    rows, letters = 0, set()
    for cell in _FILLED_CELL.finditer(part):
        rows = max(rows, int(cell[2]))
        letters.add(cell[1])
    cols = max(
        (functools.reduce(lambda n, c: 26 * n + c - 64, name, 0) for name in letters), default=0
    )
    if rows * cols > MAX_CELLS:
        raise WeightsError(
            f"a sheet reaches row {rows:,} and column {cols:,}, past the limit of {MAX_CELLS:,} "
            "cells; clear stray cells, or save it as CSV"
        )


def _cells(book: Any, name: str) -> Any:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    # Without preserve_errors, #DIV/0! would pass for an empty cell.
    return sheet.to_python(skip_empty_area=False, preserve_errors=True)


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))
