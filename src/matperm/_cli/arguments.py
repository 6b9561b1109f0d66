"""The commands' options and help. Nothing here loads NumPy, so that --help is quick."""

import argparse
import contextlib
import dataclasses
import difflib
import inspect
import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import matperm
from matperm._cli.terminal import flag
from matperm._files.options import CHOICES
from matperm._planning.methods import METHODS, Exact, as_method

if TYPE_CHECKING:
    from matperm._planning.methods import Method

# This sets a method's settings apart from the other parsed arguments.
_PREFIX = "setting "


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
    "best": Command(
        "The heaviest assignments by name, each with its probability.",
        """\
  matperm best scores.xlsx -k 5
  matperm best weights.csv -k 100 -o best.xlsx""",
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
    "signed": Command(
        "The permanent of a signed or complex matrix, with a bound on its error.",
        """\
  matperm signed unitary.npy
  matperm signed unitary.csv --row-repeats 2,0,1 --col-repeats 1,1,1""",
    ),
    "plan": Command(
        "What would run, with its time and memory. Runs none of it.",
        "  matperm plan weights.csv --method exact",
    ),
    "precompile": Command(
        "Compile all of matperm now, so that no later run has to.",
        "  matperm precompile",
    ),
}
# These take one file, and can write their answers to another.
WITH_OUTPUT = ("marginals", "best", "sample")
WITHOUT_METHODS = ("bounds", "signed")
_FILES = (
    "Matrix Market, CSV, TSV, aligned text, xlsx, npy, npz, mat, JSON or an edge list, gzipped or "
    "not; - is standard input"
)
_NEGATIVE = re.compile(r"-(\.?\d|inf)", re.IGNORECASE)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def parse(words: Sequence[str]) -> argparse.Namespace:
    words = _join_negative_values(words) or ["--help"]
    prog = f"matperm {words[0]}" if words[0] in COMMANDS else "matperm"
    command = words.pop(0) if words[0] in COMMANDS else "permanent"
    if command == "precompile":
        bare = _Parser(prog, description=COMMANDS[command].summary)
        return bare.parse_args(words, argparse.Namespace(command=command))
    parser = build_parser(command, prog)
    if command not in WITHOUT_METHODS:
        # Which settings exist depends on the method, and loading a method takes half a second.
        scout = _Parser(prog, add_help=False, allow_abbrev=False)
        scout.add_argument("-m", "--method", choices=METHODS)
        method = scout.parse_known_args(words)[0].method
        if not method and not {"-h", "--help", "--version"} & set(words):
            function = getattr(
                matperm, "permanent" if command in ("marginals", "best") else command
            )
            method = inspect.signature(function).parameters["method"].default
            parser.set_defaults(method=method)
        if method:
            # The draws have their own seed, and no interval.
            _add_settings(parser, method, ("rng", "rtol") if command == "sample" else ())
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
        _methods_with(word.replace("--no-", "--"))
        if command not in (*WITHOUT_METHODS, "count", "sample")
        else []
    )
    if methods:
        return f"{word} goes with --method {' or '.join(methods)}"
    known = re.findall(r"--[a-z-]+", parser.format_help())
    close = difflib.get_close_matches(word, set(known) - {word}, 1, 0.75)
    return f"unknown option {word}" + (f" (did you mean {close[0]}?)" if close else "")


def build_parser(command: str, prog: str) -> argparse.ArgumentParser:
    takes_one = command in WITH_OUTPUT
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
    (_add_signed if command == "signed" else _add_weights)(parser)
    _add_reading(parser)
    return parser


