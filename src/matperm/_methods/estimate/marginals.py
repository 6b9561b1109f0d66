"""Marginals from the Markov chain, drawn toward belief propagation's as far as its noise warrants.

On a large flat matrix the Bethe marginals are closer to the truth than any affordable sample. On
a geometric one they are far off. Several chains show which case this is.
"""

import functools
import math
from collections.abc import Iterable

import numpy as np

from matperm._methods.belief.settings import Bethe
from matperm._methods.bounds.padded import Padded
from matperm._methods.estimate.chain import Chain, Walker, make_chain, round_seconds
from matperm._methods.estimate.random import draw_seeds
from matperm._methods.method import Answer
from matperm._problem.blocks import Block
from matperm._runtime.arrays import Floats
from matperm._runtime.work import Runner

_CHAINS = 8
_FEWEST_ROUNDS = 48
_MOST_ROUNDS = 2**30
# Without the scaling's share, and the burn-in's.
_COUNTED_SHARE = 0.7
# The modified marginals' share of the first guess, by how many nats a row the modified value
# gains. Without swaps to count, they are the worse ones.
_GAINS, _SHARES = (0.001, 0.003, 0.03, 0.06), (0.0, 0.85, 0.85, 1.0)
# Standard deviations by which the chains must differ from a guess to move it.
_SIGNIFICANT = 3.0


def blended_marginals(
    block: Block,
    padded: Padded,
    modified: Answer,
    effort: tuple[float, float],
    rng: np.random.Generator,
    runner: Runner,
) -> Floats:
    """By slot. ``effort`` is the sampling error to aim for, and the seconds that it may take."""
    error, seconds = effort
    plain = Bethe().solve_block(block)
    assert plain.marginals is not None
    assert modified.marginals is not None
    gap = modified.marginals - plain.marginals
    share = np.interp(
        (modified.log_value - plain.log_value) / padded.n_rows, _GAINS, _SHARES
    ).item()
    affordable = _COUNTED_SHARE * seconds / round_seconds(padded.logs.size, padded.n_cols)
    rounds = int(min(affordable, (2 / max(error, 1e-9)) ** 2, _MOST_ROUNDS) / _CHAINS)
    if rounds < _FEWEST_ROUNDS:
        return plain.marginals + share * gap
    task = functools.partial(_frequencies, make_chain(padded, seconds / 8), rounds)
    samples = runner.map(task, draw_seeds(rng, _CHAINS).tolist(), "marginals")
    by_slot = (padded.by_slot(sample, gap.size) for sample in samples)
    return blend(by_slot, plain.marginals, gap, share)


def _frequencies(chain: Chain, rounds: int, seed: int) -> Floats:
    walker = Walker(chain, seed, burn_in=_FEWEST_ROUNDS + rounds // 8)
    walker.walk(rounds)
    return walker.visits / rounds


def blend(samples: Iterable[Floats], plain: Floats, gap: Floats, share: float) -> Floats:
    """Correct the guess ``plain + share * gap``, first along the gap and then toward the mean.

    Every part has the right line sums, so the mix has too.
    """
    mean, squares, shares = np.zeros_like(gap), np.zeros_like(gap), []
    for count, sample in enumerate(samples, 1):
        squares += (sample - mean) ** 2 * ((count - 1) / count)
        mean += (sample - mean) / count
        shares.append(((sample - plain) * gap).sum() / max(np.square(gap).sum(), 1e-100))
    doubt = _SIGNIFICANT * np.std(shares, ddof=1) / math.sqrt(len(shares))
    if doubt < 1:
        share = np.clip(np.clip(share, np.mean(shares) - doubt, np.mean(shares) + doubt), 0, 1)
    guess = plain + share * gap
    # James and Stein's shrinkage. Rival entries' noises are tied, which doubles the spread.
    variances = squares / (len(shares) * (len(shares) - 1))
    noise = variances.sum() + _SIGNIFICANT * 2 * math.sqrt(2 * np.square(variances).sum())
    distance = np.square(mean - guess).sum()
    blended: Floats = guess + (1 - noise / distance if distance > noise else 0) * (mean - guess)
    return blended
