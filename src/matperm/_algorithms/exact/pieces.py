"""A simplified block, as the independent pieces that it falls into."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from matperm._algorithms.exact.offer import PYTHON_SECONDS, Goal, Offer
from matperm._algorithms.exact.quick import solve_cheap_blocks
from matperm._algorithms.exact.simplify import Simpler
from matperm._algorithms.method import ANSWER, Answer, Answers, Kind
from matperm._algorithms.split import split
from matperm._kernels.arrays import EPSILON, Indices
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import FREE, Block, Blocks, block_at, slot_count, slot_range
from matperm._problem.problem import Problem
from matperm._runtime.work import Runner

if TYPE_CHECKING:
    from matperm._algorithms.exact.forecast import Forecast

_SECONDS_PER_SLOT = 1e-7
_BYTES_PER_SLOT = 40.0


def scan_seconds(block: Block) -> float:
    """The model's time to simplify a block, or to find its equal lines."""
    return PYTHON_SECONDS + _SECONDS_PER_SLOT * slot_count(block)


def pieces_offer(
    block: Block, goal: Goal, simpler: Simpler, forecast: Callable[..., "Forecast"], probe: float
) -> Offer:
    """Small pieces are answered at once. ``forecast`` takes each of the others, and its probe."""
    values, unmatched = np.split(simpler.logs[None], [block.logs.size], axis=1)
    values.setflags(write=False)
    sides = block.row_unmatched.size, block.col_unmatched.size
    pieces = split(Problem(values, unmatched, block.row_start, block.cols, *sides, True))
    count, own = pieces.spans.size, scan_seconds(block)
    answers = Answers(np.zeros(count, ANSWER), np.empty(pieces.logs.size * goal.marginals))
    if not goal.draws:
        solve_cheap_blocks(pieces, answers, 0, count, PYTHON_SECONDS)
    left, probed = {}, 0.0
    # The largest first, since it decides whether the others matter.
    by_size = np.argsort(-pieces.spans["n_entries"], kind="stable")
    for index in by_size[answers.records["kind"][by_size] == 0].tolist():
        stop_if_abandoned()
        left[index] = option = forecast(block_at(pieces, index), probe=probe - probed)
        probed += option.probed
        if option.seconds == math.inf:
            return Offer(block, goal, probed=own + probed)
    seconds = own + sum(option.seconds for option in left.values())
    size = max((option.bytes for option in left.values()), default=0)
    cost = seconds, size + _BYTES_PER_SLOT * slot_count(block), own + probed
    return PiecesOffer(
        block, goal, *cost, simpler=simpler, pieces=pieces, answers=answers, left=left
    )


@dataclass(frozen=True, kw_only=True)
class PiecesOffer(Offer):
    name: ClassVar[str] = "pieces"

    simpler: Simpler
    pieces: Blocks  # Their positions are the block's slots
    answers: Answers
    left: dict[int, "Forecast"]  # For the pieces that have no answer yet

    @property
    def parts(self) -> tuple[Offer, ...]:
        return tuple(option.offer for option in self.left.values())

    @property
    def on_gpu(self) -> bool:
        return any(part.on_gpu for part in self.parts)

    @property
    def _forced(self) -> slice:
        return slice(self.pieces.members[0]["forced_start"], self.pieces.members[0]["forced_stop"])

    def answer(self, runner: Runner, limit: float) -> Answer:
        pieces, (records, by_slot), marginals = self.pieces, self.answers, None
        for index, option in self.left.items():
            answer = option.run(runner, limit)
            records[index] = answer[:-1]
            if self.goal.marginals:
                by_slot[slice(*slot_range(pieces, index))] = answer.marginals
        if self.goal.marginals:
            used = slot_range(pieces, records.size - 1)[1] if records.size else 0
            marginals = np.zeros(slot_count(self.block))
            marginals[pieces.positions[:used]] = by_slot[:used]
            marginals[pieces.positions[self._forced]] = 1.0
        taken_out = self.simpler.taken_out, pieces.members[0]["offset"]
        logs = np.concatenate([records["log_value"], pieces.logs[self._forced], taken_out])
        error = float(
            self.simpler.error + records["above"].sum() + 2 * EPSILON * np.abs(logs).sum()
        )
        return Answer(math.fsum(logs), Kind.EXACT, error, error, marginals=marginals)

    def draw(self, seed: np.random.SeedSequence, runner: Runner, limit: float) -> Indices:
        block, pieces = self.block, self.pieces
        n_entries, n_rows = block.logs.size, block.row_unmatched.size
        columns = np.full((self.goal.draws, n_rows), FREE, np.int32)
        forced = pieces.positions[self._forced]
        forced = forced[forced < n_entries]
        columns[:, block.row_start.searchsorted(forced, side="right") - 1] = block.cols[forced]
        for index, option in self.left.items():
            piece, slots = option.offer.block, pieces.positions[slice(*slot_range(pieces, index))]
            rows, cols = np.split(slots[piece.logs.size :] - n_entries, [piece.row_unmatched.size])
            stream = np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, index))
            columns[:, rows] = np.append(cols - n_rows, FREE)[option.draw(stream, runner, limit)]
        return columns
