"""The decorators for compiled code.

Kernels release the GIL and are threaded from outside, since ``parallel=True`` does not survive a
fork. A kernel that Python calls returns nothing or a scalar, since Ctrl-C turns a returned tuple
into a ``SystemError``.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba.extending import overload

from matperm._kernels import build, first_calls, internals
from matperm._kernels.build import Options
from matperm._kernels.interrupts import stop_if_abandoned

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """A function with machine code of its own, which Python and compiled code can both call."""
    return cast(
        Function, internals.Entry(_define(function, Options(False, True)), first_calls.find)
    )


def hot_kernel(function: Function) -> Function:
    """A kernel that, like a ``hot`` helper, makes no arrays and counts no references."""
    return cast(
        Function, internals.Entry(_define(function, Options(False, False)), first_calls.find)
    )


def jitable(function: Function) -> Function:
    """A helper: inlined when compiled code calls it, and plain Python when Python does."""
    return _define(function, Options(True, None))


def hot(function: Function) -> Function:
    """A helper that neither makes nor returns arrays, and so counts no references.

    Numba counts one, atomically, whenever an array is sliced or taken from a tuple. In an inner
    loop that can cost ten times the arithmetic.
    """
    return _define(function, Options(True, False))


def _define(function: Function, options: Options) -> Function:
    vars(function)["compiled_as"] = options
    internals.define(function, functools.partial(build.callee, function))
    return function


overload(stop_if_abandoned)(lambda: lambda: None)
