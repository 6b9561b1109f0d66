"""Which algorithm a block should get and what that will cost, by a fixed model; and running it.

Seconds here are those of the model, for one core or one GPU. They depend on the block and the
vector width, never on load, workers or the clock.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from matperm._errors import BudgetError
from matperm._methods.exact import dense, draws, gpu, integers, memory, modular, search, subsets
from matperm._methods.exact.balance import shape_of
from matperm._methods.exact.graph import has_twins
from matperm._methods.exact.integers import WholeWeights
from matperm._methods.exact.outline import Steps
from matperm._methods.exact.quick import dense_seconds
from matperm._methods.exact.sparse import SparseRun, slot_logs, wide_leaves
from matperm._methods.exact.sums import PLAIN, Venue
from matperm._methods.method import Answer
from matperm._problem.blocks import Block
from matperm._runtime.arrays import Indices, Integers
from matperm._runtime.lanes import WIDTH
from matperm._runtime.work import Runner, interruptibly

Outcome = TypeVar("Outcome")

PROBE_SECONDS = 0.6
_PYTHON_SECONDS = 2e-4
# Of the best dense time, the share worth spending to look for a sparse way.
_LOOKING_SHARE = 0.25
# Keeping gates and passing back, and then sorting them, over the time of the value.
_MARGINALS_SLOWDOWN, _DRAWS_SLOWDOWN = 2.0, 3.5
_SECONDS_PER_CHOICE = 4e-8


class Goal(NamedTuple):
    marginals: bool = False
    draws: int = 0
    whole: WholeWeights | None = None
    venue: Venue = PLAIN

    def takes_gpu(self, block: Block) -> bool:
        """Whether Glynn's formula would run there."""
        only_value = not (self.marginals or self.draws or self.whole)
        return self.venue.takes_gpu(shape_of(block, True).n_rows, only_value)


class _Program(NamedTuple):
    tree: search.Tree
    steps: Steps
    run: SparseRun
    taken_out: float


