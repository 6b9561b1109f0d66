"""Processes that compile into the cache on the other cores, while this one compiles too.

Nothing depends on them: this process waits only for a kernel that one of them has claimed, and
compiles any other itself. They end with this process, however it ends, or once they are idle.
"""

import atexit
import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

from matperm._kernels import cache, internals, machine

Job = Callable[[], object]

# The multiprocessing module would run the user's script again, and leave a helper process behind.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m._serve(sys.argv[1])"
# A worker holds about 300 MB, which a long program should get back.
_IDLE_SECONDS = 15


class _Worker(NamedTuple):
    process: "subprocess.Popen[bytes]"
    jobs: IO[bytes]
    far_end: IO[bytes]  # It stays open here, so that writing to a dead worker raises no SIGPIPE.

    def close(self) -> None:
        self.jobs.close()
        self.far_end.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.close()


_workers: dict[int, _Worker] = {}
_is_worker = threading.Event()


def give(job: Job, seat: int) -> None:
    """Send a job to the worker in this seat, if there can be one. It takes its newest job first.

    All the programs that share a cache share its seats, so many at once start few workers.
    """
    with internals.compiling(), contextlib.suppress(OSError, pickle.PicklingError):
        data = pickle.dumps(pickle.dumps(job))
        if seat in _workers and _workers[seat].process.poll() is not None:
            _workers.pop(seat).stop()
        if seat not in _workers and _can_start() and not cache.is_claimed(f"seat-{seat}"):
            _workers[seat] = _start(seat)
        if seat in _workers:
            _workers[seat].jobs.write(data)


def _can_start() -> bool:
    """In a frozen or embedding program, ``sys.executable`` would start that program again."""
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    return is_python and not hasattr(sys, "frozen") and cache.is_writable()


def _start(seat: int) -> _Worker:
    reading, writing = os.pipe()
    with contextlib.ExitStack() as on_failure:
        far_end = on_failure.enter_context(os.fdopen(reading, "rb", 0))
        jobs = on_failure.enter_context(os.fdopen(writing, "wb", 0))
        command = [sys.executable, "-c", _PROGRAM, f"seat-{seat}", *map(str, sys.path)]
        quiet = subprocess.DEVNULL
        flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
        process = subprocess.Popen(
            command, stdin=far_end, stdout=quiet, stderr=quiet, creationflags=flags
        )
        on_failure.pop_all()
    return _Worker(process, jobs, far_end)


@atexit.register
def stop() -> None:
    while _workers:
        _workers.popitem()[1].stop()


def _forget() -> None:
    """A forked child must not keep its parent's workers alive, nor stop them."""
    while _workers:
        worker = _workers.popitem()[1]
        worker.process.poll()  # This finds that it is no child of ours, so none is missed later.
        worker.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)


def spare_cores() -> int:
    """A pool's processes, such as Dask's, already have the cores between them."""
    pools = sys.modules.get("multiprocessing")
    is_in_pool = _is_worker.is_set() or (pools and pools.parent_process())
    return 0 if is_in_pool else machine.usable_cores() - 1


def _serve(seat: str) -> None:
    jobs: queue.LifoQueue[bytes] = queue.LifoQueue()

    def listen() -> None:
        try:
            while True:
                jobs.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # The pipe closes when the parent leaves.

    threading.Thread(target=listen, daemon=True).start()
    _is_worker.set()
    try:
        with cache.claim(seat, 0) as is_seated:
            while is_seated:
                job = jobs.get(timeout=_IDLE_SECONDS)
                # The parent meets any error again, if it needs the code.
                with contextlib.suppress(Exception):
                    pickle.loads(job)()
    finally:
        os._exit(0)
