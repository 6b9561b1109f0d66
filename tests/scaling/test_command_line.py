"""--scheduler, --checkpoint and --device."""

import socket
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cli.conftest import cli as cli


@pytest.fixture
def run(cli):
    np.save("large.npy", np.random.default_rng(0).random((26, 26)))
    return cli


def test_a_scheduler_gets_the_work(run, cluster):
    def tasks_run():
        return sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())

    cluster.wait_for_workers(2)
    before = tasks_run()
    remote = run(f"large.npy --json --scheduler {cluster.scheduler.address}")
    assert (remote.status, remote.errors) == (0, [])
    assert remote.json() == run("large.npy --json").json()
    assert tasks_run() > before


def test_a_scheduler_that_does_not_answer(run):
    dask = pytest.importorskip("dask")
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        failed = run(f"a.csv --scheduler tcp://127.0.0.1:{closed.getsockname()[1]}")
    assert failed.status == 2
    assert "cannot use the Dask scheduler" in failed.errors[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scheduler=", "needs an address"),
        ("--scheduler unused", "pip install 'matperm[dask]'"),
        ("--scheduler unused --workers 2", "not allowed with"),
        ("--method exact --device gpu", "'cpu' or 'cuda'"),
    ],
)
def test_bad_options(run, monkeypatch, options, message):
    monkeypatch.setitem(sys.modules, "distributed", None)
    failed = run(f"a.csv {options}")
    assert failed.status == 2
    assert message in failed.errors[-1]


def test_a_checkpoint(run):
    options = "--json --method exact --checkpoint run"
    assert run(f"large.npy {options}").json() == run("large.npy --json --method exact").json()
    assert Path("run").exists()
    refused = run(f"a.csv {options}")
    assert refused.status == 1
    assert "'run' belongs to another matrix" in refused.errors[0]
