"""What every format is read into, and the rules for formats that list pairs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError, option
from matperm._files.options import Options

Mirror = Callable[[NDArray[Any]], NDArray[Any]]


class Pairs(NamedTuple):
    rows: NDArray[Any]
    cols: NDArray[Any]
    shape: tuple[int, int]


class Contents(NamedTuple):
    values: NDArray[Any]  # The matrix, or one value for each pair
    place: Callable[[int], str]  # Where values.flat[k] stands in the file
    pairs: Pairs | None = None
    row_labels: Sequence[object] | None = None
    col_labels: Sequence[object] | None = None
    is_perfect: bool = False  # Whether all lines must be assigned, as a graph's nodes must

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pairs.shape if self.pairs else self.values.shape


def unit_weights(count: int, options: Options) -> NDArray[Any]:
    return np.full(count, 0.0 if options.log else 1.0)


def listed_once(contents: Contents, options: Options) -> Contents:
    """Merge the pairs that are listed twice, as ``options.repeats`` says."""
    assert contents.pairs is not None
    (rows, cols, shape), values = contents.pairs, contents.values
    again, first = repeated_pairs(rows, cols)
    if not again.size:
        return contents
    if options.repeats == "sum":
        # Sums of 64-bit integers could wrap around.
        kind = float if options.log else object if values.dtype.kind == "i" else values.dtype
        values = values.astype(kind)
        (np.logaddexp if options.log else np.add).at(values, first, values[again])
    elif (differs := _differ(values[again], values[first], options)).any() or not (
        options.repeats or options.pattern
    ):
        k, once = differs.argmax(), ", or " + option(repeats="once") + " to count it once"
        raise WeightsError(
            f"{contents.place(again[k])} repeats the pair of {contents.place(first[k])}; say "
            + option(repeats="sum")
            + " to add the weights"
            + ("" if differs.any() else once)
        )
    kept = np.delete(np.arange(rows.size), again)
    return contents._replace(
        values=values[kept],
        pairs=Pairs(rows[kept], cols[kept], shape),
        place=lambda k: contents.place(kept[k]),
    )


def mirrored(contents: Contents, mirror: Mirror, options: Options, remedy: str) -> Contents:
    """Add the other direction of each pair, unless that is listed too."""
    assert contents.pairs is not None
    (rows, cols, shape), values = contents.pairs, contents.values
    back, forth = repeated_pairs(np.minimum(rows, cols), np.maximum(rows, cols))
    if (clashes := _differ(values[back], mirror(values[forth]), options)).any():
        k = clashes.argmax()
        raise WeightsError(
            f"{contents.place(forth[k])} and {contents.place(back[k])} give the two directions of "
            "one pair different weights, but the matrix is symmetric; to keep them apart, " + remedy
        )
    is_alone = rows != cols
    is_alone[back] = is_alone[forth] = False
    alone = np.flatnonzero(is_alone)
    return contents._replace(
        values=np.append(values, mirror(values[alone])),
        pairs=Pairs(np.append(rows, cols[alone]), np.append(cols, rows[alone]), shape),
        place=lambda k: contents.place(k if k < rows.size else alone[k - rows.size]),
    )


def repeated_pairs(rows: NDArray[Any], cols: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Where a pair of indices comes again, and where it came first."""
    ordered = np.left_shift(rows, 32, dtype=np.int64)
    ordered |= cols
    ordered.sort()
    if (ordered[1:] != ordered[:-1]).all():  # This is ten times as quick as the search below.
        return ordered[:0], ordered[:0]
    keys = rows.astype(np.int64) << 32 | cols
    distinct, which = np.unique(keys, return_inverse=True)
    first_of_key, places = np.full(distinct.size, keys.size), np.arange(keys.size)
    np.minimum.at(first_of_key, which, places)
    again = np.flatnonzero(first_of_key[which] < places)
    return again, first_of_key[which[again]]


def _differ(one: NDArray[Any], other: NDArray[Any], options: Options) -> NDArray[Any]:
    differs: NDArray[Any] = (one != 0) != (other != 0) if options.pattern else one != other
    return differs
