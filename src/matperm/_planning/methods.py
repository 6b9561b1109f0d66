"""The methods that users choose: frozen settings, and the rules that the planner applies to them.

The package's exports and the command line are made from ``METHODS``. This module loads no
algorithm, so that neither has to wait for Numba.
"""

import enum
import math
import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from matperm._errors import option

if TYPE_CHECKING:
    from matperm._kernels.random import Seed


class Exactness(enum.Enum):
    """Which blocks a method answers exactly."""

    ALWAYS = enum.auto()  # All of them, or else the call is refused
    AFFORDABLE = enum.auto()  # Those that fit in their part of the budget
    CHEAP = enum.auto()  # Those that cost about what proven bounds would
    NARROW = enum.auto()  # Small ones and narrow sparse ones, which cost less than any estimate
    NEVER = enum.auto()


class Method:
    """The base of all settings objects."""

    name: ClassVar[str]
    # This is the result's kind. With None, it is the weakest among the blocks'.
    kind: ClassVar[str | None]
    exactness: ClassVar[Exactness] = Exactness.NEVER
    # The other blocks get the first of these algorithms that serves the goal.
    algorithms: ClassVar[tuple[str, ...]] = ()
    # Whether its marginals can jump under a small change of the weights, even with no tie.
    has_jumps: ClassVar[bool] = False

    @property
    def keeps_diagonal(self) -> bool:
        """Whether row i and column i must stay in one block."""
        return False

    @property
    def needs_hardware(self) -> bool:
        """Whether the settings name a GPU or a checkpoint file."""
        return False

    def check_shape(self, n_rows: int, n_cols: int) -> None:
        """Raise ``ValueError`` if the settings do not suit such a matrix."""


def check_rng(rng: "Seed") -> None:
    # The usual seeds spare a small call the import of numpy.random.
    if not (rng is None or (type(rng) is int and rng >= 0)):
        from matperm._kernels.random import generator_for

        generator_for(rng)


@dataclass(frozen=True)
class _Budgeted(Method):
    rtol: float = 0.01
    seconds: float = 10
    rng: "Seed" = None
    marginal_error: float | None = None

    def __post_init__(self) -> None:
        target = 1 if self.marginal_error is None else self.marginal_error
        settings = {"rtol": self.rtol, "seconds": self.seconds, "marginal_error": target}
        for name, value in settings.items():
            is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            if not (is_number and 0 < value < math.inf):
                raise ValueError(f"{name} must be a positive finite number, not {value!r}")
        check_rng(self.rng)


@dataclass(frozen=True)
class Auto(_Budgeted):
    """Exact if that fits the budget, else an estimate, else an approximation with proven bounds.

    Attributes:
        rtol: An estimate stops once its 95% interval is within this fraction of the value.
        seconds: The budget for the whole call, in one core's seconds by a fixed cost model.
        rng: A seed or a NumPy Generator; None for fresh randomness.
        marginal_error: Marginals are refined, within the budget, until every 95% half-width is
            below this. With None, ``rtol`` decides how long.
    """

    rng: "Seed" = 0

    name = "auto"
    kind = None
    exactness = Exactness.AFFORDABLE
    algorithms = ("best effort", "chain")


@dataclass(frozen=True)
class Estimate(_Budgeted):
    """An estimate with a 95% interval, which is unbiased where sequential runs are the narrower.

    Attributes:
        rtol: Stop once the interval is within this fraction of the value on both sides.
        seconds: Or once this much work is done, in one core's seconds by a fixed cost model.
        rng: A seed or a NumPy Generator; None for fresh randomness.
        marginal_error: Marginals are refined, within the budget, until every 95% half-width is
            below this. With None, ``rtol`` decides how long.
    """

    name = "estimate"
    kind = "estimate"
    # An exact value is an estimate with no variance, and for small blocks the faster one too.
    exactness = Exactness.NARROW
    algorithms = ("estimate", "chain")


@dataclass(frozen=True)
class Exact(Method):
    """The permanent to a relative error of 1e-10, in time that can be exponential.

    Args:
        seconds: Refuse a job that is predicted to take longer on this machine; None for no limit.
        device: "cpu", or "cuda" to compute the values of large dense blocks on an NVIDIA GPU.
        checkpoint: A file in which dense blocks keep their progress, and from which they resume.
    """

    seconds: float | None = 600
    device: str = "cpu"
    checkpoint: str | os.PathLike[str] | None = None

    name = "exact"
    kind = "exact"
    exactness = Exactness.ALWAYS

    def __post_init__(self) -> None:
        seconds: object = self.seconds
        if seconds is not None and not (isinstance(seconds, numbers.Real) and float(seconds) > 0):
            raise ValueError(f"seconds must be positive, or None for no limit, not {seconds!r}")
        if self.device not in ("cpu", "cuda"):
            raise ValueError(f"device must be 'cpu' or 'cuda', not {self.device!r}")
        path: object = self.checkpoint
        if path is not None and not (isinstance(path, str | os.PathLike) and os.fspath(path)):
            raise ValueError(f"checkpoint must be a file's path or None, not {path!r}")

    @property
    def needs_hardware(self) -> bool:
        return self.device != "cpu" or self.checkpoint is not None


