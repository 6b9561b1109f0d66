"""Print the reports. One is a few lines; several are a table, which grows as they are ready."""

import argparse
import json
import sys
from typing import Any, TextIO

from matperm._cli.commands import prints_table
from matperm._cli.report import Report
from matperm._cli.terminal import printable
from matperm._files.write import as_json

_LEAST_WIDTH = 21


def _json_object(fields: dict[str, Any]) -> str:
    """The user's own text goes through ``json``, which keeps the output ASCII."""
    parts = (
        f'"{key}": {json.dumps(value) if key.endswith(("file", "labels")) else as_json(value)}'
        for key, value in fields.items()
    )
    return f"{{{', '.join(parts)}}}"


class Printer:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._is_json = arguments.json
        self._is_several = len(arguments.files) > 1
        self._stream: TextIO = sys.stderr if prints_table(arguments) else sys.stdout
        self._name_width = max(4, *(len(printable(file)) for file in arguments.files))
        self._widths: list[int] = []  # Of the table's columns, once its headings are printed

    def success(self, file: str, report: Report) -> None:
        sys.stdout.flush()
        if self._is_json:
            lines = [_json_object({**report.fields, "file": file})]
        else:
            lines = self._text(printable(file), report.rows)
        self._stream.writelines(f"{line}\n" for line in lines)
        self._stream.flush()

    def failure(self, file: str, message: str) -> None:
        if self._is_json and self._is_several:
            print(json.dumps({"error": message, "file": file}), file=self._stream, flush=True)

    def _text(self, name: str, rows: list[dict[str, str]]) -> list[str]:
        if len(rows) != 1:
            members = {f"{name}[{member}]": row for member, row in enumerate(rows)}
            return self._table(members, self._name_width + len(f"[{len(rows)}]"))
        (row,) = rows
        if "plan" in row:
            return [name] * self._is_several + [row["plan"]]
        if self._is_several:
            return self._table({name: row}, self._name_width)
        if len(row) == 1:
            return list(row.values())
        width = max(map(len, row))
        return [f"{heading:<{width}}  {text}" for heading, text in row.items()]

    def _table(self, rows: dict[str, dict[str, str]], name_width: int) -> list[str]:
        headings = [heading for heading in next(iter(rows.values()), ()) if heading != "method"]
        table = [(name, [row[heading] for heading in headings]) for name, row in rows.items()]
        if table and not self._widths:
            self._widths = [max(_LEAST_WIDTH, len(cell) + 2) for cell in table[0][1]]
            table.insert(0, ("file", headings))
        return [
            "  ".join([name.ljust(name_width), *map(str.ljust, cells, self._widths)]).rstrip()
            for name, cells in table
        ]
