"""What the planner and the algorithms say to each other.

The planner hands over a block and a goal. An exact algorithm replies with a ``Candidate``: how much
work the block is, in counts of its own operations, and how to run it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.answers import Answer
from matperm._algorithms.assignment.best import Assignment, best_assignment
from matperm._kernels.arrays import Floats, Indices
from matperm._problem.blocks import Blocks, block_at, slot_range
from matperm._runtime.parts import threads_for
from matperm._runtime.work import SERIAL, Runner, once

if TYPE_CHECKING:
    from matperm._algorithms.scaling.beliefs import Beliefs, Discount
    from matperm._algorithms.scaling.padded import Padded
    from matperm._runtime.checkpoint import Checkpoint

VALUE, MARGINALS, COUNT, DRAWS = "value", "marginals", "count", "draws"

# How often each operation is done, by its name. The planner has a price for each name.
Work = Mapping[str, float]
# How often an operation may be done, if nothing else is.
Allowance = Callable[[str], float]

_UNIFORMS_PER_CHUNK = 1 << 17


class Goal(NamedTuple):
    """What is asked of every block of a call. Marginals come with the value."""

    name: str = VALUE
    draws: int = 0  # How many
    device: str = "cpu"
    checkpoint: "Checkpoint | None" = None
    joined: Indices | None = None  # As ``find_joined`` writes it, to hold a Bethe graph fixed

    @property
    def marginals(self) -> bool:
        return self.name == MARGINALS


class OpenBlock:
    """A block that the quick pass left, with what the algorithms that run on it share."""

    integers: NDArray[Any]  # For a count: its weights by slot, as unsigned words or Python's ints
    seed: "np.random.SeedSequence"  # For draws
    joined: Indices | None = None  # Its part of the goal's, which stands for the best assignment
    # For a finite difference: an algorithm's discrete choices, by type, which its later runs reuse
    held: dict[type, Any] | None = None
    runner: Runner = SERIAL  # The threads that may share a step of this block's work
    _beliefs: "Beliefs | None" = None

    def __init__(self, source: Blocks, index: int, member: int = 0) -> None:
        self.source, self.index, self.member = source, index, member
        self.block = block_at(source, index)

    @property
    def positions(self) -> Indices:
        """Where each slot came from, among its member's positions."""
        return self.source.positions[slice(*slot_range(self.source, self.index))]

    @once
    def assignment(self) -> Assignment:
        """A best assignment, and the scaling that its duals give."""
        best = best_assignment(self.block, self.runner)
        return best if self.joined is None else best._replace(col_of_row=self.joined)

    @once
    def padded(self) -> "Padded":
        """The block under that scaling, as a square matrix."""
        # A small call in a fresh process should not wait for these imports.
        from matperm._algorithms.scaling.padded import pad_block
        from matperm._algorithms.scaling.renumbering import renumbered

        return renumbered(pad_block(self.block, self.assignment, self.runner), self.runner)

    def scale(self, discount: "Discount", tolerance: float, work: int) -> "tuple[Beliefs, int]":
        """Go on from the last scaling to this one, in place. Return it, and the work done."""
        from matperm._algorithms.scaling.beliefs import iterate_scaling, starting_beliefs

        threads = threads_for(self.padded, self.runner)
        beliefs = self._beliefs = self._beliefs or starting_beliefs(self.padded, threads)
        return beliefs, iterate_scaling(self.padded, beliefs, discount, (tolerance, work), threads)

    def forget_scaling(self) -> None:
        """Free its memory. The next scaling starts afresh."""
        self._beliefs = None

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets this block without the others, and works on it with one thread."""
        return {key: value for key, value in vars(self).items() if key not in ("source", "runner")}


class Probe(Protocol):
    """How far an algorithm may look into a block to learn whether it applies, and at what cost."""

    @property
    def has_candidate(self) -> bool:
        """Whether an earlier algorithm can reach the goal at all."""

    def affords(self, work: Work) -> bool:
        """Whether a look that cannot be cut short is worth this work."""

    def allowance(self, operation: str) -> float:
        """For a search or a trial that can stop at any point."""


class AllowanceSpent(Exception):
    """A run has done all the work that it was allowed, and is not finished."""


class MemorySpent(Exception):
    """A run's tables cannot grow. The argument is their size in bytes."""


def unlimited(operation: str) -> float:
    return math.inf


@dataclass(frozen=True)
class Candidate:
    """One exact algorithm's way to a goal, and its work. It pickles.

    Work depends on the block and the vector width, never on the workers. An algorithm overrides
    the methods of the goals that it serves, and they return None if the result cannot be trusted.
    """

    opened: OpenBlock
    goal: Goal
    work: Work | None = None  # For the whole run; None if a probe found no way
    bytes: float = 0.0
    probed: Work = field(default_factory=dict)  # The part of the work that is already done

    @property
    def on_gpu(self) -> bool:
        return False

    @property
    def is_begun(self) -> bool:
        """Whether the goal's checkpoint holds some of this work."""
        return False

    @property
    def pieces(self) -> Blocks | None:
        """Smaller blocks that must reach the goal first. ``assemble`` then stands for ``run``."""
        return None

    def sharers(self, threads: int, slots: int) -> int:
        """How many workers share the work, given the local ones and those in all."""
        return 1

    def run(self, runner: Runner, allowance: Allowance = unlimited) -> Any:
        """Where the work is a guess, this raises ``AllowanceSpent`` or ``MemorySpent`` part-way."""
        reach = {VALUE: self.answer, MARGINALS: self.answer, COUNT: self.count, DRAWS: self.draw}
        return reach[self.goal.name](runner, allowance)

    def answer(self, runner: Runner, allowance: Allowance) -> Answer | None:
        raise NotImplementedError

    def count(self, runner: Runner, allowance: Allowance) -> int | None:
        raise NotImplementedError

    def draw(self, runner: Runner, allowance: Allowance) -> Indices | None:
        """``[draw, row]``: a column of the block, or -1 for none."""
        raise NotImplementedError

    def assemble(self, outcomes: Any) -> Any:
        """From the pieces' ``Answers``, or from a list of their draws."""
        raise NotImplementedError

    def draw_in_chunks(
        self, draw: Callable[[Floats], Indices], width: int, runner: Runner
    ) -> Indices:
        """Give ``draw`` this many uniforms for each draw. Each chunk has a stream of its own."""
        size, step = self.goal.draws, max(1, _UNIFORMS_PER_CHUNK // width)

        def chunk(first: int) -> Indices:
            rng = np.random.default_rng(child_seed(self.opened.seed, first))
            return draw(rng.random((min(step, size - first), width)))

        return np.concatenate(list(runner.local.map(chunk, range(0, size, step), "draws")))


class Rough(Candidate):
    """A first guess at the work. It limits other algorithms' looks, and is refined after them."""

    def refined(self, probe: Probe) -> Candidate:
        raise NotImplementedError


def child_seed(seed: "np.random.SeedSequence", key: int) -> "np.random.SeedSequence":
    """Unlike ``spawn``, this does not depend on which other children were made."""
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, key))