@dataclass(frozen=True)
class BeliefMethod(Method):
    tol: float = 1e-8
    max_sweeps: int = 10_000
    damping: float = 0.0

    kind = "approximation"
    algorithms = ("belief propagation",)
    # Whether each row shares a node of the graph with a column.
    joins_lines: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not (isinstance(self.tol, numbers.Real) and 0 < self.tol < 1):
            raise ValueError(f"tol must lie between 0 and 1, not {self.tol!r}")
        if not (isinstance(self.max_sweeps, numbers.Integral) and self.max_sweeps >= 1):
            raise ValueError(
                option(max_sweeps=...) + f" must be a positive integer, not {self.max_sweeps!r}"
            )
        if not (isinstance(self.damping, numbers.Real) and 0 <= self.damping < 1):
            raise ValueError(f"damping must be at least 0 and below 1, not {self.damping!r}")


@dataclass(frozen=True)
class Bethe(BeliefMethod):
    """The Bethe permanent: ordinary belief propagation between rows and columns.

    Args:
        tol: The run stops when no marginal seems to have further than this to go.
        max_sweeps: Sweeps after which ``ConvergenceError`` is raised.
        damping: The old message's share of the new one, in logs.
    """

    name = "bethe"


@dataclass(frozen=True)
class ModifiedBethe(BeliefMethod):
    """The modified Bethe permanent of Vatedka and Vontobel, which counts swaps exactly.

    Args:
        tol: The run stops when no marginal seems to have further than this to go.
        max_sweeps: Sweeps after which ``ConvergenceError`` is raised.
        damping: The old message's share of the new one, in logs.
        reorder: Whether to put a best assignment on the diagonal first. Without it the matrix must
            be square, and its diagonal is taken as given.
        init: Where the messages start: "uniform", "random", or a permutation as each row's column.
        rng: The seed, or generator, of a random start.
    """

    reorder: bool = True
    init: str | Sequence[int] = "uniform"
    rng: "Seed" = None

    name = "modified_bethe"
    joins_lines = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_rng(self.rng)
        if not (isinstance(self.init, str) and self.init in ("uniform", "random")):
            object.__setattr__(self, "init", _as_permutation(self.init))

    @property
    def keeps_diagonal(self) -> bool:
        return not self.reorder

    def check_shape(self, n_rows: int, n_cols: int) -> None:
        if not self.reorder and n_rows != n_cols:
            raise ValueError(
                option(reorder=False) + f" needs a square matrix, not {n_rows} x {n_cols}"
            )
        columns = self.init
        if isinstance(columns, tuple) and (
            len(columns) != n_rows or max(columns, default=-1) >= n_cols
        ):
            raise ValueError(f"init must give each of {n_rows} rows a column below {n_cols}")


@dataclass(frozen=True)
class LoopCorrected(BeliefMethod):
    """The modified Bethe permanent, corrected for the loops that belief propagation misses.

    Args:
        tol: The run stops when no marginal seems to have further than this to go.
        max_sweeps: Sweeps after which ``ConvergenceError`` is raised.
        damping: The old message's share of the new one, in logs.
    """

    name = "loop_corrected"
    algorithms = ("loop correction",)
    has_jumps = True
    joins_lines = True


def _as_permutation(init: object) -> tuple[int, ...]:
    import numpy as np

    columns = np.asarray(init)
    is_vector = columns.ndim == 1 and columns.dtype.kind in "iu"
    if not (is_vector and (columns >= 0).all() and np.unique(columns).size == columns.size):
        raise ValueError(f'init must be "uniform", "random" or a permutation, not {init!r}')
    return tuple(columns.tolist())


class Proven(Method):
    """The method behind ``bounds``. Only the intervals of its answers mean anything."""

    name = "bounds"
    kind = None
    exactness = Exactness.CHEAP
    algorithms = ("bounds",)


METHODS: dict[str, Method] = {
    method.name: method
    for method in (Auto(), Exact(), Estimate(), LoopCorrected(), ModifiedBethe(), Bethe())
}


def as_method(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method in METHODS:
        return METHODS[method]
    names = ", ".join(map(repr, METHODS))
    raise ValueError(f"unknown method {method!r}; use one of {names}, or a settings object")
