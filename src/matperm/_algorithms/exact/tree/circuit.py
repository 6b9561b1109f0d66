"""Marginals and draws from the gates that the dynamic program kept.

A gate's share of its state's value is the chance that an assignment through that state goes
through the gate.
"""

import math
from typing import NamedTuple

import numpy as np

from matperm._algorithms.exact.tree.graph import NONE, Graph, fewest
from matperm._algorithms.exact.tree.outline import at
from matperm._algorithms.exact.tree.tables import Tables
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel, kernel
from matperm._kernels.containers import filled, group_by
from matperm._kernels.interrupts import interruptibly

_STATES_PER_SLICE = 1 << 19


@hot
def _share(values: Floats, a: int, b: int, out: int) -> float:
    share = values[at(a), 0] * values[at(b), 0] / values[at(out), 0]
    gap = (values[at(a), 1] + values[at(b), 1]) - values[at(out), 1]
    # Exponents past 2^60 absorb a GRAIN, and their ratio must still not pass 1.
    return float(min(1.0, share if gap == 0 else share * math.exp(gap)))


@hot_kernel
def pass_back(tables: Tables, chances: Floats, first: int, last: int) -> None:
    """Hand each state's chance down these gates, from the last to the first."""
    gates, values = tables.gates, tables.values
    for gate in range(last - 1, first - 1, -1):
        a, b, out = gates[at(gate), 0], gates[at(gate), 1], gates[at(gate), 2]
        chance = chances[at(out)] * _share(values, a, b, out)
        chances[at(a)] += chance
        chances[at(b)] += chance


@kernel
def leaf_marginals(graph: Graph, leaf_state: Indices, chances: Floats, marginals: Floats) -> None:
    """For each leaf, the probability of any one of the slots that it stands for."""
    for leaf in range(marginals.size):
        low, mean, weight = fewest(graph, leaf), 0.0, 0.0
        for times in range(low, graph.most[leaf] + 1):
            mean += times * chances[leaf_state[leaf] + times - low]
            weight += chances[leaf_state[leaf] + times - low]
        # The chances sum to 1 but for rounding, which builds up down a deep tree.
        for side in range(2):
            weight *= graph.copies[graph.ends[leaf, side]] if graph.ends[leaf, side] != NONE else 1
        marginals[leaf] = min(1.0, mean / weight)


class Choices(NamedTuple):
    """The gates by state, for drawing."""

    start: Indices  # By state; a leaf's states have no gates
    inputs: Indices  # [gate, 2]
    thresholds: Floats  # The running sum of the state's shares
    leaf: Indices  # By state, for those of leaves
    copy_start: Indices  # By line
    copy_lines: Indices  # The block's rows and columns that a line stands for


def choices_of(graph: Graph, tables: Tables) -> Choices:
    now = tables.cursor[0]
    start, order = interruptibly(group_by, tables.gates[: now["gates"], 2].copy(), now["top"])
    # A leaf's states follow its first, with no gates of their own.
    leaf = np.zeros(now["top"], np.int32)
    leaf[tables.leaf_state] = np.arange(graph.most.size)
    leaf_states = np.flatnonzero(start[1:] == start[:-1])
    firsts = np.sort(tables.leaf_state)
    leaf[leaf_states] = leaf[firsts[firsts.searchsorted(leaf_states, side="right") - 1]]
    inputs, thresholds = np.empty((order.size, 2), np.int32), np.empty(order.size)
    choices = Choices(start, inputs, thresholds, leaf, *group_by(graph.line_of, graph.copies.size))
    for first in range(0, leaf.size, _STATES_PER_SLICE):
        _list_choices(tables, order, choices, first, min(first + _STATES_PER_SLICE, leaf.size))
    return choices


@hot_kernel
def _list_choices(tables: Tables, order: Indices, choices: Choices, first: int, last: int) -> None:
    """Fill in the gates of these states, given the gates in ``order`` of their state."""
    for state in range(first, last):
        threshold = 0.0
        for place in range(choices.start[state], choices.start[state + 1]):
            a, b = tables.gates[order[place], 0], tables.gates[order[place], 1]
            threshold += _share(tables.values, a, b, state)
            choices.inputs[place, 0], choices.inputs[place, 1] = a, b
            choices.thresholds[place] = threshold


@kernel
def draw(
    graph: Graph, leaf_state: Indices, choices: Choices, uniforms: Floats, columns: Indices
) -> None:
    """A draw takes one uniform for each leaf, and one for each of the block's lines."""
    start, inputs, thresholds, leaf_at, copy_start, copy_lines = choices
    waiting, dealt, deck = (
        filled(graph.most.size, 0),
        filled(graph.copies.size, 0),
        copy_lines.copy(),
    )
    for index in range(columns.shape[0]):
        for line in range(dealt.size):
            dealt[line] = copy_start[line]
        waiting[0], depth, spent = start.size - 2, 1, 0
        while depth:
            depth -= 1
            state = waiting[at(depth)]
            low, high = start[at(state)], start[at(state + 1)] - 1
            if low <= high:
                target = uniforms[index, spent] * thresholds[at(high)]
                while low < high:
                    middle = (low + high) >> 1
                    low, high = (
                        (low, middle) if target < thresholds[at(middle)] else (middle + 1, high)
                    )
                waiting[at(depth)], waiting[at(depth + 1)] = inputs[at(low), 0], inputs[at(low), 1]
                depth, spent = depth + 2, spent + 1
                continue
            leaf = leaf_at[state]
            for _ in range(fewest(graph, leaf) + state - leaf_state[leaf]):
                row = col = NONE
                for side in range(2):
                    line = graph.ends[leaf, side]
                    if line != NONE:
                        # One step of a shuffle picks among the copies not yet used.
                        top = dealt[line]
                        pick = top + int(uniforms[index, spent] * (copy_start[line + 1] - top))
                        deck[top], deck[pick] = deck[pick], deck[top]
                        row, col = (row, deck[top] - columns.shape[1]) if side else (deck[top], col)
                        dealt[line], spent = top + 1, spent + 1
                if row != NONE:
                    columns[index, row] = col
