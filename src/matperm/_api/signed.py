"""The permanent of a matrix with negative or complex entries."""

import contextlib
import functools
import math
import numbers
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from matperm._algorithms.exact.signed.pieces import shifted
from matperm._algorithms.exact.signed.sums import Batch, Values
from matperm._algorithms.exact.signed.walk import MOST_LINES
from matperm._api.result import format_value
from matperm._errors import BudgetError, WeightsError, message_of, option
from matperm._kernels.arrays import Integers
from matperm._planning.methods import Exact
from matperm._planning.signed import MOST_LINES_IN_ALL, Group, solve, solve_sparse
from matperm._planning.steps import BlockError
from matperm._problem.array_like import Axis, index_array, match, number_array
from matperm._problem.problem import index_name
from matperm._problem.split import BadEntry
from matperm._problem.weights import Matrix, Weights, check_size
from matperm._runtime.work import Workers, runner_for

_TYPES = {"f": np.float64, "c": np.complex128, "u": np.uint64}
# Each part of a result may round by half of this as it leaves its scaled form.
_SMALLEST_STEP = math.ulp(0.0)


@dataclass(frozen=True, eq=False)
class SignedResult:
    """A permanent of any sign or phase. For a stack, both fields are arrays.

    Attributes:
        value: A float or a complex number, like the entries. For integers it is a Python int.
        error: A proven bound on the distance from ``value`` to the true permanent; 0 for integers.
    """

    value: Any
    error: Any


def signed_permanent(  # noqa: PLR0913
    a: Matrix,
    *,
    row_repeats: ArrayLike | None = None,
    col_repeats: ArrayLike | None = None,
    workers: Workers = None,
    seconds: float | None = Exact.seconds,
    progress: bool = False,
) -> SignedResult:
    """The permanent of a real, complex or integer matrix, with a bound on its error.

    Args:
        a: An array of shape ``(..., m, n)``, a DataFrame or a SciPy sparse matrix. Unless all its
            entries are integers, they are taken as doubles.
        row_repeats: How often each row occurs, 0 or more; once each by default. Leading axes
            broadcast with those of ``a``, and give a stack of results.
        col_repeats: The same for columns. With their repeats, rows and columns are equally many.
        workers: A thread count, all usable cores by default, or an ``Executor``.
        seconds: A job that is predicted to take longer is refused. None lifts the limit.
        progress: Whether long work shows a progress bar.

    Raises:
        WeightsError: An entry is not a finite number, or a shape or a repeat is wrong.
        OverflowError: The value is too large or too small for a float.
        BudgetError: The job would take too long.
    """
    runner, limit = runner_for(workers, progress), Exact(seconds).seconds or math.inf
    if row_repeats is None and col_repeats is None and _is_large_and_sparse(a):
        a = _canonical(a)
        shape = _stack_shape(a, np.array(a.shape[:1]), np.array(a.shape[1:]))
        run = functools.partial(solve_sparse, a)
    else:
        a, axes = _entries(a)
        rows = _repeats(row_repeats, a.shape[-2], axes[-2], "row_repeats")
        cols = _repeats(col_repeats, a.shape[-1], axes[-1], "col_repeats")
        shape = _stack_shape(a, rows, cols)
        run = functools.partial(solve, _groups(a, rows, cols, shape))
    is_whole, size = a.dtype.kind not in "fc", math.prod(shape)
    # The permanent of no lines is 1.
    found = Values(np.ones(size, object if is_whole else a.dtype), np.zeros(size), np.zeros(size))
    try:
        run(found, limit, runner)
    except BadEntry:
        if isinstance(a, np.ndarray):
            place = tuple(np.argwhere(~np.isfinite(a))[0].tolist())
        else:
            place = tuple(int(axis[np.isfinite(a.data).argmin()]) for axis in a.tocoo().coords)
        raise WeightsError(f"entry {place} is {a[place]}, but entries must be finite") from None
    except BlockError as error:
        raise BudgetError(index_name(shape, error.member) + message_of(error.error)) from None
    values, errors = (found.values, found.errors) if is_whole else _unscaled(found, shape)
    if not shape:
        return SignedResult(values.item(), errors.item())
    return SignedResult(values.reshape(shape), errors.reshape(shape))


def _is_sparse(a: Any) -> bool:
    sparse = None if isinstance(a, np.ndarray) else sys.modules.get("scipy.sparse")
    return bool(sparse and sparse.issparse(a))


def _is_large_and_sparse(a: Any) -> bool:
    """Such a matrix can only be answered in blocks, so it is never written out."""
    return _is_sparse(a) and a.ndim == 2 and max(a.shape) > MOST_LINES


def _canonical(a: Any) -> Any:
    check_size(a.shape, a.nnz)
    a = a.tocsr(copy=True)
    a.sum_duplicates()
    a.data = _entries(a.data[None])[0][0]
    return a


