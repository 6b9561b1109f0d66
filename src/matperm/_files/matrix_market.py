"""Matrix Market files, by SciPy. Lines that it would misread are read as a table's cells are."""

import contextlib
import io
import json
import re
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._files.contents import Contents, Mirror, Pairs, listed_once, mirrored, unit_weights
from matperm._files.grid import Grid, Layout, read_body
from matperm._files.numbers import PAST_COMPLEX_RANGE, floats_suffice, is_out_of_range, quoted
from matperm._files.options import Options
from matperm._files.plain_lines import PlainLines
from matperm._files.text import decode, delimited_grid
from matperm._problem.weights import check_size

BANNER = re.compile(r"\s*%+\s*MatrixMarket\b(.*)", re.IGNORECASE)

_TOP = re.compile(rb"(?:\s*+%.*)*+\s*+(?P<sizes>[^%\n]*).*\n?")
_LABELS = re.compile(r'% (row_labels|col_labels): (\[".*"\])')
_MIRRORS: dict[str, Mirror] = {
    "symmetric": np.copy,
    "skew-symmetric": np.negative,
    "hermitian": np.conjugate,
}

# These are the rows and columns of coordinates, counted from 0, and the values.
_Entries: TypeAlias = tuple[list[NDArray[Any]], NDArray[Any]]


class _Header(NamedTuple):
    is_sparse: bool
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    line: int  # The number of the line that gives the sizes
    end: int  # Where the entries start in the data

    @property
    def width(self) -> int:
        return 2 * self.is_sparse + {"pattern": 0, "complex": 2}.get(self.field, 1)


def read_matrix_market(data: bytes, options: Options) -> Contents:
    """``data`` is UTF-8, with lines that end in a line feed."""
    header = _read_header(data)
    layout = Layout(header.line + 1, [], [*range(header.width)], 0, header.width, header.width)
    found = _read_plain(data, header) if options.decimal != "," else None
    ends, values = found or _read_cells(data, header, layout, options)
    if header.field == "pattern":
        values = unit_weights(header.entries, options)
    contents = Contents(values, lambda k: _grid(data).place(layout, k))
    if header.is_sparse:
        contents = contents._replace(pairs=Pairs(ends[0], ends[1], header.shape))
        contents = listed_once(contents, options)
        if mirror := _MIRRORS.get(header.symmetry):
            contents = mirrored(contents, mirror, options, 'write "general" in the header')
    else:
        contents = _in_columns(contents, header)
    return _with_labels(contents, data[: header.end].decode())


def _grid(data: bytes) -> Grid:
    return delimited_grid(re.sub("%.*", "", decode(data, "utf-8")), Options(delimiter=" "))


def _read_header(data: bytes) -> _Header:
    """SciPy refuses a banner in capitals and comments among the sizes, so it gets both tidied."""
    from scipy.io import mminfo

    top: Any = _TOP.match(data)
    text = top[0].decode()
    if not (banner := BANNER.match(text)):
        raise WeightsError(
            f"it starts with {quoted(text.lstrip().partition(chr(10))[0])}, not a Matrix Market "
            "header such as '%%MatrixMarket matrix coordinate real general'; add that line"
        )
    line = data.count(b"\n", 0, top.start("sizes")) + 1
    sizes = " ".join(top["sizes"].decode().split())
    try:
        tidied = f"%%MatrixMarket {banner[1].lower()}\n{sizes}\n".encode()
        rows, cols, entries, form, field, symmetry = mminfo(io.BytesIO(tidied))
        is_sparse = form == "coordinate"
        if len(sizes.split()) != 2 + is_sparse or (field == "pattern" and not is_sparse):
            raise ValueError("they do not fit each other")
    except (ValueError, OverflowError) as error:
        raise WeightsError(
            f"line {line} should give the numbers of rows, columns and, for coordinates, entries, "
            f"below a valid Matrix Market header ({error})"
        ) from None
    check_size((rows, cols), entries)
    if symmetry != "general":
        if rows != cols:
            raise WeightsError(f"line {line}: a {symmetry} matrix is square, not {rows} x {cols}")
        if form == "array":
            entries = rows * (rows - 1) // 2 + rows * (symmetry != "skew-symmetric")
    return _Header(is_sparse, field, symmetry, (rows, cols), entries, line, top.end())


