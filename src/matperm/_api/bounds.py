"""Proven bounds on the permanent."""

from dataclasses import dataclass
from typing import Any

from matperm._api.permanent import permanent
from matperm._api.result import format_value
from matperm._planning.methods import Proven
from matperm._problem.weights import WeightsLike
from matperm._runtime.work import Workers

_PROVEN = Proven()


@dataclass(frozen=True, repr=False)
class Bounds:
    """Natural logs that the true log permanent lies between; arrays for a stack.

    Attributes:
        log_lower: ``-inf`` when no assignment exists.
        log_upper: ``-inf`` then too.
    """

    log_lower: Any
    log_upper: Any

    def __repr__(self) -> str:
        lower, upper = self.log_lower, self.log_upper
        if not isinstance(lower, float):
            return f"<proven bounds for a stack of shape {lower.shape}>"
        return (
            f"<permanent proven between {format_value(lower)} and {format_value(upper)} "
            f"(logs {lower:.10g} and {upper:.10g})>"
        )


def bounds(weights: WeightsLike, *, workers: Workers = None, progress: bool = False) -> Bounds:
    """Proven bounds on the permanent, in polynomial time. They meet where blocks are small.

    Args:
        weights: As for ``permanent``.
        workers: A thread count, all usable cores by default, or an ``Executor``.
        progress: Whether long work shows a progress bar.
    """
    interval = permanent(weights, _PROVEN, workers=workers, progress=progress).log_interval
    assert interval is not None
    return Bounds(*interval)
