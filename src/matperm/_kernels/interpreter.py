"""Run a kernel's own source in Python, with the arithmetic of compiled code.

The source is rewritten so that its operators and assignments go through ``scalars``, and so that it
counts its steps, which are the nodes of its syntax tree. A call that runs out of steps is undone.
"""

import ast
import functools
import linecache
import math
import threading
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from matperm._kernels import internals, scalars
from matperm._kernels.interrupts import stop_if_abandoned


class Allowance:
    """The steps that are left. Threads that run the same kernel share one."""

    def __init__(self, steps: float) -> None:
        self.steps = steps


class Unfinished(Exception):
    """The call needs compiled code. Its arguments are as they were before it."""


_running = threading.local()


def run(function: Any, *arguments: Any) -> Any:
    """Interpret a call to its end."""
    return _run(function, arguments, Allowance(math.inf))


def attempt(function: Any, arguments: tuple[Any, ...], allowance: Allowance) -> Any:
    """Interpret a call, or raise ``Unfinished``."""
    # Other threads may be writing to the same arrays, so only this call's own writes are undone.
    written: list[tuple[Any, Any, Any]] = []
    scalars.journal.entries = written
    try:
        return _run(function, arguments, allowance)
    except (
        Unfinished,
        ArithmeticError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
    ) as error:
        # The other errors come from what only Numba can do, such as turn NaN into an integer.
        for target, index, old in reversed(written):
            target[index] = old
        raise Unfinished from error
    finally:
        scalars.journal.entries = None


def _run(function: Any, arguments: tuple[Any, ...], allowance: Allowance) -> Any:
    _running.allowance = allowance
    with np.errstate(all="ignore"):
        result = _CALLEES[function](*_plain_all(arguments))
    return int(result) if type(result) is scalars.Unsigned else result


def _plain_all(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_plain_all, value))
    return scalars.plain(value)


def _spend(steps: int) -> None:
    allowance = _running.allowance
    allowance.steps -= steps
    if allowance.steps < 0:
        raise Unfinished
    stop_if_abandoned()


class _Callees(dict[Any, Any]):
    """What the interpreter calls in place of each function."""

    def __missing__(self, function: Any) -> Any:
        owner = getattr(function, "__self__", None)
        if isinstance(owner, np.random.Generator):
            if scalars.journal.entries is not None:
                bits = owner.bit_generator
                scalars.journal.entries.append((_Attributes(bits), "state", bits.state))
            return _without_writing(function)
        if isinstance(owner, np.ndarray):
            return _without_writing(getattr(_read_only(owner), function.__name__))
        if hasattr(function, "compiled_as"):
            # Some versions of Python 3.11 fail if two threads parse at once.
            with internals.compiling():
                self[function] = _rewritten(getattr(function, "py_func", function))
        elif isinstance(function, np.ufunc) or function.__module__.startswith("numpy"):
            self[function] = _without_writing(function)
        else:
            self[function] = function
        return self[function]


_CALLEES = _Callees(scalars.FUNCTIONS)


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _without_writing(function: Callable[..., Any]) -> Callable[..., Any]:
    """A write by NumPy could not be undone, so it raises an error."""

    def call(*positional: Any, **named: Any) -> Any:
        named = {name: _read_only(value) for name, value in named.items()}
        return scalars.plain(function(*map(_read_only, positional), **named))

    return call


class _Attributes:
    """Lets the journal restore an attribute as it restores an item."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __setitem__(self, name: str, value: object) -> None:
        setattr(self._owner, name, value)


class _Target:
    """Stands for an array on the left of an assignment."""

    __slots__ = ("_array",)

    def __init__(self, array: Any) -> None:
        self._array = array

    def __setitem__(self, index: Any, value: Any) -> None:
        scalars.write(self._array, index, value)


def _not_an_array(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        raise TypeError("the interpreter cannot update a whole array in place")
    return value


# Rewritten code calls these by their keys, with this before them.
_PREFIX = "_interpreter_"
_SUPPORT = {
    "callees": _CALLEES,
    "index": np.s_,
    "not_an_array": _not_an_array,
    "spend": _spend,
    "target": _Target,
    "plain": scalars.plain,
    "wrapped": scalars.wrapped,
    "Invert": scalars.inverted,
    "Div": scalars.divide,
    "FloorDiv": scalars.floor_divide,
    "Mod": scalars.remainder,
    "Pow": scalars.power,
}


def _name(name: str) -> ast.Name:
    return ast.Name(_PREFIX + name, ast.Load())


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(_name(name), list(arguments), [])


def _item(container: ast.expr, index: ast.expr) -> ast.Subscript:
    return ast.Subscript(container, index, ast.Load())


def _assignment(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _operation(left: ast.expr, operator: ast.operator, right: ast.expr) -> ast.expr:
    if type(operator).__name__ in _SUPPORT:
        return _call(type(operator).__name__, left, right)
    if isinstance(operator, ast.LShift | ast.RShift):
        right = ast.BinOp(right, ast.BitAnd(), ast.Constant(63))  # The processor does the same.
    return _call("wrapped", ast.BinOp(left, operator, right))


def _made_plain(target: ast.expr) -> list[ast.stmt]:
    """Looping over an array, or unpacking one, gives NumPy's scalars."""
    names = [n.id for n in ast.walk(target) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store]
    return [_assignment(name, _call("plain", ast.Name(name, ast.Load()))) for name in names]


