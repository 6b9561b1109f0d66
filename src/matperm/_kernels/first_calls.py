"""What happens when Python calls a kernel that this process has no machine code for.

Code in the cache is used at once. Otherwise the kernel is interpreted, until the steps spent on it,
in this process and earlier ones, are a fair part of what compiling would cost. From then on calls
go straight to machine code, and none of this runs.
"""

import functools
import os
from typing import Any

import numba
import numpy as np

from matperm._kernels import build, cache, internals, interpreter
from matperm._kernels.internals import Entry, Kinds
from matperm._kernels.interrupts import interruptibly

STEPS_PER_BYTE = 2000
_STEPS_PER_CALL = 10_000
_STEPS_PER_ELEMENT = 30


class _Account(interpreter.Allowance):
    """The steps that one kernel has left. They are kept on disk for the next process."""

    def __init__(self, function: Any, kinds: Kinds) -> None:
        reached: dict[Any, str] = {}
        self.name = cache.name_of(function, internals.widened(kinds), reached)
        steps = cache.load(f"{self.name}.steps")
        if steps is None:
            steps = STEPS_PER_BYTE * sum(len(f.__code__.co_code) for f in reached)
        super().__init__(steps)
        self._at_start = self._saved = steps

    def save(self) -> None:
        """Each time that this process has doubled its share, since it may end without warning."""
        if self._at_start - self.steps > 2 * (self._at_start - self._saved):
            self._saved = self.steps
            cache.save(f"{self.name}.steps", self.steps)


_account_of = functools.cache(_Account)


def find(entry: Entry, kinds: Kinds) -> Any:
    """The function that should take this call."""
    if numba.config.DISABLE_JIT:
        return functools.partial(interpreter.run, entry.py_func)
    if os.environ.get("MATPERM_INTERPRET", "0") == "0":
        return _compiled(entry, kinds)
    return functools.partial(_interpret_or_compile, entry, kinds)


def _compiled(entry: Entry, kinds: Kinds) -> Any:
    # On the main thread, Ctrl-C would often land in one of LLVM's callbacks, which swallow it.
    return interruptibly(build.install, entry, kinds)


def _interpret_or_compile(entry: Entry, kinds: Kinds, *arguments: Any) -> Any:
    account = _account_of(entry.py_func, kinds)
    is_small = _STEPS_PER_ELEMENT * _elements(arguments) < account.steps
    if is_small and not build.is_cached(account.name):
        account.steps -= _STEPS_PER_CALL
        try:
            return interpreter.attempt(entry.py_func, arguments, account)
        except interpreter.Unfinished:
            pass
        finally:
            account.save()
    return _compiled(entry, kinds)(*arguments)


def _elements(value: Any) -> int:
    if isinstance(value, tuple):
        return sum(map(_elements, value))
    return value.size if isinstance(value, np.ndarray) else 0
