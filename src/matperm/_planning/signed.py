"""The plan for signed entries: small matrices as they are, and the others split and scaled."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact.signed.pieces import pieces_of
from matperm._algorithms.exact.signed.sums import Batch, Values, product
from matperm._algorithms.exact.signed.walk import MODULAR, MOST_LINES
from matperm._errors import BudgetError, option
from matperm._kernels.arrays import Integers
from matperm._planning.batches import side_by_side
from matperm._planning.machine import PYTHON_BLOCK_SECONDS, seconds_of
from matperm._planning.steps import BlockError, describe_seconds
from matperm._problem.split import BadEntry
from matperm._runtime.work import Runner

# Repeats are written out to find the blocks, so this bounds the memory.
MOST_LINES_IN_ALL = 5000
# A balanced matrix's relative error seldom passes this, times the growth for each row.
_USUAL_ERROR, _USUAL_GROWTH = 5e-12, 1.35
# Scaling cannot help a matrix whose magnitudes are within this ratio.
_FLAT = 4.0


class Group(NamedTuple):
    members: Integers  # Their places in the whole stack
    batch: Batch


class _Split(NamedTuple):
    member: int
    pieces: list[Batch] | None


class _Limit:
    """The work of a call so far, against its limit."""

    def __init__(self, seconds: float, runner: Runner) -> None:
        self._allowed, self._runner, self._total = seconds, runner, 0.0

    def add(self, batches: Iterable[Batch], member: int) -> float:
        """Return their time on one core."""
        own = 0.0
        for batch in batches:
            own += seconds_of(batch.work)
            total, n = self._total + own, sum(batch.rows)
            if total > self._allowed or not batch.is_in_reach:
                total /= self._runner.slots
            if n > MOST_LINES:
                cause = f"a block has {n:,} rows with their repeats, past the limit of {MOST_LINES}"
                raise BlockError(member, BudgetError(cause))
            if total > self._allowed or not batch.is_in_reach:
                cause = (
                    f"with a {n} x {n} block, this would take at least {describe_seconds(total)}"
                )
                if batch.is_in_reach:
                    cause += f", past the limit of {self._allowed:g} s; lift the limit with "
                    cause += option(seconds=None)
                raise BlockError(member, BudgetError(cause))
        self._total += own
        return own


def solve(groups: Sequence[Group], found: Values, seconds: float, runner: Runner) -> None:
    """Fill in each member of ``found``. Whole numbers need only their values."""
    limit, small, splits = _Limit(seconds, runner), list[Group](), list[_Split]()
    costs: dict[bool, list[float]] = {False: [], True: []}

    def add_splits(group: Group, places: Iterable[int]) -> None:
        for place in places:
            if group.batch.kind != MODULAR and not np.isfinite(group.batch.matrices[place]).all():
                raise BadEntry
            splits.append(split := _Split(group.members[place], pieces_of(group.batch, place)))
            costs[False].append(limit.add(split.pieces or (), int(split.member)))

    for group in groups:
        # Splitting a matrix takes a little Python, and may not save as much.
        if seconds_of(group.batch.work) <= PYTHON_BLOCK_SECONDS * group.members.size:
            small.append(group)
            costs[True].append(limit.add([group.batch], int(group.members[-1])))
        else:
            add_splits(group, range(group.members.size))
    outcomes = _run_all(_run_batch, [group.batch for group in small], costs[True], runner)
    for group, outcome in zip(small, outcomes, strict=True):
        _put(
            found,
            slice(None) if group.members.size == found.values.size else group.members,
            outcome,
        )
        if group.batch.kind != MODULAR:
            add_splits(group, _doubtful(group.batch, outcome))
    outcomes = _run_all(_run_pieces, [split.pieces for split in splits], costs[False], runner)
    for split, outcome in zip(splits, outcomes, strict=True):
        _put(found, split.member, outcome)


def _run_all(task: Any, jobs: list[Any], costs: list[float], runner: Runner) -> list[Any]:
    if len(jobs) < 2 or len(jobs) < 2 * runner.slots:
        return [task(job, runner) for job in jobs]
    return side_by_side(task, jobs, costs, runner)


def _put(found: Values, members: Any, outcome: Sequence[Any]) -> None:
    for whole, part in zip(found, outcome, strict=False):
        whole[members] = part


def _run_batch(batch: Batch, runner: Runner) -> Sequence[NDArray[Any]]:
    with np.errstate(invalid="ignore"):
        return [batch.integers(runner)] if batch.kind == MODULAR else batch.floats(runner)


def _run_pieces(pieces: list[Batch] | None, runner: Runner) -> Sequence[Any]:
    if pieces is None:
        return 0, 0.0, 0.0
    if pieces[0].kind == MODULAR:
        return [math.prod(factor for piece in pieces for factor in piece.integers(runner))]
    return product(piece.floats(runner) for piece in pieces)


def _doubtful(batch: Batch, found: Any) -> list[int]:
    """The members whose errors are large, perhaps for want of splitting or scaling."""
    usual = min(_USUAL_ERROR * _USUAL_GROWTH ** sum(batch.rows), 1e-8)
    (places,) = (~(found.errors <= usual * np.abs(found.values))).nonzero()
    if not places.size:
        return []
    with np.errstate(over="ignore", invalid="ignore"):
        magnitudes = np.abs(batch.matrices[places])
        is_flat = magnitudes.max(axis=(1, 2)) < _FLAT * magnitudes.min(axis=(1, 2))
    return list(places[~(is_flat & np.isfinite(found.errors[places]))].tolist())
