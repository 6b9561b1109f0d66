"""Excel workbooks: reading one sheet's cells, and writing one in which text stays text."""

import functools
import io
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from string import ascii_uppercase, digits
from typing import IO, Any
from xml.etree import ElementTree
from xml.parsers import expat

from matperm._errors import WeightsError
from matperm._files.grid import Grid, typed_grid
from matperm._files.options import Options, chosen_sheet

_MAX_CELLS = 10_000_000
# These are Excel's limits.
_MOST_ROWS, _MOST_COLS, _MOST_CHARACTERS = 1_048_576, 16_384, 32_767
# The format spells a character that XML lacks as _x001B_, and so must escape such text too.
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def read_workbook(data: bytes, archive: zipfile.ZipFile, options: Options) -> Grid:
    import python_calamine as calamine

    contents = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): PurePosixPath("/xl", link.get("Target", "")) for link in links}
    is_stale = contents.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    grids, formulas = {}, {}
    for sheet in contents.iterfind("{*}sheets/{*}sheet"):
        name, is_visible = sheet.attrib["name"], sheet.get("state", "visible") == "visible"
        if name == options.sheet or (options.sheet is None and is_visible):
            link = next(value for key, value in sheet.attrib.items() if key.endswith("}id"))
            formulas[name] = _scan_sheet(archive.read(str(targets[link])[1:]))
            cells = book.get_sheet_by_name(name, load_merged_cells=False)
            # Without preserve_errors, #DIV/0! would pass for an empty cell.
            rows: Any = cells.to_python(skip_empty_area=False, preserve_errors=True)
            grids[name] = typed_grid(rows, options.skip)
    numeric = [name for name, grid in grids.items() if any(row.has_number for row in grid.rows())]
    name = chosen_sheet("sheet", book.sheet_names, numeric or [*grids][:1], options)
    # Programs that write formulas but do not compute them leave no value, or else 0 for all.
    is_zeroed = is_stale and set(formulas[name].values()) == {"0"}
    for cell, value in formulas[name].items():
        if not value or is_zeroed:
            raise WeightsError(
                f"the formula in cell {cell} has never been computed; open the workbook in a "
                "spreadsheet program, and save it"
            )
    return grids[name]


def _scan_sheet(xml: bytes) -> dict[str, str]:
    """The saved value of each formula, which calamine does not tell from an empty cell.

    This also limits the extent, since calamine aborts the process if it cannot allocate every cell
    up to the farthest.
    """
    parser = expat.ParserCreate()
    formulas: dict[str, str] = {}
    filled: list[str] = []
    cell: dict[str, str] = {}

    def keep_value(text: str) -> None:
        formulas[cell.get("r", "")] += text.strip()

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal cell
        if formulas:
            parser.CharacterDataHandler = None
        if ":" in tag:
            tag = tag.rpartition(":")[2]
        if tag == "c":
            cell = attributes
        elif tag == "f" and cell:
            # A formula whose value is text may rightly be empty.
            formulas[cell.get("r", "")] = "text" * (cell.get("t") == "str")
        elif tag in ("v", "is"):
            filled.append(reference := cell.get("r", ""))
            if reference in formulas:
                parser.CharacterDataHandler = keep_value
        elif tag == "extLst":  # The formulas in there belong to rules, not to cells.
            cell = {}

    parser.StartElementHandler = start
    parser.Parse(xml, True)
    rows = max((int(name.lstrip(ascii_uppercase) or 0) for name in filled), default=0)
    letters = {name.rstrip(digits) for name in filled} | {""}
    cols = max(functools.reduce(lambda n, c: 26 * n + ord(c) - 64, name, 0) for name in letters)
    if rows * cols > _MAX_CELLS:
        raise WeightsError(
            f"a sheet reaches row {rows:,} and column {cols:,}, past the limit of {_MAX_CELLS:,} "
            "cells; clear stray cells, or save it as CSV"
        )
    return formulas


def write_workbook(stream: IO[bytes], records: Iterable[Sequence[Any]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def as_text(text: str) -> Any:
        escaped = _ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
        if len(escaped) > _MOST_CHARACTERS:
            raise ValueError("a label is too long for a workbook; write a .csv file")
        cell = WriteOnlyCell(sheet, escaped)
        cell.data_type = "s"  # Openpyxl would take =A1 for a formula, and #N/A for an error.
        return cell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("matperm")
    try:
        for count, record in enumerate(records, 1):
            if count > _MOST_ROWS or len(record) > _MOST_COLS:
                raise ValueError(
                    f"a workbook holds at most {_MOST_ROWS:,} rows and {_MOST_COLS:,} columns; "
                    "write a .csv file"
                )
            sheet.append([(as_text(x) if x else None) if isinstance(x, str) else x for x in record])
    finally:
        # Saving also removes the sheet's temporary file. It needs to seek, which gzip cannot.
        workbook.save(packed := io.BytesIO())
    stream.write(packed.getbuffer())
