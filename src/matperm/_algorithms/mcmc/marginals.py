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
# Student's 97.5% point for the degrees of freedom that a smoothed variance has.
_QUANTILE = 2.2
# With these, the rules for errors hold about 95% of the entries on lattices, where they err most.
_ERROR_FACTOR, _LEAST_SPREAD = 2.0, 1e-3
# A small loop correction, as on dense blocks, leaves less of itself undone than a large one.
_CORRECTIONS, _CORRECTED_FACTORS = (0.005, 0.02), (0.7, 4.0)
# Standard deviations by which the chains must differ from a guess to move it.
_SIGNIFICANT = 3.0
# Smaller marginals are tilted less, or they would reach 0 first and so limit the whole tilt.
_SMALL_MARGINAL = 0.01
_LOWEST_LOG, _LEAST_DIAGONAL = -30.0, 1e-9
_LINE_SUM_ERROR = 1e-8
# On a large sharp block the iterations run out, and this much residual is then let pass. The line
# sums move by it times the tilt, which is a few hundredths.
_MOST_ITERATIONS, _MOST_RESIDUAL = 400, 1e-2


class Guess(NamedTuple):
    """The marginals ``base + share * gap``, on the way from one method's to a better one's."""

    base: Floats
    gap: Floats
    share: float
    error: Floats  # 95% half-widths, by what is usual for such marginals
    is_converged: bool = True

    @property
    def marginals(self) -> Floats:
        return self.base + self.share * self.gap


class Marginals(NamedTuple):
    """By slot."""

    values: Floats
    error: Floats  # 95% half-widths


def frequencies(opened: OpenBlock, ensemble: Ensemble, rounds: int) -> Iterator[Floats]:
    """By slot, in each of several further walks of this many rounds."""
    task = functools.partial(walk_from, ensemble.chain, ensemble.schedule, NO_SCORES, rounds)
    for _, tally in ensemble.runner.map(task, ensemble.starts(WALKS), "marginals"):
        yield opened.padded.by_slot(tally.visits / rounds, slot_count(opened.block))


def concentrations(block: Block, marginals: Floats) -> Floats:
    """By slot, the larger sum of squares of its row and its column. Flat lines have little."""
    squares, degrees = np.square(marginals[: block.logs.size]), np.diff(block.row_start)
    by_row, by_col = (
        np.add.reduceat(squares, block.row_start[:-1]),
        np.bincount(block.cols, squares),
    )
    of_entries = np.maximum(np.repeat(by_row, degrees), by_col[block.cols])
    return np.concatenate((of_entries, by_row, by_col))


def usual_error(block: Block, marginals: Floats) -> Floats:
    """Half-widths for a Bethe method's marginals, which err by loops of likely entries."""
    spread = np.sqrt((marginals * (1 - marginals)).clip(0) + _LEAST_SPREAD)
    return np.asarray(_ERROR_FACTOR * concentrations(block, marginals) ** 2 * spread)


def corrected_error(block: Block, marginals: Floats, correction: Floats) -> Floats:
    """Half-widths for loop-corrected marginals. What is left is in proportion to what was moved."""
    spread, squares = (marginals * (1 - marginals)).clip(0), np.square(correction)
    overall = squares.sum() / max(spread.sum(), 1e-300)
    factor = np.interp(math.sqrt(overall), _CORRECTIONS, _CORRECTED_FACTORS)
    sizes = (squares + overall * spread) / 2
    return np.asarray(factor * np.sqrt(concentrations(block, marginals) * sizes))


def widened(opened: OpenBlock, guess: Guess, ensemble: Ensemble) -> Marginals:
    """For chains that have not mixed. Any copy may be the one in the right mode."""
    values, slots = guess.marginals, guess.base.size
    least, most = (opened.padded.by_slot(end, slots) for end in ensemble.extremes)
    return Marginals(values, np.maximum(guess.error, np.maximum(most - values, values - least)))


def stuck_error(opened: OpenBlock, ensemble: Ensemble) -> Floats:
    """By slot: 1 where some copy always held the entry and another never did, and 0 elsewhere."""
    least, most = ensemble.extremes
    return opened.padded.by_slot(np.floor(most - least), slot_count(opened.block))


