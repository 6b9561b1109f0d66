"""The one reader, for the library and the command line."""

import dataclasses
import gzip
import io
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import PurePath
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from matperm._errors import WeightsError, message_of, option
from matperm._files import binary
from matperm._files.complex_table import read_complex_table
from matperm._files.contents import Contents
from matperm._files.edges import read_edge_text, read_edges
from matperm._files.grid import Grid
from matperm._files.literals import json_grid, literal_grid
from matperm._files.matrix_market import BANNER, read_matrix_market
from matperm._files.numbers import USE_SIGNED, is_text
from matperm._files.options import Options, suffix_of
from matperm._files.table import read_table
from matperm._files.text import decode, delimited_grid
from matperm._problem.weights import Weights

Source = str | os.PathLike[str] | IO[bytes]

_MAX_BYTES = 2**30
_PIECE_BYTES = 2**24
_SUFFIXES = {
    **dict.fromkeys((".edges", ".edgelist", ".el"), "edges"),
    **dict.fromkeys((".mtx", ".mm"), "mtx"),
    ".json": "json",
}
OTHER_MATRIX = f"for this matrix {USE_SIGNED}; " + (
    option(abs=True) + " and " + option(pattern=True) + " give another matrix's permanent"
)
_JSON_START = re.compile(r'\s*(\[\s*\[|\{\s*")')
# Each of these formats is known by its suffixes, or by a pattern for the start of its text.
_FOREIGN_FORMATS = {
    "Harwell-Boeing": (".hb .rb .rua .rsa", r"(?i).*+\n[ \d]+\n[rcpi][suhzr][ae] [ \d]+\n *\("),
    "DIMACS": (".dimacs .col .clq", r"(c\b.*\n|\n)*+p +[a-z]+ +\d+ +\d+ *\n(c\b.*\n|\n)*+[aen] "),
    "graph6 or sparse6": (".g6 .s6 .d6", r">>\w+6<<|(?=[:&\w]*+[?@^`~{}])([:&]?[?-~]{2,}\n?)++\Z"),
    "METIS": (".metis", r"(?!)"),
    "an adjacency list": (".adjlist", r"#.*\n# GMT .*\n# .*\n"),
    "Pajek": ("", r"(?i)(%.*\n|\*network.*\n)*+\*vertices "),
    "GML": (".gml", r"(Creator .*\n|Version .*\n)*+\s*graph\s*\["),
    "DOT": (".dot .gv", r"\s*(strict )?(di)?graph\b.*\{"),
    "XML or HTML": ("", r"(?i)\s*<(\?xml|!doctype|html|table|graphml)"),
    "MATLAB's display with a common factor": ("", r"(.*=\n)?\s*1\.0+e[+-]\d+ +\*"),
    "Octave text, other than one full matrix": (
        "",
        r"(#.*\n)*?# name: .*\n# type: (?!(bool )?matrix\n# rows(?![\s\S]*\n# name: ))",
    ),
}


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
    comments: bool | None = None,
    skip: int = 0,
    skip_cols: Sequence[int] | None = None,
    empty: float | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    bipartite: bool = False,
    nodes: Literal["shared", "separate"] | None = None,
    repeats: Literal["sum", "once"] | None = None,
    gaps: Literal["ignore", "isolated"] | None = None,
) -> Weights:
    """Weights, with their labels, from a file.

    It reads Matrix Market, CSV, TSV, space-aligned text, xlsx, npy, npz, mat, JSON arrays, matrix
    literals and edge lists, gzipped or not. Most files need no option; where one has two readings,
    the error names the option that chooses.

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
        totals: Whether a row or column that looks like a total is one, to be left out.
        comments: Whether lines that start with ``#`` or ``%``, but look like rows, are comments.
        skip: How many lines to pass over at the top.
        skip_cols: The columns to pass over, counted from 1.
        empty: The value of empty cells, of ``NA`` and the like, and of cells that short rows lack.
        delimiter: The character between cells; a space stands for any run of blanks.
        decimal: The decimal mark.
        encoding: The name of the text's encoding.
        sheet: The name of the workbook's sheet, or of the MATLAB file's variable.
        bipartite: Read an edge list as row-column pairs, whose permanent counts perfect matchings,
            not as a graph's symmetric adjacency matrix.
        nodes: With ``bipartite``, whether a name in both columns is one node of a graph, or
            separately a row and a column.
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
        raise WeightsError(f"{_name(source) or 'the file'}: " + message_of(error)) from None


def read_contents(source: Source, options: Options, is_signed: bool = False) -> Contents:
    """With ``is_signed``, entries may be complex."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            return read_contents(file, options, is_signed)
    contents = _parse(_read_bytes(source), suffix_of(PurePath(_name(source))), options, is_signed)
    return _transformed(contents, options, is_signed)


