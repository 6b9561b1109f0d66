"""Matrix Market files, by SciPy. Lines that it would misread are read as a table's cells are."""

import contextlib
import io
import json
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._files.contents import Contents, Mirror, Pairs, listed_once, mirrored, unit_weights
from matperm._files.grid import Grid, Layout, read_body
from matperm._files.numbers import floats_suffice, quoted
from matperm._files.options import Options
from matperm._files.text import delimited_grid
from matperm._problem.weights import check_size

BANNER = re.compile(r"\s*%+\s*MatrixMarket\b(.*)", re.IGNORECASE)

_TOP = re.compile(r"(?:\s*+%.*)*+\s*+(?P<sizes>[^%\n]*).*\n?")
_LABELS = re.compile(r'% (row_labels|col_labels): (\[".*"\])')
_INDEX = r"[0-9]++ "
_NUMBER = r"-?+[0-9]*+\.?+[0-9]++(?:[eE][+-]?+[0-9]++)?+"
_MIRRORS: dict[str, Mirror] = {
    "symmetric": np.copy,
    "skew-symmetric": np.negative,
    "hermitian": np.conjugate,
}


class _Header(NamedTuple):
    is_sparse: bool
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    line: int  # The number of the line that gives the sizes
    end: int  # Where the entries start in the text

    @property
    def width(self) -> int:
        return 2 * self.is_sparse + {"pattern": 0, "complex": 2}.get(self.field, 1)


def read_matrix_market(text: str, options: Options) -> Contents:
    header = _read_header(text)
    layout = Layout(header.line + 1, [], [*range(header.width)], 0, header.width, header.width)
    table = _read_strictly(text, header) if options.decimal != "," else None
    if table is None:
        remedy = f"correct it, or the word {header.field!r} in the header"
        table = read_body(_grid(text), layout, options, lambda *_: remedy).values
    if len(table) != header.entries:
        raise WeightsError(
            f"line {header.line} promises {header.entries:,} entries, but {len(table):,} follow; "
            + ("the file may be cut short" if len(table) < header.entries else "correct that line")
        )
    values = table[:, -1]
    if header.field == "pattern":
        values = unit_weights(len(table), options)
    elif header.field == "complex":
        values = table[:, -2].astype(float) + 1j * values.astype(float)
    contents = Contents(values, lambda k: _grid(text).place(layout, k))
    if header.is_sparse:
        contents = _at_coordinates(contents, table[:, :2], header, options)
    else:
        contents = _in_columns(contents, header)
    return _with_labels(contents, text[: header.end])


def _grid(text: str) -> Grid:
    return delimited_grid(re.sub("%.*", "", text), Options(delimiter=" "))


def _read_header(text: str) -> _Header:
    """SciPy refuses a banner in capitals and comments among the sizes, so it gets both tidied."""
    from scipy.io import mminfo

    if not (banner := BANNER.match(text)):
        raise WeightsError(
            f"it starts with {quoted(text.lstrip().partition(chr(10))[0])}, not a Matrix Market "
            "header such as '%%MatrixMarket matrix coordinate real general'; add that line"
        )
    top: Any = _TOP.match(text)
    line, sizes = text.count("\n", 0, top.start("sizes")) + 1, " ".join(top["sizes"].split())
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


def _read_strictly(text: str, header: _Header) -> NDArray[Any] | None:
    """The entries by SciPy's quick parser, if every line is just as a program would write it.

    That parser crashes on a last line that ends in a space, reads ``2,7`` as 2 and ``2.5D+03`` as
    2.5, and adds up repeated pairs. So it sees only checked numbers, as one long column.
    """
    from scipy.io import mmread

    indices = 2 * header.is_sparse
    line = _INDEX * indices + f"{_NUMBER} " * (header.width - indices)
    is_strict = re.compile(rf"(?:{line[:-1]}\n)++").fullmatch(text, header.end)
    if not is_strict or text.count("\n", header.end) != header.entries:
        return None
    top = b"%%%%MatrixMarket matrix array real general\n%d 1\n" % (header.entries * header.width)
    column = np.asarray(mmread(io.BytesIO(top + text[header.end :].replace(" ", "\n").encode())))
    return column.reshape(-1, header.width) if floats_suffice(column, text) else None


def _at_coordinates(
    listed: Contents, indices: NDArray[Any], header: _Header, options: Options
) -> Contents:
    ends = []
    for side, numbers, most in zip(("row", "column"), indices.T, header.shape, strict=True):
        whole = numbers.clip(0, most).astype(np.int64)
        is_wrong = (whole != numbers) | (whole == 0)
        if is_wrong.any():
            raise WeightsError(
                f"{listed.place(int(is_wrong.argmax()))}: the {side} must be a whole number "
                f"from 1 to {most}"
            )
        ends.append(whole - 1)
    contents = listed_once(listed._replace(pairs=Pairs(ends[0], ends[1], header.shape)), options)
    mirror = _MIRRORS.get(header.symmetry)
    remedy = 'write "general" in the header'
    return mirrored(contents, mirror, options, remedy) if mirror else contents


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