@dataclasses.dataclass(frozen=True)
class Forecast:
    """One way to reach a goal for one block. It pickles, with whatever its probe computed.

    Each of ``run``, ``draw`` and ``count`` raises ``BudgetError`` if memory runs out, or if the
    work passes ``limit``, which a sparse run can do against its forecast.
    """

    block: Block
    goal: Goal
    algorithm: str  # "glynn", "subsets" or "tree"
    seconds: float  # For the whole run, probe included; infinite if out of reach
    bytes: float
    probed: float = 0.0  # Spent on the forecast
    _program: _Program | None = None
    _doubted: tuple[str, ...] = ()

    @property
    def fits_memory(self) -> bool:
        return self.bytes <= memory.usable_bytes()

    @property
    def may_improve(self) -> bool:
        """Whether a longer probe could find a better way."""
        shape = self.block.row_unmatched.size * self.block.col_unmatched.size
        return self.seconds < math.inf and (
            self.algorithm == "tree" or 2 * self.block.logs.size < shape
        )

    def run(self, runner: Runner, limit: float = math.inf) -> Answer:
        """The value, with marginals if the forecast was made for them."""
        if self._program:
            return self._program.run.answer(self.block, self._program.taken_out, runner, limit)
        if self.algorithm == "glynn":
            answer = self._try(dense.by_glynn, self.goal.marginals, runner, self.goal.venue)
        else:
            answer = self._try(dense.by_subsets, self.goal.marginals, runner)
        return answer or self._fallback(limit).run(runner, limit)

    def draw(
        self, size: int, seed: np.random.SeedSequence, runner: Runner, limit: float = math.inf
    ) -> Indices:
        """Independent draws, ``[draw, row]``: a column of the block, or -1 for none.

        The forecast must have been made for draws. A seed gives the same draws for any runner.
        """
        if self._program:
            self._program.run.finish(runner, limit)
            n_rows = self.block.row_unmatched.size
            return draws.through_gates(self._program.run, n_rows, size, seed, runner)
        algorithm = draws.through_minors if self.algorithm == "glynn" else draws.through_subsets
        columns = self._try(algorithm, size, seed, runner)
        return self._fallback(limit).draw(size, seed, runner, limit) if columns is None else columns

    def count(self, runner: Runner, limit: float = math.inf) -> int:
        """The permanent of the whole weights that the forecast was made for."""
        whole = self.goal.whole
        assert whole is not None
        if not self._program:
            return self._try(integers.count_by_glynn, whole, runner, self.goal.venue)
        tree, steps, run, _ = self._program
        primes, residues = modular.primes(whole.n_primes), []
        for first in range(0, len(primes), WIDTH):
            batch = primes[first : first + WIDTH]
            if first:
                run = SparseRun(
                    tree, steps, integers.residue_leaves(tree.graph, whole, batch), False
                )
            residues += integers.residues_of(tree.graph, run.finish(runner, limit), batch)
            limit -= run.spent
        return modular.reconstruct(residues, primes)

    def _try(self, algorithm: Callable[..., Outcome], *arguments: object) -> Outcome:
        if self.seconds == math.inf or not self.fits_memory:
            raise BudgetError(f'{self.describe()}; use "auto" or "estimate"')
        return algorithm(self.block, *arguments)

    def _fallback(self, limit: float) -> "Forecast":
        other = _choose(
            self.block, self.goal, PROBE_SECONDS, limit, (*self._doubted, self.algorithm)
        )
        if other.seconds > limit or not other.fits_memory:
            raise BudgetError(
                f"the fast formula loses too many digits here, and without it {other.describe()}; "
                'use "estimate", or Exact(seconds=None)'
            )
        return other

    def describe(self, seconds: float | None = None) -> str:
        """The cost in words, with ``seconds`` in place of the model's if given."""
        shape = f"{self.block.row_unmatched.size} x {self.block.col_unmatched.size}"
        if self.seconds == math.inf:
            side = min(self.block.row_unmatched.size, self.block.col_unmatched.size)
            return f"a {shape} block would take about 2^{side} steps, as no short cut was found"
        time = describe_seconds(self.seconds if seconds is None else seconds)
        return f"a {shape} block would take about {time} and {memory.describe_bytes(self.bytes)}"


def describe_seconds(seconds: float) -> str:
    units = (("years", 31_557_600), ("days", 86_400), ("hours", 3600))
    unit, size = next(((unit, size) for unit, size in units if seconds >= 2 * size), ("s", 1))
    return f"{float(f'{seconds / size:.2g}'):g} {unit}"


def forecast(
    block: Block,
    *,
    marginals: bool = False,
    draws: int = 0,
    whole: WholeWeights | None = None,
    venue: Venue = PLAIN,
    probe: float = 0.3,
    limit: float = math.inf,
) -> Forecast:
    """The cheapest way that fits in memory, or else the cheapest.

    Args:
        block: The weights.
        marginals: Whether ``run`` is to give marginals.
        draws: How many draws ``draw`` will be asked for, if any.
        whole: The weights for ``count``, if that is the goal.
        venue: The device and the checkpoint for Glynn's formula.
        probe: The most seconds to spend searching for a sparse tree and trying it. Running the
            forecast goes on from where the probe stopped.
        limit: The most seconds that the caller would pay for the run. A first guess at a tree takes
            linear time; it is made if it fits in this, even if not in ``probe``.
    """
    return _choose(block, Goal(marginals, draws, whole, venue), probe, limit, ())


def _choose(
    block: Block, goal: Goal, probe: float, limit: float, doubted: tuple[str, ...]
) -> Forecast:
    options = [option for option in _dense_options(block, goal) if option.algorithm not in doubted]
    best = min([*options, Forecast(block, goal, "tree", math.inf, 0.0)], key=rank)
    worth = _LOOKING_SHARE * best.seconds if best.fits_memory else math.inf
    probed = 0.0
    is_hard = bool(options) or shape_of(block, False).n_cols > subsets.LARGEST
    if search.guess_seconds(block) <= min(worth, limit) and not (
        is_hard and _is_generic(block, goal)
    ):
        tree = _tree_option(block, goal, min(probe, worth), limit)
        best, probed = min(best, tree, key=rank), tree.probed
    return dataclasses.replace(best, probed=probed, _doubted=doubted)


