"""Clusters and checkpoints.

The cluster is Dask on one machine, and each worker is a process with one thread. The cost of a task
is the time that the caller and the scheduler, which share a process here, spend on one that does
nothing. The row for 1,000 cores is a projection from that cost, not a measurement.
"""

import contextlib
import functools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import families
from benchmarks.timing import Row, duration, once, speedup
from matperm import Exact, permanent
from matperm._runtime.executors import task_seconds

ORDER = 4

exact = functools.partial(permanent, method="exact")


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    from distributed import Client, LocalCluster

    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        # With no dashboard, the scheduler still serves its health pages. Let it take any port.
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def _task_cost(executor: Any, tasks: int = 1000) -> float:
    start = time.process_time()
    for future in [executor.submit(functools.partial(abs, k)) for k in range(tasks)]:
        future.result()
    return (time.process_time() - start) / tasks


def rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    matrix, times = families.uniform(rng, 34), {}
    exact(matrix[:26, :26])
    for workers in (1, 2):
        with local_cluster(workers) as client:
            executor = client.get_executor(pure=False)
            exact(matrix[:30, :30], workers=executor)
            solve = functools.partial(exact, matrix, workers=executor)
            times[workers] = min(once(solve) for _ in range(3))
            cost = _task_cost(executor)
    yield speedup("`uniform`, n = 34, two workers", times[2], times[1], "one worker", 1.8)
    plain = min(once(lambda: exact(matrix, workers=1)) for _ in range(2))
    yield Row("the same on one thread, with no cluster", duration(plain))
    threaded = min(once(lambda: exact(matrix, workers=2)) for _ in range(2))
    yield Row("the same on two threads", f"{plain / threaded:.2f}×: {duration(threaded)}")
    with tempfile.TemporaryDirectory() as folder:
        methods = [Exact(checkpoint=Path(folder, name)) for name in "ab"]
        kept = min(once(functools.partial(permanent, matrix, m, workers=1)) for m in methods)
    yield Row("the same on one thread, with a checkpoint", duration(kept))
    yield Row("the cost of a task", duration(cost))
    cores, each = 1000, task_seconds(1000)
    load = cost * cores / each
    at_fifty = times[1] * 2**16 * 50 / 34 / cores * max(1, load)
    yield Row(
        "*projection:* n = 50 on 1,000 such cores",
        f"{at_fifty / 60:.0f} minutes, with tasks of {each:g} s and the scheduler {load:.0%} busy",
    )
