"""What a user can say about a file. ``matperm.read`` documents each field."""

import dataclasses
from collections.abc import Sequence
from pathlib import PurePath

from matperm._errors import Message, WeightsError, option

CHOICES = {
    "format": ("mtx", "table", "edges", "json"),
    "decimal": (".", ","),
    "nodes": ("shared", "separate"),
    "repeats": ("sum", "once"),
    "gaps": ("ignore", "isolated"),
}


@dataclasses.dataclass(frozen=True)
class Options:
    format: str | None = None
    log: bool = False
    pattern: bool = False
    abs: bool = False
    header: bool | None = None
    row_labels: bool | None = None
    totals: bool | None = None
    comments: bool | None = None
    skip: int = 0
    skip_cols: Sequence[int] | None = None
    empty: float | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    bipartite: bool = False
    nodes: str | None = None
    repeats: str | None = None
    gaps: str | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"{name} must be one of {choices}, not {value!r}")
        if self.log and (self.pattern or self.abs):
            others = option(pattern=True) + " or " + option(abs=True)
            raise ValueError(option(log=True) + " cannot go with " + others + "; give only one")
        if self.nodes and not self.bipartite:
            raise ValueError(option(nodes=...) + " goes with " + option(bipartite=True))
        if not isinstance(self.skip, int) or self.skip < 0:
            raise ValueError(f"skip must be a number of lines, 0 or more, not {self.skip!r}")
        if not all(isinstance(number, int) and number > 0 for number in self.skip_cols or ()):
            raise ValueError(option(skip_cols=...) + " must list column numbers, counted from 1")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ValueError(
                f"delimiter must be one character, not a quote or a line end: {self.delimiter!r}"
            )

    def kept(self, start: int, stop: int) -> list[int]:
        """The indices in this range of the columns that are not skipped."""
        return [k for k in range(start, stop) if k + 1 not in (self.skip_cols or ())]

    def skipping(self, *columns: int) -> Message:
        """The option that also skips the columns with these indices."""
        return option(skip_cols=sorted({*(self.skip_cols or ()), *(k + 1 for k in columns)}))


def choice(name: str, if_so: object = True, if_not: object = False) -> Message:
    """The end of a question: ``; say header=True if so, or header=False if not``."""
    return "; say " + option(**{name: if_so}) + " if so, or " + option(**{name: if_not}) + " if not"


def chosen_sheet(noun: str, names: list[str], numeric: list[str], options: Options) -> str:
    """The sheet or variable that the user names, or else the only one with numbers."""
    if options.sheet is not None and options.sheet not in names:
        raise WeightsError(f"it has no {noun} {options.sheet!r}, only {repr(names)[1:-1]}")
    if options.sheet is None and len(numeric) != 1:
        if not numeric:
            raise WeightsError(f"it has no {noun} of numbers")
        cause = f"the {noun}s {repr(numeric)[1:-1]} all hold numbers; choose one, as in "
        raise WeightsError(cause + option(sheet=numeric[0]))
    return numeric[0] if options.sheet is None else options.sheet


def suffix_of(path: PurePath) -> str:
    """The suffix that names the format, behind any ``.gz``."""
    return PurePath(path.name.lower().removesuffix(".gz")).suffix
