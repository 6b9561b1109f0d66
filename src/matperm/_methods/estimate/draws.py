"""Near-exact draws from the Markov chain, for blocks that exact draws cannot reach."""

import functools
import math

import numpy as np

from matperm._methods.bounds.padded import entry_rows, pad_block
from matperm._methods.estimate.chain import Chain, Walker, make_chain, round_seconds
from matperm._methods.estimate.random import draw_seeds
from matperm._problem.blocks import Block, slot_count
from matperm._problem.structure import FREE
from matperm._runtime.arrays import Indices
from matperm._runtime.work import Runner

# Rounds between draws. In one round, an entry of a dense block moves about three times, and the
# slowest pairs of a geometric one about once in ten.
_FEWEST_ROUNDS, _MOST_ROUNDS = 24, 256
_BURN_IN = 512
_CHUNK_SECONDS = 0.25
_FEWEST_DRAWS_PER_BURN_IN = 8


def _round_seconds(block: Block) -> float:
    n_lines = block.row_unmatched.size + block.col_unmatched.size
    return round_seconds(slot_count(block), n_lines // 2)


def least_seconds(block: Block, size: int) -> float:
    return (_BURN_IN + size * _FEWEST_ROUNDS) * _round_seconds(block)


def draw_by_chain(block: Block, size: int, seconds: float, seed: int, runner: Runner) -> Indices:
    """``[draw, row]``: a column of the block, or FREE. More ``seconds`` space the draws wider."""
    padded = pad_block(block)
    cost = round_seconds(padded.logs.size, padded.n_cols)
    rounds = int(min(max(0.7 * seconds / (cost * size), _FEWEST_ROUNDS), _MOST_ROUNDS))
    step = math.ceil(max(_CHUNK_SECONDS / cost, _FEWEST_DRAWS_PER_BURN_IN * _BURN_IN) / rounds)
    counts = [min(step, size - first) for first in range(0, size, step)]
    chunks = list(zip(counts, draw_seeds(np.random.default_rng(seed), len(counts)), strict=True))
    chain = make_chain(padded, max(seconds / 8, _BURN_IN * cost))
    n_rows, n_entries = block.row_unmatched.size, block.logs.size
    # Entries that are no pair of the block are written to one row more.
    slots = np.where((padded.slots >= 0) & (padded.slots < n_entries), padded.slots, n_entries)
    rows = np.append(entry_rows(block.row_start), n_rows)[slots]
    cols = np.append(block.cols, FREE)[slots]
    columns, first = np.full((size, n_rows + 1), FREE, np.int32), 0
    for held in runner.map(functools.partial(_draw, chain, rounds), chunks, "draws"):
        np.put_along_axis(columns[first : first + len(held)], rows[held], cols[held], axis=1)
        first += len(held)
    return columns[:, :n_rows]


def _draw(chain: Chain, rounds: int, chunk: tuple[int, int]) -> Indices:
    count, seed = chunk
    walker, held = Walker(chain, seed, _BURN_IN), np.empty((count, chain.start.size), np.int32)
    for draw in held:
        walker.walk(rounds)
        draw[:] = walker.held
    return held
