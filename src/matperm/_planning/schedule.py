"""Which blocks are answered exactly. ``plan`` prints this, and ``Auto`` and ``sample`` run it."""

from collections.abc import Sequence
from typing import NamedTuple

from matperm._algorithms.exact.forecast import Forecast, forecast
from matperm._algorithms.exact.offer import Goal
from matperm._algorithms.exact.quick import QUICK_SECONDS
from matperm._algorithms.method import OpenBlock
from matperm._algorithms.smc.budget import shares_of

_PROBE_SHARE = 0.08
_MOST_PROBE_SECONDS = 10.0
# Once probes that found nothing have taken this much of the budget, larger blocks get none.
_MOST_WASTE = 0.15
# A sparse block's forecast is a guess. Its run is given up at this multiple of its share.
_OVERRUN = 1.25


class Schedule(NamedTuple):
    exact: dict[int, Forecast]  # By the block's place in the list
    seconds_left: float  # For the other blocks
    overrun: float = _OVERRUN  # How many times its forecast each exact run may take


def schedule(
    blocks: Sequence[OpenBlock], seconds: float, marginals: bool = False, draws: int = 0
) -> Schedule:
    """Cheapest first, a block is exact if it fits in an equal part of what is left."""
    # The forecasts alone would take longer. Draws have no cheaper way, so they go on regardless.
    if len(blocks) > 1 and seconds < QUICK_SECONDS * len(blocks) and not draws:
        return Schedule({}, seconds)
    forecasts = _forecasts(blocks, seconds, Goal(marginals, draws))
    reachable = [k for k, option in enumerate(forecasts) if option.fits_memory]
    exact: dict[int, Forecast] = {}
    left = seconds
    for k in sorted(reachable, key=lambda k: forecasts[k].seconds):
        # No other method answers a block alone in less than the quick pass allows.
        if forecasts[k].seconds > max(left / (len(blocks) - len(exact)), QUICK_SECONDS):
            break
        exact[k] = forecasts[k]
        left -= forecasts[k].seconds
    wasted = sum(option.probed for k, option in enumerate(forecasts) if k not in exact)
    overrun = _OVERRUN * max(1.0, seconds / max(seconds - left, 1e-9))
    return Schedule(exact, max(left - wasted, left / 2, 0.0), overrun)


def _forecasts(blocks: Sequence[OpenBlock], seconds: float, goal: Goal) -> list[Forecast]:
    probe, shares = min(_PROBE_SHARE * seconds, _MOST_PROBE_SECONDS), shares_of(blocks).tolist()
    found, wasted = {}, 0.0
    for k in sorted(range(len(blocks)), key=shares.__getitem__):
        limit = shares[k] * seconds if wasted < _MOST_WASTE * seconds else 0.0
        found[k] = forecast(blocks[k].block, goal, shares[k] * probe, limit)
        wasted += found[k].probed if found[k].seconds > limit else 0.0
    return [found[k] for k in range(len(blocks))]
