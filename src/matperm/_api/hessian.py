"""Products with the Hessian of the log permanent, which is the covariance of the choices.

Where a method's marginals are the gradient of its value, a product is a central difference of
marginals, and so needs no code of the method's own. Where they are estimates, it comes from draws.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from matperm._algorithms.interface import MARGINALS, Goal, OpenBlock
from matperm._algorithms.split import split
from matperm._api.pipeline import execute, named_errors
from matperm._api.sample import sample
from matperm._api.values import Values
from matperm._errors import ConvergenceError, option
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot_kernel
from matperm._kernels.interrupts import watching_flag
from matperm._planning.draws import affordable_draws
from matperm._planning.methods import BeliefMethod, Method
from matperm._planning.planner import Plan, new_call, quick_pass
from matperm._planning.steps import Call
from matperm._problem.blocks import FEWEST_SLOTS_FOR_LONG_STEPS, FREE, Blocks, slot_range
from matperm._problem.infeasible import check_feasible
from matperm._problem.problem import member_name, problem_of
from matperm._problem.weights import Weights
from matperm._runtime.work import Workers, once, runner_for

# A block's logs move by at most this much. The difference then errs by about the square of that,
# and by the marginals' own error over it.
_STEP = 2e-5
# So belief propagation must converge further than for the marginals themselves.
_TIGHTENING = 1e-4
# Smooth marginals move about as far on one side as on the other, to within this factor.
_MOST_IMBALANCE = 1.1

_Held = dict[int, dict[type, Any]]  # Each open block's ``held``, by its index


class _Estimated(Exception):
    """Some block's marginals would be estimates, whose noise swamps a difference."""


class _Shifted(Values):
    """A run on blocks that were split already."""

    def __init__(self, weights: Weights, call: Call, blocks: Blocks, held: _Held) -> None:
        super().__init__(weights, call)
        self.blocks, self._held = blocks, held

    def begin(self) -> list[int]:
        return self.begin_with(quick_pass(self.call), self.blocks)

    def open(self, indices: Sequence[int]) -> list[OpenBlock]:
        blocks = super().open(indices)
        for opened in blocks:
            opened.held = self._held.setdefault(opened.index, {})
        if (joined := self.call.goal.joined) is not None:
            for opened, span in zip(blocks, self.blocks.spans[list(indices)], strict=True):
                opened.joined = joined[span["row"] : span["row"] + span["n_rows"]]
        return blocks

    def follow(self, plan: Plan) -> None:
        if isinstance(self.call.method, BeliefMethod):
            return super().follow(plan)
        if any(cost.method != "exact" for _, cost in plan.costs()):
            raise _Estimated
        for place, cost, answer in plan.run():
            if cost.method != "exact":  # An exact run was given up.
                raise _Estimated
            self.put(plan.blocks[place].index, cost, answer)


