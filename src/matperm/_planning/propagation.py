"""The quick pass and the step of the Bethe-type methods, and the loop correction's price."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from matperm._algorithms.answers import Answer, Answers
from matperm._algorithms.bethe.answer import MODIFIED, answer_by
from matperm._algorithms.bethe.graph import ALONG_DIAGONAL, BY_BEST_ASSIGNMENT, NO_JOINING
from matperm._algorithms.bethe.propagation import propagate_quickly
from matperm._algorithms.bethe.stages import NO_LIMIT, Settings
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.loop_correction.answer import (
    before_and_after,
    correct_quickly,
    corrected_answer,
)
from matperm._algorithms.loop_correction.determinant import front_work, most_work
from matperm._kernels.arrays import Floats
from matperm._kernels.random import generator_for
from matperm._planning import machine
from matperm._planning.machine import PROPAGATION_BYTES_PER_SLOT, SECONDS_PER
from matperm._planning.methods import BeliefMethod
from matperm._planning.steps import Call, Cost, Share, Step
from matperm._problem.blocks import Block, Blocks, block_at, slot_count, slot_counts

# This is enough for a Bethe method to converge on all but large geometric blocks.
_LEAST_NEWTON_SECONDS = 0.25


def settings_of(method: BeliefMethod) -> Settings:
    joined = ALONG_DIAGONAL if method.keeps_diagonal else BY_BEST_ASSIGNMENT
    joining, max_sweeps = joined if method.joins_lines else NO_JOINING, int(method.max_sweeps)
    return Settings(joining, float(method.tol), min(max_sweeps, NO_LIMIT), float(method.damping))


def _init_of(method: BeliefMethod) -> object:
    return getattr(method, "init", "uniform")


def starts(call: Call, blocks: Iterable[OpenBlock]) -> Iterator[Floats | None]:
    """Where each block's messages start, as ``Propagation`` takes it."""
    init = _init_of(call.method)
    rng = generator_for(call.method.rng) if init == "random" else None
    for opened in blocks:
        if init == "uniform":
            yield None
        elif rng:
            yield rng.exponential(size=opened.block.logs.size)
        else:
            rows, cols = call.problem.pair_at(opened.positions[: opened.block.logs.size])
            yield np.array(init)[rows] == cols


class _PropagationPass(NamedTuple):
    settings: Settings | None  # None if the compiled loop cannot serve the method's settings
    seconds_per_slot: float = SECONDS_PER["quickly propagated slot"]
    run_unsplit: None = None

    def seconds(self, blocks: Blocks, marginals: bool) -> Floats:
        """Only a run shows which blocks stay open, so all are priced as if they did."""
        return SECONDS_PER["propagated slot"] * slot_counts(blocks)

    def run(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        if self.settings:
            propagate_quickly(blocks, answers, (first, last), self.settings)


def quick_pass(call: Call) -> _PropagationPass:
    is_plain = not call.method.damping and _init_of(call.method) == "uniform"
    return _PropagationPass(_quick_settings(call) if is_plain else None)


def _quick_settings(call: Call) -> Settings:
    settings, joined = settings_of(call.method), call.goal.joined
    return settings if joined is None else settings._replace(joined=joined)


def propagation_steps(share: Share) -> Iterator[Step]:
    call, blocks = share.call, share.own

    def run() -> Iterator[Answer]:
        task = functools.partial(_propagate, settings_of(call.method), call.goal.marginals)
        return call.runner.map(task, list(zip(blocks, starts(call, blocks), strict=True)), "blocks")

    name, sizes = call.method.name, [slot_count(opened.block) for opened in blocks]
    costs = [Cost(name, _propagation_seconds(n), PROPAGATION_BYTES_PER_SLOT * n) for n in sizes]
    yield Step(share.places, costs, run)


def _propagation_seconds(n_slots: int) -> float:
    return SECONDS_PER["propagated slot"] * n_slots * machine.sweep_slowdown(n_slots)


def _propagate(settings: Settings, marginals: bool, job: tuple[OpenBlock, Floats | None]) -> Answer:
    return answer_by(settings, *job, marginals)


def correction_seconds(block: Block, marginals: bool) -> float:
    """What the loop correction adds to a run of the modified method, at most."""
    n_nodes = max(block.row_unmatched.size, block.col_unmatched.size)
    work = min(front_work(n_nodes), most_work(n_nodes, block.logs.size // 2))
    seconds = machine.seconds_of(
        {"corrected slot": slot_count(block), "front multiplication": work}
    )
    return seconds * (machine.CORRECTED_MARGINALS_SLOWDOWN if marginals else 1)


def corrected_cost(block: Block, marginals: bool) -> Cost:
    """The price of the whole loop-corrected method, from Python."""
    slots = slot_count(block)
    seconds = _propagation_seconds(slots) + correction_seconds(block, marginals)
    return Cost("loop_corrected", seconds, machine.corrected_bytes(slots, slots - block.logs.size))


def propagate_within(settings: Settings, opened: OpenBlock, seconds: float) -> Answer:
    """A run that gives up if its Newton steps would take much longer than this."""
    return answer_by(with_newton_limit(settings, seconds), opened)


def corrected_within(opened: OpenBlock, seconds: float, marginals: bool) -> tuple[Answer, Answer]:
    """Before and after. If Newton steps would take much longer, both are the last iterate."""
    return before_and_after(with_newton_limit(MODIFIED, seconds), opened, marginals)


def with_newton_limit(settings: Settings, seconds: float) -> Settings:
    work = machine.whole_allowance("newton edge", max(seconds, _LEAST_NEWTON_SECONDS))
    return settings._replace(max_newton_work=work)


class _CorrectionPass(NamedTuple):
    settings: Settings
    seconds_per_slot: float = SECONDS_PER["quickly propagated slot"] + SECONDS_PER["corrected slot"]
    run_unsplit: None = None

    def seconds(self, blocks: Blocks, marginals: bool) -> Floats:
        each = (block_at(blocks, index) for index in range(blocks.spans.size))
        return np.array([corrected_cost(block, marginals).seconds for block in each])

    def run(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        if not self.settings.damping:
            correct_quickly(blocks, answers, (first, last), self.settings)


def correction_pass(call: Call) -> _CorrectionPass:
    return _CorrectionPass(_quick_settings(call))


def correction_steps(share: Share) -> Iterator[Step]:
    call, marginals = share.call, share.call.goal.marginals
    task = functools.partial(corrected_answer, settings_of(call.method), marginals=marginals)
    costs = [corrected_cost(opened.block, marginals) for opened in share.own]
    yield Step(share.places, costs, lambda: call.runner.map(task, share.own, "blocks"))
