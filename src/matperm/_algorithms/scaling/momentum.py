"""Nesterov's momentum for the smooth part of the column scaling, which sweeps are slow to find."""

from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Records
from matperm._kernels.compile import hot, jitable
from matperm._kernels.elementary import clamped, exp
from matperm._kernels.lanes import WIDTH, load, store

# Leaps must be far enough apart for the messages' own oscillation to fade.
SWEEPS_PER_LEAP = 4
_LONGEST_LEAP = 8.0
# Around long cycles it does not fade, and leaps feed it. So when the disagreement has risen by the
# first factor, they wait until plain sweeps have cut it by the second.
_SETBACK, _RECOVERY = 2.0, 6.0

_COURSE = np.dtype(
    [
        ("streak", np.float64),  # The leaps since one overshot
        ("disagreement", np.float64),  # After the last sweep
        ("ceiling", np.float64),  # The most at which a leap is made
    ]
)


class Momentum(NamedTuple):
    landed: Floats  # The logs of the column scales before the last leap
    launched: Floats  # And after it
    course: Records  # One item


@jitable
def at_rest(log_cols: Floats) -> Momentum:
    course = np.zeros(1, _COURSE)
    course[0]["ceiling"] = np.inf
    return Momentum(log_cols.copy(), log_cols.copy(), course)


@hot
def leap(momentum: Momentum, log_cols: Floats, shrink: Floats) -> None:
    """Move the scales on, and with them the factor that each column's weights are due."""
    n_cols, onward, landed, launched = log_cols.size, 0.0, momentum.landed, momentum.launched
    for col in range(n_cols):
        onward += (log_cols[col] - launched[col]) * (log_cols[col] - landed[col])
    share = _share(momentum.course[0], onward > 0)
    for col in range(0, n_cols, WIDTH):
        now = load(log_cols, col, n_cols)
        step = clamped(share * (now - load(landed, col, n_cols)), _LONGEST_LEAP)
        store(now, landed, col, n_cols)
        store(now + step, launched, col, n_cols)
        store(now + step, log_cols, col, n_cols)
        store(load(shrink, col, n_cols) * exp(0.0 - step), shrink, col, n_cols)


@hot
def _share(course: np.void, is_onward: bool) -> float:
    """How much of the last move to make again."""
    is_safe = course["disagreement"] < course["ceiling"]
    if course["streak"] and not is_safe:
        course["ceiling"] /= _RECOVERY
    course["ceiling"] = min(course["ceiling"], _SETBACK * course["disagreement"])
    course["streak"] = course["streak"] + 1 if is_onward and is_safe else 0
    return float(max(course["streak"] - 1, 0) / (course["streak"] + 2))
