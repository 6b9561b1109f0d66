"""One block's inexact answer: an estimate where that has a chance, with bounds and marginals."""

import math

import numpy as np

from matperm._algorithms.answers import Answer, Kind
from matperm._algorithms.bethe.answer import MODIFIED
from matperm._algorithms.bounds.proven import Ends, proven_bounds
from matperm._algorithms.mcmc import annealing
from matperm._algorithms.mcmc.ensemble import FIRST_WINDOW, Ensemble, rounds_through
from matperm._algorithms.scaling.beliefs import Discount
from matperm._algorithms.scaling.padded import Padded
from matperm._algorithms.smc import runs as smc
from matperm._algorithms.smc.choices import Guide
from matperm._algorithms.smc.guide import make_guide
from matperm._algorithms.smc.interval import Mean, with_interval
from matperm._algorithms.smc.order import row_order
from matperm._algorithms.smc.population import references_of
from matperm._kernels.arrays import Floats, Indices
from matperm._planning import chains, machine, smc_costs
from matperm._planning.budget import Estimated, Task
from matperm._planning.marginals import (
    can_correct,
    first_guess,
    is_lean,
    least_marginals_seconds,
    marginals_seconds,
    refined,
)
from matperm._planning.propagation import corrected_cost, corrected_within, propagate_within
from matperm._planning.steps import Cost
from matperm._problem.blocks import slot_count
from matperm._runtime.work import Runner, once

# Bethe's beliefs are too sure of themselves where cycles are short, and can rule entries out.
GUIDING = Discount(0.35)
_TOLERANCE = 2e-4
_SWEEP_SHARE, _NEWTON_SHARE = 0.15, 0.3
# Bounds, or an integration after runs that failed, get this share on top of a task's seconds.
_RESCUE_SHARE = 0.3
# This is enough for the bounds to converge on most blocks. An approximation gets the second figure.
_LEAST_BOUNDS_SECONDS, _LEAST_APPROXIMATION_SECONDS = 0.1, 0.008
# Proven bounds lie whole nats apart, and would not cut a narrower interval than this. On large
# blocks they lie more than the second figure apart for each row.
_WIDE, _WIDE_PER_ROW = 0.5, 0.1
# Half the sum of the squared beliefs is about the most, in nats, by which the guide can undervalue
# a mode. Below this sum, the fewest trials that the runs make would still meet it.
_LEAST_TO_DROP_A_MODE = 10.0
# Burn-in may take these shares of the time, before the runs and before an integration.
_CHECKING_SHARE, _BURN_IN_SHARE = 0.2, 0.1
# With this many rounds for its passes, an integration is already narrower than proven bounds.
_FEWEST_ROUNDS = 32
# A block with long rows has closer bounds, and cheap rounds. They must take this share of set-up.
_LEAST_WALKING = 0.25
# Fewer rounds than this usually leave an interval of over a hundredth of a nat for each row.
_SHORT_ROUNDS = 450
# Runs need many times their least work to be narrow, so it must be below this share of the time.
_BARELY_SHARE = 1 / 8
_NO_MEAN = Mean(-math.inf, math.inf)
_UNBOUNDED = Ends(-math.inf, math.inf)


def _bounds_seconds(task: Task) -> float:
    """With their fewest sweeps, and the run of belief propagation that tightens them."""
    slots = machine.BOUNDED_SLOWDOWN * slot_count(task.block)
    work = machine.seconds_of({"bounds setup": 1, "propagated slot": slots})
    return work * machine.sweep_slowdown(slot_count(task.block))


def _approximation_seconds(task: Task) -> float:
    return _bounds_seconds(task) + chains.assignment_seconds(task.block)


def _can_correct_value(task: Task) -> bool:
    seconds = _approximation_seconds(task) + corrected_cost(task.block, False).seconds
    return seconds <= task.seconds and is_lean(task.block)


def _setup_seconds(task: Task) -> float:
    """What the chains need before their first round, but for the scaling."""
    return chains.assignment_seconds(task.block) + chains.ensemble_setup_seconds(task.block)


def _least_integration_seconds(task: Task) -> float:
    setup, rounds = _setup_seconds(task), rounds_through(2, 1) + _FEWEST_ROUNDS
    walking = max(rounds * chains.round_seconds(task.opened, True), _LEAST_WALKING * setup)
    return (setup + walking) / (1 - chains.SCALING_SHARE)


def _extra_seconds(task: Task, seconds_left: float) -> float:
    """Time narrows a short integration in proportion, so it may have that of the bounds."""
    lacking = _SHORT_ROUNDS * chains.round_seconds(task.opened, True) - seconds_left
    return min(max(lacking, 0.0), _RESCUE_SHARE * task.seconds)


