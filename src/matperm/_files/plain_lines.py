"""A quick test that lines hold nothing but plain numbers.

It matches a regular expression on all the lines at once, with one bit for each character: the
method of parallel bit streams. A set bit marks how far the match has come in its line.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Bits: TypeAlias = NDArray[np.uint64]

# A piece of this size stays in the processor's cache.
_PIECE_BYTES = 2**20


def count_plain_lines(data: bytes, start: int, indices: int, numbers: int) -> int | None:
    r"""How many lines follow ``start``, or None unless each has just these fields and a line feed.

    An index is ``\d+``, a number is ``-?\d*\.?\d+([eE][-+]?\d+)?``, and one space parts them.
    A run of more than 64 digits may give None too.
    """
    count = 0
    while start < len(data):
        stop = data.find(b"\n", start + _PIECE_BYTES) + 1 or len(data)
        characters = np.frombuffer(data, np.uint8, stop - start, start)
        is_end = characters == ord("\n")
        if not (is_end[-1] and _all_match(characters, _bits(is_end), indices, numbers)):
            return None
        count, start = count + int(np.count_nonzero(is_end)), stop
    return count


def _all_match(characters: NDArray[np.uint8], ends: Bits, indices: int, numbers: int) -> bool:
    digit, e = _bits(characters - np.uint8(ord("0")) < 10), _bits(characters | 32 == ord("e"))
    space, point, minus, plus = (_bits(characters == ord(mark)) for mark in " .-+")
    at = _next(ends)
    at[0] |= np.uint64(1)
    for field in range(indices + numbers):
        at = _next(at & space) if field else at
        if field < indices:
            at = _past(at, digit)
            continue
        at |= _next(at & minus)
        whole = _past(at, digit)
        at = whole | _past(_next((at | whole) & point), digit)
        exponent = _next(at & e)
        at |= _past(exponent | _next(exponent & (minus | plus)), digit)
    return not (ends & ~at).any()


def _bits(is_set: NDArray[Any]) -> Bits:
    words = np.zeros(is_set.size // 64 + 1, "<u8")
    packed = np.packbits(is_set, bitorder="little")
    words.view(np.uint8)[: packed.size] = packed
    return words


def _next(at: Bits) -> Bits:
    moved = at << np.uint64(1)
    moved[1:] |= at[:-1] >> np.uint64(63)
    return moved


def _past(at: Bits, run: Bits) -> Bits:
    """Move each bit past the run that it starts, or drop it. An addition's carry does that."""
    total = (at & run) + run
    total[1:] += total[:-1] < run[:-1]
    return total & ~run
