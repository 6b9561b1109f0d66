"""NumPy and SciPy arrays. Nothing here ever loads a pickle."""

import io
import math
import tokenize
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._files.contents import Contents, Pairs
from matperm._files.options import Options
from matperm._problem.weights import check_size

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
    labels = {name: list(map(str, arrays.pop(name).flat)) for name in LABEL_ARRAYS & arrays.keys()}
    if {"format", "shape"} <= arrays.keys():
        contents = _sparse(data, arrays["shape"], options)
    elif len(arrays) == 1:
        contents = _dense(*arrays.values())
    else:
        raise WeightsError(
            f"it holds the arrays {sorted(arrays)}, not one matrix; save the matrix alone, with "
            "numpy.save or scipy.sparse.save_npz"
        )
    return contents._replace(**labels)  # type: ignore[arg-type]


def _sparse(data: bytes, shape: NDArray[Any], options: Options) -> Contents:
    from scipy.sparse import load_npz

    if options.log:
        raise WeightsError(
            "a SciPy sparse matrix cannot hold log weights, since a missing entry and log 1 are "
            "both 0; use a Matrix Market file or an edge list"
        )
    if shape.shape != (2,) or shape.dtype.kind not in "iu":
        raise WeightsError(f"a sparse matrix needs shape (m, n), not {shape}")
    check_size(tuple(shape.tolist()), 0)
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
