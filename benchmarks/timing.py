"""Timing, and the rows of the published tables."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    measured: str
    target: str = ""
    met: bool | None = None


class Heading(NamedTuple):
    """The start of a table, whose rows may join several cells in ``measured``."""

    columns: tuple[str, ...]


def once(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_time(call: Callable[[], object], budget: float = 1.0) -> float:
    """The least time over about ``budget`` seconds of calls. Compile first if one takes longer."""
    times = [once(call)]
    spent = times[0] if times[0] > 10 * budget else 0.0
    while spent < budget:
        times.append(once(call))
        spent += times[-1]
    return min(times)


def duration(seconds: float) -> str:
    unit, size = next(
        ((unit, size) for unit, size in (("s", 1), ("ms", 1e-3)) if seconds >= size), ("µs", 1e-6)
    )
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def speedup(work: str, ours: float, theirs: float, peer: str, target: float | None) -> Row:
    """A row for two times taken side by side; ``target`` is the least ratio wanted."""
    ratio = theirs / ours
    measured = f"**{float(f'{ratio:.3g}'):g}×**: {duration(ours)}; {peer} {duration(theirs)}"
    return Row(work, measured, f"{target:g}×", ratio >= target) if target else Row(work, measured)
