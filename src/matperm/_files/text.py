"""From bytes to text, and from delimited lines to cells."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator

import numpy as np

from matperm._errors import WeightsError, option
from matperm._files.grid import Body, Grid, Layout, Row
from matperm._files.numbers import floats_suffice, is_number, is_text
from matperm._files.options import Options

_MAX_LINES = 50_000_000
# Windows and spreadsheets save in these. On a few labels a rarer one would often win by chance.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp932", "cp949", "gb18030"),
)
_DELIMITERS = ";|\t, "
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 8, 4000
_PIECE_CHARACTERS = 2**16
# These are blank lines, and Markdown's fences and rules.
_NO_CELLS = r"\s*+(?:$|```|[|+:\s]*[-=]{3}[-=|+:\s]*$"
# In a table a blank must follow the mark, since #1 is a usual label.
TABLE_COMMENT, LIST_COMMENT = r"[#%]+(?:\s|$)", "[#%]"
# Excel names the separator in this way.
_SEPARATOR = re.compile(r"sep=.$", re.MULTILINE)
_LINE = re.compile(".+")
_WORD = re.compile(r'"([^"]*)"(?!\S)|(\S+)')
_WIDE_GAP = re.compile(r"\s{2,}")
_OTHER_MARK = str.maketrans(".,", ",.")
# NetworkX writes the nodes of a grid as tuples.
TWO_TUPLES = re.compile(r"\([^()\n]*\) \([^()\n]*\)( .*)?\n")


def decode(data: bytes, encoding: str | None) -> str:
    """Text whose lines end in a line feed."""
    import chardet

    examined = 4096 if data.isascii() else len(data)  # A long file's one accent may come last.
    detect = functools.partial(chardet.detect, max_bytes=examined, include_encodings=_ENCODINGS)
    if not (encoding := encoding or detect(data)["encoding"]):
        raise WeightsError("it is neither text nor an .xlsx, .npy, .npz or .mat file")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        example = option(encoding="cp1252")
        raise WeightsError(f"{error}; name the right one, as in " + example) from None
    if len(text) > _MAX_LINES and text.count("\n") > _MAX_LINES:
        raise WeightsError(f"it has more than the limit of {_MAX_LINES:,} lines")
    return text


def delimited_grid(text: str, options: Options, comment: str = TABLE_COMMENT) -> Grid:
    no_cells, is_comment = re.compile(f"{_NO_CELLS}|{comment})"), re.compile(rf"\s*{comment}").match
    *skipped, rest = text.split("\n", max(options.skip, bool(_SEPARATOR.match(text))))
    written = "\n" * len(skipped) + (rest if len(skipped) >= options.skip else "")
    left_out = {k: line for k, line in _odd_lines(written) if no_cells.match(line[0])}
    comments = {
        k: it[0] for k, it in left_out.items() if not options.comments and is_comment(it[0])
    }
    body = _without(written, left_out.values())
    sample = _last_lines(body) or _last_lines("\n".join(comments.values()))
    delimiter = options.delimiter or _detect_delimiter(sample)
    labelled = sample + [line for line in comments.values() if is_text(sample[0].split()[0])]
    is_aligned = delimiter == " " and _labels_have_spaces(labelled)
    mark = "\t" if is_aligned else delimiter
    doubts_points = mark == ";" and "." in text

    def grid_of(part: str) -> Grid:
        if is_aligned:
            part = "\n".join("\t".join(_WIDE_GAP.split(line.strip())) for line in _lines(part))
        read_plain = functools.partial(_read_plain, text, part, mark)
        return Grid(lambda: _rows(part, mark), read_plain, "line", doubts_points, delimiter == " ")

    # Some lines that start with # or % have text and numbers just where the rows have them.
    examples = list(grid_of("\n".join(sample)).filled_rows()) if comments else []
    is_strict = options.comments is None and any(row.has_number for row in examples)
    has_corner = any(not row.cells[0] for row in examples)  # Labels may then be numbers.

    def form(row: Row) -> object:
        return list(map(is_text, row.cells[has_corner:])) if is_strict else len(row.cells)

    rows = (Row(k + 1, next(grid_of(line).rows()).cells) for k, line in comments.items())
    forms = list(map(form, examples))
    commented = {r.number - 1: r for r in rows if r.cells[0].strip("#%") and form(r) in forms}
    return grid_of(body)._replace(
        commented=list(commented.values()),
        with_commented=lambda: grid_of(
            _without(written, (line for k, line in left_out.items() if k not in commented))
        ),
    )


def _lines(text: str, step: int = 1) -> Iterator[str]:
    """A piece at a time, since a list of them all takes many times the text's memory."""
    cuts = [-1]
    while (cut := text.find("\n", cuts[-1] + _PIECE_CHARACTERS)) >= 0:
        cuts.append(cut)
    spans = list(itertools.pairwise([*cuts, len(text)]))[::step]
    return itertools.chain.from_iterable(text[a + 1 : b].split("\n")[::step] for a, b in spans)


