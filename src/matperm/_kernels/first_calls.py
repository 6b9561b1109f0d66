"""What happens when Python calls a kernel that this process has no machine code for.

Code in the cache is used at once. Otherwise the kernel is interpreted until the steps spent on it,
in this process and earlier ones, have taken about half as long as compiling would. Then it is
compiled, its calls go straight to machine code, and none of this runs again.
"""

import contextlib
import functools
import os
from dataclasses import dataclass, field
from typing import Any

import numba
import numpy as np

from matperm._kernels import build, cache, internals, interpreter, workers
from matperm._kernels.internals import Entry, Kinds
from matperm._kernels.interrupts import interruptibly

# These were timed on the package's kernels, in steps of the interpreter, so they hold on
# fast and slow machines alike. Compiling takes about 2,000 steps for each byte of bytecode that a
# kernel reaches, and a million more for any kernel at all.
_STEPS_PER_BYTE, _STEPS_PER_KERNEL = 1000, 500_000
# A process that has had to compile has large problems, on which a kernel that does not finish soon
# seldom finishes at all. So each then gets only this share of its steps.
_SHARE_AFTER_COMPILING = 0.5
# Finding the arguments' types and looking in the cache take this long.
_STEPS_PER_CALL = 3000
# A single pass over its arrays takes a kernel about this long.
_STEPS_PER_ELEMENT = 30
# A call that cannot afford that pass still gets these steps, since it may skip its large arrays.
_FEWEST_STEPS = 20_000


@dataclass
class _Policy:
    may_interpret: bool
    share: float = 1.0
    # The kernels of these packages are compiled even for a small call.
    always_compiled: tuple[str, ...] = ()
    # These make a worker compile what the latest call is about to need.
    jobs: list[workers.Job] = field(default_factory=list)


policy = _Policy(os.environ.get("MATPERM_INTERPRET") != "0")


class _Account(interpreter.Allowance):
    """The steps that one kernel has left. They are kept on disk for the next process."""

    def __init__(self, function: Any, kinds: Kinds) -> None:
        reached: dict[Any, str] = {}
        self.name = cache.name_of(function, internals.widened(kinds), reached)
        size = sum(len(part.__code__.co_code) for part in reached)
        self._full = _STEPS_PER_KERNEL + _STEPS_PER_BYTE * size
        steps = cache.load(f"{self.name}.steps")
        super().__init__(self._full if steps is None else steps)
        self._at_start = self._saved = self.steps

    def interpret(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        """Raises ``Unfinished`` if the steps do not suffice."""
        self.steps = min(self.steps, policy.share * self._full) - _STEPS_PER_CALL
        is_large = self.steps < _STEPS_PER_ELEMENT * _elements(arguments)
        withheld = max(self.steps - _FEWEST_STEPS, 0) if is_large else 0
        self.steps -= withheld
        result = interpreter.attempt(function, arguments, self)
        self.steps += withheld
        self._save()
        return result

    def _save(self) -> None:
        """A process may end without warning, so it saves whenever it has doubled its spending."""
        if self._at_start - self.steps > 2 * (self._at_start - self._saved):
            self._saved = self.steps
            cache.save(f"{self.name}.steps", self.steps)


_account_of = functools.cache(_Account)


def find(entry: Entry, kinds: Kinds) -> Any:
    """The function that should take this call."""
    if numba.config.DISABLE_JIT:
        return functools.partial(interpreter.run, entry.py_func)
    return functools.partial(_interpret_or_compile, entry, kinds)


def _interpret_or_compile(entry: Entry, kinds: Kinds, *arguments: Any) -> Any:
    is_wanted = not policy.may_interpret or entry.__module__.startswith(policy.always_compiled)
    account = None if is_wanted else _account_of(entry.py_func, kinds)
    if account and not build.is_cached(account.name):
        if policy.share < 1:
            _hand_out([])
        with contextlib.suppress(interpreter.Unfinished):
            return account.interpret(entry.py_func, arguments)
        policy.share = _SHARE_AFTER_COMPILING
        is_divisible = build.calls_kernels(entry.py_func)
        _hand_out([functools.partial(build.assist, entry, kinds)] if is_divisible else [])
    # On the main thread, Ctrl-C would often land in one of LLVM's callbacks, which swallow it.
    return interruptibly(build.install, entry, kinds)(*arguments)


def _hand_out(urgent: list[workers.Job]) -> None:
    """Give the other cores these jobs, and those for the later steps of the call."""
    jobs, policy.jobs = urgent + policy.jobs, []
    if jobs and (cores := workers.spare_cores()):
        for place, job in reversed([*enumerate(jobs)]):
            interruptibly(workers.give, job, place % cores)


def _elements(value: Any) -> int:
    if isinstance(value, tuple):
        return sum(map(_elements, value))
    return value.size if isinstance(value, np.ndarray) else 0
