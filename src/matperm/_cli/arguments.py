"""The commands' options and help. Nothing here loads NumPy, so that --help is quick."""

import argparse
import difflib
import inspect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

import matperm
from matperm._cli.settings import add_settings, owners
from matperm._files.options import CHOICES
from matperm._planning.table import METHODS


class UsageError(Exception):
    """The command line is wrong, whatever the files hold."""


class Command(NamedTuple):
    summary: str
    examples: str


COMMANDS = {
    "permanent": Command(
        "The permanent of a nonnegative matrix, and how far to trust it.",
        """\
  matperm weights.csv
  matperm graph.mtx.gz --pattern --method modified_bethe
  matperm scores.xlsx --log --unmatched-rows -2.3 --unmatched-cols -5
  matperm runs/*.npy --rtol 0.001 --seconds 60 --json
  matperm marginals weights.csv -o marginals.csv --plot marginals.png
  matperm count pairs.txt --bipartite
  printf '1 2\\n3 4\\n' | matperm -""",
    ),
    "marginals": Command(
        "Each pair's probability, as a table, a file or a plot.",
        """\
  matperm marginals weights.csv
  matperm marginals scene.mtx -o marginals.mtx --plot marginals.png""",
    ),
    "bounds": Command(
        "Proven lower and upper bounds on the permanent.",
        "  matperm bounds graph.mtx --pattern",
    ),
    "sample": Command(
        "Random assignments, drawn in proportion to their weights.",
        """\
  matperm sample weights.csv -n 5
  matperm sample weights.csv -n 100000 --seed 1 -o draws.npy""",
    ),
    "count": Command(
        "The permanent of a matrix of whole numbers, with every digit.",
        """\
  matperm count pairs.txt --bipartite    # perfect matchings
  matperm count graph.edges              # cycle covers
  matperm count graph.mtx --pattern --seconds none""",
    ),
    "plan": Command(
        "What would run, with its time and memory. Runs none of it.",
        "  matperm plan weights.csv --method exact",
    ),
}
_FILES = (
    "Matrix Market, CSV, TSV, aligned text, xlsx, npy, npz, JSON or an edge list, gzipped or not; "
    "- is standard input"
)
_NEGATIVE = re.compile(r"-(\.?\d|inf)", re.IGNORECASE)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def parse(words: Sequence[str]) -> argparse.Namespace:
    words = _join_negative_values(words) or ["--help"]
    prog = f"matperm {words[0]}" if words[0] in COMMANDS else "matperm"
    command = words.pop(0) if words[0] in COMMANDS else "permanent"
    parser = build_parser(command, prog)
    if command != "bounds":
        # Which settings exist depends on the method, and loading a method takes half a second.
        scout = _Parser(prog, add_help=False, allow_abbrev=False)
        scout.add_argument("-m", "--method", choices=METHODS)
        method = scout.parse_known_args(words)[0].method
        if not method and not {"-h", "--help", "--version"} & set(words):
            function = getattr(matperm, "permanent" if command == "marginals" else command)
            method = inspect.signature(function).parameters["method"].default
            parser.set_defaults(method=method)
        if method:
            # The draws have their own seed, and no interval.
            add_settings(parser, method, ("rng", "rtol") if command == "sample" else ())
    arguments, unknown = parser.parse_known_intermixed_args(words)
    if unknown:
        parser.error(_why_unknown(unknown[0].partition("=")[0], command, parser))
    arguments.command = command
    return arguments


def _join_negative_values(words: Sequence[str]) -> list[str]:
    """Argparse takes ``-inf`` and ``-1e3`` for options."""
    joined: list[str] = []
    for word in words:
        if _NEGATIVE.match(word) and joined and re.fullmatch(r"--[\w-]+", joined[-1]):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _why_unknown(word: str, command: str, parser: argparse.ArgumentParser) -> str:
    if not word.startswith("-"):
        return f"{command} takes one file, but {word!r} follows it"
    methods = (
        owners(word.replace("--no-", "--")) if command not in ("bounds", "count", "sample") else []
    )
    if methods:
        return f"{word} goes with --method {' or '.join(methods)}"
    known = re.findall(r"--[a-z-]+", parser.format_help())
    close = difflib.get_close_matches(word, set(known) - {word}, 1, 0.75)
    return f"unknown option {word}" + (f" (did you mean {close[0]}?)" if close else "")


