"""The marginals of a block that is not exact: belief propagation's, then the chain's if it pays."""

from typing import Protocol

import numpy as np

from matperm._algorithms.answers import Answer
from matperm._algorithms.loop_correction.error_bars import corrected_error, usual_error
from matperm._algorithms.loop_correction.probabilities import project_roughly
from matperm._algorithms.mcmc.ensemble import SHORTEST_WINDOW, Ensemble, rounds_through
from matperm._algorithms.mcmc.marginals import (
    MOST_ITERATIONS,
    WALKS,
    Marginals,
    frequencies,
    sharpened,
    shrunk,
    widened,
)
from matperm._kernels.arrays import Floats
from matperm._planning import machine
from matperm._planning.budget import Task
from matperm._planning.chains import ensemble_setup_seconds, round_seconds, walk_seconds
from matperm._planning.propagation import corrected_cost, correction_seconds
from matperm._problem.blocks import Block, slot_count

# Marginals come on top of a task's seconds, so that they do not change its value. The chains get at
# least the second share of that.
_MARGINALS_SHARE, _LEAST_SHARE = 0.45, 0.2
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 2**30
_LEAST_ROUNDS = 2 * rounds_through(SHORTEST_WINDOW)
_LINE_SUM_ERROR = 0.01
# Copies this near in their scores can correct sums over a block, though not yet single entries.
_MOST_SEPARATION = 3.0
# The loop correction may take this share of the marginals' time, or the second figure in seconds.
_CORRECTION_SHARE, _LEAST_CORRECTION_SECONDS = 0.6, 0.12
# No chain would improve on a guess whose errors are below this multiple of the value's.
_FLAT = 0.1
_TILT_SHARE = 0.25


def marginals_seconds(task: Task) -> float:
    return _MARGINALS_SHARE * task.seconds if task.marginals else 0.0


def can_correct(task: Task) -> bool:
    """Whether the task's marginals have time for the loop correction."""
    seconds = max(_CORRECTION_SHARE * marginals_seconds(task), _LEAST_CORRECTION_SECONDS)
    return (
        task.marginals
        and is_lean(task.block)
        and corrected_cost(task.block, True).seconds <= seconds
    )


def is_lean(block: Block) -> bool:
    """Whether the loop correction needs little enough memory for the default."""
    slots = slot_count(block)
    most = max(machine.MOST_BYTES_PER_ENTRY * block.logs.size, machine.HARMLESS_BYTES)
    return machine.corrected_bytes(slots, slots - block.logs.size) <= most


def _guess_seconds(task: Task, run: Answer | None) -> float:
    """For the modified method's marginals, and for their correction if there is time."""
    slots = slot_count(task.block)
    seconds = machine.seconds_of({"propagated slot": slots}) * machine.sweep_slowdown(slots)
    if run:
        done = {"slowly swept slot": run.sweeps * slots, "newton edge": run.newton_work}
        seconds = max(seconds, machine.seconds_of(done))
    return seconds + correction_seconds(task.block, True) if can_correct(task) else seconds


def _fixed_seconds(task: Task, run: Answer | None = None) -> float:
    """For the guess, and for the passes over the slots that no fewer rounds would save."""
    slots = slot_count(task.block)
    passes = machine.seconds_of({"tallied slot": slots}) * machine.slowdown(slots)
    return _guess_seconds(task, run) + passes


def least_marginals_seconds(task: Task) -> float:
    return _fixed_seconds(task) + _LEAST_SHARE * marginals_seconds(task)


def can_sample(task: Task) -> bool:
    """Whether the task's marginals have time to start the chains, and for their fewest rounds."""
    seconds = marginals_seconds(task) - ensemble_setup_seconds(task.block)
    return task.marginals and seconds > 0 and seconds >= _LEAST_ROUNDS * round_seconds(task.opened)


class Chains(Protocol):
    """The task's copies of the chain, which its value may have started already."""

    task: Task

    @property
    def modified(self) -> Answer: ...

    @property
    def corrected(self) -> Answer: ...

    @property
    def ensemble(self) -> Ensemble: ...

    @property
    def has_ensemble(self) -> bool: ...

    @property
    def seconds_left(self) -> float: ...


