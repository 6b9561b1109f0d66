"""The one reader, for the library and the command line."""

import os
import re
from pathlib import PurePath
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from matperm._errors import WeightsError
from matperm._files.arrays import read_npy, read_npz
from matperm._files.contents import Contents
from matperm._files.delimited import delimited_grid
from matperm._files.edges import plain_edges, read_edges
from matperm._files.json_rows import read_json
from matperm._files.matrix_market import BANNER, read_matrix_market
from matperm._files.options import Options
from matperm._files.source import decode, open_archive, read_bytes, suffix_of
from matperm._files.table import read_table
from matperm._files.workbook import workbook_grid
from matperm._problem.weights import Weights

Source = str | os.PathLike[str] | IO[bytes]

_SUFFIXES = {
    **dict.fromkeys((".edges", ".edgelist", ".el"), "edges"),
    **dict.fromkeys((".mtx", ".mm"), "mtx"),
    ".json": "json",
}
_JSON_START = re.compile(r'\s*(\[\s*\[|\{\s*")')
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def read(  # noqa: PLR0913
    source: Source,
    *,
    format: Literal["mtx", "table", "edges", "json"] | None = None,
    log: bool = False,
    pattern: bool = False,
    abs: bool = False,
    unmatched_rows: ArrayLike | None = None,
    unmatched_cols: ArrayLike | None = None,
    header: bool | None = None,
    row_labels: bool | None = None,
    totals: bool | None = None,
    skip: int = 0,
    empty: float | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    bipartite: bool = False,
    repeats: Literal["sum", "once"] | None = None,
    gaps: Literal["ignore", "isolated"] | None = None,
) -> Weights:
    """Weights, with their labels, from a file.

    It reads Matrix Market, CSV, TSV, space-aligned text, xlsx, npy, npz, JSON arrays and edge
    lists, gzipped or not. Most files need no option; where one has two readings, the error names
    the option that chooses.

    Args:
        source: A path, or a file open for reading bytes.
        format: How to read text or a sheet, where its start and its suffix do not tell.
        log: Whether the file holds natural logs. Pairs that a sparse file omits are forbidden.
        pattern: Replace every nonzero entry by 1.
        abs: Replace every entry by its magnitude.
        unmatched_rows: As in ``Weights``.
        unmatched_cols: As in ``Weights``.
        header: Whether the first row holds column labels.
        row_labels: Whether the first column holds row labels.
        totals: Whether a last row or column labelled "Total" is a total, to be left out.
        skip: How many lines to pass over at the top.
        empty: The value of empty cells, of ``NA`` and the like, and of cells that short rows lack.
        delimiter: The character between cells; a space stands for any run of blanks.
        decimal: The decimal mark.
        encoding: The name of the text's encoding.
        sheet: The name of the workbook's sheet.
        bipartite: Read an edge list as row-column pairs, whose permanent counts perfect matchings,
            not as a graph's symmetric adjacency matrix.
        repeats: Whether to add up a pair that is listed twice, or to count it once.
        gaps: Whether numbers that an edge list passes over are nodes with no edges.

    Raises:
        WeightsError: The file is faulty, ambiguous or past a limit on size.
    """
    given = locals()
    options = Options(**{name: given[name] for name in Options.__dataclass_fields__})
    try:
        contents = read_contents(source, options)
        return weights_of(contents, log, unmatched_rows, unmatched_cols)
    except WeightsError as error:
        raise WeightsError(f"{_name(source) or 'the file'}: {error}") from None


def read_contents(source: Source, options: Options) -> Contents:
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            return read_contents(file, options)
    suffix = suffix_of(PurePath(_name(source)))
    form = options.format or ("edges" if options.bipartite else _SUFFIXES.get(suffix))
    return _transformed(_parse(read_bytes(source), form, options), options)


def weights_of(
    contents: Contents,
    log: bool,
    unmatched_rows: ArrayLike | None,
    unmatched_cols: ArrayLike | None,
) -> Weights:
    common: dict[str, Any] = {
        "log": log,
        "unmatched_rows": unmatched_rows,
        "unmatched_cols": unmatched_cols,
        "row_labels": contents.row_labels,
        "col_labels": contents.col_labels,
    }
    if contents.pairs is None:
        return Weights(contents.values, **common)
    rows, cols, shape = contents.pairs
    return Weights.from_pairs(rows, cols, contents.values, shape, **common)


def _name(source: Source) -> str:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", "")
    return os.fspath(name) if isinstance(name, str | os.PathLike) else ""


def _parse(data: bytes, form: str | None, options: Options) -> Contents:
    """Binary files and Matrix Market say what they are, whatever their names."""
    if not data:
        raise WeightsError("it is empty")
    if data.startswith(b"\x93NUMPY"):
        return read_npy(data)
    if data.startswith(_OLD_EXCEL):
        raise WeightsError("it is an old or locked Excel file; save it as .xlsx with no password")
    read_grid = read_edges if form == "edges" else read_table
    if data.startswith(b"PK\x03\x04"):
        with open_archive(data) as archive:
            if all(name.endswith(".npy") for name in archive.namelist()):
                return read_npz(data, archive, options)
            grid = workbook_grid(data, archive, options)
        return read_grid(grid, options)
    text = decode(data, options.encoding)
    if form == "mtx" or (options.format is None and BANNER.match(text)):
        return read_matrix_market(text, options)
    if form == "json" or (form is None and _JSON_START.match(text)):
        return read_json(text, options)
    text = plain_edges(text) if form == "edges" else text
    return read_grid(delimited_grid(text, options), options)


def _transformed(contents: Contents, options: Options) -> Contents:
    values = contents.values
    if values.dtype.kind in "fc" and np.isnan(values).any():
        if options.empty is None:
            raise WeightsError(
                f"{contents.place(int(np.isnan(values).argmax()))} is NaN; "
                "correct it, or give such entries a value, as in empty=0"
            )
        values = np.where(np.isnan(values), options.empty, values)
    if options.pattern:
        values = (values != 0).astype(float)
    elif options.abs:
        values = np.abs(values.astype(np.int64) if values.dtype.kind == "i" else values)
    elif values.dtype.kind == "c":
        raise WeightsError("it is complex; say abs=True for the magnitudes, or pattern=True")
    return contents._replace(values=values)
