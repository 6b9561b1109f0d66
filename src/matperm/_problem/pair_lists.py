"""Graphs, long frames and sets of points, as the lists of pairs that ``Weights`` is made from."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._problem.array_like import match, real_array
from matperm._problem.graphs import row_side


class PairList(NamedTuple):
    rows: NDArray[Any]
    cols: NDArray[Any]
    values: Any
    shape: tuple[int, int]
    row_labels: Sequence[object] | None
    col_labels: Sequence[object] | None


def is_graph(value: object) -> bool:
    """Whether it is one of networkx's, which need not be installed."""
    return hasattr(type(value), "is_multigraph") and hasattr(type(value), "edges")


def pairs_of_graph(
    graph: Any, weight: object, rows: Iterable[object] | None, log: bool
) -> PairList:
    if not is_graph(graph):
        raise WeightsError(f"from_graph needs a networkx graph, not a {type(graph).__name__}")
    chosen = dict.fromkeys(() if rows is None else rows)
    if unknown := [node for node in chosen if node not in graph]:
        raise WeightsError(f"rows names {unknown[0]!r}, which is not a node of the graph")
    # A set's order would differ from one process to the next.
    nodes = list(graph if isinstance(rows, Set) else chosen | dict.fromkeys(graph))
    number = {node: place for place, node in enumerate(nodes)}
    edges = list(iter(graph.edges(data=True)))  # Asked for its length, a view runs twice.
    one, other = (np.array([number[edge[end]] for edge in edges], int) for end in (0, 1))
    if graph.is_directed() and (both := np.intersect1d(one, other)).size:
        raise WeightsError(
            f"edges both enter and leave node {nodes[both[0]]!r}; for matchings pass "
            "graph.to_undirected(), and for cycle covers networkx.adjacency_matrix(graph)"
        )
    is_row = np.array([node in chosen for node in nodes], bool)
    if rows is None:
        is_row = _default_rows(graph, one, other)
    if (is_inside := is_row[one] == is_row[other]).any():
        row_side(one, other, nodes)  # An odd cycle is the deeper cause.
        u, v, _ = edges[is_inside.argmax()]
        side = "rows" if is_row[number[u]] else "columns"
        raise WeightsError(f"{u!r} and {v!r} share an edge, but both are {side}; correct rows")
    if edges and weight not in (None, "weight") and not any(weight in data for *_, data in edges):
        raise WeightsError(f"no edge has the attribute {weight!r}; for weights of 1, give None")
    line = np.where(is_row, is_row.cumsum(), (~is_row).cumsum()) - 1
    ends = np.where(is_row[one], [line[one], line[other]], [line[other], line[one]])
    given = [data.get(weight, int(not log)) for _, _, data in edges]
    values = real_array(given, "the weights", log)[0]
    if not (is_valid := (values < math.inf) & (log | (values >= 0))).all():
        at, rule = is_valid.argmin(), "below infinity" if log else "finite and nonnegative"
        edge = edges[at][:2]
        raise WeightsError(f"edge {edge!r} has weight {values[at]}; weights must be {rule}")
    if graph.is_multigraph():  # A matching may take any one of several parallel edges.
        totals: dict[tuple[int, ...], Any] = {}
        add = np.logaddexp if log else operator.add
        for pair, value in zip(map(tuple, ends.T.tolist()), values.tolist(), strict=True):
            totals[pair] = add(totals[pair], value) if pair in totals else value
        ends = np.array(list(totals), int).reshape(-1, 2).T
        values = real_array(list(totals.values()), "the weights", log)[0]
    row_labels, col_labels = (list(itertools.compress(nodes, side)) for side in (is_row, ~is_row))
    shape = len(row_labels), len(col_labels)
    return PairList(ends[0], ends[1], values, shape, row_labels, col_labels)


def _default_rows(graph: Any, one: NDArray[Any], other: NDArray[Any]) -> NDArray[np.bool_]:
    marks = [mark for _, mark in graph.nodes(data="bipartite")]
    if all(mark in (0, 1) for mark in marks):
        is_row = np.array([mark == 0 for mark in marks], bool)
        if (is_row[one] != is_row[other]).all():
            return is_row
    if graph.is_directed():
        return np.isin(np.arange(len(graph)), one)
    return row_side(one, other, list(graph))


