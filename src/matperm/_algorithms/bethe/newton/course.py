"""How a run of Newton steps is going: how much damping it needs, and whether it has stalled."""

import math
from typing import NamedTuple

from matperm._kernels.compile import jitable

# A belief on its way to 0 has no finite fixed point. Each edge gets a damping that holds the step
# in its log odds to about this, and that vanishes as the edge converges.
STEP_IN_LOG_ODDS = 4.0
# No message changes by more than this in its log.
LONGEST_STEP = 3 * STEP_IN_LOG_ODDS
# The damping falls by at most this factor a step.
_FASTEST_EASING = 0.25
# After this many steps that have not halved the gap, the damping is full until they do.
_MOST_EASED_STALLS = 12


class Course(NamedTuple):
    steps: int
    damping: float  # The share of the full damping that the next step gets
    gap: float  # The gap when it last halved
    stalled: int  # The steps since then


FIRST_COURSE = Course(0, 1.0, math.inf, 0)


@jitable
def after_step(course: Course, longest: float, gap: float) -> Course:
    """Damping also holds back the gauge, so it is eased while steps fall short of their bound."""
    damping = min(1.0, course.damping * max(longest / STEP_IN_LOG_ODDS, _FASTEST_EASING))
    if gap < course.gap / 2:
        return Course(course.steps + 1, damping, gap, 0)
    is_hopeless = course.stalled >= _MOST_EASED_STALLS
    return Course(course.steps + 1, 1.0 if is_hopeless else damping, course.gap, course.stalled + 1)
