"""NumPy, SciPy and MATLAB arrays, and zip archives. Nothing here ever loads a pickle."""

import contextlib
import io
import math
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._files.contents import Contents, Pairs
from matperm._files.grid import Grid
from matperm._files.options import Options, chosen_sheet
from matperm._files.workbook import read_workbook
from matperm._problem.weights import check_size

LABEL_ARRAYS = ("row_labels", "col_labels")
# This is under a second's work for zlib, so that a file which expands without end fails at once.
MAX_UNPACKED_BYTES = 2**28
TOO_PACKED = (
    f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MiB; "
    "unpack it first, or save it as .npy"
)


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
            return read_workbook(data, archive, options)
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
        name = chosen_sheet("variable", [*variables], matrices or arrays, options)
        shape, kind = variables[name]
        if len(shape) != 2:
            raise WeightsError(f"{name!r} has shape {shape}; save a stack of matrices as .npy")
        check_size(shape, 0)
        if kind != "sparse" and math.prod(shape) > max(MAX_UNPACKED_BYTES, len(data)):
            raise WeightsError(TOO_PACKED)
        matrix = loadmat(file, variable_names=[name])[name]
        return _dense(matrix) if isinstance(matrix, np.ndarray) else _sparse(matrix, options)
