"""Near-exact draws from the Markov chain, for blocks that exact draws cannot reach."""

import functools
import math

import numpy as np

from matperm._algorithms.assignment.best import best_assignment
from matperm._algorithms.mcmc.chain import Chain, Walker, make_chain, round_seconds
from matperm._algorithms.scaling.padded import Padded, pad_block
from matperm._kernels.arrays import Indices
from matperm._kernels.random import draw_seeds
from matperm._problem.blocks import FREE, Block, slot_count
from matperm._runtime.work import Runner

# Rounds between draws. In one round, an entry of a dense block moves about three times, and the
# slowest pairs of a geometric one about once in ten.
_FEWEST_ROUNDS, _MOST_ROUNDS = 24, 256
_MOST_BURN_IN = 512
# A turnover is the rounds in which every row changes its column. This many are ample.
_TURNOVERS_PER_DRAW, _TURNOVERS_PER_BURN_IN = 8, 32
_CHUNK_SECONDS = 0.25
_FEWEST_DRAWS_PER_BURN_IN = 8


def least_drawing_seconds(block: Block, size: int) -> float:
    n_lines = block.row_unmatched.size + block.col_unmatched.size
    return (_MOST_BURN_IN + size * _FEWEST_ROUNDS) * round_seconds(slot_count(block), n_lines // 2)


def draw_by_chain(block: Block, size: int, seconds: float, seed: int, runner: Runner) -> Indices:
    """``[draw, row]``: a column of the block, or FREE. More ``seconds`` space the draws wider."""
    padded, rng = pad_block(block, best_assignment(block)), np.random.default_rng(seed)
    cost = round_seconds(padded.logs.size, padded.n_cols)
    chain = make_chain(padded, max(seconds / 8, _MOST_BURN_IN * cost))
    turnover = _turnover(padded, Walker(chain, seed, _TURNOVERS_PER_DRAW))
    affordable = int(0.7 * seconds / (cost * size))
    rounds = max(min(affordable, _TURNOVERS_PER_DRAW * turnover), _FEWEST_ROUNDS)
    burn_in = min(_TURNOVERS_PER_BURN_IN * turnover, _MOST_BURN_IN)
    step = math.ceil(max(_CHUNK_SECONDS / cost, _FEWEST_DRAWS_PER_BURN_IN * burn_in) / rounds)
    counts = [min(step, size - first) for first in range(0, size, step)]
    chunks = list(zip(counts, draw_seeds(rng, len(counts)), strict=True))
    parts = runner.map(functools.partial(_draw, chain, burn_in, rounds), chunks, "draws")
    return np.concatenate([_columns(block, owners) for owners in parts])


def _turnover(padded: Padded, walker: Walker) -> int:
    start = walker.held.copy()
    is_unmoved, rounds = start < padded.pool_start, 0
    while is_unmoved.any() and _TURNOVERS_PER_DRAW * rounds < _MOST_ROUNDS:
        walker.walk(1)
        is_unmoved, rounds = is_unmoved & (walker.held == start), rounds + 1
    return rounds


def _draw(chain: Chain, burn_in: int, rounds: int, chunk: tuple[int, int]) -> Indices:
    count, seed = chunk
    walker, owners = Walker(chain, seed, burn_in), np.empty((count, chain.start.size), np.int32)
    for draw in owners:
        walker.walk(rounds)
        draw[:] = walker.owner
    return owners


def _columns(block: Block, owners: Indices) -> Indices:
    """From each padded column's row. Those rows are the block's shorter side, and the pool."""
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    if n_cols < n_rows:
        return np.where(owners[:, :n_rows] < n_cols, owners[:, :n_rows], FREE)
    columns = np.full((len(owners), n_rows + 1), FREE, np.int32)
    np.put_along_axis(columns, owners[:, :n_cols], np.arange(n_cols), axis=1)
    return columns[:, :n_rows]
