"""Marginals from the Markov chain, drawn toward belief propagation's as far as its noise warrants.

On a large flat matrix the Bethe marginals are closer to the truth than any affordable sample. On
a geometric one they are far off. Several chains show which case this is.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from matperm._algorithms.answers import Answer
from matperm._algorithms.bethe.answer import PLAIN, answer_by
from matperm._algorithms.bethe.propagation import Settings
from matperm._algorithms.bounds.upper import fractional_bound
from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.mcmc.chain import Chain, Walker, make_chain, round_seconds
from matperm._algorithms.mcmc.tilt import floored_logs, tilted
from matperm._algorithms.scaling.beliefs import BETHE, iterate_scaling, starting_beliefs
from matperm._algorithms.scaling.padded import Padded
from matperm._algorithms.smc.budget import Effort
from matperm._kernels.arrays import Floats
from matperm._kernels.random import draw_seeds
from matperm._problem.blocks import Block, slot_count

_CHAINS = 8
_FEWEST_ROUNDS = 48
_MOST_ROUNDS = 2**30
# Without the scaling's share, and the burn-in's.
_COUNTED_SHARE = 0.7
_START_SECONDS = 1e-4  # For each chain
# The modified marginals' share of the first guess, by how many nats a row the modified value
# gains. Without swaps to count, they are the worse ones.
_GAINS, _SHARES = (0.001, 0.003, 0.03, 0.06), (0.0, 0.85, 0.85, 1.0)
# Past this gain the plain marginals add nothing. A few cheap sweeps can show that it is passed.
_LARGE_GAIN, _GAIN_TOLERANCE, _GAIN_SHARE = 0.04, 1e-3, 0.05
# Enough for a Bethe method to converge on all but large geometric blocks.
_LEAST_NEWTON_SECONDS = 0.25
# Below this choosiness for each unit of the error aimed for, no chain would improve on the guess.
_FLAT = 2.0
# Standard deviations by which the chains must differ from a guess to move it.
_SIGNIFICANT = 3.0


class Guess(NamedTuple):
    """The marginals ``plain + share * gap``, on the way from the plain ones to the modified."""

    plain: Floats
    gap: Floats
    share: float


def propagate(settings: Settings, opened: OpenBlock, seconds: float) -> Answer:
    """A run that gives up if its Newton steps would take much longer than this."""
    seconds = min(max(seconds, _LEAST_NEWTON_SECONDS), 1e9)
    return answer_by(settings._replace(max_newton_work=round(seconds / 5e-8)), opened)


def modified_share(gain_per_row: float | Floats) -> Floats:
    return np.asarray(np.interp(gain_per_row, _GAINS, _SHARES))


def can_sample(block: Block, seconds: float) -> bool:
    """Whether this time might allow the chains their fewest rounds."""
    n_cols = max(block.row_unmatched.size, block.col_unmatched.size)
    return _affordable_rounds(block.logs.size, n_cols, seconds) >= _CHAINS * _FEWEST_ROUNDS


def _affordable_rounds(n_entries: int, n_cols: int, seconds: float) -> float:
    return _COUNTED_SHARE * (seconds - _CHAINS * _START_SECONDS) / round_seconds(n_entries, n_cols)


def blended_marginals(opened: OpenBlock, modified: Answer, effort: Effort) -> Floats:
    """By slot."""
    error, seconds, rng, runner = effort
    block, padded = opened.block, opened.padded
    guess = _first_guess(opened, padded, modified, seconds)
    affordable = _affordable_rounds(padded.logs.size, padded.n_cols, seconds)
    rounds = int(min(affordable, (2 / max(error, 1e-9)) ** 2, _MOST_ROUNDS) / _CHAINS)
    if guess and (rounds < _FEWEST_ROUNDS or _choosiness(block, guess.plain) < _FLAT * error):
        return guess.plain + guess.share * guess.gap
    chain = make_chain(padded, seconds / 8)
    task = functools.partial(_frequencies, chain, max(rounds, _FEWEST_ROUNDS))
    samples = runner.map(task, draw_seeds(rng, _CHAINS).tolist(), "marginals")
    by_slot = (padded.by_slot(sample, slot_count(block)) for sample in samples)
    return blend(block, by_slot, guess) if guess else np.asarray(sum(by_slot) / _CHAINS)


def _choosiness(block: Block, marginals: Floats) -> float:
    """The largest sum of squares in a line. Bethe's relative error is a small part of that."""
    squares = np.square(marginals[: block.logs.size])
    by_row = np.add.reduceat(squares, block.row_start[:-1])
    return float(max(by_row.max(), np.bincount(block.cols, squares).max()))


