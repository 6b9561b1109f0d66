"""Users' objects as arrays of real numbers, with the masks and labels that NumPy would drop.

NumPy reads anything that it can iterate, such as a graph's nodes. Here an object is an array only
if it says so, or is a sequence of numbers or of arrays.
"""

import contextlib
import itertools
import math
import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._kernels.arrays import Floats

_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")
_SCALARS = (int, float, np.generic, numbers.Number)
_READ_AS_THEY_ARE = (*_SCALARS, str, bytes, memoryview, type(None))
_MOST_DIMENSIONS = 64  # This is NumPy's limit.
# Listing the types of this many numbers takes as long as preparing to sum them.
_FEW = 128
_BY_POSITION = "to go by position, pass a plain array, as from .to_numpy()"


class Axis(NamedTuple):
    labels: tuple[Any, ...] | None = None
    dimension: Hashable = None  # This is xarray's name for the axis.


PLAIN_AXIS = Axis()
# An array and its axes. A named tuple would add a microsecond to the smallest calls.
LabelledArray: TypeAlias = tuple[NDArray[Any], tuple[Axis, ...]]


def real_array(values: Any, name: str, log: bool) -> LabelledArray:
    """Masked entries become forbidden pairs. The parts of a sequence are matched by label."""
    given = _gather(values, name, -np.inf if log else False)
    return given if given[0].dtype.kind in "biuf" else _checked_real(given, values, name)


def _checked_real(given: LabelledArray, values: Any, name: str) -> LabelledArray:
    array, axes = given
    if array.dtype.kind == "c":
        first = np.unravel_index(np.argmax(array.imag != 0), array.shape) if array.size else ()
        raise complex_error(name, first, array)
    if array.dtype.names:
        raise WeightsError(
            f"{name} is a structured array, whose items are records; for records of a row, a "
            "column and a weight, use Weights.from_frame"
        )
    if array.dtype.kind != "O":
        raise WeightsError(f"{name} must hold numbers, not {array.dtype.name}")
    for position, entry in np.ndenumerate(array):
        if not _is_real(entry):
            is_label = isinstance(entry, str) and hasattr(values, "columns")
            raise WeightsError(
                f"entry {position} of {name} is {entry!r}, not a real number"
                + "; move labels out of the cells with set_index or pivot" * is_label
            )
    return array, axes