class Hessian:
    """Arrays here are ``[member, position]``: the stored entries, the rows, then the columns."""

    _chosen: Any

    def __init__(self, weights: Weights, method: Method, workers: Workers = None) -> None:
        self.problem = problem = problem_of(weights)
        members, stored = problem.values.shape
        self.shape = members, stored + problem.n_rows + problem.n_cols
        self.draws = 0  # How many the answers come from
        self._held: _Held = {}
        runner = runner_for(workers, False)
        if isinstance(method, BeliefMethod):
            # What a block holds for its next run would not come back from another process.
            method, runner = dataclasses.replace(method, tol=_TIGHTENING * method.tol), runner.local
        call = new_call(method, problem, Goal(MARGINALS), runner)
        with named_errors(weights):
            self._blocks = split(problem, method.keeps_diagonal)
        check_feasible(weights, self._blocks)
        if getattr(method, "joins_lines", False) and not method.keeps_diagonal:
            call = call._replace(goal=Goal(MARGINALS, joined=_joined(self._blocks)))
        self._weights, self._call, self._workers = weights, call, workers

    def marginals(self) -> Floats:
        try:
            return self._unshifted.totals().marginals
        except _Estimated:
            return np.reshape(self._choices().sum(axis=0), self.shape) / self.draws

    def times(self, direction: Floats) -> Floats:
        """A block with a value that is not finite, at an allowed choice, gets NaN."""
        direction = np.ascontiguousarray(direction, np.float64)
        try:
            return self._difference(direction)
        except _Estimated:
            chosen = self._choices()
            totals = np.reshape(chosen @ direction.ravel(), (self.shape[0], self.draws))
            centred = totals - totals.mean(axis=1, keepdims=True)
            return np.reshape(centred.ravel() @ chosen, self.shape) / (self.draws - 1)

    def _difference(self, direction: Floats) -> Floats:
        blocks, sides = self._blocks, []
        sizes, products = np.empty(blocks.spans.size), np.zeros(self.shape)
        for step in (_STEP, -_STEP):
            _shift(blocks, direction, step, logs := blocks.logs.copy(), sizes)
            sides.append(self._run(logs).answers.marginals)
        if self._call.method.has_jumps:
            _mend_jumps(blocks, sides[0], self._unshifted.answers.marginals, sides[1])
        _subtract(blocks, sides[0], sides[1], sizes, products)
        return products

    @once
    def _unshifted(self) -> Values:
        return self._run(self._blocks.logs)

    def _run(self, logs: Floats) -> Values:
        if self.draws:
            raise _Estimated
        blocks = self._blocks._replace(logs=logs)
        execute(values := _Shifted(self._weights, self._call, blocks, self._held))
        if (unconverged := np.flatnonzero(values.answers.records["unconverged"])).size:
            name = member_name(self._weights, self._blocks.spans["member"][unconverged[0]])
            raise ConvergenceError(
                f"{name}a second derivative needs {self._call.method.name} to converge to "
                f"{self._call.method.tol:g}, and it had not; raise "
                + option(max_sweeps=...)
                + " or "
                + option(tol=...)
            )
        return values

    def _choices(self) -> Any:
        """A sparse 0/1 matrix from each member's draws to the positions that they choose."""
        from scipy.sparse import csr_array

        if self.draws:
            return self._chosen
        method, problem, (members, width) = self._call.method, self.problem, self.shape
        size = affordable_draws(self._blocks, method)
        draws = sample(self._weights, size, method, rng=method.rng, workers=self._workers)
        cols = np.ma.filled(draws.columns, FREE).reshape(members * size, problem.n_rows)
        rows, stored = np.arange(problem.n_rows), problem.values.shape[1]
        is_free = np.ones((len(cols), problem.n_cols + 1), bool)
        np.put_along_axis(is_free, cols, False, axis=1)
        free_in, free = np.nonzero(is_free[:, :-1])
        by_row = np.where(cols == FREE, stored + rows, problem.position_of(rows, cols))
        draw = np.append(np.arange(len(cols)).repeat(rows.size), free_in)
        chosen = np.append(by_row, stored + rows.size + free) + draw // size * width
        self._chosen = csr_array((np.ones(draw.size), (draw, chosen)), (len(cols), members * width))
        self.draws = size
        return self._chosen


def _joined(blocks: Blocks) -> Indices:
    """A shift could change the best assignment, and the modified Bethe value would then jump."""
    from matperm._algorithms.bethe.joining import find_joined

    joined = np.empty_like(blocks.row_start)
    watching_flag(blocks.logs.size >= FEWEST_SLOTS_FOR_LONG_STEPS, find_joined, blocks, joined)
    return joined


@hot_kernel
def _shift(blocks: Blocks, direction: Floats, step: float, logs: Floats, sizes: Floats) -> None:
    """Move each block's logs along the direction, over its largest size there, which is written."""
    for index in range(blocks.spans.size):
        moves, (first, past) = direction[blocks.spans[index]["member"]], slot_range(blocks, index)
        size = poison = 0.0
        for slot in range(first, past):
            move = moves[np.uint32(blocks.positions[slot])] if logs[slot] > -np.inf else 0.0
            size, poison = max(size, abs(move)), poison + 0 * move
        sizes[index] = size + poison
        if sizes[index] > 0:
            for slot in range(first, past):
                if logs[slot] > -np.inf:
                    logs[slot] += step * (moves[np.uint32(blocks.positions[slot])] / size)


@hot_kernel
def _mend_jumps(blocks: Blocks, up: Floats, middle: Floats, down: Floats) -> None:
    """Where a block's marginals jump on one side, put the other side's mirror image in its place.

    The loop correction's do so where the order of its pivots changes.
    """
    for index in range(blocks.spans.size):
        (first, past), rise, fall = slot_range(blocks, index), 0.0, 0.0
        for slot in range(first, past):
            rise = max(rise, abs(up[slot] - middle[slot]))
            fall = max(fall, abs(down[slot] - middle[slot]))
        if max(rise, fall) > _MOST_IMBALANCE * min(rise, fall):
            jumped, smooth = (up, down) if rise > fall else (down, up)
            for slot in range(first, past):
                jumped[slot] = 2 * middle[slot] - smooth[slot]


@hot_kernel
def _subtract(blocks: Blocks, up: Floats, down: Floats, sizes: Floats, products: Floats) -> None:
    for index in range(blocks.spans.size):
        own, (first, past) = products[blocks.spans[index]["member"]], slot_range(blocks, index)
        for slot in range(first, past):
            slope = (up[slot] - down[slot]) * (0.5 / _STEP)
            own[np.uint32(blocks.positions[slot])] = slope * sizes[index]