def build_parser(command: str, prog: str) -> argparse.ArgumentParser:
    takes_one = command in ("marginals", "sample")
    description = COMMANDS[command].summary
    if command == "permanent":
        others = (f"\n  {name:<10} {c.summary}" for name, c in COMMANDS.items() if name != command)
        description += f"\n\nother commands, each with its own --help:{''.join(others)}"
    parser = _Parser(
        prog,
        f"{prog}{' [COMMAND]' * (prog == 'matperm')} FILE{'...' * (not takes_one)} [options]",
        f"{description}\n\nexamples:\n{COMMANDS[command].examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("files", metavar="FILE", nargs=1 if takes_one else "+", help=_FILES)
    parser.add_argument("--version", action="version", version=f"matperm {matperm.__version__}")
    _add_running(parser, command)
    _add_weights(parser)
    _add_reading(parser)
    return parser


def _add_running(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument
    if command == "count":
        add("-m", "--method", choices=["exact"], help="--method exact --help lists its settings")
    elif command != "bounds":
        add(
            "-m",
            "--method",
            choices=METHODS,
            metavar="NAME",
            help=f"{', '.join(METHODS)}. Each has settings of its own, such as --seconds, --rtol, "
            "--seed or --tol; --method NAME --help lists them",
        )
    add("--json", action="store_true", help="print one JSON object for each file")
    if command == "plan":
        add("--marginals", action="store_true", help="plan for the marginals too")
    else:
        either = parser.add_mutually_exclusive_group().add_argument
        either("--workers", type=_at_least_one, metavar="N", help="threads (default: all cores)")
        either("--scheduler", metavar="ADDRESS", help="use this running Dask cluster")
    if command in ("marginals", "sample"):
        add(
            "-o",
            "--output",
            type=Path,
            metavar="FILE",
            help="write a .csv, .tsv, .mtx, .npy or .npz file (default: CSV on standard output)",
        )
    if command == "marginals":
        add("--plot", type=Path, metavar="FILE", help="draw them in a .png, .svg or .pdf file")
    if command == "sample":
        add("-n", "--size", type=_at_least_one, default=1, metavar="N", help="draws (default: 1)")
        add("--seed", "--rng", type=int, metavar="N", help="repeat the same draws")


def _add_weights(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("weights").add_argument
    add("--log", action="store_true", help="the entries are natural logs; -inf forbids a pair")
    add("--pattern", action="store_true", help="take every nonzero entry as 1")
    add("--abs", action="store_true", help="take the magnitude of every entry")
    add(
        "--unmatched-rows",
        metavar="W",
        help="let a row stay unassigned at this weight: a number, a list such as 0.1,0.2,0.1, "
        "or a file of one number for each row",
    )
    add("--unmatched-cols", metavar="W", help="the same for columns; give both or neither")


def _add_reading(parser: argparse.ArgumentParser) -> None:
    either = argparse.BooleanOptionalAction
    add = parser.add_argument_group(
        "tables (an error names the option that a file needs)"
    ).add_argument
    add(
        "--format",
        choices=CHOICES["format"],
        help="how to read the file, if its name does not tell",
    )
    add("--header", action=either, help="whether the first row holds column labels")
    add("--row-labels", action=either, help="whether the first column holds row labels")
    add("--totals", action=either, help='whether to leave out a last row or column named "Total"')
    add("--skip", type=int, default=0, metavar="N", help="pass over the first N lines")
    add("--empty", type=float, metavar="X", help="the value of empty cells, and of NA and the like")
    add("--delimiter", type=_delimiter, metavar="C", help="a character, or tab or space")
    add("--decimal", choices=CHOICES["decimal"], metavar="C", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as utf-8 or cp1252")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add = parser.add_argument_group("edge lists").add_argument
    add(
        "--bipartite",
        action="store_true",
        help="each line is a row and a column, so the permanent counts perfect matchings. Without "
        "it, the matrix is the graph's symmetric adjacency matrix, and counts cycle covers",
    )
    add("--repeats", choices=CHOICES["repeats"], help="how to count a pair that is listed twice")
    add("--gaps", choices=CHOICES["gaps"], help="what to make of node numbers that no line names")


def _at_least_one(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _delimiter(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
