"""The quick pass for members whose weights are all positive, in one call of one kernel.

Such a member is one block, whose slots are its positions. So it needs no split, and if its weights
are moderate it needs no logs either.
"""

import math

import numpy as np

from matperm._algorithms.answers import Answers
from matperm._algorithms.exact.dense import Shape, aligned, collect, padded, spread, stream_members
from matperm._algorithms.exact.glynn import square
from matperm._algorithms.exact.quick import (
    NEVER_CHEAP,
    WHOLE,
    BlockAllowance,
    Room,
    needs,
    new_room,
    solve_loaded,
)
from matperm._kernels.arrays import Floats, Plain
from matperm._kernels.compile import hot, hot_kernel, kernel
from matperm._kernels.elementary import exp
from matperm._kernels.lanes import WIDTH, broadcast, load, pad, store, total, where_less
from matperm._problem.blocks import Block
from matperm._problem.problem import Problem
from matperm._runtime.work import Runner

# Weights within this factor of 1 can be scaled as they are, with no risk of underflow.
_MODERATE = 1e60
_LOG_MODERATE = math.log(_MODERATE)
# This many of Glynn's multiplications take about twice as long as waking a thread.
_SHORTEST_PART = 7e5
_NO_SUMS = np.empty(0)


def solve_positive_members(
    problem: Problem, answers: Answers, allowance: BlockAllowance, runner: Runner
) -> int:
    """Answer those within the allowance, and return how many there are.

    The answers are by member, with marginals as ``[member, position]``.
    """
    values, _, _, _, n_rows, n_cols, _ = problem
    if not values.shape[1] == n_rows * n_cols > 1 or n_rows >= NEVER_CHEAP <= n_cols:
        return 0
    job = problem[:], answers[:], allowance[:]
    if (count := _solve_members(job, _NO_SUMS, WHOLE)) >= 0:
        return count
    n, n_parts = max(n_rows, n_cols), -count
    sums = np.zeros((n_parts, 2 + n * padded(n)))
    runner.together(
        lambda part: _solve_members(job, sums[part], (part, n_parts)),
        range(n_parts),
    )
    return _solve_members(job, sums.sum(axis=0), (n_parts, n_parts))


@kernel
def _solve_members(job: tuple[Plain, Plain, Plain], sums: Floats, part: tuple[int, int]) -> int:
    """If a lone member's sum is worth sharing among threads, return minus its number of parts."""
    problem, answers, allowance = Problem(*job[0]), Answers(*job[1]), BlockAllowance(*job[2])
    n_rows, n_cols, stored = problem.n_rows, problem.n_cols, problem.values.shape[1]
    pattern, weights = np.empty(n_rows + 1 + stored, np.int32), aligned(stored + n_rows + n_cols)
    rows, cols = weights[stored : stored + n_rows], weights[stored + n_rows :][:n_cols]
    block = Block(pattern[: n_rows + 1], pattern[n_rows + 1 :], weights[:stored], rows, cols)
    marginals, is_partial = answers.marginals.size > 0, problem.unmatched.size > 0
    _fill_unmatched(block, is_partial, 0.0, -np.inf)
    shape, is_square, needed = needs(block, marginals, allowance)
    if not shape.n_rows:
        return 0
    if len(problem.values) == 1 and not sums.size:
        if not _read(problem, 0, weights):
            return 0
        if is_square and _part_count(shape, marginals) > 1:
            return -_part_count(shape, marginals)
    _fill_unmatched(block, is_partial, 1.0, 0.0)
    room = new_room(shape, needed, marginals, sums, part)
    return _solve_each(problem, answers, (block, weights), (shape, is_square), room)


@hot
def _part_count(shape: Shape, marginals: bool) -> int:
    count = 1
    while 2 * count * _SHORTEST_PART <= square.multiplications(shape.n_rows, marginals, WIDTH):
        count *= 2
    return count


@hot
def _fill_unmatched(block: Block, is_partial: bool, one: float, zero: float) -> None:
    n_rows, n_cols = block.row_unmatched.size, block.col_unmatched.size
    for row in range(n_rows):
        block.row_unmatched[row] = one if is_partial or n_rows > n_cols else zero
    for col in range(n_cols):
        block.col_unmatched[col] = one if is_partial or n_cols > n_rows else zero


@hot
def _solve_each(
    problem: Problem,
    answers: Answers,
    linear: tuple[Block, Floats],
    choice: tuple[Shape, bool],
    room: Room,
) -> int:
    """Each member's linear weights are copied in turn to the array that the block views."""
    (block, weights), (shape, is_square), dense, count = linear, choice, room.dense, 0
    for row in range(problem.n_rows + 1):
        block.row_start[row] = row * problem.n_cols
        for col in range(problem.n_cols if row else 0):
            block.cols[(row - 1) * problem.n_cols + col] = col
    for member in range(len(problem.values)):
        stream_members(problem.values, member, room.snapped)
        if not _read(problem, member, weights):
            continue
        spread(block, shape, dense, 0.0)
        if solve_loaded(shape, is_square, room, answers, member):
            count += 1
            if answers.marginals.size:
                collect(block, shape, dense, answers.marginals[member])
    return count


@hot_kernel
def _read(problem: Problem, member: int, weights: Floats) -> bool:
    """Write a member's linear weights by position, and return whether all are moderate."""
    if not _copy_linear(problem.values[member], problem.log, weights, 0):
        return False
    return problem.unmatched.size == 0 or _copy_linear(
        problem.unmatched[member], problem.log, weights, problem.values.shape[1]
    )


@hot
def _copy_linear(values: Floats, are_logs: bool, weights: Floats, slot: int) -> bool:
    others = broadcast(0.0)
    for start in range(0, values.size, WIDTH):
        lanes = load(values, start, values.size)
        if are_logs:
            lanes = exp(where_less(lanes, _LOG_MODERATE, lanes, _LOG_MODERATE + 1))
        is_other = where_less(1 / _MODERATE, lanes, where_less(lanes, _MODERATE, 0.0, 1.0), 1.0)
        others += pad(is_other, 0.0, start, values.size)
        store(lanes, weights, slot + start, slot + values.size)
    return bool(total(others) == 0)
