"""Every use of Numba's internals. ``tests/environments/test_numba.py`` checks each assumption.

Numba optimises every function, makes machine code for it, and does both again in each of its
callers. Here it only translates functions to LLVM's language. A kernel is optimised once, together
with its helpers, and calls other kernels by their symbols. The wrapper that unpacks Python's
arguments is a separate piece, which is made only if Python calls the kernel.
"""

import contextlib
import copy
import functools
import gc
import inspect
import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import llvmlite
import numba
from llvmlite import binding
from numba import _dynfunc, config, types
from numba.core import codegen, compiler, event, funcdesc, targetconfig
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys
from numba.core.typing import templates
from numba.extending import lower_builtin

from matperm._kernels.interrupts import stop_if_abandoned

Kinds = tuple[Any, ...]  # Numba's types of a call's arguments

# Only fused multiply-add is allowed. Other fastmath flags break infinities and compensated sums.
_OPTIONS = {"nopython": True, "fastmath": {"contract"}, "error_model": "numpy"}
# LLVM would not inline a kernel with more lines than this, so its callers need not read it.
_MOST_LINES_TO_INLINE = 300
_SETTINGS = ("OPT", "BOUNDSCHECK", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")

_loaded: dict[str, Any] = {}


class Compiled(NamedTuple):
    """Machine code, in the form that is kept on disk."""

    symbol: str
    returns: Any
    objects: dict[str, bytes]  # By symbol: each kernel that this one calls, and then itself
    bitcode: bytes = b""  # Only a small kernel has this, so that its callers can inline it.
    constants: tuple[Any, ...] = ()  # The Python objects that a wrapper needs


class Translated(NamedTuple):
    """A function in LLVM's language, not yet optimised, and not yet linked to what it calls."""

    symbol: str
    returns: Any
    library: Any


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Collects a function's code, and lists what it calls."""

    def __init__(self) -> None:
        super().__init__(cpu_target.target_context.codegen(), "matperm")
        self.callees: dict[str, Compiled | Translated] = {}

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _Descriptor(funcdesc.ExternalFunctionDescriptor):  # type: ignore[misc]
    """Tells Numba how to call a function of which it knows only the symbol."""

    def __init__(self, function: Compiled | Translated, kinds: Kinds) -> None:
        super().__init__(function.symbol, function.returns, kinds)
        self.env_name = f"{function.symbol}.environment"

    @property
    def llvm_cpython_wrapper_name(self) -> str:
        return f"{self.mangled_name}.wrapper"


class Entry(CPUDispatcher):  # type: ignore[misc]
    """Calls machine code by the types of its arguments, and asks ``missing`` where it has none."""

    def __init__(self, function: Callable[..., Any], missing: Callable[..., Any]) -> None:
        super().__init__(function)
        self._missing = missing
        self.wrappers: dict[Kinds, Any] = {}

    @property
    def _numba_type_(self) -> Any:
        return self.py_func._numba_type_

    def __reduce__(self) -> str:
        return str(self.__qualname__)

    def _compile_for_args(self, *arguments: Any) -> Any:
        return self._missing(self, tuple(map(self.typeof_pyval, arguments)))

    def install(self, kinds: Kinds, wrapper: Compiled) -> Any:
        """From now on, calls with these types go straight to machine code."""
        with global_compiler_lock:
            if kinds not in self.wrappers:
                self.wrappers[kinds] = _python_function(wrapper)
                self._insert([kind._code for kind in kinds], self.wrappers[kinds], False)
            return self.wrappers[kinds]


def toolchain() -> tuple[Any, ...]:
    """The compiler, its settings and the processor."""
    settings = [repr(getattr(config, name)) for name in _SETTINGS]
    target = cpu_target.target_context.codegen().magic_tuple()
    return numba.__version__, llvmlite.__version__, settings, target


def widened(kinds: Kinds) -> Kinds:
    """Left alone, Numba compiles a function again for each constant and each width of integer."""
    return tuple(types.int64 if k == types.int32 else k for k in map(types.unliteral, kinds))


def describe_type(kind: Any) -> Any:
    """The name of a named tuple's type leaves out its fields and its module."""
    if not isinstance(kind, types.BaseTuple):
        return str(kind)
    named = getattr(kind, "instance_class", tuple)
    fields = getattr(named, "_fields", ())
    return named.__module__, named.__name__, fields, [describe_type(item) for item in kind]


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Hold the compiler's lock, and pause the collector, which would search its many objects."""
    with global_compiler_lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def define(function: Any, resolve: Callable[[Kinds, bool], Compiled | Translated]) -> None:
    """Let compiled code call a function. ``resolve`` learns if the caller counts references."""

    def generic(_: object, positional: Kinds, named: dict[str, Any]) -> Any:
        bound = inspect.signature(function).bind(*positional, **named)
        bound.apply_defaults()
        kinds = widened(
            tuple(k if isinstance(k, types.Type) else numba.typeof(k) for k in bound.args)
        )
        callee = resolve(kinds, targetconfig.ConfigStack().top().nrt)
        return templates.signature(callee.returns, *kinds).replace(pysig=bound.signature)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = resolve(signature.args, context.enable_nrt)
        context.active_code_library.callees[callee.symbol] = callee
        return context.call_internal(
            builder, _Descriptor(callee, signature.args), signature, values
        )

    members = {"key": function, "generic": generic}
    function._numba_type_ = types.Function(type("Call", (templates.AbstractTemplate,), members))
    lower_builtin(function, types.VarArg(types.Any))(lower)


def translate(function: Callable[..., Any], kinds: Kinds, counts_references: bool) -> Translated:
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, _OPTIONS | {"_nrt": counts_references})
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    contexts = _typing_context(counts_references), cpu_target.target_context
    result = compiler.compile_extra(*contexts, function, kinds, None, flags, {}, _Library())
    # An address in this process would crash the next one to load the code.
    result.library._finalize_dynamic_globals()
    if result.library._dynamic_globals:
        raise TypeError("compiled code may not hold an address, such as a large global array's")
    return Translated(result.fndesc.llvm_func_name, result.signature.return_type, result.library)


