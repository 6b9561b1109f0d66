"""The errors that matperm raises. Each message names the cause and the remedy."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matperm._api.result import Result


class WeightsError(ValueError):
    """An entry is negative, NaN, infinite or complex, or a shape is wrong."""


class InfeasibleError(ValueError):
    """Marginals or samples were asked for, but no assignment exists."""


class ConvergenceError(RuntimeError):
    """``max_sweeps`` ran out. ``result`` holds the last iterate."""

    result: "Result"


class BudgetError(RuntimeError):
    """An exact answer would pass its time or memory limit."""