def blend(opened: OpenBlock, samples: Iterable[Floats], first: Guess, is_mixed: bool) -> Marginals:
    """Correct the first guess along its gap, in sharpness, and toward the samples' mean.

    The first two rest on sums over the whole block. The last rests on each entry, and so needs
    chains that are mixed in each. Every part has the right line sums, so the result has too.
    """
    base, gap, share = first[:3]
    mean, squares, shares = np.zeros_like(gap), np.zeros_like(gap), []
    # The mean log weight is what users' own means are most like, such as a particle's square move.
    logs, mean_logs = opened.padded.by_slot(opened.padded.logs.clip(_LOWEST_LOG), gap.size), []
    for count, sample in enumerate(samples, 1):
        mean_logs.append((sample * logs).sum())
        squares += (sample - mean) ** 2 * ((count - 1) / count)
        mean += (sample - mean) / count
        shares.append(((sample - base) * gap).sum() / max(np.square(gap).sum(), 1e-100))
    variances = np.divide(squares, len(shares) * (len(shares) - 1), out=squares)
    if not first.is_converged:
        return Marginals(mean, _QUANTILE * np.sqrt(_smoothed(variances, mean)))
    margin = _margin(shares)
    if margin < 1:
        share = np.clip(np.clip(share, np.mean(shares) - margin, np.mean(shares) + margin), 0, 1)
    guess = base + share * gap
    rise, margin = float(np.mean(mean_logs) - (guess * logs).sum()), _margin(mean_logs)
    if abs(rise) > margin:
        guess = tilted(opened.block, guess, logs, rise * (1 - (margin / rise) ** 2))
    return _shrunk(Marginals(guess, first.error), mean, variances, is_mixed)


def _shrunk(guess: Marginals, mean: Floats, variances: Floats, is_mixed: bool) -> Marginals:
    """James and Stein's shrinkage. The error mixes the mean's noise and the guess's bias."""
    moves = np.square(mean - guess.values)
    # Rival entries' noises are tied, which doubles the spread of the distance.
    chance = 2 * math.sqrt(2 * np.square(variances).sum())
    distance, noise = moves.sum(), variances.sum() + _SIGNIFICANT * chance
    share = 1 - noise / distance if distance > noise and is_mixed else 0.0
    most_bias = max(distance - variances.sum(), 0.0) + 0.75 * chance
    variances = _smoothed(variances, mean)
    biases = variances * (most_bias / max(variances.sum(), 1e-300))
    if distance <= noise:
        # The chains cannot see the bias, and so what is usual for the guess says more.
        biases = np.minimum(biases, np.square(guess.error / _QUANTILE))
    # A few entries have most of the bias, and those show it one by one.
    biases += (moves - _SIGNIFICANT**2 * variances).clip(0)
    error = _QUANTILE * np.sqrt(share**2 * variances + (1 - share) ** 2 * biases)
    return Marginals(guess.values + share * (mean - guess.values), error)


def _smoothed(variances: Floats, mean: Floats) -> Floats:
    """A few walks say little of one entry's variance, so it is averaged with a pooled one."""
    shape = (mean * (1 - mean)).clip(0)
    pooled = variances.sum() / max(shape.sum(), 1e-300)
    return np.asarray((variances + pooled * (shape + pooled)) / 2)


def _margin(by_chain: list[float]) -> float:
    """How far from a guess the chains' mean must be to count."""
    return _SIGNIFICANT * float(np.std(by_chain, ddof=1)) / math.sqrt(len(by_chain))


def tilted(block: Block, marginals: Floats, logs: Floats, rise: float) -> Floats:
    """Raise ``Σ marginals * logs`` by ``rise``, or as nearly as keeps them all nonnegative.

    On wide geometric input the Bethe marginals err a little the same way everywhere. No single
    entry shows it, but a mean under them does, such as a particle's square move.
    """
    shares = marginals / (marginals + _SMALL_MARGINAL)
    centred = _centred(block, marginals * shares, logs)
    spread = (marginals * shares * centred**2).sum()
    if not spread > _LINE_SUM_ERROR:
        return marginals
    factors = shares * centred * (rise / spread)
    return np.asarray(marginals * (1 + factors / max(1.0, -factors.min().item())).clip(0))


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

    # Lines that are sure of their partner have next to nothing on the diagonal.
    diagonal = (col_sums - turned.power(2) @ (1 / row_sums)).clip(_LEAST_DIAGONAL)
    wanted = col_means - turned @ (row_means / row_sums)
    cols, _ = cg(
        LinearOperator((shape[1], shape[1]), laplacian, dtype=np.float64),
        wanted,
        rtol=0,
        atol=_LINE_SUM_ERROR,
        maxiter=_MOST_ITERATIONS,
        M=sparse.diags_array(1 / diagonal),
    )
    if not np.abs(laplacian(cols) - wanted).max() < _MOST_RESIDUAL:
        return np.zeros_like(logs)
    rows = (row_means - pairs @ cols) / row_sums
    of_entries = np.repeat(rows, np.diff(block.row_start)) + cols[block.cols]
    return np.asarray(logs - np.concatenate((of_entries, rows, cols)))
