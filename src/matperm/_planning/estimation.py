"""One block's whole answer: its estimate, the bounds if they are needed, and its marginals."""

import functools
import math

import numpy as np

from matperm._algorithms.answers import Answer
from matperm._algorithms.bethe.answer import MODIFIED
from matperm._algorithms.bounds.proven import Ends, proven_bounds
from matperm._algorithms.mcmc.ensemble import Ensemble
from matperm._algorithms.scaling.beliefs import Discount
from matperm._algorithms.smc.choices import Guide
from matperm._algorithms.smc.guide import make_guide
from matperm._algorithms.smc.interval import Mean, with_interval
from matperm._algorithms.smc.order import row_order
from matperm._algorithms.smc.population import references_of
from matperm._algorithms.smc.runs import Allowance, Runs, choose_design, mean_of_runs
from matperm._kernels.arrays import Floats, Indices
from matperm._planning.budget import Estimated, Task
from matperm._planning.machine import seconds_of, whole_allowance
from matperm._planning.marginals import marginals_of, marginals_seconds, propagate
from matperm._planning.smc_costs import PRICES, least_seconds, most_bytes, setup_seconds
from matperm._planning.steps import Cost
from matperm._runtime.work import Runner

# Bethe's beliefs are too sure of themselves where cycles are short, and can rule entries out.
GUIDING = Discount(0.35)
_TOLERANCE = 2e-4
_SWEEP_SHARE = 0.15
# Bounds come on top of a task's seconds, so that they do not change the value.
BOUNDS_SHARE = 0.3
# This is enough for the bounds to converge on most blocks.
_LEAST_BOUNDS_SECONDS = 0.1
# Proven bounds lie whole nats apart, and would not cut a narrower interval than this.
_WIDE = 0.5
_CHAIN_SCALING_SHARE = 1 / 16
# Half the sum of the squared beliefs is about the most, in nats, by which the guide can undervalue
# a mode. Below this sum, the fewest trials that the runs make would still meet it.
_LEAST_TO_DROP_A_MODE = 10.0
_UNBOUNDED = Ends(-math.inf, math.inf)


class Estimation:
    """The steps of one task."""

    def __init__(self, task: Task, runner: Runner) -> None:
        self.task, self.padded, self.seconds_left = task, task.opened.padded, task.seconds
        self._runner = runner

    @functools.cached_property
    def modified(self) -> Answer:
        return propagate(MODIFIED, self.task.opened, self.task.seconds / 2)

    @functools.cached_property
    def ensemble(self) -> Ensemble:
        work = whole_allowance("scaling update", _CHAIN_SCALING_SHARE * self.task.seconds)
        rng = np.random.default_rng([self.task.seed, 1])
        return Ensemble(self.task.opened, work, rng, self._runner)

    def _references(self, guide: Guide, beliefs: Floats) -> list[Indices]:
        """Assignments from distant starts, before and after a short burn-in."""
        if np.square(beliefs[: self.padded.pool_start]).sum() < _LEAST_TO_DROP_A_MODE:
            return []
        self.ensemble.burn_in(0)
        groups = self.ensemble.early, self.ensemble.states
        return [references_of(guide, [self.padded.rows[held] for held in it]) for it in groups]

    def mean(self) -> Mean:
        task, padded = self.task, self.padded
        work = whole_allowance("scaling update", _SWEEP_SHARE * task.seconds)
        beliefs, done = task.opened.scale(GUIDING, _TOLERANCE, work)
        left = task.seconds - setup_seconds(padded.logs.size) - seconds_of({"scaling update": done})
        guide = make_guide(padded, beliefs, row_order(padded, beliefs.of_rows), PRICES)
        references, rng = self._references(guide, beliefs.of_rows), np.random.default_rng(task.seed)
        allowance = Allowance(task.half_width, left, PRICES, rng, self._runner)
        with self._runner.bar("estimate", max(left, 0.0)) as advance:
            runs = Runs(guide, allowance, advance, references)
            mean = mean_of_runs(runs, choose_design(runs))
        self.seconds_left = runs.cost_left
        return mean

    def bounds(self, seconds: float, marginals: Floats | None = None) -> Ends:
        self.seconds_left -= seconds
        return proven_bounds(self.padded, whole_allowance("scaling update", seconds), marginals)

    def answer_from(self, mean: Mean, bounds_seconds: float) -> Estimated:
        is_wide = mean.half_width + mean.unseen > max(self.task.half_width, _WIDE)
        ends = self.bounds(bounds_seconds) if is_wide else _UNBOUNDED
        return self.finish(with_interval(mean, self.padded.rounding, ends), mean)

    def finish(self, answer: Answer, mean: Mean) -> Estimated:
        """Add the marginals, if they are wanted."""
        if self.task.marginals:
            marginals = marginals_of(self.task, self.modified, lambda: self.ensemble)
            answer = answer._replace(marginals=marginals)
        is_statistical = mean.half_width < math.inf and not mean.unseen
        return Estimated(answer, is_statistical, self.task.seconds - self.seconds_left)


def estimate_block(task: Task, runner: Runner) -> Estimated:
    work = Estimation(task, runner)
    return work.answer_from(work.mean(), max(BOUNDS_SHARE * task.seconds, _LEAST_BOUNDS_SECONDS))


def cost_of(task: Task) -> Cost:
    seconds = max(task.seconds, least_seconds(task.block)) + marginals_seconds(task)
    return Cost("estimate", seconds, most_bytes(task.block, task.seconds))
