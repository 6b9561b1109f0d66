"""Edge lists: two names on each line, and perhaps a weight."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from matperm._errors import WeightsError
from matperm._files.contents import Contents, Pairs, check_size, listed_once, mirrored
from matperm._files.doubts import names_pairs
from matperm._files.grid import Grid, Row, Stored, filled_length
from matperm._files.numbers import (
    Number,
    as_array,
    decimal_mark,
    is_missing,
    is_text,
    not_a_number,
    parse_number,
    quoted,
)
from matperm._files.options import Options
from matperm._files.table import as_labels

_MOST_TITLES = 10
_COMMENT = re.compile(r"^[ \t]*[#%].*|[ \t]# .*", re.MULTILINE)
_NETWORKX_DATA = re.compile(r"\{(?:'weight': (?:np\.\w+\()?([^\s,(){}]+)\)?)?\}")


def plain_edges(text: str) -> str:
    """Without comments, and with NetworkX's ``{'weight': 2}`` as a bare weight."""
    return _NETWORKX_DATA.sub(r"\1", _COMMENT.sub("", text))


def read_edges(grid: Grid, options: Options) -> Contents:
    rows = _without_header([row for row in grid.rows() if any(row.cells)], grid, options)
    lengths = Counter(map(filled_length, rows))
    width = min(max(lengths.most_common(1)[0][0], 2), 3)
    if options.empty is not None and 3 in lengths:
        width = 3
    for row in rows:
        if not 2 <= filled_length(row) <= width or not (row.cells[0] and row.cells[1]):
            raise WeightsError(
                f"{grid.unit} {row.number} should have two names{' and a weight' * (width == 3)}, "
                f"not {quoted(' '.join(row.cells))}; correct it"
                + f", or say skip={row.number} if it is a title"
                * (row is rows[0])
            )
    if width == 3:
        values = as_array(_weights(rows, grid, options))
    else:
        values = np.full(len(rows), 0.0 if options.log else 1.0)
    sources, targets = ([row.cells[end] for row in rows] for end in (0, 1))
    if options.bipartite:
        if options.gaps is None and set(sources).isdisjoint(targets):
            # The two sides share one numbering, so the gaps in each are the other's names.
            options = dataclasses.replace(options, gaps="ignore")
        row_index, row_labels = _nodes(sources, "row", options)
        col_index, col_labels = _nodes(targets, "column", options)
    else:
        in_order = itertools.chain.from_iterable(zip(sources, targets, strict=True))
        row_index, row_labels = col_index, col_labels = _nodes(in_order, "node", options)
    pairs = Pairs(
        np.array([row_index[name] for name in sources], np.int64),
        np.array([col_index[name] for name in targets], np.int64),
        (len(row_labels), len(col_labels)),
    )
    contents = Contents(
        values, lambda k: f"{grid.unit} {rows[k].number}", pairs, row_labels, col_labels
    )
    contents = listed_once(contents, options)
    if options.pattern:
        contents = contents._replace(values=np.sign(np.abs(contents.values)))
    return contents if options.bipartite else mirrored(contents, np.copy)


def _without_header(rows: list[Row], grid: Grid, options: Options) -> list[Row]:
    has_header = options.header
    if has_header is not False:
        rows = _without_titles(rows)
    if has_header is None and rows:
        has_header = _is_header(rows[0], rows[1:], grid)
    if len(rows) <= bool(has_header):
        raise WeightsError("it lists no pairs")
    if has_header and "weight" in map(str.lower, rows[0].cells[:2]):
        raise WeightsError(f"{grid.unit} {rows[0].number}: move the weights to the third column")
    return rows[bool(has_header) :]


def _without_titles(rows: list[Row]) -> list[Row]:
    """Titles are what stands above a usual header, or lone words above numbered nodes."""
    for index, row in enumerate(rows[:_MOST_TITLES]):
        length = filled_length(row)
        is_widest = all(filled_length(title) < length for title in rows[:index])
        if is_widest and names_pairs(row.cells[:length]) and _is_apart(row, rows[index + 1 :]):
            return rows[index:]
    if rows and not is_text(rows[-1].cells[0]):
        return list(
            itertools.dropwhile(lambda r: filled_length(r) == 1 and is_text(r.cells[0]), rows)
        )
    return rows


def _is_apart(row: Row, others: list[Row]) -> bool:
    """Whether no other row names either end of this one."""
    return set(row.cells[:2]).isdisjoint(cell for other in others for cell in other.cells[:2])


def _is_header(top: Row, others: list[Row], grid: Grid) -> bool:
    names = top.cells[: filled_length(top)]
    if names_pairs(names) and _is_apart(top, others):
        return True
    if not others or not all(map(is_text, names)) or len(names) < 2:
        return False
    if len(names) > 2 or not any(is_text(cell) for row in others for cell in row.cells[:2]):
        return True
    if not _is_apart(top, others):
        return False
    raise WeightsError(
        f"{grid.unit} {top.number} ({names[0]!r}, {names[1]!r}) may be a header or a pair: "
        "say header=True or header=False"
    )


def _weights(rows: list[Row], grid: Grid, options: Options) -> list[Number]:
    cells = [(f"{grid.unit} {row.number}", [*row.cells, ""][2]) for row in rows]
    typed = ((place, cell) for place, cell in cells if not isinstance(cell, Stored))
    mark = options.decimal or decimal_mark(typed, grid.doubts_points)
    weights = []
    for place, cell in cells:
        weight = parse_number(cell, "." if isinstance(cell, Stored) else mark)
        if weight is None and options.empty is not None and is_missing(cell):
            weight = float(options.empty)
        if weight is None:
            remedy = "give missing weights a value, as in empty=1" if is_missing(cell) else ""
            raise WeightsError(
                f"{place}, the weight: {not_a_number(cell, mark)}; {remedy or 'correct it'}"
            )
        weights.append(weight)
    return weights


def _nodes(names: Iterable[str], noun: str, options: Options) -> tuple[dict[str, int], list[str]]:
    """Each name's index, and the labels: numbers in their order, other names as they appear."""
    distinct = list(dict.fromkeys(names))
    numbers = [parse_number(name) for name in distinct]
    whole = [int(n) for n in numbers if n is not None and 0 <= n < 2**63 and n == int(n)]
    if len(whole) < len(distinct):
        return {name: k for k, name in enumerate(distinct)}, as_labels(distinct) or []
    ordered = sorted(set(whole))
    first, last = ordered[0], ordered[-1]
    if options.gaps == "isolated":
        check_size(last, last, 0)
        ordered = list(range(min(first, 1), last + 1))
    elif options.gaps is None and first <= 1 and len(ordered) <= last - first < 2 * len(ordered):
        absent = next(a + 1 for a, b in itertools.pairwise(ordered) if b > a + 1)
        raise WeightsError(
            f"the {noun}s run from {first} to {last}, but no line names {noun} {absent}; say "
            'gaps="isolated" if it exists with no edge, or gaps="ignore" if it does not exist'
        )
    index = {number: k for k, number in enumerate(ordered)}
    return {name: index[n] for name, n in zip(distinct, whole, strict=True)}, list(
        map(str, ordered)
    )
