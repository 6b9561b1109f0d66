"""What the command line says on standard error. Nothing is printed as markup."""

import re
import shlex
import sys

from matperm._errors import message_of, parts_of

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Text from a file or its name, with escapes in place of characters that a terminal obeys."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def as_options(message: str, method_prefix: str = "") -> str:
    """A library message, with the options that it carries spelled for the command line."""

    def spelled(options: dict[str, object]) -> str:
        prefix = method_prefix if "method" in options else ""
        return prefix + " ".join(map(_option, options, options.values()))

    return "".join(part if isinstance(part, str) else spelled(part) for part in parts_of(message))


def flag(name: str) -> str:
    return "--seed" if name == "rng" else "--" + name.replace("_", "-")


def _option(name: str, value: object) -> str:
    if isinstance(value, bool) or value is ...:
        return flag(name if value else f"no_{name}")
    if isinstance(value, list):
        value = ",".join(map(str, value)) or None
    text = "none" if value is None else str(value)
    return f"{flag(name)} {shlex.quote(text)}"


def describe(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror[0].lower() + error.strerror[1:]
    if isinstance(error, ValueError | RuntimeError | TypeError | ImportError):
        return as_options(message_of(error))
    return f"unexpected {error!r}; set MATPERM_TRACEBACK=1 to see where"


def complain(message: str) -> None:
    print(f"matperm: {printable(message)}", file=sys.stderr, flush=True)