@functools.cache
def _typing_context(counts_references: bool) -> Any:
    """Numba's own, except that it types each operator only once for the same operands."""
    context = copy.copy(cpu_target.typing_context)
    resolve, known = context.resolve_function_type, {}

    def resolve_once(function: Any, positional: Kinds, named: dict[str, Any]) -> Any:
        if named or getattr(function, "__module__", "") != "_operator":
            return resolve(function, positional, named)
        if (key := (function, *positional)) not in known:
            known[key] = resolve(function, positional, named)
        return known[key]

    context.resolve_function_type = resolve_once
    return context


def optimise(kernel: Translated, symbol: str) -> Compiled:
    """Inline a kernel's helpers, and make its machine code under a name that never changes."""
    library, objects = _Library(), dict[str, bytes]()
    module, callees = library._final_module, _reached(kernel, {})
    translated = [callee for callee in callees.values() if isinstance(callee, Translated)]
    for part in translated:
        module.link_in(part.library._final_module, preserve=True)
    for own in dict.fromkeys(own for part in translated for own in part.library._linking_libraries):
        module.link_in(own._get_module_for_linking(), preserve=True)
    for value in (*module.functions, *module.global_variables):
        # Numba finds its reference counting by name, to remove increments and decrements in pairs.
        if not (value.is_declaration or value.name == kernel.symbol or value.name[:4] == "NRT_"):
            value.linkage = "internal"
    for callee in callees.values():
        if isinstance(callee, Compiled):
            objects |= callee.objects
            if callee.bitcode:
                module.link_in(binding.parse_bitcode(callee.bitcode))
                module.get_function(callee.symbol).linkage = "available_externally"
        elif callee is not kernel:
            module.get_function(callee.symbol).add_function_attribute("alwaysinline")
    module.get_function(kernel.symbol).name = symbol
    passes, builder = _optimiser()._module_pass_manager()
    passes.run(module, builder)
    is_small = str(module.get_function(symbol)).count("\n") <= _MOST_LINES_TO_INLINE
    bitcode = module.as_bitcode() if is_small else b""
    return Compiled(symbol, kernel.returns, objects | {symbol: _machine_code(library)}, bitcode)


@functools.cache
def _optimiser() -> Any:
    """Numba's code generator, with the processor's instructions but not its tuning.

    Tuned for a wide processor, LLVM unrolls every loop. That only slows the compiling.
    """
    generator, options = copy.copy(cpu_target.target_context.codegen()), dict[str, Any]()
    generator._customize_tm_options(options)
    target = binding.Target.from_triple(binding.get_process_triple())
    generator._tm = target.create_target_machine(**options | {"cpu": "generic"})
    return generator


def wrap(kernel: Compiled, kinds: Kinds, counts_references: bool) -> Compiled:
    """Code that unpacks Python's arguments, releases the GIL, and calls the kernel."""
    cpu_target.target_context.refresh()
    context = cpu_target.target_context.subtarget(enable_nrt=counts_references)
    library, descriptor = _Library(), _Descriptor(kernel, kinds)
    environment = Environment({})
    with context.push_code_library(library):
        context.create_cpython_wrapper(library, descriptor, environment, None, release_gil=True)
    codegen.JITCodeLibrary._optimize_functions(library, library._final_module)
    objects = kernel.objects | {descriptor.llvm_cpython_wrapper_name: _machine_code(library)}
    return Compiled(kernel.symbol, kernel.returns, objects, b"", tuple(environment.consts))


def _reached(
    function: Compiled | Translated, found: dict[str, Compiled | Translated]
) -> dict[str, Compiled | Translated]:
    if function.symbol not in found:
        found[function.symbol] = function
        for callee in function.library.callees.values() if isinstance(function, Translated) else ():
            _reached(callee, found)
    return found


def _machine_code(library: _Library) -> bytes:
    return bytes(library.codegen._tm.emit_object(library._final_module))


def _python_function(wrapper: Compiled) -> Any:
    # Refreshing the context would import all of the compiler, a third of a fresh process's time.
    rtsys.initialize(cpu_target.target_context)
    generator = cpu_target.target_context.codegen()
    for symbol, code in wrapper.objects.items():
        if symbol not in _loaded:
            _loaded[symbol] = generator.unserialize_library((symbol, "object", (code, _no_code())))
    descriptor, environment = _Descriptor(wrapper, ()), Environment({})
    environment.consts.extend(wrapper.constants)
    generator.set_env(descriptor.env_name, environment)
    address = generator._engine.get_function_address(descriptor.llvm_cpython_wrapper_name)
    return _dynfunc.make_function(numba, wrapper.symbol, "", address, environment, ())


@functools.cache
def _no_code() -> bytes:
    return bytes(binding.parse_assembly("").as_bitcode())


def cast(context: Any, builder: Any, value: Any, kinds: tuple[Any, Any]) -> Any:
    """Convert an LLVM value from the first of two types to the second."""
    return context.cast(builder, value, *kinds)


def first_element(context: Any, builder: Any, array: Any, kind: Any) -> Any:
    """The address at which an array's data start."""
    return context.make_array(kind)(context, builder, array).data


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

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
