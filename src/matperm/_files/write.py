"""Write marginals and assignments. An existing file is replaced only by a complete one."""

import contextlib
import functools
import gzip
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from matperm._files.binary import LABEL_ARRAYS
from matperm._files.grid import FORMULA
from matperm._files.numbers import parse_number
from matperm._files.options import suffix_of
from matperm._files.workbook import write_workbook
from matperm._runtime.atomic_write import atomic_write

SUFFIXES = (".csv", ".tsv", ".xlsx", ".mtx", ".npy", ".npz")
UNMATCHED = "(unmatched)"
_MAX_DENSE_ENTRIES = 100_000_000
_CELLS_AT_ONCE = 100_000
_NEEDS_QUOTES = re.compile(r'[,\t"\r\n]')


class Labels(NamedTuple):
    rows: Sequence[object] | None
    cols: Sequence[object] | None


class Cells(NamedTuple):
    """How a kind of table holds the names of some lines, and a vector of numbers."""

    names: Callable[[Sequence[object] | None, int], list[Any]]
    numbers: Callable[[NDArray[Any]], list[Any]]


class Output(NamedTuple):
    """One answer in both of its forms."""

    array: Any  # Dense or sparse, for Matrix Market and NumPy files
    labels: Labels
    records: Callable[[Cells], Iterable[Sequence[Any]]]  # For CSV and workbooks


def names_of(labels: Sequence[object] | None, count: int) -> list[str]:
    """Lines with no labels go by number, from 1 as in the user's file."""
    return [str(label) for label in (range(1, count + 1) if labels is None else labels)]


def as_json(value: Any) -> str:
    """Numbers and arrays, twenty times as fast as Python prints them. Infinities become null."""
    numbers = orjson.dumps(value, lambda array: array.tolist(), orjson.OPT_SERIALIZE_NUMPY)
    return numbers.decode()


def _numbers(values: NDArray[Any]) -> list[str]:
    return as_json(values)[1:-1].split(",")[: values.size]


def _cells(labels: Sequence[object] | None, count: int) -> list[str]:
    """Names as CSV, which a spreadsheet will not run as formulas."""
    texts = (
        f"'{name}" if FORMULA.match(name) and parse_number(name) is None else name
        for name in names_of(labels, count)
    )
    return ['"' + t.replace('"', '""') + '"' if _NEEDS_QUOTES.search(t) else t for t in texts]


def _workbook_names(labels: Sequence[object] | None, count: int) -> list[Any]:
    return list(range(1, count + 1)) if labels is None else names_of(labels, count)


CSV, _WORKBOOK = Cells(_cells, _numbers), Cells(_workbook_names, np.ndarray.tolist)


def marginals_output(
    pairs: Any, unmatched: Sequence[NDArray[Any]] | None, labels: Labels
) -> Output:
    make = _table_records if isinstance(pairs, np.ndarray) else _pair_records
    return Output(pairs, labels, functools.partial(make, pairs, unmatched, labels))


def _table_records(
    pairs: NDArray[Any], unmatched: Sequence[NDArray[Any]] | None, labels: Labels, cells: Cells
) -> Iterator[list[Any]]:
    if pairs.ndim > 2:
        raise ValueError("a stack's marginals do not fit in a table; write them to a .npy file")
    rows, cols = map(cells.names, labels, pairs.shape)
    if unmatched:
        rows, cols, pairs = [*rows, UNMATCHED], [*cols, UNMATCHED], with_unmatched(pairs, unmatched)
    has_rows, has_cols = (side is not None or unmatched is not None for side in labels)
    if has_cols:
        yield [""] * has_rows + cols
    for name, row in zip(rows, pairs, strict=True):
        yield [name] * has_rows + cells.numbers(row)


