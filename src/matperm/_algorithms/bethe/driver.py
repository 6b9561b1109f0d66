"""Belief propagation on one block of any size or difficulty, driven from Python."""

import math
from collections.abc import Callable

import numpy as np

from matperm._algorithms.bethe.graph import Graph, marginals_of
from matperm._algorithms.bethe.messages import new_messages
from matperm._algorithms.bethe.multigrid import (
    Multigrid,
    balance_unassigned,
    fix_gauge,
    is_worth_multigrid,
)
from matperm._algorithms.bethe.newton.active import Pruner, active_part
from matperm._algorithms.bethe.newton.linear import solve
from matperm._algorithms.bethe.newton.step import system_of, take_step
from matperm._algorithms.bethe.stopping import (
    PATIENCE,
    Stopping,
    Trend,
    follow,
    has_converged,
    has_settled,
    is_crawling,
    is_plausible,
    needs_a_sweep,
)
from matperm._algorithms.bethe.sweep import add_up, read_out, start, sweep
from matperm._kernels.arrays import Floats
from matperm._kernels.interrupts import stop_if_abandoned

_SWEEPS_PER_BALANCING = 2
# Balancing has done what it can when this many steps have not shrunk the gap by this factor.
_BALANCING_PATIENCE, _BALANCING_GAIN = 6, 2
# The cost model of a Newton step, for callers with a budget.
_SECONDS_PER_EDGE, _SECONDS_PER_ACTIVE_EDGE, _SECONDS_PER_STEP = 5e-8, 2e-6, 2e-4
_LARGEST_SUM = 1e100
_LARGEST_VARIANCE = 0.25
_NO_BELIEFS = np.empty(0)


class Propagation:
    """Messages on a graph, and the sweeps that have been spent on them."""

    def __init__(
        self, graph: Graph, start_weights: Floats, stopping: Stopping, damping: float
    ) -> None:
        self.graph, self.stopping, self.damping = graph, stopping, damping
        self.messages = new_messages(graph)
        self.gaps = [0.0]
        self._reading: tuple[float, Floats] | None = None
        self.after_sweep: Callable[[], None] = lambda: None
        start(graph, start_weights, start_weights is graph.weights, self.messages)

    @property
    def sweeps(self) -> int:
        return len(self.gaps) - 1

    def sweep(self) -> float:
        stop_if_abandoned()
        self._reading = None
        state = (self.messages.upward, self.messages.above)
        old = [values**self.damping for values in state] if self.damping else []
        self.gaps.append(sweep(self.graph, self.messages))
        if self.damping:
            for values, kept in zip(state, old, strict=True):
                # A message that was exactly 0 would stay so for ever.
                np.multiply(values ** (1 - self.damping), kept, out=values, where=kept > 0)
            add_up(self.graph, self.messages)
        if self.messages.whole.max() > _LARGEST_SUM:
            fix_gauge(self.graph, self.messages)
        self.after_sweep()
        return self.gaps[-1]

    def converge(self, seconds: float = math.inf) -> bool:
        """Sweep until the beliefs settle or the sweeps run out; return whether they settled.

        Each stage costs more than the last, and runs only if that one crawls. Newton steps end
        where, by a fixed cost model, they would take more than ``seconds``.
        """
        while self._sweep_plainly() or self._balance() or self._finish_by_newton(seconds):
            if not self.damping and is_plausible(self.read_out()[0]):
                return True
            # Damped messages trail the gap that was measured, so undamped sweeps must confirm it.
            self.damping = 0.0
        return False

    def _sweep_plainly(self) -> bool:
        trend, tol = Trend(), self.stopping.tol
        while self._can_go_on() and not is_crawling(trend, PATIENCE, tol):
            if trend.sweeps:
                balance_unassigned(self.graph, self.messages)
            trend = follow(trend, self.sweep())
            if has_converged(trend.gap, trend.remaining, tol):
                return True
        return False

    def _balance(self) -> bool:
        """Where this makes things worse, as it can between weakly linked clusters, it is undone."""
        if not (self._can_go_on() and is_worth_multigrid(self.graph, self.messages)):
            return False
        state = (self.graph.weights, *self.messages)
        saved, saved_gap = [array.copy() for array in state], self.gaps[-1]
        balancer, gaps = Multigrid(self.graph, self.messages), [abs(saved_gap)]
        while self._can_go_on():
            moved = balancer.step()
            gap = self._sweep_some(_SWEEPS_PER_BALANCING)
            if self._has_settled(moved * _LARGEST_VARIANCE):
                return True
            gaps.append(abs(gap))
            if min(gaps[:-_BALANCING_PATIENCE], default=np.inf) < _BALANCING_GAIN * min(gaps):
                break
        if not gaps[-1] < gaps[0]:
            for array, values in zip(state, saved, strict=True):
                array[:] = values
            self.gaps[-1] = saved_gap
        return False

    def _finish_by_newton(self, seconds: float) -> bool:
        graph, messages, steps = self.graph, self.messages, 0
        pruner, moved = Pruner(graph), np.zeros(graph.weights.size)
        while self._can_go_on():
            gap = abs(self.gaps[-1])
            active = pruner.prune(active_part(graph, messages, gap, steps), gap, moved)
            seconds -= _SECONDS_PER_STEP + _SECONDS_PER_EDGE * graph.upper.size
            seconds -= _SECONDS_PER_ACTIVE_EDGE * active.edges.size
            if seconds < 0:
                break
            moved = self.read_out()[1]
            take_step(graph, messages, active, solve(system_of(graph, messages, active)))
            steps, stepped_at = steps + 1, self.sweeps
            while self._can_go_on() and needs_a_sweep(self.sweeps - stepped_at, *self._last_gaps):
                self.sweep()
            moved -= self.read_out()[1]
            if self._has_settled(np.abs(moved, out=moved).max()):
                return True
        return False

    @property
    def _last_gaps(self) -> tuple[float, float]:
        return self.gaps[-1], self.gaps[-2]

    def _has_settled(self, moved: float) -> bool:
        return has_settled(*self._last_gaps, moved, self.stopping.tol)

    def _can_go_on(self) -> bool:
        return self.sweeps < self.stopping.max_sweeps and not math.isnan(self.gaps[-1])

    def _sweep_some(self, sweeps: int) -> float:
        for _ in range(min(sweeps, self.stopping.max_sweeps - self.sweeps)):
            self.sweep()
        return self.gaps[-1]

    def read_out(self) -> tuple[float, Floats]:
        """The log value, and the belief in each of the graph's weights."""
        if self._reading is None:
            believed = np.empty(self.graph.weights.size)
            self._reading = read_out(self.graph, self.messages, believed), believed
        return self._reading

    def log_value(self) -> float:
        return read_out(self.graph, self.messages, _NO_BELIEFS)

    def marginals(self) -> Floats:
        return marginals_of(self.graph, self.read_out()[1])
