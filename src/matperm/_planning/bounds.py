"""The steps that give proven bounds to the blocks that are not cheap to answer exactly."""

import itertools
from collections.abc import Iterator

import numpy as np

from matperm._algorithms.answers import Answer, Kind
from matperm._algorithms.bounds.many import bound_each
from matperm._algorithms.bounds.proven import Ends, proven_bounds
from matperm._algorithms.interface import OpenBlock
from matperm._kernels.arrays import Integers
from matperm._planning import machine
from matperm._planning.batches import compiled_batches, side_by_side, view_of
from matperm._planning.exact import bounds_seconds
from matperm._planning.steps import Cost, Share, Step
from matperm._problem.blocks import Blocks, slot_count
from matperm._runtime.work import Runner

# Sweeps stop at this many updates. Only large geometric or nearly tied blocks come near it.
_MOST_UPDATES, _MOST_UPDATES_PER_SLOT = 80_000_000, 4000


def bounds_steps(share: Share) -> Iterator[Step]:
    blocks, runner = share.blocks, share.call.runner
    batches = compiled_batches({place: blocks[place] for place in share.places})
    together = list(itertools.chain.from_iterable(batches))
    alone = sorted(set(share.places) - set(together))

    def run_together() -> Iterator[Answer]:
        chunks = [_chunk([blocks[place] for place in batch]) for batch in batches]
        return itertools.chain.from_iterable(runner.map(_bound_batch, chunks, "blocks"))

    def run_alone() -> list[Answer]:
        jobs = [blocks[place] for place in alone]
        return side_by_side(_bound, jobs, list(map(bounds_seconds, jobs)), runner)

    yield Step(together, [_cost(blocks[place]) for place in together], run_together)
    yield Step(alone, [_cost(blocks[place]) for place in alone], run_alone)


def _cost(opened: OpenBlock) -> Cost:
    size = machine.PROPAGATION_BYTES_PER_SLOT * slot_count(opened.block)
    return Cost("bounds", bounds_seconds(opened), size)


def _allowance(opened: OpenBlock) -> int:
    return _MOST_UPDATES + _MOST_UPDATES_PER_SLOT * slot_count(opened.block)


def _chunk(batch: list[OpenBlock]) -> tuple[Blocks, Integers]:
    return view_of(batch), np.array(list(map(_allowance, batch)), np.int64)


def _bound_batch(chunk: tuple[Blocks, Integers]) -> list[Answer]:
    return list(map(_as_answer, bound_each(*chunk, np.empty(0))))


def _bound(opened: OpenBlock, runner: Runner) -> Answer:
    return _as_answer(proven_bounds(opened.padded, _allowance(opened), None, opened.runner))


def _as_answer(ends: Ends) -> Answer:
    return ends.around(ends.lower, Kind.APPROXIMATION)
