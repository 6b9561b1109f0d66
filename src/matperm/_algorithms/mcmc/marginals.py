"""Marginals from the Markov chain, shrunk toward belief propagation's as far as its noise warrants.

On a large flat matrix the Bethe marginals are closer to the truth than any affordable sample. On
a geometric one they are far off. Several chains show which case this is.
"""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.mcmc.chain import NO_SCORES, walk_from
from matperm._algorithms.mcmc.ensemble import Ensemble
from matperm._kernels.arrays import Floats
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import Block, slot_count

WALKS = 8
# Standard deviations by which the chains must differ from a guess to move it.
_SIGNIFICANT = 3.0
# Smaller marginals are tilted like this one, so that they do not limit the step.
_LEAST_MARGINAL = 1e-6
_LINE_SUM_ERROR = 1e-8
_MOST_ITERATIONS = 2000


class Guess(NamedTuple):
    """The marginals ``plain + share * gap``, on the way from the plain ones to the modified."""

    plain: Floats
    gap: Floats
    share: float
    is_converged: bool = True


def frequencies(opened: OpenBlock, ensemble: Ensemble, rounds: int) -> Iterator[Floats]:
    """By slot, in each of several further walks of this many rounds."""
    task = functools.partial(walk_from, ensemble.chain, ensemble.schedule, NO_SCORES, rounds)
    for _, tally in ensemble.runner.map(task, ensemble.starts(WALKS), "marginals"):
        yield opened.padded.by_slot(tally.visits / rounds, slot_count(opened.block))


def concentration(block: Block, marginals: Floats) -> float:
    """The largest sum of squares in a line. Bethe's relative error is a small part of that."""
    squares = np.square(marginals[: block.logs.size])
    by_row = np.add.reduceat(squares, block.row_start[:-1])
    return float(max(by_row.max(), np.bincount(block.cols, squares).max()))


def blend(block: Block, samples: Iterable[Floats], first: Guess) -> Floats:
    """Correct the first guess along its gap, in sharpness, and toward the samples' mean.

    Every part has the right line sums, so the mix has too.
    """
    plain, gap, share, _ = first
    mean, squares, shares = np.zeros_like(gap), np.zeros_like(gap), []
    logs, mean_logs = floored_logs(plain + share * gap), []
    for count, sample in enumerate(samples, 1):
        mean_logs.append((sample * logs).sum())
        squares += (sample - mean) ** 2 * ((count - 1) / count)
        mean += (sample - mean) / count
        shares.append(((sample - plain) * gap).sum() / max(np.square(gap).sum(), 1e-100))
    margin = _margin(shares)
    if margin < 1:
        share = np.clip(np.clip(share, np.mean(shares) - margin, np.mean(shares) + margin), 0, 1)
    guess = plain + share * gap
    rise, margin = float(np.mean(mean_logs) - (guess * logs).sum()), _margin(mean_logs)
    if abs(rise) > margin:
        guess = tilted(block, guess, logs, rise * (1 - (margin / rise) ** 2))
    # James and Stein's shrinkage. Rival entries' noises are tied, which doubles the spread.
    variances = squares / (len(shares) * (len(shares) - 1))
    noise = variances.sum() + _SIGNIFICANT * 2 * math.sqrt(2 * np.square(variances).sum())
    distance = np.square(mean - guess).sum()
    blended: Floats = guess + (1 - noise / distance if distance > noise else 0) * (mean - guess)
    return blended


def _margin(by_chain: list[float]) -> float:
    """How far from a guess the chains' mean must be to count."""
    return _SIGNIFICANT * float(np.std(by_chain, ddof=1)) / math.sqrt(len(by_chain))


def floored_logs(marginals: Floats) -> Floats:
    return np.log(np.maximum(marginals, _LEAST_MARGINAL))


def tilted(block: Block, marginals: Floats, logs: Floats, rise: float) -> Floats:
    """Raise ``Σ marginals * logs`` by ``rise``, or as nearly as keeps them all nonnegative.

    On wide geometric input the Bethe marginals are a little too flat everywhere. No single entry
    shows it, but a mean under them does, such as a particle's square move.
    """
    centred = _centred(block, marginals, logs)
    spread = (marginals * centred**2).sum()
    if not spread > _LINE_SUM_ERROR:
        return marginals
    factors = centred * (rise / spread)
    factors /= max(1.0, -factors[marginals > 0].min().item())
    return np.asarray(marginals * (1 + factors).clip(0))


def _centred(block: Block, marginals: Floats, logs: Floats) -> Floats:
    """The logs, less the row and column terms that make each line's mean 0; or else zeros."""
    from scipy import sparse
    from scipy.sparse.linalg import LinearOperator, cg

    shape = block.row_unmatched.size, block.col_unmatched.size
    cuts = block.logs.size, block.logs.size + shape[0]

    def by_line(by_slot: Floats) -> tuple["sparse.csr_array", Floats, Floats]:
        entries, of_rows, of_cols = np.split(by_slot, cuts)
        pairs = sparse.csr_array((entries, block.cols, block.row_start), shape)
        return pairs, of_rows + pairs.sum(axis=1), of_cols + pairs.sum(axis=0)

    pairs, row_sums, col_sums = by_line(marginals)
    _, row_means, col_means = by_line(marginals * logs)
    turned = pairs.T

    # The row terms follow from the column terms, which leaves a Laplacian system for those.
    def laplacian(cols: Floats) -> Floats:
        stop_if_abandoned()
        return np.asarray(col_sums * cols - turned @ (pairs @ cols / row_sums))

    cols, failure = cg(
        LinearOperator((shape[1], shape[1]), laplacian, dtype=np.float64),
        col_means - turned @ (row_means / row_sums),
        rtol=0,
        atol=_LINE_SUM_ERROR,
        maxiter=_MOST_ITERATIONS,
    )
    if failure:
        return np.zeros_like(logs)
    rows = (row_means - pairs @ cols) / row_sums
    of_entries = np.repeat(rows, np.diff(block.row_start)) + cols[block.cols]
    return np.asarray(logs - np.concatenate((of_entries, rows, cols)))
