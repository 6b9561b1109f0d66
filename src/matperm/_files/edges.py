"""Edge lists: two names on each line, and perhaps a weight."""

import dataclasses
import functools
import itertools
import re
import statistics
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError, option
from matperm._files.ambiguity import comment_error, names_pairs
from matperm._files.contents import (
    Contents,
    Pairs,
    listed_once,
    mirrored,
    repeated_pairs,
    unit_weights,
)
from matperm._files.grid import Grid, Layout, Row, as_labels, read_body, read_with_points
from matperm._files.numbers import are_whole, as_array, is_missing, is_text, parse_number
from matperm._files.options import Options, choice
from matperm._files.text import LIST_COMMENT, TWO_TUPLES, delimited_grid
from matperm._problem.graphs import is_bipartite, row_side
from matperm._problem.weights import check_size

Names: TypeAlias = list[str] | NDArray[np.int64]

_ROWS_SEEN = 200
# Each pattern starts with a plain character, which makes the search ten times as quick.
_COMMENT = re.compile(r"#(?<=\S[ \t]#) .*")
_NETWORKX_DATA = re.compile(r"\{(?:(?:'.*?)??'weight': (?:np\.\w+\()?([^\s,(){}]+).*)?\}")
# KONECT and SNAP say on their first line what kind of graph follows.
_BIPARTITE, _DIRECTED = re.compile(r"%\s*bip\b"), re.compile(r"%\s*asym\b|# Directed graph")
# KONECT's second line gives the numbers of edges, rows and columns.
_SIZES = re.compile(r"%\s*(?:bip|a?sym)\b.*\n%[ \t]*\d+[ \t]+(\d{1,18})[ \t]+(\d{1,18})[ \t]*\n")


class _Declared(NamedTuple):
    """What a file's first lines say of its graph. A size that they do not give is 0."""

    is_directed: bool = False
    n_rows: int = 0
    n_cols: int = 0


_UNDECLARED = _Declared()


def read_edge_text(text: str, options: Options) -> Contents:
    if _BIPARTITE.match(text):
        options = dataclasses.replace(options, bipartite=True, nodes=options.nodes or "separate")
    text = _NETWORKX_DATA.sub(r"\1", _COMMENT.sub("", text))
    if TWO_TUPLES.match(text):
        text, options = (
            re.sub(r"\(.*?\)", r'"\g<0>"', text),
            dataclasses.replace(options, delimiter=" "),
        )
    grid = delimited_grid(text, options, LIST_COMMENT)
    if grid.commented and grid.with_commented and options.comments is False:
        grid = grid.with_commented()
    elif grid.commented:
        names = {cell for row in grid.rows() for cell in row.cells}
        for row in grid.commented:
            if (row.right > 2 and row.has_number) or row.cell(1) in names:
                raise comment_error(row)
    sizes = _SIZES.match(text) or (0, 0, 0)
    graph = _Declared(bool(_DIRECTED.match(text)), int(sizes[1]), int(sizes[2]))
    return read_edges(grid, options, graph)


def read_edges(grid: Grid, options: Options, graph: _Declared = _UNDECLARED) -> Contents:
    layout, header = _find_layout(grid, options)
    ends, weights = _ends_and_weights(grid, layout, options)
    values = weights[:, 0] if weights.size else unit_weights(len(weights), options)
    listed = Contents(values, functools.partial(grid.place, layout))
    if not options.bipartite:
        return _adjacency(listed, ends, options, graph)
    if options.nodes == "shared":
        return _biadjacency(_adjacency(listed, ends, options, graph._replace(is_directed=False)))
    sources, targets, gaps = ends[::2], ends[1::2], options.gaps
    if isinstance(ends, list):
        shares_names = not set(sources).isdisjoint(targets)
    else:
        shares_names = bool(np.isin(sources, targets).any())
    is_open = shares_names and options.nodes is None and header[:1] != ["row"]
    if is_open and _may_be_graph(ends, values):
        raise WeightsError(
            "some names stand in both columns, so each may be one node of a graph, and not both a "
            "row and a column" + choice("nodes", "shared", "separate")
        )
    # Where the two sides share one numbering, the gaps in each are the other's names.
    gaps = gaps or (None if shares_names or graph.n_rows else "ignore")
    rows, row_labels = _index(sources, "row", gaps, graph.n_rows)
    cols, col_labels = _index(targets, "column", gaps, graph.n_cols)
    pairs = Pairs(rows, cols, (len(row_labels), len(col_labels)))
    return listed_once(Contents(values, listed.place, pairs, row_labels, col_labels), options)


