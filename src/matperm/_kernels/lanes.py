"""Vectors of ``WIDTH`` floats that live in one register, for use inside kernels.

LLVM's own vectoriser gives up on short rows, indirect indices and sums. With ``Lanes`` the loop
is ours: ``for k in range(0, n, WIDTH): x = load(a, k, n)``. Arithmetic operators work on lanes,
and a scalar operand is broadcast. Arrays are C-contiguous and indexed flat.

The interpreter runs the functions below, which check bounds. Compiled code runs their equals in
``instructions.py``, which do not.
"""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from matperm._kernels import instructions, scalars
from matperm._kernels.instructions import WIDTH as WIDTH

Lanes: TypeAlias = Any

_AS_FLOATS, _AS_BITS = struct.Struct(f"{WIDTH}d"), struct.Struct(f"{WIDTH}Q")
_ZEROS = [0.0] * WIDTH


def _elementwise(operation: Callable[[float, float], float]) -> tuple[Any, Any]:
    """An operator's method, and its reflection."""
    return (
        lambda self, other: _Vector(map(operation, self, broadcast(other))),
        lambda self, other: _Vector(map(operation, broadcast(other), self)),
    )


class _Vector(tuple[float, ...]):
    __slots__ = ()
    __array_ufunc__ = None  # NumPy's scalars must leave the arithmetic to this class.
    __add__, __radd__ = _elementwise(operator.add)
    __sub__, __rsub__ = _elementwise(operator.sub)
    __mul__, __rmul__ = _elementwise(operator.mul)
    __truediv__, __rtruediv__ = _elementwise(scalars.divide)


def _span(array: Any, start: int, stop: int | None) -> slice:
    """The places in the flat array of the lanes before ``stop``."""
    start = int(start)
    end = start + WIDTH if stop is None else min(start + WIDTH, int(stop))
    if end <= start:
        return slice(0)
    if start < 0 or end > array.size or not array.flags.c_contiguous:
        raise IndexError(f"lanes {start} to {end} do not lie in a contiguous array of {array.size}")
    return slice(start, end)


def _flat(array: Any) -> Any:
    """Words of bits are loaded and stored as they are, with no conversion."""
    return array.ravel() if array.dtype.kind == "f" else array.ravel().view(np.float64)


def _filled_up(values: list[float]) -> Lanes:
    return _Vector(values + _ZEROS[len(values) :])


def _fold(combine: Callable[[float, float], float], lanes: Sequence[float]) -> float:
    while half := len(lanes) // 2:
        lanes = list(map(combine, lanes[:half], lanes[half:]))
    return lanes[0]


def _larger(first: float, second: float) -> float:
    return first if first > second else second


def _map_bits(change: Callable[[int], int], lanes: Lanes) -> Lanes:
    words = [change(word) % 2**64 for word in _AS_BITS.unpack(_AS_FLOATS.pack(*broadcast(lanes)))]
    return _Vector(_AS_FLOATS.unpack(_AS_BITS.pack(*words)))


@instructions.broadcast
def broadcast(x: Lanes) -> Lanes:
    """Put x in every lane."""
    return x if type(x) is _Vector else _Vector((float(x),) * WIDTH)


@instructions.load
def load(array: Any, start: Any, stop: Any = None) -> Lanes:
    """Lanes at or past ``stop`` are 0, and are not read."""
    return _filled_up(_flat(array)[_span(array, start, stop)].tolist())


@instructions.store
def store(lanes: Lanes, array: Any, start: Any, stop: Any = None) -> None:
    """Lanes at or past ``stop`` are not written."""
    span = _span(array, start, stop)
    scalars.write(_flat(array), span, broadcast(lanes)[: span.stop - (span.start or 0)])


@instructions.gather
def gather(array: Any, indices: Any, start: Any, stop: Any = None) -> Lanes:
    """Load ``array[indices[start:stop]]``, for indices of 32 bits."""
    return _filled_up(_flat(array)[indices.ravel()[_span(indices, start, stop)]].tolist())


@instructions.scatter
def scatter(array: Any, indices: Any, start: Any, stop: Any, lanes: Lanes) -> None:
    """The reverse of ``gather``."""
    places = indices.ravel()[_span(indices, start, stop)].copy()
    scalars.write(_flat(array), places, broadcast(lanes)[: places.size])


@instructions.prefetch
def prefetch(array: Any, index: Any) -> None:
    """Start to fetch an element of any type from memory. The index may be out of bounds."""


@instructions.pad
def pad(lanes: Lanes, fill: Lanes, start: Any, stop: Any) -> Lanes:
    """Put ``fill`` in the lanes at or past ``stop``."""
    count = max(int(stop) - int(start), 0)
    return _Vector(broadcast(lanes)[:count] + broadcast(fill)[count:])


@instructions.where_less
def where_less(a: Lanes, b: Lanes, x: Lanes, y: Lanes) -> Lanes:
    """Take x where a < b, and y elsewhere, NaN included."""
    lanes = zip(broadcast(a), broadcast(b), broadcast(x), broadcast(y), strict=True)
    return _Vector([x if a < b else y for a, b, x, y in lanes])


@instructions.maximum
def maximum(a: Lanes, b: Lanes) -> Lanes:
    """Take b where either is NaN."""
    return _Vector(map(_larger, broadcast(a), broadcast(b)))


@instructions.magnitude
def magnitude(lanes: Lanes) -> Lanes:
    return _Vector(map(abs, broadcast(lanes)))


@instructions.square_root
def square_root(lanes: Lanes) -> Lanes:
    return _Vector([math.sqrt(x) if x >= 0 else math.nan for x in broadcast(lanes)])


@instructions.fma
def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """``a * b + c`` with one rounding, on every machine."""
    return _Vector(map(scalars.fma, broadcast(a), broadcast(b), broadcast(c)))


@instructions.total
def total(lanes: Lanes) -> Any:
    """Add up the lanes pairwise, in a fixed order."""
    return _fold(operator.add, broadcast(lanes))


@instructions.largest
def largest(lanes: Lanes) -> Any:
    return _fold(_larger, broadcast(lanes))


@instructions.shift_bits
def shift_bits(lanes: Lanes, places: Any) -> Lanes:
    """Move the bit patterns left, or right for negative places."""
    places = int(places)
    return _map_bits(lambda word: word << places if places >= 0 else word >> -places, lanes)


@instructions.add_bits
def add_bits(lanes: Lanes, integer: Any) -> Lanes:
    """Add an integer to the bit patterns."""
    return _map_bits(int(integer).__add__, lanes)


@instructions.trailing_zeros
def trailing_zeros(word: Any) -> Any:
    """The place of an integer's lowest set bit, or 64 if it has none."""
    word = int(word)
    return (word & -word).bit_length() - 1 if word else 64
