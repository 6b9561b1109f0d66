"""Making runs on the workers, and keeping count of their cost."""

import functools
from collections.abc import Callable

import numpy as np

from matperm._algorithms.smc.budget import Effort
from matperm._algorithms.smc.choice import Guide
from matperm._algorithms.smc.costs import IDLE_STATES, MOST_BYTES, slowdown, state_bytes
from matperm._algorithms.smc.population import Outcomes, Population, run
from matperm._kernels.arrays import Floats
from matperm._kernels.random import draw_seeds

_CHUNK_SECONDS = 2e-3
# For each batch of runs: starting it, and judging it.
_PYTHON_SECONDS = 1e-4


class Runs:
    """The runs for one block. ``advance`` hears of each second that they spend."""

    def __init__(self, guide: Guide, effort: Effort, advance: Callable[[float], None]) -> None:
        self.guide, self.effort, self._advance = guide, effort, advance
        self.largest = max(1, MOST_BYTES // state_bytes(guide.n_words))
        self.idle_seconds = IDLE_STATES * float(guide.state_seconds.sum())
        self.seconds_left = effort.seconds

    def population(self, sizes: Floats) -> Population:
        whole = np.ceil(np.minimum(sizes, self.largest))
        seconds = self.guide.state_seconds * slowdown(self.guide.n_words, whole)
        return Population(whole.astype(np.int64), seconds)

    def make(self, population: Population, count: int, seconds_each: float) -> Outcomes:
        """``seconds_each`` is a forecast, by which they are cut into chunks."""
        seeds, step = draw_seeds(self.effort.rng, count), int(_CHUNK_SECONDS / seconds_each) + 1
        chunks = [seeds[first : first + step] for first in range(0, count, step)]
        task, parts = functools.partial(run, self.guide, population), []
        for part in self.effort.runner._replace(progress=False).map(task, chunks, "runs"):
            parts.append(part._replace(seconds=part.seconds + self.idle_seconds))
            self._spend(parts[-1].seconds.sum())
        self._spend(_PYTHON_SECONDS)
        logs, seconds, squares, freedom = zip(*parts, strict=True)
        by_step = np.sum(squares, axis=0), np.sum(freedom, axis=0)
        return Outcomes(np.concatenate(logs), np.concatenate(seconds), *by_step)

    def _spend(self, seconds: float) -> None:
        self.seconds_left -= seconds
        self._advance(seconds)
