"""The processes that compile on the other cores."""

import os
import sys
import time

import psutil
import pytest

from matperm._api import rehearsals
from matperm._kernels import first_calls, workers

PARTS = """
from matperm._kernels.compile import kernel
@kernel
def first(x):
    return x + 1
@kernel
def second(x):
    return 2 * x
@kernel
def whole(x):
    return first(x) + second(x)
"""
START = """
import functools, os, psutil, sys, time
from matperm._kernels import cache, workers
workers.give(functools.partial(time.sleep, 1e6), 0)
(worker,) = psutil.Process().children()
"""


def test_a_worker_compiles_the_last_part_of_a_kernel_and_none_is_left(install):
    (install.root / "matperm" / "parts.py").write_text(PARTS)
    script = """
    import psutil, time
    from matperm._kernels import cache, first_calls, internals, workers
    from matperm.parts import whole

    def optimise(kernel, name, optimise=internals.optimise):
        while not list(cache.folders()[0].glob("second-*.kernel")):
            time.sleep(0.01)
        print(name.split("-")[0], end=" ")
        return optimise(kernel, name)

    workers.spare_cores, first_calls.policy.share, internals.optimise = lambda: 1, 0, optimise
    print(whole(10), *(child.pid for child in psutil.Process().children()))
    """
    *words, worker = install.run(script, MATPERM_INTERPRET="1").split()
    assert words == ["first", "whole", "31"]
    assert not psutil.pid_exists(int(worker))


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_no_worker_outlives_a_killed_parent_even_if_its_fork_does(python, tmp_path):
    script = "if fork := os.fork(): print(worker.pid, fork, flush=True); os.kill(os.getpid(), 9)\n"
    script += "time.sleep(300)"
    with python.start(START + script, NUMBA_CACHE_DIR=str(tmp_path)) as parent:
        worker, fork = (psutil.Process(int(pid)) for pid in parent.stdout.readline().split())
        try:
            for _ in range(2400):
                if has_ended(worker):
                    break
                time.sleep(0.05)
            assert has_ended(worker)
        finally:
            for process in (worker, fork):
                if not has_ended(process):
                    process.kill()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("obstacle", ["frozen", "embedded", "no cache", "seat taken"])
def test_no_worker_starts_where_it_could_not_help(obstacle, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(workers, "_start", lambda seat: pytest.fail("a worker was started"))
    if obstacle == "frozen":
        monkeypatch.setattr(sys, "frozen", True, raising=False)
    elif obstacle == "embedded":
        monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    elif obstacle == "no cache":
        (tmp_path / "matperm").touch()
    with workers.cache.claim("seat-0" if obstacle == "seat taken" else "other", 0):
        workers.give(os.getpid, 0)


def test_a_pools_process_has_no_cores_to_spare(monkeypatch):
    monkeypatch.setattr("matperm._kernels.machine.usable_cores", lambda: 4)
    assert workers.spare_cores() == 3
    monkeypatch.setattr("multiprocessing.parent_process", object)
    assert workers.spare_cores() == 0


@pytest.mark.parametrize("name", ["modified_bethe", "estimate", "bounds", "chain"])
def test_each_rehearsal_runs_the_algorithm_that_it_stands_for(name, monkeypatch):
    planned = []
    monkeypatch.setattr("matperm._api.pipeline._expect", lambda names, _: planned.extend(names))
    monkeypatch.setattr(first_calls.policy, "always_compiled", ())
    rehearsals._JOBS[name]()
    assert planned == [name]