def first_guess(work: Chains) -> Marginals:
    """Belief propagation's marginals, with the errors that are usual for them."""
    block, modified = work.task.block, work.modified
    assert modified.marginals is not None
    if modified.unconverged or not can_correct(work.task):
        # The value's bounds may need the beliefs as they are.
        beliefs = modified.marginals.copy() if modified.unconverged else modified.marginals
        if modified.unconverged and _is_usable(block, beliefs):
            project_roughly(block, beliefs)
        return Marginals(beliefs, usual_error(block, beliefs))
    values = work.corrected.marginals
    assert values is not None
    return Marginals(values, corrected_error(block, modified, work.corrected))


def refined(work: Chains, guess: Marginals) -> Marginals:
    """Without evidence that the chains have mixed, the guess stands."""
    task, target, price = work.task, work.task.marginal_error, round_seconds(work.task.opened)
    is_usable = _is_usable(task.block, guess.values)
    is_enough = guess.error.max() < (target or _FLAT * task.half_width)
    if is_usable and (is_enough or not (work.has_ensemble or can_sample(task))):
        return guess
    ensemble, seconds = work.ensemble, marginals_seconds(task)
    fixed = _fixed_seconds(task, work.modified)

    def seconds_left() -> float:
        """What the value did not use is added only for a target, and what it overran is taken."""
        of_value = work.seconds_left if target else min(work.seconds_left, 0.0)
        return max(seconds + of_value - fixed, _LEAST_SHARE * seconds)

    starting, fewest = WALKS * walk_seconds(task.block), WALKS * _FEWEST_ROUNDS * price
    if (spare := seconds_left() - starting - fewest) < 0 and is_usable:
        ensemble.burn_in(0)
        return widened(task.opened, guess, ensemble)
    slowdown = machine.slowdown(slots := slot_count(task.block))
    longest = machine.seconds_of({"tilted slot": MOST_ITERATIONS * slots}) * slowdown
    # The loop correction leaves no bias for a tilt to take out.
    tilting = (
        0.0 if can_correct(task) else max(min(_TILT_SHARE * seconds, longest, 2 * spare / 3), 0.0)
    )
    allowed = machine.whole_allowance("tilted slot", tilting / slowdown)
    # The test of mixing decides whether the chains count at all, so it may take half.
    ensemble.burn_in(ensemble.rounds + (spare - tilting) / price / 2)
    if ensemble.separation > _MOST_SEPARATION:
        return widened(task.opened, guess, ensemble)
    left = (seconds_left() - starting - tilting) / price
    wanted = (2 / max(target or task.half_width, 1e-9)) ** 2 * ensemble.spacing / SHORTEST_WINDOW
    while True:
        rounds = max(int(min(left, wanted, _MOST_ROUNDS) / WALKS), _FEWEST_ROUNDS)
        seen, left = frequencies(task.opened, ensemble, rounds), left - WALKS * rounds
        if not target:
            ensemble.finish()
        if is_usable:
            found = sharpened(task.opened, guess, seen, allowed) if tilting else guess
            found = shrunk(found, seen, ensemble.is_mixed)
        else:
            found = seen.as_marginals()
        if not ensemble.is_mixed:
            return widened(task.opened, found, ensemble)
        if not target or found.error.max() <= target or left < 2 * WALKS * rounds:
            return found
        wanted = WALKS * rounds * 2 * (found.error.max() / target) ** 2


def _is_usable(block: Block, marginals: Floats) -> bool:
    """A run that was stopped early still serves if its rows and columns nearly agree."""
    entries, of_rows, of_cols = np.split(marginals, [block.logs.size, -block.col_unmatched.size])
    by_row = np.add.reduceat(entries, block.row_start[:-1]) + of_rows
    by_col = np.bincount(block.cols, entries) + of_cols
    return bool(np.abs(np.append(by_row, by_col) - 1).max() < _LINE_SUM_ERROR)
