"""What a user can say about a file. ``matperm.read`` documents each field."""

import dataclasses

CHOICES = {
    "format": ("mtx", "table", "edges", "json"),
    "decimal": (".", ","),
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
    skip: int = 0
    empty: float | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    bipartite: bool = False
    repeats: str | None = None
    gaps: str | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"{name} must be one of {choices}, not {value!r}")
        if self.log and (self.pattern or self.abs):
            raise ValueError("log=True cannot go with pattern=True or abs=True; give only one")
        if not isinstance(self.skip, int) or self.skip < 0:
            raise ValueError(f"skip must be a number of lines, 0 or more, not {self.skip!r}")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ValueError(
                f"delimiter must be one character, not a quote or a line end: {self.delimiter!r}"
            )
