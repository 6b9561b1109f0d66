"""Marginals from rook polynomials, by quadrature.

Since (m - k)! = ∫ t^(m-k) e^(-t) dt, the count is in proportion to ∫ t^m e^(-t) R(-1/t) dt, where
R is the rook polynomial. A pair's share of it has t^(m-1), and the board without the pair's two
lines. That board's polynomial is R's derivative in both lines' unmatched weights. Nearly all of
the integral lies near t = m, where few forbidden pairs cause little cancellation.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import rgamma

from matperm._algorithms.exact.rooks.board import Board, Circuit
from matperm._kernels.arrays import Floats, Indices
from matperm._kernels.compile import hot, hot_kernel
from matperm._kernels.interrupts import stop_if_abandoned
from matperm._kernels.lanes import WIDTH, load, store

# The trapezoid rule in log t, in standard deviations from the peak. The left tail is the longer.
_NODES = np.arange(-40, 24) / 2
N_NODES = _NODES.size
# Each line's marginals must sum to 1 this closely, which tests both rounding and the quadrature.
_TOLERANCE = 1e-10


class _Evaluation:
    """A board's polynomial at some points, and its derivatives over that."""

    def __init__(self, circuit: Circuit, points: Floats) -> None:
        graph, self._gates = circuit.graph, circuit.gates
        leaf = np.arange(graph.most.size).repeat(graph.most + 1)
        times = np.arange(leaf.size) - leaf.searchsorted(leaf)
        states, is_pair = circuit.leaf_state[leaf] + times, circuit.is_pair[leaf]
        self._leaves = np.zeros((circuit.n_states, points.size))
        self._leaves[states] = points ** (times * is_pair)[:, None] * rgamma(times + 1)[:, None]
        lines = graph.ends.max(axis=1)[leaf][~is_pair]
        # This is [line, state]: a state's derivative in the unmatched weight of one copy of a line.
        self._derivatives = csr_array(
            (rgamma(times[~is_pair]) / graph.copies[lines], (lines, states[~is_pair])),
            (graph.copies.size, circuit.n_states),
        )
        self.value, by_line = self._run(self._leaves.copy())
        self.without_line = by_line / self.value

    def _run(self, values: Floats) -> tuple[Floats, Floats]:
        stop_if_abandoned()
        slopes = np.zeros_like(values)
        slopes[-1] = 1.0
        _forward_and_back(self._gates, values, slopes)
        return values[-1], self._derivatives @ slopes

    def without_both(self, row: int) -> Floats:
        """``[line, point]``: as ``without_line``, on the board that has lost this row too."""
        values, own = self._leaves.copy(), slice(*self._derivatives.indptr[row : row + 2])
        values[self._derivatives.indices[own]] = self._derivatives.data[own, None]
        return self._run(values)[1] / self.value


class Part(NamedTuple):
    board: Board
    circuit: Circuit


def marginals_of(is_forbidden: NDArray[np.bool_], parts: Sequence[Part]) -> Floats | None:
    """As a matrix; None if too many digits are lost."""
    shape, m = is_forbidden.shape, max(is_forbidden.shape)
    peak = m + 1 + np.count_nonzero(is_forbidden) / m
    steps = _NODES / math.sqrt(peak)
    nodes, logs, signs = peak * np.exp(steps), (m + 1) * steps - peak * np.expm1(steps), 1.0
    with np.errstate(all="ignore"):
        evaluations = [_Evaluation(circuit, -1 / nodes) for _, circuit in parts]
        by_row, by_col = np.ones((shape[0], N_NODES)), np.ones((shape[1], N_NODES))
        for (board, circuit), each in zip(parts, evaluations, strict=True):
            logs += len(board.places) * np.log(np.abs(each.value))
            signs *= np.sign(each.value) ** len(board.places)
            by_line = each.without_line[circuit.graph.line_of]
            for rows, cols in board.places:
                by_row[rows], by_col[cols] = by_line[: rows.size], by_line[rows.size :]
        weights = signs * np.exp(logs - logs.max())
        weights /= weights.sum() * nodes
        # Lines of different boards are independent at each node.
        marginals: Floats = by_row * weights @ by_col.T
        for (board, (graph, *_)), each in zip(parts, evaluations, strict=True):
            merged = np.array([each.without_both(row) @ weights for row in range(graph.n_rows)])
            own = merged[np.ix_(*np.split(graph.line_of, [board.block.row_unmatched.size]))]
            for place in board.places:
                marginals[np.ix_(*place)] = own
        marginals[is_forbidden] = 0.0
        sums = [marginals.sum(axis=axis) for axis in range(2) if shape[axis] == m]
        is_sound = np.abs(np.concatenate(sums) - 1).max() < _TOLERANCE
    return marginals.clip(0, 1) if is_sound and marginals.min() > -_TOLERANCE else None


@hot
def _add_product(target: Floats, a: Floats, b: Floats, states: tuple[int, int, int]) -> None:
    out, first, second = states[0] * N_NODES, states[1] * N_NODES, states[2] * N_NODES
    for node in range(0, N_NODES, WIDTH):
        product = load(a, first + node) * load(b, second + node)
        store(load(target, out + node) + product, target, out + node)


@hot_kernel
def _forward_and_back(gates: Indices, values: Floats, slopes: Floats) -> None:
    for gate in range(len(gates)):
        _add_product(values, values, values, (gates[gate, 2], gates[gate, 0], gates[gate, 1]))
    for gate in range(len(gates) - 1, -1, -1):
        _add_product(slopes, slopes, values, (gates[gate, 0], gates[gate, 2], gates[gate, 1]))
        _add_product(slopes, slopes, values, (gates[gate, 1], gates[gate, 2], gates[gate, 0]))
