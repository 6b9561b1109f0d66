"""Numbers as people write them."""

import math
import re
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from matperm._errors import WeightsError, option

# A number is an int or a Decimal only where a float would lose it.
Number: TypeAlias = float | int | Decimal

_LARGEST_EXACT = 2.0**53
# Exact arithmetic on a number takes time that grows with its exponent, and long doubles end here.
_MAX_EXPONENT = 4900
_WORDS = {"true": 1.0, "false": 0.0, "∞": math.inf, "-∞": -math.inf}
_MISSING = frozenset({"", "-", "–", "—", ".", "⋅", "?", "na", "n/a", "#n/a", "nan", "null", "none"})
# Without a decimal mark or a sign, 1D2 is more likely a label.
_FORTRAN_EXPONENT = re.compile(r"^([+-]?\d*[.,]\d*|[+-]?\d+(?=.[+-]))[dD](?=[+-]?\d)")
_TINY_EXPONENT = re.compile(r"-(?<=[eE]-)0*(?:[3-9]\d\d|[1-9]\d{3})")
_OUT_OF_RANGE = re.compile(r"[+-]?[\d.]+[eE][+-]?\d{4,}|\d{4900,}")
# Spreadsheet errors, fractions and numbers out of range are refused, and never taken for labels.
_FAULTY = re.compile(rf"#[A-Z/0]+[!?]|[+-]?\d+ ?/ ?\d+|{_OUT_OF_RANGE.pattern}")
# A lone i or j is more likely a label.
COMPLEX = re.compile(r"\(?[-+.\de ]*[\d.] ?\*?(?:[ij]|im)\)?", re.IGNORECASE)
USE_SIGNED = "use signed_permanent, or 'matperm signed FILE'"
PAST_COMPLEX_RANGE = "lies outside the range of complex floats; scale the matrix"
_EXPONENT = re.compile(r"[eE] *[-+]? *\d+")
_WHOLE = re.compile(r"[+-]?\d+(\.0*)?")
_GROUPED = {
    mark: re.compile(
        rf"[+-]?[1-9]\d{{0,2}}([{other}'’ \xa0\u202f])\d{{3}}(\1\d{{3}})*(\{mark}\d*)?"
    )
    for mark, other in (".,", ",.")
}


class Stored(str):
    """A cell that its file holds as a number, so that its decimal mark is never in doubt."""

    __slots__ = ()


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_number(cell: str) -> bool:
    return bool(cell) and any(parse_number(cell, mark) is not None for mark in ".,")


def is_text(cell: str) -> bool:
    """Whether a cell could be a label: it is no number, nor what stands in for one."""
    return not (is_missing(cell) or is_number(cell) or _FAULTY.fullmatch(cell))


def parse_number(cell: str, mark: str = ".") -> Number | None:
    """The number in a stripped cell whose decimal mark is ``mark``, or None."""
    if mark == "," and isinstance(cell, Stored):
        mark = "."
    if "_" in cell or (mark == "," and "." in cell):
        return _parse_unusual(cell, mark)
    plain = cell.replace(mark, ".")
    try:
        value = float(plain)
    except ValueError:
        return _parse_unusual(cell, mark)
    if sys.float_info.min <= abs(value) < _LARGEST_EXACT or plain in ("0", "0.0"):
        return value
    return None if math.isnan(value) else _beyond_floats(plain, value)


def _beyond_floats(plain: str, value: float) -> Number | None:
    """The number whose nearest float is ``value``, where that may have lost digits or range."""
    try:
        exact = Decimal(plain)
    except ArithmeticError:
        return None
    if not exact or exact.is_infinite():
        return value
    if abs(exact.adjusted()) > _MAX_EXPONENT:
        return None
    if _WHOLE.fullmatch(plain):
        return int(exact)
    return value if sys.float_info.min <= abs(value) < math.inf else exact


def _parse_unusual(cell: str, mark: str) -> Number | None:
    if cell[:1].isalpha():
        return _WORDS.get(cell.lower())
    if grouped := _GROUPED[mark].fullmatch(cell):
        return parse_number(cell.replace(grouped[1], ""), mark)
    if cell.endswith("%") and not cell.endswith("%%"):
        percent = parse_number(cell[:-1].rstrip("% \xa0"), mark)
        return None if percent is None else float(Decimal(str(percent)) / 100)
    usual = _FORTRAN_EXPONENT.sub(r"\1e", cell).replace("\u2212", "-").replace("\uff0e", ".")
    return _WORDS.get(cell.lower()) if usual == cell else parse_number(usual, mark)


