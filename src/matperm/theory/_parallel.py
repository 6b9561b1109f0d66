"""The sum-product algorithm on the paper's own schedule, which the product does not use."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from matperm._kernels.arrays import Floats
from matperm._planning.methods import ModifiedBethe
from matperm.theory._beliefs import Beliefs, node_weights
from matperm.theory._inputs import check_moderate, square
from matperm.theory._runs import Parts

# A start at a vertex leaves this much on each other state. At the vertex itself nothing would move.
_OFF_VERTEX = 1e-4
# Messages that head for a vertex fall for ever. Products of their ratios must stay finite.
_FLOOR = 1e-100
_WIDEST = 1e20


class Iterate(NamedTuple):
    """The state after one sweep.

    Attributes:
        free_energy: In terms of the messages; it equals F_MB at a fixed point.
        beliefs: They reach the polytope only at a fixed point.
    """

    free_energy: float
    beliefs: Beliefs


def parallel_sweeps(
    matrix: ArrayLike,
    *,
    damping: float = 0.0,
    init: str | Sequence[int] = "uniform",
    rng: int | np.random.Generator | None = None,
) -> Iterator[Iterate]:
    """Yield the start and then every sweep, without end, as Section III of the paper runs them.

    All messages are updated at once, with no scaling, splitting or acceleration. This is for study:
    it can oscillate, and its entries must be 0 or lie between 1e-20 and 1e20.

    Args:
        matrix: Square, with its diagonal as given.
        damping: The old message's share, mixed linearly. The paper's α is ``1 - damping``.
        init: "uniform"; "random", for messages uniform on the simplex; or each row's column, for
            messages within 1e-4 of that vertex.
        rng: The seed, or generator, of a random start.
    """
    theta, settings = square(matrix), ModifiedBethe(damping=damping, init=init)
    Parts(theta, settings)  # This checks the start, and that some assignment exists.
    check_moderate(theta, _WIDEST)
    return _sweeps(theta, _first_messages(len(theta), settings.init, rng), damping)


def _first_messages(
    n: int, init: str | Sequence[int], rng: int | np.random.Generator | None
) -> Floats:
    """``sent[a, b, i, k]`` goes from k to i: row i takes column k if a, the reverse if b."""
    if init == "uniform":
        return np.ones((2, 2, n, n))
    if init == "random":
        return np.random.default_rng(rng).exponential(size=(2, 2, n, n))
    takes = np.eye(n, dtype=int)[np.array(init)]
    sent = np.full((2, 2, n, n), _OFF_VERTEX)
    sent[takes, takes.T, *np.indices((n, n))] = 1.0
    return sent


def _sweeps(theta: Floats, sent: Floats, damping: float) -> Iterator[Iterate]:
    off = theta * (1 - np.eye(len(theta)))
    factor = np.array([[np.ones_like(theta), off.T], [off, off * off.T]])
    sent = sent / sent.sum(axis=(0, 1))
    while True:
        odds = sent / sent[0, 0]
        heard = factor * odds
        out, into, swap = heard[1, 0], heard[0, 1], heard[1, 1]
        other_out, other_into, idle = without_each(theta.diagonal(), out, into, swap)
        at_nodes = idle.diagonal()  # A node sends itself nothing.
        at_edges = (heard * odds.transpose(1, 0, 3, 2)).sum(axis=(0, 1))
        share = 1 / at_nodes[:, None]
        yield Iterate(
            float(np.log(at_edges).sum() / 2 - np.log(at_nodes).sum()),
            Beliefs(node_weights(theta.diagonal() / at_nodes, out * share, into, swap * share)),
        )
        new = np.array([[idle.T, other_into.T], [other_out.T, np.ones_like(theta)]])
        sent = (damping * sent + (1 - damping) * new / new.sum(axis=(0, 1))).clip(min=_FLOOR)


def without_each(stay: Floats, out: Floats, into: Floats, swap: Floats) -> list[Floats]:
    """At ``[i, j]``, without neighbour j: node i's sums of out, of into, and of its states."""
    # These sum over the other neighbours, since subtracting would lose the small ones.
    other = 1 - np.eye(stay.size)
    states = stay[:, None] + swap @ other
    for side in np.triu(other), np.tril(other):  # ``x @ side`` sums over those to one side of j.
        out_here, into_here = out @ side, into @ side
        both_here = (out * into_here + into * out_here) @ side
        states += both_here + out_here * (into @ side.T)
    return [out @ other, into @ other, states]
