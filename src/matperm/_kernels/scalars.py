"""Arithmetic on Python's numbers that gives what compiled code gives.

Integers have 64 bits and wrap around, and floats overflow and divide by zero without an error.
NumPy's scalars would not serve: they stay narrow, warn, and promote by NumPy's version.
"""

import math
import operator
import threading
from collections.abc import Callable
from typing import Any

import numpy as np


class Unsigned(int):
    """An unsigned integer. Arithmetic with a signed one gives a signed one, as in Numba."""

    __slots__ = ()

    def __rshift__(self, places: int) -> "Unsigned":
        return Unsigned(int(self) >> places)

    def __lshift__(self, places: int) -> "Unsigned":
        return Unsigned((int(self) << places) % 2**64)

    def __invert__(self) -> "Unsigned":
        return Unsigned(2**64 - 1 - int(self))

    def __neg__(self) -> "Unsigned":
        return Unsigned(-int(self) % 2**64)


def _unsigned_method(operation: Callable[[Any, Any], Any]) -> Callable[[Unsigned, Any], Any]:
    def method(self: Unsigned, other: Any) -> Any:
        result = operation(int(self), int(other) if type(other) is Unsigned else other)
        return Unsigned(result % 2**64) if type(other) is Unsigned else result

    return method


for _name in ("add", "sub", "mul", "floordiv", "mod", "and", "or", "xor"):
    setattr(Unsigned, f"__{_name}__", _unsigned_method(getattr(operator, f"__{_name}__")))


def wrapped(value: Any) -> Any:
    """Reduce a signed integer to 64 bits, and leave any other value alone."""
    if type(value) is int and not -(2**63) <= value < 2**63:
        return (value + 2**63) % 2**64 - 2**63
    return value


def inverted(value: Any) -> Any:
    return not value if type(value) is bool else ~value


def divide(top: Any, bottom: Any) -> Any:
    try:
        return top / bottom
    except ZeroDivisionError:
        return top * math.copysign(math.inf, bottom)


def _lenient(strict: Callable[..., Any], lenient: Callable[..., Any]) -> Callable[..., Any]:
    """Where Python's function raises an error, take NumPy's infinity or NaN."""

    def function(*arguments: Any) -> Any:
        try:
            return strict(*arguments)
        except (ArithmeticError, ValueError):
            with np.errstate(all="ignore"):
                return plain(lenient(*arguments))

    return function


floor_divide = _lenient(operator.floordiv, np.floor_divide)
remainder = _lenient(operator.mod, np.remainder)
_float_power = _lenient(math.pow, np.float_power)


def power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int):
        return wrapped(int(base**exponent))
    return _float_power(base, exponent)


def fma(a: float, b: float, c: float) -> float:
    """Python divides integers with one rounding, and has no ``math.fma`` before 3.13."""
    try:
        (p, q), (r, s), (t, u) = a.as_integer_ratio(), b.as_integer_ratio(), c.as_integer_ratio()
        return (p * r * u + t * q * s) / (q * s * u)
    except (OverflowError, ValueError):
        return a * b + c


def _cast_to(kind: type[np.integer[Any]]) -> Callable[[Any], int]:
    """What a NumPy integer type does when compiled code calls it."""
    least, count = int(np.iinfo(kind).min), 1 << np.iinfo(kind).bits
    result = int if least else Unsigned
    return lambda value: result((int(value) - least) % count + least)


_PLAIN: dict[type, Callable[[Any], Any]] = {
    np.dtype(code).type: kind
    for codes, kind in (("bhilq", int), ("BHILQ", Unsigned), ("fd", float), ("?", bool))
    for code in codes
}
_CASTS = {kind: _cast_to(kind) for kind, plain in _PLAIN.items() if plain in (int, Unsigned)}


def plain(value: Any) -> Any:
    """Python's number in place of a NumPy scalar, and any other value as it is."""
    kind = _PLAIN.get(type(value))
    return value if kind is None else kind(value)


_IN_NUMPY = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "log2", "sqrt")}
# These stand in for the functions that do something else in compiled code.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    int: lambda value: value if type(value) is Unsigned else wrapped(int(value)),
    math.lgamma: _lenient(math.lgamma, lambda _: math.inf),
    **{getattr(math, name): _lenient(getattr(math, name), f) for name, f in _IN_NUMPY.items()},
    **_CASTS,
}


class _Journal(threading.local):
    """What this thread's interpreted call has overwritten, if that call may be undone."""

    entries: list[tuple[Any, Any, Any]] | None = None


journal = _Journal()


def write(array: Any, index: Any, value: Any) -> None:
    """Assign to an array or a record. An integer that does not fit wraps around."""
    old = array[index]
    if journal.entries is not None:
        journal.entries.append((array, index, old if type(old) in _PLAIN else old.copy()))
    cast = _CASTS.get(old.dtype.type)
    array[index] = cast(value) if cast and isinstance(value, int | float) else value