def with_unmatched(pairs: NDArray[Any], unmatched: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The pairs' probabilities, with those of staying unassigned as a last column and row."""
    return np.block([[pairs, unmatched[0][:, None]], [unmatched[1], 0]])


def _pair_records(
    pairs: Any, unmatched: Sequence[NDArray[Any]] | None, labels: Labels, cells: Cells
) -> Iterator[Sequence[Any]]:
    rows, cols = (np.array(names, object) for names in map(cells.names, labels, pairs.shape))
    pairs = pairs.tocoo()
    yield "row", "column", "probability"
    for first in range(0, pairs.nnz, _CELLS_AT_ONCE):
        some = slice(first, first + _CELLS_AT_ONCE)
        chances = cells.numbers(pairs.data[some])
        yield from zip(rows[pairs.row[some]], cols[pairs.col[some]], chances, strict=True)
    if unmatched:
        yield from zip(rows, itertools.repeat(UNMATCHED), cells.numbers(unmatched[0]))
        yield from zip(itertools.repeat(UNMATCHED), cols, cells.numbers(unmatched[1]))


def samples_output(columns: Any, n_cols: int, labels: Labels, suffix: str) -> Output:
    """A draw to a line. Unassigned rows are empty in CSV, 0 in Matrix Market and -1 in NumPy."""
    indices = np.ma.filled(columns, -1)

    def records(cells: Cells) -> Iterator[list[Any]]:
        if indices.ndim > 2:
            raise ValueError(
                "a stack's assignments do not fit in a table; write them to a .npy file"
            )
        cols = np.array([*cells.names(labels.cols, n_cols), ""], object)
        yield cells.names(labels.rows, indices.shape[1])
        for some in np.array_split(indices, 1 + indices.size // _CELLS_AT_ONCE):
            yield from cols[some].tolist()

    return Output(indices + (suffix == ".mtx"), labels, records)


def best_output(
    columns: Any, n_cols: int, labels: Labels, suffix: str, numbers: dict[str, NDArray[Any]]
) -> Output:
    """As for draws, but a table's lines start with these numbers for each assignment."""
    output = samples_output(columns, n_cols, labels, suffix)

    def records(cells: Cells) -> Iterator[list[Any]]:
        lines = iter(output.records(cells))
        yield [*numbers, *next(lines)]
        for line, *first in zip(lines, *map(cells.numbers, numbers.values()), strict=True):
            yield [*first, *line]

    return output._replace(records=records)


def write(path: Path, output: Output) -> None:
    suffix = suffix_of(path)
    with atomic_write(path) as file, contextlib.ExitStack() as stack:
        stream: Any = file
        if path.suffix.lower() == ".gz":
            stream = stack.enter_context(gzip.GzipFile("", "wb", 1, file))
        if suffix in (".csv", ".tsv"):
            # Excel reads UTF-8 only after a byte-order mark, which other programs may trip on.
            is_ascii = all(str(name).isascii() for side in output.labels for name in side or ())
            text = io.TextIOWrapper(stream, "ascii" if is_ascii else "utf-8-sig", newline="")
            write_records(text, output.records(CSV), "\t" if suffix == ".tsv" else ",")
            text.detach()
        elif suffix == ".xlsx":
            write_workbook(stream, output.records(_WORKBOOK))
        else:
            {".mtx": _write_mtx, ".npy": _write_npy, ".npz": _write_npz}[suffix](stream, output)


def write_records(stream: IO[str], records: Iterable[Sequence[str]], delimiter: str = ",") -> None:
    # Readers pass over a blank line, so one empty cell is written in quotes.
    stream.writelines((line or '""') + "\n" for line in map(delimiter.join, records))


def _named(labels: Labels) -> dict[str, list[str]]:
    sides = zip(LABEL_ARRAYS, labels, strict=True)
    return {key: names_of(side, 0) for key, side in sides if side is not None}


def _write_mtx(stream: IO[bytes], output: Output) -> None:
    from scipy.io import mmwrite

    if output.array.ndim > 2:
        raise ValueError("a stack does not fit in a Matrix Market file; write it to a .npy file")
    comment = "\n".join(f" {key}: {json.dumps(v)}" for key, v in _named(output.labels).items())
    mmwrite(stream, output.array, comment, symmetry="general")


def _write_npy(stream: IO[bytes], output: Output) -> None:
    array = output.array
    if not isinstance(array, np.ndarray):
        if array.shape[0] * array.shape[1] > _MAX_DENSE_ENTRIES:
            raise ValueError("this sparse matrix is too large for .npy; write a .npz or .mtx file")
        array = array.toarray()
    np.save(stream, array)


def _write_npz(stream: IO[bytes], output: Output) -> None:
    """``scipy.sparse.load_npz`` opens the sparse form, and passes over the labels."""
    array = output.array
    parts: dict[str, Any] = {"matrix": array}
    if not isinstance(array, np.ndarray):
        parts = {
            name: getattr(array, name) for name in ("format", "shape", "data", "indices", "indptr")
        }
    parts.update(_named(output.labels))
    np.savez(stream, **parts)
