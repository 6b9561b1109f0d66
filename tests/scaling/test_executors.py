"""Any executor gives the answers that one thread gives, bit for bit."""

import itertools
import multiprocessing
import os
import time
import tracemalloc
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.families import board, tangled
from matperm import BudgetError, Estimate, Exact, Weights, count, permanent
from matperm._kernels.lanes import WIDTH
from matperm._kernels.machine import usable_cores
from matperm._planning import limit
from matperm._runtime import executors
from matperm._runtime.work import Runner

RNG = np.random.default_rng(0)
BOARD = tangled(board(14, 14)).toarray()
JOBS = {
    "value": (RNG.random((26, 26)), "exact", False),
    "marginals": (RNG.random((24, 24)), "exact", True),
    "partial": (Weights(RNG.random((19, 19)), unmatched_rows=1, unmatched_cols=2), "exact", True),
    "small stack": (RNG.random((20_000, 6, 6)), "exact", True),
    "stack of open blocks": (RNG.random((9, 24, 24)), "exact", True),
    "stack of trees": (RNG.random((3, *BOARD.shape)) * BOARD, "exact", True),
    "auto": (RNG.random((5, 24, 24)), "auto", False),
    "estimate": (RNG.random((40, 40)), Estimate(rtol=1e-3, seconds=0.6, rng=0), True),
    "bethe": (RNG.random((300, 12, 12)), "bethe", True),
}


@pytest.fixture(scope="module", params=["dask", "processes"])
def executor(request):
    if request.param == "dask":
        yield request.getfixturevalue("cluster").get_executor()
    else:
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            yield pool


@pytest.mark.parametrize("name", JOBS)
def test_answers_do_not_depend_on_the_workers(executor, name):
    weights, method, marginals = JOBS[name]
    alone, *shared = (
        permanent(weights, method, marginals=marginals, workers=workers)
        for workers in (1, 2, executor)
    )
    for result in shared:
        np.testing.assert_array_equal(result.log_value, alone.log_value)
        np.testing.assert_array_equal(result.log_interval, alone.log_interval)
        if marginals:
            np.testing.assert_array_equal(result.marginals, alone.marginals)


@pytest.mark.parametrize("shape", [(24, 24), (6, 18, 18)])
def test_counts_do_not_depend_on_the_workers(executor, shape):
    pattern = np.random.default_rng(1).random(shape) < 0.8
    expected = count(pattern, workers=1)
    assert np.all(count(pattern, workers=executor) == expected)


class DyingOnce:
    """A task that ends its worker's process, as `kill -9` would, the first time that it runs."""

    def __init__(self, task, marker):
        self.task, self.marker = task, marker

    def __call__(self):
        if not Path(self.marker).exists():
            Path(self.marker).touch()
            os._exit(9)
        return self.task()


def test_a_worker_may_die_midway(cluster, tmp_path, monkeypatch):
    executor, numbers = cluster.get_executor(pure=False), itertools.count()
    submit, marker = executor.submit, tmp_path / "died"
    monkeypatch.setattr(
        executor,
        "submit",
        lambda task: submit(DyingOnce(task, marker) if next(numbers) == 14 else task),
    )
    matrix = np.random.default_rng(2).random((28, 28))
    expected = permanent(matrix, "exact", workers=1).log_value
    assert permanent(matrix, "exact", workers=executor).log_value == expected
    assert marker.exists()


class Enough(Exception):
    pass


class Pretending(Executor):
    """Answers at once with zeros, and counts the tasks that its caller holds."""

    def __init__(self, slots, tasks):
        self._max_workers, self.tasks_left, self.held, self.most = slots, tasks, 0, 0

    def submit(self, task):
        if not self.tasks_left:
            raise Enough
        self.tasks_left, self.held = self.tasks_left - 1, self.held + 1
        self.most, future = max(self.most, self.held), Future()

        def result():
            self.held -= 1
            batch = task.args[-1]
            return [np.zeros(2) for _ in batch], 0.1 * len(batch)

        future.set_result(None)
        future.result = result
        return future


