"""Every form of input, and awkward shapes, each at a tiny, a usual and a ten-times size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse

from benchmarks import families
from matperm import Weights


class Form(NamedTuple):
    make: Callable[[Generator, int], object]
    sizes: tuple[int, int, int]


def ring(rng: Generator, n: int) -> sparse.csr_array:
    """Each row may take its own column or the one on either side."""
    rows = np.repeat(np.arange(n), 3)
    return sparse.csr_array((rng.random(3 * n) + 0.1, (rows, (rows + np.tile([-1, 0, 1], n)) % n)))


def dense_row(rng: Generator, n: int) -> sparse.csr_array:
    return sparse.vstack([rng.random((1, n)), families.regular(rng, n)[1:]], format="csr")


def tiny_blocks(rng: Generator, count: int) -> sparse.csr_array:
    places = np.arange(count + 1)
    return sparse.bsr_array((rng.random((count, 3, 3)), places[:-1], places)).tocsr()


def underflow(rng: Generator, n: int) -> Weights:
    """Two frames of particles with no cut-off: all but a few logs in a row are below -700."""
    before = rng.random((n, 2)) * np.sqrt(n)
    after = rng.permutation(before + 0.1 * rng.standard_normal((n, 2)))
    return Weights(-50 * ((before[:, None] - after) ** 2).sum(axis=-1), log=True)


def scene(rng: Generator, tracks: int) -> Weights:
    matrix, missed = families.scene(rng, tracks, density=0.05)
    return Weights(sparse.csr_array(matrix), unmatched_rows=missed, unmatched_cols=1)


def staircase(rng: Generator, n: int) -> np.ndarray:
    """Truncated data: each row may take a window of the columns."""
    return np.triu(np.tril(np.ones((n, n)), 1 + n // 10), -1 - n // 20)


def planar(rng: Generator, n: int) -> sparse.csr_array:
    """A weighted board of about n rows, half as long again as it is wide."""
    width = 2 * round(np.sqrt(n / 3))
    board = families.board(width, round(2 * n / width))
    board.data *= rng.random(board.nnz) + 0.5
    return board


def few_zeros(rng: Generator, n: int) -> np.ndarray:
    """Ones, less two random permutations."""
    return 1 - families.regular(rng, n, 2).toarray()


FORMS = {
    "dense": Form(families.uniform, (6, 100, 1000)),
    "log": Form(lambda rng, n: Weights(3 * rng.standard_normal((n, n)), log=True), (6, 100, 1000)),
    "rectangular": Form(lambda rng, n: rng.random((n, 3 * n // 2)), (4, 100, 1000)),
    "partial": Form(
        lambda rng, n: Weights(rng.random((n, n)), unmatched_rows=0.5, unmatched_cols=0.1),
        (6, 100, 1000),
    ),
    "stacked": Form(lambda rng, count: rng.random((count, 10, 10)), (3, 1000, 10_000)),
    "sparse": Form(families.regular, (10, 1000, 10_000)),
    "particles": Form(lambda rng, n: families.particles(rng, n, 0.45), (10, 1000, 10_000)),
    "scene": Form(scene, (10, 300, 3000)),
    "thin": Form(lambda rng, n: rng.random((5, n)), (20, 5000, 50_000)),
    "dense row": Form(dense_row, (10, 1000, 10_000)),
    "tiny blocks": Form(tiny_blocks, (3, 10_000, 100_000)),
    "underflow": Form(underflow, (10, 100, 1000)),
    "ring": Form(ring, (10, 10_000, 100_000)),
    "ties": Form(lambda rng, n: np.ones((n, n)), (6, 100, 1000)),
    "rank one": Form(lambda rng, n: np.outer(rng.random(n), rng.random(n)), (6, 100, 1000)),
    "staircase": Form(staircase, (10, 100, 1000)),
    "planar": Form(planar, (12, 1000, 10_000)),
    "few zeros": Form(few_zeros, (6, 100, 1000)),
}
