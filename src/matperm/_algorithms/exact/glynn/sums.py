"""The sums in chunks: on threads, a cluster or a GPU, and with a checkpoint if there is one.

A sum holds all that a worker must know of it. Its ``width`` is that of the vectors for which it is
cut, and it differs from this machine's when a checkpoint comes from another. Chunk k has the same
terms at any width, since the last rows' signs tell the chunks apart.
"""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple, Self

import numpy as np

from matperm._algorithms.exact.dense import Shape, padded
from matperm._algorithms.exact.glynn import gpu, partial, signs, square
from matperm._algorithms.exact.modular import group_size
from matperm._kernels.arrays import Floats
from matperm._kernels.lanes import WIDTH
from matperm._runtime.checkpoint import Checkpoint, digest
from matperm._runtime.work import Runner

# Chunks are long enough to hide a thread's overhead, and short enough for Ctrl-C. Checkpoints count
# chunks, so these numbers are part of their format and must not change.
_USUAL_CHUNKS, _LONGEST_OVER_SHORTEST = 24, 200
_MOST_MULTIPLICATIONS, _MOST_COEFFICIENT_UPDATES = 1e10 / 13, 1e9 / 3


def _chunk_count(n: int, work: float, value_work: float, longest: float) -> int:
    """A power of two, given the work of a sum over n rows' signs and that of its value alone."""
    # A chunk of minors has more to set up and to add, so it is as many tiles as the value's.
    shortest = longest / _LONGEST_OVER_SHORTEST * work / value_work
    each = min(max(work / _USUAL_CHUNKS, shortest), longest)
    return min(1 << max(0, math.ceil(math.log2(work / each))), signs.tile_count(n))


def _tiles(entries: Floats, shape: Shape, chunk: int, n_chunks: int) -> signs.Tiles:
    step = signs.tile_count(shape.n_rows) // n_chunks
    return signs.Tiles(entries, shape, chunk * step, (chunk + 1) * step)


def _at_width(entries: Floats, shape: Shape, width: int) -> tuple[Floats, Shape]:
    """The matrix as a machine with vectors of this width lays it out."""
    other = np.zeros((shape.n_rows, math.ceil(shape.n_cols / width) * width))
    other[:, : shape.n_cols] = entries.reshape(shape.n_rows, -1)[:, : shape.n_cols]
    return other.ravel(), shape._replace(stride=other.shape[1])


class SquareSum(NamedTuple):
    entries: Floats  # n rows, ``padded(n)`` apart, on the grid of ``square.snap``
    n: int
    minors: bool
    on_gpu: bool = False
    width: int = WIDTH

    @property
    def shape(self) -> Shape:
        return Shape(self.n, self.n, padded(self.n))

    @property
    def n_chunks(self) -> int:
        if self.on_gpu:
            return gpu.chunk_count(self.n)
        work = square.multiplications(self.n, self.minors, self.width)
        value_work = square.multiplications(self.n, False, self.width)
        return _chunk_count(self.n, work, value_work, _MOST_MULTIPLICATIONS)

    @property
    def key(self) -> str:
        """Its name in a checkpoint."""
        entries, _ = _at_width(self.entries, self.shape, self.width)
        return digest(entries, self.n, self.minors, self.on_gpu, self.n_chunks)

    def share(self, chunk: int) -> Floats:
        """One chunk's share of the value, of the terms' magnitudes, and of any minors."""
        if self.on_gpu:
            return gpu.share(self.entries.reshape(self.n, -1)[:, : self.n], chunk)
        sums = np.zeros(2 + self.minors * self.entries.size)
        kernel = square.sum_minors if self.minors else square.sum_tiles
        tiles = _tiles(self.entries, self.shape, chunk, self.n_chunks)
        kernel(tiles, square.new_tables(self.n, self.minors), sums)
        return sums


