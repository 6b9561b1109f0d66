"""Marginals from the Markov chain, drawn toward belief propagation's as far as its noise warrants.

On a large flat matrix the Bethe marginals are closer to the truth than any affordable sample. On
a geometric one they are far off. Several chains show which case this is.
"""

import functools
import math
from collections.abc import Iterable

import numpy as np

from matperm._methods.belief.settings import Bethe, ModifiedBethe
from matperm._methods.bounds.padded import Padded
from matperm._methods.estimate.chain import Chain, Walker, make_chain, round_seconds
from matperm._methods.estimate.random import draw_seeds
from matperm._problem.blocks import Block, slot_count
from matperm._runtime.arrays import Floats
from matperm._runtime.work import Runner

_CHAINS = 8
_FEWEST_ROUNDS = 16
# Without the scaling's share, and the burn-in's.
_COUNTED_SHARE = 0.7
_MOST_ROUNDS = 2**30
# Before the chains have their say: the modified marginals' share of the mix, and its variance.
_PRIOR_SHARE = 0.5
_PRIOR_VARIANCE = 0.25
BELIEF_TOLERANCE = 1e-7


def blended_marginals(
    block: Block,
    padded: Padded,
    modified: Floats | None,
    effort: tuple[float, float],
    rng: np.random.Generator,
    runner: Runner,
) -> Floats:
    """By slot. ``effort`` is the sampling error to aim for, and the seconds that it may take."""
    error, seconds = effort
    plain = Bethe(tol=BELIEF_TOLERANCE).solve_block(block).marginals
    if modified is None:
        modified = ModifiedBethe(tol=BELIEF_TOLERANCE).solve_block(block).marginals
    assert plain is not None and modified is not None
    affordable = _COUNTED_SHARE * seconds / round_seconds(padded.logs.size, padded.n_cols)
    rounds = int(min(min(affordable, 1 / error**2) / _CHAINS, _MOST_ROUNDS))
    if rounds < _FEWEST_ROUNDS:
        return plain + _PRIOR_SHARE * (modified - plain)
    task = functools.partial(_frequencies, make_chain(padded, seconds / 8), rounds)
    samples = runner.map(task, draw_seeds(rng, _CHAINS).tolist(), "marginals")
    return blend((padded.by_slot(sample, slot_count(block)) for sample in samples), plain, modified)


def _frequencies(chain: Chain, rounds: int, seed: int) -> Floats:
    walker = Walker(chain, seed, burn_in=_FEWEST_ROUNDS + rounds // 8)
    walker.walk(rounds)
    return walker.visits / rounds


def blend(samples: Iterable[Floats], plain: Floats, modified: Floats) -> Floats:
    """Every part has the right line sums, so the mix has too."""
    gap = modified - plain
    mean, squares, shares = np.zeros_like(gap), np.zeros_like(gap), []
    for count, sample in enumerate(samples, 1):
        squares += (sample - mean) ** 2 * ((count - 1) / count)
        mean += (sample - mean) / count
        shares.append(((sample - plain) * gap).sum() / max(np.square(gap).sum(), 1e-100))
    trust = _PRIOR_VARIANCE / (_PRIOR_VARIANCE + np.var(shares, ddof=1) / len(shares))
    share = _PRIOR_SHARE + trust * (np.mean(shares) - _PRIOR_SHARE)
    guess = plain + min(max(float(share), 0), 1) * gap
    # James and Stein's shrinkage, on mean absolute errors, so that a few large ones do not rule.
    noise = np.sqrt(squares * (2 / math.pi / (len(shares) * (len(shares) - 1.5)))).sum()
    distance = np.abs(mean - guess).sum()
    weight = 1 - (noise / distance) ** 2 if distance > noise else 0.0
    blended: Floats = guess + weight * (mean - guess)
    return blended
