"""From the answers for blocks to the answers for the members that they came from."""

from typing import NamedTuple

import numpy as np

from matperm._algorithms.method import ANSWER, Answers
from matperm._kernels.arrays import EPSILON, Floats, Records
from matperm._kernels.compile import hot_kernel
from matperm._kernels.elementary import add_exactly
from matperm._problem.blocks import Blocks, slot_range
from matperm._problem.problem import Problem

# Allowed for each log weight of a forced slot: an ulp for taking it, and as much again for the sum.
_ROUNDING = 2 * EPSILON
NO_MARGINALS = np.empty((0, 0))


class Totals(NamedTuple):
    records: Records  # One ANSWER for each member; log_value is -inf if it has no assignment
    marginals: Floats  # [member, position]; empty if they are not wanted


def combine(problem: Problem, blocks: Blocks, answers: Answers, marginals: bool) -> Totals:
    members, stored = problem.values.shape
    positions = stored + problem.n_rows + problem.n_cols
    totals = Totals(
        np.zeros(members, ANSWER), np.zeros((members, positions)) if marginals else NO_MARGINALS
    )
    _combine(blocks, answers, totals)
    return totals


@hot_kernel
def _combine(blocks: Blocks, answers: Answers, totals: Totals) -> None:
    index = 0
    for member in range(blocks.members.size):
        total, record = totals.records[member], blocks.members[member]
        log_value, lost, size = record["offset"], 0.0, abs(record["offset"])
        for slot in range(record["forced_start"], record["forced_stop"]):
            log_value, lost = add_exactly(log_value, lost, blocks.logs[slot])
            size += abs(blocks.logs[slot])
            if totals.marginals.size:
                totals.marginals[member, blocks.positions[slot]] = 1.0
        while index < blocks.spans.size and blocks.spans[index]["member"] == member:
            answer = answers.records[index]
            log_value, lost = add_exactly(log_value, lost, answer["log_value"])
            size += abs(answer["log_value"])
            total["below"] += answer["below"]
            total["above"] += answer["above"]
            total["kind"] |= answer["kind"]
            total["unconverged"] |= answer["unconverged"]
            total["sweeps"] = max(total["sweeps"], answer["sweeps"])
            if totals.marginals.size:
                start, stop = slot_range(blocks, index)
                for slot in range(start, stop):
                    totals.marginals[member, blocks.positions[slot]] = answers.marginals[slot]
            index += 1
        total["log_value"] = log_value + lost if record["feasible"] else -np.inf
        total["below"] += _ROUNDING * size
        total["above"] += _ROUNDING * size