class PartialSum(NamedTuple):
    entries: Floats
    shape: Shape
    unmatched: partial.Unmatched
    minors: bool
    n_chunks: int
    width: int

    @classmethod
    def of(cls, matrix: Floats, unmatched: partial.Unmatched, minors: bool, width: int) -> Self:
        """Each column is snapped to a grid of its own, since their sums differ."""
        shape = Shape(len(matrix), matrix.shape[1], padded(matrix.shape[1]))
        ceilings = np.ldexp(1.0, np.frexp(matrix.sum(axis=0))[1])
        snapped = np.zeros((shape.n_rows, shape.stride))
        snapped[:, : shape.n_cols] = (matrix + ceilings) - ceilings
        work = partial.coefficient_updates(shape, unmatched.optional_rows, minors, width)
        value_work = partial.coefficient_updates(shape, unmatched.optional_rows, False, width)
        n_chunks = _chunk_count(shape.n_rows, work, value_work, _MOST_COEFFICIENT_UPDATES)
        return cls(snapped.ravel(), shape, unmatched, minors, n_chunks, width)

    @property
    def key(self) -> str:
        matrix = _at_width(self.entries, self.shape, self.width)
        tiles = signs.tile_count(self.shape.n_rows) * WIDTH // self.width // self.n_chunks
        return digest(*matrix, *self.unmatched, self.minors, tiles, self.n_chunks)

    def share(self, chunk: int) -> Floats:
        tiles = _tiles(self.entries, self.shape, chunk, self.n_chunks)
        sums = np.zeros(2 + self.minors * self.entries.size)
        partial.sum_tiles(tiles, self.unmatched, partial.new_tables(self.shape, self.minors), sums)
        return sums


class ResidueSum(NamedTuple):
    residues: Floats  # Centred on 0
    shape: Shape
    prime: int
    width: int

    @property
    def n_chunks(self) -> int:
        work = square.multiplications(self.shape.n_rows, False, self.width)
        return _chunk_count(self.shape.n_rows, work, work, _MOST_MULTIPLICATIONS)

    @property
    def key(self) -> str:
        residues, _ = _at_width(self.residues, self.shape, self.width)
        return digest(residues, self.shape.n_rows, False, self.prime, self.n_chunks)

    def share(self, chunk: int) -> Floats:
        n = self.shape.n_rows
        group = group_size(np.abs(self.residues).reshape(n, -1).sum(axis=0).max() + 1)
        tiles = _tiles(self.residues, self.shape, chunk, self.n_chunks)
        total = square.sum_residues(tiles, square.new_tables(n, False), float(self.prime), group)
        return np.array([total])


def _minors_at_width(running: Floats, shape: Shape, width: int) -> Floats:
    """Kahan's two rows, with any minors in them laid out for vectors of this width."""
    if running.shape[1] <= 2:
        return running
    return np.array([np.append(row[:2], _at_width(row[2:], shape, width)[0]) for row in running])


def add_up(
    whole: SquareSum | PartialSum, runner: Runner, checkpoint: Checkpoint | None = None
) -> Floats:
    """Add the chunks' shares in order, with Kahan's compensation."""
    key, done, running = "", 0, np.zeros((2, 1))
    if checkpoint:
        done, running = checkpoint.recall(key := whole.key, running)
        running = _minors_at_width(running, whole.shape, WIDTH)
    for count, share in enumerate(_shares(whole, done, runner), done + 1):
        running = add_share(running, share)
        if checkpoint:
            is_native = whole.width == WIDTH
            stored = running if is_native else _minors_at_width(running, whole.shape, whole.width)
            checkpoint.note(key, count, stored)
    total: Floats = running[0] - running[1]
    return total


def add_residues(whole: ResidueSum, runner: Runner, checkpoint: Checkpoint | None) -> int:
    key, done, running = "", 0, np.zeros(1)
    if checkpoint:
        done, running = checkpoint.recall(key := whole.key, running)
    shares = runner.map(whole.share, range(done, whole.n_chunks), "exact")
    for count, share in enumerate(shares, done + 1):
        running = (running + share) % whole.prime
        if checkpoint:
            checkpoint.note(key, count, running)
    return int(running[0])


def _shares(whole: SquareSum | PartialSum, first: int, runner: Runner) -> Iterator[Floats]:
    chunks = range(first, whole.n_chunks)
    if not getattr(whole, "on_gpu", False):
        return runner.map(whole.share, chunks, "exact")
    if isinstance(runner.workers, Executor):
        # The runner would run a single chunk here, where there may be no GPU.
        return runner.map(whole.share, iter(chunks), "exact", max(len(chunks), 2))
    return runner._replace(workers=1).map(whole.share, chunks, "exact")


def add_share(running: Iterable[Floats], share: Floats) -> Floats:
    """One step of Kahan's sum. The rows are the total, and what rounding has added to it."""
    total, excess = running
    term = share - excess
    new = total + term
    return np.array([new, (new - total) - term])
