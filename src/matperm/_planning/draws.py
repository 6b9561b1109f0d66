"""Draws for the blocks that the quick pass left: exact ones where they fit the budget."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.forecast import Forecast
from matperm._algorithms.exact.jobs import draw_all
from matperm._algorithms.exact.settings import Exact
from matperm._algorithms.mcmc.draws import draw_by_chain, least_drawing_seconds
from matperm._algorithms.method import OpenBlock
from matperm._algorithms.smc.budget import shares_of
from matperm._errors import BudgetError
from matperm._kernels.arrays import Indices
from matperm._planning.estimate_settings import Budgeted
from matperm._planning.schedule import Schedule, schedule
from matperm._planning.settings import Auto
from matperm._problem.blocks import Block
from matperm._runtime.batches import side_by_side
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


def draw_blocks(
    method: Budgeted | Exact,
    blocks: Sequence[OpenBlock],
    size: int,
    seeds: Sequence[int],
    runner: Runner,
) -> list[Drawn]:
    if isinstance(method, Exact):
        return [Drawn(columns, True) for columns in draw_all(method, blocks, size, seeds, runner)]
    # All the draws must be made in any case, so exact ones may cost as much as the others would.
    seconds = max(
        method.seconds, sum(least_drawing_seconds(opened.block, size) for opened in blocks)
    )
    exact, left, overrun = (
        schedule(blocks, seconds, draws=size) if isinstance(method, Auto) else Schedule({}, seconds)
    )
    shares = shares_of(blocks)
    per_share = left / (np.delete(shares, list(exact)).sum() or 1)
    costs = [exact[k].seconds if k in exact else per_share * shares[k] for k in range(len(blocks))]
    limits = [cost * overrun if k in exact else cost for k, cost in enumerate(costs)]
    orders = [
        _Order(opened.block, size, seeds[k], exact.get(k), limits[k])
        for k, opened in enumerate(blocks)
    ]
    return side_by_side(_draw, orders, costs, runner)


def _draw(order: _Order, runner: Runner) -> Drawn:
    block, size, seed, exact, seconds = order
    if exact:
        with contextlib.suppress(BudgetError):
            return Drawn(exact.draw(np.random.SeedSequence(seed), runner, seconds), True)
        seconds /= 2
    return Drawn(draw_by_chain(block, size, seconds, seed, runner), False)
