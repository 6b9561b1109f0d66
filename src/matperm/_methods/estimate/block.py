"""One block's whole answer: its estimate, the bounds if they are needed, and its marginals."""

import math

import numpy as np

from matperm._methods.belief.settings import ModifiedBethe
from matperm._methods.bounds.padded import pad_block
from matperm._methods.bounds.proven import proven_bounds
from matperm._methods.estimate.budget import Task
from matperm._methods.estimate.interval import Estimated
from matperm._methods.estimate.marginals import blended_marginals
from matperm._methods.estimate.stopping import Mean
from matperm._methods.estimate.value import estimate_cost, estimate_mean, with_interval
from matperm._runtime.work import Runner

# On top of a task's seconds, so that asking for marginals does not change the value.
MARGINALS_SHARE = 0.5
_BOUNDS_SHARE = 0.3
_LEAST_BOUNDS_SECONDS = 0.01
_NO_MEAN = Mean(-math.inf, math.inf, 0.0)


def can_estimate(task: Task) -> bool:
    return estimate_cost(task.block).least_seconds <= task.seconds


def estimate_block(task: Task, runner: Runner, may_approximate: bool = False) -> Estimated:
    """With ``may_approximate``, the modified Bethe permanent stands in for a hopeless estimate."""
    padded, rng = pad_block(task.block), np.random.default_rng(task.seed)
    mean, approximation, marginals = _NO_MEAN, None, None
    if not may_approximate or can_estimate(task):
        mean = estimate_mean(padded, task.half_width, task.seconds, rng, runner)
    if may_approximate and mean.half_width == math.inf:
        approximation = ModifiedBethe().solve_block(task.block)
        marginals = approximation.marginals
    lower, upper = -math.inf, math.inf
    if mean.half_width > task.half_width:
        seconds = task.seconds if mean is _NO_MEAN else _BOUNDS_SHARE * task.seconds
        lower, upper = proven_bounds(padded, max(seconds, _LEAST_BOUNDS_SECONDS), marginals)
    answer, is_statistical, spent = with_interval(mean, padded.rounding, lower, upper)
    # Wild runs and the modified Bethe permanent both err low, so the larger is the better.
    if approximation and approximation.log_value > mean.log_value:
        log_value = min(max(approximation.log_value, lower), upper)
        answer = approximation._replace(
            log_value=log_value, below=log_value - lower, above=upper - log_value, unconverged=False
        )
        spent = task.seconds
    if task.marginals:
        effort = task.half_width, MARGINALS_SHARE * task.seconds
        marginals = blended_marginals(task.block, padded, marginals, effort, rng, runner)
    return Estimated(answer._replace(marginals=marginals), is_statistical, spent)
