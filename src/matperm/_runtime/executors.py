"""Feeding chunks to an executor that the user gave, which may be a large cluster.

A task there costs milliseconds, so chunks travel in batches. The clock sets a batch's size, but
each chunk's outcome comes back by itself, so the answer does not depend on it.
"""

import functools
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from typing import Any, TypeVar

from matperm._kernels.interrupts import outcome_of
from matperm._kernels.lanes import WIDTH
from matperm._version import __version__

Chunk = TypeVar("Chunk")
Outcome = TypeVar("Outcome")

# Assumed of an executor that does not tell, so that a large one is kept busy.
_UNKNOWN_SLOTS = 1000
# Spare tasks cover a round trip, and show an adaptive cluster that there is demand.
_TASKS_PER_SLOT, _SPARE_TASKS = 2, 8
# Tasks grow with the cluster, so that its scheduler sees about a hundred a second.
_SECONDS_PER_SLOT, _SHORTEST_TASK, _LONGEST_TASK = 0.01, 0.3, 10.0
_LARGEST_BATCH = 256
# Workers come and go.
_RECOUNT_SECONDS = 5.0


def slots_of(executor: Executor) -> int | None:
    """How many tasks it runs at once. ``Executor`` has no public way to ask."""
    if client := getattr(executor, "_client", None):  # Dask's
        return sum(client.nthreads().values()) or None
    return getattr(executor, "_max_workers", None)  # The standard library's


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
                slots = slots_of(executor) or _UNKNOWN_SLOTS
                recount_at = time.monotonic() + _RECOUNT_SECONDS
            window = _TASKS_PER_SLOT * slots + _SPARE_TASKS
            while len(in_flight) < window:
                # Batches shrink towards the end, so that all workers finish together.
                size = min(task_seconds(slots) / seconds_each, left / window, _LARGEST_BATCH)
                if not (batch := list(itertools.islice(chunks, max(1, int(size))))):
                    break
                left -= len(batch)
                # As arguments, Dask would search the chunks for its own keys and tasks.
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
    # Chunks are laid out for the caller's vectors, and other ones would misread them silently.
    if build != _build():
        raise RuntimeError(
            f"a worker runs {_build()}, but the caller {build}; install one version everywhere, "
            "and call from a machine like the workers, or leave the variable NUMBA_CPU_FEATURES "
            "set but empty on them all"
        )
    start = time.perf_counter()
    return [task(chunk) for chunk in batch], time.perf_counter() - start
