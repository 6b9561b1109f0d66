"""Which blocks are answered exactly, by each kind of method, and the step that runs them."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

from matperm._algorithms.answers import Answer, Kind
from matperm._algorithms.interface import DRAWS, VALUE, Goal, OpenBlock
from matperm._errors import BudgetError
from matperm._kernels.machine import usable_bytes
from matperm._planning import machine, table
from matperm._planning.batches import side_by_side
from matperm._planning.budget import shares_of
from matperm._planning.forecast import Forecast, by_rank, forecast
from matperm._planning.limit import Limit
from matperm._planning.methods import Exactness
from matperm._planning.smc_costs import least_seconds
from matperm._planning.steps import REMEDY, BlockError, Call, Cost, Step
from matperm._problem.blocks import Block, slot_count
from matperm._runtime.work import Runner

# Within a budget, probes get this share of it, but no more than this many seconds.
_PROBE_SHARE, _MOST_PROBE_SECONDS = 0.08, 10.0
# Once probes that found nothing have taken this much of the budget, larger blocks get none.
_MOST_WASTE = 0.15
# A sparse block's forecast is a guess. Its run is given up at this multiple of its share.
_OVERRUN = 1.25
# A job that must be exact first searches for a better way, for this share of its time at most.
_SEARCH_SHARE, _LONGEST_SEARCH = 0.1, 120.0


class ExactPart(NamedTuple):
    step: Step
    seconds_left: float  # For the other blocks
    refusal: Callable[[float], str | None] | None = None


class _Run(NamedTuple):
    forecast: list[Forecast]  # It is taken out as it runs, so that tables are freed in turn.
    limit: float  # The seconds of work at which it stops
    is_required: bool = False  # Whether stopping is an error, or leaves the block to others


def plan_exact(call: Call, blocks: Sequence[OpenBlock], seconds: float) -> ExactPart:
    rules = {
        Exactness.ALWAYS: _all,
        Exactness.AFFORDABLE: _affordable,
        Exactness.CHEAP: _cheap,
        Exactness.NARROW: _narrow,
    }
    return rules[call.method.exactness](call, blocks, seconds)


def _all(call: Call, blocks: Sequence[OpenBlock], seconds: float) -> ExactPart:
    if call.goal.name == DRAWS and call.method.needs_hardware:
        raise ValueError("draws use neither a checkpoint nor a GPU; leave those settings out")
    limit = Limit(call, seconds)
    found = limit.forecasts(blocks)
    forecasts = list(found if call.is_dry else limit.enforce(blocks, found))
    runs = {place: _Run([chosen], limit.overrun, True) for place, chosen in enumerate(forecasts)}
    refusal = functools.partial(limit.objection, forecasts) if call.is_dry else None
    return ExactPart(_step(call, runs), 0.0, refusal)


def _affordable(call: Call, blocks: Sequence[OpenBlock], seconds: float) -> ExactPart:
    """Cheapest first, a block is exact if it fits in an equal part of what is left."""
    least = machine.PYTHON_BLOCK_SECONDS
    # The forecasts alone would take longer. Draws have no cheaper way, so they go on regardless.
    if not blocks or (len(blocks) > 1 and seconds < least * len(blocks) and not call.goal.draws):
        return ExactPart(_step(call, {}), seconds)
    forecasts, left = _forecasts_within(blocks, call.goal, seconds), seconds
    reachable = [k for k, chosen in enumerate(forecasts) if chosen.fits_memory]
    exact: dict[int, Forecast] = {}
    for k in sorted(reachable, key=lambda k: forecasts[k].seconds):
        # No other algorithm answers a block alone in less than the least time.
        if forecasts[k].seconds > max(left / (len(blocks) - len(exact)), least):
            break
        exact[k] = forecasts[k]
        left -= forecasts[k].seconds
    wasted = sum(chosen.searched for k, chosen in enumerate(forecasts) if k not in exact)
    overrun = _OVERRUN * max(1.0, seconds / max(seconds - left, 1e-9))
    runs = {k: _Run([chosen], overrun * chosen.seconds) for k, chosen in exact.items()}
    return ExactPart(_step(call, runs), max(left - wasted, left / 2, 0.0))


def _forecasts_within(blocks: Sequence[OpenBlock], goal: Goal, seconds: float) -> list[Forecast]:
    probe, shares = min(_PROBE_SHARE * seconds, _MOST_PROBE_SECONDS), shares_of(blocks).tolist()
    found, wasted = {}, 0.0
    for k in sorted(range(len(blocks)), key=shares.__getitem__):
        limit = shares[k] * seconds if wasted < _MOST_WASTE * seconds else 0.0
        found[k] = forecast(blocks[k], goal, shares[k] * probe, limit)
        wasted += found[k].searched if found[k].seconds > limit else 0.0
    return [found[k] for k in range(len(blocks))]


def bounds_seconds(opened: OpenBlock) -> float:
    return machine.BOUNDS_SECONDS + machine.BOUNDS_SECONDS_PER_SLOT * slot_count(opened.block)


def _cheap(call: Call, blocks: Sequence[OpenBlock], seconds: float) -> ExactPart:
    """A chain or a narrow band costs no more exactly than its bounds would."""

    def if_cheap(opened: OpenBlock, runner: Runner) -> _Run | None:
        limit = bounds_seconds(opened)
        chosen = forecast(opened, call.goal, limit / 8, limit)
        return _Run([chosen], 2 * limit) if chosen.seconds <= limit and chosen.fits_memory else None

    runs = side_by_side(if_cheap, blocks, list(map(bounds_seconds, blocks)), call.runner.local)
    return ExactPart(_step(call, {place: run for place, run in enumerate(runs) if run}), seconds)


def _narrow(call: Call, blocks: Sequence[OpenBlock], seconds: float) -> ExactPart:
    """A sparse block is exact if its tree costs less than the least estimate would.

    Other short cuts are not looked for, so that an estimate can still check them.
    """
    others = tuple(each.name for each in table.exact_algorithms(VALUE) if each.name != "tree")
    runs, left = {}, seconds
    for place, share in enumerate(shares_of(blocks).tolist() if blocks else ()):
        if call.goal.name == DRAWS or not _is_sparse((opened := blocks[place]).block):
            continue
        # The choice is made for the value, which asking for marginals must not change.
        limit = min(least_seconds(opened.block), share * seconds)
        chosen = forecast(opened, Goal(), limit / 8, limit, others)
        is_cheap = chosen.seconds <= limit
        left -= chosen.seconds if is_cheap else chosen.searched
        if is_cheap and call.goal.marginals:
            chosen = forecast(opened, call.goal, limit / 8, limit, others)
        if is_cheap and chosen.is_in_reach:
            runs[place] = _Run([chosen], 2 * max(limit, chosen.seconds))
    step, left = _step(call, runs), max(left, seconds / 2)

    def run() -> list[Answer | None]:
        return [answer and answer._replace(kind=Kind.ESTIMATE) for answer in step.run()]

    return ExactPart(step._replace(run=run), left)


def _is_sparse(block: Block) -> bool:
    return 2 * block.logs.size < block.row_unmatched.size * block.col_unmatched.size


def _step(call: Call, runs: dict[int, _Run]) -> Step:
    def run_all() -> list[Any]:
        seconds = _seconds_alone([run.forecast[0] for run in runs.values()], call)
        with call.goal.checkpoint.kept() if call.goal.checkpoint else contextlib.nullcontext():
            return side_by_side(_run, list(runs.values()), seconds, call.runner)

    costs = [Cost("exact", run.forecast[0].seconds, run.forecast[0].bytes) for run in runs.values()]
    return Step(list(runs), costs, run_all)


def _seconds_alone(forecasts: list[Forecast], call: Call) -> list[float]:
    """Each block's time on one worker; infinite for those that must run here, or should use all."""
    slots, room = call.runner.slots, usable_bytes() / 4 / call.runner.threads
    are_few = len(forecasts) < 2 * slots and not isinstance(call.runner.workers, Executor)

    def stays(chosen: Forecast) -> bool:
        is_shared = are_few and chosen.candidate.sharers(slots, slots) > 1
        return bool(is_shared or chosen.on_gpu or call.goal.checkpoint or chosen.bytes > room)

    return [math.inf if stays(chosen) else chosen.seconds for chosen in forecasts]


def _run(run: _Run, runner: Runner) -> Any:
    chosen = run.forecast.pop()
    try:
        chosen = _improved(chosen, run.limit) if run.is_required else chosen
        return chosen.run(runner, run.limit)
    except BudgetError as error:
        refusal = error
    except MemoryError:
        refusal = BudgetError("an exact answer ran out of memory; " + REMEDY)
    if run.is_required:
        raise BlockError(chosen.candidate.opened.member, refusal)
    return None


def _improved(chosen: Forecast, limit: float) -> Forecast:
    """A longer probe may find a better way for a sparse block, or for one that was probed."""
    opened, goal = chosen.candidate.opened, chosen.candidate.goal
    sharers = chosen.candidate.sharers(machine.USUAL_WORKERS, machine.USUAL_WORKERS)
    search = min(
        _SEARCH_SHARE * chosen.seconds / (1 if chosen.on_gpu else sharers), _LONGEST_SEARCH
    )
    if search <= chosen.searched or not (chosen.probed or _is_sparse(opened.block)):
        return chosen
    return min(chosen, forecast(opened, goal, search, limit), key=by_rank)
