"""The two belief-propagation methods, as users set them."""

import dataclasses
import functools
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from matperm._algorithms.assignment.best import best_assignment
from matperm._algorithms.bethe.graph import (
    ALONG_DIAGONAL,
    BY_BEST_ASSIGNMENT,
    NO_JOINING,
)
from matperm._algorithms.bethe.propagation import (
    NO_LIMIT,
    Settings,
    propagate,
    propagate_quickly,
)
from matperm._algorithms.method import Answer, Answers, Job, Kind, Method, OpenBlock
from matperm._errors import option
from matperm._kernels.arrays import Floats
from matperm._problem.blocks import Block, Blocks


@dataclasses.dataclass(frozen=True)
class _Belief(Method):
    tol: float = 1e-8
    max_sweeps: int = 10_000
    damping: float = 0.0

    kind = "approximation"

    def __post_init__(self) -> None:
        if not (isinstance(self.tol, numbers.Real) and 0 < self.tol < 1):
            raise ValueError(f"tol must lie between 0 and 1, not {self.tol!r}")
        if not (isinstance(self.max_sweeps, numbers.Integral) and self.max_sweeps >= 1):
            raise ValueError(
                option(max_sweeps=...) + f" must be a positive integer, not {self.max_sweeps!r}"
            )
        if not (isinstance(self.damping, numbers.Real) and 0 <= self.damping < 1):
            raise ValueError(f"damping must be at least 0 and below 1, not {self.damping!r}")

    @property
    def _joining(self) -> int:
        return NO_JOINING

    @property
    def _is_plain(self) -> bool:
        """Whether the quick pass can serve these settings."""
        return not self.damping

    @functools.cached_property
    def settings(self) -> Settings:
        max_sweeps = min(int(self.max_sweeps), NO_LIMIT)
        return Settings(self._joining, float(self.tol), max_sweeps, float(self.damping))

    def cost_per_slot(self, job: Job) -> float:
        return 4e-8

    def solve_quickly(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        if self._is_plain:
            propagate_quickly(blocks, answers, (first, last), self.settings)

    def solve(self, blocks: Sequence[OpenBlock], job: Job) -> Iterable[Answer]:
        chunks = [(opened.block, self.start(opened, job)) for opened in blocks]
        return job.runner.map(functools.partial(self._solve_chunk, job.marginals), chunks, "blocks")

    def _solve_chunk(self, marginals: bool, chunk: tuple[Block, Floats | None]) -> Answer:
        return self.solve_block(*chunk, marginals=marginals)

    def start(self, opened: OpenBlock, job: Job) -> Floats | None:
        """Where the messages start, as ``Propagation`` takes it."""
        return None

    def solve_block(
        self,
        block: Block,
        start: Floats | None = None,
        *,
        marginals: bool = True,
        newton_work: int = NO_LIMIT,
    ) -> Answer:
        """The answer says whether the sweeps, or the work for Newton steps, ran out."""
        settings = self.settings._replace(max_newton_work=newton_work)
        solution = propagate(block, best_assignment(block), settings, start, marginals)
        return Answer(
            solution.log_value,
            Kind.APPROXIMATION,
            sweeps=solution.sweeps,
            unconverged=not solution.converged,
            marginals=solution.marginals,
        )


@dataclasses.dataclass(frozen=True)
class Bethe(_Belief):
    """The Bethe permanent: ordinary belief propagation between rows and columns.

    Args:
        tol: The run stops when no marginal seems to have further than this to go.
        max_sweeps: Sweeps after which ``ConvergenceError`` is raised.
        damping: The old message's share of the new one, in logs.
    """

    name = "bethe"


@dataclasses.dataclass(frozen=True)
class ModifiedBethe(_Belief):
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
    rng: int | np.random.Generator | None = None

    name = "modified_bethe"

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.init, str):
            is_valid = self.init in ("uniform", "random")
        else:
            columns = np.asarray(self.init)
            is_valid = (
                columns.ndim == 1 and columns.dtype.kind in "iu" and (columns >= 0).all().item()
            )
            is_valid = is_valid and np.unique(columns).size == columns.size
            if is_valid:
                object.__setattr__(self, "init", tuple(columns.tolist()))
        if not isinstance(self.rng, numbers.Integral | np.random.Generator | None):
            raise ValueError(f"rng must be a seed or a NumPy Generator, not {self.rng!r}")
        if not is_valid:
            raise ValueError(
                f'init must be "uniform", "random" or a permutation, not {self.init!r}'
            )

    @property
    def keeps_diagonal(self) -> bool:
        return not self.reorder

    @property
    def _joining(self) -> int:
        return BY_BEST_ASSIGNMENT if self.reorder else ALONG_DIAGONAL

    @property
    def _is_plain(self) -> bool:
        return not self.damping and self.init == "uniform"

    def prepare(self, job: Job) -> Method:
        n_rows, n_cols = job.problem.n_rows, job.problem.n_cols
        if not self.reorder and n_rows != n_cols:
            raise ValueError(
                option(reorder=False) + f" needs a square matrix, not {n_rows} x {n_cols}"
            )
        if self.init == "random":
            return dataclasses.replace(self, rng=np.random.default_rng(self.rng))
        columns: Any = self.init
        if columns != "uniform" and (len(columns) != n_rows or max(columns, default=-1) >= n_cols):
            raise ValueError(f"init must give each of {n_rows} rows a column below {n_cols}")
        return self

    def start(self, opened: OpenBlock, job: Job) -> Floats | None:
        n_entries = opened.block.logs.size
        if self.init == "uniform":
            return None
        if self.init == "random":
            return np.random.default_rng(self.rng).exponential(size=n_entries)
        rows, cols = job.problem.pair_at(opened.positions[:n_entries])
        return np.asarray(np.array(self.init)[rows] == cols)
