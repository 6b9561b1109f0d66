"""What the Markov chain costs, and how much of a task's time its set-up may take."""

import math

import numpy as np

from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.mcmc.chain import STEPS_PER_ROUND
from matperm._algorithms.mcmc.ensemble import COPIES, Ensemble
from matperm._algorithms.scaling.renumbering import mean_span
from matperm._planning import machine
from matperm._problem.blocks import Block, slot_count

# Scaling stops sooner if it converges, as it does on all but very long or very large blocks.
SCALING_SHARE = 1 / 8
# The first copies walk two windows, and all of them walk at least two more.
_FEWEST_WALKS = 3 * COPIES
# The distant start is found on the padded block, which is split and renumbered already.
_DISTANT_PASSES = 1 / 3
# The cache holds this many columns however they are scattered.
_FEW_COLUMNS = 30_000


def assignment_seconds(block: Block, passes: float = 1.0) -> float:
    """With this share of the passes over the entries that split, assign and pad a block."""
    slots, lines = slot_count(block), max(block.row_unmatched.size, block.col_unmatched.size)
    work = {"assigned slot": passes * slots, "assigned row": lines}
    # The searches read only the best few entries of a long row, and the rest are read in order.
    return machine.seconds_of(work) * machine.slowdown(min(slots, machine.LONG_LINE * lines))


def sweeps_allowed(block: Block, seconds: float) -> int:
    """The scaling's work in this time."""
    seconds /= machine.sweep_slowdown(slot_count(block))
    return machine.whole_allowance("scaling update", seconds)


def sweeps_seconds(block: Block, work: int) -> float:
    return machine.seconds_of({"scaling update": work}) * machine.sweep_slowdown(slot_count(block))


def padded_cols(block: Block) -> int:
    short, long = sorted((block.row_unmatched, block.col_unmatched), key=len)
    return long.size + int(np.count_nonzero(short > -np.inf))


def round_seconds(opened: OpenBlock, is_annealing: bool = False) -> float:
    """A worm stays among few columns if each row's lie close together, once they are renumbered."""
    is_large = padded_cols(opened.block) > _FEW_COLUMNS
    in_use = 4 * mean_span(opened.padded) if is_large else math.inf
    return most_round_seconds(opened.block, in_use, is_annealing)


def most_round_seconds(block: Block, in_use: float = math.inf, is_annealing: bool = False) -> float:
    """For worms that stay among at most so many columns. It needs no best assignment."""
    n_cols = padded_cols(block)
    step = machine.chain_step_seconds(block.logs.size, min(n_cols, in_use))
    return STEPS_PER_ROUND * n_cols * (step + machine.SECONDS_PER["annealing step"] * is_annealing)


def walk_seconds(block: Block) -> float:
    """To start a walk, and to read its tally."""
    slots = slot_count(block)
    work = {"chain walk": 1, "chain walk slot": slots * machine.sweep_slowdown(slots)}
    return machine.seconds_of(work | {"chain step": STEPS_PER_ROUND * padded_cols(block)})


def ensemble_setup_seconds(block: Block, walks: int = _FEWEST_WALKS) -> float:
    """Its table, its distant start and the starts of its walks, without the scaling."""
    slots = slot_count(block)
    table = machine.seconds_of({"chain table slot": slots}) * machine.slowdown(slots)
    return table + assignment_seconds(block, _DISTANT_PASSES) + walks * walk_seconds(block)


def spent_on(ensemble: Ensemble, opened: OpenBlock) -> float:
    setup = ensemble_setup_seconds(opened.block, ensemble.walks)
    scaling = sweeps_seconds(opened.block, ensemble.scaling_work)
    return setup + scaling + ensemble.rounds * round_seconds(opened)