def _odd_lines(text: str) -> Iterator[tuple[int, re.Match[str]]]:
    """The first line, and those that start with no letter or digit, with their indices."""
    index = counted = 0
    starts = (mark.start() + 1 for mark in re.finditer(r"\n[^\w\n]", text))
    for start in itertools.chain([0], starts):
        index, counted = index + text.count("\n", counted, start), start
        if line := _LINE.match(text, start):
            yield index, line


def _without(text: str, lines: Iterable[re.Match[str]]) -> str:
    """With these lines made empty."""
    ends = [0, *itertools.chain.from_iterable(line.span() for line in lines), len(text)]
    return "".join(text[start:stop] for start, stop in zip(ends[::2], ends[1::2], strict=True))


def _last_lines(text: str) -> list[str]:
    """Some lines from the end, which is away from any title."""
    last = list(itertools.islice(filter(None, _lines(text, -1)), _SAMPLE_LINES))
    return last[: max(2, _SAMPLE_CHARACTERS // len(last[0]))] if last else []


def _detect_delimiter(sample: list[str]) -> str:
    """CleverCSV cuts ``0,5 1,5`` at its commas, so it is asked only where numbers do not tell."""
    text = "\n".join(line.strip(" ") for line in sample).replace("\0", "")  # NUL crashes it.
    marks = [mark for mark in _DELIMITERS if mark in text] or [" "]
    for mark in marks:
        ends = [[*filter(None, row.cells)][-2:] for row in _rows("\n".join(sample), mark)]
        fitting = sum(
            len(end) == 2 and all(is_number(c) and " " not in c for c in end) for end in ends
        )
        if len(marks) == 1 or 2 * fitting >= len(sample):
            return mark
    from clevercsv import Detector

    dialect = Detector().detect(text, delimiters=marks)
    return (dialect and dialect.delimiter) or marks[-1]


def _labels_have_spaces(sample: list[str]) -> bool:
    """Whether this is aligned text such as ``Track 1   0.5   0.2``."""
    rows = [_WIDE_GAP.split(line.strip()) for line in sample]
    return all(len(cells) > 1 for cells in rows[:2]) and any(
        " " in label and '"' not in label and not is_number(label.split()[0])
        for label, *rest in rows
        if rest and all(map(is_number, rest))
    )


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    lines = _lines(text)
    if delimiter == " ":
        for number, line in enumerate(lines, 1):
            if '"' in line:
                yield Row(number, [quoted.strip() or bare for quoted, bare in _WORD.findall(line)])
            elif line:
                yield Row(number, line.split())
        return
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if cells:
                yield Row(number, list(map(str.strip, cells)))
            number = reader.line_num + 1
    except csv.Error as error:
        raise WeightsError(f"line {number}: {error}; is a quote left open?") from None


def _read_plain(text: str, part: str, delimiter: str, layout: Layout, mark: str) -> Body | None:
    def respelled(texts: Iterable[str]) -> Iterable[str]:
        """NumPy reads only decimal points. Done twice, this changes nothing."""
        return texts if mark == "." else (text.translate(_OTHER_MARK) for text in texts)

    def lines() -> Iterator[str]:
        return itertools.islice(_lines(part), layout.first - 1, None)

    if not any(lines()):
        return None
    # Each row is read as a record, with one field for each run of numeric or of other columns.
    numeric = set(layout.values)
    runs = itertools.groupby(range(max(layout.length, layout.right)), numeric.__contains__)
    kinds = [(float if is_numeric else object, list(run)) for is_numeric, run in runs]
    try:
        table = np.loadtxt(
            respelled(lines()),
            np.dtype([(str(run[0]), kind, (len(run),)) for kind, run in kinds]),
            comments=None,
            delimiter=None if delimiter == " " else "".join(respelled([delimiter])),
            quotechar='"',
            ndmin=1,
        )
    except ValueError:
        return None
    parts = [table[str(run[0])] for kind, run in kinds if kind is float]
    values = parts[0] if len(parts) == 1 else np.hstack([np.empty((len(table), 0)), *parts])
    others = {k: table[str(r[0])][:, k - r[0]] for kind, r in kinds if kind is object for k in r}
    margins = (cells for k, cells in others.items() if not layout.left <= k < layout.right)
    if "".join(itertools.chain(*margins)).strip() or not floats_suffice(values, text):
        return None
    named = np.stack([others[k] for k in layout.labels], 1).flat if layout.labels else ()
    labels = list(respelled(map(str.strip, named)))
    if labels and '"' in text:
        # NumPy misses a quote that follows a space, and a line break between quotes.
        is_missed = any(label.startswith('"') for label in labels)
        if is_missed or any(line.count('"') % 2 for line in lines()):
            return None
    return Body(np.ascontiguousarray(values), labels)
