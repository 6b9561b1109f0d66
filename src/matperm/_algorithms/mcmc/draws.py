"""Near-exact draws from the Markov chain, for blocks that exact draws cannot reach."""

import functools
import math

import numpy as np

from matperm._algorithms.mcmc.chain import STEPS_PER_ROUND, Chain, Schedule, Start, Walker
from matperm._algorithms.mcmc.ensemble import COPIES, Ensemble, rounds_through
from matperm._kernels.arrays import Indices, Integers

_STEPS_PER_CHUNK, _FEWEST_DRAWS_PER_CHUNK = 2**25, 8
# Successive draws fail if an entry's correlation passes the first figure by the second's standard
# deviations. Among a million entries, chance alone reaches five.
_CORRELATION, _SIGNIFICANT = 0.05, 6.0


def draw(ensemble: Ensemble, size: int, most_rounds: float) -> Indices | None:
    """``[draw, column]``: its entry. None if the draws cannot be trusted.

    ``most_rounds`` limits the burn-in, and with it how far apart the draws may have to be.
    """
    is_mixed, spacing = ensemble.burn_in(most_rounds, size), ensemble.spacing
    while is_mixed and (spacing == ensemble.spacing or rounds_through(spacing) <= most_rounds):
        if (held := _independent_draws(ensemble, size, spacing)) is not None:
            return held
        spacing *= 4
    return None


def _independent_draws(ensemble: Ensemble, size: int, spacing: int) -> Indices | None:
    """``[draw, column]``: an entry. None if successive draws are too much alike."""
    steps = spacing * STEPS_PER_ROUND * ensemble.states[0].size
    each = min(math.ceil(size / COPIES), max(_FEWEST_DRAWS_PER_CHUNK, _STEPS_PER_CHUNK // steps))
    counts = [min(each, size - first) for first in range(0, size, each)]
    chunks = list(zip(ensemble.starts(len(counts)), counts, strict=True))
    parts, n_entries = [], ensemble.chain.picks.size
    seen, repeated = np.zeros((2, n_entries), np.int64)
    task = functools.partial(_draw, ensemble.chain, ensemble.schedule, spacing)
    for held in ensemble.runner.map(task, chunks, "draws"):
        parts.append(held)
        seen += np.bincount(held.ravel(), minlength=n_entries)
        repeated += np.bincount(held[1:][held[1:] == held[:-1]], minlength=n_entries)
    is_correlated = _are_correlated(seen, repeated, size, size - len(chunks))
    return None if is_correlated else np.concatenate(parts)


def _draw(chain: Chain, schedule: Schedule, spacing: int, chunk: tuple[Start, int]) -> Indices:
    start, count = chunk
    walker = Walker(chain, schedule, start)
    held = np.empty((count, start[0].size), np.int32)
    for draw in held:
        walker.walk(spacing)
        draw[:] = walker.state.held
    return held


def _are_correlated(seen: Integers, repeated: Integers, size: int, pairs: int) -> bool:
    """Wald and Wolfowitz's runs test, for each entry that some successive draws share."""
    shares, repeated = seen[repeated > 0] / size, repeated[repeated > 0]
    variances = shares * (1 - shares)
    # The 1 allows for rare entries, whose counts have Poisson's longer tail.
    noise = math.sqrt(pairs) * variances + 1
    expected = pairs * (shares**2 + _CORRELATION * variances)
    return bool((repeated > expected + _SIGNIFICANT * noise).any())