def _read_plain(data: bytes, header: _Header) -> _Entries | None:
    """The entries by SciPy's quick parser, if every line is just as a program would write it.

    That parser crashes on a last line that ends in a space, and reads ``2,7`` as 2 and ``2.5D+03``
    as 2.5. It gets a header of its own, so that it neither mirrors entries nor cuts off fractions.
    """
    from scipy.io import mmread

    indices, lines = 2 * header.is_sparse, header.entries
    if not 0 < lines < len(data):
        return None
    form, sizes = ("coordinate", (*header.shape, lines)) if indices else ("array", (lines, 1))
    field = header.field if header.field in ("pattern", "complex") else "real"
    head = f"%%MatrixMarket matrix {form} {field} general\n{' '.join(map(str, sizes))}\n"
    stream = PlainLines(head.encode(), data, header.end, (lines, indices, header.width - indices))
    try:
        found: Any = mmread(io.BufferedReader(stream, 2**16))
    except (ValueError, OverflowError):
        return None
    ends, values = ([found.row, found.col], found.data) if indices else ([], found.ravel())
    return (
        (ends, values) if stream.is_complete and floats_suffice(values.view(float), data) else None
    )


def _read_cells(data: bytes, header: _Header, layout: Layout, options: Options) -> _Entries:
    grid, remedy = _grid(data), f"correct it, or the word {header.field!r} in the header"
    table = read_body(grid, layout, options, lambda *_: remedy).values
    if len(table) != header.entries:
        raise WeightsError(
            f"line {header.line} promises {header.entries:,} entries, but {len(table):,} follow; "
            + ("the file may be cut short" if len(table) < header.entries else "correct that line")
        )
    ends = []
    for axis, side in enumerate(("row", "column")[: 2 * header.is_sparse]):
        whole = table[:, axis].clip(0, header.shape[axis]).astype(np.int64)
        if (is_wrong := (whole != table[:, axis]) | (whole == 0)).any():
            raise WeightsError(
                f"{grid.place(layout, int(is_wrong.argmax()))}: the {side} must be a whole number "
                f"from 1 to {header.shape[axis]}"
            )
        ends.append(whole - 1)
    if header.field != "complex":
        return ends, table[:, -1]
    values = np.empty(len(table), complex)
    for line, (real, imaginary) in enumerate(table[:, -2:].tolist()):
        values[line] = value = complex(text := f"{real}{imaginary:+}j")
        if is_out_of_range(value, text):
            raise WeightsError(f"{grid.place(layout, line)} {PAST_COMPLEX_RANGE}")
    return ends, values


def _in_columns(listed: Contents, header: _Header) -> Contents:
    """The array format lists column after column, and of a symmetric matrix the lower triangle."""
    values, (height, width) = listed.values, header.shape
    mirror = _MIRRORS.get(header.symmetry)
    if mirror is None:
        matrix = np.ascontiguousarray(values.reshape(header.shape, order="F"))
        return Contents(matrix, lambda k: listed.place(k % width * height + k // width))
    cols, rows = np.triu_indices(width, k=header.symmetry == "skew-symmetric")
    matrix = np.zeros(header.shape, values.dtype)
    matrix[cols, rows] = mirror(values)
    matrix[rows, cols] = values

    def place(k: int) -> str:
        col, row = sorted(divmod(k, width))
        return listed.place(int(((rows == row) & (cols == col)).argmax()))

    return Contents(matrix, place)


def _with_labels(contents: Contents, top: str) -> Contents:
    """The format has no labels, so matperm's own files keep them in comments."""
    for side, names in _LABELS.findall(top):
        with contextlib.suppress(json.JSONDecodeError):
            labels = json.loads(names)
            if len(labels) == contents.shape[side == "col_labels"]:
                contents = contents._replace(**{side: labels})
    return contents
