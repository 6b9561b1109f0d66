"""The rules for tables that have two readings with different answers. docs/files.md states them."""

import itertools
import math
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
# Evidence is in bits: a pattern that entries would show by chance once in 2^k times gives k.
_ENOUGH_BITS, _SIGN_BITS = 12, 4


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
    is_short = rows <= width + are_whole(values[:, -1])
    is_list = is_narrow and rows > width and not labels and _may_be_edges(values[:, :2], is_short)
    is_list &= options.header is None and options.row_labels is None
    columns = ([labels] if repeats else []) + [c for c in values.T[:3] if are_whole(c)]
    keys = [np.unique(column, return_inverse=True)[1] for column in columns[:3]]
    for place, (one, other) in enumerate(itertools.pairwise(keys)):
        sizes = int(one.max()) + 1, int(other.max()) + 1
        again = repeated_pairs(one, other)[0].size
        both_repeat = min(sizes) > 1 and max(sizes) < rows
        is_sorted = (np.diff(one.astype(np.int64) * rows + other) > 0).all()
        is_full = sizes[0] * sizes[1] == rows and not is_binary
        is_grouped = repeats and place == 0 and 2 * sizes[0] <= rows
        is_tall = repeats or is_list or (is_indexed and both_repeat and rows > width)
        if both_repeat and not again and (is_sorted or is_full or is_grouped):
            raise WeightsError(_MAY_BE_PAIRS)
        if place == 0 and is_narrow and is_tall and again <= rows / 5:
            raise WeightsError(_MAY_BE_PAIRS)


def _may_be_edges(ends: NDArray[Any], is_short: bool) -> bool:
    """Nodes recur, or are numbered with no gap. A short list needs both, and a graph's form."""
    names = np.unique(ends)
    has_no_gap = names[0] in (0, 1) and names[-1] - names[0] < names.size
    if not is_short:
        return bool(has_no_gap or names.size < ends.size)
    one, other = ends[:, 0], ends[:, -1]
    has_form = (one != other).all() or set(one) == set(other)
    return bool(has_no_gap and names.size <= len(ends) + 1 and has_form)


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
        verb = " may be totals or summaries" if places[1:] else " may be a total or a summary"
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
    for index, others in (last, slice(0, -1)), (0, slice(1, None)):
        if not found and last > 1 and _is_summary(lines[index, :256], lines[others, :256]):
            found[index] = 2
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


def _is_summary(line: NDArray[Any], terms: NDArray[Any]) -> bool:
    """Whether it is a maximum, a minimum or a rounded mean, in more cells than chance explains."""
    summaries, unit = (terms.max(0), terms.min(0), terms.mean(0)), _last_digit(line)
    reach = unit / 2 + 1e-6 * np.abs(line)
    if not any((np.abs(summary - line) <= reach).all() for summary in summaries):
        return False
    if np.ptp(line) == 0 or (terms == line).all(1).any():  # Such lines are common among entries.
        return False
    entries = np.sort(terms, None)
    # The entry that an extreme copies is no sign that its value is a usual one.
    alike = entries.searchsorted(line + reach, "right") - entries.searchsorted(line - reach)
    alike -= (np.abs(terms - line) <= reach).any(0)
    chances = np.maximum(alike / entries.size, max(unit, 1e-9) / (np.ptp(entries) + unit))
    bits = _SIGN_BITS * (len(terms) == line.size) - np.log2(chances).sum()
    return bool(bits >= _ENOUGH_BITS)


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
    """``lacks_labels`` says that it is the first line, and that only the other side has labels."""
    line, size = lines[index, :1000], lines.shape[1]
    if not are_whole(line):
        return False
    if (is_named := bool(_ID.fullmatch(name))) or lines.shape == (2, 2):
        return is_named
    near, own = lines[max(0, index - 8) : index + 9, :1000], min(index, 8)
    counts_up, corner = (np.diff(near) == 1).all(1), lines[: min(size, 64), : min(len(lines), 64)]
    # A pattern in the entries shows in the other lines too, or in the lines across.
    if counts_up.all() or (len(corner) > 2 and np.array_equal(corner, corner.T)):
        return False
    # If the second line is IDs, the first may be so too.
    signs = leaves_square = int(len(lines) - size in (1, 1 + (index == 1)))
    if np.unique(line).size == line.size and near.max() > 1:
        if lacks_labels and leaves_square and line.max() > 1:
            return True
        is_numbering = line.min() <= 1 and np.ptp(line) < line.size
        runs = counts_up[own] and (is_numbering or size > 2), counts_up[own] and size > 3
        signs += sum(map(int, (lacks_labels, is_numbering, *runs)))
    # Among the many inner lines, chance is likelier to show in one.
    bits = _bits_for_ids(near, own) - math.log2(len(near)) * (0 < index < len(lines) - 1)
    if bits + _SIGN_BITS * signs < _ENOUGH_BITS:
        return False
    usual = np.median([_bits_for_ids(near, k) for k in range(len(near)) if k != own])
    return bool(usual < max(bits, _ENOUGH_BITS) / 2)


def _bits_for_ids(lines: NDArray[Any], index: int) -> float:
    """How seldom other entries would be whole, as large or small, distinct, and sorted."""
    line, others = lines[index], np.delete(lines, index, 0)
    if not are_whole(line):
        return 0.0
    low, high, whole = line.min(), line.max(), others[others % 1 == 0]
    # A line of entries may have a scale of its own, so its size counts for only a few cells.
    cells = min(line.size, 4)
    if np.unique(line).size < line.size:
        # Numbers that repeat, as years do, must stand far above all the others.
        return cells * math.log2(max(1, low / max(others.max(), 9) / 2))
    # Beyond the largest entry, a number's chance is taken to fall as it grows.
    larger = np.sum(whole >= low / 2) + min(1, 2 * max(others.max(), 1) / max(low, 1))
    smaller = np.sum(whole <= (high if high < 10 * line.size else np.inf)) + 1
    share = min(larger, smaller) / (others.size + 1)
    distinct = np.log2(1 - np.arange(line.size) / (high + (low == 0))).sum()
    order = math.lgamma(line.size + 1) / math.log(2) * (np.diff(line) > 0).all()
    return float(order - distinct - cells * math.log2(share))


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
