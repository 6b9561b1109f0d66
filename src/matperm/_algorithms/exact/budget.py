"""Whether a job fits its limits on the hardware in use. The clock decides only refusal."""

import collections
import functools
import math
import timeit
from collections.abc import Sequence

import numpy as np

from matperm._algorithms.exact.dense import padded
from matperm._algorithms.exact.forecast import PROBE_SECONDS, Forecast, describe_seconds, forecast
from matperm._algorithms.exact.glynn import gpu, square
from matperm._algorithms.exact.glynn.sums import SquareSum
from matperm._algorithms.exact.offer import NO_LIMIT, REMEDY, Goal, Offer
from matperm._algorithms.method import BlockError, OpenBlock
from matperm._errors import BudgetError
from matperm._problem.blocks import Block
from matperm._runtime.work import Runner

# A sparse run is stopped this many times past the limit, since its forecast is rough.
_OVERRUN = 2.0
# Past the first probes, a tree is searched for at this share of the time that the job may take.
_SEARCH_SHARE = 0.1
_LONGEST_SEARCH = 120.0
# Any block may have this much probing, however many there are.
_SHORTEST_PROBE = 0.01
# This many blocks of one size foretell the time of the others.
_SAMPLE = 32


class Budget:
    """The seconds that one call may take, and the workers that it has."""

    def __init__(self, seconds: float | None, runner: Runner) -> None:
        self._allowed = math.inf if seconds is None else seconds
        self._workers = runner.local.slots, runner.slots
        self._cards, self._is_remote = runner.cards, runner.is_remote
        self.limit = _OVERRUN * self._allowed  # The work at which a run gives up

    def afford(self, blocks: Sequence[OpenBlock], goals: Sequence[Goal]) -> list[Forecast]:
        """A forecast for each block. Raises a ``BlockError`` as soon as they pass a limit."""
        forecasts, total, probe = [], 0.0, PROBE_SECONDS
        counts = collections.Counter(_size(block) for block, _, _ in blocks)
        times: dict[tuple[int, int], list[float]] = {}
        for (block, member, _), goal in zip(blocks, goals, strict=True):
            chosen = forecast(block, goal, max(probe, _SHORTEST_PROBE), self.limit)
            seconds = self._predict(chosen.offer)
            total, probe = total + seconds, probe - chosen.probed
            (alike := times.setdefault(_size(block), [])).append(seconds)
            to_come = counts[_size(block)] - _SAMPLE if len(alike) == _SAMPLE else 0
            foretold = total + (to_come and to_come * sum(alike) / _SAMPLE)
            is_for_time = seconds < math.inf and chosen.fits_memory
            if foretold > self._allowed or not is_for_time:
                cause = f"for an exact answer, {chosen.describe(seconds)}"
                if is_for_time and len(blocks) > 1:
                    in_all = sum(counts[size] * np.mean(some) for size, some in times.items())
                    how = "about" if len(times) == len(counts) else "at least"
                    cause += f", and with {len(blocks) - 1} others {how} {describe_seconds(in_all)}"
                raise BlockError(member, BudgetError(self._refusal(cause, is_for_time)))
            search = min(_SEARCH_SHARE * seconds, _LONGEST_SEARCH)
            if search > chosen.probed and _may_improve(chosen.offer):
                again = forecast(block, goal, search, self.limit)
                chosen = min(chosen, again, key=lambda option: option.offer.rank)
            forecasts.append(chosen)
        return forecasts

    def objection(self, forecasts: Sequence[Forecast], quick_seconds: float) -> str | None:
        """Why these blocks, after so much quick work, would be refused. Nothing is timed."""
        for chosen in forecasts:
            if chosen.seconds == math.inf or not chosen.fits_memory:
                return self._refusal(chosen.describe(self._shared(chosen.offer)), False)
        total = quick_seconds / self._workers[1] + sum(self._shared(f.offer) for f in forecasts)
        cause = f"it would take about {describe_seconds(total)} on all cores"
        return self._refusal(cause, True) if total > self._allowed else None

    def _refusal(self, cause: str, is_for_time: bool) -> str:
        if not is_for_time:
            return f"{cause}; " + REMEDY
        return (
            f"{cause}, past the limit of {self._allowed:g} s; "
            + REMEDY
            + ", or lift the limit with "
            + NO_LIMIT
        )

    def _shared(self, offer: Offer) -> float:
        """The model's time with these workers."""
        if offer.parts:
            return offer.probed + sum(map(self._shared, offer.parts))
        return offer.seconds / (self._cards if offer.on_gpu else offer.sharers(*self._workers))

    def _predict(self, offer: Offer) -> float:
        """That time at this machine's speed, where it may matter."""
        seconds = self._shared(offer)
        if offer.on_gpu:
            # Cards for games have a sixty-fourth of the model's double precision, or less.
            is_timed = seconds > self._allowed / 200 and not self._is_remote
            return seconds * _gpu_slowness() if is_timed else seconds
        # A probe's guess is too rough to gain from timing.
        return (
            seconds * _slowness() if seconds > self._allowed / 20 and not offer.probed else seconds
        )


def _size(block: Block) -> tuple[int, int]:
    return block.row_unmatched.size, block.col_unmatched.size


def _may_improve(offer: Offer) -> bool:
    """Whether a longer probe could find a better way."""
    return offer.probed > 0 or 2 * offer.block.logs.size < math.prod(_size(offer.block))


def _time_of(whole: SquareSum, repeats: int) -> float:
    return min(timeit.repeat(lambda: whole.share(0), number=1, repeat=repeats)) * len(whole.chunks)


@functools.cache
def _slowness(n: int = 22) -> float:
    """The time of a short Glynn sum here, over the model's."""
    return _time_of(SquareSum(np.zeros(n * padded(n)), n, False), 8) / square.seconds(n, False)


@functools.cache
def _gpu_slowness(n: int = 31) -> float:
    return _time_of(SquareSum(np.zeros(n * n), n, False, on_gpu=True), 2) / gpu.seconds(n)