@pytest.mark.parametrize(("slots", "most"), [(2, 12), (None, 2008)])
def test_tasks_and_memory_stay_bounded_at_fifty_rows(slots, most):
    matrix = np.random.default_rng(3).random((50, 50))
    with pytest.raises(Enough):
        permanent(matrix, Exact(seconds=None), workers=Pretending(slots, 1))
    executor = Pretending(slots, 2500)
    tracemalloc.start()
    with pytest.raises(Enough):
        permanent(matrix, Exact(seconds=None), workers=executor)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert executor.most == most
    assert peak < 20e6


def test_the_limit_allows_for_the_size_of_the_cluster(monkeypatch):
    monkeypatch.setattr(limit, "_slowness", lambda: 1.0)
    matrix = np.random.default_rng(4).random((46, 46))
    with pytest.raises(BudgetError):
        permanent(matrix, "exact", workers=Pretending(2, 0))
    with pytest.raises(Enough):
        permanent(matrix, "exact", workers=Pretending(1000, 0))


def test_dask_tells_its_size(cluster):
    cluster.wait_for_workers(2)
    assert Runner(cluster.get_executor()).slots == min(2, usable_cores())


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_a_large_pool_counts_as_the_cores_that_it_runs_on(pool, monkeypatch):
    monkeypatch.setattr(executors, "usable_cores", lambda: 2)
    with pool(60) as workers:
        assert (Runner(workers).slots, Runner(workers).cards) == (2, 1)
        # One core takes about ten minutes, so sixty would pass this limit.
        with pytest.raises(BudgetError, match="past the limit"):
            permanent(np.random.default_rng(4).random((40, 40)), Exact(60), workers=workers)


@pytest.mark.parametrize(
    ("workers", "cores", "cards"),
    [
        ([("a", range(2), 2, "0")], 2, 1),
        ([("a", range(64), 64, "0")] * 3, 24, 1),
        ([("a", range(64), 4, "0"), ("a", range(64), 4, "1")], 4, 2),
        ([("a", range(4), 4, "0"), ("a", range(4, 8), 4, "0"), ("b", range(4), 4, "0")], 12, 2),
    ],
)
def test_dask_workers_of_eight_threads_share_their_hardware(workers, cores, cards, monkeypatch):
    monkeypatch.setattr(executors, "_dask_hardware", {})
    answers = {str(k): executors._Hardware(*worker) for k, worker in enumerate(workers)}
    executor = Executor()
    executor._client = SimpleNamespace(
        id="client", nthreads=lambda: dict.fromkeys(answers, 8), run=lambda *_, **__: answers
    )
    assert (Runner(executor).slots, Runner(executor).cards) == (cores, cards)


def test_short_chunks_travel_in_batches_and_return_in_order(monkeypatch):
    with ThreadPoolExecutor(2) as pool:
        tasks, submit = [], pool.submit
        monkeypatch.setattr(pool, "submit", lambda task: tasks.append(task) or submit(task))
        assert list(Runner(pool).map(abs, range(-20_000, 0), "")) == list(range(20_000, 0, -1))
    assert len(tasks) < 1000


def test_an_error_cancels_the_tasks_that_wait():
    started = []

    def fail(chunk):
        started.append(chunk)
        time.sleep(0.1)
        raise Enough

    with ThreadPoolExecutor(1) as pool, pytest.raises(Enough):
        list(Runner(pool).map(fail, range(100), ""))
    assert len(started) < 10


def test_a_cluster_that_shuts_down_is_named_as_the_cause():
    executor, cancelled = Executor(), Future()
    executor.submit = lambda task: cancelled
    cancelled.cancel()
    with pytest.raises(RuntimeError, match="cluster shuts down"):
        permanent(JOBS["value"][0], "exact", workers=executor)


def test_a_worker_with_other_vectors_is_refused(monkeypatch):
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "" if WIDTH == 8 else "+avx512f")
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        pytest.raises(RuntimeError, match=f"a worker runs .* vectors of {12 - WIDTH} floats"),
    ):
        permanent(JOBS["value"][0], "exact", workers=pool)
