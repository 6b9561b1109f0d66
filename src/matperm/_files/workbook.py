"""Write an Excel workbook in which text stays text."""

import io
import re
from collections.abc import Iterable, Sequence
from typing import IO, Any

# These are Excel's limits.
_MOST_ROWS, _MOST_COLS, _MOST_CHARACTERS = 1_048_576, 16_384, 32_767
# The format spells a character that XML lacks as _x001B_, and so must escape such text too.
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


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
