"""The compile policy: every Numba option in the package is set here.

Kernels release the GIL and are threaded from outside, since ``parallel=True`` does not survive a
fork. A kernel that Python calls returns nothing or a scalar, since Ctrl-C turns a returned tuple
into a ``SystemError``.
"""

import functools
import os
import pickle
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, TypeVar, cast

import numba
from numba import njit, types
from numba.core import caching, event, serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import overload, register_jitable

from matperm._kernels import cache
from matperm._kernels.interrupts import interruptibly, stop_if_abandoned

Function = TypeVar("Function", bound=Callable[..., Any])

# Fused multiply-add is the only liberty: other fastmath flags break infinities and compensated
# sums. Each flag is named, since a function would otherwise inherit its first caller's.
_OPTIONS = {
    "fastmath": {"contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "forceinline": False,
    "_nrt": True,
}


def kernel(function: Function) -> Function:
    """Compile, on first use, a function that Python calls, and keep the result on disk."""
    return cast(Function, _cached(_dispatcher(function, nogil=True)))


def hot_kernel(function: Function) -> Function:
    """A kernel that, like a ``hot`` helper, makes no arrays and counts no references."""
    return cast(Function, _cached(_dispatcher(function, nogil=True, _nrt=False)))


def helper(function: Function) -> Function:
    """Compile a function that only compiled code calls. Calling it from Python crashes."""
    return cast(Function, _dispatcher(function, no_cpython_wrapper=True))


def inlined(function: Function) -> Function:
    """A helper so small that it should melt into its caller."""
    return cast(Function, _dispatcher(function, no_cpython_wrapper=True, forceinline=True))


def spliced(function: Function) -> Function:
    """A helper that calls large ones. Compiled by itself, it would optimise them all once more."""
    return cast(Function, njit(inline="always")(function))


def hot(function: Function) -> Function:
    """An inlined helper that neither makes nor returns arrays, and so counts no references.

    Numba counts one, atomically, whenever an array is sliced or taken from a tuple. In an inner
    loop that can cost ten times the arithmetic.
    """
    options = {"no_cpython_wrapper": True, "forceinline": True, "_nrt": False}
    return cast(Function, _dispatcher(function, **options))


def jitable(function: Function) -> Function:
    """Plain Python when Python calls it, and inlined when compiled code does."""
    options = _OPTIONS | {"forceinline": True}
    del options["_nrt"]  # This kind is compiled anew for each kind of caller.
    return cast(Function, register_jitable(**options)(function))


def _dispatcher(function: Callable[..., Any], **options: bool) -> Any:
    dispatcher = njit(**_OPTIONS | options)(function)
    resolve = dispatcher.get_call_template
    # Left alone, Numba compiles a function again for each constant and each width of integer.
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(_widened, args)), kws)
    return dispatcher


def _cached(dispatcher: Any) -> Any:
    # On the main thread, Ctrl-C would often land in one of LLVM's callbacks, which swallow it.
    dispatcher._compile_for_args = functools.partial(interruptibly, dispatcher._compile_for_args)
    dispatcher._cache = _Cache(dispatcher)
    return dispatcher


def _widened(kind: Any) -> Any:
    kind = types.unliteral(kind)
    return types.int64 if kind == types.int32 else kind


def _describe_type(kind: Any) -> Any:
    """The name of a named tuple's type leaves out its fields and its module."""
    if not isinstance(kind, types.BaseTuple):
        return str(kind)
    named = getattr(kind, "instance_class", tuple)
    fields = getattr(named, "_fields", ())
    return named.__module__, named.__name__, fields, [_describe_type(item) for item in kind]


class _Cache(caching.NullCache):  # type: ignore[misc]
    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def _name(self, signature: Any, codegen: Any) -> str:
        build = numba.__version__, codegen.magic_tuple(), [*map(_describe_type, signature)]
        return cache.file_name(self._dispatcher, repr(build))

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (code := cache.load(self._name(signature, context.codegen()))) is None:
            return None
        # Numba's own cache would import all of its compiler, a third of a fresh process's time.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Code that holds an address in this process is of no use to another.
        if not compiled.library.has_dynamic_globals:
            cache.save(self._name(signature, compiled.codegen), serialize.dumps(compiled._reduce()))


class _StopBetweenPasses(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        try:
            stop_if_abandoned()
        except CancelledError:
            # Numba would take an Exception for a failure of typing, and go on.
            raise KeyboardInterrupt from None

    def on_end(self, _: object) -> None:
        pass


event.register("numba:run_pass", _StopBetweenPasses())
overload(stop_if_abandoned)(lambda: lambda: None)

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