def _add_running(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument
    if command == "count":
        add("-m", "--method", choices=["exact"], help="--method exact --help lists its settings")
    elif command not in WITHOUT_METHODS:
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
    if command in WITH_OUTPUT:
        add(
            "-o",
            "--output",
            type=Path,
            metavar="FILE",
            help="write a .csv, .tsv, .xlsx, .mtx, .npy or .npz file (default: standard output)",
        )
    if command == "marginals":
        add("--plot", type=Path, metavar="FILE", help="draw them in a .png, .svg or .pdf file")
    if command == "best":
        add("-k", type=_at_least_one, default=1, metavar="N", help="how many (default: 1)")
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


def _add_signed(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.set_defaults(
        log=False, pattern=False, abs=False, unmatched_rows=None, unmatched_cols=None
    )
    add("--row-repeats", type=_repeats, metavar="N,N", help="how often each row occurs")
    add("--col-repeats", type=_repeats, metavar="N,N", help="the same for columns")
    limit = "refuse a job that would take longer, or none (default: %(default)s)"
    add("--seconds", type=_number, default=Exact.seconds, metavar="X", help=limit)


def _repeats(text: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of whole numbers, such as 2,0,1")
    return list(map(int, text.split(",")))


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
    add("--totals", action=either, help="whether to leave out lines that look like totals")
    add("--comments", action=either, help="whether rows that start with # or %% are comments")
    add("--skip", type=int, default=0, metavar="N", help="pass over the first N lines")
    add("--skip-cols", type=_columns, metavar="N,N", help="pass over these columns, or none")
    add("--empty", type=float, metavar="X", help="the value of empty cells, and of NA and the like")
    add("--delimiter", type=_delimiter, metavar="C", help="a character, or tab or space")
    add("--decimal", choices=CHOICES["decimal"], metavar="C", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as utf-8 or cp1252")
    add("--sheet", metavar="NAME", help="the sheet of a workbook, or a MATLAB variable")
    add = parser.add_argument_group("edge lists").add_argument
    add(
        "--bipartite",
        action="store_true",
        help="each line is a row and a column, so the permanent counts perfect matchings (with "
        "unequal sides, those that cover the shorter). Without it, the matrix is the graph's "
        "symmetric adjacency matrix, and counts cycle covers",
    )
    add(
        "--nodes",
        choices=CHOICES["nodes"],
        help="whether a name in both columns is one node. If shared, the list is a graph, whose "
        "two sides are found",
    )
    add("--repeats", choices=CHOICES["repeats"], help="how to count a pair that is listed twice")
    add("--gaps", choices=CHOICES["gaps"], help="what to make of node numbers that no line names")


def _at_least_one(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _columns(text: str) -> list[int]:
    return [] if text.lower() == "none" else list(map(_at_least_one, text.split(",")))


def _delimiter(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


def _fields_of(method_name: str) -> list[dataclasses.Field[Any]]:
    method: Any = as_method(method_name)
    return [field for field in dataclasses.fields(method) if field.init and field.name[0] != "_"]


def _add_settings(
    parser: argparse.ArgumentParser, method_name: str, without: Container[str]
) -> None:
    """Options are built from the method's dataclass, so that a new field needs no code here."""
    group = parser.add_argument_group(f"settings of --method {method_name}")
    documentation = inspect.getdoc(type(as_method(method_name))) or ""
    for field in _fields_of(method_name):
        if field.name in without:
            continue
        entry = re.search(rf"^( +){field.name}: (.*(?:\n\1 .*)*)", documentation, re.MULTILINE)
        meaning = entry[2].replace("``", "").replace("%", "%%") if entry else ""
        how: dict[str, Any] = {"type": _value, "metavar": "X"}
        if isinstance(field.default, bool):
            how = {"action": argparse.BooleanOptionalAction}
        elif isinstance(field.default, int | float):
            how["type"] = _number
        elif "Path" in str(field.type):
            how = {"metavar": "FILE"}
        group.add_argument(
            *dict.fromkeys([flag(field.name), "--" + field.name.replace("_", "-")]),
            dest=_PREFIX + field.name,
            default=argparse.SUPPRESS,
            help=f"{meaning} (default: {str(field.default).lower()})",
            **how,
        )


def method_of(arguments: argparse.Namespace) -> "Method":
    method: Any = as_method(arguments.method)
    given = {
        k.removeprefix(_PREFIX): v for k, v in vars(arguments).items() if k.startswith(_PREFIX)
    }
    changed: Method = dataclasses.replace(method, **given)
    return changed


def _methods_with(option: str) -> list[str]:
    return [name for name in METHODS if any(flag(f.name) == option for f in _fields_of(name))]


def _value(text: str) -> object:
    """None, a number, a list of indices, or a word."""
    if text.lower() == "none":
        return None
    for convert in (int, float, lambda text: tuple(map(int, text.split(",")))):
        with contextlib.suppress(ValueError):
            return convert(text)
    return text


def _number(text: str) -> object:
    value = _value(text)
    if isinstance(value, str | tuple):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number")
    return int(value) if isinstance(value, float) and value.is_integer() else value
