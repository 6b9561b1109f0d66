"""The marginals of a block that is not exact: belief propagation's, then the chain's if it pays."""

from collections.abc import Callable

import numpy as np

from matperm._algorithms.answers import Answer
from matperm._algorithms.bethe.answer import PLAIN, answer_by
from matperm._algorithms.bethe.propagation import Settings
from matperm._algorithms.bounds.upper import fractional_bound
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.mcmc.chain import STEPS_PER_ROUND
from matperm._algorithms.mcmc.ensemble import SHORTEST_WINDOW, Ensemble
from matperm._algorithms.mcmc.marginals import WALKS, Guess, blend, concentration, frequencies
from matperm._algorithms.scaling.beliefs import BETHE
from matperm._kernels.arrays import Floats
from matperm._planning import machine
from matperm._planning.budget import Task
from matperm._problem.blocks import Block

# Marginals come on top of a task's seconds, so that they do not change its value.
_MARGINALS_SHARE = 0.5
_FEWEST_ROUNDS, _MOST_ROUNDS = 48, 2**30
# This fraction of the marginals' time is left for the chains once the block is scaled.
_CHAIN_SHARE = 0.85
# The first guess gives the modified marginals these shares, by how many nats a row the modified
# value gains. They are fitted to errors on the benchmark families.
_GAINS, _SHARES = (0.001, 0.003, 0.03, 0.06), (0.0, 0.85, 0.85, 1.0)
# Past this gain the plain marginals add nothing. A few cheap sweeps can show that it is passed.
_LARGE_GAIN, _GAIN_TOLERANCE, _GAIN_SHARE = 0.04, 1e-3, 0.05
# This is enough for a Bethe method to converge on all but large geometric blocks.
_LEAST_NEWTON_SECONDS = 0.25
# Below this concentration for each unit of the error aimed for, no chain would improve the guess.
_FLAT = 2.0


def propagate(settings: Settings, opened: OpenBlock, seconds: float) -> Answer:
    """A run that gives up if its Newton steps would take much longer than this."""
    work = machine.whole_allowance("newton edge", max(seconds, _LEAST_NEWTON_SECONDS))
    return answer_by(settings._replace(max_newton_work=work), opened)


def modified_share(gain_per_row: float | Floats) -> Floats:
    return np.asarray(np.interp(gain_per_row, _GAINS, _SHARES))


def marginals_seconds(task: Task) -> float:
    return _MARGINALS_SHARE * task.seconds if task.marginals else 0.0


def round_seconds(block: Block) -> float:
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    optional = min(np.isfinite(block.row_unmatched).sum(), np.isfinite(block.col_unmatched).sum())
    steps = STEPS_PER_ROUND * (max(n_rows, n_cols) + int(optional))
    return steps * machine.chain_step_seconds(block.logs.size)


def can_sample(task: Task) -> bool:
    """Whether the task's marginals have time for the chains' fewest rounds."""
    return task.marginals and _affordable_rounds(task) >= WALKS * _FEWEST_ROUNDS


def _affordable_rounds(task: Task) -> float:
    seconds = marginals_seconds(task) - machine.seconds_of({"chain walk": WALKS})
    return _CHAIN_SHARE * seconds / round_seconds(task.block)


def marginals_of(task: Task, modified: Answer, chains: Callable[[], Ensemble]) -> Floats:
    """By slot. Without evidence that the chains have mixed, they are belief propagation's."""
    guess, affordable = _first_guess(task, modified), _affordable_rounds(task)
    is_flat = concentration(task.block, guess.plain) < _FLAT * task.half_width
    is_final = guess.is_converged and (is_flat or not can_sample(task))
    if is_final or not (ensemble := chains()).burn_in(affordable / 2):
        return guess.plain + guess.share * guess.gap
    wanted = (2 / max(task.half_width, 1e-9)) ** 2 * ensemble.spacing / SHORTEST_WINDOW
    rounds = int(min(affordable - ensemble.rounds, wanted, _MOST_ROUNDS) / WALKS)
    samples = frequencies(task.opened, ensemble, max(rounds, _FEWEST_ROUNDS))
    if guess.is_converged:
        return blend(task.block, samples, guess)
    return np.asarray(sum(samples) / WALKS)


def _first_guess(task: Task, modified: Answer) -> Guess:
    opened, seconds = task.opened, marginals_seconds(task)
    assert modified.marginals is not None
    alone = Guess(modified.marginals, 0 * modified.marginals, 0, not modified.unconverged)
    if alone.is_converged and _least_gain(opened, modified, _GAIN_SHARE * seconds) > _LARGE_GAIN:
        return alone
    plain = propagate(PLAIN, opened, seconds / 2)
    assert plain.marginals is not None
    if plain.unconverged:
        return alone
    if modified.unconverged:
        return Guess(plain.marginals, 0 * plain.marginals, 0)
    share = modified_share((modified.log_value - plain.log_value) / opened.padded.n_rows).item()
    return Guess(plain.marginals, modified.marginals - plain.marginals, share)


def _least_gain(opened: OpenBlock, modified: Answer, seconds: float) -> float:
    """The modified value lies at least this many nats a row above the plain one."""
    padded, work = opened.padded, machine.whole_allowance("scaling update", seconds)
    beliefs, _ = opened.scale(BETHE, _GAIN_TOLERANCE, work)
    most_plain = padded.log_scale + fractional_bound(padded, beliefs, 1.0)
    return (modified.log_value - most_plain) / padded.n_rows