def _entries(a: Any) -> tuple[NDArray[Any], tuple[Axis, ...]]:
    """As doubles, complex doubles, 64-bit integers or Python's ints."""
    if isinstance(a, Weights):
        raise WeightsError("signed_permanent takes a plain matrix; for Weights use permanent")
    if _is_sparse(a):
        _check_lines(max(a.shape))
        check_size(a.shape[-2:], math.prod(a.shape))
        a = a.toarray()
    a, axes = number_array(a, "the matrix")
    if a.ndim < 2:
        raise WeightsError(f"the matrix needs shape (m, n) or (..., m, n), not {a.shape}")
    kind = a.dtype.kind
    if kind == "O":
        if all(isinstance(entry, numbers.Integral | np.bool_) for entry in a.flat):
            return np.frompyfunc(int, 1, 1)(a), axes
        kind = (
            "c" if any(isinstance(entry, complex | np.complexfloating) for entry in a.flat) else "f"
        )
    if np.can_cast(a.dtype, wanted := _TYPES.get(kind, np.int64)):
        return a.astype(wanted, copy=False), axes
    with contextlib.suppress(OverflowError), np.errstate(all="ignore"):
        converted = a.astype(wanted)
        sizes = np.abs(converted)
        is_extreme = (sizes < sys.float_info.min) | (sizes == np.inf)
        if (converted[is_extreme] == a[is_extreme]).all():
            return converted, axes
    raise WeightsError("an entry lies outside a float's range; scale the matrix")


def _check_lines(count: float) -> None:
    if count > MOST_LINES_IN_ALL:
        raise BudgetError(f"{count:,.0f} lines are past the limit of {MOST_LINES_IN_ALL:,}")


def _repeats(given: Any, count: int, axis: Axis, name: str) -> Integers:
    if given is None:
        _check_lines(count)
        return np.ones(count, np.int64)
    repeats = match(index_array(given, name), (axis,), name)
    if repeats.shape[-1:] != (count,):
        cause = f" has shape {repeats.shape}, but needs one number for each of {count} lines"
        raise WeightsError(option(**{name: ...}) + cause)
    if repeats.dtype.kind not in "biuf" or not (repeats == np.abs(np.floor(repeats * 1.0))).all():
        raise WeightsError(option(**{name: ...}) + " must hold whole numbers, 0 or more")
    _check_lines(repeats.sum(axis=-1, dtype=float).max(initial=0))
    return repeats.astype(np.int64)


def _stack_shape(a: Any, rows: Integers, cols: Integers) -> tuple[int, ...]:
    shapes = a.shape[:-2], rows.shape[:-1], cols.shape[:-1]
    try:
        shape = np.broadcast_shapes(*shapes) if shapes[1] or shapes[2] else shapes[0]
    except ValueError:
        cause = "the stacks of matrices, row repeats and column repeats do not broadcast"
        raise WeightsError(f"{cause}: they have shapes {shapes}") from None
    totals = rows.sum(axis=-1), cols.sum(axis=-1)
    if np.count_nonzero(is_unequal := totals[0] != totals[1]) and math.prod(shape):
        member = int(np.broadcast_to(is_unequal, shape).argmax())
        m, n = (np.broadcast_to(total, shape).flat[member] for total in totals)
        raise WeightsError(
            f"{index_name(shape, member)}there are {m} rows and {n} columns, counting any repeats, "
            "but a signed permanent needs equally many"
        )
    return shape


def _groups(a: NDArray[Any], rows: Integers, cols: Integers, shape: tuple[int, ...]) -> list[Group]:
    """The members by their repeats, without the lines that do not occur."""
    size, groups = math.prod(shape), list[Group]()
    if not (size and a.size):
        return groups
    if rows.ndim == cols.ndim == 1:
        alike = [(np.arange(size), a.reshape(size, *a.shape[-2:]), rows, cols)]
    else:
        stack = np.broadcast_to(a, (*(shape), *a.shape[-2:]))
        rows, cols = (
            np.broadcast_to(r, (*shape, r.shape[-1])).reshape(size, -1) for r in (rows, cols)
        )
        kinds = np.unique(np.hstack([rows, cols]), axis=0, return_inverse=True)[1].ravel()
        places = np.split(kinds.argsort(kind="stable"), np.bincount(kinds).cumsum()[:-1])
        alike = [(k, stack[np.unravel_index(k, shape)], rows[k[0]], cols[k[0]]) for k in places]
    for members, matrices, by_row, by_col in alike:
        repeats = tuple(filter(None, by_row.tolist())), tuple(filter(None, by_col.tolist()))
        if tuple(map(len, repeats)) != matrices.shape[1:]:
            matrices = matrices[:, by_row > 0][:, :, by_col > 0]
        if matrices.size:
            groups.append(Group(members, Batch(matrices, *repeats).turned()))
    return groups


def _unscaled(found: Values, shape: tuple[int, ...]) -> tuple[NDArray[Any], NDArray[Any]]:
    with np.errstate(over="ignore", under="ignore"):
        exponents = -found.exponents.astype(np.intc)
        values, errors = shifted(found.values, exponents), shifted(found.errors, exponents)
        sizes = np.abs(values)
        (places,) = ((sizes + errors == np.inf) | (sizes < sys.float_info.min)).nonzero()
    if places.size:
        # A sum that has cancelled to its error is as good as 0, however small that is.
        is_large = sizes[places] + errors[places] == np.inf
        places = places[is_large | (np.abs(found.values[places]) > found.errors[places])]
    if places.size:
        member = int(places[0])
        log = math.log(abs(found.values[member]) + found.errors[member])
        log += found.exponents[member] * math.log(2)
        raise OverflowError(
            f"{index_name(shape, member)}a magnitude of up to {format_value(log, 3)} does not fit "
            "in a float; dividing the matrix by c divides its permanent by c to the number of rows"
        )
    return values, errors + 2 * _SMALLEST_STEP * (found.errors > 0)
