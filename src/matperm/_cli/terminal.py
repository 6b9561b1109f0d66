"""What the command line says on standard error. Nothing is printed as markup."""

import re
import sys

from matperm._planning.table import METHODS

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Users' own text, which errors put in single quotes, or else a spelling that only Python has.
_QUOTED = r"(?<!\w)'(?:[^'\\]|\\.)*'(?!\w)"
_ASSIGNED = r"""\b([a-z_]+)=("[^"]*"|'[^']*'|[\w.…+-]*[\w…])"""
_NAMES = {
    "unmatched_rows": "--unmatched-rows",
    "unmatched_cols": "--unmatched-cols",
    "max_sweeps or tol": "--max-sweeps or --tol",
    "max_sweeps": "--max-sweeps",
    ", or read the last iterate from this error's .result": "",
}
_PYTHON = re.compile(
    "|".join(
        [
            r"(?P<settings>[A-Z]\w+)\((?P<fields>[a-z_]+=[^()]*)\)",
            rf"(?P<assigned>{_ASSIGNED})",
            rf'(?:method )?"(?P<method>{"|".join(METHODS)})"',
            _QUOTED,
            *map(re.escape, _NAMES),
        ]
    )
)


def printable(text: str) -> str:
    """Text from a file or its name, with escapes in place of characters that a terminal obeys."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def as_options(message: str) -> str:
    """A library message, with ``log=True`` respelled as ``--log``, and so on."""

    def respell(match: re.Match[str]) -> str:
        if match["settings"]:
            return as_options(match["fields"].replace(",", ""))
        if match["assigned"]:
            return _option(*match[0].split("=", 1))
        if match["method"]:
            return f"--method {match['method']}"
        return _NAMES.get(match[0], match[0])

    return _PYTHON.sub(respell, message)


def flag(name: str) -> str:
    return "--seed" if name == "rng" else "--" + name.replace("_", "-")


def _option(name: str, value: str) -> str:
    if value in ("True", "False"):
        return flag(name if value == "True" else f"no_{name}")
    bare = value.strip("\"'")
    return f"{flag(name)} {'none' if value == 'None' else bare if bare.isidentifier() else value}"


def describe(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror[0].lower() + error.strerror[1:]
    if isinstance(error, ValueError | RuntimeError | TypeError | ImportError):
        return as_options(str(error))
    return f"unexpected {error!r}; set MATPERM_TRACEBACK=1 to see where"


def complain(message: str) -> None:
    print(f"matperm: {printable(message)}", file=sys.stderr, flush=True)
