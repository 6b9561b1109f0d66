"""Draws for the blocks that the quick pass left: exact ones where they fit the budget."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from matperm._errors import BudgetError
from matperm._methods.auto.schedule import Schedule, overrun_factor, schedule
from matperm._methods.estimate.budget import shares_of, side_by_side
from matperm._methods.estimate.draws import draw_by_chain, least_seconds
from matperm._methods.estimate.random import draw_seeds
from matperm._methods.exact.forecast import Forecast
from matperm._methods.exact.jobs import draw_all
from matperm._methods.exact.settings import Exact
from matperm._methods.method import OpenBlock
from matperm._problem.blocks import Block
from matperm._runtime.arrays import Indices
from matperm._runtime.work import Runner


class Drawn(NamedTuple):
    columns: Indices  # [draw, row]: a column of the block, or -1
    is_exact: bool


class _Order(NamedTuple):
    block: Block
    size: int
    seed: int
    exact: Forecast | None
    seconds: float  # At which an exact run gives up, and which the chain may use


def draw_exactly(
    method: Exact, blocks: Sequence[OpenBlock], size: int, rng: np.random.Generator, runner: Runner
) -> list[Drawn]:
    seeds = draw_seeds(rng, len(blocks)).tolist()
    return [Drawn(columns, True) for columns in draw_all(method, blocks, size, seeds, runner)]


def draw_within(
    blocks: Sequence[OpenBlock],
    size: int,
    seconds: float,
    rng: np.random.Generator,
    runner: Runner,
    try_exact: bool,
) -> list[Drawn]:
    # All the draws must be made in any case, so exact ones may cost as much as the others would.
    seconds = max(seconds, sum(least_seconds(opened.block, size) for opened in blocks))
    exact, left = schedule(blocks, seconds, draws=size) if try_exact else Schedule({}, seconds)
    overrun, shares = overrun_factor(exact, seconds), shares_of(blocks)
    others = sum(share for k, share in enumerate(shares) if k not in exact)
    orders, costs = [], []
    for k, seed in enumerate(draw_seeds(rng, len(blocks)).tolist()):
        option = exact.get(k)
        costs.append(option.seconds if option else left * shares[k] / others)
        limit = overrun * costs[k] if option else costs[k]
        orders.append(_Order(blocks[k].block, size, seed, option, limit))
    return side_by_side(_draw, orders, costs, runner)


def _draw(order: _Order, runner: Runner) -> Drawn:
    block, size, seed, exact, seconds = order
    if exact:
        with contextlib.suppress(BudgetError):
            return Drawn(exact.draw(np.random.SeedSequence(seed), runner, seconds), True)
        seconds /= 2
    return Drawn(draw_by_chain(block, size, seconds, seed, runner), False)
