"""Whether an exact call fits its limit on the hardware in use. The clock decides only refusal."""

import collections
import functools
import timeit
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor

import numpy as np

from matperm._algorithms.exact.dense import padded
from matperm._algorithms.exact.glynn import gpu, square
from matperm._algorithms.exact.glynn.sums import SquareSum
from matperm._algorithms.interface import COUNT, MARGINALS, VALUE, Goal, OpenBlock
from matperm._errors import BudgetError
from matperm._kernels.lanes import WIDTH
from matperm._planning.forecast import PROBE_SECONDS, Forecast, forecast
from matperm._planning.machine import seconds_of
from matperm._planning.steps import NO_LIMIT, REMEDY, BlockError, Call, describe_seconds
from matperm._runtime.checkpoint import Checkpoint, digest

# A sparse run is stopped this many times past the limit, since its forecast is rough.
_OVERRUN = 2.0
# Any block may have this much probing, however many there are.
_SHORTEST_PROBE = 0.01
# This many blocks of one size predict the time of the others.
_SAMPLE = 32
# These words are part of the checkpoint format.
_AIMS = {VALUE: "a value", MARGINALS: "marginals", COUNT: "a count"}


def goal_on_hardware(call: Call) -> Goal:
    """Check the device, unless the work goes to an executor, and read the checkpoint."""
    device, path = call.method.device, call.method.checkpoint
    if device == "cuda" and not isinstance(call.runner.workers, Executor):
        gpu.require()
    job = f"{_AIMS[call.goal.name]} on {device}"
    checkpoint = Checkpoint(path, digest(*call.problem), job, WIDTH) if path else None
    return call.goal._replace(device=device, checkpoint=checkpoint)


class Limit:
    """The seconds that one call may take, and the workers that it has."""

    def __init__(self, call: Call, seconds: float) -> None:
        self._goal, self._allowed, runner = call.goal, seconds, call.runner
        self._workers = runner.local.slots, runner.slots
        self._cards, self._is_remote = runner.cards, runner.is_remote
        self.overrun = _OVERRUN * seconds  # The work at which a run gives up

    def forecasts(self, blocks: Sequence[OpenBlock]) -> Iterator[Forecast]:
        probe = PROBE_SECONDS
        for opened in blocks:
            chosen = forecast(opened, self._goal, max(probe, _SHORTEST_PROBE), self.overrun)
            probe -= chosen.searched
            yield chosen

    def enforce(
        self, blocks: Sequence[OpenBlock], forecasts: Iterable[Forecast]
    ) -> Iterator[Forecast]:
        """Pass the forecasts on, and raise a ``BlockError`` as soon as they go past a limit."""
        counts, total = collections.Counter(map(_size, blocks)), 0.0
        times: dict[tuple[int, int], list[float]] = {}
        for opened, chosen in zip(blocks, forecasts, strict=True):
            total += (seconds := self._predict(chosen))
            (alike := times.setdefault(_size(opened), [])).append(seconds)
            to_come = counts[_size(opened)] - _SAMPLE if len(alike) == _SAMPLE else 0
            predicted = total + (to_come and to_come * sum(alike) / _SAMPLE)
            if predicted > self._allowed or not chosen.is_in_reach:
                cause = f"for an exact answer, {chosen.describe(seconds)}"
                if chosen.is_in_reach and len(blocks) > 1:
                    in_all = sum(counts[size] * np.mean(some) for size, some in times.items())
                    how = "about" if len(times) == len(counts) else "at least"
                    cause += f", and with {len(blocks) - 1} others {how} {describe_seconds(in_all)}"
                refusal = BudgetError(self._refusal(cause, chosen.is_in_reach))
                raise BlockError(opened.member, refusal)
            yield chosen

    def objection(self, forecasts: Sequence[Forecast], quick_seconds: float) -> str | None:
        """Why these blocks, after so much quick work, would be refused. Nothing is timed."""
        for chosen in forecasts:
            if not chosen.is_in_reach:
                return self._refusal(chosen.describe(self._shared(chosen)), False)
        total = quick_seconds / self._workers[1] + sum(map(self._shared, forecasts))
        cause = f"it would take about {describe_seconds(total)} on all cores"
        return self._refusal(cause, True) if total > self._allowed else None

    def _refusal(self, cause: str, is_for_time: bool) -> str:
        if not is_for_time:
            return f"{cause}; " + REMEDY
        cause += f", past the limit of {self._allowed:g} s; "
        return cause + REMEDY + ", or lift the limit with " + NO_LIMIT

    def _shared(self, chosen: Forecast) -> float:
        """The model's time with these workers."""
        if chosen.parts:
            return chosen.probed + sum(map(self._shared, chosen.parts.values()))
        sharers = self._cards if chosen.on_gpu else chosen.candidate.sharers(*self._workers)
        return chosen.seconds / sharers

    def _predict(self, chosen: Forecast) -> float:
        """That time at this machine's speed, where it may matter."""
        seconds = self._shared(chosen)
        if chosen.on_gpu:
            # Cards for games have a sixty-fourth of the model's double precision, or less.
            is_timed = seconds > self._allowed / 200 and not self._is_remote
            return seconds * _gpu_slowness() if is_timed else seconds
        # A probe's guess is too rough to gain from timing.
        is_timed = seconds > self._allowed / 20 and not chosen.probed
        return seconds * _slowness() if is_timed else seconds


def _size(opened: OpenBlock) -> tuple[int, int]:
    return opened.block.row_unmatched.size, opened.block.col_unmatched.size


def _time_of(whole: SquareSum, repeats: int) -> float:
    return min(timeit.repeat(lambda: whole.share(0), number=1, repeat=repeats)) * whole.n_chunks


@functools.cache
def _slowness(n: int = 22) -> float:
    """The time of a short Glynn sum here, over the model's."""
    modelled = seconds_of({"glynn multiplication": square.multiplications(n, False, WIDTH)})
    return _time_of(SquareSum(np.zeros(n * padded(n)), n, False), 8) / modelled


@functools.cache
def _gpu_slowness(n: int = 31) -> float:
    return _time_of(SquareSum(np.zeros(n * n), n, False, on_gpu=True), 2) / seconds_of(gpu.work(n))
