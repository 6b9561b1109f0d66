"""The rules for tables that have two readings with different answers. docs/files.md states them."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError, option
from matperm._files.contents import repeated_pairs
from matperm._files.grid import Grid, Layout, Row
from matperm._files.numbers import are_whole, is_number
from matperm._files.options import Options, choice

SAY_PAIRS = (
    "say "
    + option(bipartite=True)
    + " for rows and columns, or "
    + option(format="edges")
    + " for the edges of a graph"
)
_MAY_BE_PAIRS = (
    "it may be a list of pairs; " + SAY_PAIRS + "; for a matrix say " + option(format="table")
)
_PAIR_NAMES = {
    *(("source", "target"), ("src", "dst"), ("from", "to"), ("u", "v"), ("i", "j")),
    *(("row", "col"), ("row", "column"), ("node1", "node2")),
}
_TOTAL = re.compile(r"((grand|row|col|column) )?(totals?|sum):?", re.IGNORECASE)
_ID = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z]I[Dd]")
# IDs are looked for in this many columns at each side, which keeps wide matrices quick.
_OUTER_COLUMNS = 16


class Table(NamedTuple):
    values: NDArray[Any]
    labels: list[str]
    header: list[str]
    grid: Grid
    layout: Layout

    @property
    def is_bare_square(self) -> bool:
        return len(self.values) == self.values.shape[1] and not (self.labels or self.header)

    @property
    def floats(self) -> NDArray[Any]:
        """The rules need only rough values, even of numbers that no float holds."""
        is_exact = self.values.dtype == object
        return np.asarray(self.values.clip(-1e300, 1e300) if is_exact else self.values, float)


def names_pairs(names: Sequence[str]) -> bool:
    """Whether a header is one that programs write above an edge list."""
    return 2 <= len(names) <= 3 and (names[0].lower(), names[1].lower()) in _PAIR_NAMES


def check_header(top: Iterable[Row]) -> None:
    if any(names_pairs(row.cells) for row in top):
        raise WeightsError(_MAY_BE_PAIRS)


def comment_error(row: Row) -> WeightsError:
    question = f"line {row.number} ({row.cells[0]!r}) looks like a row, but may be a comment"
    return WeightsError(question + choice("comments"))


def resolved(table: Table, options: Options) -> Table:
    """The table without its totals. Raises ``WeightsError`` where an option must choose."""
    if options.empty is not None:
        _check_blank_lines(table)
    if table.is_bare_square and not options.totals:
        return table
    with np.errstate(all="ignore"):
        if options.format is None:
            _check_pairs(table, options)
        _check_shape(table, options)
        if options.totals is not False:
            table = _without_totals(table, options)
        if not table.is_bare_square and min(table.values.shape) > 1:
            _check_labels(table, options)
    return table


def _check_pairs(table: Table, options: Options) -> None:
    """In a list of pairs, two columns hold names that repeat, while their pairs do not."""
    values, labels = table.floats, table.labels
    rows, width = values.shape
    repeats = 1 < len(set(labels)) < len(labels)
    is_indexed = all(map(is_number, labels[:1]))
    # Zeros and ones repeat anyway, so they must list all four pairs, and in order.
    is_binary = not repeats and np.isin(values[:1000], (0, 1)).all()
    if not (repeats or rows + is_indexed > width) or (is_binary and rows != 4):
        return
    # Two names and a weight need less evidence, unless each row has a name of its own.
    is_narrow = repeats + width <= 3 and not is_binary
    is_long = rows >= width + 1 + are_whole(values[:, -1]) and not labels
    is_long &= options.header is None and options.row_labels is None
    columns = ([labels] if repeats else []) + [c for c in values.T[:3] if are_whole(c)]
    keys = [np.unique(column, return_inverse=True)[1] for column in columns[:3]]
    for place, (one, other) in enumerate(itertools.pairwise(keys)):
        sizes = int(one.max()) + 1, int(other.max()) + 1
        again = repeated_pairs(one, other)[0].size
        both_repeat = min(sizes) > 1 and max(sizes) < rows
        is_sorted = (np.diff(one.astype(np.int64) * rows + other) > 0).all()
        is_full = sizes[0] * sizes[1] == rows and not is_binary
        is_grouped = repeats and place == 0 and 2 * sizes[0] <= rows
        is_tall = repeats or is_long or (is_indexed and both_repeat and rows > width)
        if both_repeat and not again and (is_sorted or is_full or is_grouped):
            raise WeightsError(_MAY_BE_PAIRS)
        if place == 0 and is_narrow and is_tall and again <= rows / 5:
            raise WeightsError(_MAY_BE_PAIRS)


def _check_shape(table: Table, options: Options) -> None:
    """The top row may be sizes or a second header, and the rest digits or several matrices."""
    (rows, width), first = table.values.shape, table.layout.first
    is_bare = options.header is None and not (table.header or table.labels)
    if is_bare and table.values[0].tolist() == [rows - 1, width]:
        question = f"{table.grid.unit} {first} may give the sizes; say " + option(skip=first)
        raise WeightsError(question + " if so, or " + option(header=False) + " if not")
    if options.header is None and table.header and table.labels[:1] == [""]:
        cause = f"{table.grid.unit} {first} has no label, and may be a second header; say "
        remedy = option(skip=first - 1) + " if so, or " + option(header=True) + " if not"
        raise WeightsError(cause + remedy)
    if options.format is None and width == 1 < rows:
        cells = ("".join(row.cells) for row in table.grid.filled_rows(first))
        if all(len(cell) == rows and not cell.strip("01") for cell in cells):
            raise WeightsError("it may be a square of digits; put a space or comma between them")
    if options.format is None and 1 < width < rows <= 10_000 and rows % width == 0:
        numbers = [row.number for row in table.grid.filled_rows(table.layout.first)]
        gaps = np.flatnonzero(np.diff(numbers) > np.diff(numbers).min()) + 1
        if gaps.tolist() == list(range(width, rows, width)):
            raise WeightsError(
                f"it may hold {rows // width} matrices, one below another; save each in its own "
                "file, or say " + option(format="table") + " if they are one"
            )


def _without_totals(table: Table, options: Options) -> Table:
    """The table less any line whose sums match, and less the lines beyond that one."""
    values, layout = table.floats, table.layout
    found = _totals(values, table.labels, options), _totals(values.T, table.header, options)
    # Two matching cells are too many for chance.
    if sum(sum(side.values()) for side in found) < (0 if options.totals else 2):
        return table
    kept, places = [slice(0, None)] * 2, []
    # Each axis loses the lines at one end only, since a second match there is chance.
    for axis, index in [(axis, next(iter(side))) for axis, side in enumerate(found) if side]:
        kept[axis] = slice(0, index) if index else slice(1, None)
        line = f"column {layout.values[index] + 1}" if axis else table.grid.place(layout, index)
        # A mean and a share may follow a total, but any more lines are likely to be entries.
        if (beyond := index and values.shape[axis] - index - 1) > 2:
            cause = f"{line} may be a subtotal; delete all such lines if so, or say "
            raise WeightsError(cause + option(totals=False) + " if not")
        places.append(line + " (with all after it)" * (beyond > 0))
    if options.totals is None:
        verb = " may be totals" if places[1:] else " may be a total"
        raise WeightsError(" and ".join(places) + verb + " of the others" + choice("totals"))
    rows, cols = kept
    layout = layout._replace(first=layout.first + rows.start, values=layout.values[cols])
    return Table(
        table.values[rows, cols], table.labels[rows], table.header[cols], table.grid, layout
    )


def _totals(lines: NDArray[Any], names: list[str], options: Options) -> dict[int, int]:
    """The evidence for each line that may be a total. The likeliest comes first."""
    last, size = len(lines) - 1, lines.shape[1]
    if size > 2 and lines[-1, -1] == options.empty:  # The grand total may be left blank.
        lines = lines[:, :-1]
    found: dict[int, int] = {}
    # The first line may be IDs, which a total leaves out.
    trials = [(last, lines[:-1]), (last, lines[1:-1]), (last - 1, lines[:-2])]
    if names and len(lines) != size:
        side = lines[:, :8]
        is_sum = (np.isclose(side.cumsum(0), 2 * side, atol=0)).all(1) & side.any(1)
        trials += [(k, lines[:k]) for k in np.flatnonzero(is_sum)[::-1].tolist()]
    for index, terms in [*trials, (0, lines[1:])]:
        matches = _matches(lines[index], terms) if len(terms) > 1 else None
        # Sums that only copy a term count on a last line with a label, and nowhere else.
        if matches or (matches == 0 and names and index == last):
            found.setdefault(index, matches + 2 * ((index or last) == size))
    if names and _TOTAL.fullmatch(names[-1]):
        found[last] = found.get(last, 0) + 2
    return found


def _matches(line: NDArray[Any], terms: NDArray[Any]) -> int | None:
    """How many cells are sums or means that copy none of their terms; None if one is neither."""
    sums = terms.sum(0)
    # The line's own rounding explains any error in a sum of three cells or more. Otherwise
    # rounding may not explain more than a fifth of a sum, or a hundredth of a mean.
    own = _last_digit(line)
    for count, share, least in ((1, 0.2, own / 2 * (line.size > 2)), (len(terms), 0.01, 0)):
        error = np.abs(sums / count - line)
        if line.any() and (error <= np.maximum(share * np.abs(line), least)).all():
            rounding = (own + _last_digit(terms) * len(terms) / count) / 2
            matches = int((terms != line).all(0).sum())
            if (error <= rounding + 1e-6 * np.abs(line)).all() and (matches or count == 1):
                return matches
    return None


def _last_digit(values: NDArray[Any]) -> float:
    """The unit that these were rounded to, from 1 down."""
    return next((10.0**-k for k in range(9) if (np.round(values, k) == values).all()), 0.0)


def _check_labels(table: Table, options: Options) -> None:
    """The first row, or a column, may be numbers that name the lines."""
    values, layout = table.floats, table.layout
    if options.header is None and not table.header and _are_ids(values, 0, bool(table.labels)):
        line = f"{table.grid.unit} {layout.first} ({_start(values[0])})"
        raise WeightsError(f"{line} may be column labels" + choice("header"))
    if options.row_labels is False:
        return
    columns, names = range(values.shape[1]), table.header or [""] * values.shape[1]
    is_open = options.row_labels is None and not table.labels
    outer = sorted({*columns[is_open:_OUTER_COLUMNS], *columns[1:][-_OUTER_COLUMNS:]})
    found = (k for k in outer if _are_ids(values.T, k, False, names[k]))
    if options.skip_cols is None and (ids := {layout.values[k] + 1: values[:, k] for k in found}):
        places = " and ".join(f"column {number} ({_start(line)})" for number, line in ids.items())
        raise WeightsError(f"{places} may be IDs" + choice("skip_cols", list(ids), []))
    if is_open and _are_ids(values.T, 0, bool(table.header), names[0]):
        question = f"the first column ({_start(values[:, 0])}) may be row labels"
        raise WeightsError(question + choice("row_labels"))


def _are_ids(lines: NDArray[Any], index: int, lacks_labels: bool, name: str = "") -> bool:
    """Whole numbers are taken for IDs on two signs, of which a strong one counts twice."""
    line, size = lines[index, :1000], lines.shape[1]
    if not are_whole(line):
        return False
    if (is_named := bool(_ID.fullmatch(name))) or lines.shape == (2, 2):
        return is_named
    near = np.delete(lines[max(0, index - 4) : index + 5, :64], min(index, 4), 0)
    beside = near[min(index, 4, len(near) - 1)]
    typical = np.sort(near.max(1))[(len(near) - 1) // 2]
    is_distinct = np.unique(line).size == line.size
    # Data may count up too, but then so does the next line, or the line across.
    is_pattern = (np.diff(beside) == 1).all()
    is_pattern |= index < size and np.array_equal(line, lines[:1000, index])
    is_own = is_distinct and not is_pattern
    counts = is_own and (np.diff(line) == 1).all()
    counts &= size > 2 or line[0] == 1 or (line[0] == 0 and near.max() > 1)
    is_rank = is_own and bool(name) and size > 2 and (line.min(), line.max()) == (1, size)
    is_rank &= not np.isin(beside, line).all()
    among_few = is_own and size > 2 and len(near) > 1 and np.unique(near).size < near.shape[1]
    among_fractions = is_distinct and np.mean(near % 1 > 0) > 0.5
    signs = [  # Each sign comes with whether it is strong.
        (counts or is_rank, size > 7 or (counts and size > 3 - (line[0] == 0))),
        (among_few or among_fractions, size > 3),
        (line.min() > max(2 * typical, 9), line.min() > 10 * typical),
        # A square is left. If the second line is IDs, the first may be so too.
        (len(lines) - size in (1, 1 + (index == 1)), False),
        (lacks_labels and is_distinct and line.max() > 1, False),
    ]
    return sum(1 + bool(is_strong) for is_shown, is_strong in signs if is_shown) > 1


def _start(line: NDArray[Any]) -> str:
    return ", ".join([f"{value:.15g}" for value in line[:3]] + ["..."] * (line.size > 3))


def _check_blank_lines(table: Table) -> None:
    """Where an empty cell has a value, a row or column of them may be data, not a margin."""
    (rows, cols), layout = table.values.shape, table.layout
    blank = [row.number for row in table.grid.rows() if not any(row.cells)]
    margin = 0 if table.header else layout.left + max(0, layout.length - layout.right)
    if (blank or margin) and (rows != cols or rows + len(blank) == cols + margin):
        column = f"column {1 if layout.left else layout.length}"
        raise WeightsError(
            f"{f'{table.grid.unit} {blank[0]}' if blank else column} is all empty, and may or may "
            "not be part of the matrix; write a number in one of its cells, or delete it"
        )
