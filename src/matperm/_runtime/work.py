"""Long work as short chunks, whose results come back in a fixed order.

This one mechanism gives threads, clusters, progress and Ctrl-C. How work is cut into chunks must
depend on the problem alone, never on the workers, so that answers repeat bit for bit.
"""

import contextlib
import functools
import itertools
import numbers
import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, Generic, NamedTuple, TypeVar

from matperm._kernels.interrupts import (
    Abandonment,
    interruptibly,
    outcome_of,
    run_watching,
    stop_if_abandoned,
)
from matperm._kernels.machine import usable_cores
from matperm._runtime.executors import capacity_of, outcomes_from

Chunk = TypeVar("Chunk")
Outcome = TypeVar("Outcome")
Other = TypeVar("Other")
Workers = int | Executor | None
Advance = Callable[[float], None]

# This many chunks are kept in flight, so that no thread waits for the caller.
_CHUNKS_PER_THREAD = 4

_this_thread = threading.local()


@functools.cache
def _thread_pool(threads: int, process: int) -> Executor:
    """The cache is keyed by process, since a forked child inherits a pool but not its threads."""
    # Ctrl-C while a pool starts a thread leaves one that blocks the interpreter's exit for ever.
    # So all are started now, and away from the main thread.
    pool = ThreadPoolExecutor(threads, "matperm", setattr, (_this_thread, "pool_size", threads))
    all_started = threading.Barrier(threads)

    def start_all() -> None:
        try:
            for _ in range(threads):
                pool.submit(all_started.wait)
        except BaseException:  # A pool refuses work once the interpreter is exiting.
            all_started.abort()
            raise

    interruptibly(start_all)
    return pool


class once(Generic[Outcome]):
    """As ``functools.cached_property``, which in Python 3.11 lets one thread in at a time."""

    def __init__(self, function: Callable[[Any], Outcome]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: Any, owner: object = None) -> Outcome:
        outcome = vars(instance)[self._function.__name__] = self._function(instance)
        return outcome