def _labels(block: Block, goal: Goal) -> Integers:
    return goal.whole.labels if goal.whole else slot_logs(block).view(np.int64)


def _is_generic(block: Block, goal: Goal) -> bool:
    """With no zeros and no equal lines, every set of columns is a state."""
    is_full = block.logs.size == block.row_unmatched.size * block.col_unmatched.size
    return is_full and not has_twins(block, _labels(block, goal))


def rank(option: Forecast) -> tuple[bool, bool, float]:
    """The key that puts the best forecast first."""
    return option.seconds == math.inf, not option.fits_memory, option.seconds


def _dense_options(block: Block, goal: Goal) -> list[Forecast]:
    shape = shape_of(block, False)
    by_glynn, by_subsets = dense_seconds(block, goal.marginals)
    if goal.whole and by_glynn < math.inf:
        by_glynn *= integers.glynn_slowdown(shape.n_rows, goal.whole)
    if goal.draws and by_glynn < math.inf:
        by_glynn = draws.minors_seconds(shape.n_rows, goal.draws)
    if by_glynn < math.inf and goal.takes_gpu(block):
        by_glynn = gpu.seconds(shape.n_rows)
    options = []
    if by_glynn < math.inf:
        size = 1e5 + 12.0 * goal.draws * shape.n_rows
        options.append(Forecast(block, goal, "glynn", by_glynn + _PYTHON_SECONDS, size))
    if by_subsets < math.inf and not goal.whole:
        layers = subsets.layer_count(shape, goal.marginals or goal.draws > 0)
        size = 8.0 * (subsets.layer_start(shape, layers) + shape.n_rows * shape.stride)
        by_subsets *= 2 if goal.draws else 1
        by_subsets += shape.n_rows * goal.draws * _SECONDS_PER_CHOICE
        options.append(Forecast(block, goal, "subsets", by_subsets + _PYTHON_SECONDS, size))
    return options


def _tree_option(block: Block, goal: Goal, probe: float, limit: float) -> Forecast:
    labels = _labels(block, goal)
    guessing = search.guess_seconds(block)
    tree = (
        interruptibly(search.first_guess, block, labels)
        if guessing > 0.1
        else search.first_guess(block, labels)
    )
    searched = 0.0
    if tree:
        tree, searched = search.improve(tree, 0.8 * probe)
    if not tree or tree.seconds > search.HOPELESS or (steps := search.steps_of(tree)) is None:
        return Forecast(block, goal, "tree", math.inf, 0.0, guessing + searched)
    slowdown = _DRAWS_SLOWDOWN if goal.draws else _MARGINALS_SLOWDOWN if goal.marginals else 1.0
    if goal.whole:
        primes = modular.primes(min(goal.whole.n_primes, WIDTH))
        leaves, taken_out = integers.residue_leaves(tree.graph, goal.whole, primes), 0.0
        slowdown = 1.5 * math.ceil(goal.whole.n_primes / WIDTH)
    else:
        leaves, taken_out = wide_leaves(block, tree.graph)
    run = SparseRun(tree, steps, leaves, goal.marginals or goal.draws > 0)
    run.work_until(min(probe - searched, 0.2 * probe, limit))
    seconds, size = run.forecast()
    seconds = (
        guessing
        + searched
        + slowdown * seconds
        + goal.draws * steps.nodes.size * _SECONDS_PER_CHOICE / 4
    )
    probed, program = guessing + searched + run.spent, _Program(tree, steps, run, taken_out)
    return Forecast(block, goal, "tree", float(seconds), float(size), probed, program)
