"""Write marginals and samples. An existing file is replaced only by a complete one."""

import contextlib
import csv
import gzip
import io
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._files.arrays import LABEL_ARRAYS
from matperm._files.numbers import parse_number
from matperm._files.table import FORMULA

SUFFIXES = (".csv", ".tsv", ".mtx", ".npy", ".npz")
UNMATCHED = "(unmatched)"
_MAX_DENSE_ENTRIES = 100_000_000


class Labels(NamedTuple):
    rows: Sequence[object] | None
    cols: Sequence[object] | None


class Output(NamedTuple):
    """One answer in both of its forms."""

    array: Any  # Dense or sparse, for Matrix Market and NumPy files
    labels: Labels
    records: Iterable[Sequence[object]]  # For CSV


def names_of(labels: Sequence[object] | None, count: int) -> list[str]:
    """Lines with no labels go by number, from 1 as in the user's file."""
    return [str(label) for label in (range(1, count + 1) if labels is None else labels)]


def _cells(labels: Sequence[object] | None, count: int) -> list[str]:
    """Names that a spreadsheet will not run as formulas."""
    return [
        f"'{name}" if FORMULA.match(name) and parse_number(name) is None else name
        for name in names_of(labels, count)
    ]


def marginals_output(
    pairs: Any, unmatched: Sequence[NDArray[Any]] | None, labels: Labels
) -> Output:
    make = _table_records if isinstance(pairs, np.ndarray) else _pair_records
    return Output(pairs, labels, make(pairs, unmatched, labels))


def _table_records(
    pairs: NDArray[Any], unmatched: Sequence[NDArray[Any]] | None, labels: Labels
) -> Iterator[list[object]]:
    if pairs.ndim > 2:
        raise ValueError("a stack's marginals do not fit in a table; write them to a .npy file")
    rows, cols = _cells(labels.rows, len(pairs)), _cells(labels.cols, pairs.shape[1])
    has_rows, has_cols = (side is not None or unmatched is not None for side in labels)
    if has_cols:
        yield [*[""] * has_rows, *cols, *[UNMATCHED] * (unmatched is not None)]
    for k, row in enumerate(pairs):
        yield [*[rows[k]] * has_rows, *row.tolist(), *([unmatched[0][k]] if unmatched else [])]
    if unmatched:
        yield [UNMATCHED, *unmatched[1].tolist(), 0.0]


def _pair_records(
    pairs: Any, unmatched: Sequence[NDArray[Any]] | None, labels: Labels
) -> Iterator[Sequence[object]]:
    rows, cols = _cells(labels.rows, pairs.shape[0]), _cells(labels.cols, pairs.shape[1])
    pairs = pairs.tocoo()
    yield "row", "column", "probability"
    for row, col, value in zip(pairs.row, pairs.col, pairs.data.tolist(), strict=True):
        yield rows[row], cols[col], value
    if unmatched:
        yield from ((row, UNMATCHED, p) for row, p in zip(rows, unmatched[0].tolist(), strict=True))
        yield from ((UNMATCHED, col, p) for col, p in zip(cols, unmatched[1].tolist(), strict=True))


def samples_output(columns: Any, n_cols: int, labels: Labels, suffix: str) -> Output:
    """A draw to a line. Unassigned rows are empty in CSV, 0 in Matrix Market and -1 in NumPy."""
    indices = np.ma.filled(columns, -1)

    def records() -> Iterator[list[str]]:
        if indices.ndim > 2:
            raise ValueError("a stack's samples do not fit in a table; write them to a .npy file")
        cols = np.array([*_cells(labels.cols, n_cols), ""], object)
        yield _cells(labels.rows, indices.shape[1])
        yield from (cols[draw].tolist() for draw in indices)

    return Output(indices + (suffix == ".mtx"), labels, records())


def suffix_of(path: Path) -> str:
    """The suffix that names the format, behind any ``.gz``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def write(path: Path, output: Output) -> None:
    suffix = suffix_of(path)
    with replacing(path) as file, contextlib.ExitStack() as stack:
        stream: Any = file
        if path.suffix.lower() == ".gz":
            stream = stack.enter_context(gzip.GzipFile("", "wb", 6, file))
        if suffix in (".csv", ".tsv"):
            # Excel reads UTF-8 only after a byte-order mark, which other programs may trip on.
            is_ascii = all(str(name).isascii() for side in output.labels for name in side or ())
            text = io.TextIOWrapper(stream, "ascii" if is_ascii else "utf-8-sig", newline="")
            write_records(text, output.records, "\t" if suffix == ".tsv" else ",")
            text.detach()
        else:
            {".mtx": _write_mtx, ".npy": _write_npy, ".npz": _write_npz}[suffix](stream, output)


def write_records(
    stream: IO[str], records: Iterable[Sequence[object]], delimiter: str = ","
) -> None:
    csv.writer(stream, delimiter=delimiter, lineterminator="\n").writerows(records)


def _named(labels: Labels) -> dict[str, list[str]]:
    sides = zip(LABEL_ARRAYS, labels, strict=True)
    return {key: names_of(side, 0) for key, side in sides if side is not None}


def _write_mtx(stream: IO[bytes], output: Output) -> None:
    from scipy.io import mmwrite

    if output.array.ndim > 2:
        raise ValueError("a stack does not fit in a Matrix Market file; write it to a .npy file")
    comment = "\n".join(f" {key}: {json.dumps(v)}" for key, v in _named(output.labels).items())
    mmwrite(stream, output.array, comment, precision=17, symmetry="general")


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


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of ``path``, and its permissions, once it is complete."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        with path.open("wb") as pipe:
            yield pipe
        return
    partial = path.with_name(f".matperm-{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