def plain_floats(cells: Sequence[str], mark: str, empty: float | None) -> NDArray[Any] | None:
    """The cells' numbers in one pass, if each is missing or a float as Python spells it."""
    text = "\n".join(cells)
    if "_" in text or (mark == "," and "." in text) or text.count("\n") >= len(cells):
        return None
    spelled = text.replace(",", ".").split("\n") if mark == "," else cells
    missing = dict.fromkeys((*_MISSING, *map(str.upper, _MISSING)), math.nan)
    try:
        values = np.fromiter(map(float, map(missing.get, spelled, spelled)), float, len(cells))
    except ValueError:
        return None
    is_empty = np.isnan(values)
    if (empty is None and is_empty.any()) or not floats_suffice(values[~is_empty], text):
        return None
    return values if empty is None else np.where(is_empty, empty, values)


def decimal_mark(cells: Iterable[tuple[str, str]], doubt_points: bool = False) -> str:
    """The mark that some cell settles, given each cell's place. ``1,234`` settles nothing."""
    doubtful = None
    for place, cell in cells:
        with_point, with_comma = parse_number(cell, "."), parse_number(cell, ",")
        if (with_point is None) != (with_comma is None):
            return "." if with_comma is None else ","
        if with_point != with_comma and (doubt_points or "," in cell):
            doubtful = doubtful or (
                f"{place}: {cell} is {with_point:g} with "
                + option(decimal=".")
                + f" and {with_comma:g} with "
                + option(decimal=",")
                + "; say which"
            )
    if doubtful:
        raise WeightsError(doubtful)
    return "."


def not_a_number(cell: str, mark: str) -> str:
    """Why ``parse_number`` refused a cell, as the end of a sentence."""
    if not cell:
        return "the cell is empty"
    if is_number(cell):
        return f"{quoted(cell)} is not a number with the decimal mark {mark!r} of the others"
    if _OUT_OF_RANGE.fullmatch(cell):
        limit = f"{quoted(cell)} is past the limit of 1e±{_MAX_EXPONENT}"
        return f"{limit} (give logs, with " + option(log=True) + ")"
    if COMPLEX.fullmatch(cell):
        return f"{quoted(cell)} is not a real number (for complex entries {USE_SIGNED})"
    return f"{quoted(cell)} is not a number"


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")


def as_array(numbers: Sequence[Number]) -> NDArray[Any]:
    """Floats, unless that would lose digits of an integer or the range of an exponent."""
    if set(map(type, numbers)) <= {float}:
        return np.array(numbers, float)
    exact = [int(n) if isinstance(n, float) and n.is_integer() else n for n in numbers]
    fits = all(isinstance(n, int) and abs(n) < 2**63 for n in exact)
    return np.array(exact, np.int64 if fits else object)


def is_out_of_range(value: complex, text: str) -> bool:
    """Whether floats lose the number that ``text`` spells. A complex entry has no other form."""
    size = max(abs(value.real), abs(value.imag))
    is_extreme = size < sys.float_info.min or size == math.inf
    return is_extreme and bool(re.search("[1-9]", _EXPONENT.sub("", text)))


def are_whole(values: NDArray[Any]) -> bool:
    """Whether all are whole and nonnegative, as the numbers that name things are."""
    is_in_range = values.min() >= 0 and values.max() < 2**63
    return bool(is_in_range and (values.astype(np.int64) == values).all())


def floats_suffice(values: NDArray[Any], text: str | bytes) -> bool:
    """Whether ``parse_number`` would give the same as NumPy's parser gave for this text."""
    low, high = values.min(initial=1), values.max(initial=0)
    if not (high < _LARGEST_EXACT and (low > -_LARGEST_EXACT or low == -math.inf)):
        return False
    has_zero = low < sys.float_info.min and np.abs(values).min() < sys.float_info.min
    return not (
        has_zero and _TINY_EXPONENT.search(text if isinstance(text, str) else text.decode())
    )
