"""Limits are found at any level of a cgroup tree, which these tests lay out in a folder."""

import os
import sys

import proclimits
import pytest

from matperm._kernels import machine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")

LIMIT, V1_UNLIMITED = 2**28, 2**63 - 4096
OWN = "/slurm/job_7/step_0/task_0"


def v2_files(is_limited):
    return {
        "memory.max": LIMIT if is_limited else "max",
        "memory.current": 4096,
        "memory.stat": "inactive_file 0\nactive_file 0",
        "cpu.max": "100000 100000" if is_limited else "max 100000",
    }


def v1_files(is_limited):
    return {
        "memory.limit_in_bytes": LIMIT if is_limited else V1_UNLIMITED,
        "memory.usage_in_bytes": 4096,
        "memory.stat": "total_inactive_file 0\ntotal_active_file 0",
        "cpu.cfs_quota_us": 100000 if is_limited else -1,
        "cpu.cfs_period_us": 100000,
    }


@pytest.fixture(autouse=True)
def _forget_limits():
    def forget():
        proclimits.clear_cache()
        machine.usable_bytes.cache_clear()
        machine._core_quota.cache_clear()

    forget()
    yield
    forget()


@pytest.mark.parametrize("limited", ["mount", "job_7", "task_0"])
@pytest.mark.parametrize(
    ("files", "membership", "mount"),
    [
        (v1_files, "4:cpu,memory:", "cgroup cgroup rw,cpu,memory"),
        (v2_files, "0::", "cgroup2 cgroup2 rw"),
    ],
)
def test_a_limit_at_any_level_applies(files, membership, mount, limited, tmp_path, monkeypatch):
    folder = tmp_path
    for level in f"mount{OWN}".split("/"):
        (folder := folder / level).mkdir()
        for name, text in files(level == limited).items():
            (folder / name).write_text(f"{text}\n")
    for name, text in [
        ("CGROUP", membership + OWN),
        ("MOUNTINFO", f"40 36 0:36 / {tmp_path / 'mount'} rw - {mount}"),
    ]:
        (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(f"proclimits._cgroup._PROC_SELF_{name}", tmp_path / name)
    assert (machine.usable_cores(), machine.usable_bytes()) == (1, 0.7 * LIMIT)


def test_a_change_of_affinity_applies_at_once():
    cores = os.sched_getaffinity(0)
    assert machine.affinity() == cores
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert machine.usable_cores() == 1
    finally:
        os.sched_setaffinity(0, cores)
