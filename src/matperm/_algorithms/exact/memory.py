"""How much memory an exact method may plan to use."""

import functools
import os
from pathlib import Path

# The rest is for the caller and the system. What is free just now would not repeat from run to run.
_SHARE = 0.7
_WHERE_UNKNOWN = 8 << 30
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@functools.cache
def usable_bytes() -> float:
    if not hasattr(os, "sysconf"):
        return _SHARE * _WHERE_UNKNOWN
    limits = [
        Path(name).read_text().strip() for name in _CONTAINER_LIMITS if os.access(name, os.R_OK)
    ]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return _SHARE * min([installed, *(int(limit) for limit in limits if limit.isdigit())])


def describe_bytes(count: float) -> str:
    return f"{count / 1e9:.3g} GB" if count >= 1e9 else f"{max(1, round(count / 1e6))} MB"
