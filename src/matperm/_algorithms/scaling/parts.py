"""A padded block's rows in a few parts, so that threads can share each pass over its entries."""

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
# A batch of rows has fewer entries than this, besides those of its last row.
BATCH = 512
# Each part has its own sums for all the columns. Past two parts, it has this many entries for each.
_ENTRIES_PER_COLUMN = 8


@hot
def count_parts(n_entries: int, n_cols: int) -> int:
    """A power of two, so that the usual numbers of threads share the parts evenly."""
    count = 1 if n_entries < 2 * _FEWEST_ENTRIES else 2
    most = min(n_entries // max(_FEWEST_ENTRIES, _ENTRIES_PER_COLUMN * n_cols), _MOST_PARTS)
    while 2 * count <= most:
        count *= 2
    return count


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
def rows_of_part(padded: Parted, part: int) -> tuple[int, int]:
    """Its first row, and the next part's. Parts have about equally many entries."""
    row_start, n_parts = padded.row_start, padded.n_parts
    n_rows, n_entries = row_start.size - 1, int(np.int64(row_start[-1]))
    first = first_at_least(row_start, n_entries * part // n_parts, 0, n_rows)
    return first, first_at_least(row_start, n_entries * (part + 1) // n_parts, first, n_rows)


@hot
def end_of_batch(padded: Parted, first: int, last: int) -> int:
    """The rows from ``first`` up to this one stay in the fastest cache from loop to loop."""
    goal = int(np.int64(padded.row_start[first])) + BATCH
    return first_at_least(padded.row_start, goal, first + 1, min(last, first + BATCH))


def threads_for(padded: Parted, runner: Runner) -> Runner | None:
    """None stands for one thread, whose loops can then be compiled whole."""
    return runner if min(padded.n_parts, runner.threads) > 1 else None


@jitable
def sum_parts(
    task: Callable[[Rows, Job, int], float], padded: Rows, job: Job, threads: Runner | None
) -> float:
    """Add up ``task(padded, job, part)`` in the order of the parts. Kernels give no threads."""
    whole = 0.0
    if threads is None:
        for part in range(padded.n_parts):
            whole += task(padded, job, part)
    else:
        for term in threads.together(functools.partial(task, padded, job), range(padded.n_parts)):
            whole += term
    return whole