def pairs_of_frame(
    frame: Any, names: tuple[Any, Any, Any], labels: Sequence[Sequence[object] | None], log: bool
) -> PairList:
    """``names`` are the headings of the rows, the columns and the weights."""
    (rows, row_labels), (cols, col_labels) = (
        _numbered(_column(frame, name), name, given)
        for name, given in zip(names[:2], labels, strict=True)
    )
    if names[2] is None:
        values = np.full(rows.size, int(not log))
    else:
        values = real_array(_column(frame, names[2]), f"column {names[2]!r}", log)[0]
    if not values.shape == rows.shape == cols.shape:
        raise WeightsError("the frame's columns differ in length")
    keys = np.sort(rows * len(col_labels) + cols)
    if (repeated := keys[1:][keys[1:] == keys[:-1]]).size:
        row, col = divmod(int(repeated[0]), len(col_labels))
        pair = row_labels[row], col_labels[col]
        raise WeightsError(f"the pair {pair!r} is on two lines; combine them first, as by groupby")
    return PairList(rows, cols, values, (len(row_labels), len(col_labels)), row_labels, col_labels)


def _column(frame: Any, name: object) -> Any:
    headings = frame.dtype.names or () if isinstance(frame, np.ndarray) else frame
    if name in headings:
        return frame[name]
    if name is not None and name in getattr(getattr(frame, "index", None), "names", ()):
        return frame.index.get_level_values(name)
    raise WeightsError(f"the frame has no column {name!r}")


def _numbered(
    column: Any, name: object, labels: Sequence[object] | None
) -> tuple[NDArray[np.int64], list[object]]:
    """Each cell's line, and the lines' labels: those given, or else the cells' as they appear."""
    # Pandas lists its cells far faster than it iterates over them.
    cells = column.to_list() if hasattr(column, "to_list") else list(column)
    lines = list(dict.fromkeys(cells) if labels is None else labels)
    number = dict(zip(lines, itertools.count()))
    # NaN and NaT differ from themselves, and comparing pandas's NA gives no bool.
    same = list(map(operator.eq, lines, lines))
    if None in number or not set(map(type, same)) <= {bool, np.bool_} or not all(same):
        raise WeightsError(f"column {name!r} has a missing value; drop or fill those lines")
    if len(number) < len(lines):
        raise WeightsError(f"the labels for column {name!r} repeat")
    try:
        return np.fromiter(map(number.__getitem__, cells), np.int64, len(cells)), lines
    except KeyError as error:
        raise WeightsError(
            f"column {name!r} holds {error}, which is not among its labels"
        ) from None


def pairs_of_points(before: Any, after: Any, sigma: Any, reach: float) -> PairList:
    from scipy.spatial import KDTree

    (starts, start_axes), (ends, end_axes) = _points(before, "before"), _points(after, "after")
    if not (starts.size and ends.size):  # An empty list does not tell its dimension.
        width = max(starts.shape[1], ends.shape[1])
        starts, ends = (p if p.size else np.empty((0, width)) for p in (starts, ends))
    elif starts.shape[1] != ends.shape[1]:
        raise WeightsError(f"before has {starts.shape[1]} coordinates, and after {ends.shape[1]}")
    elif len(start_axes) == len(end_axes) == 2:
        ends = match((ends, end_axes), start_axes[1:], "after")
    sigmas = match(real_array(sigma, "sigma", False), start_axes[1:], "sigma").astype(float)
    if sigmas.shape not in ((), starts.shape[1:]) or not ((sigmas > 0) & (sigmas < np.inf)).all():
        raise WeightsError(f"sigma must be a positive number, or one for each axis, not {sigma!r}")
    if not reach > 0:
        raise WeightsError(f"reach must be a positive number of sigmas, not {reach!r}")
    near = KDTree(starts / sigmas).sparse_distance_matrix(
        KDTree(ends / sigmas), reach, output_type="ndarray"
    )
    log_volume = np.log(np.broadcast_to(math.sqrt(2 * math.pi) * sigmas, starts.shape[1])).sum()
    logs, shape = -0.5 * near["v"] ** 2 - log_volume, (len(starts), len(ends))
    return PairList(near["i"], near["j"], logs, shape, start_axes[0].labels, end_axes[0].labels)


def _points(given: Any, name: str) -> tuple[NDArray[np.float64], tuple[Any, ...]]:
    """Read as logs, a masked coordinate is infinite, and so is refused."""
    array, axes = real_array(given, name, True)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise WeightsError(f"{name} needs shape (points, coordinates), not {array.shape}")
    points = (array if array.ndim == 2 else array[:, None]).astype(float)
    if not (is_finite := np.isfinite(points).all(axis=1)).all():
        raise WeightsError(f"point {is_finite.argmin()} of {name} is not finite")
    return points, axes