def _can_run(task: Task) -> bool:
    """Runs that could barely say more than the bounds get no pilot if integration has time."""
    least, setup = (
        smc_costs.least_seconds(task.block),
        smc_costs.setup_seconds(slot_count(task.block)),
    )
    is_barely = least - setup > _BARELY_SHARE * task.seconds
    has_rival = _least_integration_seconds(task) <= _BARELY_SHARE * task.seconds
    return least <= task.seconds and not (is_barely and has_rival)


def _can_integrate(task: Task) -> bool:
    """It needs no bounds, and so may have their time."""
    return _least_integration_seconds(task) <= (1 + _RESCUE_SHARE) * task.seconds


def can_estimate(task: Task) -> bool:
    return _can_run(task) or _can_integrate(task)


def cost_of(task: Task, must_estimate: bool) -> Cost:
    """The pilot may still choose integration where the runs are in reach."""
    slots = slot_count(task.block)
    if _can_run(task) or (must_estimate and not _can_integrate(task)):
        least, size = (
            smc_costs.least_seconds(task.block),
            smc_costs.most_bytes(task.block, task.seconds),
        )
        cost = Cost("estimate", max(task.seconds, least), size)
    elif _can_integrate(task):
        extra = _extra_seconds(task, task.seconds - _least_integration_seconds(task))
        seconds = max(task.seconds + extra, _least_integration_seconds(task))
        cost = Cost("thermodynamic_integration", seconds, machine.SMC_BYTES_PER_SLOT * slots)
    elif _can_correct_value(task):
        cost = corrected_cost(task.block, False)
        cost = cost._replace(seconds=cost.seconds + _approximation_seconds(task))
    else:
        size = machine.BOUNDED_BYTES_PER_SLOT * slots
        cost = Cost("modified_bethe", _approximation_seconds(task), size)
    if not task.marginals:
        return cost
    # What the value overruns comes out of the marginals' time, as far as their first guess allows.
    left = marginals_seconds(task) - max(cost.seconds - task.seconds, 0.0)
    return cost._replace(seconds=cost.seconds + max(left, least_marginals_seconds(task)))


def estimate(must_estimate: bool, task: Task, runner: Runner) -> Estimated:
    """Unless it must estimate, a block that has no chance gets an approximation with bounds."""
    work, mean = Estimation(task, runner), _NO_MEAN
    # Belief propagation needs the most memory, so it runs while little else is held.
    guess = first_guess(work) if task.marginals else None
    if _can_run(task) or (must_estimate and not _can_integrate(task)):
        mean = work.mean()
    width = 2 * mean.half_width + mean.unseen
    # Runs that failed or fell far short give way to an integration, though it has less time left.
    if 2 * max(work.integration_width(), task.half_width) < width:
        answer, is_statistical = work.integrated(), False
    elif width < math.inf or must_estimate:
        answer, is_statistical = work.from_mean(mean), width < math.inf and not mean.unseen
    else:
        answer, is_statistical = work.approximated(mean), False
    spent = task.seconds - work.seconds_left
    if guess:
        values, error = refined(work, guess)
        answer = answer._replace(marginals=values, marginal_error=error)
    return Estimated(answer, is_statistical, spent)


