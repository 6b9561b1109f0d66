"""Marginals from the Markov chain, shrunk toward belief propagation's as far as its noise warrants.

On a large flat matrix the Bethe marginals are closer to the truth than any affordable sample. On
a geometric one they are far off. Several chains show which case this is.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from matperm._algorithms.interface import OpenBlock
from matperm._algorithms.mcmc.chain import NO_SCORES, walk_from
from matperm._algorithms.mcmc.ensemble import Ensemble
from matperm._algorithms.scaling.padded import NO_SLOT
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot_kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._problem.blocks import Block, slot_count

WALKS = 8
# Student's 97.5% point for the degrees of freedom that a smoothed variance has.
_QUANTILE = 2.2
_TINY, _SLOTS_AT_ONCE = 1e-100, 2**15
# Standard deviations by which the chains must differ from a guess to move it.
_SIGNIFICANT = 3.0
# Two copies' visits to an entry that is forgotten in a few rounds seldom differ by this many times
# the root of the window.
_SLOW = 2.5
# Smaller marginals are tilted less, or they would reach 0 first and so limit the whole tilt.
_SMALL_MARGINAL = 0.01
_LOWEST_LOG, _LEAST_DIAGONAL = -30.0, 1e-9
_LINE_SUM_ERROR = 1e-8
# On a large sharp block the iterations run out, and this much residual is then let pass. The line
# sums move by it times the tilt, which is a few hundredths.
_FEWEST_ITERATIONS, MOST_ITERATIONS, _MOST_RESIDUAL = 20, 400, 1e-2


class Marginals(NamedTuple):
    """By slot."""

    values: Floats
    error: Floats  # 95% half-widths


class Frequencies(NamedTuple):
    """What several walks saw."""

    mean: Floats  # By slot
    variances: Floats  # Of that mean
    mean_logs: list[float]  # Each walk's mean log weight

    def as_marginals(self) -> Marginals:
        return Marginals(self.mean, _QUANTILE * np.sqrt(_smoothed(self.variances, self.mean)))


def frequencies(opened: OpenBlock, ensemble: Ensemble, rounds: int) -> Frequencies:
    """From several further walks of this many rounds."""
    padded, n_slots = opened.padded, slot_count(opened.block)
    task = functools.partial(walk_from, ensemble.chain, ensemble.schedule, NO_SCORES, rounds)
    sums, squares, mean_logs = np.zeros(padded.logs.size), np.zeros(padded.logs.size), []
    for _, tally in ensemble.runner.map(task, ensemble.starts(WALKS), "marginals"):
        mean_logs.append(_add_visits(tally.visits, padded.logs, sums, squares) / rounds)
    squares -= np.square(sums) / WALKS
    squares /= WALKS * (WALKS - 1) * rounds**2
    sums /= WALKS * rounds
    sums = padded.by_slot(sums, n_slots)
    return Frequencies(sums, padded.by_slot(squares.clip(0, out=squares), n_slots), mean_logs)


@hot_kernel
def _add_visits(visits: Indices, logs: Floats, sums: Floats, squares: Floats) -> float:
    """Return the sum of the log weights that were visited."""
    total = 0.0
    for entry in range(visits.size):
        count = np.float64(visits[entry])
        sums[entry] += count
        squares[entry] += count * count
        total += count * max(logs[entry], _LOWEST_LOG)
    return total


def widened(opened: OpenBlock, guess: Marginals, ensemble: Ensemble) -> Marginals:
    """For chains that have not mixed. Any copy may be the one in the right mode.

    This concerns the entries that the copies have hardly begun to forget. A window of a few rounds
    shows none.
    """
    (least, most), padded, window = ensemble.extremes, opened.padded, ensemble.window
    slow = _SLOW * math.sqrt(window)
    entries = np.flatnonzero((most - least >= slow) & (padded.slots != NO_SLOT))
    slots, error = padded.slots[entries], guess.error.copy()
    for visits in (least, most):
        error[slots] = np.maximum(error[slots], abs(visits[entries] / window - guess.values[slots]))
    return guess._replace(error=error)


def sharpened(opened: OpenBlock, guess: Marginals, seen: Frequencies, work: int) -> Marginals:
    """Match the chains' mean log weight, as far as it differs by more than its noise.

    That is what users' own means are most like, such as a particle's square move. It is a sum over
    the whole block, and so needs no chains that have mixed in each entry.
    """
    logs = opened.padded.by_slot(opened.padded.logs.clip(_LOWEST_LOG), guess.values.size)
    rise = float(np.mean(seen.mean_logs) - (guess.values * logs).sum())
    margin = _SIGNIFICANT * float(np.std(seen.mean_logs, ddof=1)) / math.sqrt(WALKS)
    if abs(rise) <= margin:
        return guess
    rise *= 1 - (margin / rise) ** 2
    values = tilted(opened.block, guess.values, logs, rise, work)
    # The tilt may have followed noise, so it counts in the error.
    moves = values - guess.values
    return Marginals(values, np.hypot(guess.error, moves, out=moves))


def shrunk(guess: Marginals, seen: Frequencies, is_mixed: bool) -> Marginals:
    """James and Stein's shrinkage. The error mixes the mean's noise and the guess's bias.

    Both the guess and the mean have the right line sums, so the result has too. This is where a
    call needs the most memory, so ``seen`` is used up.
    """
    mean, variances, _ = seen
    # Rival entries' noises are tied, which doubles the spread of the distance.
    chance, expected = 2 * math.sqrt(2 * np.square(variances).sum()), variances.sum()
    variances, moves = _smoothed(variances, mean), np.subtract(mean, guess.values, out=mean)
    distance, noise = np.square(moves).sum(), expected + _SIGNIFICANT * chance
    share = 1 - noise / distance if distance > noise and is_mixed else 0.0
    # These bound the sum of the squared biases, in units of the variances.
    least, most = max(distance - noise, 0.0), max(distance - expected, 0.0) + 0.6 * chance
    least, most = np.divide((least, most), max(variances.sum(), _TINY)).tolist()
    for first in range(0, moves.size, _SLOTS_AT_ONCE):
        part = slice(first, first + _SLOTS_AT_ONCE)
        own = variances[part]
        # Where the chains hardly see the bias, what is usual for the guess says more.
        biases = np.minimum(np.square(guess.error[part] / _QUANTILE) + 2 * least * own, most * own)
        # A few entries have most of the bias, and those show it one by one.
        biases += (np.square(moves[part]) - _SIGNIFICANT**2 * own).clip(0)
        own[:] = _QUANTILE * np.sqrt((1 - share) ** 2 * biases + share**2 * own)
    moves *= share
    return Marginals(np.add(guess.values, moves, out=moves), variances)


def _smoothed(variances: Floats, mean: Floats) -> Floats:
    """A few walks say little of one variance, so it is averaged, in place, with a pooled one."""
    shape = 1 - mean
    np.multiply(shape, mean, out=shape).clip(0, out=shape)
    pooled = variances.sum() / max(shape.sum(), _TINY)
    shape += pooled
    variances += np.multiply(shape, pooled, out=shape)
    return np.divide(variances, 2, out=variances)


def tilted(block: Block, marginals: Floats, logs: Floats, rise: float, work: int) -> Floats:
    """Raise ``Σ marginals * logs`` by ``rise``, or as nearly as keeps them all nonnegative.

    On wide geometric input the Bethe marginals err a little the same way everywhere. No single
    entry shows it, but a mean under them does, such as a particle's square move. ``work``
    counts one for each slot in each iteration. The logs are used up.
    """
    weights = marginals**2 / (marginals + _SMALL_MARGINAL)
    if not _centre(
        block, weights, logs, min(max(work // logs.size, _FEWEST_ITERATIONS), MOST_ITERATIONS)
    ):
        return marginals
    spread = np.einsum("i,i,i", weights, logs, logs)
    if not spread > _LINE_SUM_ERROR:
        return marginals
    factors = np.multiply(logs, marginals, out=logs)
    factors /= np.add(marginals, _SMALL_MARGINAL, out=weights)
    factors *= rise / spread
    factors /= max(1.0, -factors.min().item())
    factors += 1
    return np.multiply(marginals, factors.clip(0, out=factors), out=factors)


def _centre(block: Block, marginals: Floats, logs: Floats, iterations: int) -> bool:
    """Take out the row and column terms that make each line's mean log 0, if they are found."""
    from scipy import sparse

    shape = block.row_unmatched.size, block.col_unmatched.size
    cuts = block.logs.size, block.logs.size + shape[0]

    def by_line(by_slot: Floats) -> tuple["sparse.csr_array", Floats, Floats]:
        entries, of_rows, of_cols = np.split(by_slot, cuts)
        pairs = sparse.csr_array((entries, block.cols, block.row_start), shape)
        return pairs, of_rows + pairs.sum(axis=1), of_cols + pairs.sum(axis=0)

    pairs, row_sums, col_sums = by_line(marginals)
    row_means, col_means = by_line(marginals * logs)[1:]
    turned = pairs.T

    # The row terms follow from the column terms, which leaves a Laplacian system for those.
    def laplacian(cols: Floats) -> Floats:
        stop_if_abandoned()
        return np.asarray(col_sums * cols - turned @ (pairs @ cols / row_sums))

    # Lines that are sure of their partner have next to nothing on the diagonal.
    diagonal = (col_sums - by_line(marginals**2)[0].T @ (1 / row_sums)).clip(_LEAST_DIAGONAL)
    wanted = col_means - turned @ (row_means / row_sums)
    cols, residual = _conjugate_gradients(laplacian, diagonal, wanted, iterations)
    if not np.abs(residual).max() < _MOST_RESIDUAL:
        return False
    rows = (row_means - pairs @ cols) / row_sums
    of_entries, of_rows, of_cols = np.split(logs, cuts)
    of_entries -= np.repeat(rows, np.diff(block.row_start))
    of_entries -= cols[block.cols]
    of_rows -= rows
    of_cols -= cols
    return True


def _conjugate_gradients(
    times: Callable[[Floats], Floats], diagonal: Floats, wanted: Floats, iterations: int
) -> tuple[Floats, Floats]:
    """The solution and its residual.

    SciPy's solver takes its sums in BLAS, whose threads ignore ``workers``.
    """
    solution, residual = np.zeros_like(wanted), wanted.copy()
    direction, before = np.zeros_like(wanted), 1.0
    for _ in range(iterations):
        if not np.square(residual).sum() > _LINE_SUM_ERROR**2:
            break
        eased = residual / diagonal
        now = float((residual * eased).sum())
        direction, before = eased + now / before * direction, now
        image = times(direction)
        if not (curvature := float((direction * image).sum())) > 0:
            break
        solution += now / curvature * direction
        residual -= now / curvature * image
    return solution, residual
