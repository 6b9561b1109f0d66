"""The quick pass and the step of the two Bethe methods, when they are asked for by name."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from matperm._algorithms.answers import Answer, Answers
from matperm._algorithms.bethe.answer import answer_by
from matperm._algorithms.bethe.graph import ALONG_DIAGONAL, BY_BEST_ASSIGNMENT, NO_JOINING
from matperm._algorithms.bethe.propagation import NO_LIMIT, Settings, propagate_quickly
from matperm._algorithms.interface import OpenBlock
from matperm._kernels.arrays import Floats
from matperm._kernels.random import generator_for
from matperm._planning.machine import PROPAGATION_BYTES_PER_SLOT, SECONDS_PER
from matperm._planning.methods import BeliefMethod
from matperm._planning.steps import Call, Cost, Share, Step
from matperm._problem.blocks import Blocks, slot_count, slot_counts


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

    def seconds(self, blocks: Blocks, marginals: bool) -> Floats:
        """Only a run shows which blocks stay open, so all are priced as if they did."""
        return SECONDS_PER["propagated slot"] * slot_counts(blocks)

    def run(self, blocks: Blocks, answers: Answers, first: int, last: int) -> None:
        if self.settings:
            propagate_quickly(blocks, answers, (first, last), self.settings)


def quick_pass(call: Call) -> _PropagationPass:
    is_plain = not call.method.damping and _init_of(call.method) == "uniform"
    settings = settings_of(call.method)
    if call.goal.joined is not None:
        settings = settings._replace(joined=call.goal.joined)
    return _PropagationPass(settings if is_plain else None)


def propagation_steps(share: Share) -> Iterator[Step]:
    call, blocks = share.call, share.own

    def run() -> Iterator[Answer]:
        task = functools.partial(_propagate, settings_of(call.method), call.goal.marginals)
        return call.runner.map(task, list(zip(blocks, starts(call, blocks), strict=True)), "blocks")

    price, sizes = SECONDS_PER["propagated slot"], [slot_count(opened.block) for opened in blocks]
    costs = [Cost(call.method.name, price * n, PROPAGATION_BYTES_PER_SLOT * n) for n in sizes]
    yield Step(share.places, costs, run)


def _propagate(settings: Settings, marginals: bool, job: tuple[OpenBlock, Floats | None]) -> Answer:
    return answer_by(settings, *job, marginals)