def _adjacency(listed: Contents, ends: Names, options: Options, graph: _Declared) -> Contents:
    nodes, labels = _index(ends, "node", options.gaps, graph.n_rows)
    pairs = Pairs(nodes[::2], nodes[1::2], (len(labels), len(labels)))
    contents = listed_once(Contents(listed.values, listed.place, pairs, labels, labels), options)
    remedy = "say " + option(bipartite=True)
    return contents if graph.is_directed else mirrored(contents, np.copy, options, remedy)


def _may_be_graph(ends: Names, values: NDArray[Any]) -> bool:
    """An undirected graph has no loops, and lists all edges once or all edges twice."""
    nodes = _index(ends, "node", "ignore")[0] if isinstance(ends, list) else ends
    if (nodes[::2] == nodes[1::2]).any():
        return False
    one, other = _distinct(nodes)[1].reshape(-1, 2).T
    back, forth = repeated_pairs(np.minimum(one, other), np.maximum(one, other))
    if (one[back] == one[forth]).all():
        return True
    is_symmetric = 2 * back.size == one.size and (values[back] == values[forth]).all()
    return bool(is_symmetric) and is_bipartite(one, other, int(one.max()) + 1)


def _biadjacency(graph: Contents) -> Contents:
    """The matrix from one side of a bipartite graph to the other."""
    assert graph.pairs is not None
    rows, cols, (size, _) = graph.pairs
    is_row = row_side(rows, cols, graph.row_labels or range(size))
    n_rows = int(is_row.sum())
    index = np.empty(size, np.int64)
    index[is_row], index[~is_row] = np.arange(n_rows), np.arange(size - n_rows)
    kept = np.flatnonzero(is_row[rows])
    pairs = Pairs(index[rows[kept]], index[cols[kept]], (n_rows, size - n_rows))
    left, right = (list(itertools.compress(graph.row_labels or (), s)) for s in (is_row, ~is_row))
    return Contents(
        graph.values[kept], lambda k: graph.place(kept[k]), pairs, left, right, is_perfect=True
    )


def _index(
    names: Names, noun: str, gaps: str | None, size: int = 0
) -> tuple[NDArray[np.int64], list[str]]:
    """Each name's index, and the labels: numbers in their order, other names as they appear."""
    if isinstance(names, list):
        first_seen: dict[str, int] = {}
        seen_at = np.fromiter(map(first_seen.setdefault, names, itertools.count()), np.int64)
        if not unicodedata.is_normalized("NFC", "\n".join(first_seen)):
            # An accent may be written as one character or as two.
            return _index([unicodedata.normalize("NFC", name) for name in names], noun, gaps, size)
        index = (np.cumsum(seen_at == np.arange(seen_at.size), dtype=np.int64) - 1)[seen_at]
        parsed = itertools.takewhile(lambda n: n is not None, map(parse_number, first_seen))
        numbers = as_array(list(parsed))  # type: ignore[arg-type]
        if numbers.size < len(first_seen) or not are_whole(numbers):
            return index, as_labels(list(first_seen)) or []
        names = numbers.astype(np.int64)[index]
    nodes, index = _distinct(names)
    first, last = int(nodes[0]), int(nodes[-1])
    if gaps == "isolated" or (gaps is None and size and last <= size):
        last = max(last, size - (first == 0))
        check_size((last, last), 0)
        nodes, index = np.arange(min(first, 1), last + 1), names - min(first, 1)
    elif gaps is None and first <= 1 and nodes.size <= last - first < 2 * nodes.size:
        absent = nodes[np.argmax(np.diff(nodes) > 1)] + 1
        raise WeightsError(
            f"the {noun}s run from {first} to {last}, but no line names {noun} {absent}, which "
            "may exist with no edge" + choice("gaps", "isolated", "ignore")
        )
    return index, list(map(str, nodes.tolist()))


