"""What a method is, and the form of its answers."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Indices, Records
from matperm._problem.blocks import Block, Blocks, block_at, slot_counts, slot_range
from matperm._problem.problem import Problem
from matperm._runtime.work import Runner

# For a method that makes a few dozen passes over a block, as belief propagation usually does.
USUAL_SECONDS_PER_SLOT, USUAL_BYTES_PER_SLOT = 3e-7, 100


class Kind(enum.IntFlag):
    """What sort of answer a block has, from the strongest. A member has all of its blocks'."""

    EXACT = enum.auto()
    ESTIMATE = enum.auto()
    APPROXIMATION = enum.auto()


class Answer(NamedTuple):
    """One block's answer. The true log permanent lies in ``log_value + [-below, above]``."""

    log_value: float
    kind: int  # A Kind; 0 in a record that is still open
    below: float = np.inf
    above: float = np.inf
    sweeps: int = 0
    unconverged: bool = False
    marginals: Floats | None = None  # By slot


# An Answer as kernels write it. Records start as zeros.
ANSWER = np.dtype(
    [
        ("log_value", np.float64),
        ("kind", np.int64),
        ("below", np.float64),
        ("above", np.float64),
        ("sweeps", np.int64),
        ("unconverged", np.int64),
    ]
)


class Answers(NamedTuple):
    """Room for the answers to some Blocks."""

    records: Records  # One ANSWER for each span
    marginals: Floats  # By slot, not initialised; empty if they are not wanted


class OpenBlock(NamedTuple):
    """A block that the quick pass left."""

    block: Block
    member: int  # In the whole stack
    positions: Indices  # By slot


def open_blocks(blocks: Blocks, indices: Iterable[int], first_member: int = 0) -> list[OpenBlock]:
    return [
        OpenBlock(
            block_at(blocks, index),
            first_member + int(blocks.spans[index]["member"]),
            blocks.positions[slice(*slot_range(blocks, index))],
        )
        for index in indices
    ]


class Job(NamedTuple):
    """The call that a method is serving."""

    problem: Problem  # The whole stack
    marginals: bool
    runner: Runner
    is_plan: bool = False  # A job may be planned far from its GPU and its files.


class Cost(NamedTuple):
    method: str
    seconds: float  # On one core
    bytes: float


class Prices(NamedTuple):
    """What ``plan`` shows."""

    seconds: Floats  # By block; infinite where its size alone does not tell
    others: Sequence[Cost] = ()  # For those blocks, in order
    refusal: str | None = None


class BlockError(Exception):
    """Carries an error about one member, so that the caller can add the member's index."""

    def __init__(self, member: int, error: Exception) -> None:
        super().__init__(member, error)
        self.member, self.error = member, error


class Method(ABC):
    """A method's frozen settings, and the two passes in which it answers blocks.

    The quick pass is one compiled loop over many blocks, so that stacks and small calls pay no
    Python per block. What it leaves open goes, all together, to ``solve``, which can share out a
    budget, cut a block into chunks and use all of SciPy.
    """

    name: ClassVar[str]
    # The result's kind; None for the weakest among the blocks'.
    kind: ClassVar[str | None]

    @property
    def keeps_diagonal(self) -> bool:
        """Whether row i and column i must stay in one block."""
        return False

    def name_for(self, kinds: int) -> str:
        """What the result says ran, when the blocks' answers are of these kinds."""
        return self.name

    def prepare(self, job: Job) -> "Method":
        """Check the settings against the problem, and fix whatever all chunks must share."""
        return self

    def cost_per_slot(self, job: Job) -> float:
        """A rough time in seconds for one slot of the quick pass. It sets the size of chunks."""
        return 5e-9

    def price(self, blocks: Blocks, job: Job) -> Prices:
        """The cost of both passes, without running them. By default, it is linear."""
        return Prices(USUAL_SECONDS_PER_SLOT * slot_counts(blocks))

    def solve_quickly(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        """Answer those of ``blocks.spans[first:last]`` that take a few milliseconds at most.

        It runs on many ranges at once, and maybe in another process.
        """
        return  # Leaving all to ``solve`` is only slower.

    @abstractmethod
    def solve(self, blocks: Sequence[OpenBlock], job: Job) -> Iterable[Answer]:
        """Answer every block, in order."""
