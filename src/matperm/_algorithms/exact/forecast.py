"""Which algorithm a block gets: the cheapest offer, and the next if that one doubts its result."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from matperm._algorithms.exact.dense import shape_of
from matperm._algorithms.exact.glynn.offer import glynn_offers
from matperm._algorithms.exact.offer import NO_LIMIT, REMEDY, USE_ESTIMATE, VALUE, Goal, Offer
from matperm._algorithms.exact.pieces import pieces_offer, scan_seconds
from matperm._algorithms.exact.simplify import with_proportional_lines_equal, without_negligible
from matperm._algorithms.exact.slots import slot_logs
from matperm._algorithms.exact.subsets.offer import subsets_offers
from matperm._algorithms.exact.tree.offer import guess_seconds, tree_offer
from matperm._algorithms.exact.tree.twins import entries_left, twins_of
from matperm._algorithms.method import Answer
from matperm._errors import BudgetError
from matperm._kernels.arrays import Indices
from matperm._kernels.interrupts import interruptibly
from matperm._problem.blocks import FEWEST_SLOTS_FOR_LONG_STEPS, Block, slot_count
from matperm._runtime import machine
from matperm._runtime.work import Runner

Outcome = TypeVar("Outcome")

PROBE_SECONDS = 0.6
# Of the best dense time, the share worth spending to look for a sparse way.
_LOOKING_SHARE = 0.25
_WIDEST_GENERIC = 40
_SIMPLIFICATIONS = {"rescaled": with_proportional_lines_equal, "pruned": without_negligible}
_rank = operator.attrgetter("rank")


@dataclass(frozen=True)
class Forecast:
    """The chosen way to a goal for one block. It pickles, with whatever its probe computed.

    Each of ``run``, ``draw`` and ``count`` raises ``BudgetError`` if memory runs out, or if the
    work passes ``limit``, which a sparse run can do against its forecast.
    """

    offer: Offer
    probed: float = 0.0  # Spent on all the offers
    doubted: tuple[str, ...] = ()  # The algorithms that have failed on this block

    @property
    def seconds(self) -> float:
        """For the whole run, probe included; infinite if out of reach."""
        return self.offer.seconds

    @property
    def bytes(self) -> float:
        return self.offer.bytes

    @property
    def fits_memory(self) -> bool:
        return self.offer.fits_memory

    def run(self, runner: Runner, limit: float = math.inf) -> Answer:
        """The value, with marginals if the goal has them."""
        return self._reach(lambda offer: offer.answer(runner, limit), limit)

    def draw(
        self, seed: np.random.SeedSequence, runner: Runner, limit: float = math.inf
    ) -> Indices:
        """The goal's independent draws. A seed gives the same ones for any runner."""
        return self._reach(lambda offer: offer.draw(seed, runner, limit), limit)

    def count(self, runner: Runner, limit: float = math.inf) -> int:
        """The permanent of the goal's whole weights."""
        return self._reach(lambda offer: offer.count(runner, limit), limit)

    def _reach(self, attempt: Callable[[Offer], Outcome | None], limit: float) -> Outcome:
        if self.seconds == math.inf or not self.fits_memory:
            raise BudgetError(f"{self.describe(self.seconds)}; " + REMEDY)
        if (outcome := attempt(self.offer)) is not None:
            return outcome
        doubted = (*self.doubted, self.offer.name)
        other = forecast(self.offer.block, self.offer.goal, PROBE_SECONDS, limit, doubted)
        if other.seconds > limit or not other.fits_memory:
            raise BudgetError(
                "the fast formula loses too many digits here, and without it "
                f"{other.describe(other.seconds)}; use " + USE_ESTIMATE + ", or " + NO_LIMIT
            )
        return other._reach(attempt, limit)

    def describe(self, seconds: float) -> str:
        """The cost in words, given the time on the hardware in use."""
        sides = self.offer.block.row_unmatched.size, self.offer.block.col_unmatched.size
        subject = f"a {sides[0]} x {sides[1]} block would take about"
        if self.seconds == math.inf:
            return f"{subject} 2^{min(sides)} steps, as no short cut was found"
        cost = f"{subject} {describe_seconds(seconds)} and {machine.describe_bytes(self.bytes)}"
        available = machine.describe_bytes(machine.usable_bytes())
        return cost if self.fits_memory else f"{cost}, past the {available} of memory available"


def describe_seconds(seconds: float) -> str:
    units = (("years", 31_557_600), ("days", 86_400), ("hours", 3600))
    unit, size = next(((unit, size) for unit, size in units if seconds >= 2 * size), ("s", 1))
    return f"{float(f'{seconds / size:.2g}'):g} {unit}"


def forecast(
    block: Block,
    goal: Goal = VALUE,
    probe: float = 0.3,
    limit: float = math.inf,
    doubted: tuple[str, ...] = (),
) -> Forecast:
    """The cheapest way that fits in memory, or else the cheapest.

    Args:
        block: The weights.
        goal: What will be asked of the forecast.
        probe: The most seconds to spend searching for a sparse tree and trying it. Running the
            forecast goes on from where the probe stopped.
        limit: The most seconds that the caller would pay for the run. A first guess at a tree takes
            linear time; it is made if it fits in this, even if not in ``probe``.
        doubted: The names of algorithms and simplifications to leave out.
    """
    if slot_count(block) < FEWEST_SLOTS_FOR_LONG_STEPS:
        return _choose(block, goal, probe, limit, doubted)
    return interruptibly(_choose, block, goal, probe, limit, doubted)


def _choose(
    block: Block, goal: Goal, probe: float, limit: float, doubted: tuple[str, ...]
) -> Forecast:
    dense = [*glynn_offers(block, goal), *subsets_offers(block, goal)]
    trusted = [offer for offer in dense if offer.name not in doubted]
    best, probed = min([*trusted, Offer(block, goal)], key=_rank), 0.0

    def worth() -> float:
        """The time that looking further may take."""
        return min(limit, _LOOKING_SHARE * best.seconds) if best.fits_memory else limit

    for name, simplify in () if goal.whole else _SIMPLIFICATIONS.items():
        if name not in doubted and scan_seconds(block) <= worth() and (simpler := simplify(block)):
            of_piece = functools.partial(forecast, goal=goal, limit=limit, doubted=(*doubted, name))
            offer = pieces_offer(block, goal, simpler, of_piece, min(probe - probed, worth()))
            best, probed = min(best, offer, key=_rank), probed + offer.probed
    if scan_seconds(block) <= worth():
        twin = twins_of(block, goal.whole.labels if goal.whole else slot_logs(block).view(np.int64))
        # With no zeros and no equal lines every set is a state, so a tree is the last resort.
        n_rows, n_cols, _ = shape_of(block, False)
        is_generic = entries_left(block, twin) == n_rows * n_cols
        is_last_resort = not trusted and n_cols <= _WIDEST_GENERIC
        if (is_last_resort or not is_generic) and guess_seconds(block, twin) <= worth():
            offer = tree_offer(block, goal, twin, min(probe - probed, worth()))
            best, probed = min(best, offer, key=_rank), probed + offer.probed
    return Forecast(best, probed, doubted)