def weights_of(
    contents: Contents,
    log: bool,
    unmatched_rows: ArrayLike | None,
    unmatched_cols: ArrayLike | None,
) -> Weights:
    if contents.is_perfect and unmatched_rows is None and unmatched_cols is None:
        unmatched_rows = unmatched_cols = -np.inf if log else 0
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


def _read_bytes(stream: IO[bytes]) -> bytes:
    """All of a stream, unpacked if it is gzipped."""
    too_long = f"it is larger than the limit of {_MAX_BYTES >> 30} GiB; load it in Python instead"
    data = _read_at_most(stream, _MAX_BYTES, too_long, _size_of(stream))
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        unpacked: Any = gzip.open(io.BytesIO(data))  # noqa: SIM115
        return _read_at_most(unpacked, binary.MAX_UNPACKED_BYTES, binary.TOO_PACKED)
    except (OSError, EOFError, zlib.error) as error:
        raise WeightsError(f"the gzip file is damaged or cut short ({error})") from None


def _size_of(stream: IO[bytes]) -> int:
    """It is 0 for a pipe, and for a stream that is no file."""
    try:
        return os.fstat(stream.fileno()).st_size
    except (OSError, AttributeError):
        return 0


def _read_at_most(stream: IO[bytes], limit: int, complaint: str, expected: int = 0) -> bytes:
    """What has the expected size comes in one piece, and is not copied."""
    pieces: list[bytes] = []
    while piece := stream.read(min(expected, limit) if expected and not pieces else _PIECE_BYTES):
        pieces.append(piece)
        limit -= len(piece)
        if limit < 0:
            raise WeightsError(complaint)
    return b"".join(pieces)


def _parse(data: bytes, suffix: str, options: Options, is_signed: bool) -> Contents:
    """Binary files and Matrix Market say what they are, whatever their names."""
    form = options.format or ("edges" if options.bipartite else _SUFFIXES.get(suffix))
    read_dense = read_complex_table if is_signed else read_table
    read_grid = read_edges if form == "edges" else read_dense
    if not data:
        raise WeightsError("it is empty")
    if data.startswith(b"\x93NUMPY"):
        return binary.read_npy(data)
    if (data.startswith(b"MATLAB ") or suffix == ".mat") and b"\0" in data[:128]:
        return binary.read_mat(data, options)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise WeightsError("it is an old or locked Excel file; save it as .xlsx with no password")
    if data.startswith(b"PK\x03\x04"):
        found = binary.read_archive(data, options)
        return read_grid(found, options) if isinstance(found, Grid) else found
    # Matrix Market files are often large, and seldom need decoding.
    is_decoded = data.startswith(b"%%MatrixMarket ") and data.isascii() and b"\r" not in data
    if is_decoded and options.format in (None, "mtx"):
        return read_matrix_market(data, options)
    text = decode(data, options.encoding)
    if form == "mtx" or (options.format is None and BANNER.match(text)):
        return read_matrix_market(text.encode(), options)
    for name, (suffixes, start) in _FOREIGN_FORMATS.items():
        if form != "table" and (suffix in suffixes.split() or re.match(start, text)):
            raise WeightsError(
                f"matperm does not read its format, which is {name}; convert it to Matrix Market"
            )
    if _SUFFIXES.get(suffix) == form == "edges":
        options = dataclasses.replace(options, format=form)
    is_json = form == "json" or _JSON_START.match(text)
    grid, labels = json_grid(text, options) if is_json else (literal_grid(text, options), {})
    if grid is None:
        if form == "edges":
            return read_edge_text(text, options)
        return read_dense(delimited_grid(text, options), options)
    # In JSON and in literals, numbers are never labels unless the user says so.
    has_words = any(map(is_text, next(grid.rows()).cells)) if options.skip == 0 else False
    if not (has_words or options.header or options.row_labels):
        options = dataclasses.replace(
            options, header=False, row_labels=False, totals=bool(options.totals)
        )
    contents = read_grid(grid, options)
    return contents if contents.pairs else contents._replace(**labels)


def _transformed(contents: Contents, options: Options, is_signed: bool) -> Contents:
    values = contents.values
    if values.dtype.kind in "fc" and np.isnan(values).any():
        if options.empty is None:
            raise WeightsError(
                f"{contents.place(int(np.isnan(values).argmax()))} is NaN; "
                "correct it, or give such entries a value, as in " + option(empty=0)
            )
        values = np.where(np.isnan(values), options.empty, values)
    if options.pattern:
        values = (values != 0).astype(float)
    elif options.abs:
        values = np.abs(values.astype(np.int64) if values.dtype.kind == "i" else values)
    elif values.dtype.kind == "c" and not is_signed:
        if values.imag.any():
            place = contents.place(int((values.imag != 0).argmax()))
            raise WeightsError(f"{place} is complex, but weights must be real; " + OTHER_MATRIX)
        values = values.real
    return contents._replace(values=values)
