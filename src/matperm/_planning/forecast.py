"""Which exact algorithm a block gets: the cheapest, and the next if that one gives no result."""

import dataclasses
import math
import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from matperm._algorithms.answers import Answers, new_answers, put_answer
from matperm._algorithms.exact.quick import solve_cheap_blocks
from matperm._algorithms.interface import (
    AllowanceSpent,
    Candidate,
    Goal,
    MemorySpent,
    OpenBlock,
    Rough,
    Work,
    child_seed,
)
from matperm._errors import BudgetError
from matperm._kernels import machine
from matperm._kernels.interrupts import interruptibly, stop_if_abandoned
from matperm._planning import table
from matperm._planning.machine import SECONDS_PER, allowance_of, seconds_of
from matperm._planning.quick import block_allowance
from matperm._planning.steps import NO_LIMIT, REMEDY, USE_ESTIMATE, describe_seconds
from matperm._problem.blocks import FEWEST_SLOTS_FOR_LONG_STEPS, Blocks, slot_count
from matperm._runtime.work import Runner

PROBE_SECONDS = 0.6
# Looking for a cheaper way may take this share of the best time so far.
_LOOKING_SHARE = 0.25
by_rank = operator.attrgetter("rank")


@dataclass(frozen=True)
class Forecast:
    """A candidate with its price. It pickles, with whatever its probe computed."""

    algorithm: str
    candidate: Candidate
    seconds: float = math.inf  # For the whole run, on one core or one GPU
    bytes: float = 0.0
    probed: float = 0.0  # The part of those seconds that is already spent
    searched: float = 0.0  # Spent on this candidate and on those that lost to it
    excluded: tuple[str, ...] = ()  # The algorithms that were not asked
    answers: Answers | None = None  # For the candidate's pieces, of which small ones are answered
    parts: dict[int, "Forecast"] = field(default_factory=dict)  # For the other pieces

    @property
    def fits_memory(self) -> bool:
        return self.bytes <= machine.usable_bytes()

    @property
    def is_in_reach(self) -> bool:
        return self.seconds < math.inf and self.fits_memory

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """The key that puts the best forecast first."""
        return self.seconds == math.inf, not self.fits_memory, self.seconds

    @property
    def on_gpu(self) -> bool:
        return self.candidate.on_gpu or any(part.on_gpu for part in self.parts.values())

    def run(self, runner: Runner, limit: float = math.inf) -> Any:
        """Reach the goal, or raise ``BudgetError`` if memory runs out or work passes the limit."""
        if not self.is_in_reach:
            raise BudgetError(f"{self.describe(self.seconds)}; " + REMEDY)
        if (outcome := self._attempt(runner, limit)) is not None:
            return outcome
        excluded = (*self.excluded, self.algorithm)
        other = forecast(self.candidate.opened, self.candidate.goal, PROBE_SECONDS, limit, excluded)
        if other.seconds > limit or not other.fits_memory:
            raise BudgetError(
                "the fast formula loses too many digits here, and without it "
                f"{other.describe(other.seconds)}; use " + USE_ESTIMATE + ", or " + NO_LIMIT
            )
        return other.run(runner, limit)

    def _attempt(self, runner: Runner, limit: float) -> Any:
        if (pieces := self.candidate.pieces) is not None:
            return self._run_pieces(pieces, runner, limit)
        try:
            return self.candidate.run(runner, allowance_of(limit))
        except AllowanceSpent:
            cause = f"the exact method has passed its forecast and its limit of {limit:.3g} s; "
            raise BudgetError(cause + REMEDY + ", or " + NO_LIMIT) from None
        except MemorySpent as error:
            cause = f"the exact method's tables passed {machine.describe_bytes(error.args[0])}"
            raise BudgetError(
                f"{cause} and cannot double in the memory available; " + REMEDY
            ) from None

    def _run_pieces(self, pieces: Blocks, runner: Runner, limit: float) -> Any:
        if self.answers is None:
            draws = [self.parts[index].run(runner, limit) for index in range(pieces.spans.size)]
            return self.candidate.assemble(draws)
        for index, part in self.parts.items():
            put_answer(pieces, self.answers, index, part.run(runner, limit))
        return self.candidate.assemble(self.answers)

    def describe(self, seconds: float) -> str:
        """The cost in words, given the time on the hardware in use."""
        block = self.candidate.opened.block
        sides = block.row_unmatched.size, block.col_unmatched.size
        subject = f"a {sides[0]} x {sides[1]} block would take about"
        if self.seconds == math.inf:
            return f"{subject} 2^{min(sides)} steps, as no short cut was found"
        cost = f"{subject} {describe_seconds(seconds)} and {machine.describe_bytes(self.bytes)}"
        available = machine.describe_bytes(machine.usable_bytes())
        return cost if self.fits_memory else f"{cost}, past the {available} of memory available"