class Estimation:
    """The steps of one task, and what they share."""

    def __init__(self, task: Task, runner: Runner) -> None:
        self.task, self._runner = task, runner
        self._spent = chains.assignment_seconds(task.block)

    @property
    def padded(self) -> Padded:
        return self.task.opened.padded

    @once
    def modified(self) -> Answer:
        if can_correct(self.task):
            return self._before_and_after[0]
        return propagate_within(MODIFIED, self.task.opened, _NEWTON_SHARE * self.task.seconds)

    @property
    def corrected(self) -> Answer:
        return self.modified if self.modified.unconverged else self._before_and_after[1]

    @once
    def _before_and_after(self) -> tuple[Answer, Answer]:
        seconds = _NEWTON_SHARE * self.task.seconds
        return corrected_within(self.task.opened, seconds, can_correct(self.task))

    @once
    def ensemble(self) -> Ensemble:
        seconds = max(self.task.seconds - _setup_seconds(self.task), self.task.seconds / 2)
        work = chains.sweeps_allowed(self.task.block, chains.SCALING_SHARE * seconds)
        rng = np.random.default_rng([self.task.seed, 1])
        # The shortest burn-in takes a time in proportion to its first window.
        each = rounds_through(2, 1) * chains.round_seconds(self.task.opened)
        window = int(min(max(_BURN_IN_SHARE * seconds / each, 1), FIRST_WINDOW))
        return Ensemble(self.task.opened, work, rng, self._runner, window)

    @property
    def has_ensemble(self) -> bool:
        return "ensemble" in vars(self)

    @property
    def seconds_left(self) -> float:
        on_chains = chains.spent_on(self.ensemble, self.task.opened) if self.has_ensemble else 0.0
        return self.task.seconds - self._spent - on_chains

    @property
    def _rescue_seconds(self) -> float:
        """What is left of the time on top of the task's."""
        return _RESCUE_SHARE * self.task.seconds + min(self.seconds_left, 0.0)

    def mean(self) -> Mean:
        """Of sequential runs; none are made if their pilot shows that integration is narrower."""
        task, padded = self.task, self.padded
        work = chains.sweeps_allowed(task.block, _SWEEP_SHARE * task.seconds)
        beliefs, done = task.opened.scale(GUIDING, _TOLERANCE, work)
        self._spent += smc_costs.setup_seconds(padded.logs.size)
        self._spent += chains.sweeps_seconds(task.block, done)
        guide = make_guide(padded, beliefs, row_order(padded, beliefs.of_rows), smc_costs.PRICES)
        # On a tiny budget, the check for dropped modes must not starve the runs that it checks.
        least = (1 - _CHECKING_SHARE) * self.seconds_left
        references, rng = self._references(guide, beliefs.of_rows), np.random.default_rng(task.seed)
        left = max(self.seconds_left, least)
        allowance = smc.Allowance(task.half_width, left, smc_costs.PRICES, rng, self._runner)
        with self._runner.bar("estimate", max(left, 0.0)) as advance:
            runs = smc.Runs(guide, allowance, advance, references)
            design = smc.choose_design(runs)
            is_narrower = smc.likely_width(runs, design) <= max(
                self.integration_width(), 2 * task.half_width
            )
            mean = smc.mean_of_runs(runs, design) if is_narrower else _NO_MEAN
        self._spent += left - runs.cost_left
        return mean

    def _references(self, guide: Guide, beliefs: Floats) -> list[Indices]:
        """Assignments from distant starts, before and after a short burn-in."""
        if np.square(beliefs[: self.padded.pool_start]).sum() < _LEAST_TO_DROP_A_MODE:
            return []
        self.ensemble.burn_in(0)
        groups = self.ensemble.early, self.ensemble.states
        return [references_of(guide, [self.padded.rows[held] for held in it]) for it in groups]

    def _rounds_left(self) -> float:
        left = self.seconds_left
        seconds = max(left + _extra_seconds(self.task, left), self._rescue_seconds)
        return max(seconds / chains.round_seconds(self.task.opened, True), _FEWEST_ROUNDS)

    def integration_width(self) -> float:
        if not _can_integrate(self.task):
            return math.inf
        return annealing.likely_width(self.padded.n_cols, self._rounds_left())

    def integrated(self) -> Answer:
        task, ensemble = self.task, self.ensemble
        ensemble.burn_in(_BURN_IN_SHARE * self._rounds_left())
        enough = annealing.rounds_for(self.padded.n_cols, 2 * task.half_width)
        rounds = max(min(self._rounds_left(), enough), _FEWEST_ROUNDS)
        log_value, lower, upper = annealing.integrate(self.padded, ensemble, rounds)
        self._spent += rounds * chains.round_seconds(task.opened, True)
        has_time = _bounds_seconds(task) <= max(self._rescue_seconds, _LEAST_BOUNDS_SECONDS)
        if has_time and upper - lower > _WIDE_PER_ROW * self.padded.n_rows:
            proven = self._bounds(_LEAST_BOUNDS_SECONDS)
            lower, upper = np.clip([lower, upper], *proven).tolist()
        return Ends(lower, upper).around(log_value, Kind.INTEGRAL)

    def from_mean(self, mean: Mean) -> Answer:
        is_wide = mean.half_width + mean.unseen > max(self.task.half_width, _WIDE)
        ends = self._bounds(_LEAST_BOUNDS_SECONDS) if is_wide else _UNBOUNDED
        return with_interval(mean, self.padded.rounding, ends)

    def approximated(self, mean: Mean) -> Answer:
        ends = self._bounds(_LEAST_APPROXIMATION_SECONDS, self.modified.marginals)
        best = self.corrected if _can_correct_value(self.task) else self.modified
        # Wild runs and the Bethe methods both err low, so the larger is the better.
        if mean.log_value > best.log_value:
            return with_interval(mean, self.padded.rounding, ends)
        return ends.around(best.log_value, best.kind, best.sweeps)

    def _bounds(self, least: float, marginals: Floats | None = None) -> Ends:
        seconds = max(self._rescue_seconds, self.seconds_left / 2, least)
        self._spent += seconds
        work = chains.sweeps_allowed(self.task.block, seconds)
        return proven_bounds(self.padded, work, marginals, self.task.opened.runner)
