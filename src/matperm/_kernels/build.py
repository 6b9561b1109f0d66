"""Find a kernel's machine code in memory or on disk, or else compile it and keep it."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import TypingError

from matperm._kernels import cache, internals
from matperm._kernels.internals import Compiled, Entry, Kinds, Translated

# No kernel takes this long. A process that holds a claim for longer has been suspended.
_PATIENCE_SECONDS = 60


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
# While a kernel is searched for the kernels that it lacks, the one item here collects them.
_searches: list[dict[str, tuple[Any, Kinds]]] = []


def install(entry: Entry, kinds: Kinds) -> Any:
    """Make Python's calls with these types run machine code, and return what they call."""
    function, wide = entry.py_func, internals.widened(kinds)

    with internals.compiling():
        _digests.clear()
        name = cache.name_of(function, wide, _digests)
        if (wrapper := _found(f"{name}.entry")) is None:
            if not is_cached(name) and cache.is_claimed(f"{name}.kernel"):
                notice.give()
                _compile_callees(function, wide)
            kernel, counts = _kernel(function, wide), function.compiled_as.counts_references
            wrapper = _kept(f"{name}.entry", lambda: internals.wrap(kernel, wide, counts))
        return entry.install(kinds, wrapper)


def assist(entry: Entry, kinds: Kinds) -> None:
    """Compile parts of a kernel that another process is compiling."""
    with internals.compiling():
        _compile_callees(entry.py_func, internals.widened(kinds))


def calls_kernels(function: Any) -> bool:
    reached: dict[Any, str] = {}
    cache.digest(function, reached)
    return sum(not part.compiled_as.is_inlined for part in reached) > 1


def _compile_callees(function: Any, kinds: Kinds) -> None:
    """The kernel's owner meets them in order, so this takes the last first, and the two meet."""
    name = cache.name_of(function, kinds, _digests)
    while calls_kernels(function) and not is_cached(name):
        if not (lacking := _lacking(function, kinds)):
            return
        try:
            for own_name, part in reversed(lacking.items()):
                if cache.is_claimed(f"{own_name}.kernel"):
                    _compile_callees(*part)
                else:
                    _kernel(*part)
            # What the first returns may give the types of further calls.
            _kernel(*next(iter(lacking.values())))
        except TypingError:
            return  # The types were not final yet. The owner reports any real error.


def _lacking(function: Any, kinds: Kinds) -> dict[str, tuple[Any, Kinds]]:
    """The kernels that it calls and that have no code yet, as far as their types are known.

    Numba goes on typing a function past a call that fails, so one attempt meets them all.
    """
    lacking: dict[str, tuple[Any, Kinds]] = {}
    _searches.append(lacking)
    try:
        with contextlib.suppress(TypingError):
            internals.translate(function, kinds, function.compiled_as.counts_references)
    finally:
        _searches.pop()
    return lacking


def is_cached(name: str) -> bool:
    return any(cache.load(f"{name}.{part}") is not None for part in ("entry", "kernel"))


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
    if _searches and _found(f"{name}.kernel") is None:
        _searches[-1][name] = function, kinds
        raise TypingError("not compiled yet")
    return _kept(
        f"{name}.kernel",
        lambda: internals.optimise(internals.translate(function, kinds, counts), name),
    )


def _found(name: str) -> Compiled | None:
    if name not in _kernels and (code := cache.load(name)) is not None:
        _kernels[name] = code
    return _kernels.get(name)


def _kept(name: str, make: Callable[[], Compiled]) -> Compiled:
    if _found(name) is None:
        notice.give()
        # Claims are taken from caller to callee, so no two processes can wait for each other.
        with cache.claim(name, _PATIENCE_SECONDS):
            if _found(name) is None:
                _kernels[name] = make()
                cache.save(name, _kernels[name])
        for folder in cache.folders():
            cache.prune(folder)
    return _kernels[name]
