"""Many separate works, most of them too short to be worth a chunk of their own."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from matperm._kernels.interrupts import stop_if_abandoned
from matperm._runtime.work import SERIAL, Runner

Work = TypeVar("Work")
Outcome = TypeVar("Outcome")

# Works with less time than this run side by side. Others run in turn, each on all the workers.
BRIEF_SECONDS = 0.5
_BATCH_SECONDS = 0.05


def fill_in(
    outcomes: Sequence[Outcome | None],
    works: Sequence[Work],
    function: Callable[[list[Work]], Iterable[Outcome]],
) -> list[Outcome]:
    """Give ``function`` the works that have no outcome yet, all together."""
    left = [work for work, outcome in zip(works, outcomes, strict=True) if outcome is None]
    late = iter(function(left) if left else ())
    return [next(late) if outcome is None else outcome for outcome in outcomes]


def cut_batches(costs: Mapping[int, float], room: float) -> list[list[int]]:
    """Group the places, in order, so that each group costs about ``room``."""
    batch_of = dict(zip(costs, itertools.accumulate(costs.values()), strict=True))
    return [list(batch) for _, batch in itertools.groupby(costs, lambda k: batch_of[k] // room)]


def map_batches(
    function: Callable[[list[Work]], Iterable[Outcome]],
    works: Sequence[Work],
    batches: list[list[int]],
    runner: Runner,
) -> list[Outcome | None]:
    """Each batch lists places in ``works``. Those in no batch get None."""
    outcomes: list[Outcome | None] = [None] * len(works)
    results = runner.map(function, [[works[k] for k in batch] for batch in batches], "blocks")
    places, flat = itertools.chain.from_iterable(batches), itertools.chain.from_iterable(results)
    for place, outcome in zip(places, flat, strict=True):
        outcomes[place] = outcome
    return outcomes


def side_by_side(
    function: Callable[[Work, Runner], Outcome],
    works: Sequence[Work],
    seconds: Sequence[float],
    runner: Runner,
) -> list[Outcome]:
    """Run ``function`` on each work: brief ones in batches on the workers, and long ones here."""
    brief = {k: cost for k, cost in enumerate(seconds) if cost < BRIEF_SECONDS and len(works) > 1}
    batches = cut_batches(brief, _BATCH_SECONDS)
    done: list[Any] = map_batches(functools.partial(_run_batch, function), works, batches, runner)
    return [done[k] if k in brief else function(work, runner) for k, work in enumerate(works)]


def _run_batch(function: Callable[[Work, Runner], Outcome], works: list[Work]) -> list[Outcome]:
    outcomes = []
    for work in works:
        stop_if_abandoned()
        outcomes.append(function(work, SERIAL))
    return outcomes
