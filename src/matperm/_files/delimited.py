"""Text with commas, semicolons, tabs, bars or spaces between its cells."""

import csv
import functools
import itertools
import re
from collections.abc import Iterator

import numpy as np

from matperm._errors import WeightsError
from matperm._files.grid import Body, Grid, Layout, Row
from matperm._files.numbers import floats_suffice, is_number
from matperm._files.options import Options

# Comments, and Markdown's fences and rules. "#1" may be a label.
_NO_CELLS = re.compile(r"\s*+(?:$|[#%]+(?:\s|$)|```|[|+:\s]*[-=]{3}[-=|+:\s]*$)")
_SPACED_NUMBERS = re.compile(r"\d +-?\d")
_SPACED_DECIMAL_COMMAS = re.compile(r"\d,\d+ +-?\d")
_LETTERS = re.compile(r"[^\W\d_eE]+")
_WORD = re.compile(r'"([^"]*)"(?!\S)|(\S+)')
_WIDE_GAP = re.compile(r"\s{2,}")
_OTHER_MARK = str.maketrans(".,", ",.")
_SAMPLE_LINES = 8
_SAMPLE_CHARACTERS = 4000


def delimited_grid(text: str, options: Options) -> Grid:
    lines = [
        line if line[:1].isalnum() or not _NO_CELLS.match(line) else "" for line in text.split("\n")
    ]
    skip = max(options.skip, lines[0][:-1] == "sep=")  # Excel's note of the separator
    lines[:skip] = [""] * len(lines[:skip])
    sample = _sample(lines)
    delimiter = options.delimiter or _detect_delimiter(sample)
    if delimiter == " " and _labels_have_spaces(sample):
        lines, delimiter = ["\t".join(_WIDE_GAP.split(line.strip())) for line in lines], "\t"
    return Grid(
        functools.partial(_rows, lines, delimiter),
        functools.partial(_read_plain, text, lines, delimiter),
        doubts_points=delimiter == ";" and "." in text,
    )


def _sample(lines: list[str]) -> list[str]:
    """Some lines from the end, away from any title."""
    last = list(itertools.islice((line for line in reversed(lines) if line), _SAMPLE_LINES))
    return last[: max(2, _SAMPLE_CHARACTERS // len(last[0]))] if last else []


def _detect_delimiter(sample: list[str]) -> str:
    text = "\n".join(line.strip(" ")[: 16 * _SAMPLE_CHARACTERS] for line in sample)
    marks = _plausible_marks(text.partition("\n")[0])
    if len(marks) == 1:
        return marks[0]
    from clevercsv import Detector

    dialect = Detector().detect(text.replace("\0", ""), delimiters=marks)  # NUL crashes it.
    return (dialect and dialect.delimiter) or marks[-1]


def _plausible_marks(row: str) -> list[str]:
    """Commas and spaces also stand in labels and numbers, where they mislead CleverCSV."""
    numbers = _LETTERS.split(row)[-1]
    if marks := [mark for mark in ";|\t" if _ends_a_cell(mark, numbers)]:
        return marks
    if (_SPACED_NUMBERS if numbers == row else _SPACED_DECIMAL_COMMAS).search(numbers):
        return [" "]
    return [","] if numbers.count(",") > 1 else list(",;|\t ")


def _ends_a_cell(mark: str, numbers: str) -> bool:
    """Not if a whole row follows it, as in ``gi|52,0.5,0.2``: it then stands in the label."""
    rest = numbers.partition(mark)[2].strip(' "')
    is_row = mark not in rest and rest.count(",") + rest.count(" ") > 1 and not is_number(rest)
    return mark in numbers and not is_row


def _labels_have_spaces(sample: list[str]) -> bool:
    """Whether this is aligned text such as ``Track 1   0.5   0.2``."""
    first_cells = [_WIDE_GAP.split(line.strip()) for line in sample]
    return any(
        " " in label and '"' not in label and not is_number(label.split()[0])
        for label, *rest in first_cells
        if rest and all(map(is_number, rest))
    ) and all(len(cells) > 1 for cells in first_cells[:2])


def _rows(lines: list[str], delimiter: str) -> Iterator[Row]:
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


def _read_plain(
    text: str, lines: list[str], delimiter: str, layout: Layout, mark: str
) -> Body | None:
    if not any(lines[layout.first - 1 :]):
        return None

    def respelled(texts: list[str]) -> list[str]:
        """NumPy reads only decimal points. Done twice, this changes nothing."""
        return texts if mark == "." else [text.translate(_OTHER_MARK) for text in texts]

    fields = [
        ("margin", object, (layout.left,)),
        ("labels", object, (layout.start - layout.left,)),
        ("values", float, (layout.right - layout.start,)),
        ("after", object, (max(0, layout.length - layout.right),)),
    ]
    try:
        table = np.loadtxt(
            respelled(lines[layout.first - 1 :]),
            np.dtype(fields),
            comments=None,
            delimiter=None if delimiter == " " else respelled([delimiter])[0],
            quotechar='"',
            ndmin=1,
        )
    except ValueError:
        return None
    values = np.ascontiguousarray(table["values"])
    margins = "".join([*table["margin"].flat, *table["after"].flat])
    if margins.strip() or not floats_suffice(values, text):
        return None
    labels = respelled(list(map(str.strip, table["labels"].flat)))
    if labels and '"' in text:
        # NumPy misses a quote that follows a space, and a line break between quotes.
        is_missed = any(label.startswith('"') for label in labels)
        if is_missed or any(line.count('"') % 2 for line in lines):
            return None
    return Body(values, labels)