def forecast(
    opened: OpenBlock,
    goal: Goal,
    probe: float = PROBE_SECONDS,
    limit: float = math.inf,
    excluded: tuple[str, ...] = (),
) -> Forecast:
    """The cheapest way that fits in memory, or else the cheapest.

    Args:
        opened: The block.
        goal: What will be asked of the forecast.
        probe: The most seconds to spend on searches and trials. A run goes on from its trial.
        limit: The most seconds that the caller would pay for the run. A look that takes linear
            time is made if it fits in this, even if not in ``probe``.
        excluded: The names of algorithms to leave out.
    """
    search = _Search(Forecast("", Candidate(opened, goal)), probe, limit, excluded)
    is_short = slot_count(opened.block) < FEWEST_SLOTS_FOR_LONG_STEPS
    return search.choose() if is_short else interruptibly(search.choose)


@dataclass
class _Search:
    """The search for one block's algorithm. Each algorithm sees it as a ``Probe``."""

    best: Forecast
    probe: float
    limit: float
    excluded: tuple[str, ...]
    spent: float = 0.0
    guessed: float = math.inf  # The least time of any rough candidate

    @property
    def has_candidate(self) -> bool:
        return self.best.seconds < math.inf

    def affords(self, work: Work) -> bool:
        return seconds_of(work) <= self._worth

    def allowance(self, operation: str) -> float:
        return self._left / SECONDS_PER[operation]

    @property
    def _worth(self) -> float:
        """The time that looking further may take."""
        share = _LOOKING_SHARE * self.best.seconds if self.best.fits_memory else math.inf
        return min(self.limit, share, _LOOKING_SHARE * self.guessed)

    @property
    def _left(self) -> float:
        return min(self.probe - self.spent, self._worth)

    def choose(self) -> Forecast:
        opened, goal = self.best.candidate.opened, self.best.candidate.goal
        rough: dict[str, Rough] = {}
        for algorithm in table.exact_algorithms(goal.name):
            if algorithm.name in self.excluded:
                continue
            candidate = table.load(algorithm.entry)(opened, goal, self)
            if isinstance(candidate, Rough):
                rough[algorithm.name] = candidate
                self.guessed = min(self.guessed, self._priced(algorithm.name, candidate).seconds)
            elif candidate and candidate.is_begun:
                self.best, rough = self._priced(algorithm.name, candidate), {}
                break
            elif candidate:
                self._consider(algorithm.name, candidate)
        self.guessed = math.inf
        for name, guess in rough.items():
            self._consider(name, guess.refined(self))
        return dataclasses.replace(self.best, searched=self.spent, excluded=self.excluded)

    def _consider(self, name: str, candidate: Candidate) -> None:
        priced = self._priced(name, candidate)
        self.best, self.spent = min(self.best, priced, key=by_rank), self.spent + priced.probed

    def _priced(self, name: str, candidate: Candidate) -> Forecast:
        seconds = math.inf if candidate.work is None else seconds_of(candidate.work)
        own = Forecast(name, candidate, seconds, candidate.bytes, seconds_of(candidate.probed))
        return own if candidate.pieces is None else self._with_pieces(own, candidate.pieces)

    def _with_pieces(self, own: Forecast, pieces: Blocks) -> Forecast:
        """Pieces that cost less than their forecast would are answered at once."""
        opened, goal = own.candidate.opened, own.candidate.goal
        answers, parts, probed = new_answers(pieces, goal.marginals), {}, 0.0
        if not goal.draws:
            allowance = block_allowance(SECONDS_PER["block setup"])
            solve_cheap_blocks(pieces, answers, 0, pieces.spans.size, allowance)
        # The largest goes first, since it decides whether the others matter.
        by_size = np.argsort(-pieces.spans["n_entries"], kind="stable")
        for index in by_size[answers.records["kind"][by_size] == 0].tolist():
            stop_if_abandoned()
            piece, excluded = OpenBlock(pieces, index), (*self.excluded, own.algorithm)
            if goal.draws:
                piece.seed = child_seed(opened.seed, index)
            parts[index] = forecast(piece, goal, self._left - probed, self.limit, excluded)
            probed += parts[index].searched
            if parts[index].seconds == math.inf:
                return Forecast(own.algorithm, own.candidate, probed=own.probed + probed)
        return dataclasses.replace(
            own,
            seconds=own.seconds + sum(part.seconds for part in parts.values()),
            bytes=own.bytes + max((part.bytes for part in parts.values()), default=0),
            probed=own.probed + probed,
            answers=None if goal.draws else answers,
            parts=parts,
        )
