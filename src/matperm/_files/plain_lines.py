"""A quick test that lines hold nothing but plain numbers.

It matches a regular expression on all the lines at once, with one bit for each character: the
method of parallel bit streams. A set bit marks how far the match has come in its line.
"""

import io
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Bits: TypeAlias = NDArray[np.uint64]

# A piece of this size stays in the processor's cache.
_PIECE_BYTES = 2**20


class PlainLines(io.RawIOBase):
    r"""A stream of a head, and then of the data's lines for as long as they are plain.

    A plain line has just its fields and a line feed. An index is ``\d+``, a number is
    ``-?\d*\.?\d+([eE][-+]?\d+)?``, and one space parts them. A run of more than 64 digits may fail
    too. Each piece is tested as it is asked for, so a parser's threads can work on the last.
    """

    def __init__(self, head: bytes, data: bytes, start: int, sizes: tuple[int, int, int]) -> None:
        """The sizes are the number of lines promised, and of the indices and numbers in each."""
        self._piece, self._data, self._stop = memoryview(head), data, start
        self._lines_left, self._fields = sizes[0], sizes[1:]

    @property
    def is_complete(self) -> bool:
        """Whether all the lines have been read, and were plain and as many as promised."""
        return self._stop == len(self._data) and not self._lines_left

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._piece and self._stop < len(self._data):
            self._test_piece()
        size = min(len(buffer), len(self._piece))
        buffer[:size], self._piece = self._piece[:size], self._piece[size:]
        return size

    def _test_piece(self) -> None:
        stop = self._data.find(b"\n", self._stop + _PIECE_BYTES) + 1 or len(self._data)
        piece = memoryview(self._data)[self._stop : stop]
        characters = np.frombuffer(piece, np.uint8)
        is_end = characters == ord("\n")
        left = self._lines_left - int(np.count_nonzero(is_end))
        if left >= 0 and is_end[-1] and _all_match(characters, _bits(is_end), *self._fields):
            self._piece, self._stop, self._lines_left = piece, stop, left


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
