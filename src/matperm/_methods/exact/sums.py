"""Glynn's sum in chunks: on threads, a cluster or a GPU, and with a checkpoint if there is one."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import NamedTuple, TypeVar

import numpy as np

from matperm._methods.exact import glynn, gpu
from matperm._methods.exact.balance import Dense, Shape, padded
from matperm._methods.exact.checkpoint import Checkpoint, digest
from matperm._runtime.arrays import Floats
from matperm._runtime.work import Runner

Share = TypeVar("Share")

# Chunks are long enough to hide a thread's overhead, and short enough for Ctrl-C.
_CHUNKS, _SHORTEST_CHUNK, _LONGEST_CHUNK = 24, 5e-4, 0.1


class Venue(NamedTuple):
    """Where sums run, and where they keep their place."""

    device: str = "cpu"
    checkpoint: Checkpoint | None = None

    def takes_gpu(self, n: int, only_value: bool) -> bool:
        return self.device == "cuda" and only_value and n >= gpu.SMALLEST

    def add_up(
        self,
        name: Iterable[object],
        chunks: range,
        shares_of: Callable[[range], Iterable[Share]],
        add: Callable[[Floats, Share], Floats],
        start: Floats,
    ) -> Floats:
        """Add the chunks' shares in order. ``name`` holds all else that the shares depend on."""

        def totals_after(total: Floats, left: range) -> Iterable[Floats]:
            return itertools.islice(
                itertools.accumulate(shares_of(left), add, initial=total), 1, None
            )

        if self.checkpoint:
            return self.checkpoint.resume(digest(*name, len(chunks)), chunks, start, totals_after)
        return functools.reduce(add, shares_of(chunks), start)


PLAIN = Venue()


class GlynnSum(NamedTuple):
    """One sum over sign patterns: all that a worker, a device or a checkpoint must know of it."""

    snapped: Floats  # n rows, ``padded(n)`` apart
    n: int
    minors: bool

    @property
    def chunks(self) -> range:
        """The first tile of each chunk; a chunk has ``chunks.step`` tiles, a power of two."""
        seconds = glynn.seconds(self.n, self.minors)
        # A chunk of minors has more to set up and to add, so it is as many tiles as the value's.
        shortest = _SHORTEST_CHUNK * seconds / glynn.seconds(self.n, False)
        each = min(max(seconds / _CHUNKS, shortest), _LONGEST_CHUNK)
        tiles = glynn.tile_count(self.n)
        return range(0, tiles, max(1, tiles >> max(0, math.ceil(math.log2(seconds / each)))))

    def share(self, first: int) -> Floats:
        """One chunk's share of the value, of the terms' magnitudes, and of any minors."""
        sums = np.zeros(2 + self.minors * self.n * padded(self.n))
        kernel = glynn.sum_minors if self.minors else glynn.sum_tiles
        tables = glynn.new_tables(self.n, self.minors)
        kernel(self.snapped, self.n, first, first + self.chunks.step, tables, sums)
        return sums


class GpuSum(GlynnSum):
    """The same sum, without minors, in chunks that suit a GPU."""

    @property
    def chunks(self) -> range:
        return range(gpu.chunk_count(self.n))

    def share(self, first: int) -> Floats:
        return gpu.share(self.snapped.reshape(self.n, -1)[:, : self.n], first)


def _add_share(running: Floats, share: Floats) -> Floats:
    """One step of Kahan's sum. The rows are the total, and what rounding has added to it."""
    total, excess = running
    term = share - excess
    new = total + term
    return np.array([new, (new - total) - term])


def glynn_sums(
    shape: Shape, dense: Dense, minors: bool, runner: Runner, venue: Venue = PLAIN
) -> Floats:
    """The value of a balanced matrix, the sum of its terms' magnitudes, and any minors."""
    on_gpu = venue.takes_gpu(shape.n_rows, not minors)
    kind = GpuSum if on_gpu else GlynnSum
    whole = kind(np.empty(shape.n_rows * shape.stride), shape.n_rows, minors)
    glynn.snap(shape, dense.entries, whole.snapped)
    if on_gpu and not isinstance(runner.workers, Executor):
        runner = runner._replace(workers=1)

    def shares_of(chunks: range) -> Iterable[Floats]:
        # The runner keeps a list of one chunk here, where there may be no GPU.
        is_lone = on_gpu and len(chunks) == 1
        return runner.map(whole.share, iter(chunks) if is_lone else chunks, "exact")

    total, excess = venue.add_up(
        (*whole, on_gpu), whole.chunks, shares_of, _add_share, np.zeros((2, 1))
    )
    sums: Floats = total - excess
    return sums