def _first_guess(
    opened: OpenBlock, padded: Padded, modified: Answer, seconds: float
) -> Guess | None:
    """None if neither Bethe method converged."""
    assert modified.marginals is not None
    alone = None if modified.unconverged else Guess(modified.marginals, 0 * modified.marginals, 0)
    if alone and _least_gain(padded, modified, _GAIN_SHARE * seconds) > _LARGE_GAIN:
        return alone
    plain = propagate(PLAIN, opened, seconds / 2)
    assert plain.marginals is not None
    if plain.unconverged:
        return alone
    if modified.unconverged:
        return Guess(plain.marginals, 0 * plain.marginals, 0)
    share = modified_share((modified.log_value - plain.log_value) / padded.n_rows).item()
    return Guess(plain.marginals, modified.marginals - plain.marginals, share)


def _least_gain(padded: Padded, modified: Answer, seconds: float) -> float:
    """The modified value lies at least this many nats a row above the plain one."""
    beliefs = starting_beliefs(padded)
    iterate_scaling(padded, beliefs, BETHE, _GAIN_TOLERANCE, round(min(seconds, 1e9) / 2.5e-9))
    most_plain = padded.log_scale + fractional_bound(padded, beliefs, 1.0)
    return (modified.log_value - most_plain) / padded.n_rows


def _frequencies(chain: Chain, rounds: int, seed: int) -> Floats:
    walker = Walker(chain, seed, burn_in=_FEWEST_ROUNDS + rounds // 8)
    walker.walk(rounds)
    return walker.visits / rounds


def blend(block: Block, samples: Iterable[Floats], first: Guess) -> Floats:
    """Correct the first guess along its gap, in sharpness, and toward the samples' mean.

    Every part has the right line sums, so the mix has too.
    """
    plain, gap, share = first
    mean, squares, shares = np.zeros_like(gap), np.zeros_like(gap), []
    logs, mean_logs = floored_logs(plain + share * gap), []
    for count, sample in enumerate(samples, 1):
        mean_logs.append((sample * logs).sum())
        squares += (sample - mean) ** 2 * ((count - 1) / count)
        mean += (sample - mean) / count
        shares.append(((sample - plain) * gap).sum() / max(np.square(gap).sum(), 1e-100))
    doubt = _doubt(shares)
    if doubt < 1:
        share = np.clip(np.clip(share, np.mean(shares) - doubt, np.mean(shares) + doubt), 0, 1)
    guess = plain + share * gap
    rise, doubt = float(np.mean(mean_logs) - (guess * logs).sum()), _doubt(mean_logs)
    if abs(rise) > doubt:
        guess = tilted(block, guess, logs, rise * (1 - (doubt / rise) ** 2))
    # James and Stein's shrinkage. Rival entries' noises are tied, which doubles the spread.
    variances = squares / (len(shares) * (len(shares) - 1))
    noise = variances.sum() + _SIGNIFICANT * 2 * math.sqrt(2 * np.square(variances).sum())
    distance = np.square(mean - guess).sum()
    blended: Floats = guess + (1 - noise / distance if distance > noise else 0) * (mean - guess)
    return blended


def _doubt(by_chain: list[float]) -> float:
    """How far from a guess the chains' mean must be to count."""
    return _SIGNIFICANT * float(np.std(by_chain, ddof=1)) / math.sqrt(len(by_chain))
