"""Run a command on each file, and print the answers."""

import argparse
import difflib
import os
from pathlib import Path

from matperm._cli.arguments import COMMANDS, UsageError
from matperm._cli.cluster import workers_of
from matperm._cli.commands import RUN
from matperm._cli.inputs import load, options_of
from matperm._cli.printer import Printer
from matperm._cli.settings import method_of
from matperm._cli.terminal import as_options, complain, describe
from matperm._errors import BudgetError
from matperm._files.source import suffix_of
from matperm._files.write import SUFFIXES
from matperm._kernels.build import notice

_PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps")


def run(arguments: argparse.Namespace) -> int:
    _prepare(arguments)
    printer = Printer(arguments)
    status = 0
    notice.only_on_a_terminal = False
    with workers_of(arguments) as arguments.workers:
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
