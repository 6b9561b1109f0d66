"""The step that draws from the Markov chain, for blocks that get no exact draws."""

import functools
from collections.abc import Iterator, Sequence
from typing import cast

from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.mcmc.draws import draw_by_chain, least_drawing_seconds
from matperm._errors import BudgetError
from matperm._kernels.arrays import Indices
from matperm._planning.batches import side_by_side
from matperm._planning.budget import shares_of
from matperm._planning.steps import BlockError, Cost, Share, Step
from matperm._runtime.work import Runner


def least_seconds(blocks: Sequence[OpenBlock], size: int) -> float:
    return sum(least_drawing_seconds(opened.block, size) for opened in blocks)


def chain_steps(share: Share) -> Iterator[Step]:
    shares = shares_of(share.blocks)[share.places]
    seconds = (share.seconds / shares.sum() * shares).tolist()
    jobs, draw = (
        list(zip(share.own, seconds, strict=True)),
        functools.partial(_draw, share.call.goal.draws),
    )
    costs = [Cost("chain", each, 0.0) for each in seconds]
    yield Step(share.places, costs, lambda: side_by_side(draw, jobs, seconds, share.call.runner))


def _draw(size: int, job: tuple[OpenBlock, float], runner: Runner) -> Indices:
    opened, seconds = job
    try:
        return draw_by_chain(opened.block, size, seconds, cast(int, opened.seed.entropy), runner)
    except BudgetError as error:
        raise BlockError(opened.member, error) from None
