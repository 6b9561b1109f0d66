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
from matperm._methods.method import Answer, Solver
from matperm._problem.blocks import Block
from matperm._runtime.work import Runner

# On top of a task's seconds, so that asking for marginals does not change the value.
MARGINALS_SHARE = 0.5
_BOUNDS_SHARE = 0.3
# Enough for the bounds to settle on most blocks. The default method must keep its time.
_LEAST_SECONDS = 0.1
_LEAST_SECONDS_IN_HASTE = 0.005
_NO_ANSWER = Answer(-math.inf, 0)
_NO_MEAN = Mean(-math.inf, math.inf, 0.0)


def can_estimate(block: Block, seconds: float) -> bool:
    return estimate_cost(block).least_seconds <= seconds


def approximation(modified: Answer, lower: float, upper: float) -> Answer:
    """The modified Bethe permanent, with proven bounds as its interval."""
    log_value = min(max(modified.log_value, lower), upper)
    below, above = log_value - lower, upper - log_value
    return Answer(log_value, Solver.MODIFIED_BETHE, below, above, modified.sweeps)


def estimate_block(task: Task, runner: Runner, may_approximate: bool = False) -> Estimated:
    """With ``may_approximate``, the modified Bethe permanent stands in for a hopeless estimate."""
    padded, rng = pad_block(task.block), np.random.default_rng(task.seed)
    mean = _NO_MEAN
    if not may_approximate or can_estimate(task.block, task.seconds):
        mean = estimate_mean(padded, task.half_width, task.seconds, rng, runner)
    is_in_doubt = may_approximate and mean.half_width == math.inf
    modified = _NO_ANSWER
    if is_in_doubt or task.marginals:
        modified = ModifiedBethe().solve_block(task.block)
    lower, upper = -math.inf, math.inf
    if mean.half_width > task.half_width:
        seconds = max(_BOUNDS_SHARE * task.seconds, _LEAST_SECONDS)
        if may_approximate:
            least = _LEAST_SECONDS_IN_HASTE if mean is _NO_MEAN else 0.0
            seconds = max(_BOUNDS_SHARE * task.seconds, task.seconds - mean.seconds, least)
        lower, upper = proven_bounds(padded, seconds, modified.marginals if is_in_doubt else None)
    answer, is_statistical, spent = with_interval(mean, padded.rounding, lower, upper)
    # Wild runs and the modified Bethe permanent both err low, so the larger is the better.
    if is_in_doubt and modified.log_value > mean.log_value:
        answer, spent = approximation(modified, lower, upper), task.seconds
    if task.marginals:
        effort = task.half_width, MARGINALS_SHARE * task.seconds
        marginals = blended_marginals(task.block, padded, modified, effort, rng, runner)
        answer = answer._replace(marginals=marginals)
    return Estimated(answer, is_statistical, spent)