class Runner(NamedTuple):
    """Where chunks run, and whether their progress shows."""

    workers: Workers = 1
    progress: bool = False

    @property
    def threads(self) -> int:
        """How many threads of this process may work."""
        return int(self.workers) if isinstance(self.workers, numbers.Integral) else usable_cores()

    @property
    def slots(self) -> int:
        """How many chunks can really run at once, as far as that can be told."""
        if not isinstance(self.workers, Executor):
            return min(self.threads, usable_cores())
        return capacity_of(self.workers).cores

    @property
    def cards(self) -> int:
        """How many GPUs the workers use between them, if each has one."""
        return capacity_of(self.workers).cards if isinstance(self.workers, Executor) else 1

    @property
    def is_remote(self) -> bool:
        """Whether chunks run in other processes, whose hardware the caller cannot time."""
        is_executor = isinstance(self.workers, Executor)
        return is_executor and not isinstance(self.workers, ThreadPoolExecutor)

    @property
    def local(self) -> "Runner":
        """A runner for chunks that share the caller's memory, and so cannot go to an executor."""
        return Runner(self.threads, self.progress)

    def bar(self, label: str, total: float | None) -> contextlib.AbstractContextManager[Advance]:
        """One progress bar over several calls of ``map``, if progress shows."""
        if self.progress:
            return progress_bar(label, total)
        return contextlib.nullcontext(lambda amount: None)

    def map(
        self,
        task: Callable[[Chunk], Outcome],
        chunks: Iterable[Chunk],
        label: str,
        total: int | None = None,
    ) -> Iterator[Outcome]:
        """Yield ``task(chunk)`` for each chunk, in order. Chunks are drawn lazily.

        Unless the runner is ``local``, tasks, chunks and outcomes must pickle. A task that needs
        a runner of its own uses ``SERIAL``.
        """
        if isinstance(chunks, Sized):
            total = len(chunks)
        if total is not None and total <= 1:
            return map(task, chunks)
        outcomes = self._outcomes(task, iter(chunks), total)
        return _with_progress(outcomes, label, total) if self.progress else outcomes

    def together(self, task: Callable[[Chunk], Outcome], parts: Sequence[Chunk]) -> list[Outcome]:
        """Return ``task(part)`` for each part of one brief step, which may share memory.

        The caller works too, and waits for no thread that has not begun. So a busy pool costs
        nothing, and a chunk or a part may call this.
        """
        n_helpers = min(self.threads, len(parts)) - 1
        if n_helpers < 1:
            return list(_serially(task, iter(parts)))
        outcomes: dict[int, Outcome] = {}
        unclaimed = iter(range(len(parts)))

        def work() -> None:
            for index in unclaimed:
                stop_if_abandoned()
                outcomes[index] = task(parts[index])

        # A caller from outside counts as a thread, or nested steps would use one too many.
        size = getattr(_this_thread, "pool_size", self.threads - 1)
        pool, abandoned = _thread_pool(size, os.getpid()), Abandonment()
        helpers = [pool.submit(run_watching, abandoned, work) for _ in range(n_helpers)]
        try:
            work()
            for helper in helpers:
                if not helper.cancel():
                    outcome_of(helper)
        finally:
            abandoned.set()
        return [outcomes[index] for index in range(len(parts))]

    def both(
        self, first: Callable[[], Outcome], second: Callable[[], Other]
    ) -> tuple[Outcome, Other]:
        """Run two independent steps ``together``. Only the first is sure to find helpers."""
        steps: list[Callable[[], Any]] = [first, second]
        one, other = self.together(operator.call, steps)
        return one, other

    def _outcomes(
        self, task: Callable[[Chunk], Outcome], chunks: Iterator[Chunk], total: int | None
    ) -> Iterator[Outcome]:
        if isinstance(self.workers, Executor):
            return outcomes_from(self.workers, task, chunks, total)
        threads = self.threads
        return _on_threads(threads, task, chunks) if threads > 1 else _serially(task, chunks)


def _serially(task: Callable[[Chunk], Outcome], chunks: Iterator[Chunk]) -> Iterator[Outcome]:
    for chunk in chunks:
        stop_if_abandoned()
        yield task(chunk)


def _on_threads(
    threads: int, task: Callable[[Chunk], Outcome], chunks: Iterator[Chunk]
) -> Iterator[Outcome]:
    pool, abandoned = _thread_pool(threads, os.getpid()), Abandonment()
    in_flight: deque[Future[Outcome]] = deque()
    try:
        while True:
            for chunk in itertools.islice(chunks, _CHUNKS_PER_THREAD * threads - len(in_flight)):
                in_flight.append(pool.submit(run_watching, abandoned, task, chunk))
            if not in_flight:
                return
            yield outcome_of(in_flight.popleft())
    finally:
        abandoned.set()
        for future in in_flight:
            future.cancel()


SERIAL = Runner()


def runner_for(workers: Workers, progress: bool) -> Runner:
    """The runner that a public function's arguments ask for."""
    is_count = isinstance(workers, numbers.Integral) and workers >= 1
    if not (workers is None or is_count or isinstance(workers, Executor)):
        raise ValueError(
            f"workers must be a thread count of at least 1 or an Executor, not {workers!r}"
        )
    return Runner(workers, progress)


def _with_progress(outcomes: Iterator[Outcome], label: str, total: int | None) -> Iterator[Outcome]:
    with progress_bar(label, total) as advance:
        for outcome in outcomes:
            advance(1)
            yield outcome


@contextlib.contextmanager
def progress_bar(label: str, total: float | None) -> Iterator[Advance]:
    """Show a bar with the time left on standard error, and yield the function that advances it."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(label, total=total)
        yield lambda amount: progress.advance(task, amount)
