"""NumPy, SciPy and JSON arrays. Nothing here ever loads a pickle."""

import dataclasses
import functools
import io
import json
import math
import tokenize
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._files.contents import Contents, Pairs, check_size
from matperm._files.grid import Grid, Row, Stored
from matperm._files.numbers import is_text
from matperm._files.options import Options
from matperm._files.table import read_table

LABEL_ARRAYS = ("row_labels", "col_labels")


def _load(stream: IO[bytes], size: int) -> NDArray[Any]:
    """An array from ``size`` bytes. NumPy would first allocate whatever the header claims."""
    npy = np.lib.format
    try:
        is_old = npy.read_magic(stream) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(
            stream
        )
        if dtype.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded; save it as floats")
        if math.prod(shape) * dtype.itemsize > size:
            raise ValueError(f"its header claims shape {shape}, but it has only {size:,} bytes")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
    except (ValueError, SyntaxError, EOFError, tokenize.TokenError) as error:
        raise WeightsError(f"it is not a usable NumPy array: {error}") from None


def _dense(array: NDArray[Any]) -> Contents:
    if array.dtype.kind not in "biufc":
        raise WeightsError(f"it holds {array.dtype.name}, not numbers")
    return Contents(array, lambda k: f"entry {tuple(map(int, np.unravel_index(k, array.shape)))}")


def read_npy(data: bytes) -> Contents:
    return _dense(_load(io.BytesIO(data), len(data)))


def read_npz(data: bytes, archive: zipfile.ZipFile, options: Options) -> Contents:
    """A sparse matrix as SciPy saves it, or one dense array, with labels if it has them."""
    arrays = {
        member.filename.removesuffix(".npy"): _load(archive.open(member), member.file_size)
        for member in archive.infolist()
    }
    rows, cols = (arrays.pop(n).ravel().tolist() if n in arrays else None for n in LABEL_ARRAYS)
    if {"format", "shape"} <= arrays.keys():
        contents = _sparse(data, arrays["shape"], options)
    elif len(arrays) == 1:
        contents = _dense(*arrays.values())
    else:
        raise WeightsError(
            f"it holds the arrays {sorted(arrays)}, not one matrix; save the matrix alone, with "
            "numpy.save or scipy.sparse.save_npz"
        )
    return contents._replace(row_labels=rows, col_labels=cols)


def _sparse(data: bytes, shape: NDArray[Any], options: Options) -> Contents:
    from scipy.sparse import load_npz

    if options.log:
        raise WeightsError(
            "a SciPy sparse matrix cannot hold log weights, since a missing entry and log 1 are "
            "both 0; use a Matrix Market file or an edge list"
        )
    if shape.shape != (2,) or shape.dtype.kind not in "iu":
        raise WeightsError(f"a sparse matrix needs shape (m, n), not {shape}")
    check_size(int(shape[0]), int(shape[1]), 0)
    try:
        matrix: Any = load_npz(io.BytesIO(data))
        if hasattr(matrix, "check_format"):
            matrix.check_format()  # An index out of range would crash the conversion.
        matrix = matrix.tocoo()
    except (ValueError, TypeError, KeyError, NotImplementedError) as error:
        raise WeightsError(f"it is not a usable sparse matrix: {error}") from None
    matrix.sum_duplicates()  # As SciPy defines them.
    rows, cols = matrix.row.astype(np.int64), matrix.col.astype(np.int64)
    pairs = Pairs(rows, cols, matrix.shape)
    return Contents(matrix.data, lambda k: f"entry ({rows[k]}, {cols[k]})", pairs)


def read_json(text: str, options: Options) -> Contents:
    """An array of rows, or an object with ``data``, ``index`` and ``columns``, as pandas writes."""
    try:
        document = json.loads(text, parse_int=Stored, parse_float=Stored, parse_constant=Stored)
    except json.JSONDecodeError as error:
        raise WeightsError(
            f"line {error.lineno}, column {error.colno}: it is not JSON ({error.msg})"
        ) from None
    except RecursionError:
        document = None
    parts = document if isinstance(document, dict) else {"data": document}
    rows = parts.get("data")
    if not isinstance(rows, list) or not all(isinstance(row, list) and row for row in rows):
        raise WeightsError("JSON must be an array of rows, such as [[1, 2], [3, 4]]")
    table = [Row(number, list(map(_cell, row))) for number, row in enumerate(rows, 1)]
    # JSON tells numbers from text, so numbers are never labels unless the user says so.
    is_bare = not any(is_text(cell) for row in table[:1] for cell in row.cells)
    if is_bare and not (options.header or options.row_labels):
        options = dataclasses.replace(options, format="json", header=False, row_labels=False)
    contents = read_table(Grid(functools.partial(iter, table[options.skip :]), "row"), options)
    match parts:
        case {"index": list(index), "columns": list(columns)}:
            return contents._replace(
                row_labels=list(map(str, index)), col_labels=list(map(str, columns))
            )
    return contents


def _cell(value: object) -> str:
    if isinstance(value, list | dict):
        raise WeightsError("JSON rows must hold numbers; save a stack of matrices as .npy")
    if isinstance(value, Stored):
        return value
    return value.strip() if isinstance(value, str) else json.dumps(value)
