"""Bounds for the blocks that the quick pass left."""

import contextlib
from collections.abc import Sequence

import numpy as np

from matperm._errors import BudgetError
from matperm._methods.belief.settings import Bethe
from matperm._methods.bounds.padded import pad_block
from matperm._methods.bounds.proven import proven_bounds
from matperm._methods.bounds.quick import batches_of, bound_each, packed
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
    costs = [_cheap_seconds(block) for block in plain]
    exact = side_by_side(_solve_if_cheap, plain, costs, runner)
    answers = {k: answer for k, answer in enumerate(exact) if answer}
    batches = batches_of(
        plain, [k for k in range(len(plain)) if k not in answers and not _is_long(plain[k])]
    )
    outcomes = runner.map(_bound_batch, [[plain[k] for k in batch] for batch in batches], "blocks")
    for batch, outcome in zip(batches, outcomes, strict=True):
        answers.update(zip(batch, outcome, strict=True))
    others = [k for k in range(len(plain)) if k not in answers]
    rest = side_by_side(_bound, [plain[k] for k in others], [costs[k] for k in others], runner)
    answers.update(zip(others, rest, strict=True))
    return [answers[k] for k in range(len(plain))]


def _cheap_seconds(block: Block) -> float:
    return _EXACT_SECONDS + _EXACT_SECONDS_PER_SLOT * slot_count(block)


def _sweep_seconds(block: Block) -> float:
    return _SECONDS + _SECONDS_PER_SLOT * slot_count(block)


def _is_long(block: Block) -> bool:
    return block.row_unmatched.size > _MANY_LINES


def _solve_if_cheap(block: Block, runner: Runner) -> Answer | None:
    limit = _cheap_seconds(block)
    option = forecast(block, probe=limit / 8, limit=limit)
    if option.seconds <= limit and option.fits_memory:
        with contextlib.suppress(BudgetError):
            return option.run(runner, limit=2 * limit)
    return None


def _bound(block: Block, runner: Runner) -> Answer:
    marginals = Bethe().solve_block(block).marginals if _is_long(block) else None
    return _between(*proven_bounds(pad_block(block), _sweep_seconds(block), marginals))


def _bound_batch(blocks: list[Block]) -> list[Answer]:
    seconds = np.array([_sweep_seconds(block) for block in blocks])
    return [_between(*ends) for ends in bound_each(packed(blocks), seconds, np.empty(0)).tolist()]


def _between(lower: float, upper: float) -> Answer:
    return Answer(lower, Solver.BETHE, 0.0, upper - lower)
