"""Belief propagation on one block of any size or difficulty, driven from Python."""

import math
from collections.abc import Callable

import numpy as np

from matperm._methods.belief.graph import Graph, by_slot
from matperm._methods.belief.newton import newton_step
from matperm._methods.belief.stopping import Stopping, geometric_tail, has_converged
from matperm._methods.belief.sweep import add_up, new_messages, read_out, start, sweep
from matperm._runtime.arrays import Floats
from matperm._runtime.work import stop_if_abandoned

# Sweeps over which the rate of convergence is judged.
_WINDOW = 8
# A Newton step costs about a hundred sweeps, and a finish takes several steps.
_MOST_PLAIN_SWEEPS = 400
_SWEEPS_PER_STEP = 4
_NO_BELIEFS = np.empty(0)


class Propagation:
    """Messages on a graph, and the sweeps that have been spent on them."""

    def __init__(
        self, graph: Graph, start_weights: Floats, stopping: Stopping, damping: float
    ) -> None:
        self.graph, self.stopping, self.damping = graph, stopping, damping
        self.messages = new_messages(graph)
        self.gaps = [0.0]
        self.after_sweep: Callable[[], None] = lambda: None
        start(graph, start_weights, self.messages)

    @property
    def sweeps(self) -> int:
        return len(self.gaps) - 1

    def sweep(self) -> float:
        stop_if_abandoned()
        state = (self.messages.upward, self.messages.above)
        old = [values**self.damping for values in state] if self.damping else []
        self.gaps.append(sweep(self.graph, self.messages))
        if self.damping:
            for values, kept in zip(state, old, strict=True):
                # A message that was exactly 0 would stay so for ever.
                np.multiply(values ** (1 - self.damping), kept, out=values, where=kept > 0)
            add_up(self.graph, self.messages)
        self.after_sweep()
        return self.gaps[-1]

    def converge(self) -> bool:
        """Sweep until the beliefs settle or the sweeps run out; return whether they settled."""
        tol, max_sweeps = self.stopping
        while self.sweeps < max_sweeps and not self._is_crawling():
            gap = self.sweep()
            if has_converged(gap, geometric_tail(gap, self.gaps[-2]), tol):
                return True
        believed = self.beliefs()
        while self.sweeps < max_sweeps:
            newton_step(self.graph, self.messages)
            for _ in range(min(_SWEEPS_PER_STEP, max_sweeps - self.sweeps)):
                gap = self.sweep()
            previous, believed = believed, self.beliefs()
            if has_converged(gap, abs(believed - previous).max(), tol):
                return True
        return False

    def _is_crawling(self) -> bool:
        if self.sweeps < 4 * _WINDOW or self.sweeps % _WINDOW:
            return False
        gap, earlier = abs(self.gaps[-1]), abs(self.gaps[-1 - _WINDOW])
        shrinking = math.log(earlier / gap) / _WINDOW if 0 < gap < earlier else 0.0
        return (
            shrinking * _MOST_PLAIN_SWEEPS < math.log(max(gap / self.stopping.tol, 2))
            or self.sweeps > 2 * _MOST_PLAIN_SWEEPS
        )

    def log_value(self) -> float:
        return read_out(self.graph, self.messages, _NO_BELIEFS)

    def beliefs(self) -> Floats:
        believed = np.empty(self.graph.weights.size)
        read_out(self.graph, self.messages, believed)
        return believed

    def marginals(self) -> Floats:
        marginals = np.empty(self.graph.place.size)
        by_slot(self.graph, self.beliefs(), marginals)
        return marginals
