"""Conversions between seconds and the work that scaling, bounds and Newton steps count.

Both constants were set by hand from timings on one core, when those algorithms were written.
"""

# The unit is one entry in one sweep: see ``scaling.beliefs.sweep_work``. Bounds count in it too.
SECONDS_PER_SCALING_WORK = 2.5e-9
# The unit is one edge of the graph in one step: see ``bethe.propagation``.
SECONDS_PER_NEWTON_WORK = 5e-8
# Longer than any run, and short enough that its work fits in a kernel's integers.
_MOST_SECONDS = 1e9


def scaling_work(seconds: float) -> int:
    return round(min(seconds, _MOST_SECONDS) / SECONDS_PER_SCALING_WORK)


def newton_work(seconds: float) -> int:
    return round(min(seconds, _MOST_SECONDS) / SECONDS_PER_NEWTON_WORK)
