"""The cores and the memory that this process may use.

psutil describes the machine and the affinity. proclimits finds the tightest limit on a Windows job,
or on any cgroup above the process; Dask and loky read one level only, and so miss Slurm's. Both are
imported on first use, since most small calls need neither.
"""

import functools
import math
import os
from typing import Any

import numpy as np

# The rest is left to the caller and the system. Free memory is not used, since it varies, and plans
# must repeat.
_MEMORY_SHARE = 0.7


def affinity() -> frozenset[int]:
    """The cores that this process may run on, which on macOS are all of them."""
    process = _process(os.getpid())
    has_affinity = hasattr(process, "cpu_affinity")
    return frozenset(process.cpu_affinity() if has_affinity else range(os.cpu_count() or 1))


@functools.cache
def keep_freed_memory() -> None:
    """Let one call reuse the memory of the last, where page faults would take half of its time.

    glibc gives freed memory back to the system past twice the largest block that it has seen freed,
    of up to 32 MiB. This block is never touched, and a limit that the user has set still holds.
    """
    np.empty(31 << 20, np.uint8)


def usable_cores() -> int:
    return math.ceil(min(len(affinity()), _core_quota()))


@functools.cache
def usable_bytes() -> float:
    """How much memory a method may plan to use."""
    import proclimits
    import psutil

    budget = proclimits.get_memory_budget()
    installed: int = psutil.virtual_memory().total
    return _MEMORY_SHARE * min(installed, budget.limit if budget else math.inf)


def describe_bytes(count: float) -> str:
    return f"{count / 1e9:.3g} GB" if count >= 1e9 else f"{max(1, round(count / 1e6))} MB"


@functools.cache
def _process(pid: int) -> Any:
    import psutil

    return psutil.Process(pid)


@functools.cache
def _core_quota() -> float:
    import proclimits

    return proclimits.get_cpu_limit() or math.inf
