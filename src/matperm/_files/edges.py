"""Edge lists: two names on each line, and perhaps a weight."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError
from matperm._files.body import read_body, read_with_points, row_name
from matperm._files.contents import Contents
from matperm._files.doubts import names_pairs
from matperm._files.grid import Grid, Layout, Row, filled_length
from matperm._files.nodes import Names, are_node_numbers, index_pairs
from matperm._files.numbers import is_missing, is_text
from matperm._files.options import Options
from matperm._files.pairs import listed_once, mirrored, unit_weights

_ROWS_SEEN = 200
_MOST_TITLES = 10
# Each pattern starts with a plain character, which makes the search ten times as quick.
_COMMENT_LINE = re.compile(r"\n[ \t]*[#%].*")
_COMMENT = re.compile(r"#(?<=[ \t]#) .*")
_NETWORKX_DATA = re.compile(r"\{(?:'weight': (?:np\.\w+\()?([^\s,(){}]+)\)?)?\}")


def plain_edges(text: str) -> str:
    """Without comments, and with NetworkX's ``{'weight': 2}`` as a bare weight."""
    text = _COMMENT_LINE.sub("\n", f"\n{text}")[1:]
    return _NETWORKX_DATA.sub(r"\1", _COMMENT.sub("", text))


def read_edges(grid: Grid, options: Options) -> Contents:
    layout = _find_layout(grid, options)
    ends, weights = _ends_and_weights(grid, layout, options)
    pairs, *labels = index_pairs(ends, options)
    values = weights[:, 0] if weights.size else unit_weights(pairs.rows.size, options)
    place = functools.partial(row_name, grid, layout)
    contents = listed_once(Contents(values, place, pairs, *labels), options)
    return contents if options.bipartite else mirrored(contents, np.copy, options)


def _ends_and_weights(grid: Grid, layout: Layout, options: Options) -> tuple[Names, NDArray[Any]]:
    """Numbered nodes are read as numbers if they can be, which is three times as quick."""
    if body := read_with_points(grid, layout._replace(start=0), options):
        ends = body.values[:, :2].ravel()
        if are_node_numbers(ends):
            return ends.astype(np.int64), body.values[:, 2:]
    weights, names = read_body(grid, layout, options, functools.partial(_remedy, layout))
    if not all(names):
        line = row_name(grid, layout, names.index("") // 2)
        raise WeightsError(f"{line} should have two names; correct it")
    return names, weights


def _find_layout(grid: Grid, options: Options) -> Layout:
    """Where weights may be missing, only all the rows show whether there are any."""
    rows = list(itertools.islice(grid.filled_rows(), _ROWS_SEEN if options.empty is None else None))
    has_header = options.header
    if has_header is not False:
        rows = _without_titles(rows)
    if has_header is None and rows:
        has_header = _is_header(rows[0], rows[1:], grid)
    if len(rows) <= bool(has_header):
        raise WeightsError("it lists no pairs")
    if has_header and "weight" in map(str.lower, rows[0].cells[:2]):
        raise WeightsError(f"{grid.unit} {rows[0].number}: move the weights to the third column")
    rows = rows[bool(has_header) :]
    lengths = Counter(filled_length(row.cells) for row in rows)
    has_weights = lengths.most_common(1)[0][0] >= 3 or (options.empty is not None and 3 in lengths)
    return Layout(rows[0].number, 0, 2, 2 + has_weights, len(rows[-1].cells))


def _remedy(layout: Layout, row: Row, column: int | None) -> str:
    if filled_length(row.cells) == 2 or (column and is_missing(row.cells[column])):
        return "give missing weights a value, as in empty=1"
    title = f", or say skip={row.number} if it is a title" * (row.number == layout.first)
    return f"correct it to two names{' and a number' * (layout.right == 3)}{title}"


def _without_titles(rows: list[Row]) -> list[Row]:
    """Titles are what stands above a usual header, or lone words above numbered nodes."""
    for index, row in enumerate(rows[:_MOST_TITLES]):
        length = filled_length(row.cells)
        is_widest = all(filled_length(title.cells) < length for title in rows[:index])
        if is_widest and names_pairs(row.cells[:length]) and _is_apart(row, rows[index + 1 :]):
            return rows[index:]
    if rows and not is_text(rows[-1].cells[0]):
        return list(
            itertools.dropwhile(lambda r: filled_length(r.cells) == 1 and is_text(r.cells[0]), rows)
        )
    return rows


def _is_apart(row: Row, others: Iterable[Row]) -> bool:
    """Whether no other row names either end of this one."""
    return set(row.cells[:2]).isdisjoint(cell for other in others for cell in other.cells[:2])


def _is_header(top: Row, others: list[Row], grid: Grid) -> bool:
    names = top.cells[: filled_length(top.cells)]
    if names_pairs(names) and _is_apart(top, others):
        return True
    if not others or not all(map(is_text, names)) or len(names) < 2:
        return False
    if len(names) > 2 or not any(is_text(cell) for row in others for cell in row.cells[:2]):
        return True
    if not _is_apart(top, grid.filled_rows(top.number + 1)):
        return False
    raise WeightsError(
        f"{grid.unit} {top.number} ({names[0]!r}, {names[1]!r}) may be a header or a pair: "
        "say header=True or header=False"
    )
