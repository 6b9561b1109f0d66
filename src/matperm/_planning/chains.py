"""What the Markov chain costs, and how much of a task's time its set-up may take."""

import numpy as np

from matperm._algorithms.mcmc.chain import STEPS_PER_ROUND
from matperm._algorithms.mcmc.ensemble import COPIES, Ensemble
from matperm._planning import machine
from matperm._problem.blocks import Block, slot_count

# Scaling stops sooner if it converges, as it does on all but very long or very large blocks.
SCALING_SHARE = 1 / 8
# The first copies walk two windows, and all of them walk at least two more.
_FEWEST_WALKS = 3 * COPIES
# A smaller table stays in the cache. The share is from timings on a board of 100,000 rows.
_FEWEST_ENTRIES_TO_MISS, _LEAST_SHARE_IN_USE = 20_000, 1 / 16


def assignment_seconds(block: Block) -> float:
    lines = max(block.row_unmatched.size, block.col_unmatched.size)
    return machine.seconds_of({"assigned slot": slot_count(block), "assigned row": lines})


def padded_cols(block: Block) -> int:
    short, long = sorted((block.row_unmatched, block.col_unmatched), key=len)
    return long.size + int(np.count_nonzero(short > -np.inf))


def _entries_in_use(block: Block) -> float:
    """A worm stays in one part of the table if each row's columns lie close together."""
    if block.logs.size < _FEWEST_ENTRIES_TO_MISS:
        return block.logs.size
    widths = block.cols[block.row_start[1:] - 1] - block.cols[block.row_start[:-1]]
    share = 2 * float(widths.mean()) / block.col_unmatched.size
    return block.logs.size * min(max(share, _LEAST_SHARE_IN_USE), 1.0)


def round_seconds(block: Block, is_annealing: bool = False) -> float:
    step = machine.chain_step_seconds(_entries_in_use(block), padded_cols(block))
    step += machine.SECONDS_PER["annealing step"] * is_annealing
    return STEPS_PER_ROUND * padded_cols(block) * step


def ensemble_setup_seconds(block: Block) -> float:
    """Its table and its distant start, without the scaling."""
    work = {"chain table slot": slot_count(block), "chain walk": _FEWEST_WALKS}
    return machine.seconds_of(work) + assignment_seconds(block)


def spent_on(ensemble: Ensemble, block: Block) -> float:
    scaling = machine.seconds_of({"scaling update": ensemble.scaling_work})
    return ensemble_setup_seconds(block) + scaling + ensemble.rounds * round_seconds(block)
