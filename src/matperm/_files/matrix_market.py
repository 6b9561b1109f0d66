"""Matrix Market files.

SciPy's ``mmread`` is not used: it crashes on a last line that ends in a space, reads ``2,7`` as 2
and ``2.5D+03`` as 2.5, and silently adds up repeated pairs.
"""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._files.contents import Contents, Pairs, check_size, listed_once, mirrored
from matperm._files.numbers import (
    as_array,
    decimal_mark,
    floats_suffice,
    not_a_number,
    parse_number,
    quoted,
)
from matperm._files.options import Options

BANNER = re.compile(r"\s*%+\s*MatrixMarket\b(.*)", re.IGNORECASE)

_LABELS = re.compile(r'% (row_labels|col_labels): (\[".*"\])')
_NUMBERS_PER_VALUE = {
    "real": 1,
    "double": 1,
    "integer": 1,
    "unsigned-integer": 1,
    "pattern": 0,
    "complex": 2,
}
_MIRRORS: dict[str, Callable[[NDArray[Any]], NDArray[Any]] | None] = {
    "general": None,
    "symmetric": np.copy,
    "skew-symmetric": np.negative,
    "hermitian": np.conjugate,
}


def read_matrix_market(text: str, options: Options) -> Contents:
    contents = _read_matrix(text, options)
    # The format has no labels, so matperm's own files keep them in comments at the top.
    for line in text.split("\n", 3)[1:3]:
        if comment := _LABELS.fullmatch(line):
            with contextlib.suppress(json.JSONDecodeError):
                labels = json.loads(comment[2])
                shape = contents.pairs.shape if contents.pairs else contents.values.shape
                if len(labels) == shape[comment[1] == "col_labels"]:
                    contents = contents._replace(**{comment[1]: labels})
    return contents


def _read_matrix(text: str, options: Options) -> Contents:
    is_sparse, field, symmetry = _read_banner(text)
    lines = text.split("\n")
    size_line, shape, count = _read_sizes(lines, is_sparse, symmetry)
    width = 2 * is_sparse + _NUMBERS_PER_VALUE[field]
    table = _read_entries(text, lines, size_line, width, options)
    if len(table) != count:
        raise WeightsError(
            f"line {size_line} promises {count:,} entries, but {len(table):,} follow; "
            + ("the file may be cut short" if len(table) < count else "correct that line")
        )

    def place(entry: int) -> str:
        return f"line {next(itertools.islice(_records(lines, size_line), entry, None))[0]}"

    values = table[:, -1]
    if field == "pattern":
        values = np.full(count, 0.0 if options.log else 1.0)
    elif field == "complex":
        values = table[:, -2].astype(float) + 1j * values.astype(float)
    mirror = _MIRRORS[symmetry]
    if not is_sparse:
        return _unpack_columns(Contents(values, place), shape, symmetry)
    indices = table[:, :2]
    is_valid = (indices == indices.clip(1, shape) // 1).all(axis=1) & (min(shape) > 0)
    if not is_valid.all():
        raise WeightsError(
            f"{place(int(is_valid.argmin()))}: the row must be a whole number from 1 to "
            f"{shape[0]}, and the column from 1 to {shape[1]}"
        )
    rows, cols = indices.astype(np.int64).T - 1
    contents = listed_once(Contents(values, place, Pairs(rows, cols, shape)), options)
    return mirrored(contents, mirror) if mirror else contents


def _read_banner(text: str) -> tuple[bool, str, str]:
    banner = BANNER.match(text)
    match banner[1].lower().split() if banner else None:
        case ["matrix", "coordinate" | "array" as layout, field, symmetry] if (
            field in _NUMBERS_PER_VALUE
            and symmetry in _MIRRORS
            and (layout, field) != ("array", "pattern")
        ):
            return layout == "coordinate", field, symmetry
    first_line = repr(text.lstrip()[:80].partition("\n")[0])
    raise WeightsError(
        f"it starts with {first_line}, not a Matrix Market header such as '%%MatrixMarket matrix "
        "coordinate real general'; for another kind of file say "
        'format="table" or format="edges"'
    )


def _records(lines: list[str], after: int) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(itertools.islice(lines, after, None), after + 1):
        if cells := line.partition("%")[0].split():
            yield number, cells


def _read_sizes(
    lines: list[str], is_sparse: bool, symmetry: str
) -> tuple[int, tuple[int, int], int]:
    """The line that holds the sizes, the shape, and how many entries must follow."""
    line, cells = next(_records(lines, 0), (len(lines), []))
    if len(cells) != 2 + is_sparse or not all(re.fullmatch(r"\d{1,30}", c) for c in cells):
        wanted = "rows, columns and entries" if is_sparse else "rows and columns"
        raise WeightsError(
            f"line {line} should give the numbers of {wanted}, not {quoted(' '.join(cells))}"
        )
    rows, cols = int(cells[0]), int(cells[1])
    count = int(cells[2]) if is_sparse else rows * cols
    check_size(rows, cols, count)
    if symmetry != "general":
        if rows != cols:
            raise WeightsError(f"line {line}: a {symmetry} matrix is square, not {rows} x {cols}")
        if not is_sparse:
            count = rows * (rows - 1) // 2 + rows * (symmetry != "skew-symmetric")
    return line, (rows, cols), count


def _read_entries(
    text: str, lines: list[str], size_line: int, width: int, options: Options
) -> NDArray[Any]:
    records = functools.partial(_records, lines, size_line)
    if options.decimal != "," and any(records()):
        with contextlib.suppress(ValueError):
            table = np.loadtxt(lines, comments="%", skiprows=size_line, ndmin=2)
            if table.shape[1] == width and floats_suffice(table, text):
                return table
    mark = options.decimal or decimal_mark(
        (f"line {n}", cell) for n, cells in records() for cell in cells
    )
    numbers = []
    for line, cells in records():
        if len(cells) != width:
            raise WeightsError(
                f"line {line} has {len(cells)} fields, but the header on line 1 calls for {width}"
            )
        for cell in cells:
            if (number := parse_number(cell, mark)) is None:
                raise WeightsError(f"line {line}: {not_a_number(cell, mark)}")
            numbers.append(number)
    return as_array(numbers).reshape(-1, width)


def _unpack_columns(listed: Contents, shape: tuple[int, int], symmetry: str) -> Contents:
    """The array format lists column after column, and of a symmetric matrix the lower triangle."""
    values, width = listed.values, shape[1]
    mirror = _MIRRORS[symmetry]
    if mirror is None:
        matrix = np.ascontiguousarray(values.reshape(shape, order="F"))
        return Contents(matrix, lambda k: listed.place(k % width * shape[0] + k // width))
    cols, rows = np.triu_indices(width, k=symmetry == "skew-symmetric")
    matrix = np.zeros(shape, values.dtype)
    matrix[cols, rows] = mirror(values)
    matrix[rows, cols] = values

    def place(k: int) -> str:
        col, row = sorted(divmod(k, width))
        return listed.place(int(((rows == row) & (cols == col)).argmax()))

    return Contents(matrix, place)
