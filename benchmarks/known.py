"""Matrices past the reach of enumeration whose permanents are known in other ways."""

import math
import os
from pathlib import Path

import numpy as np
from scipy import io, sparse
from scipy.sparse import linalg

from benchmarks.families import Dense
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.scaling.beliefs import NEAR_BETHE
from matperm._algorithms.scaling.padded import scaled_logs
from matperm._algorithms.split import split
from matperm._problem.blocks import Block
from matperm._problem.problem import problem_of
from matperm._problem.weights import WeightsLike, as_weights


def log_tilings(rows: int, cols: int) -> float:
    """The log permanent of ``board(rows, cols)``, by Kasteleyn's product."""
    across, down = (4 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1)) ** 2 for n in (rows, cols))
    return float(np.log(across[:, None] + down).sum() / 4)


def board_marginals(rows: int, cols: int) -> Dense:
    """Each domino's probability, from the inverse of Kasteleyn's matrix."""
    across, down = (np.eye(n, k=1) + np.eye(n, k=-1) for n in (cols, rows))
    grid = np.kron(np.eye(rows), across) + 1j * np.kron(down, np.eye(cols))
    black = np.indices((rows, cols)).sum(axis=0).ravel() % 2 == 0
    signed = grid[black][:, ~black]
    return np.abs(signed * np.linalg.inv(signed).T)


def planar_marginals(kasteleyn: sparse.csr_array) -> sparse.csr_array:
    """``K * inv(K).T``. Any scaling gives the same, but a poor one loses every digit."""
    opened = largest_open_block(abs(kasteleyn))
    padded, (beliefs, _) = opened.padded, opened.scale(NEAR_BETHE, 1e-4, 10**10)
    scaled = kasteleyn.sorted_indices()
    weights = padded.by_slot(np.exp(scaled_logs(padded, beliefs.scaling)), scaled.nnz)
    scaled.data = np.sign(scaled.data) * weights
    inverse = linalg.splu(scaled.tocsc()).solve(np.eye(scaled.shape[0]))
    return sparse.csr_array(scaled * inverse.T)


def log_derangements(n: int) -> float:
    """The log permanent of ``1 - eye(n)``, for n of 20 or more."""
    return math.lgamma(n + 1) - 1


def coprime(n: int) -> Dense:
    numbers = np.arange(1, n + 1)
    return 1.0 * (np.gcd.outer(numbers, numbers) == 1)


def data_folder() -> Path | None:
    folder = os.environ.get("MATPERM_TEST_DATA")
    return Path(folder) if folder else None


def quasars(folder: Path) -> Dense:
    """Efron and Petrosian's truncated luminosities: which value each quasar could have shown."""
    path = folder / "applications" / "Quasars.csv"
    value, lower, upper = np.loadtxt(path, delimiter=",", skiprows=1).T
    return 1.0 * ((lower[:, None] <= value) & (value <= upper[:, None]))


def pattern(folder: Path, name: str) -> sparse.csr_array:
    """The nonzeros of a matrix from the SuiteSparse collection."""
    (path,) = (folder / "large").glob(f"{name}.mtx*")
    return sparse.csr_array(sparse.csr_array(io.mmread(path)) != 0)


def largest_open_block(weights: WeightsLike) -> OpenBlock | None:
    """For running one method's own algorithm where the public calls would answer exactly."""
    blocks = split(problem_of(as_weights(weights)))
    return OpenBlock(blocks, blocks.spans["n_entries"].argmax()) if blocks.spans.size else None


def largest_block(weights: WeightsLike) -> Block | None:
    return opened.block if (opened := largest_open_block(weights)) else None
