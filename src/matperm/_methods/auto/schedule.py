"""Which blocks are answered exactly. ``plan`` prints this, and ``Auto`` and ``sample`` run it."""

from collections.abc import Sequence
from typing import NamedTuple

from matperm._methods.estimate.budget import shares_of
from matperm._methods.exact.forecast import Forecast, forecast
from matperm._methods.exact.quick import QUICK_SECONDS
from matperm._methods.method import OpenBlock

_PROBE_SHARE = 0.05
_MOST_PROBE_SECONDS = 1.0


class Schedule(NamedTuple):
    exact: dict[int, Forecast]  # By the block's place in the list
    seconds_left: float  # For the other blocks


def schedule(
    blocks: Sequence[OpenBlock], seconds: float, marginals: bool = False, draws: int = 0
) -> Schedule:
    """Cheapest first, a block is exact if it fits in an equal part of what is left."""
    probes = shares_of(blocks) * min(_PROBE_SHARE * seconds, _MOST_PROBE_SECONDS)
    forecasts = [
        forecast(opened.block, marginals=marginals, draws=draws, probe=probe, limit=seconds)
        for opened, probe in zip(blocks, probes.tolist(), strict=True)
    ]
    reachable = [k for k, option in enumerate(forecasts) if option.fits_memory]
    exact: dict[int, Forecast] = {}
    left = seconds
    for k in sorted(reachable, key=lambda k: forecasts[k].seconds):
        # No other method answers a block in less than the quick pass allows.
        if forecasts[k].seconds > max(left / (len(blocks) - len(exact)), QUICK_SECONDS):
            break
        exact[k] = forecasts[k]
        left -= forecasts[k].seconds
    return Schedule(exact, max(left, 0.0))
