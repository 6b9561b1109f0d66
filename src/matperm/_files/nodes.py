"""From the names in an edge list to rows and columns."""

import itertools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._files.contents import Pairs
from matperm._files.numbers import as_array, parse_number
from matperm._files.options import Options
from matperm._files.table import as_labels
from matperm._kernels.arrays import Integers
from matperm._problem.weights import check_size

Names: TypeAlias = list[str] | Integers


def index_pairs(ends: Names, options: Options) -> tuple[Pairs, list[str], list[str]]:
    """The pairs, and the labels of the rows and the columns. ``ends`` has two names a pair."""
    if not options.bipartite:
        nodes, labels = _index(ends, "node", options.gaps)
        return Pairs(nodes[::2], nodes[1::2], (len(labels), len(labels))), labels, labels
    sources, targets, gaps = ends[::2], ends[1::2], options.gaps
    # Where the two sides share one numbering, the gaps in each are the other's names.
    if gaps is None and set(sources).isdisjoint(targets):
        gaps = "ignore"
    rows, row_labels = _index(sources, "row", gaps)
    cols, col_labels = _index(targets, "column", gaps)
    return Pairs(rows, cols, (len(row_labels), len(col_labels))), row_labels, col_labels


def are_node_numbers(numbers: NDArray[Any]) -> bool:
    return bool(numbers.min() >= 0 and numbers.max() < 2**63 and not (numbers % 1).any())


def _index(names: Names, noun: str, gaps: str | None) -> tuple[Integers, list[str]]:
    """Each name's index, and the labels: numbers in their order, other names as they appear."""
    if isinstance(names, list):
        first_seen: dict[str, int] = {}
        seen_at = np.fromiter(map(first_seen.setdefault, names, itertools.count()), np.int64)
        index = (np.cumsum(seen_at == np.arange(seen_at.size)) - 1)[seen_at]
        parsed = itertools.takewhile(lambda n: n is not None, map(parse_number, first_seen))
        numbers = as_array(list(parsed))  # type: ignore[arg-type]
        if numbers.size < len(first_seen) or not are_node_numbers(numbers):
            return index, as_labels(list(first_seen)) or []
        names = numbers.astype(np.int64)[index]
    named, index = np.unique(names, return_inverse=True)
    nodes = _with_gaps_settled(named, noun, gaps)
    return np.searchsorted(nodes, named)[index], list(map(str, nodes.tolist()))


def _with_gaps_settled(named: Integers, noun: str, gaps: str | None) -> Integers:
    first, last = int(named[0]), int(named[-1])
    if gaps == "isolated":
        check_size((last, last), 0)
        return np.arange(min(first, 1), last + 1)
    if gaps is None and first <= 1 and named.size <= last - first < 2 * named.size:
        absent = named[np.argmax(np.diff(named) > 1)] + 1
        raise WeightsError(
            f"the {noun}s run from {first} to {last}, but no line names {noun} {absent}; say "
            'gaps="isolated" if it exists with no edge, or gaps="ignore" if it does not exist'
        )
    return named