def _steps(nodes: Iterable[ast.AST]) -> int:
    """Loops count their own."""
    outside_loops = (node for node in nodes if not isinstance(node, ast.For | ast.While))
    return sum(1 + _steps(ast.iter_child_nodes(node)) for node in outside_loops)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, scope: dict[str, Any]) -> None:
        self._scope = scope

    def _counted(self, node: ast.FunctionDef | ast.For | ast.While) -> ast.AST:
        spend = ast.Expr(_call("spend", ast.Constant(_steps(node.body))))
        self.generic_visit(node)
        node.body[:0] = [spend, *(_made_plain(node.target) if isinstance(node, ast.For) else ())]
        return node

    visit_FunctionDef = visit_For = visit_While = _counted

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_numpy = isinstance(node.ctx, ast.Load) and isinstance(
            self._scope.get(node.id), np.generic
        )
        return _call("plain", node) if is_numpy else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        owner = self._scope.get(node.value.id) if isinstance(node.value, ast.Name) else None
        is_numpy = isinstance(owner, ModuleType) and isinstance(
            vars(owner).get(node.attr), np.generic
        )
        return _call("plain", node) if is_numpy else self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        return _operation(self.visit(node.left), node.op, self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("Invert", node.operand) if isinstance(node.op, ast.Invert) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _item(_name("callees"), node.func)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return _call("plain", node)
        node.value = _call("target", node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> list[ast.AST]:
        unpacked: list[ast.expr] = [t for t in node.targets if isinstance(t, ast.Tuple)]
        after = [] if isinstance(node.value, ast.Tuple) else _made_plain(ast.Tuple(unpacked))
        return [self.generic_visit(node), *after]

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.AST]:
        target, value = node.target, self.visit(node.value)
        statements: list[ast.AST]
        if isinstance(target, ast.Name):
            old = _call("not_an_array", ast.Name(target.id, ast.Load()))
            statements = [_assignment(target.id, _operation(old, node.op, value))]
        elif isinstance(target, ast.Subscript):
            array, place = _name("array"), _name("place")
            new = _operation(_call("plain", _item(array, place)), node.op, value)
            statements = [
                _assignment(array.id, self.visit(target.value)),
                _assignment(place.id, _item(_name("index"), self.visit(target.slice))),
                ast.Assign([ast.Subscript(_call("target", array), place, ast.Store())], new),
            ]
        else:
            raise TypeError("the interpreter cannot assign to an attribute")
        return [ast.copy_location(statement, node) for statement in statements]


@functools.cache
def _definitions(file: str) -> dict[CodeType, str]:
    """The source of each function in a file, by its code, which differs if the file has changed."""
    lines = linecache.getlines(file)
    module = ast.parse("".join(lines))
    constants = compile(module, file, "exec", dont_inherit=True).co_consts
    codes = {code.co_name: code for code in constants if isinstance(code, CodeType)}
    return {
        # The blank lines keep the numbers that tracebacks and coverage show.
        codes[node.name]: "\n" * (node.lineno - 1)
        + "".join(lines[node.lineno - 1 : node.end_lineno])
        for node in module.body
        if isinstance(node, ast.FunctionDef)
    }


def _rewritten(function: FunctionType) -> FunctionType:
    file = function.__code__.co_filename
    if (source := _definitions(file).get(function.__code__)) is None:
        raise Unfinished(f"the source of {function.__name__} is not at the top level of {file}")
    module = ast.parse(source)
    vars(module.body[0])["returns"] = None
    module = ast.fix_missing_locations(_Rewriter(function.__globals__).visit(module))
    constants = compile(module, file, "exec", dont_inherit=True).co_consts
    code = next(constant for constant in constants if isinstance(constant, CodeType))
    scope = function.__globals__ | {_PREFIX + name: value for name, value in _SUPPORT.items()}
    return FunctionType(code, scope, None, _plain_all(function.__defaults__))
