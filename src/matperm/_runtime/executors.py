"""Feeding chunks to an executor that the user gave, which may be a large cluster.

A task there costs milliseconds, so chunks travel in batches. The clock sets a batch's size, but
each chunk's outcome comes back by itself, so the answer does not depend on it.
"""

import functools
import itertools
import os
import platform
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from typing import Any, NamedTuple, TypeVar

from matperm._kernels.interrupts import outcome_of
from matperm._kernels.lanes import WIDTH
from matperm._kernels.machine import affinity, usable_cores
from matperm._version import __version__

Chunk = TypeVar("Chunk")
Outcome = TypeVar("Outcome")

# An executor that does not tell its size is fed as if it had this many slots, to keep it busy.
_UNKNOWN_SLOTS = 1000
# Spare tasks cover a round trip, and show an adaptive cluster that there is demand.
_TASKS_PER_SLOT, _SPARE_TASKS = 2, 8
# Tasks grow with the cluster, so that its scheduler sees about a hundred a second.
_SECONDS_PER_SLOT, _SHORTEST_TASK, _LONGEST_TASK = 0.01, 0.3, 10.0
_LARGEST_BATCH = 256
# The slots are counted again after this time, since a cluster's workers come and go.
_RECOUNT_SECONDS = 5.0


class Capacity(NamedTuple):
    """The hardware behind an executor, which may be much less than its number of threads."""

    cores: int
    cards: int = 1


class _Hardware(NamedTuple):
    """What one worker process runs on."""

    host: str
    affinity: frozenset[int]
    cores: int
    card: str


# A Dask worker is asked once. The keys are the client's id and the worker's address.
_dask_hardware: dict[tuple[str, str], _Hardware] = {}


def capacity_of(executor: Executor) -> Capacity:
    """An executor that does not tell its size is taken to have the caller's hardware."""
    if client := getattr(executor, "_client", None):
        return _dask_capacity(client)
    slots = _slots_of(executor) or usable_cores()
    # The pools of the standard library and of loky hold their workers, so those run here.
    is_here = hasattr(executor, "_threads") or hasattr(executor, "_processes")
    return Capacity(min(slots, usable_cores()) if is_here else slots)


def _dask_capacity(client: Any) -> Capacity:
    """Workers on one host share their cores if they have the same affinity."""
    threads = client.nthreads()
    if new := [address for address in threads if (client.id, address) not in _dask_hardware]:
        answers = client.run(_hardware, workers=new, on_error="ignore")
        _dask_hardware.update({(client.id, address): answers[address] for address in answers})
    sharing: Counter[tuple[str, frozenset[int], int]] = Counter()
    cards = set()
    for address, count in threads.items():
        if worker := _dask_hardware.get((client.id, address)):
            sharing[worker.host, worker.affinity, worker.cores] += count
            cards.add((worker.host, worker.card))
    in_all = sum(min(count, cores) for (_, _, cores), count in sharing.items())
    return Capacity(in_all or usable_cores(), len(cards) or 1)


def _hardware() -> _Hardware:
    first_card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return _Hardware(platform.node(), affinity(), usable_cores(), first_card)


def _slots_of(executor: Executor) -> int | None:
    """How many tasks it accepts at once. ``Executor`` has no public way to ask."""
    if client := getattr(executor, "_client", None):  # This is Dask's executor.
        return sum(client.nthreads().values()) or None
    return getattr(executor, "_max_workers", None)


def task_seconds(slots: int) -> float:
    return min(max(_SECONDS_PER_SLOT * slots, _SHORTEST_TASK), _LONGEST_TASK)


def outcomes_from(
    executor: Executor, task: Callable[[Chunk], Outcome], chunks: Iterator[Chunk], total: int | None
) -> Iterator[Outcome]:
    """Yield ``task(chunk)`` for each chunk, in order, with a bounded number of tasks in flight."""
    in_flight: deque[Future[tuple[list[Outcome], float]]] = deque()
    left, seconds_each, recount_at = total or 0, _LONGEST_TASK, 0.0
    try:
        while True:
            if time.monotonic() >= recount_at:
                slots = _slots_of(executor) or _UNKNOWN_SLOTS
                recount_at = time.monotonic() + _RECOUNT_SECONDS
            window = _TASKS_PER_SLOT * slots + _SPARE_TASKS
            while len(in_flight) < window:
                # Batches shrink towards the end, so that all workers finish together.
                size = min(task_seconds(slots) / seconds_each, left / window, _LARGEST_BATCH)
                if not (batch := list(itertools.islice(chunks, max(1, int(size))))):
                    break
                left -= len(batch)
                # The chunks are bound here, since Dask searches arguments for its keys and tasks.
                call = functools.partial(_run_batch, _build(), task, batch)
                in_flight.append(executor.submit(call))
            if not in_flight:
                return
            outcomes, seconds = outcome_of(in_flight[0])
            in_flight.popleft()
            seconds_each = max(seconds / len(outcomes), 1e-9)
            yield from outcomes
    except CancelledError:
        raise RuntimeError(
            "the executor cancelled a task, as when its cluster shuts down; start it and run again"
        ) from None
    finally:
        for future in reversed(in_flight):
            future.cancel()


def _build() -> str:
    return f"matperm {__version__} with vectors of {WIDTH} floats"


def _run_batch(
    build: str, task: Callable[[Any], Outcome], batch: list[Any]
) -> tuple[list[Outcome], float]:
    # Chunks are laid out for the caller's vector width, and another width would misread them.
    if build != _build():
        raise RuntimeError(
            f"a worker runs {_build()}, but the caller {build}; install one version everywhere, "
            "and call from a machine like the workers, or leave the variable NUMBA_CPU_FEATURES "
            "set but empty on them all"
        )
    start = time.perf_counter()
    return [task(chunk) for chunk in batch], time.perf_counter() - start
