"""Blocks' loop-corrected answers: one of any size from Python, or many small ones in a kernel."""

import math

import numpy as np

from matperm._algorithms.answers import Answer, Answers, Kind
from matperm._algorithms.bethe.graph import Graph, marginals_of
from matperm._algorithms.bethe.propagation import Propagation, is_small, started, write_answer
from matperm._algorithms.bethe.stages import UNSWEPT, Settings, run_stages
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.loop_correction.determinant import correct_densely, fits_one_front
from matperm._algorithms.loop_correction.edges import Linearised, linearised
from matperm._algorithms.loop_correction.probabilities import (
    add_gradient,
    project,
    project_iteratively,
)
from matperm._algorithms.loop_correction.sparse import correct_sparsely
from matperm._algorithms.loop_correction.thinning import Thinning, choose_thinning
from matperm._kernels.arrays import Floats
from matperm._kernels.compile import jitable, kernel
from matperm._problem.blocks import (
    FEWEST_SLOTS_FOR_LONG_STEPS,
    Block,
    Blocks,
    block_at,
    slot_count,
    slot_range,
)
from matperm._runtime.detached import detached


def corrected_answer(settings: Settings, opened: OpenBlock, marginals: bool) -> Answer:
    return before_and_after(settings, opened, marginals)[1]


def before_and_after(
    settings: Settings, opened: OpenBlock, marginals: bool
) -> tuple[Answer, Answer]:
    """One run's answer without the correction and with it. Only a fixed point is corrected."""
    block, run = opened.block, Propagation(opened, settings)
    converged, graph = run.converge(), run.graph
    log_value, believed = run.read_out()
    before = Answer(
        graph.log_scale + log_value,
        Kind.APPROXIMATION,
        sweeps=run.progress.sweeps,
        unconverged=not converged,
        marginals=marginals_of(graph, believed) if marginals else None,
        newton_work=run.progress.newton_work,
    )
    answer = before._replace(kind=Kind.CORRECTED) if converged else before
    if not (converged and has_loops(model := linearised(graph, run.messages))):
        return before, answer
    place, gradient = graph.place, np.zeros(believed.size * marginals)
    del run, graph, believed  # They need not be in memory beside the factors.

    @np.errstate(all="ignore")
    def correct() -> Answer:
        if fits_one_front(model):
            correction, dropped = correct_densely(model, gradient), 0.0
        else:
            held = {} if opened.held is None else opened.held
            if Thinning not in held:
                held[Thinning] = choose_thinning(model)
            correction = correct_sparsely(model, held[Thinning], gradient, settings.tol)
            dropped = held[Thinning].dropped
        if not math.isfinite(correction):
            return answer
        after = answer._replace(log_value=answer.log_value + correction, dropped=dropped)
        if answer.marginals is not None:
            found = np.empty(place.size)
            has_gradient = add_gradient(place, gradient, answer.marginals, found)
            if has_gradient and project(block, settings.tol, found):
                return after._replace(marginals=found)
        return after

    is_long = slot_count(block) >= FEWEST_SLOTS_FOR_LONG_STEPS
    return before, detached(correct) if is_long else correct()


@jitable
def has_loops(model: Linearised) -> bool:
    """A block is connected, so with fewer edges than nodes it is a tree."""
    return model.edges.size >= model.nodes.size


@kernel
def correct_quickly(
    blocks: Blocks, answers: Answers, span: tuple[int, int], settings: Settings
) -> None:
    """Answer the small blocks in this range. Those that need ``corrected_answer`` stay open."""
    for index in range(*span):
        if not is_small(blocks, index):
            continue
        block, record = block_at(blocks, index), answers.records[index]
        graph, messages = started(blocks, index, settings)
        converged, progress = run_stages(graph, messages, settings, UNSWEPT, None)
        model = linearised(graph, messages)
        if converged and fits_one_front(model):
            record["sweeps"] = progress.sweeps
            write_answer(graph, messages, blocks, answers, index)
            record["kind"] = Kind.CORRECTED.value if record["kind"] else 0
            if record["kind"] and has_loops(model):
                first_slot, last_slot = slot_range(blocks, index)
                beliefs = answers.marginals[first_slot:last_slot]
                correction, is_done = _correct_small(block, graph, model, settings.tol, beliefs)
                record["log_value"] = record["log_value"] + correction
                record["kind"] = Kind.CORRECTED.value if is_done else 0


@jitable
def _correct_small(
    block: Block, graph: Graph, model: Linearised, tol: float, beliefs: Floats
) -> tuple[float, bool]:
    """Return the correction, and whether ``beliefs``, which may be empty, were corrected too."""
    gradient = np.zeros(graph.weights.size if beliefs.size else 0, np.float64)
    correction, found = correct_densely(model, gradient), np.empty(beliefs.size, np.float64)
    if not math.isfinite(correction):
        return 0.0, True
    if not (beliefs.size and add_gradient(graph.place, gradient, beliefs, found)):
        return correction, True
    is_done = project_iteratively(block, tol, found)
    for slot in range(beliefs.size):
        beliefs[slot] = found[slot]
    return correction, is_done
