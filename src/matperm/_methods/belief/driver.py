"""Belief propagation on one block of any size or difficulty, driven from Python."""

import math
from collections.abc import Callable

import numpy as np

from matperm._methods.belief.flow import Balancer, is_worth_balancing, level_offers
from matperm._methods.belief.graph import Graph, marginals_of
from matperm._methods.belief.messages import new_messages
from matperm._methods.belief.newton import newton_step
from matperm._methods.belief.stopping import (
    Stopping,
    Trend,
    follow,
    has_converged,
    has_settled,
    is_plausible,
)
from matperm._methods.belief.sweep import add_up, read_out, start, sweep
from matperm._runtime.arrays import Floats
from matperm._runtime.work import stop_if_abandoned

# Sweeps over which the rate of convergence is judged.
_WINDOW = 6
# Plain sweeps go on while they promise to finish within this many more.
_PATIENCE = 100
_SWEEPS_PER_BALANCING = 2
# Balancing has done what it can when this many steps have not shrunk the gap by this factor.
_BALANCING_PATIENCE, _BALANCING_GAIN = 6, 2
_SWEEPS_PER_NEWTON_STEP = 4
# Sweeps that shrink the gap this fast are cheaper than another Newton step.
_QUICK_RATE = 0.3
_LARGEST_OFFER = 1e100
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
        if self.messages.whole.max() > _LARGEST_OFFER:
            level_offers(self.graph, self.messages)
        self.after_sweep()
        return self.gaps[-1]

    def converge(self) -> bool:
        """Sweep until the beliefs settle or the sweeps run out; return whether they settled.

        Each stage costs more than the last, and runs only if that one crawls.
        """
        while self._sweep_plainly() or self._balance() or self._finish_by_newton():
            if not self.damping and is_plausible(self.read_out()[0]):
                return True
            # Damped messages trail the gap that was measured, so undamped sweeps must confirm it.
            self.damping = 0.0
        return False

    def _sweep_plainly(self) -> bool:
        trend = Trend()
        while self._can_go_on() and self.sweeps < 3 * _PATIENCE:
            gap = self.sweep()
            trend = follow(trend, gap)
            if has_converged(gap, trend.remaining, self.stopping.tol):
                return True
            if self.sweeps >= 2 * _WINDOW and gap:
                rate = abs(gap / self.gaps[-1 - _WINDOW]) ** (1 / _WINDOW)
                if abs(gap) * min(rate, 1) ** _PATIENCE > self.stopping.tol:
                    break
        return False

    def _balance(self) -> bool:
        """Where this makes things worse, as it can between weakly linked clusters, it is undone."""
        if not (self._can_go_on() and is_worth_balancing(self.graph, self.messages)):
            return False
        state = (self.graph.weights, *self.messages)
        saved, saved_gap = [array.copy() for array in state], self.gaps[-1]
        balancer, gaps = Balancer(self.graph, self.messages), [abs(saved_gap)]
        while self._can_go_on():
            moved = balancer.step()
            gap = self._sweep_some(_SWEEPS_PER_BALANCING)
            if has_settled(self.gaps, moved * _LARGEST_VARIANCE, self.stopping.tol):
                return True
            gaps.append(abs(gap))
            if min(gaps[:-_BALANCING_PATIENCE], default=np.inf) < _BALANCING_GAIN * min(gaps):
                break
        if not gaps[-1] < gaps[0]:
            for array, values in zip(state, saved, strict=True):
                array[:] = values
            self.gaps[-1] = saved_gap
        return False

    def _finish_by_newton(self) -> bool:
        believed = self.read_out()[1] if self._can_go_on() else _NO_BELIEFS
        while self._can_go_on():
            newton_step(self.graph, self.messages, abs(self.gaps[-1]))
            self._sweep_some(_SWEEPS_PER_NEWTON_STEP)
            while self._can_go_on() and abs(self.gaps[-1]) < _QUICK_RATE * abs(self.gaps[-2]):
                self.sweep()
            previous, believed = believed, self.read_out()[1]
            if has_settled(self.gaps, abs(believed - previous).max(), self.stopping.tol):
                return True
        return False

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
