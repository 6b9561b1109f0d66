"""Run a command on each file, and print the answers."""

import argparse
import difflib
import json
import os
import sys
from pathlib import Path
from typing import TextIO

from matperm._cli.arguments import COMMANDS, UsageError
from matperm._cli.cluster import workers_of
from matperm._cli.commands import RUN, prints_table
from matperm._cli.inputs import load, options_of
from matperm._cli.report import Report, json_ready
from matperm._cli.settings import method_of
from matperm._cli.terminal import as_options, compile_notice, complain, describe, printable
from matperm._errors import BudgetError
from matperm._files.write import SUFFIXES, suffix_of

_PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps")
_COLUMN_WIDTH = 21


def run(arguments: argparse.Namespace) -> int:
    _prepare(arguments)
    printer = _Printer(arguments)
    status = 0
    with compile_notice(), workers_of(arguments) as arguments.workers:
        for file in arguments.files:
            name = "standard input" if file == "-" else file
            try:
                report = RUN[arguments.command](load(file, arguments), arguments)
            except BrokenPipeError:
                raise
            except Exception as error:
                if os.environ.get("MATPERM_TRACEBACK"):
                    raise
                status = 1
                message = _explain(error, file, arguments.command)
                complain(f"{getattr(error, 'filename', None) or name}: {message}")
                printer.failure(file, message)
            else:
                printer.success(file, report)
    return status


def _explain(error: Exception, file: str, command: str) -> str:
    if command == "count" and isinstance(error, BudgetError):
        return describe(error).replace("--method", "matperm FILE --method", 1)
    close = difflib.get_close_matches(file, COMMANDS, 1, 0.75)
    if close and isinstance(error, FileNotFoundError) and file == error.filename:
        return f"there is no such file; for the command, start with 'matperm {close[0]}'"
    return describe(error)


def _prepare(arguments: argparse.Namespace) -> None:
    """Refuse bad options once, and before any long work."""
    try:
        options_of(arguments)
        if arguments.command != "bounds":
            arguments.method = method_of(arguments)
    except (ValueError, TypeError) as error:
        raise UsageError(as_options(str(error))) from None
    if (arguments.unmatched_rows is None) != (arguments.unmatched_cols is None):
        raise UsageError(
            "give both --unmatched-rows and --unmatched-cols; a side that must be assigned in "
            f"full has weight {'-inf' if arguments.log else 0}"
        )
    if output := getattr(arguments, "output", None):
        _check_target(output, suffix_of(output), SUFFIXES, arguments.files[0])
    if picture := getattr(arguments, "plot", None):
        _check_target(picture, picture.suffix.lower(), _PLOT_SUFFIXES, arguments.files[0])


def _check_target(path: Path, suffix: str, suffixes: tuple[str, ...], source: str) -> None:
    folder = path.resolve().parent
    if suffix not in suffixes:
        raise UsageError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"cannot write {path}: {path.parent} is not a writable folder")
    if path.resolve() == Path(source).resolve():
        raise UsageError(f"writing {path} would replace the input; choose another name")


class _Printer:
    """One answer is a few lines. Several are a table, whose rows appear as they are ready."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._is_json = arguments.json
        self._is_several = len(arguments.files) > 1
        self._stream: TextIO = sys.stderr if prints_table(arguments) else sys.stdout
        self._name_width = max(4, *(len(printable(file)) for file in arguments.files))
        self._has_headings = False

    def success(self, file: str, report: Report) -> None:
        sys.stdout.flush()
        if self._is_json:
            self._print(json.dumps(json_ready({**report.fields, "file": file}), allow_nan=False))
        elif len(report.rows) != 1:
            for member, row in enumerate(report.rows):
                self._print_row(f"{file}[{member}]", row, len(str(len(report.rows))) + 2)
        elif "plan" in report.rows[0]:
            self._print(f"{printable(file)}\n" * self._is_several + report.rows[0]["plan"])
        elif self._is_several:
            self._print_row(file, report.rows[0])
        elif len(report.rows[0]) == 1:
            self._print(*report.rows[0].values())
        else:
            width = max(map(len, report.rows[0]))
            self._print("\n".join(f"{key:<{width}}  {v}" for key, v in report.rows[0].items()))

    def failure(self, file: str, message: str) -> None:
        if self._is_json and self._is_several:
            self._print(json.dumps({"error": message, "file": file}))

    def _print_row(self, name: str, row: dict[str, str], extra_width: int = 0) -> None:
        row = {key: text for key, text in row.items() if key != "method"}
        for first, cells in [("file", row.keys())] * (not self._has_headings) + [
            (name, row.values())
        ]:
            padded = "  ".join(cell.ljust(_COLUMN_WIDTH) for cell in cells).rstrip()
            self._print(f"{printable(first):<{self._name_width + extra_width}}  {padded}")
        self._has_headings = True

    def _print(self, text: str) -> None:
        print(text, file=self._stream, flush=True)
