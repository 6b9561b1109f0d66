"""Options for a method's settings, built from its dataclass so that a new field needs no rule."""

import argparse
import contextlib
import dataclasses
import inspect
import re
from collections.abc import Container
from typing import TYPE_CHECKING, Any

from matperm._cli.terminal import flag
from matperm._planning.table import METHODS, as_method

if TYPE_CHECKING:
    from matperm._algorithms.method import Method

_PREFIX = "setting "


def fields_of(method_name: str) -> list[dataclasses.Field[Any]]:
    method: Any = as_method(method_name)
    return [field for field in dataclasses.fields(method) if field.init and field.name[0] != "_"]


def add_settings(
    parser: argparse.ArgumentParser, method_name: str, without: Container[str]
) -> None:
    group = parser.add_argument_group(f"settings of --method {method_name}")
    documentation = inspect.getdoc(type(as_method(method_name))) or ""
    for field in fields_of(method_name):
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


def owners(option: str) -> list[str]:
    """The methods that have this setting."""
    return [name for name in METHODS if any(flag(f.name) == option for f in fields_of(name))]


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
