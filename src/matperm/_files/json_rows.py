"""JSON: an array of rows, or an object with ``data``, ``index`` and ``columns``, as from pandas."""

import dataclasses
import json

from matperm._errors import WeightsError
from matperm._files.contents import Contents
from matperm._files.numbers import is_text
from matperm._files.options import Options
from matperm._files.stored import stored_grid, text_of
from matperm._files.table import read_table


def read_json(text: str, options: Options) -> Contents:
    try:
        # Numbers stay as they are written, since a float may not hold them.
        document = json.loads(text, parse_int=str.encode, parse_float=str.encode)
    except json.JSONDecodeError as error:
        raise WeightsError(
            f"line {error.lineno}, column {error.colno}: it is not JSON ({error.msg})"
        ) from None
    except RecursionError:
        document = None
    parts = document if isinstance(document, dict) else {"data": document}
    rows = parts.get("data")
    if not (rows and isinstance(rows, list) and all(isinstance(row, list) and row for row in rows)):
        raise WeightsError("JSON must be an array of rows, such as [[1, 2], [3, 4]]")
    if any(isinstance(row[0], list | dict) for row in rows):
        raise WeightsError("JSON rows must hold numbers; save a stack of matrices as .npy")
    # JSON tells numbers from text, so numbers are never labels unless the user says so.
    is_bare = not any(isinstance(cell, str) and is_text(cell.strip()) for cell in rows[0])
    if is_bare and not (options.header or options.row_labels):
        options = dataclasses.replace(options, format="json", header=False, row_labels=False)
    contents = read_table(stored_grid(rows, options.skip, text), options)
    match parts:
        case {"index": list(index), "columns": list(columns)}:
            return contents._replace(
                row_labels=[str(text_of(name)) for name in index],
                col_labels=[str(text_of(name)) for name in columns],
            )
    return contents
