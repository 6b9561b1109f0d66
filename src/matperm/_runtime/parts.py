"""A matrix's rows in a few parts, so that threads can share a pass over its entries.

The cuts depend on the matrix alone, so sums over the parts have the same bits on any threads.
"""

import functools
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from matperm._kernels.arrays import Indices
from matperm._kernels.compile import hot, jitable
from matperm._runtime.work import Runner


class Parted(Protocol):
    @property
    def row_start(self) -> Indices: ...

    @property
    def n_parts(self) -> int: ...


Rows = TypeVar("Rows", bound=Parted)
Job = TypeVar("Job")

# A thread takes about as long to wake as a pass over a quarter of this many entries.
_FEWEST_ENTRIES = 2**16
_MOST_PARTS = 8
# Past two parts, a part has this many entries for each sum that it keeps to itself.
_ENTRIES_PER_SUM = 8


@hot
def count_parts(n_entries: int, n_sums: int) -> int:
    """A power of two, so that the usual numbers of threads share the parts evenly.

    ``n_sums`` counts the values of which each part has its own copy, such as columns' sums.
    """
    count = 1 if n_entries < 2 * _FEWEST_ENTRIES else 2
    most = min(n_entries // max(_FEWEST_ENTRIES, _ENTRIES_PER_SUM * n_sums), _MOST_PARTS)
    while 2 * count <= most:
        count *= 2
    return count


@hot
def share_of(size: int, part: int, n_parts: int) -> tuple[int, int]:
    """A part's range among this many items."""
    return size * part // n_parts, size * (part + 1) // n_parts


def row_parts(
    n_rows: int, n_entries: int, runner: Runner, n_sums: int = 0
) -> list[tuple[int, int]]:
    """For a pass whose result does not depend on the cuts, which one thread then does without."""
    count = count_parts(n_entries, n_sums)
    count = count if count > 1 and runner.threads > 1 else 1
    return [share_of(n_rows, part, count) for part in range(count)]


@hot
def first_at_least(rising: Indices, value: int, start: int, stop: int) -> int:
    """The first place in this range that holds at least ``value``, or else ``stop``."""
    while start < stop:
        middle = (start + stop) >> 1
        if rising[np.uint32(middle)] < value:
            start = middle + 1
        else:
            stop = middle
    return start


@hot
def rows_of_part(matrix: Parted, part: int) -> tuple[int, int]:
    """Its first row, and the next part's. Parts have about equally many entries."""
    row_start, n_rows = matrix.row_start, matrix.row_start.size - 1
    start, stop = share_of(int(np.int64(row_start[-1])), part, matrix.n_parts)
    first = first_at_least(row_start, start, 0, n_rows)
    return first, first_at_least(row_start, stop, first, n_rows)


def threads_for(matrix: Parted, runner: Runner) -> Runner | None:
    """None stands for one thread, whose loops can then be compiled whole."""
    return runner if min(matrix.n_parts, runner.threads) > 1 else None


@jitable
def sum_parts(
    task: Callable[[Rows, Job, int], float], matrix: Rows, job: Job, threads: Runner | None
) -> float:
    """Add up ``task(matrix, job, part)`` in the order of the parts. Kernels give no threads."""
    whole = 0.0
    if threads is None:
        for part in range(matrix.n_parts):
            whole += task(matrix, job, part)
    else:
        for term in threads.together(functools.partial(task, matrix, job), range(matrix.n_parts)):
            whole += term
    return whole
