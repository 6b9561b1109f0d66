"""Bounds for the blocks that the quick pass left."""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from matperm._algorithms.assignment.best import best_assignment
from matperm._algorithms.bounds.many import batches_of, bound_each, packed
from matperm._algorithms.bounds.proven import Ends, proven_bounds
from matperm._algorithms.exact.forecast import forecast
from matperm._algorithms.method import Answer, Kind
from matperm._algorithms.scaling.padded import pad_block
from matperm._errors import BudgetError
from matperm._problem.blocks import Block, slot_count
from matperm._runtime.batches import fill_in, map_batches, side_by_side
from matperm._runtime.work import Runner

# A block is cheap if its exact value costs about what its bounds would: a chain or a narrow band.
_EXACT_SECONDS = 3e-3
_EXACT_SECONDS_PER_SLOT = 3e-6
# The sweeps' limit. Only large geometric or nearly tied blocks come near it.
_WORK = 80_000_000
_WORK_PER_SLOT = 4000


def bound_blocks(blocks: Sequence[Block], runner: Runner) -> list[Answer]:
    exact = side_by_side(_solve_if_cheap, blocks, list(map(_cheap_seconds, blocks)), runner)
    return fill_in(exact, blocks, functools.partial(_bound_all, runner))


def _cheap_seconds(block: Block) -> float:
    return _EXACT_SECONDS + _EXACT_SECONDS_PER_SLOT * slot_count(block)


def _most_work(block: Block) -> int:
    return _WORK + _WORK_PER_SLOT * slot_count(block)


def _solve_if_cheap(block: Block, runner: Runner) -> Answer | None:
    limit = _cheap_seconds(block)
    option = forecast(block, probe=limit / 8, limit=limit)
    if option.seconds <= limit and option.fits_memory:
        with contextlib.suppress(BudgetError):
            return option.run(runner, limit=2 * limit)
    return None


def _bound_all(runner: Runner, blocks: list[Block]) -> list[Answer]:
    def one_by_one(others: list[Block]) -> list[Ends]:
        return side_by_side(_bound, others, list(map(_cheap_seconds, others)), runner)

    together = map_batches(_bound_batch, blocks, batches_of(dict(enumerate(blocks))), runner)
    return [
        ends.around(ends.lower, Kind.APPROXIMATION)
        for ends in fill_in(together, blocks, one_by_one)
    ]


def _bound(block: Block, runner: Runner) -> Ends:
    return proven_bounds(pad_block(block, best_assignment(block)), _most_work(block))


def _bound_batch(blocks: list[Block]) -> list[Ends]:
    return bound_each(
        packed(blocks), np.array(list(map(_most_work, blocks)), np.int64), np.empty(0)
    )
