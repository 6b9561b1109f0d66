"""The plan for signed entries: small matrices as they are, and the others split and scaled."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact.modular import balanced_product
from matperm._algorithms.exact.signed.pieces import Pieces
from matperm._algorithms.exact.signed.sums import Batch, Values, product
from matperm._algorithms.exact.signed.walk import MODULAR, MOST_LINES
from matperm._errors import BudgetError, option
from matperm._kernels.arrays import Integers
from matperm._planning.batches import side_by_side
from matperm._planning.machine import PYTHON_BLOCK_SECONDS, seconds_of
from matperm._planning.steps import BlockError, describe_seconds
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
    pieces: Pieces
    batches: list[tuple[Batch, Integers | None]]  # Those that are not scaled have their indices.
    seconds: float


class _Limit:
    """The work of a call so far, against its limit."""

    def __init__(self, seconds: float, runner: Runner) -> None:
        self._allowed, self._runner, self._total = seconds, runner, 0.0

    def add(self, batch: Batch, member: int) -> float:
        """Return its time on one core."""
        self._total += (own := seconds_of(batch.work))
        # Counting an executor's workers can be slow, so it waits until one core is not enough.
        fits = self._total <= self._allowed or self._total <= self._allowed * self._runner.slots
        if fits and batch.is_in_reach:
            return own
        n, time = sum(batch.rows), describe_seconds(self._total / self._runner.slots)
        cause = f"with a {n} x {n} block, this would take at least {time}"
        if batch.is_in_reach:
            cause += f", past the limit of {self._allowed:g} s; lift the limit with "
            cause += option(seconds=None)
        raise BlockError(member, BudgetError(cause))


def _is_small(batch: Batch) -> bool:
    """Splitting or scaling a matrix takes a little Python, and may not save as much."""
    return seconds_of(batch.work) <= PYTHON_BLOCK_SECONDS * len(batch.matrices)


def _split(matrix: Any, member: int, limit: _Limit) -> _Split:
    """Small blocks of one size go together, so that they pay no Python for each."""
    pieces = Pieces(matrix)
    if not pieces.is_feasible:
        return _Split(member, pieces, [], 0.0)
    if (n := pieces.sizes.max(initial=0)) > MOST_LINES:
        cause = f"a block has {n:,} rows with their repeats, past the limit of {MOST_LINES}"
        raise BlockError(member, BudgetError(cause))
    batches, seconds = [], 0.0
    for batch, indices in _batches(pieces):
        batches.append((batch, indices))
        seconds += limit.add(batch, member)
    return _Split(member, pieces, batches, seconds)


def _batches(pieces: Pieces) -> Iterator[tuple[Batch, Integers | None]]:
    if (forced := pieces.forced()).matrices.size:
        yield forced, None
    for size in np.unique(pieces.sizes).tolist():
        indices = np.flatnonzero(pieces.sizes == size)
        if _is_small(pieces.stack(indices[:1])):
            yield pieces.stack(indices), indices
        else:
            yield from ((pieces.scaled(index), None) for index in indices.tolist())


def solve(groups: Sequence[Group], found: Values, seconds: float, runner: Runner) -> None:
    """Fill in each member of ``found``. Whole numbers need only their values."""
    limit, small, costs = _Limit(seconds, runner), list[Group](), list[float]()
    splits: list[_Split] = []

    def add_splits(group: Group, places: Iterable[int]) -> None:
        matrices, rows, cols, _ = group.batch
        for place in places:
            matrix = matrices[place].repeat(rows, axis=0).repeat(cols, axis=1)
            splits.append(_split(matrix, int(group.members[place]), limit))

    for group in groups:
        if _is_small(group.batch):
            small.append(group)
            costs.append(limit.add(group.batch, int(group.members[-1])))
        else:
            add_splits(group, range(group.members.size))
    outcomes = _run_all(_run_batch, [group.batch for group in small], costs, runner)
    for group, outcome in zip(small, outcomes, strict=True):
        _put(
            found,
            slice(None) if group.members.size == found.values.size else group.members,
            outcome,
        )
        if group.batch.kind != MODULAR:
            add_splits(group, _doubtful(group.batch, outcome))
    outcomes = _run_all(_run_pieces, splits, [split.seconds for split in splits], runner)
    for split, outcome in zip(splits, outcomes, strict=True):
        _put(found, split.member, outcome)


def solve_sparse(matrix: Any, found: Values, seconds: float, runner: Runner) -> None:
    """As ``solve``, for one square CSR matrix in canonical form."""
    _put(found, 0, _run_pieces(_split(matrix, 0, _Limit(seconds, runner)), runner))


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


def _run_pieces(split: _Split, runner: Runner) -> Sequence[Any]:
    if not split.batches:
        return 0, 0.0, 0.0
    if split.batches[0][0].kind == MODULAR:
        factors = [factor for batch, _ in split.batches for factor in batch.integers(runner)]
        return [balanced_product(factors)]
    parts = []
    for batch, indices in split.batches:
        parts.append(part := Values(*_run_batch(batch, runner)))
        if indices is not None:
            for place in _doubtful(batch, part):
                scaled = split.pieces.scaled(int(indices[place]))
                _put(part, slice(place, place + 1), scaled.floats(runner))
    return product(parts)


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
