"""Run a command on each file, and print the answers."""

import argparse
import contextlib
import difflib
import importlib
import os
from collections.abc import Iterator
from pathlib import Path

import matperm
from matperm._cli.arguments import COMMANDS, WITHOUT_METHODS, UsageError, method_of
from matperm._cli.commands import RUN
from matperm._cli.loading import load, options_of
from matperm._cli.report import Printer, Report
from matperm._cli.terminal import as_options, complain, describe
from matperm._errors import BudgetError, message_of
from matperm._files.options import suffix_of
from matperm._files.write import SUFFIXES
from matperm._kernels.build import notice
from matperm._runtime.work import Workers

_PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps")


def run(arguments: argparse.Namespace) -> int:
    if arguments.command == "precompile":
        matperm.precompile()
        return 0
    _prepare(arguments)
    printer = Printer(arguments)
    status = 0
    notice.only_on_a_terminal = False
    with _workers_of(arguments) as arguments.workers:
        for file in arguments.files:
            name = "standard input" if file == "-" else file
            try:
                report = _answer(file, arguments)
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


def _answer(file: str, arguments: argparse.Namespace) -> Report:
    if arguments.command != "signed":
        return RUN[arguments.command](load(file, arguments), arguments)
    from matperm._cli.signed import signed

    return signed(file, arguments)


def _explain(error: Exception, file: str, command: str) -> str:
    if command == "count" and isinstance(error, BudgetError):
        return as_options(message_of(error), method_prefix="matperm FILE ")
    close = difflib.get_close_matches(file, COMMANDS, 1, 0.75)
    if close and isinstance(error, FileNotFoundError) and file == error.filename:
        return f"there is no such file; for the command, start with 'matperm {close[0]}'"
    return describe(error)


def _prepare(arguments: argparse.Namespace) -> None:
    """Refuse bad options once, and before any long work."""
    try:
        options_of(arguments)
        if arguments.command not in WITHOUT_METHODS:
            arguments.method = method_of(arguments)
    except (ValueError, TypeError) as error:
        raise UsageError(as_options(message_of(error))) from None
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


@contextlib.contextmanager
def _workers_of(arguments: argparse.Namespace) -> Iterator[Workers]:
    """Threads, or a Dask cluster that is already running."""
    address = getattr(arguments, "scheduler", None)
    if address is None:
        yield getattr(arguments, "workers", None)
        return
    if not address.strip():
        raise UsageError("--scheduler needs an address, such as tcp://HOST:8786")
    try:
        distributed = importlib.import_module("distributed")
    except ImportError:
        raise UsageError("--scheduler needs Dask: pip install 'matperm[dask]'") from None
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"cannot use the Dask scheduler at {address}: {error}; check that it is running there"
        ) from None
    with client:
        if not client.nthreads():
            complain(f"the cluster at {address} has no workers yet; long work will wait for one")
        yield client.get_executor(pure=False)
