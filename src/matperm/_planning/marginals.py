"""The marginals of a block that is not exact: belief propagation's, then the chain's if it pays."""

from typing import Protocol

import numpy as np

from matperm._algorithms.answers import Answer
from matperm._algorithms.bethe.answer import PLAIN, answer_by
from matperm._algorithms.bethe.propagation import Settings
from matperm._algorithms.bounds.upper import fractional_bound
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.mcmc.ensemble import SHORTEST_WINDOW, Ensemble, rounds_through
from matperm._algorithms.mcmc.marginals import (
    WALKS,
    Guess,
    Marginals,
    blend,
    frequencies,
    stuck_error,
    usual_error,
    widened,
)
from matperm._algorithms.scaling.beliefs import BETHE
from matperm._kernels.arrays import Floats
from matperm._planning import machine
from matperm._planning.budget import Task
from matperm._planning.chains import ensemble_setup_seconds, round_seconds
from matperm._problem.blocks import Block, slot_count

# Marginals come on top of a task's seconds, so that they do not change its value. The chains get at
# least the second share of that.
_MARGINALS_SHARE, _LEAST_SHARE = 0.45, 0.25
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 2**30
_LEAST_ROUNDS = 2 * rounds_through(SHORTEST_WINDOW)
_LINE_SUM_ERROR = 0.01
# Copies this near in their scores can correct sums over a block, though not yet single entries.
_MOST_SEPARATION = 3.0
# The first guess gives the modified marginals these shares, by how many nats a row the modified
# value gains. They are fitted to errors on the benchmark families.
_GAINS, _SHARES = (0.001, 0.003, 0.03, 0.06), (0.0, 0.85, 0.85, 1.0)
# Past this gain the plain marginals add nothing. A few cheap sweeps can show that it is passed.
_LARGE_GAIN, _GAIN_TOLERANCE, _GAIN_SHARE = 0.04, 1e-3, 0.05
# This is enough for a Bethe method to converge on all but large geometric blocks.
_LEAST_NEWTON_SECONDS = 0.25
# No chain would improve on a guess whose errors are below this multiple of the value's.
_FLAT = 0.1


def propagate(settings: Settings, opened: OpenBlock, seconds: float) -> Answer:
    """A run that gives up if its Newton steps would take much longer than this."""
    work = machine.whole_allowance("newton edge", max(seconds, _LEAST_NEWTON_SECONDS))
    return answer_by(settings._replace(max_newton_work=work), opened)


def modified_share(gain_per_row: float | Floats) -> Floats:
    return np.asarray(np.interp(gain_per_row, _GAINS, _SHARES))


def marginals_seconds(task: Task) -> float:
    return _MARGINALS_SHARE * task.seconds if task.marginals else 0.0


def can_sample(task: Task) -> bool:
    """Whether the task's marginals have time to start the chains, and for their fewest rounds."""
    seconds = marginals_seconds(task) - ensemble_setup_seconds(task.block)
    return task.marginals and seconds >= _LEAST_ROUNDS * round_seconds(task.block)


class Chains(Protocol):
    """The task's copies of the chain, which its value may have started already."""

    task: Task

    @property
    def modified(self) -> Answer: ...

    @property
    def ensemble(self) -> Ensemble: ...

    @property
    def has_ensemble(self) -> bool: ...

    @property
    def seconds_left(self) -> float: ...


def marginals_of(work: Chains) -> Marginals:
    """Without evidence that the chains have mixed, they are belief propagation's."""
    task, price = work.task, round_seconds(work.task.block)
    guess, target = _first_guess(task, work.modified), task.marginal_error
    is_enough = guess.error.max() < (target or _FLAT * task.half_width)
    if guess.is_converged and (is_enough or not (work.has_ensemble or can_sample(task))):
        return Marginals(guess.marginals, guess.error)
    ensemble = work.ensemble

    def rounds_left() -> float:
        """What the value did not use is added only for a target, and what it overran is taken."""
        spare = work.seconds_left if target else min(work.seconds_left, 0.0)
        propagating = machine.seconds_of({"propagated slot": slot_count(task.block)})
        seconds = marginals_seconds(task)
        return max(seconds + spare - propagating, _LEAST_SHARE * seconds) / price

    # The test of mixing decides whether the chains count at all, so it may take half.
    ensemble.burn_in(ensemble.rounds + rounds_left() / 2)
    if ensemble.separation > _MOST_SEPARATION:
        return widened(task.opened, guess, ensemble)
    left = rounds_left()
    wanted = (2 / max(target or task.half_width, 1e-9)) ** 2 * ensemble.spacing / SHORTEST_WINDOW
    while True:
        rounds = max(int(min(left, wanted, _MOST_ROUNDS) / WALKS), _FEWEST_ROUNDS)
        samples = frequencies(task.opened, ensemble, rounds)
        found, left = blend(task.opened, samples, guess, ensemble.is_mixed), left - WALKS * rounds
        if not ensemble.is_mixed:
            return found._replace(error=np.maximum(found.error, stuck_error(task.opened, ensemble)))
        if not target or found.error.max() <= target or left < 2 * WALKS * rounds:
            return found
        wanted = WALKS * rounds * 2 * (found.error.max() / target) ** 2


def _first_guess(task: Task, modified: Answer) -> Guess:
    opened, seconds = task.opened, marginals_seconds(task)
    assert modified.marginals is not None
    alone = _guess(task.block, modified.marginals, modified.marginals, 0.0)
    if alone.is_converged and _least_gain(opened, modified, _GAIN_SHARE * seconds) > _LARGE_GAIN:
        return alone
    if alone.is_converged and machine.seconds_of({"propagated slot": 2 * alone.plain.size}) > max(
        seconds, _LEAST_NEWTON_SECONDS
    ):
        return alone
    plain = propagate(PLAIN, opened, seconds / 2)
    assert plain.marginals is not None
    if not _is_usable(task.block, plain.marginals):
        return alone
    if not alone.is_converged:
        return _guess(task.block, plain.marginals, plain.marginals, 0.0)
    share = modified_share((modified.log_value - plain.log_value) / opened.padded.n_rows).item()
    return _guess(task.block, plain.marginals, modified.marginals, share)


def _guess(block: Block, plain: Floats, better: Floats, share: float) -> Guess:
    gap = better - plain
    error = usual_error(block, plain + share * gap)
    return Guess(plain, gap, share, error, _is_usable(block, better))


def _is_usable(block: Block, marginals: Floats) -> bool:
    """A run that was stopped early still serves if its rows and columns nearly agree."""
    entries, of_rows, of_cols = np.split(marginals, [block.logs.size, -block.col_unmatched.size])
    by_row = np.add.reduceat(entries, block.row_start[:-1]) + of_rows
    by_col = np.bincount(block.cols, entries) + of_cols
    return bool(np.abs(np.append(by_row, by_col) - 1).max() < _LINE_SUM_ERROR)


def _least_gain(opened: OpenBlock, modified: Answer, seconds: float) -> float:
    """The modified value lies at least this many nats a row above the plain one."""
    padded, work = opened.padded, machine.whole_allowance("scaling update", seconds)
    beliefs, _ = opened.scale(BETHE, _GAIN_TOLERANCE, work)
    most_plain = padded.log_scale + fractional_bound(padded, beliefs, 1.0)
    return (modified.log_value - most_plain) / padded.n_rows
