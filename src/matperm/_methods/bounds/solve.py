"""Bounds for the blocks that the quick pass left."""

import contextlib
from collections.abc import Sequence

from matperm._errors import BudgetError
from matperm._methods.belief.settings import Bethe
from matperm._methods.bounds.padded import pad_block
from matperm._methods.bounds.proven import proven_bounds
from matperm._methods.estimate.budget import side_by_side
from matperm._methods.exact.forecast import forecast
from matperm._methods.method import Answer, OpenBlock, Solver
from matperm._problem.blocks import Block, slot_count
from matperm._runtime.work import Runner

# A block is cheap if its exact value costs about what its bounds would: a chain or a narrow band.
_EXACT_SECONDS = 3e-3
_EXACT_SECONDS_PER_SLOT = 3e-6
# The sweeps' limit. Only large geometric or nearly tied blocks come near it.
_SECONDS = 0.2
_SECONDS_PER_SLOT = 1e-5
# Past this size, belief propagation's own accelerated sweeps are worth a try as well.
_MANY_LINES = 5000


def bound_blocks(blocks: Sequence[OpenBlock], runner: Runner) -> list[Answer]:
    plain = [opened.block for opened in blocks]
    return side_by_side(_bound, plain, [_cheap_seconds(block) for block in plain], runner)


def _cheap_seconds(block: Block) -> float:
    return _EXACT_SECONDS + _EXACT_SECONDS_PER_SLOT * slot_count(block)


def _bound(block: Block, runner: Runner) -> Answer:
    limit = _cheap_seconds(block)
    option = forecast(block, probe=limit / 8, limit=limit)
    if option.fits_memory and option.seconds <= limit:
        with contextlib.suppress(BudgetError):
            return option.run(runner, limit=2 * limit)
    is_long = block.row_unmatched.size > _MANY_LINES
    marginals = Bethe().solve_block(block).marginals if is_long else None
    seconds = _SECONDS + _SECONDS_PER_SLOT * slot_count(block)
    lower, upper = proven_bounds(pad_block(block), seconds, marginals)
    return Answer(lower, Solver.BETHE, 0.0, upper - lower)
