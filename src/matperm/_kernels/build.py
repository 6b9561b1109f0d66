"""Find a kernel's machine code in memory or on disk, or else compile it and keep it."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from matperm._kernels import cache, internals
from matperm._kernels.internals import Compiled, Entry, Kinds, Translated


class Options(NamedTuple):
    is_inlined: bool
    counts_references: bool | None  # None means that it does as its caller does.


class Notice:
    """Says, once in a process, why a call is slow."""

    def __init__(self) -> None:
        self.only_on_a_terminal, self.is_given = True, False
        self.text = (
            "compiling the code that this call needs; "
            "'matperm precompile' compiles all of it ahead of time"
        )

    def give(self) -> None:
        # A program may have closed its standard error, or may have none.
        with contextlib.suppress(OSError, ValueError, AttributeError):
            if not self.is_given and (not self.only_on_a_terminal or sys.stderr.isatty()):
                self.is_given = True
                sys.stderr.write(f"matperm: {self.text}\n")


notice = Notice()

# The compiler's lock guards these. Code is keyed by its hash, so no changed constant is missed.
_digests: dict[Any, str] = {}
_helpers: dict[tuple[str, Kinds, bool], Translated] = {}
_kernels: dict[str, Compiled] = {}


def install(entry: Entry, kinds: Kinds) -> Any:
    """Make Python's calls with these types run machine code, and return what they call."""
    function, wide = entry.py_func, internals.widened(kinds)

    def wrap() -> Compiled:
        return internals.wrap(_kernel(function, wide), wide, function.compiled_as.counts_references)

    with internals.compiling():
        _digests.clear()
        return entry.install(kinds, _kept(f"{cache.name_of(function, wide, _digests)}.entry", wrap))


def is_cached(name: str) -> bool:
    return cache.load(f"{name}.kernel") is not None


def callee(function: Any, kinds: Kinds, caller_counts: bool) -> Compiled | Translated:
    """The code for a call from the function that is being compiled."""
    is_inlined, counts = function.compiled_as
    if not is_inlined:
        return _kernel(function, kinds)
    counts = caller_counts if counts is None else counts
    key = cache.digest(function, _digests), kinds, counts
    if key not in _helpers:
        _helpers[key] = internals.translate(function, kinds, counts)
    return _helpers[key]


def _kernel(function: Any, kinds: Kinds) -> Compiled:
    name, counts = cache.name_of(function, kinds, _digests), function.compiled_as.counts_references
    return _kept(
        f"{name}.kernel",
        lambda: internals.optimise(internals.translate(function, kinds, counts), name),
    )


def _kept(name: str, make: Callable[[], Compiled]) -> Compiled:
    if name not in _kernels:
        if (code := cache.load(name)) is None:
            notice.give()
            cache.save(name, code := make())
        _kernels[name] = code
    return _kernels[name]
