"""One block's whole answer: its estimate, the bounds if they are needed, and its marginals."""

import functools
import math

import numpy as np

from matperm._algorithms.answers import Answer
from matperm._algorithms.bethe.answer import MODIFIED
from matperm._algorithms.bounds.proven import Ends, proven_bounds
from matperm._algorithms.mcmc.marginals import blended_marginals, propagate
from matperm._algorithms.scaling.beliefs import Discount, iterate_scaling, starting_beliefs
from matperm._algorithms.smc.budget import Effort
from matperm._algorithms.smc.costs import least_seconds, most_bytes, setup_seconds
from matperm._algorithms.smc.guide import make_guide
from matperm._algorithms.smc.interval import Estimated, Mean, with_interval
from matperm._algorithms.smc.order import row_order
from matperm._algorithms.smc.pilot import choose_design
from matperm._algorithms.smc.runs import Runs
from matperm._algorithms.smc.stopping import mean_of_runs
from matperm._kernels.arrays import Floats
from matperm._planning.budget import Task
from matperm._planning.machine import seconds_of, whole_allowance
from matperm._planning.steps import Cost
from matperm._runtime.work import Runner

# Bethe's beliefs are too sure of themselves where cycles are short, and can rule entries out.
GUIDING = Discount(0.35)
_TOLERANCE = 2e-4
_SWEEP_SHARE = 0.15
# These two come on top of a task's seconds, so that they do not change the value.
MARGINALS_SHARE = 0.5
BOUNDS_SHARE = 0.3
# Enough for the bounds to settle on most blocks.
_LEAST_BOUNDS_SECONDS = 0.1
# Proven bounds lie whole nats apart, and would not cut a narrower interval than this.
_WIDE = 0.5
_UNBOUNDED = Ends(-math.inf, math.inf)


class Estimation:
    """The steps of one task."""

    def __init__(self, task: Task, runner: Runner) -> None:
        self.task, self.padded, self.seconds_left = task, task.opened.padded, task.seconds
        rng = np.random.default_rng(task.seed)
        self._effort = Effort(task.half_width, task.seconds, rng, runner)

    @functools.cached_property
    def modified(self) -> Answer:
        return propagate(MODIFIED, self.task.opened, self.task.seconds / 2)

    def mean(self) -> Mean:
        padded, beliefs = self.padded, starting_beliefs(self.padded)
        left = self.task.seconds - setup_seconds(padded.logs.size)
        work = whole_allowance("scaling update", _SWEEP_SHARE * self.task.seconds)
        done = iterate_scaling(padded, beliefs, GUIDING, _TOLERANCE, work)
        left -= seconds_of({"scaling update": done})
        guide = make_guide(padded, beliefs, row_order(padded, beliefs.of_rows))
        with self._effort.runner.bar("estimate", max(left, 0.0)) as advance:
            runs = Runs(guide, self._effort._replace(seconds=left), advance)
            mean = mean_of_runs(runs, choose_design(runs))
        self.seconds_left = runs.seconds_left
        return mean

    def bounds(self, seconds: float, marginals: Floats | None = None) -> Ends:
        self.seconds_left -= seconds
        return proven_bounds(self.padded, whole_allowance("scaling update", seconds), marginals)

    def answer_from(self, mean: Mean, bounds_seconds: float) -> Estimated:
        is_wide = mean.half_width > max(self.task.half_width, _WIDE)
        ends = self.bounds(bounds_seconds) if is_wide else _UNBOUNDED
        return self.finish(with_interval(mean, self.padded.rounding, ends), mean)

    def finish(self, answer: Answer, mean: Mean) -> Estimated:
        """Add the marginals, if they are wanted."""
        if self.task.marginals:
            effort = self._effort._replace(seconds=MARGINALS_SHARE * self.task.seconds)
            marginals = blended_marginals(self.task.opened, self.modified, effort)
            answer = answer._replace(marginals=marginals)
        return Estimated(answer, mean.half_width < math.inf, self.task.seconds - self.seconds_left)


def estimate_block(task: Task, runner: Runner) -> Estimated:
    work = Estimation(task, runner)
    return work.answer_from(work.mean(), max(BOUNDS_SHARE * task.seconds, _LEAST_BOUNDS_SECONDS))


def cost_of(task: Task) -> Cost:
    seconds = max(task.seconds, least_seconds(task.block)) + marginals_seconds(task)
    return Cost("estimate", seconds, most_bytes(task.block, task.seconds))


def marginals_seconds(task: Task) -> float:
    return MARGINALS_SHARE * task.seconds if task.marginals else 0.0
