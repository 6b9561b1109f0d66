"""Many separate blocks, most of them too brief to be worth a chunk of their own."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from matperm._algorithms.interface import OpenBlock
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._planning.machine import BATCH_SECONDS, BRIEF_SECONDS
from matperm._problem.blocks import Blocks, selected, slot_count
from matperm._runtime.work import SERIAL, Runner

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

# A compiled loop takes blocks of at most this many slots, since larger ones hide Python's overhead.
_MOST_SLOTS = 30_000
# Fewer blocks than this are not worth compiling the loop.
_FEWEST_BLOCKS = 8
_SLOTS_PER_BATCH = 50_000


def _cut(costs: Mapping[int, float], room: float) -> list[list[int]]:
    """Group the places, in order, so that each group costs about ``room``."""
    so_far = dict(zip(costs, itertools.accumulate(costs.values()), strict=True))
    return [list(batch) for _, batch in itertools.groupby(costs, lambda k: so_far[k] // room)]


def compiled_batches(blocks: Mapping[int, OpenBlock]) -> list[list[int]]:
    """The places of those blocks that a compiled loop should take, a batch at a time."""
    sizes = {place: slot_count(opened.block) for place, opened in blocks.items()}
    small = {place: slots for place, slots in sizes.items() if slots <= _MOST_SLOTS}
    return _cut(small, _SLOTS_PER_BATCH) if len(small) >= _FEWEST_BLOCKS else []


def view_of(batch: Sequence[OpenBlock]) -> Blocks:
    """The form that a compiled loop takes. It shares the blocks' memory."""
    return selected(batch[0].source, [opened.index for opened in batch])


def side_by_side(
    function: Callable[[Job, Runner], Outcome],
    jobs: Sequence[Job],
    seconds: Sequence[float],
    runner: Runner,
) -> list[Outcome]:
    """Run brief jobs in batches on the workers, and long ones in turn, each on all the workers."""
    brief = {k: cost for k, cost in enumerate(seconds) if cost < BRIEF_SECONDS and len(jobs) > 1}
    batches = [[jobs[k] for k in batch] for batch in _cut(brief, BATCH_SECONDS)]
    outcomes = runner.map(functools.partial(_run_batch, function), batches, "blocks")
    done = dict(zip(brief, itertools.chain.from_iterable(outcomes), strict=True))
    return [done[k] if k in done else function(job, runner) for k, job in enumerate(jobs)]


def _run_batch(function: Callable[[Job, Runner], Outcome], jobs: list[Job]) -> list[Outcome]:
    outcomes = []
    for job in jobs:
        stop_if_abandoned()
        outcomes.append(function(job, SERIAL))
    return outcomes
