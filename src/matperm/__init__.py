"""Permanents of nonnegative matrices, and the distribution over assignments behind them."""

import importlib
from typing import TYPE_CHECKING

from matperm._errors import BudgetError, ConvergenceError, InfeasibleError, WeightsError
from matperm._planning.methods import METHODS as _METHODS
from matperm._version import __version__ as __version__

if TYPE_CHECKING:
    from matperm._api.best import Best as Best
    from matperm._api.best import best as best
    from matperm._api.blocks import Blocks as Blocks
    from matperm._api.bounds import Bounds as Bounds
    from matperm._api.bounds import bounds as bounds
    from matperm._api.count import count as count
    from matperm._api.moments import Moments as Moments
    from matperm._api.moments import moments as moments
    from matperm._api.permanent import permanent as permanent
    from matperm._api.plan import Plan as Plan
    from matperm._api.plan import plan as plan
    from matperm._api.precompile import precompile as precompile
    from matperm._api.result import Result as Result
    from matperm._api.sample import Samples as Samples
    from matperm._api.sample import sample as sample
    from matperm._api.signed import SignedResult as SignedResult
    from matperm._api.signed import signed_permanent as signed_permanent
    from matperm._files.read import read as read
    from matperm._planning.methods import Auto as Auto
    from matperm._planning.methods import Bethe as Bethe
    from matperm._planning.methods import Estimate as Estimate
    from matperm._planning.methods import Exact as Exact
    from matperm._planning.methods import LoopCorrected as LoopCorrected
    from matperm._planning.methods import ModifiedBethe as ModifiedBethe
    from matperm._problem.weights import Weights as Weights

# Loaded on first use, so that importing the package, and --help, need not wait for Numba.
_HOMES = {
    "Best": "_api.best",
    "Blocks": "_api.blocks",
    "Bounds": "_api.bounds",
    "Moments": "_api.moments",
    "Plan": "_api.plan",
    "Result": "_api.result",
    "Samples": "_api.sample",
    "SignedResult": "_api.signed",
    "Weights": "_problem.weights",
    "best": "_api.best",
    "bounds": "_api.bounds",
    "count": "_api.count",
    "moments": "_api.moments",
    "permanent": "_api.permanent",
    "plan": "_api.plan",
    "precompile": "_api.precompile",
    "read": "_files.read",
    "sample": "_api.sample",
    "signed_permanent": "_api.signed",
} | {type(method).__name__: "_planning.methods" for method in _METHODS.values()}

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
