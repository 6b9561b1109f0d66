"""What is asked of a block, and the form in which an algorithm offers to do it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from matperm._algorithms.exact.glynn.checkpoint import Checkpoint
from matperm._algorithms.exact.integers import WholeWeights
from matperm._algorithms.method import Answer
from matperm._errors import option
from matperm._kernels.arrays import Floats, Indices
from matperm._problem.blocks import Block
from matperm._runtime import machine
from matperm._runtime.work import Runner

# The cost model's time to set up one block, and to draw one row's column.
PYTHON_SECONDS = 2e-4
SECONDS_PER_CHOICE = 4e-8
USE_ESTIMATE = option('"estimate"', method="estimate")
NO_LIMIT = option("Exact(seconds=None)", seconds=None)
REMEDY = "use " + option('"auto"', method="auto") + " or " + USE_ESTIMATE
_UNIFORMS_PER_CHUNK = 1 << 17


class Goal(NamedTuple):
    """The value, unless it asks for marginals too, for draws, or for the count of whole weights."""

    marginals: bool = False
    draws: int = 0
    whole: WholeWeights | None = None
    device: str = "cpu"
    checkpoint: Checkpoint | None = None


VALUE = Goal()


@dataclass(frozen=True)
class Offer:
    """One algorithm's way to a goal, and its cost. This base class is the lack of any way.

    Seconds are those of a fixed model, for one core or one GPU. They depend on the block and the
    vector width, never on load, workers or the clock. A method returns None if it cannot trust its
    result. Where the cost is a guess, it raises ``BudgetError`` once its work passes ``limit``.
    """

    name: ClassVar[str] = "none"

    block: Block
    goal: Goal
    seconds: float = math.inf
    bytes: float = 0.0
    probed: float = 0.0  # The part of those seconds that went into making the offer

    @property
    def fits_memory(self) -> bool:
        return self.bytes <= machine.usable_bytes()

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """The key that puts the best offer first."""
        return self.seconds == math.inf, not self.fits_memory, self.seconds

    @property
    def on_gpu(self) -> bool:
        return False

    @property
    def parts(self) -> tuple["Offer", ...]:
        """The offers that this one passes its work on to."""
        return ()

    def sharers(self, threads: int, slots: int) -> int:
        """How many workers share the work, given the local ones and those in all."""
        return 1

    def answer(self, runner: Runner, limit: float) -> Answer | None:
        return None

    def draw(self, seed: np.random.SeedSequence, runner: Runner, limit: float) -> Indices | None:
        """``[draw, row]``: a column of the block, or -1 for none."""
        return None

    def count(self, runner: Runner, limit: float) -> int | None:
        return None


def draw_in_chunks(
    draw: Callable[[Floats], Indices],
    shape: tuple[int, int],
    seed: np.random.SeedSequence,
    runner: Runner,
) -> Indices:
    """Feed ``draw`` the rows of an array of uniforms. Each chunk has a stream of its own."""
    size, width = shape
    step = max(1, _UNIFORMS_PER_CHUNK // width)

    def chunk(first: int) -> Indices:
        stream = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, first))
        return draw(np.random.default_rng(stream).random((min(step, size - first), width)))

    return np.concatenate(list(runner.local.map(chunk, range(0, size, step), "draws")))
