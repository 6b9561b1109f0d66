"""Weights made from other weights: a padded stack, and the assignments that meet conditions."""

import copy
import functools
import itertools
import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._problem.array_like import float_logs

# The partner that a line must have, where that is not another line.
_ANY, _UNASSIGNED, _IMPOSSIBLE = -1, -2, -3


class Parts(NamedTuple):
    """The arrays of a ``Weights``."""

    matrix: Any
    unmatched_rows: Any
    unmatched_cols: Any
    log: bool

    @property
    def zero(self) -> Any:
        """``False`` keeps an array's type, and so its integers."""
        return -np.inf if self.log else False

    def as_logs(self) -> "Parts":
        """They are dense. An invalid weight becomes NaN or infinite, and so stays invalid."""
        if self.log:
            return self
        arrays = _dense(self), self.unmatched_rows, self.unmatched_cols
        matrix, rows, cols = (None if array is None else float_logs(array) for array in arrays)
        return Parts(matrix, rows, cols, True)

    def with_unmatched(self) -> "Parts":
        """The same problem, with the rule for the shorter side spelled out."""
        if self.unmatched_rows is not None:
            return self
        *stack, n_rows, n_cols = self.matrix.shape
        rows, cols = (
            _constant((*stack, own), (0.0 if self.log else True) if own > other else self.zero)
            for own, other in ((n_rows, n_cols), (n_cols, n_rows))
        )
        return Parts(self.matrix, rows, cols, self.log)


@functools.lru_cache(typed=True)
def _constant(shape: tuple[int, ...], value: Any) -> NDArray[Any]:
    """It takes no memory, and the many members of a stack share it."""
    return np.broadcast_to(value, shape)


def padded(members: Sequence[Parts]) -> Parts:
    """All are logs, or none are. A padding line has no pairs, and stays unassigned at weight 1."""
    is_plain = all(
        member.unmatched_rows is None and member.matrix.shape == members[0].matrix.shape
        for member in members
    )
    log, zero = members[0].log, members[0].zero
    matrices = _padded([_dense(member) for member in members], zero)
    if is_plain:
        return Parts(matrices, None, None, log)
    _, rows, cols, _ = zip(*(member.with_unmatched() for member in members), strict=True)
    one = 0.0 if log else True
    return Parts(matrices, _padded(rows, one), _padded(cols, one), log)


def _dense(member: Parts) -> NDArray[Any]:
    if isinstance(matrix := member.matrix, np.ndarray):
        return matrix
    # SciPy's ``toarray`` would take a missing log for 0, and refuses Python's ints.
    dense = np.full(matrix.shape, member.zero, float if member.log else matrix.data.dtype)
    dense[_stored_pairs(matrix)] = matrix.data[: matrix.nnz]
    return dense


def _stored_pairs(matrix: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return rows, matrix.indices[: matrix.nnz]


def _padded(arrays: Sequence[NDArray[Any]], fill: Any) -> NDArray[Any]:
    kind = np.result_type(*{array.dtype for array in arrays}, np.asarray(fill).dtype)
    if kind.kind == "f" and any(a.dtype.kind in "iu" and (a > 2**53).any() for a in arrays):
        kind = np.dtype(object)  # Floats would round those integers.
    shapes = np.array([array.shape for array in arrays])
    whole = np.full((len(arrays), *shapes.max(axis=0)), fill, kind)
    is_own = np.arange(whole.shape[1]) < shapes[:, :1]
    if whole.ndim == 3:
        is_own = is_own[:, :, None] & (np.arange(whole.shape[2]) < shapes[:, 1:, None])
    whole[is_own] = np.concatenate(arrays, axis=None, dtype=kind)
    return whole


def conditioned(
    parts: Parts, labels: Sequence[Sequence[object] | None], pairs: Any, forbid: Any
) -> Parts:
    """Every entry that disagrees with the conditions becomes 0. A sparse pattern stays as it is."""
    n_rows, n_cols = parts.matrix.shape[-2:]
    finders = _finder(labels[0], n_rows, "row"), _finder(labels[1], n_cols, "column")
    wanted, unwanted = _lines(pairs, finders, "pairs"), _lines(forbid, finders, "forbid")
    partners = np.full(n_rows, _ANY), np.full(n_cols, _ANY)
    for pair in wanted.tolist():
        for partner, line, other in zip(partners, pair, pair[::-1], strict=True):
            if line != _UNASSIGNED:
                partner[line] = other if partner[line] in (_ANY, other) else _IMPOSSIBLE
    is_dense = isinstance(parts.matrix, np.ndarray)
    rows, cols = np.ogrid[:n_rows, :n_cols] if is_dense else _stored_pairs(parts.matrix)
    both = unwanted[(unwanted != _UNASSIGNED).all(axis=1)]
    agrees = ~np.isin(rows * n_cols + cols, both[:, 0] * n_cols + both[:, 1])
    for partner, lines, others in zip(partners, (rows, cols), (cols, rows), strict=True):
        agrees &= (partner[lines] == _ANY) | (partner[lines] == others)
    if is_dense:
        matrix = np.where(agrees, parts.matrix, parts.zero)
    else:
        matrix = copy.copy(parts.matrix)
        matrix.data = np.where(agrees, matrix.data[: matrix.nnz], parts.zero)
    if parts.unmatched_rows is None and _UNASSIGNED not in unwanted:
        # Each line of the shorter side is assigned, so it takes the one partner that it has left.
        return parts._replace(matrix=matrix)
    unmatched = []
    for side, (partner, given) in enumerate(
        zip(partners, parts.with_unmatched()[1:3], strict=True)
    ):
        may_stay = np.isin(partner, (_ANY, _UNASSIGNED))
        may_stay[unwanted[unwanted[:, 1 - side] == _UNASSIGNED, side]] = False
        unmatched.append(np.where(may_stay, given, parts.zero))
    return Parts(matrix, unmatched[0], unmatched[1], parts.log)


def _lines(pairs: Any, finders: Sequence[Callable[[object], int]], name: str) -> NDArray[np.int64]:
    """``[pair, side]``."""
    found = []
    for pair in pairs.items() if isinstance(pairs, Mapping) else pairs:
        ends = tuple(pair) if isinstance(pair, Iterable) and not isinstance(pair, str) else ()
        if len(ends) != 2 or (ends[0] is None and ends[1] is None):
            raise WeightsError(f"{name} must list pairs of a row and a column, but holds {pair!r}")
        found.append([find(end) for find, end in zip(finders, ends, strict=True)])
    return np.array(found, np.int64).reshape(-1, 2)


def _finder(labels: Sequence[object] | None, count: int, side: str) -> Callable[[object], int]:
    """A line goes by its label. Unless some labels are numbers, it may go by its position too."""
    names = tuple(labels or ())
    lines: dict[object, int | None] = dict(zip(names, itertools.count()))
    if len(lines) < len(names):
        lines.update((name, None) for name, times in Counter(names).items() if times > 1)
    takes_positions = not any(issubclass(kind, numbers.Number) for kind in set(map(type, names)))

    def find(name: object) -> int:
        if name is None or name is np.ma.masked:
            return _UNASSIGNED
        if takes_positions and isinstance(name, numbers.Integral) and 0 <= int(name) < count:
            return int(name)
        if (line := lines.get(name)) is None:
            cause = "is more than one" if name in lines else "is no"
            raise WeightsError(f"there {cause} {side} {name!r}")
        return line

    return find