def float_logs(values: NDArray[Any]) -> Floats:
    def log_of(number: Any) -> float:
        if number != number or not 0 < number < math.inf:
            return -math.inf if number == 0 else math.nan
        above, below = getattr(number, "as_integer_ratio", lambda: (int(number), 1))()
        doublings = above.bit_length() - below.bit_length()
        near_one = (above << max(-doublings, 0)) / (below << max(doublings, 0))
        return math.log(near_one) + doublings * math.log(2)

    if values.dtype.kind == "O":
        return np.array([log_of(number) for number in values.flat]).reshape(values.shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(values.astype(np.longdouble)).astype(np.float64)


def number_array(values: Any, name: str) -> LabelledArray:
    """As ``real_array``, but complex numbers are welcome."""
    array, axes = _gather(values, name, False)
    is_mixed = array.dtype.kind == "O"
    if array.dtype.kind in "biufc" or (is_mixed and all(map(_is_number, array.flat))):
        return array, axes
    return _checked_real((array, axes), values, name)


def index_array(values: Any, name: str) -> LabelledArray:
    """A masked index becomes -1, which lies outside every shape."""
    return _gather(values, name, np.int8(-1))


def complex_error(name: str, position: Sequence[Any], values: NDArray[Any]) -> WeightsError:
    remedy = (
        "for the permanent of a complex matrix, use signed_permanent"
        if values.imag.any()
        else "all the imaginary parts here are 0, so pass .real"
    )
    return WeightsError(
        f"entry {tuple(map(int, position))} of {name} is complex, but weights must be real and "
        f"nonnegative; {remedy}"
    )


def _is_real(entry: object) -> bool:
    """A ``Decimal`` is a ``Number`` but is not registered as ``Real``."""
    is_complex = isinstance(entry, numbers.Complex) and not isinstance(entry, numbers.Real)
    return _is_number(entry) and not is_complex


def _is_number(entry: object) -> bool:
    return isinstance(entry, numbers.Number | np.bool_)


def _gather(values: Any, name: str, fill: Any) -> LabelledArray:
    is_list = type(values) is list
    if type(values) is np.ndarray or (not is_list and isinstance(values, _READ_AS_THEY_ARE)):
        array = np.asarray(values)
        return array, (PLAIN_AXIS,) * array.ndim
    if is_list or isinstance(values, Sequence):
        if _is_plain(values):
            array = _stack(values, name)
            return array, (PLAIN_AXIS,) * array.ndim
        parts = [_gather(part, f"{name}[{k}]", fill) for k, part in enumerate(values)]
        if len({array.ndim for array, _ in parts}) > 1:
            raise _ragged_error(name)
        names = [f"{name}[{k}]" for k in range(len(parts))]
        arrays, axes = match_each_other(parts, names)
        entries = [array if array.ndim else array.item() for array in arrays]
        return _stack(entries, name), (PLAIN_AXIS, *axes)
    if not _is_array(values):
        raise WeightsError(
            f"{name} is of type {type(values).__name__}, which is not an array; {_remedy(values)}"
        )
    array = np.asarray(values)
    if hasattr(type(values), "filled") and array.dtype.kind in "biufO":
        array = np.where(np.ma.getmaskarray(values), fill, array)
    return array, _axes_of(values, array.ndim)


def _is_array(values: Any) -> bool:
    with contextlib.suppress(TypeError, ValueError, BufferError):
        memoryview(values).release()
        return True
    return any(hasattr(values, protocol) for protocol in _ARRAY_PROTOCOLS)


def _is_plain(values: Sequence[Any]) -> bool:
    """Whether nested lists hold only numbers and plain arrays, so that NumPy loses nothing."""
    rows = [values]
    for _ in range(_MOST_DIMENSIONS):
        if not rows[0] or type(rows[0][0]) not in (list, tuple):
            break
        rows = list(itertools.chain.from_iterable(rows))
        if not set(map(type, rows)) <= {list, tuple}:
            return False
    if rows[0] and type(rows[0][0]) in (int, float, bool) and len(rows) * len(rows[0]) > _FEW:
        # Only Python's own numbers have a sum of these types, and summing is the fastest test.
        with contextlib.suppress(TypeError, ValueError, ArithmeticError), np.errstate(all="ignore"):
            if type(sum(itertools.chain.from_iterable(rows))) in (int, float):
                return True
    kinds = set(map(type, itertools.chain.from_iterable(rows)))
    return kinds <= {int, float} or all(
        kind is np.ndarray or issubclass(kind, _SCALARS) for kind in kinds
    )


def _stack(parts: Sequence[Any], name: str) -> NDArray[Any]:
    try:
        array = np.asarray(parts)
    except ValueError as error:
        raise _ragged_error(name) from error
    if array.dtype == float and np.count_nonzero(is_large := array > 2.0**53):
        # NumPy rounds large ints that it finds beside other types.
        exact = np.array(parts, object)
        if any(isinstance(entry, int) for entry in exact[is_large]):
            return exact
    return array


def _ragged_error(name: str) -> WeightsError:
    return WeightsError(f"{name} is not a regular array: its rows differ in length")


def _remedy(values: Any) -> str:
    if hasattr(values, "edges"):
        return (
            "for a bipartite graph's matchings, use Weights.from_graph, and for the permanent of "
            "its adjacency matrix, networkx.adjacency_matrix(graph)"
        )
    if hasattr(values, "tocsr"):
        return "only a whole matrix may be sparse, so call .toarray()"
    if isinstance(values, Mapping):
        return "use pandas.DataFrame for a dict of columns, or Weights.from_pairs for pairs"
    return "pass an array, a list, a pandas object or a SciPy sparse matrix"


def _axes_of(values: Any, ndim: int) -> tuple[Axis, ...]:
    """Attributes are looked up on the type, since a frame also offers its columns as attributes."""
    kind = type(values)
    if hasattr(kind, "dims") and hasattr(kind, "indexes"):  # This is xarray's DataArray.
        return tuple(
            Axis(
                tuple(values.indexes[dimension]) if dimension in values.indexes else None,
                None if dimension == f"dim_{k}" else dimension,
            )
            for k, dimension in enumerate(values.dims)
        )
    if hasattr(kind, "axes") and hasattr(kind, "index"):  # This is a Series or frame of pandas.
        return tuple(Axis(tuple(index.tolist())) for index in values.axes)
    if hasattr(kind, "columns") and ndim == 2:  # Polars and Arrow label only their columns.
        return PLAIN_AXIS, Axis(tuple(getattr(values, "column_names", values.columns)))
    return (PLAIN_AXIS,) * ndim


def match_each_other(
    parts: Sequence[LabelledArray], names: Sequence[str]
) -> tuple[list[NDArray[Any]], tuple[Axis, ...]]:
    """Put arrays of one number of dimensions in the order of the first that has labels."""
    axes = tuple(
        max(alike, key=lambda axis: (axis.labels is not None, axis.dimension is not None))
        for alike in zip(*(axes for _, axes in parts), strict=False)
    )
    return [match(part, axes, name) for part, name in zip(parts, names, strict=True)], axes


def match(given: LabelledArray, axes: Sequence[Axis], name: str) -> NDArray[Any]:
    """Reorder an array so that its last axes have these labels, as broadcasting pairs them."""
    array, own_axes = given
    for place in range(-min(len(axes), array.ndim), 0):
        own, wanted = own_axes[place], axes[place]
        if None not in (own.dimension, wanted.dimension) and own.dimension != wanted.dimension:
            raise WeightsError(
                f"{name} has dimension {own.dimension!r} where {wanted.dimension!r} is expected; "
                f"transpose or rename it, or, {_BY_POSITION}"
            )
        if own.labels is None or own.labels == wanted.labels:
            continue
        if wanted.labels is not None:
            array = array.take(_order(own.labels, wanted.labels, name), place)
        elif own.labels != (places := tuple(range(len(own.labels)))) and {*own.labels} == {*places}:
            raise WeightsError(
                f"{name} is labelled with positions that are out of order, and the matrix has no "
                f"labels; to go by label, call .sort_index(), or, {_BY_POSITION}"
            )
    return array


def _order(own: tuple[Any, ...], wanted: tuple[Any, ...], name: str) -> list[int]:
    """The place in ``own`` of each wanted label."""
    places, wanted_set = {label: k for k, label in enumerate(own)}, set(wanted)
    if missing := [label for label in wanted if label not in places]:
        cause = f"lacks the label {missing[0]!r}"
    elif extra := [label for label in own if label not in wanted_set]:
        cause = f"has the unknown label {extra[0]!r}"
    elif not len(own) == len(wanted) == len(places):
        cause = "is in another order, and some labels repeat"
    else:
        return [places[label] for label in wanted]
    raise WeightsError(f"{name} is matched by label, but {cause}; {_BY_POSITION}")


def check_frame_is_matrix(frame: Any, table: LabelledArray) -> None:
    """Refuse a frame of numbers whose structure shows that some of them are not weights."""
    cells, ((rows, _), (cols, _)) = table
    if not cols or len(cells) < 2 or not isinstance(cols[-1], str):
        return
    index = getattr(frame, "index", None)
    is_numbered = rows is None or (index.dtype.kind == "i" and index.name is None)  # type: ignore[union-attr]
    if len(cols) == 1 and getattr(index, "nlevels", 1) == 2:
        cause = "lists pairs, in its two-level index; use unstack"
    elif is_numbered and _lists_pairs(frame, len(cells), cols):
        cause = "lists pairs, a different one on each line; use Weights.from_frame"
    elif is_numbered and _starts_with_labels(cells, cols[0]):
        cause = f"holds row labels in its column {cols[0]!r}; use set_index"
    elif rows is not None and rows[-1] == cols[-1] and _ends_with_totals(cells):
        cause = f"holds totals in its row and column {cols[-1]!r}; drop them"
    else:
        return
    raise WeightsError(f"the frame seemingly {cause}. If it is the matrix, pass frame.to_numpy()")


def _lists_pairs(frame: Any, n_lines: int, names: tuple[Any, ...]) -> bool:
    """Two columns of whole numbers repeat their values, yet no pair of them repeats."""
    if not 2 <= len(set(names)) == len(names) <= 3 < n_lines:
        return False
    columns = [np.asarray(frame[name]) for name in names]
    # Floats beside two columns of integers set those apart as keys. Otherwise the keys come first,
    # and chance is ruled out only if each occurs twice on average.
    integers = [column for column in columns if column.dtype.kind in "iu"]
    is_typed = len(integers) == 2 < len(columns)
    keys = np.column_stack(integers if is_typed else columns[:2])
    if keys.dtype.kind not in "iuf" or (keys != keys.round()).any():
        return False
    counts = [np.unique(key).size for key in keys.T]
    repeats = min(counts) < n_lines if is_typed else 2 * max(counts) <= n_lines
    return repeats and len(np.unique(keys, axis=0)) == n_lines


def _starts_with_labels(cells: NDArray[Any], name: object) -> bool:
    """The first column's heading was blank, or it counts the rows of a square beside it."""
    n_lines, first = len(cells), cells[:, 0]
    is_count = first[0] in (0, 1) and (first == first[0] + np.arange(n_lines)).all()
    return bool(name == "Unnamed: 0" or (is_count and cells.shape[1] - 1 == n_lines >= 3))


def _ends_with_totals(cells: NDArray[Any]) -> bool:
    if min(cells.shape) < 3 or cells.dtype.kind not in "iuf" or not 0 < cells[-1, -1] < np.inf:
        return False
    with np.errstate(all="ignore"):
        return all(np.allclose(side[:-1].sum(0), side[-1], atol=0) for side in (cells, cells.T))
