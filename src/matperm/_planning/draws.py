"""The step that draws from the Markov chain, for blocks that get no exact draws."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.mcmc.draws import draw
from matperm._algorithms.mcmc.ensemble import SHORTEST_WINDOW, Ensemble, rounds_through
from matperm._errors import BudgetError, option
from matperm._kernels.arrays import Indices
from matperm._planning.batches import side_by_side
from matperm._planning.budget import shares_of
from matperm._planning.chains import most_round_seconds, round_seconds, sweeps_allowed
from matperm._planning.steps import BlockError, Cost, Share, Step
from matperm._problem.blocks import Blocks, block_at
from matperm._runtime.work import Runner

# Draws have no cheaper way, so burn-in may always go on to a window of this many rounds.
_ALWAYS_ALLOWED = rounds_through(256)
# On the benchmark families, burn-in usually ends at this window, and draws are half as far apart.
_USUAL_WINDOW = 64
_SCALING_SHARE = 0.25
# This many draws leave a variance with a standard error of 10%.
_FEWEST_FOR_MOMENTS = 200
# Draws with this many choices in all take about half a gigabyte as a sparse matrix.
_MOST_CHOICES = 2e7


def least_seconds(blocks: Sequence[OpenBlock], size: int) -> float:
    rounds = rounds_through(_USUAL_WINDOW) + size * _USUAL_WINDOW / 2
    return rounds * sum(round_seconds(opened) for opened in blocks)


def affordable_draws(blocks: Blocks, method: Any) -> int:
    """For moments: enough to bring a variance within ``rtol``, if time and memory allow."""
    spans = range(blocks.spans.size)
    each = _USUAL_WINDOW / 2 * sum(most_round_seconds(block_at(blocks, index)) for index in spans)
    lines = (blocks.spans["n_rows"] + blocks.spans["n_cols"]).sum()
    most = min(8 / method.rtol**2, method.seconds / each, _MOST_CHOICES / lines)
    return max(int(most), _FEWEST_FOR_MOMENTS)


def chain_steps(share: Share) -> Iterator[Step]:
    shares = shares_of(share.blocks)[share.places]
    seconds = (share.seconds / shares.sum() * shares).tolist()
    jobs = list(zip(share.own, seconds, strict=True))
    task = functools.partial(draw_by_chain, share.call.goal.draws, share.seconds)
    costs = [Cost("chain", each, 0.0) for each in seconds]
    yield Step(share.places, costs, lambda: side_by_side(task, jobs, seconds, share.call.runner))


def draw_by_chain(
    size: int, budget: float, job: tuple[OpenBlock, float], runner: Runner
) -> Indices:
    """``[draw, row]``: a column of the block, or FREE. The job is a block and its seconds."""
    (opened, seconds), block = job, job[0].block
    price = round_seconds(opened)
    rounds = max(seconds / price, size * SHORTEST_WINDOW, _ALWAYS_ALLOWED)
    work = sweeps_allowed(block, _SCALING_SHARE * rounds * price)
    ensemble = Ensemble(opened, work, np.random.default_rng(opened.seed), runner)
    if (held := draw(ensemble, size, rounds)) is None:
        # The block has only its share of the call's budget.
        more = float(f"{4 * budget * rounds * price / seconds:.1g}")
        error = BudgetError(
            f"the Markov chain has not mixed on a block of {block.row_unmatched.size:,} x "
            f"{block.col_unmatched.size:,} in {rounds * price:.2g} s of work, so its draws could "
            "be biased; allow more, as with " + option(f"Auto(seconds={more:g})", seconds=more)
        )
        raise BlockError(opened.member, error)
    return opened.padded.columns(block, held)
