"""The rules for listed pairs, in Matrix Market files and edge lists."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._files.contents import Contents, Pairs
from matperm._files.options import Options
from matperm._kernels.arrays import Floats, Integers

Mirror = Callable[[NDArray[Any]], NDArray[Any]]


def unit_weights(count: int, options: Options) -> Floats:
    return np.full(count, 0.0 if options.log else 1.0)


def listed_once(contents: Contents, options: Options) -> Contents:
    """Settle the pairs that are listed twice."""
    assert contents.pairs is not None
    (rows, cols, shape), values = contents.pairs, contents.values
    again, first = _repeats(rows * shape[1] + cols)
    if options.repeats == "sum":
        # Sums of 64-bit integers could wrap around.
        kind = float if options.log else object if values.dtype.kind == "i" else values.dtype
        values = values.astype(kind)
        (np.logaddexp if options.log else np.add).at(values, first, values[again])
    else:
        differs = _differ(values[again], values[first], options)
        if differs.any() or (again.size and not (options.repeats or options.pattern)):
            k = differs.argmax()
            remedy = "" if differs.any() else ', or repeats="once" to count it once'
            raise WeightsError(
                f"{contents.place(again[k])} repeats the pair of {contents.place(first[k])}; "
                f'say repeats="sum" to add the weights{remedy}'
            )
    if not again.size:
        return contents
    kept = np.delete(np.arange(rows.size), again)
    return contents._replace(
        values=values[kept],
        pairs=Pairs(rows[kept], cols[kept], shape),
        place=lambda k: contents.place(kept[k]),
    )


def mirrored(contents: Contents, mirror: Mirror, options: Options) -> Contents:
    """Add the other direction of each pair, unless that is listed too."""
    assert contents.pairs is not None
    (rows, cols, shape), values = contents.pairs, contents.values
    back, forth = _repeats(np.minimum(rows, cols) * shape[1] + np.maximum(rows, cols))
    clashes = _differ(values[back], mirror(values[forth]), options)
    if clashes.any():
        k = clashes.argmax()
        raise WeightsError(
            f"{contents.place(forth[k])} and {contents.place(back[k])} give the two "
            "directions of one pair different weights, but the matrix is symmetric; to keep them "
            'apart, write "general" in a Matrix Market header, or say bipartite=True for an '
            "edge list"
        )
    is_alone = rows != cols
    is_alone[back] = is_alone[forth] = False
    alone = np.flatnonzero(is_alone)
    return contents._replace(
        values=np.append(values, mirror(values[alone])),
        pairs=Pairs(np.append(rows, cols[alone]), np.append(cols, rows[alone]), shape),
        place=lambda k: contents.place(k if k < rows.size else alone[k - rows.size]),
    )


def _repeats(keys: Integers) -> tuple[Integers, Integers]:
    """Where a key comes again, and where it came first."""
    if np.diff(np.sort(keys)).all():  # Ten times as quick as what follows.
        return keys[:0], keys[:0]
    distinct, which = np.unique(keys, return_inverse=True)
    first_of_key, places = np.full(distinct.size, keys.size), np.arange(keys.size)
    np.minimum.at(first_of_key, which, places)
    again = np.flatnonzero(first_of_key[which] < places)
    return again, first_of_key[which[again]]


def _differ(one: NDArray[Any], other: NDArray[Any], options: Options) -> NDArray[Any]:
    differs: NDArray[Any] = (one != 0) != (other != 0) if options.pattern else one != other
    return differs
