"""Permanents of nonnegative matrices, and the distribution over assignments behind them."""

import importlib
from typing import TYPE_CHECKING

from matperm._errors import BudgetError, ConvergenceError, InfeasibleError, WeightsError
from matperm._methods.table import METHODS as _METHODS
from matperm._version import __version__ as __version__

if TYPE_CHECKING:
    from matperm._files.read import read as read
    from matperm._methods.auto.settings import Auto as Auto
    from matperm._methods.belief.settings import Bethe as Bethe
    from matperm._methods.belief.settings import ModifiedBethe as ModifiedBethe
    from matperm._methods.estimate.settings import Estimate as Estimate
    from matperm._methods.exact.settings import Exact as Exact
    from matperm._problem.weights import Weights as Weights
    from matperm._solve.bounds import Bounds as Bounds
    from matperm._solve.bounds import bounds as bounds
    from matperm._solve.count import count as count
    from matperm._solve.permanent import permanent as permanent
    from matperm._solve.plan import Plan as Plan
    from matperm._solve.plan import plan as plan
    from matperm._solve.result import Result as Result
    from matperm._solve.sample import Samples as Samples
    from matperm._solve.sample import sample as sample

# Loaded on first use, so that importing the package, and --help, need not wait for Numba.
_HOMES = {
    "Bounds": "_solve.bounds",
    "Plan": "_solve.plan",
    "Result": "_solve.result",
    "Samples": "_solve.sample",
    "Weights": "_problem.weights",
    "bounds": "_solve.bounds",
    "count": "_solve.count",
    "permanent": "_solve.permanent",
    "plan": "_solve.plan",
    "read": "_files.read",
    "sample": "_solve.sample",
} | {name: f"_methods.{home}" for home, name in _METHODS.values()}

__all__ = ["BudgetError", "ConvergenceError", "InfeasibleError", "WeightsError"]

if not TYPE_CHECKING:
    __all__ += _HOMES

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'matperm' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"matperm.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted(__all__)
