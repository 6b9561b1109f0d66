"""Matrices as programs write them: in JSON, and as literals in brackets."""

import itertools
import json
import re
from typing import Any

from matperm._errors import WeightsError
from matperm._files.grid import Grid, text_of, typed_grid
from matperm._files.numbers import COMPLEX, is_text
from matperm._files.options import Options
from matperm._files.text import TWO_TUPLES, delimited_grid

# A call other than these would make another matrix of the one in its brackets.
_LITERAL = re.compile(
    r"\s*+(?:\(\*.*?\*\)\s*)?(?:[\w.]+\s*(?::?=|<-)\s*)?"  # (* Comment *) A =
    r"(?:(?i:[\w.]*(?:array|matrix|tensor))\((?=\s*[\[(])|Bool|(?:Float|U?Int)\d+)?"  # np.array(
    r"([\[{(].*[\]}]|\(.*\))(?:,\s*[\w.]+=?[^()\[\]]*+)?\)?\s*;?\s*",  # [...], dtype=float)
    re.DOTALL,
)


def literal_grid(text: str, options: Options) -> Grid | None:
    """Numbers in brackets, as Python, NumPy, MATLAB, Julia and Mathematica write a matrix."""
    if TWO_TUPLES.match(text) or not (literal := _LITERAL.fullmatch(text)):
        return None
    # Python puts each complex number in brackets of its own.
    inside = re.sub(r"\(([^\s(),]+j)\)", r"\1", literal[1])
    inside = inside.translate(str.maketrans("{(}),", "[[]] ")).replace("*^", "e")
    depths = list(itertools.accumulate(1 if c == "[" else -1 for c in re.findall(r"[][]", inside)))
    if not depths or depths[-1] or max(depths) > 2:
        return None
    # NumPy wraps long rows, so a line break ends a row only where no brackets do.
    rows = re.split(r"\[|\]\s*;?" if len(depths) > 2 else r"[][;\n]", inside)
    lines = [" ".join(cells) for cells in map(str.split, rows) if cells]
    if not lines or (is_text(first := lines[0].partition(" ")[0]) and not COMPLEX.fullmatch(first)):
        return None
    grid = delimited_grid("\n".join(lines), Options(delimiter=" ", skip=options.skip))
    return grid._replace(unit="row")


def json_grid(text: str, options: Options) -> tuple[Grid, dict[str, Any]]:
    """An array of rows, or pandas' object of ``data``, ``index`` and ``columns``; and labels."""
    try:
        # Numbers stay as they are written, since a float may not hold them.
        document = json.loads(text, parse_int=str.encode, parse_float=str.encode)
    except json.JSONDecodeError as error:
        if grid := literal_grid(text, options):
            return grid, {}
        place = f"line {error.lineno}, column {error.colno}"
        raise WeightsError(f"{place}: it is not JSON ({error.msg}), nor one whole matrix") from None
    except RecursionError:
        document = None
    parts = document if isinstance(document, dict) else {"data": document}
    rows = parts.get("data")
    if not (rows and isinstance(rows, list) and all(isinstance(row, list) and row for row in rows)):
        raise WeightsError("JSON must be an array of rows, such as [[1, 2], [3, 4]]")
    if any(isinstance(row[0], list | dict) for row in rows):
        raise WeightsError("JSON rows must hold numbers; save a stack of matrices as .npy")
    sides = {"row_labels": parts.get("index"), "col_labels": parts.get("columns")}
    labels = {k: [str(text_of(n)) for n in v] for k, v in sides.items() if isinstance(v, list)}
    return typed_grid(rows, options.skip, text), labels