def _distinct(numbers: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """As ``np.unique`` with its inverse, but small numbers need no sorting."""
    if (largest := int(numbers.max())) > 8 * numbers.size:
        return np.unique(numbers, return_inverse=True)
    is_used = np.zeros(largest + 1, bool)
    is_used[numbers] = True
    return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int64) - 1)[numbers]


def _ends_and_weights(grid: Grid, layout: Layout, options: Options) -> tuple[Names, NDArray[Any]]:
    """Numbered nodes are read as numbers if they can be, which is three times as quick."""
    numeric = layout._replace(labels=[], values=layout.labels + layout.values)
    if (body := read_with_points(grid, numeric, options)) and are_whole(body.values[:, :2]):
        return body.values[:, :2].astype(np.int64).ravel(), body.values[:, 2:]
    if body and body.values.shape[1] == 3 and are_whole(body.values[:, 1:]):
        raise WeightsError("its first column looks like weights; move them to the third column")

    def remedy(row: Row, column: int | None) -> str:
        if row.right == layout.labels[1] + 1 or (column and is_missing(row.cells[column])):
            return "give missing weights a value, as in " + option(empty=1)
        is_title = row.number == layout.first and all(map(is_text, row.cells[: row.right]))
        title = ", or say " + option(skip=row.number) + " if it is a title" if is_title else ""
        return f"correct it to two names{' and a number' * len(layout.values)}" + title

    weights, names = read_body(grid, layout, options, remedy)
    if not all(names):
        line = grid.place(layout, names.index("") // 2)
        raise WeightsError(f"{line} should have two names; correct it")
    return names, weights


def _find_layout(grid: Grid, options: Options) -> tuple[Layout, list[str]]:
    """Where weights may be missing, only all the rows show whether there are any."""
    rows = list(itertools.islice(grid.filled_rows(), _ROWS_SEEN if options.empty is None else None))
    has_header = options.header
    if has_header is not False:
        rows = _without_titles(rows)
    if has_header is None and len(rows) > 1:
        _check_size_line(rows[0], grid)
        _check_square(rows, options)
        has_header = _is_header(rows[0], rows[1:], grid)
    if len(rows) <= bool(has_header):
        raise WeightsError("it lists no pairs")
    header, rows = (rows[0], rows[1:]) if has_header else (None, rows)
    widths = [row.right for row in rows]
    left = min(row.left for row in [*rows, header or rows[0]])
    right = max(left + 2, statistics.mode(widths) if options.empty is None else max(widths))
    columns = options.kept(left, right)
    # An index, as pandas and R write one, has no name or is one column too many and counts up.
    side = [parse_number(row.cell(left)) for row in rows]
    counts = side in ([*range(start, start + len(side))] for start in (0, 1))
    is_extra = len(columns) == 4 or (header is not None and header.right == right - 1)
    if left in columns[:-2] and ((header and not header.cell(left)) or (counts and is_extra)):
        if None in side and not names_pairs(header.cells[left + 1 :] if header else []):
            raise WeightsError(
                "it has row and column labels, so it may be a matrix; if so, say "
                + option(format="table")
                + "; if it lists pairs, say "
                + options.skipping(left)
            )
        columns = columns[1:]
    if not 2 <= len(columns) <= 3:
        raise WeightsError(
            f"{grid.unit} {rows[0].number} has {len(columns)} cells, but a pair has two names and "
            "perhaps a weight; if it lists pairs, name the other columns in "
            + option(skip_cols=...)
        )
    names = [header.cell(k).lower() for k in columns] if header else []
    if header and len(names) == 3 and options.skip_cols is None:
        # The names are the two columns that repeat, while their pairs do not.
        first, *rest = (len({row.cell(k) for row in rows}) for k in columns)
        later = len({(row.cell(columns[1]), row.cell(columns[2])) for row in rows})
        if "weight" in names[:2] or (
            min(rest) > 1 and 2 * max(rest) <= first == later == len(rows)
        ):
            raise WeightsError(
                f"{grid.unit} {header.number}: the last two columns may be the names; if so, move "
                "any weights to the third column, or leave out an index with "
                + options.skipping(columns[0])
                + "; if not, say "
                + option(skip_cols=[])
            )
    layout = Layout(rows[0].number, columns[:2], columns[2:], left, right, len(rows[-1].cells))
    return layout, names


def _check_square(rows: list[Row], options: Options) -> None:
    """``bipartite`` alone does not say that a square of numbers is no matrix."""
    is_open = not (options.format or options.nodes or options.skip or options.skip_cols)
    is_square = all(row.right - row.left == len(rows) for row in rows)
    if is_open and is_square and not any(is_text(cell) for row in rows for cell in row.cells):
        question = "it is a square of numbers, so it may be a matrix, and not a list of pairs"
        raise WeightsError(question + choice("format", "table", "edges"))


def _check_size_line(top: Row, grid: Grid) -> None:
    """A top line may give the numbers of nodes and of lines, as in Matrix Market."""
    if not all(cell.isdecimal() for cell in top.cells[: top.right]):
        return
    sizes: list[Any] = list(map(parse_number, top.cells[: top.right]))
    claimed = sizes.pop() if len(sizes) > 1 else None
    pairs: list[tuple[Any, Any]] = []
    for row in grid.filled_rows(top.number + 1):
        one, other = pair = parse_number(row.cell(0)), parse_number(row.cell(1))
        if one is None or other is None or one > sizes[0] or other > sizes[-1]:
            return
        if len(pairs) == claimed:
            return
        pairs.append(pair)
    if claimed in (None, len(pairs)):
        rows, cols = map(set, zip(*pairs, strict=True))
        remedy: str = "say " + option(skip=top.number)
        if sizes not in ([len(rows), len(cols)], [len(rows | cols)] * len(sizes)):
            remedy = "save it as Matrix Market, since some nodes have no edge"
        question = f"{grid.unit} {top.number} may give the sizes, and not a pair; if so, "
        raise WeightsError(question + remedy + "; if not, say " + option(header=False))


def _without_titles(rows: list[Row]) -> list[Row]:
    """A lone word at the top is a title, unless it may be one of the nodes' names."""
    rest = list(itertools.dropwhile(lambda row: row.right == 1 and is_text(row.cells[0]), rows))
    if rest and is_text(rest[-1].cells[0]):
        top = rest[0].cells[: rest[0].right]
        return rest if names_pairs(top) or (len(top) > 2 and not rest[0].has_number) else rows
    return rest


def _is_apart(row: Row, others: Iterable[Row]) -> bool:
    """Whether no other row names either end of this one."""
    ends = set(row.cells[:2])
    return all(ends.isdisjoint(other.cells[:2]) for other in others)


def _is_header(top: Row, others: list[Row], grid: Grid) -> bool:
    """A header has an empty corner, the usual names, or words above a column of numbers."""
    names = top.cells[top.left : top.right]
    if (top.left > others[0].left and len(names) > 1) or (
        names_pairs(names) and _is_apart(top, others)
    ):
        return True
    if not all(map(is_text, names)) or len(names) < 2:
        return False
    if not all(any(is_text(row.cell(k)) for row in others) for k in range(top.left, top.right)):
        return True
    if not _is_apart(top, grid.filled_rows(top.number + 1)):
        return False
    question = f"{grid.unit} {top.number} ({names[0]!r}, {names[1]!r}) may be a header or a pair"
    raise WeightsError(question + "; say " + option(header=True) + " or " + option(header=False))
