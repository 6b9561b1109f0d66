"""What every format is read into, and the rules for listed pairs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._files.options import Options
from matperm._problem.weights import MAX_ENTRIES, MAX_LINES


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


def check_size(rows: int, cols: int, entries: int) -> None:
    """Refuse what a header claims, before anything is allocated for it."""
    if rows + cols > MAX_LINES or entries > MAX_ENTRIES:
        raise WeightsError(
            f"it claims {rows:,} rows, {cols:,} columns and {entries:,} entries; the limit is "
            f"{MAX_LINES:,} rows and columns together and {MAX_ENTRIES:,} entries"
        )


def listed_once(contents: Contents, options: Options) -> Contents:
    """Sort the pairs, and settle those that are listed twice."""
    assert contents.pairs is not None
    (rows, cols, shape), values = contents.pairs, contents.values
    keys = rows * shape[1] + cols
    order = np.argsort(keys, kind="stable")
    is_first = np.diff(keys[order], prepend=-1) != 0
    starts, again = np.flatnonzero(is_first), np.flatnonzero(~is_first)
    kept = order[starts]
    if options.repeats == "sum":
        # Sums of 64-bit integers could wrap around.
        addends = values[order].astype(object if values.dtype.kind == "i" else values.dtype)
        merged = (
            np.logaddexp.reduceat(addends.astype(float), starts)
            if options.log
            else np.add.reduceat(addends, starts)
        )
    else:
        merged = values[kept]
        differs = values[order[again]] != values[order[again - 1]]
        if options.pattern:
            differs = (values[order[again]] != 0) != (values[order[again - 1]] != 0)
        doubtful = again[differs] if options.repeats or options.pattern else again
        if doubtful.size:
            first, second = (contents.place(k) for k in order[[doubtful[0] - 1, doubtful[0]]])
            remedy = "" if differs.any() else ', or repeats="once" to count it once'
            raise WeightsError(
                f"{second} repeats the pair of {first}; "
                f'say repeats="sum" to add the weights{remedy}'
            )
    return contents._replace(
        values=merged,
        pairs=Pairs(rows[kept], cols[kept], shape),
        place=lambda k: contents.place(kept[k]),
    )


def mirrored(contents: Contents, mirror: Callable[[NDArray[Any]], NDArray[Any]]) -> Contents:
    """Add the other direction of each pair, unless that is listed too. Pairs must be sorted."""
    assert contents.pairs is not None
    (rows, cols, shape), values = contents.pairs, contents.values
    keys, opposite_keys = rows * shape[1] + cols, cols * shape[1] + rows
    opposite = np.searchsorted(keys, opposite_keys).clip(max=keys.size - 1)
    is_listed = keys[opposite] == opposite_keys
    images = mirror(values)
    clashes = np.flatnonzero(is_listed & (rows != cols) & (values[opposite] != images))
    if clashes.size:
        raise WeightsError(
            f"{contents.place(clashes[0])} and {contents.place(opposite[clashes[0]])} give the two "
            "directions of one pair different weights, but the matrix is symmetric; to keep them "
            'apart, write "general" in a Matrix Market header, or say bipartite=True for an '
            "edge list"
        )
    alone = np.flatnonzero(~is_listed)
    return contents._replace(
        values=np.concatenate([values, images[alone]]),
        pairs=Pairs(np.append(rows, cols[alone]), np.append(cols, rows[alone]), shape),
        place=lambda k: contents.place(k if k < keys.size else alone[k - keys.size]),
    )
