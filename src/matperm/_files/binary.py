"""NumPy, SciPy and MATLAB arrays, and Excel workbooks. Nothing here ever loads a pickle."""

import contextlib
import functools
import io
import math
import zipfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from string import ascii_uppercase, digits
from typing import IO, Any
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError, option
from matperm._files.contents import Contents, Pairs
from matperm._files.grid import Grid, typed_grid
from matperm._files.options import Options
from matperm._problem.weights import check_size

LABEL_ARRAYS = ("row_labels", "col_labels")
# This is under a second's work for zlib, so that a file which expands without end fails at once.
MAX_UNPACKED_BYTES = 2**28
TOO_PACKED = (
    f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MiB; "
    "unpack it first, or save it as .npy"
)
_MAX_CELLS = 10_000_000


@contextlib.contextmanager
def _refused_as(cause: str) -> Iterator[None]:
    """Libraries raise errors of many types on a damaged file."""
    try:
        yield
    except (WeightsError, MemoryError):
        raise
    except Exception as error:
        raise WeightsError(f"{cause} ({error})") from None


def read_archive(data: bytes, options: Options) -> Contents | Grid:
    with _refused_as("the archive is damaged or cut short"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        if sum(part.file_size for part in archive.infolist()) > max(MAX_UNPACKED_BYTES, len(data)):
            raise WeightsError(TOO_PACKED)
        if all(name.endswith(".npy") for name in archive.namelist()):
            return _read_npz(data, archive, options)
        if "xl/workbook.xml" in archive.namelist():
            return _read_workbook(data, archive, options)
    raise WeightsError("it is a zip archive, but not .xlsx or .npz; unpack it, or save it as .xlsx")


def _load(stream: IO[bytes], size: int) -> NDArray[Any]:
    """An array from ``size`` bytes. NumPy would first allocate whatever the header claims."""
    npy = np.lib.format
    with _refused_as("it is not a usable NumPy array"):
        is_old = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        if dtype.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded; save it as floats")
        if math.prod(shape) * dtype.itemsize > size:
            raise ValueError(f"its header claims shape {shape}, but it has only {size:,} bytes")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def _dense(array: NDArray[Any]) -> Contents:
    if array.dtype.kind not in "biufc":
        raise WeightsError(f"it holds {array.dtype.name}, not numbers")
    return Contents(array, lambda k: f"entry {tuple(map(int, np.unravel_index(k, array.shape)))}")


def read_npy(data: bytes) -> Contents:
    return _dense(_load(io.BytesIO(data), len(data)))


def _read_npz(data: bytes, archive: zipfile.ZipFile, options: Options) -> Contents:
    """A sparse matrix as SciPy saves it, or one dense array, with labels if it has them."""
    arrays = {
        member.filename.removesuffix(".npy"): _load(archive.open(member), member.file_size)
        for member in archive.infolist()
    }
    labels = {name: list(map(str, arrays.pop(name).flat)) for name in LABEL_ARRAYS & arrays.keys()}
    if {"format", "shape"} <= arrays.keys():
        from scipy.sparse import load_npz

        with _refused_as("it is not a usable sparse matrix"):
            rows, cols = arrays["shape"].tolist()
            check_size((rows, cols), 0)
            contents = _sparse(load_npz(io.BytesIO(data)), options)
    elif len(arrays) == 1:
        contents = _dense(*arrays.values())
    else:
        raise WeightsError(
            f"it holds the arrays {sorted(arrays)}, not one matrix; save the matrix alone, with "
            "numpy.save or scipy.sparse.save_npz"
        )
    return contents._replace(**labels)  # type: ignore[arg-type]


def _sparse(matrix: Any, options: Options) -> Contents:
    if options.log:
        raise WeightsError(
            "a sparse matrix cannot hold log weights, since a missing entry and log 1 are both 0; "
            "use a Matrix Market file or an edge list"
        )
    if hasattr(matrix, "check_format"):
        matrix.check_format()  # An index out of range would crash the conversion.
    matrix = matrix.tocoo()
    matrix.sum_duplicates()  # SciPy defines repeated entries as their sum.
    rows, cols = matrix.row.astype(np.int64), matrix.col.astype(np.int64)
    pairs = Pairs(rows, cols, matrix.shape)
    return Contents(matrix.data, lambda k: f"entry ({rows[k]}, {cols[k]})", pairs)


def read_mat(data: bytes, options: Options) -> Contents:
    from scipy.io import loadmat, whosmat

    if data.startswith(b"MATLAB 7.3"):
        raise WeightsError("it is a MATLAB 7.3 file, which SciPy cannot read; save it with -v7")
    file: Any = io.BytesIO(data)
    with _refused_as("it is not a usable MATLAB file"):
        variables = {name: (shape, kind) for name, shape, kind in whosmat(file)}
        arrays = [n for n, (_, kind) in variables.items() if kind not in ("char", "cell", "struct")]
        matrices = [name for name in arrays if min(variables[name][0]) > 1]
        name = _chosen("variable", [*variables], matrices or arrays, options)
        shape, kind = variables[name]
        if len(shape) != 2:
            raise WeightsError(f"{name!r} has shape {shape}; save a stack of matrices as .npy")
        check_size(shape, 0)
        if kind != "sparse" and math.prod(shape) > max(MAX_UNPACKED_BYTES, len(data)):
            raise WeightsError(TOO_PACKED)
        matrix = loadmat(file, variable_names=[name])[name]
        return _dense(matrix) if isinstance(matrix, np.ndarray) else _sparse(matrix, options)


def _chosen(noun: str, names: list[str], numeric: list[str], options: Options) -> str:
    """The sheet or variable that the user names, or else the only one with numbers."""
    if options.sheet is not None and options.sheet not in names:
        raise WeightsError(f"it has no {noun} {options.sheet!r}, only {repr(names)[1:-1]}")
    if options.sheet is None and len(numeric) != 1:
        if not numeric:
            raise WeightsError(f"it has no {noun} of numbers")
        cause = f"the {noun}s {repr(numeric)[1:-1]} all hold numbers; choose one, as in "
        raise WeightsError(cause + option(sheet=numeric[0]))
    return numeric[0] if options.sheet is None else options.sheet


def _read_workbook(data: bytes, archive: zipfile.ZipFile, options: Options) -> Grid:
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
    name = _chosen("sheet", book.sheet_names, numeric or [*grids][:1], options)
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
