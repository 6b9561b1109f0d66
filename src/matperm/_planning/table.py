"""The one table of methods. The package's exports and the command line are made from it."""

import functools
import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matperm._algorithms.method import Method

# Each name's settings class, as its module and its name. Only the one that is asked for is loaded.
METHODS = {
    "auto": ("_planning.settings", "Auto"),
    "exact": ("_algorithms.exact.settings", "Exact"),
    "estimate": ("_planning.estimate_settings", "Estimate"),
    "modified_bethe": ("_algorithms.bethe.settings", "ModifiedBethe"),
    "bethe": ("_algorithms.bethe.settings", "Bethe"),
}


@functools.cache
def _default(name: str) -> "Method":
    home, settings = METHODS[name]
    method: Method = getattr(importlib.import_module(f"matperm.{home}"), settings)()
    return method


def as_method(method: "str | Method") -> "Method":
    if isinstance(method, str):
        if method in METHODS:
            return _default(method)
    elif hasattr(method, "solve_quickly") and not isinstance(method, type):
        return method
    names = ", ".join(map(repr, METHODS))
    raise ValueError(f"unknown method {method!r}; use one of {names}, or a settings object")
