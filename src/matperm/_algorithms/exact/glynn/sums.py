"""The sums in chunks: on threads, a cluster or a GPU, and with a checkpoint if there is one.

A sum holds all that a worker must know of it. Its fields, in order, are its key in a checkpoint.
"""

import math
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.dense import Shape, padded
from matperm._algorithms.exact.glynn import gpu, partial, signs, square
from matperm._algorithms.exact.glynn.checkpoint import Checkpoint, digest
from matperm._algorithms.exact.modular import group_size
from matperm._kernels.arrays import Floats
from matperm._runtime.work import Runner

# Chunks are long enough to hide a thread's overhead, and short enough for Ctrl-C.
_CHUNKS, _SHORTEST_CHUNK, _LONGEST_CHUNK = 24, 5e-4, 0.1


def _cut(n: int, seconds: float, value_seconds: float) -> range:
    """The first tile of each chunk; a chunk has ``step`` tiles, a power of two."""
    # A chunk of minors has more to set up and to add, so it is as many tiles as the value's.
    shortest = _SHORTEST_CHUNK * seconds / value_seconds
    each = min(max(seconds / _CHUNKS, shortest), _LONGEST_CHUNK)
    tiles = signs.tile_count(n)
    return range(0, tiles, max(1, tiles >> max(0, math.ceil(math.log2(seconds / each)))))


class SquareSum(NamedTuple):
    snapped: Floats  # n rows, ``padded(n)`` apart
    n: int
    minors: bool
    on_gpu: bool = False

    @property
    def chunks(self) -> range:
        if self.on_gpu:
            return range(gpu.chunk_count(self.n))
        return _cut(self.n, square.seconds(self.n, self.minors), square.seconds(self.n, False))

    def tiles(self, first: int) -> signs.Tiles:
        shape = Shape(self.n, self.n, padded(self.n))
        return signs.Tiles(self.snapped, shape, first, first + self.chunks.step)

    def share(self, first: int) -> Floats:
        """One chunk's share of the value, of the terms' magnitudes, and of any minors."""
        if self.on_gpu:
            return gpu.share(self.snapped.reshape(self.n, -1)[:, : self.n], first)
        sums = np.zeros(2 + self.minors * self.snapped.size)
        kernel = square.sum_minors if self.minors else square.sum_tiles
        kernel(self.tiles(first), square.new_tables(self.n, self.minors), sums)
        return sums


class PartialSum(NamedTuple):
    snapped: Floats
    shape: Shape
    unmatched_cols: Floats
    optional_rows: int
    minors: bool
    chunk_tiles: int

    @classmethod
    def of(cls, matrix: Floats, unmatched: partial.Unmatched, minors: bool) -> "PartialSum":
        """Each column is snapped to a grid of its own, since their sums differ."""
        shape = Shape(len(matrix), matrix.shape[1], padded(matrix.shape[1]))
        ceilings = np.ldexp(1.0, np.frexp(matrix.sum(axis=0))[1])
        snapped = np.zeros((shape.n_rows, shape.stride))
        snapped[:, : shape.n_cols] = (matrix + ceilings) - ceilings
        times = (partial.seconds(shape, unmatched.optional_rows, kind) for kind in (minors, False))
        return cls(snapped.ravel(), shape, *unmatched, minors, _cut(shape.n_rows, *times).step)

    @property
    def chunks(self) -> range:
        return range(0, signs.tile_count(self.shape.n_rows), self.chunk_tiles)

    def share(self, first: int) -> Floats:
        tiles = signs.Tiles(self.snapped, self.shape, first, first + self.chunk_tiles)
        unmatched = partial.Unmatched(self.unmatched_cols, self.optional_rows)
        sums = np.zeros(2 + self.minors * self.snapped.size)
        partial.sum_tiles(tiles, unmatched, partial.new_tables(self.shape, self.minors), sums)
        return sums


class ResidueSum(NamedTuple):
    residues: Floats  # Centred, and laid out like ``snapped``
    n: int
    minors: bool
    prime: int

    @property
    def chunks(self) -> range:
        return SquareSum(self.residues, self.n, False).chunks

    def share(self, first: int) -> Floats:
        group = group_size(np.abs(self.residues).reshape(self.n, -1).sum(axis=0).max() + 1)
        tiles = SquareSum(self.residues, self.n, False).tiles(first)
        tables = square.new_tables(self.n, False)
        return np.array([square.sum_residues(tiles, tables, float(self.prime), group)])


def add_up(
    whole: SquareSum | PartialSum | ResidueSum, runner: Runner, checkpoint: Checkpoint | None = None
) -> Floats:
    """Add the chunks' shares in order, with Kahan's compensation unless they are residues."""
    prime = whole.prime if isinstance(whole, ResidueSum) else 0
    done, running, chunks = 0, np.zeros(1 if prime else (2, 1)), whole.chunks
    if checkpoint:
        key = digest(*whole, len(chunks))
        done, running = checkpoint.recall(key, running)
    if not (isinstance(whole, SquareSum) and whole.on_gpu):
        shares = runner.map(whole.share, chunks[done:], "exact")
    elif isinstance(runner.workers, Executor):
        # The runner would keep a list of one chunk here, where there may be no GPU.
        shares = runner.map(whole.share, iter(chunks[done:]), "exact", max(len(chunks) - done, 2))
    else:
        shares = runner._replace(workers=1).map(whole.share, chunks[done:], "exact")
    for count, share in enumerate(shares, done + 1):
        running = (running + share) % prime if prime else _add_share(running, share)
        if checkpoint:
            checkpoint.note(key, count, running)
    return running if prime else running[0] - running[1]


def _add_share(running: Floats, share: Floats) -> Floats:
    """One step of Kahan's sum. The rows are the total, and what rounding has added to it."""
    total, excess = running
    term = share - excess
    new = total + term
    return np.array([new, (new - total) - term])
