"""Finds the package's compiled functions, and which of them Python calls."""

import dis
import importlib
import inspect
import sys
import types
from pathlib import Path

import matperm
from matperm._kernels.internals import Entry

PACKAGE = Path(matperm.__file__).parent


def modules():
    """Those that could define or call a kernel, which leaves out the adapters."""
    for path in sorted(PACKAGE.rglob("*.py")):
        if path.parent != PACKAGE and "from numba import cuda, " not in path.read_text("utf-8"):
            parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
            yield importlib.import_module(".".join(parts).removesuffix(".__init__"))


def compiled_functions():
    """Kernels and helpers."""
    values = (value for module in modules() for value in vars(module).values())
    return {value for value in values if callable(value) and hasattr(value, "compiled_as")}


def name_of(function):
    return f"{function.__module__}.{function.__name__}"


def _named_in(code, scope, skipped=()):
    """What this code reads from its globals, from modules among them, or by a late import."""
    value = imported = None
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield (value := scope.get(instruction.argval))
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and inspect.ismodule(value):
            yield (value := vars(value).get(instruction.argval))
        elif instruction.opname == "IMPORT_NAME":
            imported = sys.modules.get(instruction.argval)
        elif instruction.opname == "IMPORT_FROM" and code.co_name != "<module>":
            yield (value := vars(imported).get(instruction.argval) if imported else None)
        else:
            value = None
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType) and constant not in skipped:
            yield from _named_in(constant, scope, skipped)


def _is_used(module):
    """No call can reach a module that no other names, such as an algorithm not yet in use."""
    name = module.__name__.rpartition(".")[2]
    others = (path for path in PACKAGE.rglob("*.py") if path != Path(module.__file__))
    return any(name in path.read_text("utf-8") for path in others)


def kernels_that_python_calls():
    """Those that plain Python names, itself or through helpers."""
    compiled = compiled_functions()
    bodies = {function.__code__ for function in compiled}
    waiting, reached = [], set()
    for module in filter(_is_used, modules()):
        waiting += _named_in(module.__loader__.get_code(module.__name__), vars(module), bodies)
    while waiting:
        function = waiting.pop()
        if callable(function) and hasattr(function, "compiled_as") and function not in reached:
            reached.add(function)
            if not isinstance(function, Entry):
                waiting += _named_in(function.__code__, function.__globals__)
    return {function for function in reached if isinstance(function, Entry)}
